"""A model moving through its data, as its parameters descend."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes

from gdlab.views import style
from gdlab.views.animation import appear_at, early_and_late, on_step
from gdlab.views.models import feature_axis

GHOSTS = 12


def moving_curve(
    ax: Axes,
    rows: tuple[np.ndarray, np.ndarray],
    steps: np.ndarray,
    models: Callable[[np.ndarray], np.ndarray],
    labels: tuple[str, str],
    colour: str,
) -> Axes:
    """`models(x)` has the model at each x, a row for each step. Earlier ones stay as ghosts."""
    x, y = rows
    grid = feature_axis(ax, x)
    curves = style.drawable(models(grid))
    ax.scatter(x, y, np.clip(6000 / len(x), 5, 22), style.GREY, linewidths=0)
    for index in early_and_late(len(steps) - 1, GHOSTS):
        (ghost,) = ax.plot(grid, curves[index], color=colour, alpha=0.25, linewidth=1)
        appear_at(ghost, steps[index + 1])
    (line,) = ax.plot(grid, curves[-1], color=colour, linewidth=2.2)
    on_step(line, steps, lambda step: line.set_ydata(curves[np.sum(steps[1:] <= step)]))
    low, high = style.limits(y, margin=1)
    # The start is always in view, since the model moves most from there. An end may have diverged.
    first, last = curves[0], curves[-1]
    ends = np.append(first[np.isfinite(first)], last[(last > low) & (last < high)])
    style.scale(ax, "y", np.append(y, ends), log=False)
    return style.finish(ax, "the model", *labels)
