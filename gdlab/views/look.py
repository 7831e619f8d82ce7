"""What a caller may choose about any figure: its limits, scales, title and size."""

import dataclasses
import textwrap
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Text

from gdlab.errors import InputError, unknown_name
from gdlab.summary import printable
from gdlab.views import style

Limits = Sequence[float | None]

# Width and height in inches, and dots an inch. Type has a fixed size in points, so a figure of
# few inches and many dots has large lettering.
SIZES = {"page": (7.2, 4.5, 150), "slide": (16 / 3, 3.0, 360), "phone": (3.3, 3.6, 220)}
INCHES = (2, 40)
LETTERS_AN_INCH = 12
TICK_INCHES = (1.1, 0.6)  # Ticks and their label push the middle of an axes aside.


@dataclasses.dataclass(frozen=True)
class Look:
    """None leaves the choice to the figure."""

    xlim: Limits | None = None
    ylim: Limits | None = None
    logx: bool | None = None
    logy: bool | None = None
    title: str | None = None
    size: str | Sequence[float] | None = None
    formula: tuple[str, str] | None = None  # As typed, and in Matplotlib's notation.
    reword: Callable[..., str] | None = None  # From a text, and any part of it to keep.

    def __post_init__(self) -> None:
        for name, limits, log in (("x", self.xlim, self.logx), ("y", self.ylim, self.logy)):
            if limits is not None and not _are_limits(limits):
                raise InputError(
                    f"{name}lim must be two different numbers, such as (0, 5) or (0, None), "
                    f"not {limits!r}."
                )
            if log not in (None, True, False):
                raise InputError(f"log{name} must be True or False, not {log!r}.")
        if isinstance(self.size, str):
            if self.size not in SIZES:
                raise unknown_name("size", self.size, SIZES)
        elif self.size is not None and not _are_inches(self.size):
            raise InputError(
                f"size must be one of {', '.join(SIZES)}, or a width and a height from "
                f"{INCHES[0]} to {INCHES[1]} inches, not {self.size!r}."
            )

    @property
    def figure(self) -> dict[str, Any]:
        """The keywords of a new Matplotlib figure."""
        size = "page" if self.size is None else self.size
        *inches, dpi = SIZES[size] if isinstance(size, str) else (*size, SIZES["page"][2])
        return {"figsize": inches, "dpi": dpi, "layout": "compressed"}

    def draw(self, draw: style.Draw, ax: Axes, label: str | None) -> Axes:
        vars(ax)["gdlab_limits"] = self.xlim, self.ylim  # Contours must fill them.
        ax = draw(ax, label)
        width, height = np.subtract(style.inches(ax), TICK_INCHES)
        notes = list(filter(None, vars(ax).get("gdlab_notes", {}).values()))
        small_print = _under_the_title(ax, "; ".join(notes), width)
        if self.reword:
            bars = [each.yaxis.label for each in ax.figure.axes if each.get_label() == "<colorbar>"]
            for text in [*ax.findobj(Text), *bars]:
                text.set_text(self.reword(text.get_text(), label))
        _rescale(ax, "x", self.xlim, self.logx)
        _rescale(ax, "y", self.ylim, self.logy)
        plain = ax.get_title() if self.title is None else str(self.title)
        ax.set_label(" ".join(f"{plain} {small_print.get_text()}".split()))
        style.as_typed(ax.title, plain)  # For its fonts: the text may have several lines.
        ax.title.set_text(_wrapped("\n".join(map(printable, plain.split("\n"))), width))
        if self.title is None and self.formula:
            _typeset(ax, plain, *self.formula, width)
        for text, room in ((ax.xaxis.label, width), (ax.yaxis.label, 0.7 * height)):
            text.set_text(_wrapped(text.get_text(), room * 1.2))
        return ax


def limits_asked(ax: Axes) -> tuple[Limits | None, Limits | None]:
    return vars(ax).get("gdlab_limits", (None, None))


def _are_limits(pair: Any) -> bool:
    if np.ndim(pair) != 1 or len(pair) != 2:
        return False
    ends = [end for end in pair if end is not None]
    are_numbers = all(isinstance(end, Real) and abs(float(end)) <= style.LARGEST for end in ends)
    return are_numbers and pair[0] != pair[1]


def _are_inches(pair: Any) -> bool:
    low, high = INCHES
    is_pair = np.ndim(pair) == 1 and len(pair) == 2
    return is_pair and all(isinstance(side, Real) and low <= float(side) <= high for side in pair)


def _rescale(ax: Axes, which: str, limits: Limits | None, log: bool | None) -> None:
    if limits is None and log is None:
        return
    axis = getattr(ax, f"{which}axis")
    low, high = getattr(ax, f"get_{which}lim")()
    asked = [end for end in (() if limits is None else limits) if end is not None]
    is_positive = min(asked, default=1) > 0
    if log is None:  # A scale that gdlab chose gives way to the limits.
        log = axis.get_scale() == "log" and is_positive
    if log and not is_positive:
        raise InputError(f"A logarithmic {which} axis needs limits above 0, not {limits!r}.")
    if log and low <= 0:
        if not axis.get_minpos() < high:
            raise InputError(f"The {which} axis cannot be logarithmic: it has no positive value.")
        low, high = style.limits(np.array([axis.get_minpos(), high]), log=True, margin=0.02)
    if limits is not None:
        low, high = (
            old if new is None else new for old, new in zip((low, high), limits, strict=True)
        )
    ax.set(**{f"{which}lim": (low, high)})
    if axis.get_scale() != ("log" if log else "linear") or log:
        ax.set(**{f"{which}scale": "log" if log else "linear"}, aspect="auto")
        style.plain_ticks(axis, min(low, high), max(low, high))


def _under_the_title(ax: Axes, text: str, inches: float) -> Text:
    for earlier in [each for each in ax.texts if each.get_gid() == "notes"]:
        earlier.remove()
    text = _wrapped(text, inches * 1.35)
    place: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points"}
    look: dict[str, Any] = {"ha": "center", "va": "bottom", "fontsize": 8, "color": "#555555"}
    ax.set_title(ax.get_title(), fontsize=11, pad=6 + 10.5 * len(text.splitlines()))
    return ax.annotate(text, (0.5, 1), (0, 4), gid="notes", **place, **look)


def _wrapped(text: str, inches: float) -> str:
    width = max(16, int(inches * LETTERS_AN_INCH))
    return "\n".join(textwrap.fill(line, width) for line in text.split("\n"))


def _typeset(ax: Axes, title: str, typed: str, notation: str, inches: float) -> None:
    """Set the formula that begins the title, where it fits and nothing else could pass for one."""
    rest = title.removeprefix(typed)
    if rest != title and len(typed) <= inches * LETTERS_AN_INCH and not {"$", "\\"} & set(rest):
        stand_in = "#" * len(typed)
        text = _wrapped(stand_in + rest, inches).replace(stand_in, f"${notation}$", 1)
        ax.title.set(text=text, parse_math=True)
