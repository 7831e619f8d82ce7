"""Files as people save them give the same numbers as clean ones, or a message with the cause."""

import subprocess
import sys
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gdlab.errors import InputError
from gdlab.tables import design, read_table


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode(encoding))
        return read_table(path, **options)

    return read


def values(table, name="x"):
    return design(table, name, []).y.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1.5,3\n2.5,5\n",
        "x,y\n1.5,3,\n2.5,5,\n",
        "x,y\n1.5,3,\n2.5,5",
        "x,y,,\r\n1.5,3,,\r\n,,,\r\n2.5,5,,\r\n,,,\r\n",
        "x,y\r1.5,3\r2.5,5\r",
        "\ufeffx,y\n\n1.5,3\n   \n2.5,5\n\n",
        "x;y\n1,5;3\n2,5;5\n",
        "x\ty\n1,5\t3,0\n2,5\t5,0\n",
        "x|y\n1.5|3\n2.5|5\n",
        "x y\n1.5 3\n2.5 5\n",
        "    x     y\n  1.5\t  3  \n  2.5     5\n",
        "x y\n1,5 3,0\n2,5 5,0\n",
        "# x y\n1.5e+00 3.0e+00\n2.5e+00 5.0e+00\n",
        '"x", "y"\n"1,5", "3"\n"2,5", "5"\n',
        "Sales, 2024\n\nx;y\n1,5;3\n2,5;5\n",
        "sep=;\nx;y\n1,5;3\n2,5;5\n",
        "Source,Lab\nUpdated,2024-01-05\n\nx,y\n1.5,3\n2.5,5\n",
        "Size,\nx,y\n1.5,3\n2.5,5\n",
        "x,y\ncm,kg\n1.5,3\n2.5,5\n",
        "x,y\n1.5,3\n2.5,5\nSource: the lab\n",
    ],
)
def test_layouts(read, text):
    table = read(text)
    assert table.columns == ["x", "y"]
    assert (values(table, "x"), values(table, "y")) == ([1.5, 2.5], [3, 5])


@pytest.mark.parametrize(
    "text", ["1.5,3\n2.5,5\n", "1,5;3,0\n2,5;5,0\n", " 1.5  3\n 2.5  5\n", "1,5 3,0\n2,5 5,0\n"]
)
def test_no_header(read, text):
    table = read(text)
    assert (values(table, "c1"), values(table, "c2")) == ([1.5, 2.5], [3, 5])


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("land,2000,2010\nPeru,1.5,2.5\nChile,3.5,4\n", ["land", "2000", "2010"]),
        ("0,1\n0.5,1.5\n2.5,3.5\n", ["0", "1"]),
        ("2000,2001\n2001,2003\n2002,2004\n", ["c1", "c2"]),
        ("1,NA\n2,3\n4,5\n", ["c1", "c2"]),
        ("1,,2\n3,,4\n", ["c1", "c3"]),
        ("Rows,2\nname,x,y\na,1,2\nb,3,4\n", ["name", "x", "y"]),
        ("day,x,day\n1,2,3\n", ["day.1", "x", "day.2"]),
        ("tags,x\na|b;c,1\nd|e;f,2\n", ["tags", "x"]),
        ("street,x\n1234 Main St,1\n5678 High St,2\n", ["street", "x"]),
        ("home town\nNew York\nSan José\n", ["home town"]),
    ],
)
def test_names(read, text, names):
    assert read(text).columns == names


def test_one_column_with_decimal_commas(read):
    assert values(read("x\n1,5\n2\n2,5\n")) == [1.5, 2, 2.5]


def test_header_option(read):
    assert read("1,2\n3,4\n", header=1).columns == ["1", "2"]
    assert values(read("a,b\n3,4\n5,6\n", header=0), "c1") == [3, 5]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
def test_encodings(read, encoding):
    table = read("año;región;monto\n2020;sur;1,5\n2021;norte;2\n", encoding)
    assert table.columns == ["año", "región", "monto"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_surprises_far_down_a_file(read, encoding):
    table = read("x,k\n" + "1,a\n" * 300_000 + "2.5,ñ\n3,a,\n", encoding)
    assert values(table)[-3:] == [1, 2.5, 3]
    assert table.frame["k"].iloc[-2] == "ñ"


def test_find_ignores_case_and_spaces(read):
    table = read(" Price ,x,X\n1,2,3\n")
    assert (table.find("price "), table.find("X"), table.has("cost")) == ("Price", "X", False)
    with pytest.raises(InputError, match="Did you mean 'Price'"):
        table.find("prise")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$11,000,000", "$385,907", "$0"], [11e6, 385907, 0]),
        (["1.234,5 €", "1.234 €", "-7 €"], [1234.5, 1234, -7]),
        (["1\u00a0234,5", "12 345", "1'234"], [1234.5, 12345, 1234]),
        (["1,23,456.5", "(1,200)", "15-", "−2", "-$5", "$-6"], [123456.5, -1200, -15, -2, -5, -6]),
        (["12%", "50,0 %", "0"], [0.12, 0.5, 0]),
        (["1.5", "2,5", "1.5D+02", "+.5", "1,5e3"], [1.5, 2.5, 150, 0.5, 1500]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["1", "sin dato", "inf", "?", "2"], [1, 2]),
    ],
)
def test_number_conventions(read, cells, expected):
    assert values(read("x;y\n" + "".join(f"{cell};1\n" for cell in cells))) == expected


@pytest.mark.parametrize("cell", ["1.2M", "12 kg", "3/4", "1,23,4", "10²", "€5"])
def test_a_number_that_cannot_be_read_is_not_dropped(cell):
    cells = {"x": ["$1", "$2", "$3", cell]}
    with pytest.raises(InputError, match=f"'x' holds '{cell}'"):
        values(read_table(cells))
    assert values(read_table(cells, missing=cell)) == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "point", "comma"),
    [('x,y\n"1,234",1\n5,2\n', 1234, 1.234), ("x;y\n1.234;1\n5;2\n", 1.234, 1234)],
)
def test_two_readings_need_the_option(read, text, point, comma):
    with pytest.raises(InputError, match=r"column 'x'.*--decimal"):
        values(read(text))
    assert values(read(text, decimal=".")) == [point, 5]
    assert values(read(text, decimal=",")) == [comma, 5]


def test_the_file_can_settle_two_readings(read):
    assert values(read("x;y\n1.234;0,5\n5;2\n")) == [1234, 5]
    assert values(read("x,y\n1.234,1\n5,2\n")) == [1.234, 5]


@pytest.mark.parametrize("mark", ["-200", -200, ["-200,0"], [-200.0, "none"]])
def test_missing_marks_match_by_value(read, mark):
    assert values(read("x;y\n-200;1\n-200,0;1\n1,5;1\n", missing=mark)) == [1.5]
    assert values(read("x,y\n-200.0,1\n1.5,1\n", missing=mark)) == [1.5]


@pytest.mark.parametrize("separator", [",", "   "])
def test_floats_are_exact(read, separator):
    x = np.random.default_rng(0).lognormal(sigma=30, size=500).tolist()
    assert values(read(f"x{separator}y\n" + "".join(f"{v!r}{separator}1\n" for v in x))) == x


def test_codes_keep_their_digits(read):
    frame = read("zip,id\n01234,12345678901234567891\n").frame
    assert frame.iloc[0].tolist() == ["01234", "12345678901234567891"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("x,y\n", "no rows"),
        ("x,y\n1,2\n1,234,5\n3,4\n", "Line 3"),
        ("x y z\n1 2 3\n4   6\n7 8 9\n", "Line 3"),
        ('x,y\n1,a\n2,"b\n3,c\n', "quote"),
        ("x,y\n" + "1,a\n" * 300 + '2,"b\n3,c\n', "quote"),
        ("\x81\x8d\x8f\x90\x9d", "not text"),
    ],
    ids=["empty", "header", "long row", "short row", "open quote", "late open quote", "binary"],
)
def test_broken_files(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text, "latin-1")


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
def test_absent_or_mislabelled_file(tmp_path, name):
    with pytest.raises(InputError, match="no file"):
        read_table(tmp_path / name)
    (tmp_path / name).write_text("x,y\n1,2\n")
    with pytest.raises(InputError, match="Cannot read"):
        read_table(tmp_path / name)


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Data")
    rows = [["Report"], [], [None, "x", 2020], [None, 1.234, 1], [None, "2,5", 2], [None, "?", 3]]
    for row in rows:
        sheet.append(row)
    book.save(path := tmp_path / "book.xlsx")
    for choice in (1, "1", "data"):
        table = read_table(path, sheet=choice)
        assert (table.columns, values(table)) == (["x", "2020"], [1.234, 2.5])
    with pytest.raises(InputError, match="--sheet chooses another: Data"):
        read_table(path, sheet=0)
    with pytest.raises(InputError, match="no sheet"):
        read_table(path, sheet=2)


def test_parquet_and_python_sources(tmp_path):
    frame = pd.DataFrame({"x": [Decimal("1.5"), None, Decimal(2)], "y": pd.array([1, 2, None])})
    frame.set_index("y").to_parquet(path := tmp_path / "a.parquet")
    for source in (path, frame, frame.to_dict("list"), frame.to_dict("records")):
        table = read_table(source)
        assert (values(table, "x"), values(table, "y")) == ([1.5, 2], [1, 2])
    assert values(read_table({"x": 3})) == [3]


def test_import_is_light():
    code = "import sys, gdlab.tables; print({'jax', 'python_calamine'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


cents = st.integers(-(10**9), 10**9).map(lambda n: n / 100)


@settings(
    derandomize=True,
    max_examples=80,
    report_multiple_bugs=False,
    phases=["generate"],
    deadline=None,
    database=None,
)
@given(
    rows=st.lists(st.tuples(cents, st.sampled_from(["sur", "león"]), cents), min_size=3),
    order=st.permutations(range(3)),
    separator=st.sampled_from([",", ";", "\t", "|", " ", "   "]),
    marks=st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), ("'", ".")]),
    currency=st.sampled_from(["", "$", "€"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.sampled_from([[], ["Informe"], ["Informe, 2024", ""]]),
    stray=st.booleans(),
)
def test_respelling_leaves_the_design_unchanged(
    tmp_path_factory, rows, order, separator, marks, currency, line_end, encoding, title, stray
):
    def write(cell):
        if isinstance(cell, float):
            cell = currency + f"{cell:,.2f}".translate({ord(","): marks[0], ord("."): marks[1]})
        return f'"{cell}"' if separator in cell else cell

    names = ["año", "región", "y"]
    lines = [separator.join(write(row[j]) for j in order) for row in [names, *rows]]
    lines[1] += separator * stray
    path = tmp_path_factory.getbasetemp() / "respelled.csv"
    path.write_bytes(line_end.join(title + lines).encode(encoding))

    clean = design(read_table(pd.DataFrame(rows, columns=names)), "y", names[:2])
    respelled = design(read_table(path), "y", names[:2])
    assert respelled.encoding.names == clean.encoding.names
    np.testing.assert_array_equal(respelled.X, clean.X)
    np.testing.assert_array_equal(respelled.y, clean.y)
