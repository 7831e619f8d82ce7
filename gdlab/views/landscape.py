"""Paths on the loss: iterates on a curve for one parameter, over contours for more."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.contour import ContourSet

from gdlab.views import style
from gdlab.views.animation import appear_at, set_steps
from gdlab.views.look import limits_asked
from gdlab.views.plane import Ground, Loss, Plane, Track

BANDS = 14
SHADES = LinearSegmentedColormap.from_list("loss", ["#ffffff", "#b4c0cc"])
MOST_MARKERS = 150
MOST_NUMBERED = 6
LABELS = (0.7, 0.8)  # The inches that labels and title take from the width and the height.
LEGEND_BELOW = 0.45
WIDEST = 1.7


def paths(ax: Axes, tracks: Sequence[Track], ground: Ground, title: str) -> Axes:
    """Draw the tracks with those that the axes already has, in a window that holds them all."""
    tracks = with_earlier(ax, tracks)
    before = set(ax.get_children())
    width, height = _room(ax)
    shape = float(np.clip(width / height, 1, WIDEST))
    plane = Plane.holding(tracks, ground, shape).within(limits_asked(ax))
    if len(plane.window) == 1:
        place = _curve(ax, tracks, plane, ground)
    else:
        place = _contours(ax, plane, ground)
    _hatch(ax, plane.out_of_bounds(ground))
    draw_tracks(ax, tracks, place, plane, ground)
    if len(tracks) == 1 and len(plane.window) == 1:
        first = min(tracks[0].telling + 1, tracks[0].joined)
        _number(ax, tracks[0].steps, place(tracks[0].points[:first]))
    remember(ax, tracks, before)
    style.legend(ax, outside=len(plane.window) == 2)
    xlabel, ylabel = [*plane.labels, "loss"][:2]
    style.note(ax, "plane", plane.caption)
    return style.finish(ax, title, xlabel, ylabel, grid=len(plane.window) == 1)


def contour_levels(heights: np.ndarray) -> np.ndarray:
    """Levels that share the picture out, whatever the loss's scale, and crowd near its floor."""
    finite = heights[np.isfinite(heights)]
    shares = np.linspace(0, 1, BANDS + 1) ** 2
    return np.unique(np.quantile(finite, shares)) if finite.size else finite


def draw_tracks(
    ax: Axes, tracks: Sequence[Track], place: Loss, plane: Plane, ground: Ground
) -> None:
    """`place` gives the coordinates on the axes for rows of parameters."""
    for track in tracks:
        _track(ax, track, place(track.points[: track.telling + 1]))
    starts = place(np.array([track.points[0] for track in tracks]))
    ax.plot(*starts.T, "o", color=style.INK, markerfacecolor="white", zorder=5, label="start")
    if ground.minimum is not None and plane.share is None:
        label = plane.name_of_minimum(ground)
        others = [t.points[-1] for t in tracks if t.converged and len(plane.window) == 2]
        ax.plot(
            *place(np.array([ground.minimum, *others])).T,
            "*",
            zorder=4.5,
            label=label,
            **style.STAR,
        )


def remember(ax: Axes, tracks: Sequence[Track], before: set[Artist]) -> None:
    """Keep the tracks, and what was drawn for them, for `with_earlier`."""
    vars(ax)["gdlab_paths"] = tracks, set(ax.get_children()) - before


def with_earlier(ax: Axes, tracks: Sequence[Track]) -> list[Track]:
    """Take the earlier paths off the axes, to be drawn again with these."""
    earlier, artists = vars(ax).pop("gdlab_paths", ([], set()))
    still_there = artists & set(ax.get_children())
    # Contours go first, and take their labels with them.
    for artist in sorted(still_there, key=lambda artist: not isinstance(artist, ContourSet)):
        if artist.axes:
            artist.remove()
    size = tracks[0].points.shape[1]
    return [*(t for t in earlier if still_there and t.points.shape[1] == size), *tracks]


def _room(ax: Axes) -> np.ndarray:
    """The inches that are left for the picture itself."""
    legend = (style.SIDE_LEGEND, 0) if style.has_side_legend(ax) else (0, LEGEND_BELOW)
    return np.maximum(np.subtract(style.inches(ax), LABELS) - legend, 1)


def _curve(ax: Axes, tracks: Sequence[Track], plane: Plane, ground: Ground) -> Loss:
    sign = ground.sign
    (x,), heights = plane.survey(ground.loss, 4 * ground.side)
    ax.plot(x, sign * heights, color=style.GREY, linewidth=1.6)
    style.scale(ax, "x", x, log=False, margin=0)
    style.scale(ax, "y", sign * plane.losses_in_view(heights, tracks), log=False, margin=0.12)

    def place(points: np.ndarray) -> np.ndarray:
        drawn = plane.project(points)
        low, high = ax.get_ylim()
        far = 1e6 * (high - low)
        heights = sign * style.drawable(ground.loss(drawn))
        return np.column_stack([drawn, np.clip(heights, low - far, high + far)])

    return place


def _contours(ax: Axes, plane: Plane, ground: Ground) -> Loss:
    (x, y), heights = plane.survey(ground.loss, ground.side)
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
        labels = ax.clabel(
            lines,
            levels[4:-1:3] if style.inches(ax)[1] > style.NARROW else levels[7:-1:4],
            fmt=lambda level: f"{float(f'{ground.sign * level:z.{digits}g}'):,.7g}",
            fontsize=8,
            colors="#56626e",
        )
        for label in labels:  # The frame would cut one that lies near it.
            shares = (label.get_position() - plane.window[:, 0]) / np.ptp(plane.window, axis=1)
            reach = 0.6 * style.LEGEND_LETTER * len(label.get_text()) / _room(ax)
            label.set_visible(bool((np.abs(shares - 0.5) + reach < 0.5).all()))
    style.scale(ax, "x", x, log=False, margin=0)
    style.scale(ax, "y", y, log=False, margin=0)
    ax.set_aspect("equal" if plane.is_true else "auto")
    return plane.project


def _hatch(ax: Axes, strips: list[tuple[int, float, float]]) -> None:
    look: dict[str, Any] = {"facecolor": (1, 1, 1, 0.6), "edgecolor": "#aab4bf", "hatch": "//"}
    for count, (axis, start, end) in enumerate(strips):
        label = "" if count else "out of bounds"
        (ax.axvspan, ax.axhspan)[axis](start, end, zorder=2.2, label=label, **look)


def _track(ax: Axes, track: Track, points: np.ndarray) -> None:
    colour = style.colour_for(ax, track.optimizer, track.diverged)
    is_there = np.isclose(
        points, points[-1], rtol=1e-9, atol=1e-12 * np.nanmax(np.abs(points), initial=0)
    ).all(axis=1)
    points = points[: np.flatnonzero(~is_there).max(initial=-1) + 2]  # Without its wait at the end.
    look: dict[str, Any] = {"linewidth": 1.3, "zorder": 2.6 if track.diverged else 3}
    if len(points) <= MOST_MARKERS:
        look |= {"marker": "o", "markersize": 4 if len(points) <= 60 else 2.5}
    steps, joined = track.steps[: len(points)], track.joined
    (line,) = ax.plot(*points[:joined].T, color=colour, label=track.label, gid="series", **look)
    set_steps(line, steps[:joined])
    if len(points) > joined:
        look |= {"linestyle": "none", "marker": "o", "markersize": look.get("markersize", 1.6)}
        (dots,) = ax.plot(*points[joined:].T, color=colour, **look)
        set_steps(dots, steps[joined:])
    if not track.diverged:
        (end,) = ax.plot(*points[-1:].T, "o", color=colour, markeredgecolor="white", zorder=4)
        set_steps(end, steps[-1:])


def _number(ax: Axes, steps: np.ndarray, points: np.ndarray) -> None:
    """Write the step beside the first iterates, for as long as they stand apart."""
    shares = ax.transLimits.transform(points[:MOST_NUMBERED])
    valley = ax.transLimits.transform(points[np.argmin(np.nan_to_num(points[:, 1]))])[0]
    for index, share in enumerate(shares):
        if index and not np.abs(shares[:index] - share).max(axis=1).min() > 0.03:
            break
        offset = (-9 if share[0] < valley else 9, -11)
        look: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "fontsize": 8.5}
        text = ax.annotate(str(steps[index]), tuple(points[index]), offset, color=style.INK, **look)
        appear_at(text, steps[index])
