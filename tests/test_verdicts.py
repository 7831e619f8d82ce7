# ruff: noqa: E501  (a case a line)
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from scipy.optimize import least_squares

import gdlab as gd


def status(loss, x0, lr=0.1):
    return gd.minimize(gd.Problem(loss, x0), gd.SGD(lr)).status


def test_one_sweep_converges_cycles_and_diverges():
    table = gd.sweep(gd.Problem(lambda x: x**2 / 2, 1.0), gd.SGD(lr=[1, 2, 2.5])).table
    assert list(table.status) == ["converged", "cycling", "diverged"]
    assert table.steps[0] == 1


def test_large_column_fits_by_default_and_diverges_unscaled():
    x = np.arange(1000.0, 3001, 500)
    table = pd.DataFrame({"area": x, "price": 50 + 0.2 * x})
    np.testing.assert_allclose(gd.fit(table, "price").coefficients, [50, 0.2])
    unscaled = gd.fit(table, "price", scale=False, optimizer=gd.SGD(0.01))
    assert unscaled.run.status == "diverged"
    explanation = gd.explain(unscaled.problem)
    assert explanation.max_lr == pytest.approx(2.2e-7, rel=0.02)
    assert explanation.blame.culprits == ["area"]


def test_a_gradient_that_fell_by_1e14_is_not_enough():
    found = status(lambda p: 1e12 * (p[0] - 1) ** 2 + 1e-3 * (p[1] - 5) ** 2, [0, 0], lr=5e-13)
    assert found in ("unfinished", "stalled")


@pytest.mark.parametrize("seed", range(3))
def test_parameters_that_start_and_stay_at_zero_do_not_hide_a_minimum(seed):
    random, size = np.random.default_rng(seed), 60
    others, weights = random.integers(size, size=size), random.uniform(1, 9, size)
    is_follower = random.random(size) < 0.3
    targets = random.integers(-2, 3, size) * 1.1

    def loss(x):
        errors = x - jnp.where(is_follower, x[others], targets)
        return weights @ jnp.log1p(errors**2) + jnp.sum(errors**2)

    assert gd.minimize(gd.Problem(loss, np.zeros(size))).status == "converged"


def classes(count, features, rows):
    random = np.random.default_rng(0)
    y = random.integers(count, size=rows)
    X = 0.15 * random.normal(size=(count, features))[y] + random.normal(size=(rows, features))
    return X, y, (y == 0) & (random.random(rows) < 0.3)


@pytest.mark.parametrize(("count", "features"), [(2, 5), (30, 15)])
def test_a_weight_that_runs_off_is_no_minimum(count, features):
    X, y, only_in_one_class = classes(count, features, 2000)
    X[:, 0] = only_in_one_class
    assert gd.minimize(gd.logistic(X, y)).status != "converged"


def test_a_softmax_of_many_weights_converges_despite_its_flat_directions():
    X, y, _ = classes(30, 15, 2000)
    assert gd.minimize(gd.logistic(X, y)).status == "converged"


def test_a_typed_quadratic_in_many_variables_is_a_bowl_or_a_saddle():
    bowl = "+".join(f"{1 + i % 3}(x{i} - 1)^2" for i in range(20))
    runs = gd.sweep(gd.formula(bowl), gd.SGD([1e-4, 0.1, 0.2, 0.4]))
    assert list(runs.table.status) == ["unfinished", "converged", "converged", "diverged"]
    assert gd.minimize(gd.formula(bowl + "- y^2", x0=0), gd.SGD(0.1)).status == "stalled"


def test_singular_and_indefinite_points():
    assert status(lambda p: p[0] ** 2 - p[1] ** 2, [1, 0]) == "stalled"
    assert status(lambda x: x**4, 0.0) == "converged"
    assert status(lambda x: -(x**4), 0.0) == "stalled"
    assert status(lambda p: (p[0] * p[1] - 1) ** 2, [0.5, 1]) == "converged"
    assert status(lambda w: jnp.linalg.norm(w) ** 2, [0, 0]) == "diverged"


@pytest.mark.parametrize("optimizer", [None, gd.SGD(1e6)])
def test_separable_classes_never_converge(optimizer):
    run = gd.minimize(gd.logistic([-2, -1, 1, 2], [0, 0, 1, 1]), optimizer)
    assert run.status in ("unfinished", "stalled")


@pytest.mark.parametrize("optimizer", [gd.SGD, gd.Adam, None])
def test_converged_means_arrived_however_the_problem_is_scaled(optimizer):
    random, arrivals = np.random.default_rng(0), 0
    for trial in range(20):
        scales = 10 ** random.uniform(-8, 8, 1 if trial % 2 else 3) * np.ones(3)
        height = 10 ** random.uniform(-8, 8, 1)
        shift = height * 10 ** random.uniform(-3, 9)
        mixing = np.linalg.qr(random.normal(size=(3, 3)))[0] * random.uniform(0.5, 1, 3)
        centre = random.uniform(0.5, 2, 3)

        def loss(x, scales=scales, height=height, shift=shift, mixing=mixing, centre=centre):
            u = (x / scales - centre) @ mixing
            return height * jnp.sum(jnp.sqrt(1 + u**2) + u**2 / 2) + shift

        problem = gd.Problem(loss, (centre + random.normal(size=3)) * scales)
        rates = {gd.SGD: scales.min() ** 2 / height[0] / 2, gd.Adam: scales.min() / 10}
        run = gd.minimize(problem, optimizer and optimizer(rates[optimizer]))
        distance = np.abs(run.x / scales / centre - 1).max()
        assert distance < 1e-7 if run.status == "converged" else distance > 1e-15
        arrivals += run.status == "converged"
    assert arrivals >= (3 if optimizer is gd.Adam else 10)


CURVES = {
    "saturation": (lambda b, t: b[0] * (1 - jnp.exp(-b[1] * t)), [240, 5.5e-4], (70, 760), [500, 1e-4]),
    "thermistor": (lambda b, t: b[0] * jnp.exp(b[1] / (t + b[2])), [5.6e-3, 6181, 345], (50, 125), [0.02, 4000, 250]),
    "ageing": (lambda b, t: b[0] - b[1] * jnp.exp(b[2] * t), [2.6, 2e-7, 0.058], (180, 275), [2.5, 1e-7, 0.06]),
}  # fmt: skip


@pytest.mark.parametrize("name", CURVES)
def test_a_converged_curve_fit_cannot_be_improved(name):
    curve, truth, span, start = CURVES[name]
    t = np.linspace(*span, 20)
    with jax.enable_x64(True):
        y = np.asarray(curve(truth, t)) * np.random.default_rng(0).normal(1, 1e-3, 20)
    problem = gd.Problem(lambda b, t, y: jnp.mean((curve(b, t) - y) ** 2), start, data=(t, y))
    run = gd.minimize(problem)
    assert run.status == "converged"
    with jax.enable_x64(True):
        polished = least_squares(
            jax.jit(lambda b: curve(b, t) - y), run.x, x_scale="jac", gtol=None
        )
    assert np.mean(polished.fun**2) == pytest.approx(run.loss, rel=1e-9)
    for steps in (2, 8):
        assert gd.minimize(problem, steps=steps).status != "converged"


@pytest.mark.parametrize(
    ("text", "x0", "dtype"),
    [("(x - 100000512)^2", 1e8, "float32"), ("(x - 1000000005)^2", 1e9, "float64")],
)
def test_a_large_parameter_does_not_pass_by_its_size(text, x0, dtype):
    problem = gd.formula(text, x0)
    assert gd.minimize(problem, gd.SGD(1e-4), dtype=dtype).status != "converged"
    assert gd.minimize(problem, gd.SGD(0.4), dtype=dtype).status == "converged"


def test_a_start_at_a_minimum_at_zero_is_recognised():
    problem = gd.least_squares([[1, -1.2247], [1, 0], [1, 1.2247]], [1, -2, 1])
    assert gd.minimize(problem, gd.SGD(0.1)).status == "converged"


@pytest.mark.parametrize("clock", ["step", "state"])
def test_a_rule_that_waits_is_not_stuck(clock):
    class Late(gd.Optimizer):
        def init(self, x):
            return 0.0

        def update(self, x, gradient, state, step):
            time = step if clock == "step" else state
            return x - 0.25 * jnp.clip(time / 10 - 15, 0, 1) * gradient, state + (clock == "state")

    assert gd.minimize(gd.problems.parabola(), Late()).status == "converged"


@pytest.mark.parametrize(
    ("text", "x0", "optimizer", "steps"),
    [
        ("(x - 1)^2", 1.0000001, gd.Adam(0.1), 20),
        ("1 - cos(x)", 1e-8, gd.SGD(2.5), 40),
        ("sqrt(1 + x^2)", 1e-9, gd.SGD(2.05), 100),
    ],
)
def test_growth_that_is_bounded_is_not_divergence(text, x0, optimizer, steps):
    run = gd.minimize(gd.formula(text, x0), optimizer, steps=steps)
    assert run.grad_norm > 100 * run.history["grad_norm"][0] and run.status == "unfinished"


@pytest.mark.parametrize("start", [[2, 4e5, 25000], [2.5e-48, 4e5, 3282]])
def test_far_down_a_curved_valley_is_not_a_minimum(start):
    x = np.linspace(50, 125, 16)
    y = 0.0056 * np.exp(6181 / (x + 345.2))
    problem = gd.Problem(lambda p: jnp.sum((p[0] * jnp.exp(p[1] / (x + p[2])) - y) ** 2), start)
    run = gd.minimize(problem, optax.lbfgs(), steps=2000)
    assert run.status != "converged" or run.loss < 1e-9


@pytest.mark.parametrize(
    ("curve", "far"),
    [
        (lambda p, t: p[0] * jnp.exp(p[1] / (t + p[2])), [3.5, 4e5, -1.9e68]),
        (lambda p, t: p[0] + p[1] * jnp.exp(-t / p[2]) - p[1], [3.5, 2.0, 1e40]),
        (lambda p, t: p[0] * t / (p[1] + t), [1e60 * 81 / 91, 1e60]),
    ],
)
def test_parameters_that_ran_off_to_infinity_are_on_a_plateau(curve, far):
    t, y = np.arange(1.0, 7), np.array([2, 3, 3.5, 4, 4.5, 4])
    problem = gd.Problem(lambda p: jnp.sum((curve(p, t) - y) ** 2), far)
    assert gd.minimize(problem, gd.SGD(0.01)).status == "stalled"


def test_a_large_parameter_that_never_matters_is_no_plateau():
    assert status(lambda p: (p[0] - 1) ** 2 + 0 * p[1], [0, 1e60]) == "converged"
    assert status(lambda p: (p[0] - p[1]) ** 2, [1e9, 1e9]) == "converged"


def test_a_point_that_overflows_under_a_finite_loss_diverges_at_its_own_step():
    class Doubling(gd.Optimizer):
        def update(self, x, gradient, state, step):
            return 2 * x, state

    run = gd.minimize(gd.Problem(jnp.tanh, np.float32(1)), Doubling(), early_stop=False)
    assert (run.status, run.steps, run.x) == ("diverged", 127, 2.0**127)
