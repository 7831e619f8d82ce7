"""Figures of a fit: the model over its data, then those of its run."""

import functools

import numpy as np
from matplotlib.axes import Axes

from gdlab.reports import runs
from gdlab.verbs.fit import Fit
from gdlab.views import models
from gdlab.views.files import Draw

MOST_ROWS = 3000


def figures(fit: Fit) -> dict[str, Draw]:
    over_data: dict[str, Draw] = {"fit": functools.partial(_over_data, fit)}
    of_run = runs.figures(fit.run)
    return (
        over_data | of_run
        if fit.status != "diverged"
        else {"loss": of_run["loss"]} | over_data | of_run
    )


def _over_data(fit: Fit, ax: Axes, label: str | None) -> Axes:
    X, y = fit.sample(MOST_ROWS)
    names, target = [str(name) for name in fit.columns], str(fit.target)
    title = _score(fit)
    if len(y) < fit.problem.rows:
        title += f" ({len(y):,} of {fit.problem.rows:,} rows shown)"
    if fit.classes is None:
        if len(names) == 1:
            labels = names[0], target, label or _model_name(fit)
            return models.fitted_curve(ax, X[:, 0], y, fit.outputs, labels, title)
        return models.predicted_against_actual(ax, y, fit.outputs(X), target, title)
    classes = [str(name) for name in fit.classes]
    if len(names) == 1:
        return models.class_curves(ax, X[:, 0], y, fit.outputs, classes, [*names, target], title)
    if len(names) == 2:
        return models.boundary(ax, X, y, fit.outputs, classes, names, title)
    return models.confusion(ax, y, np.argmax(fit.outputs(X), axis=1), classes, target, title)


def _model_name(fit: Fit) -> str:
    return {"linear": "fitted line", "mlp": "network"}.get(fit.model, fit.model)


def _score(fit: Fit) -> str:
    score = f"R² {fit.r2:.4g}" if fit.r2 is not None else ""
    score = f"accuracy {fit.accuracy:.1%}" if fit.accuracy is not None else score
    state = "" if fit.status in ("converged", "reached") else fit.status
    return f"{fit.target}: " + ", ".join(filter(None, [score, state]))
