"""From a file, a frame or plain Python rows to a `Table`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from gdlab.errors import InputError, unknown_name
from gdlab.tables.cells import fold, is_text, spell
from gdlab.tables.delimited import read_delimited
from gdlab.tables.layout import ROWS_SAMPLED, Row, find_header, name_columns
from gdlab.tables.table import Table

EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")
MOST_COLUMNS = 100_000

Source = str | os.PathLike[str] | pd.DataFrame | Mapping | Sequence[Mapping]
Mark = str | float


def read_table(
    source: Source,
    *,
    missing: Mark | Iterable[Mark] = (),
    decimal: str | None = None,
    sheet: int | str = 0,
    header: int | None = None,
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
    separator = None
    if isinstance(source, str | os.PathLike):
        labels, frame, separator = _read_file(Path(source).expanduser(), sheet, header)
    else:
        frame = _as_frame(source)
        labels = _labels(frame)
    if frame.empty:
        raise InputError("The table has no rows of data.")
    if frame.shape[1] > MOST_COLUMNS:
        raise InputError(f"The table has over {MOST_COLUMNS:,} columns.")

    names = name_columns(labels or [""] * frame.shape[1])
    unnamed = frozenset(name for name, label in zip(names, labels or (), strict=False) if not label)
    marks = missing if isinstance(missing, Iterable) and not isinstance(missing, str) else [missing]
    frame = frame.set_axis(names, axis=1).reset_index(drop=True)
    return Table(frame, tuple(map(spell, marks)), decimal, separator, unnamed)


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


def _labels(frame: pd.DataFrame) -> Row | None:
    if isinstance(frame.columns, pd.RangeIndex):
        return None
    return [spell(" ".join(map(str, c)) if isinstance(c, tuple) else c) for c in frame.columns]


def _read_file(
    path: Path, sheet: int | str, header: int | None
) -> tuple[Row | None, pd.DataFrame, str | None]:
    suffix, separator = path.suffix.lower(), None
    try:
        if not path.is_file():
            raise InputError(
                f"{path} is not a file." if path.exists() else f"There is no file {path}."
            )
        if suffix in PARQUET_SUFFIXES:
            frame = pd.read_parquet(path)
            frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
            return _labels(frame), frame, None
        if suffix in EXCEL_SUFFIXES:
            labels, frame = _read_sheet(path, sheet, header)
        else:
            labels, frame, separator = read_delimited(path, header)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    return *_without_padding(labels, frame), separator


def _read_sheet(
    path: Path, sheet: int | str, header: int | None
) -> tuple[Row | None, pd.DataFrame]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            name = _sheet_name(book.sheet_names, sheet)
            rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(f"Cannot read {path} as a workbook: {error}") from error
    if not rows:
        raise InputError(f"Sheet '{name}' of {path.name} is empty; choose another with --sheet.")
    labels, start = find_header([list(map(spell, row)) for row in rows[:ROWS_SAMPLED]], header)
    frame = pd.DataFrame(rows[start:], columns=range(len(rows[0])), dtype=object)
    return labels, frame.mask(frame == "").infer_objects()


def _sheet_name(names: list[str], sheet: int | str) -> str:
    by_key = {str(position): name for position, name in enumerate(names)}
    if isinstance(sheet, str):
        by_key |= {fold(name): name for name in names}
    if fold(sheet) not in by_key:
        raise unknown_name("sheet", str(sheet), names)
    return by_key[fold(sheet)]


def _without_padding(labels: Row | None, frame: pd.DataFrame) -> tuple[Row | None, pd.DataFrame]:
    """Remove empty rows, and empty columns that have no name."""
    empty_rows = np.ones(len(frame), bool)
    for _, cells in frame.items():
        empty_rows &= _is_blank(cells)
        if not empty_rows.any():
            break
    if empty_rows.any():
        frame = frame[~empty_rows]
    kept = [
        j
        for j in range(frame.shape[1])
        if (labels and labels[j]) or not _is_blank(frame.iloc[:, j]).all()
    ]
    if len(kept) < frame.shape[1]:
        frame = frame.iloc[:, kept]
    return labels and [labels[j] for j in kept], frame


def _is_blank(cells: pd.Series) -> np.ndarray:
    blank = cells.isna()
    if is_text(cells):
        blank |= cells.astype("str").str.strip() == ""
    return blank.to_numpy(bool)
