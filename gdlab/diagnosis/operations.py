"""Find the operation inside a loss at which its value, or its gradient, stops being finite."""

import functools
import os
import sysconfig
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from gdlab.core.arrays import cast, precision
from gdlab.core.batches import step_key
from gdlab.execute import Job
from gdlab.tracing.graphs import LIBRARY_FOLDERS

NAMES = {
    "div": "a division", "mul": "a product", "add": "a sum", "sub": "a difference",
    "reduce_sum": "a sum", "integer_pow": "a power", "pow": "a power", "square": "a power",
    "dot_general": "a matrix product", "conv_general_dilated": "a convolution",
    "sqrt": "a square root", "rsqrt": "a square root", "log": "a logarithm",
    "log1p": "a logarithm", "exp": "an exponential", "gather": "an index out of range",
}  # fmt: skip
LOG_OF_ZERO = "a logarithm of 0"
NOT_THE_USERS = (*LIBRARY_FOLDERS, *map(sysconfig.get_path, ("stdlib", "purelib")), "<")


@dataclass(frozen=True)
class Operation:
    """`leaves` are the parameters that feed it, by their place in the layout, the nearest first.

    `name` is empty if a value was not finite when it came into the loss.
    """

    name: str
    leaves: list[int]


def first_not_finite(job: Job, x: np.ndarray, step: int, loops: bool) -> Operation | None:
    """Where the loss stops being finite or, if it does not, where its gradient does.

    Inner `jit` calls are opened up, unless the loss has `loops`, which that would unroll.
    """
    problem, indices = job.problem, job.batch(step)
    rows = problem.data if indices is None else problem.on_rows(indices).data
    problem = problem.changed(loss=problem.snapshot.unchanged())
    with precision(job.dtype):
        key = step_key(np.uint32(job.settings.seed), step) if problem.takes_key else None
        arguments = problem.layout.split(x), cast(rows, problem.layout.bits), key
        with jax.disable_jit(not loops):
            closed = jax.make_jaxpr(lambda *args: problem.loss_at(*args))(*arguments)
        jaxpr, inputs = closed.jaxpr, [*closed.consts, *jax.tree.leaves(arguments)]
        distances = _distances(jaxpr, len(problem.layout.paths))
        flags = jax.jit(functools.partial(_finite_flags, jaxpr, distances))(inputs)
        takes, gives, gives_nan, passes_back = jax.device_get(flags)

    def operation(index: int, is_its_fault: bool = True) -> Operation:
        equation = jaxpr.eqns[index]
        feeding = distances.get(equation.outvars[0], {})
        name = NAMES.get(equation.primitive.name, equation.primitive.name)
        if name == NAMES["log"] and not (gives[index] or gives_nan[index]):
            name = LOG_OF_ZERO
        name += _place(equation)
        return Operation(name if is_its_fault else "", sorted(feeding, key=feeding.__getitem__))

    # Follow the bad value back from the result: one that was masked on the way did no harm.
    makers = {var: index for index, eqn in enumerate(jaxpr.eqns) for var in eqn.outvars}
    index = makers.get(_variables(jaxpr.outvars)[0]) if _variables(jaxpr.outvars) else None
    if index is not None and not gives[index]:
        while not all(takes[index]):
            source = _variables(jaxpr.eqns[index].invars)[takes[index].index(False)]
            if source not in makers:
                return operation(index, is_its_fault=False)
            index = makers[source]
        return operation(index)
    failing = [index for index, is_finite in enumerate(passes_back) if not is_finite]
    return operation(failing[-1]) if failing else None


def _variables(atoms: Any) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]


def _is_float(value: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(value), jnp.inexact)


def _is_finite(*values: Any) -> jax.Array:
    return jnp.array([True, *(jnp.isfinite(v).all() for v in values if _is_float(v))]).all()


def _distances(jaxpr: Any, leaves: int) -> dict[Any, dict[int, int]]:
    """For each variable that depends on parameters: how many operations lie back to each leaf."""
    distances = {var: {leaf: 0} for leaf, var in enumerate(jaxpr.invars[:leaves])}
    for equation in jaxpr.eqns:
        inputs = _variables(equation.invars)
        merged: dict[int, int] = {}
        for var in inputs:
            for leaf, distance in distances.get(var, {}).items():
                merged[leaf] = min(distance + 1, merged.get(leaf, distance + 1))
        distances |= {var: merged for var in equation.outvars if merged}
    return distances


def _finite_flags(jaxpr: Any, moving: Any, inputs: list[Any]) -> tuple[list[Any], ...]:
    """For each equation, whether these are finite: each input, the outputs, and the gradient
    that it passes back. `gives_nan` tells a NaN from an infinity.
    """
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))
    takes, gives, gives_nan, pullbacks = [], [], [], []
    for equation in jaxpr.eqns:
        variables = list(dict.fromkeys(_variables(equation.invars)))
        active = {i: values[v] for i, v in enumerate(variables) if v in moving}
        active = {i: value for i, value in active.items() if _is_float(value)}
        alone = jaxpr.replace(
            constvars=[], invars=variables, outvars=equation.outvars, eqns=[equation],
            debug_info=jaxpr.debug_info.with_unknown_names(),
        )  # fmt: skip

        def evaluate(active: Any, alone: Any = alone) -> Any:
            arguments = [active.get(i, values[var]) for i, var in enumerate(alone.invars)]
            outputs = jax.core.eval_jaxpr(alone, [], *arguments)
            return {i: out for i, out in enumerate(outputs) if _is_float(out)}, outputs

        _, pullback, outputs = jax.vjp(evaluate, active, has_aux=True)
        values.update(zip(equation.outvars, outputs, strict=True))
        takes.append([_is_finite(values[var]) for var in _variables(equation.invars)])
        gives.append(_is_finite(*outputs))
        gives_nan.append(any(map(_is_float, outputs[:1])) and jnp.isnan(outputs[0]).any())
        pullbacks.append((equation.outvars, variables, pullback))

    gradients = {var: jnp.ones_like(values[var]) for var in _variables(jaxpr.outvars)}
    passes_back = []
    for outvars, variables, pullback in reversed(pullbacks):
        passed = {}
        if any(var in gradients for var in outvars):
            floats = ((i, var) for i, var in enumerate(outvars) if _is_float(values[var]))
            (passed,) = pullback(
                {i: gradients.get(v, jnp.zeros_like(values[v])) for i, v in floats}
            )
        for i, gradient in passed.items():
            gradients[variables[i]] = gradients.get(variables[i], 0) + gradient
        passes_back.append(_is_finite(*passed.values()))
    return takes, gives, gives_nan, passes_back[::-1]


def _place(equation: Any) -> str:
    """The line of the user's own code that the equation came from."""
    for frame in getattr(equation.source_info.traceback, "frames", ()):
        if frame.file_name.startswith(os.path.dirname(os.path.dirname(__file__))):
            if frame.function_name.endswith(
                "Convention.call"
            ):  # Beyond this, the frames are callers.
                break
        elif not frame.file_name.startswith(NOT_THE_USERS):
            return f" at {os.path.basename(frame.file_name)}:{frame.line_num}"
    return ""
