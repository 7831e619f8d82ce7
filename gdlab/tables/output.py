"""Output files: whole or not at all, never over an input, and safe to open in a spreadsheet."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from gdlab.errors import InputError
from gdlab.tables.cells import TEXT, spell

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
_FORMULA = r"(?:\s*[=+\-@＝＋－＠]|[\t\r])"
_SIGNED_NUMBER = r"\s*[-+][$€£]?[\d.,' ]*\d(?:[eE][-+]?\d+)? ?[%€]?\s*"

PathLike = str | os.PathLike[str]


def check_output(
    path: PathLike, *, inputs: Iterable[PathLike] = (), suffixes: Collection[str] | None = None
) -> None:
    """Refuse a path that could not be written, before any long work is done."""
    path = Path(path).expanduser()
    if suffixes is not None and path.suffix.lower() not in suffixes:
        raise InputError(f"Cannot write {path}: the name must end in {', '.join(suffixes)}.")
    if not os.path.isdir(path.parent):
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}.")
    if os.path.exists(path):
        if not path.is_file():
            raise InputError(f"Cannot write {path}: it is not an ordinary file.")
        sources = [Path(source).expanduser() for source in inputs]
        if any(os.path.exists(source) and path.samefile(source) for source in sources):
            raise InputError(f"Cannot write {path}: it is an input. Choose another name.")
        if not os.access(path, os.W_OK):
            raise InputError(f"Cannot write {path}: it is read-only.")
    if not os.access(path.resolve().parent, os.W_OK):
        raise InputError(f"Cannot write {path}: its folder is read-only.")


@contextmanager
def whole_file(path: PathLike, *, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Yield a temporary path to write to, which becomes `path` only if the block succeeds."""
    check_output(path, inputs=inputs)
    final = Path(path).expanduser().resolve()
    try:
        # A temporary folder, not a temporary file, so that the file gets ordinary permissions.
        with tempfile.TemporaryDirectory(prefix=".gdlab-", dir=final.parent) as folder:
            draft = Path(folder, Path(path).name)
            yield draft
            if final.exists():
                shutil.copymode(final, draft)
            draft.replace(final)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_table(frame: pd.DataFrame, path: PathLike, *, inputs: Iterable[PathLike] = ()) -> None:
    """Write CSV, TSV or Parquet, by the suffix. The index is not written."""
    check_output(path, suffixes=TABLE_SUFFIXES)
    suffix = Path(path).suffix.lower()
    names = pd.Series([str(name) for name in frame.columns], dtype=TEXT)
    with whole_file(path, inputs=inputs) as draft:
        if suffix == ".parquet":
            if names.duplicated().any():
                raise InputError(f"Two columns are called '{names[names.duplicated()].iloc[0]}'.")
            frame.set_axis(names, axis=1).apply(_of_one_type).to_parquet(draft, index=False)
        else:
            # With CRLF as the line end, a lone CR in a cell is quoted too, and starts no new row.
            frame.apply(_defused).to_csv(
                draft,
                sep="\t" if suffix == ".tsv" else ",",
                header=_defused(names).tolist(),
                index=False,
                lineterminator="\r\n",
            )


def _of_one_type(cells: pd.Series) -> pd.Series:
    """Parquet has no column that mixes words with numbers, as a spreadsheet's can."""
    mixed = cells.dtype == object and pd.api.types.infer_dtype(cells).startswith("mixed")
    return cells.map(spell, na_action="ignore") if mixed else cells


def _defused(cells: pd.Series) -> pd.Series:
    """An apostrophe makes a spreadsheet show text as it is. Negative numbers need none."""
    if cells.dtype.kind in "iufbmM":
        return cells
    text = cells.astype(TEXT)
    risky = text.str.match(_FORMULA, na=False) & ~text.str.fullmatch(_SIGNED_NUMBER, na=False)
    return text.mask(risky, "'" + text)
