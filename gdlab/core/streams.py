"""Rows that are not held in memory: arrays on disk, or a function of the seed and the step."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from gdlab.core.arrays import Rows, aligned_empty, as_rows, count_rows, is_on_disk, private_copy
from gdlab.errors import InputError
from gdlab.tracing import pinned

SAMPLE_ROWS, SAMPLE_BYTES, FEWEST_SAMPLE_ROWS = 2**14, 2**25, 64
MOST_SAMPLE_BATCHES = 32
ROWS_CHECKED = 16
REPLAYABLE = (
    "gdlab takes steps again, to sweep, diagnose and resume, so the same seed and step must always "
    "give the same batch. Give arrays, in memory or on disk, or a function batch(seed, step) that "
    "draws from np.random.default_rng([seed, step])."
)


class DiskArrays:
    """Arrays of which some stay on disk. `sample` is a fixed choice of their rows."""

    def __init__(self, arrays: Rows) -> None:
        self.arrays = jax.tree.map(lambda a: a if is_on_disk(a) else private_copy(a), arrays)
        self.rows, row_bytes = count_rows(arrays), _bytes_in_row(arrays)
        self.bytes = self.rows * row_bytes
        self._count = int(np.clip(SAMPLE_BYTES // row_bytes, FEWEST_SAMPLE_ROWS, SAMPLE_ROWS))
        random = np.random.default_rng(0)
        self._chosen = np.sort(random.choice(self.rows, min(self._count, self.rows), replace=False))
        self.sample = self.read(self._chosen)

    def read(self, indices: np.ndarray) -> Rows:
        """The rows at these indices, which may have any shape."""
        with _reading():
            return jax.tree.map(lambda array: _rows_of(array, indices), self.arrays)

    def chunks(self, batch_size: int) -> Iterator[Rows]:
        """All the rows in order, some whole batches at a time."""
        self.check()
        size = max(1, self._count // batch_size) * batch_size
        for first in range(0, self.rows, size):
            yield self.between(first, first + size)

    def between(self, first: int, end: int) -> Rows:
        with _reading():
            return jax.tree.map(lambda array: np.asarray(array[first:end]), self.arrays)

    def check(self) -> None:
        """A result cannot keep a copy of these rows, so it looks at a few before it uses them."""
        some = np.linspace(0, len(self._chosen) - 1, ROWS_CHECKED).astype(int)
        kept = jax.tree.map(lambda array: array[some], self.sample)
        if not _are_equal(self.read(self._chosen[some]), kept):
            raise InputError("The data on disk have changed since the problem was made from them.")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"arrays": _Absent()}


class BatchFunction:
    """`function(seed, step)` gives a batch. `sample` holds the first few of seed 0."""

    def __init__(self, function: Callable[[int, int], Any]) -> None:
        self._function = pinned(function)[0]
        self._first = self._call(0, 0)
        self.size = count_rows(self._first)
        self.check()
        affordable = min(SAMPLE_ROWS, SAMPLE_BYTES // _bytes_in_row(self._first)) // self.size
        batches = [self._first]
        with contextlib.suppress(IndexError):  # It may have only so many.
            for step in range(1, min(affordable, MOST_SAMPLE_BATCHES)):
                batches.append(self.batch(0, step))
        self.sample = jax.tree.map(lambda *parts: np.concatenate(parts), *batches)
        self.rows = count_rows(self.sample)

    def batch(self, seed: int, step: int) -> Rows:
        rows = self._call(seed, step)
        shapes, first = (jax.tree.map(np.shape, each) for each in (rows, self._first))
        if shapes != first:
            raise InputError(
                f"Every batch must have the same shapes, but step {step:,} has {shapes} and the "
                f"first had {first}. Pad a short batch, or leave it out."
            )
        return rows

    def between(self, seed: int, first: int, end: int, budget: int) -> Rows:
        """These steps' batches, stacked. None past the budget is asked for, or has to exist."""

        @functools.lru_cache(1)
        def batch(step: int) -> Rows:
            try:
                return self.batch(seed, step)
            except IndexError as error:
                if 0 < step == budget:  # It would only give the last loss.
                    return self.batch(seed, step - 1)
                raise InputError(f"`data` has no batch for step {step:,}: {error}") from error

        batches = [batch(min(step, budget)) for step in range(first, end)]
        return jax.tree.map(lambda *parts: np.stack(parts), *batches)

    def check(self) -> None:
        if not _are_equal(self._call(0, 0), self._first):
            raise InputError(f"`data` gave two different batches for step 0. {REPLAYABLE}")

    def _call(self, seed: int, step: int) -> Rows:
        try:
            batch = self._function(seed, step)
        except TypeError as error:
            raise InputError(f"`data`, called as batch(seed, step), fails: {error}") from error
        return jax.tree.map(np.array, checked_rows(batch, "data"))


Stream = DiskArrays | BatchFunction


def rows_and_stream(data: Any) -> tuple[Rows, Stream | None]:
    """The rows to hold in memory and, if they are only a sample, where the rest come from."""
    if callable(data):
        function = BatchFunction(data)
        return function.sample, function
    rows = checked_rows(data, "data")
    if not any(map(is_on_disk, jax.tree.leaves(rows))):
        return rows, None
    disk = DiskArrays(rows)
    return disk.sample, disk if disk.rows > count_rows(disk.sample) else None


def checked_rows(data: Any, what: str) -> Rows:
    is_loader = hasattr(data, "__iter__") and not hasattr(data, "__getitem__")
    if is_loader or isinstance(data, Iterator):
        raise InputError(f"`{what}` is an iterator, whose batches come only once. {REPLAYABLE}")
    return as_rows(data, what)


class _Absent:
    def __getitem__(self, _: Any) -> Any:
        raise InputError(
            "Data on disk do not come with a copy of a result. To take more steps, give the "
            "problem again, as in run.resume(100, problem=problem)."
        )


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"The data on disk cannot be read. Is the file open? {error}") from error


def _rows_of(array: Any, indices: np.ndarray) -> np.ndarray:
    if isinstance(array, np.ndarray) and array.flags.c_contiguous:
        room = aligned_empty(indices.shape + array.shape[1:], array.dtype)
        return np.asarray(array).take(indices, 0, room, mode="clip")
    distinct, places = np.unique(indices, return_inverse=True)  # HDF5 reads only in rising order.
    return np.asarray(array[distinct])[places.reshape(indices.shape)]


def _bytes_in_row(rows: Rows) -> int:
    leaves = jax.tree.leaves(rows)
    return max(1, sum(int(np.prod(a.shape[1:])) * a.dtype.itemsize for a in leaves))


def _are_equal(one: Rows, other: Rows) -> bool:
    first, second = ([a.tobytes() for a in jax.tree.leaves(rows)] for rows in (one, other))
    return first == second
