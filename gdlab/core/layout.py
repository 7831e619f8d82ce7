"""Which leaves of a user's parameters are trained, in which types, and at which coordinates."""

import functools
import itertools
from numbers import Complex
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.core import nnx
from gdlab.errors import InputError
from gdlab.optimizers.vectors import Tree, numbers_in, to_leaves, to_vector


@jax.tree_util.register_static
class Layout:
    """The floating-point and complex leaves are trained. Every other leaf stays fixed.

    Steps are taken on the leaves. Curvature, tables and figures need coordinates, so a point is
    also a vector of `size` real numbers of type `dtype`, which holds every leaf exactly.
    """

    def __init__(self, parameters: Any) -> None:
        arrays = [leaf for leaf in jax.tree.leaves(parameters) if _is_array(leaf, jnp.inexact)]
        is_narrow = arrays and all(jnp.finfo(leaf.dtype).bits <= 32 for leaf in arrays)
        self.dtype = np.dtype(np.float32 if is_narrow else np.float64)
        self.treedef: Any
        with_paths, self.treedef = jax.tree.flatten_with_path(_with_arrays(parameters, self.dtype))
        self._key_paths, leaves = [path for path, _ in with_paths], [a for _, a in with_paths]
        self.moving = [i for i, leaf in enumerate(leaves) if _is_array(leaf, jnp.inexact)] or [
            i for i, leaf in enumerate(leaves) if _is_number(leaf) or _is_array(leaf, jnp.integer)
        ]
        self.shapes = [np.shape(leaves[i]) for i in self.moving]
        self.dtypes = [
            leaves[i].dtype if _is_array(leaves[i], jnp.inexact) else self.dtype
            for i in self.moving
        ]
        self.offsets = [
            0,
            *itertools.accumulate(map(numbers_in, self.shapes, self.dtypes, strict=True)),
        ]
        self.size = self.offsets[-1]
        # A module's code may need JAX's arrays, where NumPy's serve any plain container.
        self.is_module = any(
            isinstance(leaves[i], jax.Array)
            and jax.tree_util.GetAttrKey in map(type, self._key_paths[i])
            for i in self.moving
        )
        if not self.size:
            raise InputError(f"The start holds no numbers to optimise: {parameters!r:.60}")
        moving = set(self.moving)
        self.fixed = [
            None if i in moving else leaf.copy() if isinstance(leaf, np.ndarray) else leaf
            for i, leaf in enumerate(leaves)
        ]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash((self.size, len(self.moving), self.dtype))

    def __getstate__(self) -> dict[str, Any]:
        """A tree's structure may hold a library's markers, which only a whole tree restores."""
        return vars(self) | {"treedef": self.treedef.unflatten(range(len(self.fixed)))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, treedef=jax.tree.structure(state["treedef"]))

    def _key(self) -> Any:
        return self.treedef, self.moving, self.shapes, self.dtypes, self.dtype

    @functools.cached_property
    def paths(self) -> list[str]:
        """The name of each trained leaf, such as `layers/0/bias`."""
        paths = (self._key_paths[i] for i in self.moving)
        return [jax.tree_util.keystr(path, simple=True, separator="/") or "x" for path in paths]

    @property
    def precision(self) -> str:
        return ", ".join(sorted({dtype.name for dtype in self.dtypes}))

    @property
    def bits(self) -> list[int]:
        """The widths of the leaves' real numbers, rising."""
        return sorted(jnp.finfo(dtype).bits for dtype in set(self.dtypes))

    def cast(self, dtype: Any) -> Self:
        """With every leaf in this precision."""
        cast = self.with_coordinates(dtype)
        wider = np.promote_types(dtype, np.complex64)
        cast.dtypes = [wider if own.kind == "c" else cast.dtype for own in self.dtypes]
        return cast

    def with_coordinates(self, dtype: Any) -> Self:
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), dtype=np.dtype(dtype))
        return changed

    def flatten(self, parameters: Any) -> Any:
        """The vector for parameters of this layout; a plain list of all the numbers will do."""
        parameters = nnx.split(parameters)[0] if nnx.holds_modules(parameters) else parameters
        leaves, treedef = jax.tree.flatten(_with_arrays(parameters, np.dtype(float)))
        if len(leaves) == len(self.fixed):
            if self.treedef != treedef and isinstance(parameters, dict | frozendict):
                raise InputError(f"A start must have the entries {', '.join(self.paths)}.")
            leaves = [leaves[i] for i in self.moving]
        if not all(_is_number(leaf) or _is_array(leaf, jnp.number) for leaf in leaves):
            raise InputError(f"A start must hold numbers, not {parameters!r:.60}.")
        if not any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            leaves = [np.asarray(leaf) for leaf in leaves]
        if [np.shape(leaf) for leaf in leaves] == self.shapes:
            # A real number suits a complex leaf.
            pairs = zip(leaves, self.dtypes, strict=True)
            leaves = [leaf + 0j if dtype.kind == "c" else leaf for leaf, dtype in pairs]
        vector = to_vector(leaves, float)
        if len(vector) != self.size:
            raise InputError(f"A start has {len(vector)} numbers, but the problem has {self.size}.")
        return vector

    def split(self, vector: Any) -> list[Any]:
        """The trained leaves. Leading axes of `vector`, for runs or steps, are kept."""
        return to_leaves(vector, self.shapes, self.dtypes)

    def merge(self, trained: Tree, fixed: bool = True) -> Any:
        """The parameters with these trained leaves; with `fixed=False`, None for the rest."""
        leaves = list(self.fixed) if fixed else [None] * len(self.fixed)
        for index, leaf in zip(self.moving, jax.tree.leaves(trained), strict=True):
            leaves[index] = leaf
        return self.treedef.unflatten(leaves)

    def unflatten(self, vector: Any) -> Any:
        return self.merge(self.split(vector))

    def rounded(self, points: np.ndarray) -> np.ndarray:
        """A copy of some rows of coordinates in `dtype`, as their leaves' own types hold them."""
        points = points.astype(self.dtype)
        for dtype, (first, end) in zip(self.dtypes, itertools.pairwise(self.offsets), strict=True):
            if (own := jnp.finfo(dtype).dtype) != self.dtype:
                points[:, first:end] = points[:, first:end].astype(own)
        return points

    def leaf_shapes(self) -> list[jax.ShapeDtypeStruct]:
        return list(map(jax.ShapeDtypeStruct, self.shapes, self.dtypes, strict=True))

    def label(self, position: int) -> str:
        """The name of one coordinate, such as `layers/0/bias[3]`."""
        leaf = int(np.searchsorted(self.offsets, position, side="right")) - 1
        place, part = position - self.offsets[leaf], ""
        if self.dtypes[leaf].kind == "c":
            place, part = place // 2, (".real", ".imag")[place % 2]
        index = np.unravel_index(place, self.shapes[leaf])
        return self.paths[leaf] + (f"[{', '.join(map(str, index))}]" if index else "") + part


def _is_number(value: Any) -> bool:
    return isinstance(value, Complex) and not isinstance(value, bool)


def _is_array(value: Any, kind: Any) -> bool:
    is_array = isinstance(value, np.ndarray | np.generic | jax.Array)
    return is_array and jnp.issubdtype(value.dtype, kind)


def _is_number_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(
        _is_number(item) or _is_number_list(item) for item in value
    )  # fmt: skip


def _with_arrays(tree: Any, dtype: np.dtype) -> Any:
    """Plain numbers in plain containers as arrays of `dtype`. In a module, they are settings."""
    if isinstance(tree, np.inexact):
        return tree
    if _is_number(tree) or _is_number_list(tree) or type(tree).__name__ == "Series":
        try:
            return np.array(tree, np.promote_types(dtype, "F") if np.iscomplexobj(tree) else dtype)
        except ValueError:
            return [_with_arrays(item, dtype) for item in tree]
    if isinstance(tree, dict | frozendict | list | tuple):
        children = functools.partial(_with_arrays, dtype=dtype)
        return jax.tree.map(children, tree, is_leaf=lambda node: node is not tree)
    return tree
