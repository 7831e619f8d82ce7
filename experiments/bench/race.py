"""Timing one workload: both sides in turn, in one process, after their answers agree."""

import contextlib
import re
import resource
import statistics
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

import gdlab as gd

SECONDS_EACH = 3
MOST_REPEATS = 41
ONE_TRACE = "one trace of the loss"


@dataclass
class Race:
    """`ours` and each peer return what `agree` compares. The first peer sets the ratio."""

    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]] = field(default_factory=dict)
    agree: Callable[[Any, Any], None] | None = None
    flops: float | None = None  # In the matrix products alone.
    also: dict[str, Callable[[], Any]] = field(default_factory=dict)  # Timed, but not compared.
    clock: Callable[[Any, Any], float] | None = None  # gdlab's seconds, from the two answers.
    fewest_repeats: int = 5
    is_long: bool = False  # One warm call will do.
    output: Path | None = None
    limit: float | None = None  # The most that gdlab may take, in units of the peer's time.
    is_first_call: bool = False  # The first calls are what is compared.
    counts_own_memory: bool = False  # Without the pages of a mapped file, which are the system's.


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
    for name in gd.__all__:  # Nor for its imports.
        getattr(gd, name)
    with own_peak() if race.counts_own_memory else contextlib.nullcontext([]) as own:
        first, answer = timed(race.ours)
    row: dict[str, Any] = {"peak_mb": max(own) if own else peak_megabytes()}
    firsts, answers, peer = {"gdlab": first}, {}, next(iter(race.peers), None)
    for name, side in (race.peers | race.also).items():
        firsts[name], answers[name] = timed(side)
        if race.agree and name in race.peers:
            race.agree(answer, answers[name])

    sides = {"gdlab": race.ours} | race.peers | race.also
    samples: dict[str, list[float]] = defaultdict(list)
    began = time.perf_counter()
    for repeat in range(1 if race.is_long else MOST_REPEATS):
        if repeat >= race.fewest_repeats and time.perf_counter() - began > SECONDS_EACH:
            break
        for name, side in sides.items():
            seconds, answers[name] = timed(side)
            samples[name].append(seconds)
        if race.clock and peer:
            samples["gdlab, to its own end"].append(samples["gdlab"][-1])
            samples["clock"].append(race.clock(answers["gdlab"], answers[peer]))

    warm = {name: statistics.median(seconds) for name, seconds in samples.items()}
    extra = {name: max(0, seconds - warm[name]) for name, seconds in firsts.items()}
    row |= {"seconds": warm.pop("clock", warm.pop("gdlab")), "compile_seconds": extra["gdlab"]}
    if race.is_first_call:
        row["seconds"], warm = first, warm | {name: firsts[name] for name in race.peers}
    if peer:
        row |= {"peer": peer, "peer_seconds": warm.pop(peer), "peer_compile_seconds": extra[peer]}
        row["ratio"] = row["peer_seconds"] / row["seconds"]
    if race.limit:
        row["limit"] = race.limit
    if race.flops:
        row["share_of_peak"] = race.flops / row["seconds"] / peak_flops()
    if race.output:
        row["output_mb"] = race.output.stat().st_size / 1e6
    return row | {"others": warm}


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


@contextlib.contextmanager
def own_peak() -> Iterator[list[float]]:
    """Samples, in megabytes, of the memory that no file backs. Only Linux tells it."""
    samples, done, status = [], threading.Event(), Path("/proc/self/status")

    def watch() -> None:
        while status.exists() and not done.wait(0.01):
            samples.extend(
                int(kb) / 1000 for kb in re.findall(r"RssAnon:\s*(\d+)", status.read_text())
            )

    threading.Thread(target=watch).start()
    try:
        yield samples
    finally:
        done.set()


def peak_flops() -> float:
    """What the device manages on a large float64 matrix product, by the faster library."""
    size = 8192 if jax.default_backend() != "cpu" else 1536
    square = np.random.default_rng(0).normal(size=(size, size))
    with jax.enable_x64(True):
        on_device = jax.device_put(square)
        products = [lambda: (on_device @ on_device).block_until_ready()]
        products += [lambda: square @ square] * (jax.default_backend() == "cpu")
        return 2 * size**3 / min(timed(product)[0] for product in products * 4)
