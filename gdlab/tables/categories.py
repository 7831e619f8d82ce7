"""A column's cells as categories: which spellings are one level, and which are no value."""

from collections import Counter

import numpy as np
import pandas as pd

from gdlab.tables.cells import are_many, fold, spell
from gdlab.tables.numerals import looks_numeric
from gdlab.tables.table import Table

_ALSO_NAMES = ("na", "null", "-", "--", "–")  # North America, a null allele, a negative test
_MOST_LISTED = 20


def read_categories(
    table: Table, name: str, declared: bool
) -> tuple[np.ndarray, list[str], list[str]]:
    """Codes into the labels, with -1 for no value; the labels, sorted; and notes on the reading."""
    cells = table.frame[name]
    codes, distinct = pd.factorize(cells.map(_as_text) if cells.dtype == object else cells)
    typed = [_as_text(value) for value in distinct.tolist()]
    counts: Counter[str] = Counter()
    for cell, count in zip(typed, np.bincount(codes + 1)[1:].tolist(), strict=True):
        counts[spell(cell)] += count
    groups: dict[str, list[str]] = {}
    for spelling, _ in counts.most_common():
        groups.setdefault(fold(spelling), []).append(spelling)
    marks = {key: groups.pop(key) for key in table.no_value & groups.keys()}
    notes = []
    are_codes = all(map(looks_numeric, groups))  # Among numbers, a mark is no value.
    for key in () if are_codes else sorted(marks.keys() - {"", *map(fold, table.missing)}):
        mark = marks[key][0]
        fits_in = all(_shape(group[0]) == _shape(mark) for group in groups.values())
        if declared or (key in _ALSO_NAMES and (fits_in or are_many(counts[mark], len(cells)))):
            groups[key] = marks[key]
            notes.append(f"In '{name}', '{mark}' is a category; --missing makes it no value.")

    alike = [group for group in groups.values() if group[1:]]
    merge = not declared and _are_words([spelling for group in alike for spelling in group])
    level = {each: group[0] if merge else each for group in groups.values() for each in group}
    merged = [f"{c!r} as {level[spell(c)]!r}" for c in typed if level.get(spell(c), c) != c]
    if merged and len(set(level.values())) < sum(spell(cell) in level for cell in typed):
        notes.append(f"In '{name}', read {_listed(merged)}.")
    if alike and not merge and not declared:
        notes.append(f"In '{name}', kept apart: {_listed([' / '.join(g) for g in alike])}.")
    labels = sorted(set(level.values()), key=_order)
    position = {label: i for i, label in enumerate(labels)}
    recode = [position.get(level.get(spell(cell), ""), -1) for cell in typed]
    return np.array([*recode, -1])[codes], labels, notes


def match_levels(cells: pd.Series, levels: list[str]) -> np.ndarray:
    """Each cell's index in `levels`, or NaN."""
    codes, distinct = pd.factorize(cells.map(spell) if cells.dtype == object else cells)
    exact = {level: i for i, level in enumerate(levels)}
    keys = Counter(_order(level)[:2] for level in levels)
    # Where letter case tells levels apart, a new spelling is a new level.
    alike = {_order(level)[:2]: i for level, i in exact.items() if len(keys) == len(levels)}
    spellings = map(spell, distinct.tolist())
    indices = [exact.get(cell, alike.get(_order(cell)[:2], np.nan)) for cell in spellings]
    return np.array([*indices, np.nan])[codes]


def _as_text(cell: object) -> str:
    return cell if isinstance(cell, str) else spell(cell)


def _shape(label: str) -> tuple[int, bool, bool]:
    return len(label), label.isalnum(), label.isupper()


def _are_words(spellings: list[str]) -> bool:
    """Web and WEB are one word. In codes such as AA and Aa, or mM and MM, case has meaning."""
    ordinary = all(s.isupper() or s.istitle() or s[1:] == s[1:].lower() for s in spellings)
    return ordinary and any(len(set(fold(spelling))) > 2 for spelling in spellings)


def _order(label: str) -> tuple[float, str, str]:
    """Numbers by value, then words by the alphabet."""
    is_number = label.removeprefix("-").replace(".", "", 1).isdecimal() and len(label) < 16
    return (float(label), "", label) if is_number else (np.inf, fold(label), label)


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _MOST_LISTED:,} more" if items[_MOST_LISTED:] else ""
    return ", ".join(items[:_MOST_LISTED]) + more
