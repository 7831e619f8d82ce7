"""Runs and sweeps: statuses, goals, grids, batches and records."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import gdlab as gd
from gdlab.core.batches import RowOrder
from gdlab.execute import kernel, stepper, tiles

BOWL = gd.Problem(lambda x: x**2 / 2, 1.0)


def noisy_problem(rows=22):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 3))

    def loss(w, X, y, key=None):
        kept = 1 if key is None else jax.random.bernoulli(key, 0.9, X.shape) / 0.9
        return jnp.mean((jnp.tanh((X * kept) @ w) - y) ** 2)

    return gd.Problem(
        loss, lambda key: jax.random.normal(key, (3,)).astype("float32"), (X, X[:, 0])
    )


def assert_same_as_alone(sweep, **tolerance):
    for run in sweep:
        (alone,) = gd.sweep(run.problem, run.optimizer, run.job.starts, **run.settings.given())
        assert (run.status, run.steps) == (alone.status, alone.steps)
        np.testing.assert_allclose(run.x, alone.x, **tolerance)
        np.testing.assert_allclose(run.loss, alone.loss, **tolerance)


def test_each_run_of_a_sweep_has_its_own_status():
    table = gd.sweep(BOWL, gd.SGD([1, 2, 2.5, 1e-4, 0, 1e200])).table
    expected = ["converged", "cycling", "diverged", "unfinished", "stalled", "diverged"]
    assert table["status"].tolist() == expected
    assert table["steps"][0] == 1


@pytest.mark.parametrize("steps", [1, 5, 30, 200])
def test_growth_is_divergence_while_still_finite(steps):
    run = gd.minimize(BOWL, gd.SGD(2.01), steps=steps)
    assert (run.status, run.steps) == ("diverged", steps)


def test_a_loss_that_falls_without_bound_diverges():
    assert gd.minimize(gd.Problem(lambda x: -(x**2), 1.0), gd.SGD(0.01)).status == "diverged"


def test_a_loss_that_rises_for_a_while_has_not_diverged():
    table = gd.sweep(gd.problems.rosenbrock(), gd.Adam(np.geomspace(0.1, 10, 24)), steps=6).table
    assert (table["loss"] > 24.2).any()
    assert set(table["status"]) == {"unfinished"}


def test_divergence_keeps_the_last_finite_point():
    run = gd.minimize(BOWL, gd.SGD(1e50))
    assert (run.status, run.steps) == ("diverged", 3)
    assert run.x == pytest.approx(-1e150) and run.loss == pytest.approx(run.x**2 / 2)
    assert run.history["step"].tolist() == [0, 1, 2, 3] and run.path[-1] == run.x


def test_a_start_where_the_loss_is_not_finite_is_a_result():
    run = gd.minimize(gd.Problem(jnp.log, -1.0), gd.SGD(0.1))
    assert (run.status, run.steps, run.x, len(run.history)) == ("diverged", 0, -1, 1)


def test_minibatch_runs_that_explode_have_diverged():
    runs = gd.sweep(gd.problems.sales(), gd.SGD([0.01, 0.6]), seeds=4, batch_size=1)
    assert runs.table["status"].tolist() == ["unfinished"] * 4 + ["diverged"] * 4


@pytest.mark.parametrize("how", [{"steps": 4}, {"steps": 1000}, {"early_stop": False}])
def test_a_cycle_is_found_in_any_budget(how):
    assert gd.minimize(gd.problems.parabola(), gd.SGD(1.0), **how).status == "cycling"


def test_a_warm_up_from_zero_is_not_a_stall():
    late = optax.linear_schedule(0.0, 0.5, 10, transition_begin=100)
    assert gd.minimize(BOWL, gd.SGD(late)).status == "converged"


def test_a_goal_is_tested_before_the_first_step_and_after_each():
    runs = gd.sweep(BOWL, gd.SGD(0.5), starts=[0.1, 1.0], target_loss=0.01)
    assert runs.table[["status", "steps"]].values.tolist() == [["reached", 0], ["reached", 3]]


def test_with_a_goal_convergence_does_not_end_a_run():
    run = gd.minimize(BOWL, gd.SGD(0.5), until=lambda x: x < 1e-100)
    assert (run.status, run.steps) == ("reached", 333)


def test_runs_that_can_never_meet_a_goal_end_promptly():
    optimizer = gd.SGD(np.linspace(0.1, 0.9, 1000))
    table = gd.sweep(
        gd.problems.parabola(), optimizer, [-1.0], until=lambda x: x == 2, steps=10**9
    ).table
    assert table["steps"].max() <= 480
    assert 0.05 < (table["status"] != "reached").mean() < 0.5


def test_a_target_with_minibatches_is_on_the_loss_over_all_rows():
    run = gd.minimize(
        gd.problems.sales(), gd.SGD(0.01), batch_size=4, target_loss=6e5, record_every=1
    )
    assert run.status == "reached"
    assert run.loss <= 6e5 < run.history["loss"][:-1].min()


def test_without_early_stopping_every_step_is_taken():
    table = gd.sweep(BOWL, gd.SGD([0.5, 1e-3, 1e100]), steps=100, early_stop=False).table
    assert table["status"].tolist() == ["converged", "unfinished", "diverged"]
    assert table["steps"].tolist() == [100, 100, 1]
    run = gd.minimize(BOWL, gd.SGD(0.5), steps=20, early_stop=False, until=lambda x: x < 0.1)
    assert (run.status, run.steps) == ("reached", 20)


def test_a_looser_tolerance_stops_sooner():
    loose, tight = (
        gd.minimize(gd.problems.parabola(), gd.SGD(0.1), tol=tol) for tol in (1e-4, None)
    )
    assert loose.status == tight.status == "converged"
    assert 1e-6 < abs(loose.x - 2) < 2e-4 and abs(tight.x - 2) < 1e-13


def test_the_grid_changes_fastest_on_its_last_axis():
    optimizer = gd.Momentum([0.1, 0.2], nesterov=[False, True])
    runs = gd.sweep(
        noisy_problem(), optimizer, [[0, 0, 0], [1, 1, 1]], [5, 7], batch_size=[11, 22], steps=3
    )
    axes = {"lr": [0.1, 0.2], "nesterov": [False, True], "batch_size": [11, 22]}
    axes |= {"start": [0, 1], "seed": [5, 7]}
    expected = pd.MultiIndex.from_product(axes.values(), names=axes).to_frame(index=False)
    pd.testing.assert_frame_equal(runs.table[list(axes)], expected)
    assert runs.x.shape == (32, 3)
    last = gd.minimize(runs.problem.starting_at([1, 1, 1]), runs[-1].optimizer, seed=7, steps=3)
    np.testing.assert_allclose(runs.x[-1], last.x, rtol=1e-5)


def test_paired_hyperparameters_make_one_axis():
    runs = gd.sweep(BOWL, gd.Momentum([0.1, 0.2], [0.5, 0.6]), [1.0, 2.0], paired=True, steps=2)
    assert runs.table[["lr", "beta"]].values.tolist() == [[0.1, 0.5]] * 2 + [[0.2, 0.6]] * 2
    assert_same_as_alone(runs)


def test_a_run_in_a_sweep_gives_what_it_gives_alone():
    optimizer = gd.Momentum(np.geomspace(1e-3, 0.1, 6), [0, 0.5, 0.9])
    runs = gd.sweep(gd.problems.himmelblau(), optimizer, [[0, 0], [-1, -4]], tol=1e-9, steps=300)
    tame = [run for run in runs if run.status == "converged" or run.steps < 20]
    assert {run.status for run in tame} == {"converged", "diverged"}
    assert_same_as_alone(tame, rtol=1e-8, atol=1e-20)  # A loss of 1e-17 has few digits.


@pytest.mark.parametrize("rates", [2, 9], ids=["own batches", "shared batches"])
def test_seeds_give_the_same_starts_batches_and_keys_as_alone(rates):
    optimizer = gd.Adam(np.geomspace(0.01, 0.1, rates))
    runs = gd.sweep(noisy_problem(), optimizer, seeds=3, batch_size=4, steps=40, dtype="float64")
    assert runs.table["loss"].nunique() == len(runs)
    assert_same_as_alone(runs, rtol=1e-9)


@pytest.fixture
def sprints(monkeypatch):
    """For each call of the kernel: how many ran side by side, and the steps that each took."""
    calls, compiled = [], stepper.compiled

    def watched(function, options, *details):
        def call(shared, runs, *rest):
            later, records = compiled(function, options, *details)(shared, runs, *rest)
            calls.append((options.width, np.asarray(later.step) - runs.step))
            return later, records

        return call if function is kernel.advance else compiled(function, options, *details)

    monkeypatch.setattr(stepper, "compiled", watched)
    return calls


@pytest.mark.parametrize("cores", [1, 3, 64])
@pytest.mark.parametrize("how", [{"target_loss": 1e-6}, {"tol": 1e-8}], ids=["goal", "verified"])
def test_sprints_side_by_side_give_what_lone_runs_give(monkeypatch, sprints, how, cores):
    def table():
        optimizer = gd.Momentum(np.geomspace(0.01, 2, 40), np.linspace(0, 0.9, 8))
        return gd.sweep(gd.problems.quadratic(3), optimizer, steps=700, **how).table

    monkeypatch.setattr(tiles, "workers", lambda: jax.local_devices()[:1] * cores)
    monkeypatch.setattr(tiles, "NUMBERS_WORTH_A_THREAD", 1)
    monkeypatch.setattr(tiles, "NUMBERS_IN_ROUND", 1)
    monkeypatch.setattr(tiles, "RUNS_IN_GROUP", 4)
    together = table()
    # Some run of a group went on for many steps after another had stopped.
    groups = [steps.reshape(-1, 4) for width, steps in sprints if width == 4]
    assert any(((group.min(axis=1) > 0) & (np.ptp(group, axis=1) > 30)).any() for group in groups)
    sprints.clear()
    monkeypatch.setattr(tiles, "RUNS_IN_GROUP", 1)
    monkeypatch.setattr(tiles, "MOST_GROUPS_IN_TILE", 1)
    alone = table()
    assert {width for width, _ in sprints} == {1} and alone["status"].nunique() > 1
    pd.testing.assert_frame_equal(together, alone, rtol=1e-6, atol=1e-12)


def test_best_is_the_lowest_minimum_in_the_fewest_steps():
    tilted = gd.Problem(lambda x: (x**2 - 1) ** 2 + x / 2, 0.0)
    runs = gd.sweep(tilted, gd.SGD([0.01, 0.1, 0.15, 5]), starts=[1.0, -1.2])
    assert runs.best.x < 0 and runs.best.optimizer.lr == 0.1
    assert gd.sweep(BOWL, gd.SGD([0.01, 0.02, 3]), steps=5).best.optimizer.lr == 0.02


@pytest.mark.parametrize(("rows", "size"), [(5, 4), (7, 1), (5000, 64)])
def test_every_epoch_uses_every_row_once_in_a_new_order(rows, size):
    batches = RowOrder(rows, size)
    steps = np.arange(3 * batches.per_epoch).reshape(3, -1)
    epochs = [np.concatenate([batches.at(0, step) for step in epoch]) for epoch in steps]
    assert all(sorted(epoch) == list(range(rows)) for epoch in epochs)
    assert len({tuple(epoch) for epoch in epochs}) > 1


def test_a_short_last_batch_counts_its_rows_alone():
    problem = gd.Problem(lambda x, row: jnp.mean(row + x * row), 0.0, data=([1, 1, 1, 1, 6],))
    assert gd.minimize(problem, gd.SGD(0), batch_size=4, epochs=1).loss == 2
    run = gd.minimize(problem, gd.SGD(1), batch_size=4, epochs=1)
    whole, short = -np.diff(run.path)
    assert run.steps == 2 and 4 * whole + short == pytest.approx(10)


def test_an_explicit_row_order_is_followed():
    (X, y), w = gd.problems.sales().data, np.zeros(3)
    order = np.random.default_rng(0).integers(len(y), size=20_000)
    for i in order:
        w = w + 0.01 * 2 * X[i] * (y[i] - X[i] @ w)
    np.testing.assert_allclose(gd.minimize(gd.problems.sales(), gd.SGD(0.01), batches=order).x, w)


def test_one_seed_gives_every_optimizer_the_same_batches():
    problem = gd.Problem(lambda x, row: jnp.mean(row) + 0 * x, 0.0, data=(np.arange(50.0),))

    def seen(optimizer, seed):
        return gd.minimize(problem, optimizer, batch_size=5, steps=11, seed=seed).history["loss"]

    assert seen(gd.SGD(1), 3).equals(seen(gd.Adam(1), 3))
    assert not seen(gd.SGD(1), 3).equals(seen(gd.SGD(1), 4))


def test_history_keeps_every_step_of_a_short_run_and_few_of_a_long_one():
    short = gd.minimize(BOWL, gd.SGD(1e-3))
    assert short.history["step"].tolist() == list(range(1001))
    np.testing.assert_allclose(short.history["grad_norm"], 0.999 ** np.arange(1001))
    long = gd.minimize(BOWL, gd.SGD(1e-6), steps=1_000_003)
    assert len(long.history) < 2500 and long.history["step"].iloc[-1] == 1_000_003
    np.testing.assert_allclose(long.path, (1 - 1e-6) ** long.path_steps)


def test_a_sweep_records_on_request_and_each_curve_ends_with_its_run():
    assert gd.sweep(BOWL, gd.SGD([0.5, 0.1])).history is None
    runs = gd.sweep(BOWL, gd.SGD([0.5, 0.01]), record_every=10, steps=25, target_loss=1e-8)
    assert runs.history.groupby("run")["step"].agg(list).tolist() == [[0, 10, 13], [0, 10, 20, 25]]
    pd.testing.assert_frame_equal(
        runs[1].history, runs.history[3:].drop(columns="run").reset_index(drop=True)
    )


def test_a_large_path_is_thinned(monkeypatch):
    monkeypatch.setattr("gdlab.execute.records.WHOLE_PATH_BYTES", 8 * 50 * 11)
    monkeypatch.setattr("gdlab.execute.records.THINNED_POINTS", (11, 11))
    run = gd.minimize(gd.Problem(lambda x: x @ x / 2, np.ones(50)), gd.SGD(0.01), steps=100)
    assert len(run.history) == 101 and run.path_steps.tolist() == list(range(0, 101, 10))
    np.testing.assert_allclose(run.path[:, 0], 0.99**run.path_steps)


def test_leaves_are_recorded_under_their_own_paths():
    problem = gd.Problem(
        lambda p: p["a"] ** 2 + jnp.sum(p["b"]["c"]), {"a": 1, "b": {"c": [0, 0, 0, 0]}}
    )
    norms = gd.minimize(problem, gd.SGD(0.25), steps=1, leaf_norms=True).leaf_norms
    assert norms.values.tolist() == [
        [0, "a", 2, 0],
        [0, "b/c", 2, 0],
        [1, "a", 1, 0.5],
        [1, "b/c", 2, 0.5],
    ]


@pytest.mark.parametrize(
    "optimizer", [gd.Adam(0.01), optax.adam(optax.cosine_decay_schedule(0.1, 400))]
)
def test_200_steps_continued_for_200_equal_400(optimizer):
    how = {"batch_size": 4, "seed": 3}
    whole = gd.minimize(noisy_problem(), optimizer, steps=400, **how)
    halves = gd.minimize(noisy_problem(), optimizer, steps=200, **how).resume(200)
    assert halves.steps == 400
    np.testing.assert_array_equal(halves.x, whole.x)
    pd.testing.assert_frame_equal(halves.history, whole.history)


def test_a_walkthrough_shows_the_textbook_steps():
    table = gd.minimize(BOWL, gd.Momentum(0.1)).walkthrough(2)
    assert list(table) == ["step", "x", "loss", "gradient", "velocity", "update"]
    np.testing.assert_allclose(table.iloc[1], [1, 0.9, 0.405, 0.9, 1.8, -0.18])
    assert table["x"].iloc[-1] == pytest.approx(0.72)


def test_the_call_that_a_result_gives_reproduces_it():
    runs = gd.sweep(gd.formula("x^2 + y^4", [1, 2]), gd.SGD(np.geomspace(0.01, 0.1, 30)), steps=9)
    pd.testing.assert_frame_equal(eval(runs.call()).table, runs.table)
    run = gd.minimize(gd.problems.beale(), gd.from_optax(optax.lion, learning_rate=0.1), steps=9)
    assert eval(run.call()).loss == run.loss


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gd.minimize(BOWL, gd.SGD(-1)), "not negative"),
        (lambda: gd.sweep(BOWL, gd.SGD([0.1, np.nan])), "got nan"),
        (lambda: gd.minimize(BOWL, gd.SGD([0.1, 0.2])), "use sweep"),
        (lambda: gd.minimize(BOWL, gd.SGD), "Give the optimizer its settings"),
        (lambda: gd.minimize(BOWL, gd.SGD(1), step=3), "Did you mean 'steps'"),
        (lambda: gd.minimize(BOWL, gd.SGD(1), steps=2.5), "whole number"),
        (lambda: gd.minimize(BOWL, gd.SGD(1), steps=2, epochs=1), "not both"),
        (lambda: gd.minimize(BOWL, gd.SGD(1), batch_size=2), "Batches need rows"),
        (lambda: gd.minimize(BOWL, gd.SGD(1), dtype="int8"), "float32 or float64"),
        (lambda: gd.minimize(BOWL, gd.SGD(1), until=lambda x: x), "true or false"),
        (lambda: gd.minimize(BOWL, gd.SGD(1), until=lambda x: 0 < x < 1), "branches on a value"),
        (lambda: gd.minimize(lambda x: x, gd.SGD(1)), "gd.Problem"),
        (lambda: gd.minimize(gd.Problem(lambda x: x, [1, 2]), gd.SGD(1)), "scalar"),
        (lambda: gd.minimize(gd.problems.revenue(), gd.SGD(1), batches=[12]), "from 0 to 11"),
        (lambda: gd.sweep(BOWL, gd.SGD(1), starts=[np.nan]), "must be finite"),
        (lambda: gd.sweep(gd.problems.beale(), gd.SGD(1), starts=[1, 2]), "problem has 2"),
        (lambda: gd.Problem(lambda w, X, y: 0, 0, ([1, 2], [1])), "unequal lengths"),
        (
            lambda: gd.sweep(BOWL, gd.Adam(*[np.linspace(0, 0.9, 10**4)] * 3)),
            "runs would need .* GB",
        ),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(gd.InputError, match=message):
        call()


@pytest.mark.parametrize(
    "loss",
    [
        lambda x, key: jnp.sum(jnp.cosh(x)),  # The seed is never read.
        lambda x: jnp.sum(jax.lax.top_k(x**2, 2)[0]),
        lambda x: jnp.sum(jnp.sort(x) ** 2 * jnp.arange(4)),
        lambda x: jnp.sum(x.at[jnp.argmax(x)].mul(2) ** 2),
        lambda x: jnp.sum(jnp.cumsum(x) ** 2),
        lambda x: jnp.sum(jnp.abs(jnp.fft.fft(x)) ** 2),
        lambda x: jnp.sum(jnp.convolve(x, x) ** 2),
        lambda x: jnp.linalg.slogdet(jnp.eye(4) + jnp.outer(x, x))[1],
        lambda x: jnp.sum(jax.lax.reduce_window(x**2, -jnp.inf, jax.lax.max, (2,), (2,), "VALID")),
        lambda x: jax.lax.cond(x[0] > 0, lambda: jnp.sum(x**2), lambda: 0 * x[0]),
    ],
)
def test_any_operation_runs_in_a_small_loop(loss):
    x0 = np.array([0.4, 0.1, 0.3, 0.2])
    problem = gd.Problem(loss, x0)
    with jax.enable_x64(True):
        expected = x0 - 0.01 * np.asarray(jax.grad(problem.evaluate)(x0, ()))
    np.testing.assert_allclose(gd.minimize(problem, gd.SGD(0.01), steps=1).x, expected)


def test_batches_follow_their_order_across_many_blocks(monkeypatch):
    monkeypatch.setattr("gdlab.execute.feed.INDICES_IN_BLOCK", 16)
    random = np.random.default_rng(0)
    X, y = random.normal(size=(50, 3)), random.normal(size=50)
    run = gd.minimize(gd.least_squares(X, y), gd.SGD(0.05), batch_size=3, steps=400)
    w = np.zeros(3)
    for step in range(400):
        rows = run.job.batch(step)
        w = w + 0.05 * 2 * X[rows].T @ (y[rows] - X[rows] @ w) / len(rows)
    np.testing.assert_allclose(run.x, w, rtol=1e-10)


def test_a_wrapper_of_a_built_in_loss_is_traced_afresh():
    problem = gd.problems.rosenbrock()
    doubled = functools.wraps(problem.loss)(lambda x: 2 * problem.loss(x))
    first, second = (
        gd.minimize(p, gd.SGD(0), steps=1).loss for p in (problem, gd.Problem(doubled, problem.x0))
    )
    assert second == 2 * first


def test_a_sweep_of_line_searches_ends_when_some_runs_overflow():
    starts = np.geomspace(1, 1e200, 12)[:, None] * [-1.2, 1]
    runs = gd.sweep(gd.problems.rosenbrock(), gd.from_optax(optax.lbfgs), starts=starts, steps=100)
    assert {"converged", "diverged"} <= set(runs.table["status"])


def test_a_tree_of_many_leaves_takes_the_same_steps():
    start = {f"leaf {i}": np.full(2, 1.0 + i) for i in range(40)}
    problem = gd.Problem(lambda tree: sum(jnp.sum(w**2) for w in tree.values()), start)
    ends = gd.sweep(problem, gd.SGD([0.1, 0.25]), steps=2).x
    for name, leaf in start.items():
        np.testing.assert_allclose(ends[name], np.outer([0.8**2, 0.5**2], leaf))


@pytest.mark.parametrize("setting", [jax.debug_nans, jax.debug_infs, jax.disable_jit])
def test_divergence_is_a_result_under_jaxs_debugging_settings(setting):
    with setting(True):
        assert gd.minimize(gd.problems.rosenbrock(), gd.Momentum(10.0)).status == "diverged"
