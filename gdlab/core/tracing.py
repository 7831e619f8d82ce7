"""Functions as they are now: traced afresh on each call, compiled once for each distinct trace.

A cache keyed on the function object would miss for a fresh lambda, and would go stale when a
global changes. So the key is the traced computation, and the arrays that it closes over are
passed as arguments.
"""

import functools
import os
import sys
import types
import weakref
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxprs_in_params

GRAPHS_KEPT = 256
# Derivative rules in these packages read no globals of the user's.
LIBRARY_FOLDERS = (os.path.dirname(jax.__file__), os.path.dirname(os.path.dirname(__file__)))

# Not an attribute of the function, which a user's wrapper would copy.
_recipes: weakref.WeakKeyDictionary[Any, Hashable] = weakref.WeakKeyDictionary()


class Graph:
    """A computation without its constants. Equal computations share one `Graph`."""

    jaxpr: Any = None

    def equations(self) -> Iterator[Any]:
        pending = [self.jaxpr.jaxpr]
        while pending:
            for equation in pending.pop().eqns:
                yield equation
                pending.extend(jaxprs_in_params(equation.params))

    @functools.cached_property
    def primitives(self) -> frozenset[str]:
        return frozenset(equation.primitive.name for equation in self.equations())

    @functools.cached_property
    def footprint(self) -> int:
        """How many numbers one evaluation computes: the measure of its memory."""
        outputs = (var.aval for equation in self.equations() for var in equation.outvars)
        return 1 + sum(getattr(output, "size", 0) for output in outputs)

    @functools.cached_property
    def work(self) -> int:
        """The measure of its time alone: the footprint, with each pass of a counted loop."""
        return _work(self.jaxpr.jaxpr)

    def reads(self, position: int) -> bool:
        """Whether the argument at this position, counted from the end, is used at all."""
        var, jaxpr = self.jaxpr.jaxpr.invars[position], self.jaxpr.jaxpr
        return any(var is used for equation in jaxpr.eqns for used in equation.invars)


def _work(jaxpr: Any) -> int:
    return 1 + sum(
        sum(getattr(var.aval, "size", 0) for var in equation.outvars)
        + equation.params.get("length", 1) * sum(map(_work, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Traced:
    """A function that can be an argument of a jitted one. It returns its first output."""

    constants: list[Any]
    graph: Graph = field(metadata={"static": True})

    def __call__(self, *arguments: Any) -> jax.Array:
        jaxpr = self.graph.jaxpr
        inputs = jax.tree.leaves((self.constants, arguments))
        return jax.core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, *inputs)[0]


def pure(function: Callable[..., Any], *closed_over: Hashable) -> Callable[..., Any]:
    """Mark a function of gdlab's as fixed by its code and these values, to trace it once."""
    _recipes[function] = function.__code__, closed_over
    return function


def recipe_of(function: Any) -> Hashable | None:
    return _recipes.get(function) if isinstance(function, types.FunctionType) else None


def shapes_of(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), tree)


def trace(function: Callable[..., Any], *shapes: Any) -> Traced:
    """Trace `function` on arguments of these shapes."""
    closed = _fresh_jaxpr(function, shapes)
    reader = _Reader()
    key = reader.structure(closed.jaxpr)
    if reader.has_custom_rules:  # They are opaque, so only the derivative shows what they do.
        key = key, fingerprint(lambda *args: _pull_back(function, *args), *shapes)
    # Plain arrays, so that JAX forgets these conversions: see `_has_stale_constants`.
    constants = [np.asarray(c) if isinstance(c, np.ndarray) else c for c in closed.consts]
    graph = _graph_for(key)
    if graph.jaxpr is None:
        graph.jaxpr = jax.make_jaxpr(functools.partial(jax.core.eval_jaxpr, closed.jaxpr))(
            shapes_of(constants), *jax.tree.leaves(shapes)
        )
    return Traced(constants, graph)


def fingerprint(function: Callable[..., Any], *shapes: Any) -> Hashable:
    """A value that is equal for two functions only if they now compute the same thing."""
    return _Reader().closed(_fresh_jaxpr(function, shapes))


@functools.lru_cache(maxsize=GRAPHS_KEPT)
def _graph_for(key: Hashable) -> Graph:
    return Graph()


def _pull_back(function: Callable[..., Any], first: Any, *rest: Any) -> Any:
    output, pull = jax.vjp(lambda x: function(x, *rest), first)
    return pull(output) if jax.numpy.issubdtype(output.dtype, np.floating) else output


_narrow_by_design: set[int] = set()


def _fresh_jaxpr(function: Callable[..., Any], shapes: tuple[Any, ...]) -> Any:
    def attempt() -> Any:
        return jax.make_jaxpr(lambda *args: function(*args))(*shapes)

    closed = attempt()
    if jax.enable_x64.value and _has_stale_constants(closed.jaxpr, closed.consts):
        suspect = hash(_Reader().closed(closed, values=False))
        if suspect not in _narrow_by_design:
            del closed
            jax.clear_caches()
            closed = attempt()
            if hash(_Reader().closed(closed, values=False)) == suspect:
                _narrow_by_design.add(suspect)
    return closed


def _has_stale_constants(jaxpr: Any, constants: list[Any]) -> bool:
    """Whether JAX may have swapped a 64-bit NumPy array for a 32-bit copy that it cached.

    It does so while any earlier 32-bit trace of that array is alive. The copy is recognised by
    having no owner but JAX's view of it.
    """
    narrow = (c for c in constants if isinstance(c, np.ndarray) and c.dtype.itemsize == 4)
    if any(sys.getrefcount(constant.base) <= 2 for constant in narrow):
        return True
    inner = (value for equation in jaxpr.eqns for value in equation.params.values())
    return any(_has_stale_constants(j.jaxpr, j.consts) for j in inner if isinstance(j, ClosedJaxpr))


class _Reader:
    """Turns a jaxpr into nested tuples, with variables numbered in order of appearance."""

    def __init__(self) -> None:
        self.has_custom_rules = False
        self.with_values = True

    def closed(self, closed: Any, values: bool | None = None) -> Hashable:
        if values is not None:
            self.with_values = values
        return self.structure(closed.jaxpr), self.value(closed.consts) if self.with_values else ()

    def structure(self, jaxpr: Any) -> Hashable:
        inputs = [*jaxpr.constvars, *jaxpr.invars]
        numbers = {var: number for number, var in enumerate(inputs)}

        def operand(var: Any) -> Hashable:
            return (var.aval, self.value(var.val)) if isinstance(var, Literal) else numbers[var]

        equations = []
        for equation in jaxpr.eqns:
            operands = tuple(map(operand, equation.invars))
            equations.append((equation.primitive, operands, self.parameters(equation)))
            for var in equation.outvars:
                numbers[var] = len(numbers)
        outputs = tuple(map(operand, jaxpr.outvars))
        return tuple(var.aval for var in inputs), tuple(equations), outputs

    def parameters(self, equation: Any) -> Hashable:
        if not equation.primitive.name.startswith(("custom_jvp", "custom_vjp")):
            return self.value(list(equation.params.items()))
        primal = equation.params["call_jaxpr"]
        source = primal.jaxpr.debug_info.func_src_info or ""
        if not any(folder + os.sep in source for folder in LIBRARY_FOLDERS):
            self.has_custom_rules, source = True, ""
        return source, self.closed(primal)

    def value(self, value: Any) -> Hashable:
        if isinstance(value, ClosedJaxpr):
            return self.closed(value)
        if isinstance(value, Jaxpr):
            return self.structure(value)
        if isinstance(value, tuple | list):
            return tuple(map(self.value, value))
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        if isinstance(value, float | np.ndarray | np.generic | jax.Array):
            array = np.asarray(value)
            return array.dtype, array.shape, array.tobytes()
        return value if isinstance(value, Hashable) else object()
