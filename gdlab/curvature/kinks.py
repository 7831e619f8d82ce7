"""A minimum on a kink: no direction is downhill for all the gradients around it.

Rays miss the way down along a crease. This is gradient sampling (Burke, Lewis and Overton, 2005),
with each new sample taken in the direction that the earlier ones leave open.
"""

import numpy as np

from gdlab.curvature.newton import Points, scatter
from gdlab.curvature.probe import Probe
from gdlab.curvature.verdicts import Shape, Verdicts

MOST_PARAMETERS = 40


def kink_error(probe: Probe, point: Points, sizes: np.ndarray, least: float) -> Verdicts:
    """The verdict on one point, whose error is known to be `least` or more."""
    verdict = Verdicts.unknown(1)
    if len(sizes) <= MOST_PARAMETERS:
        verdict.shape[0] = Shape.SLOPE
        for radius in (min(max(least, 32 * point.eps), point.accept), point.accept):
            if _is_enclosed(probe, point.x[0], np.where(sizes > 0, radius * sizes, point.eps**2)):
                return Verdicts.by_error(np.array([radius]), point.accept)
    return verdict


def _is_enclosed(probe: Probe, x: np.ndarray, box: np.ndarray) -> bool:
    """Whether zero is a weighted mean of gradients in the box around x."""
    pattern = scatter(2 * len(x), len(x))
    gradients = probe(x + box * np.concatenate([pattern, -pattern])).gradient
    scale = np.abs(gradients).max(axis=0)
    scale[scale == 0] = 1
    for _ in range(20 + 10 * len(x)):
        if not np.isfinite(gradients).all():
            return False
        nearest = _nearest_to_zero(gradients / scale)
        if np.abs(nearest).max() <= 64 * probe.eps:
            return True
        direction = -nearest / scale
        gradient = probe(x + direction / np.abs(direction / box).max()).gradient
        if (gradient / scale) @ nearest > nearest @ nearest / 2:
            return False
        gradients = np.vstack([gradients, gradient])
    return False


def _nearest_to_zero(corners: np.ndarray) -> np.ndarray:
    """The shortest vector in the convex hull of some rows, by Wolfe's method (1976)."""
    face, weights = corners[:1], np.ones(1)
    nearest = face[0]
    for _ in range(4 * len(corners)):
        face, weights = np.vstack([face, corners[np.argmin(corners @ nearest)]]), np.r_[weights, 0]
        while True:
            rest = np.linalg.lstsq((face[1:] - face[0]).T, -face[0])[0]
            target = np.r_[1 - rest.sum(), rest]
            if (target >= 0).all():
                break
            # Go towards the nearest point of the face's plane, until a corner drops out.
            with np.errstate(all="ignore"):
                shares = np.where(target < 0, weights / (weights - target), np.inf)
            kept = np.arange(len(face)) != shares.argmin()
            face, weights = face[kept], (weights + shares.min() * (target - weights))[kept]
        weights, nearer = target, target @ face
        if nearer @ nearer >= nearest @ nearest:
            break
        nearest = nearer
    return nearest
