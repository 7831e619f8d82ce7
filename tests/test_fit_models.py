"""Logistic, network and formula models, and the optimizer that each gets by default."""

import numpy as np
import optax
import pandas as pd
import pytest

import gdlab as gd

RISE = "a * (1 - exp(-b * x))"


def flowers(classes, rows=150):
    random = np.random.default_rng(classes)
    X = random.normal(size=(rows, 2))
    scores = X @ random.normal(size=(2, classes)) + random.gumbel(size=(rows, classes))
    kinds = np.array(["rose", "lily", "iris"])[scores.argmax(axis=1)]
    return pd.DataFrame({"mass": 4000 + 800 * X[:, 0], "width": X[:, 1] / 100, "kind": kinds})


def rising(a=240.0, b=5.5e-4):
    x = np.linspace(0.04, 0.45, 14) / b
    noise = np.random.default_rng(0).normal(0, 5e-4 * a, 14)
    return pd.DataFrame({"x": x, "y": a * (1 - np.exp(-b * x)) + noise})


def best_rise(table, a, b):
    from scipy.optimize import least_squares

    def errors(p):
        return p[0] * (1 - np.exp(-p[1] * b * table.x.to_numpy())) - table.y.to_numpy() / a

    return least_squares(errors, [1.0, 1.0], "cs", xtol=1e-15, ftol=1e-15, gtol=1e-15).x * [a, b]


@pytest.mark.parametrize("l2", [0, 0.05])
@pytest.mark.parametrize("classes", [2, 3])
def test_logistic_agrees_with_scikit_learn(classes, l2):
    from sklearn.linear_model import LogisticRegression

    table = flowers(classes)
    X = table[["mass", "width"]].to_numpy()
    scaled = (X - X.mean(axis=0)) / X.std(axis=0)
    peer = LogisticRegression(C=1 / (l2 * len(X)) if l2 else 1e30, solver="newton-cg", tol=1e-12)
    chances = peer.fit(scaled, table.kind).predict_proba(scaled)
    slopes = peer.coef_ / X.std(axis=0)
    expected = np.vstack([peer.intercept_ - slopes @ X.mean(axis=0), slopes.T]).squeeze()

    fit = gd.fit(table, "kind", model="logistic", l2=l2)
    assert (fit.status, fit.classes) == ("converged", list(peer.classes_))
    np.testing.assert_allclose(fit.coefficients, expected, rtol=1e-7)
    np.testing.assert_allclose(fit.outputs(X), chances, rtol=1e-7)
    assert fit.predict(table).tolist() == peer.predict(scaled).tolist()
    assert fit.accuracy == peer.score(scaled, table.kind)
    truth = pd.get_dummies(table.kind).to_numpy()
    assert fit.log_loss == pytest.approx(-np.log(chances[truth]).mean())
    assert 0 <= fit.gap < 1e-15


def test_logistic_needs_no_scaling_and_takes_numeric_labels():
    table = flowers(2)
    numbered = table.assign(kind=table.kind.map({"lily": -1, "rose": 7}))
    fit = gd.fit(numbered, "kind", model="logistic", scale=False)
    assert (fit.status, fit.classes) == ("converged", [-1, 7])
    scaled = gd.fit(table, "kind", model="logistic")
    np.testing.assert_allclose(fit.coefficients, scaled.coefficients, rtol=1e-7)
    predicted = fit.prediction_table({"mass": [4000, None], "width": [0, 0]})
    assert predicted.prediction[0] in (-1, 7)
    assert predicted.loc[1, ["prediction", "probability[7]"]].isna().all()


def test_logistic_gap_is_to_the_true_optimum():
    short = gd.fit(flowers(2), "kind", model="logistic", optimizer=gd.SGD(0.1), steps=5)
    best = gd.fit(flowers(2), "kind", model="logistic")
    assert short.gap == pytest.approx(short.loss - best.loss)


def test_separable_classes_need_a_penalty():
    table = {"x": [-2, -1, 1, 2], "y": [0, 0, 1, 1]}
    fit = gd.fit(table, "y", model="logistic")
    assert (fit.usable, fit.gap, fit.diagnose().cause) == (False, None, "no_minimum")
    assert "did not converge" in repr(fit)
    assert gd.fit(table, "y", model="logistic", l2=0.01).status == "converged"


def test_one_class_is_refused():
    with pytest.raises(gd.InputError, match="one class, 'a'"):
        gd.fit({"x": [1, 2, None], "y": ["a", "a", "b"]}, "y", model="logistic")


def test_every_class_gives_its_share_of_the_holdout():
    from gdlab.verbs.fit import table_problem

    table = {"x": range(41), "y": ["a"] * 32 + ["b"] * 8 + ["c"]}
    for seed in range(5):
        problem = table_problem(table, "y", model="logistic", holdout=0.25, seed=seed)
        assert np.bincount(problem.validation[1], minlength=3).tolist() == [8, 2, 0]


def test_network_beats_the_line_on_held_out_rows():
    random = np.random.default_rng(0)
    a, b = random.uniform(-2, 2, (2, 300))
    y = 5e4 + 1e3 * (np.sin(2 * a) + b**2 + random.normal(0, 0.2, 300))
    table = {"a": 1e3 * a, "b": b + 2000, "y": y}
    line, network = (gd.fit(table, "y", model=name, holdout=0.25) for name in ("linear", "mlp"))
    assert line.validation["r2"] < 0.3 < 0.9 < network.validation["r2"]
    assert (network.coefficients, network.usable) == (None, True)
    assert network.predict({"a": 0, "b": 2001}) == pytest.approx([51_000], abs=300)


def test_network_does_not_learn_noise_by_heart():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)))
    assert gd.fit(table, "c3", model="mlp", holdout=0.25).validation["r2"] > -0.2


def test_network_separates_rings():
    a, b = np.random.default_rng(0).normal(size=(2, 300))
    table = {"a": a, "b": b, "ring": np.where(np.hypot(a, b) < 1.2, "inner", "outer")}
    fit = gd.fit(table, "ring", model="mlp", holdout=0.25)
    assert fit.validation["accuracy"] > 0.9
    assert fit.predict({"a": [0, 2], "b": [0, 0]}).tolist() == ["inner", "outer"]


@pytest.mark.parametrize(("a", "b"), [(240, 5.5e-4), (2.4e9, 5.5e-10), (2.4e-7, 5.5e4)])
@pytest.mark.parametrize("has_start", [True, False])
def test_formula_whatever_the_sizes_of_its_parameters(a, b, has_start):
    table = rising(a, b)
    fit = gd.fit(table, "y", model=RISE, start={"a": 2 * a, "b": b / 5} if has_start else None)
    assert fit.status == "converged"
    np.testing.assert_allclose(fit.coefficients[["a", "b"]], best_rise(table, a, b), rtol=1e-7)
    assert fit.predict({"x": 1e3 / b}) == pytest.approx([fit.coefficients["a"]])


def test_formula_tells_columns_from_parameters():
    t = np.arange(1.0, 7)
    table = {"Time (s)": t, "g": [9.8] * 6, "k": -t, "v": t[::-1], "y": 9.8 * 2 * t + 3 * t[::-1]}
    fit = gd.fit(table, "y", model="y = k G `time (s)` + V v", start={"k": 1, "V": 1})
    assert fit.coefficients.to_dict() == pytest.approx({"k": 2, "V": 3})


def test_formula_names_the_features_that_it_does_not_use():
    table = pd.DataFrame({"x": [1, 4, 9], "z": [1, None, 0], "y": [2, 8, 18]})
    fit = gd.fit(table, "y", table.columns[:2], model="a x", start=1, optimizer=gd.SGD(0.01))
    assert (fit.rows_used, fit.left_out) == (3, {"z": "not in the formula"})


def test_formula_from_many_starts_ends_though_some_overflow():
    from gdlab.verbs.fit import table_problem

    starts = [[1, -3], [1, 1], [500, 1e-4]]
    runs = gd.sweep(table_problem(rising(), "y", model=RISE), None, starts, steps=100)
    assert runs.table.status.tolist() == ["diverged", "converged", "converged"]
    np.testing.assert_allclose(runs.x[1:], [best_rise(rising(), 240, 5.5e-4)] * 2, rtol=1e-7)


def test_formula_says_where_it_has_no_value():
    fit = gd.fit({"x": [1, 4, 9], "y": [2, 4, 6]}, "y", model="a sqrt(x)", start=1)
    table = fit.prediction_table({"x": [16, -1]})
    np.testing.assert_allclose(table.prediction, [8, np.nan])
    assert "no finite value" in table.problem[1]


@pytest.mark.parametrize(
    ("model", "start", "message"),
    [
        ("a * widht", None, "Did you mean 'width'"),
        ("a * mass", None, "cannot also use it"),
        ("a * b", None, "none of the columns"),
        ("2 * width", None, "no parameter"),
        ("a * kind", None, "'kind' holds text"),
        ("a * width + b", {"c": 1}, "variable 'c'"),
        ("a * (width", None, "does not parse"),
    ],
)
def test_bad_formulas_name_the_cause(model, start, message):
    with pytest.raises(gd.InputError, match=message):
        gd.fit(flowers(2), "mass", model=model, start=start)


@pytest.mark.parametrize(
    ("model", "target"),
    [("linear", "width"), ("logistic", "kind"), ("mlp", "kind"), ("a + b mass / 1000", "width")],
)
@pytest.mark.parametrize(
    ("optimizer", "batch_size"),
    [(gd.SGD(0.002), 1), (gd.from_optax(optax.lion, learning_rate=1e-4), 32)],
)
def test_every_model_takes_any_optimizer_and_batch_size(model, target, optimizer, batch_size):
    how = {"optimizer": optimizer, "batch_size": batch_size, "epochs": 2, "record_every": 5}
    fit = gd.fit(flowers(3), target, model=model, **how)
    assert fit.steps == 2 * -(-150 // batch_size)
    assert fit.loss < fit.run.history.loss[0]


@pytest.mark.parametrize("size", [1e-6, 1, 1e6])
def test_default_for_minibatches_comes_close(size):
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 3))
    table = pd.DataFrame(X).assign(y=size * (500 + X @ [1, -2, 3] + random.normal(size=2000)))
    fit = gd.fit(table, "y", batch_size=32)
    assert (fit.optimizer.name, fit.usable) == ("Adam", True)
    assert fit.gap < 1e-3 * fit.loss
    assert 1e-3 * size < fit.optimizer.lr < 10 * size


def test_default_for_other_losses_is_lbfgs():
    run = gd.minimize(gd.problems.rosenbrock())
    assert (run.optimizer.name, run.status) == ("L-BFGS", "converged")
    np.testing.assert_allclose(run.x, 1, rtol=1e-8)
    assert gd.minimize(gd.problems.rosenbrock(), steps=3).steps == 3


def test_default_copes_with_columns_of_very_different_sizes():
    X = np.random.default_rng(0).normal(size=(30, 3)) * [1e-8, 1, 1e8]
    run = gd.minimize(gd.least_squares(X, X @ [1e8, 2, 3e-8]))
    assert run.status == "converged"
    np.testing.assert_allclose(run.x, [1e8, 2, 3e-8], rtol=1e-8)


def test_a_network_takes_digits_as_classes_unless_told_otherwise():
    digits = np.arange(60) % 10
    table, short = {"x": digits + 0.1 * np.sin(np.arange(60)), "y": digits}, {"steps": 0}
    fit = gd.fit(table, "y", model="mlp", optimizer=gd.SGD(0.1), **short)
    assert (fit.classes, fit.r2, fit.stderr) == (list(range(10)), None, None)
    assert "read as classes" in repr(fit)
    assert gd.fit(table, "y", model="mlp", optimizer=gd.SGD(0.1), categorical=[], **short).r2 < 1
    tens = table | {"y": 10 * digits}
    fit = gd.fit(tens, "y", model="mlp", optimizer=gd.SGD(0.1), categorical="y", **short)
    assert len(fit.classes) == 10


@pytest.mark.parametrize("make", [gd.least_squares, gd.logistic, gd.mlp])
def test_masked_values_are_refused(make):
    X, y = np.arange(8.0).reshape(4, 2), np.array([0, 1, 0, 1])
    for masked in [np.ma.masked_equal(X, 3), list(np.ma.masked_equal(X, 3))]:
        with pytest.raises(gd.InputError, match="X has masked values"):
            make(masked, y)
    with pytest.raises(gd.InputError, match="y has masked values"):
        make(X, np.ma.array(y, mask=[0, 0, 1, 0]))
    assert make(np.ma.array(X), np.ma.array(y)).rows == 4
