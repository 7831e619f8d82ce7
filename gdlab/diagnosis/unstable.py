"""Runs that diverge or cycle."""

import itertools

import numpy as np

from gdlab.diagnosis.breakdown import Breakdown
from gdlab.diagnosis.case import Case
from gdlab.diagnosis.changes import rate_in_words
from gdlab.diagnosis.finding import Cause, Finding
from gdlab.diagnosis.operations import LOG_OF_ZERO
from gdlab.diagnosis.remedies import gentler_steps, nearby_starts, scaled_columns, with_arrival
from gdlab.execute import Status
from gdlab.summary import number

DIFFERENCE_STEPS = 10.0 ** -np.arange(1, 9)


def overflow(case: Case) -> Finding | None:
    """float32 ran out of range where float64 does not."""
    if case.job.dtype == np.float64:
        return None
    trial = case.trials.run({"dtype": "float64"})
    if not (trial and trial.is_healthy):
        return None
    if not trial.has_arrived and trial.first_loss - trial.loss < case.eps**0.5 * abs(trial.loss):
        return None
    reason = (
        "a value left the range of float32, which ends at 3.4e38 (exp overflows above 88.7) and "
        "rounds very small values to 0. A stable form of the loss, such as log_softmax or "
        "logsumexp, may avoid that."
    )
    return Finding(Cause.PRECISION, reason, trial)


def certainty(case: Case, breakdown: Breakdown) -> Finding | None:
    """Training went well, until a probability was so near 0 or 1 that it was rounded to it."""
    if not (breakdown.operation.startswith(LOG_OF_ZERO) and case.problem.data):
        return None
    if not breakdown.last_loss < case.run.first_loss:
        return None
    reason = (
        f"the loss had fallen to {number(breakdown.last_loss)} when a value was rounded to "
        "exactly 0, as a probability is once a model grows sure. Compute the loss from the logits, "
        "with log_sigmoid, log_softmax or one of Optax's cross-entropies."
    )
    return Finding(Cause.PRECISION, reason)


def undefined_gradient(case: Case, breakdown: Breakdown) -> Finding | None:
    has_climbed = breakdown.last_loss - case.run.first_loss > abs(case.run.first_loss)
    if breakdown.first != "gradient" or has_climbed:
        return None
    reason = (
        "the loss is finite but its gradient is not, and no rate can mend that. A square root, a "
        "norm or a fractional power has no derivative at 0: add a small number inside it, as in "
        "sqrt(s + 1e-12)."
    )
    if "select_n" in case.objective.loss.graph.primitives:
        reason += " jnp.where does not hide such a branch from the gradient."
    return Finding(Cause.BAD_GRADIENT, reason, case.first_fix(nearby_starts(case)))


def undefined_start(case: Case, breakdown: Breakdown) -> Finding | None:
    if breakdown.first != "loss" or breakdown.step > 0:
        return None
    reason = "the loss is not finite at the start, so no rate can help. Start where it is defined."
    ones = [{"start": [value] * case.x0.size} for value in (1.0, 0.5, 0.0)]
    starts = [*nearby_starts(case), *(ones if case.is_solvable else [])]
    defined = (s for s in starts if np.isfinite(case.loss_at(np.array(s["start"]))))
    return Finding(Cause.UNKNOWN, reason, case.first_fix(defined))


def wrong_gradient(case: Case) -> Finding | None:
    """A gradient that points the wrong way, as one with a custom rule or stop_gradient can."""
    gradient = case.gradient_at(case.x0).astype(float)
    length = float(np.linalg.norm(gradient))
    if not 0 < length < np.inf:
        return None
    steps = DIFFERENCE_STEPS * (np.linalg.norm(case.x0) or 1)
    moves = steps[:, None] * gradient / length
    slopes = [case.loss_at(case.x0 + move) - case.loss_at(case.x0 - move) for move in moves]
    slopes = np.array(slopes) / (2 * steps)
    # Rounding and kinks give slopes that change with the step; a true slope does not.
    is_steady = np.isclose(slopes[:-1], slopes[1:], rtol=0.01, atol=0) & (slopes[1:] < 0)
    if is_steady.sum() < 2 or np.isclose(slopes, length, rtol=0.5, atol=0).any():
        return None
    reason = (
        f"the gradient points the wrong way. It says that the slope at the start is "
        f"{number(length, 3)}, and the loss itself gives {number(slopes[1:][is_steady][0], 3)}. "
        "Look at any custom derivative rule or stop_gradient in the loss."
    )
    return overflow(case) or Finding(Cause.BAD_GRADIENT, reason)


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


def rate_too_high(case: Case) -> Finding | None:
    """Either theory or a trial with gentler steps has to show it."""
    reason = above_the_edge(case)
    fix = case.first_fix(
        itertools.chain(scaled_columns(case) if reason else (), gentler_steps(case))
    )
    if not (reason or fix):
        return None
    return with_arrival(case, Finding(Cause.LR_TOO_HIGH, reason or _too_high_by_trial(case), fix))


def leaves_the_domain(case: Case, breakdown: Breakdown) -> Finding | None:
    """The way down leads out of where the loss is defined, however gently it is taken."""
    if breakdown.first != "loss" or not breakdown.last_loss < case.run.first_loss:
        return None
    reason = (
        "the loss falls right up to the border of where it is defined, and gentler steps cross "
        "it too. Keep a parameter positive by writing it as exp(u), and optimising u."
    )
    return Finding(Cause.NO_MINIMUM if case.should_arrive else Cause.UNKNOWN, reason)


def undamped(case: Case) -> Finding | None:
    if not case.method or case.beta < 1:
        return None
    reason = "at beta 1 momentum never loses speed, so it swings through the minimum for ever."
    return Finding(Cause.UNKNOWN, reason, case.first_fix([{"beta": 0.9}]))


def _too_high_by_trial(case: Case) -> str:
    run, rate = case.run, rate_in_words(case.optimizer)
    reason = f"{rate} is too high"
    if run.first_loss < run.loss < np.inf:
        reason += f": the loss went from {number(run.first_loss)} to {number(run.loss)}"
    if case.run.status != Status.DIVERGED or np.isinf(edge := case.first_edge):
        return reason + "."
    steeper = "single batches are" if case.is_quadratic else "further on the loss is"
    return f"{reason}. The edge at the start is {number(edge, 3)}, but {steeper} steeper."
