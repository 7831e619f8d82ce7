"""A loss, a start and, if there are any, the rows that the loss averages over."""

import contextlib
import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.core.arrays import Rows, as_rows, count_rows, needs_64_bits, precision, private_copy
from gdlab.core.layout import Layout
from gdlab.errors import InputError
from gdlab.memo import once
from gdlab.optimizers.vectors import Tree
from gdlab.tracing import Snapshot, Traced, pinned, recipe_of, trace, untraceable

STARTS_WORTH_VECTORISING = 32
MOST_NUMBERS_WRITTEN = 24
RUNNING_STATISTICS = (
    "Running statistics, as in batch normalisation, are not parameters, and gdlab does not carry "
    "them between steps. Start from the parameters alone, normalise with each batch's own "
    "statistics, and return only the loss. In Flax: x0=variables['params'], and "
    "`logits, _ = model.apply({**variables, 'params': params}, X, mutable=['batch_stats'])`."
)


class Problem:
    """Something to minimise.

    Args:
        loss: `loss(params)` returns a scalar. With `data=(X, y)`, `loss(params, X, y)` returns the
            mean over the rows that it is given. A parameter named `key` gets a fresh random key
            each step; if `key` has a default, scoring leaves it out.
        x0: A number, an array, any pytree, or a function `init(key)`.
        data: Arrays with a row for each example.
        validation: Rows like those of `data`, which are only scored.
        name: The problem's name in summaries and figures.
        names: A name for each parameter.
        optimum: The parameters at the minimum, if you know them.

    >>> Problem(lambda x: x**2 - 4 * x + 5, x0=0.0)
    """

    quadratic = False  # The Hessian is the same everywhere, and has no negative eigenvalue.
    rowwise = False  # The loss is known to be a mean over rows, so it can be taken in any blocks.
    owns_data = False  # No edit of the user's can reach its rows.
    _drawn: dict[int, np.ndarray] | None = None
    source: str | None = None  # The Python call that makes it, where gdlab knows one.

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
        self.data, self.validation = as_rows(data, "data"), as_rows(validation, "validation")
        if self.validation and _row_shapes(self.validation) != _row_shapes(self.data):
            raise InputError("`validation` must hold arrays with the same columns as `data`.")
        # A module is callable too, but is a tree of parameters.
        self.has_random_start = callable(x0) and not any(
            hasattr(leaf, "dtype") for leaf in jax.tree.leaves(x0)
        )
        self._first_start = x0(jax.random.key(0)) if self.has_random_start else x0
        self.layout = self._own_layout = Layout(self._first_start)
        self._convention = Convention.of(loss)

    def __repr__(self) -> str:
        rows = f", {self.rows:,} rows" if self.data else ""
        return f"Problem({self.name}: {self.layout.size:,} parameters{rows})"

    @property
    def optimum(self) -> Any:
        """The parameters at the minimum, where they are known."""
        return self._optimum

    @property
    def rows(self) -> int:
        return count_rows(self.data)

    @property
    def takes_key(self) -> bool:
        return self._convention.takes_key

    def label(self, position: int) -> str:
        """The user's name for one coordinate."""
        return self.names[position] if self.names else self.layout.label(position)

    def start(self, seed: int = 0) -> Any:
        if not self.has_random_start:
            return self.x0
        return self.x0(jax.random.key(seed)) if seed else self._first_start

    def flat_starts(self, seeds: Sequence[int] | np.ndarray) -> np.ndarray:
        """The start for each seed, a row each. A frozen problem draws each only once."""
        drawn = {} if self._drawn is None or not self.has_random_start else self._drawn
        if new := [seed for seed in dict.fromkeys(map(int, seeds)) if seed not in drawn]:
            drawn.update(zip(new, self._draw(new), strict=True))
        return np.array([drawn[seed] for seed in seeds])

    def _draw(self, seeds: list[int]) -> Iterable[np.ndarray]:
        flatten = self.layout.flatten
        if self.has_random_start and len(seeds) > STARTS_WORTH_VECTORISING:
            # An `init` that draws from NumPy fails here, or gives every seed the same numbers.
            with contextlib.suppress(jax.errors.JAXTypeError, jax.errors.JAXIndexError):
                keys = jax.vmap(jax.random.key)(np.asarray(seeds, np.uint32))
                table = np.asarray(jax.vmap(lambda key: flatten(self.x0(key)))(keys))
                if np.allclose(table[-1], flatten(self.x0(keys[-1])), rtol=1e-4, atol=0):
                    return table
        return (flatten(self.start(seed)) for seed in seeds)

    def starting_at(self, x0: Any) -> Self:
        """The same problem from another start."""
        point = self.layout.flatten(x0)
        start, source = self._own_layout.unflatten(point), None
        if self.source and isinstance(point, np.ndarray) and len(point) <= MOST_NUMBERS_WRITTEN:
            source = f"{self.source}.starting_at({point.tolist()})"
        return self.changed(x0=start, _first_start=start, has_random_start=False, source=source)

    def on_rows(self, kept: np.ndarray) -> Self:
        """The same problem on some of its rows."""
        return self.changed(data=jax.tree.map(lambda array: array[kept], self.data), source=None)

    def changed(self, **attributes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def compact(self, steps: float) -> Rows:
        """Rows with the same loss as `data` at every point, if that saves work in `steps` steps."""
        return self.data

    def loss_at(self, params: Tree, rows: Rows, key: jax.Array | None = None) -> jax.Array:
        """The loss at these trained leaves. Without a key, it is the score: never random."""
        return self._convention.call(self.loss, self.layout, params, rows, key)

    def evaluate(self, x: jax.Array, rows: Rows, key: jax.Array | None = None) -> jax.Array:
        """The same, at a point's coordinates."""
        return self.loss_at(self.layout.split(x), rows, key)

    def frozen(self, dtype: Any = None) -> Self:
        """The problem as it stands now, for a result to keep. A `dtype` is for every leaf."""
        frozen = self if isinstance(self.loss, Snapshot) and self.owns_data else self._copied()
        layout = frozen._own_layout if dtype is None else frozen._own_layout.cast(dtype)
        if layout.dtype != np.float64 and frozen._has_wide_integers:
            layout = layout.with_coordinates(np.float64)
        return frozen if layout == frozen.layout else frozen.changed(layout=layout)

    @property
    def snapshot(self) -> Snapshot:
        assert isinstance(self.loss, Snapshot), "Only a frozen problem has one."
        return self.loss

    def traced(self, rows: Rows, count: int, with_key: bool = False) -> Traced:
        """A frozen problem's loss on `count` such rows, as `f(leaves, rows, key)`."""
        arrays, structure = jax.tree.flatten(rows)
        forms = tuple(((count, *array.shape[1:]), array.dtype) for array in arrays)
        signature = self._convention, self.layout, structure, forms, with_key
        return self.snapshot.trace(signature, functools.partial(_trace, *signature))

    def _copied(self) -> Self:
        frozen = self.changed(loss=Snapshot(self.loss, "The loss"), owns_data=True, _drawn={})
        if not self.owns_data:
            rows = self.data, self.validation
            frozen.data, frozen.validation = jax.tree.map(private_copy, rows)
        if self.has_random_start:
            frozen.x0 = pinned(self.x0)[0]
        else:
            frozen.x0 = frozen._first_start = self._own_layout.unflatten(
                self.layout.flatten(self.x0)
            )
        vars(frozen).pop("_has_wide_integers", None)
        return frozen

    @functools.cached_property
    def _has_wide_integers(self) -> bool:
        """Then JAX must compute in 64 bits, whatever the leaves' types."""
        fixed = [leaf for leaf in self.layout.fixed if isinstance(leaf, np.ndarray)]
        read = [*jax.tree.leaves((self.data, self.validation)), *fixed, *self.snapshot.arrays]
        return any(map(needs_64_bits, read))


@dataclasses.dataclass(frozen=True)
class Convention:
    """How a loss is to be called, from its signature."""

    takes_key: bool = False
    needs_key: bool = False

    @classmethod
    def of(cls, loss: Callable[..., Any]) -> "Convention":
        try:
            parameters = inspect.signature(getattr(loss, "subject", None) or loss).parameters
        except ValueError:  # A compiled function may have no signature.
            return cls()
        key = parameters.get("key")
        return cls(key is not None, key is not None and key.default is key.empty)

    def call(self, loss: Any, layout: Layout, params: Tree, rows: Rows, key: Any) -> jax.Array:
        if key is None and self.needs_key:
            key = jax.random.key(0)
        keywords = {"key": key} if self.takes_key and key is not None else {}
        try:
            value = loss(layout.merge(params), *rows, **keywords)
        except InputError:
            raise
        except Exception as error:
            if type(error).__name__ in ("ModifyScopeVariableError", "ScopeCollectionNotFound"):
                raise InputError(RUNNING_STATISTICS) from error
            raise untraceable("The loss", error) from error
        return _scalar(value).astype(jax.dtypes.canonicalize_dtype(layout.dtype))


def _scalar(value: Any) -> jax.Array:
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
    return jnp.asarray(value).reshape(())


def _trace(
    convention: Convention, layout: Layout, structure: Any, forms: Any, with_key: bool, loss: Any
) -> Traced:
    def traced() -> Traced:
        rows = structure.unflatten([jax.ShapeDtypeStruct(*form) for form in forms])
        key = jax.eval_shape(jax.random.key, 0) if with_key else None
        function = functools.partial(convention.call, loss, layout)
        return trace(function, layout.leaf_shapes(), rows, key, is_loss=True)

    with precision(layout.dtype):
        recipe = recipe_of(loss)
        return once((recipe, layout, forms, with_key), traced) if recipe else traced()


def _row_shapes(rows: Rows) -> list[tuple[int, ...]]:
    return [array.shape[1:] for array in jax.tree.leaves(rows)]
