"""When a formula's start is searched for: to complete the user's, or to question it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gdlab import execute
from gdlab.problems.models import Model
from gdlab.verbs.fit import scores, search
from gdlab.verbs.fit.curves import FormulaModel

GOOD_R2 = 0.9
PATTERN = 0.3  # The correlation of neighbouring residuals at which they are more than noise.
MOST_ROWS_INSPECTED = 10_000
# A far better fit has at most this share of the squared error, and beats chance by this
# likelihood-ratio statistic.
MOST_ERROR_SHARE, LEAST_EVIDENCE = 0.9, 10
ROUNDING = 1e-12  # Of the target's variance: a smaller gain means nothing.


class Rival(NamedTuple):
    """A start that does far better than a fit did."""

    start: dict[str, float]
    r2: float


def is_partial(model: Model, start: Any) -> bool:
    """Whether this is a formula with a parameter that has no start."""
    lacks_some = isinstance(start, Mapping) and len(start) < model.layout.size
    return isinstance(model, FormulaModel) and (start is None or lacks_some)


def completed(model: Model, start: Any, seed: int) -> Model:
    if not (isinstance(model, FormulaModel) and is_partial(model, start)):
        return model
    with execute.progress.part(0, 0, "choosing a start"):
        return model.starting_at(search.best_point(model, start or {}, seed))


def rival(model: FormulaModel, parameters: np.ndarray, is_minimum: bool, seed: int) -> Rival | None:
    """A search costs time, so a minimum that leaves only a little noise is not questioned."""
    own = scores.scores(model, parameters, model.data, 1)
    if is_minimum and own["r2"] > GOOD_R2 and not _leaves_a_pattern(model, parameters):
        return None
    with execute.progress.part(1, 1, "trying other starts"):
        point = search.best_point(model, {}, seed)
    other = scores.scores(model, point, model.data, 1)
    most_share = min(MOST_ERROR_SHARE, np.exp(-LEAST_EVIDENCE / model.rows))
    # Both are false where the fit's own score is NaN.
    is_close = other["rmse"] >= own["rmse"] * most_share**0.5 or own["r2"] > 1 - ROUNDING
    if is_close or not np.isfinite(other["rmse"]):
        return None
    return Rival(dict(zip(model.curve.parameters, point.tolist(), strict=True)), other["r2"])


def _leaves_a_pattern(model: FormulaModel, parameters: np.ndarray) -> bool:
    every = -(-model.rows // MOST_ROWS_INSPECTED)
    X, y = (array[::every] for array in model.data[:2])
    residuals = y - scores.outputs(model, parameters, X)
    residuals /= np.abs(residuals).max() or 1
    in_order = residuals[np.argsort(X, axis=0)]
    neighbours = np.sum(in_order[1:] * in_order[:-1], axis=0)
    return bool((neighbours > PATTERN * (residuals @ residuals)).any())
