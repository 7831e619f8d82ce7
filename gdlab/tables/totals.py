"""Rows that sum up other rows, which must not be fitted as data."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdlab.tables.cells import fold, is_text, spell
from gdlab.tables.columns import Column
from gdlab.tables.table import Table

_TOTAL = r"(?:sub-?)?tota(?:l|ls|les|is|le|ux)|sum|suma|summe|gesamt|合計|合计|итого"
_MEAN = r"average|avg|mean|promedio|media"
_TOTAL_LABEL = re.compile(rf"(?:grand |gran )?(?:{_TOTAL})(?: general| geral| \d{{4}})? ?:?")
_LAST_ROWS = 5
_FEWEST_UNLABELLED = 6  # Below that, as in 1, 2, 3, 6, a sum may well be chance.


def find_totals(table: Table, columns: list[Column]) -> dict[int, str]:
    """The position of each such row, with its label."""
    numbers = [column.values for column in columns if column.labels is None]
    totals: dict[int, str] = {}
    for name, dtype in table.frame.dtypes.items():
        if dtype.kind not in "iufb" and is_text(table.frame[name]):
            totals |= _labelled(table, name, numbers)
    last = len(table.frame) - 1
    if not totals and last >= 2:
        filled = [values for values in numbers if not np.isnan(values[last])]
        blanks = any(not spell(cell) for cell in table.frame.iloc[last])
        enough = (last >= _FEWEST_UNLABELLED and len(filled) > 1) or (blanks and last > 2)
        if enough and filled and all(_sums_up(values, 0, last, 1e-9) for values in filled):
            totals[last] = "the last row"
    return totals


def _labelled(table: Table, name: str, numbers: list[np.ndarray]) -> dict[int, str]:
    """A label may be a category too ("total loss"), so the numbers have to agree with it.

    Only a lone "Total" at the foot is taken at its word.
    """
    text = table.frame[name].astype("str")
    pattern = rf"(?i)(?:^|\s)(?:{_TOTAL}|{_MEAN})(?:$|[\s:])"
    named = pc.match_substring_regex(pa.array(text, pa.large_string()), pattern)
    rows = np.flatnonzero(np.asarray(named.fill_null(False))).tolist()
    labels = dict(zip(rows, map(fold, text.iloc[rows]), strict=True))
    foot = len(text) - _LAST_ROWS
    means = [row for row in rows if re.search(_MEAN, labels[row])]
    sums = sorted(set(rows) - set(means))
    groups = zip([0] + [row + 1 for row in sums], sums, strict=False)
    spans = [(start, row) for start, row in groups if row - start > 1]
    add_up = bool(spans) and any(
        all(_sums_up(values, start, row, 1e-3) for start, row in spans) for values in numbers
    )
    lone = len(sums) == 1 and sums[0] >= foot and _TOTAL_LABEL.fullmatch(labels[sums[0]])
    found = sums if add_up or lone else []
    if len(means) == 1 and means[0] >= foot:
        end = min(means + found[-1:])
        if end and any(_averages(values[:end], values[means[0]]) for values in numbers):
            found = found + means
    return {row: spell(text.iloc[row]) for row in found}


def _sums_up(values: np.ndarray, start: int, row: int, tolerance: float) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):
        gap = abs(np.nansum(values[start:row]) - values[row])
    return bool(gap < tolerance * abs(values[row]))


def _averages(values: np.ndarray, claimed: float) -> bool:
    values = values[~np.isnan(values)]
    return len(values) > 1 and bool(abs(values.mean() - claimed) < 0.01 * values.std())
