"""Numbers as people write them, read a column at a time.

Most cells can be read in one way only, whatever their convention. `1,234` and `1.234` can be
read in two, so both readings are kept until something shows which mark is the decimal one.
"""

import re
from collections import Counter
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_numeric_dtype

from gdlab.tables.cells import TEXT, is_text, spell

PLAIN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
TWO_READINGS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_CELLS_SAMPLED = 10_000
_ROWS_OF_EVIDENCE = 1000
_CURRENCY = (
    r"(?:US|R|C|A|AU|CA|NZ|HK|MX|S)?[$€£¥₹₩₽₺₪₱₫₦฿￥]|S/\.?|Rs\.?|kr\.?|zł|Kč|円|元"
    r"|USD|EUR|GBP|JPY|CHF|CAD|AUD|CNY|INR|MXN|BRL|PEN|COP|ARS|CLP|SEK|NOK|DKK|PLN"
)
_LOOSE = re.compile(
    rf"['(+\-−– ]*(?:{_CURRENCY})?[(+\-−– ]*[.,]?\d(?:[\d.,'’ ]*\d)?\.?(?:[eEdD][-+−]?\d+)?"
    rf" ?(?:%|{_CURRENCY})?[)-]?|[-+]?(?i:inf|infinity)"
)
_MEASURE = re.compile(r"[-+−]?[.,]?\d[\d.,'’ ]*?\s?((?![eE]\d)(?:[^\W\d]|[°℃‰㎡])[\w°/^·%]*\.?)")
_UNIT = re.compile(
    r"(?:[fpnuµμmcdkMG]?(?:[MglLmsVAWJNΩ]|Hz|Pa|mol|bar)|pp[mb]|°[CF]|K|h|d|in|ft|oz"
    r"|(?:sec|second|min|minute|hr|hour|day|week|month|year|lb)s?)(?:/\w+)?"
)
_NARROW = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}
# Each pair rewrites a cell towards the form that a computer writes.
_REWRITES = (
    (r"[\t\x{a0}\x{2007}\x{2009}\x{202f}]", " "),
    (r"[\p{Cf}\x00]", ""),
    (r"[−–]", "-"),
    (r"^'|%", ""),
    (r"^ +| +$", ""),
    (r"^([-+(]) +| +(\))$", r"\1\2"),
    (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),
    (r"(\d)[dD]([-+]\d+)$", r"\1e\2"),
)


def looks_numeric(text: str) -> bool:
    """A quick test of one cell, for finding a file's separator and header."""
    return _LOOSE.fullmatch(text if text.isascii() else text.translate(_NARROW)) is not None


def common_unit(cell: str) -> str | None:
    """The mg of 10 mg; but the st of 1st is no unit."""
    found = _MEASURE.fullmatch(cell[:60])
    return found[1] if found and _UNIT.fullmatch(found[1]) else None


def in_mixed_units(labels: list[str]) -> list[str]:
    """An example of each unit, if most labels are measures and the units differ."""
    measures = [(unit, label) for label in labels if (unit := common_unit(label))]
    examples = dict(measures)
    return list(examples.values()) if len(examples) > 1 and 2 * len(measures) > len(labels) else []


@dataclass
class Numerals:
    """A column's cells as numbers. The masks and arrays have an entry a cell."""

    with_point: np.ndarray  # NaN where a cell is no number
    with_comma: np.ndarray  # the same, but for cells with two readings
    shown: frozenset[str] = frozenset()  # decimal marks of the cells that have one reading
    unit: str = ""  # a currency, "%", or a measure such as "mm"
    changes: tuple[str, ...] = ()  # readings that the user should hear of

    @property
    def ambiguous(self) -> np.ndarray:
        return (self.with_point != self.with_comma) & ~np.isnan(self.with_point)

    def values(self, decimal: str | None) -> np.ndarray:
        return self.with_comma if decimal == "," else self.with_point


def parse_numerals(cells: pd.Series, unit: str | None = None) -> Numerals:
    """Read a column, in its own unit unless one is given. Do not write to the arrays."""
    if is_numeric_dtype(cells.dtype) and cells.dtype.kind not in "bc":
        values = cells.to_numpy(np.float64, na_value=np.nan)
        return Numerals(values, values)
    if cells.dtype == object:
        stored = cells.map(_is_stored_number).to_numpy(bool)
        numerals = _parse_text(cells.mask(stored).astype(TEXT), unit)
        numerals.with_point[stored] = numerals.with_comma[stored] = cells[stored].astype(float)
        return numerals
    if is_text(cells):
        return _parse_text(cells, unit)
    nothing = np.full(len(cells), np.nan)
    return Numerals(nothing, nothing)


def _is_stored_number(cell: object) -> bool:
    return isinstance(cell, Real | Decimal) and not isinstance(cell, bool)


def _parse_text(cells: pd.Series, unit: str | None) -> Numerals:
    text = pa.array(cells, pa.large_string()).fill_null("")
    head = text[:_CELLS_SAMPLED]
    if 2 * len(head.unique()) > len(head):
        return _parse_spellings(text, unit)
    distinct = text.unique()  # Where cells repeat, read each spelling once.
    found = _parse_spellings(distinct, unit)
    at = np.asarray(pc.index_in(text, distinct))
    return replace(found, with_point=found.with_point[at], with_comma=found.with_comma[at])


def _parse_spellings(text: pa.Array, unit: str | None) -> Numerals:
    if _matches(text, r"[\x{ff01}-\x{ff5e}]").any():
        text = pa.array([cell.translate(_NARROW) for cell in text.to_pylist()], text.type)
    text = pc.utf8_trim_whitespace(text)
    plain = _matches(text, f"^{PLAIN}$")
    point = np.full(len(text), np.nan)
    point[plain] = _floats(text.filter(plain))
    comma = point.copy()
    dotted = _matches(text, r"\.", among=plain)
    either = _matches(text, f"^{TWO_READINGS}$", among=dotted)
    comma[either] = np.round(point[either] * 1000)
    shown = {"."} if (dotted & ~either).any() else set()

    changes: tuple[str, ...] = ()
    dressed = _matches(text, r"\d", among=~plain)
    if dressed.any():
        sample = text.filter(dressed)[:_ROWS_OF_EVIDENCE].to_pylist()
        unit = unit or _currency(sample) or unit
        if unit is None and dressed.sum() > plain.sum() and (unit := _measure(sample)):
            changes += (f"the numbers are in {unit}",)
        rest = _parse_dressed(text.filter(dressed), unit or "")
        point[dressed], comma[dressed] = rest.with_point, rest.with_comma
        shown |= rest.shown
        if changes:  # A bare number among measures may be in any unit.
            bare = ~np.asarray(pc.match_substring(text, unit)) & (point != 0)
            point[bare] = comma[bare] = np.nan
    nil = _matches(text, rf"^(?:(?:{_CURRENCY})\s*[-–]|[-–]\s*(?:{_CURRENCY}))$", ~plain & ~dressed)
    if nil.any():
        point[nil] = comma[nil] = 0
        changes += (f"'{text[int(nil.argmax())]}' is 0, as in accounts",)
    percent = _matches(text, "%", among=dressed & ~np.isnan(point))
    if percent.any():
        point[percent] /= 100
        comma[percent] /= 100
        doubtful = ~percent & (np.abs(point) > 1)  # Among percentages, is 12 meant as 12%?
        point[doubtful] = comma[doubtful] = np.nan
    return Numerals(
        point, comma, frozenset(shown), "%" if percent.any() else (unit or "").strip("%"), changes
    )


def _currency(cells: list[str]) -> str | None:
    amounts = (re.search(_CURRENCY, cell) for cell in cells if looks_numeric(spell(cell)))
    return next((amount[0] for amount in amounts if amount), None)


def _measure(cells: list[str]) -> str:
    """The unit after most numbers. The rest are then not read, and so are asked about."""
    units = Counter(found[1] for cell in cells if (found := _MEASURE.fullmatch(cell[:60])))
    return next((unit for unit, count in units.items() if 4 * count >= 3 * len(cells)), "")


def _parse_dressed(text: pa.Array, unit: str) -> Numerals:
    """Cells with decimal commas, grouped digits, a unit or an accountant's minus."""
    if _matches(text, r"[^-\d.,]|-$").any():
        if unit:
            text = pc.replace_substring(text, unit, " ", max_replacements=1)
        for pattern, replacement in _REWRITES:
            text = _replace(text, pattern, replacement)
    point, comma = _read_with(text, ".", ","), _read_with(text, ",", ".")
    no_point, no_comma = np.isnan(point), np.isnan(comma)
    shown = {".": no_comma & ~no_point, ",": no_point & ~no_comma}
    return Numerals(
        np.where(no_point, comma, point),
        np.where(no_comma, point, comma),
        frozenset(mark for mark, cells in shown.items() if cells.any()),
    )


def _read_with(text: pa.Array, decimal: str, thousands: str) -> np.ndarray:
    group = f"[{thousands} '’]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}})"
    pattern = rf"^[-+]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?$"
    valid = _matches(text, pattern)
    digits = _replace(text.filter(valid), group, "")
    values = np.full(len(text), np.nan)
    values[valid] = _floats(pc.replace_substring(digits, decimal, "."))
    return values


def _matches(text: pa.Array, pattern: str, among: np.ndarray | None = None) -> np.ndarray:
    if among is None or among.all():
        return np.asarray(pc.match_substring_regex(text, pattern))
    found = among.copy()
    if among.any():
        found[among] = _matches(text.filter(among), pattern)
    return found


def _replace(text: pa.Array, pattern: str, replacement: str) -> pa.Array:
    """Looking is several times faster than replacing, and most patterns occur nowhere."""
    if not _matches(text, pattern).any():
        return text
    return pc.replace_substring_regex(text, pattern, replacement)


def _floats(text: pa.Array) -> np.ndarray:
    return np.asarray(text.cast(pa.float64()))
