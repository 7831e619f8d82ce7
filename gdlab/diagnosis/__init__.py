"""Why a run ended as it did, and what to change. Every fix is run before it is offered."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from gdlab import curvature
from gdlab.diagnosis import rows, slow, stuck, unstable
from gdlab.diagnosis.breakdown import Breakdown, locate
from gdlab.diagnosis.case import Case
from gdlab.diagnosis.changes import warmup
from gdlab.diagnosis.finding import Cause, Finding
from gdlab.diagnosis.remedies import better_conditioned
from gdlab.diagnosis.unbounded import no_minimum
from gdlab.execute import Status
from gdlab.summary import count, number

__all__ = ["Breakdown", "Case", "Cause", "Finding", "investigate", "warmup"]

Suspect = Callable[[Case], Finding | None]


def investigate(case: Case) -> tuple[Finding, Breakdown | None]:
    """The first suspect that the evidence bears out, and where the run stopped being finite."""
    run = case.run
    if run.has_arrived:
        reason = (
            f"nothing is wrong. The loss is {number(run.loss)} after {count(run.steps, 'step')}."
        )
        missed_goal = run.status == Status.CONVERGED and stuck.at_a_minimum(case)
        return missed_goal or Finding(Cause.NONE, reason), None
    breakdown = locate(case)
    for suspect in _suspects(case, breakdown):
        if finding := suspect(case):
            return finding, breakdown
    return _unknown(case), breakdown


def _suspects(case: Case, breakdown: Breakdown | None) -> Iterator[Suspect]:
    """In order: a fault in the data or the loss comes before one in the rate, which it mimics."""
    run = case.run
    if breakdown or not np.isfinite(run.loss):
        yield rows.missing_values
    yield rows.enormous_rows
    if breakdown and not case.has_exploded:
        yield unstable.overflow
        yield partial(rows.rows_that_break_the_loss, breakdown=breakdown)
        yield partial(unstable.certainty, breakdown=breakdown)
        yield partial(unstable.undefined_gradient, breakdown=breakdown)
        yield partial(unstable.undefined_start, breakdown=breakdown)
    if run.status != Status.DIVERGED:
        yield stuck.at_a_minimum
    if not run.is_healthy:
        yield unstable.wrong_gradient
    if run.status == Status.STALLED:
        yield from (stuck.flat_start, stuck.saddle)
    yield no_minimum
    yield unstable.undamped
    has_climbed = run.loss > run.first_loss
    if run.status in (Status.DIVERGED, Status.CYCLING) or has_climbed or breakdown:
        yield unstable.rate_too_high
    if breakdown:
        yield partial(unstable.leaves_the_domain, breakdown=breakdown)
    if run.status == Status.DIVERGED:
        return
    yield stuck.leaves_without_gradient
    if run.status == Status.STALLED:
        yield stuck.lost_to_rounding
    if case.should_arrive and unstable.above_the_edge(case):
        yield unstable.rate_too_high
    yield from (slow.by_theory, slow.hovering, slow.rate_too_low, slow.rate_a_little_high)
    if run.status == Status.STALLED and case.shape_at(case.x) == curvature.Shape.PLATEAU:
        yield stuck.plateau
    yield slow.out_of_steps


def _unknown(case: Case) -> Finding:
    reason = "no cause was found in the data, the gradient or the rate."
    if not type(case.optimizer).__module__.startswith("gdlab."):
        reason += f" gd.check_optimizer can compare {case.optimizer.name} with a reference."
    return Finding(Cause.UNKNOWN, reason, case.first_fix(better_conditioned(case)))
