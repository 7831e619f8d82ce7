"""Which rows, and which random key, each step gets. They depend on the seed and the step alone."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

ROWS_SHUFFLED_AT_ONCE = 4096  # Epochs of a small table are shuffled many at a time.
MOST_INDICES_KEPT = 2**24


def step_key(seed: Any, step: Any) -> jax.Array:
    # Counting down from the top keeps these apart from the keys that `init` splits off.
    return jax.random.fold_in(jax.random.key(seed), ~jnp.asarray(step).astype(np.uint32))


class Batches:
    """Shuffled epochs that use every row, so that the last batch may be short; or a given order."""

    def __init__(self, rows: int, size: int, order: np.ndarray | None = None) -> None:
        self.rows, self.size, self.order = rows, size, order
        self.per_epoch = -(-rows // size)
        self.short_size = rows % size if order is None else 0
        self._epochs_at_once = max(1, ROWS_SHUFFLED_AT_ONCE // rows)
        self._steps_at_once = self._epochs_at_once * self.per_epoch
        self.seeds_kept = max(2, MOST_INDICES_KEPT // (self._steps_at_once * size))
        self._shuffled = functools.lru_cache(self.seeds_kept)(
            functools.partial(_shuffled, rows, size, self._epochs_at_once)
        )

    def at(self, seed: int, step: int) -> np.ndarray:
        is_short = self.short_size and (step + 1) % self.per_epoch == 0
        return self.between(seed, step, step + 1)[0, : self.short_size if is_short else None]

    def between(self, seed: int, first: int, end: int) -> np.ndarray:
        """Row indices for the steps from `first` up to `end`. Short batches are padded."""
        if self.order is not None:
            return self.order.take(np.arange(first, end), axis=0, mode="clip")
        length = self._steps_at_once
        return np.concatenate([
            self._shuffled(seed, block)[max(first - block * length, 0) : end - block * length]
            for block in range(first // length, (end - 1) // length + 1)
        ])  # fmt: skip


def _shuffled(rows: int, size: int, epochs: int, seed: int, block: int) -> np.ndarray:
    indices = np.tile(np.arange(-(-rows // size) * size, dtype=np.int32), (epochs, 1))
    indices[:, rows:] = 0
    np.random.default_rng([seed, block]).permuted(indices[:, :rows], axis=1, out=indices[:, :rows])
    return indices.reshape(-1, size)
