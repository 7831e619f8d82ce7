"""Where a figure goes: on show through pyplot, or to a file without pyplot or a display."""

import base64
import contextlib
import io
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
lazy from matplotlib import pyplot

from gdlab.errors import InputError
from gdlab.views.animation import save_gif
from gdlab.views.look import Look
from gdlab.views.style import Draw

__all__ = ["Draw", "Picture", "picture", "save", "show"]

GIF_WIDTH = 960  # Dots. A GIF holds sixty frames.


class Picture(NamedTuple):
    source: str  # A PNG, as a data URL.
    description: str  # For a reader who cannot see it.


def show(draw: Draw, look: Look, ax: Axes | None, label: str | None) -> Axes:
    """Draw on the caller's axes, or on a new one that a notebook or `pyplot.show()` displays."""
    if ax is None:
        keywords = look.figure
        if look.size is None:  # A screen has its own.
            del keywords["dpi"]
        ax = pyplot.figure(**keywords).add_subplot()
    elif not isinstance(ax, Axes):
        raise InputError(f"`ax` must be one Matplotlib axes, not {type(ax).__name__}.")
    elif look.size is not None:
        raise InputError("`size` is for a new figure. Give it or `ax`, not both.")
    return look.draw(draw, ax, label)


def save(draw: Draw, look: Look, path: Path) -> None:
    """Write what `draw` puts on a new axes, in the format that the suffix names."""
    with _drawn(draw, look) as (figure, ax):
        if path.suffix.lower() == ".gif":
            figure.set_dpi(GIF_WIDTH / figure.get_figwidth())
            save_gif(figure, ax, path)
        else:
            figure.savefig(path, dpi="figure")


def picture(draw: Draw, look: Look) -> Picture:
    with _drawn(draw, look) as (figure, ax), io.BytesIO() as buffer:
        figure.savefig(buffer, format="png", dpi="figure")
        source = "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
    description = f"{ax.get_label()}; {ax.get_ylabel()} against {ax.get_xlabel()}"
    return Picture(source, description.replace("\n", " "))


@contextlib.contextmanager
def _drawn(draw: Draw, look: Look) -> Iterator[tuple[Figure, Axes]]:
    figure = Figure(**look.figure)
    ax = look.draw(draw, figure.add_subplot(), None)
    with warnings.catch_warnings():
        # A letter that no installed font has shows as a box, which says as much as the warning.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield figure, ax
