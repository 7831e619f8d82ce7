"""What became of a job's runs, as arrays with a leading run axis."""

import dataclasses
import enum
import functools
from typing import Any

import numpy as np

from gdlab.execute.job import Job
from gdlab.execute.trace import Trace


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
    arrays: dict[str, np.ndarray]
    trace: Trace | None = None
    state: Any = None  # The optimizer's, at x. Only a lone run that is still finite keeps it.
    seconds: float = 0  # Spent stepping, summed over threads, without compilation.

    @classmethod
    def before_start(cls, job: Job) -> "Outcome":
        size = job.size
        losses = ["loss", "first_loss", "grad_norm"] + ["validation_loss"] * bool(
            job.problem.validation
        )
        arrays = {
            "x": job.start_table[job.start_rows(np.arange(size))],
            "codes": np.full(size, Status.UNFINISHED.code, np.int8),
            "steps": np.zeros(size, int),
            "evaluations": np.zeros(size, int),
        }
        return cls(job, arrays | {name: np.full(size, np.nan) for name in losses})

    def __getattr__(self, name: str) -> np.ndarray:
        """x, codes (of the status), steps, evaluations, loss, first_loss and grad_norm."""
        try:
            return vars(self)["arrays"][name]
        except KeyError:
            raise AttributeError(name) from None

    @property
    def status(self) -> np.ndarray:
        return np.array([status.value for status in STATUSES])[self.codes]

    @property
    def validation_loss(self) -> np.ndarray | None:
        return self.arrays.get("validation_loss")

    def single(self, run: int) -> "Outcome":
        arrays = {name: array[run : run + 1].copy() for name, array in self.arrays.items()}
        trace = self.trace and self.trace.single(run)
        return Outcome(
            self.job.single(run), arrays, trace, self.state, self.seconds / self.job.size
        )
