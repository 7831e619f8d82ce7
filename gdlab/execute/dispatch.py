"""A job, cut into slabs, run on every core or device or on an executor, and put together."""

import concurrent.futures
import dataclasses
import math
import os
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from gdlab.errors import InputError
from gdlab.execute import progress, remote, tiles
from gdlab.execute.job import Job
from gdlab.execute.outcome import Outcome
from gdlab.execute.program import Program
from gdlab.execute.slab import Slab
from gdlab.execute.trace import Trace, bytes_per_run
from gdlab.optimizers import FromOptax

MOST_TILES_IN_SLAB = 32
NUMBERS_IN_SLAB = 2**22
RUNS_WORTH_SHARED_BATCHES = 8
BYTES_BESIDE_X = 200  # For each run: its row of results, as arrays and as a table.
POLL_SECONDS = 0.1


def run(job: Job, after: Outcome | None = None, *, history: bool | None = None) -> Outcome:
    """Take every run of the job to its end.

    `after` is a lone run to continue, for the job's budget of further steps. A bounded history is
    kept for a lone run, unless `history` says otherwise. On Ctrl-C, the KeyboardInterrupt carries
    the outcome so far as `result`.
    """
    if after is not None:
        job = dataclasses.replace(
            job, settings=job.settings.replace(steps=after.steps[0] + job.budget)
        )
        after = None if after.state is None else after  # Then its steps are taken again.
    _refuse_if_too_large(job)
    history = job.size == 1 if history is None else history
    outcome = Outcome.before_start(job)
    outcome.trace = Trace.blank(job, job.size, history)
    executor, devices = job.settings.executor, tiles.workers()
    is_remote = not isinstance(executor, concurrent.futures.ThreadPoolExecutor | None)
    workers = remote.slabs_wanted(executor) if is_remote else len(devices)
    slabs: list[tuple[Slab, np.ndarray]] = []
    for part, runs in _parts(job):
        program = Program(part, 0 if after is None else int(after.steps[0]))
        for some, width in _shares(program, workers, devices[0], is_remote, history):
            slabs.append((Slab(program, some, width, history, after), runs[some]))

    try:
        if executor is None and all(slab.program.is_brief for slab, _ in slabs):
            for slab, runs in slabs:
                _merge(outcome, slab.work(devices[0]), runs)
            progress.report(1)
        else:
            _in_parallel(outcome, slabs, devices, is_remote)
    except KeyboardInterrupt as interrupt:
        interrupt.result = _joined(after, outcome)  # type: ignore[attr-defined]
        raise
    return _joined(after, outcome)


def _in_parallel(
    outcome: Outcome, slabs: list[tuple[Slab, np.ndarray]], devices: list[Any], is_remote: bool
) -> None:
    executor = outcome.job.settings.executor
    with concurrent.futures.ThreadPoolExecutor(len(devices), "gdlab") as threads:
        if is_remote:
            futures = remote.submit(executor, [slab for slab, _ in slabs])
        else:
            submit = (executor or threads).submit
            futures = [
                submit(slab.work, devices[i % len(devices)]) for i, (slab, _) in enumerate(slabs)
            ]
        pending = dict(zip(futures, slabs, strict=True))
        try:
            _collect(outcome, pending)
        except BaseException as error:
            for slab, _ in slabs:
                slab.stop.set()
            ended = [f for f in pending if (f.done() if is_remote else not f.cancel())]
            for future in pending.keys() - ended:
                future.cancel()
            if isinstance(error, KeyboardInterrupt):
                for future in ended:
                    _merge(outcome, future.result(), pending[future][1])
            raise


def _collect(outcome: Outcome, pending: dict[Any, tuple[Slab, np.ndarray]]) -> None:
    """Merge each slab as it ends, and take it off `pending`."""
    total = sum(len(runs) * slab.program.job.budget for slab, runs in pending.values())
    changed = threading.Event()
    for future in pending:
        future.add_done_callback(lambda _: changed.set())
    while pending:
        changed.wait(POLL_SECONDS)
        changed.clear()
        for future in [future for future in pending if future.done()]:
            _merge(outcome, future.result(), pending[future][1])
            del pending[future]
        left = sum(
            len(r) * slab.program.job.budget - slab.steps_done for slab, r in pending.values()
        )
        progress.report(1 - left / max(total, 1))


def _merge(outcome: Outcome, part: Outcome, runs: np.ndarray) -> None:
    for name, array in part.arrays.items():
        outcome.arrays[name][runs] = array
    if outcome.trace and part.trace:
        outcome.trace.copy_from(part.trace, runs)
    outcome.state = part.state if outcome.job.size == 1 else None
    outcome.seconds += part.seconds


def _joined(earlier: Outcome | None, later: Outcome) -> Outcome:
    if earlier is not None:
        later.first_loss[:] = earlier.first_loss
        later.seconds += earlier.seconds
        if later.trace and earlier.trace:
            own = later.trace.single(0)
            later.trace.copy_from(earlier.trace, np.array([0]))
            for name, array in own.arrays.items():
                np.copyto(later.trace.arrays[name], array, where=np.isnan(later.trace.arrays[name]))
    return later


def _parts(job: Job) -> Iterator[tuple[Job, np.ndarray]]:
    """The job, split along the axes that need code of their own, with each part's runs."""
    optimizer, runs = job.optimizer, np.arange(job.size)
    fixed = [name for name in optimizer.axes if not optimizer.is_number(name)]
    fixed += ["batch_size"] * ("batch_size" in job.axes)
    if not fixed:
        yield job, runs
        return
    places = np.stack([job.positions(name, runs) for name in fixed], axis=1)
    distinct, which = np.unique(places, axis=0, return_inverse=True)
    for index, place in enumerate(distinct):
        chosen = runs[which.ravel() == index]
        values = {name: job.axes[name].item(i) for name, i in zip(fixed, place, strict=True)}
        settings = job.settings.replace(
            batch_size=values.pop("batch_size", job.settings.batch_size)
        )
        if job.paired and values:  # That leaves one setting.
            values = {n: job.axes[n].item(job.positions(n, chosen[0])) for n in optimizer.axes}
        part = dataclasses.replace(job, optimizer=optimizer.bind(values), settings=settings)
        vars(part)["start_table"] = job.start_table
        yield part, chosen


def _shares(
    program: Program, workers: int, device: Any, is_remote: bool, history: bool
) -> Iterator[tuple[np.ndarray, int]]:
    """The runs of each slab, and the width of its tiles."""
    job = program.job
    widest = tiles.widest(device, program.footprint, program.numbers_shared, program.operations)
    if lockstep := program.group(device, history):
        widest = lockstep * tiles.MOST_GROUPS_IN_TILE
    if program.rule.searches and isinstance(job.optimizer, FromOptax):
        widest = 1  # In lockstep, Optax's line search may never end for a run that has.
    groups = [np.arange(job.size)]
    seeds = len(job.axes.get("seed", [0]))
    if job.is_noisy and seeds > 1:
        if job.size // seeds >= min(widest, RUNS_WORTH_SHARED_BATCHES):
            groups = [groups[0][seed::seeds] for seed in range(seeds)]
        elif program.batches:
            widest = min(widest, program.batches.seeds_kept, 256)
    count = len(groups[0])
    workers = 1 if program.is_brief and not is_remote else workers
    most = max(
        widest,
        min(widest * MOST_TILES_IN_SLAB * 8, 2**15, NUMBERS_IN_SLAB // job.problem.layout.size),
    )
    share = workers // math.gcd(workers, len(groups)) if len(groups) < 4 * workers else 1
    slabs = min(count, share * math.ceil(count / most / share))
    width = tiles.width_for(math.ceil(count / slabs), widest, lockstep or 1)
    for group in groups:
        for first in range(slabs):  # Neighbours on a grid take about as long, so deal them out.
            yield group[first::slabs], width


def _refuse_if_too_large(job: Job) -> None:
    each = job.problem.layout.size * job.dtype.itemsize + BYTES_BESIDE_X + 2 * bytes_per_run(job)
    has_size = hasattr(os, "sysconf")
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if has_size else 2**35
    if job.size * each > memory / 2:
        advice = "Use fewer values" + (", or record fewer steps." if bytes_per_run(job) else ".")
        raise InputError(
            f"{job.size:,} runs would need {job.size * each / 1e9:,.1f} GB, over half of this "
            f"machine's {memory / 1e9:.0f} GB. {advice}"
        )
