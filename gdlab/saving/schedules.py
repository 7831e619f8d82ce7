"""The schedules of gdlab and of Optax, as a name and numbers."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
lazy import optax

from gdlab.core.arrays import precision
from gdlab.introspection import signature
from gdlab.optimizers.schedules import Decay, product
from gdlab.saving.archive import FAULTS, Document
from gdlab.tracing import trace
from gdlab.verbs.defaults import _decay
from gdlab.verbs.tune.courses import Learned, Shape
lazy from gdlab.diagnosis import warmup

Schedule = Callable[[Any], Any]

# Optax's other schedules are made of these, all but the interpolating ones.
FROM_OPTAX = (
    "constant_schedule", "cosine_decay_schedule", "exponential_decay", "join_schedules",
    "piecewise_constant_schedule", "polynomial_schedule",
)  # fmt: skip


def described(function: Schedule) -> Document | None:
    """None unless a known maker, given the numbers that it holds, makes the very same function."""
    try:
        description = _read(function)
        is_same = _digest(rebuilt(description)) == _digest(function)
    except FAULTS:
        return None
    return description if is_same else None


def rebuilt(description: Any) -> Any:
    if isinstance(description, list):
        return [rebuilt(item) for item in description]
    if not (isinstance(description, dict) and "schedule" in description):
        return description
    settings = {name: rebuilt(value) for name, value in description["settings"].items()}
    return _makers()[description["schedule"]](**settings)


@functools.cache
def _makers() -> dict[str, Callable[..., Schedule]]:
    """The only functions that a file can name as a schedule."""
    own: dict[str, Any] = {
        "decay": Decay,
        "default_decay": _decay,
        "warmup": warmup,
        "product": product,
        "shape": Shape,
        "learned": Learned,
    }
    return own | {f"optax.{name}": getattr(optax, name) for name in FROM_OPTAX}


def _read(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_read(item) for item in value]
    if not callable(value):
        return np.asarray(value) if isinstance(value, jax.Array) else value
    names = {maker.__qualname__: name for name, maker in _makers().items()}
    names["Optimizer.times"] = "product"
    if dataclasses.is_dataclass(value):
        name, held = names[type(value).__qualname__], vars(value)
    else:
        name = names[value.__qualname__.partition(".<locals>")[0]]
        held = dict(inspect.getclosurevars(value).nonlocals)
    taken = [each for each in signature(_makers()[name]).parameters if each in held]
    return {"schedule": name, "settings": {each: _read(held[each]) for each in taken}}


def _digest(schedule: Schedule) -> bytes:
    with precision(np.float64):
        return trace(schedule, jax.ShapeDtypeStruct((), np.int64)).digest()
