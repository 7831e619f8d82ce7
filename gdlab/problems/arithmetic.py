"""A formula as a tree, and its value."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

CONSTANTS = {"pi": math.pi, "π": math.pi, "e": math.e}
_PLAIN = "abs sqrt cbrt exp expm1 log log2 log10 log1p sin cos tan sinh cosh tanh sign"
_INVERSE = "sin cos tan sinh cosh tanh"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(jnp, name) for name in _PLAIN.split()},
    **{a + name: getattr(jnp, "arc" + name) for name in _INVERSE.split() for a in ("a", "arc")},
    "ln": jnp.log,
    "erf": jax.lax.erf,
    "relu": jax.nn.relu,
    "sigmoid": jax.nn.sigmoid,
    "softplus": jax.nn.softplus,
    "min": jnp.minimum,
    "max": jnp.maximum,
    "atan2": jnp.arctan2,
    "hypot": jnp.hypot,
}
TWO_ARGUMENTS = {"min", "max", "atan2", "hypot"}
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": jnp.divide}
LARGEST_WHOLE_POWER = 1024
NUDGE = 1e-3  # Of a variable's size. Half of float32's digits show it.

_CALLS: dict[str, Callable[..., Any]] = FUNCTIONS | {
    "-": operator.neg,
    "^": jnp.power,
    "sum": jnp.sum,
    "prod": jnp.prod,
}
_STEEP_AT_ZERO = {"^", "sqrt", "cbrt"}

Values = Mapping[str, Any]


class Number(NamedTuple):
    value: float
    text: str


class Variable(NamedTuple):
    name: str


class Call(NamedTuple):
    function: str  # One of FUNCTIONS, "^", "-" for negation, or a vector's "sum" or "prod".
    arguments: tuple[Node, ...]


class Chain(NamedTuple):
    """A sum or a product, left to right in one node, so that a long one is not a deep tree."""

    first: Node
    rest: tuple[tuple[str, Node], ...]


Node = Number | Variable | Call | Chain


def value_of(node: Node, values: Values) -> Any:
    """Among `values`, arrays are columns of data, and single numbers are variables."""
    return evaluate(node, values, values if any(map(jnp.ndim, values.values())) else None)


def evaluate(node: Node, values: Values, given: Values | None = None) -> Any:
    """With `given`, the values as the caller gave them, powers hold the rows that need it."""

    def of(part: Node) -> Any:
        return evaluate(part, values, given)

    match node:
        case Number(number, _):
            return number
        case Variable(name):
            return values[name]
        case Chain(first, rest):
            return functools.reduce(lambda a, b: OPERATORS[b[0]](a, of(b[1])), rest, of(first))
        case Call("^", (base, Number(power, _))) if _is_whole(power):
            # Repeated multiplication is exact, and smooth at 0 and below.
            return jax.lax.integer_pow(of(base), int(power))
    if given and node.function in _STEEP_AT_ZERO:
        return _with_rows_held(node, values, given)
    return _CALLS[node.function](*map(of, node.arguments))


def _is_whole(power: float) -> bool:
    return power.is_integer() and abs(power) <= LARGEST_WHOLE_POWER


def _with_rows_held(power: Call, values: Values, given: Values) -> Any:
    """A power, with derivatives of 0 in the rows where the data alone make it 0 or infinite.

    `(c / k)^h` at c = 0 is 0 for every k and h, but the chain rule gives 0 times infinity. A zero
    that a nudge to the variables removes, as in `(t - k)^h` at t = k, keeps its true derivatives.
    """
    still = jax.lax.stop_gradient(dict(given))
    here, *nearby = (evaluate(power, _nudged(still, by)) for by in (0, NUDGE, -NUDGE))
    is_held = ((here == 0) | jnp.isinf(here)) & (here == nearby[0]) & (here == nearby[1])

    def hold(value: Any) -> Any:
        return jnp.where(is_held, jax.lax.stop_gradient(value), value)

    # Going in for reverse mode, and coming out for forward mode.
    held = {name: hold(value) for name, value in values.items()}
    arguments = (evaluate(part, held, given) for part in power.arguments)
    return hold(_CALLS[power.function](*arguments))


def _nudged(values: Values, by: float) -> Values:
    """Each variable moves by its own share, so that two equal ones part."""
    return {
        name: value if jnp.ndim(value) else value + by / (1 + index) * (abs(value) + (value == 0))
        for index, (name, value) in enumerate(values.items())
    }
