"""Runs that diverge or cycle."""

import itertools

import numpy as np

from gdlab.diagnosis.case import Case
from gdlab.diagnosis.changes import rate_in_words
from gdlab.diagnosis.finding import Cause, Finding
from gdlab.diagnosis.probes import Stage, probe
from gdlab.diagnosis.remedies import gentler_steps, scaled_columns, with_arrival
from gdlab.execute import Status
from gdlab.optimizers import Newton
from gdlab.summary import number


@probe(Stage.STABILITY)
def undamped(case: Case) -> Finding | None:
    if not case.method or case.beta < 1:
        return None
    reason = "at beta 1 momentum never loses speed, so it swings through the minimum for ever."
    return Finding(Cause.UNKNOWN, reason, where="the optimizer", remedies=[{"beta": 0.9}])


def _is_unstable(case: Case) -> bool:
    run = case.run
    if run.status in (Status.DIVERGED, Status.CYCLING) or run.loss > run.first_loss:
        return True
    return bool(case.breakdown or (case.is_solved_exactly and above_the_edge(case)))


def above_the_edge(case: Case) -> str | None:
    """The words for a rate at which theory says that the run cannot settle."""
    if not case.method:
        return None
    is_local = case.run.status != Status.DIVERGED and (
        case.run.is_healthy or case.lr >= case.last_edge
    )
    spectrum = case.last_spectrum if is_local else case.first_spectrum
    edge = case.edge(spectrum)
    if case.lr < edge * (1 - 1e-6):
        return None
    digits = next(d for d in range(3, 8) if number(edge, d) != number(case.lr, d) or d == 7)
    side = "at" if digits == 7 else "above"
    return (
        f"{rate_in_words(case.optimizer)} is {side} {case.edge_in_words(spectrum)}, "
        f"{number(edge, digits)}, so each step overshoots.{case.steepest(spectrum)}"
    )


@probe(Stage.STABILITY, when=_is_unstable)
def rate_too_high(case: Case) -> Finding | None:
    """Either theory or a trial with gentler steps has to show it."""
    reason = above_the_edge(case)
    fix = case.first_fix(
        itertools.chain(scaled_columns(case) if reason else (), gentler_steps(case))
    )
    if not (reason or fix):
        return None
    return with_arrival(case, Finding(Cause.LR_TOO_HIGH, reason or _too_high_by_trial(case), fix))


@probe(Stage.STABILITY)
def leaves_the_domain(case: Case) -> Finding | None:
    """The way down leads out of where the loss is defined, however gently it is taken."""
    breakdown = case.breakdown
    if not (breakdown and breakdown.first == "loss" and breakdown.last_loss < case.run.first_loss):
        return None
    reason = (
        "the loss falls right up to the border of where it is defined, and gentler steps cross "
        "it too. Keep a parameter positive by writing it as exp(u), and optimising u."
    )
    return Finding(
        Cause.NO_MINIMUM if case.is_solved_exactly else Cause.UNKNOWN, reason, where=breakdown.where
    )


def _too_high_by_trial(case: Case) -> str:
    run, rate = case.run, rate_in_words(case.optimizer)
    reason = f"{rate} is too high"
    if isinstance(case.optimizer, Newton) and not case.optimizer.has_schedule and case.lr <= 1:
        reason = (
            "Newton's step aims at the level point of a parabola fitted where it stands, and this "
            "loss is so unlike one that the step overshoots"
        )
    if run.first_loss < run.loss < np.inf:
        reason += f": the loss went from {number(run.first_loss)} to {number(run.loss)}"
    if case.run.status != Status.DIVERGED or np.isinf(edge := case.first_edge):
        return reason + "."
    steeper = "single batches are" if case.is_quadratic else "further on the loss is"
    return f"{reason}. The edge at the start is {number(edge, 3)}, but {steeper} steeper."
