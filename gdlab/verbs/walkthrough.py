"""A run's first steps, laid out as in a textbook."""

import numpy as np
import pandas as pd

from gdlab.execute import Job
from gdlab.execute.single import state_vectors, take_step

MOST_PARAMETERS_LISTED = 8


def table(job: Job, steps: int) -> pd.DataFrame:
    """A row a step: x, the loss and gradient there, the state that they give, and the update.

    With many parameters, it shows the length of each vector.
    """
    x, state, model_state, rows = job.x0, None, None, []
    for step in range(steps + 1):
        taken = take_step(job, x, state, step, model_state)
        row = {"step": step, **_columns(job, "", x), "loss": taken.loss}
        row |= _columns(job, "gradient", taken.gradient)
        if step < steps:
            for name, vector in state_vectors(taken.state, job.problem.layout).items():
                row |= _columns(job, name, vector)
            row |= _columns(job, "update", taken.x - x)
        rows.append(row)
        x, state, model_state = taken.x, taken.state, taken.model_state
    return pd.DataFrame(rows)


def _columns(job: Job, kind: str, vector: np.ndarray) -> dict[str, float]:
    if len(vector) > MOST_PARAMETERS_LISTED:
        with np.errstate(over="ignore"):
            return {f"|{kind or 'x'}|": float(np.linalg.norm(vector))}
    if len(vector) == 1:
        return {kind or _free_name(job.problem.label(0), job): float(vector[0])}
    labels = (job.problem.label(i) for i in range(len(vector)))
    return {
        f"{kind} {label}" if kind else _free_name(label, job): float(value)
        for label, value in zip(labels, vector, strict=True)
    }


def _free_name(label: str, job: Job) -> str:
    """A parameter may be called `m` or `loss`, as another column is."""
    taken = {"step", "loss"}
    if job.problem.layout.size == 1:
        taken |= {"gradient", "update", "velocity", "sum", "m", "v"}
    return f"parameter {label}" if label in taken else label
