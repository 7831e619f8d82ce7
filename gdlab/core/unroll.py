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
    """`x` is where the run ended. `losses` runs from the start's to that at `x`."""

    x: Any
    losses: jax.Array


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

    def advance(state: core.State, _: None) -> tuple[core.State, jax.Array]:
        state = core.step(problem, optimizer, state, batch_at(state.step))
        return state, state.loss

    params = layout.merge(layout.split(jnp.asarray(layout.flatten(start))), fixed=False)
    end, losses = jax.lax.scan(advance, core.init(optimizer, params), length=steps)
    last_loss = batch_at(end.step).feed(problem.loss_at, end.params)
    return Unrolled(layout.merge(end.params), jnp.append(losses, last_loss))
