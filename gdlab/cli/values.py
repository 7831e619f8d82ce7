"""From an option's text to numbers, ranges, names and settings."""

import csv
import math
import re
from typing import Any

import numpy as np

from gdlab.errors import InputError

MOST_VALUES = 10_000_000
Range = tuple[float | None, float | None]
_WORDS = {"true": True, "false": False, "none": None}


def number(text: str, option: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{option} needs a number, not '{text.strip():.60}'.") from None


def whole(text: str, option: str) -> int:
    """A count, which may be written as 1e6."""
    value = number(text, option)
    if not value.is_integer():
        raise InputError(f"{option} needs a whole number, not '{text.strip():.60}'.")
    return int(value)


def numbers(text: str, option: str) -> float | np.ndarray:
    """One number, or an array from a list of numbers and ranges."""
    if "," not in text and ":" not in text:
        return number(text, option)
    parts, size = [], 0
    for part in text.rstrip(", ").split(","):
        parts.append(_range(part, option) if ":" in part else np.array([number(part, option)]))
        size += len(parts[-1])
        check_size(size, option)
    return np.concatenate(parts)


def wholes(text: str, option: str) -> int | list[int]:
    """One count, or a list of them. A range's values are rounded."""
    if ":" in text:
        return list(dict.fromkeys(round(value) for value in np.ravel(numbers(text, option))))
    if "," in text:
        return [whole(part, option) for part in text.rstrip(", ").split(",")]
    return whole(text, option)


def check_size(size: float, option: str) -> None:
    if size > MOST_VALUES:
        raise InputError(f"{option} gives {size:,} values; the limit is {MOST_VALUES:,}.")


def names(texts: list[str]) -> list[str]:
    """The items of comma-separated lists. Double quotes keep a comma inside one."""
    try:
        rows = list(csv.reader(texts, skipinitialspace=True))
    except csv.Error:
        raise InputError("A list of names must be one line, separated by commas.") from None
    return [item.strip() for row in rows for item in row if item.strip()]


def by_name(texts: list[str], option: str) -> dict[str, float]:
    """`a=1,b=2` as a dict."""
    items = [item.rpartition("=") for item in names(texts)]
    given = {name.strip(): value for name, _, value in items}
    if "" in given or len(given) < len(items):
        raise InputError(f"{option} must name every value once, as in a=1,b=2.")
    return {name: number(value, option) for name, value in given.items()}


def ranges(texts: list[str], option: str) -> Range | dict[str, Range]:
    """`a=0:,b=-1:1` as a dict of pairs, with None for an open end; `0:1` as one pair."""
    items = [item.rpartition("=") for item in names(texts)]
    given = {name.strip(): text.split(":") for name, _, text in items}
    is_named = "" not in given and len(given) == len(items)
    if not (is_named or len(items) == 1) or any(len(ends) != 2 for ends in given.values()):
        raise InputError(f"{option} gives each parameter one range LOW:HIGH, as in a=0:,b=-1:1.")

    def end(text: str) -> float | None:
        return number(text, option) if text.strip() else None

    pairs = {name: (end(low), end(high)) for name, (low, high) in given.items()}
    return pairs if is_named else pairs[""]


def split_specs(text: str) -> list[str]:
    """`sgd,adam:lr=0.1,0.2` as two optimizers: a comma ends one only if a new name follows."""
    return re.split(r",(?![-+\d]|\.\d|\s*\w+=|log:|lin:)", text.strip(", "))


def split_settings(text: str) -> tuple[str, dict[str, str]]:
    """`lion:b1=0.95:b2=0.98` as a name and its settings."""
    name, *settings = re.split(r"[:,]\s*(?=\w+=)", text.strip())
    return name, dict(setting.split("=", 1) for setting in settings)


def setting(text: str, option: str) -> Any:
    """A setting of unknown kind: a switch, a count, or numbers."""
    if text.casefold() in _WORDS:
        return _WORDS[text.casefold()]
    return whole(text, option) if text.isdigit() else numbers(text, option)


def _range(text: str, option: str) -> np.ndarray:
    kind, *parts = text.strip().split(":")
    if kind not in ("log", "lin") or len(parts) != 3:
        raise InputError(
            f"{option} cannot read '{text:.60}'. A range is log:FIRST:LAST:COUNT or "
            "lin:FIRST:LAST:COUNT, as in log:1e-4:1:50."
        )
    first, last, count = number(parts[0], option), number(parts[1], option), whole(parts[2], option)
    if not math.isfinite(last - first) or count < 1:
        raise InputError(f"The range {text} needs finite ends and a count of 1 or more.")
    if kind == "log" and min(first, last) <= 0:
        raise InputError(f"The range {text} needs ends above 0. Use lin: to include 0.")
    check_size(count, option)
    return np.geomspace(first, last, count) if kind == "log" else np.linspace(first, last, count)
