"""A fitted model over its data."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from gdlab.views import style

Model = Callable[[np.ndarray], np.ndarray]  # From rows of features to values or probabilities.
Band = Callable[[np.ndarray], np.ndarray | None]  # To the low and the high ends, if it has them.
Groups = Mapping[str, tuple[np.ndarray, np.ndarray]]  # The x and y of some rows, by their label.

MARKERS = "o^sDvP"
GROUP_LOOKS: list[dict[str, Any]] = [{"color": style.GREY}, {"color": style.RED, "marker": "^"}]
SIDE = 240
CURVE_POINTS = 800
MOST_NAMED_CLASSES = 20
LOG_FROM_RATIO = 300


def fitted_curve(
    ax: Axes, groups: Groups, model: Model, band: Band, labels: Sequence[str], title: str
) -> Axes:
    """`labels` name the feature, the target and the curve. More curves may follow on one axes."""
    x, y = np.hstack(list(groups.values()))
    if not any(artist.get_gid() == "rows" for artist in ax.collections):
        for (name, rows), look in zip(groups.items(), GROUP_LOOKS, strict=False):
            _rows(ax, *rows, len(x), label=name, gid="rows", **look)
    grid = feature_axis(ax, x)
    values = style.drawable(model(grid[:, None]))
    colour = style.colour_for(ax)
    ax.plot(grid, values, color=colour, linewidth=2, label=labels[2], gid="series")
    shown = np.append(values, _band(ax, grid, band, colour))
    low, high = style.limits(y, margin=1)
    if not ((values > low) & (values < high)).any():
        style.notice(ax, "The model lies far outside the data")
    style.scale(ax, "y", np.append(y, shown[(shown > low) & (shown < high)]), log=False)
    style.legend(ax)
    return style.finish(ax, title, labels[0], labels[1])


def residuals(ax: Axes, groups: Groups, labels: Sequence[str], title: str) -> Axes:
    """What the model leaves of each row. A good model leaves no pattern."""
    for name, (x, y) in groups.items():
        look = _class_look(sum(artist.get_gid() == "residuals" for artist in ax.collections))
        _rows(ax, style.drawable(x), style.drawable(y), label=name, gid="residuals", **look)
    drawn = [artist for artist in ax.collections if artist.get_gid() == "residuals"]
    x, y = np.vstack([np.ma.filled(artist.get_offsets(), np.nan) for artist in drawn]).T
    feature_axis(ax, x[np.isfinite(x)])
    style.scale(ax, "y", np.append(y, -y), log=False)
    ax.axhline(0, color=style.INK, linewidth=1)
    if len(drawn) > 1:
        style.legend(ax)
    return style.finish(ax, title, labels[0], labels[1])


def class_curves(
    ax: Axes,
    x: np.ndarray,
    y: np.ndarray,
    model: Model,
    band: Band,
    classes: list[str],
    labels: Sequence[str],
    title: str,
) -> Axes:
    """Each class's probability against one feature. Two classes need only one curve."""
    grid = feature_axis(ax, x)
    chances = model(grid[:, None])
    for index, name in enumerate(classes):
        look = _class_look(index)
        height = index if len(classes) == 2 else -0.05 * (index + 1)
        _rows(ax, x[y == index], np.full(np.sum(y == index), height), len(x), label=name, **look)
        if len(classes) > 2 or index == 1:
            ax.plot(grid, chances[:, index], color=look["color"], linewidth=2)
    _band(ax, grid, band, _class_look(1)["color"])
    ax.set_yticks(np.linspace(0, 1, 5))
    style.legend(ax, outside=True)
    what = f"{labels[1]} = {classes[1]}" if len(classes) == 2 else f"each {labels[1]}"
    return style.finish(ax, title, labels[0], f"probability of {what}")


def boundary(
    ax: Axes,
    X: np.ndarray,
    y: np.ndarray,
    model: Model,
    classes: list[str],
    labels: Sequence[str],
    title: str,
) -> Axes:
    """The rows over the regions where each class is the likeliest."""
    ticks = [np.linspace(*style.limits(column), SIDE) for column in X.T]
    grid = np.stack(np.meshgrid(*ticks), axis=-1).reshape(-1, 2)
    chances = np.nan_to_num(model(grid)).reshape(SIDE, SIDE, -1)
    tints = to_rgba_array([_class_look(index)["color"] for index in range(len(classes))], 0.14)
    for index, name in enumerate(classes):
        lead = chances[..., index] - np.delete(chances, index, axis=-1).max(axis=-1)
        if lead.max() > 0:
            ax.contourf(*ticks, lead, [0, 2], colors=[tints[index]])
        if lead.min() < 0 < lead.max():
            ax.contour(*ticks, lead, [0], colors=style.INK, linewidths=0.9)
        label = name if len(classes) <= MOST_NAMED_CLASSES else ""
        _rows(ax, X[y == index, 0], X[y == index, 1], len(X), label=label, **_class_look(index))
    style.scale(ax, "x", ticks[0], log=False, margin=0)
    style.scale(ax, "y", ticks[1], log=False, margin=0)
    style.legend(ax, outside=True)
    return style.finish(ax, title, labels[0], labels[1], grid=False)


def predicted_against_actual(
    ax: Axes, actual: np.ndarray, predicted: np.ndarray, target: str, title: str
) -> Axes:
    predicted = style.drawable(predicted)
    _rows(ax, actual, predicted, color=style.BLUE)
    ends = style.limits(actual)
    ax.plot(ends, ends, "--", color=style.INK, linewidth=1.1, label="a perfect prediction")
    style.scale(ax, "x", actual, log=False)
    style.scale(ax, "y", np.append(actual, predicted), log=False)
    style.legend(ax)
    return style.finish(ax, title, target, f"predicted {target}")


def confusion(
    ax: Axes, actual: np.ndarray, predicted: np.ndarray, classes: list[str], target: str, title: str
) -> Axes:
    """How many rows of each class were given each class."""
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (actual, predicted), 1)
    image = ax.imshow(counts, cmap="Blues", vmin=0, aspect="auto")
    if len(classes) <= 12:
        for (row, column), amount in np.ndenumerate(counts):
            colour = "white" if amount > 0.6 * counts.max() else style.INK
            ax.text(column, row, f"{amount:,}", ha="center", va="center", color=colour, fontsize=9)
    else:
        style.colour_bar(ax, image, "rows")
    every = -(-len(classes) // MOST_NAMED_CLASSES)
    for axis in (ax.xaxis, ax.yaxis):
        style.named_ticks(axis, classes, longest=20, every=every)
    if len(classes) * max(map(len, classes)) > 60:
        ax.tick_params(axis="x", labelrotation=90)
    return style.finish(ax, title, f"predicted {target}", target, grid=False)


def feature_axis(ax: Axes, x: np.ndarray) -> np.ndarray:
    """Scale the x axis to these values, and give points that are evenly spread along it."""
    positive = x[x > 0]
    is_log = style.wants_log(x, LOG_FROM_RATIO) and style.is_geometric(positive)
    if not is_log:
        style.scale(ax, "x", x, log=False)
        return np.linspace(*style.limits(x, margin=0), CURVE_POINTS)
    least, grid = positive.min(), np.geomspace(positive.min(), positive.max(), CURVE_POINTS)
    if x.min() > 0:
        style.scale(ax, "x", x, log=True)
        return grid
    # A zero, such as a control's dose, gets a short linear stretch to the left of the decades.
    edge = 10 ** np.floor(np.log10(least))
    ax.set_xscale("symlog", linthresh=edge, linscale=0.6)
    ax.set_xlim(-0.25 * edge, style.limits(positive, log=True)[1])
    ax.xaxis.set_major_formatter(lambda value, _: f"{value:g}")
    return np.concatenate([[0], np.geomspace(edge / 100, least, SIDE, endpoint=False), grid])


def _band(ax: Axes, grid: np.ndarray, band: Band, colour: str) -> np.ndarray:
    """Draw the confidence band, if there is one, and give its ends."""
    ends = band(grid[:, None])
    if ends is None:
        return np.empty(0)
    ends = style.drawable(ends)
    ax.fill_between(grid, *ends, color=colour, alpha=0.22, linewidth=0, label="95% confidence band")
    return ends


def _class_look(index: int) -> dict[str, Any]:
    colour, marker = style.PALETTE[index % len(style.PALETTE)], MARKERS[index % len(MARKERS)]
    return {"color": colour, "marker": marker}


def _rows(ax: Axes, x: np.ndarray, y: np.ndarray, total: int = 0, **look: Any) -> None:
    """Points that grow smaller and fainter as the figure holds more of them."""
    total = total or len(x)
    size, alpha = np.clip(9000 / total, 7, 30), np.clip(400 / total, 0.35, 0.85)
    ax.scatter(x, y, s=size, alpha=alpha, linewidths=0, rasterized=total > 2000, **look)
