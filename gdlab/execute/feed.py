"""Minibatches for the kernel, a block of steps at a time, made ready on another core."""

import functools
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from gdlab.core.arrays import ALIGNMENT, Rows, aligned_empty
from gdlab.execute.traced_job import TracedJob

INDICES_IN_BLOCK = 2**14
NUMBERS_IN_BLOCK = 2**19  # With more, JAX 0.12 makes each step several times slower.
GATHERED_UP_TO = 1024  # Numbers in a batch. A larger one is better fetched inside its step.
NUMBERS_STREAMED_AT_ONCE, MOST_STEPS_STREAMED = 2**22, 256
BLOCKS_AHEAD = 4  # Enough to hide the shuffle of an epoch.

Seeds = tuple[int, ...]


class Feed:
    """A block holds each step's row indices or, if `gathers`, the rows themselves.

    With `own_batches`, each run of a tile has its own, since their seeds differ.
    """

    def __init__(self, traced: TracedJob, own_batches: bool, is_cpu: bool) -> None:
        job, size = traced.job, traced.job.batch_sizes[0]
        self.traced, self.own_batches, self.is_streamed = traced, own_batches, job.problem.stream
        numbers = size * sum(array[0].size for array in jax.tree.leaves(job.problem.data))
        self.gathers = is_cpu and numbers <= GATHERED_UP_TO and not own_batches
        self.steps = max(16, INDICES_IN_BLOCK // size)
        if self.is_streamed:
            self.gathers = True
            self.steps = max(1, min(NUMBERS_STREAMED_AT_ONCE // numbers, MOST_STEPS_STREAMED))
        elif self.gathers:
            # A whole number of alignments, so that each block in `_room` begins aligned.
            self.steps = -(-min(self.steps, NUMBERS_IN_BLOCK // numbers) // ALIGNMENT) * ALIGNMENT
        self._blocks: dict[tuple[int, Seeds], Future[Any]] = {}
        self._thread = ThreadPoolExecutor(1, "gdlab-feed")  # It ends when this feed is dropped.

    def block(self, step: int, seeds: Seeds) -> tuple[int, Any]:
        """The first step of the block that holds this step, and that block."""
        first = step // self.steps * self.steps
        ahead = 2 if self.is_streamed else BLOCKS_AHEAD if self.gathers else 1
        end = max(first, min(self.traced.job.budget, first + ahead * self.steps)) + 1
        wanted = [(start, seeds) for start in range(first, end, self.steps)]
        for key in self._blocks.keys() - wanted:
            self._blocks.pop(key).cancel()
        for key in wanted:
            if key not in self._blocks:
                self._blocks[key] = self._thread.submit(self._make, *key)
        return first, self._blocks[first, seeds].result()

    def _make(self, first: int, seeds: Seeds) -> Any:
        if self.is_streamed:
            return self.traced.rows_between(seeds[0], first, first + self.steps)
        assert self.traced.order is not None
        orders = [self.traced.order.between(seed, first, first + self.steps) for seed in seeds]
        indices = np.stack(orders, axis=1, dtype=np.int32)
        if not self.gathers:
            return indices if self.own_batches else indices[:, 0]
        turn = first // self.steps % (BLOCKS_AHEAD + 1)
        return jax.tree.map(
            lambda array, room: np.asarray(array).take(indices[:, 0], 0, room[turn], mode="clip"),
            self.traced.rows,
            self._room,
        )

    @functools.cached_property
    def _room(self) -> Rows:
        """Fresh memory is slow to touch, so the blocks wanted at once take turns in this."""
        shape = BLOCKS_AHEAD + 1, self.steps, self.traced.job.batch_sizes[0]
        return jax.tree.map(lambda a: aligned_empty(shape + a.shape[1:], a.dtype), self.traced.rows)
