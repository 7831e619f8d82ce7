"""Candidate starts for a formula, scored and improved many at a time.

Parameters that enter linearly, such as amplitudes and offsets, are never guessed: they are solved
for at each value of the others (variable projection; Golub and Pereyra, 1973).
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.core.arrays import precision
from gdlab.verbs.fit.curves import Curve

BATCH = 64  # Candidates a call: always as many, so that one program is compiled.
RIDGE = 1e-12  # Keeps a system of unit diagonal solvable.
FIRST_DAMPING, DAMPING_RISE, DAMPING_FALL = 0.1, 6, 5


class Quadratic(NamedTuple):
    """For each candidate, with residuals r and slopes J: rᵀr, Jᵀr and JᵀJ."""

    loss: np.ndarray
    pull: np.ndarray
    gram: np.ndarray


class Scorer:
    """A curve and some rows. Points have a row for each candidate."""

    def __init__(
        self, curve: Curve, X: np.ndarray, y: np.ndarray, weights: np.ndarray, bounds: np.ndarray
    ) -> None:
        self.low, self.high = bounds
        # Residuals of ordinary size, whose squares neither overflow nor vanish.
        self.curve, self.rows = curve, (X, y, np.sqrt(weights) / (np.abs(y).max() or 1))
        self.is_linear = np.zeros(len(curve.parameters), bool)

    def quadratic(self, points: np.ndarray) -> Quadratic:
        """Where anything is not finite, the loss is infinite and the rest is zero."""
        padded = np.resize(points, (-(-len(points) // BATCH), BATCH, points.shape[1]))
        with precision(np.float64):
            parts = [_products(self.curve, batch, *self.rows) for batch in padded]
        products = np.concatenate(parts)[: len(points)]
        is_lost = ~np.isfinite(products).all(axis=(1, 2))
        products[is_lost] = 0
        loss = np.where(is_lost, np.inf, products[:, 0, 0])
        return Quadratic(loss, products[:, 0, 1:], products[:, 1:, 1:])

    def find_linear(self, points: np.ndarray) -> None:
        """Mark a set of parameters whose slopes stay the same when they all change."""
        before = self.quadratic(points)
        for j in range(points.shape[1]):
            trial = self.is_linear | (np.arange(points.shape[1]) == j)
            after = self.quadratic(np.where(trial, 0.37 * points + 0.61, points))
            is_finite = np.isfinite(before.loss) & np.isfinite(after.loss)
            old, new = (q.gram[is_finite][:, trial][:, :, trial] for q in (before, after))
            if old.any() and np.allclose(old, new, rtol=1e-9, atol=0):
                self.is_linear = trial

    def projected(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points in bounds, with their linear parameters at their best; and about the loss."""
        linear = self.is_linear
        points = np.where(linear, 0.0, np.clip(points, self.low, self.high))
        loss, pull, gram = self.quadratic(points)
        pull, gram = pull[:, linear], gram[:, linear][:, :, linear]
        best, low, high = _solve(gram, pull, 0), self.low[linear], self.high[linear]
        if (is_out := (best < low) | (best > high)).any():  # The others make up for those.
            best = np.clip(best, low, high)
            left = pull - np.einsum("bij,bj->bi", gram, best)
            best = np.clip(best + _solve(gram, left, np.where(is_out, np.inf, 0)), low, high)
        points[:, linear] = best
        loss = loss - np.sum(best * (2 * pull - np.einsum("bij,bj->bi", gram, best)), axis=1)
        return points, np.nan_to_num(loss, nan=np.inf, posinf=np.inf, neginf=np.inf)

    def improved(self, points: np.ndarray, steps: int) -> tuple[np.ndarray, Quadratic]:
        """After some damped Gauss-Newton steps, each kept only if it lowers the loss."""
        points = self.projected(points)[0]
        here, damping = self.quadratic(points), np.full((len(points), 1), FIRST_DAMPING)
        for _ in range(steps):
            # A parameter that barely matters here should not leap by many times its size.
            caution = np.nan_to_num(here.loss[:, None] / points**2, posinf=0)
            stiffness = (np.einsum("bii->bi", here.gram) + caution) * ~self.is_linear
            is_held = np.where(here.pull < 0, points <= self.low, points >= self.high)
            step = _solve(here.gram, here.pull, np.where(is_held, np.inf, damping * stiffness))
            trial = np.clip(points + step, self.low, self.high)
            if self.is_linear.any():
                trial = self.projected(trial)[0]
            there = self.quadratic(trial)
            fell = there.loss < here.loss
            for old, new in zip((points, *here), (trial, *there), strict=True):
                old[fell] = new[fell]
            damping *= np.where(fell, 1 / DAMPING_FALL, DAMPING_RISE)[:, None]
        return points, here


def _solve(gram: np.ndarray, pull: np.ndarray, damping: np.ndarray | float) -> np.ndarray:
    diagonal = np.einsum("bii->bi", gram) + damping
    scale = np.where(diagonal > np.finfo(float).tiny, diagonal, np.inf) ** -0.5
    unit = gram * scale[:, :, None] * scale[:, None, :]
    np.einsum("bii->bi", unit)[:] = 1 + RIDGE
    return scale * np.linalg.solve(unit, (scale * pull)[..., None])[..., 0]


@functools.partial(jax.jit, static_argnums=0)
def _products(
    curve: Curve, points: jax.Array, X: jax.Array, y: jax.Array, scales: jax.Array
) -> jax.Array:
    def of_one(point: jax.Array) -> jax.Array:
        values, slopes = curve.linearised(point, X)
        both = jnp.vstack([y - values, slopes]) * scales
        return both @ both.T

    return jax.vmap(of_one)(points)
