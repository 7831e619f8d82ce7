"""A frozen problem's loss over all of some rows, with nothing random: the score of a point."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.core.arrays import Rows, cast, count_rows, on_device, precision
from gdlab.core.convention import TracedLoss
from gdlab.core.layout import Layout
from gdlab.core.problem import Problem
from gdlab.optimizers.vectors import Tree
from gdlab.tracing.traces import with_given_gradient

BLOCK_FOOTPRINT = 2**18  # Numbers computed for one block of rows: about the size of a cache.
BLOCKED_FROM = 2**22  # Where gdlab's own models are taken a block at a time.
FEWEST_ROWS_IN_BLOCK = 256


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Objective:
    """`objective.at(leaves)`, or `objective(x)` at a point's coordinates.

    `loss` takes a batch of `size` rows, and `last_loss` those that are left over.
    """

    loss: TracedLoss
    last_loss: TracedLoss | None
    rows: Rows
    layout: Layout = dataclasses.field(metadata={"static": True})
    size: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, problem: Problem, rows: Rows, batch_size: int | None = None) -> Objective:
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
        if self.is_one_batch:
            return self.loss(params, self.rows)
        # So that the gradient too needs the memory of one block alone.
        value, both = (
            functools.partial(_mean, TracedLoss.__call__, way)
            for way in (_as_is, jax.value_and_grad)
        )
        return with_given_gradient(value, both, params, self)

    def metrics(self, params: Tree) -> dict[str, jax.Array]:
        """The mean of each over the rows, with the loss among them."""
        if self.is_one_batch:
            return self.loss.metrics(params, self.rows)
        return _mean(TracedLoss.metrics, _as_is, params, self)

    def with_state(self, model_state: list[Any]) -> Objective:
        def changed(loss: Any) -> Any:
            return loss and dataclasses.replace(loss, model_state=model_state)

        return dataclasses.replace(self, loss=changed(self.loss), last_loss=changed(self.last_loss))

    def sample(self, count: int) -> Objective:
        """On a fixed choice of about this many rows, in whole batches; itself if it has few more.

        It needs no new trace, so rows that are taken as one batch cannot be sampled.
        """
        rows = count_rows(self.rows)
        if rows <= 2 * max(count, self.size):
            return self
        count = max(1, round(count / self.size)) * self.size
        chosen = np.random.default_rng(0).choice(rows, count, replace=False)
        with precision(self.layout.dtype):
            some = on_device(jax.tree.map(lambda a: np.asarray(a)[chosen], self.rows))
        return dataclasses.replace(self, rows=some, last_loss=None)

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
    def is_one_batch(self) -> bool:
        return self._batches == 1 and self.last_loss is None

    @property
    def _batches(self) -> int:
        return count_rows(self.rows) // self.size if self.size else 1

    @property
    def _batches_in_block(self) -> int:
        return min(self._batches, max(1, BLOCK_FOOTPRINT // self.loss.graph.footprint))


def _as_is(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


def _mean(
    measure: Callable[..., Any], way: Callable[..., Any], params: Tree, objective: Objective
) -> Any:
    """`way` of the mean of `measure(loss, params, batch)`, a block of whole batches at a time."""
    rows, size, batches = objective.rows, objective.size, objective._batches
    count, at_once = count_rows(rows), objective._batches_in_block
    of_batch = functools.partial(measure, objective.loss)

    def of_block(params: Tree, index: Any) -> Any:
        # The last block steps back to fit, and gives no weight to the batches that it repeats.
        first = jnp.minimum(index * at_once, batches - at_once)
        block = jax.tree.map(
            lambda a: jax.lax.dynamic_slice_in_dim(a, first * size, at_once * size), rows
        )
        if at_once == 1:
            return _times(of_batch(params, block), size / count)
        block = jax.tree.map(lambda a: a.reshape(at_once, size, *a.shape[1:]), block)
        values = jax.vmap(of_batch, (None, 0))(params, block)
        is_new = first + jnp.arange(at_once) >= index * at_once
        return _times(jax.tree.map(lambda a: jnp.where(is_new, a, 0).sum(), values), size / count)

    def add(total: Any, part: Any) -> Any:
        return jax.tree.map(jnp.add, total, part)

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(way(of_block), params, 0))
    blocks = -(-batches // at_once)
    total = jax.lax.fori_loop(0, blocks, lambda i, t: add(t, way(of_block)(params, i)), blank)
    if (last_loss := objective.last_loss) is None:
        return total
    last_rows, share = jax.tree.map(lambda a: a[batches * size :], rows), count % size / count
    return add(total, way(lambda p: _times(measure(last_loss, p, last_rows), share))(params))


def _times(tree: Any, share: float) -> Any:
    return jax.tree.map(lambda value: value * share, tree)
