"""Figures of the curvature at a point: its spectrum, and the steps that it predicts."""

import functools

import numpy as np
from matplotlib.axes import Axes

from gdlab import curvature
from gdlab.summary import number
from gdlab.verbs.explain import ACCURACY, Explanation
from gdlab.views import settings, spectrum
from gdlab.views.files import Draw
from gdlab.views.settings import Response

RATES = 300


def figures(explanation: Explanation) -> dict[str, Draw]:
    kinds = {"spectrum": _spectrum}
    if _is_bowl(explanation):
        kinds["steps"] = _steps
    return {kind: functools.partial(draw, explanation) for kind, draw in kinds.items()}


def _spectrum(explanation: Explanation, ax: Axes, label: str | None) -> Axes:
    title = f"{label or explanation.problem.name}: the Hessian{_where(explanation)}"
    if explanation.complete and _is_bowl(explanation):
        title += f", condition number {number(explanation.condition_number, 4)}"
    return spectrum.spectrum(ax, explanation.eigenvalues, len(explanation.at), title)


def _steps(explanation: Explanation, ax: Axes, label: str | None) -> Axes:
    ends, beta = (explanation.spectrum.bottom, explanation.spectrum.top), explanation.beta
    responses = []
    for method in curvature.METHODS:
        edge = curvature.edge(method, ends[1], beta)
        rates = np.geomspace(explanation.max_lr / 300, 0.999 * edge, RATES)
        rates = np.append(rates, explanation.best_lr) if method == "descent" else rates
        steps = [curvature.steps_needed(method, *ends, lr, beta, ACCURACY) for lr in rates]
        name = method if method == "descent" else f"{method}, beta {number(beta)}"
        responses.append(Response(rates, np.array(steps), np.full(len(rates), ""), name, method))
    marks = {"descent's edge": explanation.max_lr, "descent's best": explanation.best_lr}
    title = f"{label or explanation.problem.name}: predicted{_where(explanation)}"
    ylabel = "steps to get a million times closer"
    return settings.against(ax, responses, title, "learning rate", ylabel, marks, is_count=True)


def _is_bowl(explanation: Explanation) -> bool:
    return explanation.spectrum.bottom > 0 and explanation.spectrum.lowest >= 0


def _where(explanation: Explanation) -> str:
    return "" if explanation.exact else f" at {explanation.place}"
