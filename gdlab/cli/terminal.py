"""Text and the progress bar. Nothing printed here is read as markup."""

import contextlib
import os
import sys
from collections.abc import Iterator

lazy from gdlab.summary import printable
lazy from gdlab.verbs import waiting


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
    with contextlib.redirect_stdout(sys.stderr), waiting.shown(even_if_silent=True):
        yield


def _harmless(text: str) -> str:
    """A control character in a cell must not steer the terminal."""
    return "\n".join(map(printable, text.split("\n")))
