"""Pytrees without their classes."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from gdlab.core.layout import Layout
from gdlab.optimizers.vectors import to_leaves
from gdlab.saving.archive import NARROW_TYPES, Document


def described(layout: Layout) -> Document:
    """The trained leaves, and a tree in which each of them stands as `{"trained": position}`."""
    leaves = [np.broadcast_to(np.zeros((), a.dtype), a.shape) for a in layout.leaf_shapes()]
    marks = {id(leaf): {"trained": position} for position, leaf in enumerate(leaves)}
    return {"leaves": leaves_of(layout), "tree": plain(layout.merge(leaves), marks)}


def leaves_of(layout: Layout) -> list[Document]:
    named = zip(layout.paths, layout.shapes, layout.dtypes, strict=True)
    return [
        {"name": name, "shape": list(shape), "dtype": dtype.name} for name, shape, dtype in named
    ]


def parameters(description: Document, coordinates: np.ndarray) -> Any:
    """The tree at these coordinates. Their leading axes, for runs or steps, are kept."""
    shapes = [tuple(leaf["shape"]) for leaf in description["leaves"]]
    dtypes = [NARROW_TYPES.get(leaf["dtype"], leaf["dtype"]) for leaf in description["leaves"]]
    return _filled(description["tree"], to_leaves(coordinates.copy(), shapes, dtypes))


def plain(node: Any, marks: dict[int, Any] | None = None) -> Any:
    """In dicts, lists and tuples. Any other container, such as a module, becomes a dict."""
    if marks and id(node) in marks:
        return marks[id(node)]
    if node is None or jax.tree_util.all_leaves([node]):
        return _leaf(node)
    children = jax.tree.leaves_with_path(node, is_leaf=lambda child: child is not node)
    if type(node) in (list, tuple):
        return type(node)(plain(child, marks) for _, child in children)
    return {_name(path[0]): plain(child, marks) for path, child in children}


def _name(key: Any) -> Any:
    is_own = isinstance(getattr(key, "key", None), str | int)
    return key.key if is_own else jax.tree_util.keystr((key,), simple=True)


def _leaf(leaf: Any) -> Any:
    if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        leaf = jax.random.key_data(leaf)
    return np.asarray(leaf) if hasattr(leaf, "shape") else leaf


def _filled(node: Any, leaves: Sequence[Any]) -> Any:
    if isinstance(node, list | tuple):
        return type(node)(_filled(child, leaves) for child in node)
    if not isinstance(node, dict):
        return node
    if node.keys() == {"trained"} and isinstance(node["trained"], int):
        return leaves[node["trained"]]
    return {name: _filled(child, leaves) for name, child in node.items()}
