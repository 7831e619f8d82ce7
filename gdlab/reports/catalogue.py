"""Which figures each kind of result has."""

import functools
from collections.abc import Callable
from typing import Any

from gdlab.errors import InputError, unknown_name
from gdlab.reports import (
    diagnoses,
    explanations,
    fits,
    fitting,
    races,
    runs,
    saved,
    sweeps,
    tunings,
    typeset,
)
from gdlab.saving.results import Saved
from gdlab.verbs import naming
from gdlab.verbs.compare import Comparison
from gdlab.verbs.explain import Explanation
from gdlab.verbs.fit import Fit
from gdlab.verbs.result import Result
from gdlab.verbs.run import Diagnosis, Run
from gdlab.verbs.sweep import Sweep
from gdlab.verbs.tune import Tuning
from gdlab.views.files import Draw
from gdlab.views.look import Look

FIGURES: dict[type[Result], Callable[[Any], dict[str, Draw]]] = {
    Run: runs.figures,
    Sweep: sweeps.figures,
    Fit: fits.figures,
    Explanation: explanations.figures,
    Tuning: tunings.figures,
    Comparison: races.figures,
    Diagnosis: diagnoses.figures,
}
MOVING = ("path", "race", "loss")
NEEDS = {
    "surface": "runs with two parameters or more",
    "fitting": "a run or a fit that predicts a number from one column",
    "map": "a sweep over two settings",
    "basins": "a sweep over starts",
    "point": "a sweep over a setting, or over the starts of one parameter",
}


def of(result: Result) -> dict[str, Draw]:
    """The figures that apply to this result, by kind, the most useful first."""
    if isinstance(result, Saved):
        return saved.figures(result)
    own = FIGURES[type(result)](result) if type(result) in FIGURES else {}
    return own | fitting.figures(result)


def look_of(result: Result, **choices: Any) -> Look:
    problem = getattr(result, "problem", None)
    climbs = getattr(problem, "maximize", False)
    reword = functools.partial(naming.worded, problem) if climbs and problem else None
    return Look(**choices, formula=typeset.formula_of(problem), reword=reword)


def chosen(result: Result, kind: str | None, moving: bool = False) -> Draw:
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
    if isinstance(result, Saved):
        raise InputError(f"{unknown_name('figure', kind, figures)}. For others: {result.advice()}")
    if kind in NEEDS:
        raise InputError(f"The figure '{kind}' needs {NEEDS[kind]}. Choices: {', '.join(figures)}")
    raise unknown_name("figure", kind, figures)
