"""A loss as a list of nodes, one for each value that it computes, each with its line of code."""

import dataclasses
import itertools
import os
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from gdlab.tracing.graphs import LIBRARY_FOLDERS

CALLS = ("jit", "pjit", "closed_call", "remat2", "checkpoint")
CLOSED_OVER = -1
MATRIX_PRODUCTS = frozenset({"dot_general", "conv_general_dilated"})
NOT_THE_USERS = (*LIBRARY_FOLDERS, *map(sysconfig.get_path, ("stdlib", "purelib")), "<")


@dataclasses.dataclass(eq=False, repr=False)
class Node:
    """Inside a `scan`, a node holds the values of every pass, along a first axis."""

    operation: str  # JAX's primitive, or "leaf", "data" or "constant".
    shape: tuple[int, ...]  # Of one pass.
    dtype: Any
    inputs: list[Node] = dataclasses.field(default_factory=list)
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    place: str = ""  # Such as "model.py:12".
    inside: frozenset[str] = frozenset()  # With the operations of a function that stays closed.
    passes: tuple[int, ...] = ()
    leaves: frozenset[int] = frozenset()  # The trained leaves that it depends on.
    arrays: frozenset[int] = frozenset()  # And the arrays of the data.
    has_gradient: bool = False
    users: list[Node] = dataclasses.field(default_factory=list)

    @property
    def at(self) -> str:
        return f" at {self.place}" if self.place else ""

    @property
    def weights(self) -> frozenset[int]:
        """The leaves that meet the data here."""
        alone = (node.leaves for node in self.inputs if self.arrays and not node.arrays)
        return frozenset().union(*alone)


class Anatomy:
    """The nodes that the loss depends on, in order, after those of the leaves and the data.

    The jaxpr takes the leaves, then the arrays of the data, then anything else.
    """

    def __init__(self, jaxpr: Any, leaves: int, arrays: int) -> None:
        self.jaxpr = jaxpr
        self.computed: list[Node] = []  # In the order of `evaluate`.
        given = [_constant(var) for var in jaxpr.invars]
        self.leaves, self.arrays = given[:leaves], given[leaves : leaves + arrays]
        for i, node in enumerate(self.leaves):
            node.operation, node.leaves, node.has_gradient = "leaf", frozenset([i]), True
        for i, node in enumerate(self.arrays):
            node.operation, node.arrays = "data", frozenset([i])
        constants = [_constant(var) for var in jaxpr.constvars]
        for node in () if arrays else constants:  # A loss without rows may close over its data.
            node.arrays = frozenset([CLOSED_OVER])
        (self.loss,) = self._read(jaxpr, given, "", (), constants)
        self._spread_dependence()
        used = set(upstream([self.loss]))
        self.nodes = [node for node in [*given, *self.computed] if node in used]
        for node in self.nodes:
            for source in node.inputs:
                source.users.append(node)
        self.joins = [node for node in self.nodes if node.weights]
        self.layers = [node for node in self.joins if node.inside & MATRIX_PRODUCTS]
        hidden = set(upstream(source for layer in self.layers for source in layer.inputs))
        self.outputs = [layer for layer in self.layers if layer not in hidden] or self._predictor()
        after = set(downstream(self.outputs))
        self.head = [node for node in self.nodes if node in after]  # From the last layer on.

    @property
    def inputs(self) -> list[int]:
        """The arrays of the data that the layers read."""
        return sorted(frozenset().union(*(node.arrays for node in self.outputs)) - {CLOSED_OVER})

    @property
    def targets(self) -> list[int]:
        """The other arrays that the loss reads."""
        return sorted(self.loss.arrays - {*self.inputs, CLOSED_OVER})

    @property
    def is_network(self) -> bool:
        return len(self.layers) > len(self.outputs)

    def _predictor(self) -> list[Node]:
        """Without layers, the outputs are where all the weights have met, and no target yet."""
        weights = frozenset().union(*(node.weights for node in self.joins))
        met = (node for node in self.nodes if node.arrays and node.leaves >= weights)
        return [
            node for node in itertools.islice(met, 1) if weights and node.arrays < self.loss.arrays
        ]

    def _read(
        self, jaxpr: Any, given: list[Node], place: str, passes: Any, constants: Any = None
    ) -> list[Node]:
        known = dict(
            zip(jaxpr.constvars, constants or map(_constant, jaxpr.constvars), strict=True)
        )
        known.update(zip(jaxpr.invars, given, strict=True))

        def node_of(var: Any) -> Node:
            return _constant(var) if isinstance(var, Literal) else known[var]

        # JAX keeps a library's traces, with the lines of whoever called it first.
        is_the_users = not (place and _is_from_library(jaxpr))
        for equation in jaxpr.eqns:
            here = (is_the_users and _place(equation)) or place
            inputs, name = list(map(node_of, equation.invars)), equation.primitive.name
            if name in CALLS:
                made = self._read(_body(equation)[0], inputs, here, passes)
            elif name == "scan":
                made = self._read_scan(equation, inputs, here, passes)
            else:
                inside = _operations(equation)
                made = [
                    Node(name, *_form(var), inputs, equation.params, here, inside, passes)
                    for var in equation.outvars
                ]
                self.computed += made
            known.update(zip(equation.outvars, made, strict=True))
        return list(map(node_of, jaxpr.outvars))

    def _read_scan(self, equation: Any, inputs: list[Node], place: str, passes: Any) -> list[Node]:
        def links(variables: Any, sources: list[Node], passes: Any) -> list[Node]:
            pairs = zip(variables, sources, strict=True)
            return [Node("scan", *_form(v), [s], place=place, passes=passes) for v, s in pairs]

        body, (fixed, carried) = _body(equation)[0], _scan_counts(equation)
        inner = (*passes, equation.params["length"])
        entering = links(body.invars[fixed:], inputs[fixed:], inner)
        self.computed += entering
        results = self._read(body, inputs[:fixed] + entering, place, inner)
        for node, result in zip(entering[:carried], results, strict=False):
            node.inputs.append(result)
        leaving = links(equation.outvars, results, passes)
        self.computed += leaving
        return leaving

    def _spread_dependence(self) -> None:
        is_settled = False
        while not is_settled:  # What a loop carries comes round again.
            is_settled = True
            for node in self.computed:
                before = node.leaves, node.arrays, node.has_gradient
                node.leaves = node.leaves.union(*(source.leaves for source in node.inputs))
                node.arrays = node.arrays.union(*(source.arrays for source in node.inputs))
                node.has_gradient = (
                    any(source.has_gradient for source in node.inputs)
                    and jnp.issubdtype(node.dtype, jnp.inexact)
                    and node.operation != "stop_gradient"
                )
                is_settled &= before == (node.leaves, node.arrays, node.has_gradient)


def upstream(nodes: Iterable[Node]) -> Iterator[Node]:
    """These nodes and all that they come from, the nearest first."""
    return _reach(nodes, lambda node: node.inputs)


def downstream(nodes: Iterable[Node]) -> Iterator[Node]:
    return _reach(nodes, lambda node: node.users)


def evaluate(jaxpr: Any, constants: Any, given: Any, nudges: Sequence[Any]) -> tuple[Any, Any]:
    """The jaxpr's results, and the value of each computed node. Each has its nudge added."""
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *given], strict=True))
    seen: list[Any] = []

    def value_of(var: Any) -> Any:
        return jnp.asarray(var.val, _form(var)[1]) if isinstance(var, Literal) else known[var]

    for equation in jaxpr.eqns:
        name, own = equation.primitive.name, nudges[len(seen) : len(seen) + _count(equation)]
        inputs = list(map(value_of, equation.invars))
        if name in CALLS:
            made, inner = evaluate(*_body(equation), inputs, own)
        elif name == "scan":
            made, inner = _evaluate_scan(equation, inputs, own)
        else:
            variables = list(dict.fromkeys(filter(_is_variable, equation.invars)))
            alone = jaxpr.replace(
                constvars=[], invars=variables, outvars=equation.outvars, eqns=[equation],
                debug_info=jaxpr.debug_info.with_unknown_names(),
            )  # fmt: skip
            made = inner = _nudged(jax.core.eval_jaxpr(alone, [], *map(known.get, variables)), own)
        known.update(zip(equation.outvars, made, strict=True))
        seen += inner
    return list(map(value_of, jaxpr.outvars)), seen


def _evaluate_scan(equation: Any, inputs: list[Any], nudges: Sequence[Any]) -> tuple[Any, Any]:
    fixed, carried = _scan_counts(equation)
    first, last = len(inputs) - fixed, len(nudges) - len(equation.outvars)

    def one_pass(carry: list[Any], each: Any) -> Any:
        slices, own = each
        entering = _nudged([*carry, *slices], own[:first])
        made, seen = evaluate(*_body(equation), inputs[:fixed] + entering, own[first:])
        return made[:carried], (made[carried:], entering + seen)

    carry, (stacked, seen) = jax.lax.scan(
        one_pass,
        inputs[fixed : fixed + carried],
        (inputs[fixed + carried :], nudges[:last]),
        length=equation.params["length"],
        reverse=equation.params["reverse"],
    )
    leaving = _nudged(carry + stacked, nudges[last:])
    return leaving, seen + leaving


def _nudged(values: Sequence[Any], nudges: Sequence[Any]) -> list[Any]:
    return [v if nudge is None else v + nudge for v, nudge in zip(values, nudges, strict=True)]


def _count(equation: Any) -> int:
    """How many nodes it makes."""
    name = equation.primitive.name
    if name not in (*CALLS, "scan"):
        return len(equation.outvars)
    inner = sum(map(_count, _body(equation)[0].eqns))
    if name != "scan":
        return inner
    return len(equation.invars) - _scan_counts(equation)[0] + inner + len(equation.outvars)


def _body(equation: Any) -> tuple[Any, list[Any]]:
    body = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
    return getattr(body, "jaxpr", body), getattr(body, "consts", [])


def _scan_counts(equation: Any) -> tuple[int, int]:
    """How many inputs are fixed, and how many carried. The rest have an axis of passes."""

    def unstacked(outer: Any, inner: Any) -> int:
        return sum(len(_form(a)[0]) == len(_form(b)[0]) for a, b in zip(outer, inner, strict=True))

    body = _body(equation)[0]
    carried = unstacked(equation.outvars, body.outvars)
    return unstacked(equation.invars, body.invars) - carried, carried


def _reach(nodes: Iterable[Node], neighbours: Callable[[Node], list[Node]]) -> Iterator[Node]:
    queue = list(dict.fromkeys(nodes))
    found = set(queue)
    for node in queue:
        yield node
        new = [other for other in dict.fromkeys(neighbours(node)) if other not in found]
        found.update(new)
        queue += new


def _is_variable(var: Any) -> bool:
    return not isinstance(var, Literal)


def _form(var: Any) -> tuple[tuple[int, ...], Any]:
    return getattr(var.aval, "shape", ()), getattr(var.aval, "dtype", np.dtype(bool))


def _constant(var: Any) -> Node:
    return Node("constant", *_form(var))


def _operations(equation: Any) -> frozenset[str]:
    inner = (each for jaxpr in jaxprs_in_params(equation.params) for each in jaxpr.eqns)
    return frozenset([equation.primitive.name]).union(*map(_operations, inner))


def _is_from_library(jaxpr: Any) -> bool:
    return (jaxpr.debug_info.func_filename or "<").startswith(NOT_THE_USERS[:-1])


def _place(equation: Any) -> str:
    """The line of the user's own code that the equation came from."""
    for frame in getattr(equation.source_info.traceback, "frames", ()):
        if not frame.file_name.startswith(NOT_THE_USERS):
            return f"{os.path.basename(frame.file_name)}:{frame.line_num}"
        if frame.function_name.endswith("Convention.call"):  # Beyond this are gdlab's callers.
            break
    return ""
