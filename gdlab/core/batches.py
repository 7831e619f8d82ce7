"""Which rows, and which random key, each step gets. They depend on the seed and the step alone."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.core.arrays import Rows

ROWS_SHUFFLED_AT_ONCE = 4096  # Epochs of a small table are shuffled many at a time.
MOST_INDICES_KEPT = 2**24


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch:
    """One step's rows and key. An epoch's last batch `is_short`: only its first rows count."""

    rows: Rows = ()
    key: Any = None
    is_short: Any = None
    short_size: int = dataclasses.field(default=0, metadata={"static": True})

    def feed(self, function: Callable[..., Any], params: Any) -> Any:
        """`function(params, rows, key)`, on the rows that count."""

        def on_first(count: int | None) -> Any:
            return function(params, jax.tree.map(lambda a: a[:count], self.rows), self.key)

        if not self.short_size:
            return function(params, self.rows, self.key)
        return jax.lax.cond(
            self.is_short, lambda: on_first(self.short_size), lambda: on_first(None)
        )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Epochs:
    """What a compiled loop must know of the order of the rows."""

    steps: Any = None
    short_size: int = dataclasses.field(default=0, metadata={"static": True})

    def batch(self, rows: Rows, step: Any, seed: Any = None) -> Batch:
        """The batch of these rows. It has a key if there is a seed."""
        is_short = (step + 1) % self.steps == 0 if self.short_size else None
        return Batch(
            rows, None if seed is None else step_key(seed, step), is_short, self.short_size
        )


class RowOrder:
    """Shuffled epochs that use every row, so that the last batch may be short; or a given order."""

    def __init__(self, rows: int, size: int, given: np.ndarray | None = None) -> None:
        self.size, self.given = size, given
        self.per_epoch = -(-rows // size)
        self.short_size = rows % size if given is None else 0
        epochs_at_once = max(1, ROWS_SHUFFLED_AT_ONCE // rows)
        self._steps_at_once = epochs_at_once * self.per_epoch
        self.seeds_kept = max(2, MOST_INDICES_KEPT // (self._steps_at_once * size))
        self._shuffled = functools.lru_cache(self.seeds_kept)(
            functools.partial(_shuffled, rows, size, epochs_at_once)
        )

    @property
    def epochs(self) -> Epochs:
        return Epochs(np.int32(self.per_epoch), self.short_size) if self.short_size else Epochs()

    def at(self, seed: int, step: int) -> np.ndarray:
        is_short = self.short_size and (step + 1) % self.per_epoch == 0
        return self.between(seed, step, step + 1)[0, : self.short_size if is_short else None]

    def between(self, seed: int, first: int, end: int) -> np.ndarray:
        """Row indices for the steps from `first` up to `end`. Short batches are padded."""
        if self.given is not None:
            return self.given.take(np.arange(first, end), axis=0, mode="clip")
        length = self._steps_at_once
        return np.concatenate([
            self._shuffled(seed, block)[max(first - block * length, 0) : end - block * length]
            for block in range(first // length, (end - 1) // length + 1)
        ])  # fmt: skip


def step_key(seed: Any, step: Any) -> jax.Array:
    # Counting down from the top keeps these apart from the keys that `init` splits off.
    return jax.random.fold_in(jax.random.key(seed), ~jnp.asarray(step).astype(np.uint32))


def rows_at(rows: Rows, indices: jax.Array) -> Rows:
    return jax.tree.map(
        lambda a: a.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False), rows
    )


def _shuffled(rows: int, size: int, epochs: int, seed: int, block: int) -> np.ndarray:
    indices = np.tile(np.arange(-(-rows // size) * size, dtype=np.int32), (epochs, 1))
    indices[:, rows:] = 0
    np.random.default_rng([seed, block]).permuted(indices[:, :rows], axis=1, out=indices[:, :rows])
    return indices.reshape(-1, size)
