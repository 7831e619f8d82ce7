"""From a file, a frame or plain Python rows to a `Table`."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from compression import bz2, gzip, lzma, zlib, zstd
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa

from gdlab.errors import InputError
from gdlab.tables.cells import spell
from gdlab.tables.delimited import read_delimited
from gdlab.tables.table import Table, named
lazy from gdlab.tables.workbooks import read_workbook

EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")
UNPACKERS: dict[str, Callable] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}
READING_ERRORS = OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, pa.ArrowException
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}

type Source = str | os.PathLike[str] | pd.DataFrame | Mapping | Sequence[Mapping]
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
    1,234. `sep` separates a text file's cells. `sheet` is a workbook's sheet, by name or from 0.
    `header` is the line of the column names, from 1, or 0 for none. `target` says that the table
    is to be fitted: it chooses the sheet, and numbers need not keep their spelling.
    """
    sep = SEPARATOR_NAMES.get(str(sep), sep)
    if sep is not None and not (isinstance(sep, str) and len(sep) == 1 and sep not in '"\r\n'):
        raise InputError(f"The separator is one character, 'tab' or 'space', not {sep!r}.")
    if decimal not in (None, ".", ","):
        raise InputError(f"The decimal mark is '.' or ',', not {decimal!r}.")
    if header is not None and (not isinstance(header, int) or header < 0):
        raise InputError(f"The header is a line number, or 0 for none, not {header!r}.")
    if isinstance(source, str | os.PathLike):
        try:
            table = _read_file(Path(source).expanduser(), sep, sheet, header, target)
        except READING_ERRORS as error:
            raise InputError(f"Cannot read {source}: {error}") from error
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
        if hasattr(source, "__arrow_c_stream__") and not isinstance(
            source, pd.DataFrame | pd.Series
        ):
            return pa.table(source).to_pandas()
        return pd.DataFrame(dict(source) if isinstance(source, Mapping) else source)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"A table is a file, a DataFrame, a dict of columns or a list of rows: {error}"
        ) from error


def _from_frame(frame: pd.DataFrame) -> Table:
    if isinstance(frame.columns, pd.RangeIndex):
        return named(None, frame)
    labels = [spell(" ".join(map(str, c)) if isinstance(c, tuple) else c) for c in frame.columns]
    return named(labels, frame)


def _read_file(
    path: Path, sep: str | None, sheet: int | str | None, header: int | None, target: str | None
) -> Table:
    suffix = path.suffix.lower()
    if not path.exists():
        raise InputError(f"There is no file {path}.")
    if suffix in PARQUET_SUFFIXES or path.is_dir():
        frame = pd.read_parquet(path)
        return _from_frame(
            frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
        )
    if suffix in EXCEL_SUFFIXES:
        return read_workbook(path, sheet, header, target)
    if suffix not in UNPACKERS and path.is_file():
        return read_delimited(path, header, sep, as_typed=target is None)
    if not (path.is_file() or path.is_fifo()):
        raise InputError(f"Cannot read {path}: it is neither a file nor a pipe.")
    with tempfile.TemporaryDirectory() as folder:  # Reading takes several passes.
        copy = Path(folder, path.stem if suffix in UNPACKERS else path.name)
        with UNPACKERS.get(suffix, open)(path, "rb") as stream, copy.open("wb") as file:
            shutil.copyfileobj(stream, file)
        return _read_file(copy, sep, sheet, header, target)
