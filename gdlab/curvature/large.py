"""Verdicts from Hessian-vector products alone, for problems with many parameters."""

import contextlib
from collections.abc import Callable

import numpy as np

from gdlab.curvature.newton import (
    COUPLED_SHARE,
    MOST_BEND,
    MOST_ROUNDINGS,
    NOISE_MARGIN,
    Points,
    dot,
    largest,
    length,
    ratio,
    scatter,
)
from gdlab.curvature.probe import Probe
from gdlab.curvature.smooth import small_moves
from gdlab.curvature.verdicts import Shape, Verdicts

BALANCING_ROUNDS = 24
MOST_SOLVER_STEPS = 2000
MOST_SOLVER_WORK = 2**33
MOST_TRACE = 1e-4


class Undecided(Exception):
    """The point is no minimum, or cannot be shown to be one."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape


def judge_large(probe: Probe, point: Points) -> Verdicts:
    """The verdict on one point. Only a bowl, or a straight valley, can be confirmed."""
    try:
        return Verdicts.by_error(np.array([_error(probe, point)]), point.accept)
    except Undecided as undecided:
        return Verdicts(np.array([np.inf]), np.array([undecided.shape], np.int8))


def _error(probe: Probe, point: Points) -> float:
    x, gradient, eps = point.x[0], point.gradient[0], point.eps
    root = _balance(probe, x)
    if not root.any():
        raise Undecided(Shape.UNKNOWN)
    scale = np.where(root > 0, root, root.max())
    most_steps = int(np.clip(MOST_SOLVER_WORK // probe.cost, 100, MOST_SOLVER_STEPS))

    def product(v: np.ndarray, move: np.ndarray | float = 0.0) -> np.ndarray:
        return probe(x + move, v / scale).product / scale

    def solve(target: np.ndarray, tolerance: float) -> np.ndarray:
        return _conjugate_gradients(product, target, tolerance, most_steps, eps)

    guess = -gradient / scale**2
    moves = small_moves(probe, point, root[None], guess[None])[0]
    noise = probe(x + moves).gradient - gradient - probe(x, moves).product
    noise = np.abs(noise).max(axis=0) / scale
    rounding = point.rounding(root)[0, 0]
    most_noise = MOST_ROUNDINGS * rounding + point.jitter**0.5 * np.abs(moves[0] * scale).max()
    if not (noise <= np.minimum(most_noise, MOST_BEND * np.abs(moves[0]) * root)).all():
        raise Undecided(Shape.UNKNOWN)
    slopes = gradient / scale
    step = -solve(slopes, float(2 * length(noise) + 64 * eps * length(slopes))) / scale
    # The solver stops at the noise of the whole, which may hide one small parameter's error.
    alone = np.maximum(np.abs(slopes) - 16 * np.maximum(noise, eps * np.abs(x) * root), 0) / scale
    blur = NOISE_MARGIN * length(noise) / scale
    sizes = point.settled_sizes(step[None], blur, root[None])[0]
    coupled = np.abs(probe(x, sizes * scatter(2, len(x))).product).max(axis=0) / scale**2
    measures = np.maximum(sizes, COUPLED_SHARE * coupled)
    error = float(largest(ratio(np.maximum(np.abs(step) - blur, alone), measures)))
    if not error <= point.accept:
        return error

    # Solving H v = H test meets any downward curvature, and leaves the flat part of the test.
    # Beside an inflection rounding hides the slope, so curvature that slight counts as flat.
    flat = test = scatter(1, len(x))[0]
    slight = 8 * eps**0.5
    for _ in range(2):  # The second round sheds what the solver left of the curved part.
        flat = flat / (length(flat) or 1)
        flat = flat - solve(product(flat), slight)
    ahead = np.nan_to_num(step * scale / np.abs(step * scale).max())
    for v, move in ((test, moves[0]), (test, 4 * step), (ahead, 4 * step)):
        change = solve(product(v, move) - product(v), slight * max(1, eps**0.5 * length(v)))
        if not np.abs(change).max() <= MOST_BEND:
            raise Undecided(Shape.UNKNOWN)
    if length(flat) > 0.05:
        # Far along the valley, even a trace of a curved direction bends the gradient.
        with contextlib.suppress(Undecided):
            trace = solve(product(flat), 64 * eps)
            if length(trace) <= MOST_TRACE * length(flat):  # More is a slight curve, which counts.
                flat = flat - trace
        _check_straight_valley(probe, point, flat / scale, root)
    return error


def _check_straight_valley(probe: Probe, point: Points, flat: np.ndarray, root: np.ndarray) -> None:
    """The gradient must follow the model along a flat direction, however far."""
    x, eps = point.x[0], point.eps
    flat = flat / np.abs(flat).max()
    if dot(flat, probe(x, flat).product) < -64 * eps * length(flat * root) ** 2:
        raise Undecided(Shape.SADDLE)
    extent = max(np.abs(x).max(), point.start.max()) or 1.0
    for distance in np.outer(extent * np.geomspace(1e-3, 1e3, 7), [1, -1]).ravel():
        move = probe.rounded(x + distance * flat) - x
        loss, gradient, _ = probe(x + move)
        bend = probe(x, move).product
        blur = MOST_ROUNDINGS * (point.rounding(root)[0, 0] + eps * length(move * root))
        is_straight = (np.abs(gradient - point.gradient[0] - bend) <= blur * root).all()
        rise = loss - point.loss[0] - dot(point.gradient[0] + bend / 2, move)
        if not (is_straight and abs(rise) <= blur * (blur + np.abs(point.loss[0]) ** 0.5)):
            raise Undecided(Shape.UNKNOWN)


def _balance(probe: Probe, x: np.ndarray) -> np.ndarray:
    """A stand-in for √|Hᵢᵢ|: the scales that give each row of the Hessian a length near 1."""
    random, scale = np.random.default_rng(0), np.ones(len(x))
    for _ in range(BALANCING_ROUNDS):
        rows = probe(x, random.normal(size=(4, len(x))) / scale).product / scale
        lengths = length(rows.T) / 2
        if not np.isfinite(lengths).all():
            raise Undecided(Shape.UNKNOWN)
        scale *= np.sqrt(np.where(lengths > 0, lengths, 1))
        if ((lengths == 0) | ((lengths > 1 / 64) & (lengths < 8))).all():
            break
    return np.where(lengths > 0, scale, 0)


def _conjugate_gradients(
    product: Callable[[np.ndarray], np.ndarray],
    target: np.ndarray,
    tolerance: float,
    most_steps: int,
    eps: float,
) -> np.ndarray:
    solution, residual, direction = np.zeros_like(target), target, target
    for _ in range(most_steps):
        before = dot(residual, residual)
        if before <= tolerance**2:
            return solution
        unit = direction / length(direction)
        image = product(unit)
        curvature = dot(unit, image)
        if not curvature > 0:
            raise Undecided(Shape.SADDLE if curvature < -(eps**0.5) else Shape.UNKNOWN)
        advance = dot(residual, unit) / curvature
        solution, residual = solution + advance * unit, residual - advance * image
        direction = residual + dot(residual, residual) / before * direction
    raise Undecided(Shape.UNKNOWN)
