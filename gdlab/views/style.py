"""The look that all figures share. It is set on each axes, never in Matplotlib's settings."""

import functools
import textwrap
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from gdlab.errors import InputError
from gdlab.summary import printable

Draw = Callable[[Axes, str | None], Axes]  # Takes the axes, and a label for the legend.

INK, GREY, FAINT = "#222222", "#777777", "#e6e6e6"
# Okabe and Ito's colours, then Tol's: both sets were made for colour-blind readers.
BLUE, ORANGE, GREEN, RED = "#0072b2", "#e69f00", "#009e73", "#d55e00"
PINK, SKY, INDIGO, WINE, OLIVE = "#cc79a7", "#56b4e9", "#332288", "#882255", "#999933"
PALETTE = [BLUE, ORANGE, GREEN, PINK, SKY, INDIGO, OLIVE, RED, WINE, INK]
# The first name found in an optimizer's label gives its colour.
OPTIMIZER_COLOURS = {
    "nesterov": SKY, "momentum": ORANGE, "sgd": BLUE, "descent": BLUE, "adamw": OLIVE,
    "adam": GREEN, "rmsprop": PINK, "adagrad": INDIGO, "bfgs": INK, "lion": WINE, "muon": RED,
    "newton": WINE, "backtracking": INDIGO, "levenberg": WINE,
}  # fmt: skip
STAR: dict[str, Any] = {"color": INK, "markersize": 13, "mec": "white", "mew": 0.6}
# How a run that did not arrive is marked: its name, its colour and marker, and its area's colour.
FAILURES = {
    "unfinished": ("unfinished", GREY, "o", "#c9c9c9"),
    "stopped": ("stopped early", INDIGO, "o", "#b9b3dd"),
    "converged": ("converged short of the goal", WINE, "v", "#8c8c8c"),
    "stalled": ("stalled", ORANGE, "s", "#a6611a"),
    "cycling": ("cycling", PINK, "D", PINK),
    "blown": ("ended far above its start", RED, "^", "#f2b896"),
    "diverged": ("diverged", RED, "x", "#fbe3d6"),
}
LONGEST_LABEL, LONGEST_TITLE = 64, 130
LETTERS_A_TICK = 5  # What fits in the space that Matplotlib counts for one.
NARROW = 4  # Inches. A legend would cover the picture.
LEGEND_LETTER, LEGEND_KEY = 0.064, 0.42  # Inches, with the gaps around a key.
SIDE_LEGEND = 1.6  # Inches.
LOW = 1.7  # Width over height. On such a figure, as on a slide, there is no room below.
WIDE_FONTS = (
    "CJK",
    "Hiragino",
    "PingFang",
    "YaHei",
    "MS Gothic",
    "Arial Unicode",
    "WenQuanYi",
    "Fallback",
)
LARGEST, SMALLEST = 1e150, 1e-150  # Matplotlib's tick arithmetic overflows near float64's limits.


def own_colour(optimizer: str) -> str:
    name = optimizer.casefold()
    hashed = PALETTE[zlib.crc32(name.encode(errors="replace")) % len(PALETTE)]
    return next((colour for key, colour in OPTIMIZER_COLOURS.items() if key in name), hashed)


def free_colour(taken: list[str], optimizer: str = "", diverged: bool = False) -> str:
    """The optimizer's own colour, or another if that is taken."""
    choices = ([own_colour(optimizer)] if optimizer else []) + ([RED] if diverged else []) + PALETTE
    return min(choices, key=taken.count)


def colour_for(ax: Axes, optimizer: str = "", diverged: bool = False) -> str:
    taken = [to_hex(line.get_color()) for line in ax.lines if line.get_gid() == "series"]
    return free_colour(taken, optimizer, diverged)


def as_typed(text: Text, content: str, longest: int = LONGEST_LABEL) -> Text:
    """Show a user's text, never as a formula, and without its middle if it is too long."""
    content = printable(content)
    if len(content) > longest:
        content = content[: longest * 2 // 3] + "…" + content[-(longest // 3 - 1) :]
    text.set(text=content, parse_math=False, usetex=False)
    if not content.isascii():
        text.set_fontfamily([*text.get_fontfamily(), *_wide_fonts()])
    return text


def finish(ax: Axes, title: str, xlabel: str, ylabel: str, grid: bool = True) -> Axes:
    """Label the axes and quieten its frame. Call it once the scales are set."""
    as_typed(ax.set_title("", fontsize=11), title, LONGEST_TITLE)
    as_typed(ax.set_xlabel(""), xlabel)
    as_typed(ax.set_ylabel(""), ylabel, 48)
    ax.spines[["top", "right"]].set_visible(not grid)
    ax.spines[:].set_color(GREY)
    ax.tick_params(which="both", color=GREY, labelsize=9)
    ax.set_axisbelow(True)
    if grid:
        ax.grid(color=FAINT, linewidth=0.6)
    return ax


def note(ax: Axes, subject: str, text: str) -> None:
    """Small print under the title. It replaces an earlier one on the same subject."""
    vars(ax).setdefault("gdlab_notes", {})[subject] = text


def legend(ax: Axes, extra: Iterable[Any] = (), outside: bool = False) -> None:
    """A legend of the labelled artists, each label once. `outside` keeps it off a full picture."""
    artists = [*ax.lines, *ax.collections, *ax.patches, *extra]
    artists.sort(key=lambda artist: artist.get_gid() != "series")
    by_label = {str(artist.get_label()): artist for artist in artists}
    entries = {
        label: artist
        for label, artist in by_label.items()
        if label and not label.startswith(("_child", "_nolegend"))
    }
    if not entries:
        return
    room = inches(ax)[0] - 0.5
    place: dict[str, Any] = {"loc": "best", "framealpha": 0.9, "edgecolor": FAINT}
    if outside or len(entries) > (3 if has_side_legend(ax) else 5) or room < NARROW:
        place = {"frameon": False, "handlelength": 1.6, "handletextpad": 0.6, "columnspacing": 1.2}
        if has_side_legend(ax):
            place |= {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
            room = SIDE_LEGEND
        else:
            place |= {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 4.2}
            place["ncols"] = _columns_that_fit(list(entries), room)
        if ax.name == "3d":  # Its labels stand inside it, or on the right.
            place["borderaxespad"] = 1
        if ax.name == "3d" and has_side_legend(ax):
            place |= {"loc": "center right", "bbox_to_anchor": (-0.1, 0.5)}
    box = ax.legend(entries.values(), ["?"] * len(entries), fontsize=8.5, **place)
    for text, label in zip(box.get_texts(), entries, strict=True):
        typed = as_typed(text, label).get_text()
        text.set_text(textwrap.fill(typed, max(16, int((room - LEGEND_KEY) / LEGEND_LETTER))))


def has_side_legend(ax: Axes) -> bool:
    """Whether a legend outside the axes goes beside them, and not below."""
    width, height = inches(ax)
    has_colour_bar = "gdlab_colour_bar" in vars(ax)
    return width > NARROW and (ax.name == "3d" or width > LOW * height) and not has_colour_bar


def _columns_that_fit(labels: list[str], room: float) -> int:
    widths = np.array([LEGEND_KEY + LEGEND_LETTER * min(len(t), LONGEST_LABEL) for t in labels])
    counts = range(len(labels), 1, -1)
    return next((n for n in counts if sum(map(max, np.array_split(widths, n))) <= room), 1)


def inches(ax: Axes) -> tuple[float, float]:
    """The width and height of the axes' share of its figure, labels and all."""
    width, height = (dots / ax.figure.dpi for dots in ax.figure.bbox.size)
    if place := ax.get_subplotspec():
        outer = place.get_topmost_subplotspec()
        for each in [place] if outer == place else [place, outer]:
            rows, columns = each.get_geometry()[:2]
            width, height = width * len(each.colspan) / columns, height * len(each.rowspan) / rows
    return width, height


def replaced(ax: Axes, count: int = 1, projection: str | None = None) -> list[Axes]:
    """New axes in the place of an empty one: side by side, or stacked if that is tall."""
    figure, place = ax.figure, ax.get_subplotspec()
    if place is None or ax.has_data():
        raise InputError("This kind of figure needs an empty subplot to itself.")
    width, height = inches(ax)
    ax.remove()
    grid = place.subgridspec(*((1, count) if width > height else (count, 1)))
    made = [figure.add_subplot(grid[index], projection=projection) for index in range(count)]
    vars(made[-1])["gdlab_limits"] = vars(ax).get("gdlab_limits", (None, None))
    return made


def colour_bar(ax: Axes, colours: Any, label: str) -> Any:
    bar = ax.figure.colorbar(colours, ax=ax, fraction=0.05, pad=0.025, aspect=28)
    vars(ax)["gdlab_colour_bar"] = bar
    as_typed(bar.ax.set_ylabel(""), label, 48)
    bar.ax.tick_params(which="both", labelsize=9, color=GREY)
    bar.outline.set_visible(False)  # type: ignore[operator]
    plain_ticks(bar.ax.yaxis, colours.norm.vmin, colours.norm.vmax)
    return bar


def notice(ax: Axes, message: str) -> None:
    """Say why a figure is empty."""
    ax.text(0.5, 0.5, message, transform=ax.transAxes, ha="center", va="center", color=GREY)


def drawable(values: Any) -> np.ndarray:
    """Floats that Matplotlib can scale, with NaN for what is too large or not finite."""
    values = np.asarray(values, float)
    return np.where(np.abs(values) <= LARGEST, values, np.nan)


def wants_log(values: np.ndarray, ratio: float = 50) -> bool:
    """Whether finite values span so many magnitudes that a linear scale would hide most."""
    positive = values[values > 0]
    if not positive.size or (values < 0).any():
        return False
    return bool(positive.max() / ratio > positive.min())


def is_geometric(values: np.ndarray) -> bool:
    """Whether swept values are spread more evenly on a logarithmic scale than on a linear one."""
    values = np.unique(values)
    if len(values) < 3 or values[0] <= 0 or values[-1] < 8 * values[0]:
        return False
    gaps = [np.diff(scaled) / np.ptp(scaled) for scaled in (np.log(values), values)]
    return bool(np.sum(gaps[0] ** 2) < np.sum(gaps[1] ** 2))


def limits(values: np.ndarray, log: bool = False, margin: float = 0.05) -> tuple[float, float]:
    """A range that holds the finite values, with a margin, and is never empty."""
    values = drawable(values)
    values = np.log10(values[values > SMALLEST]) if log else values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if values.size else (0.0, 1.0)
    size = max(abs(low), abs(high))
    pad = margin * (high - low)
    if high - low <= max(1e-12 * size, SMALLEST):
        pad = 0.5 if log or size < SMALLEST else 0.1 * size
    return (10 ** (low - pad), 10 ** (high + pad)) if log else (low - pad, high + pad)


def scale(ax: Axes, which: str, values: np.ndarray, log: bool, margin: float = 0.05) -> None:
    """Fit the "x" or "y" axis to these values."""
    low, high = limits(values, log, margin)
    ax.set(**{f"{which}lim": (low, high)})  # First, since a logarithmic scale needs them positive.
    ax.set(**{f"{which}scale": "log" if log else "linear"})
    plain_ticks(getattr(ax, f"{which}axis"), low, high)


class _Uncrowded(MaxNLocator):
    """Where labels are too long to stand side by side, it keeps every second or third tick."""

    def tick_values(self, vmin: float, vmax: float) -> Any:
        axis: Any = self.axis
        ticks = np.asarray(super().tick_values(vmin, vmax))
        letters = max(map(len, axis.get_major_formatter().format_ticks(ticks)))
        gap = ticks[1] - ticks[0]
        room = LETTERS_A_TICK * max(axis.get_tick_space(), 1) * gap / abs(vmax - vmin)
        every = int(np.clip(np.ceil((letters + 1) / room), 1, max(1, len(ticks) // 2)))
        return ticks[np.round(ticks / gap) % every == 0]


def plain_ticks(axis: Any, low: float, high: float) -> None:
    """Ticks that read as numbers, such as 0.01 and 600,000, wherever those are short."""
    size = max(abs(low), abs(high))
    if axis.get_scale() == "linear" and axis.axis_name == "x":
        axis.set_major_locator(_Uncrowded("auto", steps=[1, 2, 2.5, 5, 10]))
    if axis.get_scale() == "log":
        if low <= 1e-5 or high > 1e7:
            if high > 10 * low:
                axis.set_minor_formatter(NullFormatter())
            return
        if high < 3 * low:
            axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        elif high < (100 if axis.axis_name == "x" else 300) * low:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_minor_formatter(NullFormatter())
    elif not (1e3 < size < 1e8 and high - low > 1e-4 * size):
        return
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}".replace("-", "−")))


def whole_ticks(axis: Any) -> None:
    """Ticks for a count."""
    if axis.get_scale() == "linear":
        locator = _Uncrowded if axis.axis_name == "x" else MaxNLocator
        axis.set_major_locator(locator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def named_ticks(axis: Any, names: list[str], longest: int = 28, every: int = 1) -> None:
    """Ticks at 0, 1, 2, ... that carry the user's names."""
    axis.set_ticks(range(0, len(names), every))
    shown = zip(axis.get_ticklabels(), names[::every], strict=True)
    axis.set_ticklabels([as_typed(text, name, longest).get_text() for text, name in shown])


@functools.cache
def _wide_fonts() -> list[str]:
    """Installed fonts for the scripts that Matplotlib's own lacks."""
    names = {font.name for font in font_manager.fontManager.ttflist}
    return sorted(name for name in names if any(mark in name for mark in WIDE_FONTS))[:4]
