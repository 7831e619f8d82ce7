"""How `tune` and `compare` judge runs. Arrays have a row a setting and a column a trial."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from gdlab.execute import Job, Outcome, Settings, Status
from gdlab.problems import Problem


@dataclasses.dataclass(frozen=True)
class Scores:
    score: np.ndarray  # The validation loss if there is one, else the loss; infinite if diverged.
    arrived: np.ndarray  # At the goal if there is one, else at a minimum.
    loss: np.ndarray
    first_loss: np.ndarray
    grad_norm: np.ndarray
    steps: np.ndarray
    evaluations: np.ndarray
    status: np.ndarray

    @classmethod
    def of(cls, outcome: Outcome, settings: int = 1) -> Self:
        score = outcome.loss if outcome.validation_loss is None else outcome.validation_loss
        is_usable = np.isfinite(score) & (outcome.status != Status.DIVERGED)
        aim = Status.REACHED if outcome.job.settings.has_goal else Status.CONVERGED
        columns = (
            np.where(is_usable, score, np.inf).astype(float),
            is_usable & (outcome.status == aim),
            *(getattr(outcome, field.name) for field in dataclasses.fields(cls)[2:]),
        )
        return cls(*(np.reshape(column, (settings, -1)) for column in columns))

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        names = (field.name for field in dataclasses.fields(cls))
        return cls(*(np.vstack([getattr(part, name) for part in parts]) for name in names))

    @property
    def diverged(self) -> np.ndarray:
        return np.isinf(self.score)

    def levelled(self, dtype: Any, tol: float | None) -> np.ndarray:
        """The scores, with those that are at the same minimum on a trial made exactly equal.

        What is left between such runs is rounding, and must not decide anything.
        """
        eps = float(np.finfo(dtype).eps)
        accuracy = max(tol or 0, eps**0.5)
        score = np.where(self.diverged, 0, self.score)
        fall = np.abs(np.where(np.isfinite(self.first_loss), self.first_loss, 0) - score)
        slack = np.where(
            self.status == Status.CONVERGED,
            accuracy**1.5 * (np.abs(score) + fall),
            8 * eps * np.abs(score),
        )
        rising = np.sort(self.score, axis=0).T
        reach = (self.score - slack).T
        return np.column_stack([v[v.searchsorted(r)] for v, r in zip(rising, reach, strict=True)])


def measure_of(problem: Problem, settings: Settings) -> str:
    """What counts: "steps" to a goal, "validation_loss" or "loss"."""
    if settings.has_goal:
        return "steps"
    return "validation_loss" if problem.validation else "loss"


def is_random(job: Job) -> bool:
    """Whether another seed would give another run."""
    return job.is_noisy or (job.problem.has_random_start and job.starts is None)


def seed_list(job: Job, usual_count: int) -> list[int]:
    """The job's seeds, or the usual number of them. Where seeds change nothing, only the first."""
    seeds = dataclasses.replace(job, seeds=usual_count if job.seeds is None else job.seeds)
    return list(dict.fromkeys(seeds.axes["seed"].tolist()))[: None if is_random(job) else 1]


def mean(values: np.ndarray) -> np.ndarray:
    """Over the trials, with no overflow."""
    with np.errstate(invalid="ignore"):
        return (values / values.shape[-1]).sum(axis=-1)
