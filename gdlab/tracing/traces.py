"""Functions as they are now: traced afresh on each call, compiled once for each distinct trace.

A cache keyed on the function object would miss for a fresh lambda, and would go stale when a
global changes. So the key is the traced computation, and the arrays that it closes over are
passed as arguments.
"""

import dataclasses
import functools
import hashlib
import re
import types
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.errors import InputError
from gdlab.tracing.graphs import Graph, Reading, contents, detached, graph_for
from gdlab.tracing.pinning import pinned

# Not an attribute of the function, which a user's wrapper would copy.
_recipes: weakref.WeakKeyDictionary[Any, Hashable] = weakref.WeakKeyDictionary()


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Traced:
    """A function that can be an argument of a jitted one."""

    constants: list[Any]
    graph: Graph = dataclasses.field(metadata={"static": True})
    output: Any = dataclasses.field(metadata={"static": True})  # Its tree structure.
    with_gradient: Traced | None = None  # Where derivative rules of the user's give it.

    def __call__(self, *arguments: Any) -> Any:
        if self.with_gradient is not None:
            plain = dataclasses.replace(self, with_gradient=None)
            loss = with_given_gradient(_value, _gradient, arguments[0], plain, self, *arguments[1:])
            return loss, plain(jax.lax.stop_gradient(arguments[0]), *arguments[1:])[1]
        jaxpr, inputs = self.graph.jaxpr, jax.tree.leaves((self.constants, arguments))
        return self.output.unflatten(jax.core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, *inputs))

    @property
    def output_shapes(self) -> Any:
        return self.output.unflatten(shapes_of(self.graph.jaxpr.out_avals))

    def digest(self) -> bytes:
        """Equal for two traces that compute the same thing, in this process or another."""
        digest = hashlib.sha256(re.sub(" at 0x[0-9a-f]+", "", repr(self.graph.key)).encode())
        for constant in self.constants:
            digest.update(contents(constant)[-1])
        return digest.digest() + (self.with_gradient.digest() if self.with_gradient else b"")


def trace(function: Callable[..., Any], *shapes: Any, is_loss: bool = False) -> Traced:
    """Trace `function` on arguments of these shapes.

    A loss returns a pair, whose first part is differentiated in the first argument.
    """
    closed, output, reading = _read(function, shapes)
    if jax.enable_x64.value and any(map(_is_narrow, [*closed.consts, *reading.inner_arrays])):
        # While a 32-bit trace of a NumPy array is alive, JAX gives any other trace its rounded
        # copy. It knows the array by identity, so a new view of it is read in full.
        with_views, arrays = pinned(function)
        if any(array.itemsize >= 8 for array in arrays):
            function, (closed, output, reading) = with_views, _read(with_views, shapes)
    constants = [np.array(c) if isinstance(c, np.ndarray) else c for c in closed.consts]
    graph = graph_for(reading.key)
    if graph.jaxpr is None:
        jaxpr = (detached(closed) if reading.inner_arrays else closed).jaxpr
        graph.jaxpr = jax.make_jaxpr(functools.partial(jax.core.eval_jaxpr, jaxpr))(
            shapes_of(constants), *jax.tree.leaves(shapes)
        )
    with_gradient = None
    if is_loss and reading.has_custom_rules:
        with_gradient = trace(jax.value_and_grad(lambda *args: function(*args)[0]), *shapes)
    return Traced(constants, graph, jax.tree.structure(output), with_gradient)


def _read(function: Callable[..., Any], shapes: Any) -> tuple[Any, Any, Reading]:
    # A new lambda, since JAX would recall its last trace of the function itself.
    closed, output = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*shapes)
    return closed, output, Reading(closed.jaxpr)


def _is_narrow(constant: Any) -> bool:
    narrow = ("float32", "int32", "uint32", "complex64")
    return isinstance(constant, np.ndarray) and constant.dtype in narrow


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def with_given_gradient(
    value: Callable[..., Any], value_and_grad: Callable[..., Any], params: Any, *rest: Any
) -> jax.Array:
    """`value(params, *rest)`, whose derivatives in `params` come from `value_and_grad`."""
    return value(params, *rest)


@with_given_gradient.defjvp
def _(_: Any, value_and_grad: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    value, gradient = value_and_grad(*primals)
    slopes = jax.tree.map(lambda g, move: jnp.sum(g * move).real, gradient, tangents[0])
    return value, jnp.asarray(sum(jax.tree.leaves(slopes)), value.dtype)


def _value(params: Any, plain: Traced, _: Traced, *rest: Any) -> Any:
    return plain(params, *rest)[0]


def _gradient(params: Any, _: Traced, whole: Any, *rest: Any) -> Any:
    return whole.with_gradient(params, *rest)


def pure(function: Callable[..., Any], *closed_over: Hashable) -> Callable[..., Any]:
    """Mark a function of gdlab's as fixed by its code and these values, to trace it once."""
    _recipes[function] = function.__code__, closed_over
    return function


def recipe_of(function: Any) -> Hashable | None:
    return _recipes.get(function) if isinstance(function, types.FunctionType) else None


def shapes_of(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), tree)


def untraceable(what: str, error: Exception) -> InputError:
    """The error for a user's function that failed while JAX traced it."""
    if isinstance(error, jax.errors.TracerBoolConversionError):
        cause = "branches on a value; use jnp.where, & and | in place of if, and, or"
    elif isinstance(error, jax.errors.JAXTypeError):
        cause = "passes a traced value to NumPy, math or float; use jax.numpy's functions"
    else:
        first_line = str(error).strip().partition("\n")[0]
        cause = f"fails with {type(error).__name__}: {first_line[:300].rstrip('.')}"
    return InputError(f"{what} {cause}.")
