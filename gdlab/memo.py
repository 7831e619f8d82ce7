"""Things that are slow to make, such as compiled code, kept by what they are."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

from gdlab.ambient import Ambient

MOST_KEPT = 256

_kept: OrderedDict[Hashable, Any] = OrderedDict()
_lock = threading.Lock()


def once(key: Hashable, make: Callable[[], Any]) -> Any:
    """`make()`, kept under `key`. Threads that need the same thing wait for the first."""
    key = key, Ambient.current()
    with _lock:
        lock, made = _kept[key] = _kept.pop(key, None) or (threading.Lock(), [])
        if len(_kept) > MOST_KEPT:
            _kept.popitem(last=False)
    with lock:
        if not made:
            made.append(make())
        return made[0]


def forget_older_half() -> None:
    with _lock:
        for key in list(_kept)[: len(_kept) // 2]:
            del _kept[key]
