"""Text and the progress bar. Nothing printed here is read as markup."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

SECONDS_BEFORE_BAR = 1.0


def say(text: str) -> None:
    try:
        print(_harmless(text), flush=True)
    except BrokenPipeError:  # As after `| head`. The files that were asked for are still due.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def note(text: str) -> None:
    """A line on standard error, where it cannot mix with the result."""
    print(_harmless(text), file=sys.stderr, flush=True)


@contextlib.contextmanager
def working() -> Iterator[None]:
    """Show a bar if the block takes long, and keep whatever it prints off standard output."""
    from gdlab.execute import progress

    bar = _Bar()
    timer = threading.Timer(SECONDS_BEFORE_BAR, bar.show)
    if is_watched := sys.stderr.isatty():
        timer.start()
    try:
        with contextlib.redirect_stdout(sys.stderr), progress.watch(bar.update):
            yield
    finally:
        if is_watched:
            timer.cancel()
            timer.join()
            bar.hide()


class _Bar:
    """Rich is imported only once the bar is due, since most commands end sooner."""

    def __init__(self) -> None:
        self.shown: Any = None
        self.state: dict[str, Any] = {"description": "Working", "completed": 0.0}

    def update(self, fraction: float, label: str) -> None:
        self.state = {"description": _harmless(label or "Running"), "completed": fraction}
        if self.shown:
            self.shown.update(self.shown.task_ids[0], **self.state)

    def show(self) -> None:
        from rich import console, progress

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        bar.add_task(total=1, **self.state)
        bar.start()
        self.shown = bar

    def hide(self) -> None:
        if self.shown:
            self.shown.stop()


def _harmless(text: str) -> str:
    """A control character in a cell must not steer the terminal."""
    from gdlab.summary import printable  # It brings pandas, which --help does without.

    return "\n".join(map(printable, text.split("\n")))
