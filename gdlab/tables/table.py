"""A table's cells, and what they mean as numbers."""

import re
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from gdlab.errors import InputError, unknown_name
from gdlab.tables.cells import NO_VALUE, TEXT, fold, is_text, spell
from gdlab.tables.layout import Row, name_columns
from gdlab.tables.numerals import Numerals, looks_numeric, parse_numerals

MOST_COLUMNS = 100_000
_ROWS_OF_EVIDENCE = 1000


@dataclass(eq=False)
class Table:
    """The cells as read, in `frame`, with what is known about how they were written."""

    frame: pd.DataFrame
    missing: tuple[str, ...] = ()
    decimal: str | None = None
    separator: str | None = None  # of a text file
    unnamed: frozenset[str] = frozenset()  # columns that the header left blank
    hint: str = ""  # why a column that the user expects may not be here
    empty_rows: list[int] = field(default_factory=list)  # kept so that predictions line up
    notes: list[str] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def has(self, name: str) -> bool:
        return _key(name) in self._by_folded_name

    def find(self, name: str) -> str:
        """The column's real name, however `name` is capitalised or its words are joined."""
        matches = self._by_folded_name.get(_key(name), [])
        matches = [match for match in matches if fold(match) == fold(name)] or matches
        if spell(name) in matches:
            return spell(name)
        if not matches:
            raise InputError(f"{unknown_name('column', str(name), self.columns)}{self.hint}")
        if len(matches) > 1:
            raise InputError(f"'{name}' could be any of the columns {', '.join(matches)}.")
        return matches[0]

    def numbers(
        self, name: str, numerals: Numerals, learned: str | None = None
    ) -> tuple[np.ndarray, str | None]:
        """A column's values, NaN where there is none, and its decimal mark if that is known.

        `learned` is the mark that the same column had in another table.
        """
        cells = self.frame[name]
        if not is_text(cells):
            decimal = "." if self._read_with_points(cells) else None
        else:
            decimal = self._decimal_mark(name, numerals, learned)
        values = numerals.values(decimal)
        absent = np.isinf(values)
        if self.missing:
            absent |= np.isin(values, self._missing_numbers.values(self.decimal or decimal))
            if is_text(cells):
                absent |= cells.astype(TEXT).str.strip().isin(self.missing).to_numpy()
        return (np.where(absent, np.nan, values) if absent.any() else values), decimal

    @cached_property
    def no_value(self) -> frozenset[str]:
        """The folded cells that stand for no value."""
        return NO_VALUE | {fold(mark) for mark in self.missing}

    def _read_with_points(self, cells: pd.Series) -> bool:
        """Whether the text file's reader has already met decimal points in this column."""
        if not self.separator or cells.dtype.kind != "f":
            return False
        values = cells.to_numpy()[:_ROWS_OF_EVIDENCE]
        return bool((values > np.floor(values)).any())

    def _first_unmarked(self, cells: pd.Series, among: np.ndarray) -> str | None:
        return next((spell(c) for c in cells[among] if fold(c) not in self.no_value), None)

    def _decimal_mark(self, name: str, numerals: Numerals, learned: str | None) -> str | None:
        """Ask the user's option, the column, the other columns, then the training rows."""
        own = _only(numerals.shown)
        cell = self._first_unmarked(self.frame[name], numerals.ambiguous)
        if cell is None:
            return own or self.decimal
        if self.decimal and own and own != self.decimal:
            raise InputError(
                f"Column '{name}' has '{own}' as its decimal mark, but --decimal says "
                f"'{self.decimal}', which would change the value of '{cell}'."
            )
        mark = self.decimal or own
        if not mark and not numerals.shown:
            mark = _only(self._shown) or learned or self._usual_mark(name, numerals)
        if not mark:
            raise InputError(
                f"In column '{name}', '{cell}' may have a decimal mark or a thousands separator. "
                "Give the decimal mark with --decimal . or --decimal ,"
            )
        return mark

    def _usual_mark(self, name: str, numerals: Numerals) -> str | None:
        """A bare 1.234 is what computers write, unless the file hints at another convention."""
        text = self.frame[name].astype(TEXT)
        bare = text[numerals.ambiguous].str.fullmatch(r"\s*[-+]?[\d.]+\s*%?\s*").all()
        whole_too = (numerals.with_point == numerals.with_comma).any()
        doubtful = self.separator == ";" or (self.separator in ("\t", "|") and whole_too)
        return "." if bare and not doubtful and "," not in self._shown else None

    @cached_property
    def _shown(self) -> frozenset[str]:
        """The decimal marks that the table's columns of numbers show."""
        marks: set[str] = set()
        for _, cells in self.frame.head(_ROWS_OF_EVIDENCE).items():
            numerals = parse_numerals(cells)
            if 2 * np.isfinite(numerals.with_point).sum() > len(cells) - np.searchsorted(
                self.empty_rows, len(cells)
            ):
                marks |= numerals.shown
            if self._read_with_points(cells):
                marks.add(".")
        return frozenset(marks)

    @cached_property
    def _missing_numbers(self) -> Numerals:
        return parse_numerals(pd.Series(self.missing, dtype=TEXT))

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.columns:
            names.setdefault(_key(name), []).append(name)
        return names


def _key(name: str) -> str:
    return " ".join(re.sub(r"[_()\[\]]|(?<=[^\W\d])[-.](?=\w)", " ", fold(name)).split())


def named(labels: Row | None, frame: pd.DataFrame) -> Table:
    if frame.shape[1] > MOST_COLUMNS:
        raise InputError(f"The table has over {MOST_COLUMNS:,} columns.")
    names = name_columns(labels or [""] * frame.shape[1])
    unnamed = frozenset(name for name, label in zip(names, labels or (), strict=False) if not label)
    return Table(frame.set_axis(names, axis=1).reset_index(drop=True), unnamed=unnamed)


def from_grid(labels: Row | None, frame: pd.DataFrame, stores_floats: bool = False) -> Table:
    """Name a file's cells, less the empty rows at its end and empty columns that have no name."""
    empty = np.ones(len(frame), bool)
    for _, cells in frame.items():
        empty &= _is_blank(cells)
        if not empty.any():
            break
    kept = np.logical_or.accumulate(~empty[::-1])[::-1]
    if kept.sum() > 2 and empty[::2].all():  # Every line is followed by a blank one.
        kept = ~empty
    table = named(labels, frame if kept.all() else frame[kept])
    table.empty_rows = np.flatnonzero(empty[kept]).tolist()
    nameless = table.unnamed if labels else table.columns
    if padding := [name for name in nameless if _is_blank(table.frame[name]).all()]:
        table.frame = table.frame.drop(columns=padding)
    for name, cells in table.frame.items() if stores_floats or empty.any() else ():
        # Whole numbers that a spreadsheet, or a gap, turned into floats.
        if cells.dtype.kind == "f" and not ((cells % 1 > 0) | (cells.abs() > 2**53)).any():
            table.frame[name] = cells.astype("Int64" if cells.hasnans else "int64")
    if not labels or any(map(looks_numeric, labels[:20])):
        table.hint = ". --header gives the line of the column names, or 0 for none."
    return table


def _is_blank(cells: pd.Series) -> np.ndarray:
    blank = cells.isna()
    if is_text(cells):
        blank |= cells.astype(TEXT).str.strip() == ""
    return blank.to_numpy(bool)


def _only(marks: frozenset[str]) -> str | None:
    return next(iter(marks)) if len(marks) == 1 else None
