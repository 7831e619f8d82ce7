"""No value is changed, merged or dropped on a guess in silence."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gdlab.errors import InputError
from gdlab.tables import design, read_table

FIXTURES = Path(__file__).parent / "fixtures" / "tables"


def design_of(options=None, **columns):
    count = len(next(iter(columns.values())))
    y = np.random.default_rng(0).normal(size=count)
    return design(read_table({"y": y} | columns), "y", **options or {})


def levels(found):
    return found.encoding.terms[0].levels


def test_codes_that_differ_in_case_stay_apart():
    found = design(read_table(FIXTURES / "genotypes.csv"), "y")
    assert levels(found) == ["AA", "Aa", "aa", "BB"]
    assert found.notes == ["In 'g', kept apart: AA / Aa / aa."]
    new = found.encoding.apply(read_table({"g": ["aa", "Aa", "bb"]}))
    assert (new.X[:2].tolist(), list(new.problems)) == ([[0, 1, 0], [1, 0, 0]], [2])


@pytest.mark.parametrize("codes", [["mM", "MM"], ["M", "m"], ["AABBCC", "AaBbCc", "aabbcc"]])
def test_other_codes_stay_apart(codes):
    assert sorted(levels(design_of(g=codes * 4))) == sorted(codes)


def test_every_merge_is_listed():
    found = design_of(shop=["web", "web", "WEB", "web ", "app", "app"] * 2)
    assert levels(found) == ["app", "web"]
    assert found.notes == ["In 'shop', read 'WEB' as 'web', 'web ' as 'web'."]


def test_declared_categories_are_taken_as_they_are():
    cells = ["web", "Web", "n/a", "web", "web"] * 4
    assert levels(design_of(g=pd.Categorical(cells))) == ["n/a", "Web", "web"]
    assert levels(design_of({"categorical": "id"}, id=cells)) == ["n/a", "Web", "web"]


def test_declared_codes():
    found = design_of({"categorical": ["k"]}, k=["10", "2", "2.5", "NA"] * 3)
    assert (levels(found), found.rows_used) == (["2", "2.5", "10"], 9)
    assert found.encoding.apply(read_table({"k": ["2.50", 10.0]})).X.tolist() == [[1, 0], [0, 1]]
    assert design_of({"categorical": "y", "classes": None}, y=[3, 1, 3]).encoding.classes == [1, 3]


def test_weights_and_excluded_columns():
    options = {"weights": "W", "exclude": "b"}
    found = design_of(options, a=[1, 5, 2, 9], b=[1, None, 0, 1], w=[1, 2, None, 0.5])
    assert (found.encoding.names, found.weights.tolist()) == (["a"], [1, 2, 0.5])
    assert (found.left_out, found.dropped["w"].count) == ({"b": "excluded"}, 1)
    assert design_of(a=[1, 5, 2]).weights is None
    with pytest.raises(InputError, match="Weights are numbers"):
        design_of({"weights": "w"}, w=list("abab"))


@pytest.mark.parametrize("word", ["4+", "Studio", "<0.5"])
def test_many_words_among_numbers_are_a_question(word):
    cells = ["1", "2", "3", "2", word] * 10
    with pytest.raises(InputError, match=r"10 of 50 rows.*--missing.*--categorical"):
        design_of(x=cells)
    assert design_of({"categorical": "x"}, x=cells).rows_used == 50
    assert design(read_table({"y": cells}, missing=word), "y").rows_used == 40


def test_one_bound_among_numbers_is_a_question():
    with pytest.raises(InputError, match="holds '<5'"):
        design_of(x=[*range(5, 50), "<5"])


def test_a_dash_in_accounts_is_zero():
    found = design_of(x=["$ 5.50", " $ -   ", "$ 7.25", "$ 1,200.00", "$ 3.00"])
    assert found.X[:, 0].tolist() == [5.5, 0, 7.25, 1200, 3]
    assert found.notes == ["In 'x', '$ -' is 0, as in accounts."]


def test_a_word_among_numbered_classes_is_a_class():
    found = design_of({"classes": True}, y=["1", "2", "3", "1", "other"] * 4)
    assert (found.encoding.classes, found.rows_used) == (["1", "2", "3", "other"], 20)


@pytest.mark.parametrize(
    ("cells", "mark"),
    [
        (["EMEA", "APAC", "LATAM", "EMEA", "NA"] * 10, "NA"),
        (["EU", "SA"] * 20 + ["NA"], "NA"),
        (["+", "-"] * 10, "-"),
        (["+"] * 30 + ["-"], "-"),
    ],
)
def test_a_mark_for_no_value_may_be_a_category(cells, mark):
    found = design_of(g=cells)
    assert (found.rows_used, mark in levels(found)) == (len(cells), True)
    assert f"'{mark}' is a category" in found.notes[0]
    assert not found.encoding.apply(read_table({"g": mark})).problems


def test_a_rare_mark_is_no_value():
    assert design_of(g=["male", "female"] * 20 + ["NA"] * 2).dropped["g"].count == 2


@pytest.mark.parametrize("unit", [" mm", "kg", " °C", " mg/dL", " m²", " m2", " years"])
def test_numbers_with_one_unit(unit):
    found = design_of(x=[f"{value}{unit}" for value in (37.6, -35.7, 2, 22)])
    assert found.X[:, 0].tolist() == [37.6, -35.7, 2, 22]
    assert found.notes == [f"In 'x', the numbers are in {unit.strip()}."]
    new = found.encoding.apply(read_table({"x": [f"5{unit}", "6", "7 cm"]}))
    assert (new.X[:2, 0].tolist(), list(new.problems)) == ([5, 6], [2])


def test_another_unit_is_not_read():
    for odd in ("4 cm", "4"):
        with pytest.raises(InputError, match=f"holds '{odd}'"):
            design_of(x=["31 mm", "32 mm", odd, "35 mm", "38 mm"])
    assert levels(design_of(x=["1st", "1st", "2nd", "3rd"] * 3)) == ["1st", "2nd", "3rd"]
    dollars, plain = design_of(x=["$1", "$5"]).encoding, design_of(x=[1, 5]).encoding
    assert list(dollars.apply(read_table({"x": ["€5", "$5"]})).problems) == [0]
    assert list(plain.apply(read_table({"x": ["5k", "$5"]})).problems) == [0]


def test_features_that_look_like_something_else():
    rng = np.random.default_rng(0)
    found = design_of(
        market=[f"Market {k}" for k in rng.integers(10, 15, 500)],
        NO=rng.permutation(2000)[:500],
        NO2=rng.normal(size=500),
        index=rng.uniform(size=500),
        state=[f"state {k % 51}" for k in range(500)],
        nr=range(500),
        month=["March 2024", "Sept 2024"] * 250,
    )
    assert found.left_out == {"nr": "identifier", "month": "dates"}


@pytest.mark.parametrize("name", ["total-on-top.csv", "total-and-a-shop.csv"])
def test_a_total_anywhere(name):
    found = design(read_table(FIXTURES / name), "y")
    assert (found.rows_used, found.dropped["(totals)"].examples) == (30, ["Total"])


def shops(seed, count=30):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(10, 100, count), rng.normal(50, 20, count).round(1)
    return pd.DataFrame({"x": x, "y": y}, [f"shop {k}" for k in range(count)])


def fitted(*parts):
    return design(read_table(pd.concat(parts).reset_index(names="shop")), "y")


@pytest.mark.parametrize("on_top", [False, True])
@pytest.mark.parametrize(
    "kinds",
    [["sum"], ["mean"], ["std", "min", "max"], ["sum", "count", "mean", "median", "sem", "max"]],
)
def test_summaries_are_known_whatever_their_labels(kinds, on_top):
    data = shops(0)
    summary = data.agg(kinds).round(2).rename(lambda kind: kind[::-1] + "ö")
    found = fitted(summary, data) if on_top else fitted(data, summary)
    assert (found.y.tolist(), found.dropped["(totals)"].count) == (data.y.tolist(), len(kinds))


def test_summaries_at_both_ends():
    data = shops(1)
    top, foot = data.agg(["sum"]).rename({"sum": "Total"}), data.agg(["min", "max"])
    assert fitted(top, data, foot).y.tolist() == data.y.tolist()


@pytest.mark.parametrize("step", [1, -1])
def test_subtotals_are_known_whatever_their_labels(step):
    groups = [shops(seed, count) for seed, count in enumerate([4, 1, 7])]
    parts = [part for group in groups for part in (group, group.agg(["sum"]).set_axis(["Yht."]))]
    found = fitted(*[*parts, pd.concat(groups).agg(["sum"]).set_axis(["Kaikki"])][::step])
    assert (found.rows_used, found.dropped["(totals)"].count) == (12, 4)


def test_rows_of_data_are_kept():
    for seed in range(60):
        data = shops(seed, 5 + seed).rename({f"shop {4 + seed}": "Sun Media"})
        data.loc["Sun Media", "x"] = round(data.x.iloc[:-1].mean())
        assert not fitted(data).dropped, seed


@pytest.mark.parametrize(
    "x", [[1, 2, 3] * 8, [0, 5, 10, 15, 30], [1, 1, 2, 4, 8, 16, 32], [1, 5, 9, 20, 31, 31]]
)
def test_designed_series_are_kept(x):
    assert design_of(x=x, y=[3 * value for value in x]).rows_used == len(x)


def test_small_signed_numbers_are_not_subtotals():
    for seed in range(100):
        columns = np.random.default_rng(seed).integers(-3, 4, (5, 30))
        assert not design_of(**dict(zip("abcdy", columns, strict=True))).dropped, seed


def test_serial_days_are_dates_and_counted_days_are_not():
    assert design_of(day=range(45000, 45009)).left_out == {"day": "dates"}
    assert design_of(day=range(9)).left_out == {}
