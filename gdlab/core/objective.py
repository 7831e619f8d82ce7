"""A problem as it stands now, traced in one precision, ready to be a jitted function's argument."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.core.problem import Problem, Rows
from gdlab.core.tracing import Traced, recipe_of, shapes_of, trace
from gdlab.memo import once

BLOCK_FOOTPRINT = 2**18  # Numbers computed for one block of rows: about the size of a cache.
BLOCKED_FROM = {True: 2**22, False: 2**26}  # By whether the loss is one of gdlab's own.


def precision(dtype: Any) -> Any:
    """The context in which JAX computes in `dtype`. It holds for this thread alone."""
    return jax.enable_x64(np.dtype(dtype) == np.float64)


def cast(rows: Rows, dtype: Any) -> Rows:
    def convert(array: np.ndarray) -> np.ndarray:
        is_float = jnp.issubdtype(array.dtype, jnp.floating)
        target = dtype if is_float else jax.dtypes.canonicalize_dtype(array.dtype)
        # A view is a new object, for which JAX has cached no conversion.
        return array.astype(target, copy=False).view()

    return jax.tree.map(convert, rows)


def trace_loss(problem: Problem, rows: Rows, dtype: Any, count: int, noisy: bool) -> Traced:
    """The loss on `count` such rows, as `f(x, rows)` or, if noisy, `f(x, rows, key)`."""
    x = jax.ShapeDtypeStruct((problem.layout.size,), dtype)
    batch = jax.tree.map(lambda a: jax.ShapeDtypeStruct((count, *a.shape[1:]), a.dtype), rows)
    key = [shapes_of(jax.random.key(0))] if noisy else []
    make = functools.partial(trace, problem.evaluate, x, batch, *key)
    if recipe := recipe_of(problem.loss):
        return once((recipe, problem.layout.key, x, *jax.tree.leaves(batch), noisy), make)
    return make()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Objective:
    """The loss over all of some rows, with nothing random: `objective(x)`."""

    loss: Traced
    rows: Rows

    @classmethod
    def of(cls, problem: Problem, rows: Rows, dtype: Any, is_mean: bool = False) -> "Objective":
        """`is_mean` says that the user relies on the loss being a mean, by using minibatches."""
        with precision(dtype):
            rows = cast(rows, dtype)
            count = len(jax.tree.leaves(rows)[0]) if rows else 0
            loss = trace_loss(problem, rows, dtype, count, noisy=False)
            footprint = loss.graph.footprint
            if (problem.rowwise or is_mean) and footprint > BLOCKED_FROM[problem.rowwise]:
                block = max(256, count * BLOCK_FOOTPRINT // footprint)
                if count > 2 * block:
                    x = jax.ShapeDtypeStruct((problem.layout.size,), dtype)
                    in_blocks = functools.partial(_mean_in_blocks, problem, count, block)
                    loss = trace(in_blocks, x, shapes_of(rows))
            return cls(loss, rows)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.loss(x, self.rows)

    @property
    def footprint(self) -> int:
        return self.loss.graph.footprint

    @property
    def numbers_read(self) -> int:
        """Its rows, and the arrays that the loss closes over."""
        return sum(array.size for array in jax.tree.leaves(self))

    @property
    def work(self) -> int:
        """The numbers that one evaluation computes or reads."""
        return self.loss.graph.work + self.numbers_read


def _mean_in_blocks(problem: Problem, count: int, block: int, x: Any, rows: Rows) -> jax.Array:
    """The mean over many rows, with the memory of one block, in the gradient too."""
    whole_blocks, rest = divmod(count, block)

    def mean(function: Any, x: Any, rows: Rows) -> Any:
        def part(first: Any, size: int) -> Any:
            some = jax.tree.map(lambda a: jax.lax.dynamic_slice_in_dim(a, first, size), rows)
            return jax.tree.map(lambda value: value * (size / count), function(x, some))

        def add_block(index: Any, total: Any) -> Any:
            return jax.tree.map(jnp.add, total, part(rest + index * block, block))

        first_size = rest or block
        return jax.lax.fori_loop(0 if rest else 1, whole_blocks, add_block, part(0, first_size))

    @jax.custom_jvp
    def loss(x: Any, rows: Rows) -> jax.Array:
        return mean(problem.evaluate, x, rows)

    @loss.defjvp
    def _(primals: Any, tangents: Any) -> Any:
        value, gradient = mean(jax.value_and_grad(problem.evaluate), *primals)
        return value, gradient @ tangents[0]

    return loss(x, rows)
