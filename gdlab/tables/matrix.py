"""From a table to the rows and columns that a model is fitted on."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gdlab.errors import InputError
from gdlab.tables.cells import are_many, fold, spell
from gdlab.tables.columns import (
    MOST_CATEGORIES,
    Column,
    is_dates,
    is_identifier,
    read_column,
    unfit_by_default,
)
from gdlab.tables.encoding import Encoding, Term
from gdlab.tables.table import Table
from gdlab.tables.totals import find_totals, label_of

EXAMPLES_SHOWN = 3
TOTALS = "(totals)"  # The key in `Design.dropped` of rows that sum up others.


@dataclass(frozen=True)
class Dropped:
    """The rows that one column has no value for, and what some of them hold instead."""

    count: int
    examples: list[str]


@dataclass(frozen=True)
class Design:
    """Features in the table's own units, with no intercept, and the target's values or classes."""

    X: np.ndarray
    y: np.ndarray
    rows_read: int
    dropped: dict[str, Dropped]
    left_out: dict[str, str]
    encoding: Encoding
    weights: np.ndarray | None
    notes: list[str]  # Sentences on all that was merged or reinterpreted.

    @property
    def rows_used(self) -> int:
        return len(self.y)


def design(
    table: Table,
    target: str,
    features: str | Iterable[str] | None = None,
    *,
    exclude: str | Iterable[str] = (),
    categorical: str | Iterable[str] = (),
    weights: str | None = None,
    classes: bool | None = False,
    keep_constant: bool = False,
) -> Design:
    """Encode `features`, or every usable column, for the rows that have all their values.

    `exclude` names columns to leave out, `categorical` those to encode as they are (the target
    too), and `weights` a column of row weights. `classes` says whether the target's values are
    labels; with None, they are if they are text or declared. `keep_constant` keeps constant columns
    of numbers, for a model that has no intercept; if there is none, the first column of categories
    keeps all its levels.
    """
    target, declared = table.find(target), _find_all(table, categorical)
    classes = True if classes is None and target in declared else classes
    response = _read_target(table, target, classes, target in declared)
    given = [response] if weights is None else [response, _read_weights(table, weights, target)]
    left_out = dict.fromkeys(_find_all(table, exclude), "excluded")
    if target in left_out:
        raise InputError(f"The target '{target}' cannot be excluded.")
    if features is None:
        taken = {*left_out, *(column.name for column in given)}
        names = [name for name in table.columns if name not in taken]
        columns, unfit = _usable_features(table, response, names, declared)
        left_out |= unfit
    else:
        names = [name for name in _find_all(table, features) if name not in left_out]
        columns = [_listed_feature(table, response, name, name in declared) for name in names]

    data = np.ones(len(table.frame), bool)
    data[table.empty_rows] = False
    numeric = [column for column in [*given, *columns] if column.labels is None]
    totals = find_totals(table.frame, [column.values for column in numeric], data)
    data[totals] = False
    _check_one_block(table, numeric)
    _check_words(numeric, data)
    # Twice, as a column that is constant anyway should cost no rows, and others may become so.
    rows = data & response.present
    for _ in range(2):
        optional = (column for column in columns if column.labels or not keep_constant)
        left_out |= {column.name: "constant" for column in optional if column.is_constant(rows)}
        columns = [column for column in columns if column.name not in left_out]
        rows = _complete_rows([*given, *columns], data)

    dropped = {
        column.name: _dropped(table.frame[column.name], lacking)
        for column in [*given, *columns]
        if (lacking := data & ~column.present).any()
    }
    if totals:
        examples = [label_of(table.frame, row) or "(no label)" for row in totals[:EXAMPLES_SHOWN]]
        dropped[TOTALS] = Dropped(len(totals), examples)
    notes = table.notes + [note for column in [*given, *columns] for note in column.notes]
    columns = [_with_levels_of(column, rows) for column in columns]
    y, labels = _targets(response, rows, classes)
    terms = [Term(c.name, c.labels, c.decimal, c.unit) for c in columns]
    if keep_constant and not any(c.is_constant(rows) and c.values[rows].any() for c in columns):
        for j in [j for j, term in enumerate(terms) if term.levels][:1]:
            terms[j] = replace(terms[j], baseline=False)
    encoding = Encoding(target, terms, labels)
    X = encoding.matrix([column.values for column in columns], rows)
    row_weights = None if weights is None else given[1].values[rows]
    rows_read = len(table.frame) - len(table.empty_rows)
    return Design(X, y, rows_read, dropped, left_out, encoding, row_weights, notes)


def _find_all(table: Table, names: str | Iterable[str]) -> list[str]:
    listed = [names] if isinstance(names, str | int) else names
    return list(dict.fromkeys(map(table.find, listed)))


def _read_target(table: Table, name: str, classes: bool | None, declared: bool) -> Column:
    column = read_column(table, name, classes=bool(classes))
    has_words = column.labels is not None or (column.words is not None and len(column.words))
    if declared and (has_words or not classes):  # Otherwise numbers stay numbers as classes.
        column = read_column(table, name, declared)
    if not column.present.any():
        raise InputError(
            f"The target '{name}' has no values. If they are a workbook's formulas, "
            "open it in a spreadsheet and save it, which stores their results."
        )
    if column.labels is not None and classes is False:
        if not declared and all(re.match(r"[-+−]?\d+[.,]\d|\d+ ?±", c) for c in column.labels):
            raise InputError(
                f"The target '{name}' holds cells such as '{column.labels[0]}'. Write each as one "
                "number, such as 1.5e-3, with any error in a column of its own."
            )
        raise InputError(
            f"The target '{name}' holds categories, such as '{column.labels[0]}', not numbers. "
            "To predict classes, use --model logistic."
        )
    return column


def _read_weights(table: Table, name: str, target: str) -> Column:
    column = read_column(table, table.find(name))
    if column.labels is not None or column.name == target:
        raise InputError(f"Weights are numbers in a column of their own, which '{name}' is not.")
    return column


def _usable_features(
    table: Table, target: Column, names: list[str], declared: list[str]
) -> tuple[list[Column], dict[str, str]]:
    columns, left_out = [], {}
    for name in names:
        if name in declared:
            columns.append(_listed_feature(table, target, name, declared=True))
        elif is_identifier(table, name):
            left_out[name] = "identifier"
        elif is_dates(table, name):
            left_out[name] = "dates"
        elif reason := unfit_by_default(column := read_column(table, name), target.present):
            left_out[name] = reason
        else:
            columns.append(column)
    return columns, left_out


def _listed_feature(table: Table, target: Column, name: str, declared: bool) -> Column:
    if name == target.name:
        raise InputError(f"The target '{name}' cannot also be a feature.")
    column = read_column(table, name, declared)
    if column.labels is not None and not declared and is_dates(table, name):
        raise InputError(
            f"Column '{name}' holds dates or times. Turn them into numbers, such as days, "
            "or name it in --categorical."
        )
    if not (column.present & target.present).any():
        raise InputError(f"Column '{name}' has no value in any row that has a target.")
    return column


def _check_one_block(table: Table, numeric: list[Column]) -> None:
    """A row of new names between rows of numbers starts another table. The header may repeat."""
    worded = {c.name: c.words for c in numeric if c.words is not None and len(c.words)}
    if not worded:
        return
    has_number = np.any([column.present for column in numeric], axis=0)
    first, last = has_number.argmax(), len(has_number) - has_number[::-1].argmax()
    words = pd.DataFrame(worded).sort_index()
    # Units under the header may repeat with it, and `day.2` was written `day`.
    known = {
        name: {fold(name), fold(name).rpartition(".")[0], *map(fold, cells.loc[: first - 1])}
        for name, cells in words.items()
    }
    between = words.loc[first:last]
    for row, cells in between[~has_number[between.index]].drop_duplicates()[:100].iterrows():
        found, whole = cells.dropna().map(fold), list(map(spell, table.frame.iloc[row]))
        are_names = found.nunique() == len(numeric) > 1 or any(map(table.has, filter(None, whole)))
        if are_names and any(word not in known[name] for name, word in found.items()):
            raise InputError(
                f"The row '{', '.join(whole)[:60]}' seems to start a second table, with other "
                "columns. Give each table a file or sheet of its own. If its words stand for "
                "no value, name them in --missing."
            )


def _check_words(numeric: list[Column], data: np.ndarray) -> None:
    """A few rows with no number in any of several columns are footnotes, or the units."""
    worded = [column for column in numeric if column.words is not None and len(column.words)]
    if worded and len(numeric) > 1:
        has_number = np.any([column.present for column in numeric], axis=0)
        data = data if are_many(np.sum(data & ~has_number), data.sum()) else data & has_number
    for column in worded:
        column.check_words(data)


def _complete_rows(columns: list[Column], among: np.ndarray) -> np.ndarray:
    rows = among.copy()
    for column in columns:
        rows &= column.present
        if not rows.any():
            raise InputError(
                f"No row has a value in every column: '{column.name}' lacks the last ones. "
                "Choose fewer columns with --features."
            )
    return rows


def _dropped(cells: pd.Series, rows: np.ndarray) -> Dropped:
    first = cells.iloc[np.flatnonzero(rows)[:1000]].tolist()
    examples = dict.fromkeys(spell(cell) or "(empty)" for cell in first)
    return Dropped(int(np.count_nonzero(rows)), list(examples)[:EXAMPLES_SHOWN])


def _with_levels_of(column: Column, rows: np.ndarray) -> Column:
    """Keep only the categories that the chosen rows have."""
    if column.labels is None:
        return column
    used = np.bincount(column.values[rows], minlength=len(column.labels)) > 0
    _check_categories(column.name, int(used.sum()))
    labels = [label for label, keep in zip(column.labels, used, strict=True) if keep]
    return Column(column.name, (np.cumsum(used) - 1)[column.values], labels)


def _targets(
    column: Column, rows: np.ndarray, classes: bool | None
) -> tuple[np.ndarray, list | None]:
    if column.labels is not None:
        column = _with_levels_of(column, rows)
        return column.values[rows], column.labels
    if not classes:
        return column.values[rows], None
    indices, values = pd.factorize(column.values[rows], sort=True)
    _check_categories(column.name, len(values))
    labels = values.tolist()
    return indices, [int(v) for v in labels] if (values % 1 == 0).all() else labels


def _check_categories(name: str, count: int) -> None:
    if count > MOST_CATEGORIES:
        raise InputError(
            f"Column '{name}' has {count:,} different values; "
            f"the limit for categories is {MOST_CATEGORIES:,}."
        )
