"""Where to look next. Points are rows of coordinates, and the rate's are decades."""

import numpy as np

from gdlab.verbs.tune.ledger import Ledger
from gdlab.verbs.tune.space import Space

SPREAD_OF_RATES = (-1.0, 0.9)  # Decades about the best rate at the default settings.
SHARE_KEPT, SHARE_JUMPING = 0.75, 0.3
PARENT_ODDS = 0.6  # Each setting is this much less likely to be varied than the next better one.
# Decades of rate that are not worth splitting: beside the best, and at an edge.
FINEST_AT_BEST, FINEST_AT_EDGE = 0.001, 0.004
FARTHEST_REACH = 3.0
STRIDE, FINEST_IF_COSTLY = 0.5, 0.02  # Decades between costly runs: at first, and at last.


def along_rate(rates: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Copies of a point, at these rates."""
    return np.column_stack([rates, np.tile(point[1:], (len(rates), 1))])


def spread(space: Space, best: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """A Latin hypercube over the usual ranges, with many coordinates kept near the best point's.

    Defaults are often about right, so changing all of them at once would waste most runs.
    """
    low, high = _box(space, best)
    cells = np.column_stack([random.permutation(count) for _ in low])
    points = low + (cells + random.random(cells.shape)) / count * (high - low)
    is_kept = random.random(points.shape) < SHARE_KEPT
    in_turn = np.arange(len(low))[1 if space.rate and len(low) > 1 else 0 :]
    is_kept[np.arange(count), np.resize(in_turn, count)] = False
    return np.where(is_kept, best + (points - (low + high) / 2) / 4, points)


def varied(ledger: Ledger, count: int, random: np.random.Generator) -> np.ndarray:
    """Variations on the best points.

    Most steps have the covariance of the leaders, so they follow a ridge, such as that of rate
    against momentum, and shrink as the leaders agree. Only ranks matter, so cliffs do no harm.
    """
    dimensions = ledger.points.shape[1]
    leaders = ledger.points[ledger.order[: 4 * dimensions]]
    odds = PARENT_ODDS ** np.arange(len(leaders))
    parents = random.choice(leaders, count, p=odds / odds.sum())
    offsets = leaders[: 3 * dimensions] - leaders[0]
    offsets = offsets / np.sqrt(len(offsets))
    steps = random.normal(size=(count, len(offsets))) @ offsets
    steps += 0.15 * np.linalg.norm(offsets, axis=0) * random.normal(size=steps.shape)
    steps *= random.lognormal(np.log(0.5), 0.5, (count, 1))
    # Half go on in a direction that has paid, which carries the search past its first ranges.
    onward = random.uniform(-1, 1, (count, 1)).clip(0)
    steps += onward * (leaders[0] - random.choice(leaders, count))
    # Some jump along one coordinate instead, in case the leaders have agreed too soon.
    low, high = _box(ledger.space, leaders[0])
    jumps = np.diag(high - low)[random.integers(dimensions, size=count)]
    jumps *= random.normal(size=(count, 1)) * 10 ** random.uniform(-1.3, -0.4, (count, 1))
    return parents + np.where(random.random((count, 1)) < SHARE_JUMPING, jumps, steps)


def between(ledger: Ledger, count: int) -> np.ndarray:
    """Rates in the gaps that are wide, and that lie beside good rates."""
    rates, places = ledger.points[ledger.line, 0], ledger.order.argsort()[ledger.line]
    shares = _dealt(np.diff(rates) / (2 + np.minimum(places[1:], places[:-1])) ** 1.5, count)
    new = [_inside(rates[gap], rates[gap + 1], share) for gap, share in enumerate(shares)]
    return along_rate(np.concatenate(new), ledger.points[ledger.best])


def refined(ledger: Ledger, count: int) -> np.ndarray | None:
    """Rates that close in on the best, on the ends of the good range, and on divergence."""
    rates = ledger.points[ledger.line, 0]
    lowest, highest = ledger.space.ranges[0].coordinate(ledger.space.ranges[0].limits)
    # Gap i lies below rate i. The first and the last are open.
    ends = np.r_[
        max(lowest, rates[0] - FARTHEST_REACH), rates, min(highest, rates[-1] + FARTHEST_REACH)
    ]
    best, (_, low, high, blown) = ledger.peak, ledger.edges()
    finest = np.full(len(rates) + 1, np.inf)
    finest[[low, high + 1]] = FINEST_AT_EDGE
    if blown is not None or rates[-1] < rates[best] + FARTHEST_REACH - 0.01:
        finest[len(rates) if blown is None else blown] = FINEST_AT_EDGE
    finest[[best, best + 1]] = FINEST_AT_BEST
    need = np.diff(ends) / finest
    if need.max() <= 1:
        return None
    shares = _dealt(need**0.3 * (need > 1), count)  # A root, or one wide gap would take them all.
    new = []
    for gap in np.flatnonzero(shares):
        below, above, share = ends[gap], ends[gap + 1], shares[gap]
        outward = (above - below) * np.geomspace(1, 0.01 if len(rates) == 1 else 0.1, share)
        if gap in (0, len(rates)):
            new.append(below + outward if gap else above - outward)
        else:
            new.append(_inside(below, above, share))
    return along_rate(np.concatenate(new), ledger.points[ledger.best])


def beyond(ledger: Ledger, count: int, ceiling: float) -> np.ndarray | None:
    """Rates past each end of those tried, unless the runs there are clearly worse than the best."""
    line, rate = ledger.line, ledger.space.ranges[0]
    rates, (lowest, highest) = ledger.points[line, 0], rate.coordinate(rate.limits)
    room = np.array([rates[0] - lowest, min(highest, ceiling) - rates[-1]])
    is_plateau = (
        bool(ledger.error)
        and np.ptp(rates[ledger.close[line] | (line == ledger.best)]) > 2 * STRIDE
    )
    is_open = ledger.near[line[[0, -1]]] & [True, not is_plateau]
    is_open = (np.array([True, False]) if ledger.blown.all() else is_open) & (
        room > FINEST_IF_COSTLY
    )
    if not is_open.any():
        return None
    each = count // is_open.sum()
    strides = np.minimum(max(STRIDE, (len(rates) - 2) * STRIDE / 2 / count), room / (each + 0.5))
    new = rates[[0, -1], None] + np.outer(strides * [-1, 1], np.arange(1, each + 1))
    if rate.is_given:  # The limits themselves are worth a run.
        new[:, -1] = np.where(room < STRIDE * (each + 1), [lowest, highest], new[:, -1])
    return along_rate(new[is_open].ravel(), ledger.points[ledger.best])


def beside(ledger: Ledger, count: int) -> np.ndarray | None:
    """Rates on either side of the top score, while the gaps there may hide a real gain."""
    line, peak = ledger.line, ledger.peak
    if ledger.is_unbeatable:  # All that is left is to find a rate well clear of the slowest.
        slowest = ledger.points[line[ledger.close[line]][:2], 0]
        if len(slowest) < 2 or np.ptp(slowest) < 1.5 * STRIDE:
            return None
        return along_rate(_inside(slowest[0], slowest[1], count), ledger.points[ledger.best])
    rates, gaps = ledger.points[line, 0], np.zeros(2)
    for side, other in enumerate([peak - 1, peak + 1]):
        is_tried = 0 <= other < len(line)
        width = abs(rates[other] - rates[peak]) if is_tried else STRIDE / len(line)
        is_level = is_tried and ledger.error and ledger.close[line[other]] and width < 0.6 * STRIDE
        gaps[side] = 0 if is_level or width < FINEST_IF_COSTLY else min(width, 2 * STRIDE)
    if not gaps.any():
        return None
    sides = zip(gaps * [-1, 1], _dealt(gaps**0.5, count), strict=True)
    new = np.concatenate([_inside(0, gap, share) for gap, share in sides])
    return along_rate(rates[peak] + new, ledger.points[ledger.best])


def _box(space: Space, best: np.ndarray) -> np.ndarray:
    """The low and the high ends of the usual ranges, with rates around the best point's."""
    box = np.array([axis.coordinate(axis.usual) for axis in space.ranges])
    if space.rate:
        box[0] = np.clip(best[0] + np.array(SPREAD_OF_RATES), *box[0])
    return box.T


def _dealt(weights: np.ndarray, count: int) -> np.ndarray:
    """Whole shares of `count`, in proportion to the weights."""
    shares = np.zeros(len(weights), int)
    for _ in range(count):
        shares[np.argmax(weights / (shares + 0.5))] += 1
    return shares


def _inside(low: float, high: float, count: int) -> np.ndarray:
    return np.linspace(low, high, count + 2)[1:-1]
