"""Which start reaches which minimum."""

import numpy as np
from matplotlib.axes import Axes

from gdlab.execute import Status
from gdlab.summary import number
from gdlab.verbs import naming
from gdlab.verbs.sweep import Sweep
from gdlab.views import maps

MOST_MINIMA = 400
# Two runs ended at one minimum if they are this near, as a share of the starts' spread.
NEAR = {Status.CONVERGED: 1e-3, Status.REACHED: 3e-2}


def basins(sweep: Sweep, ax: Axes, label: str | None) -> Axes:
    """At the best run's settings, along the two parameters in which the starts differ most."""
    job, outcome, everything = sweep.job, sweep.outcome, np.arange(len(sweep))
    is_shown = np.ones(len(sweep), bool)
    for name in sweep.axes.keys() - {"start"}:
        is_shown &= job.positions(name, everything) == job.positions(name, sweep.best_index)
    starts, ends, status = job.start_table, outcome.x[is_shown], outcome.status[is_shown]
    losses, spread = outcome.loss[is_shown], np.ptp(starts, axis=0)
    arrival = Status.REACHED if job.settings.has_goal else Status.CONVERGED
    near = NEAR[arrival] * np.where(spread > 0, spread, spread.max() or 1)
    reached, lowest = _grouped(ends / near, losses, status == arrival)

    pair = np.sort(np.argsort(-spread, kind="stable")[:2])
    minima = ends[lowest][:, pair]
    # Digits finer than the grouping would only show rounding.
    rounded = np.where(np.abs(minima) < near[pair] / 10, 0, minima)
    names = [f"to ({number(x, 3)}, {number(y, 3)})" for x, y in rounded]
    labels = [f"{job.problem.label(position)} at the start" for position in pair]
    title = label or f"{job.problem.name}: {naming.method(sweep.best.job)}"
    return maps.basins(ax, starts[:, pair], reached, status, minima, names, labels, title)


def _grouped(
    points: np.ndarray, losses: np.ndarray, arrived: np.ndarray
) -> tuple[np.ndarray, list[int]]:
    """Each point's group, or -1, and each group's lowest point. A group's radius is 1."""
    groups, lowest = np.full(len(points), -1), list[int]()
    left = np.flatnonzero(arrived)[np.argsort(losses[arrived], kind="stable")]
    while left.size and len(lowest) < MOST_MINIMA:
        is_near = np.abs(points[left] - points[left[0]]).max(axis=1) <= 1
        groups[left[is_near]] = len(lowest)
        lowest.append(left[0])
        left = left[~is_near]
    groups[left] = len(lowest)
    return groups, lowest
