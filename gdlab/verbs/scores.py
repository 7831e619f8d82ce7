"""How `tune` and `compare` judge runs. Arrays have a row a setting and a column a trial.

Where there are many rows, every figure is on a fixed sample of them.
"""

import dataclasses
from collections.abc import Sequence
from numbers import Real
from typing import Any, Self

import numpy as np

from gdlab.core.arrays import count_rows
from gdlab.errors import InputError
from gdlab.execute import Job, Outcome, Settings, Status
from gdlab.execute.score import losses, metrics
from gdlab.problems import Problem
from gdlab.problems.models import Model, Network
from gdlab.verbs.fit.preparation import split

HELD_OUT_SHARE, FEWEST_HELD_OUT, MOST_HELD_OUT = 0.2, 10, 5000
RAY_DISTANCES = 4.0 ** np.arange(16)  # In units of the way that a run has come.
MOST_AXES_FOLLOWED = 8
LONGEST_NAME = 60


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
        loss, held_out = outcome.sample_loss, outcome.sample_validation_loss
        score = loss if held_out is None else held_out
        is_usable = np.isfinite(score) & (outcome.status != Status.DIVERGED)
        aim = Status.REACHED if outcome.job.settings.has_goal else Status.CONVERGED
        columns = (
            np.where(is_usable, score, np.inf).astype(float),
            is_usable & (outcome.status == aim),
            loss,
            *(getattr(outcome, field.name) for field in dataclasses.fields(cls)[3:]),
        )
        return cls(*(np.reshape(column, (settings, -1)) for column in columns))

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        names = (field.name for field in dataclasses.fields(cls))
        return cls(*(np.vstack([getattr(part, name) for part in parts]) for name in names))

    def row(self, index: int) -> Self:
        return type(self)(*(values[[index]] for values in vars(self).values()))

    @property
    def diverged(self) -> np.ndarray:
        return np.isinf(self.score)

    def levelled(
        self, dtype: Any, tol: float | None, error: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """The scores, with those that are at the same minimum on a trial made exactly equal.

        What is left between such runs is rounding, and must not decide anything. Nor must `error`.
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
        is_noise = (score >= 0) & (score < rounding_floor(fall, dtype))
        slack = np.where(is_noise, np.maximum(slack, score), slack)
        rising = np.sort(self.score, axis=0).T
        reach = (self.score - slack - error).T
        return np.column_stack([v[v.searchsorted(r)] for v, r in zip(rising, reach, strict=True)])


def rounding_floor(fall: np.ndarray, dtype: Any) -> np.ndarray:
    """A sum of squares that has fallen by this much is only rounding below here."""
    return fall * float(np.finfo(dtype).eps) ** 2


def metrics_of(outcome: Outcome, settings: int = 1) -> dict[str, np.ndarray]:
    """Each setting's mean of each metric over its sound runs; on held-out rows if there are any."""
    job = outcome.job
    rows, prefix = job.validation_sample or job.sample, "validation_" * bool(job.problem.validation)
    if not (names := rows.loss.metric_names):
        return {}
    values, is_sound = (
        metrics(rows, outcome.x, outcome.model_state),
        outcome.status != Status.DIVERGED,
    )
    sums = {k: np.where(is_sound, values[k], 0).reshape(settings, -1).sum(axis=1) for k in names}
    with np.errstate(invalid="ignore"):
        return {prefix + k: sums[k] / is_sound.reshape(settings, -1).sum(axis=1) for k in names}


def with_metrics(columns: dict[str, Any], metrics: dict[str, Any]) -> dict[str, Any]:
    """Metrics take names of the user's choosing, so one that is taken gets a prefix."""
    return columns | {"metric_" * (k in columns) + k: values for k, values in metrics.items()}


def measure_of(problem: Problem, settings: Settings) -> str:
    """What counts: "steps" to a goal, "validation_loss" or "loss"."""
    if settings.has_goal:
        return "steps"
    return "validation_loss" if problem.validation else "loss"


def with_held_out_rows(problem: Problem, holdout: float | None, settings: Settings) -> Problem:
    """A network can learn its rows by heart, so by default it is judged on others."""
    if not (holdout is None or (isinstance(holdout, Real) and 0 <= holdout < 1)):
        raise InputError(f"holdout is a share of the rows, below 1, not {holdout!r}.")
    if holdout is None:
        is_wanted = isinstance(problem, Network) and not problem.validation
        # A goal, and an order of rows, are meant for the rows as they were given.
        is_wanted &= not settings.has_goal and settings.batches is None
        rows = min(HELD_OUT_SHARE * problem.rows, MOST_HELD_OUT)
        holdout = rows / problem.rows if is_wanted and rows >= FEWEST_HELD_OUT else 0
    if not holdout:
        return problem
    if problem.validation or not isinstance(problem, Model):
        raise InputError(
            "holdout is for a model of a table that has no held-out rows yet. "
            "For a loss of your own, use Problem(..., validation=rows)."
        )
    return held_out(problem, holdout)


def held_out(model: Model, share: float) -> Model:
    """The same rows whatever the run's seed: those of `fit` at its default one."""
    data, validation = split(model.data, share, 0, model.classes is not None)
    return model.replace(data=data, validation=validation)


def sampling_error(job: Job, score: np.ndarray, first_loss: np.ndarray) -> np.ndarray:
    """The gain in these validation losses that is too small for the held-out rows to vouch for."""
    if job.validation_sample is None:
        return np.zeros_like(score)
    rows, classes = count_rows(job.validation_sample.rows), getattr(job.problem, "classes", None)
    with np.errstate(invalid="ignore"):
        error = 0.5 / rows**0.5 * np.minimum(np.abs(score), np.abs(first_loss - score))
    # Where every row is classed rightly, the log loss only measures confidence.
    one_row = np.log(len(classes)) / rows if classes else 0
    return np.where(np.isfinite(error), error + one_row, 0)


def name_of(problem: Problem) -> str:
    """Short enough for a verdict of one line, which a formula may not be."""
    name = "your loss" if problem.name == "loss" else problem.name
    return name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 3] + "..."


def rows_judged(outcome: Outcome) -> str | None:
    """In words, unless the figures are simply over all the rows."""
    job, sampled = outcome.job, outcome.sampled_rows

    def told(rows: int, role: str, scored: int | None) -> str:
        return f"{rows:,} {role}" + f", scored on a fixed {scored or 0:,}" * (
            rows > (scored or rows)
        )

    parts = [told(job.problem.rows, "to train on", sampled)] * bool(job.problem.rows)
    if job.validation_sample is None:
        return parts[0] if sampled and parts else None
    held_out = count_rows(job.problem.validation), count_rows(job.validation_sample.rows)
    return "; ".join([*parts, told(held_out[0], "held out", held_out[1])])


def falls_for_ever(outcome: Outcome) -> bool:
    """Whether the loss falls without bound beyond the point at which the lowest run ended."""
    job, ends = outcome.job, np.fmin(outcome.sample_loss, np.inf)
    run = int(ends.argmin())
    if (
        isinstance(job.problem, Model)
        or job.problem.bounds
        or (job.problem.rows and ends[run] >= 0)
    ):
        return False
    x = outcome.x[run]
    with np.errstate(all="ignore"):
        way = x - job.start_table[job.start_rows(np.array([run]))[0]]
        axes = np.argsort(-np.abs(way))[: 0 if job.problem.rows else MOST_AXES_FOLLOWED]
        for ray in [way, *(way * (np.arange(len(x)) == axis) for axis in axes)]:
            points = (x + np.outer(RAY_DISTANCES, ray)).astype(x.dtype)
            heights = np.r_[ends[run], losses(job.sample, points)]
            last = np.flatnonzero(np.r_[~np.isfinite(heights[:-1]), True])[0]
            drops = -np.diff(heights[: last + 1])
            if len(drops) and (drops > 0).all() and drops[-1] >= drops[0]:
                return True
    return False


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
