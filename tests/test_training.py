"""What a training loop does: model state, metrics, patience, and data that stay on disk."""

import pickle

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdlab as gd
from gdlab.core import streams

RANDOM = np.random.default_rng(0)
X = (RANDOM.normal(size=(96, 4)) * 2 + 1).astype("float32")
Y = (X[:, 0] * X[:, 1] > 1).astype("int32")
BATCHES = RANDOM.integers(96, size=(30, 16))


def cross_entropy(logits, y):
    return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()


def assert_close(tree, other):
    leaves, others = jax.tree.leaves(tree), jax.tree.leaves(other)
    assert leaves
    for leaf, expected in zip(leaves, others, strict=True):
        np.testing.assert_allclose(leaf, expected, rtol=2e-4, atol=2e-5)


def plain_loop(loss, params, state):
    optimizer = optax.sgd(0.1, momentum=0.9)

    @jax.jit
    def step(params, state, memory, rows):
        gradient, extras = jax.grad(loss, has_aux=True)(params, *rows, state, True)
        updates, memory = optimizer.update(gradient, memory)
        return optax.apply_updates(params, updates), extras["model_state"], memory

    memory = optimizer.init(params)
    for rows in BATCHES:
        params, state, memory = step(params, state, memory, (X[rows], Y[rows]))
    return params, state


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, X, train):
        return nn.Dense(2)(nn.BatchNorm(not train, momentum=0.8)(nn.Dense(8)(X)))


def linen_loss(params, X, y, model_state, train):
    variables = {"params": params, **model_state}
    logits, state = Normalised().apply(variables, X, train, mutable=["batch_stats"])
    return cross_entropy(logits, y), {
        "model_state": state,
        "accuracy": jnp.mean(logits.argmax(1) == y),
    }


@pytest.fixture(scope="module")
def linen():
    variables = Normalised().init(jax.random.key(0), X, False)
    state = {"batch_stats": variables["batch_stats"]}
    return gd.Problem(linen_loss, variables["params"], (X, Y), (X[:32], Y[:32]), model_state=state)


@pytest.fixture
def nnx():
    return pytest.importorskip("flax.nnx", exc_type=(ImportError, AttributeError, TypeError))


def test_linen_with_batch_statistics_matches_its_plain_loop(linen):
    run = gd.minimize(linen, gd.Momentum(0.1), batches=BATCHES)
    params, state = plain_loop(linen_loss, linen.x0, linen.model_state)
    assert_close((run.x, run.model_state), (params, state))
    loss, extras = linen_loss(params, X[:32], Y[:32], state, False)
    assert run.validation_loss == pytest.approx(float(loss), rel=1e-4)
    assert run.validation_metrics == pytest.approx({"accuracy": float(extras["accuracy"])})
    assert run.history["validation_loss"].iloc[-1] == pytest.approx(float(loss), rel=1e-4)
    unrolled = gd.unroll(linen, gd.Momentum(0.1), batches=BATCHES)
    assert_close((unrolled.x, unrolled.model_state), (params, state))


def test_equinox_with_its_state_matches_its_plain_loop():
    class Net(eqx.Module):
        first: eqx.nn.Linear
        norm: eqx.nn.BatchNorm

        def __init__(self, key):
            self.first = eqx.nn.Linear(4, 2, key=key)
            self.norm = eqx.nn.BatchNorm(2, "batch", mode="ema")

        def __call__(self, x, state):
            return self.norm(self.first(x), state)

    def loss(model, X, y, model_state, train):
        model = eqx.nn.inference_mode(model, not train)
        logits, state = jax.vmap(model, (0, None), (0, None), "batch")(X, model_state)
        return cross_entropy(logits, y), {"model_state": state}

    model, state = eqx.nn.make_with_state(Net)(jax.random.key(0))
    run = gd.minimize(
        gd.Problem(loss, model, (X, Y), model_state=state), gd.Momentum(0.1), batches=BATCHES
    )
    params, rest = eqx.partition(model, eqx.is_inexact_array)
    expected = plain_loop(lambda p, *more: loss(eqx.combine(p, rest), *more), params, state)
    assert_close((eqx.filter(run.x, eqx.is_inexact_array), run.model_state), expected)
    with pytest.raises(gd.InputError, match="model_state"):
        gd.Problem(loss, (model, state), (X, Y))


def nnx_model(nnx, key):
    class Net(nnx.Module):
        def __init__(self, rngs):
            self.first, self.last = nnx.Linear(4, 8, rngs=rngs), nnx.Linear(8, 2, rngs=rngs)
            self.norm, self.drop = nnx.BatchNorm(8, rngs=rngs), nnx.Dropout(0.3, rngs=rngs)
            self.gain = nnx.Variable(jax.random.uniform(rngs(), minval=1, maxval=2))

        def __call__(self, X):
            return self.last(self.drop(self.norm(self.first(X)))) * self.gain[...]

    return Net(nnx.Rngs(key))


def nnx_loss(model, X, y):
    return cross_entropy(model(X), y)


def test_nnx_trains_as_its_own_optimizer_does_and_is_scored_in_eval_mode(nnx):
    def arrays(model):
        return nnx.state(model, nnx.Not(nnx.RngKey))

    given, twin = nnx_model(nnx, 0), nnx_model(nnx, 0)
    problem = gd.Problem(nnx_loss, given, (X, Y), (X[:32], Y[:32]))
    run = gd.minimize(problem, gd.Momentum(0.1), batches=BATCHES)
    assert_close(arrays(given), arrays(twin))

    optimizer = nnx.Optimizer(twin, optax.sgd(0.1, momentum=0.9), wrt=nnx.Param)
    step = nnx.jit(lambda m, o, *rows: o.update(m, nnx.grad(nnx_loss)(m, *rows)))
    for rows in BATCHES:
        step(twin, optimizer, X[rows], Y[rows])
    assert_close(arrays(run.x), arrays(twin))
    assert run.x.gain[...] == given.gain[...]
    twin.eval()
    assert run.validation_loss == pytest.approx(float(nnx_loss(twin, X[:32], Y[:32])), rel=1e-4)
    assert pickle.loads(pickle.dumps(run)).validation_loss == run.validation_loss


def test_each_seed_draws_its_own_nnx_state(nnx):
    problem = gd.Problem(nnx_loss, lambda key: nnx_model(nnx, key), (X, Y))
    sweep = gd.sweep(problem, gd.SGD(0.1), seeds=2, batch_size=16, steps=5)
    for seed, run in enumerate(sweep):
        assert run.x.gain[...] == nnx_model(nnx, jax.random.key(seed)).gain[...]


def test_nnx_starts_keep_their_state_and_seeds_vary_their_dropout(nnx):
    modules = [nnx_model(nnx, 0), nnx_model(nnx, 1)]
    problem = gd.Problem(nnx_loss, modules[0], (X, Y))
    sweep = gd.sweep(problem, gd.SGD(0.1), starts=modules, seeds=2, steps=5)
    assert [run.x.gain[...] for run in sweep] == [modules[i].gain[...] for i in (0, 0, 1, 1)]
    assert sweep.table["loss"].nunique() == 4
    assert sweep[3].resume(0).loss == pytest.approx(sweep[3].loss, rel=1e-5)
    assert np.isfinite(sweep[3].x(X)).all()


def test_a_sweep_gives_each_run_its_own_state_and_a_run_resumes_with_it(linen):
    sweep = gd.sweep(linen, gd.Momentum([0.01, 0.1]), seeds=2, batch_size=16, steps=20)
    alone = gd.minimize(linen, gd.Momentum(0.1), batch_size=16, steps=8, seed=1).resume(12)
    assert_close((sweep[3].x, sweep[3].model_state), (alone.x, alone.model_state))
    assert sweep.table["validation_loss"].nunique() == 4
    assert sweep.table["validation_accuracy"][3] == pytest.approx(
        alone.validation_metrics["accuracy"]
    )


def test_statistics_in_the_start_are_refused():
    variables = Normalised().init(jax.random.key(0), X, False)
    with pytest.raises(gd.InputError, match="model_state"):
        gd.Problem(lambda v, X, y: cross_entropy(Normalised().apply(v, X, False), y), variables)


def test_metrics_are_in_the_history_the_summary_and_the_table():
    def loss(w, X, y):
        errors = X @ w - y
        return jnp.mean(errors**2), {"mae": jnp.abs(errors).mean(), "loss": 1.0}

    problem = gd.Problem(loss, np.zeros(4), (X, Y), (X[:20], Y[:20]))
    for batch_size in (None, 25):
        run = gd.minimize(problem, gd.SGD(0.01), steps=20, batch_size=batch_size, record_every=5)
        errors = np.abs(X @ run.x - Y)
        assert run.metrics == pytest.approx({"mae": errors.mean(), "metric_loss": 1})
        last = run.history.iloc[-1]
        assert [last["mae"], last["validation_mae"]] == pytest.approx(
            [errors.mean(), errors[:20].mean()]
        )
        assert "validation mae" in repr(run)


def test_gdlabs_own_classifiers_report_accuracy():
    run = gd.minimize(gd.logistic(X, Y), gd.SGD(0.1), steps=30)
    assert run.metrics["accuracy"] == pytest.approx(np.mean((X @ run.x > 0) == Y))
    assert run.history["accuracy"].iloc[-1] == pytest.approx(run.metrics["accuracy"])


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        (lambda x: (x**2, x), "pair of it and a dict"),
        (lambda x: (x**2, {"all": jnp.ones(3)}), "'all'"),
    ],
)
def test_what_a_loss_may_not_return_is_named(returned, cause):
    with pytest.raises(gd.InputError, match=cause):
        gd.minimize(gd.Problem(returned, 1.0), gd.SGD(0.1))


def test_rows_that_depend_on_each_other_are_scored_in_batches_of_the_runs_size():
    def contrastive(w, a, b):
        return cross_entropy((a @ w) @ (b @ w).T, jnp.arange(len(a)))

    a = RANDOM.normal(size=(400, 4))
    problem = gd.Problem(contrastive, np.eye(4) / 10, (a, a + RANDOM.normal(size=a.shape) / 10))
    run = gd.minimize(problem, gd.Adam(0.05), batch_size=40, steps=50)
    assert run.loss < run.history["loss"][0] < np.log(41)


@pytest.fixture
def overfitted():
    """Training pulls w to 2, and validation is best at 1."""
    return gd.Problem(lambda w, y: jnp.mean((w - y) ** 2), 0.0, np.full(4, 2.0), np.ones(2))


def test_patience_stops_and_returns_the_best_point(overfitted):
    run = gd.minimize(overfitted, gd.SGD(0.01), patience=15)
    assert (run.status, run.best_step, run.steps) == ("stopped", 34, 49)
    assert run.x == pytest.approx(2 - 2 * 0.98**34) == run.path[-1]
    assert run.validation_loss == pytest.approx(run.history["validation_loss"].min())
    assert run.loss == pytest.approx((run.x - 2) ** 2)
    halves = gd.minimize(overfitted, gd.SGD(0.01), patience=15, steps=40).resume(100)
    assert (halves.x, halves.steps) == (run.x, run.steps)
    assert halves.history.equals(run.history)


def test_each_run_of_a_sweep_has_its_own_patience(overfitted):
    sweep = gd.sweep(overfitted, gd.SGD([0.01, 0.1, 0.5, 2.0]), patience=15)
    assert sweep.table["best_step"].tolist() == [34, 3, 0, 0]
    assert sweep.best.x == pytest.approx(2 - 2 * 0.98**34)


def test_a_validation_row_that_spoils_the_score_is_named():
    problem = gd.Problem(
        lambda w, y: jnp.mean((w - y) ** 2), 0.0, np.ones(4), np.array([1, np.nan])
    )
    with pytest.raises(gd.InputError, match="Row 1 of `validation`"):
        gd.minimize(problem, gd.SGD(0.1), patience=5)


def test_a_trained_module_works_as_its_start_did_also_from_a_pickle():
    start = eqx.nn.Embedding(2, 2, key=jax.random.key(0))
    problem = gd.Problem(lambda model, y: cross_entropy(jax.vmap(model)(y), y), start, Y)
    run = gd.minimize(problem, gd.SGD(0.1), steps=3)
    assert jax.vmap(run.x)(Y).shape == (96, 2)
    assert pickle.loads(pickle.dumps(run)).resume(2).loss == run.resume(2).loss


def test_patience_needs_validation_rows():
    with pytest.raises(gd.InputError, match="validation"):
        gd.minimize(gd.problems.parabola(), patience=5)


def squared_error(w, X, y):
    return jnp.mean((X @ w - y) ** 2)


class Spy:
    """Like an HDF5 dataset, it reads only rising indices. It notes the most rows read at once."""

    def __init__(self, array):
        self.array, self.shape, self.dtype, self.most = array, array.shape, array.dtype, 0

    def __getitem__(self, rows):
        assert isinstance(rows, slice) or (np.diff(rows) > 0).all()
        self.most = max(self.most, len(self.array[rows]))
        return self.array[rows]


def test_arrays_on_disk_train_as_they_do_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "SAMPLE_ROWS", 64)
    rows = RANDOM.normal(size=(5000, 3))
    y = rows @ [1, 2, 3]
    np.save(tmp_path / "X.npy", rows)
    memmap, spy = np.load(tmp_path / "X.npy", mmap_mode="r+"), Spy(rows)
    settings = {"seeds": 2, "batch_size": 8, "steps": 40}
    sweeps = [
        gd.sweep(gd.Problem(squared_error, np.zeros(3), (each, y)), gd.SGD([0.01, 0.1]), **settings)
        for each in (rows, memmap, spy)
    ]
    for sweep in sweeps[1:]:
        np.testing.assert_allclose(sweep.x, sweeps[0].x)
        np.testing.assert_allclose(sweep.table["loss"], sweeps[0].table["loss"])
    assert spy.most < len(rows) / 2
    assert "sample of 64 rows" in repr(sweeps[1][0])
    memmap *= 2
    with pytest.raises(gd.InputError, match="have changed"):
        sweeps[1][0].history  # noqa: B018


def test_a_function_of_seed_and_step_gives_the_batches():
    def batch(seed, step):
        rows = np.random.default_rng([seed, step]).normal(size=(8, 3))
        return rows, rows @ [1, 2, 3]

    problem = gd.Problem(squared_error, np.zeros(3), batch)
    run = gd.minimize(problem, gd.SGD(0.05), steps=10, seed=3).resume(10)
    w = np.zeros(3)
    for rows, y in (batch(3, step) for step in range(20)):
        w -= 0.05 * 2 * rows.T @ (rows @ w - y) / 8
    np.testing.assert_allclose(run.x, w)
    np.testing.assert_allclose(gd.sweep(problem, gd.SGD(0.05), seeds=[2, 3], steps=20).x[1], w)


@pytest.mark.parametrize(
    "data", [iter([(X, Y)]), lambda seed, step: (RANDOM.normal(size=(8, 4)), Y[:8])]
)
def test_batches_that_cannot_be_replayed_are_refused(data):
    with pytest.raises(gd.InputError, match=r"batch\(seed, step\)"):
        gd.Problem(squared_error, np.zeros(4), data)


def test_the_loss_over_many_rows_waits_until_it_is_read(monkeypatch):
    monkeypatch.setattr("gdlab.execute.job.SAMPLE_WORK", 1)
    rows = RANDOM.normal(size=(3001, 3))
    problem = gd.Problem(squared_error, np.zeros(3), (rows, rows[:, 0] ** 2))
    run = gd.minimize(problem, gd.SGD(0.01), batch_size=8, steps=20)
    assert "sample of 512 rows" in repr(run)
    assert "loss" not in vars(run.outcome)
    assert run.loss == pytest.approx(np.mean((rows @ run.x - rows[:, 0] ** 2) ** 2))


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ((0, 1), [1, 0, 1]),
        ((None, {"a": [1, None]}), [1, -3, 3]),
        (({"a": 0, "b": 4}, None), [3, 0, 4]),
    ],
)
def test_steps_stay_within_bounds(bounds, expected):
    def loss(p):
        return jnp.sum((p["a"] - np.array([3, -3])) ** 2) + (p["b"] - 3) ** 2

    problem = gd.Problem(loss, {"a": np.zeros(2), "b": 0.0}, bounds=bounds)
    for x in (gd.minimize(problem, gd.SGD(0.4)).x, gd.unroll(problem, gd.SGD(0.4), 50).x):
        assert [*x["a"], x["b"]] == pytest.approx(expected, rel=1e-5)
