"""Each result's figures: the arrays that they need, gathered and handed to `views`."""

import importlib
from typing import Any

from gdlab.errors import InputError, unknown_name
from gdlab.views.files import Draw

# The module here that has `figures(result)` for each type of result.
MODULES = {
    "Run": "runs",
    "Sweep": "sweeps",
    "Fit": "fits",
    "Explanation": "explanations",
    "Tuning": "tunings",
    "Comparison": "races",
    "Diagnosis": "diagnoses",
}
MOVING = ("path", "race", "loss")
NEEDS = {
    "map": "a sweep over two settings",
    "basins": "a sweep over starts",
    "point": "a sweep over a setting, or over the starts of one parameter",
}


def of(result: Any) -> dict[str, Draw]:
    """The figures that apply to this result, by kind, the most useful first."""
    name = next((each.__name__ for each in type(result).__mro__ if each.__name__ in MODULES), None)
    if name is None:
        return {}
    return importlib.import_module(f"{__name__}.{MODULES[name]}").figures(result)


def chosen(result: Any, kind: str | None, moving: bool = False) -> Draw:
    figures = of(result)
    if kind is None:
        preferred = [name for name in MOVING if name in figures] if moving else list(figures)
        if not preferred:
            what = "descent to animate" if moving else "figure"
            raise InputError(f"This {type(result).__name__} has no {what}.")
        kind = preferred[0]
    if not isinstance(kind, str):
        raise InputError("The first argument names a kind of figure. Give the axes as ax=.")
    if kind in figures:
        return figures[kind]
    if kind in NEEDS:
        raise InputError(f"The figure '{kind}' needs {NEEDS[kind]}. Choices: {', '.join(figures)}")
    raise unknown_name("figure", kind, figures)
