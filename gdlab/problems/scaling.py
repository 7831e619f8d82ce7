"""The map between a table's own units and the columns that a model descends on."""

from dataclasses import dataclass

import numpy as np

from gdlab.core.arrays import aligned_empty


def moments(values: np.ndarray) -> tuple[float, float]:
    """The mean and the population deviation, also of numbers whose squares would overflow.

    Equal numbers have no deviation, so their size stands in for it.
    """
    low, high = float(values.min()), float(values.max())
    if low == high:
        return low, abs(low) or 1.0
    exponent = np.frexp(max(-low, high))[1]
    ordinary = np.ldexp(values, -exponent)
    mean = ordinary.mean()
    ordinary -= mean
    variance = ordinary @ ordinary / len(values) - ordinary.mean() ** 2
    return float(np.ldexp(mean, exponent)), float(np.ldexp(np.sqrt(variance), exponent))


@dataclass(frozen=True)
class Scaling:
    """Each column less its `centre` and over its `spread`, after ones for an `intercept`."""

    centre: np.ndarray
    spread: np.ndarray
    scale: bool
    intercept: bool
    may_shift: bool  # The model has an intercept or biases, which make up for a shift.

    @classmethod
    def learn(cls, X: np.ndarray, scale: bool, intercept: bool, may_shift: bool) -> Scaling:
        centre, spread = np.zeros(X.shape[1]), np.ones(X.shape[1])
        for j in range(X.shape[1] if scale else 0):
            centre[j], spread[j] = moments(X[:, j])
        return cls(centre * may_shift, spread, scale, intercept, may_shift)

    def apply(self, X: np.ndarray) -> np.ndarray:
        A = aligned_empty((len(X), self.intercept + X.shape[1]), float)
        A[:, : self.intercept] = 1
        features = A[:, int(self.intercept) :]
        np.subtract(X, self.centre, out=features)
        features /= self.spread
        return A

    def undo(self, A: np.ndarray) -> np.ndarray:
        return A[:, int(self.intercept) :] * self.spread + self.centre

    def coefficients(self, weights: np.ndarray) -> np.ndarray:
        """A linear model's weights, with a row for each column, in the table's units."""
        slopes = (weights[int(self.intercept) :].T / self.spread).T
        if not self.intercept:
            return slopes
        return np.concatenate([weights[:1] - self.centre @ slopes, slopes])

    @property
    def rounding(self) -> float:
        """How much of a scaled column is rounding: more, the further it lay from zero."""
        return float(np.finfo(float).eps * np.max(np.abs(self.centre) / self.spread, initial=1))
