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
EQUAL_LOSSES = 1e-6
EXACT_LOSS = 1e-22  # A row's, with the target at size 1: what is left is rounding.
CLEAR_GAIN = 1e-3
NEGATIVE_COST = 0.5


def best_point(model: FormulaModel, given: Mapping[str, float], seed: int) -> np.ndarray:
    """The best parameters found. Every trial begins at the `given` values of those named."""
    random = np.random.default_rng(seed)
    chosen = np.sort(random.choice(model.rows, min(model.rows, MOST_ROWS), replace=False))
    X, y, *weights = (array[chosen] for array in model.data)
    scorer = Scorer(model.curve, X, y, weights[0] if weights else np.ones(len(y)))
    wanted = np.array([given.get(name, np.nan) for name in model.curve.parameters])
    with np.errstate(all="ignore"):
        points = _explored(scorer, guesses.pool(X, y, random), wanted, random)
        points, there = scorer.improved(_with_other_signs(points, random), LAST_STEPS)
        if not np.isfinite(there.loss).any():
            return np.where(np.isnan(wanted), 1.0, wanted)
        return Found.of(points, there, wanted).minima(EQUAL_LOSSES, len(y))[0][0]


class Found(NamedTuple):
    """Points that trials ended at, with their losses and what decides between equal losses."""

    points: np.ndarray
    loss: np.ndarray
    distance: np.ndarray  # From the values that were given.
    touchiness: np.ndarray  # Great for a sine's alias, a phase of many turns, a negative width.

    @classmethod
    def of(cls, points: np.ndarray, there: Quadratic, wanted: np.ndarray) -> "Found":
        distance = np.nansum(np.abs(points - wanted) / (np.abs(points) + np.abs(wanted)), axis=1)
        touchiness = np.sum(np.abs(points) * np.einsum("bii->bi", there.gram) ** 0.5, axis=1)
        touchiness *= 1 + NEGATIVE_COST * np.sum(points < 0, axis=1)
        return cls(points, there.loss, distance.round(2), touchiness)

    def joined(self, other: "Found") -> "Found":
        return Found(*map(np.concatenate, zip(self, other, strict=True)))

    def minima(self, tolerance: float, rows: int) -> list[np.ndarray]:
        """The points in groups of equal loss: the lowest group first, and its plainest point."""
        left, groups = np.ones(len(self.loss), bool), []
        while left.any() and len(groups) < PARENTS:
            highest = self.loss[left].min() * (1 + tolerance) + EXACT_LOSS * rows
            equal = np.flatnonzero(left & (self.loss <= highest))
            groups.append(
                self.points[equal[np.lexsort([self.touchiness[equal], self.distance[equal]])]]
            )
            left[equal] = False
        return groups


def _explored(
    scorer: Scorer, pool: np.ndarray, wanted: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Half a batch of good points, the best first."""
    shape, rows = (GUESSES_A_ROUND, len(wanted)), len(scorer.rows[1])
    scorer.find_linear(np.vstack([random.choice(pool, (BATCH - 1, shape[1])), np.ones(shape[1])]))
    is_guessed = ~scorer.is_linear & np.isnan(wanted)
    found = Found(np.empty((0, shape[1])), *np.empty((3, 0)))
    # More unknowns hide more minima, so they get more rounds in which to find nothing better.
    patience, idle = min(int(is_guessed.sum()), MOST_IDLE_ROUNDS), 0
    for _ in range(MOST_ROUNDS):
        trials, least = random.choice(pool, shape), found.loss.min(initial=np.inf)
        trials[0] = 1
        if np.isfinite(least):
            parents = np.array([group[0] for group in found.minima(CLEAR_GAIN, rows)])
            mutants = slice(GUESSES_A_ROUND // 4, None)
            trials[mutants] = _mutated(parents, trials[mutants], is_guessed, random)
        trials, scores = scorer.projected(np.where(np.isnan(wanted), trials, wanted))
        points, there = scorer.improved(trials[_promising(scores, random)], STEPS_A_ROUND)
        found = found.joined(Found.of(points, there, wanted))
        idle = 0 if there.loss.min() < least * (1 - CLEAR_GAIN) - EXACT_LOSS * rows else idle + 1
        if idle >= patience and np.isfinite(found.loss).any():
            break
    lowest = found.points[[found.loss.argmin()]]
    ranked = np.vstack(found.minima(CLEAR_GAIN, rows))
    return np.vstack([ranked[: BATCH // 2 - 1], lowest])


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
