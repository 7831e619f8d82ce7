import concurrent.futures
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import gdlab as gd
from gdlab import execute

RANDOM = np.random.default_rng(3)
X = RANDOM.normal(size=(48, 3)) * [1, 2, 0.5]
LABELS = X @ [1, -1, 2] + RANDOM.logistic(size=48) > 0
VALUES = np.sin(2 * X[:, 0]) + 0.3 * X[:, 1]
PARABOLA, ROSENBROCK = gd.problems.parabola(), gd.problems.rosenbrock()
LOGISTIC = gd.logistic(X, LABELS)
NETWORK = gd.mlp(X[:24], VALUES[:24], hidden=(3,))
NETWORK = NETWORK.starting_at(NETWORK.start(0))


def bowl(least, greatest):
    curvatures = np.geomspace(least, greatest, 4)
    return gd.Problem(lambda x: jnp.sum(curvatures * (x - 1) ** 2) / 2, np.zeros(4))


def grid(rule, low, high):
    """2,000 settings, with rates from 10**low to 10**high."""
    if rule is gd.SGD:
        return rule(np.logspace(low, high, 2000))
    if rule is gd.Momentum:
        return rule(np.logspace(low, high, 50), 1 - np.geomspace(1, 0.003, 40))
    betas = 1 - np.geomspace(1, 0.01, 10), 1 - np.geomspace(0.1, 1e-4, 8)
    return rule(np.logspace(low, high, 25), *betas)


@pytest.mark.parametrize(
    ("problem", "rule", "decades", "how"),
    [
        (bowl(1e-6, 1e-5), gd.SGD, (2, 7), {"steps": 40}),
        (bowl(1e4, 1e6), gd.SGD, (-9, -4), {"steps": 100}),
        (bowl(1e-6, 1e-3), gd.Momentum, (0, 5), {"steps": 150}),
        (bowl(1e2, 1e6), gd.Momentum, (-9, -4), {"steps": 300}),
        (ROSENBROCK, gd.SGD, (-6, -1), {"steps": 300}),
        (ROSENBROCK, gd.Momentum, (-5, -1), {"steps": 300}),
        (ROSENBROCK, gd.Adam, (-4, 1), {"steps": 300}),
        (LOGISTIC, gd.Momentum, (-3, 2), {"steps": 20}),
        (LOGISTIC, gd.SGD, (-4, 2), {"steps": 60, "batch_size": 8}),
        (NETWORK, gd.Adam, (-4, 1), {"steps": 50}),
        (NETWORK, gd.Adam, (-4, 1), {"steps": 60, "batch_size": 6}),
    ],
)
def test_as_good_as_the_best_of_a_grid_in_a_tenth_of_the_runs(problem, rule, decades, how):
    tuning = gd.tune(problem, rule, **how)
    seeds = 3 if "batch_size" in how else 1
    table = gd.sweep(problem, grid(rule, *decades), seeds=seeds, **how).table
    losses = table.loss.where(table.status != "diverged", np.inf).to_numpy().reshape(-1, seeds)
    assert (losses.mean(axis=1) < tuning.table.loss[0]).sum() < 40
    assert tuning.runs < 200


def test_one_step_on_a_quadratic_finds_the_exact_rate():
    assert gd.tune(PARABOLA, gd.SGD, steps=1).best.optimizer.lr == pytest.approx(0.5, rel=0.01)
    curvatures = np.geomspace(1, 30, 4)
    exact = np.sum(curvatures**2) / np.sum(curvatures**3)
    found = gd.tune(bowl(1, 30), gd.SGD, steps=1).best.optimizer.lr
    assert found == pytest.approx(exact, rel=0.01)


def test_fewer_steps_win_and_the_edges_are_found():
    tuning = gd.tune(PARABOLA, gd.SGD)
    assert (tuning.best.status, tuning.best.steps) == ("converged", 1)
    low, high = tuning.lr_range
    assert 0.4 < low < 0.5 < high < 0.6
    assert tuning.diverges_at == pytest.approx(1, rel=0.01)
    assert "gradient descent (lr=0.5)" in repr(tuning)


def test_the_same_seed_gives_the_same_answer_also_on_an_executor():
    how = {"steps": 60, "batch_size": 8, "seed": 5}
    first = gd.tune(LOGISTIC, gd.SGD, **how)
    with concurrent.futures.ThreadPoolExecutor(2) as executor:
        second = gd.tune(LOGISTIC, gd.SGD, executor=executor, **how)
    pd.testing.assert_frame_equal(first.table, second.table)
    assert first.table.runs[0] == 3 and first.best.settings.seed == 5


def test_the_best_setting_repeats_under_minimize():
    best = gd.tune(ROSENBROCK, gd.Adam, steps=2000).best
    again = gd.minimize(ROSENBROCK, best.optimizer, steps=2000)
    assert (again.status, again.steps, again.loss) == ("converged", best.steps, best.loss)


def test_the_range_widens_when_the_start_misleads():
    # The curvature at the start is a trillion times that along the way.
    problem = gd.Problem(lambda x: 1e-6 * (x - 9) ** 2 + 1e-18 * jnp.cos(1e12 * x), 0.0)
    assert gd.tune(problem, gd.Adam, steps=50, b1=0.9, b2=0.999).best.loss < 1e-7


def test_steps_to_a_target_are_minimised():
    tuning = gd.tune(bowl(1, 30), gd.SGD, steps=100, target_loss=1e-3)
    rates = gd.SGD(np.linspace(0.01, 0.07, 200))
    fewest = gd.sweep(bowl(1, 30), rates, steps=100, target_loss=1e-3).best.steps
    assert tuning.measure == "steps" and tuning.best.status == "reached"
    assert tuning.table.score[0] == tuning.best.steps <= fewest
    missed = gd.tune(bowl(1, 30), gd.SGD, steps=5, target_loss=1e-9)
    assert "No setting reached the goal" in repr(missed)


def test_held_out_rows_decide_where_there_are_any():
    def loss(w, X, y):
        return jnp.mean((X @ w - y) ** 2)

    ones = np.ones((4, 1))
    problem = gd.Problem(
        loss, np.zeros(1), data=(ones, np.full(4, 2.0)), validation=(ones, np.ones(4))
    )
    tuning = gd.tune(problem, gd.SGD, steps=1)
    assert tuning.measure == "validation_loss"
    assert tuning.best.x == pytest.approx(1, rel=0.01)


def test_a_setting_must_hold_from_every_start():
    quartic = gd.Problem(lambda x: x**4, 1.0)
    tuning = gd.tune(quartic, gd.SGD, starts=[1.0, 10.0], steps=20)
    assert (
        gd.sweep(quartic, tuning.best.optimizer, starts=[1.0, 10.0], steps=20).table.loss < 1
    ).all()


def test_rates_fall_when_the_first_seed_was_an_easy_one():
    def init(key):
        return jnp.where(jax.random.key_data(key)[-1] == 0, 1.0, 10.0)

    tuning = gd.tune(gd.Problem(lambda x: x**4, init), gd.SGD, steps=20)
    assert tuning.table.loss[0] < 1 and tuning.table.runs[0] == 3


def test_hyperparameters_can_be_fixed_or_limited():
    problem = bowl(1e2, 1e6)
    limited = gd.tune(problem, gd.Momentum, steps=300, beta=0.5, lr=(1e-9, 1e-7))
    assert (limited.best.optimizer.lr, limited.best.optimizer.beta) == (1e-7, 0.5)
    assert limited.table.lr.between(1e-9, 1e-7).all() and "beta" not in limited.table
    assert "end of the range" in repr(limited)
    only_beta = gd.tune(problem, functools.partial(gd.Momentum, 1e-7), steps=300, beta=(0, 0.8))
    assert (only_beta.best.optimizer.lr, only_beta.best.optimizer.beta) == (1e-7, 0.8)
    assert only_beta.lr_range is None


class Shrinking(gd.Optimizer):
    lr: float
    power: float

    def update(self, x, gradient, state, step):
        return x - self.lr * gradient / (step + 1) ** self.power, state


@pytest.mark.parametrize(
    ("optimizer", "keywords", "columns"),
    [
        (optax.lion, {}, ["lr", "b1", "b2"]),
        (lambda lr: optax.chain(optax.clip(1.0), optax.sgd(lr)), {}, ["lr"]),
        (optax.chain(optax.scale_by_adam(), optax.scale(-1e-9)), {}, ["lr_factor"]),
        (gd.Momentum(1e-9, beta=0.5), {}, ["lr"]),
        (gd.SGD(optax.linear_schedule(0.0, 1e-7, 10)), {}, ["lr"]),
        (Shrinking, {"power": (0, 1)}, ["lr", "power"]),
        (optax.lbfgs, {}, []),
    ],
)
def test_every_kind_of_optimizer_is_tuned(optimizer, keywords, columns):
    tuning = gd.tune(PARABOLA, optimizer, steps=30, **keywords)
    assert list(tuning.table)[: len(columns) + 1] == [*columns, "score"]
    assert tuning.best.x == pytest.approx(2, abs=0.02)


def test_a_float32_network_with_a_random_start_and_dropout():
    def init(key):
        return {"w": jax.random.normal(key, (3,), jnp.float32)}

    def loss(params, X, y, key=None):
        kept = 1 if key is None else jax.random.bernoulli(key, 0.9, X.shape) / 0.9
        return jnp.mean((X * kept @ params["w"] - y) ** 2)

    y = X @ [1, -1, 2]
    problem = gd.Problem(loss, init, data=(X[:32], y[:32]), validation=(X[32:], y[32:]))
    tuning = gd.tune(problem, gd.SGD, steps=100, rounds=6)
    assert tuning.best.x["w"].dtype == np.float32
    assert tuning.table.runs[0] == 3 and tuning.table.score[0] < 0.3


@pytest.mark.parametrize(
    ("problem", "keywords", "reason"),
    [
        (PARABOLA, {"lr": (10, 100)}, "Every candidate diverged"),
        (PARABOLA, {"lr": (1.01, 1.02), "steps": 3}, "Every candidate diverged"),
        (gd.Problem(lambda x: 0 * x + 1, 1.0), {}, "does not depend on the setting"),
        (PARABOLA, {"starts": [2.0]}, "does not depend on the setting"),
        (gd.Problem(lambda x: -(x**2), 1.0), {}, "no minimum"),
        (gd.Problem(jnp.log, -1.0), {}, "not finite at the start"),
    ],
)
def test_nothing_is_recommended_without_grounds(problem, keywords, reason):
    tuning = gd.tune(problem, gd.SGD, **keywords)
    assert tuning.best is tuning.lr_range is tuning.diverges_at is None
    assert reason in repr(tuning)


def test_progress_rises_and_an_interrupt_keeps_the_rounds_so_far():
    fractions = []

    def watch(fraction, label):
        fractions.append(fraction)
        if fraction > 0.2:
            raise KeyboardInterrupt

    with execute.progress.watch(watch), pytest.raises(KeyboardInterrupt) as caught:
        gd.tune(PARABOLA, gd.SGD)
    assert fractions == sorted(fractions)
    assert caught.value.result.runs == 32 and caught.value.result.best.optimizer.lr == 0.5


@pytest.mark.parametrize(
    ("optimizer", "keywords", "message"),
    [
        ("adam", {}, "not an optimizer"),
        (gd.Momentum, {"betta": 0.9}, "Did you mean 'beta'"),
        (gd.SGD, {"step": 10}, "Did you mean 'steps'"),
        (gd.SGD, {"lr": (1, 0.1)}, "low below high"),
        (gd.SGD, {"lr": (-1, 1)}, "not negative"),
        (gd.SGD, {"lr": [0.1, 0.2, 0.3]}, "use sweep"),
        (gd.SGD, {"batch_size": [4, 8]}, "one batch size"),
        (gd.SGD, {"rounds": 1}, "rounds"),
        (gd.SGD, {"seeds": 0}, "seeds"),
        (Shrinking, {}, "Give power a value"),
        (optax.lbfgs, {"memory_size": (2, 9)}, "cannot be searched"),
        (lambda lr: gd.Adam(lr), {}, "functools.partial"),
        (lambda lr: optax.sgd(optax.warmup_cosine_decay_schedule(0, lr, 5, 9)), {}, "lr_scale"),
    ],
)
def test_bad_input_is_refused(optimizer, keywords, message):
    with pytest.raises(gd.InputError, match=message):
        gd.tune(LOGISTIC, optimizer, **keywords)
