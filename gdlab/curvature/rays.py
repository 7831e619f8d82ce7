"""Walking out along the directions that curvature cannot judge, to see if the loss rises.

Slopes decide, since a constant added to the loss drowns differences in its value.
"""

from typing import NamedTuple

import numpy as np

from gdlab.curvature.newton import LocalModel, Points, dot, largest, length, ratio, scatter
from gdlab.curvature.probe import Probe
from gdlab.curvature.verdicts import Shape, Verdicts

RUNGS = 36
CORRECTIONS = 3
RANDOM_RAYS = 6
SEARCHED_RAYS = 4
SEARCH_STEPS = 24
MOST_AXES = 48
NUMBERS_AT_ONCE = 2**19
NOISE_MARGIN = 8
WIDEST_FLOOR = 0.01  # A minimum that is flat in every direction for further is a plateau.


class Walk(NamedTuple):
    """What was met at each rung (n, rays, rungs)."""

    slope: np.ndarray  # Zero where it is within the noise.
    height: np.ndarray  # The loss above that of the point, likewise.


def judge_rays(probe: Probe, points: Points, model: LocalModel, sizes: np.ndarray) -> Verdicts:
    """Verdicts on the axes that are not firm. Every point has the same number of them."""
    n, d = sizes.shape
    soft = model.axes.mT[~model.firm].reshape(n, -1, d)
    rays = _rays(probe, points, model, soft)
    verdicts = Verdicts.unknown(n)
    at_once = max(1, NUMBERS_AT_ONCE // (rays[0].size * RUNGS))
    for first in range(0, n, at_once):
        some = slice(first, first + at_once)
        distances, relative = _ladders(points[some], model[some], sizes[some], rays[some])
        walk = _walk(probe, points[some], model[some], sizes[some], rays[some], distances)
        verdicts.put(some, _read(walk, relative, points, soft.shape[1]))
    return verdicts


def _rays(probe: Probe, points: Points, model: LocalModel, soft: np.ndarray) -> np.ndarray:
    """Directions (n, rays, d) among the soft axes. The second half opposes the first."""
    n, count, _ = soft.shape
    if count > 1:
        # A run that falls for ever leaves along x. The gradient finds a narrow way down.
        leads = np.stack([points.x * model.scale**2, points.gradient], axis=1) @ soft.mT
        leads /= largest(np.abs(leads))[..., None]
        leads = np.where(np.isfinite(leads), leads, 1.0)
        random = np.tile(np.random.default_rng(0).normal(size=(RANDOM_RAYS, count)), (n, 1, 1))
        if count > MOST_AXES:  # So many can only be confirmed as flat, which any one mix shows.
            mixes = [random[:, :1], leads[:, :1]]
        else:
            lowest = _lowest_mixes(probe, points, soft, random[:, :SEARCHED_RAYS])
            mixes = [np.tile(np.eye(count), (n, 1, 1)), random, leads, lowest]
        soft = np.concatenate(mixes, axis=1) @ soft
    soft = soft / largest(np.abs(soft))[..., None]
    return np.concatenate([soft, -soft], axis=1)


def _lowest_mixes(probe: Probe, points: Points, soft: np.ndarray, mixes: np.ndarray) -> np.ndarray:
    """Turn these mixes of the soft axes to where the loss rises least: a way down may be narrow."""
    extents = np.maximum(np.abs(points.x), points.start)
    units = 1 / largest(np.abs(soft) / np.where(extents > 0, extents, 1)[:, None])
    units *= points.eps**0.25
    axes = soft * units[..., None]
    for turn in 0.7 ** np.arange(SEARCH_STEPS):
        mixes = mixes / length(mixes)[..., None]
        slopes = probe(points.x[:, None] + mixes @ axes).gradient @ axes.mT
        slopes /= largest(np.abs(slopes))[..., None]
        across = slopes - dot(slopes, mixes)[..., None] * mixes
        mixes = mixes - turn * np.nan_to_num(across / length(across)[..., None], posinf=0, neginf=0)
    return mixes * units[:, None]


def _ladders(
    points: Points, model: LocalModel, sizes: np.ndarray, rays: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Distances along each ray, from one rounding to past the origin; and the same as errors."""
    eps = points.eps
    per_distance = largest(ratio(np.abs(rays), model.measures(sizes)[:, None]))
    near = np.where(per_distance < np.inf, 4 * eps / per_distance, eps**2)
    extents = np.maximum(sizes, points.start)
    own = 1 / largest(ratio(np.abs(rays), np.where(extents > 0, extents, 1 / eps)[:, None]))
    whole = length(extents * model.root)[:, None] / length(rays * model.root[:, None])
    far = 4 * np.fmax(own, np.where(whole < np.inf, np.minimum(whole, own / eps), 0))
    distances = near[..., None] * (far / near)[..., None] ** np.linspace(0, 1, RUNGS)
    return distances, distances * per_distance[..., None]


def _walk(
    probe: Probe,
    points: Points,
    model: LocalModel,
    sizes: np.ndarray,
    rays: np.ndarray,
    distances: np.ndarray,
) -> Walk:
    eps, ray = points.eps, rays[:, :, None]
    root = model.root[:, None, None]
    centre = points.x + model.step(points.gradient)
    at = probe.rounded(centre[:, None, None] + distances[..., None] * ray)
    loss, gradient, product = probe(at, ray)
    lowest, blur = loss, 64 * eps * length(at * root)
    for _ in range(CORRECTIONS if model.firm.any() else 0):  # Back down to a valley's floor.
        at = probe.rounded(at + model.step(gradient))
        loss, gradient, product = probe(at, ray)
        lowest = np.fmin(lowest, loss)
    slope = dot(gradient, ray)

    noise = np.zeros_like(slope)
    for pattern in scatter(2, at.shape[-1]) * [[1], [-1]]:
        move = (
            probe.rounded(at + points.jitter * pattern * (np.abs(at) + sizes[:, None, None])) - at
        )
        change = dot(probe(at + move).gradient - gradient, ray) - dot(product, move)
        noise = np.fmax(noise, np.abs(change))
    # Two samples may both be small by chance, so each rung also takes its neighbours'.
    noise[..., 1:] = np.maximum(noise[..., 1:], noise[..., :-1])
    noise[..., :-1] = np.maximum(noise[..., 1:], noise[..., :-1])
    noise += dot(np.abs(model.step(gradient)), np.abs(product))
    noise += eps * dot(np.abs(gradient), np.abs(ray))

    base = np.abs(points.loss)[:, None, None]
    drop = -dot(points.gradient, model.step(points.gradient))[:, None, None]
    height = lowest - points.loss[:, None, None]
    is_level = np.abs(height) <= 64 * eps * base + blur * (blur + np.sqrt(base)) + 4 * drop
    is_flat = (np.abs(slope) <= NOISE_MARGIN * noise) | ~np.isfinite(slope)
    return Walk(np.where(is_flat, 0, slope), np.where(is_level, 0, height))


def _read(walk: Walk, relative: np.ndarray, points: Points, soft: int) -> Verdicts:
    accept, d = points.accept, points.x.shape[1]

    def at(values: np.ndarray, rung: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values, np.minimum(rung, RUNGS - 1)[..., None], -1)[..., 0]

    def first(flags: np.ndarray) -> np.ndarray:
        return np.where(flags.any(axis=-1), flags.argmax(axis=-1), RUNGS)

    rung = np.arange(RUNGS)
    rising = walk.slope > 0
    rising[..., :-1] &= rising[..., 1:]  # One rung alone may be noise.
    turn = first(rising)
    # Past a rise that no slope showed, the walk has left the floor of the valley.
    before = rung < np.minimum(turn, first((walk.height > 0) & (relative > accept)))[..., None]
    falling = before & (walk.slope < 0)
    falling[..., :-1] &= (walk.slope[..., 1:] != 0) | (walk.height[..., 1:] != 0)
    falls = falling.any(axis=-1)
    last_fall = RUNGS - 1 - first(falling[..., ::-1])
    errors = np.where(falls, at(relative, np.maximum(last_fall, 0) + 1), 0)
    # A fall that is only lost in the noise has not ended.
    is_lost = (turn > last_fall + 3) & (errors > points.eps**0.5)
    errors[falls & (is_lost | (last_fall == RUNGS - 1))] = np.inf
    verdicts = Verdicts.by_error(errors.max(axis=1), accept)
    is_minimum = verdicts.shape == Shape.MINIMUM

    is_endless = (turn == RUNGS) & (errors <= accept) & (walk.height == 0).all(axis=-1)
    one_sided = is_endless != np.roll(is_endless, is_endless.shape[1] // 2, axis=1)
    drops_later = (before & (walk.height < 0) & (relative > accept)).any(axis=-1)
    is_plateau = (one_sided | drops_later).any(axis=1)
    if soft == d:
        width = at(relative, turn)
        is_plateau |= ~((turn < RUNGS) & ((width <= WIDEST_FLOOR) | (width == np.inf))).any(axis=1)
    verdicts.refuse(is_minimum & is_plateau, Shape.PLATEAU)

    is_undefined = (before & np.isnan(walk.height) & (relative <= accept)).any(axis=(1, 2))
    is_undersampled = (soft > MOST_AXES) & (turn < RUNGS).any(axis=1)
    verdicts.refuse(is_minimum & (is_undefined | is_undersampled), Shape.UNKNOWN)

    escapes = errors > accept
    fades = walk.slope[..., -1] > walk.slope.min(axis=-1) / 2
    verdicts.refuse((escapes & (turn == RUNGS) & fades).any(axis=1), Shape.PLATEAU)
    nearby = falling & ((relative <= accept**0.5) | (relative == np.inf))
    steepens = (nearby & (walk.slope < 4 * -np.abs(walk.slope[..., :1]))).any(axis=-1)
    verdicts.refuse((escapes & steepens).any(axis=1), Shape.SADDLE)
    return verdicts
