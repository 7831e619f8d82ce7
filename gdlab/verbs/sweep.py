"""`sweep`: a grid of runs over hyperparameters, batch sizes, starts and seeds."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, DTypeLike

from gdlab import execute
from gdlab.execute import Outcome, Status
from gdlab.execute.outcome import STATUSES
from gdlab.optimizers import AnyOptimizer
from gdlab.problems import Problem
from gdlab.summary import MOST_ROWS_IN_HTML, Summary, count, number
from gdlab.verbs import history, naming
from gdlab.verbs.calling import checked_problem, job_for, partial_result, settings_in, verb
from gdlab.verbs.calls import call
from gdlab.verbs.result import Result
from gdlab.verbs.run import Run, setting_facts


@verb
def sweep(
    problem: Problem,
    optimizer: AnyOptimizer | None = None,
    starts: Sequence[Any] | np.ndarray | None = None,
    seeds: int | Sequence[int] | None = None,
    *,
    paired: bool = False,
    maximize: bool = False,
    steps: int | None = None,
    epochs: float | None = None,
    tol: float | None = None,
    target_loss: float | None = None,
    until: Callable[[Any], Any] | None = None,
    early_stop: bool = True,
    patience: int | None = None,
    validate_every: int | None = None,
    batch_size: int | Sequence[int | None] | None = None,
    seed: int = 0,
    batches: ArrayLike | None = None,
    record_every: int | None = None,
    record_path: bool = False,
    sharpness: bool = False,
    leaf_norms: bool = False,
    dtype: DTypeLike | None = None,
    executor: Executor | None = None,
) -> Sweep:
    """A run for every combination of the optimizer's arrays, batch sizes, starts and seeds.

    Args:
        problem: The loss and its start.
        optimizer: Each of its settings that is a list or an array is an axis of the grid.
        starts: Whole starting points, in place of the problem's.
        seeds: A list of seeds, or how many from `seed` on.
        paired: Take the optimizer's arrays side by side instead of crossed.
        maximize: Go uphill, as `Problem(maximize=True)` does.
        {settings}

    Returns:
        A `Sweep`: its `table` has a row a run, and `best` and `[i]` are runs in full.

    >>> sweep(problems.sales(), SGD(lr=[0.01, 0.1, 0.5, 1.01]), steps=200).table
    """
    settings = settings_in(locals())
    job = job_for(
        checked_problem(problem, maximize),
        optimizer,
        settings,
        starts=starts,
        seeds=seeds,
        paired=paired,
    )
    with partial_result(Sweep):
        return Sweep(execute.run(job, history=False), has_default_optimizer=optimizer is None)


class Sweep(Result):
    """A row for each run in `table`; `sweep[i]` is one of them in full."""

    fields = ("table", "best", "x", "dtype", "history")

    def __init__(self, outcome: Outcome, has_default_optimizer: bool = False) -> None:
        self.has_default_optimizer = has_default_optimizer
        self.outcome, self.job = outcome, outcome.job
        self.problem, self.optimizer = self.job.problem, self.job.optimizer
        self.settings = self.job.settings
        self.axes, self.dtype = self.job.axes, self.problem.layout.precision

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
        columns |= {name: values.copy() for name, values in outcome.metrics.items()}
        columns |= {f"validation_{k}": v.copy() for k, v in outcome.validation_metrics.items()}
        if self.settings.patience:
            columns["best_step"] = outcome.x_step.copy()
        return naming.own_values(self.problem, pd.DataFrame(columns, copy=False))

    @functools.cached_property
    def x(self) -> Any:
        """Where each run ended: like the start, with a leading run axis."""
        return self.problem.parameters(self.outcome.x.copy(), self._state_arrays)

    @functools.cached_property
    def model_state(self) -> Any:
        """Each run's own, likewise; None if the model has none."""
        return self.problem.state_layout.tree(self._state_arrays)

    @property
    def _state_arrays(self) -> list[np.ndarray]:
        return [leaf.copy() for leaf in self.outcome.model_state]

    @functools.cached_property
    def history(self) -> pd.DataFrame | None:
        """A row for each run and recorded step, if `record_every` was given."""
        if self.outcome.records is None:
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
        With `patience` it is the one with the lowest validation loss.
        """
        outcome = self.outcome
        if self.settings.patience and outcome.validation_loss is not None:
            loss = np.nan_to_num(outcome.validation_loss, nan=np.inf)
            return int(np.lexsort([loss, outcome.codes == Status.DIVERGED.code])[0])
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
        shown = self.table
        if "start" in self.axes:
            # Only the rows that a summary shows are worth the words.
            starts = np.r_[shown.start[:MOST_ROWS_IN_HTML], shown.start[-MOST_ROWS_IN_HTML:]]
            named = {i: naming.start(self.job, i) for i in [*starts, shown.start[self.best_index]]}
            shown = shown.assign(start=shown.start.map(named))
        if best.status != Status.DIVERGED and self.axes:
            row = shown.iloc[[self.best_index]]
            values = ((name.replace("_", " "), row[name].item()) for name in self.axes)
            at = ", ".join(f"{k} {number(v) if isinstance(v, float) else v}" for k, v in values)
            how_far = f"{best.status} after {count(best.steps, 'step')}"
            facts["best"] = f"{at}: {how_far}, loss {number(best.loss)}"
        summary = Summary(f"{count(len(self), 'run')}: {tally}.", facts, {"": shown})
        return naming.told(summary, self.job)

    def call(self) -> str:
        job = self.job
        grid = {"starts": job.starts, "seeds": job.seeds, "paired": job.paired or None}
        optimizer = None if self.has_default_optimizer else self.optimizer
        return call("sweep", self.problem, optimizer, **grid, **self.settings.given())


@functools.cache
def _status_names() -> Any:
    return pd.array([status.value for status in STATUSES], dtype="str")
