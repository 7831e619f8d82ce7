"""Paths on the loss as a surface in three dimensions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator

from gdlab.summary import number
from gdlab.views import landscape, style
from gdlab.views.look import limits_asked
from gdlab.views.plane import Ground, Plane, Track

MOST_SIDE = 61
BEARING = -62
SHADES = LinearSegmentedColormap.from_list("surface", ["#f6f8fa", "#7d8fa1"])
LINEAR_UP_TO = 8  # Times the usual height. A bowl is drawn as it is; steeper walls are squeezed.


class Lift:
    """Height on the surface, from 0 to 1: logarithmic where that shows a valley's floor."""

    def __init__(self, heights: np.ndarray) -> None:
        self.low, high = style.limits(heights, margin=0)
        finite = heights[np.isfinite(heights)]
        span = high - self.low
        usual = np.quantile(finite, 0.25) - self.low if finite.size else span
        self.is_squeezed = bool(span > LINEAR_UP_TO**2 * usual)
        self.soft = max(usual, 1e-6 * span) if self.is_squeezed else 1e4 * span
        self.top = float(np.log1p(span / self.soft))
        even = self.low + self.soft * np.expm1(np.linspace(0, self.top, 5))
        rounded = [float(number(tick, 2)) for tick in even[1:-1]]
        ticks = np.array(
            rounded if self.is_squeezed else MaxNLocator(4).tick_values(self.low, high)
        )
        self.ticks = ticks[(ticks >= self.low - 0.01 * span) & (ticks <= high)]

    def __call__(self, losses: np.ndarray) -> np.ndarray:
        return np.log1p(np.maximum(losses - self.low, 0) / self.soft) / self.top

    @property
    def tick_labels(self) -> list[str]:
        return [f"{tick:z,.7g}" for tick in self.ticks]

    @property
    def label(self) -> str:
        return "loss (squeezed)" if self.is_squeezed else "loss"


def bearing(plane: Plane, track: Track, sign: int) -> int:
    """In degrees, from where to look so that the path's low end is in front, and hides nothing."""
    first, last = plane.project(track.points[[0, track.telling - 1]]) / np.ptp(plane.window, axis=1)
    towards = np.array([np.cos(np.radians(BEARING)), np.sin(np.radians(BEARING))])
    return BEARING + 180 if sign * (last - first) @ towards < 0 else BEARING


def paths(ax: Axes, tracks: Sequence[Track], ground: Ground, title: str) -> Axes:
    """A flat axes gives its place to a solid one, which is returned."""
    limits = limits_asked(ax)
    solid: Any = ax if ax.name == "3d" else style.replaced(ax, projection="3d")[0]
    solid.computed_zorder = False  # The path lies on the surface, and must not sink into it.
    tracks = landscape.with_earlier(solid, tracks)
    before = set(solid.get_children())
    plane = Plane.holding(tracks, ground, shape=1)
    if ground.bounds is not None and plane.share is None:  # The surface ends at them.
        plane = plane.within(np.clip(plane.window.T, *ground.bounds).T.tolist())
    plane = plane.within(limits)
    (x, y), heights = plane.survey(ground.loss, min(ground.side, MOST_SIDE))
    heights = ground.sign * heights
    lift = Lift(heights)
    if np.isfinite(heights).any():
        look = {"cmap": SHADES, "edgecolor": "#66727f", "linewidth": 0.15, "alpha": 0.85}
        solid.plot_surface(*np.meshgrid(x, y), lift(heights), rcount=31, ccount=31, **look)

    def place(points: np.ndarray) -> np.ndarray:
        flat = plane.project(points)
        is_inside = (flat >= plane.window[:, 0]) & (flat <= plane.window[:, 1])
        lifted = lift(
            style.drawable(ground.sign * ground.loss(plane.origin + flat @ plane.directions))
        )
        return np.where(
            is_inside.all(axis=1, keepdims=True), np.column_stack([flat, lifted]), np.nan
        )

    landscape.draw_tracks(solid, tracks, place, plane, ground)
    landscape.remember(solid, tracks, before)
    solid.set(xlim=plane.window[0], ylim=plane.window[1], zlim=(0, 1))
    solid.set_zticks(lift(lift.ticks), lift.tick_labels)
    solid.view_init(elev=32, azim=bearing(plane, tracks[0], ground.sign))
    # Matplotlib keeps a solid axes square, so on a wide figure the picture reaches out of it.
    is_wide = style.has_side_legend(solid)
    solid.set_box_aspect((1.3 if is_wide else 1, 1, 0.6), zoom=1.2 if is_wide else 1.02)
    for artist in [*solid.lines, *solid.collections]:
        artist.set(clip_on=False, in_layout=False)
    style.as_typed(solid.set_title("", fontsize=11), title, style.LONGEST_TITLE)
    style.note(solid, "plane", plane.caption)
    for axis, label in zip((solid.xaxis, solid.yaxis), plane.labels, strict=True):
        style.as_typed(axis.label, label, 30)
        axis.labelpad = -3
    for axis in (solid.xaxis, solid.yaxis, solid.zaxis):
        axis.set_pane_color("white")
    # As the axis's own label, this would be left out of the layout, and cut off.
    place_of_label = (1.16, 0.8) if is_wide else (1, 0.8)
    solid.text2D(
        *place_of_label, lift.label.replace(" ", "\n"), transform=solid.transAxes, ha="center"
    )
    solid.locator_params(axis="x", nbins=4)
    solid.locator_params(axis="y", nbins=4)
    solid.tick_params(labelsize=8.5, pad=-1)
    solid.tick_params(axis="z", pad=1.5 * max(map(len, lift.tick_labels), default=0) - 2)
    style.legend(solid, outside=True)
    return solid
