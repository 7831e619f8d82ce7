"""How good a fit is on its rows."""

from typing import Any

import numpy as np

from gdlab.core.arrays import Rows, precision
from gdlab.problems.models import Model
from gdlab.problems.scaling import moments
from gdlab.verbs.fit.curves import FormulaModel

ROWS_A_BLOCK = 2**16


def outputs(problem: Model, parameters: Any, X: np.ndarray) -> np.ndarray:
    # A formula is one program: taken step by step, each of its operations would be compiled.
    evaluate = problem.curve.values if isinstance(problem, FormulaModel) else problem.outputs
    with precision(np.float64), np.errstate(all="ignore"):
        parts = [evaluate(parameters, X[rows]) for rows in blocks(len(X))]
    return np.concatenate(parts, dtype=float)


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    """A column for each class. With two, one logit gives the odds of the second."""
    logits = np.column_stack([np.zeros_like(logits), logits]) if logits.ndim == 1 else logits
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def scores(problem: Model, parameters: Any, rows: Rows, unit: float) -> dict[str, float]:
    """R² and the root mean squared error, or accuracy and log loss. No penalty counts here."""
    X, y, *weighted = rows
    error = right = np.float64(0)
    with np.errstate(all="ignore"):
        for block in blocks(len(y)):
            values, truth = outputs(problem, parameters, X[block]), y[block]
            weights = weighted[0][block] if weighted else 1
            if problem.classes is None:
                error += np.sum(weights * (values - truth) ** 2) / len(y)
            else:
                logs = log_probabilities(values)
                error -= np.sum(weights * logs[np.arange(len(truth)), truth]) / len(y)
                right += np.sum(weights * (logs.argmax(axis=1) == truth))
        if problem.classes is not None:
            return {"accuracy": float(right / len(y)), "log_loss": float(error)}
        r2 = 1 - (np.sqrt(error) / _deviation(y, *weighted)) ** 2 if np.ptp(y) else np.nan
        return {"r2": float(r2), "rmse": float(np.sqrt(error) * unit)}


def _deviation(y: np.ndarray, weights: np.ndarray | None = None) -> float:
    mean, deviation = moments(y)
    if weights is None:
        return deviation
    standard = (y - mean) / deviation
    return deviation * float(np.cov(standard, aweights=weights, bias=True)) ** 0.5


def blocks(rows: int) -> list[slice]:
    return [slice(first, first + ROWS_A_BLOCK) for first in range(0, rows or 1, ROWS_A_BLOCK)]
