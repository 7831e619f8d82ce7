"""What a column is (numbers, categories or dates), and whether it can serve as a feature."""

import functools
import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from gdlab.errors import InputError
from gdlab.tables.categories import read_categories
from gdlab.tables.cells import TEXT, are_many, fold, spell
from gdlab.tables.numerals import in_mixed_units, parse_numerals
from gdlab.tables.table import Table

MOST_CATEGORIES = 1000
FEW_CATEGORIES = 50  # More need several rows each, and room.
_MOST_ONE_HOT_CELLS = 50_000_000
_CELLS_SAMPLED = 2000

_IDENTIFIER = re.compile(
    r"(?i:unnamed: ?\d+|identifier|identificador|(?:.*[\W_])?(?:id|uuid|guid)|id[\W_].*"
    r"|(?:user|customer|client|order|product|item|movie|passenger|patient|row)id)|.*[a-z](?:Id|ID)"
)
_COUNTER = re.compile(
    r"(?i)index|idx|[ií]ndice|row(?:[ _.]?(?:names?|number|num|no))?|fila|#|no\.?|n[º°]|nr\.?"
    r"|(?:serial|s|sl|sr)\.?[ _]?(?:no\.?|number)"
)
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary|rero)?|mar(?:ch|zo)?|a[pb]r(?:il)?|mayo?|jun(?:e|io)?|jul(?:y|io)?"
    r"|aug(?:ust)?|ago(?:sto)?|ene(?:ro)?|sept?|oct(?:ober|ubre)?|(?:nov|dec|dic)"
    r"|(?:sept|nov|dec|dic)(?:ember|iembre))\.?"
)
_DATE = re.compile(
    r"(?:\d{1,4}([-/.])\d\d?\1\d{1,4}|\d{4}[-/]\d\d?|\d\d?/\d{4}|\d\d?:\d\d(?::[\d.]+)?"
    rf"|(?:\w+,? )?(?:\d\d?(?: de |[- /]))?{_MONTH}(?: de |[- /])(?:\d\d?,? )?\d{{2,4}})(?:[ t].*)?"
)
_DATE_NUMBER = re.compile(r"(?:19|20)\d{6}|[2-5]\d{4}(?:\.\d+)?")  # 20250131, or a day's serial
_DATE_NAME = re.compile(r"(?i)day|d[ií]a|(?:.*[\W_])?(?:date|fecha|datum)(?:[\W_].*)?")


@dataclass
class Column:
    """A column's meaning: floats with NaN, or codes into `labels` with -1, for no value."""

    name: str
    values: np.ndarray
    labels: list | None = None
    decimal: str | None = None
    unit: str = ""
    words: pd.Series | None = None  # By row, the cells that are neither numbers nor marks for none.
    notes: list[str] = field(default_factory=list)

    @functools.cached_property
    def present(self) -> np.ndarray:
        return ~np.isnan(self.values) if self.labels is None else self.values >= 0

    def is_constant(self, rows: np.ndarray) -> bool:
        """Compared exactly: the computed deviation of equal numbers is not always 0."""
        rows = rows & self.present
        return not (rows & (self.values != self.values[rows.argmax()])).any()

    def check_words(self, rows: np.ndarray) -> None:
        """A few words among numbers are no value. Many are not, nor is one that holds a digit."""
        if self.words is None or (words := self.words[rows[self.words.index]]).empty:
            return
        doubtful = words if are_many(len(words), rows.sum()) else words[words.str.contains(r"\d")]
        if len(doubtful):
            raise InputError(
                f"Column '{self.name}' holds '{spell(doubtful.iloc[0])}' among numbers "
                f"({len(doubtful):,} of {rows.sum():,} rows are like it). Rewrite such cells, make "
                "them no value with --missing, or name the column in --categorical or --exclude."
            )


def read_column(table: Table, name: str, declared: bool = False, classes: bool = False) -> Column:
    """Categories if `declared`, or mostly text, or `classes` with many words; else numbers."""
    cells = table.frame[name]
    if declared or cells.dtype == "category":
        return _as_categories(table, name, declared=True)
    numerals = parse_numerals(cells)
    numeric = ~np.isnan(numerals.with_point)
    words = None
    if cells.dtype.kind not in "iuf":
        if not numeric.any():
            return _as_categories(table, name, classes=classes)
        words = cells[~numeric].dropna().astype(TEXT)
        marks = table.no_value | {"inf", "-inf", "infinity", "-infinity"}
        words = words[~words.isin([word for word in words.unique() if fold(word) in marks])]
        is_text = len(words) > numeric.sum() and (
            len(pd.unique(numerals.with_point[numeric])) <= 3 * words.nunique()
        )
        if is_text or (classes and are_many(len(words), len(cells))):
            return _as_categories(table, name, classes=classes)
    values, decimal = table.numbers(name, numerals)
    notes = [f"In '{name}', {change}." for change in numerals.changes]
    return Column(name, values, None, decimal, numerals.unit, words, notes)


def _as_categories(
    table: Table, name: str, declared: bool = False, classes: bool = False
) -> Column:
    codes, labels, notes = read_categories(table, name, declared)
    if not (declared or classes) and (mixed := in_mixed_units(labels[:_CELLS_SAMPLED])):
        raise InputError(
            f"Column '{name}' mixes units, as in '{mixed[0]}' and '{mixed[1]}'. Rewrite it in "
            "one unit, or name it in --categorical or --exclude."
        )
    return Column(name, codes, labels, notes=notes)


def is_identifier(table: Table, name: str) -> bool:
    """The header must say so, as 1, 2, 3 may be months, and the values agree, as NO is a gas."""
    counts_rows = _COUNTER.fullmatch(name)
    if not (counts_rows or name in table.unnamed or _IDENTIFIER.fullmatch(name)):
        return False
    cells = table.frame[name].iloc[:_CELLS_SAMPLED]
    values = pd.Series(parse_numerals(cells, unit="").with_point).dropna()
    if 2 * len(values) < len(cells):
        return not counts_rows or 2 * cells.nunique() > len(cells)
    in_order = values.is_monotonic_increasing or np.ptp(values) == len(values) - 1
    return bool((values % 1 == 0).all() and (not counts_rows or (values.is_unique and in_order)))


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
    if 2 * (count + (0 if column.words is None else len(column.words))) < np.count_nonzero(rows):
        return "mostly empty" if count else "empty"
    kinds = len(pd.unique(column.values[usable])) if column.labels is not None else 0
    if kinds > max(2, 2 * count // 3) or kinds > max(FEW_CATEGORIES, count // 4):
        return "free text"
    if kinds > max(FEW_CATEGORIES, min(MOST_CATEGORIES, _MOST_ONE_HOT_CELLS // max(count, 1))):
        return "too many categories"
    return None
