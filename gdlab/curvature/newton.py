"""The quadratic model around each of some points, in units that rescaling cannot change.

Each parameter is measured in units of 1 / √|Hᵢᵢ|, so the Hessian has ones on its diagonal. A
length in those units is the square root of a loss. Arrays have a leading axis of points; the
Hessian's may be 1, when they share it.
"""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np

NOISE_MARGIN = 4
MOST_ROUNDINGS = 1000  # Gradient noise above so many roundings is taken for a real feature.
COUPLED_SHARE = 1e-4
MOST_BEND = 0.25  # By how much of itself a curvature may change nearby, and still count.


@dataclass(frozen=True)
class Points:
    """Candidates for a minimum, with the accuracy that is asked of them."""

    x: np.ndarray
    start: np.ndarray  # |x0|, which is the only scale of a parameter that tends to zero.
    loss: np.ndarray
    gradient: np.ndarray
    eps: float
    accept: float

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        arrays = self.x[index], self.start[index], self.loss[index], self.gradient[index]
        return type(self)(*arrays, self.eps, self.accept)

    def __len__(self) -> int:
        return len(self.x)

    @property
    def reach(self) -> float:
        """The relative radius within which the loss is examined."""
        return max(self.accept, self.eps**0.5)

    @property
    def jitter(self) -> float:
        """A relative move that changes every rounding, and nothing else."""
        return self.eps ** (2 / 3)

    def sizes(self, step: np.ndarray) -> np.ndarray:
        """Each parameter's size: that of its start, if it may be on its way to zero."""
        size = np.abs(self.x)
        may_vanish = size <= np.maximum(16 * np.abs(step), MOST_ROUNDINGS * self.eps * self.start)
        return np.where(may_vanish, np.maximum(size, self.start), size)

    def settled_sizes(self, step: np.ndarray, blur: np.ndarray, root: np.ndarray) -> np.ndarray:
        """As `sizes`, where the step is known to lead to the minimum, to within `blur`."""
        size = np.abs(self.x)
        vanishes = np.abs(self.x + step) <= min(100 * self.reach, 0.1) * size + blur
        if not vanishes.any():
            return size
        extent = np.maximum(size, self.start)
        # One that also began at zero has only the others to be small against.
        negligible = np.where(root > 0, self.eps * length(extent * root)[:, None] / root, 0)
        return np.where(vanishes, np.maximum(extent, negligible), size)

    def rounding(self, root: np.ndarray) -> np.ndarray:
        """One rounding of the numbers behind the gradient, as a scaled length. `root` is √|Hᵢᵢ|."""
        return self.eps * (length(root * self.x) + np.sqrt(np.abs(self.loss)))[:, None]


class LocalModel:
    """A Hessian along its own axes. Only those marked `firm` take part in a Newton step."""

    def __init__(self, hessian: np.ndarray, root: np.ndarray, eps: float) -> None:
        self.hessian, self.root = hessian, root
        self.scale = np.where(root > 0, root, 1.0)
        self.scaled = self.scaling(hessian)
        self.values, axes = np.linalg.eigh(np.where(np.isfinite(self.scaled), self.scaled, 0))
        self.axes = axes / self.scale[:, :, None]  # As columns, in the parameters' own units.
        self.softest = eps ** (2 / 3)
        self.firm = self.values > self.softest

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        if len(self.values) == 1:
            return self
        part = object.__new__(type(self))
        vars(part).update({k: v[index] if np.ndim(v) else v for k, v in vars(self).items()})
        return part

    def scaling(self, hessian: np.ndarray) -> np.ndarray:
        return hessian / self.scale[:, :, None] / self.scale[:, None, :]

    def slopes(self, gradients: np.ndarray) -> np.ndarray:
        """Gradients (n, ..., d), along the axes."""
        return times(gradients, self.axes)

    def step(self, gradients: np.ndarray) -> np.ndarray:
        """The Newton step for each of the gradients (n, ..., d)."""
        inverse = np.where(self.firm, -1 / self.values, 0)
        return times(self.slopes(gradients), (self.axes * inverse[:, None, :]).mT)

    def measures(self, sizes: np.ndarray) -> np.ndarray:
        """What each parameter's error is relative to: its size, unless others drown it."""
        coupled = COUPLED_SHARE * times(sizes * self.root, np.minimum(np.abs(self.scaled), 1))
        return np.fmax(sizes, coupled / self.scale)

    def error(
        self, points: Points, noise: np.ndarray, sizes: np.ndarray | None = None
    ) -> np.ndarray:
        """The relative length of the Newton step, less what samples of gradient noise explain."""
        step = self.step(points.gradient)
        # The axes round too, which leaks the others' step into a parameter at rest at zero. For any
        # other, such an allowance would excuse a weight that has run off and lost its curvature.
        leak = MOST_ROUNDINGS * points.eps * length(step * self.root)[:, None] / self.scale
        rests_at_zero = (points.x == 0) & (points.gradient == 0)
        blur = NOISE_MARGIN * np.abs(self.step(noise)).max(axis=1)
        blur = np.where(rests_at_zero, blur + leak, blur)
        if sizes is None:
            sizes = points.settled_sizes(step, blur, self.root)
        measures = self.measures(sizes)
        error = largest(ratio(np.abs(step) - blur, measures))
        # Noise along a soft axis blurs every parameter, and must not excuse a firm axis.
        slopes = np.where(self.firm, self.clear_slopes(points, noise) / self.values, 0)
        return np.maximum(error, ratio(length(slopes), length(measures * self.root)))

    def foresees(self, moves: np.ndarray, misses: np.ndarray) -> np.ndarray:
        """Whether, along each axis, moves (n, k, d) changed the slope by more than the misses.

        Otherwise the curvature is only a claim: rounding or a bend may hide that the slope never
        turns.
        """
        extent = times(np.abs(moves) * self.scale[:, None] ** 2, np.abs(self.axes))
        expected = np.abs(self.values)[:, None] * extent
        return (np.abs(self.slopes(misses)) <= MOST_BEND * expected).all(axis=1)

    def clear_slopes(self, points: Points, noise: np.ndarray) -> np.ndarray:
        """The size of the slope along each axis, beyond the noise."""
        blur = NOISE_MARGIN * np.abs(self.slopes(noise)).max(axis=1)
        return np.maximum(np.abs(self.slopes(points.gradient)) - blur, 0)


def gradient_noise(
    points: Points, moves: np.ndarray, gradients: np.ndarray, hessian: np.ndarray
) -> np.ndarray:
    """What the Hessian fails to predict of the gradients after some small moves (n, k, d)."""
    miss = gradients - points.gradient[:, None] - times(moves, hessian)
    moves_own = 4 * points.eps * times(np.abs(moves), np.abs(hessian))
    return miss - np.clip(miss, -moves_own, moves_own)


def diagonal_root(hessian: np.ndarray) -> np.ndarray:
    return np.sqrt(np.abs(np.diagonal(hessian, axis1=-2, axis2=-1)))


def times(vectors: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Each point's row vectors (n, ..., d) times its matrix."""
    rows = vectors.reshape(len(matrices), -1, vectors.shape[-1])
    return (rows @ matrices).reshape(*vectors.shape[:-1], matrices.shape[-1])


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", a, b)


def length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(dot(vectors, vectors))


def largest(values: np.ndarray) -> np.ndarray:
    """The maximum over the last axis. NumPy's own is slow over a short one."""
    if values.shape[-1] > 8 or values.size < 256:
        return values.max(axis=-1)
    return functools.reduce(np.maximum, np.moveaxis(values, -1, 0))


def ratio(amount: np.ndarray, measure: np.ndarray) -> np.ndarray:
    """amount / measure, where nothing is nothing in any measure."""
    return np.where(amount <= 0, 0.0, amount / measure)


@functools.lru_cache(maxsize=8)
def scatter(count: int, d: int) -> np.ndarray:
    """Fixed random vectors, with no entry near zero."""
    random = np.random.default_rng(d)
    return random.choice([-1, 1], (count, d)) * random.uniform(0.5, 1, (count, d))
