"""One entrant's figures, for its row of the table."""

import dataclasses
from typing import Any

import numpy as np

from gdlab import execute
from gdlab.execute import Outcome, Status
from gdlab.verbs.compare import curves, evidence
from gdlab.verbs.compare.entrants import Entrant
from gdlab.verbs.scores import Scores

TARGET_SHARE_OF_FALL = 0.99


def common_target(scores: Scores) -> float | None:
    """The loss that is 99% of the way from the start to the lowest that any entrant ends at."""
    lowest = float(np.median(np.where(scores.diverged, np.inf, scores.loss), axis=1).min())
    first = float(np.median(scores.first_loss))
    return first - TARGET_SHARE_OF_FALL * (first - lowest) if lowest < first < np.inf else None


def figures(
    entrant: Entrant, scores: Scores, units: int, target: float | None, may_rerun: bool
) -> dict[str, Any]:
    """`target` is a loss that the final runs did not have as their goal."""
    outcome, optimizer = entrant.final.outcome, entrant.final.optimizer
    rate = optimizer.hyperparameters.get("lr")
    row: dict[str, Any] = {"setting": repr(optimizer)}
    row["lr"] = np.nan if rate is None or callable(rate) else float(rate)
    measured = {"loss": np.where(scores.diverged, np.inf, scores.loss)}
    if outcome.job.problem.validation:
        measured["validation_loss"] = scores.score
    for name, values in measured.items():
        names = name, f"{name}_low", f"{name}_high"
        row |= dict(zip(names, evidence.typical(values, units), strict=True))
    statuses, counts = np.unique(outcome.status, return_counts=True)
    reached, steps, evaluations = _arrivals(outcome, scores, target, may_rerun)
    return row | {
        "status": str(statuses[counts.argmax()]),
        "steps": int(_median(outcome.steps)),
        "evaluations": evidence.typical(outcome.evaluations.astype(float), units)[0],
        "steps_to_target": _median(np.where(reached, steps, np.inf)),
        "evaluations_to_target": _median(np.where(reached, evaluations, np.inf)),
        "reached": reached.mean(),
        "seconds": outcome.seconds / outcome.job.size,
        "diverged": scores.diverged.mean(),
        "tuning_runs": entrant.tuning.runs if entrant.tuning else 0,
    }


def _arrivals(
    outcome: Outcome, scores: Scores, target: float | None, may_rerun: bool
) -> tuple[Any, Any, Any]:
    """For each run: whether it met the target, and its steps and gradients by then."""
    job = outcome.job
    if target is not None:
        marks, losses = curves.recorded(outcome)
        is_there = np.column_stack([losses, scores.loss.T]) <= target
        reached, first = is_there.any(axis=1), np.r_[marks, job.budget][is_there.argmax(axis=1)]
        steps = np.minimum(first, outcome.steps)
        last_needed = np.where(reached, steps, outcome.steps).max()
        has_every_step = marks.searchsorted(last_needed) == last_needed
        is_exact = has_every_step and (outcome.evaluations == outcome.steps).all()
        # With minibatches, testing each step would cost a pass over all the rows.
        if is_exact or job.is_noisy or not may_rerun:
            evaluations = np.round(steps * outcome.evaluations / np.maximum(outcome.steps, 1))
            return reached, steps, evaluations
        settings = job.settings.replace(
            target_loss=job.problem.sign * target, record_every=None, early_stop=True
        )
        outcome = execute.run(dataclasses.replace(job, settings=settings), history=False)
    return outcome.status == Status.REACHED, outcome.steps, outcome.evaluations


def _median(values: np.ndarray) -> float:
    """One of the values, or NaN if over half are infinite."""
    middle = np.sort(values)[(len(values) - 1) // 2]
    return float(middle) if np.isfinite(middle) else np.nan
