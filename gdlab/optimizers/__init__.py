"""Update rules. None has a loop: `core` takes the steps."""

from collections.abc import Callable
from typing import Any

from gdlab.errors import InputError
from gdlab.optimizers.base import Optimizer
from gdlab.optimizers.lbfgs import ScaledLBFGS
from gdlab.optimizers.rules import SGD, Adagrad, Adam, AdamW, Momentum, RMSProp, method_of
from gdlab.optimizers.searches import Backtracking, LevenbergMarquardt, Newton
from gdlab.optimizers.wrapped import FromOptax, from_optax, is_transformation

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "AnyOptimizer",
    "Backtracking",
    "FromOptax",
    "LevenbergMarquardt",
    "Momentum",
    "Newton",
    "Optimizer",
    "RMSProp",
    "ScaledLBFGS",
    "as_optimizer",
    "from_optax",
    "method_of",
]

# One of gdlab's, or a ready-made one of Optax's, which is a tuple of two functions.
AnyOptimizer = Optimizer | tuple[Callable[..., Any], ...]


def as_optimizer(value: Any) -> Optimizer:
    """One of gdlab's optimizers as it is, or a ready-made one of Optax's, wrapped."""
    if isinstance(value, Optimizer):
        return value
    if is_transformation(value):
        return from_optax(value)
    if callable(value):
        name = getattr(value, "__name__", "Adam")
        raise InputError(f"Give the optimizer its settings, as in {name}(0.01), or use gd.tune.")
    raise InputError(f"{value!r:.60} is not an optimizer. Use one such as gd.Adam(lr=0.01).")
