"""The worked examples of docs/examples.md: every formula against jax.grad, and every figure."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gdlab as gd

MONTHS = np.arange(1.0, 13)
REVENUE = np.array([52, 74, 79, 95, 115, 110, 129, 126, 147, 146, 156, 184], float)
RATES = np.linspace(0.1, 0.9, 1000)
SALES_OPTIMUM = [803.3863, 2.679, -16.8305]


def autodiff(problem, x, rows=None):
    with jax.enable_x64():
        value, gradient = jax.value_and_grad(problem.loss)(x, *(rows or problem.data))
        return float(value), np.asarray(gradient)


def random_points(size):
    return np.random.default_rng(0).normal(0, 100, (10, size))


@pytest.fixture(scope="module")
def table():
    """A and y, built from the file without gdlab's reader."""
    columns = pd.read_csv(gd.problems.SALES_TABLE)[["unidades", "satisfaccion", "monto"]]
    rows = columns.apply(pd.to_numeric, errors="coerce").dropna().to_numpy()
    X, y = rows[:, :2], rows[:, 2]
    return np.column_stack([np.ones(len(y)), (X - X.mean(axis=0)) / X.std(axis=0)]), y


@pytest.fixture(scope="module", params=["built in", "fitted"])
def sales(request):
    if request.param == "built in":
        return gd.problems.sales()
    return gd.fit(gd.problems.SALES_TABLE, "monto", ["unidades", "satisfaccion"]).problem


@pytest.mark.parametrize("problem", [gd.problems.parabola(), gd.formula("x^2 - 4x + 5")])
def test_parabola_formulas(problem):
    for (x,) in random_points(1):
        assert_allclose(autodiff(problem, x), [x**2 - 4 * x + 5, 2 * x - 4], rtol=1e-13)


@pytest.mark.parametrize(
    ("lr", "iterates", "status"),
    [
        (1.0, [4, 0, 4, 0], "cycling"),
        (0.25, [1, 1.5, 1.75, 1.875, 1.9375], "converged"),
        (0.5, [2], "converged"),
    ],
)
def test_parabola_iterates(lr, iterates, status):
    parabola = gd.problems.parabola()
    run = gd.minimize(parabola, gd.SGD(lr), steps=len(iterates), early_stop=False)
    assert run.path.tolist() == [0, *iterates]
    assert gd.minimize(parabola, gd.SGD(lr)).status == status


def test_parabola_best_rate_takes_one_step():
    run = gd.minimize(gd.problems.parabola(), gd.SGD(0.5))
    assert (run.steps, run.x, run.loss) == (1, 2, 1)


def test_parabola_point_after_fixed_steps():
    sweep = gd.sweep(gd.problems.parabola(), gd.SGD(RATES), [-1.0], steps=10, early_stop=False)
    assert_allclose(sweep.x, 2 - 3 * (1 - 2 * RATES) ** 10, rtol=1e-13)


@pytest.mark.parametrize(
    ("tolerance", "at_ends", "in_one", "total"), [(0.1, 16, 42, 5332), (0.01, 26, 4, 8608)]
)
def test_parabola_steps_against_rate(tolerance, at_ends, in_one, total):
    sweep = gd.sweep(
        gd.problems.parabola(), gd.SGD(RATES), [-1.0], until=lambda x: abs(x - 2) < tolerance
    )
    steps = sweep.table["steps"]
    assert (sweep.table["status"] == "reached").all()
    assert [steps.iloc[0], steps.iloc[-1]] == [at_ends, at_ends]
    assert [(steps == 1).sum(), steps.sum()] == [in_one, total]


def test_parabola_runs_that_never_hit_two_end_promptly():
    sweep = gd.sweep(
        gd.problems.parabola(), gd.SGD(RATES), [-1.0], until=lambda x: x == 2, steps=10**6
    )
    reached = (sweep.table["status"] == "reached").to_numpy()
    assert (reached == (sweep.x == 2)).all()
    assert 0.1 < 1 - reached.mean() < 0.5  # Which ones depends on rounding.
    assert sweep.table["steps"].max() < 1000
    assert_allclose(sweep.x, 2, rtol=1e-14)


def test_revenue_formulas():
    for b, m in random_points(2):
        residuals = REVENUE - (m * MONTHS + b)
        value, gradient = autodiff(gd.problems.revenue(), np.array([b, m]))
        assert_allclose(value, (residuals**2).sum() / 12, rtol=1e-13)
        by_hand = [-2 / 12 * residuals.sum(), -2 / 12 * (MONTHS * residuals).sum()]
        assert_allclose(gradient, by_hand, rtol=1e-12)


def test_revenue_descent():
    problem = gd.problems.revenue()
    run, best = gd.minimize(problem, gd.SGD(0.01), steps=1000), gd.minimize(problem)
    assert_allclose(autodiff(problem, np.zeros(2))[1], [-235.5, -1778.333333], atol=5e-7, rtol=0)
    assert_allclose(run.path[1], [2.355, 17.783333], atol=5e-7, rtol=0)
    assert_allclose(run.x, [49.602154, 10.463428], atol=5e-7, rtol=0)
    assert_allclose([*best.x, best.loss], [50.227273, 10.388112, 49.392483], atol=5e-7, rtol=0)
    assert_allclose(problem.optimum, best.x, rtol=1e-10)


def test_revenue_curvature():
    explanation = gd.explain(gd.problems.revenue())
    assert_allclose(explanation.eigenvalues, [0.433729, 109.899604], atol=5e-7, rtol=0)
    rates = [explanation.max_lr, explanation.best_lr]
    assert_allclose(rates, [0.0181984, 0.0181269], atol=5e-8, rtol=0)


def test_sales_formulas(sales, table):
    A, y = table
    assert sales.rows == len(y) == 2238
    for i, w in enumerate(random_points(3)):
        value, gradient = autodiff(sales, w)
        assert_allclose(value, np.mean((y - A @ w) ** 2), rtol=1e-12)
        assert_allclose(gradient, -2 * A.T @ (y - A @ w) / len(y), rtol=1e-10)
        one_row = [array[i : i + 1] for array in sales.data]
        assert_allclose(autodiff(sales, w, one_row)[1], -2 * A[i] * (y[i] - A[i] @ w), rtol=1e-10)


def test_sales_optimum_and_edge(sales, table):
    A, y = table
    run = gd.minimize(sales)
    assert_allclose(A.T @ A @ run.x, A.T @ y, rtol=1e-10)
    assert_allclose(run.x, SALES_OPTIMUM, atol=5e-5, rtol=0)
    assert run.loss == pytest.approx(567_100, abs=1)
    assert np.corrcoef(A[:, 1:].T)[0, 1] == pytest.approx(-0.0139, abs=5e-5)
    assert gd.explain(sales).max_lr == pytest.approx(0.986295, abs=5e-7)


def test_sales_fifty_steps(sales):
    run = gd.minimize(sales, gd.SGD(0.1), steps=50)
    drops = -np.diff(run.history["loss"])
    assert (drops > 0).all() and (np.diff(drops) < 0).all()
    assert np.linalg.norm(run.x - sales.optimum) == pytest.approx(0.01, abs=0.005)
    lengths = run.history["grad_norm"][[0, 4, 9, 19, 39]]
    assert_allclose(lengths, [1607.1372, 658.282, 215.7054, 23.1611, 0.267], atol=2e-4, rtol=0)


def test_sales_rates(sales):
    rates = gd.SGD([0.001, 0.01, 0.1, 0.5, 0.9, 1.01])
    table = gd.sweep(sales, rates, steps=200).table
    least = gd.minimize(sales).loss
    assert table["loss"][0] == pytest.approx(857_000, abs=500)
    assert table["loss"][1] - least == pytest.approx(200, abs=5)
    assert_allclose(table["loss"][2:5], least, rtol=1e-12)
    assert table["loss"][5] == pytest.approx(29e9, abs=0.5e9)
    assert list(table["status"]) == [*["unfinished"] * 2, *["converged"] * 3, "diverged"]


def test_sales_from_far_away(sales):
    sweep = gd.sweep(sales, gd.SGD(0.1), starts=[[5000, -300, 900]], steps=300)
    assert_allclose(sweep.x[0], SALES_OPTIMUM, atol=5e-5, rtol=0)


def test_sales_one_row_a_step_follows_a_numpy_loop(sales, table):
    A, y = table
    order = np.random.default_rng(0).integers(len(y), size=4000)
    path = [np.zeros(3)]
    for i in order:
        path.append(path[-1] - 0.01 * -2 * A[i] * (y[i] - A[i] @ path[-1]))
    run = gd.minimize(sales, gd.SGD(0.01), batches=order[:, None], steps=4000, record_every=100)
    errors = [np.mean((y - A @ w) ** 2) for w in path[::100]]
    assert_allclose(run.path, path[::100], rtol=1e-9, atol=1e-9)
    assert_allclose(run.history["loss"], errors, rtol=1e-10)
    assert run.status == "unfinished"


def test_edges_on_a_quadratic():
    m, L, beta = 1.0, 50.0, 0.8
    root = np.sqrt(L / m)
    problem = gd.problems.quadratic(L / m, dimension=3)
    edges = [2 / L, 2 * (1 + beta) / L, 2 * (1 + beta) / ((1 + 2 * beta) * L)]
    explanation = gd.explain(problem, beta=beta)
    assert_allclose(explanation.table["max_lr"], edges)
    assert explanation.best_lr == pytest.approx(2 / (L + m))

    rules = [gd.SGD(1.0), gd.Momentum(1.0, beta), gd.Momentum(1.0, beta, nesterov=True)]
    for rule, edge in zip(rules, edges, strict=True):
        sweep = gd.sweep(problem, rule.replace(lr=[0.99 * edge, 1.01 * edge]), steps=10_000)
        assert list(sweep.table["status"]) == ["converged", "diverged"]

    heavy_ball = [4 / (np.sqrt(L) + np.sqrt(m)) ** 2, ((root - 1) / (root + 1)) ** 2]
    fastest = explanation.table[["best_lr", "best_beta"]].to_numpy(float)
    assert_allclose(fastest[1], heavy_ball)
    assert_allclose(fastest[2], [1 / L, (root - 1) / (root + 1)], rtol=0.35)
