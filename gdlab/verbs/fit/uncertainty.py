"""How well the rows determine the parameters, from the curvature of the loss at its minimum."""

import math
from dataclasses import dataclass

import numpy as np

from gdlab.problems import exact
from gdlab.problems.models import NEARLY_COLLINEAR, LeastSquares, LinearModel, Model
from gdlab.verbs.fit import scores
from gdlab.verbs.fit.curves import FormulaModel

MOST_PARAMETERS = 1000  # Beyond it, the errors would take longer than the fit.
SQUARED_RESOLUTION = 1e-6  # Products of columns hold half the digits of the columns themselves.
FLAT_MARGIN = 10  # Rounding tilts a flat direction a little towards every parameter.


@dataclass(frozen=True)
class Covariance:
    """The covariance of a run's parameters, as `noise² root rootᵀ`, apart from flat directions."""

    root: np.ndarray
    flat: np.ndarray  # The flat directions, each as long as it would be at the resolution.
    noise: float
    freedom: float  # Infinite where the noise is known, as it is for classes.

    def determines(self, gradients: np.ndarray) -> np.ndarray:
        """For each quantity, given by its gradient: whether no flat direction changes it."""
        return _norms(gradients @ self.flat) <= FLAT_MARGIN * _norms(gradients @ self.root)

    def errors(self, gradients: np.ndarray) -> np.ndarray:
        """Each quantity's standard error, or NaN if it is not determined."""
        errors = self.noise * _norms(gradients @ self.root)
        return np.where(self.determines(gradients), errors, np.nan)


def covariance(model: Model, parameters: np.ndarray, mean_weight: float) -> Covariance | None:
    """None where the slopes are not finite. Weights count rows for classes; else only ratios do.

    A parameter on a bound is held there.
    """
    held = list(model.bounds_met(parameters))
    if model.classes is not None:
        root = _square_root(mean_weight * information(model, parameters))
        inverse, flat = _inverted(root, SQUARED_RESOLUTION, held)
        return Covariance(inverse, flat, 1.0, math.inf)
    if isinstance(model, LeastSquares):
        root = model.system[0] * math.sqrt(model.rows / len(model.system[0]))
    else:
        X, y, *weights = model.data
        with np.errstate(all="ignore"):
            jacobian = np.array(slopes(model, parameters, X))
        jacobian[:, held] = 0
        if not np.isfinite(jacobian).all():
            return None
        root = exact.reduce_rows(jacobian, y, *weights)[0]
        root *= math.sqrt(model.rows / len(root))
    inverse, flat = _inverted(root, NEARLY_COLLINEAR, held)
    freedom = model.rows - inverse.shape[1]
    rmse = scores.scores(model, parameters, model.data, 1)["rmse"]
    noise = rmse * math.sqrt(model.rows / freedom) if freedom else math.nan
    return Covariance(inverse, flat, noise, freedom)


def slopes(model: Model, parameters: np.ndarray, X: np.ndarray) -> np.ndarray:
    """The gradient of each row's output, for a formula or a linear model with one output."""
    if isinstance(model, FormulaModel):
        return model.curve.jacobian(parameters, X)
    if isinstance(model, LinearModel) and len(model.free) < X.shape[1]:
        return X[:, model.free]
    return X


def information(model: Model, parameters: np.ndarray) -> np.ndarray:
    """The Hessian of the summed log loss."""
    X, _, *weights = model.data
    size, outputs = len(parameters), parameters.size // len(parameters)
    total = np.zeros((size, outputs, size, outputs))
    for rows in scores.blocks(len(X)):
        A = slopes(model, parameters, X[rows])
        chances = np.exp(scores.log_probabilities(scores.outputs(model, parameters, X[rows])))
        weighted = chances * (weights[0][rows, None] if weights else 1)
        # Each pair of classes adds the curvature of a logistic model of one against the other.
        for j, k in zip(*np.triu_indices(chances.shape[1], 1), strict=True):
            B = A * np.sqrt(weighted[:, j] * chances[:, k])[:, None]
            gram = B.T @ B
            total[:, j, :, j] += gram
            if outputs > 1:
                total[:, k, :, k] += gram
                total[:, j, :, k] = total[:, k, :, j] = total[:, j, :, k] - gram
    return total.reshape(parameters.size, parameters.size)


def _square_root(gram: np.ndarray) -> np.ndarray:
    lengths = exact.column_lengths(np.sqrt(np.diag(gram))[None])
    values, vectors = np.linalg.eigh(gram / lengths / lengths[:, None])
    return np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * lengths


def _inverted(root: np.ndarray, resolution: float, held: list[int]) -> tuple[np.ndarray, ...]:
    """From R, a root of the inverse of RᵀR, and the directions in which there is none."""
    places, root = np.delete(np.eye(root.shape[1]), held, axis=1), np.delete(root, held, axis=1)
    if not root.size:
        return places, places
    lengths = exact.column_lengths(root)
    _, values, directions = np.linalg.svd(root / lengths)
    least = resolution * max(values[0], 1)
    rank = np.count_nonzero(values > least)
    directions = places @ (directions.T / lengths[:, None])
    return directions[:, :rank] / values[:rank], directions[:, rank:] / least


def _norms(rows: np.ndarray) -> np.ndarray:
    return np.hypot.reduce(rows, axis=-1, initial=0)
