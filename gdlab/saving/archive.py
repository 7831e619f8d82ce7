"""The file: an uncompressed ZIP of one JSON document and the `.npy` arrays that it refers to."""

import contextlib
import io
import json
import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from gdlab.errors import InputError
from gdlab.version import VERSION

FORMAT = 1
DOCUMENT = "gdlab.json"
TAG = "$"
# Types that `.npy` has no name for. Their bits are stored as unsigned integers.
NARROW_TYPES = {
    name: np.dtype(getattr(jnp, name))
    for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
}
COLUMN_TYPES = ("str", "object", "Int64", "Float64", "boolean")
# What reading raises when a file holds something other than it should.
FAULTS = (
    ArithmeticError, AttributeError, EOFError, LookupError, RuntimeError, TypeError, ValueError,
    zipfile.BadZipFile,
)  # fmt: skip

Document = dict[str, Any]


def write(result: Document, path: Path) -> None:
    writer = _Writer()
    document = {"format": FORMAT, "written_by": VERSION, "result": writer.encoded(result)}
    with path.open("wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(zipfile.ZipInfo(DOCUMENT), json.dumps(document, allow_nan=False))
            for name, array in writer.arrays.items():
                with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)
        file.flush()
        os.fsync(file.fileno())  # Or a power cut could leave an empty file under the old name.


def read(path: Path) -> Document:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with path.open("rb") as file:
            head = file.read(30 + len(DOCUMENT))
            if not zipfile.is_zipfile(file):
                if head.endswith(DOCUMENT.encode()) or b"PK\3\4".startswith(head[:4]):
                    raise InputError(f"{path} is truncated: its end is missing. Copy it again.")
                raise _foreign(path)
            with checked(path):
                archive = zipfile.ZipFile(file)
            if DOCUMENT not in archive.namelist():
                raise _foreign(path)
            return _result(_Reader(archive, path.stat().st_size), path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error


@contextlib.contextmanager
def checked(path: Path, unless: type[Exception] | tuple[()] = ()) -> Iterator[None]:
    """Whatever goes wrong inside is the file's fault."""
    try:
        yield
    except unless:
        raise
    except FAULTS as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path} is damaged: {cause[:200].rstrip('.')}.") from error


def _result(reader: _Reader, path: Path) -> Document:
    with checked(path):
        document = json.loads(reader.member(DOCUMENT))
        version = document["format"]
        if type(version) is not int or version < 1:
            raise ValueError(f"there is no format {version!r}")
    if version > FORMAT:
        raise InputError(
            f"{path} is in format {version}, from a newer gdlab. This one, {VERSION}, reads up to "
            f"format {FORMAT}: upgrade it."
        )
    with checked(path):
        return reader.decoded(document["result"])


def _foreign(path: Path) -> InputError:
    return InputError(f"{path} is not a saved result. Make one with result.save(path) or --save.")


class _Writer:
    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}

    def encoded(self, value: Any) -> Any:
        """In JSON's own types, with a tagged object for each that it lacks."""
        if isinstance(value, np.ndarray | jax.Array | complex | np.complexfloating):
            return self._array(value)
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or value is pd.NA:
            return None
        if isinstance(value, float) and not math.isfinite(value):
            return {TAG: "float", "value": repr(value)}
        if isinstance(value, int | float | str):
            return value
        if isinstance(value, list | range):
            return [self.encoded(item) for item in value]
        if isinstance(value, tuple):
            return {TAG: "tuple", "items": self.encoded(list(value))}
        if isinstance(value, Mapping):
            if all(isinstance(key, str) and key != TAG for key in value):
                return {key: self.encoded(item) for key, item in value.items()}
            return {TAG: "dict", "items": self.encoded([list(pair) for pair in value.items()])}
        if isinstance(value, pd.Series):
            return {TAG: "series", "name": self.encoded(value.name)} | self._table(value.to_frame())
        if isinstance(value, pd.DataFrame):
            return {TAG: "table"} | self._table(value)
        return "<function>" if callable(value) else str(value)

    def _array(self, value: Any) -> Document:
        name, array = f"{len(self.arrays)}.npy", np.asarray(value)
        entry = {TAG: "array", "file": name}
        if array.dtype.name in NARROW_TYPES:
            entry["dtype"], array = array.dtype.name, array.view(f"u{array.itemsize}")
        elif array.dtype.kind not in "biufc":
            if array.dtype.kind not in "OUT":
                raise InputError(f"An array of {array.dtype} cannot be saved.")
            return self.encoded(array.tolist())
        self.arrays[name] = np.asarray(array, order="C")
        return entry

    def _table(self, table: pd.DataFrame) -> Document:
        is_counted = table.index.equals(pd.RangeIndex(len(table)))
        return {
            "index": None if is_counted else self.encoded(table.index.tolist()),
            "names": self.encoded(table.columns.tolist()),
            "columns": [self._column(column) for _, column in table.items()],
        }

    def _column(self, column: pd.Series) -> Document:
        if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
            return {"values": self._array(column.to_numpy())}
        dtype = column.dtype.name if column.dtype.name in COLUMN_TYPES else "object"
        if dtype != "str":
            return {"dtype": dtype, "values": self.encoded(column.tolist())}
        codes, labels = pd.factorize(column)  # A million runs have only a few statuses.
        codes = codes.astype(np.min_scalar_type(-len(labels) - 1))
        return {"dtype": dtype, "labels": labels.tolist(), "values": self._array(codes)}


class _Reader:
    """It believes no size that the file declares, and reads no more bytes than the file has."""

    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        self.archive, self.bytes_left = archive, size

    def member(self, name: str) -> bytes:
        if name not in self.archive.NameToInfo:
            raise KeyError(name)
        entry = self.archive.getinfo(name)
        if entry.compress_type != zipfile.ZIP_STORED:
            raise ValueError(f"{name} is compressed, which gdlab never does")
        self.bytes_left -= max(entry.file_size, entry.compress_size)
        if self.bytes_left < 0:
            raise ValueError("it declares more data than it holds")
        return self.archive.read(entry)

    def decoded(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decoded(item) for item in value]
        if not isinstance(value, dict):
            return value
        parts = {key: self.decoded(item) for key, item in value.items()}
        match parts.get(TAG):
            case None:
                return parts
            case "float":
                return float(parts["value"])
            case "tuple":
                return tuple(parts["items"])
            case "dict":
                return dict(parts["items"])
            case "array":
                array = self._array(parts["file"])
                return (array.view(NARROW_TYPES[parts["dtype"]]) if "dtype" in parts else array)[()]
            case "table":
                return _table(parts)
            case "series":
                return _table(parts).iloc[:, 0].rename(parts["name"])
        raise ValueError(f"it holds a value of the unknown type {parts[TAG]!r}")

    def _array(self, name: str) -> np.ndarray:
        data = self.member(name)
        stream = io.BytesIO(data)
        np.lib.format.read_magic(stream)
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
        if dtype.kind not in "biufc" or is_fortran:
            raise ValueError(f"{name} is not a plain array of numbers")
        declared = math.prod(shape) * dtype.itemsize
        if declared != len(data) - stream.tell() or max(shape, default=0) > len(data) + 2**20:
            raise ValueError(f"{name} declares the shape {shape}, which its bytes do not fill")
        array = np.frombuffer(data, dtype, offset=stream.tell())
        return array.reshape(shape).astype(dtype.newbyteorder("="))


def _table(parts: Document) -> pd.DataFrame:
    columns = [_column(**column) for column in parts["columns"]]
    if len({len(column) for column in columns}) > 1:
        raise ValueError("a table's columns have unequal lengths")
    table = pd.DataFrame(dict(enumerate(columns))).set_axis(parts["names"], axis=1)
    return table if parts["index"] is None else table.set_axis(parts["index"])


def _column(values: Any, dtype: str | None = None, labels: list[str] | None = None) -> pd.Series:
    if dtype not in (None, *COLUMN_TYPES):
        raise ValueError(f"a column has the unknown type {dtype!r}")
    if labels is not None:
        values = np.array([*labels, None], object)[values]
    return pd.Series(values, dtype=dtype)
