"""A table's cells, and what they mean as numbers or categories."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gdlab.errors import InputError, unknown_name
from gdlab.tables.cells import NO_VALUE, fold, is_text, spell
from gdlab.tables.numerals import Numerals, parse_numerals

_ROWS_OF_EVIDENCE = 1000


@dataclass
class Categories:
    """A column as codes into `labels`, which are in sorted order; -1 is no value."""

    codes: np.ndarray
    labels: list


@dataclass(eq=False)
class Table:
    """The cells as read, in `frame`, with what is known about how they were written."""

    frame: pd.DataFrame
    missing: tuple[str, ...] = ()
    decimal: str | None = None
    separator: str | None = None  # of a text file
    unnamed: frozenset[str] = frozenset()  # columns that the header left blank
    hint: str = ""  # why a column that the user expects may not be here

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def has(self, name: str) -> bool:
        return fold(name) in self._by_folded_name

    def find(self, name: str) -> str:
        """The column's real name, whatever the letter case and outer spaces of `name`."""
        matches = self._by_folded_name.get(fold(name), [])
        if spell(name) in matches:
            return spell(name)
        if not matches:
            raise InputError(f"{unknown_name('column', str(name), self.columns)}{self.hint}")
        if len(matches) > 1:
            raise InputError(f"'{name}' could be any of the columns {', '.join(matches)}.")
        return matches[0]

    def categories(self, name: str) -> Categories:
        """A column's values, each under its most common spelling."""
        cells = self.frame[name]
        codes, distinct = pd.factorize(cells.map(spell) if cells.dtype == object else cells)
        counts = np.bincount(codes + 1, minlength=len(distinct) + 1)[1:].tolist()
        spellings = [spell(value) for value in distinct.tolist()]
        keys = [fold(spelling) for spelling in spellings]
        ranked = sorted(zip(keys, counts, spellings, strict=True))
        labels = {key: spelling for key, _, spelling in ranked if key not in self.no_value}
        position = {key: i for i, key in enumerate(labels)}
        recode = np.array([position.get(key, -1) for key in keys] + [-1])
        return Categories(recode[codes], list(labels.values()))

    def numbers(
        self, name: str, numerals: Numerals, learned: str | None = None
    ) -> tuple[np.ndarray, str | None]:
        """A column's values, NaN where there is none, and its decimal mark if that is known.

        `learned` is the mark that the same column had in another table.
        """
        cells = self.frame[name]
        if numerals.unread is None:
            decimal = "." if self._read_with_points(cells) else None
        else:
            if (cell := self._first_unmarked(cells, numerals.unread)) is not None:
                raise InputError(
                    f"Column '{name}' holds '{cell}', which is not written like its other numbers. "
                    "Rewrite it, or mark it as no value with --missing."
                )
            decimal = self._decimal_mark(name, numerals, learned)
        values = numerals.values(decimal)
        absent = np.isinf(values)
        if self.missing:
            absent |= np.isin(values, self._missing_numbers.values(self.decimal or decimal))
            if is_text(cells):
                absent |= cells.astype("str").str.strip().isin(self.missing).to_numpy()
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
        text = self.frame[name].astype("str")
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
            if 2 * np.isfinite(numerals.with_point).sum() > len(cells):
                marks |= numerals.shown
            if self._read_with_points(cells):
                marks.add(".")
        return frozenset(marks)

    @cached_property
    def _missing_numbers(self) -> Numerals:
        return parse_numerals(pd.Series(self.missing, dtype="str"))

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.columns:
            names.setdefault(fold(name), []).append(name)
        return names


def _only(marks: frozenset[str]) -> str | None:
    return next(iter(marks)) if len(marks) == 1 else None
