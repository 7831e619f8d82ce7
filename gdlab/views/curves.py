"""Figures by step: loss, gradient length, parameters, sharpness, and norms by layer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from gdlab.summary import number
from gdlab.views import style
from gdlab.views.animation import set_steps

MOST_MARKERS = 60
MOST_LEAF_LINES = 8
MOST_LEAF_NAMES = 30
MOST_NOISY_POINTS = 300  # More run together into a block that hides the other curves.
PLUNGE = 1e-6  # Of the lowest value of a middling curve.
NEIGHBOURS = 30  # On each side.
NOISE = "running mean, in a band of 90% of steps"
SMOOTHED = "smoothed by a running mean"


@dataclass(frozen=True)
class Curve:
    """One run's values by step. `band` is (low, high) over seeds."""

    steps: np.ndarray
    values: np.ndarray
    label: str = ""
    optimizer: str = ""  # Chooses the colour.
    diverged: bool = False
    band: tuple[np.ndarray, np.ndarray] | None = None
    dashed: bool = False  # A companion of the curve before it, in the same colour.
    noisy: bool = False
    is_summary: bool = False  # Its band is its own noise, all of which must be in view.


def by_step(
    ax: Axes, curves: Sequence[Curve], title: str, ylabel: str, log: bool | None = None
) -> Axes:
    """Add curves to the axes, and scale it to the runs on it that did not diverge."""
    shown: list[Curve] = vars(ax).setdefault("gdlab_curves", [])
    colour = style.BLUE
    for curve in curves:
        if curve.noisy and not curve.diverged and len(curve.steps) > MOST_NOISY_POINTS:
            style.note(ax, "noise", NOISE if curve.band is None else SMOOTHED)
            curve = _summarised(curve)
        colour = colour if curve.dashed else style.colour_for(ax, curve.optimizer, curve.diverged)
        _draw(ax, curve, colour, hides=any(_coincide(curve, other) for other in shown))
        shown.append(curve)
    steps, values = _in_view(shown)
    log = style.wants_log(values) if log is None else log and bool((values > 0).any())
    if log:
        values = np.maximum(values, _log_floor(shown))
    if len({curve.diverged for curve in shown}) == 2:  # Leave room to see a run leave.
        values = np.append(values, style.limits(values, log, margin=0.15)[1])
    style.scale(ax, "y", values, log)
    _scale_steps(ax, steps)
    for line in ax.lines:  # A dot for each step, if they are few enough to tell apart.
        if line.get_gid() == "series":
            line.set_markevery(None if ax.get_xlim()[1] <= MOST_MARKERS else [-1])
    if not values.size:
        style.notice(ax, "Nothing finite to draw")
    style.legend(ax)
    return style.finish(ax, title, "step", ylabel)


def sharpness(ax: Axes, curve: Curve, edge: float | None, edge_name: str, title: str) -> Axes:
    """The Hessian's top eigenvalue along a run, and the most that its rate can stand."""
    lines = [curve]
    if edge is not None:
        ends = np.array([0, np.max(curve.steps, initial=1)])
        label = f"{edge_name} = {number(edge, 4)}"
        lines.append(Curve(ends, np.full(2, edge), label, diverged=curve.diverged, dashed=True))
    return by_step(ax, lines, title, "sharpness (top Hessian eigenvalue)")


def by_layer(ax: Axes, norms: pd.DataFrame, title: str, label: str, noisy: bool) -> Axes:
    """`norms` has a row a step and a column a leaf. Many leaves make a heat map."""
    steps, names = norms.index.to_numpy(), [str(name) for name in norms.columns]
    values = norms.to_numpy(float).T
    if len(names) <= MOST_LEAF_LINES:
        curves = [  # A band of no width, since eight bands of noise would hide each other.
            Curve(steps, row, name, band=(row, row), noisy=noisy)
            for row, name in zip(values, names, strict=True)
        ]
        return by_step(ax, curves, title, label, log=True)
    values = style.drawable(values)
    low, high = style.limits(values, log=True, margin=0)
    low = max(low, high * 1e-16)
    norm = LogNorm(low, high)
    ax.set_facecolor(style.RED)  # It shows through where a norm is not finite.
    edges = np.append(steps, 2 * steps[-1] - steps[-2] if len(steps) > 1 else steps[-1] + 1)
    rows = np.arange(len(names) + 1) - 0.5
    mesh = ax.pcolormesh(edges, rows, np.maximum(values, low), norm=norm, rasterized=True)
    every = -(-len(names) // MOST_LEAF_NAMES)
    style.named_ticks(ax.yaxis, names, longest=36, every=every)
    ax.set_ylim(rows[-1], rows[0])
    style.whole_ticks(ax.xaxis)
    style.colour_bar(ax, mesh, label + (" (red: not finite)" if np.isnan(values).any() else ""))
    return style.finish(ax, title, "step", "", grid=False)


def _summarised(curve: Curve) -> Curve:
    """A mean and quantiles among neighbours, which do not calm where fewer steps were kept.

    The first points have few neighbours, so that the descent is not blurred.
    """

    def running(values: np.ndarray, statistic: Callable[[np.ndarray], Any]) -> np.ndarray:
        values, index = style.drawable(values), np.arange(len(values))
        reach = np.minimum(index // 4, NEIGHBOURS)
        windows = (values[i - r : i + r + 1] for i, r in zip(index, reach, strict=True))
        return np.array([statistic(window) for window in windows]).T

    if curve.band is None:
        low, high = running(curve.values, lambda w: np.sort(w)[[len(w) // 20, -1 - len(w) // 20]])
    else:
        low, high = (running(edge, np.mean) for edge in curve.band)
    return replace(
        curve,
        values=running(curve.values, np.mean),
        band=(low, high),
        is_summary=curve.band is None,
    )


def _draw(ax: Axes, curve: Curve, colour: str, hides: bool) -> None:
    """A curve that `hides` an earlier one is broken, so that both show."""
    look: dict[str, Any] = {"color": colour, "linewidth": 1.7 if len(curve.steps) < 400 else 1.3}
    look |= {"linestyle": "--"} if curve.dashed else {"marker": "o", "markersize": 4}
    if hides:
        look["linestyle"] = (0, (2.5, 2.5))
    (line,) = ax.plot(curve.steps, style.drawable(curve.values), label=curve.label, **look)
    line.set_gid(None if curve.dashed else "series")
    set_steps(line, curve.steps)
    if curve.band is not None:
        low, high = map(style.drawable, curve.band)
        ax.fill_between(curve.steps, low, high, color=colour, alpha=0.18, linewidth=0)


def _coincide(one: Curve, other: Curve) -> bool:
    length = min(len(one.steps), len(other.steps), 20)
    if length < 3:
        return False
    first, second = (style.drawable(curve.values[:length]) for curve in (one, other))
    near = np.minimum(0.01 * np.ptp(np.nan_to_num(first)), 0.05 * np.abs(first))
    return bool((np.abs(first - second) <= near).all())


def _in_view(curves: list[Curve]) -> tuple[list[np.ndarray], np.ndarray]:
    """Each curve's steps, and all the values, that the axes must hold.

    A diverged run counts only while it is no larger than its start, unless every run diverged.
    """
    has_sound_run = not all(curve.diverged for curve in curves)
    steps, parts = [], []
    for curve in curves:
        values = style.drawable(curve.values)
        if curve.diverged and has_sound_run:
            is_shown = np.abs(values) <= 1.25 * np.abs(values[:1])
            steps.append(curve.steps[: 2 * np.max(np.flatnonzero(is_shown), initial=0) + 2])
            parts.append(values[is_shown])
        else:
            steps.append(curve.steps)
            parts += [values, *(curve.band or ())[: 2 if curve.is_summary else 1]]
    values = style.drawable(np.concatenate(parts))
    return steps, values[np.isfinite(values)]


def _log_floor(curves: list[Curve]) -> float:
    """A curve or two may plunge out of the picture, where they would flatten all the others."""
    lows = [np.min(c.values, initial=np.inf, where=c.values > 0) for c in curves if not c.diverged]
    return float(PLUNGE * np.sort(lows)[len(lows) // 2]) if np.isfinite(lows).sum() > 2 else 0


def _scale_steps(ax: Axes, steps: list[np.ndarray]) -> None:
    """Runs of very unequal lengths share a logarithmic axis, so that the short ones show."""
    ends = np.array([each[-1] for each in steps if len(each)] or [0])
    first, last = min((each[0] for each in steps if len(each)), default=0), max(ends.max(), 1)
    if last > 30 * max(np.median(ends), 10):
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        ax.set_xlim(0, last * 1.2)
    else:
        style.scale(ax, "x", np.array([first, last]), log=False, margin=0.02)
        style.whole_ticks(ax.xaxis)
