"""Numbers as people write them, read a column at a time.

Most cells can be read in one way only, whatever their convention. `1,234` and `1.234` can be
read in two, so both readings are kept until something shows which mark is the decimal one.
"""

import re
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_numeric_dtype

from gdlab.tables.cells import is_text

PLAIN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
TWO_READINGS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_CELLS_SAMPLED = 10_000
_CURRENCY = (
    r"(?:US|R|C|A|AU|CA|NZ|HK|MX|S)?[$€£¥₹₩₽₺₪₱₫₦฿￥]|S/\.?|Rs\.?|kr\.?|zł|Kč|円|元"
    r"|USD|EUR|GBP|JPY|CHF|CAD|AUD|CNY|INR|MXN|BRL|PEN|COP|ARS|CLP|SEK|NOK|DKK|PLN"
)
_LOOSE = re.compile(
    rf"['(+\-−– ]*(?:{_CURRENCY})?[(+\-−– ]*[.,]?\d(?:[\d.,'’ ]*\d)?\.?(?:[eEdD][-+−]?\d+)?"
    rf" ?(?:%|{_CURRENCY})?[)-]?|[-+]?(?i:inf|infinity)"
)
# Plainly a quantity, though no convention here reads it: 1.2M, 12 kg, 3/4, 1,23,4, 1.5x10^3.
_QUANTITY = (
    r"^[-+(]*[.,]?\p{N}[\p{N}.,'’_٫٬．， ]*"
    r"(?:/\d+|[x×*] ?10\S+|(?i:k|m|mm|b|bn|[kmµ]?g|[ck]m|m?l|lbs?)| \pL+\.?|°[CF]?|‰)?\)?$"
)
# Each pair rewrites a cell towards the form that a computer writes.
_REWRITES = (
    (r"[\t\x{a0}\x{2007}\x{2009}\x{202f}]", " "),
    (r"[\p{Cf}\x00]", ""),
    (r"[−–]", "-"),
    (rf"^'|{_CURRENCY}|%", ""),
    (r"^ +| +$", ""),
    (r"^([-+(]) +| +(\))$", r"\1\2"),
    (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),
    (r"(\d)[dD]([-+]\d+)$", r"\1e\2"),
)


def looks_numeric(text: str) -> bool:
    """A quick test of one cell, for finding a file's separator and header."""
    return _LOOSE.fullmatch(text) is not None


@dataclass
class Numerals:
    """A column's cells as numbers. The masks and arrays have an entry a cell."""

    with_point: np.ndarray  # NaN where a cell is no number
    with_comma: np.ndarray  # the same, but for cells with two readings
    shown: frozenset[str] = frozenset()  # decimal marks of the cells that have one reading
    unread: np.ndarray | None = None  # quantities that cannot be read safely
    percent: bool = False

    @property
    def ambiguous(self) -> np.ndarray:
        return (self.with_point != self.with_comma) & ~np.isnan(self.with_point)

    def values(self, decimal: str | None) -> np.ndarray:
        return self.with_comma if decimal == "," else self.with_point


def parse_numerals(cells: pd.Series) -> Numerals:
    """Read a column. The arrays may be views of it, so do not write to them."""
    if is_numeric_dtype(cells.dtype) and cells.dtype.kind not in "bc":
        values = cells.to_numpy(np.float64, na_value=np.nan)
        return Numerals(values, values)
    if cells.dtype == object:
        stored = cells.map(_is_stored_number).to_numpy(bool)
        numerals = _parse_text(cells.mask(stored).astype("str"))
        numerals.with_point[stored] = numerals.with_comma[stored] = cells[stored].astype(float)
        return numerals
    if is_text(cells):
        return _parse_text(cells)
    nothing = np.full(len(cells), np.nan)
    return Numerals(nothing, nothing)


def _is_stored_number(cell: object) -> bool:
    return isinstance(cell, Real | Decimal) and not isinstance(cell, bool)


def _parse_text(cells: pd.Series) -> Numerals:
    text = pa.array(cells, pa.large_string()).fill_null("")
    head = text[:_CELLS_SAMPLED]
    if 2 * len(head.unique()) > len(head):
        return _parse_spellings(text)
    distinct = text.unique()  # Where cells repeat, read each spelling once.
    found = _parse_spellings(distinct)
    at = np.asarray(pc.index_in(text, distinct))
    unread = None if found.unread is None else found.unread[at]
    return Numerals(found.with_point[at], found.with_comma[at], found.shown, unread, found.percent)


def _parse_spellings(text: pa.Array) -> Numerals:
    text = pc.utf8_trim_whitespace(text)
    plain = _matches(text, f"^{PLAIN}$")
    point = np.full(len(text), np.nan)
    point[plain] = _floats(text.filter(plain))
    comma = point.copy()
    dotted = _matches(text, r"\.", among=plain)
    either = _matches(text, f"^{TWO_READINGS}$", among=dotted)
    comma[either] = np.round(point[either] * 1000)
    shown = {"."} if (dotted & ~either).any() else set()
    unread = np.zeros(len(text), bool)

    dressed = _matches(text, r"\p{N}", among=~plain)
    if dressed.any():
        rest = _parse_dressed(text.filter(dressed))
        point[dressed], comma[dressed] = rest.with_point, rest.with_comma
        unread[dressed] = rest.unread
        shown |= rest.shown
    percent = _matches(text, "%", among=dressed & ~np.isnan(point))
    if percent.any():
        point[percent] /= 100
        comma[percent] /= 100
        unread |= ~percent & (np.abs(point) > 1)  # Among percentages, is 12 meant as 12%?
    return Numerals(point, comma, frozenset(shown), unread, bool(percent.any()))


def _parse_dressed(text: pa.Array) -> Numerals:
    """Cells with decimal commas, grouped digits, currency or an accountant's minus."""
    bare = text
    if _matches(text, r"[^-\d.,]|-$").any():
        for pattern, replacement in _REWRITES:
            bare = _replace(bare, pattern, replacement)
    point, comma = _read_with(bare, ".", ","), _read_with(bare, ",", ".")
    no_point, no_comma = np.isnan(point), np.isnan(comma)
    shown = {".": no_comma & ~no_point, ",": no_point & ~no_comma}
    neither = no_point & no_comma
    return Numerals(
        np.where(no_point, comma, point),
        np.where(no_comma, point, comma),
        frozenset(mark for mark, cells in shown.items() if cells.any()),
        _matches(bare, _QUANTITY, among=neither) | _in_other_currency(text, among=~neither),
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


def _in_other_currency(text: pa.Array, among: np.ndarray) -> np.ndarray:
    """The cells whose currency is not that of the column's first amount."""
    amounts = _matches(text, _CURRENCY, among)
    if not amounts.any():
        return amounts
    first = text[int(amounts.argmax())].as_py()
    sign = re.findall(_CURRENCY, first)[0]
    return amounts & ~np.asarray(pc.match_substring(text, sign))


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
