"""A bar for long work, in a terminal or a notebook. Piped output never gets one."""

import contextlib
import html
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

lazy import rich.console
lazy import rich.progress

from gdlab.execute import progress
from gdlab.summary import printable

SECONDS_BEFORE_BAR = 1.0
SECONDS_BETWEEN_DRAWINGS = 0.2


@contextlib.contextmanager
def shown(even_if_silent: bool = False) -> Iterator[None]:
    """Show the progress that the block reports, once it has taken a second.

    `even_if_silent` is for work that may report none. It costs a thread.
    """
    is_alone = threading.current_thread() is threading.main_thread() and not progress.is_watched()
    screen = _screen() if is_alone else None
    if screen is None:
        yield
        return
    bar = _Bar(screen)
    timer = threading.Timer(SECONDS_BEFORE_BAR, bar.draw) if even_if_silent else None
    try:
        if timer:
            timer.start()
        with progress.watch(bar.update):
            yield
    finally:
        if timer:
            timer.cancel()
        bar.close()


def _screen() -> type[_Terminal | _Notebook] | None:
    if os.environ.get("GDLAB_PROGRESS") == "0":
        return None
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if hasattr(shell, "kernel"):
        return _Notebook
    with contextlib.suppress(
        AttributeError, ValueError
    ):  # There may be no stream, or a closed one.
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            return _Terminal
    return None


class _Bar:
    """Nothing is imported or drawn until it is due, since most calls end sooner."""

    def __init__(self, screen: type[_Terminal | _Notebook]) -> None:
        self.began, self.screen, self.lock = time.monotonic(), screen, threading.Lock()
        self.due, self.fraction, self.label = self.began + SECONDS_BEFORE_BAR, 0.0, "Working"
        self.open: _Terminal | _Notebook | None = None
        self.is_closed = False

    def update(self, fraction: float, label: str) -> None:
        self.fraction, self.label = min(max(fraction, 0), 1), label or "Running"
        if time.monotonic() >= self.due:
            self.draw()

    def draw(self) -> None:
        with self.lock:
            if not self.is_closed:
                self.open = self.open or self.screen(self.began)
                self.open.draw(self.fraction, printable(self.label))
                self.due = time.monotonic() + SECONDS_BETWEEN_DRAWINGS

    def close(self) -> None:
        with self.lock:
            self.is_closed = True
            if self.open:
                self.open.close()


class _Terminal:
    def __init__(self, began: float) -> None:
        self.bar = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TaskProgressColumn(),
            rich.progress.TimeElapsedColumn(),
            console=rich.console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self.task = self.bar.add_task("", total=1)
        self.bar.tasks[0].start_time = began

    def draw(self, fraction: float, label: str) -> None:
        # At 100%, Rich would stop the clock, and checks may still follow.
        self.bar.update(self.task, completed=min(fraction, 0.99), description=label)
        self.bar.start()

    def close(self) -> None:
        self.bar.stop()


class _Notebook:
    """Plain HTML, so it needs no widgets."""

    def __init__(self, began: float) -> None:
        self.began, self.display = began, sys.modules["IPython"].display
        self.handle: Any = self.display.display({"text/plain": ""}, raw=True, display_id=True)

    def draw(self, fraction: float, label: str) -> None:
        text = f"{label}: {fraction:.0%} after {time.monotonic() - self.began:.0f} s"
        bar = f'<progress value="{fraction:.3f}"></progress> {html.escape(text)}'
        self.handle.update({"text/html": bar, "text/plain": text}, raw=True)

    def close(self) -> None:
        self.handle.update({"text/html": "", "text/plain": ""}, raw=True)
