"""How work is cut up: into shares for workers, tiles for calls, and groups side by side.

Sizes count numbers computed. A run's *footprint* is how many one of its steps computes.
"""

import math
import os
from typing import Any, NamedTuple

from gdlab import ambient
from gdlab.core.layout import Layout

NUMBERS_A_PARAMETER = 8  # What an optimizer adds to a step's footprint.
NUMBERS_IN_ANY_STEP = 100  # What the loop itself costs.
NUMBERS_WORTH_A_THREAD = 2 * 10**7
NUMBERS_IN_HASTY_STEP = 2**18  # Unoptimised, such a step still takes about a millisecond.
NUMBERS_WORTH_A_CALL = 1024  # On a CPU, each operation of a step is a call.
WORTH_SENDING_ONCE = 2**16

# By whether the device is a CPU, which wants a tile in its cache. A GPU wants it large.
TILE_NUMBERS = {True: 2**16, False: 2**27}
NUMBERS_WORTH_SHARDING = {True: 2**21, False: 2**25}  # In a step of one run.
MOST_RUNS_IN_TILE = {True: 1024, False: 2**20}
RUNS_TO_SHARE_DATA, MOST_RUNS_SHARING = 32, 64
# A CPU takes tiny runs in groups that stay in its nearest cache, so their tile can be wide.
TINY_FOOTPRINT, RUNS_IN_GROUP, MOST_GROUPS_IN_TILE = 128, 128, 64
RUNS_LAST_UP_TO, MOST_PARAMETERS_RUNS_LAST = 2**11, 32
WHOLE_LOOP_UP_TO = 2**15  # A group's footprint, up to which its loop is one function.
BRANCHES_FROM = 2**8  # Below this footprint of a group, a branch costs more than it saves.
LONG_EPOCH = 10**9  # Beside it, two more calls cost nothing.
MANY_LEAVES, SMALL_LEAF = 32, 1024

MOST_RUNS_IN_SHARE, NUMBERS_IN_SHARE = 2**15, 2**22
RUNS_WORTH_SHARED_BATCHES = 8

NUMBERS_IN_FIRST_CALL = 4 * 10**8
SHORT_CALL, LONG_CALL = 0.125, 0.5  # Seconds.
# A round ends with the referee, who retires runs. One that fails takes its last round again.
NUMBERS_IN_ROUND, FEWEST_STEPS_IN_ROUND, LONGEST_ROUND = 2 * 10**7, 128, 16


class Cost(NamedTuple):
    """What one step of one run takes."""

    footprint: int
    numbers_shared: int = 0  # Read by every run alike.
    operations: int = 0
    parameters: int = 0
    searches: bool = False


class Tiling(NamedTuple):
    width: int  # Runs in a call.
    group: int  # Of those, how many go side by side.
    runs_last: bool
    is_whole: bool
    branches: bool

    @classmethod
    def of(cls, runs: int, cost: Cost, device: Any, most: int) -> Tiling:
        """For a share of this many runs, with at most `most` side by side."""
        group = min(RUNS_IN_GROUP, most) if _goes_in_groups(device, cost) else 0
        limit = (
            group * MOST_GROUPS_IN_TILE
            if group and most > group
            else min(most, widest(device, cost))
        )
        width = _width_for(runs, limit, group or 1)
        group = group if group and not width % group else width
        is_small = (
            cost.footprint <= RUNS_LAST_UP_TO and cost.parameters <= MOST_PARAMETERS_RUNS_LAST
        )
        return cls(
            width,
            group,
            runs_last=is_small and not cost.searches,
            is_whole=is_cpu(device) and group * cost.footprint <= WHOLE_LOOP_UP_TO,
            branches=cost.searches or group * cost.footprint >= BRANCHES_FROM,
        )


def is_cpu(device: Any) -> bool:
    return device.platform == "cpu"


def workers() -> list[Any]:
    """A device for each working thread: each accelerator once, or the CPU for each core."""
    devices = ambient.devices()
    if not is_cpu(devices[0]):
        return devices
    cores = os.process_cpu_count() or 1
    return [devices[i % len(devices)] for i in range(max(cores, len(devices)))]


def packs(layout: Layout) -> bool:
    """Whether small leaves of one type are better stepped as one vector."""
    leaves = len(layout.shapes)
    is_uniform = set(layout.dtypes) == {layout.dtype}
    return is_uniform and leaves > 1 and layout.size <= SMALL_LEAF * leaves


def widest(device: Any, cost: Cost) -> int:
    """The most runs that should go side by side: a power of two.

    Where reading the data costs more than the arithmetic, runs should share the reading.
    """
    sharing = min(MOST_RUNS_SHARING, RUNS_TO_SHARE_DATA * cost.numbers_shared // cost.footprint)
    numbers = max(TILE_NUMBERS[is_cpu(device)], NUMBERS_WORTH_A_CALL * cost.operations)
    fitting = max(1, numbers // cost.footprint, sharing if sharing >= 8 else 1)
    return min(1 << fitting.bit_length() - 1, MOST_RUNS_IN_TILE[is_cpu(device)])


def shares_for(runs: int, groups: int, workers: int, cost: Cost, device: Any) -> int:
    """Into how many shares each of these groups of runs goes, so that all workers are busy."""
    most = min(MOST_RUNS_IN_SHARE, NUMBERS_IN_SHARE // cost.parameters)
    if _goes_in_groups(device, cost):
        most = RUNS_IN_GROUP * MOST_GROUPS_IN_TILE
    most = max(most, widest(device, cost))
    at_once = workers // math.gcd(workers, groups) if groups < 4 * workers else 1
    return min(runs, at_once * math.ceil(runs / most / at_once))


def steps_in_first_call(step_work: int) -> int:
    return max(1, NUMBERS_IN_FIRST_CALL // step_work)


def steps_in_round(taken: int, step_work: int) -> int:
    """Rounds double in length, up to a limit."""
    fewest = max(FEWEST_STEPS_IN_ROUND, NUMBERS_IN_ROUND // step_work)
    return min(max(taken, fewest), LONGEST_ROUND * fewest)


def _goes_in_groups(device: Any, cost: Cost) -> bool:
    return is_cpu(device) and cost.footprint <= TINY_FOOTPRINT and not cost.searches


def _width_for(runs: int, most: int, group: int) -> int:
    """A width that wastes few lanes on this many runs, from few choices, since each compiles."""
    tiles = -(-runs // most)
    if tiles > 4:
        return most
    width = -(-runs // tiles)
    grain = 1 << max(0, width.bit_length() - 3)
    grain = max(grain, group) if width > group else grain
    return -(-width // grain) * grain
