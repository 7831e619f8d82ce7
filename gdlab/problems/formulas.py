"""Problems from typed formulas."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from gdlab.compiling import jit_unoptimised
from gdlab.core.problem import Problem
from gdlab.errors import InputError, unknown_name
from gdlab.problems.alike import Vectorised
from gdlab.problems.models import numbers
from gdlab.problems.parser import Expression

# Where to start if none is given, in order of preference. Variables differ, as in (1, 1.5), since
# a run that starts on a line of symmetry never leaves it.
TRIAL_STARTS = (0, 1, 2, 0.5, -1, -2, 0.1, -0.1, 10, -10, 100, -100, 1000)
PROBE_STEP = 1e-6
LONGEST_NAME = 160  # Characters of a formula that a summary shows.
FLAT = 1e-14  # A slope this small beside the loss is rounding.


class Formula(Problem):
    """The problem that `formula` makes."""

    expression: Expression
    _picked: tuple[Any, str] = (None, "")  # A start, and why it was picked.

    @property
    def start_note(self) -> str:
        """Why gdlab picked a start other than 0, while that is the start; else empty."""
        start, note = self._picked
        return note if note and np.array_equal(start, self.x0) else ""


def formula(text: str, x0: Any = None, *, maximize: bool = False) -> Formula:
    """A typed loss, such as `formula("x^2 - 4x + 5", x0=0)`.

    `x0` is one number for every variable, a list in their alphabetical order, or a dict. Results
    hold a number for one variable, a vector for more, and a dict if `x0` is one. With no `x0` the
    start is 0, unless no descent can begin there; `.start_note` then says so. With `maximize`,
    runs go uphill.
    """
    is_named = isinstance(x0, Mapping)
    expression = Expression(text, known=x0 if is_named else ())
    names, name = expression.variables, _shortened(expression.text)
    if not names:
        raise InputError(f"The formula '{expression.text}' has no variable to optimise.")
    # In the order of a dict's leaves, the compiler sees that stacking them gives the vector back.
    order = sorted(names) if is_named else names
    function = Vectorised(expression.tree, order)
    start, note = _picked_start(function, names) if x0 is None else (start_values(x0, names), "")

    def loss(x: Any) -> Any:
        parts = [x[name] for name in order] if is_named else [x]
        return function(jax.lax.concatenate([jax.lax.reshape(p, [np.size(p)]) for p in parts], 0))

    if is_named:
        by_name = dict(zip(names, start, strict=True))
        problem = Formula(loss, by_name, name=name, names=order)
    else:
        problem = Formula(loss, start if len(names) > 1 else start[0], name=name, names=names)
    problem.expression, problem._picked = expression, (problem.x0, note)
    values = start.tolist()
    written = dict(zip(names, values, strict=True)) if is_named else values
    problem.source = f"gd.formula({text!r}, x0={written})"
    return problem.maximized() if maximize else problem


def _shortened(text: str) -> str:
    half = LONGEST_NAME // 2
    return text if len(text) <= LONGEST_NAME else f"{text[:half]} ... {text[-half:]}"


def _picked_start(loss: Vectorised, names: list[str]) -> tuple[np.ndarray, str]:
    """The first of the trial starts from which the loss goes downhill, and a note if not 0."""
    spread = 1 + np.arange(len(names)) / 2
    points = np.array([size * each for size in TRIAL_STARTS for each in (spread, spread[::-1])])
    with jax.enable_x64(True):
        measure = jit_unoptimised(jax.vmap(jax.value_and_grad(loss)))
        losses, slopes = map(np.asarray, measure(points))
        # At a kink, as of |x| at 0, the slope is not 0 and yet no step helps.
        after = np.asarray(measure(points - PROBE_STEP * np.sign(slopes))[0])
    is_defined = np.isfinite(losses) & np.isfinite(slopes).all(axis=1)
    descends = is_defined & (np.abs(slopes).max(axis=1) > FLAT * np.abs(losses)) & (after <= losses)
    best = int(np.argmax(descends if descends.any() else is_defined))
    if not best:
        return points[0], ""
    values = (f"{name} = {value:g}" for name, value in zip(names, points[best], strict=True))
    place = _shortened(", ".join(values))
    fault = "has no slope to follow" if is_defined[0] else "or its slope is undefined"
    note = f"No start was given, and at 0 the formula {fault}, so it starts at {place}."
    return points[best], note


def start_values(start: Any, names: list[str]) -> np.ndarray:
    """A value for each name, from one number, a list in order, or a dict."""
    if isinstance(start, Mapping):
        if unknown := [name for name in start if name not in names]:
            raise unknown_name("variable", str(unknown[0]), names)
        if missing := [name for name in names if name not in start]:
            raise InputError(f"The start has no value for {', '.join(missing)}.")
        start = [start[name] for name in names]
        for name, value in zip(names, start, strict=True):
            if isinstance(value, float) and not np.isfinite(value):
                raise InputError(f"The start of {name} is {value}, which is not finite.")
    values = numbers(start, "The start")
    if np.ndim(start) == 0:
        return np.repeat(values, len(names))
    if values.shape != (len(names),):
        raise InputError(
            f"The start has {values.size} numbers, but there are {len(names)}: {', '.join(names)}."
        )
    return values
