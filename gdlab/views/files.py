"""Figures to files, without pyplot, and so without a display."""

import contextlib
import io
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gdlab.views import style
from gdlab.views.animation import save_gif

DOTS_PER_INCH = 150


def save(draw: Callable[[Axes], object], path: Path) -> None:
    """Write what `draw` puts on a new axes, in the format that the suffix names."""
    with _drawn(draw) as (figure, ax):
        if path.suffix.lower() == ".gif":
            save_gif(figure, ax, path)
        else:
            figure.savefig(path, dpi=DOTS_PER_INCH)


def png(draw: Callable[[Axes], object]) -> tuple[bytes, str]:
    """The picture, and its title and axis labels for a reader who cannot see it."""
    with _drawn(draw) as (figure, ax), io.BytesIO() as buffer:
        figure.savefig(buffer, format="png", dpi=DOTS_PER_INCH)
        return buffer.getvalue(), f"{ax.get_title()}; {ax.get_ylabel()} against {ax.get_xlabel()}"


@contextlib.contextmanager
def _drawn(draw: Callable[[Axes], object]) -> Iterator[tuple[Figure, Axes]]:
    figure = Figure(**style.FIGURE)
    ax = figure.add_subplot()
    draw(ax)
    with warnings.catch_warnings():
        # A letter that no installed font has shows as a box, which says as much as the warning.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield figure, ax
