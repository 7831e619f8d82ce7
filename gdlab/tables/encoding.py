"""How source columns become the columns of a design matrix, for training and for new rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gdlab.errors import InputError
from gdlab.tables.categories import match_levels
from gdlab.tables.cells import TEXT, fold, is_text, spell
from gdlab.tables.numerals import parse_numerals
from gdlab.tables.table import Table

MOST_CELLS = 1_000_000_000
_PERCENT = "[%％]"


@dataclass(frozen=True)
class Term:
    """One source column: numbers, or categories, of which the first may be the baseline."""

    column: str
    levels: list[str] | None = None
    decimal: str | None = None
    unit: str = ""
    baseline: bool = True

    @property
    def names(self) -> list[str]:
        if self.levels is None:
            return [self.column]
        return [f"{self.column}[{level}]" for level in self.levels[self.baseline :]]

    def read(self, table: Table) -> np.ndarray:
        """The column's numbers or level indices in another table; NaN where it has neither."""
        name = table.find(self.column)
        if self.levels is None:
            cells = table.frame[name]
            if self.unit != "%" and is_text(cells):  # Is 10% meant as 10, or as 0.1?
                cells = cells.mask(cells.astype(TEXT).str.contains(_PERCENT, na=False))
            numerals = parse_numerals(cells, self.unit)
            values, _ = table.numbers(name, numerals, self.decimal)
            if self.unit == "%" and numerals.unit != "%" and (large := np.abs(values) > 1).any():
                raise InputError(
                    f"Column '{name}' was fitted on percentages, but now holds "
                    f"{values[large.argmax()]:g} with no sign. Write 12% as 12% or as 0.12."
                )
            return values
        return match_levels(table.frame[name], self.levels)


@dataclass(frozen=True)
class Encoded:
    """New rows in order; those in `problems`, by position, are NaN in `X`."""

    X: np.ndarray
    problems: dict[int, str]


@dataclass(frozen=True)
class Encoding:
    """What training learned about the columns. It holds none of the rows."""

    target: str
    terms: list[Term]
    classes: list | None = None

    @property
    def features(self) -> list[str]:
        return [term.column for term in self.terms]

    @property
    def names(self) -> list[str]:
        return [name for term in self.terms for name in term.names]

    def apply(self, table: Table) -> Encoded:
        """Encode new rows as the training rows were."""
        columns = [term.read(table) for term in self.terms]
        problems: dict[int, str] = {}
        for term, values in zip(self.terms, columns, strict=True):
            rows = np.flatnonzero(np.isnan(values))
            cells = table.frame[table.find(term.column)].iloc[rows].tolist() if len(rows) else []
            for row, cell in zip(rows.tolist(), cells, strict=True):
                problems.setdefault(row, _problem(term, spell(cell), table))
        X = self.matrix(columns, np.ones(len(table.frame), bool))
        X[list(problems)] = np.nan
        return Encoded(X, dict(sorted(problems.items())))

    def matrix(self, columns: Sequence[np.ndarray], rows: np.ndarray) -> np.ndarray:
        """The chosen rows, from an array of numbers or level indices for each term."""
        shape = int(np.count_nonzero(rows)), len(self.names)
        if shape[0] * shape[1] > MOST_CELLS:
            raise InputError(
                f"{shape[0]:,} rows of {shape[1]:,} encoded columns are over the limit of "
                f"{MOST_CELLS:,} cells. Choose fewer columns with --features."
            )
        X = np.empty(shape)
        chosen = slice(None) if rows.all() else rows
        start = 0
        for term, values in zip(self.terms, columns, strict=True):
            width = len(term.names)
            block = values[chosen][:, None]
            if term.levels is not None:
                block = block == np.arange(width) + term.baseline
            X[:, start : start + width] = block
            start += width
        return X


def _problem(term: Term, cell: str, table: Table) -> str:
    if fold(cell) in table.no_value:
        return f"{term.column} is missing"
    if term.levels is None and term.unit != "%" and re.search(_PERCENT, cell):
        return f"{term.column}: '{cell}' is a percentage, but the column was fitted without %"
    kind = "is not a usable number" if term.levels is None else "was not seen in training"
    return f"{term.column}: '{cell}' {kind}"
