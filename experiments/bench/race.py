"""Timing one workload: both sides in turn, in one process, after their answers agree."""

import resource
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

SECONDS_EACH = 3
REPEATS = range(3, 41)


@dataclass
class Race:
    """`ours` and each peer return what `agree` compares. The first peer sets the ratio."""

    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]] = field(default_factory=dict)
    agree: Callable[[Any, Any], None] | None = None
    flops: float | None = None  # In the matrix products alone.
    also: dict[str, Callable[[], Any]] = field(default_factory=dict)  # Other calls of gdlab's.


def close(rtol: float, share: float = 1.0) -> Callable[[Any, Any], None]:
    """Agreement for this share of the runs: a chaotic run amplifies rounding."""

    def agree(ours: Any, theirs: Any) -> None:
        theirs = np.asarray(theirs)
        scale = np.abs(theirs).reshape(len(theirs), -1).max(axis=1)
        error = np.abs(np.asarray(ours) - theirs).reshape(len(theirs), -1).max(axis=1)
        if (found := np.mean(error <= rtol * scale)) < share:
            raise AssertionError(f"The answers agree to {rtol:g} in only {found:.1%} of the runs.")

    return agree


def measure(race: Race) -> dict[str, Any]:
    jax.jit(lambda x: x + 1)(1.0).block_until_ready()  # Neither side pays for starting JAX.
    first, answer = timed(race.ours)
    row: dict[str, Any] = {"first_seconds": first, "peak_mb": peak_megabytes()}
    sides = {"gdlab": race.ours} | race.peers | race.also
    firsts = {}
    for name, side in list(sides.items())[1:]:
        firsts[name], theirs = timed(side)
        if race.agree and name in race.peers:
            race.agree(answer, theirs)
    samples: dict[str, list[float]] = {name: [] for name in sides}
    began = time.perf_counter()
    for repeat in range(REPEATS.stop):
        if repeat >= REPEATS.start and time.perf_counter() - began > SECONDS_EACH:
            break
        for name, side in sides.items():
            samples[name].append(timed(side)[0])
    medians = {name: statistics.median(seconds) for name, seconds in samples.items()}
    row["seconds"] = medians.pop("gdlab")
    if race.peers:
        peer = next(iter(race.peers))
        row |= {"peer": peer, "peer_seconds": medians.pop(peer), "peer_first_seconds": firsts[peer]}
        row["ratio"] = row["peer_seconds"] / row["seconds"]
    if race.flops:
        row["share_of_peak"] = race.flops / row["seconds"] / peak_flops()
    return row | {"others": medians}


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    answer = call()
    return time.perf_counter() - began, answer


def peak_megabytes() -> float:
    """Of this process, or of the largest that it has started."""
    usages = map(resource.getrusage, [resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN])
    return max(usage.ru_maxrss for usage in usages) / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )


def peak_flops() -> float:
    """What the device manages on a large float64 matrix product, by the faster library."""
    size = 8192 if jax.default_backend() != "cpu" else 1536
    square = np.random.default_rng(0).normal(size=(size, size))
    with jax.enable_x64(True):
        on_device = jax.device_put(square)
        products = [lambda: (on_device @ on_device).block_until_ready()]
        products += [lambda: square @ square] * (jax.default_backend() == "cpu")
        return 2 * size**3 / min(timed(product)[0] for product in products * 4)
