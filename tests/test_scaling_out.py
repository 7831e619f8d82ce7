"""Several devices, other processes, and Ctrl-C."""

import collections
import concurrent.futures
import contextlib
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import gdlab as gd
from gdlab import compiling, memo
from gdlab.execute import dispatch, progress, remote


def line_problem():
    X = np.random.default_rng(0).normal(size=(30, 2))
    return gd.Problem(
        lambda w, X, y: jnp.mean((X @ w - y) ** 2), [0, 0], (X, X @ [1, 2] + X[::-1, 0])
    )


def table(**how):
    optimizer = gd.Momentum(np.geomspace(0.01, 3, 16), [0, 0.5, 0.9])
    return gd.sweep(line_problem(), optimizer, steps=300, tol=1e-9, **how).table


@contextlib.contextmanager
def on_loopback(workers):
    distributed = pytest.importorskip("distributed")
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    timeouts = {
        # How long a worker goes on asking a dead one for the problem.
        "distributed.comm.timeouts.connect": "10s",
        # This long after a kill, Dask closes that worker for good if it happens to be down.
        "distributed.deploy.lost-worker-timeout": "1h",
    }
    with (
        pytest.importorskip("dask").config.set(timeouts),
        distributed.LocalCluster(n_workers=workers, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client
        client.wait_for_workers(workers, timeout=120)  # Dask cannot close one that is restarting.


@pytest.fixture(scope="module")
def client():
    with on_loopback(2) as client:
        yield client


def test_a_dask_cluster_gives_the_local_table(client):
    pd.testing.assert_frame_equal(table(executor=client), table(), rtol=1e-9)
    assert all(
        client.run(lambda: len(sys.modules["gdlab.memo"]._kept)).values()
    )  # All have worked.


def test_the_data_go_to_the_workers_once_in_a_whole_tuning(client, monkeypatch):
    tasks, submit = [], client.submit
    monkeypatch.setattr(client, "submit", lambda *a, **k: tasks.append(a) or submit(*a, **k))
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    problem = gd.Problem(lambda w, X: jnp.mean((X @ w - X[:, 0]) ** 2), [0, 0], X)
    there, here = (gd.tune(problem, gd.SGD, steps=3, executor=e) for e in (client, None))
    assert there.best.optimizer.lr == pytest.approx(here.best.optimizer.lr)
    sizes = [len(part) for task in tasks for part in task if isinstance(part, bytes)]
    assert sum(size > X.nbytes for size in sizes) == 1


def swept(executor):
    return table(executor=executor)


def tuned(executor):
    return gd.tune(line_problem(), gd.SGD, steps=20, executor=executor).table


def kill_the_holder(client):
    """The worker that has the problem, after Dask has dropped the spare copies."""
    client.amm.run_once()
    holders = next(iter(client.who_has([remote._sent[client][1]]).values()))
    address = holders[0] if holders else next(iter(client.nthreads()))
    os.kill(client.run(os.getpid, workers=[address])[address], signal.SIGKILL)


@pytest.mark.parametrize(("verb", "after"), [(swept, 0), (swept, 6), (tuned, 0), (tuned, 8)])
def test_a_worker_that_is_killed_early_or_late_changes_nothing(client, monkeypatch, verb, after):
    merged, merge = itertools.count(), dispatch._merge

    def merge_or_kill(*arguments):
        if next(merged) == after:
            kill_the_holder(client)
        merge(*arguments)

    expected = verb(None)
    client.wait_for_workers(2, timeout=120)
    monkeypatch.setattr(dispatch, "_merge", merge_or_kill)
    pd.testing.assert_frame_equal(verb(client), expected, rtol=1e-9)
    assert next(merged) > after


def test_the_only_worker_may_be_killed_while_idle_and_restart():
    with on_loopback(1) as client:
        for verb in (swept, tuned):
            verb(client)
            kill_the_holder(client)
            pd.testing.assert_frame_equal(verb(client), verb(None), rtol=1e-9)


@pytest.fixture(scope="module")
def pool():
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


def test_a_process_pool_gives_the_local_table(pool):
    how = {"batch_size": 10, "record_every": 100}
    pd.testing.assert_frame_equal(table(executor=pool, **how), table(**how), rtol=1e-6)


@pytest.mark.parametrize("where", ["client", "pool"])
def test_float64_arrays_of_jax_arrive_whole(request, where):
    with jax.enable_x64(True):
        centre, rates = jnp.array(1 + 1e-10), jnp.array([0.25 + 1e-11, 0.5])
        problem = gd.Problem(lambda x: (x - centre) ** 2, jnp.array(1e-10 - 1))
        there, here = (
            gd.sweep(problem, gd.SGD(rates), steps=2, executor=executor).x
            for executor in (request.getfixturevalue(where), None)
        )
    assert there.tolist() == here.tolist() and there[1] == pytest.approx(1 + 1e-10, abs=1e-15)


def test_a_worker_on_another_python_is_named(pool, monkeypatch):
    monkeypatch.setattr(remote, "sys", types.SimpleNamespace(version_info=(3, 99)))
    with pytest.raises(
        gd.InputError, match=rf"Python 3.99.*worker has Python 3.{sys.version_info[1]}"
    ):
        table(executor=pool)


def test_the_kind_of_random_key_reaches_threads_and_processes(pool):
    problem = gd.Problem(lambda x, key: x * jax.random.normal(key), 0.0)

    def ends(executor):
        return gd.sweep(problem, gd.SGD([1.0]), steps=3, executor=executor).x.tolist()

    with concurrent.futures.ThreadPoolExecutor(1) as threads:
        usual = ends(threads)
        with jax.default_prng_impl("rbg"):
            assert ends(threads) == ends(pool) == ends(None) != usual
            runs = gd.sweep(problem, gd.SGD([1.0, 2.0]), steps=3)
    assert runs[0].path[-1] == runs.x[0] != usual[0]


def test_an_option_that_xla_refuses_is_left_out(monkeypatch):
    refused = {"xla_cpu_no_such_option": 1, compiling._LIBRARY_CALLS: "NO_SUCH_VALUE"}
    for style in compiling.Style:
        for name, value in refused.items():
            monkeypatch.setitem(style.value, name, value)
    monkeypatch.setattr(memo, "_kept", collections.OrderedDict())
    assert gd.minimize(gd.problems.parabola(), gd.SGD(0.5)).x == 2


def test_a_diagnosis_needs_no_option_of_xlas(monkeypatch):
    monkeypatch.setattr(compiling, "_UNOPTIMISED", {"xla_no_such_option": 0})
    assert gd.check(gd.problems.sales()).passed
    run = gd.minimize(gd.problems.parabola(), gd.SGD(1.5), steps=20)
    assert run.diagnose().cause == "lr_too_high"


def test_a_default_device_and_a_mesh_are_honoured():
    script = """
import jax, numpy as np, gdlab as gd
from gdlab import memo
from gdlab.execute import tiles
tiles.NUMBERS_WORTH_A_THREAD = 1
def ends():
    return gd.sweep(gd.problems.sales(), gd.SGD([0.1, 0.2]), batch_size=32, steps=20).x
with jax.default_device(jax.devices()[2]):
    expected = ends()
print({part.id for key, _ in memo._kept for part in key if isinstance(part, jax.Device)})
with jax.set_mesh(jax.make_mesh((4,), ("rows",))):
    np.testing.assert_allclose(ends(), expected)
    runs = gd.sweep(gd.problems.rosenbrock(), gd.SGD([1e-3, 1e-4]), steps=20)
    rows = jax.device_put(np.arange(8.0), jax.P("rows"))
    mean = gd.minimize(gd.Problem(lambda m, y: ((y - m) ** 2).mean(), 0.0, rows), gd.SGD(0.5))
    assert mean.x == 3.5
np.testing.assert_allclose(runs[0].path[-1], runs.x[0])
np.testing.assert_allclose(ends(), expected)
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == "{2}"


def test_every_local_device_works_and_gives_the_same_table(tmp_path):
    script = """
import sys, jax, numpy as np, gdlab as gd
from gdlab import memo
from gdlab.execute import tiles
tiles.NUMBERS_WORTH_A_THREAD = 1
runs = gd.sweep(gd.problems.sales(), gd.Adam(np.geomspace(1, 100, 64)), batch_size=32, steps=50)
np.save(sys.argv[1], runs.x)
print(len({part for key, _ in memo._kept for part in key if isinstance(part, jax.Device)}))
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

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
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
