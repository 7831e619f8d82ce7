"""A whole run as one `scan`, which JAX can compile, map and differentiate."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from gdlab.core import step as core
from gdlab.core.arrays import cast
from gdlab.core.batches import Epochs, RowOrder, rows_at
from gdlab.core.problem import Problem
from gdlab.optimizers import Optimizer


class Unrolled(NamedTuple):
    """`x` is where the run ended. `losses` and each metric run from the start to `x`."""

    x: Any
    losses: jax.Array
    metrics: dict[str, jax.Array]
    model_state: Any


def scan(
    problem: Problem,
    optimizer: Optimizer,
    start: Any,
    steps: int,
    order: RowOrder | None,
    seed: Any,
) -> Unrolled:
    layout = problem.layout
    rows = jax.tree.map(jnp.asarray, cast(problem.data, layout.bits))
    epochs = order.epochs if order else Epochs()
    indices = jnp.asarray(order.between(seed, 0, steps + 1)) if order else None

    def batch_at(step: Any) -> Any:
        some = rows if indices is None else rows_at(rows, indices[step])
        return epochs.batch(some, step, seed if problem.takes_key else None)

    def advance(state: core.State, _: None) -> tuple[core.State, Any]:
        state, seen = core.step(problem, optimizer, state, batch_at(state.step))
        return state, (seen.loss, seen.metrics)

    params = layout.merge(layout.split(jnp.asarray(layout.flatten(start))), fixed=False)
    params = problem.leaf_bounds.nearest(params) if problem.leaf_bounds else params
    as_row = [leaf[None] for leaf in cast(problem.state_in(start), layout.bits)]
    model_state = [leaf[0] for leaf in problem.reseeded(as_row, [seed])]
    end, seen = jax.lax.scan(advance, core.init(optimizer, params, model_state), length=steps)
    last = core.evaluate(problem, end, batch_at(end.step))
    losses, metrics = jax.tree.map(jnp.append, seen, (last.loss, last.metrics))
    x, model_state = problem.model(end.params, end.model_state), end.model_state
    return Unrolled(x, losses, metrics, problem.state_layout.tree(model_state))
