"""Values that the user gives to parameters by name: starts, and those to hold fixed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gdlab.errors import InputError
from gdlab.problems.formulas import start_values
from gdlab.problems.models import Model, numbers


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
