"""Figures and pages, from results. This gathers the arrays, and `views` draws them."""

from collections.abc import Iterable
from pathlib import Path

from matplotlib.axes import Axes

from gdlab import tables
from gdlab.reports import catalogue
from gdlab.verbs.result import PAGE_SUFFIXES, PLOT_SUFFIXES, PathLike, Result
from gdlab.views import files


def kinds(result: Result) -> list[str]:
    return list(catalogue.of(result))


def plot(result: Result, kind: str | None, ax: Axes | None, label: str | None) -> Axes:
    draw = catalogue.chosen(result, kind)
    return draw(files.axes_to_show(ax), label)


def save_plot(result: Result, path: PathLike, kind: str | None, inputs: Iterable[PathLike]) -> Path:
    tables.check_output(path, suffixes=PLOT_SUFFIXES)
    draw = catalogue.chosen(result, kind, moving=Path(path).suffix.lower() == ".gif")
    with tables.whole_file(path, inputs=inputs) as draft:
        files.save(draw, draft)
    return Path(path).expanduser()


def report(result: Result, path: PathLike, command: str | None, inputs: Iterable[PathLike]) -> Path:
    from gdlab.reports.page import page_of  # It brings Plotly, which a figure does without.

    tables.check_output(path, suffixes=PAGE_SUFFIXES)
    with tables.whole_file(path, inputs=inputs) as draft:
        draft.write_text(page_of(result, command), encoding="utf-8")
    return Path(path).expanduser()
