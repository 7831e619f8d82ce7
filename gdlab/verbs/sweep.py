"""`sweep`: a grid of runs over hyperparameters, batch sizes, starts and seeds."""

import functools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gdlab import execute
from gdlab.execute import Outcome, Status
from gdlab.execute.outcome import STATUSES
from gdlab.problems import Problem
from gdlab.summary import Summary, count, number
from gdlab.verbs import history
from gdlab.verbs.calls import call
from gdlab.verbs.minimize import Run, job_for, partial_result, setting_facts
from gdlab.verbs.result import Result


def sweep(
    problem: Problem,
    optimizer: Any = None,
    starts: Any = None,
    seeds: Any = None,
    *,
    paired: bool = False,
    **settings: Any,
) -> "Sweep":
    """A run for every combination of the optimizer's arrays, batch sizes, starts and seeds.

    With `paired=True`, the optimizer's arrays are taken side by side instead of crossed.

    >>> sweep(problems.sales(), SGD(lr=[0.01, 0.1, 0.5, 1.01]), steps=200).table
    """
    job = job_for(problem, optimizer, settings, starts=starts, seeds=seeds, paired=paired)
    with partial_result(Sweep):
        return Sweep(execute.run(job, history=False))


class Sweep(Result):
    """A row for each run in `table`; `sweep[i]` is one of them in full."""

    fields = ("table", "best", "x", "dtype", "history")

    def __init__(self, outcome: Outcome) -> None:
        self.outcome, self.job = outcome, outcome.job
        self.problem, self.optimizer, self.settings = (
            self.job.problem,
            self.job.optimizer,
            self.job.settings,
        )
        self.axes, self.dtype = self.job.axes, self.job.dtype.name

    def __len__(self) -> int:
        return self.job.size

    def __getitem__(self, index: int) -> Run:
        return Run(self.outcome.single(range(len(self))[operator.index(index)]))

    def __iter__(self) -> Iterator[Run]:
        return (self[index] for index in range(len(self)))

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        outcome, runs = self.outcome, np.arange(len(self))
        columns: dict[str, Any] = {name: self.job.values(name, runs) for name in self.axes}
        columns["status"] = _status_names().take(outcome.codes)
        columns |= {"steps": outcome.steps.copy(), "loss": outcome.loss.copy()}
        if outcome.validation_loss is not None:
            columns["validation_loss"] = outcome.validation_loss.copy()
        return pd.DataFrame(columns, copy=False)

    @functools.cached_property
    def x(self) -> Any:
        """Where each run ended: like the start, with a leading run axis."""
        return self.problem.layout.unflatten(self.outcome.x)

    @functools.cached_property
    def history(self) -> pd.DataFrame | None:
        """A row for each run and recorded step, if `record_every` was given."""
        if self.outcome.trace is None:
            return None
        if self.settings.sharpness:
            tables = [run.history for run in self]
            return (
                pd.concat(tables, keys=range(len(self)), names=["run"])
                .reset_index(level=0)
                .reset_index(drop=True)
            )
        return history.of_sweep(self.outcome)

    @functools.cached_property
    def best_index(self) -> int:
        """The run that met the goal, or converged to the lowest minimum, in the fewest steps.

        Failing that, it is the one with the lowest loss, and a diverged run only if all diverged.
        """
        outcome = self.outcome
        loss = np.where(np.isnan(outcome.loss), np.inf, outcome.loss)
        chosen = outcome.codes == Status.REACHED.code
        if not chosen.any() and (arrived := outcome.codes == Status.CONVERGED.code).any():
            lowest, eps = loss[arrived].min(), float(np.finfo(self.job.dtype).eps)
            drop = np.abs(outcome.first_loss[arrived] - lowest).min()
            accuracy = max(self.settings.tol or 0, eps**0.5)
            slack = 256 * eps * abs(lowest) + 256 * accuracy**2 * (drop + abs(lowest))
            chosen = arrived & (loss <= lowest + slack)
        if chosen.any():
            rows = np.flatnonzero(chosen)
            return int(rows[np.lexsort([loss[rows], outcome.steps[rows]])[0]])
        held = np.flatnonzero(outcome.codes != Status.DIVERGED.code)
        return int(held[loss[held].argmin()] if len(held) else loss.argmin())

    @functools.cached_property
    def best(self) -> Run:
        return self[self.best_index]

    def summary(self) -> Summary:
        counts = np.bincount(self.outcome.codes, minlength=len(STATUSES))
        tally = ", ".join(
            f"{n:,} {status}" for status, n in zip(STATUSES, counts, strict=True) if n
        )
        facts, best = setting_facts(self.job), self.best
        if best.status != Status.DIVERGED and self.axes:
            row = self.table.iloc[[self.best_index]]
            values = ((name, row[name].item()) for name in self.axes)
            at = ", ".join(f"{k} {number(v) if isinstance(v, float) else v}" for k, v in values)
            how_far = f"{best.status} after {count(best.steps, 'step')}"
            facts["best"] = f"{at}: {how_far}, loss {number(best.loss)}"
        return Summary(f"{count(len(self), 'run')}: {tally}.", facts, {"": self.table})

    def call(self) -> str:
        job = self.job
        grid = {"starts": job.starts, "seeds": job.seeds, "paired": job.paired or None}
        return call("sweep", self.problem, self.optimizer, **grid, **self.settings.given())


@functools.cache
def _status_names() -> Any:
    return pd.array([status.value for status in STATUSES], dtype="str")
