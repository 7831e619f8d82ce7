"""Figures and pages, from results. This gathers the arrays, and `views` draws them."""

import html
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes

from gdlab import tables
from gdlab.reports import catalogue, pictures
from gdlab.verbs.result import PAGE_SUFFIXES, PLOT_SUFFIXES, PathLike, Result
from gdlab.views import files
lazy from gdlab.reports.page import page_of

NOTEBOOK_WIDTH = 640


def kinds(result: Result) -> list[str]:
    return list(catalogue.of(result))


def plot(result: Result, kind: str | None, ax: Axes | None, label: str | None, **look: Any) -> Axes:
    return files.show(catalogue.chosen(result, kind), catalogue.look_of(result, **look), ax, label)


def save_plot(
    result: Result, path: PathLike, kind: str | None, inputs: Iterable[PathLike], **look: Any
) -> Path:
    tables.check_output(path, suffixes=PLOT_SUFFIXES)
    draw = catalogue.chosen(result, kind, moving=Path(path).suffix.lower() == ".gif")
    with tables.whole_file(path, inputs=inputs) as draft:
        files.save(draw, catalogue.look_of(result, **look), draft)
    return Path(path).expanduser()


def main_figure_html(result: Result) -> str:
    """The first figure that is quick to draw, or nothing."""
    figures = pictures.quick_figures(result, pictures.leading_run(result))
    if not figures:
        return ""
    source, description = files.picture(figures[0], catalogue.look_of(result))
    return f'<img src="{source}" alt="{html.escape(description)}" width="{NOTEBOOK_WIDTH}">'


def report(result: Result, path: PathLike, command: str | None, inputs: Iterable[PathLike]) -> Path:
    tables.check_output(path, suffixes=PAGE_SUFFIXES)
    with tables.whole_file(path, inputs=inputs) as draft:
        draft.write_text(page_of(result, command), encoding="utf-8")
    return Path(path).expanduser()
