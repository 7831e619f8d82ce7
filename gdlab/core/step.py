"""One step of descent, as pure functions on pytrees. Every run is made of these."""

import dataclasses
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from gdlab.core.batches import Batch
from gdlab.optimizers.base import Context
from gdlab.optimizers.vectors import Tree


class Loss(Protocol):
    """A `Problem`, or its trace."""

    def loss_at(self, params: Tree, rows: Any, key: jax.Array | None) -> jax.Array: ...


class Rule(Protocol):
    """An `Optimizer`, or its trace."""

    def begin(self, params: Tree) -> Any: ...

    def advance(
        self, params: Tree, gradient: Tree, state: Any, step: Any, context: Context
    ) -> tuple[Tree, Any]: ...


class State(NamedTuple):
    """A run after `step` updates. `loss` is the last one evaluated."""

    params: Tree  # The trained leaves, each in its own type.
    optimizer_state: Any
    step: Any
    loss: Any = jnp.nan


def init(optimizer: Rule, params: Tree) -> State:
    return State(params, optimizer.begin(params), jnp.asarray(0, int))


def step(problem: Loss, optimizer: Rule, state: State, batch: Batch) -> State:
    """Its two halves have names, since whoever watches a run may stop it between them."""
    state, gradient = evaluate(problem, state, batch)
    return update(problem, optimizer, state, gradient, batch)


def evaluate(problem: Loss, state: State, batch: Batch) -> tuple[State, Tree]:
    """The state with the loss at its parameters, and the direction in which that rises fastest."""
    loss, gradient = batch.feed(jax.value_and_grad(problem.loss_at), state.params)
    # For a complex parameter, JAX gives the conjugate of that direction.
    return state._replace(loss=loss), jax.tree.map(jnp.conj, gradient)


def update(problem: Loss, optimizer: Rule, state: State, gradient: Tree, batch: Batch) -> State:
    context = Context(state.loss, BatchLoss(problem, batch))
    params, optimizer_state = optimizer.advance(
        state.params, gradient, state.optimizer_state, state.step, context
    )
    return state._replace(params=params, optimizer_state=optimizer_state, step=state.step + 1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BatchLoss:
    """The loss on one batch, as a function of the parameters: what a line search follows."""

    problem: Loss
    batch: Batch

    def __call__(self, params: Tree) -> jax.Array:
        return self.batch.feed(self.problem.loss_at, params)
