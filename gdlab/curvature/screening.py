"""Cheap proofs that a point is no minimum, tried before any Hessian is formed."""

import numpy as np

from gdlab.curvature.newton import NOISE_MARGIN, Points, dot, largest, length, scatter
from gdlab.curvature.probe import Probe

SCREENING_STEPS = 40
STRETCHES = np.array([1e-3, 0.03, 0.3, 3])
LEAST_SHRINKING, SHRINKINGS = 1e-3, 6
MOST_RUNAWAYS = 4


def plain_plateaus(probe: Probe, points: Points) -> np.ndarray:
    """Where stretching some parameters never raises the loss, although shrinking shows they matter.

    Separable classes are like that in all parameters, and saturated units in their own. So are a
    few that have run off towards infinity, which matter again only near the size they came from.
    """
    x, d = points.x, points.x.shape[1]
    effect = np.abs(x * probe(x, x * scatter(1, d)).product)
    is_saturated = effect <= points.eps * largest(effect)[:, None]
    growth = np.abs(x) / np.where(points.start > 0, np.minimum(points.start, 1), 1)
    rank = np.argsort(np.argsort(-growth))
    runaways = [(rank <= k) & (growth * LEAST_SHRINKING > 1) for k in range(min(d, MOST_RUNAWAYS))]
    groups = np.stack([np.ones_like(is_saturated), is_saturated, *runaways], axis=1)
    is_tried = groups.any(axis=(0, 2))
    groups, x = groups[:, is_tried, None], x[:, None, None]

    loss, gradient, _ = probe(x + STRETCHES[:, None] * x * groups)
    here = points.loss[:, None, None]
    rises = np.maximum(loss - here, dot(gradient, x * groups)).max(axis=-1)
    least = np.minimum(LEAST_SHRINKING, 1 / largest(growth[:, None, None] * groups))
    factors = LEAST_SHRINKING * (least / LEAST_SHRINKING) ** np.linspace(0, 1, SHRINKINGS)
    inner = probe(np.where(groups, factors[..., None] * x, x)).loss
    level = 64 * points.eps * np.maximum(np.abs(inner[..., :1]), np.abs(here))
    matters = (np.abs(inner - here) > 1000 * level).any(axis=-1)
    return ((rises <= level[..., 0]) & matters).any(axis=1)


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
