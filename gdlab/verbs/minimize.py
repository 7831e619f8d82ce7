"""`minimize`: one run, with its history."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdlab import execute
from gdlab.errors import InputError
from gdlab.execute import Job, Outcome, Settings, Status
from gdlab.execute.outcome import STATUSES
from gdlab.execute.settings import whole
from gdlab.optimizers import Optimizer, as_optimizer
from gdlab.problems import Problem
from gdlab.summary import Summary, count, number
from gdlab.verbs import history, walkthrough
from gdlab.verbs.calls import call, checked_problem
from gdlab.verbs.result import Result

if TYPE_CHECKING:
    from gdlab.verbs.diagnose import Diagnosis

MOST_PARAMETERS_SHOWN = 8
HEADLINES = {
    Status.CONVERGED: "Converged in {steps}",
    Status.REACHED: "Reached the goal in {steps}",
    Status.DIVERGED: "Diverged after {steps}",
    Status.CYCLING: "Cycling: it repeats the same points, and was stopped after {steps}",
    Status.STALLED: "Stalled after {steps}: it no longer moves, yet is not at a minimum",
    Status.UNFINISHED: "Unfinished after {steps}",
}


def minimize(problem: Problem, optimizer: Any = None, **settings: Any) -> "Run":
    """Descend from the problem's start. With no optimizer, gdlab picks one and names it.

    >>> minimize(problems.parabola(), SGD(lr=0.5)).x
    """
    job = job_for(problem, optimizer, settings)
    if job.axes:
        raise InputError(f"{next(iter(job.axes))} is a list of values. For many runs, use sweep.")
    with partial_result(Run):
        return Run(execute.run(job))


def job_for(problem: Any, optimizer: Any, keywords: dict[str, Any], **grid: Any) -> Job:
    problem, settings = checked_problem(problem), Settings.of(keywords)
    if optimizer is None:
        from gdlab.verbs.defaults import with_default_optimizer

        optimizer, settings = with_default_optimizer(problem, settings)
    return Job(problem, as_optimizer(optimizer), settings, **grid)


@contextlib.contextmanager
def partial_result(wrap: Callable[[Outcome], Any]) -> Iterator[None]:
    """On Ctrl-C, the KeyboardInterrupt's `result` becomes what the verb would have returned."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        if isinstance(outcome := getattr(interrupt, "result", None), Outcome):
            interrupt.result = wrap(outcome)  # type: ignore[attr-defined]
        raise


class Run(Result):
    """Where one descent ended, how, and the way there."""

    fields = (
        "status", "steps", "loss", "validation_loss", "grad_norm", "x", "optimizer", "dtype",
        "history", "path", "path_steps",
    )  # fmt: skip

    def __init__(self, outcome: Outcome) -> None:
        self.outcome, self.job = outcome, outcome.job
        self.problem, self.settings, self.dtype = (
            self.job.problem,
            self.job.settings,
            self.job.dtype.name,
        )
        self.optimizer: Optimizer = self.job.optimizer
        self.status = STATUSES[outcome.codes[0]]
        self.steps, self.loss = int(outcome.steps[0]), float(outcome.loss[0])
        self.grad_norm = float(outcome.grad_norm[0])
        held_out = outcome.validation_loss
        self.validation_loss = None if held_out is None else float(held_out[0])
        self.x = self.problem.layout.unflatten(outcome.x[0].copy())

    @functools.cached_property
    def _recorded(self) -> Outcome:
        """A run of a sweep has kept no path, so it is taken again."""
        if self.outcome.trace is not None and self.outcome.trace.path is not None:
            return self.outcome
        return execute.run(self.job, history=True)

    @functools.cached_property
    def history(self) -> pd.DataFrame:
        """The loss and the gradient's length by step; row 0 is the start."""
        return history.of_run(self._recorded, self.path_steps, self.flat_path)

    @functools.cached_property
    def _path(self) -> tuple[np.ndarray, np.ndarray]:
        return history.path(self._recorded)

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
        job = dataclasses.replace(self.job, settings=self.settings.replace(leaf_norms=True))
        return history.leaf_norms(execute.run(job))

    def walkthrough(self, steps: int = 10) -> pd.DataFrame:
        """The first steps as a textbook shows them: x, loss, gradient, state and update."""
        return walkthrough.table(self.job, min(whole(steps, "steps"), self.steps))

    def resume(self, steps: int | None = None, **settings: Any) -> "Run":
        """Go on from these parameters and this optimizer state, with the batches that come next."""
        budget = {} if steps is None else {"steps": steps}
        job = dataclasses.replace(self.job, settings=self.settings.replace(**budget, **settings))
        if job.dtype != self.job.dtype:
            raise InputError(f"A run resumes in its own precision, {self.dtype}.")
        after = self.outcome if self.outcome.state is not None else execute.run(self.job)
        with partial_result(Run):
            return Run(execute.run(job, after))

    def diagnose(self) -> "Diagnosis":
        """Why the run ended as it did, and a fix that has been run and seen to work."""
        from gdlab.verbs.diagnose import diagnose

        return diagnose(self)

    def summary(self) -> Summary:
        headline = HEADLINES[self.status].format(steps=count(self.steps, "step"))
        if self.settings.has_goal and self.status != Status.REACHED:
            headline += "; the goal was not reached"
        facts = setting_facts(self.job)
        facts["loss"] = f"{number(self.loss)}, from {number(self.outcome.first_loss[0])}"
        if self.validation_loss is not None:
            facts["validation loss"] = number(self.validation_loss)
        facts["at"] = point_text(self.problem, self.outcome.x[0])
        return Summary(headline + ".", facts)

    def call(self) -> str:
        if self.job.starts is None:
            return call("minimize", self.problem, self.optimizer, **self.settings.given())
        swept = call(
            "sweep", self.problem, self.optimizer, starts=self.job.starts, **self.settings.given()
        )
        return swept + "[0]"


def setting_facts(job: Job) -> dict[str, str]:
    facts = {"problem": job.problem.name, "optimizer": repr(job.optimizer)}
    if job.has_batches and "batch_size" not in job.axes:
        facts["batches"] = f"{count(job.batch_sizes[0], 'row')} of {job.problem.rows:,}"
    return facts | {"precision": job.dtype.name}


def point_text(problem: Problem, x: np.ndarray) -> str:
    if len(x) > MOST_PARAMETERS_SHOWN:
        return f"{len(x):,} parameters"
    return ", ".join(f"{problem.label(i)} = {number(value, 8)}" for i, value in enumerate(x))
