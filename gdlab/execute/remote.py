"""Slabs in other processes: on a Dask cluster, or on any `concurrent.futures.Executor`."""

import dataclasses
import hashlib
import os
import pickle
import weakref
from typing import Any

import jax
import numpy as np

from gdlab.errors import InputError
from gdlab.execute import tiles
from gdlab.execute.outcome import Outcome
from gdlab.execute.program import Program
from gdlab.execute.slab import Slab

SLABS_PER_THREAD = 4  # A worker that is lost, or slow, then costs little.
SECONDS_TO_WAIT_FOR_A_WORKER = 30

# What each Dask client last sent, so that the rounds of `tune` send the data once.
_sent: weakref.WeakKeyDictionary[Any, tuple[bytes, Any]] = weakref.WeakKeyDictionary()


def slabs_wanted(executor: Any) -> int:
    if not _is_dask(executor):
        return SLABS_PER_THREAD * (os.cpu_count() or 1)
    try:
        executor.wait_for_workers(1, timeout=SECONDS_TO_WAIT_FOR_A_WORKER)
    except TimeoutError:
        raise InputError("The Dask cluster has no workers. Start one with `dask worker`.") from None
    return SLABS_PER_THREAD * sum(executor.nthreads().values())


def submit(executor: Any, slabs: list[Slab]) -> list[Any]:
    """A future for each slab. Functions travel by value, so lambdas and notebooks work."""
    import cloudpickle

    problem = cloudpickle.dumps(slabs[0].program.job.problem)
    options = {}
    if _is_dask(executor):
        problem, options = _on_workers(executor, problem), {"pure": False}
    futures = []
    for slab in slabs:
        job = slab.program.job
        fields = {field.name: getattr(job, field.name) for field in dataclasses.fields(job)}
        fields |= {"problem": None, "settings": job.settings.replace(executor=None)}
        rest = cloudpickle.dumps(
            (type(job), fields, job.start_table, slab.after and _bare(slab.after))
        )
        arguments = problem, rest, slab.runs, slab.width, slab.keeps_history
        futures.append(executor.submit(_work, *arguments, **options))
    return futures


def _is_dask(executor: Any) -> bool:
    return hasattr(executor, "scatter")


def _on_workers(client: Any, problem: bytes) -> Any:
    digest = hashlib.sha256(problem).digest()
    sent = _sent.get(client)
    if sent is None or sent[0] != digest or sent[1].status != "finished":
        sent = _sent[client] = digest, client.scatter(problem, broadcast=True, hash=False)
    return sent[1]


def _work(problem: bytes, rest: bytes, runs: np.ndarray, width: int, history: bool) -> Outcome:
    kind, fields, starts, after = pickle.loads(rest)
    job = kind(**fields | {"problem": pickle.loads(problem)})
    vars(job)["start_table"] = starts
    program = Program(job, 0 if after is None else int(after.steps[0]))
    devices = jax.local_devices()
    device = devices[int(runs[0]) % len(devices)]
    if tiles.kind(device) != "cpu":  # The client sized the tiles for its own device.
        width = tiles.width_for(
            len(runs), tiles.widest(device, program.footprint, program.numbers_shared)
        )
    return _bare(Slab(program, runs, width, history, after).work(device))


def _bare(outcome: Outcome) -> Outcome:
    """Without its job, which holds the data."""
    return dataclasses.replace(outcome, job=None)  # type: ignore[arg-type]
