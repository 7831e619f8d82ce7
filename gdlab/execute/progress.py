"""Progress of long work, for whoever is watching in this thread."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

Watcher = Callable[[float, str], None]
_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def report(fraction: float, label: str = "") -> None:
    if watcher := _watcher.get():
        watcher(fraction, label)


def is_watched() -> bool:
    return _watcher.get() is not None


@contextlib.contextmanager
def watch(watcher: Watcher | None) -> Iterator[None]:
    """Call `watcher(fraction, label)` as the work inside goes on."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def part(low: float, high: float, label: str = "") -> contextlib.AbstractContextManager[None]:
    """The work inside fills this share of the whole."""
    outer = _watcher.get()

    def scaled(fraction: float, inner: str) -> None:
        if outer:
            outer(low + fraction * (high - low), ": ".join(filter(None, [label, inner])))

    return watch(scaled)
