"""A loss, a start and, if there are any, the rows that the loss averages over."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.core.layout import Layout
from gdlab.errors import InputError

Rows = tuple[Any, ...]
RUNNING_STATISTICS = (
    "Running statistics, as in batch normalisation, are not parameters, and gdlab does not carry "
    "them between steps. Start from the parameters alone, normalise with each batch's own "
    "statistics, and return only the loss. In Flax: x0=variables['params'], and "
    "`logits, _ = model.apply({**variables, 'params': params}, X, mutable=['batch_stats'])`."
)


class Problem:
    """Something to minimise.

    `loss(params)` returns a scalar. With `data=(X, y)`, `loss(params, X, y)` returns the mean
    over the rows that it is given. A loss with a parameter named `key` gets a fresh random key
    each step; if `key` has a default, scoring leaves it out. `x0` is a number, an array, any
    pytree, or a function `init(key)`.

    >>> Problem(lambda x: x**2 - 4 * x + 5, x0=0.0)
    """

    quadratic = False  # The Hessian is the same everywhere, and has no negative eigenvalue.
    rowwise = False  # The loss is known to be a mean over rows, so it can be taken in blocks.

    def __init__(
        self,
        loss: Callable[..., Any],
        x0: Any,
        data: Any = None,
        validation: Any = None,
        *,
        name: str | None = None,
        names: Sequence[str] | None = None,
        optimum: Any = None,
    ) -> None:
        if not callable(loss):
            raise InputError("The loss must be a function. For a typed one, use gd.formula(...).")
        self.loss, self.x0, self.names, self._optimum = loss, x0, names, optimum
        self.name = name or getattr(loss, "__name__", "loss").replace("<lambda>", "loss")
        self.data, self.validation = _rows(data, "data"), _rows(validation, "validation")
        if self.validation and _row_shapes(self.validation) != _row_shapes(self.data):
            raise InputError("`validation` must hold arrays with the same columns as `data`.")
        first = self.start(0)
        self.layout = Layout(first)
        if any("batch_stats" in path for path in self.layout.paths) or (
            "BatchStat" in str(self.layout.treedef)
        ):
            raise InputError(RUNNING_STATISTICS)
        self._first_start = self.layout.flatten(first)
        self._key_parameter = _key_parameter(loss)

    def __repr__(self) -> str:
        rows = f", {self.rows:,} rows" if self.data else ""
        return f"Problem({self.name}: {self.layout.size:,} parameters{rows})"

    @property
    def optimum(self) -> Any:
        """The parameters at the minimum, where they are known."""
        return self._optimum

    @property
    def rows(self) -> int:
        return len(jax.tree.leaves(self.data)[0]) if self.data else 0

    @property
    def takes_key(self) -> bool:
        return self._key_parameter is not None

    @property
    def has_random_start(self) -> bool:
        # A module is callable too, but is a tree of parameters.
        return callable(self.x0) and not any(
            hasattr(leaf, "dtype") for leaf in jax.tree.leaves(self.x0)
        )

    def label(self, position: int) -> str:
        """The user's name for one number of the flat parameters."""
        return self.names[position] if self.names else self.layout.label(position)

    def start(self, seed: int = 0) -> Any:
        return self.x0(jax.random.key(seed)) if self.has_random_start else self.x0

    def starting_at(self, x0: Any) -> Self:
        """The same problem from another start."""
        moved, flat = copy.copy(self), self.layout.flatten(x0).astype(self.layout.dtype)
        moved.x0, moved._first_start = self.layout.unflatten(flat), flat
        return moved

    def flat_starts(self, seeds: Sequence[int]) -> np.ndarray:
        """The start for each seed, a row each."""
        if not self.has_random_start:
            return np.broadcast_to(self.layout.flatten(self.x0), (len(seeds), self.layout.size))
        if len(seeds) > 32:
            # An `init` written in NumPy cannot be vectorised.
            with contextlib.suppress(jax.errors.JAXTypeError, jax.errors.JAXIndexError):
                keys = jax.vmap(jax.random.key)(np.asarray(seeds, np.uint32))
                return np.asarray(jax.vmap(lambda k: self.layout.flatten(self.x0(k), jnp))(keys))
        flatten = self.layout.flatten
        return np.stack([flatten(self.start(s)) if s else self._first_start for s in seeds])

    def compact(self, steps: float) -> Rows:
        """Rows with the same loss as `data` at every point, if that saves work in `steps` steps."""
        return self.data

    def evaluate(self, x: jax.Array, rows: Rows, key: jax.Array | None = None) -> jax.Array:
        """The loss at flat parameters. Without a key, it is the score: never random."""
        keywords = {}
        if self._key_parameter is not None:
            if key is not None:
                keywords["key"] = key
            elif self._key_parameter.default is inspect.Parameter.empty:
                keywords["key"] = jax.random.key(0)
        try:
            value = self.loss(self.layout.unflatten(x), *rows, **keywords)
        except Exception as error:
            raise untraceable("The loss", error) from error
        if isinstance(value, tuple):
            raise InputError(f"The loss must return one number, not a tuple. {RUNNING_STATISTICS}")
        if not isinstance(value, jax.Array | np.ndarray | np.number | int | float):
            raise InputError(f"The loss must return a scalar, not {type(value).__name__}.")
        if jnp.size(value) != 1:
            raise InputError(
                f"The loss must return a scalar, but it returns shape {jnp.shape(value)}. "
                "Take its mean or sum."
            )
        if jnp.iscomplexobj(value):
            raise InputError("The loss must return a real scalar, but it is complex.")
        return jnp.asarray(value, x.dtype).reshape(())


def untraceable(what: str, error: Exception) -> InputError:
    """The error for a user's function that failed while JAX traced it."""
    kind = type(error).__name__
    if isinstance(error, jax.errors.TracerBoolConversionError):
        cause = "branches on a value; use jnp.where, & and | in place of if, and, or"
    elif isinstance(error, jax.errors.JAXTypeError):
        cause = "passes a traced value to NumPy, math or float; use jax.numpy's functions"
    elif kind in ("ModifyScopeVariableError", "ScopeCollectionNotFound") or "BatchNorm" in str(
        error
    ):
        return InputError(RUNNING_STATISTICS)
    else:
        first_line = str(error).strip().partition("\n")[0]
        cause = f"fails with {kind}: {first_line[:300].rstrip('.')}"
    return InputError(f"{what} {cause}.")


def _key_parameter(loss: Callable[..., Any]) -> inspect.Parameter | None:
    try:
        return inspect.signature(loss).parameters.get("key")
    except ValueError:  # A compiled function may have no signature.
        return None


def _rows(data: Any, what: str) -> Rows:
    if data is None:
        return ()
    is_several = isinstance(data, tuple) or (
        isinstance(data, list) and all(hasattr(item, "shape") for item in data)
    )
    try:
        rows = jax.tree.map(
            np.asarray,
            tuple(data) if is_several else (data,),
            is_leaf=lambda node: isinstance(node, list),
        )
    except ValueError as error:
        raise InputError(f"`{what}` has rows of unequal lengths.") from error
    arrays = jax.tree.leaves(rows)
    if any(array.ndim == 0 or array.dtype.kind not in "biufV" for array in arrays):
        raise InputError(f"`{what}` must hold arrays of numbers, with a row for each example.")
    lengths = [len(array) for array in arrays]
    if len(set(lengths)) > 1:
        listed = " and ".join(map(str, lengths))
        raise InputError(f"The arrays in `{what}` have unequal lengths: {listed} rows.")
    if not any(lengths):
        raise InputError(f"`{what}` has no rows.")
    return rows


def _row_shapes(rows: Rows) -> list[tuple[int, ...]]:
    return [array.shape[1:] for array in jax.tree.leaves(rows)]
