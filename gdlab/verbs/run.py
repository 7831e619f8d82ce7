"""One run as a result, and its diagnosis, whose fix is a run in turn."""

import dataclasses
import functools
from typing import Any

import numpy as np
import pandas as pd

from gdlab import execute
from gdlab.errors import InputError
from gdlab.execute import Job, Outcome, Status
from gdlab.execute.outcome import STATUSES
from gdlab.execute.settings import whole
from gdlab.optimizers import Optimizer
from gdlab.problems import Problem
from gdlab.summary import Summary, count, number
from gdlab.verbs import history, naming, waiting, walkthrough
from gdlab.verbs.calling import checked_problem, partial_result
from gdlab.verbs.calls import call
from gdlab.verbs.result import Result
lazy from gdlab.diagnosis import Case, Inquiry

MOST_PARAMETERS_SHOWN = 8
HEADLINES = {
    Status.CONVERGED: "Converged in {steps}",
    Status.REACHED: "Reached the goal in {steps}",
    Status.DIVERGED: "Diverged after {steps}",
    Status.CYCLING: "Cycling: it repeats the same points, and was stopped after {steps}",
    Status.STALLED: "Stalled after {steps}: it no longer moves, yet is not at a minimum",
    Status.UNFINISHED: "Unfinished after {steps}",
    Status.STOPPED: "Stopped after {steps}, since the validation loss no longer fell",
}


class Run(Result):
    """Where one descent ended, how, and the way there."""

    fields = (
        "status", "steps", "loss", "validation_loss", "grad_norm", "x", "optimizer", "dtype",
        "metrics", "validation_metrics", "best_step", "on_bounds", "history", "path", "path_steps",
    )  # fmt: skip

    def __init__(self, outcome: Outcome, has_default_optimizer: bool = False) -> None:
        self.outcome, self.job = outcome, outcome.job
        self.problem, self.settings = self.job.problem, self.job.settings
        self.dtype, self.has_default_optimizer = (
            self.problem.layout.precision,
            has_default_optimizer,
        )
        self.optimizer: Optimizer = self.job.optimizer
        self.status, self.steps = STATUSES[outcome.codes[0]], int(outcome.steps[0])
        self.best_step = int(outcome.x_step[0]) if self.settings.patience else None
        self.grad_norm = float(outcome.grad_norm[0])
        state = [leaf[0].copy() for leaf in outcome.model_state]
        self.x = self.problem.parameters(outcome.x[0].copy(), state)
        self.model_state = self.problem.state_layout.tree(state)

    @property
    def loss(self) -> float:
        """Over all rows."""
        return self.problem.sign * float(self.outcome.loss[0])

    @property
    def on_bounds(self) -> dict[str, str]:
        """For each parameter that ended on a bound, which: "low" or "high"."""
        met = self.problem.bounds_met(self.outcome.x[0])
        return {self.problem.label(place): side for place, side in met.items()}

    @property
    def validation_loss(self) -> float | None:
        losses = self.outcome.validation_loss
        return None if losses is None else self.problem.sign * float(losses[0])

    @property
    def metrics(self) -> dict[str, float]:
        """The mean over all rows of each number that the loss returns beside itself."""
        return {name: float(values[0]) for name, values in self.outcome.metrics.items()}

    @property
    def validation_metrics(self) -> dict[str, float]:
        return {name: float(values[0]) for name, values in self.outcome.validation_metrics.items()}

    @functools.cached_property
    def _recorded(self) -> Outcome:
        return execute.with_path(self.outcome)

    @functools.cached_property
    def history(self) -> pd.DataFrame:
        """The loss and the gradient's length by step; row 0 is the start."""
        is_lone = self.outcome.state is not None and self.outcome.records is not None
        needs_path = self.problem.validation or self.settings.sharpness
        return history.of_run(self.outcome if is_lone and not needs_path else self._recorded)

    @functools.cached_property
    def _path(self) -> tuple[np.ndarray, np.ndarray]:
        return self._recorded.path()

    @property
    def path_steps(self) -> np.ndarray:
        return self._path[0]

    @property
    def flat_path(self) -> np.ndarray:
        return self._path[1]

    @property
    def path(self) -> Any:
        """The parameters at `path_steps`: like `x`, with a leading axis of steps."""
        return self.problem.layout.unflatten(self.flat_path)

    @functools.cached_property
    def leaf_norms(self) -> pd.DataFrame:
        """The length of each leaf's gradient, and of the update that led there, by step."""
        if self.settings.leaf_norms:
            return history.leaf_norms(self.outcome)
        return history.leaf_norms(execute.run(self.job.with_settings(leaf_norms=True)))

    def walkthrough(self, steps: int = 10) -> pd.DataFrame:
        """The first steps as a textbook shows them: x, loss, gradient, state and update."""
        is_spoilt = self.status == Status.DIVERGED and self.steps < self.job.budget
        taken = self.steps + is_spoilt  # With the step that left the numbers behind.
        return walkthrough.table(self.job, min(whole(steps, "steps"), taken))

    @waiting.shown()
    def resume(
        self, steps: int | None = None, *, problem: Problem | None = None, **settings: Any
    ) -> Run:
        """Go on from these parameters and this optimizer state, with the batches that come next.

        Args:
            steps: How many more. By default, the run's own budget again.
            problem: The problem, where a copy of the run has come without its loss.
            settings: Any of `minimize`'s keywords to change.
        """
        job = self.job.with_settings(**settings, **({} if steps is None else {"steps": steps}))
        if problem is not None:
            problem = checked_problem(problem, self.problem.maximize)
            job = dataclasses.replace(job, problem=problem, starts=[self.job.x0])
        if job.problem.layout != self.problem.layout:
            raise InputError(f"A run resumes with its own parameters and precision, {self.dtype}.")
        after = self.outcome
        # A run of a sweep has kept no state. With other settings, no replay could give the path.
        if after.state is None:
            after = execute.run(dataclasses.replace(job, settings=self.settings), history=True)
        elif settings.keys() - {"steps", "epochs"} or problem is not None:
            as_before = dataclasses.replace(job, settings=self.settings)
            is_own = problem is None or not self.problem.snapshot.is_lost
            after = execute.with_path(
                after if is_own else dataclasses.replace(after, job=as_before)
            )
        with partial_result(Run):
            return Run(execute.run(job, after))

    @waiting.shown()
    def diagnose(self, seconds: float | None = None) -> Diagnosis:
        """Why the run ended as it did, and a fix that has been run and seen to work.

        Args:
            seconds: Start no probe or trial after this long, and give what was found by then.

        >>> run.diagnose().message
        """
        with partial_result(lambda trial: self):
            return Diagnosis(self, seconds)

    def summary(self) -> Summary:
        headline = HEADLINES[self.status].format(steps=count(self.steps, "step"))
        if self.settings.has_goal and self.status != Status.REACHED:
            headline += "; the goal was not reached"
        facts = setting_facts(self.job)
        if self.best_step is not None:
            facts["best step"] = f"{self.best_step:,}, where x and the figures below are from"
        facts |= self._score_facts()
        if ran_out(self.outcome)[0]:
            facts["digits"] = "at least half of the precision's; more steps would add the rest"
        facts["at"] = point_text(self.problem, self.outcome.x[0])
        if self.problem.bounds:
            facts["bounds that hold"] = naming.bounds_met(self.problem, self.outcome.x[0])
        return naming.told(Summary(headline + ".", facts), self.job)

    def _score_facts(self) -> dict[str, str]:
        """Printing a run never takes a pass over many rows."""
        outcome = self.outcome
        ends = outcome.sample_loss[0], outcome.first_loss[0]
        loss = ", from ".join(number(self.problem.sign * end) for end in ends)
        if outcome.sampled_rows:
            loss += f", on a sample of {count(outcome.sampled_rows, 'row')}"
        facts = {"loss": loss} | {k: number(v[0], 4) for k, v in outcome.sample_metrics.items()}
        if self.validation_loss is not None:
            facts["validation loss"] = number(self.validation_loss)
        return facts | {f"validation {k}": number(v, 4) for k, v in self.validation_metrics.items()}

    def call(self) -> str:
        if self.job.starts is None:
            optimizer = None if self.has_default_optimizer else self.optimizer
            return call("minimize", self.problem, optimizer, **self.settings.given())
        swept = call(
            "sweep", self.problem, self.optimizer, starts=self.job.starts, **self.settings.given()
        )
        return swept + "[0]"


class Diagnosis(Result):
    """`findings` holds every fault, the weightiest first; `cause` and `message` are the first's.

    `fix` is the run with `changes` made, or None where nothing that was tried works. If the run
    stopped being finite, `step` says when, `first` what went first, and `leaf` where. `rows` are
    those to blame for `bad_data`. `checked` lists what was found in order.
    """

    fields = (
        "cause", "message", "findings", "checked", "changes", "step", "first", "leaf", "rows",
        "trial_steps", "budget",
    )  # fmt: skip

    def __init__(self, run: Run, seconds: float | None = None) -> None:
        inquiry = Inquiry(case := Case(run.outcome, seconds))
        finding, breakdown = inquiry.first, case.breakdown
        self.run, self.problem = run, run.problem
        self.cause, self.message, self.rows = finding.cause, inquiry.message, finding.rows
        self.findings, self.checked = inquiry.faults, inquiry.checked
        self.fix = Run(finding.fix.outcome) if finding.fix else None
        self.changes: dict[str, Any] = finding.fix.changes if finding.fix else {}
        self.step = breakdown.step if breakdown else None
        self.first = breakdown.first if breakdown else None
        self.leaf = breakdown.leaves[0] if breakdown and breakdown.leaves else None
        self.trial_steps, self.budget = case.trials.spent, case.trials.budget
        self._summary = inquiry.summary()
        if naming.worded(self.problem, self.message) != self.message:  # It speaks of the negative.
            self.message += f" {naming.NEGATED}"
            self._summary.notes.append(naming.NEGATED)

    def summary(self) -> Summary:
        return self._summary

    def call(self) -> str:
        return f"{self.run.call()}.diagnose()"


def ran_out(outcome: Outcome) -> np.ndarray:
    """Which runs count as converged only by the looser tolerance for a run that is out of steps."""
    job = outcome.job
    may_stop = job.settings.early_stop is not False and job.settings.tol is None and job.budget > 0
    return (outcome.status == Status.CONVERGED) & (outcome.steps >= job.budget) & may_stop


def setting_facts(job: Job) -> dict[str, str]:
    facts = {"problem": job.problem.name, "optimizer": naming.method(job)}
    if job.has_batches and "batch_size" not in job.axes:
        facts["batches"] = f"{count(job.batch_sizes[0], 'row')} of {job.problem.rows:,}"
    return facts | {"precision": job.problem.layout.precision}


def point_text(problem: Problem, x: np.ndarray) -> str:
    if len(x) > MOST_PARAMETERS_SHOWN:
        return f"{len(x):,} parameters"
    return ", ".join(f"{problem.label(i)} = {number(value, 8)}" for i, value in enumerate(x))
