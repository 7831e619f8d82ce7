"""The Hessian's eigenvalues."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gdlab.summary import number
from gdlab.views import style

MOST_STEMS = 40
MOST_WRITTEN = 8


def spectrum(ax: Axes, eigenvalues: np.ndarray, size: int, title: str) -> Axes:
    """Sizes, largest first, with the sign as a marker.

    With fewer eigenvalues than `size`, they are the extremes.
    """
    values = np.sort(style.drawable(eigenvalues))[::-1]
    ranks, is_zero = np.arange(1, len(values) + 1), values == 0
    is_log = style.wants_log(np.abs(values[~is_zero]))
    heights = np.abs(values) if is_log else values
    style.scale(ax, "y", heights[~is_zero] if is_log else np.append(heights, 0), is_log, 0.1)
    base = ax.get_ylim()[0] if is_log else 0
    heights = np.where(is_zero, base, heights)
    groups = [
        (~is_zero & (values > 0), "positive: curves up", style.BLUE, "o"),
        (~is_zero & (values < 0), "negative: curves down", style.RED, "v"),
        (is_zero, "zero, to rounding: flat", style.GREY, "s"),
    ]
    for chosen, label, colour, marker in groups:
        if chosen.any():
            look: dict[str, Any] = {"color": colour, "clip_on": False}
            look["markersize"] = 7 if len(values) <= MOST_STEMS else 3
            label = "" if groups[0][0].all() else label
            ax.plot(ranks[chosen], heights[chosen], marker, label=label, **look)
            if len(values) <= MOST_STEMS:
                ax.vlines(ranks[chosen], base, heights[chosen], color=colour, linewidth=1.2)
    if len(values) <= MOST_WRITTEN:
        for rank, height, value in zip(ranks, heights, values, strict=True):
            place: dict[str, Any] = {"textcoords": "offset points", "fontsize": 8.5}
            ax.annotate(number(value, 4), (rank, height), (7, 3), **place)
    ax.set_xlim(0.5 - 0.02 * len(values), 0.5 + 1.02 * len(values))
    style.whole_ticks(ax.xaxis)
    xlabel = "rank, from the largest"
    if len(values) < size:
        ax.set_xticks([1, len(values)], ["largest", "smallest"])
        xlabel = f"the extremes of {size:,} eigenvalues"
    style.legend(ax, outside=True)
    has_signs = is_log and groups[1][0].any()
    return style.finish(ax, title, xlabel, "size of eigenvalue" if has_signs else "eigenvalue")
