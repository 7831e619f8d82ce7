"""A job, cut into shares, run on every core or device or on an executor, and put together."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from gdlab.core.arrays import memory_size
from gdlab.core.streams import DiskArrays
from gdlab.errors import InputError
from gdlab.execute import progress, remote, tiles
from gdlab.execute.job import Job
from gdlab.execute.outcome import Outcome
from gdlab.execute.records import Records, Unasked, bytes_per_run
from gdlab.execute.share import Share
from gdlab.execute.traced_job import TracedJob
from gdlab.execute.validator import refuse_spoilt_rows
from gdlab.optimizers import FromOptax

BYTES_BESIDE_X = 200  # For each run: its row of results, as arrays and as a table.
BYTES_READ_UNASKED = 2**26
POLL_SECONDS = 0.1

_idle_pools: dict[int, list[ThreadPoolExecutor]] = collections.defaultdict(list)


def run(job: Job, after: Outcome | None = None, *, history: bool | None = None) -> Outcome:
    """Take every run of the job to its end.

    `after` is a lone run, with its state, to continue for the job's budget of further steps. A
    lone run keeps a bounded history; `history` asks for one with its path, or for none. On
    Ctrl-C, the KeyboardInterrupt carries the outcome so far as `result`.
    """
    if after is not None:
        job = job.with_settings(steps=int(after.steps[0]) + job.budget)
    try:
        (outcome,) = run_together([job], after, history=history)
    except KeyboardInterrupt as interrupt:
        if outcomes := vars(interrupt).pop("outcomes", None):
            vars(interrupt)["result"] = _joined(after, outcomes[0])
        raise
    if _can_afford_all_rows_on_disk(outcome):
        outcome.loss  # noqa: B018  It is read now, while the file is surely open.
    return _joined(after, outcome)


def _can_afford_all_rows_on_disk(outcome: Outcome) -> bool:
    job, stream = outcome.job, outcome.job.problem.stream
    if not isinstance(stream, DiskArrays):
        return False
    is_small = job.size * stream.bytes <= BYTES_READ_UNASKED
    return is_small or outcome.steps.min() * job.batch_sizes[0] >= 2 * stream.rows


def run_together(
    jobs: list[Job], after: Outcome | None = None, *, history: bool | None = None
) -> list[Outcome]:
    """Jobs on one problem and executor, so that no core waits for the last run of one of them.

    On Ctrl-C, the KeyboardInterrupt carries the `outcomes` so far.
    """
    with jobs[0].problem.snapshot.ambient.applied():
        executor, devices = jobs[0].settings.executor, tiles.workers()
        is_remote = not isinstance(executor, ThreadPoolExecutor | None)
        planned = [_plan(job, after, history, devices, is_remote) for job in jobs]
        outcomes = [outcome for outcome, _ in planned]
        tasks = [task for _, own in planned for task in own]
        try:
            if executor is None and all(task.share.traced.is_brief for task in tasks):
                for task in tasks:
                    _merge(task, task.share.work(devices[0]))
                progress.report(1)
            else:
                _in_parallel(tasks, devices, is_remote)
        except KeyboardInterrupt as interrupt:
            vars(interrupt)["outcomes"] = outcomes
            raise
        finally:
            for outcome in outcomes:
                outcome.job.seal()
    return outcomes


class _Task(NamedTuple):
    """A share, and where its results go: these runs of this outcome."""

    share: Share
    outcome: Outcome
    runs: np.ndarray


def _plan(
    job: Job, after: Outcome | None, history: bool | None, devices: list[Any], is_remote: bool
) -> tuple[Outcome, list[_Task]]:
    first_step, executor = 0 if after is None else int(after.x_step[0]), job.settings.executor
    if job.problem.stream and (is_remote or not job.has_batches):
        reason = "They stay on disk only with a batch_size, and on this machine."
        job = dataclasses.replace(job, problem=job.problem.in_memory(reason))
    _refuse_if_too_large(job)
    refuse_spoilt_rows(job)
    unasked = Unasked.PATH if history else Unasked.NOTHING
    if history is None and job.size == 1:
        unasked = Unasked.of_lone_run(job) if after is None else _as_before(after)
    outcome = Outcome.before_start(job)
    outcome.records = Records.blank(job, job.size, unasked, first_step)
    workers = remote.shares_wanted(executor) if is_remote else len(devices)
    tasks = []
    for part, runs in job.parts():
        traced = TracedJob(part)
        needs_one = (traced.is_brief or traced.mesh) and not is_remote
        dealt = _dealt(traced, 1 if needs_one else workers, devices[0])
        for some, most in dealt:
            tasks.append(_Task(Share(traced, some, most, unasked, after), outcome, runs[some]))
    return outcome, tasks


def _as_before(earlier: Outcome) -> Unasked:
    return Unasked.HISTORY if earlier.records and earlier.records.path is None else Unasked.PATH


def with_path(outcome: Outcome) -> Outcome:
    """A lone run with its path, for which it is taken again if it has kept none."""
    if outcome.records is not None and outcome.records.path is not None:
        return outcome
    job, steps = outcome.job, int(outcome.steps[0])
    was_cut_short = outcome.status[0] == "unfinished" and steps < job.budget
    again = run(job.with_settings(steps=steps) if was_cut_short else job, history=True)
    if outcome.state is None or outcome.records is None or again.records is None:
        return again
    arrays = outcome.records.arrays | {"path": again.records.arrays["path"]}
    records = dataclasses.replace(
        outcome.records, path_steps=again.records.path_steps, arrays=arrays
    )
    return dataclasses.replace(outcome, records=records)


def _in_parallel(tasks: list[_Task], devices: list[Any], is_remote: bool) -> None:
    executor, shares = tasks[0].outcome.job.settings.executor, [task.share for task in tasks]
    if any(share.traced.mesh for share in shares):  # Each call takes every device: they go in turn.
        devices = devices[:1]
    with _threads(len(devices)) as threads:
        if is_remote:
            futures = remote.submit(executor, shares)
        else:
            submit = (executor or threads).submit
            futures = [
                submit(each.work, devices[i % len(devices)]) for i, each in enumerate(shares)
            ]
        pending = dict(zip(futures, tasks, strict=True))
        try:
            _collect(pending)
        except BaseException as error:
            for share in shares:
                share.stop.set()
            ended = [f for f in pending if (f.done() if is_remote else not f.cancel())]
            for future in pending.keys() - ended:
                future.cancel()
            if not is_remote:
                concurrent.futures.wait(ended)
            if isinstance(error, KeyboardInterrupt):
                for future in ended:
                    _merge(pending[future], future.result())
            raise


@contextlib.contextmanager
def _threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """Kept between calls, since a new thread's memory is slow to touch."""
    try:
        pool = _idle_pools[count].pop()
    except IndexError:
        pool = ThreadPoolExecutor(count, "gdlab")
    yield pool
    _idle_pools[count].append(pool)


def _collect(pending: dict[Any, _Task]) -> None:
    """Merge each share as it ends, and take it off `pending`."""
    total = sum(len(runs) * share.traced.job.budget for share, _, runs in pending.values())
    changed = threading.Event()
    for future in pending:
        future.add_done_callback(lambda _: changed.set())
    while pending:
        changed.wait(POLL_SECONDS)
        changed.clear()
        for future in [future for future in pending if future.done()]:
            _merge(pending[future], future.result())
            del pending[future]
        left = sum(
            len(r) * share.traced.job.budget - share.steps_done for share, _, r in pending.values()
        )
        progress.report(1 - left / max(total, 1))


def _merge(task: _Task, part: Outcome) -> None:
    _, outcome, runs = task
    for whole, array in zip(*map(jax.tree.leaves, (outcome.arrays, part.arrays)), strict=True):
        whole[runs] = array
    if part.validations is not None:
        table = part.validations.assign(run=runs[part.validations["run"]])
        outcome.validations = pd.concat([outcome.validations, table], ignore_index=True)
    if len(runs) == outcome.job.size:
        outcome.records, outcome.state = part.records, part.state
    elif outcome.records and part.records:
        outcome.records.put(runs, part.records)
    outcome.seconds += part.seconds


def _joined(earlier: Outcome | None, later: Outcome) -> Outcome:
    if earlier is None:
        return later
    if later.state is None:  # It was interrupted before it had anything to add.
        return earlier
    later.first_step_loss[:] = earlier.first_step_loss
    later.seconds += earlier.seconds
    step = int(earlier.x_step[0])
    if earlier.validations is not None and later.validations is not None:
        before = earlier.validations[earlier.validations["step"] < step]
        later.validations = pd.concat([before, later.validations], ignore_index=True)
    if later.records and earlier.records:
        later.records = earlier.records.followed_by(later.records, step, later.x.nbytes)
    return later


def _dealt(traced: TracedJob, workers: int, device: Any) -> Iterator[tuple[np.ndarray, int]]:
    """The runs of each share, and the most of them that may go side by side."""
    job, groups = traced.job, [np.arange(traced.job.size)]
    most, seeds = tiles.MOST_RUNS_IN_TILE[False], len(job.axes.get("seed", [0]))
    if traced.optimizer.searches and isinstance(job.optimizer, FromOptax):
        most = 1  # Side by side, Optax's line search may never end for a run that has.
    if job.is_noisy and seeds > 1:
        enough = min(tiles.widest(device, traced.cost), tiles.RUNS_WORTH_SHARED_BATCHES)
        if job.size // seeds >= enough or job.problem.stream:
            groups = [groups[0][seed::seeds] for seed in range(seeds)]
        elif traced.order:
            most = min(most, traced.order.seeds_kept, tiles.RUNS_IN_GROUP)
    shares = tiles.shares_for(len(groups[0]), len(groups), workers, traced.cost, device)
    for group in groups:
        for first in range(shares):  # Neighbours on a grid take about as long, so deal them out.
            yield group[first::shares], most


def _refuse_if_too_large(job: Job) -> None:
    each = job.problem.layout.size * job.dtype.itemsize + BYTES_BESIDE_X + 2 * bytes_per_run(job)
    each += sum(leaf.nbytes for leaf in job.problem.state_arrays)
    memory = memory_size()
    if job.size * each > memory / 2:
        advice = "Use fewer values" + (", or record fewer steps." if bytes_per_run(job) else ".")
        raise InputError(
            f"{job.size:,} runs would need {job.size * each / 1e9:,.1f} GB, over half of this "
            f"machine's {memory / 1e9:.0f} GB. {advice}"
        )
