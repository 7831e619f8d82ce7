"""A formula as a function of one vector, with terms of one form worked out together.

XLA takes many seconds to compile the gradient of 400 separate terms, and no time for one term on
vectors of 400.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np

from gdlab.problems.arithmetic import Call, Chain, Node, Number, Variable, evaluate

IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
FEWEST_ALIKE = 12  # Fewer compile quickly as they are, and run faster.


class Vectorised:
    """`Vectorised(tree, names)(x)` is the tree's value where the named variables are `x`."""

    def __init__(self, tree: Node, names: list[str]) -> None:
        self._index = {name: index for index, name in enumerate(names)}
        self._places: dict[str, int | slice | np.ndarray] = {}  # In x, for each name in the tree.
        self._numbers: dict[str, np.ndarray] = {}
        self._tree = self._grouped(tree)

    def __call__(self, x: jax.Array) -> Any:
        variables = {name: x.at[place].get(**IN_BOUNDS) for name, place in self._places.items()}
        numbers = {name: values.astype(x.dtype) for name, values in self._numbers.items()}
        return evaluate(self._tree, variables | numbers)

    def _grouped(self, node: Node) -> Node:
        match node:
            case Variable(name):
                index = self._index[name]
                self._places[f"x[{index}]"] = index
                return Variable(f"x[{index}]")
            case Call(function, arguments):
                return Call(function, tuple(map(self._grouped, arguments)))
            case Chain(first, rest):
                is_sum = rest[0][0] in "+-"
                terms = self._terms([("+" if is_sum else "*", first), *rest], is_sum)
                return Chain(terms[0][1], tuple(terms[1:]))
        return node

    def _terms(self, terms: list[tuple[str, Node]], is_sum: bool) -> list[tuple[str, Node]]:
        """In their order, but for each group of one form, which stands where its first did."""
        kinds = [(symbol, _form(term)) for symbol, term in terms]
        alike = defaultdict(list)
        for kind, (_, term) in zip(kinds, terms, strict=True):
            alike[kind].append(term)
        groups = {kind for kind, each in alike.items() if len(set(each)) >= FEWEST_ALIKE}
        joined: list[tuple[str, Node]] = []
        for kind, (symbol, term) in zip(kinds, terms, strict=True):
            if kind not in groups:
                joined.append((symbol, self._grouped(term)))
            elif group := alike.pop(kind, None):
                joined.append((symbol, Call("sum" if is_sum else "prod", (self._merged(group),))))
        return joined

    def _merged(self, nodes: Sequence[Any]) -> Node:
        """One node whose value is a vector of theirs, or a number where they are all the same."""
        first, name = nodes[0], f"vector {len(self._places) + len(self._numbers)}"
        if len(set(nodes)) == 1:
            return self._grouped(first)
        match first:
            case Call(function, _):
                arguments = zip(*(node.arguments for node in nodes), strict=True)
                return Call(function, tuple(map(self._merged, arguments)))
            case Chain(_, rest):
                parts = ([node.first, *(part for _, part in node.rest)] for node in nodes)
                start, *others = map(self._merged, zip(*parts, strict=True))
                symbols = [symbol for symbol, _ in rest]
                return Chain(start, tuple(zip(symbols, others, strict=True)))
            case Number():
                self._numbers[name] = np.array([node.value for node in nodes])
            case Variable():
                self._places[name] = _as_slice([self._index[node.name] for node in nodes])
        return Variable(name)


def _form(node: Node) -> Hashable:
    """All of a node but its numbers and names. An exponent counts, since whole ones are exact."""
    match node:
        case Call("^", (base, Number() as power)):
            return "^", _form(base), power
        case Call(function, arguments):
            return function, *map(_form, arguments)
        case Chain(first, rest):
            return _form(first), *((symbol, _form(part)) for symbol, part in rest)
    return type(node).__name__


def _as_slice(indices: list[int]) -> slice | np.ndarray:
    """A slice where there is one: its gradient is far cheaper than that of a list of places."""
    stride = indices[1] - indices[0]
    is_regular = stride > 0 and (np.diff(indices) == stride).all()
    return slice(indices[0], indices[-1] + 1, stride) if is_regular else np.array(indices)
