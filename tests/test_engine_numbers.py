"""Precision, and when code is compiled."""

import concurrent.futures
import gc
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gdlab as gd
from gdlab import memo
from gdlab.problems.losses import log_loss

BIG = 16777217  # The first whole number that float32 cannot hold.
CENTRE = 1.0


@pytest.fixture
def compilations():
    seen = []

    def listen(event, seconds, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


def test_float64_is_the_default_and_no_global_setting_changes():
    run = gd.minimize(gd.Problem(lambda x: (x - BIG) ** 2, 0), gd.SGD(0.5))
    assert run.x == BIG and "float64" in repr(run)
    assert jnp.ones(1).dtype == np.float32


def test_an_array_that_jit_has_seen_in_float32_is_still_read_in_float64():
    centre = np.array([BIG, 0.1])
    narrow = jax.jit(lambda x: jnp.sum((x - centre) ** 2))
    narrow(jnp.zeros(2))
    run = gd.minimize(gd.Problem(lambda x: jnp.sum((x - centre) ** 2), [0, 0]), gd.SGD(0.5))
    assert run.x.tolist() == centre.tolist()


def test_a_sweep_on_a_thread_pool_is_still_float64():
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        runs = gd.sweep(gd.Problem(lambda x: (x - BIG) ** 2, 0), gd.SGD([0.5, 0.5]), executor=pool)
    assert runs.x.tolist() == [BIG, BIG]


def test_integers_in_a_start_become_floats():
    table = gd.minimize(gd.Problem(lambda x: jnp.sum(x**2), [3, 4]), gd.SGD(0.1)).walkthrough(1)
    assert table.loc[0, ["gradient x[0]", "gradient x[1]"]].tolist() == [6, 8]


def test_float32_parameters_stay_float32_unless_float64_is_asked_for():
    problem = gd.Problem(lambda p: jnp.sum(p["w"] ** 2), {"w": np.ones(2, "float32"), "f": abs})
    run = gd.minimize(problem, gd.Adam(0.1), steps=5)
    assert run.x["w"].dtype == np.float32 and run.x["f"] is abs and "float32" in repr(run)
    assert gd.minimize(problem, gd.Adam(0.1), steps=5, dtype="float64").x["w"].dtype == np.float64


def test_a_column_of_targets_does_not_broadcast():
    X = np.column_stack([np.ones(3), [1, 2, 3]])
    np.testing.assert_allclose(
        gd.minimize(gd.least_squares(X, [[2], [4], [6]])).x, [0, 2], atol=1e-12
    )


@pytest.mark.parametrize("rows", [1, 16, 100])
def test_log_loss_keeps_its_digits_in_any_number_of_rows(rows):
    for logits in (np.linspace(-30, 30, rows), np.linspace(-600, -500, rows)):
        with jax.enable_x64(True):
            loss = float(log_loss(logits, np.zeros(rows)))
        assert loss == pytest.approx(np.logaddexp(0, logits).mean(), rel=1e-13, abs=0)


def test_new_values_and_a_fresh_lambda_need_no_compilation(compilations):
    def run(lr, seed, start):
        X, centre = np.random.default_rng(seed).normal(size=(2, 10, 2))
        problem = gd.Problem(lambda w, X: jnp.mean((X @ (w - centre[0])) ** 2), [start, 1], (X,))
        return gd.minimize(problem, gd.Adam(lr), batch_size=4, seed=seed, steps=20 + seed).loss

    first = run(0.1, 0, 1.0)
    assert compilations
    compilations.clear()
    assert run(0.2, 1, 2.0) != first
    assert not compilations


def test_a_changed_global_gives_the_new_result(monkeypatch):
    problem = gd.Problem(lambda x: (x - CENTRE) ** 2, 0.0)
    assert gd.minimize(problem, gd.SGD(0.5)).x == 1
    monkeypatch.setitem(globals(), "CENTRE", 7.0)
    assert gd.minimize(problem, gd.SGD(0.5)).x == 7


def test_a_changed_global_in_a_rule_or_a_schedule_gives_the_new_result(monkeypatch):
    class Shift(gd.Optimizer):
        def update(self, x, gradient, state, step):
            return x + CENTRE, state

    optimizers, line = [Shift(), gd.SGD(lambda step: CENTRE)], gd.Problem(lambda x: -x, 0.0)
    assert [gd.minimize(line, o, steps=1).x for o in optimizers] == [1, 1]
    monkeypatch.setitem(globals(), "CENTRE", 7.0)
    assert [gd.minimize(line, o, steps=1).x for o in optimizers] == [7, 7]


def test_two_threads_get_what_each_gets_alone():
    def work(dtype):
        optimizer = gd.Adam(np.geomspace(1e-3, 0.1, 50))
        return gd.sweep(gd.problems.rosenbrock(), optimizer, steps=500, dtype=dtype).x

    dtypes = ["float32", "float64"] * 4
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        together = list(pool.map(work, dtypes))
    for dtype, x in zip(dtypes, together, strict=True):
        np.testing.assert_array_equal(x, work(dtype), strict=True)


def test_a_thousand_calls_do_not_grow_memory():
    def held_after(calls):
        for index in range(calls):
            centre = np.full(2, float(index))
            problem = gd.Problem(lambda x, centre=centre: jnp.sum((x - centre) ** 2), [1, 2])
            gd.minimize(problem, gd.SGD(0.5), steps=3)
        gc.collect()
        return tracemalloc.get_traced_memory()[0], len(jax.live_arrays()), len(memo._kept)

    held_after(5)
    tracemalloc.start()
    try:
        before, after = held_after(100), held_after(1000)
    finally:
        tracemalloc.stop()
    assert after[0] - before[0] < 300_000 and after[1:] == before[1:]
