"""Which devices work, and how many runs share one call on each."""

import os
from typing import Any

import jax

# Numbers computed in one step of a tile. A CPU wants them in its cache; a GPU wants many.
TILE_NUMBERS = {"cpu": 2**16, "other": 2**27}
MOST_RUNS_IN_TILE = {"cpu": 1024, "other": 2**20}
NUMBERS_WORTH_A_CALL = 1024  # Each operation is a call.
RUNS_TO_SHARE_DATA, MOST_RUNS_SHARING = 32, 64
# A CPU takes a tile of tiny runs in groups that stay in its nearest cache, so the tile can be wide.
TINY_FOOTPRINT, RUNS_IN_GROUP, MOST_GROUPS_IN_TILE = 128, 64, 64


def kind(device: Any) -> str:
    return "cpu" if device.platform == "cpu" else "other"


def workers() -> list[Any]:
    """A device for each working thread: each accelerator once, or the CPU for each core."""
    devices = jax.local_devices()
    if kind(devices[0]) != "cpu":
        return devices
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return [devices[i % len(devices)] for i in range(max(cores or 1, len(devices)))]


def widest(device: Any, footprint: int, numbers_shared: int = 0, operations: int = 0) -> int:
    """The most runs that a tile should hold: a power of two.

    Where reading the data costs more than the arithmetic, runs should share the reading.
    """
    sharing = min(MOST_RUNS_SHARING, RUNS_TO_SHARE_DATA * numbers_shared // footprint)
    numbers = max(TILE_NUMBERS[kind(device)], NUMBERS_WORTH_A_CALL * operations)
    fitting = max(1, numbers // footprint, sharing if sharing >= 8 else 1)
    return min(1 << fitting.bit_length() - 1, MOST_RUNS_IN_TILE[kind(device)])


def width_for(runs: int, most: int, group: int = 1) -> int:
    """A width that wastes few lanes on this many runs, from few choices, since each compiles."""
    tiles = -(-runs // most)
    if tiles > 4:
        return most
    width = -(-runs // tiles)
    grain = 1 << max(0, width.bit_length() - 3)
    grain = max(grain, group) if width > group else grain
    return -(-width // grain) * grain
