"""What a result says about itself, ready for a terminal, a notebook or a page."""

import html
import re
import unicodedata
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

MOST_ROWS_SHOWN = 24
MOST_ROWS_IN_HTML = 60
# Control characters, line separators, direction overrides and lone surrogates.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Summary:
    """Plain text throughout: nothing here is ever read as markup."""

    headline: str
    facts: dict[str, str] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # By caption, without index.
    notes: list[str] = field(default_factory=list)

    def text(self) -> str:
        facts = [[printable(name), printable(value)] for name, value in self.facts.items()]
        lines = [printable(self.headline), *_aligned(facts, [False, False])]
        for caption, table in self.tables.items():
            lines += ["", printable(caption)] if caption else [""]
            lines += _aligned(*_cells(table, MOST_ROWS_SHOWN))
        notes = [printable(note) for note in self.notes]
        return "\n".join([*lines, "", *notes] if notes else lines)

    def html(self) -> str:
        """A fragment that takes its look from the notebook or page around it."""
        parts = [_tag("p", _tag("strong", _escaped(self.headline)), 'class="headline"')]
        if self.facts:
            facts = (
                _tag("tr", _html_cell("th", name) + _html_cell("td", value))
                for name, value in self.facts.items()
            )
            parts.append(_tag("table", "".join(facts), 'class="facts"'))
        parts += [_html_table(caption, table) for caption, table in self.tables.items()]
        parts += [_tag("p", _escaped(note)) for note in self.notes]
        # These classes stop a notebook from reading `$ ... $` as a formula.
        return _tag("div", "\n".join(parts), 'class="gdlab tex2jax_ignore mathjax_ignore"')


def number(value: float, digits: int = 6) -> str:
    return f"{value:z.{digits}g}"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}" + ("" if amount == 1 else "s")


def printable(text: Any) -> str:
    """The text with each character that a terminal would obey spelt out, such as `\\x1b`."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def cell(value: Any) -> str:
    """One value as a table shows it. A missing one is a dash."""
    if isinstance(value, bool | np.bool_):
        return str(value)
    if isinstance(value, Integral):
        return f"{int(value):,}"
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "-"
    return number(float(value)) if isinstance(value, Real) else printable(value)


def _cells(table: pd.DataFrame, most: int) -> tuple[list[list[str]], list[bool]]:
    """Header and rows as text, without a long table's middle; and which columns are numbers."""
    is_long = len(table) > most
    shown = table.iloc[np.r_[: most // 2, -(most // 2) : 0]] if is_long else table
    values = list(shown.itertuples(index=False, name=None))
    rows = [[cell(value) for value in row] for row in values]
    if is_long:
        rows.insert(most // 2, ["..."] * table.shape[1])
    numeric = [any(isinstance(row[j], Real) and row[j] == row[j] for row in values)
               for j in range(table.shape[1])]  # fmt: skip
    return [[printable(name) for name in table.columns], *rows], numeric


def _aligned(rows: list[list[str]], to_right: list[bool]) -> list[str]:
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(text: str, width: int, right: bool) -> str:
        gap = " " * (width - _width(text))
        return gap + text if right else text + gap

    return [
        ("  " + "  ".join(map(padded, row, widths, to_right, strict=True))).rstrip() for row in rows
    ]


def _width(text: str) -> int:
    """The columns that a terminal gives the text."""
    spacing = (character for character in text if not unicodedata.combining(character))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in spacing)


def _html_table(caption: str, table: pd.DataFrame) -> str:
    (header, *rows), numeric = _cells(table, MOST_ROWS_IN_HTML)

    def row(tag: str, texts: list[str]) -> str:
        return _tag("tr", "".join(map(_html_cell, [tag] * len(texts), texts, numeric, strict=True)))

    title = _tag("caption", _escaped(caption), 'style="text-align:left"') if caption else ""
    body = "".join(row("td", texts) for texts in rows)
    return _tag("table", title + _tag("thead", row("th", header)) + _tag("tbody", body))


def _html_cell(tag: str, text: str, to_right: bool = False) -> str:
    return _tag(tag, _escaped(text), f'style="text-align:{"right" if to_right else "left"}"')


def _tag(name: str, content: str, attributes: str = "") -> str:
    return f"<{name} {attributes}".rstrip() + f">{content}</{name}>"


def _escaped(text: str) -> str:
    return html.escape(printable(text))
