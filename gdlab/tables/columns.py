"""What a column is (numbers, categories or dates), and whether it can serve as a feature."""

import functools
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gdlab.tables.cells import fold
from gdlab.tables.numerals import parse_numerals
from gdlab.tables.table import Table

MOST_CATEGORIES_BY_DEFAULT = 50
_CELLS_SAMPLED = 2000

_IDENTIFIER = re.compile(
    r"(?i:unnamed: ?\d+|index|idx|[ií]ndice|row(?:[ _.]?(?:id|names?|number|num|no))?|fila"
    r"|#|no\.?|n[º°]|nr\.?|(?:serial|s|sl|sr)\.?[ _]?(?:no\.?|number)|identifier|identificador"
    r"|(?:.*[\W_])?(?:id|uuid|guid)|id[\W_].*"
    r"|(?:user|customer|client|order|product|item|movie|passenger|patient)id)|.*[a-z](?:Id|ID)"
)
_MONTH = r"(?:jan|ene|feb|mar|apr|abr|may|jun|jul|aug|ago|sep|oct|nov|dec|dic)[a-z]*\.?"
_DATE = re.compile(
    r"(?:\d{1,4}([-/.])\d\d?\1\d{1,4}|\d{4}[-/]\d\d?|\d\d?/\d{4}|\d\d?:\d\d(?::[\d.]+)?"
    rf"|(?:\w+,? )?(?:\d\d?(?: de |[- /]))?{_MONTH}(?: de |[- /])(?:\d\d?,? )?\d{{2,4}})(?:[ t].*)?"
)
_DATE_NUMBER = re.compile(r"(?:19|20)\d{6}|[2-5]\d{4}(?:\.\d+)?")  # 20250131, or a day's serial
_DATE_NAME = re.compile(r"(?i)(?:.*[\W_])?(?:date|fecha|datum)(?:[\W_].*)?")


@dataclass
class Column:
    """A column's meaning: floats with NaN, or codes into `labels` with -1, for no value."""

    name: str
    values: np.ndarray
    labels: list | None = None
    decimal: str | None = None
    percent: bool = False

    @functools.cached_property
    def present(self) -> np.ndarray:
        return ~np.isnan(self.values) if self.labels is None else self.values >= 0

    def is_constant(self, rows: np.ndarray) -> bool:
        """Compared exactly: the computed deviation of equal numbers is not always 0."""
        rows = rows & self.present
        return not (rows & (self.values != self.values[rows.argmax()])).any()


def read_column(table: Table, name: str, categorical: bool = False) -> Column:
    """Numbers where most values are numbers, or few words stand among many; else categories."""
    if categorical:
        return _as_categories(table, name)
    cells = table.frame[name]
    numerals = parse_numerals(cells)
    numeric = ~np.isnan(numerals.with_point)
    if cells.dtype.kind not in "iuf":
        if not numeric.any():
            return _as_categories(table, name)
        counts = cells[~numeric].astype("str").value_counts()
        words = counts[[fold(word) not in table.no_value for word in counts.index.tolist()]]
        outnumbered = words.sum() > numeric.sum()
        if outnumbered and len(pd.unique(numerals.with_point[numeric])) <= 3 * len(words):
            return _as_categories(table, name)
    values, decimal = table.numbers(name, numerals)
    return Column(name, values, decimal=decimal, percent=numerals.percent)


def _as_categories(table: Table, name: str) -> Column:
    categories = table.categories(name)
    return Column(name, categories.codes, categories.labels)


def is_identifier(table: Table, name: str) -> bool:
    """Known by the header alone: 1, 2, 3 may as well be months."""
    return name in table.unnamed or _IDENTIFIER.fullmatch(name) is not None


def is_dates(table: Table, name: str) -> bool:
    cells = table.frame[name]
    if cells.dtype.kind in "mM":
        return True
    compact = _DATE_NAME.fullmatch(name)
    if cells.dtype.kind in "iufb" and not compact:
        return False
    sample = map(fold, cells.iloc[:: len(cells) // _CELLS_SAMPLED + 1].tolist())
    values = [value[:60] for value in sample if value not in table.no_value]
    dates = sum(
        bool(_DATE.fullmatch(value) or (compact and _DATE_NUMBER.fullmatch(value)))
        for value in values
    )
    return 2 * dates > len(values)


def unfit_by_default(column: Column, rows: np.ndarray) -> str | None:
    """Why the column is no feature unless the user asks for it."""
    usable = rows & column.present
    count = int(np.count_nonzero(usable))
    if 2 * count < np.count_nonzero(rows):
        return "mostly empty" if count else "empty"
    if column.labels is not None:
        kinds = len(pd.unique(column.values[usable]))
        if kinds > MOST_CATEGORIES_BY_DEFAULT or kinds > max(2, 2 * count // 3):
            return "free text"
    return None
