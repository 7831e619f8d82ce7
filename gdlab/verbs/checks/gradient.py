"""Compare a gradient written by hand with automatic differentiation."""

import inspect
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd

from gdlab.core.arrays import precision
from gdlab.core.objective import Objective
from gdlab.errors import InputError
from gdlab.problems import Problem
from gdlab.summary import Summary, count, number
from gdlab.verbs.result import Result

# How far each test point lies from the start, in units of the parameters' own sizes. The start is
# not among them: at zero many mistakes vanish, and at a kink two right answers may differ.
DISTANCES = (0.01, 0.1, 0.1, 0.3, 0.3, 1, 1, 1, 2, 2, 4, 4)
TOLERANCE = {"float64": 1e-6, "float32": 1e-3}
MOST_NAMED = 6


@dataclass(frozen=True, repr=False, eq=False)
class GradientCheck(Result):
    """`components` names those that differ, and `table` shows each where it differs most.

    `factor` is yours divided by the true gradient, if that is one constant for all of them.
    """

    problem: Problem
    message: str
    factor: float | None
    table: pd.DataFrame

    fields = ("ok", "message", "components", "factor", "table")

    @property
    def ok(self) -> bool:
        return self.table.empty

    @property
    def components(self) -> list[str]:
        return self.table["component"].tolist()

    def __bool__(self) -> bool:
        return self.ok

    def summary(self) -> Summary:
        return Summary(self.message, tables={} if self.ok else {"": self.table})

    def call(self) -> str:
        return "gd.check_gradient(problem, gradient)"


def check_gradient(problem: Problem, gradient: Callable[..., Any], at: Any = None) -> GradientCheck:
    """Compare `gradient(params)`, or `gradient(params, X, y)`, with the loss's true gradient.

    It may be plain NumPy. It is tested at a dozen points around the start, or only `at` one.
    """
    if not isinstance(problem, Problem) or not callable(gradient):
        raise InputError("check_gradient takes a gd.Problem, then your gradient function.")
    dtype = problem.layout.dtype
    points = _around(problem.flat_starts([0])[0]) if at is None else [problem.layout.flatten(at)]
    points, true, noise = _true_gradients(problem, np.array(points, dtype))
    yours = np.array([_call(gradient, problem, point) for point in points])

    tolerance = TOLERANCE[dtype.name]
    allowed = tolerance * (np.abs(true) + np.median(np.abs(true), axis=0)) + noise
    with np.errstate(all="ignore"):
        excess = np.nan_to_num(np.abs(yours - true) / allowed, nan=np.inf)
    wrong = np.flatnonzero((excess > 1).any(axis=0))
    worst = excess[:, wrong].argmax(axis=0)
    names = [problem.label(int(position)) for position in wrong]
    table = pd.DataFrame(
        {
            "component": names,
            "at": points[worst, wrong],
            "yours": yours[worst, wrong],
            "autodiff": true[worst, wrong],
        }
    )
    if not names:
        message = f"Your gradient agrees with autodiff at {count(len(points), 'point')}."
        return GradientCheck(problem, message, None, table)

    yours, true, allowed = yours[:, wrong], true[:, wrong], allowed[:, wrong]
    factor = _constant_factor(yours, true, allowed)
    where = _listed(names, problem.layout.size)
    if factor is not None:
        why = _factor_in_words(factor, problem.rows)
    elif not np.isfinite(yours).all():
        why = "It is NaN or infinite at a point where the true gradient is finite."
    elif len(wrong) == 2 and (np.abs(yours[:, ::-1] - true) <= allowed).all():
        why = "The two are swapped."
    else:
        why = "No constant factor explains it, so a term is missing or wrong."
    return GradientCheck(problem, f"Your gradient is wrong in {where}. {why}", factor, table)


def _around(start: np.ndarray) -> np.ndarray:
    directions = np.random.default_rng(0).normal(size=(len(DISTANCES), len(start)))
    return start + np.array(DISTANCES)[:, None] * directions * np.where(start, np.abs(start), 1)


def _true_gradients(problem: Problem, points: np.ndarray) -> tuple[np.ndarray, ...]:
    """The points that have a gradient, the gradient at each, and how much of it is rounding."""
    eps = np.finfo(points.dtype).eps
    objective = Objective.of(problem.frozen(points.dtype), problem.data)
    with precision(points.dtype):
        losses, true = map(np.asarray, _evaluate(objective, points))
        nearby = np.asarray(_evaluate(objective, points * (1 + 4 * eps))[1])
    usable = np.isfinite(losses) & np.isfinite(true).all(axis=1) & np.isfinite(nearby).all(axis=1)
    if not usable.any():
        raise InputError(
            "The loss or its gradient is not finite at the test points. Choose one with at=."
        )
    true, nearby = true[usable], nearby[usable]
    # Where the truth is exactly 0, another formula may leave a rounding error of the others' size.
    at_zero = np.where(true == 0, eps * np.abs(true).max(axis=1, keepdims=True), 0)
    noise = 16 * (np.abs(nearby - true) + at_zero) + np.finfo(points.dtype).tiny
    return points[usable], true, np.maximum(noise, np.median(noise, axis=0))


@jax.jit
def _evaluate(objective: Objective, points: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jax.lax.map(jax.value_and_grad(objective), points)


def _call(gradient: Callable[..., Any], problem: Problem, point: np.ndarray) -> np.ndarray:
    params = problem.layout.unflatten(point.copy())
    rows = jax.tree.map(np.copy, problem.data) if _takes(gradient, 1 + len(problem.data)) else ()
    try:
        with precision(point.dtype), np.errstate(all="ignore"):
            value = gradient(params, *rows)
    except Exception as error:
        raise InputError(f"Your gradient fails with {type(error).__name__}: {error}") from error
    if isinstance(value, dict) and isinstance(params, dict) and value.keys() != params.keys():
        raise InputError(f"Your gradient must have the entries {', '.join(map(str, params))}.")
    if isinstance(value, dict) and not isinstance(params, dict) and problem.names:
        value = [value.get(name) for name in problem.names]
    leaves = [np.ravel(leaf) for leaf in jax.tree.leaves(value)]
    flat = np.concatenate([[], *(leaf for leaf in leaves if leaf.dtype.kind in "iuf")])
    if flat.size != point.size:
        raise InputError(
            f"Your gradient returns {count(flat.size, 'number')}, "
            f"but the problem has {count(point.size, 'parameter')}."
        )
    return flat


def _takes(function: Callable[..., Any], arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*range(arguments))
    except (TypeError, ValueError):
        return False
    return True


def _constant_factor(yours: np.ndarray, true: np.ndarray, allowed: np.ndarray) -> float | None:
    is_clear = np.abs(true) > 100 * allowed
    if is_clear.sum() < 2 or not np.isfinite(yours).all():
        return None
    factor = float(np.median(yours[is_clear] / true[is_clear]))
    is_constant = (np.abs(yours - factor * true) <= abs(factor) * allowed).all()
    return float(f"{factor:.9g}") if is_constant else None


def _factor_in_words(factor: float, rows: int) -> str:
    if factor == 0:
        return "It is always 0 there, and the true gradient is not."
    signs = {1: "", -1: "the sign is wrong"}
    twos = {1: "", 2: "a factor of 2 is extra", 0.5: "a factor of 2 is missing"}
    sizes: dict[float, str] = {1: ""}
    if rows > 1:
        sizes[rows] = f"it sums over the N = {rows:,} rows, where the loss takes their mean"
        sizes[1 / rows] = f"it divides by N = {rows:,}, the number of rows, once too often"
    times = f"It is {number(factor)} times the true gradient"
    for size, two, sign in itertools.product(sizes, twos, signs):
        reasons = list(filter(None, [signs[sign], twos[two], sizes[size]]))
        if reasons and np.isclose(factor, sign * two * size, rtol=1e-4, atol=0):
            return f"{times}: {', and '.join(reasons)}."
    return f"{times}: look for a constant factor{', and at the sign' if factor < 0 else ''}."


def _listed(names: list[str], total: int) -> str:
    if len(names) == total > 2:
        return "every component"
    more = f" and {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more
