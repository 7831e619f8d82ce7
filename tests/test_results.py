"""A result is what ran: nothing that the user changes later reaches it, and it can be pickled."""

import copy
import functools
import pickle
import runpy
import subprocess
import sys
import threading
import types

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd
import pytest

import gdlab as gd
from gdlab.tracing.pickling import dumps
from gdlab.verbs.calls import script

PENALTY = 0.0
X = np.random.default_rng(0).normal(size=(30, 2))


def penalty(w):
    return PENALTY * jnp.sum(w**2)


def everything(run):
    """All that a run works out only when it is asked."""
    diagnosis = run.diagnose()
    curve = run.plot("path").lines[0].get_xydata()
    plt.close("all")
    return [
        run.history.to_numpy(), run.path, run.resume(5).x, run.walkthrough(3).to_numpy(),
        run.leaf_norms["grad_norm"].to_numpy(), diagnosis.message, curve, repr(run),
        gd.explain(run.problem, at=run).max_lr,
    ]  # fmt: skip


def assert_unchanged_by(change, make_sweep):
    expected = everything(make_sweep().best)
    runs = make_sweep()
    change()
    np.testing.assert_equal(everything(runs.best), expected)
    np.testing.assert_allclose(runs.best.path[-1], runs.best.x, rtol=1e-5)


@pytest.mark.parametrize("how", [{}, {"batch_size": 8}, {"dtype": "float32"}])
def test_a_global_that_a_helper_reads_changes_no_earlier_result(monkeypatch, how):
    def loss(w, X, y):
        return jnp.mean((X @ w - y) ** 2) + penalty(w)

    problem = gd.Problem(loss, [0, 0], (X, X @ [1, 2]))
    assert_unchanged_by(
        lambda: monkeypatch.setitem(globals(), "PENALTY", 100.0),
        lambda: gd.sweep(problem, gd.SGD([0.01, 0.05]), steps=40, **how),
    )


def test_sweeps_in_a_loop_each_keep_their_own_loss():
    sweeps = []
    for lam in (0, 100):
        problem = gd.Problem(lambda w: jnp.sum((w - 1) ** 2 + lam * w**2), [0, 0])  # noqa: B023
        sweeps.append(gd.sweep(problem, gd.SGD([0.001, 0.3]), steps=50))
    assert [runs.best.history["loss"].iloc[-1] for runs in sweeps] == pytest.approx(
        [0, 200 / 101], abs=1e-6
    )


@pytest.mark.parametrize("held_as", ["data", "closure", "jit", "attribute"])
def test_edited_rows_and_starts_change_no_earlier_result(held_as):
    y, x0 = X @ [1, 2], np.zeros(2)
    holder = types.SimpleNamespace(y=y)
    problem = {
        "data": gd.Problem(lambda w, X, y: jnp.mean((X @ w - y) ** 2), x0, (X, y)),
        "closure": gd.Problem(lambda w: jnp.mean((X @ w - y) ** 2), x0),
        "jit": gd.Problem(jax.jit(lambda w: jnp.mean((X @ w - y) ** 2 + 1)), x0),
        "attribute": gd.Problem(lambda w: jnp.mean((X @ w - holder.y) ** 2), x0),
    }[held_as]
    runs = gd.sweep(problem, gd.SGD([0.01, 0.3]), steps=200)
    y *= 100
    x0 += 7
    np.testing.assert_allclose(runs.best.path[[0, -1]], [[0, 0], [1, 2]], atol=1e-9)
    np.testing.assert_allclose(runs[0].resume(3000).x, [1, 2], atol=1e-9)


def test_a_loss_may_import_lazily_and_name_types_that_are_not_there(tmp_path, monkeypatch):
    (tmp_path / "lazy_rows.py").write_text("import numpy as np\nTARGET = np.array([1.0, 2.0])")
    (tmp_path / "lazy_loss.py").write_text(
        "lazy from lazy_rows import TARGET\n"
        "def error(w): return w - TARGET\n"
        "def loss(w: OnlyForMypy) -> Scalar: return (error(w) ** 2).sum()"
    )
    monkeypatch.syspath_prepend(tmp_path)
    written = runpy.run_path(tmp_path / "lazy_loss.py")
    assert list(pickle.loads(dumps(written["error"]))(0)) == [-1, -2]
    run = gd.minimize(gd.Problem(written["loss"], [0, 0]), gd.SGD(0.1), steps=5)
    sys.modules["lazy_rows"].TARGET *= 100
    np.testing.assert_allclose(run.resume(200).x, [1, 2], atol=1e-6)


def test_a_frozendict_serves_where_a_dict_does():
    start, bounds = frozendict(a=0, b=[1, 1]), frozendict(a=0.5)
    problem = gd.Problem(
        lambda p: (p["a"] - 1) ** 2 + p["b"] @ p["b"], start, bounds=(None, bounds)
    )
    assert gd.minimize(problem).x["a"] == pytest.approx(0.5)
    fit = gd.fit(frozendict(x=[1, 2, 3, 4], y=[3, 5, 7, 9]), "y")
    assert fit.coefficients["x"] == pytest.approx(2)


def test_a_new_experiment_on_a_loss_that_has_changed_is_refused():
    y = (X @ [1, 2]).astype("float32")
    run = gd.minimize(gd.Problem(lambda w: jnp.mean((X @ w - y) ** 2), [0, 0]), gd.SGD(0.1))
    y *= 100
    with pytest.raises(gd.InputError, match="has changed since"):
        gd.minimize(run.problem, gd.SGD(0.1), dtype="float32")


def test_edited_settings_change_no_earlier_result():
    lr, starts, seeds = np.array([0.1, 0.2]), [np.ones(2), np.zeros(2)], [1, 2]
    order = np.arange(30).reshape(10, 3)
    problem = gd.least_squares(X, X @ [1, 2])
    runs = gd.sweep(problem, gd.SGD(lr), starts, seeds, batches=order)
    lr *= 10
    starts[0] += 5
    seeds[0], order[:] = 9, 0
    assert set(runs.table["lr"]) == {0.1, 0.2} and set(runs.table["seed"]) == {1, 2}
    np.testing.assert_allclose(runs[0].path[[0, -1]], [[1, 1], runs.x[0]])


def test_a_changed_rule_schedule_or_goal_changes_no_earlier_result(monkeypatch):
    class Shrink(gd.Optimizer):
        lr: float

        def update(self, x, gradient, state, step):
            return x - self.lr * gradient / (1 + PENALTY), state

    def sweep(optimizer):
        bowl = gd.Problem(lambda x: x**2, 1.0)
        return gd.sweep(bowl, optimizer, [1.0, 2.0], steps=9, until=lambda x: x < PENALTY)

    schedule = lambda step: 0.1 / (1 + PENALTY)  # noqa: E731
    sweeps = [sweep(each) for each in (Shrink(0.1), gd.SGD(schedule), optax.sgd(schedule))]
    monkeypatch.setitem(globals(), "PENALTY", 100.0)
    for runs in sweeps:
        np.testing.assert_allclose(runs[0].path, 0.8 ** np.arange(10))
        assert runs[0].resume(1).x == pytest.approx(0.8**10)


def with_custom_gradient(k):
    return jax.custom_gradient(lambda x: (x, lambda g: k * g))


def with_custom_jvp(k):
    function = jax.custom_jvp(jnp.positive)
    function.defjvp(lambda primals, tangents: (primals[0], k * tangents[0]))
    return function


@pytest.mark.parametrize("make", [with_custom_gradient, with_custom_jvp])
def test_a_rebuilt_derivative_rule_gives_its_own_gradient(make):
    runs = [gd.minimize(gd.Problem(make(k), 0.0), gd.SGD(1.0), steps=1) for k in (1, 2, -1)]
    assert [run.x for run in runs] == [-1, -2, 1]


def test_a_start_drawn_by_numpy_differs_for_every_seed_and_is_kept():
    random = np.random.default_rng(0)
    problem = gd.Problem(lambda x: x @ x, lambda key: random.normal(size=2))
    runs = gd.sweep(problem, gd.SGD(0.0), seeds=33, steps=1)
    assert len(np.unique(runs.x, axis=0)) == 33
    np.testing.assert_array_equal(runs[20].path[0], runs.x[20])


def test_masked_rows_are_refused():
    y = np.ma.masked_greater(X[:, 0], 1)
    with pytest.raises(gd.InputError, match="masked"):
        gd.Problem(lambda w, y: jnp.mean((w - y) ** 2), 0.0, data=(y,))


def test_the_users_jitted_functions_are_untouched():
    centre, traces = np.array([16777217, 0.1]), []

    @jax.jit
    def theirs(x):
        traces.append(x)
        return jnp.sum((x - centre) ** 2)

    theirs(jnp.zeros(2))
    run = gd.minimize(gd.Problem(lambda x: jnp.sum((x - centre) ** 2), [0, 0]), gd.SGD(0.5))
    theirs(jnp.zeros(2))
    assert run.x.tolist() == centre.tolist() and len(traces) == 1


def my_formula(x):
    return (x - 3) ** 2


def test_the_code_on_a_page_runs_or_says_what_to_supply():
    rivals = [functools.partial(gd.Momentum, beta=0.5), optax.contrib.dog]
    race = gd.compare(gd.problems.quadratic(4).starting_at([2, 1]), rivals, steps=5, rounds=4)
    code = script(race.call())
    imports, _, call = code.rpartition("\n")
    exec(imports, scope := {})
    assert "define" not in code and eval(call, scope).winners == race.winners

    own = gd.minimize(gd.Problem(my_formula, 0.0), optax.adam(0.1), steps=5)
    assert "# First define your own: problem, chain\n" in script(own.call())


def results():
    problem = gd.Problem(lambda w, X, y: jnp.mean((X @ w - y) ** 2), [0, 0], (X, X @ [1, 2]))
    chain = optax.chain(optax.clip(1.0), optax.noisy_sgd(lambda step: 0.1, key=0))
    run = gd.minimize(problem, chain, steps=20, batch_size=8, until=lambda w: w[0] > 9)
    table = {"x": X[:, 0], "y": np.exp(X[:, 0])}
    return {
        "run": run,
        "diagnosis": gd.minimize(problem, gd.SGD(9.0), steps=20).diagnose(),
        "sweep": gd.sweep(problem, gd.SGD([0.1, 0.2]), steps=20),
        "tuning": gd.tune(problem, gd.SGD, steps=5, rounds=4),
        "comparison": gd.compare(problem, [gd.SGD(0.1), gd.SGD(0.2)], steps=20),
        "explanation": gd.explain(problem),
        "fit": gd.fit(table, "y", model="a * exp(b * x)", start=[1, 1]),
        "check": gd.check_gradient(problem, lambda w: w),
    }


def test_every_result_can_be_pickled_and_read_in_another_process(tmp_path):
    made = results()
    (tmp_path / "results").write_bytes(pickle.dumps(made))
    program = """
import pickle, sys
read = pickle.load(open(sys.argv[1], "rb"))
seen = [repr(result) for result in read.values()], read["run"].resume(5).x
seen += read["sweep"].best.history, read["fit"].predict({"x": [1.0]})
pickle.dump(seen, sys.stdout.buffer)
"""
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path / "results"])
    texts, resumed, history, prediction = pickle.loads(output)
    assert texts == [repr(result) for result in made.values()]
    np.testing.assert_array_equal(resumed, made["run"].resume(5).x)
    pd.testing.assert_frame_equal(history, made["sweep"].best.history)
    assert prediction == pytest.approx(np.e)


def test_a_copy_whose_loss_cannot_be_pickled_needs_it_only_for_more_steps():
    lock = threading.Lock()
    problem = gd.Problem(lambda x: x**2 * (not lock.locked()), 1.0)
    run = gd.minimize(problem, gd.Adam(0.1), steps=10)
    for again in (pickle.loads(pickle.dumps(run)), copy.deepcopy(run)):
        pd.testing.assert_frame_equal(again.history, run.history)
        with pytest.raises(gd.InputError, match="problem=problem"):
            again.resume(5)
        assert again.resume(5, problem=problem).x == run.resume(5).x


def test_a_quick_runs_large_path_is_taken_again_when_it_is_read():
    rows = np.random.default_rng(0).normal(size=(64, 3000))
    problem = gd.Problem(lambda w, X: ((X @ w - 1) ** 2).mean(), np.zeros(3000), rows)
    runs = [
        gd.minimize(problem, gd.SGD(1e-4), steps=30, batch_size=8, record_path=keeps)
        for keeps in (False, True)
    ]
    assert runs[0].outcome.records.path is None
    for changes in ({}, {"batch_size": 16}):
        taken_again, kept = (run.resume(20, **changes).path for run in runs)
        np.testing.assert_allclose(taken_again, kept, atol=1e-15)


def test_a_copy_whose_loss_holds_one_of_jaxs_functions_resumes():
    layers = [jax.nn.relu, jnp.square]
    run = gd.minimize(gd.Problem(lambda x: layers[1](layers[0](x) - 1), 3.0), gd.SGD(0.1), steps=2)
    assert pickle.loads(pickle.dumps(run)).resume(2).x == run.resume(2).x
