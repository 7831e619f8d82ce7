"""Whether a loss is a quadratic, read from its computation. Samples could only suggest it."""

import math
from typing import Any

from jax.extend.core import Literal

from gdlab.core.objective import Objective

LINEAR = frozenset({
    "add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "broadcast_in_dim", "reshape",
    "squeeze", "transpose", "rev", "slice", "split", "unstack", "concatenate", "stack", "pad",
    "copy", "tile",
})  # fmt: skip
PRODUCTS = frozenset({"mul", "dot_general", "conv_general_dilated"})
# Linear in these arguments, where the others are constant.
LINEAR_IN = {
    "div": slice(1),
    "gather": slice(1),
    "dynamic_slice": slice(1),
    "dynamic_update_slice": slice(2),
    "select_n": slice(1, None),
    "scatter": slice(0, None, 2),
    "scatter-add": slice(0, None, 2),
}


def is_quadratic(objective: Objective) -> bool:
    """True only where the Hessian is certain to be the same at every point."""
    jaxpr = objective.loss.graph.jaxpr.jaxpr
    degrees = [0.0] * len(jaxpr.invars)
    first, leaves = len(objective.loss.constants), len(objective.layout.shapes)
    degrees[first : first + leaves] = [1.0] * leaves
    return _degrees(jaxpr, degrees)[0] <= 2


def _degrees(jaxpr: Any, inputs: list[float]) -> list[float]:
    """Each output's degree as a polynomial, given each input's; inf if it may be none."""
    known = dict(zip(jaxpr.invars, inputs, strict=True))

    def of(var: Any) -> float:
        return 0 if isinstance(var, Literal) else known.get(var, 0)

    for equation in jaxpr.eqns:
        operands = [of(var) for var in equation.invars]
        if equation.primitive.name == "jit":
            results = _degrees(equation.params["jaxpr"].jaxpr, operands)
        else:
            results = [_degree(equation, operands)] * len(equation.outvars)
        known.update(zip(equation.outvars, results, strict=True))
    return [of(var) for var in jaxpr.outvars]


def _degree(equation: Any, operands: list[float]) -> float:
    name = equation.primitive.name
    if not any(operands):
        return 0
    if name in LINEAR or (
        name == "convert_element_type" and equation.params["new_dtype"].kind == "f"
    ):
        return max(operands)
    if name in PRODUCTS:
        return sum(operands)
    if name in LINEAR_IN and sum(operands[LINEAR_IN[name]]) == sum(operands) < math.inf:
        return max(operands)
    if name == "pow" and isinstance(equation.invars[1], Literal):
        return operands[0] * 2 if equation.invars[1].val == 2 else math.inf
    power = 2 if name == "square" else equation.params["y"] if name == "integer_pow" else 0
    return operands[0] * power if power > 0 else math.inf
