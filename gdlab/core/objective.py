"""A frozen problem's loss over all of some rows, with nothing random: the score of a point."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from gdlab.core.arrays import Rows, cast, count_rows, on_device, precision
from gdlab.core.layout import Layout
from gdlab.core.problem import Problem
from gdlab.optimizers.vectors import Tree
from gdlab.tracing.traces import Traced, with_given_gradient

BLOCK_FOOTPRINT = 2**18  # Numbers computed for one block of rows: about the size of a cache.
BLOCKED_FROM = 2**22  # Where gdlab's own models are taken a block at a time.
FEWEST_ROWS_IN_BLOCK = 256


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Objective:
    """`objective.at(leaves)`, or `objective(x)` at a point's coordinates.

    `loss` takes a batch of `size` rows, and `last_loss` those that are left over.
    """

    loss: Traced
    last_loss: Traced | None
    rows: Rows
    layout: Layout = dataclasses.field(metadata={"static": True})
    size: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, problem: Problem, rows: Rows, batch_size: int | None = None) -> "Objective":
        """A user's loss is taken in batches of the run's size, since its rows may interact."""
        layout, count = problem.layout, count_rows(rows)
        with precision(layout.dtype):
            rows, size = cast(rows, layout.bits), min(batch_size or count, count)
            if problem.rowwise:
                footprint = problem.traced(rows, count).graph.footprint
                block = max(FEWEST_ROWS_IN_BLOCK, count * BLOCK_FOOTPRINT // footprint)
                size = block if footprint > BLOCKED_FROM and count > 2 * block else count
            loss, left_over = problem.traced(rows, size), count % size if size else 0
            last_loss = problem.traced(rows, left_over) if left_over else None
            return on_device(cls(loss, last_loss, rows, layout, size))

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.at(self.layout.split(x))

    def at(self, params: Tree) -> jax.Array:
        if self._batches == 1 and self.last_loss is None:
            return self.loss(params, self.rows)
        # So that the gradient too needs the memory of one block alone.
        value, both = (functools.partial(_mean, way) for way in (lambda f: f, jax.value_and_grad))
        return with_given_gradient(value, both, params, self)

    @property
    def footprint(self) -> int:
        return self.loss.graph.footprint * self._batches_in_block

    @property
    def numbers_read(self) -> int:
        """Its rows, and the arrays that the loss closes over."""
        return sum(array.size for array in jax.tree.leaves((self.rows, self.loss.constants)))

    @property
    def work(self) -> int:
        """The numbers that one evaluation computes or reads."""
        return self.loss.graph.work * self._batches + self.numbers_read

    @property
    def _batches(self) -> int:
        return count_rows(self.rows) // self.size if self.size else 1

    @property
    def _batches_in_block(self) -> int:
        return min(self._batches, max(1, BLOCK_FOOTPRINT // self.loss.graph.footprint))


def _mean(way: Callable[..., Any], params: Tree, objective: Objective) -> Any:
    """The mean over rows of `way(loss)`, a block of whole batches at a time."""
    rows, size, batches = objective.rows, objective.size, objective._batches
    count, at_once = count_rows(rows), objective._batches_in_block

    def block_loss(params: Tree, index: Any) -> jax.Array:
        # The last block steps back to fit, and gives no weight to the batches that it repeats.
        first = jnp.minimum(index * at_once, batches - at_once)
        block = jax.tree.map(
            lambda a: jax.lax.dynamic_slice_in_dim(a, first * size, at_once * size), rows
        )
        if at_once == 1:
            return objective.loss(params, block) * (size / count)
        block = jax.tree.map(lambda a: a.reshape(at_once, size, *a.shape[1:]), block)
        losses = jax.vmap(objective.loss, (None, 0))(params, block)
        is_new = first + jnp.arange(at_once) >= index * at_once
        return jnp.sum(jnp.where(is_new, losses, 0)) * (size / count)

    def add(total: Any, part: Any) -> Any:
        return jax.tree.map(jnp.add, total, part)

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(way(block_loss), params, 0))
    blocks = -(-batches // at_once)
    total = jax.lax.fori_loop(0, blocks, lambda i, t: add(t, way(block_loss)(params, i)), blank)
    if (last_loss := objective.last_loss) is None:
        return total
    last_rows, share = jax.tree.map(lambda a: a[batches * size :], rows), count % size / count
    return add(total, way(lambda params: last_loss(params, last_rows) * share)(params))
