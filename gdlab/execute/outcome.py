"""What became of a job's runs, as arrays with a leading run axis."""

import collections
import dataclasses
import enum
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd

from gdlab.core.arrays import count_rows
from gdlab.core.problem import Problem
from gdlab.core.streams import DiskArrays
from gdlab.execute import score
from gdlab.execute.job import Job
from gdlab.execute.records import Records
from gdlab.execute.score import Scores


class Status(enum.StrEnum):
    CONVERGED = "converged"
    REACHED = "reached"
    DIVERGED = "diverged"
    CYCLING = "cycling"
    STALLED = "stalled"
    UNFINISHED = "unfinished"
    STOPPED = "stopped"

    def __repr__(self) -> str:
        return repr(self.value)

    @functools.cached_property
    def code(self) -> int:
        return STATUSES.index(self)


STATUSES = list(Status)


@dataclasses.dataclass(eq=False)
class Outcome:
    """A run that stops being finite keeps the last point at which its loss was.

    With many rows, only a sample is scored at once. The rest waits until it is read.
    """

    job: Job
    x: np.ndarray
    model_state: list[np.ndarray]
    codes: np.ndarray  # Of the statuses.
    steps: np.ndarray
    x_step: np.ndarray  # With patience, `x` may be from before the last step.
    evaluations: np.ndarray
    grad_norm: np.ndarray
    first_step_loss: np.ndarray  # On the first batch, if there are batches.
    sample_loss: np.ndarray  # NaN for a run that an interruption left unscored.
    sample_validation_loss: np.ndarray | None
    records: Records | None = None
    validations: pd.DataFrame | None = None  # Those on the way: a row for each run and step.
    state: Any = None  # The optimizer's, at x. Only a lone run keeps it.
    seconds: float = 0  # Spent stepping, summed over threads, without compilation.

    @classmethod
    def before_start(cls, job: Job) -> Outcome:
        size = job.size
        codes = np.full(size, Status.UNFINISHED.code, np.int8)
        counts, numbers = np.zeros((3, size), int), np.full((4, size), np.nan)
        outcome = cls(job, *job.at_starts(np.arange(size)), codes, *counts, *numbers)  # type: ignore[call-arg]
        if not job.problem.validation:
            outcome.sample_validation_loss = None
        return outcome

    @property
    def arrays(self) -> dict[str, Any]:
        """Those with a row for each run."""
        return {name: getattr(self, name) for name in BY_RUN}

    @property
    def status(self) -> np.ndarray:
        return np.array([status.value for status in STATUSES])[self.codes]

    @functools.cached_property
    def sampled_rows(self) -> int | None:
        """The rows behind `sample_loss`, if they are not all the rows."""
        if not self.job.has_batches:
            return None
        is_on_disk = isinstance(self.job.problem.stream, DiskArrays)
        samples = (
            job.sample for job, _ in self._parts if is_on_disk or job.sample is not job.score
        )
        return min((count_rows(sample.rows) for sample in samples), default=None)

    @functools.cached_property
    def loss(self) -> np.ndarray:
        """Over all rows."""
        return self._scores["loss"] if self.sampled_rows else self.sample_loss

    @functools.cached_property
    def validation_loss(self) -> np.ndarray | None:
        is_whole = self.sample_validation_loss is None or all(
            part.validation_sample is part.validation for part, _ in self._parts
        )
        return self.sample_validation_loss if is_whole else self._validation_scores["loss"]

    @functools.cached_property
    def metrics(self) -> Scores:
        return {name: self._scores[name] for name in self.job.score.loss.metric_names}

    @functools.cached_property
    def sample_metrics(self) -> Scores:
        if not (self.sampled_rows and (names := self.job.score.loss.metric_names)):
            return {} if self.sampled_rows else self.metrics
        scores = self._scored(lambda part, x, states: score.metrics(part.sample, x, states))
        return {name: scores[name] for name in names}

    @functools.cached_property
    def validation_metrics(self) -> Scores:
        names = self.job.validation.loss.metric_names if self.job.validation else []
        return {name: self._validation_scores[name] for name in names}

    @functools.cached_property
    def first_loss(self) -> np.ndarray:
        """At the start, on the rows of `sample_loss`."""
        if not self.job.is_noisy:
            return self.first_step_loss
        losses = np.empty(self.job.size)
        for part, runs in self._parts:
            at_starts = score.losses(part.sample, part.start_table, part.state_table)
            losses[runs] = at_starts[part.start_rows(np.arange(part.size))]
        return losses

    @property
    def problem_at_end(self) -> Problem:
        """A lone run's, with the model's state where it ended."""
        state = [leaf[0] for leaf in self.model_state]
        return self.job.problem.changed(state_arrays=state) if state else self.job.problem

    @functools.cached_property
    def job_at_end(self) -> Job:
        """The same for its job, whose `objective` is then the landscape around `x`."""
        problem = self.problem_at_end
        return dataclasses.replace(self.job, problem=problem) if self.model_state else self.job

    def path(self) -> tuple[np.ndarray, np.ndarray]:
        """A lone run's recorded steps and points, up to its `x`."""
        records, end = self.records, self.x_step[0]
        assert records is not None
        before = records.path_steps < end
        points = np.concatenate([records.arrays["path"][0, before], self.x])
        return np.append(records.path_steps[before], end), points

    def single(self, run: int) -> Outcome:
        def own(arrays: Any) -> Any:
            return jax.tree.map(lambda array: array[[run]], arrays)

        table = self.validations
        single = dataclasses.replace(
            self,
            job=self.job.single(run),
            records=self.records and self.records.take([run]),
            validations=None if table is None else table[table["run"] == run].assign(run=0),
            seconds=self.seconds / self.job.size,
            **own(self.arrays),
        )
        vars(single).update(own({name: vars(self)[name] for name in vars(self).keys() & WHEN_READ}))
        return single

    def __getstate__(self) -> dict[str, Any]:
        """A copy may come without the loss, so nothing can wait."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return fields | {
            name: getattr(self, name) for name in [*WHEN_READ, "sampled_rows"] if self.job
        }

    @functools.cached_property
    def _parts(self) -> list[tuple[Job, np.ndarray]]:
        return list(self.job.parts())

    @functools.cached_property
    def _scores(self) -> Scores:
        return self._scored(score.over_all_rows)

    @functools.cached_property
    def _validation_scores(self) -> Scores:
        return self._scored(lambda part, x, states: score.metrics(part.validation, x, states))

    def _scored(self, measure: Callable[..., Scores]) -> Scores:
        scores: Scores = collections.defaultdict(lambda: np.full(self.job.size, np.nan))
        for part, runs in self._parts:
            runs = runs[~np.isnan(self.sample_loss[runs])]
            states = [leaf[runs] for leaf in self.model_state]
            for name, values in measure(part, self.x[runs], states).items():
                scores[name][runs] = values
        return scores


BY_RUN = (
    "x", "model_state", "codes", "steps", "x_step", "evaluations", "grad_norm", "first_step_loss",
    "sample_loss", "sample_validation_loss",
)  # fmt: skip
WHEN_READ = {
    "loss",
    "validation_loss",
    "metrics",
    "sample_metrics",
    "validation_metrics",
    "first_loss",
}
