"""A model of one column moving through its data, beside its path on the contours."""

import functools

import jax
import numpy as np
from matplotlib.axes import Axes

from gdlab.problems.models import Model
from gdlab.reports import runs
from gdlab.verbs import naming
from gdlab.verbs.fit import Fit
from gdlab.verbs.run import Run
from gdlab.views import fitting, style
from gdlab.views.animation import MOST_FRAMES, early_and_late
from gdlab.views.files import Draw

MOST_ROWS = 1000


def figures(result: object) -> dict[str, Draw]:
    fit, run = (result, result.run) if isinstance(result, Fit) else (None, result)
    if not (isinstance(run, Run) and isinstance(run.problem, Model)):
        return {}
    model = run.problem
    # An intercept is a constant column, so two columns may hold one feature.
    if model.classes is not None or model.data[0].shape[1] > 2 or len(_varying(model)) != 1:
        return {}
    return {"fitting": functools.partial(_fitting, run, model, fit)}


def _varying(model: Model) -> np.ndarray:
    return np.flatnonzero(np.ptp(model.data[0], axis=0))


def _fitting(run: Run, model: Model, fit: Fit | None, ax: Axes, label: str | None) -> Axes:
    (X, y), (column,) = model.data, _varying(model)
    shown = np.random.default_rng(0).permutation(len(y))[:MOST_ROWS]
    some = early_and_late(len(run.path_steps), MOST_FRAMES)
    unit, centre = (fit.prepared.unit, fit.prepared.centre) if fit else (1, 0)

    def feature(rows: np.ndarray) -> np.ndarray:
        return model.scaling.undo(rows)[:, 0] if model.scaling else rows[:, column]

    def models(features: np.ndarray) -> np.ndarray:
        ends = X[[X[:, column].argmin(), X[:, column].argmax()]]
        rows = np.column_stack([np.interp(features, feature(ends), each) for each in ends.T])
        with jax.enable_x64(True):
            outputs = jax.jit(jax.vmap(model.outputs, (0, None)))
            points = jax.tree.map(lambda leaf: leaf[some], run.path)
            return np.asarray(outputs(points, rows)) * unit + centre

    labels = (str(fit.columns[0]), str(fit.target)) if fit else ("feature", "target")
    rows = feature(X[shown]), y[shown] * unit + centre
    left, right = style.replaced(ax, count=2)
    colour = style.own_colour(repr(run.optimizer))
    fitting.moving_curve(left, rows, run.path_steps[some], models, labels, colour)
    runs.path(right, [("", run)], label or naming.method(run.job))
    right.legend([], []).remove()  # The title names the one path, and half a figure has no room.
    return right
