"""Text files with separated cells: CSV, TSV and space-aligned columns."""

import csv
import re
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from gdlab.errors import InputError
from gdlab.tables.cells import TEXT, spell
from gdlab.tables.layout import ROWS_SAMPLED, Row, find_header
from gdlab.tables.numerals import PLAIN, TWO_READINGS, common_unit, looks_numeric, parse_numerals
from gdlab.tables.table import Table, from_grid

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
SEPARATORS = "\t;|,"
MOST_LINE_LENGTH = 1 << 23
_BLOCK = 1 << 20
_SAMPLE_LENGTH = 1 << 16  # Of wide rows, a few say enough.
_SPARE_CELLS = 2  # Room for stray separators that the sample did not show.
_WHOLE = re.compile(r"-?(?:0|[1-9]\d{0,14})")
_PLAIN = re.compile(rf"(?!0\d|\d{{16,}}$|\d+[eE]\d+$){PLAIN}", re.ASCII)  # Not codes: 007, 1E5.
# Several numbers before a tab, and not one with its thousands set apart.
_ALIGNED_NUMBERS = re.compile(r"(?!-?\d{1,3}( \d{3})+[.\t]) *([-+.\deE?NA]+ +)+[-+.\deE?NA]+ *\t")
_ONE_COLUMN_WITH_COMMAS = re.compile(r"[^,;|\t\n]+(?=[^,]*,)(?:\n-?\d+(?:,\d+)?)+\n?")
_TWO_READINGS = re.compile(TWO_READINGS)


@dataclass
class _Layout:
    encoding: str
    separator: str
    names: Row | None
    start: int  # rows above the data
    sample: list[list[str]]  # the first rows of data, as written


def read_delimited(path: Path, header: int | None, sep: str | None, as_typed: bool) -> Table:
    """With `as_typed`, a column stays text unless its numbers would be written back the same."""
    encoding = _encoding(path)
    try:
        lines = _first_lines(path, encoding)
        separator = sep or _separator(lines)
        rows = _split(lines, separator)
        names, start = find_header([[spell(cell) for cell in row] for row in rows], header)
        layout = _Layout(encoding, separator, names, start, [row for row in rows[start:] if row])
        frame = _read_regular(path, layout, as_typed) if _is_regular(lines, rows, layout) else None
        if frame is None:
            frame = _read_ragged(path, layout)
    except (UnicodeError, csv.Error, pd.errors.ParserError) as error:
        cause = str(error).split("error: ")[-1].strip()
        cause = cause.replace("EOF inside string", "a quote is never closed,")
        raise InputError(f"Cannot read {path.name}: {cause}") from error
    _check_quotes(frame, layout, path.name)
    return replace(from_grid(names, frame), separator=separator)


def _check_quotes(frame: pd.DataFrame, layout: _Layout, name: str) -> None:
    """Two stray quotes make one cell of all the rows between them."""
    mark, gaps = layout.separator, frame.shape[1] - 1
    for _, cells in frame.loc[:, frame.dtypes == TEXT].items():
        for row, cell in cells[cells.str.contains("\n|\r")].items():
            lines = cell.splitlines()
            pieces = [piece.strip() for line in lines for piece in line.split(mark)]
            is_wide = cell.count(mark) >= gaps * max(1, len(lines) - lines.count("") - 1)
            if is_wide and (mark != "," or lines[3:] or any(map(looks_numeric, pieces))):
                above = frame.iloc[:row].loc[:, frame.dtypes == TEXT]
                breaks = sum(int(text.str.count("\n").sum()) for _, text in above.items())
                raise InputError(
                    f"A quote on line {layout.start + row + breaks + 1} of {name} opens a cell "
                    f"that takes in the rows below it: {cell[:60]!r}. Remove the stray quotes."
                )


def _encoding(path: Path) -> str:
    """Judged on the first block that is not ASCII, so that a large file is never held whole."""
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(_SAMPLE_LENGTH), b"")
        block = next((block for block in blocks if not block.isascii()), b"")
        block += file.readline(MOST_LINE_LENGTH)  # So that no character is cut in two.
    block += b"\n" * (len(block) % 2)  # UTF-16 comes in pairs of bytes.
    # Tables are not prose: no threshold of "mess" should rule an encoding out.
    matches = charset_normalizer.from_bytes(block, cp_isolation=ENCODINGS, threshold=float("inf"))
    if not matches:
        raise InputError(f"{path.name} is not text in UTF-8, UTF-16 or Windows-1252.")
    return min((match.encoding for match in matches), key=ENCODINGS.index)


def _first_lines(path: Path, encoding: str) -> list[str]:
    lines: list[str] = []
    length = 0
    with path.open(encoding=encoding) as file:
        while line := file.readline(MOST_LINE_LENGTH):
            if len(line) == MOST_LINE_LENGTH:
                raise InputError(f"{path.name} has a line of over {MOST_LINE_LENGTH:,} characters.")
            lines.append(line.removeprefix("\ufeff"))
            length += len(line)
            if len(lines) == ROWS_SAMPLED or (length > _SAMPLE_LENGTH and len(lines) >= 12):
                break
    return lines


def _split(lines: list[str], separator: str) -> list[list[str]]:
    if separator == " ":  # NumPy writes "# " before the names.
        lines = [" ".join(line.split()).removeprefix("# ") + "\n" for line in lines]
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def _separator(lines: list[str]) -> str:
    """The mark that splits the names as it does the rows, or else leaves the numbers whole.

    General sniffers go by how evenly a mark splits the lines, which decimal commas do too.
    """
    lines = [re.sub(r'"[^"]*"', _masked, line[:2000]) for line in lines if line.strip()][:60]
    if _ONE_COLUMN_WITH_COMMAS.fullmatch("".join(lines)):
        return ";"
    is_one_name = bool(lines[1:]) and not set(lines[0].strip()) & set(SEPARATORS + " ")
    if is_one_name and all(common_unit(spell(line)) for line in lines[1:]):
        return ";" if "," in "".join(lines) else ","
    split = {mark: [row for row in _split(lines, mark) if row[1:]] for mark in SEPARATORS + " "}
    digits = {
        mark: sum(len(cell) for row in rows for cell in row if looks_numeric(spell(cell)))
        for mark, rows in split.items()
    }
    common = {mark for mark in SEPARATORS if 2 * len(split[mark]) > len(lines)}
    if (
        common == {","}
        and not re.search(r"\D,\S|,[^\d\s]", "".join(lines))
        and ", " not in lines[-1]
    ):
        common = set()  # They may all be decimal commas, or a title's.
    with_names = {mark for mark in common if _splits_names(lines, mark)}
    # Text is full of spaces, so they separate only where nothing else does, or numbers line up.
    if common == {"\t"} and not with_names and all(map(_ALIGNED_NUMBERS.match, lines[-5:])):
        return " "
    if not common and digits[" "] and 2 * len(split[" "]) > len(lines):
        return max(SEPARATORS + " ", key=lambda mark: (digits[mark], len(split[mark])))
    marks = with_names or {mark for mark in common if _is_clean(split[mark], common)}
    if common and not marks:
        either = " or ".join(map(repr, sorted(common)))
        raise InputError(f"The cells may be separated by {either}. Say which with --sep.")
    choices = [mark for mark in SEPARATORS if mark in marks or not marks]
    return max(choices, key=lambda mark: (digits[mark], len(split[mark])))


def _masked(quoted: re.Match[str]) -> str:
    """A quoted cell separates nothing, whatever it holds."""
    return '"' + re.sub(r"[\t;|, ]", "", quoted[0][1:-1]) + '"'


def _splits_names(lines: list[str], mark: str) -> bool:
    """Whether a line with no numbers has as many cells as the line below it."""
    pairs = pairwise(line.strip().rstrip(mark) for line in lines)
    return any(0 < a.count(mark) == b.count(mark) for a, b in pairs if not re.search(r"\b\d", a))


def _is_clean(rows: list[list[str]], marks: set[str]) -> bool:
    """Whether in most rows the other marks are only inside numbers."""
    mixed = pd.Series([cell for row in rows for cell in row if marks & set(cell)], dtype=TEXT)
    return len(marks) == 1 or 2 * int(np.isnan(parse_numerals(mixed).with_point).sum()) < len(rows)


def _is_regular(lines: list[str], rows: list[list[str]], layout: _Layout) -> bool:
    """Whether the sample has a row a line, all as wide as the names, with nothing to pad cells."""
    widths = {len(row) for row in layout.sample} | {len(layout.names or layout.sample[0])}
    padding = r"(?m)^ | $|  |\t" if layout.separator == " " else r' "'
    padded = re.search(padding, "".join(lines[layout.start :]))
    return len(widths) == 1 and len(rows) == len(lines) and bool(layout.sample) and not padded


def _read_regular(path: Path, layout: _Layout, as_typed: bool) -> pd.DataFrame | None:
    """Read quickly and exactly, or give None where later rows are unlike the sample."""
    types = {
        str(j): _type_of(cells, as_typed) for j, cells in enumerate(zip_longest(*layout.sample))
    }
    # A code such as 007 may come after the sample, so whole numbers are checked to the end.
    whole = [name for name, kind in types.items() if as_typed and kind == pa.int64()]
    types |= dict.fromkeys(whole, pa.large_string())
    for column_types in (types, dict.fromkeys(types, pa.large_string())):
        has_text = pa.large_string() in column_types.values()
        try:
            table = pyarrow.csv.read_csv(
                path,
                pyarrow.csv.ReadOptions(
                    skip_rows=layout.start,
                    column_names=list(types),
                    encoding=layout.encoding.replace("utf_8", "utf8"),
                    block_size=max(_BLOCK, 2000 * len(types)),
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.separator,
                    newlines_in_values=has_text,
                    ignore_empty_lines=False,
                ),
                pyarrow.csv.ConvertOptions(column_types=column_types, null_values=[""]),
            )
        except pa.ArrowInvalid:
            continue
        if "\n" in str(table.columns[-1][-1].as_py()):
            return None  # A quote left open may have swallowed the remaining rows.
        # Arrow's own pool would keep the memory after the table is gone.
        frame = table.to_pandas(
            memory_pool=pa.system_memory_pool(),
            split_blocks=True,
            types_mapper={pa.large_string(): TEXT}.get,
        )
        del table
        pa.default_memory_pool().release_unused()
        for name in whole:
            if frame[name].str.fullmatch(f"(?:{_WHOLE.pattern})?").all():
                frame[name] = pd.to_numeric(frame[name])
        return frame
    return None


def _type_of(sample: Row, as_typed: bool) -> pa.DataType:
    """A number type only where that loses nothing of what is written."""
    cells = [cell for cell in sample if cell]
    if cells and all(map(_WHOLE.fullmatch, cells)):
        return pa.int64()
    shows_point = any(not (_WHOLE.fullmatch(c) or _TWO_READINGS.fullmatch(c)) for c in cells)
    is_plain = shows_point and all(map(_PLAIN.fullmatch, cells))
    is_safe = is_plain and not (as_typed and any(repr(float(cell)) != cell for cell in cells))
    return pa.float64() if is_safe else pa.large_string()


def _read_ragged(path: Path, layout: _Layout) -> pd.DataFrame:
    """Read rows of any length as text, and refuse those whose cells may have shifted."""
    lengths = [len(row) for row in layout.sample]
    width = len(layout.names) if layout.names else max(lengths, key=lengths.count)
    aligned = layout.separator == " "
    # Opened here so that line ends are translated: pandas loses a row after "\r\r".
    with path.open(encoding=layout.encoding) as file:
        frame = pd.read_csv(
            file,
            sep=r"\s+" if aligned else layout.separator,
            skiprows=layout.start,
            names=range(max([width, *lengths]) + _SPARE_CELLS),
            dtype=TEXT,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    uneven = np.any([frame[j].str.strip() != "" for j in frame.columns[width:]], axis=0)
    if aligned:  # Spaces do not show which cell of a short row is the empty one.
        uneven |= (frame[width - 1] == "") & frame[min(1, width - 1)].str.contains(r"\d")
    if uneven.any():
        row = int(uneven.argmax())
        cells = layout.separator.join(frame.iloc[row]).rstrip(layout.separator)
        raise InputError(
            f"Line {layout.start + row + 1} of {path.name} does not have the table's {width} "
            f"cells: {cells[:80]!r}. Put quotes around a cell that holds the separator, "
            "or give the line of the column names with --header (0 for none)."
        )
    return frame.iloc[:, :width]
