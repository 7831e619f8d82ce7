"""The residuals of a loss, read from its trace: whatever it squares and then only adds up."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

from gdlab.errors import InputError

NO_RESIDUALS = (
    "LevenbergMarquardt needs residuals: a loss that is a sum or a mean of squares, such as "
    "jnp.sum((model(params) - y) ** 2), on all rows or on batches of one size. This loss ends in "
    "`{operation}`. Newton and the default optimizer take any loss."
)
# JAX's operations that are linear in all their operands, and in any one alone.
LINEAR = {
    "add", "add_any", "sub", "neg", "reduce_sum", "select_n", "convert_element_type", "copy",
    "reshape", "squeeze", "broadcast_in_dim", "transpose", "slice", "split", "concatenate", "stack",
    "unstack", "optimization_barrier", "real", "imag",
}  # fmt: skip
PRODUCTS = {"mul", "dot_general"}

Rule = Callable[[JaxprEqn, list[Any]], Sequence[Any]]


def gauss_newton(loss: Callable[[Array], Array], x: Array) -> Array:
    """2 JᵀWJ for a loss Σ w r²: its Hessian, if each residual r were a straight line."""
    nested = jax.make_jaxpr(loss)(x)
    flat = jax.make_jaxpr(lambda x: _inlined(nested, [x], is_loss=True))(x)
    squares = _outermost_squares(flat.jaxpr)
    if not squares:
        return jnp.zeros((x.size, x.size), x.dtype)

    def with_residuals(extras: list[Array], x: Array) -> tuple[Array, list[Array]]:
        """The loss with something added to each square, whose slope is that square's weight."""
        residuals: list[Array] = []

        def rule(equation: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
            outputs = _applied(equation, operands)
            if not any(equation is square for square in squares):
                return outputs
            residuals.append(operands[0])
            return [outputs[0] + extras[len(residuals) - 1]]

        return _run(flat.jaxpr, [*flat.consts, x], rule)[0], residuals

    forms: list[Any] = [square.outvars[0].aval for square in squares]
    nothing = [jnp.zeros(form.shape, form.dtype) for form in forms]
    weights, _ = jax.grad(with_residuals, has_aux=True)(nothing, x)

    def weighted(x: Array) -> Array:
        pairs = zip(weights, with_residuals(nothing, x)[1], strict=True)
        return jnp.concatenate([(jnp.sqrt(jnp.abs(w)) * r).ravel() for w, r in pairs])

    slopes = _transposed_jacobian(weighted, x).astype(x.dtype)
    return 2 * slopes @ slopes.T


def _transposed_jacobian(function: Callable[[Array], Array], x: Array) -> Array:
    directions = jnp.eye(x.size, dtype=x.dtype)
    try:
        return jax.vmap(lambda direction: jax.jvp(function, (x,), (direction,))[1])(directions)
    except TypeError:  # A rule of the user's own has no forward mode.
        return jax.jacrev(function)(x).T


def _outermost_squares(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """In order. Between them and the loss there must be nothing but sums and constant factors."""
    varying, makers = set(jaxpr.invars), {}
    for equation in jaxpr.eqns:
        if any(isinstance(var, Var) and var in varying for var in equation.invars):
            varying.update(equation.outvars)
            makers.update(dict.fromkeys(equation.outvars, equation))

    def those_varying(operands: Sequence[Any]) -> list[Var]:
        return [var for var in operands if isinstance(var, Var) and var in varying]

    squares, summed = list[JaxprEqn](), set(those_varying(jaxpr.outvars))
    for equation in reversed(jaxpr.eqns):
        if summed.isdisjoint(equation.outvars):
            continue
        name, operands = equation.primitive.name, those_varying(equation.invars)
        is_first_alone = len(operands) == 1 and operands[0] is equation.invars[0]
        if _is_square(equation):
            inner = makers.get(operands[0])
            if inner and inner.primitive.name == "sqrt":  # A squared norm.
                summed.update(those_varying(inner.invars))
            else:
                squares.insert(0, equation)
        elif (
            name in LINEAR
            or (name in PRODUCTS and len(operands) == 1)
            or (name == "div" and is_first_alone)
        ):
            summed.update(operands)
        else:
            raise InputError(NO_RESIDUALS.format(operation=name))
    return squares


def _is_square(equation: JaxprEqn) -> bool:
    first, last = equation.invars[0], equation.invars[-1]
    match equation.primitive.name:
        case "square":
            return True
        case "integer_pow":
            return equation.params["y"] == 2
        case "pow":
            return isinstance(last, Literal) and bool(last.val == 2)
        case "mul":
            return first is last
        case "dot_general":
            return first is last and not equation.outvars[0].aval.shape  # type: ignore[attr-defined]
    return False


def _run(jaxpr: Jaxpr, inputs: Sequence[Any], rule: Rule) -> list[Any]:
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [var.val if isinstance(var, Literal) else values[var] for var in variables]

    for equation in jaxpr.eqns:
        values.update(zip(equation.outvars, rule(equation, read(equation.invars)), strict=True))
    return read(jaxpr.outvars)


def _inlined(closed: ClosedJaxpr, inputs: list[Any], is_loss: bool) -> list[Any]:
    """Run it with the calls inside opened, so that their operations show."""

    def rule(equation: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
        name = equation.primitive.name
        gives_loss = is_loss and any(var is closed.jaxpr.outvars[0] for var in equation.outvars)
        if name == "jit":
            return _inlined(equation.params["jaxpr"], operands, gives_loss)
        if name == "custom_jvp_call" and gives_loss:  # As a traced loss has around it.
            return _inlined(equation.params["call_jaxpr"], operands, gives_loss)
        return _applied(equation, operands)

    return _run(closed.jaxpr, [*closed.consts, *inputs], rule)


def _applied(equation: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
    primitive = equation.primitive
    outputs = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return outputs if primitive.multiple_results else [outputs]
