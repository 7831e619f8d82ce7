"""How the model does on rows that it has not seen: `overfitting` and `no_signal`."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from gdlab.core.arrays import count_rows
from gdlab.core.objective import Objective
from gdlab.diagnosis.case import Case
from gdlab.diagnosis.finding import Cause, Finding
from gdlab.diagnosis.losses import with_order
from gdlab.diagnosis.probes import Stage, probe
from gdlab.diagnosis.trials import Trial
from gdlab.execute import Status, score
from gdlab.problems.models import LinearModel
from gdlab.summary import number

LOOKS = 8  # At the path, in each of two rounds.
CLEARLY_HIGHER = 0.1  # Both of the best validation loss, and of how far it had fallen.
FEWEST_HELD_OUT, MOST_HELD_OUT = 40, 1024
SHUFFLES, MOST_ARRAYS_SHUFFLED = 12, 4
PLAIN_GAIN, LEAST_GAIN = 0.1, 0.015  # Of the loss of a model that ignores its inputs.
BY_CHANCE = 2.5  # Standard deviations of the loss among shuffles.


class Blindness(NamedTuple):
    """The best loss on unseen rows, beside that with the inputs shuffled apart from the labels."""

    rows: int
    loss: float
    shuffled: float


@probe(
    Stage.COURSE,
    "no overfitting",
    lambda case: case.problem.validation and case.run.status == Status.UNFINISHED,
)
def overfitting(case: Case) -> Finding | None:
    objective = case.job.validation_sample
    assert objective
    last, first = case.run.validation_loss, case.loss_at(case.x0, objective)

    def is_clear(best: float) -> bool:
        return bool(best < first and last - best > CLEARLY_HIGHER * max(abs(best), first - best))

    if not is_clear(_curve(case, case.run, objective).min()):
        return None
    curve = _curve(case, case.run, objective, rounds=3)
    step = int(curve.idxmin())
    fix = case.trials.run({}, step)
    if (fix and not case.run.loss < fix.loss) or blindness(case, case.run):
        return None
    reason = (
        f"the model overfits: the validation loss was {number(curve.min(), 3)} at step {step:,}, "
        f"and rose to {number(last, 3)} while the training loss fell to "
        f"{number(case.run.loss, 3)}. Stop there, as patience= does, or add rows, dropout or "
        "weight decay."
    )
    return Finding(Cause.OVERFITTING, reason, fix, where=f"step {step}")


def can_be_shuffled(case: Case) -> bool:
    problem = case.problem
    if len(case.array_names) < 2 or isinstance(problem, LinearModel):
        return False
    unseen = count_rows(problem.validation) if problem.validation else problem.rows // 4
    is_plain = problem.validation or problem.stream or case.job.settings.batches is None
    return bool(is_plain and unseen >= FEWEST_HELD_OUT and np.isfinite(case.run.loss))


@probe(Stage.RESULT, "on unseen rows it beats a model that ignores its inputs", can_be_shuffled)
def no_signal(case: Case) -> Finding | None:
    if not (blind := blindness(case, case.run)):
        return None
    reason = (
        f"the model has learned nothing that holds on new rows. On {blind.rows:,} rows that it has "
        f"not seen, its loss is at best {number(blind.loss, 3)}, and {number(blind.shuffled, 3)} "
        "with the inputs shuffled apart from their labels. Check that the arrays were sorted, "
        "split and shuffled together, and that the inputs hold what the labels need."
    )
    return Finding(Cause.NO_SIGNAL, reason, where="the data")


def blindness(case: Case, trial: Trial) -> Blindness | None:
    """None if the trial's model, at its best, uses its inputs; or if that cannot be tested."""
    if not can_be_shuffled(case):
        return None
    return case.note((Blindness, repr(trial.changes)), lambda: _blindness(case, trial))


def _blindness(case: Case, trial: Trial) -> Blindness | None:
    job = trial.outcome.job
    is_seen_once = trial.steps * job.batch_sizes[0] <= job.problem.rows
    if not (job.validation or job.problem.stream or is_seen_once):
        if not (holding_out := _holding_out(case, trial)):
            return None
        trial, job = holding_out, holding_out.outcome.job
    unseen = job.validation_sample or job.sample
    arrays = sorted(case.anatomy.loss.arrays) if case.has_tape else range(len(case.array_names))
    if len(arrays) < 2:
        return None
    # Of two arrays, either will do. With more, the model may read only some of them.
    arrays = arrays[: 1 if len(arrays) == 2 else MOST_ARRAYS_SHUFFLED]

    def shuffled(at: Trial, times: int) -> np.ndarray:
        random, rows = np.random.default_rng(0), jax.device_get(unseen.rows)
        orders = [random.permutation(count_rows(rows)) for _ in range(times)]
        by_array = [
            [_loss(at, dataclasses.replace(unseen, rows=with_order(rows, o, i))) for o in orders]
            for i in arrays
        ]
        return np.array(max(by_array, key=np.mean))

    loss = trial.validation_loss if job.validation else trial.loss
    blind = min(shuffled(trial, 1)[0], case.loss_at(job.x0, unseen))
    if not np.isfinite(loss + blind) or blind - loss > PLAIN_GAIN * abs(blind):
        return None
    if job.validation and (step := int(_curve(case, trial, unseen).idxmin())) < trial.steps:
        trial = _at_step(case, trial, step)
        loss = _loss(trial, unseen)
    losses = shuffled(trial, SHUFFLES)
    gain = min(blind, losses.mean()) - loss
    # A few parameters cannot use their inputs by luck, and a likelihood's zero is arbitrary.
    least = 0 if case.is_solvable else LEAST_GAIN * abs(losses.mean())
    if gain > least and losses.mean() - loss > BY_CHANCE * losses.std(ddof=1):
        return None
    return Blindness(count_rows(unseen.rows), loss, float(losses.mean()))


def _holding_out(case: Case, trial: Trial) -> Trial | None:
    """The trial again without some rows. Others stand in for them, so that no shape changes."""
    job = trial.outcome.job
    if trial.steps > case.trials.left or case.trials.is_out_of_time(trial.steps):
        return None
    problem, size = job.problem, job.batch_sizes[0]
    count = min(MOST_HELD_OUT, problem.rows // 4)
    count -= count % size if count > size else 0
    order = np.random.default_rng(0).permutation(problem.rows)
    held, kept = order[:count], np.resize(order[count:], problem.rows)
    rows = {"data": with_order(problem.data, kept), "validation": with_order(problem.data, held)}
    job = dataclasses.replace(job, problem=problem.changed(**rows), starts=[job.x0])
    return Trial(trial.changes, case.trials.execute(job.with_settings(steps=trial.steps)))


def _at_step(case: Case, trial: Trial, step: int) -> Trial:
    outcome = trial.outcome
    if outcome.model_state:  # The path does not hold it.
        return Trial({}, case.trials.execute(outcome.job.with_settings(steps=step)))
    steps, points = case.path(trial)
    return Trial({}, dataclasses.replace(outcome, x=points[None, np.searchsorted(steps, step)]))


def _loss(trial: Trial, objective: Objective) -> float:
    return float(score.losses(objective, trial.outcome.x, trial.outcome.model_state)[0])


def _curve(case: Case, trial: Trial, objective: Objective, rounds: int = 1) -> pd.Series:
    """The validation loss by step. Each further round looks closer around the lowest."""
    if (looks := trial.outcome.validations) is not None:
        return looks.set_index("step")["validation_loss"]
    steps, points = case.path(trial)
    places = np.geomspace(max(1, len(steps) / 100), len(steps), LOOKS) - 1
    losses: dict[int, float] = {}
    for _ in range(rounds):
        for place in set(places.round().astype(int)) - losses.keys():
            losses[place] = np.nan_to_num(case.loss_at(points[place], objective), nan=np.inf)
        seen = sorted(losses)
        best = seen.index(min(losses, key=losses.__getitem__))
        places = np.linspace(seen[max(0, best - 1)], seen[min(best + 1, len(seen) - 1)], LOOKS)
    return pd.Series([losses[place] for place in seen], steps[seen])
