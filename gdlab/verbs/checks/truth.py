"""The true gradient: by autodiff of a problem, or by differences of a plain function."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from gdlab.core.arrays import precision
from gdlab.core.objective import Objective
from gdlab.errors import InputError
from gdlab.problems import Problem, formula
from gdlab.verbs.checks import signatures

STEP = 2.0**-12  # Of a coordinate's size. It balances rounding against a fourth-order error.
FINER = 777  # A step this much shorter shows a ripple that all the others jump over.
MOST_GUESSED = 5


@dataclass(frozen=True)
class Truth:
    """`at(points)` gives the gradients, NaN where there is none, and how much of each is error."""

    name: str
    problem: Problem
    loss: Callable[[np.ndarray], Any]  # At a point's coordinates.
    at: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

    def of_parameters(self, params: Any) -> float:
        return np.asarray(self.loss(self.problem.layout.flatten(params)), float).item()


def of(loss: Any, at: Any) -> Truth:
    if isinstance(loss, str):
        loss = formula(loss, 0)
    if isinstance(loss, Problem):
        objective = Objective.of(loss.frozen(loss.layout.dtype), loss.data)
        sign = loss.sign  # A gradient is written for the function itself, even one to maximise.
        return Truth(
            "autodiff",
            loss,
            jax.jit(lambda x: sign * objective(x)),
            lambda points: _by_autodiff(objective, sign, points),
        )
    if not callable(loss):
        raise InputError("check_gradient takes a gd.Problem or a loss, then your gradient.")
    failures = []
    for problem in _stand_ins(loss, at):
        for reading in signatures.readings(loss, problem):
            try:
                with precision(float), np.errstate(all="ignore"):
                    np.asarray(reading(problem.flat_starts([0])[0]), float).item()
            except Exception as error:
                failures.append(f"{type(error).__name__}: {error}")
            else:
                return Truth(
                    "finite differences",
                    problem,
                    reading,
                    functools.partial(_by_differences, reading),
                )
    raise InputError(f"Your loss fails, or gives no single number. {failures[0]}")


def _stand_ins(loss: Callable[..., Any], at: Any) -> list[Problem]:
    """Problems that give a bare function a start and, if it takes any, some rows."""
    names = signatures.argument_names(loss, 0)
    if at is not None:
        at = jax.tree.map(lambda leaf: np.asarray(leaf, float)[()], at)
    if not signatures.features_and_target(names):
        if len(names) > 1:
            return [Problem(loss, np.ones(len(names)) if at is None else at, names=names)]
        guesses = [*(np.ones(size) for size in range(2, MOST_GUESSED + 1)), 1.0]
        return [Problem(loss, start) for start in (guesses if at is None else [at])]
    start = np.ones(max(2, len(names) - 2)) if at is None else at
    X = np.random.default_rng(0).normal(size=(20, Problem(loss, start).layout.size))
    X[:, 0] = 1
    return [Problem(loss, start, (X, np.arange(20.0) % 2))]  # Targets that suit a classifier too.


def _by_autodiff(
    objective: Objective, sign: int, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    eps = np.finfo(points.dtype).eps
    with precision(points.dtype):
        losses, true = map(np.asarray, _evaluate(objective, points))
        nearby = np.asarray(_evaluate(objective, points * (1 + 4 * eps))[1])
    # Where the truth is exactly 0, another formula may leave a rounding error of the others' size.
    at_zero = np.where(true == 0, eps * np.abs(true).max(axis=1, keepdims=True), 0)
    true = np.where(np.isfinite(losses)[:, None], true, np.nan)
    return sign * true, 16 * (np.abs(nearby - true) + at_zero)


@jax.jit
def _evaluate(objective: Objective, points: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jax.lax.map(jax.value_and_grad(objective), points)


def _by_differences(loss: signatures.Reading, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Central differences at three steps. Richardson's rule makes two estimates of them."""

    def value(point: np.ndarray) -> float:
        try:
            return np.asarray(loss(point), float).item()
        except ValueError, TypeError, ArithmeticError:  # Outside its domain, as in math.log(-1).
            return np.nan

    def central(steps: np.ndarray) -> np.ndarray:
        rises = [
            [value(point + move) - value(point - move) for move in np.diag(step)]
            for point, step in zip(points, steps, strict=True)
        ]
        return np.array(rises) / (2 * steps)

    steps = STEP * np.maximum(np.abs(points), np.median(np.abs(points), axis=0) / 4)
    steps = np.where(steps, steps, STEP)
    with precision(float):
        fine, middle, coarse = (central(steps * times) for times in (1, 2, 4))
        finest = central(steps / FINER)
        rounding = np.finfo(float).eps * np.abs([[value(point)] for point in points]) / steps
    true = (4 * fine - middle) / 3
    aliasing = np.maximum(np.abs(true - finest) - 16 * FINER * rounding, 0)
    return true, np.abs(true - (4 * middle - coarse) / 3) + 16 * rounding + 2 * aliasing
