"""Separators, quotes, workbooks, packed files and other libraries' tables."""

import os
from compression import bz2, gzip, lzma, zstd
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from gdlab.errors import InputError
from gdlab.tables import design, read_table

FIXTURES = Path(__file__).parent / "fixtures" / "tables"
COLUMNS = {"x": [1, 2], "y": [3.5, 5.5]}
TEXT = b"x,y\n1,3.5\n2,5.5\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (path := tmp_path / "table.csv").write_bytes(text.encode())
        return read_table(path, **options)

    return read


def workbook(folder, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book, folder / "book.xlsx"


def test_stray_quotes_are_refused_by_line(read):
    with pytest.raises(InputError, match="line 12 of"):
        read_table(FIXTURES / "ditto-marks.csv")
    rows = [f"{k}\tpipe\t{k % 7}\n" for k in range(400)]
    for last in (301, 350):
        stray = [*rows[:300], '300\t"big\t1\n', *rows[301:last], '9\t5"\t2\n', *rows[last:]]
        with pytest.raises(InputError, match="line 302 of"):
            read("x\tpart\ty\n" + "".join(stray))


def test_a_cell_may_have_several_lines(read):
    table = read('x,note,y\n1,"Dear Ann,\nyes, thanks",2\n3,5" nail,4\n')
    assert table.frame.note.tolist() == ["Dear Ann,\nyes, thanks", '5" nail']


def test_aligned_numbers_then_a_tab(read):
    table = read('18.0   8   307.0  1\t"chevy malibu"\n15.0   6   ?      2\t"buick, 320"\n' * 3)
    assert table.frame.iloc[1].tolist() == ["15.0", "6", "?", "2", "buick, 320"]
    assert len(read('1 20 3\t"a b"\n' * 3).columns) == 4
    for cell in ("1 234 567", "05.01.2024 12:30"):
        assert read(f"{cell}\t5\n" * 3).frame.c1.tolist() == [cell] * 3


@pytest.mark.parametrize("cell", ["1201|3402|5603", '"12;34;56"', "12;34;56", '"1\t2\t3"'])
def test_lists_in_cells_do_not_choose_the_separator(read, cell):
    assert read("x,codes,y\n" + f"1,{cell},2.5\n" * 5).columns == ["x", "codes", "y"]


def test_a_doubtful_separator_is_a_question(read):
    text = "a,1201|3402|5603,b\n" * 5
    for doubtful in (text, "1.5,1201|3402|5603,2.5\n" * 5):
        with pytest.raises(InputError, match="--sep"):
            read(doubtful)
    assert read(text, sep=",", header=0).frame.iloc[0].tolist() == ["a", "1201|3402|5603", "b"]
    assert read("x\ty\n1\t2\n", sep="tab").columns == ["x", "y"]
    with pytest.raises(InputError, match="one character"):
        read(text, sep="||")


def test_the_visible_sheet_with_the_target_is_read(tmp_path):
    book, path = workbook(
        tmp_path,
        Old=[["x", "y"], [9, 9]],
        Notes=[["About"], ["y"], ["is the yield"]],
        Prices=[["item", "price"], ["a", 1]],
        Data=[["x", "y"], [1, 3.5], [2, 5.5]],
    )
    book["Old"].sheet_state = "hidden"
    book.save(path)
    table = read_table(path, target="y")
    assert table.frame.to_dict("list") == COLUMNS
    assert design(table, "y").notes[0].startswith("Read sheet 'Data'")
    assert read_table(path).columns == ["item", "price"]
    assert read_table(path, sheet=0, target="y").frame.y.tolist() == [9]


def test_merged_cells_are_filled(tmp_path):
    rows = [[group if k == 0 else None, k, k * k] for group in "ab" for k in range(4)]
    book, path = workbook(tmp_path, Data=[["Trial"], ["group", "x", "y"], *rows])
    for cells in ("A1:C1", "A3:A6", "A7:A10"):
        book["Data"].merge_cells(cells)
    book.save(path)
    found = design(read_table(path), "y")
    assert (found.encoding.names, found.X[:, 0].tolist()) == (["group[b]", "x"], [0] * 4 + [1] * 4)
    assert "merged" in found.notes[0]


def test_a_stray_cell_far_away_is_refused():
    with pytest.raises(InputError, match="row 1,048,576 and column 78"):
        read_table(FIXTURES / "stray-cell.xlsx")


def test_a_format_far_away_does_no_harm(tmp_path):
    book, path = workbook(tmp_path, Data=[["x", "y"], [1, 3.5], [2, 5.5]])
    book["Data"]["BZ1048576"].number_format = "0.00"
    book.save(path)
    assert read_table(path).frame.to_dict("list") == COLUMNS


@pytest.mark.parametrize(
    ("suffix", "packer"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstd)]
)
def test_packed_files(tmp_path, suffix, packer):
    (path := tmp_path / f"a.csv.{suffix}").write_bytes(packer.compress(TEXT))
    assert read_table(path).frame.to_dict("list") == COLUMNS
    path.write_bytes(packer.compress(TEXT)[:-9])
    with pytest.raises(InputError, match="Cannot read"):
        read_table(path)


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="pipes have no paths here")
def test_a_pipe():
    reader, writer = os.pipe()
    os.write(writer, TEXT)
    os.close(writer)
    with open(reader):
        assert read_table(f"/dev/fd/{reader}").frame.to_dict("list") == COLUMNS


def test_a_parquet_folder(tmp_path):
    for k in range(2):
        pd.DataFrame(COLUMNS).iloc[[k]].to_parquet(tmp_path / f"part-{k}.parquet", index=False)
    assert read_table(tmp_path).frame.to_dict("list") == COLUMNS


def test_tables_of_other_libraries():
    class Frame:
        """What Polars and DuckDB offer."""

        def __arrow_c_stream__(self, requested_schema=None):
            return pa.table(COLUMNS).__arrow_c_stream__(requested_schema)

    for source in (pa.table(COLUMNS), Frame()):
        assert read_table(source).frame.to_dict("list") == COLUMNS


def test_full_width_digits(read):
    assert design(read("x,y\n1,１２．５\n2,－３\n3,4\n"), "y").y.tolist() == [12.5, -3, 4]


def test_names_match_however_their_words_are_joined(read):
    table = read("Body Mass G,Bill (mm),CD4+,CD4-\n1,2,3,4\n")
    found = [table.find(name) for name in ("body_mass_g", "bill_mm", "cd4-")]
    assert found == ["Body Mass G", "Bill (mm)", "CD4-"]


@pytest.mark.parametrize("empty", ["", ",,"])
def test_new_rows_keep_their_places_and_spellings(read, empty):
    encoding = design(read_table(COLUMNS), "y").encoding
    table = read(f"id,x,price\n1E5,1,1.50\n{empty}\n2E3,2,2.25\n\n")
    assert table.frame.to_csv(index=False).split() == [
        "id,x,price",
        "1E5,1,1.50",
        ",,",
        "2E3,2,2.25",
    ]
    assert encoding.apply(table).problems == {1: "x is missing"}
    assert (design(table, "x", []).rows_read, design(table, "x", []).dropped) == (2, {})


def test_a_code_far_down_keeps_its_zeros(read):
    frame = read("zip,x\n" + "90210,1\n" * 300 + "01234,2\n").frame
    assert frame.iloc[-1].tolist() == ["01234", 2]
