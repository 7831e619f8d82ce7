"""Whether points are minima, judged so that no rescaling of loss or parameters changes it."""

from collections.abc import Sequence

import numpy as np

from gdlab.core.objective import Objective
from gdlab.curvature.large import judge_large
from gdlab.curvature.newton import Points, dot, scatter
from gdlab.curvature.probe import Probe
from gdlab.curvature.quadratic import Bowl
from gdlab.curvature.screening import plain_plateaus, plain_slopes
from gdlab.curvature.smooth import judge_smooth
from gdlab.curvature.spectra import MOST_DENSE, MOST_DENSE_IF_CHEAP
from gdlab.curvature.verdicts import Shape, Verdicts

NUMBERS_AT_ONCE = 2**18
POINTS_AT_ONCE = 4096
SCREENED_FROM = 12  # With fewer parameters, the Hessian costs no more than the screening.


class Verifier:
    """Judges points of one objective. Errors up to `accept` count as a minimum.

    `quadratic` promises a Hessian that is the same everywhere, with no negative eigenvalue.
    """

    def __init__(self, objective: Objective, x: np.ndarray, accept: float, quadratic: bool) -> None:
        """Only the length and the precision of the rows of `x` matter."""
        self.probe, self.accept, d = Probe(objective, x), accept, x.shape[1]
        with np.errstate(all="ignore"):
            is_bowl = quadratic and d <= MOST_DENSE_IF_CHEAP
            self.bowl = Bowl(self.probe, d, accept) if is_bowl else None

    def __call__(self, x: np.ndarray, x0: np.ndarray, *known: np.ndarray) -> Verdicts:
        """How far each point x (n, d), reached from x0, is from a local minimum.

        `known` may be the loss and the gradient at each point: a quadratic needs no more.
        """
        (n, d), x0 = x.shape, np.broadcast_to(x0, x.shape)
        verdicts, at_once = Verdicts.unknown(n), min(1 + NUMBERS_AT_ONCE // d, POINTS_AT_ONCE)
        with np.errstate(all="ignore"):
            for first in range(0, n, at_once):
                some = slice(first, first + at_once)
                points, *given = (array[some].astype(float) for array in (x, *known))
                verdicts.put(
                    some, _judge(self.probe, points, x0[some], self.accept, self.bowl, given)
                )
        return verdicts


def verify(
    objective: Objective, x: np.ndarray, x0: np.ndarray, accept: float, quadratic: bool = False
) -> Verdicts:
    return Verifier(objective, x, accept, quadratic)(x, x0)


def _judge(
    probe: Probe,
    x: np.ndarray,
    x0: np.ndarray,
    accept: float,
    bowl: Bowl | None,
    known: Sequence[np.ndarray] = (),
) -> Verdicts:
    n, d = x.shape
    is_small = d < SCREENED_FROM and bowl is None
    if known and bowl is not None:
        loss, gradient = known
    elif is_small:
        loss, gradient, hessian = probe.with_hessians(x)
    else:
        loss, gradient, _ = probe(x)
    points = Points(x, np.abs(x0, dtype=float), loss, gradient, probe.eps, accept)
    verdicts = Verdicts.unknown(n)
    todo = np.flatnonzero(np.isfinite(loss + dot(0 * gradient, x)))
    if not todo.size:
        return verdicts
    if todo.size < n:
        points = points[todo]
    if bowl is not None:
        verdicts.put(todo, bowl.judge(points))
    elif is_small:
        verdicts.put(todo, judge_smooth(probe, points, hessian[todo]))
    else:
        verdicts.put(todo, _judge_screened(probe, points))
    if bowl is None:
        _check_vanished(probe, x, x0, loss, accept, verdicts)
    return verdicts


def _check_vanished(
    probe: Probe, x: np.ndarray, x0: np.ndarray, loss: np.ndarray, accept: float, verdicts: Verdicts
) -> None:
    """A parameter that is tiny beside its start was measured against that. But it may still count.

    If it makes nearly all of the loss, it hides any slope in the others, so the point must be a
    minimum without it too. If the loss needs it, it must be right by its own size.
    """
    vanished = (x != 0) & (np.abs(x) <= accept * np.abs(x0))
    rows = np.flatnonzero((verdicts.shape == Shape.MINIMUM) & vanished.any(axis=1))
    if not rows.size:
        return
    x, loss, start = x[rows], loss[rows], np.where(vanished, 0, x0)[rows]
    zeroed, jostled = np.where(vanished[rows], 0, x), x * (1 + 4 * accept * scatter(1, x.shape[1]))
    without, nearby = probe(np.stack([zeroed, jostled])).loss
    hides = (without != 0) & (np.abs(without) < probe.eps * np.abs(loss))
    is_needed = without - loss > 64 * np.maximum(np.abs(nearby - loss), probe.eps * np.abs(loss))
    if (doubted := hides | is_needed).any():
        points = np.where(hides[:, None], zeroed, x)[doubted]
        again = _judge(probe, points, start[doubted], accept, None)
        verdicts.refuse(rows[doubted][again.shape != Shape.MINIMUM], Shape.SLOPE)


def _judge_screened(probe: Probe, points: Points) -> Verdicts:
    d = points.x.shape[1]
    error = plain_slopes(probe, points)
    verdicts = Verdicts.by_error(error, points.accept)
    todo = np.flatnonzero(error <= points.accept)
    if todo.size:
        is_plateau = plain_plateaus(probe, points[todo])
        verdicts.refuse(todo[is_plateau], Shape.PLATEAU)
        todo = todo[~is_plateau]
    at_once = max(1, NUMBERS_AT_ONCE // (d * d))
    for first in range(0, len(todo), at_once):
        some = todo[first : first + at_once]
        if d <= MOST_DENSE:
            hessian = probe.with_hessians(points.x[some]).product
            verdicts.put(some, judge_smooth(probe, points[some], hessian))
        else:
            verdicts.put(some, judge_large(probe, points[some]))
    return verdicts
