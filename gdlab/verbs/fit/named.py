"""Values that the user gives to parameters by name: starts, bounds, and those to hold fixed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gdlab.errors import InputError, unknown_name
from gdlab.problems.formulas import start_values
from gdlab.problems.models import Model, numbers

Range = tuple[float | None, float | None]


def checked_values(given: Any, keyword: str) -> dict[str, float]:
    if not isinstance(given, Mapping):
        raise InputError(f"`{keyword}` gives values by name, as in {keyword}={{'c': 0}}.")
    checked = {}
    for name, value in given.items():
        array = numbers(value, f"`{keyword}` for {name}")
        if array.size != 1:
            raise InputError(f"`{keyword}` must give {name} one number, not {array.size}.")
        checked[str(name)] = float(array.item())
    return checked


def checked_ranges(given: Any, fixed: Mapping[str, float]) -> dict[str, Range]:
    """With None at each open end."""
    example = "as in bounds={'a': (0, None)}"
    if not isinstance(given, Mapping):
        raise InputError(f"`bounds` gives ranges by name, {example}.")
    checked = {}
    for name, ends in given.items():
        if isinstance(ends, str | Mapping) or not np.iterable(ends) or len(list(ends)) != 2:
            raise InputError(f"`bounds` must give {name} a pair (low, high), {example}.")
        low, high = (
            None
            if end is None or (isinstance(end, float) and end == open_end)
            else checked_values({name: end}, "bounds")[str(name)]
            for end, open_end in zip(ends, (-np.inf, np.inf), strict=True)
        )
        if name in fixed:
            raise InputError(f"{name} is fixed, so it cannot also have bounds.")
        if low is not None and high is not None and low >= high:
            raise InputError(
                f"The low bound of {name}, {low:g}, must be below the high one, {high:g}. "
                "To hold it at one value, use `fixed`."
            )
        checked[str(name)] = low, high
    return checked


def range_table(ranges: Mapping[str, Range], names: Sequence[str]) -> np.ndarray:
    """Two rows, low and high, with a column for each name."""
    for name in ranges.keys() - set(names):
        raise unknown_name("parameter", name, names)
    table = np.array([ranges.get(name, (None, None)) for name in names], float).T
    return np.where(np.isnan(table), [[-np.inf], [np.inf]], table)


def started(model: Model, start: Any, fixed: Mapping[str, float]) -> Model:
    """The model at the user's start. Parameters that it does not name stay where they were."""
    if start is None:
        return model
    if model.names and isinstance(start, Mapping):
        for name in start.keys() & fixed.keys():
            raise InputError(f"{name} is fixed, so it cannot also have a start.")
        start = dict(zip(model.names, np.ravel(model.x0), strict=True)) | dict(start)
    if model.names and (isinstance(start, Mapping) or np.isscalar(start)):
        start = start_values(start, list(model.names))
    return model.starting_at(start)
