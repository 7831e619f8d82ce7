"""Cheap proofs that a point is no minimum, tried before any Hessian is formed."""

import numpy as np

from gdlab.curvature.newton import NOISE_MARGIN, Points, dot, largest, length, scatter
from gdlab.curvature.probe import Probe

SCREENING_STEPS = 40
STRETCHES = np.array([-0.999, 1e-3, 0.03, 0.3, 3])  # One far inwards, then ever further out.


def plain_plateaus(probe: Probe, points: Points) -> np.ndarray:
    """Where stretching the parameters never raises the loss, although they do matter.

    Separable classes are like that in all parameters, and saturated units in their own.
    """
    x = points.x
    effect = np.abs(x * probe(x, x * scatter(1, x.shape[1])).product)
    is_saturated = effect <= points.eps * largest(effect)[:, None]
    rays = np.stack([x, x * is_saturated], axis=1)[:, :, None]
    loss, gradient, _ = probe(x[:, None, None] + STRETCHES[:, None] * rays)
    heights = loss - points.loss[:, None, None]
    level = 64 * points.eps * np.maximum(np.abs(loss[..., :1]), np.abs(points.loss)[:, None, None])
    never_rises = (np.maximum(heights, dot(gradient, rays)) <= level)[..., 1:].all(axis=-1)
    return (never_rises & (np.abs(heights[..., 0]) > 1000 * level[..., 0])).any(axis=1)


def plain_slopes(probe: Probe, points: Points) -> np.ndarray:
    """An error above the accepted one where a few products show that; elsewhere zero.

    Each step of conjugate gradients is longer than the last and shorter than Newton's. So once it
    leaves the accepted radius, with the loss still falling, the minimum is outside too.
    """
    n, d = points.x.shape
    size = length(np.maximum(np.abs(points.x), points.start))
    radius, error = 2 * points.accept * size, np.zeros(n)
    step, stiffest = np.zeros((n, d)), np.zeros(n)
    residual, direction = -points.gradient, -points.gradient
    live = np.flatnonzero((length(residual) > 0) & (radius > 0))
    for _ in range(min(d // 4, SCREENING_STEPS)):
        if not live.size:
            break
        unit = direction[live] / length(direction[live])[:, None]
        product = probe(points.x[live], unit).product
        curvature, before = dot(unit, product), dot(residual[live], residual[live])
        stiffest[live] = np.fmax(stiffest[live], length(product))
        advance = np.where(curvature > 0, dot(residual[live], unit) / curvature, size[live])
        step[live] += advance[:, None] * unit
        residual[live] -= advance[:, None] * product
        after = dot(residual[live], residual[live])
        direction[live] = residual[live] + (after / before)[:, None] * direction[live]
        live = live[(length(step[live]) <= radius[live]) & (after > 0)]
    out = np.flatnonzero(length(step) > radius)
    if out.size:
        unit = step[out] / length(step[out])[:, None]
        slope = dot(probe(points.x[out] + radius[out, None] * unit).gradient, unit)
        root = np.sqrt(stiffest[out])[:, None]
        falls = out[slope < -NOISE_MARGIN * (points[out].rounding(root) * root)[:, 0]]
        error[falls] = length(step[falls]) / size[falls]
    return error
