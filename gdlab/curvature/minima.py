"""Whether points are minima, judged so that no rescaling of loss or parameters changes it."""

import functools

import numpy as np

from gdlab.core.objective import Objective
from gdlab.curvature.degree import is_quadratic
from gdlab.curvature.large import judge_large
from gdlab.curvature.newton import Points, dot, scatter
from gdlab.curvature.probe import Face, Probe
from gdlab.curvature.quadratic import Bowl
from gdlab.curvature.screening import plain_plateaus, plain_slopes
from gdlab.curvature.smooth import judge_smooth
from gdlab.curvature.spectra import MOST_DENSE, MOST_DENSE_IF_CHEAP
from gdlab.curvature.verdicts import Shape, Verdicts

NUMBERS_AT_ONCE = 2**18
POINTS_AT_ONCE = 4096
PRESSURE_MARGIN = 16
SCREENED_FROM = 12  # With fewer parameters, the Hessian costs no more than the screening.


class Verifier:
    """Judges points of one objective. Errors up to `accept` count as a minimum.

    `quadratic` promises a Hessian that is the same everywhere, with no negative eigenvalue.
    `bounds` are two rows, low and high, exactly as a point on them has them.
    """

    def __init__(
        self,
        objective: Objective,
        x: np.ndarray,
        accept: float,
        quadratic: bool,
        bounds: np.ndarray | None = None,
    ) -> None:
        """Only the length and the precision of the rows of `x` matter."""
        self.probe, self.accept, self.bounds = Probe(objective, x), accept, bounds
        self.objective, self.size, self.quadratic = objective, x.shape[1], quadratic

    def __call__(self, x: np.ndarray, x0: np.ndarray) -> Verdicts:
        """How far each point x (n, d), reached from x0, is from a local minimum."""
        (n, d), x0 = x.shape, np.broadcast_to(x0, x.shape)
        verdicts, at_once = Verdicts.unknown(n), min(1 + NUMBERS_AT_ONCE // d, POINTS_AT_ONCE)
        judge = self._unbounded if self.bounds is None else self._bounded
        with np.errstate(all="ignore"):
            for first in range(0, n, at_once):
                some = slice(first, first + at_once)
                verdicts.put(some, judge(x[some].astype(float), x0[some]))
        return verdicts

    def _unbounded(self, x: np.ndarray, x0: np.ndarray) -> Verdicts:
        return _judge(self.probe, x, x0, self.accept, self._whole_bowl)

    def _bounded(self, x: np.ndarray, x0: np.ndarray) -> Verdicts:
        """A parameter that the slope presses against a bound is right. The rest need a minimum.

        One that is pressed so lightly that the others' error could explain it counts as free.
        """
        assert self.bounds is not None
        (low, high), gradient = self.bounds, self.probe(x).gradient
        pressure = np.where(x <= low, gradient, np.where(x >= high, -gradient, 0))
        pressure[:, low == high] = np.inf
        verdicts = self._on_faces(x, x0, pressure > 0)
        rows = np.flatnonzero((verdicts.shape == Shape.MINIMUM) & (pressure > 0).any(axis=1))
        if rows.size:
            x, x0, pressure = x[rows], x0[rows], pressure[rows]
            errors = (verdicts.error[rows, None] + self.probe.eps) * x * (pressure <= 0)
            changes = self.probe(x[:, None], errors[:, None] * scatter(4, self.size)).product
            is_held = (pressure > 0) & ~(pressure <= PRESSURE_MARGIN * np.abs(changes).max(axis=1))
            again = (is_held != (pressure > 0)).any(axis=1)
            verdicts.put(rows[again], self._on_faces(x[again], x0[again], is_held[again]))
        return verdicts

    def _on_faces(self, x: np.ndarray, x0: np.ndarray, is_held: np.ndarray) -> Verdicts:
        verdicts = Verdicts.unknown(len(x))
        _, firsts, faces = np.unique(np.where(is_held, x, np.inf), True, True, axis=0)
        for face, first in enumerate(firsts):
            rows, free = np.flatnonzero(faces == face), ~is_held[first]
            if free.all():
                verdicts.put(rows, self._unbounded(x[rows], x0[rows]))
            elif free.any():
                probe = Face(self.probe, x[first], free)
                points, starts = x[rows][:, free], x0[rows][:, free]
                bowl = self._bowl(probe, int(free.sum()))
                verdicts.put(rows, _judge(probe, points, starts, self.accept, bowl))
            else:
                verdicts.put(rows, Verdicts.by_error(0 * self.probe(x[rows]).loss, self.accept))
        return verdicts

    @functools.cached_property
    def _whole_bowl(self) -> Bowl | None:
        if self.quadratic or not SCREENED_FROM <= self.size <= MOST_DENSE:
            return self._bowl(self.probe, self.size)
        # A loss that nobody declared a quadratic may be one, but it may also be a saddle.
        bowl = Bowl(self.probe, self.size, self.accept) if is_quadratic(self.objective) else None
        return bowl if bowl and bowl.model.firm.all() else None

    def _bowl(self, probe: Probe, size: int) -> Bowl | None:
        is_bowl = self.quadratic and size <= MOST_DENSE_IF_CHEAP
        return Bowl(probe, size, self.accept) if is_bowl else None


def verify(
    objective: Objective,
    x: np.ndarray,
    x0: np.ndarray,
    accept: float,
    quadratic: bool = False,
    bounds: np.ndarray | None = None,
) -> Verdicts:
    return Verifier(objective, x, accept, quadratic, bounds)(x, x0)


def _judge(
    probe: Probe, x: np.ndarray, x0: np.ndarray, accept: float, bowl: Bowl | None
) -> Verdicts:
    n, d = x.shape
    is_small = d < SCREENED_FROM and bowl is None
    if is_small:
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
