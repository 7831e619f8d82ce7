"""Paths on the loss: iterates on a curve for one parameter, over contours for more."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from gdlab.views import style
from gdlab.views.animation import set_steps
from gdlab.views.plane import Plane, Track

Loss = Callable[[np.ndarray], np.ndarray]  # From rows of parameters to their losses.

BANDS = 14
SHADES = LinearSegmentedColormap.from_list("loss", ["#ffffff", "#b4c0cc"])
MOST_MARKERS = 150
MOST_NUMBERED = 6


def paths(
    ax: Axes,
    tracks: Sequence[Track],
    loss: Loss,
    name: Callable[[int], str],
    optimum: np.ndarray | None,
    title: str,
    side: int,
) -> Axes:
    """Draw the tracks with those that the axes already has, in a window that holds them all."""
    tracks = _with_earlier(ax, tracks)
    before = set(ax.get_children())
    plane = Plane.holding(tracks, name, optimum)
    if len(plane.window) == 1:
        place = _curve(ax, tracks, plane, loss, side)
    else:
        place = _contours(ax, plane, loss, side)
    for track in tracks:
        points = place(track.points[: track.telling + 1])
        _track(ax, track, points)
        if len(tracks) == 1 and len(plane.window) == 1:
            _number(ax, track.steps, points)
    starts = place(np.array([track.points[0] for track in tracks]))
    ax.plot(*starts.T, "o", color=style.INK, markerfacecolor="white", zorder=5, label="start")
    if optimum is not None and plane.share is None:
        ax.plot(*place(optimum[None]).T, "*", zorder=4.5, label="minimum", **style.STAR)
    vars(ax)["gdlab_paths"] = tracks, set(ax.get_children()) - before
    style.legend(ax, below=len(plane.window) == 2)
    xlabel, ylabel = [*plane.labels, "loss"][:2]
    style.finish(ax, title, xlabel, ylabel, grid=len(plane.window) == 1)
    if plane.caption:
        ax.title.set_text(f"{ax.get_title()}\non {plane.caption}")
    return ax


def contour_levels(heights: np.ndarray) -> np.ndarray:
    """Levels that share the picture out, whatever the loss's scale, and crowd near its floor."""
    finite = heights[np.isfinite(heights)]
    shares = np.linspace(0, 1, BANDS + 1) ** 2
    return np.unique(np.quantile(finite, shares)) if finite.size else finite


def _with_earlier(ax: Axes, tracks: Sequence[Track]) -> list[Track]:
    earlier, artists = vars(ax).pop("gdlab_paths", ([], set()))
    still_there = artists & set(ax.get_children())
    for artist in still_there:
        artist.remove()
    size = tracks[0].points.shape[1]
    return [*(t for t in earlier if still_there and t.points.shape[1] == size), *tracks]


def _curve(ax: Axes, tracks: Sequence[Track], plane: Plane, loss: Loss, side: int) -> Loss:
    (x,), heights = plane.survey(loss, 4 * side)
    ax.plot(x, heights, color=style.GREY, linewidth=1.6)
    style.scale(ax, "x", x, log=False, margin=0)
    # A pole must not flatten the rest, so the scale is set by the paths and most of the curve.
    finite = heights[np.isfinite(heights)]
    usual = np.quantile(finite, [0.03, 0.85]) if finite.size else finite
    visited = [t.losses[: t.telling] for t in tracks if not t.diverged or len(tracks) == 1]
    style.scale(ax, "y", np.concatenate([usual, *visited]), log=False, margin=0.12)

    def place(points: np.ndarray) -> np.ndarray:
        drawn = plane.project(points)
        low, high = ax.get_ylim()
        far = 1e6 * (high - low)
        return np.column_stack([drawn, np.clip(style.drawable(loss(drawn)), low - far, high + far)])

    return place


def _contours(ax: Axes, plane: Plane, loss: Loss, side: int) -> Loss:
    (x, y), heights = plane.survey(loss, side)
    levels = contour_levels(heights)
    if not len(levels):
        style.notice(ax, "The loss is not finite anywhere here\n\n")
    if len(levels) > 1:
        shades = SHADES(np.linspace(0, 1, len(levels) - 1))
        ax.contourf(x, y, heights, levels, colors=shades)
    if len(levels) > 2:
        look: dict[str, Any] = {"colors": "#8a97a5", "linewidths": 0.5, "linestyles": "solid"}
        lines = ax.contour(x, y, heights, levels[1:-1], **look)
        digits = int(np.clip(2 + np.log10(np.abs(levels).max() / np.ptp(levels)), 2, 12)) + 1
        ax.clabel(
            lines,
            levels[2:-1:3],
            fmt=lambda level: f"{float(f'{level:.{digits}g}'):,.7g}",
            fontsize=7,
            colors="#56626e",
        )
    style.scale(ax, "x", x, log=False, margin=0)
    style.scale(ax, "y", y, log=False, margin=0)
    return plane.project


def _track(ax: Axes, track: Track, points: np.ndarray) -> None:
    colour = style.colour_for(ax, track.optimizer, track.diverged)
    look: dict[str, Any] = {"linewidth": 1.3, "zorder": 2.6 if track.diverged else 3}
    if len(points) <= MOST_MARKERS:
        look |= {"marker": "o", "markersize": 4 if len(points) <= 60 else 2.5}
    (line,) = ax.plot(*points.T, color=colour, label=track.label, gid="series", **look)
    set_steps(line, track.steps[: len(points)])
    if not track.diverged:
        (end,) = ax.plot(*points[-1:].T, "o", color=colour, markeredgecolor="white", zorder=4)
        set_steps(end, track.steps[-1:])


def _number(ax: Axes, steps: np.ndarray, points: np.ndarray) -> None:
    """Write the step beside the first iterates, for as long as they stand apart."""
    shares = ax.transLimits.transform(points[:MOST_NUMBERED])
    valley = ax.transLimits.transform(points[np.argmin(np.nan_to_num(points[:, 1]))])[0]
    for index, share in enumerate(shares):
        if index and not np.abs(shares[:index] - share).max(axis=1).min() > 0.03:
            break
        offset = (-9 if share[0] < valley else 9, -11)
        look: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "fontsize": 8.5}
        ax.annotate(str(steps[index]), tuple(points[index]), offset, color=style.INK, **look)
