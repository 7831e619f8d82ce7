"""Figures of a fit: the model over its data, its residuals, then those of its run."""

import functools

import numpy as np
from matplotlib.axes import Axes

from gdlab.core.arrays import Rows
from gdlab.reports import runs
from gdlab.verbs.fit import Fit
from gdlab.views import models
from gdlab.views.files import Draw

MOST_ROWS = 3000


def figures(fit: Fit) -> dict[str, Draw]:
    over_data: dict[str, Draw] = {"fit": functools.partial(_over_data, fit)}
    if fit.classes is None:
        over_data["residuals"] = functools.partial(_residuals, fit)
    of_run = runs.figures(fit.run)
    return (
        over_data | of_run
        if fit.status != "diverged"
        else {"loss": of_run["loss"]} | over_data | of_run
    )


def _over_data(fit: Fit, ax: Axes, label: str | None) -> Axes:
    names, target = [str(name) for name in fit.columns], str(fit.target)
    X, y, *_ = _judged_rows(fit)
    title = _title(fit, _score(fit), len(y))
    if fit.classes is None:
        if len(names) == 1:
            groups = {name: (rows[0][:, 0], rows[1]) for name, rows in _groups(fit).items()}
            labels = names[0], target, label or _model_name(fit)
            return models.fitted_curve(ax, groups, fit.outputs, fit.band, labels, title)
        return models.predicted_against_actual(ax, y, fit.outputs(X), target, title)
    classes = [str(name) for name in fit.classes]
    if len(names) == 1:
        axis_names = [*names, target]
        return models.class_curves(
            ax, X[:, 0], y, fit.outputs, fit.band, classes, axis_names, title
        )
    if len(names) == 2:
        return models.boundary(ax, X, y, fit.outputs, classes, names, title)
    return models.confusion(ax, y, np.argmax(fit.outputs(X), axis=1), classes, target, title)


def _residuals(fit: Fit, ax: Axes, label: str | None) -> Axes:
    """Against the one feature, or else against the prediction."""
    has_one_feature, groups = len(fit.columns) == 1, {}
    for name, (X, y, *weights) in _groups(fit).items():
        predicted = fit.outputs(X)
        with np.errstate(over="ignore", invalid="ignore"):
            residuals = (y - predicted) * (np.sqrt(weights[0]) if weights else 1)
        groups[" ".join(filter(None, [label, name]))] = (
            X[:, 0] if has_one_feature else predicted,
            residuals,
        )
    across = str(fit.columns[0]) if has_one_feature else f"predicted {fit.target}"
    what = "weighted residual" if fit.prepared.options.weights else "residual"
    rmse = (fit.validation or vars(fit))["rmse"]
    title = _title(fit, f"RMSE {rmse:.4g}", len(_judged_rows(fit)[1]))
    return models.residuals(ax, groups, [across, f"{what} of {fit.target}"], title)


def _judged_rows(fit: Fit) -> Rows:
    """The held-out rows, if there are any, since a model flatters itself on the others."""
    return fit.sample(MOST_ROWS, held_out=bool(fit.validation))


def _groups(fit: Fit) -> dict[str, Rows]:
    if not fit.validation:
        return {"data": fit.sample(MOST_ROWS)}
    return {"training rows": fit.sample(MOST_ROWS), "held-out rows": _judged_rows(fit)}


def _model_name(fit: Fit) -> str:
    return {"linear": "fitted line", "mlp": "network"}.get(fit.model, fit.model)


def _score(fit: Fit) -> str:
    scores = fit.validation or vars(fit)
    return f"R² {scores['r2']:.4g}" if fit.classes is None else f"accuracy {scores['accuracy']:.1%}"


def _title(fit: Fit, score: str, shown: int) -> str:
    score += " on held-out rows" if fit.validation else ""
    state = "" if fit.status in ("converged", "reached") else f", {fit.status}"
    total = fit.rows_held_out or fit.rows_used
    share = f" ({shown:,} of {total:,} rows shown)" if shown < total else ""
    return f"{fit.target}: {score}{state}{share}"
