"""The common verdicts, from one Newton step: a round bowl, or plainly not there yet."""

import numpy as np

from gdlab.curvature.newton import (
    MOST_BEND,
    MOST_ROUNDINGS,
    NOISE_MARGIN,
    LocalModel,
    Points,
    diagonal_root,
    dot,
    gradient_noise,
    largest,
    length,
    ratio,
    scatter,
    times,
)
from gdlab.curvature.probe import Probe
from gdlab.curvature.singular import judge_singular
from gdlab.curvature.verdicts import Shape, Verdicts


def judge_smooth(probe: Probe, points: Points, hessian: np.ndarray) -> Verdicts:
    """For any loss. Whatever a Newton step cannot settle goes on to `judge_singular`."""
    model = LocalModel(hessian, diagonal_root(hessian), points.eps)
    # Curvature counts by its size, so that this step leads downhill anywhere.
    slopes = model.slopes(points.gradient) / np.maximum(np.abs(model.values), model.softest)
    step = -times(slopes, model.axes.mT)
    measures = model.measures(points.sizes(step))
    error = largest(ratio(np.abs(step), measures))
    verdicts = Verdicts.by_error(error, points.accept)

    noise_reach = NOISE_MARGIN * MOST_ROUNDINGS * points.rounding(model.root)[:, 0]
    near = np.maximum(points.accept * length(measures * model.root), noise_reach)
    is_near = -dot(points.gradient, step) <= near**2 * np.abs(model.values).max(axis=1)
    settled = np.zeros(len(points), bool)
    far = np.flatnonzero(~is_near & (error > points.accept))
    if far.size:
        # Beside a kink the step is long although the minimum is near, but the slope soon turns.
        move = step[far] * (points.reach / np.minimum(error[far], 1 / points.eps))[:, None]
        settled[far] = dot(probe(points.x[far] + move).gradient, move) < 0
    bowls = np.flatnonzero((is_near | (error <= points.accept)) & model.firm.all(axis=1))
    if bowls.size:
        error, settled[bowls] = _bowl_error(probe, points[bowls], model[bowls], step[bowls])
        verdicts.put(bowls, Verdicts.by_error(error, points.accept))
    rest = np.flatnonzero(~settled)
    if rest.size:
        verdicts.put(rest, judge_singular(probe, points[rest], hessian[rest], step[rest]))
    verdicts.refuse(np.isnan(verdicts.error), Shape.UNKNOWN)
    return verdicts


def small_moves(probe: Probe, points: Points, root: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Four moves (n, 4, d) from each point, in opposite pairs, that show the gradient's noise."""
    least = np.where(root > 0, 64 * points.rounding(root) / root, 0)
    radius = points.jitter * points.sizes(step) + least
    pair = scatter(2, radius.shape[1])
    moves = np.where(radius > 0, radius, points.eps**2)[:, None] * np.concatenate([pair, -pair])
    return probe.rounded(points.x[:, None] + moves) - points.x[:, None]


def sample_noise(
    probe: Probe, points: Points, model: LocalModel, step: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Small moves, and the gradient's noise after each."""
    moves = small_moves(probe, points, model.root, step)
    gradients = probe(points.x[:, None] + moves).gradient
    return moves, gradient_noise(points, moves, gradients, model.hessian)


def _bowl_error(
    probe: Probe, points: Points, model: LocalModel, step: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The error, and whether the model holds all around and past the minimum that it predicts."""
    moves, noise = sample_noise(probe, points, model, step)
    most_noise = MOST_ROUNDINGS * points.rounding(model.root) * model.root
    # Near zero the moves dwarf the point, and even a slight bend outweighs its rounding.
    most_noise += points.jitter**0.5 * times(np.abs(moves[:, 0]), np.abs(model.hessian))
    is_smooth = (np.abs(noise) <= most_noise[:, None]).all(axis=(1, 2))
    is_smooth &= model.foresees(moves, noise).all(axis=1)

    change = probe.with_hessians(points.x + 4 * step).product - model.hessian
    even = model.axes / np.sqrt(model.values)[:, None]  # In these, the Hessian is the identity.
    is_steady = length((even.mT @ change @ even).reshape(len(points), -1)) <= MOST_BEND
    return model.error(points, noise), is_smooth & is_steady
