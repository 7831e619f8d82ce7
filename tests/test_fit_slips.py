"""Slips that would give believable wrong numbers: each is read rightly, asked about, or noted."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gdlab as gd
from gdlab.errors import InputError
from gdlab.tables import design, read_table
from gdlab.verbs.fit import table_problem
from gdlab.verbs.fit.preparation import Options, prepare

X, Y = [1, 2, 3, 4, 5, 6.0], [5.1, 4.9, 11.2, 10.9, 17.1, 16.8]
LINE = {"x": X, "y": Y}
SD = np.array([0.1, 0.2, 0.1, 0.5, 1, 2])


def notes_of(table, **options):
    return " ".join(prepare(table, "y", Options(**options), 0).notes)


def test_a_band_takes_the_tables_that_predict_takes():
    fit = gd.fit(LINE | {"g": list("ababab")}, "y")
    new = {"g": ["b", "unseen"], "x": [3, 3]}
    expected = fit.band(np.array([[3.0, 1.0]]))
    for rows in new, pd.DataFrame(new), pd.DataFrame(new).to_dict("records"):
        band = fit.band(rows)
        assert_allclose(band[:, :1], expected)
        assert_allclose(band.mean(axis=0), fit.predict(new))
        assert_allclose(fit.outputs(rows), fit.predict(new))
    assert_allclose(fit.band([3, 1]), expected)
    for wrong in [[3], [1]], [1, 2, 3], [[3, "b"]]:
        with pytest.raises(InputError, match=r"columns x, g\[b\]"):
            fit.band(wrong)


def test_a_percent_sign_that_training_lacked_costs_only_its_own_row():
    encoding = design(read_table(LINE), "y").encoding
    encoded = encoding.apply(read_table({"x": ["10", 20, "30%", "40 ％"]}))
    assert_allclose(encoded.X[:, 0], [10, 20, np.nan, np.nan])
    assert "percentage" in encoded.problems[2]


def test_without_an_intercept_every_group_has_its_mean(tmp_path):
    table = {"g": list("aabbcc"), "y": [10, 11, 20, 21, 30, 31]}
    fit = gd.fit(table, "y", intercept=False)
    assert fit.coefficients.to_dict() == pytest.approx({"g[a]": 10.5, "g[b]": 20.5, "g[c]": 30.5})
    assert_allclose(fit.stderr, 0.5)
    fit.save(tmp_path / "means.gdlab")
    assert_allclose(gd.load(tmp_path / "means.gdlab").predict({"g": ["a", "c"]}), [10.5, 30.5])
    two = table_problem(table | {"h": list("uvuvuv")}, "y", intercept=False)
    assert two.columns == ["g[a]", "g[b]", "g[c]", "h[v]"]
    own = table_problem(table | {"one": [1] * 6}, "y", intercept=False)
    assert own.columns == ["g[b]", "g[c]", "one"]


@pytest.mark.parametrize(
    ("model", "start", "is_noted"),
    [
        ("a*x+e", None, True),
        ("a/(1+exp(b*(x-e)))", None, True),
        ("-e*x+a", None, True),
        ("a*x^e", None, True),
        ("a*e^(-k*x)+1e-3", None, False),
        ("a*x+e", {"e": 1}, False),
    ],
)
def test_a_lone_e_gets_a_note(model, start, is_noted):
    assert ("--start e=1" in notes_of(LINE, model=model, start=start)) == is_noted


def two_blocks(tmp_path, between):
    rows = "".join(f"{x},{y}\n" for x, y in zip(X * 3, Y * 3, strict=True))
    (tmp_path / "blocks.csv").write_text(f"x,y\ns,mV\n{rows}\n{between}\n{rows}")
    return read_table(tmp_path / "blocks.csv", target="y")


@pytest.mark.parametrize("between", ["x,z", "y,x", "time,load", "x,y\ns,V"])
def test_a_second_table_is_not_pooled(tmp_path, between):
    with pytest.raises(InputError, match="second table"):
        design(two_blocks(tmp_path, between), "y")


@pytest.mark.parametrize("between", ["X,Y", "x,y\ns,mV", "failed,failed", "after lunch,"])
def test_a_repeated_header_or_a_remark_is_dropped(tmp_path, between):
    assert design(two_blocks(tmp_path, between), "y").rows_used == 36


@pytest.mark.parametrize(
    "cells", ["100 nM,300 nM,1 uM,3 uM", "1 µM,2 µM,3 uM,4 uM", "0,30s,5min,1h"]
)
def test_mixed_units_are_a_question(cells):
    table = read_table({"x": cells.split(",") * 2, "y": range(8)})
    for features in None, "x":
        with pytest.raises(InputError, match="mixes units"):
            design(table, "y", features)
    assert len(design(table, "y", categorical="x").encoding.names) == 3


@pytest.mark.parametrize("cells", ["1st 2nd 3rd", "1A 1B 2C"])
def test_codes_are_not_measures(cells):
    assert design(read_table({"x": cells.split() * 2, "y": Y}), "y").X.shape == (6, 2)


def test_weights_may_be_a_formula_of_error_bars():
    fit = gd.fit(LINE | {"sd": SD}, "y", weights="1 / sd^2")
    assert_allclose(fit.coefficients, np.polyfit(X, Y, 1, w=1 / SD)[::-1])
    assert table_problem(LINE, "y", weights="1/x^2").columns == ["intercept", "x"]
    with pytest.raises(InputError, match="where sd is 0"):
        table_problem(LINE | {"sd": SD - 0.1}, "y", weights="1/sd^2")


def test_error_bars_given_as_weights_get_a_note():
    for name, advice in {"SD": "1/SD^2", "y err": "1/`y err`^2", "var": "1/var"}.items():
        assert f"--weights '{advice}'" in notes_of(LINE | {name: SD}, weights=name)
        assert not notes_of(LINE | {name: SD}, weights=advice, model="a*x")
    for name in "w", "inv_var", "size":
        assert not notes_of(LINE | {name: SD}, weights=name)


def test_a_listed_start_is_spelt_out():
    assert "--start b=2,m=3" in " ".join(gd.fit(LINE, "y", model="m*x+b", start=[2, 3]).notes)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"x": X, "y": [f"{y} ± 0.3" for y in Y]}, {}, "each as one number"),
        (LINE, {"model": "y ~ x"}, "with its parameters"),
        (LINE, {"model": "a*np.exp(x)"}, "exp, not np.exp"),
        (LINE, {"model": "a*x", "start": {"x": 1}}, "x is a parameter"),
        ({"x": X, "y": np.array(Y) / 20}, {"model": "logistic"}, "a row for each outcome"),
        (LINE | {"temp": SD}, {"model": "a*x+b*tmep"}, "Did you mean 'temp'"),
        ({"x": [1, None, None, 2, None, None], "y": Y}, {}, r"x \(mostly empty\)"),
    ],
)
def test_a_refusal_names_the_cause(table, options, message):
    with pytest.raises(InputError, match=message):
        table_problem(table, "y", **options)


@pytest.mark.parametrize("text", ["x\n10 mg\n2.5 mg\n", "x\n10 mg\n2,5 mg\n"])
def test_one_column_of_measures_is_not_split_at_its_spaces(tmp_path, text):
    (tmp_path / "new.csv").write_text(text)
    encoding = design(read_table({"x": ["1 mg", "2 mg"], "y": [1, 2]}), "y").encoding
    assert encoding.apply(read_table(tmp_path / "new.csv")).X.tolist() == [[10], [2.5]]
