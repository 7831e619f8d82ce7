"""How far a run on a convex model ended from the true optimum."""

from typing import NamedTuple

import numpy as np

from gdlab import execute
from gdlab.problems.models import LeastSquares, LinearModel, Model
from gdlab.verbs.fit import scores, uncertainty
from gdlab.verbs.minimize import minimize
from gdlab.verbs.run import Run

MOST_PARAMETERS_FOR_NEWTON = 200


class Check(NamedTuple):
    gap: float | None = None
    distance: float | None = None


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
    return Check(
        max(0.0, float(run.loss - best.loss)) + _newton_decrease(problem, np.asarray(best.x, float))
    )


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


def _newton_decrease(model: LinearModel, w: np.ndarray) -> float:
    """What is left to gain in a logistic model, by its local quadratic."""
    if w.size > MOST_PARAMETERS_FOR_NEWTON:
        return 0.0
    X, y, *weights = model.data
    misses = np.exp(scores.log_probabilities(scores.outputs(model, w, X)))
    misses[np.arange(len(y)), y] -= 1
    misses *= weights[0][:, None] if weights else 1
    misses = misses[:, 1] if w.ndim == 1 else misses
    stiffness = model.l2 * model.penalised
    gradient = (uncertainty.slopes(model, w, X).T @ misses / len(y) + stiffness * w).ravel()
    hessian = uncertainty.information(model, w) / len(y) + np.diag(stiffness.ravel())
    free = np.delete(np.arange(w.size), list(model.bounds_met(w)))
    step = np.linalg.lstsq(hessian[np.ix_(free, free)], gradient[free])[0]
    return abs(float(gradient[free] @ step)) / 2
