"""`unroll`: a run that JAX can compile, map and differentiate."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdlab as gd

X = np.random.default_rng(0).normal(size=(22, 3))
START = {"w": np.array([0.5, -0.3, 0.2]), "unused": np.ones(2)}


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def loss(p, X, y, key=None):
    kept = 1 if key is None else jax.random.bernoulli(key, 0.9, X.shape) / 0.9
    return jnp.mean((jnp.tanh((X * kept) @ p["w"]) - y) ** 2)


PROBLEM = gd.Problem(loss, START, (X, X[:, 0]))
HOW = {"steps": 15, "batch_size": 5, "seed": 3}


def last_loss(optimizer, start=None, problem=PROBLEM):
    return gd.unroll(problem, optimizer, start=start, **HOW).losses[-1]


def moved(number):
    return START | {"w": START["w"] + number}


FUNCTIONS = {
    "rate": lambda lr: last_loss(gd.Adam(lr)),
    "momentum": lambda beta: last_loss(gd.Momentum(0.1, beta, clip=0.5)),
    "Optax's factory": lambda b: last_loss(gd.from_optax(optax.sgd, learning_rate=b, momentum=b)),
    "Optax's chain": lambda lr: last_loss(optax.sgd(lr, 0.5)),
    "schedule": lambda end: last_loss(gd.SGD(lambda step: 0.3 + (end - 0.3) * step / 15)),
    "rate by step": lambda lr: last_loss(gd.SGD(lambda step: (lr * jnp.arange(15))[step] / 9)),
    "start": lambda number: last_loss(gd.Adam(0.1), moved(number)),
    "the problem's start": lambda number: last_loss(
        gd.SGD(0.1), problem=gd.Problem(loss, moved(number), (X, number * X[:, 0]))
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_its_gradient_matches_finite_differences_under_jit_and_vmap(name):
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(FUNCTIONS[name])))(
        0.1 + jnp.array([-1e-6, 0, 1e-6])
    )
    values, slopes = np.asarray(values), np.asarray(slopes)
    assert slopes[1] == pytest.approx((values[2] - values[0]) / 2e-6, rel=1e-6)
    assert abs(slopes[1]) > 1e-3


@pytest.mark.parametrize("optimizer", [gd.Adam(0.1), optax.lion(0.01), gd.from_optax(optax.lbfgs)])
def test_its_run_is_that_of_minimize(optimizer):
    unrolled, run = gd.unroll(PROBLEM, optimizer, **HOW), gd.minimize(PROBLEM, optimizer, **HOW)
    np.testing.assert_allclose(unrolled.x["w"], run.x["w"], rtol=1e-9)
    np.testing.assert_allclose(unrolled.losses, run.history["loss"], rtol=1e-9)


def test_it_computes_in_the_callers_precision():
    with jax.enable_x64(False):
        x, losses, *_ = gd.unroll(gd.problems.parabola(), gd.SGD(0.25), 3)
    assert x.dtype == losses.dtype == np.float32
    assert x == 1.75 and losses.tolist() == [5, 2, 1.25, 1.0625]


def test_a_list_of_rates_is_refused():
    with pytest.raises(gd.InputError, match=r"jax\.vmap"):
        gd.unroll(PROBLEM, gd.SGD([0.1, 0.2]))
