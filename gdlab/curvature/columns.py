"""Which columns of a table make descent slow, and what scaling them would buy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gdlab.core.problem import Problem
from gdlab.curvature.spectra import MOST_DENSE_IF_CHEAP, Spectrum, dense_spectrum
from gdlab.problems.models import Model

BLOCK_NUMBERS = 2**20
MOST_NAMED = 6
UNEQUAL_FROM = 5  # How many times larger or smaller than 1 a column is before it is named.
WORTH_SCALING = 4
TANGLED_FROM = 1000  # The condition number that scaling leaves.
EPS = float(np.finfo(float).eps)


@dataclass(frozen=True)
class Blame:
    """The spectra are those of the mean squared error of a linear model on the columns."""

    raw: Spectrum
    scaled: Spectrum  # With deviation 1 and, if a constant column can absorb it, mean 0.
    large: dict[str, float]  # Root mean squares, the worst first.
    small: dict[str, float]
    off_centre: dict[str, float]  # Means, in deviations.
    collinear: list[str]  # Exactly dependent on each other.
    correlated: list[str]  # Nearly so, which scaling does not cure.

    @property
    def scaling_helps(self) -> bool:
        return self.raw.condition_number > WORTH_SCALING * self.scaled.condition_number

    @property
    def culprits(self) -> list[str]:
        """The columns that scaling would cure, the worst first."""
        return list({**self.large, **self.small, **self.off_centre})

    def sentences(self) -> list[str]:
        """One for each kind of trouble; none for a table that has none."""
        said = []
        if self.large:
            said.append(f"Large columns set the edge: {_sized(self.large, 'size {:.3g}')}.")
        if self.small:
            said.append(f"Small columns are learnt slowly: {_sized(self.small, 'size {:.3g}')}.")
        if self.off_centre:
            listed = _sized(self.off_centre, "mean {:.3g} deviations from 0")
            said.append(f"Columns far from zero act like the intercept: {listed}.")
        if self.scaling_helps:
            before, after = self.raw.condition_number, self.scaled.condition_number
            said.append(
                f"Scaling takes the columns' condition number from {before:.3g} to {after:.3g}."
            )
        if self.collinear:
            listed = _listed(self.collinear)
            said.append(
                f"Collinear, so that many sets of weights fit as well as each other: {listed}."
            )
        if self.correlated:
            listed = _listed(self.correlated)
            said.append(f"Nearly collinear, which scaling does not cure: {listed}.")
        return said


def blame(problem: Problem) -> Blame | None:
    """The trouble in a problem's table. None if it has no table, or one too wide to examine."""
    if not isinstance(problem, Model) or not 0 < len(problem.columns) <= MOST_DENSE_IF_CHEAP:
        return None
    with np.errstate(all="ignore"):
        return _blame(problem.data[0], problem.columns)


def _blame(X: np.ndarray, names: Sequence[str]) -> Blame | None:
    mean, covariance = _moments(X)
    if not np.isfinite(covariance).all():
        return None
    deviation = np.sqrt(np.diag(covariance))
    size = np.hypot(mean, deviation)
    is_constant = deviation <= 16 * EPS * size
    has_intercept = (is_constant & (size > 0)).any()
    spread = np.where(is_constant, np.where(size > 0, size, 1), deviation)
    kept_mean = np.where(is_constant | ~has_intercept, mean, 0)
    even = 2 * (covariance + np.outer(kept_mean, kept_mean)) / spread / spread[:, None]
    scaled = dense_spectrum(even, EPS)
    raw = dense_spectrum(2 * (covariance + np.outer(mean, mean)), EPS)

    def ranked(values: np.ndarray, badness: np.ndarray) -> dict[str, float]:
        order = np.argsort(-badness, kind="stable").tolist()
        named = (j for j in order if badness[j] > UNEQUAL_FROM and not is_constant[j])
        return {names[j]: float(values[j]) for j in named}

    def involved(axes: np.ndarray, share: float) -> list[str]:
        weights = np.linalg.norm(axes, axis=1)
        return [names[j] for j in np.flatnonzero(weights > share * weights.max()).tolist()]

    values, axes = np.linalg.eigh(even)
    is_weak = values[scaled.flat :] * TANGLED_FROM < values[-1]
    offset = mean / spread * has_intercept
    return Blame(
        raw,
        scaled,
        large=ranked(size, size),
        small=ranked(size, 1 / size),
        off_centre=ranked(offset, np.abs(offset)),
        collinear=involved(axes[:, : scaled.flat], 1e-4),
        correlated=involved(axes[:, scaled.flat :][:, is_weak], 0.2),
    )


def _moments(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns' means and covariance, without a copy of the table."""
    mean = X[0] + sum((block - X[0]).sum(axis=0, dtype=float) for block in _blocks(X)) / len(X)
    centred = (block - mean for block in _blocks(X))
    return mean, np.asarray(sum(block.T @ block for block in centred)) / len(X)


def _blocks(X: np.ndarray) -> list[np.ndarray]:
    return np.array_split(X, min(len(X), 1 + X.size // BLOCK_NUMBERS))


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more


def _sized(values: dict[str, float], form: str) -> str:
    return _listed([f"{name} ({form.format(value)})" for name, value in values.items()])
