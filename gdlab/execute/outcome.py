"""What became of a job's runs, as arrays with a leading run axis."""

import dataclasses
import enum
import functools
from typing import Any

import numpy as np

from gdlab.execute import score
from gdlab.execute.job import Job
from gdlab.execute.records import Records


class Status(enum.StrEnum):
    CONVERGED = "converged"
    REACHED = "reached"
    DIVERGED = "diverged"
    CYCLING = "cycling"
    STALLED = "stalled"
    UNFINISHED = "unfinished"

    def __repr__(self) -> str:
        return repr(self.value)

    @functools.cached_property
    def code(self) -> int:
        return STATUSES.index(self)


STATUSES = list(Status)


@dataclasses.dataclass(eq=False)
class Outcome:
    """A run that stops being finite keeps the last point at which its loss was."""

    job: Job
    x: np.ndarray
    codes: np.ndarray  # Of the statuses.
    steps: np.ndarray
    evaluations: np.ndarray
    loss: np.ndarray
    grad_norm: np.ndarray
    first_step_loss: np.ndarray  # On the first batch, if there are batches.
    validation_loss: np.ndarray | None
    records: Records | None = None
    state: Any = None  # The optimizer's, at x. Only a lone run keeps it.
    seconds: float = 0  # Spent stepping, summed over threads, without compilation.

    @classmethod
    def before_start(cls, job: Job) -> "Outcome":
        size = job.size
        x = job.start_table.take(job.start_rows(np.arange(size)), 0)
        codes = np.full(size, Status.UNFINISHED.code, np.int8)
        loss, grad_norm, first_loss, held_out = np.full((4, size), np.nan)
        steps, evaluations = np.zeros((2, size), int)
        held_out = held_out if job.problem.validation else None
        return cls(job, x, codes, steps, evaluations, loss, grad_norm, first_loss, held_out)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """Those with a row for each run."""
        named = ((field.name, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {k: v for k, v in named if isinstance(v, np.ndarray) and k != "state"}

    @property
    def status(self) -> np.ndarray:
        return np.array([status.value for status in STATUSES])[self.codes]

    @functools.cached_property
    def first_loss(self) -> np.ndarray:
        """Over all rows. With batches that takes a pass over them, so it waits to be asked."""
        job = self.job
        if not job.is_noisy:
            return self.first_step_loss
        at_starts = score.losses(job.score, job.start_table).astype(float)
        return at_starts[job.start_rows(np.arange(job.size))]

    def single(self, run: int) -> "Outcome":
        return dataclasses.replace(
            self,
            job=self.job.single(run),
            records=self.records and self.records.take([run]),
            seconds=self.seconds / self.job.size,
            **{name: array[[run]] for name, array in self.arrays.items()},
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | ({"first_loss": self.first_loss} if self.job else {})
