"""The map between a user's parameters, any pytree, and the flat vector that the engine moves."""

import itertools
import math
from collections.abc import Hashable
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.errors import InputError


class Layout:
    """Where each floating-point leaf lies in the vector. Every other leaf stays fixed."""

    def __init__(self, parameters: Any) -> None:
        self.treedef: Any
        with_paths, self.treedef = jax.tree.flatten_with_path(_with_floats(parameters))
        leaves = [leaf for _, leaf in with_paths]
        self.moving = [i for i, leaf in enumerate(leaves) if _is_array(leaf, jnp.floating)] or [
            i for i, leaf in enumerate(leaves) if _is_number(leaf) or _is_array(leaf, jnp.integer)
        ]
        self.shapes = [np.shape(leaves[i]) for i in self.moving]
        self.offsets = [0, *itertools.accumulate(map(math.prod, self.shapes))]
        self.size = self.offsets[-1]
        if not self.size:
            raise InputError(f"The start holds no numbers to optimise: {parameters!r:.60}")
        self.paths = [
            jax.tree_util.keystr(with_paths[i][0], simple=True, separator="/") or "x"
            for i in self.moving
        ]
        narrow = all(
            _is_array(leaves[i], jnp.floating) and leaves[i].itemsize <= 4 for i in self.moving
        )
        self.dtype = np.dtype(np.float32 if narrow else np.float64)
        moving = set(self.moving)
        self.fixed = [None if i in moving else leaf for i, leaf in enumerate(leaves)]

    @property
    def key(self) -> Hashable:
        return self.treedef, tuple(self.moving), tuple(self.shapes)

    def flatten(self, parameters: Any, xp: Any = np) -> Any:
        """The vector for parameters of this layout; a plain list of all the numbers will do."""
        leaves, treedef = jax.tree.flatten(_with_floats(parameters))
        if len(leaves) == len(self.fixed):
            if self.treedef != treedef and isinstance(parameters, dict):
                raise InputError(f"A start must have the entries {', '.join(self.paths)}.")
            leaves = [leaves[i] for i in self.moving]
        if not all(_is_number(leaf) or _is_array(leaf, jnp.number) for leaf in leaves):
            raise InputError(f"A start must hold numbers, not {parameters!r:.60}.")
        size = sum(np.size(leaf) for leaf in leaves)
        if size != self.size:
            raise InputError(f"A start has {size} numbers, but the problem has {self.size}.")
        return xp.concatenate([xp.ravel(leaf) for leaf in leaves])

    def split(self, vector: Any) -> list[Any]:
        """The moving leaves. Leading axes of `vector`, for runs or steps, are kept."""
        if len(self.shapes) == 1:
            pieces = [vector]
        else:
            split = np.split if isinstance(vector, np.ndarray) else jnp.split
            pieces = split(vector, self.offsets[1:-1], axis=-1)
        leaves = [
            piece.reshape(vector.shape[:-1] + shape)
            for piece, shape in zip(pieces, self.shapes, strict=True)
        ]
        return [leaf[()] if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]

    def unflatten(self, vector: Any, fixed: bool = True) -> Any:
        """The parameters; with `fixed=False`, None stands in for the leaves that do not move."""
        leaves = list(self.fixed) if fixed else [None] * len(self.fixed)
        for index, leaf in zip(self.moving, self.split(vector), strict=True):
            leaves[index] = leaf
        return self.treedef.unflatten(leaves)

    def label(self, position: int) -> str:
        """The name of one number of the vector, such as `layers/0/bias[3]`."""
        leaf = int(np.searchsorted(self.offsets, position, side="right")) - 1
        index = np.unravel_index(position - self.offsets[leaf], self.shapes[leaf])
        return self.paths[leaf] + (f"[{', '.join(map(str, index))}]" if index else "")


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _is_array(value: Any, kind: Any) -> bool:
    is_array = isinstance(value, np.ndarray | np.generic | jax.Array)
    return is_array and jnp.issubdtype(value.dtype, kind)


def _is_number_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(
        _is_number(item) or _is_number_list(item) for item in value
    )  # fmt: skip


def _with_floats(tree: Any) -> Any:
    """Plain numbers in plain containers as arrays. In a module, they are its settings."""
    if isinstance(tree, np.floating):
        return tree
    if _is_number(tree) or _is_number_list(tree) or type(tree).__name__ == "Series":
        try:
            return np.array(tree, dtype=np.float64)
        except ValueError:
            return [_with_floats(item) for item in tree]
    if isinstance(tree, dict | list | tuple):
        return jax.tree.map(_with_floats, tree, is_leaf=lambda node: node is not tree)
    return tree
