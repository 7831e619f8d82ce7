"""Which rows and columns reach the model, and how new rows are encoded."""

import json

import numpy as np
import pandas as pd
import pytest

from gdlab.errors import InputError
from gdlab.tables import Dropped, design, read_table

Y = [3.0, 1.0, 4.0, 1.5, 5.0, 9.0, 2.0]


def design_of(features=None, classes=False, **columns):
    return design(read_table({"y": Y} | columns), "y", features, classes=classes)


def test_reference_tables(reference_data):
    cases = json.loads((reference_data / "expected.json").read_text(encoding="utf-8"))
    assert cases
    for case in cases:
        table = read_table(reference_data / case["file"], missing=case.get("missing", ()))
        found = design(table, case["target"], case["features"])
        weights = np.linalg.lstsq(np.c_[np.ones(found.rows_used), found.X], found.y)[0]
        expected = [case["coefficients"][name] for name in ["intercept", *found.encoding.names]]
        assert found.rows_used == case["rows_used"], case["file"]
        np.testing.assert_allclose(weights, expected, rtol=1e-8, err_msg=case["file"])


def test_default_features():
    found = design_of(
        month=range(1, 8),
        paid=[1, 0, 0, 1, 1, 0, 1],
        customer_id=range(7),
        PassengerId=range(7),
        day=[f"{d}/01/2025" for d in range(1, 8)],
        stamp=pd.date_range("2025-01-01", periods=7),
        date=range(45000, 45007),
        note=list("abcdefg"),
        tenth=[0.1] * 6 + [None],
        rare=[1, 2] + [None] * 5,
        **{"": range(7)},
    )
    assert (found.encoding.features, found.rows_used) == (["month", "paid"], 7)
    assert found.left_out == {
        **dict.fromkeys(["customer_id", "PassengerId", "c12"], "identifier"),
        **dict.fromkeys(["day", "stamp", "date"], "dates"),
        "note": "free text",
        "tenth": "constant",
        "rare": "mostly empty",
    }


def test_listed_features():
    found = design_of(["ID", "tenth"], id=range(7), tenth=[0.1] * 7)
    assert (found.encoding.names, found.left_out) == (["id"], {"tenth": "constant"})
    assert design_of("id", id=range(7)).encoding.names == ["id"]


def test_column_that_is_constant_in_the_rows_used():
    found = design_of(x=[1, 2, 3, 4, 5, 6, None], flag=[0] * 6 + [1])
    assert found.left_out == {"flag": "constant"}


def test_one_hot():
    found = design_of(shop=["web", " Web ", "App", "None", "web", "NA", "App"])
    assert found.encoding.names == ["shop[None]", "shop[web]"]
    assert found.X.tolist() == [[0, 1], [0, 1], [0, 0], [1, 0], [0, 1], [0, 0]]


def test_dropped_rows_are_counted_by_column():
    found = design_of(a=["1", "?", "3", "sin dato", "?", "6", "7"], b=[1, 2, None, 4, 5, 6, 8])
    assert (found.rows_read, found.rows_used) == (7, 3)
    assert found.dropped == {"a": Dropped(3, ["?", "sin dato"]), "b": Dropped(1, ["(empty)"])}


def test_design_shares_no_memory_with_the_source():
    frame = pd.DataFrame({"x": Y[::-1], "y": Y})
    found = design(read_table(frame), "y")
    found.X[:] = found.y[:] = 0
    assert frame.to_dict("list") == {"x": Y[::-1], "y": Y}


@pytest.mark.parametrize(
    ("y", "classes", "labels", "indices"),
    [
        (["yes", "no", "Yes", "yes"], None, ["no", "yes"], [1, 0, 1, 1]),
        ([True, False, True], None, ["False", "True"], [1, 0, 1]),
        (["10", "2", "10.0", "?"], True, [2, 10], [1, 0, 1]),
        ([10, 2], None, None, [10, 2]),
    ],
)
def test_classes(y, classes, labels, indices):
    found = design_of(y=y, classes=classes)
    assert (found.encoding.classes, found.y.tolist()) == (labels, indices)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": ["x", "Y"], "x": Y}, "cannot also be a feature"),
        ({"y": ["a", "b"]}, "logistic"),
        ({"y": [None, None]}, "no values"),
        ({"features": "day", "day": ["2025-01-01"] * 7}, "dates"),
        ({"features": "x", "x": [None] * 7}, "'x' has no value"),
        ({"y": range(2000), "classes": True}, "limit"),
        ({"y": Y[:4], "a": [1, 2, None, None], "b": [None, None, 1, 2]}, "No row"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(InputError, match=message):
        design_of(**arguments)


@pytest.mark.parametrize(
    ("labels", "x", "kept"),
    [
        (["a", "b", "c", "TOTAL"], [1, 2, 4, 7], [1, 2, 4]),
        (["a", "b", "c", "Total", "Average"], [1, 2, 6, 9, 3], [1, 2, 6]),
        (["a", "b", "Total A", "c", "d", "Total B", "Total"], [1, 2, 3, 4, 5, 9, 12], [1, 2, 4, 5]),
        (["a", "b", "c", None], [1, 2, 4, 7], [1, 2, 4]),
        (["a", "b", "c", "d"], [1, 2, 4, 7], [1, 2, 4, 7]),
        (["partial", "total", "partial", "total"], [1, 5, 2, 8], [1, 5, 2, 8]),
        (["good", "poor", "good", "average"], [9, 1, 8, 4], [9, 1, 8, 4]),
    ],
)
def test_totals_are_not_data(labels, x, kept):
    found = design_of("x", label=labels, x=x, y=[2 * value for value in x])
    assert found.X[:, 0].tolist() == kept
    assert sum(dropped.count for dropped in found.dropped.values()) == len(x) - len(kept)


def test_apply_keeps_order_and_names_problems():
    encoding = design_of(x=range(7), shop=list("abababa")).encoding
    new = encoding.apply(read_table({" SHOP": ["B", "c", "a", "a"], "X": [1, 2, None, "4"]}))
    np.testing.assert_array_equal(new.X, [[1, 1], [np.nan] * 2, [np.nan] * 2, [4, 0]])
    assert new.problems == {1: "shop: 'c' was not seen in training", 2: "x is missing"}
    with pytest.raises(InputError, match="no column 'shop'"):
        encoding.apply(read_table({"x": [1]}))


@pytest.mark.parametrize(("seen", "expected"), [("2,5", 1.234), ("1,000,000", 1234)])
def test_apply_remembers_the_decimal_mark(seen, expected):
    encoding = design_of(y=[1, 2], x=["1", seen]).encoding
    assert encoding.apply(read_table({"x": "1,234"})).X.tolist() == [[expected]]


def test_apply_remembers_percentages():
    encoding = design_of(y=[1, 2], x=["10%", "20%"]).encoding
    assert encoding.apply(read_table({"x": ["50%", 0.25]})).X.tolist() == [[0.5], [0.25]]
    with pytest.raises(InputError, match="percentages"):
        encoding.apply(read_table({"x": 15}))


@pytest.mark.parametrize(("shift", "scale"), [(1e15, 1), (0, 1e-300), (0, 1e300), (1, 2**-52)])
def test_any_shift_or_scale_is_kept_exactly(tmp_path, shift, scale):
    x = shift + scale * np.arange(7.0)
    pd.DataFrame({"x": x, "y": Y}).to_csv(tmp_path / "a.csv", index=False)
    assert design(read_table(tmp_path / "a.csv"), "y").X[:, 0].tolist() == x.tolist()
