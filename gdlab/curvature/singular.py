"""Verdicts where curvature does not decide: flat valleys, x⁴, inflections, plateaus and kinks."""

import numpy as np

from gdlab.curvature.kinks import kink_error
from gdlab.curvature.newton import (
    MOST_BEND,
    MOST_ROUNDINGS,
    LocalModel,
    Points,
    diagonal_root,
    gradient_noise,
    scatter,
    times,
)
from gdlab.curvature.probe import Probe
from gdlab.curvature.rays import judge_rays
from gdlab.curvature.screening import plain_plateaus
from gdlab.curvature.verdicts import Shape, Verdicts


def judge_singular(probe: Probe, points: Points, hessian: np.ndarray, step: np.ndarray) -> Verdicts:
    """Newton's step judges the axes whose curvature is steady nearby, and rays judge the rest."""
    hessian, sizes = np.where(np.isfinite(hessian), hessian, 0), points.sizes(step)
    # The neighbourhood takes in the minimum that the step predicts, if that is near enough.
    radius = np.fmax(2 * points.eps**0.5 * sizes, 4 * np.fmin(np.abs(step), points.accept * sizes))
    radius = np.where(radius > 0, radius, points.eps**2)
    model, is_kink, is_saddle = _steady_model(probe, points, hessian, radius)
    moves = points.jitter * model.measures(sizes)[:, None] * scatter(4, sizes.shape[1])
    moves = probe.rounded(points.x[:, None] + moves) - points.x[:, None]
    noise = gradient_noise(points, moves, probe(points.x[:, None] + moves).gradient, hessian)
    verdicts = Verdicts.by_error(model.error(points, noise, sizes), points.accept)
    is_near = verdicts.shape == Shape.MINIMUM
    verdicts.refuse(is_near & is_saddle, Shape.SADDLE)

    soft = np.where(is_near & ~is_saddle, np.sum(~model.firm, axis=1), 0)
    for count in np.unique(soft[soft > 0]):
        group = np.flatnonzero(soft == count)
        error, shape = judge_rays(probe, points[group], model[group], sizes[group])
        verdicts.put(group, Verdicts(np.maximum(error, verdicts.error[group]), shape))
    if len(flat := np.flatnonzero((soft > 0) & (verdicts.shape == Shape.MINIMUM))):
        verdicts.refuse(flat[plain_plateaus(probe, points[flat])], Shape.PLATEAU)
    if sizes.shape[1] > 1:
        for i in np.flatnonzero(is_kink & (verdicts.shape == Shape.MINIMUM)):
            one = slice(i, i + 1)
            verdicts.put(one, kink_error(probe, points[one], sizes[i], verdicts.error[i]))
    return verdicts


def _steady_model(
    probe: Probe, points: Points, hessian: np.ndarray, radius: np.ndarray
) -> tuple[LocalModel, np.ndarray, np.ndarray]:
    """The model of each point's neighbourhood; whether it holds a kink; whether it curves down."""
    moves = radius[:, None] * scatter(1, radius.shape[1]) * [[1], [-1]]
    _, gradients, hessians = probe.with_hessians(points.x[:, None] + moves)
    hessians = np.concatenate([hessian[:, None], hessians], axis=1)
    hessians[~np.isfinite(hessians)] = 0
    root = diagonal_root(hessians).max(axis=1)
    model = LocalModel(hessians.mean(axis=1), root, points.eps)

    explained = 2 * times(radius, np.abs(hessians).max(axis=1))
    explained += MOST_ROUNDINGS * points.rounding(root) * diagonal_root(hessians).min(axis=1)
    is_kink = (np.abs(gradients - points.gradient[:, None]) > explained[:, None]).any(axis=(1, 2))

    along = np.einsum("nij,nkij->nkj", model.axes, hessians @ model.axes[:, None])
    is_steady = np.ptp(along, axis=1) <= MOST_BEND * np.abs(model.values)
    misses = gradient_noise(points, moves, gradients, model.hessian)
    is_steady &= model.foresees(moves, misses) & ~is_kink[:, None]
    model.firm &= is_steady
    # Beside a curved valley the floor seems to bend down, by as much as the point is off it.
    is_saddle = (is_steady & (model.values < -(points.reach**0.5))).any(axis=1)
    return model, is_kink, is_saddle
