"""Validation on the way, and the best point that it finds."""

import math

import jax
import numpy as np
import pandas as pd

from gdlab.core.arrays import count_rows
from gdlab.errors import InputError
from gdlab.execute import score
from gdlab.execute.job import Job
from gdlab.execute.kernel import Runs
from gdlab.execute.records import has_few_points
from gdlab.execute.stepper import take

# A row costs a third as much to score as to train on, so validation takes a sixth of the time.
ROWS_TRAINED_FOR_ONE_VALIDATED = 2
LOOKS_IN_PATIENCE = 10
FEWEST_LOOKS, MOST_LOOKS = 10, 100  # In a run without patience.


class Validator:
    """It looks at a share's runs at every multiple of `every` steps, and where they end."""

    def __init__(self, job: Job, start: Runs, keeps_table: bool) -> None:
        self.job, self.every, count = job, steps_between_looks(job), len(start.x)
        self.best = jax.tree.map(np.array, start) if job.settings.patience else None
        self._least, self._last_look = np.full(count, np.inf), np.full(count, -1)
        self._tables: list[pd.DataFrame] | None = [] if keeps_table else None

    @staticmethod
    def is_needed(job: Job, has_records: bool) -> bool:
        """Otherwise the path serves, and is scored only if someone reads the history."""
        settings, problem = job.settings, job.problem
        lacks_path = has_records and (bool(problem.state_arrays) or has_few_points(job))
        return bool(
            problem.validation and (settings.patience or settings.validate_every or lacks_path)
        )

    def next_look(self, runs: Runs, places: np.ndarray) -> np.ndarray:
        is_unseen = self._last_look[places] < 0
        return np.where(is_unseen, runs.step, (runs.step // self.every + 1) * self.every)

    def look(self, runs: Runs, places: np.ndarray, has_ended: np.ndarray) -> np.ndarray:
        """Score those that are due. It gives whether each run's patience is at an end."""
        last_look, is_over = self._last_look[places], np.zeros(len(places), bool)
        is_due = (runs.step % self.every == 0) | has_ended | (last_look < 0)
        if not len(due := np.flatnonzero(is_due & (runs.step > last_look))):
            return is_over
        runs, places = take(runs, due), places[due]
        assert self.job.validation is not None
        scores = score.metrics(self.job.validation, runs.x, runs.model_state)
        self._last_look[places] = runs.step
        if self._tables is not None:
            row = {"run": places, "step": runs.step, "loss": runs.loss, "grad_norm": runs.grad_norm}
            row |= {f"validation_{name}": scores[name] for name in ["loss", *scores]}
            self._tables.append(pd.DataFrame(row))
        if self.best is not None:
            if np.any((last_look[due] < 0) & np.isnan(scores["loss"]) & np.isfinite(runs.loss)):
                raise InputError(
                    "The validation loss is NaN from the start, so patience has nothing to go by. "
                    "Look at the validation rows and labels."
                )
            better = np.flatnonzero((scores["loss"] < self._least[places]) | (last_look[due] < 0))
            self._least[places[better]] = np.fmin(scores["loss"][better], np.inf)
            for kept, new in zip(*map(jax.tree.leaves, (self.best, runs)), strict=True):
                kept[places[better]] = new[better]
            is_over[due] = runs.step - self.best.step[places] >= self.job.settings.patience
        return is_over

    @property
    def table(self) -> pd.DataFrame | None:
        return pd.concat(self._tables, ignore_index=True) if self._tables else None


def refuse_spoilt_rows(job: Job) -> None:
    """Before any step: with such a row, no run could ever seem better than its start."""
    for array in jax.tree.leaves(job.problem.validation):
        if array.dtype.kind == "f" and not (is_finite := np.isfinite(array)).all():
            assert job.validation is not None
            if not np.isfinite(score.losses(job.validation, *job.at_starts(np.arange(1)))[0]):
                raise InputError(
                    f"Row {np.argwhere(~is_finite)[0, 0]:,} of `validation` (counting from 0) is "
                    "not finite, so neither is the validation loss. Leave it out, or fill it in."
                )


def steps_between_looks(job: Job) -> int:
    settings = job.settings
    if given := settings.validate_every or settings.record_every:
        return given
    rows = ROWS_TRAINED_FOR_ONE_VALIDATED * count_rows(job.problem.validation)
    affordable = math.ceil(rows / job.batch_sizes[0])
    if settings.patience:
        return min(settings.patience, max(affordable, settings.patience // LOOKS_IN_PATIENCE))
    return max(1, job.budget // MOST_LOOKS, min(affordable, job.budget // FEWEST_LOOKS))
