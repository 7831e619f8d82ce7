"""One step of descent, as pure functions on pytrees. Every run is made of these."""

import dataclasses
import functools
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from gdlab.core.arrays import Rows
from gdlab.core.batches import Batch
from gdlab.core.bounds import Bounds
from gdlab.core.convention import Extras
from gdlab.optimizers.base import Context
from gdlab.optimizers.vectors import Tree


class Loss(Protocol):
    """A `Problem`, or its trace."""

    @property
    def leaf_bounds(self) -> Bounds | None: ...

    def training_loss(
        self, params: Tree, rows: Rows, key: jax.Array | None, model_state: list[Any]
    ) -> tuple[jax.Array, Extras]: ...


class Rule(Protocol):
    """An `Optimizer`, or its trace."""

    def begin(self, params: Tree) -> Any: ...

    def advance(
        self, params: Tree, gradient: Tree, state: Any, step: Any, context: Context
    ) -> tuple[Tree, Any]: ...


class State(NamedTuple):
    """A run after `step` updates."""

    params: Tree  # The trained leaves, each in its own type.
    optimizer_state: Any
    model_state: list[Any]
    step: Any


class Evaluation(NamedTuple):
    """What one batch shows of a state."""

    loss: jax.Array
    gradient: Tree  # The direction in which the loss rises fastest.
    metrics: dict[str, jax.Array]
    model_state: list[Any]  # After this batch.


def init(optimizer: Rule, params: Tree, model_state: list[Any]) -> State:
    return State(params, optimizer.begin(params), model_state, jnp.asarray(0, int))


def step(problem: Loss, optimizer: Rule, state: State, batch: Batch) -> tuple[State, Evaluation]:
    """Its two halves have names, since whoever watches a run may stop it between them."""
    evaluation = evaluate(problem, state, batch)
    return update(problem, optimizer, state, evaluation, batch), evaluation


def evaluate(problem: Loss, state: State, batch: Batch) -> Evaluation:
    loss = functools.partial(problem.training_loss, model_state=state.model_state)
    (value, extras), gradient = batch.feed(jax.value_and_grad(loss, has_aux=True), state.params)
    # For a complex parameter, JAX gives the conjugate of the steepest direction.
    return Evaluation(value, jax.tree.map(jnp.conj, gradient), *extras)


def update(
    problem: Loss, optimizer: Rule, state: State, evaluation: Evaluation, batch: Batch
) -> State:
    bounds = problem.leaf_bounds
    context = Context(evaluation.loss, BatchLoss(problem, batch, state.model_state), bounds)
    params, optimizer_state = optimizer.advance(
        state.params, evaluation.gradient, state.optimizer_state, state.step, context
    )
    params = bounds.nearest(params) if bounds else params
    return State(params, optimizer_state, evaluation.model_state, state.step + 1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BatchLoss:
    """The loss on one batch, as a function of the parameters: what a line search follows."""

    problem: Loss
    batch: Batch
    model_state: list[Any]

    def __call__(self, params: Tree) -> jax.Array:
        loss = functools.partial(self.problem.training_loss, model_state=self.model_state)
        return self.batch.feed(loss, params)[0]
