"""Box bounds, held to SciPy, with no false verdict."""

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, special

import gdlab as gd
from gdlab import cli


def random_box(random, size):
    low, high = np.sort(random.normal(size=(2, size)), axis=0)
    is_open = random.random((2, size)) < 0.3
    return np.where(is_open[0], -np.inf, low), np.where(is_open[1], np.inf, high)


def squared_error(w, X, y):
    return jnp.mean((X @ w - y) ** 2)


@pytest.mark.parametrize(
    ("optimizer", "size", "is_known"),
    [(None, 8, True), (None, 8, False), (gd.Newton(), 8, False), (None, 320, False)],
)
def test_bounded_least_squares_agree_with_scipy(optimizer, size, is_known):
    random = np.random.default_rng(size)
    for _ in range(12 if size < 100 else 1):
        scales = 10 ** (random.uniform(-3, 3, size) * (size < 100))
        X = random.normal(size=(2 * size, size)) + random.normal(size=(2 * size, 1))
        y, (low, high) = 3 * random.normal(size=2 * size), random_box(random, size)
        expected = optimize.lsq_linear(X, y, (low, high), method="bvls", tol=1e-14).x
        X, bounds = X / scales, (low * scales, high * scales)
        own = gd.Problem(squared_error, np.zeros(size), (X, y))
        run = gd.minimize((gd.least_squares(X, y) if is_known else own).within(bounds), optimizer)
        assert run.status == "converged"
        end = run.flat_path[1 if optimizer else -1]  # Newton needs one step.
        np.testing.assert_allclose(end / scales, expected, atol=1e-9)


def test_a_bounded_logistic_loss_agrees_with_scipy():
    random = np.random.default_rng(0)
    for _ in range(10):
        X, y, box = random.normal(size=(40, 6)), random.integers(2, size=40), random_box(random, 6)
        theirs = optimize.minimize(
            lambda w, X=X, y=y: np.mean(np.logaddexp(0, X @ w) - y * (X @ w)),
            np.zeros(6),
            jac=lambda w, X=X, y=y: (special.expit(X @ w) - y) @ X / 40,
            bounds=np.transpose(box),
            method="L-BFGS-B",
            options={"ftol": 0, "gtol": 1e-12},
        )
        run = gd.minimize(gd.logistic(X, y).within(box))
        assert run.status == "converged"
        np.testing.assert_allclose(run.x, theirs.x, atol=1e-6)


@pytest.mark.parametrize("optimizer", [gd.SGD, gd.Adam, None])
def test_converged_means_arrived_within_any_bounds(optimizer):
    """The minimum is planted: the slope there presses on the bounds that hold, however lightly."""
    random, arrivals = np.random.default_rng(1), 0
    for trial in range(20):
        scales = 10 ** random.uniform(-6, 6, 1 if trial % 2 else 3) * np.ones(3)
        height = 10 ** random.uniform(-6, 6, 1)
        mixing = np.linalg.qr(random.normal(size=(3, 3)))[0] * random.uniform(0.3, 1, 3)
        centre, side = random.uniform(0.5, 2, 3), random.integers(-1, 2, 3)
        pressure = -side * 10 ** random.uniform(-6, 1, 3) * (random.random(3) < 0.8)
        gaps = 10 ** random.uniform(-5, 1, (2, 3)) * [side >= 0, side <= 0]

        def loss(x, scales=scales, height=height, mixing=mixing, centre=centre, slope=pressure):
            u = (x / scales - centre) @ mixing
            return jnp.sum(height * (jnp.sum(jnp.sqrt(1 + u**2) + u**2 / 2) + slope @ (x / scales)))

        bounds = (centre - gaps[0]) * scales, (centre + gaps[1]) * scales
        problem = gd.Problem(loss, (centre + random.normal(size=3)) * scales, bounds=bounds)
        rates = {gd.SGD: scales.min() ** 2 / height[0] / 2, gd.Adam: scales.min() / 10}
        run = gd.minimize(problem, optimizer and optimizer(rates[optimizer]))
        assert (bounds[0] <= run.flat_path).all() and (run.flat_path <= bounds[1]).all()
        distance = np.abs(run.x / scales / centre - 1).max()
        assert distance < 1e-7 if run.status == "converged" else distance > 1e-15
        arrivals += run.status == "converged"
    assert arrivals >= {None: 20, gd.SGD: 10}.get(optimizer, 2)


@pytest.mark.parametrize(
    ("text", "x0", "status"),
    [
        ("x + y", [0.5, 0.5], "converged"),
        ("-x^2 + (y - 0.5)^2", [0.1, 0], "converged"),
        ("-x^2 + (y - 0.5)^2", [0, 0], "stalled"),
        ("x - (y - 0.5)^2", [1, 0.5], "stalled"),
        ("x^2 + (y - x - 0.5)^2", [0, 0.5], "converged"),
    ],
)
def test_verdicts_in_the_unit_square(text, x0, status):
    assert gd.minimize(gd.formula(text, x0).within((0, 1)), gd.SGD(0.2)).status == status


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.lookahead(optax.sgd(0.1), 2, 0.5),
        optax.contrib.schedule_free_sgd(0.2),
    ],
)
def test_other_rules_reach_a_minimum_on_a_bound(optimizer):
    problem = gd.formula("(x + 1)^2 + (y - x - 2)^2", [1, 0]).within({"x": (0.1, None)})
    run = gd.minimize(problem, optimizer, steps=4000)
    assert run.x == pytest.approx([0.1, 2.1], rel=1e-3)


def test_a_run_names_and_draws_the_bounds_that_hold():
    problem = gd.formula("(x + 1)^2 + (y - 5)^2", 1).within({"x": (0.1, None), "y": (0, 9)})
    run = gd.minimize(problem, dtype="float32")
    assert (run.status, run.on_bounds) == ("converged", {"x": "low"})
    assert "x ≥ 0.1" in str(run) and ".within(" in run.call()
    assert "out of bounds" in run.plot("path").get_legend_handles_labels()[1]


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal([50, 0, 3], [7, 0.01, 1], (60, 3)), columns=list("uvw"))
    table["y"] = 4 + 0.3 * table.u - 200 * table.v + table.w + random.normal(size=60)
    return table


@pytest.mark.parametrize(
    ("bounds", "held"),
    [
        ({"v": (-0.3, None), "u": (0, 9)}, {"v": -0.3}),
        ({"intercept": (None, 0.7)}, {"intercept": 0.7}),
    ],
)
def test_a_coefficient_on_a_bound_has_no_error_and_the_rest_take_it_as_known(table, bounds, held):
    fit, ((name, value),) = gd.fit(table, "y", bounds=bounds), held.items()
    X = table[list("uvw")].assign(intercept=1.0)
    theirs = sm.OLS(table.y - value * X[name], X.drop(columns=name)).fit()
    assert fit.status == "converged" and fit.gap < 1e-12 and list(fit.on_bounds) == [name]
    assert fit.coefficients[name] == value and np.isnan(fit.stderr[name])
    np.testing.assert_allclose(fit.coefficients[theirs.params.index], theirs.params, rtol=1e-8)
    np.testing.assert_allclose(fit.stderr[theirs.params.index], theirs.bse, rtol=1e-8)
    assert "On a bound" in str(fit) and not fit.undetermined
    raw = gd.minimize(fit.problem.with_scale(False))
    np.testing.assert_allclose(raw.x, fit.coefficients, rtol=1e-7)


def test_a_bound_stops_the_weights_of_separable_classes():
    rows = {"x": [-2, -1, 1, 2], "y": list("aabb")}
    fit = gd.fit(rows, "y", model="logistic", bounds={"x": (None, 3)})
    assert fit.status == "converged" and fit.coefficients.tolist() == pytest.approx([0, 3])
    assert fit.gap < 1e-12 and fit.stderr.isna().tolist() == [False, True]


def test_a_formulas_start_is_searched_within_its_bounds():
    t = np.linspace(0, 10, 120)
    y = 2.5 * np.exp(-((t - 2) ** 2)) + 2 * np.exp(-((t - 7) ** 2)) - 0.6 + 0.02 * np.sin(40 * t)
    bounds = {"m": (5, 10), "c": (0, None), "A": (0, np.inf), "s": (0.1, 2)}
    fit = gd.fit({"t": t, "y": y}, "y", model="A * exp(-((t - m) / s)^2) + c", bounds=bounds)
    theirs = optimize.least_squares(
        lambda p: p[0] * np.exp(-(((t - p[2]) / p[3]) ** 2)) + p[1] - y,
        [1, 0.1, 7, 1],
        bounds=([0, 0, 5, 0.1], [np.inf, np.inf, 10, 2]),
        xtol=1e-14, ftol=1e-14, gtol=1e-14,
    )  # fmt: skip
    assert fit.status == "converged" and fit.loss <= np.mean(theirs.fun**2) * (1 + 1e-9)
    np.testing.assert_allclose(fit.coefficients[["A", "c", "m", "s"]], theirs.x, atol=1e-5)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"bounds": (0, 1)}, "by name"),
        ({"bounds": {"u": 0}}, "a pair"),
        ({"bounds": {"u": (2, 1)}}, "low bound of u"),
        ({"bounds": {"u": (np.nan, 1)}}, "NaN"),
        ({"bounds": {"uu": (0, 1)}}, "uu"),
        ({"bounds": {"u": (0, 1)}, "fixed": {"u": 1}}, "fixed"),
        ({"bounds": {"u": (0, 1)}, "model": "mlp"}, "no `bounds`"),
        ({"bounds": {"k": (0, 1)}, "model": "a * u"}, "'k'"),
    ],
)
def test_bad_bounds_are_refused(table, keywords, message):
    with pytest.raises(gd.InputError, match=message):
        gd.fit(table, "y", **keywords)


def test_bounds_and_the_searches_on_the_command_line(capsys):
    for name in ("newton", "backtracking:shrink=0.3", "lm"):
        arguments = ["(x + 1)^2 + (y - 5)^2", "--bounds", "x=0:,y=-1:3", "--optimizer", name]
        assert cli.run(["minimize", *arguments]) == 0
        assert "x ≥ 0, y ≤ 3" in capsys.readouterr().out
    assert cli.run(["fit", "sales", "--bounds", "satisfaccion=0:"]) == 0
    assert "at its low bound" in capsys.readouterr().out
    for bad in ("x=0", "x=1:0", "z=0:1", "x=0:,x=1:", "0:1,x=0:1", "x=a:"):
        assert cli.run(["minimize", "x^2", "--bounds", bad]) == 2
