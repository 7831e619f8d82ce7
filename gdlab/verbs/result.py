"""What every result can do: print itself, draw itself, write a page, and be saved."""

import abc
import os
import pickle
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

lazy from matplotlib.axes import Axes

from gdlab import hooks
from gdlab.summary import Summary
lazy from gdlab.tracing.pickling import dumps

PathLike = str | os.PathLike[str]
Limits = tuple[float | None, float | None]

PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".gif")
PAGE_SUFFIXES = (".html", ".htm")


class Result(metaclass=abc.ABCMeta):  # noqa: B024  So that a saved run can count as a Run.
    # The attributes that `--json` prints.
    fields: ClassVar[tuple[str, ...]] = ()

    def summary(self) -> Summary:
        raise NotImplementedError

    def call(self) -> str:
        """The Python call that gives this result."""
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        """A result may hold a lambda, or a class from a notebook, which go by value."""
        return pickle.loads, (_pickled(self),)

    def __repr__(self) -> str:
        return self.summary().text()

    def _repr_html_(self) -> str:
        return self.summary().html() + hooks.load_reports().main_figure_html(self)

    @property
    def kinds(self) -> list[str]:
        """The figures that `plot` can draw of this result, the most useful first."""
        return hooks.load_reports().kinds(self)

    def plot(
        self,
        kind: str | None = None,
        ax: Axes | None = None,
        label: str | None = None,
        *,
        xlim: Limits | None = None,
        ylim: Limits | None = None,
        logx: bool | None = None,
        logy: bool | None = None,
        title: str | None = None,
        size: str | tuple[float, float] | None = None,
    ) -> Axes:
        """Draw one of `kinds`, on a new figure or on `ax`, where it joins what is there.

        `label` names this result in the legend. `xlim` and `ylim` are `(low, high)`, where None
        leaves an end as it is. `logx` and `logy` turn a logarithmic axis on or off. `size` is
        "page", "slide", "phone", or `(width, height)` in inches. It returns the axes.

        >>> run.plot("loss", logy=True, xlim=(0, 50), title="Too slow", size="slide")
        """
        return hooks.load_reports().plot(
            self,
            kind,
            ax,
            label,
            xlim=xlim,
            ylim=ylim,
            logx=logx,
            logy=logy,
            title=title,
            size=size,
        )

    def save_plot(
        self,
        path: PathLike,
        kind: str | None = None,
        inputs: Iterable[PathLike] = (),
        *,
        xlim: Limits | None = None,
        ylim: Limits | None = None,
        logx: bool | None = None,
        logy: bool | None = None,
        title: str | None = None,
        size: str | tuple[float, float] | None = None,
    ) -> Path:
        """Write a figure as PNG, SVG or PDF, or the descent as a GIF. It needs no display.

        The keywords are those of `plot`. It refuses to replace any of `inputs`.
        """
        return hooks.load_reports().save_plot(
            self,
            path,
            kind,
            inputs,
            xlim=xlim,
            ylim=ylim,
            logx=logx,
            logy=logy,
            title=title,
            size=size,
        )

    def report(
        self, path: PathLike, command: str | None = None, inputs: Iterable[PathLike] = ()
    ) -> Path:
        """Write one HTML page that works offline. It quotes `command`, or else the Python call."""
        return hooks.load_reports().report(self, path, command, inputs)

    def save(self, path: PathLike, inputs: Iterable[PathLike] = ()) -> Path:
        """Write one file of arrays and JSON, which `gd.load` opens. It holds no code and no rows.

        The file appears whole or not at all, and never replaces any of `inputs`.

        >>> run.save("run.gdlab")
        """
        return hooks.load_saving().save(self, path, inputs)


def _pickled(result: Result) -> bytes:
    def reduce(value: Any) -> Any:
        """In one pickle, so that what results share is stored once."""
        return isinstance(value, Result) and (object.__new__, (type(value),), vars(value))

    return dumps(result, reduce)
