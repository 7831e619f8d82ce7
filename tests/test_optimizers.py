"""The update rules, held to Optax's, and Optax's own optimizers behind the same interface."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdlab as gd
from gdlab.core.layout import Layout
from gdlab.optimizers import as_optimizer
from gdlab.optimizers.base import Context

# For each rule: gdlab's, Optax's, and the range of each hyperparameter.
ADAM = {"b1": (0.5, 0.95), "b2": (0.9, 0.9999), "eps": (1e-8, 1e-3)}
RULES = {
    "sgd": (gd.SGD, optax.sgd, {}),
    "momentum": (gd.Momentum, lambda lr, beta: optax.sgd(lr, beta), {"beta": (0, 0.95)}),
    "nesterov": (
        functools.partial(gd.Momentum, nesterov=True),
        lambda lr, beta: optax.sgd(lr, beta, nesterov=True),
        {"beta": (0, 0.95)},
    ),
    "adam": (gd.Adam, optax.adam, ADAM),
    "adamw": (gd.AdamW, optax.adamw, ADAM | {"weight_decay": (0, 0.3)}),
    "rmsprop": (gd.RMSProp, optax.rmsprop, {"decay": (0.8, 0.999), "eps": (1e-8, 1e-3)}),
    "adagrad": (gd.Adagrad, optax.adagrad, {"eps": (1e-8, 1e-3)}),
}
SCHEDULES = {
    "constant": lambda lr: lr,
    "cosine": lambda lr: optax.warmup_cosine_decay_schedule(0.0, lr, 20, 200),
    "exponential": lambda lr: optax.exponential_decay(lr, 50, 0.5),
}


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


def pair(rule, random, lr, schedule="constant"):
    """The same optimizer twice, with random hyperparameters: gdlab's, then Optax's."""
    ours, theirs, ranges = RULES[rule]
    settings = {name: random.uniform(*limits) for name, limits in ranges.items()}
    rate = SCHEDULES[schedule](lr)
    exact = (lambda count: rate(jnp.asarray(count, int))) if callable(rate) else rate
    return ours(rate, **settings), theirs(exact, **settings)


def random_tree(random):
    rows, columns = random.integers(1, 5, size=2)
    layer = {"w": random.normal(size=(rows, columns)), "b": random.normal(size=columns)}
    return {"layers": [layer, (random.normal(size=rows),)], "gain": np.array(random.normal())}


def path(optimizer, start, gradients=None, loss=None, steps=None):
    """The flat points after each step, for a sequence of gradients or for a loss."""
    layout = Layout(start)

    def take(carry, step):
        params, state = carry
        gradient = (
            jax.grad(loss)(params) if loss else layout.unflatten(jnp.asarray(gradients)[step])
        )
        context = Context(loss(params) if loss else jnp.zeros(()), loss)
        params, state = optimizer.advance(params, gradient, state, step, context)
        return (params, state), layout.flatten(params)

    params = layout.unflatten(jnp.asarray(layout.flatten(start)))
    first = params, optimizer.begin(params)
    return np.asarray(jax.lax.scan(take, first, jnp.arange(steps or len(gradients)))[1])


def optax_path(transformation, start, gradient, inputs):
    """What a user of Optax would write. `gradient(params, input)` is called at each step."""
    layout = Layout(start)

    def take(carry, given):
        params, state = carry
        updates, state = transformation.update(gradient(params, given), state, params)
        params = optax.apply_updates(params, updates)
        return (params, state), layout.flatten(params)

    start = jax.tree.map(jnp.asarray, start)
    return np.asarray(jax.lax.scan(take, (start, transformation.init(start)), inputs)[1])


def optax_path_for(transformation, start, gradients):
    unflatten = Layout(start).unflatten
    return optax_path(transformation, start, lambda _, flat: unflatten(flat), gradients)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("rule", RULES)
def test_a_rule_matches_optax_on_one_gradient_sequence(float64, rule, schedule):
    random = np.random.default_rng([list(RULES).index(rule), list(SCHEDULES).index(schedule)])
    ours, theirs = pair(rule, random, 10 ** random.uniform(-3, -1), schedule)
    start = random_tree(random)
    size = Layout(start).size
    gradients = random.normal(size=(200, size)) * 10 ** random.uniform(-4, 1, size)
    expected = optax_path_for(theirs, start, gradients)
    np.testing.assert_allclose(path(ours, start, gradients), expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("rule", ["sgd", "adam", "adamw", "rmsprop", "adagrad"])
def test_defaults_are_those_of_optax(float64, rule):
    ours, theirs, _ = RULES[rule]
    gradients = np.random.default_rng(0).normal(size=(20, 3)) * [1e-8, 1e-4, 1]
    expected = optax_path_for(theirs(0.1), np.ones(3), gradients)
    np.testing.assert_allclose(path(ours(0.1), np.ones(3), gradients), expected, rtol=1e-13)


def test_clip_and_lr_scale_match_a_chain(float64):
    gradients = np.random.default_rng(1).normal(size=(50, 3)) * 2
    decay = lambda step: 1 / (1.0 + jnp.asarray(step, float))  # noqa: E731
    chain = optax.chain(optax.clip_by_global_norm(3.0), optax.adam(lambda t: 0.1 * decay(t)))
    expected = optax_path_for(chain, np.ones(3), gradients)
    settings = {"clip": 3.0, "lr_scale": decay}
    for ours in (gd.Adam(0.1, **settings), gd.from_optax(optax.adam, lr=0.1, **settings)):
        np.testing.assert_allclose(path(ours, np.ones(3), gradients), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        (gd.Momentum(0.1), [0.9, 0.72]),
        (gd.Momentum(0.1, nesterov=True), [0.81, 0.5751]),
        (gd.Momentum(lambda step: jnp.where(step == 0, 0.1, 0.01)), [0.9, 0.882]),
        (gd.SGD(optax.linear_schedule(0.0, 1.0, 10)), [1, 0.9]),
    ],
)
def test_first_two_steps_on_a_parabola(float64, optimizer, expected):
    points = path(optimizer, 1.0, loss=lambda x: x**2 / 2, steps=2)
    np.testing.assert_allclose(points.ravel(), expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("optimizer", "gradient", "step"),
    [
        (gd.Adam(0.1), 1e-8, 0.05),
        (gd.RMSProp(0.01), 1e-4, 0.0095346),
        (gd.AdamW(0.1, weight_decay=0.01), 0.0, 0.001),
        (gd.Adagrad(1.0), 0.3, 0.3 / np.sqrt(0.1 + 0.09 + 1e-7)),
        (gd.Adagrad(1.0, eps=0.81), 0.3, 0.3),
    ],
)
def test_where_eps_and_decay_enter(float64, optimizer, gradient, step):
    assert 1 - path(optimizer, 1.0, [[gradient]]).item() == pytest.approx(step, rel=1e-5)


class SignDescent(gd.Optimizer):
    lr: float
    shrink: float = 0.5

    def init(self, x):
        return jnp.ones_like(x)

    def update(self, x, gradient, state, step):
        return x - self.lr * state * jnp.sign(gradient), state * self.shrink


def test_a_users_optimizer_gets_fields_schedules_and_checks(float64):
    gradients = [[3.0], [-0.1], [7.0]]
    assert path(SignDescent(1.0), 0.0, gradients).ravel().tolist() == [-1, -0.5, -0.75]
    scheduled = SignDescent(lambda step: step + 1.0, shrink=1.0)
    assert path(scheduled, 0.0, gradients).ravel().tolist() == [-1, 1, -2]
    assert repr(SignDescent(0.1, 0.25)) == "SignDescent(lr=0.1, shrink=0.25)"
    with pytest.raises(gd.InputError, match="learning rate"):
        SignDescent(-1.0)


MASK = {"w": True, "b": False}


@pytest.mark.parametrize(
    ("factory", "keywords"),
    [
        (optax.lion, {"learning_rate": 0.01, "b1": 0.8, "weight_decay": 0}),
        (optax.sgd, {"learning_rate": optax.constant_schedule(0.1), "momentum": 0.5}),
        (optax.adamw, {"learning_rate": 0.1, "weight_decay": 0.5, "mask": MASK}),
        (optax.adamw, {"learning_rate": 0.1, "weight_decay": optax.constant_schedule(0.5)}),
        (optax.lamb, {"learning_rate": 0.1}),
        (optax.contrib.muon, {"learning_rate": 0.1, "ns_coeffs": (3.4, -4.7, 2.0)}),
    ],
)
def test_a_wrapped_factory_or_chain_steps_as_optax_does(float64, factory, keywords):
    random = np.random.default_rng(2)
    start = {"w": random.normal(size=(3, 2)), "b": random.normal(size=2)}
    gradients = random.normal(size=(10, 8))
    expected = optax_path_for(factory(**keywords), start, gradients)
    for ours in (gd.from_optax(factory, **keywords), as_optimizer(factory(**keywords))):
        np.testing.assert_allclose(path(ours, start, gradients), expected, rtol=1e-12)


@pytest.mark.parametrize("factory", [optax.lbfgs, optax.polyak_sgd])
def test_optimizers_that_need_the_loss_get_it(float64, factory):
    def loss(params):
        return (params["a"] - 1) ** 2 + 5 * (params["b"] + 2) ** 2

    points = path(gd.from_optax(factory), {"a": 0.0, "b": 0.0}, loss=loss, steps=60)
    np.testing.assert_allclose(points[-1], [1, -2], atol=1e-6)


def test_lr_factor_scales_a_ready_made_chain(float64):
    halved = gd.from_optax(optax.sgd(0.2)).scaled(0.5)
    assert path(halved, 1.0, [[1.0]]).item() == pytest.approx(0.9)


def test_lists_of_numbers_are_swept_and_everything_else_is_fixed():
    muon = gd.from_optax(optax.contrib.muon, learning_rate=[0.1, 1], ns_coeffs=(3.4, -4.7, 2.0))
    assert list(muon.axes) == ["lr"] and not muon.is_number("ns_coeffs")
    masked = gd.from_optax(optax.adamw, learning_rate=0.1, weight_decay=[0, 1], mask=[True, False])
    assert list(masked.axes) == ["weight_decay"] and masked.is_number("weight_decay")
    assert not gd.from_optax(optax.lbfgs, memory_size=5).is_number("memory_size")


def test_a_keyword_that_a_factory_branches_on_is_fixed():
    def factory(learning_rate, momentum=0.0):
        return optax.sgd(learning_rate, momentum if momentum > 0 else None)

    assert not gd.from_optax(factory, learning_rate=0.1, momentum=0.5).is_number("momentum")


def test_a_factory_of_optax_is_examined_once(monkeypatch):
    gd.from_optax(optax.lion, learning_rate=0.1, b1=0.8)
    calls = []
    monkeypatch.setattr(jax, "eval_shape", lambda *arguments: calls.append(arguments))
    assert gd.from_optax(optax.lion, learning_rate=0.2, b1=0.7).is_number("b1")
    assert not calls


def test_a_partial_factory_keeps_its_name_and_keywords():
    wrapped = gd.from_optax(functools.partial(optax.adam, b1=0.5), learning_rate=0.1)
    assert repr(wrapped) == "optax.adam(b1=0.5, lr=0.1)"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gd.SGD(-0.1), "learning rate"),
        (lambda: gd.SGD(float("nan")), "learning rate"),
        (lambda: gd.SGD("fast"), "must be a number"),
        (lambda: gd.Adam(0.1, b2=1.0), "b2"),
        (lambda: gd.from_optax(optax.adam, learning_rate=-1.0), "learning rate"),
        (lambda: gd.from_optax(optax.adam, learning_rate=0.1, b1=1.5), "b1"),
        (lambda: gd.from_optax(optax.adam), "needs a value for learning_rate"),
        (lambda: gd.from_optax(optax.adam, learning_rat=0.1), "Did you mean 'learning_rate'"),
        (lambda: gd.from_optax(optax.adam(0.1), b1=0.5), "has its settings already"),
        (lambda: gd.from_optax("adam"), "factory"),
        (lambda: as_optimizer(gd.Adam), "Give the optimizer its settings"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(gd.InputError, match=message):
        make()


@pytest.mark.parametrize("batch_size", [None, 8])
@pytest.mark.parametrize("rule", RULES)
def test_a_whole_run_matches_optax(float64, rule, batch_size):
    random = np.random.default_rng([list(RULES).index(rule), batch_size or 0])
    X, y = random.normal(size=(40, 3)), random.normal(size=40)
    start = {"w": random.normal(size=(3, 2)), "out": (random.normal(size=2), np.array(0.5))}

    def loss(params, X, y):
        weights, bias = params["out"]
        return jnp.mean((jnp.tanh(X @ params["w"]) @ weights + bias - y) ** 2)

    ours, theirs = pair(rule, random, 0.003, "cosine" if batch_size else "constant")
    problem = gd.Problem(loss, start, data=(X, y))
    run = gd.minimize(problem, ours, steps=200, batch_size=batch_size, early_stop=False)
    rows = np.array([run.job.batch(step) if batch_size else np.arange(40) for step in range(200)])
    expected = optax_path(theirs, start, lambda p, b: jax.grad(loss)(p, *b), (X[rows], y[rows]))
    np.testing.assert_allclose(run.flat_path[1:], expected, rtol=1e-9, atol=1e-12)


def test_a_wrapped_factory_is_swept_beside_a_fixed_tuple_and_a_mask():
    problem = gd.Problem(lambda p: jnp.sum(p["w"] ** 2) + p["b"] ** 2, {"w": np.eye(2), "b": 1.0})
    for factory, fixed in [
        (optax.contrib.muon, {"ns_coeffs": (3.4, -4.7, 2.0)}),
        (optax.adamw, {"mask": MASK}),
    ]:
        swept = gd.from_optax(factory, learning_rate=0.05, weight_decay=[0, 1], **fixed)
        losses = gd.sweep(problem, swept, steps=5).table.loss
        alone = gd.minimize(problem, factory(0.05, weight_decay=1.0, **fixed), steps=5)
        assert losses[0] > losses[1] == pytest.approx(alone.loss, rel=1e-12)


def test_float32_parameters_stay_float32():
    problem = gd.Problem(lambda x: jnp.sum(x**2), np.ones(2, np.float32))
    for optimizer in (gd.Adam(0.1), optax.adam(0.1)):
        assert gd.minimize(problem, optimizer, steps=3).x.dtype == np.float32
