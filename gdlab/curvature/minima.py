"""Whether points are minima, judged so that no rescaling of loss or parameters changes it."""

import numpy as np

from gdlab.curvature.large import judge_large, plain_slopes
from gdlab.curvature.newton import Model, Points, diagonal_root
from gdlab.curvature.probe import Probe
from gdlab.curvature.smooth import judge_quadratic, judge_smooth
from gdlab.curvature.spectra import MOST_DENSE, MOST_DENSE_IF_CHEAP
from gdlab.curvature.verdicts import Verdicts
from gdlab.problems.objective import Objective

NUMBERS_AT_ONCE = 2**18
SCREENED_FROM = 12  # With fewer parameters, the Hessian costs no more than the screening.


def verify(
    objective: Objective, x: np.ndarray, x0: np.ndarray, accept: float, quadratic: bool = False
) -> Verdicts:
    """How far each point x (n, d), reached from x0, is from a local minimum.

    `quadratic` promises a Hessian that is the same everywhere, with no negative eigenvalue.
    """
    (n, d), probe = x.shape, Probe(objective, x)
    x0, verdicts = np.broadcast_to(x0, x.shape), Verdicts.unknown(n)
    with np.errstate(all="ignore"):
        shared = None
        if quadratic and d <= MOST_DENSE_IF_CHEAP and n:
            hessian = probe.with_hessians(np.zeros((1, d))).product
            shared = Model(hessian, diagonal_root(hessian), probe.eps)
        at_once = max(1, NUMBERS_AT_ONCE // (d if shared or d >= SCREENED_FROM else d * d))
        for first in range(0, n, at_once):
            some = slice(first, first + at_once)
            verdicts.put(some, _judge(probe, x[some].astype(float), x0[some], accept, shared))
    return verdicts


def _judge(
    probe: Probe, x: np.ndarray, x0: np.ndarray, accept: float, shared: Model | None
) -> Verdicts:
    n, d = x.shape
    is_small = d < SCREENED_FROM and shared is None
    loss, gradient, hessian = probe.with_hessians(x) if is_small else probe(x)
    points = Points(x, np.abs(x0, dtype=float), loss, gradient, probe.eps, accept)
    verdicts = Verdicts.unknown(n)
    todo = np.flatnonzero(np.isfinite(loss + (0 * gradient + 0 * x) @ np.ones(d)))
    if not todo.size:
        return verdicts
    if todo.size < n:
        points, hessian = points[todo], hessian[todo]
    if shared is not None:
        verdicts.put(todo, judge_quadratic(probe, points, shared))
    elif is_small:
        verdicts.put(todo, judge_smooth(probe, points, hessian))
    else:
        verdicts.put(todo, _judge_screened(probe, points))
    return verdicts


def _judge_screened(probe: Probe, points: Points) -> Verdicts:
    d = points.x.shape[1]
    error = plain_slopes(probe, points)
    verdicts = Verdicts.by_error(error, points.accept)
    todo = np.flatnonzero(error <= points.accept)
    at_once = max(1, NUMBERS_AT_ONCE // (d * d))
    for first in range(0, len(todo), at_once):
        some = todo[first : first + at_once]
        if d <= MOST_DENSE:
            hessian = probe.with_hessians(points.x[some]).product
            verdicts.put(some, judge_smooth(probe, points[some], hessian))
        else:
            verdicts.put(some, judge_large(probe, points[some]))
    return verdicts
