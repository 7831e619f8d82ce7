"""Several devices, other processes, and Ctrl-C."""

import concurrent.futures
import multiprocessing
import os
import signal
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import gdlab as gd
from gdlab.execute import progress


def line_problem():
    X = np.random.default_rng(0).normal(size=(30, 2))
    return gd.Problem(
        lambda w, X, y: jnp.mean((X @ w - y) ** 2), [0, 0], (X, X @ [1, 2] + X[::-1, 0])
    )


def table(**how):
    optimizer = gd.Momentum(np.geomspace(0.01, 3, 16), [0, 0.5, 0.9])
    return gd.sweep(line_problem(), optimizer, steps=300, tol=1e-9, **how).table


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_a_dask_cluster_gives_the_local_table(client):
    pd.testing.assert_frame_equal(table(executor=client), table(), rtol=1e-9)


def test_the_data_go_to_the_workers_once_in_a_whole_tuning(client, monkeypatch):
    sent, scatter = [], client.scatter
    monkeypatch.setattr(client, "scatter", lambda *a, **k: sent.append(a) or scatter(*a, **k))
    problem = gd.problems.revenue()
    there, here = (gd.tune(problem, gd.SGD, steps=20, executor=e) for e in (client, None))
    assert there.best.optimizer.lr == pytest.approx(here.best.optimizer.lr)
    assert len(sent) == 1


def test_a_worker_that_is_killed_halfway_changes_nothing(client):
    victims = list(client.run(os.getpid).values())[:1]

    def kill_halfway(fraction, label):
        if victims and 0.2 < fraction < 1:
            os.kill(victims.pop(), signal.SIGKILL)

    # Each slab takes long enough for some to be under way, and some not begun.
    problem, optimizer = gd.problems.rosenbrock(), gd.Adam(np.geomspace(1e-7, 1e-6, 64))
    with progress.watch(kill_halfway):
        survived = gd.sweep(problem, optimizer, steps=500_000, executor=client).table
    assert not victims
    pd.testing.assert_frame_equal(survived, gd.sweep(problem, optimizer, steps=500_000).table)


def test_a_process_pool_gives_the_local_table():
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        how = {"batch_size": 10, "record_every": 100}
        pd.testing.assert_frame_equal(table(executor=pool, **how), table(**how), rtol=1e-6)


def test_every_local_device_works_and_gives_the_same_table(tmp_path):
    script = """
import sys, jax, numpy as np, gdlab as gd
from gdlab import memo
from gdlab.execute import tiles
tiles.NUMBERS_WORTH_A_THREAD = 1
runs = gd.sweep(gd.problems.sales(), gd.Adam(np.geomspace(1, 100, 64)), batch_size=32, steps=50)
np.save(sys.argv[1], runs.x)
print(len({part for key in memo._kept for part in key if isinstance(part, jax.Device)}))
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", script, tmp_path / "x.npy"]
    assert subprocess.check_output(command, env=environment, text=True).strip() == "4"
    here = gd.sweep(gd.problems.sales(), gd.Adam(np.geomspace(1, 100, 64)), batch_size=32, steps=50)
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), here.x, rtol=1e-9)


def interrupted(call):
    def press_ctrl_c(fraction, label):
        if fraction > 1e-5:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt) as caught, progress.watch(press_ctrl_c):
        call()
    return caught.value.result


def test_ctrl_c_keeps_the_run_so_far():
    bowl, optimizer = gd.Problem(lambda x: x**2 / 2, 1.0), gd.SGD(1e-10)
    run = interrupted(lambda: gd.minimize(bowl, optimizer, steps=2 * 10**9))
    assert run.status == "unfinished" and 0 < run.steps < 2 * 10**9
    assert run.x == pytest.approx(np.exp(-1e-10 * run.steps))
    assert run.history["step"].iloc[-1] == run.steps == run.resume(5).steps - 5


def test_ctrl_c_keeps_the_table_with_the_rest_unfinished():
    bowl, optimizer = gd.Problem(lambda x: x**2 / 2, 1.0), gd.SGD([1e-10, 2e-10, 3e-10, 1e300])
    runs = interrupted(lambda: gd.sweep(bowl, optimizer, steps=2 * 10**9))
    assert runs.table["status"].tolist()[:3] == ["unfinished"] * 3
    assert 0 < runs.table["steps"].max() < 2 * 10**9
