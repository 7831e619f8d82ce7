"""Ranks and intervals. Every optimizer ran on the same trials, so each test is a paired one."""

import math
from typing import Any

import numpy as np
lazy from scipy.special import stdtrit

from gdlab.verbs.scores import Scores, mean

SIGNIFICANCE = 0.05  # Shared by the two tests.
CONFIDENCE = 0.95


def ranks(
    scores: Scores,
    units: int,
    has_goal: bool,
    dtype: Any,
    tol: float | None,
    error: np.ndarray | float = 0.0,
    ran_out: np.ndarray | bool = False,
) -> np.ndarray:
    """A rank from 1 for each row. One that cannot be told from its group's leader shares its rank.

    `units` is the number of independent trials: with starts and seeds, the seeds. Scores that
    differ by less than their `error` count as equal. Of those that `ran_out` of steps when all but
    converged, the nearer to the minimum is ahead.
    """
    eps = float(np.finfo(dtype).eps)
    losses = _comparable(scores.levelled(dtype, tol, error), scores.first_loss, eps)
    costs = np.log1p(np.where(scores.arrived, scores.evaluations, 2 * scores.evaluations.max() + 1))
    # A later criterion speaks only where the earlier finds the runs equal.
    criteria = (
        [costs, np.where(scores.arrived, losses.min(), losses)] if has_goal else [losses, costs]
    )
    slopes = np.where(ran_out, scores.grad_norm, 0).astype(float)
    criteria.append(np.log(np.maximum(slopes, np.finfo(float).tiny)))
    criteria = [by_unit(values, units) for values in criteria]
    order = np.lexsort([mean(values) for values in reversed(criteria)])
    result = np.ones(len(order), int)
    leader = order[0]
    for place, row in enumerate(order, start=1):
        if _is_behind([values[row] - values[leader] for values in criteria], eps**0.5):
            leader, result[row] = row, place
        result[row] = result[leader]
    return result


def typical(values: np.ndarray, units: int) -> tuple[float, float, float]:
    """The geometric mean of the finite values, and its interval; plain if any is negative.

    A loss that has rounded to zero counts as the least of the others.
    """
    groups = [group[np.isfinite(group)] for group in values.reshape(-1, units).T]
    groups = [group for group in groups if group.size]
    if not groups:
        return np.nan, np.nan, np.nan
    if np.ptp(np.concatenate(groups)) == 0:  # Nothing was random.
        return float(groups[0][0]), np.nan, np.nan
    is_positive = all((group >= 0).all() for group in groups)
    if is_positive:
        least = min(group[group > 0].min(initial=np.inf) for group in groups)
        groups = [np.log(np.maximum(group, least)) for group in groups]
    sample = np.array([mean(group) for group in groups])
    margin = _t_margin(sample, 1 - CONFIDENCE) if len(sample) > 1 else np.nan
    estimate = mean(sample) + np.array([0, -margin, margin])
    with np.errstate(over="ignore"):
        return tuple(np.exp(estimate) if is_positive else estimate)


def by_unit(values: np.ndarray, units: int) -> np.ndarray:
    """Runs that share a seed, from different starts, are one piece of evidence."""
    return values.reshape(len(values), -1, units).mean(axis=1)


def _comparable(losses: np.ndarray, first: np.ndarray, eps: float) -> np.ndarray:
    """Losses on a scale free of units, a log one if it can be. Divergence is worse than any."""
    is_finite = np.isfinite(losses)
    known = np.r_[losses[is_finite], first[np.isfinite(first)]]
    if not known.any():
        return 1.0 * ~is_finite
    losses = np.where(is_finite, losses, known.max())
    if (known >= 0).all():
        scaled = np.log(np.maximum(losses, known[known > 0].min() * eps))
    else:
        scaled = np.arcsinh(losses / np.median(np.abs(known[known != 0])))
    return scaled + ~is_finite


def _is_behind(gaps_by_criterion: list[np.ndarray], rounding: float) -> bool:
    for raw in gaps_by_criterion:
        gaps = np.where(np.abs(raw) > rounding, raw, 0)
        if _is_positive(gaps):
            return True
        if np.count_nonzero(gaps) > len(gaps) / 2:
            break
    return False


def _is_positive(gaps: np.ndarray) -> bool:
    """Student's test, which needs few trials, or the sign test, which no outlier blunts."""
    if len(gaps) == 1:
        return bool(gaps[0] > 0)
    worse, unequal = int((gaps > 0).sum()), int(np.count_nonzero(gaps))
    chance = 2 * sum(math.comb(unequal, k) for k in range(worse, unequal + 1)) / 2**unequal
    return chance < SIGNIFICANCE / 2 or bool(gaps.mean() > _t_margin(gaps, SIGNIFICANCE / 2))


def _t_margin(sample: np.ndarray, chance: float) -> float:
    """How far the sample's mean strays, either way, with this chance."""
    with np.errstate(over="ignore"):
        error = sample.std(ddof=1) / len(sample) ** 0.5
    return float(stdtrit(len(sample) - 1, 1 - chance / 2) * error)
