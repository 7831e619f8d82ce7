"""Results as JSON."""

import inspect
import json
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from gdlab.optimizers import Optimizer
from gdlab.verbs.result import Result

# Left out of a run inside another result, which would have to be run again to give them.
BY_STEP = ("history", "path", "path_steps")


def to_json(result: Result, extras: dict[str, Any]) -> str:
    attributes = {name: _field(result, name) for name in result.fields}
    return json.dumps(plain(attributes | extras), allow_nan=False)


def plain(value: Any) -> Any:
    """The same value in JSON's own types. A number that is not finite becomes None."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, int | str):
        return value
    if value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return plain(jax.random.key_data(value))
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return plain(value.tolist())
    if isinstance(value, pd.DataFrame):
        return plain(with_labels(with_flat_columns(value)).to_dict("records"))
    if isinstance(value, pd.Series | Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Result):
        return {name: plain(_field(value, name)) for name in value.fields if name not in BY_STEP}
    if isinstance(value, Optimizer):
        return plain({"name": value.name} | value.hyperparameters)
    if not jax.tree_util.all_leaves([value]):  # A model, such as Equinox's.
        return {
            jax.tree_util.keystr(path, simple=True, separator="/"): plain(leaf)
            for path, leaf in jax.tree.leaves_with_path(value)
            if hasattr(leaf, "dtype")
        }
    return "<function>" if callable(value) else str(value)


def _field(result: Result, name: str) -> Any:
    """An attribute, or what a method gives with its defaults."""
    value = getattr(result, name)
    return value() if inspect.ismethod(value) else value


def with_flat_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Columns on two levels become `outer[inner]`."""
    if table.columns.nlevels == 1:
        return table
    return table.set_axis([f"{outer}[{inner}]" for outer, inner in table.columns], axis=1)


def with_labels(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its index as a first column, if the index holds names."""
    if table.index.dtype.kind in "iu":
        return table
    return table.reset_index(names=table.index.name or "name", allow_duplicates=True)
