"""A tree of arrays seen as one vector of real numbers, and its length.

A complex number counts as two: its real part, then its imaginary part.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Tree = Any  # Any pytree of arrays.


def to_vector(tree: Tree, dtype: Any = None) -> Any:
    """NumPy's arrays give one of NumPy's, and JAX's one of JAX's."""
    leaves = jax.tree.leaves(tree)
    xp = jnp if any(isinstance(leaf, jax.Array) for leaf in leaves) else np
    pieces = [
        xp.stack([leaf.real, leaf.imag], axis=-1) if xp.iscomplexobj(leaf) else leaf
        for leaf in leaves
    ]
    return xp.concatenate([xp.asarray(piece, dtype).ravel() for piece in pieces])


def to_leaves(vector: Any, shapes: Sequence[tuple[int, ...]], dtypes: Sequence[Any]) -> list[Any]:
    """The leaves in a vector. Its leading axes, for runs or steps, are kept."""
    is_jax = isinstance(vector, jax.Array)
    ends = list(itertools.accumulate(map(numbers_in, shapes, dtypes, strict=True)))
    pieces = (jnp if is_jax else np).split(vector, ends[:-1], -1) if ends[1:] else [vector]
    leaves = []
    for piece, shape, dtype in zip(pieces, shapes, dtypes, strict=True):
        if np.dtype(dtype).kind == "c":
            piece = piece[..., ::2] + 1j * piece[..., 1::2]
        leaf = piece.reshape(vector.shape[:-1] + shape)
        dtype = jax.dtypes.canonicalize_dtype(dtype) if is_jax else dtype
        leaves.append(leaf.astype(dtype) if is_jax else leaf.astype(dtype, copy=False)[()])
    return leaves


def to_tree(vector: Any, like: Tree) -> Tree:
    leaves, structure = jax.tree.flatten(like)
    shapes, dtypes = [leaf.shape for leaf in leaves], [leaf.dtype for leaf in leaves]
    return jax.tree.unflatten(structure, to_leaves(vector, shapes, dtypes))


def numbers_in(shape: tuple[int, ...], dtype: Any) -> int:
    return math.prod(shape) * (2 if np.dtype(dtype).kind == "c" else 1)


def squared(values: Any) -> Any:
    """|z|², which for real numbers is their square."""
    return (values * values.conj()).real


def length(tree: Tree) -> jax.Array:
    """The Euclidean length, also where the squares would overflow."""
    sizes = [jnp.abs(leaf).astype(float).ravel() for leaf in jax.tree.leaves(tree)]
    largest = jnp.stack([size.max(initial=0) for size in sizes]).max()
    unit = jax.lax.stop_gradient(jnp.where(largest > 0, largest, 1))
    return unit * root(sum(jnp.sum((size / unit) ** 2) for size in sizes))


@jax.custom_jvp
def root(square: Any) -> jax.Array:
    """A square root whose slope at 0 is 0, so that a dead unit cannot spoil a run's gradient."""
    return jnp.sqrt(square)


root.defjvps(lambda change, value, _: change / jnp.where(value > 0, 2 * value, jnp.inf))
