"""Box bounds on the parameters."""

import itertools
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.core.layout import Layout
from gdlab.errors import InputError, unknown_name
from gdlab.optimizers.vectors import Tree, to_vector

MOST_LABELS = 10_000


class Bounds(NamedTuple):
    """Either two vectors of coordinates, or two lists of leaves. An open end is infinite."""

    low: Any
    high: Any

    @classmethod
    def of(cls, given: Any, layout: Layout) -> Bounds:
        if not (isinstance(given, tuple | list) and len(given) == 2):
            raise InputError("`bounds` is a pair (low, high), each a number, None or like x0.")
        if any(dtype.kind == "c" for dtype in layout.dtypes):
            raise InputError("Complex parameters have no order, so they take no `bounds`.")
        low, high = _coordinates(given[0], layout, -np.inf), _coordinates(given[1], layout, np.inf)
        for place in np.flatnonzero(~(low <= high) | (low == np.inf) | (high == -np.inf)):
            raise InputError(
                f"No value of {layout.label(int(place))} lies between its bounds, "
                f"{low[place]:g} and {high[place]:g}."
            )
        return cls(low, high)

    def nearest(self, params: Tree) -> Tree:
        """The nearest point inside. A leaf that is on a bound has that bound's value exactly."""
        return self._by_leaf(jnp.clip, params)

    def free(self, params: Tree, gradient: Tree) -> Tree:
        """The gradient without the parts that only push against a bound."""

        def free(x: Any, low: Any, high: Any, slope: Any) -> jax.Array:
            return jnp.where(jnp.where(slope > 0, x <= low, x >= high), 0, slope)

        return self._by_leaf(free, params, jax.tree.leaves(gradient))

    def _by_leaf(self, function: Any, params: Tree, *more: list[Any]) -> Tree:
        leaves, structure = jax.tree.flatten(params)
        return jax.tree.unflatten(
            structure, map(function, leaves, self.low, self.high, *more, strict=True)
        )


def by_label(
    ranges: Mapping[str, Any], layout: Layout, label: Callable[[int], str]
) -> tuple[Any, Any]:
    """(low, high), from a pair for each of some coordinates or whole leaves, by their names."""
    places = {
        path: slice(*ends)
        for path, ends in zip(layout.paths, itertools.pairwise(layout.offsets), strict=True)
    }
    places |= {label(j): slice(j, j + 1) for j in range(min(layout.size, MOST_LABELS))}
    table = np.outer([-np.inf, np.inf], np.ones(layout.size))
    for name, pair in ranges.items():
        if name not in places:
            raise unknown_name("parameter", name, places)
        if not (isinstance(pair, tuple | list) and len(pair) == 2) or not all(
            isinstance(end, Real | None) for end in pair
        ):
            raise InputError(f"The bounds of {name} are a pair of numbers, as in (0, None).")
        for row, end in zip(table, pair, strict=True):
            row[places[name]] = row[places[name]] if end is None else end
    wide = layout.cast(np.float64)
    return wide.merge(wide.split(table[0]), fixed=False), wide.merge(
        wide.split(table[1]), fixed=False
    )


def _coordinates(bound: Any, layout: Layout, open_end: float) -> np.ndarray:
    """A number stands for all the parameters below its place in the tree."""

    def is_numbers(node: Any) -> bool:
        is_list = isinstance(node, list | tuple) and bool(node) and all(map(is_numbers, node))
        return node is None or np.isscalar(node) or hasattr(node, "dtype") or is_list

    def spread(value: Any, params: Any) -> Any:
        is_by_name = isinstance(value, Mapping) and isinstance(params, dict | frozendict)
        if is_by_name and value.keys() <= params.keys():
            return jax.tree.map_with_path(
                lambda path, child: spread(value.get(path[0].key), child),
                params,
                is_leaf=lambda node: node is not params,
            )
        if isinstance(params, np.ndarray | np.generic) and is_numbers(value):
            numbers = np.array(value, object)
            numbers[np.equal(numbers, None)] = open_end  # type: ignore[call-overload]
            return np.broadcast_to(numbers.astype(float), params.shape)
        if params is None or value is None or np.isscalar(value) or getattr(value, "ndim", 1) == 0:
            return jax.tree.map(lambda leaf: spread(value, leaf), params)
        return jax.tree.map(
            lambda child, part: spread(part, child),
            params,
            value,
            is_leaf=lambda n: n is not params,
        )

    like = layout.merge(layout.split(np.zeros(layout.size)), fixed=False)
    try:
        return to_vector(spread(bound, like), float)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"Each of `bounds` is a number, None, or has the form of x0; got {bound!r:.60}."
        ) from error
