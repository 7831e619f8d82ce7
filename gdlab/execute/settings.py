"""The keywords that mean the same in every verb."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any

import jax
import numpy as np

from gdlab.core.batches import RowOrder
from gdlab.errors import InputError, unknown_name
from gdlab.optimizers.base import is_axis
from gdlab.tracing import Snapshot

DEFAULT_STEPS = 1000
MOST_STEPS = 2_000_000_000
MOST_SEED = 2**32 - 1


@dataclasses.dataclass(frozen=True, eq=False)
class Settings:
    """How long to run, on which rows, and what to record.

    Args:
        steps: The budget of updates: 1,000 by default, unless gdlab picks the optimizer.
        epochs: The budget in passes over the rows, in place of `steps`.
        tol: The relative distance from a minimum that counts as converged.
        target_loss: A goal: stop at this loss over all rows.
        until: A goal: stop when this function of the parameters is true.
        early_stop: False takes every step, and judges at the end.
        patience: Stop after this many steps without a better validation loss, at the best point.
        validate_every: Steps between validations. By default they cost about a sixth of the run.
        batch_size: Rows a step. By default, all of them.
        seed: Fixes the batches, the loss's keys and a random start.
        batches: Your own row order: an array of row indices, with a row for each step.
        record_every: Record every k-th step, with the loss over all rows.
        record_path: Keep the parameters at every recorded step, whatever their size.
        sharpness: Add the Hessian's top eigenvalue to the history.
        leaf_norms: Record the length of each leaf's gradient and update.
        dtype: "float32" or "float64" for every leaf. By default each keeps its own type.
        executor: A `concurrent.futures.Executor` or a Dask client, to run elsewhere.
    """

    steps: int | None = None
    epochs: float | None = None
    tol: float | None = None
    target_loss: float | None = None
    until: Any = None
    early_stop: bool = True
    patience: int | None = None
    validate_every: int | None = None
    batch_size: Any = None
    seed: int = 0
    batches: Any = None
    record_every: int | None = None
    record_path: bool = False
    sharpness: bool = False
    leaf_norms: bool = False
    dtype: Any = None
    executor: Any = None

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Settings:
        names = [field.name for field in dataclasses.fields(cls)]
        for name in keywords.keys() - names:
            raise unknown_keyword(name, names)
        return cls(**keywords)

    def __post_init__(self) -> None:
        for name, check in _CHECKS.items():
            if getattr(self, name) is not None:
                object.__setattr__(self, name, check(getattr(self, name), name))
        if self.seed is None:
            object.__setattr__(self, "seed", 0)
        for one, other in [("steps", "epochs"), ("batches", "batch_size"), ("batches", "epochs")]:
            if getattr(self, one) is not None and getattr(self, other) is not None:
                raise InputError(f"Give {one} or {other}, not both.")
        if self.until is not None and not callable(self.until):
            raise InputError("`until` must be a function of x, such as lambda x: abs(x - 2) < 0.1.")
        if not isinstance(self.until, Snapshot | None):
            object.__setattr__(self, "until", Snapshot(self.until, "`until`"))
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise InputError("`executor` must be a concurrent.futures.Executor or a Dask client.")

    @property
    def has_goal(self) -> bool:
        return self.target_loss is not None or self.until is not None

    @property
    def asks_for_records(self) -> bool:
        return bool(self.record_every or self.record_path or self.sharpness or self.leaf_norms)

    def batch_sizes(self, rows: int) -> list[int]:
        """Rows a step, for each batch size that was given. It is 0 for a loss without rows."""
        if not rows and (self.batch_size is not None or self.batches is not None):
            raise InputError("Batches need rows: give the problem `data`, or use a table.")
        if self.batches is None:
            sizes = self.batch_size if is_axis(self.batch_size) else [self.batch_size]
            return [min(size or rows, rows) for size in sizes]
        if self.batches.min() < 0 or self.batches.max() >= rows:
            raise InputError(f"`batches` must hold row indices from 0 to {rows - 1}.")
        if (self.steps or 0) > len(self.batches):
            raise InputError(f"`batches` has rows for only {len(self.batches):,} steps.")
        return [self.batches.shape[1]]

    def row_order(self, rows: int) -> RowOrder | None:
        """That of the smallest batches. None where every step takes all the rows."""
        size = min(self.batch_sizes(rows))
        return (
            RowOrder(rows, size, self.batches) if self.batches is not None or size < rows else None
        )

    def budget(self, rows: int) -> int:
        """The most steps that any run may take."""
        if self.epochs is not None:
            per_epoch = math.ceil(rows / min(self.batch_sizes(rows))) if rows else 1
            steps = math.ceil(round(self.epochs * per_epoch, 6))
            return whole(steps, "The number of steps in these epochs", most=MOST_STEPS)
        if self.steps is not None:
            return self.steps
        return DEFAULT_STEPS if self.batches is None else len(self.batches)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"executor": None}

    def replace(self, **changes: Any) -> Settings:
        """A copy with these changes. A new budget replaces the old one, in either unit."""
        is_new_budget = changes.get("steps") is not None or changes.get("epochs") is not None
        cleared = {"steps": None, "epochs": None} if is_new_budget else {}
        return Settings.of(self.given() | cleared | changes)

    def given(self) -> dict[str, Any]:
        """The keywords that are not at their defaults."""
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {
            field.name: value
            for field, value in values
            if value is not None and (field.default is None or value != field.default)
        }


def unknown_keyword(name: str, known: Iterable[str]) -> InputError:
    if name in ("lr", "learning_rate"):
        return InputError("The rate belongs to the optimizer, as in gd.SGD(lr=0.1).")
    return unknown_name("keyword", name, known)


def whole(value: Any, name: str, least: int = 0, most: int = MOST_STEPS) -> int:
    if not (_is_real(value) and least <= value <= most and value == int(value)):
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
    return int(value)


def _is_real(value: Any) -> bool:
    is_concrete = getattr(value, "shape", None) == () and not isinstance(value, jax.core.Tracer)
    is_scalar_array = is_concrete and getattr(value.dtype, "kind", "key") in ("f", "i", "u")
    return is_scalar_array or (isinstance(value, Real) and not isinstance(value, bool))


def _between(low: float, high: float, wanted: str) -> Callable[[Any, str], float]:
    def check(value: Any, name: str) -> float:
        if not (_is_real(value) and low < value < high):
            raise InputError(f"{name} must be {wanted}, not {value!r}.")
        return float(value)

    return check


def _batch_size(value: Any, name: str) -> Any:
    if not is_axis(value):
        return whole(value, name, least=1)
    if not len(value):
        raise InputError("The list of batch sizes is empty.")
    return [size if size is None else whole(size, name, least=1) for size in value]


def _batches(value: Any, name: str) -> np.ndarray:
    try:
        rows = np.array(value)
    except ValueError:
        raise InputError("Every step in `batches` must have the same number of rows.") from None
    if rows.dtype.kind not in "iu" or rows.ndim not in (1, 2) or not rows.size:
        raise InputError("`batches` must be an array of row indices, with a row for each step.")
    return rows.reshape(len(rows), -1)


def _dtype(value: Any, name: str) -> np.dtype:
    try:
        if np.dtype(value) in (np.float32, np.float64):
            return np.dtype(value)
    except TypeError:
        pass
    raise InputError(f"dtype must be float32 or float64, not {value!r}.")


_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "steps": whole,
    "epochs": _between(0, MOST_STEPS, "a positive number"),
    "tol": _between(0, 1, "above 0 and below 1"),
    "target_loss": _between(-math.inf, math.inf, "a finite number"),
    "batch_size": _batch_size,
    "seed": lambda value, name: whole(value, name, most=MOST_SEED),
    "batches": _batches,
    "record_every": lambda value, name: whole(value, name, least=1),
    "patience": lambda value, name: whole(value, name, least=1),
    "validate_every": lambda value, name: whole(value, name, least=1),
    "dtype": _dtype,
}
