"""How runs ended, against one swept setting such as the learning rate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gdlab.summary import number
from gdlab.views import style

MOST_MARKERS = 60
MARK_LINES = ("--", ":", "-.")


@dataclass(frozen=True)
class Response:
    """A value and a status for each setting. A run with no value is marked along the top."""

    settings: np.ndarray
    values: np.ndarray
    status: np.ndarray
    label: str = ""
    optimizer: str = ""  # Chooses the colour.
    joined: bool = True
    faint: bool = False  # Grey points behind the rest, whose failures go unmarked.


def against(
    ax: Axes,
    responses: Sequence[Response],
    title: str,
    xlabel: str,
    ylabel: str,
    marks: Mapping[str, float] | None = None,
    is_count: bool = False,
) -> Axes:
    """Add responses to the axes. `marks` are named settings, drawn as upright lines."""
    shown: list[Response] = vars(ax).setdefault("gdlab_responses", [])
    for response in responses:
        _draw(ax, response, row=len(shown))
        shown.append(response)
    settings = np.concatenate([response.settings for response in shown])
    values = style.drawable(np.concatenate([response.values for response in shown]))
    has_failures, values = np.isnan(values).any(), values[np.isfinite(values)]
    is_log = style.is_geometric(settings)
    style.scale(ax, "x", np.append(settings, _mark(ax, marks or {}, settings, is_log)), is_log)
    is_log = style.wants_log(values) and (values.min() > 0 or not is_count)
    values = np.append(values, 0) if is_count and not is_log else values
    if has_failures:  # Leave them room.
        room = 0.03 * len(shown) + 0.03
        values = np.append(values, style.limits(values, is_log, margin=room)[1])
    style.scale(ax, "y", values, is_log)
    if is_count:
        style.whole_ticks(ax.yaxis)
    if all(np.isnan(style.drawable(response.values)).all() for response in shown):
        all_diverged = all((response.status == "diverged").all() for response in shown)
        style.notice(ax, "Every run diverged" if all_diverged else "No run arrived")
        ax.set_yticks([])
    style.legend(ax, outside=True)
    return style.finish(ax, title, xlabel, ylabel)


def shade(ax: Axes, low: float, high: float, label: str) -> None:
    ax.axvspan(low, high, color=style.GREEN, alpha=0.13, linewidth=0, label=label)


def _draw(ax: Axes, response: Response, row: int) -> None:
    order = np.argsort(response.settings, kind="stable")
    x, y = response.settings[order], style.drawable(response.values)[order]
    if response.faint:
        ax.scatter(x, y, 12, "#b0b0b0", linewidths=0, label=response.label)
        return
    colour, has_value = style.colour_for(ax, response.optimizer), np.isfinite(y)
    is_sparse = len(x) <= MOST_MARKERS
    # A line cannot show a value with no neighbour, nor one that comes and goes.
    is_broken = np.count_nonzero(np.diff(has_value)) > 4 or has_value.sum() == 1
    look: dict[str, Any] = {"color": colour, "linewidth": 1.6, "rasterized": len(x) > 20_000}
    if is_sparse or is_broken or not response.joined:
        look |= {"marker": "o", "markersize": 5 if is_sparse else 3.5 if len(x) < 400 else 2}
    if (is_broken and not is_sparse) or not response.joined:
        look["linestyle"] = "none"
    ax.plot(x, y, label=response.label, gid="series", **look)
    for status, (label, own_colour, marker, _) in style.FAILURES.items():
        failed = x[(response.status[order] == status) & ~has_value]
        if failed.size:
            ax.plot(
                failed,
                np.full(failed.size, 0.975 - 0.03 * row),
                marker if is_sparse else "|",
                color=own_colour,
                markerfacecolor="none",
                markersize=6,
                transform=ax.get_xaxis_transform(),
                label=label,
                rasterized=look["rasterized"],
            )


def _mark(ax: Axes, marks: Mapping[str, float], settings: np.ndarray, log: bool) -> list[float]:
    """Draw the marks that lie near the settings, and return where all on the axes are."""
    low, high = style.limits(settings, log, margin=0.25)
    drawn: dict[str, float] = vars(ax).setdefault("gdlab_marks", {})
    for (name, value), line in zip(marks.items(), MARK_LINES, strict=False):
        label = f"{name}: {number(value, 4)}"
        if low <= value <= high and label not in drawn:
            ax.axvline(value, color=style.INK, linestyle=line, linewidth=1.1, label=label)
            drawn[label] = value
    return list(drawn.values())
