"""The search for a formula's lowest minimum: guess, improve the best, and guess again near them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gdlab.verbs.fit import guesses
from gdlab.verbs.fit.candidates import BATCH, Quadratic, Scorer
from gdlab.verbs.fit.curves import FormulaModel

MOST_ROWS = 600
GUESSES_A_ROUND = 16 * BATCH
STEPS_A_ROUND = 16
LAST_STEPS = 30
MOST_ROUNDS, MOST_IDLE_ROUNDS = 16, 5
PARENTS = 6
CLEAR_GAIN = 1e-3
EXACT_LOSS = 1e-22  # A row's, with the target at size 1: what is left is rounding.
# These are in units of chi-squared, of which noise alone explains a few.
WITHIN_NOISE = 6
TOUCHINESS_COST = 4  # For each factor of e.
DISTANCE_COST = 20  # For leaving a given value altogether.
NEGATIVE_FACTOR = 1.5  # A minus sign makes a point count as this much touchier.


def best_point(model: FormulaModel, given: Mapping[str, float], seed: int) -> np.ndarray:
    """The best parameters found. Every trial begins at the `given` values of those named."""
    random = np.random.default_rng(seed)
    chosen = np.sort(random.choice(model.rows, min(model.rows, MOST_ROWS), replace=False))
    X, y, *weights = (array[chosen] for array in model.data)
    bounds = np.array(model.bounds or np.outer([-np.inf, np.inf], np.ones(model.layout.size)))
    scorer = Scorer(model.curve, X, y, weights[0] if weights else np.ones(len(y)), bounds)
    wanted = np.array([given.get(name, np.nan) for name in model.curve.parameters])
    with np.errstate(all="ignore"):
        points = _explored(scorer, guesses.pool(X, y, random), wanted, random)
        points, there = scorer.improved(_with_other_signs(points, random), LAST_STEPS)
        if not np.isfinite(there.loss).any():
            return np.where(np.isnan(wanted), 1.0, wanted)
        found = Found.of(points, there, wanted, len(y))
        is_as_good = found.misfit <= found.misfit.min() + WITHIN_NOISE
        return points[np.argmin(np.where(is_as_good, found.cost, np.inf))]


class Found(NamedTuple):
    """Points that trials ended at.

    Of fits that the rows cannot tell apart, the plainest should win. So `cost` adds to `misfit`
    for touchiness: how much the curve moves when every parameter changes by a small share. It is
    great for a sine's alias, a phase of many turns, and peaks that cancel each other.
    """

    points: np.ndarray
    misfit: np.ndarray  # Minus twice the log likelihood.
    cost: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, there: Quadratic, wanted: np.ndarray, rows: int) -> Found:
        misfit = rows * np.log(there.loss + EXACT_LOSS * rows)
        distance = np.nansum(np.abs(points - wanted) / (np.abs(points) + np.abs(wanted)), axis=1)
        signs = np.where(points < 0, NEGATIVE_FACTOR, 1)
        effects = signs * np.abs(points) * np.einsum("bii->bi", there.gram) ** 0.5
        touchiness = (1 + effects.sum(axis=1)) * signs.prod(axis=1)
        return cls(
            points, misfit, misfit + TOUCHINESS_COST * np.log(touchiness) + DISTANCE_COST * distance
        )

    def joined(self, other: Found) -> Found:
        return Found(*map(np.concatenate, zip(self, other, strict=True)))

    def distinct(self, gap: float) -> np.ndarray:
        """The cheapest point of each of the best few minima, whose misfits are `gap` apart."""
        cost, chosen = self.cost.copy(), list[int]()
        while len(chosen) < PARENTS and np.isfinite(cost.min()):
            chosen.append(int(cost.argmin()))
            cost[np.abs(self.misfit - self.misfit[chosen[-1]]) < gap] = np.inf
        return self.points[chosen]


def _explored(
    scorer: Scorer, pool: np.ndarray, wanted: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Half a batch of good points, the best first."""
    shape, rows = (GUESSES_A_ROUND, len(wanted)), len(scorer.rows[1])
    scorer.find_linear(np.vstack([random.choice(pool, (BATCH - 1, shape[1])), np.ones(shape[1])]))
    is_guessed = ~scorer.is_linear & np.isnan(wanted)
    found, gap = Found(np.empty((0, shape[1])), np.empty(0), np.empty(0)), CLEAR_GAIN * rows
    # More unknowns hide more minima, so they get more rounds in which to find nothing better.
    patience, idle = min(int(is_guessed.sum()), MOST_IDLE_ROUNDS), 0
    for _ in range(MOST_ROUNDS):
        trials, least = random.choice(pool, shape), found.cost.min(initial=np.inf)
        trials[0] = 1
        if np.isfinite(least):
            mutants = slice(GUESSES_A_ROUND // 4, None)
            trials[mutants] = _mutated(found.distinct(gap), trials[mutants], is_guessed, random)
        trials = _within(trials, scorer.low, scorer.high, random)
        trials, losses = scorer.projected(np.where(np.isnan(wanted), trials, wanted))
        points, there = scorer.improved(trials[_promising(losses, random)], STEPS_A_ROUND)
        found = found.joined(Found.of(points, there, wanted, rows))
        idle = 0 if found.cost.min() < least - gap else idle + 1
        if idle >= patience and np.isfinite(found.cost).any():
            break
    cheapest, closest = np.argsort(found.cost), np.argsort(found.misfit)
    return found.points[np.append(cheapest[: BATCH // 4], closest[: BATCH // 4])]


def _within(
    trials: np.ndarray, low: np.ndarray, high: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """A guess outside its bounds is mirrored in the nearer one, or else drawn between them."""
    mirrored = 2 * np.clip(trials, low, high) - trials
    is_out = (mirrored < low) | (mirrored > high)
    if not is_out.any():
        return mirrored
    return np.where(is_out, low + (high - low) * random.random(trials.shape), mirrored)


def _promising(losses: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A batch, of which only half are the best: a way out of a false minimum looks bad at first."""
    order = np.argsort(losses)
    others = order[BATCH // 2 : max(BATCH, np.isfinite(losses).sum() // 2)]
    return np.append(order[: BATCH // 2], random.choice(others, BATCH // 2, replace=False))


def _mutated(
    parents: np.ndarray, fresh: np.ndarray, is_guessed: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Copies of the parents in which about two parameters have new values."""
    count, guessed = len(fresh), np.flatnonzero(is_guessed)
    children = parents[(random.random(count) ** 2 * len(parents)).astype(int)]
    if not len(guessed):
        return children
    # One peak of several is found beside another, or as wide as another.
    siblings = np.take_along_axis(children, random.choice(guessed, fresh.shape), axis=1)
    jitter = 10 ** random.uniform(-2.5, 0, fresh.shape) * random.normal(size=fresh.shape)
    values = np.where(random.random(fresh.shape) < 0.3, siblings * np.exp(jitter), fresh)
    changes = random.random(fresh.shape) < 1.5 / len(guessed)
    changes[range(count), random.choice(guessed, count)] = True
    return np.where(changes & is_guessed, values, children)


def _with_other_signs(points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The points, and copies of the first with fewer minus signs, which may fit as well."""
    is_flipped = random.random(points.shape) < 0.5
    is_flipped[0] = True
    return np.vstack([points, np.where(is_flipped, np.abs(points[0]), points[0])])
