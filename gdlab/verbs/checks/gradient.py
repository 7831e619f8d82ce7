"""Compare a gradient written by hand with the true one."""

import contextlib
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gdlab.core.arrays import precision
from gdlab.errors import InputError
from gdlab.problems import Problem
from gdlab.summary import Summary, count, number
from gdlab.verbs.checks import signatures, truth
from gdlab.verbs.checks.signatures import Reading
from gdlab.verbs.checks.truth import Truth
from gdlab.verbs.result import Result

# How far each test point lies from the start, in units of the parameters' own sizes. The start is
# not among them: at zero many mistakes vanish, and at a kink two right answers may differ.
DISTANCES = (0.01, 0.1, 0.1, 0.3, 0.3, 1, 1, 1, 2, 2, 4, 4)
# A function of a few numbers is also tried far off, where it may have another branch.
FAR_DISTANCES = np.array([6, 12, 25, 50, 100, 1000])
MOST_TRIED_FAR = 3
FAR_TOLERANCE = 0.01
TOLERANCE = {"float64": 1e-6, "float32": 1e-3}
MOST_NAMED = 6
FEW_DIGITS = 2  # Agreement to this many may be a finite difference.
# Over so short a move a formula's error stays as it is, and a finite difference's rounding jumps.
NUDGE = 1e-12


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


def check_gradient(
    problem: Problem | str | Callable[..., Any], gradient: Callable[..., Any], at: Any = None
) -> GradientCheck:
    """Compare a gradient that you wrote with the loss's true one.

    Args:
        problem: A `Problem`, a formula, or a loss written in plain NumPy.
        gradient: A function such as `grad(w)`, `grad(x, y)`, `grad(X, y, w)` or
            `grad(x, y, b, m)`. It returns its parts in the order of its arguments.
        at: One point to test. By default, a dozen around the start.

    Returns:
        A `GradientCheck`, with `ok`, a `message`, and a `table` of what differs.

    >>> check_gradient("x^2 + 3xy", lambda x, y: (2 * x + 3 * y, 3 * x)).ok
    """
    if not callable(gradient):
        raise InputError("check_gradient takes a gd.Problem or a loss, then your gradient.")
    source = truth.of(problem, at)
    problem = source.problem
    if signatures.takes_the_loss(gradient):
        gradient = functools.partial(gradient, source.of_parameters)
    around = _around(problem.flat_starts([0])[0]) if at is None else [problem.layout.flatten(at)]
    points = np.array(around, problem.layout.dtype)
    with np.errstate(all="ignore"):
        true, noise = source.at(points)
        usable = np.isfinite(true + noise).all(axis=1)
        if not usable.any():
            raise InputError(
                "The loss or its gradient is not finite at the test points. Choose one with at=."
            )
        points, true, noise = points[usable], true[usable], noise[usable]
        noise = np.maximum(noise, np.median(noise, axis=0)) + np.finfo(points.dtype).tiny
        checks, failures = [], []
        for reading in signatures.readings(gradient, problem):
            try:
                check = _compared(reading, source, points, true, noise)
                if check and at is None:
                    check = _further_off(check, reading, source, points)
                checks.append(check)
            except InputError as error:
                failures.append(error)
    if not checks:
        raise failures[0]
    return min(checks, key=lambda check: (not check.ok, check.factor is None))


def _further_off(
    near: GradientCheck, reading: Reading, source: Truth, points: np.ndarray
) -> GradientCheck:
    """The first plain fault beyond the points that passed; else how far the test went."""
    problem = source.problem
    start = problem.flat_starts([0])[0]
    is_small = not problem.rows and len(start) <= MOST_TRIED_FAR
    signs = np.array(list(itertools.product((1, -1), repeat=len(start) if is_small else 0)))
    tested = [points]
    for distance in FAR_DISTANCES if is_small and "as a finite" not in near.message else ():
        # Uneven sizes keep the points off round numbers and diagonals, where kinks lie.
        sizes = np.maximum(np.abs(start), 1) * np.linspace(1.013, 1.217, len(start))
        far = (start + distance * signs * sizes).astype(points.dtype)
        with contextlib.suppress(InputError, ArithmeticError, ValueError):  # Overflow is no fault.
            (true, noise), yours = source.at(far), _called(reading, far)
            usable = np.isfinite(true + noise + yours).all(axis=1)
            floor = FAR_TOLERANCE * np.abs(true) + np.abs(source.at(points)[0]).min(axis=0) * 1e-3
            if usable.any():
                noise = noise + floor + np.finfo(far.dtype).tiny
                check = _compared(reading, source, far[usable], true[usable], noise[usable])
                if not check:
                    where = _listed(check.components, len(start))
                    message = (
                        f"Your gradient is right near the start, but wrong in {where} further off. "
                        "Look for a branch that it lacks, as beyond a kink or a clip."
                    )
                    return GradientCheck(problem, message, None, check.table)
                tested.append(far[usable])
    low, high = (number(float(number(end(np.vstack(tested)), 2))) for end in (np.min, np.max))
    message = f"{near.message} It was tried with values from {low} to {high}."
    return GradientCheck(problem, message, None, near.table)


def _compared(
    reading: Reading, source: Truth, points: np.ndarray, true: np.ndarray, noise: np.ndarray
) -> GradientCheck:
    problem, yours = source.problem, _called(reading, points)
    size = np.abs(true) + np.median(np.abs(true), axis=0)
    allowed = TOLERANCE[points.dtype.name] * size + noise
    excess = np.nan_to_num(np.abs(yours - true) / allowed, nan=np.inf)
    wrong = np.flatnonzero((excess > 1).any(axis=0))
    worst = excess[:, wrong].argmax(axis=0)
    names = [problem.label(int(position)) for position in wrong]
    table = pd.DataFrame(
        {
            "component": names,
            "at": points[worst, wrong],
            "yours": yours[worst, wrong],
            source.name: true[worst, wrong],
        }
    )
    agrees = f"Your gradient agrees with {source.name} at {count(len(points), 'point')}"
    if not names:
        return GradientCheck(problem, f"{agrees}.", None, table)

    digits = np.round(-np.log10(excess.max() * TOLERANCE[points.dtype.name]))
    if digits >= FEW_DIGITS:
        moved = points * (1 + NUDGE)
        jumps = np.abs((_called(reading, moved) - source.at(moved)[0]) - (yours - true))
        if (jumps > noise).any(axis=0)[wrong].all():
            message = f"{agrees}, to about {digits:.0f} digits, as a finite difference does."
            return GradientCheck(problem, message, None, table.iloc[:0])

    yours, true, allowed = yours[:, wrong], true[:, wrong], allowed[:, wrong]
    factor = _constant_factor(yours, true, allowed)
    where = _listed(names, problem.layout.size)
    if digits >= FEW_DIGITS:
        why = (
            f"It agrees to about {digits:.0f} digits, so a small term or a rounded constant is "
            "off. If it is a finite difference, take a shorter step."
        )
    elif factor is not None:
        why = _factor_in_words(factor, problem.rows)
    elif not np.isfinite(yours).all():
        why = "It is NaN or infinite at a point where the true gradient is finite."
    elif len(wrong) == 2 and (np.abs(yours[:, ::-1] - true) <= allowed).all():
        why = "The two are swapped."
        why += f" Return them as it takes them: {', '.join(reading.parts)}." * bool(reading.parts)
    else:
        why = "No constant factor explains it, so a term is missing or wrong."
    return GradientCheck(problem, f"Your gradient is wrong in {where}. {why}", factor, table)


def _around(start: np.ndarray) -> np.ndarray:
    directions = np.random.default_rng(0).normal(size=(len(DISTANCES), len(start)))
    return start + np.array(DISTANCES)[:, None] * directions * np.where(start, np.abs(start), 1)


def _called(reading: Reading, points: np.ndarray) -> np.ndarray:
    try:
        with precision(points.dtype):
            return np.array([reading.gradient(point) for point in points])
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Your gradient fails with {type(error).__name__}: {error}") from error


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
