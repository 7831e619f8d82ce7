"""A run's first steps, laid out as in a textbook. The engine takes them one at a time."""

import dataclasses
from typing import Any

import jax
import numpy as np
import pandas as pd

from gdlab import execute
from gdlab.core.objective import cast, precision
from gdlab.execute import Job, Outcome

MOST_PARAMETERS_LISTED = 8


def table(job: Job, steps: int) -> pd.DataFrame:
    """A row a step: x, the loss and gradient there, the state that they give, and the update.

    With many parameters, it shows the length of each vector.
    """

    def taken(count: int, after: Outcome | None) -> Outcome:
        settings = job.settings.replace(steps=count, early_stop=False, executor=None)
        return execute.run(dataclasses.replace(job, settings=settings), after, history=False)

    now, rows = taken(0, None), []
    for step in range(steps + 1):
        x = now.x[0]
        loss, gradient = _loss_and_gradient(job, x, step)
        row = {"step": step, **_columns(job, "", x), "loss": loss}
        row |= _columns(job, "gradient", gradient)
        if step < steps:
            now = taken(1, now)
            for name, value in _state_vectors(job, now.state).items():
                row |= _columns(job, name, value)
            row |= _columns(job, "update", now.x[0] - x)
        rows.append(row)
    return pd.DataFrame(rows)


def _loss_and_gradient(job: Job, x: np.ndarray, step: int) -> tuple[float, np.ndarray]:
    problem, batch = job.problem, job.batch(step)
    with precision(job.dtype):
        rows = problem.data if batch is None else jax.tree.map(lambda a: a[batch], problem.data)
        rows = cast(rows, job.dtype)
        loss, gradient = jax.value_and_grad(problem.evaluate)(x.copy(), rows, job.key(step))
    return float(loss), np.asarray(gradient)


def _state_vectors(job: Job, state: Any) -> dict[str, np.ndarray]:
    """The parts of the state that hold a number for each parameter, by name."""
    layout = job.problem.layout
    structure: Any = jax.tree.structure(layout.unflatten(np.zeros(layout.size), fixed=False))

    def is_like_x(node: Any) -> bool:
        return structure == jax.tree.structure(node)

    vectors = {}
    for path, node in jax.tree.leaves_with_path(state, is_leaf=is_like_x):
        leaves = [leaf for leaf in jax.tree.leaves(node) if leaf.dtype == job.dtype]
        if sum(leaf.size for leaf in leaves) == layout.size:
            name = jax.tree_util.keystr(path[-1:], simple=True)
            name = name if name.isidentifier() else f"state {name}".strip()
            vectors[name] = np.concatenate([np.ravel(leaf) for leaf in leaves])
    return vectors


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
