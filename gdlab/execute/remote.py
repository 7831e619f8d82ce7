"""Shares in other processes: on a Dask cluster, or on any `concurrent.futures.Executor`."""

import dataclasses
import hashlib
import os
import pickle
import sys
import warnings
import weakref
from typing import Any

import jax

from gdlab import ambient
from gdlab.errors import InputError
from gdlab.execute.job import Job
from gdlab.execute.outcome import Outcome
from gdlab.execute.share import Share
from gdlab.execute.traced_job import TracedJob
from gdlab.tracing.pickling import dumps
from gdlab.version import VERSION

SHARES_PER_THREAD = 4  # A worker that is lost, or slow, then costs little.
SECONDS_TO_WAIT_FOR_A_WORKER = 30

# What each Dask client last sent, so that the rounds of `tune` send the data once.
_sent: weakref.WeakKeyDictionary[Any, tuple[bytes, Any]] = weakref.WeakKeyDictionary()


def shares_wanted(executor: Any) -> int:
    if not _is_dask(executor):
        return SHARES_PER_THREAD * (os.cpu_count() or 1)
    try:
        executor.wait_for_workers(1, timeout=SECONDS_TO_WAIT_FOR_A_WORKER)
    except TimeoutError:
        raise InputError("The Dask cluster has no workers. Start one with `dask worker`.") from None
    return SHARES_PER_THREAD * max(1, sum(executor.nthreads().values()))


def submit(executor: Any, shares: list[Share]) -> list[Any]:
    """A future for each share. Functions travel by value, so lambdas and notebooks work."""
    problem = dumps(shares[0].traced.job.problem)
    options = {}
    if _is_dask(executor):
        problem, options = _on_workers(executor, problem), {"pure": False}
    futures, jobs = [], {}
    for share in shares:
        job = share.traced.job
        if id(job) not in jobs:
            jobs[id(job)] = dumps(job.__getstate__() | {"problem": None})
        details = share.runs, share.most_side_by_side, share.unasked, _bare(share.after)
        packed = jobs[id(job)], pickle.dumps((*details, share.ambient._replace(mesh=None)))
        futures.append(executor.submit(_work, _versions(), problem, *packed, **options))
    return futures


def _is_dask(executor: Any) -> bool:
    return hasattr(executor, "scatter")


def _on_workers(client: Any, problem: bytes) -> Any:
    """As a task, which the scheduler can run again. Scattered data die with their last worker."""
    digest = hashlib.sha256(problem).digest()
    sent = _sent.get(client)
    if sent is None or sent[0] != digest or sent[1].status in ("cancelled", "error"):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            sent = _sent[client] = digest, client.submit(bytes, problem, pure=False)
    return sent[1]


def _versions() -> str:
    """What must agree: a function travels as Python's bytecode, and is held to its trace."""
    python, jax_version = sys.version_info, jax.__version_info__
    return "Python {}.{}, JAX {}.{} and gdlab {}".format(*python[:2], *jax_version[:2], VERSION)


def _work(versions: str, problem: bytes, rest: bytes, details: bytes) -> Outcome | None:
    if versions != _versions():
        raise InputError(
            f"This process has {versions}, but a worker has {_versions()}. They must agree."
        )
    job = Job.__new__(Job)
    with jax.enable_x64(True):  # Otherwise JAX's arrays would arrive rounded.
        runs, *others, settings = pickle.loads(details)
        with settings.applied():
            vars(job).update(pickle.loads(rest), problem=pickle.loads(problem))
    with settings.applied():
        share, devices = Share(TracedJob(job), runs, *others), ambient.devices()
    return _bare(share.work(devices[int(runs[0]) % len(devices)]))


def _bare(outcome: Any) -> Outcome | None:
    """Without its job, which holds the data."""
    return outcome and dataclasses.replace(outcome, job=None)
