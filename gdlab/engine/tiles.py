"""How many runs share one call, and how that call is compiled, for each kind of device."""

import functools
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import jax

# Numbers computed in one step of a tile. A CPU wants them in its cache; a GPU wants many.
TILE_NUMBERS = {"cpu": 2**16, "other": 2**27}
MOST_RUNS_IN_TILE = {"cpu": 1024, "other": 2**20}
PROGRAMS_KEPT = 128

_compiled: OrderedDict[Hashable, Any] = OrderedDict()
_lock = threading.Lock()


def kind(device: Any) -> str:
    return "cpu" if device.platform == "cpu" else "other"


def workers() -> list[Any]:
    """A device for each thread that should work: each accelerator once, or the CPU for each core."""
    devices = jax.local_devices()
    if kind(devices[0]) != "cpu":
        return devices
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return [devices[i % len(devices)] for i in range(max(cores or 1, len(devices)))]


def widest(device: Any, footprint: int) -> int:
    """The most runs that a tile should hold: a power of two."""
    fitting = max(1, TILE_NUMBERS[kind(device)] // footprint)
    return min(1 << fitting.bit_length() - 1, MOST_RUNS_IN_TILE[kind(device)])


def width_for(runs: int, most: int) -> int:
    """A width that wastes few lanes on this many runs, from few choices, since each compiles."""
    tiles = -(-runs // most)
    if tiles > 4:
        return most
    width = -(-runs // tiles)
    grain = 1 << max(0, width.bit_length() - 3)
    return -(-width // grain) * grain


def once(key: Hashable, make: Callable[[], Any]) -> Any:
    """`make()`, kept under `key`. Threads that need the same thing wait for the first."""
    with _lock:
        if key not in _compiled:
            _compiled[key] = threading.Lock(), []
            if len(_compiled) > PROGRAMS_KEPT:
                _compiled.popitem(last=False)
        _compiled.move_to_end(key)
        lock, made = _compiled[key]
    with lock:
        if not made:
            made.append(make())
        return made[0]


def compiled(function: Callable[..., Any], static: Hashable, device: Any, *arguments: Any) -> Any:
    """`function(static, ...)`, compiled for arguments like these."""
    leaves, structure = jax.tree.flatten(arguments)
    shapes = tuple((leaf.shape, leaf.dtype) for leaf in leaves)

    def build() -> Any:
        with jax.default_device(device):
            return jax.jit(functools.partial(function, static)).lower(*arguments).compile()

    return once((function, static, device, structure, shapes), build)
