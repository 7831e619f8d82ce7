"""What one cell says, as text: its spelling, and whether it stands for no value."""

import re
import unicodedata

import pandas as pd

# "None" is absent on purpose: it is a common category.
NO_VALUE = frozenset(
    {"", "?", "-", "--", "–", "—", "na", "n/a", "n.a", "nan", "null", "<na>", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
TEXT = pd.StringDtype("pyarrow", na_value=float("nan"))  # Text with NaN for its gaps.
_INVISIBLE = re.compile("[\0\u00ad\u200b\u200e\u200f\u2060\ufeff]")


def spell(cell: object) -> str:
    """A cell as tidy text. Spreadsheets store 2014 as 2014.0, so whole numbers lose the point."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16:
        return str(int(cell))
    if not isinstance(cell, str) and pd.isna(cell) is True:
        return ""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", str(cell))).split())


def fold(cell: object) -> str:
    """What stays the same however a name or a category is typed."""
    return unicodedata.normalize("NFKC", spell(cell)).casefold().rstrip(".")


def are_many(count: int, rows: int) -> bool:
    """Whether so many cells are more than stray gaps: a tenth of the rows, and not just one."""
    return count > 1 and 10 * count >= rows


def is_text(cells: pd.Series) -> bool:
    """Whether a column can hold text; that of a spreadsheet mixes it with numbers."""
    return cells.dtype == object or pd.api.types.is_string_dtype(cells.dtype)
