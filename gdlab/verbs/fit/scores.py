"""How good a fit is: against its rows, and against the true optimum."""

from typing import Any, NamedTuple

import jax
import numpy as np

from gdlab import curvature, execute
from gdlab.core.objective import precision
from gdlab.core.problem import Rows
from gdlab.problems.models import LeastSquares, LinearModel, Model
from gdlab.problems.scaling import moments
from gdlab.verbs.minimize import Run, minimize

ROWS_A_BLOCK = 2**16
MOST_PARAMETERS_FOR_NEWTON = 200


class Check(NamedTuple):
    gap: float | None = None
    distance: float | None = None


def outputs(problem: Model, parameters: Any, X: np.ndarray) -> np.ndarray:
    with precision(np.float64), np.errstate(all="ignore"):
        parts = [problem.outputs(parameters, X[rows]) for rows in blocks(len(X))]
    return np.concatenate(parts, dtype=float)


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    """A column for each class. With two, one logit gives the odds of the second."""
    logits = np.column_stack([np.zeros_like(logits), logits]) if logits.ndim == 1 else logits
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def scores(problem: Model, parameters: Any, rows: Rows, unit: float) -> dict[str, float]:
    """R² and the root mean squared error, or accuracy and log loss. No penalty counts here."""
    X, y, *weighted = rows
    error = right = np.float64(0)
    with np.errstate(all="ignore"):
        for block in blocks(len(y)):
            values, truth = outputs(problem, parameters, X[block]), y[block]
            weights = weighted[0][block] if weighted else 1
            if problem.classes is None:
                error += np.sum(weights * (values - truth) ** 2) / len(y)
            else:
                logs = log_probabilities(values)
                error -= np.sum(weights * logs[np.arange(len(truth)), truth]) / len(y)
                right += np.sum(weights * (logs.argmax(axis=1) == truth))
        if problem.classes is not None:
            return {"accuracy": float(right / len(y)), "log_loss": float(error)}
        r2 = 1 - (np.sqrt(error) / _deviation(y, *weighted)) ** 2 if np.ptp(y) else np.nan
        return {"r2": float(r2), "rmse": float(np.sqrt(error) * unit)}


def check(problem: Model, run: Run, is_best_effort: bool) -> Check:
    """The run against the optimum of a convex model. `is_best_effort`: no run would do better."""
    if not isinstance(problem, LinearModel) or run.status == execute.Status.DIVERGED:
        return Check()
    if isinstance(problem, LeastSquares):
        return _against_solve(problem, np.asarray(run.x, float)) if problem.is_solvable else Check()
    with execute.progress.part(1, 1, "checking against the optimum"):
        best = run if is_best_effort else minimize(problem)
    if best.status != execute.Status.CONVERGED:
        return Check()
    return Check(max(0.0, float(run.loss - best.loss)) + _newton_decrease(best))


def _deviation(y: np.ndarray, weights: np.ndarray | None = None) -> float:
    mean, deviation = moments(y)
    if weights is None:
        return deviation
    standard = (y - mean) / deviation
    return deviation * float(np.cov(standard, aweights=weights, bias=True)) ** 0.5


def _against_solve(problem: LeastSquares, w: np.ndarray) -> Check:
    X, y = problem.system
    gap = problem.excess(w)
    if problem.rank < len(w):  # Many weights are optimal, but they all predict alike.
        change, size = np.sqrt(gap * len(y)), np.linalg.norm(y)
    else:
        lengths = np.hypot.reduce(X, axis=0, initial=0)
        change = np.linalg.norm(lengths * (w - problem.optimum))
        size = max(np.linalg.norm(lengths * problem.optimum), np.linalg.norm(y))
    return Check(gap, float(change / (size or 1)))


def _newton_decrease(run: Run) -> float:
    """What is left to gain at a run's end, by its local quadratic."""
    objective, x = run.job.objective, run.outcome.x[0]
    if x.size > MOST_PARAMETERS_FOR_NEWTON:
        return 0.0
    with precision(x.dtype):
        gradient = np.asarray(_gradient(objective, x))
    step = np.linalg.lstsq(curvature.hessian(objective, x), gradient)[0]
    return abs(float(gradient @ step)) / 2


@jax.jit
def _gradient(objective: Any, x: jax.Array) -> jax.Array:
    return jax.grad(objective)(x)


def blocks(rows: int) -> list[slice]:
    return [slice(first, first + ROWS_A_BLOCK) for first in range(0, rows or 1, ROWS_A_BLOCK)]
