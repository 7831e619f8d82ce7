"""From a file, a frame or plain Python rows to a `Table`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from gdlab.errors import InputError, unknown_name
from gdlab.tables.cells import fold, is_text, spell
from gdlab.tables.delimited import read_delimited
from gdlab.tables.layout import ROWS_SAMPLED, Row, find_header, name_columns
from gdlab.tables.numerals import looks_numeric
from gdlab.tables.table import Table

EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")
MOST_COLUMNS = 100_000

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Mapping | Sequence[Mapping]
Mark = str | float


def read_table(
    source: Source,
    *,
    missing: Mark | Iterable[Mark] = (),
    decimal: str | None = None,
    sep: str | None = None,
    sheet: int | str | None = None,
    header: int | None = None,
    target: str | None = None,
) -> Table:
    """Read a table as it was saved.

    `missing` lists marks that stand for no value. `decimal` is "." or ",", for numbers such as
    1,234. `sheet` is a workbook's sheet, by name or from 0. `header` is the line of the column
    names, from 1, or 0 for none; by default it is found.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"The decimal mark is '.' or ',', not {decimal!r}.")
    if header is not None and (not isinstance(header, int) or header < 0):
        raise InputError(f"The header is a line number, or 0 for none, not {header!r}.")
    if isinstance(source, str | os.PathLike):
        table = _read_file(Path(source).expanduser(), sheet or 0, header, sep)
    else:
        table = _from_frame(_as_frame(source))
    if table.frame.empty:
        raise InputError(f"The table has no rows of data{table.hint or '.'}")
    marks = missing if isinstance(missing, Iterable) and not isinstance(missing, str) else [missing]
    return replace(table, missing=tuple(map(spell, marks)), decimal=decimal)


def _as_frame(source: object) -> pd.DataFrame:
    if isinstance(source, pd.Series) and source.name is None:
        source = source.to_dict()
    if isinstance(source, Mapping) and all(map(pd.api.types.is_scalar, source.values())):
        source = [source]  # One row.
    try:
        return pd.DataFrame(source)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"A table is a file, a DataFrame, a dict of columns or a list of rows: {error}"
        ) from error


def _from_frame(frame: pd.DataFrame) -> Table:
    if isinstance(frame.columns, pd.RangeIndex):
        return _named(None, frame)
    labels = [spell(" ".join(map(str, c)) if isinstance(c, tuple) else c) for c in frame.columns]
    return _named(labels, frame)


def _named(labels: Row | None, frame: pd.DataFrame) -> Table:
    if frame.shape[1] > MOST_COLUMNS:
        raise InputError(f"The table has over {MOST_COLUMNS:,} columns.")
    names = name_columns(labels or [""] * frame.shape[1])
    unnamed = frozenset(name for name, label in zip(names, labels or (), strict=False) if not label)
    return Table(frame.set_axis(names, axis=1).reset_index(drop=True), unnamed=unnamed)


def _read_file(path: Path, sheet: int | str, header: int | None, sep: str | None) -> Table:
    suffix = path.suffix.lower()
    try:
        if not path.is_file():
            raise InputError(f"There is no file {path}.")
        if suffix in PARQUET_SUFFIXES:
            frame = pd.read_parquet(path)
            return _from_frame(
                frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
            )
        if suffix in EXCEL_SUFFIXES:
            return _read_sheet(path, sheet, header)
        labels, frame, separator = read_delimited(path, header, sep)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    return replace(_from_grid(labels, frame), separator=separator)


def _read_sheet(path: Path, sheet: int | str, header: int | None) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = book.sheet_names
            name = _sheet_name(sheets, sheet)
            cells = book.get_sheet_by_name(name, load_merged_cells=False)
            rows = cells.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(f"Cannot read {path} as a workbook: {error}") from error
    others = ", ".join(other for other in sheets if other != name)
    hint = f". This is sheet '{name}'; --sheet chooses another: {others}." if others else ""
    if not rows:
        return Table(pd.DataFrame(), hint=hint)
    labels, start = find_header([list(map(spell, row)) for row in rows[:ROWS_SAMPLED]], header)
    frame = pd.DataFrame(rows[start:], columns=range(len(rows[0])), dtype=object)
    table = _from_grid(labels, frame.mask(frame == "").infer_objects())
    return replace(table, hint=hint or table.hint)


def _sheet_name(names: list[str], sheet: int | str) -> str:
    by_key = {str(position): name for position, name in enumerate(names)}
    if isinstance(sheet, str):
        by_key |= {fold(name): name for name in names}
    if fold(sheet) not in by_key:
        raise unknown_name("sheet", str(sheet), names)
    return by_key[fold(sheet)]


def _from_grid(labels: Row | None, frame: pd.DataFrame) -> Table:
    """Name a file's cells, less its empty rows and its empty columns that have no name."""
    empty_rows = np.ones(len(frame), bool)
    for _, cells in frame.items():
        empty_rows &= _is_blank(cells)
        if not empty_rows.any():
            break
    table = _named(labels, frame[~empty_rows] if empty_rows.any() else frame)
    nameless = table.unnamed if labels else table.columns
    if padding := [name for name in nameless if _is_blank(table.frame[name]).all()]:
        table.frame = table.frame.drop(columns=padding)
    if not labels or any(map(looks_numeric, labels[:20])):
        table.hint = ". --header gives the line of the column names, or 0 for none."
    return table


def _is_blank(cells: pd.Series) -> np.ndarray:
    blank = cells.isna()
    if is_text(cells):
        blank |= cells.astype("str").str.strip() == ""
    return blank.to_numpy(bool)
