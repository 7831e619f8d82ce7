"""Runs that test a change, within a budget of steps."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real

import numpy as np

from gdlab import execute
from gdlab.core.arrays import count_rows
from gdlab.diagnosis.changes import Changes, apply, in_words, rounded
from gdlab.errors import InputError
from gdlab.execute import Status
from gdlab.summary import count, number

# The budget is this many times the run's own steps, plus an allowance that short runs need.
RUNS_IN_BUDGET = 3
ALLOWANCE_WORK = 1e9  # In numbers computed, so a costly loss gets fewer steps.
ALLOWANCE_STEPS = (500, 500_000)
PROBES_IN_BUDGET = 40
EXPLODED = 1e3  # Times the first loss.


@dataclass(frozen=True)
class Trial:
    changes: Changes
    outcome: execute.Outcome

    @property
    def status(self) -> str:
        return str(self.outcome.status[0])

    @property
    def steps(self) -> int:
        return int(self.outcome.steps[0])

    @property
    def x(self) -> np.ndarray:
        return np.asarray(self.outcome.x[0])

    @property
    def loss(self) -> float:
        return float(self.outcome.sample_loss[0])

    @property
    def validation_loss(self) -> float:
        """NaN where no rows are held out."""
        losses = self.outcome.sample_validation_loss
        return np.nan if losses is None else float(losses[0])

    @property
    def first_loss(self) -> float:
        return float(self.outcome.first_loss[0])

    @property
    def has_arrived(self) -> bool:
        return self.status in (Status.CONVERGED, Status.REACHED)

    @property
    def is_healthy(self) -> bool:
        """Whether it arrived, or is still on its way down."""
        is_going = self.status in (Status.UNFINISHED, Status.STOPPED)
        is_falling = self.has_arrived or (is_going and self.loss < self.first_loss)
        return is_falling and not (self.changes and self.has_soared)

    @property
    def has_soared(self) -> bool:
        """A change that sends the loss sky-high on its way is no advice, however it ends."""
        records = self.outcome.records
        highest = np.fmax.reduce(records.loss[0]) if records else np.nan
        return bool(highest > EXPLODED * self.first_loss > 0)

    @property
    def rank(self) -> tuple[int, float]:
        """Lower is better: arriving soonest, then the lowest loss."""
        if not self.is_healthy:
            return 2, 0
        return (0, self.steps) if self.has_arrived else (1, self.loss)

    def in_words(self) -> str:
        steps = count(self.steps, "step")
        if self.has_arrived:
            result = "converges" if self.status == Status.CONVERGED else "reaches the goal"
            return f"{in_words(self.changes)} it {result} in {steps}."
        changes = in_words(without_steps(self) or self.changes)
        text = f"{changes} the loss falls to {number(self.loss)} in {steps}"
        if np.isnan(self.validation_loss):
            return f"{text}."
        return f"{text}, and the validation loss to {number(self.validation_loss, 3)}."


class Trials:
    """Runs variants of one job, and counts their steps against `budget`."""

    def __init__(self, run: Trial, seconds: float | None = None) -> None:
        if not (seconds is None or (isinstance(seconds, Real) and seconds > 0)):
            raise InputError(f"seconds must be a positive number, not {seconds!r}.")
        self.original, self.job = run, (job := run.outcome.job)
        self.deadline, self.was_cut_short = time.monotonic() + (seconds or np.inf), False
        share = job.batch_sizes[0] / count_rows(job.sample.rows) if job.has_batches else 1
        self.step_work = max(1.0, job.sample.work * share)
        allowance = int(np.clip(ALLOWANCE_WORK / self.step_work, *ALLOWANCE_STEPS))
        self.budget = RUNS_IN_BUDGET * run.steps + allowance
        self.spent, self.refusals = 0, 0  # The latter counts trials that were not affordable.
        # A fix runs as long as the run was meant to, if that is affordable, and always longer
        # than the run lasted. A probe is shorter, and only chooses what to try.
        self.length = min(
            job.budget, max(int(rounded(self.budget / 4, 2)), math.ceil(1.25 * run.steps))
        )
        self.probe_length = min(self.length, max(30, self.budget // PROBES_IN_BUDGET))
        self._done: dict[str, Trial] = {}
        # Trials that record what the run did can use its compiled code.
        records = run.outcome.records
        self._history = True if records and "path" in records.taken_in_kernel else None

    @property
    def has_tried(self) -> bool:
        return bool(self._done)

    @property
    def left(self) -> int:
        return self.budget - self.spent

    def is_out_of_time(self, steps: int = 0) -> bool:
        """Whether so many more steps would end after the deadline."""
        pace = self.original.outcome.seconds / max(1, self.original.steps)
        is_late = time.monotonic() + steps * pace > self.deadline
        self.was_cut_short |= is_late
        return is_late

    def execute(self, job: execute.Job, after: execute.Outcome | None = None) -> execute.Outcome:
        share = min(1, (self.spent + job.budget) / self.budget)
        with execute.progress.part(min(share, self.spent / self.budget), share, "diagnosing"):
            outcome = execute.run(job, after=after, history=self._history)
        self.spent += max(1, int(outcome.steps[0]) - (0 if after is None else int(after.steps[0])))
        return outcome

    def run(self, changes: Changes, steps: int | None = None) -> Trial | None:
        """The changed job from its start, or None if the budget does not allow it."""
        steps = self.length if steps is None else steps
        if self.job.settings.batches is not None and steps > len(self.job.settings.batches):
            return None
        if (
            self.job.with_settings(
                batch_size=changes.get("batch_size", self.job.settings.batch_size)
            ).budget
            != steps
        ):
            changes = changes | {"steps": steps}
        name = repr(sorted(changes.items()))
        if name not in self._done:
            if steps > self.left or self.is_out_of_time(steps):
                self.refusals += 1
                return None
            outcome = self.execute(apply(self.job, changes))
            if (
                outcome.job.problem is self.job.problem
                and outcome.job.is_noisy
                and not changes.keys() & {"start", "rescale", "batch_size"}
            ):
                vars(outcome)["first_loss"] = self.original.outcome.first_loss  # It is the same.
            self._done[name] = Trial(changes, outcome)
        return self._done[name]

    def probe(self, changes: Changes) -> Trial | None:
        """A short run, which leaves enough of the budget to confirm a fix."""
        is_affordable = self.left - self.probe_length >= self.length
        self.refusals += not is_affordable
        return self.run(changes, self.probe_length) if is_affordable else None

    def patiently(self, changes: Changes) -> Trial | None:
        """The changed job, with ten times the steps again and again while it is on its way."""
        trial, steps = self.run(changes), self.length
        # A schedule was made for the budget that it has.
        while (
            trial
            and trial.status == Status.UNFINISHED
            and not trial.outcome.job.optimizer.has_schedule
        ):
            steps = max(100, 10 * steps)
            longer = trial.is_healthy and steps <= self.left / 3 and self.run(changes, steps)
            if not longer:
                break
            trial = longer
        return trial


def best_of(trials: Iterable[Trial | None]) -> Trial | None:
    return min(filter(None, trials), key=lambda trial: trial.rank, default=None)


def without_steps(trial: Trial) -> Changes:
    return {name: value for name, value in trial.changes.items() if name != "steps"}
