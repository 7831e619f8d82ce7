import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import gdlab as gd
from gdlab.curvature import spectra

LARGE_NETWORK = """
import numpy as np, gdlab as gd
X = np.random.default_rng(0).normal(size=(100, 400))
found = gd.explain(gd.mlp(X, X[:, 0], hidden=(250,)))
assert len(found.at) > 100_000 and not found.complete and 0 < found.max_lr < 1
# Not ru_maxrss, which starts from the peak of the process that began this one.
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def optimizer_for(method, lr, beta):
    return gd.SGD(lr) if method == "descent" else gd.Momentum(lr, beta, method == "nesterov")


def test_worked_examples():
    assert gd.explain(gd.problems.sales()).max_lr == pytest.approx(0.986295, abs=5e-7)
    revenue = gd.explain(gd.problems.revenue())
    assert revenue.max_lr == pytest.approx(0.0181984, abs=5e-8)
    assert revenue.best_lr == pytest.approx(0.0181269, abs=5e-8)
    np.testing.assert_allclose(revenue.eigenvalues, [0.433729, 109.899604], atol=5e-7)
    assert list(revenue.table.method) == ["descent", "momentum", "nesterov"]


@pytest.mark.parametrize("seed", range(3))
def test_predicted_edges_match_measured_sweeps(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(12, 4)) * 10 ** random.uniform(-1, 1, 4)
    problem = gd.least_squares(X, random.normal(size=12))
    for row in gd.explain(problem, beta=random.uniform(0.3, 0.95)).table.itertuples():
        rates = row.max_lr * np.array([0.5, 0.9, 0.995, 1.005, 1.1])
        table = gd.sweep(problem, optimizer_for(row.method, rates, row.beta), steps=5000).table
        assert list(table.status == "diverged") == [False, False, False, True, True]


def test_predicted_steps_match_measured_ones():
    problem = gd.problems.quadratic(400)
    for row in gd.explain(problem).table.itertuples():
        optimizer = optimizer_for(row.method, row.best_lr, row.best_beta)
        run = gd.minimize(problem, optimizer, steps=9000, until=lambda x: abs(x).max() < 1e-6)
        assert row.steps == pytest.approx(run.steps, rel=0.03)


@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("x^2 - 4x + 5", True),
        ("(x - y)^2 / 3 + x y", True),
        ("x^4", False),
        ("x^2 + abs(x)", False),
    ],
)
def test_only_a_quadratic_is_exact(text, exact):
    explanation = gd.explain(gd.formula(text, x0=[1, 1] if "y" in text else 1))
    assert explanation.exact == exact
    assert ("local" in repr(explanation)) != exact


def test_a_loss_without_curvature_has_no_edge():
    explanation = gd.explain(gd.formula("x", x0=0))
    assert explanation.max_lr == np.inf
    assert "no direction" in repr(explanation)


def test_columns_are_blamed_by_name():
    a, b, c = np.random.default_rng(0).normal(size=(3, 50))
    X = pd.DataFrame({"one": 1.0, "a": a, "twice": 2 * a, "year": 2000 + b, "tiny": 1e-4 * c})
    explanation = gd.explain(gd.least_squares(X, a))
    assert explanation.blame.collinear == ["a", "twice"]
    assert explanation.blame.culprits == ["year", "tiny"]
    assert explanation.blame.scaled.condition_number < 5
    assert "1 flat direction" in repr(explanation)


def test_matrix_free_extremes_match_a_dense_solve(monkeypatch):
    X = np.random.default_rng(0).normal(size=(60, 5))
    network = gd.mlp(X, np.sin(X[:, 0]), hidden=(20,))
    dense = gd.explain(network)
    monkeypatch.setattr(spectra, "MOST_DENSE", 0)
    monkeypatch.setattr(spectra, "MOST_DENSE_IF_CHEAP", 0)
    free = gd.explain(network)
    assert dense.complete and not free.complete
    np.testing.assert_allclose(free.eigenvalues, dense.eigenvalues[[0, -1]], rtol=1e-6)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
def test_a_network_of_100_000_parameters_stays_within_2_gb():
    peak = subprocess.check_output([sys.executable, "-c", LARGE_NETWORK], text=True)
    assert int(peak) * 1024 < 2e9


@pytest.mark.parametrize(
    "optimizer",
    [gd.Adam(1e-6), gd.from_optax(optax.adam, learning_rate=1e-6), gd.from_optax(optax.adam(1e-6))],
)
def test_adams_edge_comes_from_its_state(optimizer):
    # The gradient stays near (8, 2), so the preconditioned curvatures are 4 / 8 and 2 / 2.
    start = {"a": np.float32(2), "b": np.float32(1)}
    problem = gd.Problem(lambda p: 2 * p["a"] ** 2 + p["b"] ** 2, start)
    explanation = gd.explain(problem, at=gd.minimize(problem, optimizer, steps=5))
    assert explanation.adaptive_max_lr == pytest.approx(38, rel=1e-3)
    assert explanation.max_lr == 0.5
    assert explanation.at.dtype == np.float32
    assert "local" in repr(explanation)


def test_bad_input_is_named():
    problem = gd.Problem(lambda w: jnp.linalg.norm(w), [0, 0])
    for keywords, cause in [
        ({}, "second derivatives"),
        ({"beta": 1}, "beta"),
        ({"at": [1, 2, 3]}, "3 numbers"),
        ({"at": [1, np.nan]}, "finite"),
    ]:
        with pytest.raises(gd.InputError, match=cause):
            gd.explain(problem, **keywords)
