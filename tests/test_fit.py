"""Linear fits, their summaries and their predictions."""

import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import gdlab as gd
from gdlab.verbs.fit import table_problem

SALES = {"table": gd.problems.SALES_TABLE, "target": "monto"}
FEATURES = ["unidades", "satisfaccion"]
NIST_DEGREES = {"Norris": 1, "Pontius": 2, "NoInt1": 1, "Wampler1": 5, "Filip": 10, "Longley": 1}


def shops(seed=0, rows=60):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "area": random.integers(200, 4000, rows) / 4,
            "staff": random.integers(1, 30, rows).astype(float),
            "region": random.permutation(np.resize(["norte", "sur", "este"], rows)),
        }
    )
    sales = 20 + 0.3 * table.area - 2 * table.staff + 15 * (table.region == "sur")
    return table.assign(sales=(sales + random.normal(0, 5, rows)).round(2))


def solved(table):
    dummies = [table.region == "norte", table.region == "sur"]
    A = np.column_stack([np.ones(len(table)), table.area, table.staff, *dummies])
    return np.linalg.lstsq(A, table.sales)[0]


def nist_fit(folder, name):
    text = (folder / "nist-linear" / f"{name}.dat").read_text()
    y, *X = np.loadtxt(text.splitlines()[60:]).T
    powers = [x**k for x in X for k in range(1, NIST_DEGREES[name] + 1)]
    table = {"y": y} | {f"x{j}": column for j, column in enumerate(powers)}
    certified = np.array(re.findall(r"(?m)^\s*B\d+\s+(\S+)", text), float)
    return gd.fit(table, "y", intercept=name != "NoInt1"), certified


def test_reference_tables(reference_data):
    for case in json.loads((reference_data / "expected.json").read_text()):
        path, missing = reference_data / case["file"], case.get("missing", ())
        fit = gd.fit(path, case["target"], case["features"], missing=missing)
        assert (fit.status, fit.rows_used) == ("converged", case["rows_used"]), path
        assert fit.coefficients.to_dict() == pytest.approx(case["coefficients"], rel=1e-9, abs=0)


@pytest.mark.parametrize("name", sorted(NIST_DEGREES.keys() - {"Filip"}))
def test_nist_to_seven_digits(reference_data, name):
    fit, certified = nist_fit(reference_data, name)
    assert fit.status == "converged"
    np.testing.assert_allclose(fit.coefficients, certified, rtol=1e-7)


def test_filip_is_right_or_says_that_it_is_not(reference_data):
    fit, certified = nist_fit(reference_data, "Filip")
    is_right = np.allclose(fit.coefficients, certified, rtol=1e-6, atol=0)
    assert is_right or (not fit.usable and "did not converge" in repr(fit))


@pytest.mark.parametrize("degree", [3, 6, 9, 12, 15])
def test_a_polynomial_is_right_or_says_that_it_is_not(degree):
    x = np.linspace(0, 1, 50)
    y = np.sin(9 * x)
    fit = gd.fit({"y": y} | {f"x{k}": x**k for k in range(1, degree + 1)}, "y")
    exact = np.polynomial.Polynomial.fit(x, y, degree).convert().coef
    assert fit.usable or degree > 9
    if fit.usable:
        np.testing.assert_allclose(fit.coefficients, exact, atol=1e-6 * np.abs(exact).max())
    else:
        assert "did not converge" in repr(fit)


def test_sales_table():
    fit = gd.fit(**SALES, features=FEATURES)
    assert (fit.status, fit.rows_used, fit.optimizer.nesterov) == ("converged", 2238, True)
    assert fit.run.x == pytest.approx([803.3863, 2.679, -16.8305], abs=1e-4)
    expected = {"intercept": 834.71761114, "unidades": 0.38652892275, "satisfaccion": -12.025540663}
    assert fit.coefficients.to_dict() == pytest.approx(expected, rel=1e-9)
    assert fit.distance < 1e-12


def test_summary_names_what_was_dropped_and_left_out():
    text = repr(gd.fit(**SALES))
    for words in ("2,238 used of 2,500", "sin dato", "fecha (dates)", "canal[", "synthetic"):
        assert words in text
    assert "synthetic" not in repr(gd.fit(shops(), "sales"))


def test_scores_and_categories():
    table = shops()
    fit = gd.fit(table, "sales")
    assert list(fit.coefficients.index[3:]) == ["region[norte]", "region[sur]"]
    np.testing.assert_allclose(fit.coefficients, solved(table), rtol=1e-10)
    errors = table.sales - fit.predict(table)
    assert fit.rmse == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert fit.r2 == pytest.approx(1 - errors.var() / table.sales.var())


def test_the_answer_comes_from_descent():
    fit = gd.fit(**SALES, features=FEATURES, optimizer=gd.SGD(0.01), steps=200)
    assert (fit.status, fit.usable) == ("unfinished", True)
    assert fit.gap == pytest.approx(200, rel=0.01)
    assert fit.gap == pytest.approx(fit.loss - gd.fit(**SALES, features=FEATURES).loss)


def test_a_start_is_on_the_scaled_columns():
    start = {"unidades": -300, "intercept": 5000, "satisfaccion": 900}
    fit = gd.fit(**SALES, features=FEATURES, start=start, steps=0)
    assert fit.run.x.tolist() == [5000, -300, 900]
    assert not fit.usable


@pytest.mark.parametrize("scale", [True, False])
def test_large_feature_values(scale):
    x = np.arange(1000.0, 3001, 500)
    fit = gd.fit({"x": x, "y": 50 + 0.2 * x}, "y", scale=scale)
    assert fit.coefficients.tolist() == pytest.approx([50, 0.2], rel=1e-8)


def test_a_diverged_fit_is_a_result():
    x = np.arange(1000.0, 3001, 500)
    fit = gd.fit({"x": x, "y": 50 + 0.2 * x}, "y", scale=False, optimizer=gd.SGD(0.01))
    assert (fit.status, fit.usable, fit.gap) == ("diverged", False, None)
    assert "diverged" in repr(fit)


def test_l2_spares_the_intercept():
    from sklearn.linear_model import Ridge

    table = shops().drop(columns="region")
    X = table[["area", "staff"]]
    ridge = Ridge(alpha=0.5 * len(X) / 2).fit((X - X.mean()) / X.std(ddof=0), table.sales)
    fit = gd.fit(table, "sales", l2=0.5)
    assert fit.run.x == pytest.approx([ridge.intercept_, *ridge.coef_], rel=1e-10)


def test_without_an_intercept_a_constant_column_is_one():
    table = {"one": [2, 2, 2], "x": [1, 2, 3], "y": [5, 7, 9]}
    assert gd.fit(table, "y", intercept=False).coefficients.to_dict() == pytest.approx(
        {"one": 1.5, "x": 2}
    )


def test_holdout_learns_from_the_training_rows_alone():
    table = shops()
    fit = gd.fit(table, "sales", holdout=0.25)
    assert (fit.rows_used, fit.rows_held_out) == (60, 15)
    features = fit.problem.data[0][:, 1:]
    np.testing.assert_allclose([features.mean(axis=0) + 1, features.std(axis=0)], 1)
    is_training = table.sales.isin(fit.sample(45)[1])
    np.testing.assert_allclose(fit.coefficients, solved(table[is_training]), rtol=1e-9)
    held = table[~is_training]
    error = np.mean((held.sales - fit.predict(held)) ** 2)
    assert fit.validation["rmse"] ** 2 == pytest.approx(error)
    assert fit.run.history.validation_loss.iloc[-1] == pytest.approx(error)


def test_a_table_problem_can_be_rescaled_and_penalised():
    raw = table_problem(shops(), "sales", scale=False, holdout=0.2)
    direct = table_problem(shops(), "sales", l2=0.1, holdout=0.2)
    changed = raw.with_scale(True).replace(l2=0.1)
    np.testing.assert_allclose(changed.optimum, direct.optimum)
    np.testing.assert_allclose(changed.validation[0], direct.validation[0])


def test_months_are_a_feature():
    table = {"month": range(1, 13), "revenue": gd.problems.revenue().data[1]}
    assert gd.fit(table, "revenue").coefficients.tolist() == pytest.approx([50.227273, 10.388112])


def test_a_constant_column_is_left_out_and_named():
    fit = gd.fit({"c": [0.1] * 7, "x": range(7), "y": range(1, 15, 2)}, "y")
    assert fit.coefficients.to_dict() == pytest.approx({"intercept": 1, "x": 2})
    assert "c (constant)" in repr(fit)


def test_an_optimum_at_zero_is_converged():
    fit = gd.fit({"x": [-1, 0, 1], "y": [1, -2, 1]}, "y")
    assert (fit.status, fit.usable) == ("converged", True)
    np.testing.assert_allclose(fit.coefficients, 0, atol=1e-15)


def test_no_feature_leaves_the_mean():
    assert gd.fit({"y": [1, 2, 6]}, "y").predict({"other": [0]}) == pytest.approx([3])


@pytest.mark.parametrize("shift", [0, 273.15, 1e6 / 3])
def test_collinear_columns_predict_exactly_and_are_named(shift):
    a = np.array([1.0, 2, 3])
    table = {"a": a, "b": 2 * a + shift, "y": 5 * a}
    fit = gd.fit(table, "y")
    assert (fit.status, fit.collinear) == ("converged", ["a", "b"])
    assert fit.predict(table) == pytest.approx(5 * a, rel=1e-9)
    assert "Collinear, or very nearly: a, b" in repr(fit)


def test_more_columns_than_rows():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(4, 9)))
    fit = gd.fit(table, "c1")
    assert fit.status == "converged"
    assert fit.predict(table) == pytest.approx(table[0].to_numpy())


@pytest.mark.parametrize(
    "content",
    [
        b"x,y\n1,10,\n2,20,\n",
        b"x;y\n1,5;15\n2,5;25\n",
        b"x,y\nkg,EUR\n1,10\n2,20\n",
        b"shop,x,y\na,1,10\nb,2,20\nc,4,40\nTotal,7,75\n",
        "año;región;x;y\n2020;León;1;10\n2021;Cádiz;2;20\n".encode("cp1252"),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    (tmp_path / "table.csv").write_bytes(content)
    fit = gd.fit(tmp_path / "table.csv", "y", ["x"])
    assert fit.coefficients.tolist() == pytest.approx([0, 10], abs=1e-10)


@pytest.mark.parametrize("seed", range(8))
def test_predictions_survive_respelling_reordering_and_rescaling(tmp_path, seed):
    random, table = np.random.default_rng(seed), shops(seed)
    expected = gd.fit(table, "sales").predict(table)
    # Powers of two move every value exactly, so nothing is lost before gdlab sees it.
    factor = random.choice([-1, 1]) * 2.0 ** random.integers(-600, 600)
    changed = table.assign(
        area=(table.area + 2.0 ** random.integers(50)) * factor,
        region=[random.choice([name, name.upper(), f" {name} "]) for name in table.region],
    )
    changed = changed.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    separator, decimal = [(",", "."), (";", ","), ("\t", "."), ("|", ",")][seed % 4]
    text = changed.rename(columns=str.title).to_csv(index=False, sep=separator, decimal=decimal)
    path = tmp_path / "shops.csv"
    encoding, newline = random.choice(["utf-8-sig", "utf-16", "cp1252"]), ["\n", "\r\n"][seed % 2]
    path.write_text("Año 2024\n\n" * (seed > 3) + text, encoding=encoding, newline=newline)
    np.testing.assert_allclose(gd.fit(path, "sales").predict(path), expected[changed.index], 1e-9)


@pytest.mark.parametrize(("shift", "factor"), [(2.0**40, 1), (0, 1e200), (0, 1e-200), (1e3, 1e9)])
def test_the_target_may_have_any_size(shift, factor):
    table = shops().round({"sales": 0})
    fit = gd.fit(table.assign(sales=(table.sales + shift) * factor), "sales")
    assert fit.status == "converged"
    np.testing.assert_allclose(
        fit.coefficients / factor, solved(table) + shift * np.eye(5)[0], 1e-9
    )


def test_predictions_keep_the_rows_and_say_what_is_wrong():
    fit = gd.fit(shops(), "sales", missing=-200)
    rows = {
        "Region": [" SUR", "oeste", "sur", "este"],
        "staff": [3, 3, -200, 3],
        "area": [100] * 4,
        "prediction": list("abcd"),
    }
    table = fit.prediction_table(rows)
    east = fit.coefficients.iloc[:3] @ [1, 100, 3]
    expected = [east + fit.coefficients["region[sur]"], np.nan, np.nan, east]
    np.testing.assert_allclose([table.prediction, fit.predict(rows)], [expected] * 2)
    assert table.problem.tolist() == [
        "",
        "region: 'oeste' was not seen in training",
        "staff is missing",
        "",
    ]
    assert table["prediction (input)"].tolist() == list("abcd")
    with pytest.raises(gd.InputError, match="no column 'staff'"):
        fit.predict({"area": [1], "region": ["sur"]})


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"features": ["area", "Sales"]}, "cannot also be a feature"),
        ({"features": ["aera"]}, "Did you mean 'area'"),
        ({"model": "logistc"}, "Did you mean 'logistic'"),
        ({"model": "logistic"}, "too many for classes"),
        ({"model": "mlp", "features": []}, "No column is left"),
        ({"holdout": 1}, "holdout is a share"),
        ({"holdout": 0.001}, "one side with none"),
        ({"l2": -1}, "l2 must be"),
        ({"start": [1, 2]}, "2 numbers, but the problem has 5"),
        ({"stpes": 5}, "Did you mean 'steps'"),
    ],
)
def test_bad_input_names_the_cause(keywords, message):
    with pytest.raises(gd.InputError, match=message):
        gd.fit(shops(), "sales", **keywords)


def test_the_call_gives_the_same_fit():
    fit = gd.fit(**SALES, features=FEATURES, l2=0.1, optimizer=gd.SGD(0.1), steps=7)
    assert eval(fit.call(), {"gd": gd}).coefficients.equals(fit.coefficients)


def test_a_default_linear_fit_imports_nothing_heavy():
    script = (
        "import sys, gdlab as gd; repr(gd.fit(gd.problems.SALES_TABLE, 'monto'));"
        "print(sorted({'optax', 'scipy', 'matplotlib', 'plotly'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
