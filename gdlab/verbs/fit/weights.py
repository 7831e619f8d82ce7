"""Row weights: a column, or a formula over columns such as 1/sd^2."""

import dataclasses
import re

import numpy as np

from gdlab import tables
from gdlab.core.arrays import precision
from gdlab.errors import InputError
from gdlab.verbs.fit.curves import parsed

_ERROR_BARS = re.compile(
    r"(?i)(?:.*[\W_])?(?:y?(?:sd|sem?|err(?:or)?s?)|std?(?:dev|err)?|sigma|σ|dy|deviation"
    r"|unc(?:ertainty)?|(var(?:iance)?))(?:[\W_].*)?"
)
_INVERTED = re.compile(r"(?i)(?:.*[\W_])?(?:inv.*|w|weights?|1)(?:[\W_].*)?")


def with_weights(table: tables.Table, text: str | None) -> tuple[tables.Table, list[str]]:
    """The table with a column called `text`; and the error bars in it, which are no features."""
    if text is None or table.has(text) or not re.search(r"[/^*]", text):
        return table, []
    formula = parsed(text, frozenset(table.columns))
    columns = {name: tables.read_column(table, table.find(name)) for name in formula.variables}
    present = np.ones(len(table.frame), bool)
    for column in columns.values():
        if column.labels is not None:
            raise InputError(f"The weights need numbers, but column '{column.name}' holds text.")
        column.check_words(np.ones_like(present))
        present &= column.present
    with precision(np.float64), np.errstate(all="ignore"):
        values = np.where(present, formula({n: c.values for n, c in columns.items()}), np.nan)
    if (lost := present & ~np.isfinite(values)).any():
        where = ", ".join(f"{c.name} is {c.values[lost.argmax()]:g}" for c in columns.values())
        raise InputError(f"The weight {text} has no finite value where {where or 'it is used'}.")
    frame = table.frame.copy(deep=False)
    frame[" ".join(text.split())] = values
    bars = [column.name for column in columns.values() if _ERROR_BARS.fullmatch(column.name)]
    return dataclasses.replace(table, frame=frame), bars


def doubts(table: tables.Table, text: str | None) -> list[str]:
    """A note, if the weights are a column that is named like error bars."""
    name = table.find(text) if text is not None and table.has(text) else ""
    if not (found := _ERROR_BARS.fullmatch(name)) or _INVERTED.fullmatch(name):
        return []
    typed = (name if name.isidentifier() else f"`{name}`") + ("" if found[1] else "^2")
    note = f"Rows with a larger '{name}' count more. If it holds error bars, they should count less"
    return [f"{note}: --weights '1/{typed}'"]
