"""Where a figure goes: on show through pyplot, or to a file without pyplot or a display."""

import contextlib
import io
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gdlab.errors import InputError
from gdlab.views import style
from gdlab.views.animation import save_gif

Draw = Callable[[Axes, str | None], Axes]  # Takes the axes, and a label for the legend.

DOTS_PER_INCH = 150


def axes_to_show(ax: Axes | None) -> Axes:
    """The caller's axes, or a new one that a notebook or `pyplot.show()` will display."""
    if ax is None:
        from matplotlib import pyplot

        return pyplot.figure(**style.FIGURE).add_subplot()
    if not isinstance(ax, Axes):
        raise InputError(f"`ax` must be one Matplotlib axes, not {type(ax).__name__}.")
    return ax


def save(draw: Draw, path: Path) -> None:
    """Write what `draw` puts on a new axes, in the format that the suffix names."""
    with _drawn(draw) as (figure, ax):
        if path.suffix.lower() == ".gif":
            save_gif(figure, ax, path)
        else:
            figure.savefig(path, dpi=DOTS_PER_INCH)


def png(draw: Draw) -> tuple[bytes, str]:
    """The picture, and its title and axis labels for a reader who cannot see it."""
    with _drawn(draw) as (figure, ax), io.BytesIO() as buffer:
        figure.savefig(buffer, format="png", dpi=DOTS_PER_INCH)
        return buffer.getvalue(), f"{ax.get_title()}; {ax.get_ylabel()} against {ax.get_xlabel()}"


@contextlib.contextmanager
def _drawn(draw: Draw) -> Iterator[tuple[Figure, Axes]]:
    figure = Figure(**style.FIGURE)
    ax = figure.add_subplot()
    draw(ax, None)
    with warnings.catch_warnings():
        # A letter that no installed font has shows as a box, which says as much as the warning.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield figure, ax
