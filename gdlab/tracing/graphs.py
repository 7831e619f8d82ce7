"""A traced computation without its constants, and what can be read from it."""

import functools
import os
from collections.abc import Hashable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxprs_in_params

GRAPHS_KEPT = 256
# Derivative rules in these packages read no globals of the user's.
LIBRARY_FOLDERS = (os.path.dirname(jax.__file__), os.path.dirname(os.path.dirname(__file__)))


class Graph:
    """Equal computations share one `Graph`, and with it their compiled code."""

    jaxpr: Any = None

    def __init__(self, key: Hashable) -> None:
        self.key = key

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
        var = self.jaxpr.jaxpr.invars[position]
        return any(var is used for equation in self.jaxpr.jaxpr.eqns for used in equation.invars)


graph_for = functools.lru_cache(maxsize=GRAPHS_KEPT)(Graph)


class Reading:
    """A jaxpr as nested tuples, `key`, with variables numbered in order of appearance."""

    def __init__(self, jaxpr: Any) -> None:
        self.has_custom_rules = False  # The user's derivative rules, which no trace shows.
        self.inner_arrays: list[np.ndarray] = []  # Those that an inner `jit` closes over.
        self.key = self._structure(jaxpr)

    def _structure(self, jaxpr: Any) -> Hashable:
        inputs = [*jaxpr.constvars, *jaxpr.invars]
        numbers = {var: number for number, var in enumerate(inputs)}

        def operand(var: Any) -> Hashable:
            return (var.aval, self._value(var.val)) if isinstance(var, Literal) else numbers[var]

        equations = []
        for equation in jaxpr.eqns:
            operands = tuple(map(operand, equation.invars))
            equations.append((equation.primitive, operands, self._parameters(equation)))
            for var in equation.outvars:
                numbers[var] = len(numbers)
        outputs = tuple(map(operand, jaxpr.outvars))
        return tuple(var.aval for var in inputs), tuple(equations), outputs

    def _parameters(self, equation: Any) -> Hashable:
        params = equation.params
        if not equation.primitive.name.startswith(("custom_jvp", "custom_vjp")):
            return self._value(list(params.items()))
        primal, rule = params["call_jaxpr"], params.get("jvp_jaxpr_fun")
        if rule and _is_from_library(primal.jaxpr) and _is_from_library(rule):
            return primal.jaxpr.debug_info.func_name, rule.debug_info.func_name, self._value(primal)
        self.has_custom_rules = True
        return self._value(primal)

    def _value(self, value: Any) -> Hashable:
        if isinstance(value, ClosedJaxpr):
            self.inner_arrays += [c for c in value.consts if isinstance(c, np.ndarray)]
            return self._structure(value.jaxpr), self._value(value.consts)
        if isinstance(value, Jaxpr):
            return self._structure(value)
        if isinstance(value, tuple | list):
            return tuple(map(self._value, value))
        if isinstance(value, float | np.ndarray | np.generic | jax.Array):
            return contents(value)
        return value if isinstance(value, Hashable) else object()


def contents(array: Any) -> tuple[np.dtype, tuple[int, ...], bytes]:
    if isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    array = np.asarray(array)
    return array.dtype, array.shape, array.tobytes()


def detached(value: Any) -> Any:
    """A jaxpr with copies of the arrays that it, or any jaxpr inside it, closes over."""
    if type(value) is tuple:
        return tuple(map(detached, value))
    if not isinstance(value, ClosedJaxpr):
        return value
    equations = [
        equation.replace(params={name: detached(v) for name, v in equation.params.items()})
        for equation in value.jaxpr.eqns
    ]
    constants = [c.copy() if isinstance(c, np.ndarray) else c for c in value.consts]
    return ClosedJaxpr(value.jaxpr.replace(eqns=equations), constants)


def _is_from_library(function: Any) -> bool:
    source = function.debug_info.func_src_info or ""
    return any(folder + os.sep in source for folder in LIBRARY_FOLDERS)


def _work(jaxpr: Any) -> int:
    return 1 + sum(
        sum(getattr(var.aval, "size", 0) for var in equation.outvars)
        + equation.params.get("length", 1) * sum(map(_work, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )
