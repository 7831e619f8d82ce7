"""Rows that summarise other rows, which must not be fitted as data. Arithmetic finds them."""

import re
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

from gdlab.tables.cells import fold, spell
from gdlab.tables.numerals import looks_numeric

_MOST_COLUMNS = 8
_MOST_FOOTER_ROWS = 10
_MOST_ROWS_ABOVE_A_FOOTER = 20_000  # Among more, only a sum is far enough out to sway a fit.
_CHANCE = 1e-5  # Agreement that rows of data would reach more often than this is no evidence.
_DWARFS = 2.5  # No series of doses grows so fast while it adds up to its last term.
_ROUNDING = 1e-4  # Totals are often taken before their terms are rounded.
_TOTAL = r"(?:grand |gran |sub-?)?total(?:s|es)?(?: general| \d{4})? ?:?"
_STATISTIC = rf"{_TOTAL}|(?:sum|mean|average|avg|median?|promedio|sd|std|min|max)(?:imum)? ?:?"


def find_totals(frame: pd.DataFrame, numbers: list[np.ndarray], among: np.ndarray) -> list[int]:
    """The positions of such rows among the chosen ones, given columns of numbers."""
    rows = np.flatnonzero(among)
    totals: list[int] = []
    foot, top = [(_subtotals, 1), (_footer, 1)], [(_subtotals, -1), (_footer, -1)]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Empty columns.
        # The foot comes twice, as a total on top spoils its arithmetic.
        for find, step in [*foot, *top, (_grand_total, 1), *foot] if numbers else []:
            if len(rows) > 2 and (found := find(frame, numbers[:_MOST_COLUMNS], rows[::step])):
                totals += rows[::step][found].tolist()
                rows = np.delete(rows[::step], found)[::step]
    return sorted(totals)


def label_of(frame: pd.DataFrame, row: int) -> str:
    """A row's first cell that is not a number."""
    return next((cell for cell in _cells(frame, row) if cell and not looks_numeric(cell)), "")


def _cells(frame: pd.DataFrame, row: int) -> list[str]:
    return [spell(frame.iat[row, j]) for j in range(min(frame.shape[1], _MOST_COLUMNS))]


def _grand_total(frame: pd.DataFrame, numbers: list[np.ndarray], rows: np.ndarray) -> list[int]:
    """A row anywhere that dwarfs the others, and is their sum in half of its columns."""
    found = []
    for column in numbers:
        values = column[rows]
        values[np.isnan(values)] = 0
        top = int(values.argmax() if values.sum() > 0 else values.argmin())
        claimed, values[top] = values[top], 0
        adds_up = abs(values.sum() - claimed) < 10 * _ROUNDING * abs(claimed)
        found += [top] if adds_up and abs(claimed) > _DWARFS * np.abs(values).max() else []
    filled = {row: sum(not np.isnan(column[rows[row]]) for column in numbers) for row in found}
    return [row for row, count in filled.items() if 2 * found.count(row) >= count]


def _subtotals(frame: pd.DataFrame, numbers: list[np.ndarray], rows: np.ndarray) -> list[int]:
    """Rows that cut the whole table into groups, each the sum of the group above it."""
    chains = [list(_running_sums(column, rows)) for column in numbers]
    for chain, column in zip(chains, numbers, strict=True):
        if len(chain) < 2 or np.median(np.diff([-1, *chain])) <= 2:
            continue
        is_named = all("total" in fold(label_of(frame, row)) for row in rows[chain[:3]])
        # Signed numbers wander back to their running sum by chance.
        if is_named or chains.count(chain) > 1 or (len(chain) > 3 and np.nanmin(column) >= 0):
            below = np.count_nonzero(~np.isnan(column[rows[chain[-1] + 1 :]]))
            if below <= 1 + len(_footer(frame, numbers, np.delete(rows, chain))):
                return chain
    return []


def _running_sums(column: np.ndarray, rows: np.ndarray) -> Iterator[int]:
    """The rows that equal the sum since the last such row, while their values differ."""
    start, reach, count, seen = 0, 64, 0, set()
    while start < len(rows) and reach <= 64 * min(len(rows), 1000):
        values = column[rows[start : start + reach]]
        gaps = np.abs(np.nancumsum(values) - 2 * values)
        if len(sums := np.flatnonzero(gaps < _ROUNDING * np.abs(values))):
            count += 1
            seen.add(values[sums[0]])
            if count >= 2 * len(seen):  # Such as 1, 2, 3, 1, 2, 3, or a column of 0 and 1.
                return
            yield start + int(sums[0])
            start += int(sums[0]) + 1
        else:
            reach *= 8


def _footer(frame: pd.DataFrame, numbers: list[np.ndarray], rows: np.ndarray) -> list[int]:
    """The last rows, from where most of them hold statistics of all the rows above."""
    foot = range(max(2, len(rows) - _MOST_FOOTER_ROWS), len(rows))
    labels = {at: fold(label_of(frame, rows[at])) for at in [*range(min(20, foot[0])), *foot]}
    # A summary stands apart, by a label of its own or by a blank.
    own = [at for at in foot if labels[at] and list(labels.values()).count(labels[at]) == 1]
    gaps = [at for at in foot if "" in _cells(frame, rows[at])]
    best = (_CHANCE, len(rows))
    for start in sorted({*own, *gaps}) if len(rows) <= _MOST_ROWS_ABOVE_A_FOOTER else ():
        values = np.column_stack([column[rows] for column in numbers])
        block = [at for at in range(start, len(rows)) if not np.isnan(values[at]).all()]
        held = _statistics_held(values[:start], {at: values[at] for at in block})
        if start in held and 2 * len(held) > len(block):
            kinds = dict(held.values())
            if not {"min", "max"} <= kinds.keys():  # Either alone is what a repeated row gives.
                kinds |= {"min": 1, "max": 1}
            is_named = any(at in own and re.fullmatch(_STATISTIC, labels[at]) for at in held)
            is_marked = is_named or (held[start][0] == "sum" and start in gaps and start > 2)
            best = min(best, (np.prod(list(kinds.values())) * (_CHANCE / 2) ** is_marked, start))
    said = [at for at in own if re.fullmatch(_TOTAL, labels[at])]  # Taken at its word.
    return sorted({*range(best[1], len(rows)), *said})


def _statistics_held(body: np.ndarray, rows: dict[int, np.ndarray]) -> dict[int, tuple[str, float]]:
    """The statistic of `body` that each row holds, if any, and the chance that data would."""
    count, sd = np.isfinite(body).sum(0), np.nanstd(body, 0, ddof=1)
    statistics = {"sum": np.nansum(body, 0), "mean": np.nanmean(body, 0), "count": count}
    statistics |= {"sd": sd, "sdp": np.nanstd(body, 0), "variance": sd**2, "se": sd / count**0.5}
    statistics |= {"min": np.nanmin(body, 0), "max": np.nanmax(body, 0)}
    statistics["median"] = np.nanmedian(body, 0)
    held: dict[int, tuple[str, float]] = {}
    for at, row in rows.items():
        decimals = np.array([len(np.format_float_positional(v).partition(".")[2]) for v in row])
        slack = np.maximum(0.5001 * 10.0**-decimals, 1e-9 * np.abs(row))
        chances = np.maximum((np.abs(body - row) <= slack).mean(0), slack / sd).clip(max=1)
        for kind, values in statistics.items():
            agree = np.abs(values - row) <= slack
            # A row of sums may hold something else under prices and rates.
            if agree.sum() * (2 if kind == "sum" else 1) >= np.isfinite(row).sum():
                held.setdefault(at, (kind, float(chances[agree].prod())))
    return held
