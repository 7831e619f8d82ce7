"""The command line: parse, call one verb, print.

Importing this package loads neither JAX nor pandas, so that `gdlab --help` answers at once.
"""

import gc
import io
import signal
import sys

from gdlab.cli.app import run
from gdlab.cli.cache import keep_compiled_programs

__all__ = ["main", "run"]


def main() -> None:
    keep_compiled_programs()
    # A scheduler or `kill` then gets what Ctrl-C does: the results so far.
    signal.signal(signal.SIGTERM, _interrupt)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Imports make many objects and little garbage: looking for it often would be time wasted.
    gc.set_threshold(200_000)
    status = run(sys.argv[1:])
    gc.freeze()  # Spares the interpreter a last search on its way out.
    was_killed = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    sys.exit(128 + signal.SIGTERM if was_killed else status)


def _interrupt(number: int, frame: object) -> None:
    signal.signal(number, signal.SIG_DFL)  # A second one ends it at once.
    raise KeyboardInterrupt
