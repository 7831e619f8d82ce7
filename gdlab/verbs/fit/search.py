"""The search for a formula's lowest minimum: guess, improve the best, and guess again near them."""

from collections.abc import Mapping

import numpy as np

from gdlab.verbs.fit import guesses
from gdlab.verbs.fit.candidates import BATCH, Quadratic, Scorer
from gdlab.verbs.fit.curves import FormulaModel

MOST_ROWS = 600
GUESSES_A_ROUND = 16 * BATCH
STEPS_A_ROUND = 16
LAST_STEPS = 30
MOST_ROUNDS = 16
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
        return points[_plainest(points, there, wanted, floor=EXACT_LOSS * len(y))]


def _explored(
    scorer: Scorer, pool: np.ndarray, wanted: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """A batch of good points, the best first."""
    shape = (GUESSES_A_ROUND, len(wanted))
    scorer.find_linear(np.vstack([random.choice(pool, (BATCH - 1, shape[1])), np.ones(shape[1])]))
    is_guessed = ~scorer.is_linear & np.isnan(wanted)
    kept, losses = np.empty((0, shape[1])), np.empty(0)
    # More unknowns hide more minima, so they get more rounds in which to find nothing better.
    patience, idle = min(int(is_guessed.sum()), 5), 0
    for _ in range(MOST_ROUNDS):
        trials = random.choice(pool, shape)
        trials[0] = 1
        if np.isfinite(losses).any():
            mutants = slice(GUESSES_A_ROUND // 4, None)
            trials[mutants] = _mutated(_distinct(kept, losses), trials[mutants], is_guessed, random)
        trials, scores = scorer.projected(np.where(np.isnan(wanted), trials, wanted))
        # Half are the best. A way out of a false minimum looks worse at first, so half are not.
        order = np.argsort(scores)
        others = order[BATCH // 2 : max(BATCH, np.isfinite(scores).sum() // 2)]
        picked = np.append(order[: BATCH // 2], random.choice(others, BATCH // 2, replace=False))
        points, there = scorer.improved(trials[picked], STEPS_A_ROUND)
        has_gained = there.loss.min() < losses.min(initial=np.inf) * (1 - CLEAR_GAIN)
        kept, losses = np.vstack([kept, points]), np.append(losses, there.loss)
        idle = 0 if has_gained else idle + 1
        if idle >= patience and np.isfinite(losses).any():
            break
    return kept[np.argsort(losses)[:BATCH]]


def _distinct(points: np.ndarray, losses: np.ndarray) -> np.ndarray:
    """One point from each of the best few minima."""
    order = np.argsort(losses)
    is_new = np.append(True, losses[order][1:] > losses[order][:-1] * (1 + CLEAR_GAIN))
    return points[order[is_new & np.isfinite(losses[order])][:PARENTS]]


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
    """The better half, and copies of the best with fewer minus signs, which may fit as well."""
    half = points[: BATCH // 2]
    is_flipped = random.random(half.shape) < 0.5
    is_flipped[0] = True
    return np.vstack([half, np.where(is_flipped, np.abs(points[0]), points[0])])


def _plainest(points: np.ndarray, there: Quadratic, wanted: np.ndarray, floor: float) -> int:
    """Of the points that fit equally well, the nearest to what was given, then the least touchy.

    That passes over a sine's aliases, a phase of many turns and a negative width.
    """
    equal = np.flatnonzero(there.loss <= there.loss.min() * (1 + EQUAL_LOSSES) + floor)
    points, slopes = points[equal], np.sqrt(np.einsum("bii->bi", there.gram[equal]))
    distance = np.nansum(np.abs(points - wanted) / (np.abs(points) + np.abs(wanted)), axis=1)
    touchiness = np.sum(np.abs(points) * slopes, axis=1)
    touchiness *= 1 + NEGATIVE_COST * np.sum(points < 0, axis=1)
    return int(equal[np.lexsort([touchiness, distance.round(3)])[0]])
