"""Output files are whole, harmless in a spreadsheet, and never replace an input."""

import csv

import pandas as pd
import pytest

from gdlab.errors import InputError
from gdlab.tables import check_output, whole_file, write_table


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.TSV", "\t")])
def test_text_cannot_become_a_formula(tmp_path, name, separator):
    risky = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1"]
    safe = ["-1,5", "a=b", "a\r=1"]
    write_table(pd.DataFrame({"=h": [*risky, *safe, None], "n": -0.1}), tmp_path / name)
    with (tmp_path / name).open(newline="") as file:
        header, *rows = csv.reader(file, delimiter=separator)
    assert header == ["'=h", "n"]
    assert rows == [[cell, "-0.1"] for cell in [*("'" + cell for cell in risky), *safe, ""]]


def test_parquet_keeps_cells(tmp_path):
    write_table(pd.DataFrame({"a": ["=1", 2.5], 0: [1, 2]}), tmp_path / "a.parquet")
    written = pd.read_parquet(tmp_path / "a.parquet")
    assert written.to_dict("list") == {"a": ["=1", "2.5"], "0": [1, 2]}


def test_table_without_rows_keeps_its_header(tmp_path):
    write_table(pd.DataFrame(columns=["a", "b"]), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == "a,b\n"


def test_failure_leaves_the_old_file(tmp_path):
    (path := tmp_path / "a.png").write_text("old")
    with pytest.raises(KeyboardInterrupt), whole_file(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_new_file_is_ordinary(tmp_path):
    (ordinary := tmp_path / "b").touch()
    with whole_file(tmp_path / "a.png") as draft:
        assert draft.suffix == ".png"
        draft.write_text("new")
    assert (tmp_path / "a.png").stat().st_mode == ordinary.stat().st_mode


def test_input_is_never_replaced(tmp_path):
    (source := tmp_path / "in.csv").write_text("x\n1\n")
    (link := tmp_path / "link.csv").symlink_to(source)
    for path in (source, link):
        with pytest.raises(InputError, match="is an input"):
            write_table(pd.DataFrame({"a": [1]}), path, inputs=[source])
    assert source.read_text() == "x\n1\n"


@pytest.mark.parametrize(("name", "message"), [("no/a.csv", "no folder"), ("a.doc", "must end")])
def test_early_check(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        check_output(tmp_path / name, suffixes=[".csv"])
