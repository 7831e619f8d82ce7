"""Why a loss or its gradient is not finite, where the steps had not already run away."""

import numpy as np

from gdlab.diagnosis import labels, rows
from gdlab.diagnosis.anatomy import upstream
from gdlab.diagnosis.breakdown import LOG_OF_ZERO
from gdlab.diagnosis.case import Case
from gdlab.diagnosis.changes import rows_in_words
from gdlab.diagnosis.finding import Cause, Finding
from gdlab.diagnosis.probes import Stage, probe
from gdlab.diagnosis.remedies import nearby_starts
from gdlab.diagnosis.subject import Subject
from gdlab.summary import number


def _has_broken(subject: Subject) -> bool:
    return bool(subject.breakdown) and not subject.has_exploded


@probe(Stage.ARITHMETIC, "the loss and its gradient are finite", needs_run=False)
def bad_batch(subject: Subject) -> Finding | None:
    """The failing value comes from the data alone, so no step is at fault."""
    if not (subject.breakdown and (origin := subject.breakdown.origin)):
        return None
    node, step = origin.node, subject.breakdown.step
    if finding := subject.problem.data and labels.index_out_of_range(subject, [node], origin.tape):
        return finding
    if node.operation == "data":
        name = subject.array_names[min(node.arrays)]
        reason = f"{name} is not finite in the batch of step {step:,}."
        return Finding(Cause.BAD_DATA, reason, where=f"step {step}")
    if node.operation != "div" or (divisor := node.inputs[1]).leaves or not divisor.arrays:
        return None
    is_a_count = any(each.operation == "reduce_sum" for each in upstream([divisor]))
    if not (is_a_count and subject.problem.data and (origin.tape[divisor] == 0).any()):
        return None
    indices = subject.job.batch(step)
    batch = "" if indices is None else f" ({rows_in_words(indices.tolist())})"
    counted = " and ".join(subject.array_names[array] for array in sorted(divisor.arrays))
    reason = (
        f"the loss divides{node.at} by a sum over {counted}, which is 0 in the batch of step "
        f"{step:,}{batch}. Divide by jnp.maximum(count, 1)."
    )
    return Finding(Cause.BAD_LOSS, reason, where=subject.breakdown.where)


@probe(Stage.ARITHMETIC, when=_has_broken)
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
    return Finding(Cause.PRECISION, reason, trial, case.breakdown.where if case.breakdown else "")


@probe(Stage.ARITHMETIC, when=_has_broken, needs_run=False)
def rows_that_break_the_loss(subject: Subject) -> Finding | None:
    assert subject.breakdown
    return rows.broken_at_the_start(subject, subject.breakdown.step)


@probe(Stage.ARITHMETIC, when=_has_broken)
def certainty(case: Case) -> Finding | None:
    """Training went well, until a probability was so near 0 or 1 that it was rounded to it."""
    breakdown = case.breakdown
    assert breakdown
    if not (breakdown.operation.startswith(LOG_OF_ZERO) and case.problem.data):
        return None
    if not breakdown.last_loss < case.run.first_loss:
        return None
    reason = (
        f"the loss had fallen to {number(breakdown.last_loss)} when a value was rounded to "
        "exactly 0, as a probability is once a model grows sure. Compute the loss from the logits, "
        "with log_sigmoid, log_softmax or one of Optax's cross-entropies."
    )
    return Finding(Cause.PRECISION, reason, where=breakdown.where)


@probe(Stage.ARITHMETIC, when=_has_broken, needs_run=False)
def undefined_gradient(subject: Subject) -> Finding | None:
    assert subject.breakdown
    breakdown, first = subject.breakdown, subject.loss_at(subject.x0)
    if breakdown.first != "gradient" or breakdown.last_loss - first > abs(first):
        return None
    reason = (
        "the loss is finite but its gradient is not, and no rate can mend that. A square root, a "
        "norm or a fractional power has no derivative at 0: add a small number inside it, as in "
        "sqrt(s + 1e-12)."
    )
    if "select_n" in subject.objective.loss.graph.primitives:
        reason += " jnp.where does not hide such a branch from the gradient."
    remedies = nearby_starts(subject)
    return Finding(Cause.BAD_GRADIENT, reason, where=breakdown.where, remedies=remedies)


@probe(Stage.VERDICT, when=_has_broken, needs_run=False)
def undefined_start(subject: Subject) -> Finding | None:
    assert subject.breakdown
    if not subject.breakdown.is_at_the_start:
        return None
    reason = "the loss is not finite at the start, so no rate can help. Start where it is defined."
    ones = [{"start": [value] * subject.x0.size} for value in (1.0, 0.5, 0.0)]
    starts = [*nearby_starts(subject), *(ones if subject.is_solvable else [])]
    defined = (s for s in starts if np.isfinite(subject.loss_at(np.array(s["start"]))))
    return Finding(Cause.UNKNOWN, reason, where=subject.breakdown.where, remedies=defined)
