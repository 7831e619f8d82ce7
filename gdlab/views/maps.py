"""Maps with a cell for each run: over two settings, and over starts."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize, to_rgba, to_rgba_array
from matplotlib.patches import Patch

from gdlab.views import style

MOST_TICKED_VALUES = 8
BASIN_COLOURS = [style.BLUE, style.ORANGE, style.GREEN, style.WINE, style.SKY, style.OLIVE]


def over_settings(
    ax: Axes,
    x: np.ndarray,
    y: np.ndarray,
    values: np.ndarray,
    status: np.ndarray,
    labels: tuple[str, str, str],
    title: str,
    edge: np.ndarray | None = None,
    best: tuple[float, float] | None = None,
    where: str = "",
) -> Axes:
    """A row for each y. A cell without a value shows its status.

    `edge`, an x for each y, and `best` are predictions; `where` says where they hold.
    """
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
        ax.plot(
            edge[order],
            y[order],
            "--",
            color=style.INK,
            linewidth=1.3,
            label=f"predicted edge{where}",
        )
    if best and x.min() <= best[0] <= x.max() and y.min() <= best[1] <= y.max():
        ax.plot(*best, "*", label=f"predicted best{where}", **style.STAR)
    style.legend(ax, keys, outside=True)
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
    palette = 0.75 * to_rgba_array(BASIN_COLOURS) + 0.25
    colours = palette[reached % len(palette)]
    keys = _paint_failures(colours, status, reached < 0)
    if len(minima) <= len(palette):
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
        (stars,) = ax.plot(*minima.T, "*", label="minimum", **style.STAR)
        if len(minima) > 30:
            stars.set(markersize=7, markeredgewidth=0)
    style.legend(ax, keys, outside=True)
    return style.finish(ax, title, labels[0], labels[1], grid=False)


def _paint_failures(colours: np.ndarray, status: np.ndarray, failed: np.ndarray) -> list[Patch]:
    """Colour the failed runs by status, and return the legend's keys."""
    keys = []
    for name, (label, _, _, colour) in style.FAILURES.items():
        if (cells := failed & (status == name)).any():
            colours[cells] = to_rgba(colour)
            keys.append(Patch(facecolor=colour, edgecolor=style.GREY, linewidth=0.5, label=label))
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
