"""Calls written out as Python, so that a page can say how to get its result again."""

import ast
import functools
import math
import os
from typing import Any

import numpy as np

from gdlab.optimizers import FromOptax, Optimizer, is_transformation
from gdlab.problems import Problem

IMPORTS = {
    "functools": "import functools",
    "gd": "import gdlab as gd",
    "np": "import numpy as np",
    "optax": "import optax",
}
MOST_VALUES_LISTED = 24


def call(verb: str, *arguments: Any, **keywords: Any) -> str:
    """`gd.verb(...)`. What cannot be written out, such as a function, goes by its name."""
    return f"gd.{verb}({_listed(arguments, keywords)})"


def script(code: str) -> str:
    """A call with its imports, and a list of what the reader must supply."""
    names = dict.fromkeys(
        node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)
    )
    lines = [line for name, line in IMPORTS.items() if name in names] + [""]
    if yours := [name for name in names if name not in IMPORTS and name != "range"]:
        lines.append(f"# First define your own: {', '.join(yours)}")
    return "\n".join([*lines, code])


def _listed(arguments: Any, keywords: dict[str, Any]) -> str:
    shown = [_written(value, "optimizer") for value in arguments if value is not None]
    given = {name: value for name, value in keywords.items() if value is not None}
    return ", ".join(shown + [f"{name}={_written(value, name)}" for name, value in given.items()])


def _written(value: Any, name: str) -> str:
    if isinstance(value, Problem):
        return value.source or "problem"
    if isinstance(value, Optimizer):
        return _optimizer(value)
    if is_transformation(value):
        return "chain"
    if isinstance(value, np.dtype | os.PathLike):
        return repr(str(value))
    if getattr(value, "shape", None) == ():
        return _written(value.item(), name)
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
    if isinstance(value, str | int | float | range | None):
        return repr(value)
    if isinstance(value, dict | frozendict):
        return "{" + ", ".join(f"{k!r}: {_written(v, name)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple | np.ndarray):
        return _sequence(value, name)
    if isinstance(value, functools.partial):
        return f"functools.partial({_listed((value.func, *value.args), value.keywords)})"
    module, own_name = getattr(value, "__module__", None) or "", getattr(value, "__qualname__", "<")
    if "<" in own_name:
        return name
    if module.startswith("gdlab."):
        return f"gd.optimizers.{own_name}" if own_name == "ScaledLBFGS" else f"gd.{own_name}"
    if module.startswith("optax."):
        return f"optax.contrib.{own_name}" if ".contrib." in module else f"optax.{own_name}"
    return own_name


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


def _optimizer(optimizer: Optimizer) -> str:
    settings = optimizer.hyperparameters
    if isinstance(optimizer, FromOptax):
        source = "chain" if optimizer.is_ready_made else _written(optimizer.source, "factory")
        settings = {"learning_rate" if k == "lr" else k: v for k, v in settings.items()}
        return f"gd.from_optax({', '.join(filter(None, [source, _listed((), settings)]))})"
    return f"{_written(type(optimizer), type(optimizer).__name__)}({_listed((), settings)})"
