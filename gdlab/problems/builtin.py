"""The worked examples and the classic landscapes, each with its known optimum."""

import functools
from collections.abc import Callable
from numbers import Integral
from pathlib import Path
from typing import Any, cast

import jax.numpy as jnp
import numpy as np

from gdlab.core.problem import Problem
from gdlab.errors import InputError
from gdlab.problems.models import LeastSquares
from gdlab.tracing import pure

SALES_TABLE = Path(__file__).with_name("ventas.csv")
REVENUE = [52, 74, 79, 95, 115, 110, 129, 126, 147, 146, 156, 184]
BUILT_IN: dict[str, Callable[..., Problem]] = {}


def _built_in[Maker: Callable[..., Problem]](make: Maker) -> Maker:
    """List it for the command line, and have its problems know the call that made them."""

    @functools.wraps(make)
    def named(*arguments: Any, **keywords: Any) -> Problem:
        problem = make(*arguments, **keywords)
        written = [*map(str, arguments), *(f"{name}={value}" for name, value in keywords.items())]
        problem.source = f"gd.problems.{make.__name__}({', '.join(written)})"
        return problem

    BUILT_IN[make.__name__] = named
    return cast(Maker, named)


@_built_in
def parabola() -> Problem:
    """x² - 4x + 5 from 0. The minimum is 1, at 2."""
    return Problem(pure(lambda x: x**2 - 4 * x + 5), 0.0, name="parabola", optimum=2.0)


@_built_in
def revenue() -> LeastSquares:
    """The line b + m x through twelve months of revenue. The parameters are (b, m)."""
    X = np.column_stack([np.ones(12), np.arange(1.0, 13)])
    return LeastSquares((X, np.array(REVENUE, float)), name="revenue", columns=["b", "m"])


@_built_in
def sales() -> LeastSquares:
    """`monto` from scaled `unidades` and `satisfaccion`, with an intercept first.

    The table is synthetic, built to match the figures of the chapter that it stands in for.
    """
    table = np.genfromtxt(SALES_TABLE, delimiter=",", skip_header=1, usecols=(2, 4, 3))
    table = table[np.isfinite(table).all(axis=1)]
    X, y = table[:, :2], table[:, 2]
    A = np.column_stack([np.ones(len(y)), (X - X.mean(axis=0)) / X.std(axis=0)])
    columns = ["intercept", "unidades", "satisfaccion"]
    return LeastSquares((A, y), name="sales (synthetic)", columns=columns)


@_built_in
def rosenbrock(dimension: int = 2) -> Problem:
    """A narrow, curved valley, from (-1.2, 1, ...). The minimum is 0, at (1, 1, ...)."""
    _check_dimension(dimension, least=2)

    def loss(x: Any) -> Any:
        return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    return _landscape("rosenbrock", loss, np.resize([-1.2, 1], dimension), np.ones(dimension))


@_built_in
def himmelblau() -> Problem:
    """Four minima of 0. Descent from the origin finds the one at (3, 2)."""

    def loss(point: Any) -> Any:
        x, y = point
        return (x**2 + y - 11) ** 2 + (x + y**2 - 7) ** 2

    return _landscape("himmelblau", loss, [0, 0], [3, 2])


@_built_in
def beale() -> Problem:
    """Flat plains and steep walls, from (1, 1). The minimum is 0, at (3, 0.5)."""

    def loss(point: Any) -> Any:
        x, y = point
        return sum((c - x + x * y**k) ** 2 for k, c in enumerate([1.5, 2.25, 2.625], start=1))

    return _landscape("beale", loss, [1, 1], [3, 0.5])


@_built_in
def rastrigin(dimension: int = 2) -> Problem:
    """A bowl with a local minimum near every whole point. The lowest is 0, at the origin."""
    _check_dimension(dimension, least=1)

    def loss(x: Any) -> Any:
        return jnp.sum(x**2 + 10 * (1 - jnp.cos(2 * jnp.pi * x)))

    return _landscape("rastrigin", loss, np.resize([3.3, -2.2], dimension), np.zeros(dimension))


@_built_in
def saddle() -> Problem:
    """x² - y² from (1, 0), which leads to the saddle at the origin. There is no minimum."""
    return _landscape("saddle", lambda x: x[0] ** 2 - x[1] ** 2, [1, 0], None)


@_built_in
def quadratic(condition_number: float = 100, dimension: int = 2) -> Problem:
    """A bowl at the origin, from (1, 1, ...), with curvatures from 1 to `condition_number`."""
    _check_dimension(dimension, least=1 if condition_number == 1 else 2)
    if not 1 <= condition_number < np.inf:
        raise InputError(f"A condition number is 1 or more, not {condition_number}.")
    curvatures = np.geomspace(1, condition_number, dimension)

    def loss(x: Any) -> Any:
        return jnp.sum(curvatures * x**2) / 2

    problem = _landscape("quadratic", loss, np.ones(dimension), np.zeros(dimension))
    problem.quadratic = True
    return problem


def _landscape(name: str, loss: Callable[[Any], Any], x0: Any, optimum: Any) -> Problem:
    loss = loss if loss.__closure__ else pure(loss)
    names = ["x", "y"] if len(x0) == 2 else None
    known = None if optimum is None else np.array(optimum, float)
    return Problem(loss, np.array(x0, float), name=name, names=names, optimum=known)


def _check_dimension(dimension: int, least: int) -> None:
    if not isinstance(dimension, Integral) or dimension < least:
        raise InputError(f"The dimension must be a whole number from {least}, not {dimension!r}.")
