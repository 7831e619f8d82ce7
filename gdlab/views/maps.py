"""Maps with a cell for each run: over two settings, and over starts."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize, to_rgba, to_rgba_array
from matplotlib.patches import Patch

from gdlab.views import style

MOST_TICKED_VALUES = 8
MOST_NAMED_MINIMA = 8


def over_settings(
    ax: Axes,
    x: np.ndarray,
    y: np.ndarray,
    values: np.ndarray,
    status: np.ndarray,
    labels: tuple[str, str, str],
    title: str,
    edge: np.ndarray | None = None,
    edge_label: str = "",
) -> Axes:
    """A row for each y. A cell without a value shows its status. `edge` is an x for each y."""
    values = style.drawable(values)
    finite = values[np.isfinite(values)]
    is_log = style.wants_log(finite, ratio=20)
    norm = (LogNorm if is_log else Normalize)(*style.limits(finite, is_log, margin=0), clip=True)
    shades = ScalarMappable(norm, colormaps["viridis_r"])
    colours = shades.to_rgba(np.fmax(values, norm.vmin))  # type: ignore[arg-type]
    keys = _paint_failures(colours, status, np.isnan(values))
    _cells(ax, x, y, colours)
    if finite.size:
        bar = style.colour_bar(ax, shades, labels[2])
        if (finite == np.round(finite)).all():
            style.whole_ticks(bar.ax.yaxis)
    if edge is not None and ((edge > ax.get_xlim()[0]) & (edge < ax.get_xlim()[1])).any():
        order = np.argsort(y)
        ax.plot(edge[order], y[order], color="white", linewidth=2.8)
        ax.plot(edge[order], y[order], "--", color=style.INK, linewidth=1.3, label=edge_label)
    style.legend(ax, keys, below=True)
    return style.finish(ax, title, *labels[:2], grid=False)


def basins(
    ax: Axes,
    starts: np.ndarray,
    reached: np.ndarray,
    status: np.ndarray,
    minima: np.ndarray,
    names: list[str],
    labels: list[str],
    title: str,
) -> Axes:
    """Colour each start, a row of two numbers, by the index of the minimum it reached, or -1."""
    palette = to_rgba_array([colour for colour in style.PALETTE if colour != style.PINK])
    palette = 0.75 * palette[:MOST_NAMED_MINIMA] + 0.25
    colours = palette[reached % len(palette)]
    keys = _paint_failures(colours, status, reached < 0)
    if len(minima) <= MOST_NAMED_MINIMA:
        keys = [Patch(color=palette[i], label=name) for i, name in enumerate(names)] + keys
    (x, column), (y, row) = (np.unique(each, return_inverse=True) for each in starts.T)
    if len(x) * len(y) == len(starts) and min(len(x), len(y)) > 3:
        grid = np.zeros((len(y), len(x), 4))
        grid[row, column] = colours
        _cells(ax, x, y, grid)
    else:
        size = np.clip(30_000 / len(starts), 1, 50)
        ax.scatter(x[column], y[row], size, colours, linewidths=0, rasterized=len(starts) > 2000)
        for which, values in zip("xy", np.vstack([starts, minima]).T, strict=True):
            style.scale(ax, which, values, log=False)
    if len(minima):
        look: dict[str, Any] = {"color": style.INK, "markeredgecolor": "white"}
        look |= {"markersize": 13 if len(minima) <= 30 else 6, "markeredgewidth": 0.6}
        ax.plot(*minima.T, "*", label="minimum", **look)
    style.legend(ax, keys, below=True)
    return style.finish(ax, title, labels[0], labels[1], grid=False)


def _paint_failures(colours: np.ndarray, status: np.ndarray, failed: np.ndarray) -> list[Patch]:
    """Colour the failed runs by status, and return the legend's keys."""
    keys = []
    for name, (_, _, colour) in style.FAILURES.items():
        if (cells := failed & (status == name)).any():
            colours[cells] = to_rgba(colour)
            keys.append(Patch(facecolor=colour, edgecolor=style.GREY, linewidth=0.5, label=name))
    return keys


def _cells(ax: Axes, x: np.ndarray, y: np.ndarray, colours: np.ndarray) -> None:
    edges, orders = [], []
    for which, values in (("x", x), ("y", y)):
        values, order = np.unique(values, return_index=True)
        is_log = style.is_geometric(values)
        edges.append(_edges(values, is_log))
        orders.append(order)
        style.scale(ax, which, edges[-1], is_log, margin=0)
        if len(values) <= MOST_TICKED_VALUES:
            axis = getattr(ax, f"{which}axis")
            axis.set_ticks(values, [f"{value:.4g}" for value in values])
            axis.set_ticks([], minor=True)
    ax.pcolormesh(*edges, colours[np.ix_(orders[1], orders[0])], rasterized=True)


def _edges(centres: np.ndarray, log: bool) -> np.ndarray:
    if len(centres) == 1:
        return np.array(style.limits(centres))
    places = np.log(centres) if log else centres.astype(float)
    padded = np.concatenate([[2 * places[0] - places[1]], places, [2 * places[-1] - places[-2]]])
    edges = (padded[:-1] + padded[1:]) / 2
    return np.exp(edges) if log else edges
