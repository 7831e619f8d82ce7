"""What the rows do determine about two parameters that they cannot tell apart."""

import itertools

import numpy as np

from gdlab.verbs.fit import scores
from gdlab.verbs.fit.curves import FormulaModel
from gdlab.verbs.fit.uncertainty import Covariance

MOST_ROWS = 1000
MOST_PARAMETERS = 12


def determined(model: FormulaModel, parameters: np.ndarray, covariance: Covariance) -> list[str]:
    """Phrases such as "the product A * B"."""
    names, axes, X = model.curve.parameters, np.eye(len(parameters)), model.data[0][:MOST_ROWS]
    values = scores.outputs(model, parameters, X)
    loose = np.flatnonzero(~covariance.determines(axes))[:MOST_PARAMETERS]
    found = []
    for i, j in itertools.combinations(loose, 2):
        a, b = parameters[[i, j]]
        shift = max(abs(a), abs(b), 1)
        # Each with its gradient, and another pair that has the same value.
        for phrase, gradient, same in [
            ("the product {} * {}", (b, a), (2 * a, b / 2)),
            ("the ratio {} / {}", (b, -a), (2 * a, 2 * b)),
            ("the sum {} + {}", (1, 1), (a + shift, b - shift)),
            ("the difference {} - {}", (1, -1), (a + shift, b + shift)),
        ]:
            moved = parameters.copy()
            moved[[i, j]] = same
            change = np.abs(scores.outputs(model, moved, X) - values).max()
            is_same = change <= 1e-9 * np.abs(values).max()
            if is_same and any(gradient) and covariance.determines(gradient @ axes[[i, j]]):
                found.append(phrase.format(names[i], names[j]))
                break
    return found
