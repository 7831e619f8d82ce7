"""Flax and Equinox models as their users write them, on scikit-learn's digits."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.datasets import load_digits

import gdlab as gd

DIGITS = load_digits()
ORDER = np.random.default_rng(0).permutation(len(DIGITS.target))
IMAGES = (DIGITS.images[ORDER, :, :, None] / 16).astype(np.float32)
LABELS = DIGITS.target[ORDER]
TRAIN, VALIDATION, HELD_OUT = (
    (IMAGES[rows], LABELS[rows]) for rows in (slice(1280), slice(1280, 1480), slice(1480, None))
)


def cross_entropy(logits, y):
    return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()


class ConvNet(nn.Module):
    @nn.compact
    def __call__(self, images, train=False):
        h = nn.relu(nn.Conv(8, (3, 3), padding="VALID")(images))
        h = nn.relu(nn.Dense(32)(h.reshape(len(h), -1)))
        return nn.Dense(10)(nn.Dropout(0.1, deterministic=not train)(h))


def flax_init(key):
    return ConvNet().init(key, IMAGES[:1])


def flax_loss(params, X, y, key=None):
    rngs = None if key is None else {"dropout": key}
    return cross_entropy(ConvNet().apply(params, X, train=key is not None, rngs=rngs), y)


def equinox_init(key):
    return eqx.nn.MLP(64, 10, width_size=48, depth=1, key=key)


def equinox_logits(model, X):
    return jax.vmap(model)(X.reshape(len(X), -1))


def equinox_loss(model, X, y):
    return cross_entropy(equinox_logits(model, X), y)


MODELS = {
    "flax": (flax_loss, flax_init, ConvNet().apply),
    "equinox": (equinox_loss, equinox_init, equinox_logits),
}


def arrays(tree):
    return jax.tree.leaves(eqx.filter(tree, eqx.is_array))


def assert_like(result, start):
    assert jax.tree.structure(result) == jax.tree.structure(start)
    assert [(a.shape, a.dtype) for a in arrays(result)] == [
        (a.shape, np.float32) for a in arrays(start)
    ]


@pytest.mark.parametrize("library", MODELS)
def test_the_rate_that_tune_finds_trains_to_95_percent(library):
    loss, init, logits = MODELS[library]
    problem = gd.Problem(loss, init, data=TRAIN, validation=VALIDATION)
    best = gd.tune(problem, gd.Adam, batch_size=64, steps=300).best
    assert_like(best.x, init(jax.random.key(0)))
    X, y = HELD_OUT
    assert np.mean(logits(best.x, X).argmax(axis=1) == y) >= 0.95
    assert best.diagnose().cause == "none"


@pytest.mark.parametrize("library", MODELS)
def test_a_short_run_matches_a_plain_optax_loop(library):
    loss, init, _ = MODELS[library]
    start = init(jax.random.key(1))
    chain = optax.chain(optax.clip_by_global_norm(0.5), optax.adamw(3e-3))
    batches = np.random.default_rng(0).integers(len(TRAIN[1]), size=(20, 32))

    @eqx.filter_jit
    def step(model, state, X, y):
        gradient = eqx.filter_grad(loss)(model, X, y)
        updates, state = chain.update(gradient, state, eqx.filter(model, eqx.is_array))
        return eqx.apply_updates(model, updates), state

    model, state = start, chain.init(eqx.filter(start, eqx.is_array))
    for rows in batches:
        model, state = step(model, state, TRAIN[0][rows], TRAIN[1][rows])

    without_dropout = gd.Problem(lambda p, X, y: loss(p, X, y), start, data=TRAIN)
    run = gd.minimize(without_dropout, chain, batches=batches)
    assert_like(run.x, start)
    for ours, theirs in zip(arrays(run.x), arrays(model), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


@pytest.mark.parametrize("library", MODELS)
def test_every_verb_keeps_the_structure_and_float32(library):
    loss, init, _ = MODELS[library]
    start = init(jax.random.key(0))
    problem = gd.Problem(loss, init, data=TRAIN, validation=VALIDATION)
    how = {"batch_size": 64, "steps": 40}
    run = gd.minimize(problem, gd.Adam(1e-6), **how)
    race = gd.compare(problem, [gd.Adam(0.01), gd.Adam(0.001)], seeds=2, **how)
    results = [
        run,
        run.resume(5),
        run.diagnose().fix,
        gd.sweep(problem, gd.Adam([0.01, 0.001]), **how).best,
        *(sweep[0] for sweep in race.sweeps.values()),
    ]
    for result in results:
        assert_like(result.x, start)
    assert gd.explain(problem, at=run).max_lr > 0


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, images):
        h = nn.Dense(16)(images.reshape(len(images), -1))
        return nn.Dense(10)(nn.relu(nn.BatchNorm(use_running_average=False)(h)))


def test_batch_normalisation_gets_advice_that_works():
    model = Normalised()
    variables = model.init(jax.random.key(0), IMAGES[:2])

    def naive(variables, X, y):
        return cross_entropy(model.apply(variables, X), y)

    def frozen(params, X, y):
        return naive({**variables, "params": params}, X, y)

    def advised(params, X, y):
        logits, _ = model.apply({**variables, "params": params}, X, mutable=["batch_stats"])
        return cross_entropy(logits, y)

    def train(loss, start):
        return gd.minimize(gd.Problem(loss, start, TRAIN), gd.Adam(0.01), batch_size=64, steps=100)

    for loss, start in [(naive, variables), (frozen, variables["params"])]:
        with pytest.raises(gd.InputError, match=r"running statistics.*model_state"):
            train(loss, start)
    assert train(advised, variables["params"]).loss < 0.3


class Planted(nn.Module):
    """Three layers, named so that their order is not the alphabet's."""

    has_root: bool = False

    @nn.compact
    def __call__(self, images):
        h = nn.relu(nn.Dense(24, name="stem")(images.reshape(len(images), -1)))
        if self.has_root:
            h += jnp.sqrt(nn.Dense(24, kernel_init=nn.initializers.zeros, name="middle")(h) ** 2)
        return nn.Dense(10, name="head")(h)


def planted(images=TRAIN[0], model=None, error=cross_entropy, optimizer=None):
    model = model or Planted()
    problem = gd.Problem(
        lambda params, X, y: error(model.apply({"params": params}, X), y),
        lambda key: model.init(key, images[:1])["params"],
        data=(images, TRAIN[1]),
    )
    run = gd.minimize(problem, optimizer or gd.Momentum(0.05), batch_size=32, steps=300)
    return run, run.diagnose()


def assert_trained(fix):
    assert fix.status == "unfinished"
    assert fix.loss < fix.history["loss"][0] / 4


def test_a_nan_in_one_row():
    images = TRAIN[0].copy()
    images[777, 3, 4] = np.nan
    run, diagnosis = planted(images)
    assert (diagnosis.cause, diagnosis.rows, diagnosis.first) == ("bad_data", [777], "loss")
    assert diagnosis.step == next(s for s in range(40) if 777 in run.job.batch(s))
    assert "row 777" in diagnosis.message
    assert_trained(diagnosis.fix)


def test_one_enormous_row():
    images = TRAIN[0].copy()
    images[123] *= 1e8
    _, diagnosis = planted(images)
    assert (diagnosis.cause, diagnosis.rows) == ("bad_data", [123])
    assert_trained(diagnosis.fix)


def test_a_square_root_at_zero_in_one_layer():
    _, diagnosis = planted(model=Planted(has_root=True))
    assert (diagnosis.cause, diagnosis.first, diagnosis.step) == ("bad_gradient", "gradient", 0)
    assert diagnosis.leaf.startswith("middle/")
    assert "a square root at test_own_models.py" in diagnosis.message
    assert_trained(diagnosis.fix)


def test_an_overflow_in_float32():
    def naive(logits, y):
        odds = jnp.exp(logits)
        return -jnp.mean(jnp.log(odds[jnp.arange(len(y)), y] / odds.sum(axis=1)))

    _, diagnosis = planted(255 * TRAIN[0], error=naive, optimizer=gd.Adam(0.003))
    assert (diagnosis.cause, diagnosis.changes) == ("precision", {"dtype": "float64"})
    assert diagnosis.leaf.startswith("head/")
    assert_trained(diagnosis.fix)


@pytest.mark.parametrize(
    "optimizer", [gd.Momentum(30.0), optax.chain(optax.scale_by_adam(), optax.scale(-3.0))]
)
def test_a_rate_too_high(optimizer):
    _, diagnosis = planted(optimizer=optimizer)
    assert diagnosis.cause == "lr_too_high"
    assert diagnosis.trial_steps <= diagnosis.budget
    assert_trained(diagnosis.fix)
