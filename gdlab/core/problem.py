"""A loss, a start and, if there are any, the rows that the loss averages over."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np

from gdlab.ambient import has_mesh
from gdlab.core import nnx
from gdlab.core.arrays import (
    Rows,
    cast,
    count_rows,
    memory_size,
    needs_64_bits,
    precision,
    private_copy,
    usual_products,
)
from gdlab.core.bounds import Bounds, by_label
from gdlab.core.convention import Convention, Extras, TracedLoss
from gdlab.core.layout import Layout
from gdlab.core.model_state import refuse_state_in
from gdlab.core.sharding import users_mesh
from gdlab.core.streams import BatchFunction, DiskArrays, checked_rows, rows_and_stream
from gdlab.errors import InputError
from gdlab.memo import once
from gdlab.optimizers.vectors import Tree
from gdlab.tracing import Snapshot, Traced, pinned, recipe_of, trace

STARTS_WORTH_VECTORISING = 32
MOST_NUMBERS_WRITTEN = 24


class Problem:
    """Something to minimise.

    Args:
        loss: `loss(params)` returns a scalar, or that and a dict of metrics. With `data=(X, y)`,
            `loss(params, X, y)` returns the mean over the rows that it is given. A parameter
            named `key` gets a fresh random key each step; if it has a default, scoring leaves it
            out. One named `train` is true in steps and false in scoring.
        x0: A number, an array, any pytree, a Flax NNX module, or a function `init(key)`.
        data: Arrays with a row for each example, in memory or on disk; or `batch(seed, step)`.
        validation: Rows like those of `data`, which are only scored.
        model_state: What the model carries untrained, such as running statistics. The loss takes
            it as `model_state`, and returns the new one among its metrics, under that name.
        bounds: `(low, high)`: each a number, None, or a tree like `x0`.
        maximize: Go uphill. Results and goals are in the function's own values.
        name: The problem's name in summaries and figures.
        names: A name for each parameter.
        optimum: The parameters at the minimum, if you know them.

    >>> Problem(lambda x: x**2 - 4 * x + 5, x0=0.0)
    """

    quadratic = False  # The Hessian is the same everywhere, and has no negative eigenvalue.
    rowwise = False  # The loss is known to be a mean over rows, so it can be taken in any blocks.
    owns_data = False  # No edit of the user's can reach its rows.
    loss_keywords: Mapping[str, Any] = {}  # What gdlab's own losses are called with.
    _drawn: dict[int, np.ndarray] | None = None
    source: str | None = None  # The Python call that makes it, where gdlab knows one.

    def __init__(
        self,
        loss: Callable[..., Any],
        x0: Any,
        data: Any = None,
        validation: Any = None,
        *,
        model_state: Any = None,
        bounds: tuple[Any, Any] | None = None,
        maximize: bool = False,
        name: str | None = None,
        names: Sequence[str] | None = None,
        optimum: Any = None,
    ) -> None:
        if not callable(loss):
            raise InputError("The loss must be a function. For a typed one, use gd.formula(...).")
        self.loss, self.x0, self.names, self._optimum = loss, x0, names, optimum
        self.name = name or getattr(loss, "__name__", "loss").replace("<lambda>", "loss")
        # Where there is a stream, `data` holds a sample of its rows.
        self.data, self.stream = rows_and_stream(data)
        self.validation = _in_memory(validation)
        if self.validation and _row_shapes(self.validation) != _row_shapes(self.data):
            raise InputError("`validation` must hold arrays with the same columns as `data`.")
        # A module is callable too, but is a tree of parameters.
        self.has_random_start = callable(x0) and not any(
            hasattr(leaf, "dtype") for leaf in jax.tree.leaves(x0)
        )
        self._first_start = params = x0(jax.random.key(0)) if self.has_random_start else x0
        graph = nnx.Graph(params) if nnx.holds_modules(params) else None
        if graph and model_state is not None:
            raise InputError("An NNX module holds its own state, so it takes no `model_state`.")
        if graph:
            params, model_state = nnx.split(params)
        refuse_state_in(params)
        self.layout = self._own_layout = Layout(params)
        self.bounds = None if bounds is None else Bounds.of(bounds, self.layout)
        function = getattr(loss, "subject", None) or loss
        self._convention = Convention(
            function, len(self.data), model_state, graph, self.loss_keywords
        )
        self._convention.sign = -1 if maximize else 1
        self.state_layout = self._convention.state_layout
        self.state_arrays = self.state_layout.arrays(model_state)

    def __repr__(self) -> str:
        rows = f", {self.rows:,} rows" if self.data else ""
        return f"Problem({self.name}: {self.layout.size:,} parameters{rows})"

    @property
    def optimum(self) -> Any:
        """The parameters at the minimum, where they are known."""
        return self._optimum

    @property
    def rows(self) -> int:
        return self.stream.rows if self.stream else count_rows(self.data)

    @property
    def sign(self) -> int:
        """The function's own values are this times the loss that is descended."""
        return self._convention.sign

    @property
    def maximize(self) -> bool:
        return self.sign < 0

    @property
    def takes_key(self) -> bool:
        return self._convention.takes_key

    @property
    def has_modes(self) -> bool:
        """Whether a step's loss may differ from the score, even on all rows and with no key."""
        return self._convention.has_modes or bool(self.state_arrays)

    @property
    def model_state(self) -> Any:
        return self.state_layout.tree(self.state_arrays)

    @property
    def leaf_bounds(self) -> Bounds | None:
        return self.bounds and Bounds(*map(self.layout.split, self.bounds))

    @property
    def rounded_bounds(self) -> np.ndarray | None:
        """Two rows of coordinates, exactly as a point on the bounds has them."""
        with np.errstate(over="ignore"):
            return self.layout.rounded(np.array(self.bounds)) if self.bounds else None

    def parameters(self, x: Any, state_arrays: list[Any] | None = None) -> Any:
        """The user's form of these coordinates. An NNX module gets this state, or the first."""
        leaves = self.layout.split(x)
        if self.layout.is_module:
            with jax.enable_x64(True):
                leaves = jax.device_put(leaves)
        return self.model(leaves, state_arrays)

    def model(self, params: Tree, state_arrays: list[Any] | None = None) -> Any:
        """The same, from the trained leaves."""
        state = self.state_arrays if state_arrays is None else state_arrays
        return self._convention.model(self.layout.merge(params), state)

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

    def first_state(self, seed: int) -> list[np.ndarray]:
        """The model's state for this seed. `init` draws that of an NNX module."""
        is_drawn = self.has_random_start and self._convention.graph
        return self.state_in(self.start(int(seed))) if is_drawn else self.state_arrays

    def reseeded(self, states: list[Any], seeds: Any) -> list[Any]:
        """With random streams of each seed's own, unless `init` has drawn them from it."""
        is_drawn = self.has_random_start and self._convention.graph
        return states if is_drawn else self.state_layout.reseeded(states, seeds)

    def state_in(self, start: Any) -> list[np.ndarray]:
        """The model's state that goes with a start."""
        is_module = self._convention.graph and nnx.holds_modules(start)
        return self.state_layout.arrays(nnx.split(start)[1]) if is_module else self.state_arrays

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
        point, state, source = self.layout.flatten(x0), self.state_in(x0), None
        start = self._convention.model(self._own_layout.unflatten(point), state)
        if self.source and isinstance(point, np.ndarray) and len(point) <= MOST_NUMBERS_WRITTEN:
            source = f"{self.source}.starting_at({point.tolist()})"
        return self.changed(
            x0=start, _first_start=start, has_random_start=False, source=source, state_arrays=state
        )

    def maximized(self) -> Self:
        """The same function, to be climbed.

        >>> minimize(problems.himmelblau().maximized()).x
        """
        if self.maximize:
            return self
        convention = copy.copy(self._convention)
        convention.sign, source = -1, f"{self.source or 'problem'}.maximized()"
        return self.changed(_convention=convention, _optimum=None, quadratic=False, source=source)

    def within(self, bounds: tuple[Any, Any] | Mapping[str, tuple[Any, Any]]) -> Self:
        """The same problem with other bounds: `(low, high)`, or such a pair for some names.

        >>> formula("(x + 1)^2 + y^2", x0=1).within({"x": (0, None)})
        """
        if isinstance(bounds, Mapping):
            bounds = by_label(bounds, self.layout, self.label)
        box, optimum, source = Bounds.of(bounds, self._own_layout), self._optimum, None
        if optimum is not None and (np.clip(x := self.layout.flatten(optimum), *box) != x).any():
            optimum = None
        if self.source and self.layout.size <= MOST_NUMBERS_WRITTEN:
            names = map(self.label, range(self.layout.size))
            ends = (
                tuple(float(end) if np.isfinite(end) else None for end in pair)
                for pair in zip(*box, strict=True)
            )
            source = f"{self.source}.within({dict(zip(names, ends, strict=True))})"
        return self.changed(bounds=box, _optimum=optimum, source=source)

    def bounds_met(self, x: np.ndarray) -> dict[int, str]:
        """For each of these coordinates that is on a bound, which: "low" or "high"."""
        if (bounds := self.rounded_bounds) is None:
            return {}
        side, place = np.nonzero(np.ravel(x) == bounds)
        return {int(j): ("low", "high")[s] for j, s in sorted(zip(place, side, strict=True))}

    def on_rows(self, kept: np.ndarray) -> Self:
        """The same problem on some of its rows, in memory."""
        if isinstance(self.stream, DiskArrays):
            data = self.stream.read(np.flatnonzero(kept) if kept.dtype == bool else kept)
        else:
            data = jax.tree.map(lambda array: array[kept], self.data)
        return self.changed(data=data, stream=None, source=None)

    def in_memory(self, reason: str) -> Self:
        """The same problem with any rows on disk read in, if they fit."""
        if not isinstance(self.stream, DiskArrays):
            return self
        if self.stream.bytes > memory_size() / 4:
            raise InputError(f"The data take {self.stream.bytes / 1e9:.1f} GB. {reason}")
        rows = jax.tree.map(private_copy, self.stream.between(0, self.rows))
        loaded = self.changed(data=rows, stream=None)
        vars(loaded).pop("_has_wide_integers", None)
        return loaded

    def changed(self, **attributes: Any) -> Self:
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **attributes)
        return changed

    def compact(self, steps: float) -> Rows:
        """Rows with the same loss as `data` at every point, if that saves work in `steps` steps."""
        return self.data

    def loss_at(self, params: Tree, rows: Rows, key: jax.Array | None = None) -> jax.Array:
        """The loss at these trained leaves. Without a key, it is the score: never random."""
        state, train = cast(self.state_arrays, self.layout.bits), key is not None
        return self._convention.call(self.loss, self.layout, train, params, rows, key, state)[0]

    def training_loss(
        self, params: Tree, rows: Rows, key: jax.Array | None, model_state: list[Any]
    ) -> tuple[jax.Array, Extras]:
        return self._convention.call(self.loss, self.layout, True, params, rows, key, model_state)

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

    def traced(self, rows: Rows, count: int, train: bool = False) -> TracedLoss:
        """A frozen problem's loss on `count` such rows: its score, or with `train` a step's."""
        state = cast(self.state_arrays, self.layout.bits)
        arrays, structure = jax.tree.flatten((rows, state))
        shapes = [(count, *a.shape[1:]) for a in jax.tree.leaves(rows)] + [a.shape for a in state]
        forms = tuple(zip(shapes, (array.dtype for array in arrays), strict=True))
        is_alike = not (self.has_modes or self.takes_key) and jax.default_backend() == "cpu"
        train = train and not is_alike  # Then one trace serves both.
        signature = self._convention, self.layout, structure, forms, train
        with self.snapshot.ambient.applied():
            function = self.snapshot.trace(signature, functools.partial(_trace, *signature))
        return TracedLoss(function, state)

    def _copied(self) -> Self:
        frozen = self.changed(loss=Snapshot(self.loss, "The loss"), owns_data=True, _drawn={})
        if has_mesh() and (mesh := users_mesh(self.data)):  # The rows' own has automatic axes.
            frozen.snapshot.ambient = frozen.snapshot.ambient._replace(mesh=mesh)
        if not self.owns_data:
            rows = self.data, self.validation
            frozen.data, frozen.validation = jax.tree.map(private_copy, rows)
        if self.has_random_start:
            frozen.x0 = pinned(self.x0)[0]
        else:
            copied = self.starting_at(self.x0)
            frozen.x0 = frozen._first_start = copied.x0
            frozen.state_arrays = copied.state_arrays
        vars(frozen).pop("_has_wide_integers", None)
        return frozen

    @functools.cached_property
    def _has_wide_integers(self) -> bool:
        """Then JAX must compute in 64 bits, whatever the leaves' types."""
        fixed = [leaf for leaf in self.layout.fixed if isinstance(leaf, np.ndarray)]
        read = [*jax.tree.leaves((self.data, self.validation)), *fixed, *self.snapshot.arrays]
        return any(map(needs_64_bits, read))


def _in_memory(validation: Any) -> Rows:
    if callable(validation):
        return BatchFunction(validation).sample
    rows = checked_rows(validation, "validation")
    return jax.tree.map(lambda a: a if isinstance(a, jax.Array) else np.asarray(a[:]), rows)


def _trace(
    convention: Convention, layout: Layout, structure: Any, forms: Any, train: bool, loss: Any
) -> Traced:
    def traced() -> Traced:
        rows, state = structure.unflatten([jax.ShapeDtypeStruct(*form) for form in forms])
        key = jax.eval_shape(lambda: jax.random.key(0)) if train and convention.takes_key else None
        function = functools.partial(convention.call, loss, layout, train)
        return trace(function, layout.leaf_shapes(), rows, key, state, is_loss=True)

    with precision(layout.dtype), usual_products() if train else contextlib.nullcontext():
        recipe = recipe_of(loss)
        return once((recipe, layout, forms, train, convention.sign), traced) if recipe else traced()


def _row_shapes(rows: Rows) -> list[tuple[int, ...]]:
    return [array.shape[1:] for array in jax.tree.leaves(rows)]
