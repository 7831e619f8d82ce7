"""Calls written out as Python, so that a page can say how to get its result again."""

import functools
import os
from typing import Any

import jax.numpy as jnp
import numpy as np

from gdlab.errors import InputError
from gdlab.optimizers import FromOptax, Optimizer, ScaledLBFGS, is_transformation
from gdlab.problems import Problem
from gdlab.problems.builtin import BUILT_IN

MOST_VALUES_LISTED = 24


def call(verb: str, *arguments: Any, **keywords: Any) -> str:
    """`gd.verb(...)`. What cannot be written out, such as a function, goes by its name."""
    return f"gd.{verb}({_listed(arguments, keywords)})"


def checked_problem(problem: Any) -> Problem:
    if isinstance(problem, Problem):
        return problem
    if isinstance(getattr(problem, "problem", None), Problem):
        return problem.problem
    make = "gd.formula(text, x0)" if isinstance(problem, str) else "gd.Problem(loss, x0)"
    raise InputError(f"Expected a problem, not {type(problem).__name__}. Make one with {make}.")


def _listed(arguments: Any, keywords: dict[str, Any]) -> str:
    given = {name: value for name, value in keywords.items() if value is not None}
    shown = [_written(value, "...") for value in arguments if not isinstance(value, ScaledLBFGS)]
    return ", ".join(shown + [f"{name}={_written(value, name)}" for name, value in given.items()])


def _written(value: Any, name: str) -> str:
    if isinstance(value, Problem):
        return _problem(value)
    if isinstance(value, Optimizer):
        return _optimizer(value)
    if is_transformation(value):
        return "chain"
    if isinstance(value, np.dtype | os.PathLike):
        return repr(str(value))
    if getattr(value, "shape", None) == ():
        return repr(value.item())
    if isinstance(value, str | int | float | range | None):
        return repr(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k!r}: {_written(v, name)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple | np.ndarray):
        return _sequence(value, name)
    if isinstance(value, functools.partial):
        return f"functools.partial({_listed((value.func, *value.args), value.keywords)})"
    package = getattr(value, "__module__", "").partition(".")[0]
    own_name = getattr(value, "__qualname__", "<")
    if "<" in own_name:
        return name
    return {"gdlab": "gd.", "optax": "optax."}.get(package, "") + own_name


def _sequence(values: Any, name: str) -> str:
    if len(values) <= MOST_VALUES_LISTED:
        items = ", ".join(_written(value, name) for value in values)
        return f"({items}{',' * (len(values) == 1)})" if isinstance(values, tuple) else f"[{items}]"
    if all(isinstance(value, float) for value in values):
        ends = float(values[0]), float(values[-1]), len(values)
        for space in [np.linspace] + [np.geomspace] * (min(ends) > 0):
            if np.allclose(space(*ends), values, rtol=1e-12, atol=0):
                return f"np.{space.__name__}{ends}"
    return name


def _problem(problem: Problem) -> str:
    make = BUILT_IN.get(problem.name.partition(" ")[0])
    if make is not None and problem.optimum is not None and problem.layout.size <= 3:
        built_in, origin = make(), np.full(problem.layout.size, 0.5)
        if built_in.layout.key == problem.layout.key and built_in.rows == problem.rows:
            same_start = np.array_equal(built_in.flat_starts([0]), problem.flat_starts([0]))
            losses = {float(p.evaluate(jnp.asarray(origin), p.data)) for p in (built_in, problem)}
            if same_start and len(losses) == 1:
                return f"gd.problems.{make.__name__}()"
    if type(problem.loss).__name__ == "Expression" or "formula" in getattr(
        problem.loss, "__qualname__", ""
    ):
        return call("formula", problem.name, x0=problem.x0)
    return "problem"


def _optimizer(optimizer: Optimizer) -> str:
    settings = optimizer.hyperparameters
    if isinstance(optimizer, FromOptax):
        source = "chain" if optimizer.is_ready_made else _written(optimizer.source, "factory")
        settings = {"learning_rate" if k == "lr" else k: v for k, v in settings.items()}
        return f"gd.from_optax({', '.join(filter(None, [source, _listed((), settings)]))})"
    return f"{_written(type(optimizer), optimizer.name)}({_listed((), settings)})"
