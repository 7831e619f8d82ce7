"""Each leaf keeps its own type, as in a plain Optax loop."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdlab as gd

KINDS = [jnp.bfloat16, np.float16, np.float32, np.float64, np.complex64, np.complex128]
PAIRS = [
    (gd.SGD(0.05), optax.sgd(0.05)),
    (gd.Momentum(0.02, 0.75), optax.sgd(0.02, 0.75)),
    (gd.Adam(0.05, eps=1e-3), optax.adam(0.05, eps=1e-3)),
    (gd.AdamW(0.05, eps=1e-3, weight_decay=0.5), optax.adamw(0.05, eps=1e-3, weight_decay=0.5)),
    (gd.RMSProp(0.02, eps=1e-3), optax.rmsprop(0.02, eps=1e-3)),
    (gd.Adagrad(0.1, eps=1e-3), optax.adagrad(0.1, eps=1e-3)),
    (gd.from_optax(optax.adamax, learning_rate=0.05, eps=1e-3), optax.adamax(0.05, eps=1e-3)),
    (gd.SGD(0.05, clip=1.0), optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(0.05))),
]


def plain_loop(loss, params, optimizer, batches):
    @jax.jit
    def step(params, state, rows):
        gradient = jax.tree.map(jnp.conj, jax.grad(loss)(params, rows))
        updates, state = optimizer.update(gradient, state, params)
        return optax.apply_updates(params, updates), state

    state = optimizer.init(params)
    for rows in batches:
        params, state = step(params, state, rows)
    return params


def random_tree(random, depth=2):
    if not depth or random.random() < 0.3:
        kind, shape = KINDS[random.integers(len(KINDS))], random.integers(1, 4, random.integers(3))
        values = random.uniform(2, 3, shape) + 1j * random.uniform(2, 3, shape)
        return np.asarray(values if np.dtype(kind).kind == "c" else values.real).astype(kind)
    children = [random_tree(random, depth - 1) for _ in range(random.integers(2, 4))]
    return dict(zip("abc", children, strict=False)) if random.random() < 0.5 else tuple(children)


@pytest.mark.parametrize("seed", range(16))
def test_minimize_follows_a_plain_optax_loop_on_a_tree_of_mixed_types(seed):
    random, (ours, theirs) = np.random.default_rng(seed), PAIRS[seed % len(PAIRS)]
    start = {"first": random_tree(random), "second": random_tree(random)}
    rows, order = np.float32(random.integers(32, 64, 12) / 64), random.integers(12, size=(10, 4))

    def loss(params, rows):
        leaves = jax.tree.leaves(params)
        return sum(jnp.sum(abs(leaf - rows.mean()) ** 2) / (i + 1) for i, leaf in enumerate(leaves))

    run = gd.minimize(gd.Problem(loss, start, (rows,)), ours, batches=order)
    with jax.enable_x64(any(jnp.finfo(a.dtype).bits == 64 for a in jax.tree.leaves(start))):
        expected = jax.device_get(plain_loop(loss, start, theirs, rows[order]))
    assert jax.tree.structure(run.x) == jax.tree.structure(start)
    # Through the gradient's length, the coarsest leaf rounds every other's step.
    shared = max(jnp.finfo(a.dtype).eps for a in jax.tree.leaves(start)) if ours.clip else 0
    for found, wanted, first in zip(*map(jax.tree.leaves, (run.x, expected, start)), strict=True):
        assert found.dtype == wanted.dtype == first.dtype
        eps = float(max(jnp.finfo(first.dtype).eps, shared))
        tolerance = 3 * eps if eps > 1e-6 else 50 * eps
        np.testing.assert_allclose(found.astype(complex), wanted.astype(complex), rtol=tolerance)


@pytest.mark.parametrize("optimizer", [gd.SGD(0.1), gd.Adam(0.1), optax.adam(0.1), None])
def test_a_complex_leaf_beside_a_real_one_is_optimised(optimizer):
    def loss(p):
        return abs(p["z"] - (3 + 1j)) ** 2 + (p["r"] - 1) ** 2

    run = gd.minimize(gd.Problem(loss, {"z": np.complex128(1j), "r": 0.0}), optimizer, steps=2000)
    assert run.status == "converged" and run.x == pytest.approx({"z": 3 + 1j, "r": 1})
    assert "z.real = 3, z.imag = 1" in repr(run)


@pytest.mark.parametrize("optimizer", [gd.SGD(6e-4), optax.sgd(6e-4)])
def test_small_steps_do_not_move_a_bfloat16_leaf(optimizer):
    problem = gd.Problem(jnp.sum, np.ones(2, jnp.bfloat16))
    run = gd.minimize(problem, optimizer, steps=100)
    assert run.x.dtype == run.path.dtype == run.dtype == "bfloat16"
    assert run.x.tolist() == [1, 1] and run.status == "stalled"
    wide = gd.minimize(problem, optimizer, steps=100, dtype="float32")
    np.testing.assert_allclose(wide.x, np.float32(0.94), rtol=1e-5, strict=False)


def test_a_python_number_takes_the_type_of_its_tree():
    start = {"w": np.ones(2, "float32"), "gain": 1.0}
    run = gd.minimize(gd.Problem(lambda p: jnp.sum(p["w"] ** 2) * p["gain"], start), gd.SGD(0.1))
    assert run.x["w"].dtype == run.x["gain"].dtype == run.dtype == "float32"


@pytest.mark.parametrize("as_data", [True, False])
def test_large_whole_numbers_do_not_wrap_around(as_data):
    milliseconds = 1_700_000_000_000 + 86_400_000 * np.arange(10)
    y = milliseconds / 1e12

    def loss(w, t=milliseconds):
        return jnp.mean((w * (jnp.asarray(t) / 1e12) - y) ** 2)

    problem = gd.Problem(loss, np.float32(0), (milliseconds,) if as_data else None)
    run = gd.minimize(problem, gd.SGD(0.1))
    assert (run.status, run.x.dtype) == ("converged", "float32") and run.x == pytest.approx(1, 1e-5)


def test_an_accelerator_rounds_products_only_in_steps_on_minibatches(monkeypatch):
    """The loss rounds its product to TF32's ten bits, as a GPU does unless it is told otherwise."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    X = np.random.default_rng(0).normal(size=(64, 3)).astype("float32")
    is_rough_by_rows = {}

    def loss(w, X, y):
        is_rough = is_rough_by_rows[len(X)] = jax.default_matmul_precision.value is None
        return jnp.mean((X @ (jax.lax.reduce_precision(w, 8, 10) if is_rough else w) - y) ** 2)

    problem = gd.Problem(loss, np.zeros(3, "float32"), (X, X @ np.float32([0.1, 0.2, 0.3])))
    run = gd.minimize(problem, gd.SGD(0.3))
    assert run.status == "converged" and is_rough_by_rows == {64: False}
    np.testing.assert_allclose(run.x, [0.1, 0.2, 0.3], rtol=3e-5)
    job = gd.minimize(problem, gd.SGD(0.3), batch_size=8, steps=2).job
    assert "reduce_precision" in job.step_loss(8).graph.primitives
    assert "reduce_precision" not in job.score.loss.graph.primitives
