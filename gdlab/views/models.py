"""A fitted model over its data."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from gdlab.views import style

Model = Callable[[np.ndarray], np.ndarray]  # From rows of features to values or probabilities.

MARKERS = "o^sDvP"
SIDE = 240
MOST_NAMED_CLASSES = 20


def fitted_curve(
    ax: Axes, x: np.ndarray, y: np.ndarray, model: Model, labels: Sequence[str], title: str
) -> Axes:
    """`labels` name the feature, the target and the curve. More curves may follow on one axes."""
    if not any(artist.get_gid() == "rows" for artist in ax.collections):
        _rows(ax, x, y, color=style.GREY, label="data", gid="rows")
    grid = np.linspace(x.min(), x.max(), SIDE)
    values = style.drawable(model(grid[:, None]))
    colour = style.colour_for(ax)
    ax.plot(grid, values, color=colour, linewidth=2, label=labels[2], gid="series")
    low, high = style.limits(y, margin=1)
    is_near = (values > low) & (values < high)
    if not is_near.any():
        style.notice(ax, "The model lies far outside the data")
    style.scale(ax, "x", x, log=False)
    style.scale(ax, "y", np.append(y, values[is_near]), log=False)
    style.legend(ax)
    return style.finish(ax, title, labels[0], labels[1])


def class_curves(
    ax: Axes,
    x: np.ndarray,
    y: np.ndarray,
    model: Model,
    classes: list[str],
    labels: Sequence[str],
    title: str,
) -> Axes:
    """Each class's probability against one feature. Two classes need only one curve."""
    grid = np.linspace(x.min(), x.max(), SIDE)
    chances = model(grid[:, None])
    for index, name in enumerate(classes):
        look = _class_look(index)
        height = index if len(classes) == 2 else -0.05 * (index + 1)
        _rows(ax, x[y == index], np.full(np.sum(y == index), height), len(x), label=name, **look)
        if len(classes) > 2 or index == 1:
            ax.plot(grid, chances[:, index], color=look["color"], linewidth=2)
    style.scale(ax, "x", x, log=False)
    ax.set_yticks(np.linspace(0, 1, 5))
    style.legend(ax, below=True)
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
    style.legend(ax, below=True)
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


def _class_look(index: int) -> dict[str, Any]:
    colour, marker = style.PALETTE[index % len(style.PALETTE)], MARKERS[index % len(MARKERS)]
    return {"color": colour, "marker": marker}


def _rows(ax: Axes, x: np.ndarray, y: np.ndarray, total: int = 0, **look: Any) -> None:
    """Points that grow smaller and fainter as the figure holds more of them."""
    total = total or len(x)
    size, alpha = np.clip(9000 / total, 7, 30), np.clip(400 / total, 0.35, 0.85)
    ax.scatter(x, y, s=size, alpha=alpha, linewidths=0, rasterized=total > 2000, **look)
