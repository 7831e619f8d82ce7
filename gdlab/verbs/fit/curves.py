"""A model typed as a formula over a table's columns and parameters of its own."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.core.arrays import Rows, precision
from gdlab.problems.models import Model
from gdlab.problems.parser import Expression


@dataclass(frozen=True)
class Curve:
    """A formula as a function, `curve(parameters, X)`. Equal curves share their compiled code."""

    text: str
    known: frozenset[str]  # The names that the parser must take whole.
    parameters: tuple[str, ...]
    columns: tuple[tuple[str, int], ...]  # Each name's position in X.
    fixed: tuple[tuple[str, float], ...] = ()

    def __call__(self, parameters: Any, X: Any) -> jax.Array:
        values = dict(zip(self.parameters, jnp.asarray(parameters), strict=True))
        values |= {name: jnp.asarray(value, X.dtype) for name, value in self.fixed}
        values |= {name: X[:, j] for name, j in self.columns}
        return parsed(self.text, self.known)(values)

    @property
    def all_parameters(self) -> list[str]:
        """Free and fixed, in alphabetical order."""
        columns = dict(self.columns)
        return [name for name in parsed(self.text, self.known).variables if name not in columns]

    def linearised(self, parameters: Any, X: Any) -> tuple[jax.Array, jax.Array]:
        """The values, and their slopes with a row for each parameter."""
        values, slope = jax.linearize(lambda point: self(point, X), parameters)
        return values, jax.vmap(slope)(jnp.eye(len(parameters), dtype=parameters.dtype))

    def values(self, parameters: np.ndarray, X: np.ndarray) -> np.ndarray:
        with precision(np.float64):
            return np.asarray(_values(self, parameters, X))

    def jacobian(self, parameters: np.ndarray, X: np.ndarray) -> np.ndarray:
        """The slopes of the values, with a column for each parameter."""
        with precision(np.float64):
            return np.asarray(_linearised(self, parameters, X)[1]).T


class FormulaModel(Model):
    """The squared error of a formula. Its parameters are a vector, in alphabetical order."""

    def __init__(self, curve: Curve, data: Rows, **details: Any) -> None:
        self.curve, names = curve, list(curve.parameters)
        super().__init__(curve, np.ones(len(names)), data, names=names, **details)


@functools.lru_cache(maxsize=64)
def parsed(text: str, known: frozenset[str]) -> Expression:
    return Expression(text, known)


_values = jax.jit(Curve.__call__, static_argnums=0)
_linearised = jax.jit(Curve.linearised, static_argnums=0)
