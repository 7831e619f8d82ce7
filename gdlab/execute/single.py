"""A lone run's steps, one at a time, with all that each computes: for those who look inside."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.core import step as core
from gdlab.core.arrays import precision
from gdlab.core.layout import Layout
from gdlab.execute.job import Job
from gdlab.execute.traced_job import TracedJob
from gdlab.optimizers.vectors import to_vector


class Step(NamedTuple):
    """The loss and gradient at a point, then the point and the states that they lead to."""

    loss: float
    gradient: np.ndarray
    x: np.ndarray
    state: Any
    model_state: list[np.ndarray]


def take_step(job: Job, x: np.ndarray, state: Any, step: int, model_state: Any = None) -> Step:
    """From these coordinates and states. For a state that is None, it takes the first."""
    traced = TracedJob(job)
    leaves = None if state is None else jax.tree.leaves(state)
    model_state = model_state or [leaf[0] for leaf in job.at_starts(np.arange(1))[1]]
    with precision(job.dtype), jax.debug_nans(False), jax.debug_infs(False):
        now = core.State(x, leaves, model_state, np.int32(step))
        loss, gradient, x, later = jax.device_get(
            _step(traced.problem, traced.optimizer, now, traced.batch(step))
        )
    state = traced.optimizer.state_tree(later.optimizer_state)
    return Step(float(loss), gradient, x, state, later.model_state)


def state_vectors(state: Any, layout: Layout) -> dict[str, np.ndarray]:
    """The parts of an optimizer's state that hold a number for each parameter, by name."""
    like_params: Any = jax.tree.structure(layout.merge([0] * len(layout.shapes), fixed=False))

    def is_like_params(node: Any) -> bool:
        return like_params == jax.tree.structure(node)

    vectors = {}
    for path, node in jax.tree.leaves_with_path(state, is_leaf=is_like_params):
        leaves = [leaf for leaf in jax.tree.leaves(node) if jnp.issubdtype(leaf.dtype, jnp.inexact)]
        if [leaf.shape for leaf in leaves] in (layout.shapes, [(layout.size,)]):
            name = jax.tree_util.keystr(path[-1:], simple=True)
            vector = to_vector(leaves, layout.dtype)
            if len(vector) == layout.size:
                vectors[name if name.isidentifier() else f"state {name}".strip()] = vector
    return vectors


@jax.jit
def _step(problem: Any, optimizer: Any, state: core.State, batch: Any) -> Any:
    state = state._replace(params=problem.params(state.params))
    if state.optimizer_state is None:
        state = core.init(optimizer, state.params, state.model_state)
    later, seen = core.step(problem, optimizer, state, batch)
    return seen.loss, problem.vector(seen.gradient), problem.vector(later.params), later
