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
    """The loss and gradient at a point, then the point and the state that they lead to."""

    loss: float
    gradient: np.ndarray
    x: np.ndarray
    state: Any


def take_step(job: Job, x: np.ndarray, state: Any, step: int) -> Step:
    """From these coordinates and this state; with None, from the optimizer's first."""
    traced = TracedJob(job)
    leaves = None if state is None else jax.tree.leaves(state)
    with precision(job.dtype), jax.debug_nans(False), jax.debug_infs(False):
        arguments = traced.problem, traced.optimizer, x, leaves, np.int32(step), traced.batch(step)
        loss, gradient, x, leaves = jax.device_get(_step(*arguments))
    return Step(float(loss), gradient, x, traced.optimizer.state_tree(leaves))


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
def _step(problem: Any, optimizer: Any, x: Any, leaves: Any, step: Any, batch: Any) -> Any:
    params = problem.params(x)
    state = core.init(optimizer, params) if leaves is None else core.State(params, leaves, step)
    state, gradient = core.evaluate(problem, state, batch)
    state = core.update(problem, optimizer, state, gradient, batch)
    return state.loss, problem.vector(gradient), problem.vector(state.params), state.optimizer_state
