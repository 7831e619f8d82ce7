"""Problems from typed formulas."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gdlab.core.problem import Problem
from gdlab.errors import InputError, unknown_name
from gdlab.problems.models import numbers
from gdlab.problems.parser import Expression


def formula(text: str, x0: Any = 0) -> Problem:
    """A typed loss, such as `formula("x^2 - 4x + 5", x0=0)`.

    `x0` is one number for every variable, a list in their alphabetical order, or a dict. Results
    hold a number for one variable, a vector for more, and a dict if `x0` is one.
    """
    expression = Expression(text, known=x0 if isinstance(x0, Mapping) else ())
    names = expression.variables
    if not names:
        raise InputError(f"The formula '{expression.text}' has no variable to optimise.")
    start = start_values(x0, names)
    if isinstance(x0, Mapping):
        by_name = dict(zip(names, start, strict=True))
        problem = Problem(expression, by_name, name=expression.text, names=sorted(names))
        return problem.changed(
            source=f"gd.formula({text!r}, x0={dict(zip(names, start.tolist(), strict=True))})"
        )

    def loss(x: Any) -> Any:
        return expression(dict(zip(names, x if len(names) > 1 else [x], strict=True)))

    problem = Problem(
        loss, start if len(names) > 1 else start[0], name=expression.text, names=names
    )
    return problem.changed(source=f"gd.formula({text!r}, x0={start.tolist()})")


def start_values(start: Any, names: list[str]) -> np.ndarray:
    """A value for each name, from one number, a list in order, or a dict."""
    if isinstance(start, Mapping):
        if unknown := [name for name in start if name not in names]:
            raise unknown_name("variable", str(unknown[0]), names)
        if missing := [name for name in names if name not in start]:
            raise InputError(f"The start has no value for {', '.join(missing)}.")
        start = [start[name] for name in names]
    values = numbers(start, "The start")
    if np.ndim(start) == 0:
        return np.repeat(values, len(names))
    if values.shape != (len(names),):
        raise InputError(
            f"The start has {values.size} numbers, but there are {len(names)}: {', '.join(names)}."
        )
    return values
