"""Losses that have no minimum to find: `no_minimum`."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from gdlab import curvature
from gdlab.diagnosis.case import Case
from gdlab.diagnosis.changes import Changes, apply
from gdlab.diagnosis.finding import Cause, Finding
from gdlab.diagnosis.probes import Stage, probe
from gdlab.diagnosis.remedies import search_rate
from gdlab.diagnosis.trials import ALLOWANCE_WORK, Trial
from gdlab.optimizers import ScaledLBFGS
from gdlab.problems.models import LinearModel
from gdlab.summary import number

DISTANCES = 2.0 ** np.arange(-8, 100, 0.5)  # In units of the point's own size.
POINTS_TO_BE_LEVEL = 12
FADED = 1e-5
SCOUT_STEPS = 1000
PENALTY = 0.01


@probe(Stage.LANDSCAPE, when=lambda case: not case.problem.bounds)
def no_minimum(case: Case) -> Finding | None:
    if case.problem.quadratic or getattr(case.problem, "l2", False):
        return None
    if isinstance(case.problem, LinearModel):
        return _separable(case)
    x = case.x if case.run.loss <= case.run.first_loss else case.x0
    for direction in _directions(case, x):
        limit = limit_along(case, x, direction)
        if limit is not None and _jumped_over_a_minimum(case):
            return None
        if limit == -np.inf:
            reason = (
                f"the loss has no minimum this way: it falls without bound as "
                f"{_way(case, direction)}. Check its sign, or add a term that bounds it."
            )
            return Finding(Cause.NO_MINIMUM, reason)
        # A network that fits its rows has no minimum either, and nothing is wrong with it.
        if limit is not None and case.is_solvable:
            reason = (
                "the loss has no minimum this way: it falls for ever towards "
                f"{number(round(limit, 12) + 0)} as {_way(case, direction)}."
            )
            if not case.problem.data:
                return Finding(Cause.NO_MINIMUM, reason)
            reason += " That happens when classes are separable."
            return Finding(Cause.NO_MINIMUM, reason, case.first_fix(_penalties(case)))
    return None


def limit_along(case: Case, x: np.ndarray, direction: np.ndarray) -> float | None:
    """What the loss tends to along a ray, if it falls all the way and never gets there."""
    largest = np.abs(direction).max()
    if not 0 < largest < np.inf:
        return None
    unit = direction.astype(float) / largest * max(1, float(np.abs(x).max()))
    losses = [case.loss_at(x)]
    for distance in DISTANCES:
        with np.errstate(over="ignore"):
            loss = case.loss_at(x + distance * unit)
        if loss == -np.inf:
            return loss
        if np.isnan(loss) or loss == np.inf:
            if distance < 1e3:
                return None
            break  # Only the arithmetic gave out.
        if loss > losses[-1] + 16 * case.eps * abs(losses[-1]):
            return None
        losses.append(loss)
    fall, drops = max(case.run.first_loss, losses[0]) - losses[-1], -np.diff(losses)
    if drops[-1] > FADED * fall:
        return -np.inf if fall > 0 else None
    # A hinge reaches its floor with a drop that is still large: that is a minimum.
    last_drop = drops[drops > 0][-1:]
    return losses[-1] if fall > 0 and (last_drop < FADED * fall).all() else None


def _jumped_over_a_minimum(case: Case) -> bool:
    if not case.is_solved_exactly or case.run.is_healthy:
        return False
    probe = search_rate(case, 0.1)
    return probe is not None and probe.has_arrived


def _directions(case: Case, x: np.ndarray) -> Iterator[np.ndarray]:
    with np.errstate(all="ignore"):
        moved = x - case.x0
    yield moved
    if not case.is_solvable:
        return
    downhill = -case.gradient_at(x)
    yield from (downhill, x)
    for position in np.argsort(-np.abs(moved))[:3]:
        yield np.where(np.arange(x.size) == position, moved, 0)
    if x is case.x and case.last_spectrum:
        flattest = case.last_spectrum.lowest_vector
        yield from (flattest, -flattest)


def _way(case: Case, direction: np.ndarray) -> str:
    position = int(np.abs(direction).argmax())
    if not case.is_solvable:
        return "the parameters grow"
    return (
        f"{case.problem.label(position)} goes to {'-' if direction[position] < 0 else '+'}infinity"
    )


def _separable(case: Case) -> Finding | None:
    """L-BFGS on all the rows shows whether the weights of a classifier run off.

    Where that is too costly, only a run that has itself separated all the rows can show it.
    """
    scout, job = case.run, case.job
    if not isinstance(case.optimizer, ScaledLBFGS):
        if SCOUT_STEPS * job.score.work > ALLOWANCE_WORK:
            if job.sample is not job.score or limit_along(case, case.x, case.x) is None:
                return None
            return _separated(case, is_complete=True)
        job = apply(job, {"optimizer": "lbfgs"})
        settings = type(job.settings).of({"steps": SCOUT_STEPS, "dtype": job.settings.dtype})
        scout = Trial(
            {}, case.trials.execute(dataclasses.replace(job, settings=settings, starts=None))
        )
    if scout.has_arrived:
        return None
    is_complete = limit_along(case, scout.x, scout.x) is not None
    # Rows that are classified beyond doubt add no curvature, so directions go flat.
    first, last = case.first_spectrum, Case(scout.outcome).last_spectrum
    has_gone_flat = False
    if first and last:
        has_gone_flat = last.flat > first.flat or last.bottom < case.eps**0.75 * first.bottom
    if not (is_complete or has_gone_flat or case.shape_at(scout.x) == curvature.Shape.PLATEAU):
        return None
    return _separated(case, is_complete)


def _separated(case: Case, is_complete: bool) -> Finding:
    what = "the classes are separable" if is_complete else "some rows are separable from the rest"
    reason = f"{what}, so the loss has no minimum: larger weights always lower it."
    return Finding(Cause.NO_MINIMUM, reason, case.first_fix(_penalties(case)))


def _penalties(case: Case) -> Iterator[Changes]:
    yield {"l2": PENALTY}
    if case.is_solved_exactly:
        yield {"l2": PENALTY, "optimizer": "lbfgs"}
