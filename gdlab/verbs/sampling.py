"""The rows on which `explain` measures curvature: all of them, if that is cheap."""

import dataclasses

import numpy as np

from gdlab.core.arrays import count_rows
from gdlab.core.objective import Objective
from gdlab.curvature.spectra import MOST_DENSE
from gdlab.errors import InputError
from gdlab.execute import Job
from gdlab.execute.score import losses

CHEAP_WORK = 1e7  # Numbers computed for one loss, up to which no row is left out.
FEWEST_ROWS, PARTS = 1024, 8
ROWS_TO_TEST = 4


def parts_of(job: Job, x: np.ndarray) -> list[Objective]:
    """Objectives whose mean stands for the job's. They have equally many rows, and share code."""
    whole, rows = job.objective, job.problem.rows
    if not rows or whole.work <= CHEAP_WORK or job.problem.quadratic:
        return [whole]
    in_memory = count_rows(whole.rows)
    row_work = whole.work / in_memory
    wanted = max(FEWEST_ROWS, CHEAP_WORK / row_work)
    if in_memory < wanted:
        return [whole]
    parts = PARTS if len(x) > MOST_DENSE else 1  # A small Hessian is formed whole.
    batch = job.batch_sizes[0] if job.has_batches and not job.problem.rowwise else 1
    size = batch * max(1, round(wanted / parts / batch))
    parts = max(1, min(parts, in_memory // size))
    chosen = np.random.default_rng(0).choice(in_memory, (parts, size), replace=False)
    try:
        if not (job.has_batches or job.problem.rowwise or _is_a_mean(job, chosen[0], x)):
            return [whole]
        return [_on_rows(job, some) for some in chosen]
    except InputError:  # The loss reads an array with a number for each row.
        return [whole]


def _on_rows(job: Job, rows: np.ndarray) -> Objective:
    problem = job.problem.changed(stream=None).on_rows(rows)
    size = job.batch_sizes[0] if job.has_batches else None
    settings = dataclasses.replace(job.settings, batches=None, batch_size=size)
    return dataclasses.replace(job, problem=problem, settings=settings).objective


def _is_a_mean(job: Job, rows: np.ndarray, x: np.ndarray) -> bool:
    """A sum, or a loss whose rows interact, changes when each row is given twice."""
    few = rows[:ROWS_TO_TEST]
    once, twice = (losses(_on_rows(job, some), x[None]) for some in (few, np.tile(few, 2)))
    return bool(np.isclose(once, twice, rtol=1e-3, atol=0).all())
