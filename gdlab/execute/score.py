"""The loss or the metrics over some rows, or a goal, at many points."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from gdlab import ambient
from gdlab.compiling import Style, compiled
from gdlab.core.arrays import count_rows, precision
from gdlab.core.layout import Layout
from gdlab.core.objective import Objective
from gdlab.core.streams import DiskArrays
from gdlab.execute import tiles
from gdlab.execute.job import Job
from gdlab.tracing import Traced

Scores = dict[str, np.ndarray]  # "loss", and each metric, with a value for each point.
States = Sequence[np.ndarray]  # The model's state at each point. With none, the objective's own.


def losses(objective: Objective, points: np.ndarray, states: States = ()) -> np.ndarray:
    if not len(points):
        return np.empty(0)
    return _at_points(_loss, objective, points, states, objective.footprint)


def metrics(objective: Objective, points: np.ndarray, states: States = ()) -> Scores:
    if not (objective.loss.metric_names and len(points)):
        return dict.fromkeys(
            ["loss", *objective.loss.metric_names], losses(objective, points, states)
        )
    return _at_points(_metrics, objective, points, states, objective.footprint)


def over_all_rows(job: Job, points: np.ndarray, states: States) -> Scores:
    """With those on disk, a chunk at a time."""
    stream = job.problem.stream
    if not isinstance(stream, DiskArrays):
        return metrics(job.score, points, states)
    total: Scores = {}
    for rows in stream.chunks(job.batch_sizes[0]):
        for name, values in metrics(job.objective_on(job.problem, rows), points, states).items():
            total[name] = total.get(name, 0) + values.astype(float) * count_rows(rows) / stream.rows
    return total


def goal_is_met(until: Traced, layout: Layout, points: np.ndarray) -> np.ndarray:
    return _at_points(_goal, (until, layout), points, (), until.graph.footprint)


def _at_points(
    measure: Callable[..., Any], function: Any, points: np.ndarray, states: States, footprint: int
) -> Any:
    device = ambient.devices()[0]
    most = tiles.widest(device, tiles.Cost(footprint + points.shape[1]))
    is_loss = isinstance(function, Objective)
    style = Style.for_loss(len(function.loss.graph.jaxpr.eqns) if is_loss else 0)
    width, values = 1 if len(points) == 1 else most, []
    with precision(points.dtype):
        for first in range(0, len(points), width):
            lanes = np.arange(first, first + width)
            x, *state = (array.take(lanes, axis=0, mode="clip") for array in (points, *states))
            arguments = function, x, state
            values.append(compiled(_at_tile, measure, device, arguments, style)(*arguments))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(points)], *values)


def _at_tile(measure: Callable[..., Any], function: Any, x: jax.Array, state: list[Any]) -> Any:
    if len(x) > 1:
        return jax.vmap(measure, (None, 0, 0))(function, x, state)
    return jax.tree.map(lambda a: a[None], measure(function, x[0], [leaf[0] for leaf in state]))


def _loss(objective: Objective, x: jax.Array, state: list[Any]) -> jax.Array:
    return (objective.with_state(state) if state else objective)(x)


def _metrics(objective: Objective, x: jax.Array, state: list[Any]) -> dict[str, jax.Array]:
    return (objective.with_state(state) if state else objective).metrics(objective.layout.split(x))


def _goal(goal: tuple[Traced, Layout], x: jax.Array, _: list[Any]) -> jax.Array:
    until, layout = goal
    return until(layout.split(x))
