"""An optimizer, traced: arrays in and arrays out, with its numeric settings as arguments."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.core.arrays import precision
from gdlab.core.bounds import Bounds
from gdlab.core.layout import Layout
from gdlab.core.step import BatchLoss
from gdlab.errors import InputError
from gdlab.memo import once
from gdlab.optimizers import Optimizer
from gdlab.optimizers.base import Context
from gdlab.optimizers.vectors import to_vector
from gdlab.optimizers.vicinity import Searching
from gdlab.tracing import Snapshot, Traced, pinned, trace, untraceable


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TracedOptimizer:
    """Parameters and states are lists of arrays."""

    values: dict[str, Any]
    first_state: Traced
    next_point: Traced
    searches: bool = dataclasses.field(metadata={"static": True})  # It evaluates the loss itself.

    def begin(self, params: list[jax.Array]) -> list[jax.Array]:
        return jax.tree.leaves(self.first_state(self.values, params))

    def advance(self, params: Any, gradient: Any, state: Any, step: Any, context: Context) -> Any:
        function = context.loss_function if self.searches else context.loss
        arguments = (
            params,
            gradient,
            state,
            context.bounds,
            function,
            context.loss,
            jnp.asarray(step, int),
        )
        return self.next_point(self.values, *arguments)

    def with_values(self, values: dict[str, Any]) -> TracedOptimizer:
        return dataclasses.replace(self, values=self.values | values)

    @property
    def reads_step(self) -> bool:
        return self.next_point.graph.reads(-1)

    def state_tree(self, leaves: list[Any]) -> Any:
        return self.first_state.output.unflatten(leaves)

    def digest(self) -> bytes:
        return self.first_state.digest() + self.next_point.digest()


class KeyData(NamedTuple):
    """A random key in a state, as the plain array that NumPy can hold."""

    data: Any


def frozen(optimizer: Optimizer) -> Optimizer:
    """A copy that no later change to the caller's arrays, schedules or rule reaches."""

    def private(value: Any) -> Any:
        if isinstance(value, jax.core.Tracer):
            raise InputError("Inside jit, vmap or grad, take a run with gd.unroll.")
        if isinstance(value, np.ndarray | jax.Array):
            value = np.array(value)
            value.flags.writeable = False
            return value
        return list(value) if isinstance(value, list) else value

    settings = {name: private(value) for name, value in optimizer.hyperparameters.items()}
    copy = optimizer.bind(settings)
    if "_snapshot" not in vars(copy):
        copy = copy.bind({name: pinned(v)[0] for name, v in settings.items() if callable(v)})
        vars(copy)["_snapshot"] = Snapshot(copy.bind({}), f"The optimizer {copy.name}")
    return copy


def snapshot_of(optimizer: Optimizer) -> Snapshot:
    return vars(optimizer)["_snapshot"]


def traced(
    optimizer: Optimizer,
    layout: Layout,
    is_packed: bool,
    has_bounds: bool,
    batch_loss: Callable[[], BatchLoss],
) -> TracedOptimizer:
    """Of a frozen optimizer with one value of each setting. A packed tree is one vector."""
    settings = optimizer.hyperparameters
    numbers = {
        k: np.asarray(v, layout.dtype) for k, v in settings.items() if optimizer.is_number(k)
    }
    fixed = {name: value for name, value in settings.items() if name not in numbers}
    signature = tuple(numbers), *map(_by_identity, fixed.items()), layout, is_packed, has_bounds
    tracer = functools.partial(_trace, numbers, fixed, layout, is_packed, has_bounds)
    snapshot = snapshot_of(optimizer)
    rule = snapshot.trace(signature, functools.partial(tracer, None))
    if rule.searches:
        loss = batch_loss()
        rule = snapshot.trace((signature, _forms(loss)), functools.partial(tracer, loss))
    return rule.with_values(numbers)


def _trace(
    numbers: dict[str, np.ndarray],
    fixed: dict[str, Any],
    layout: Layout,
    is_packed: bool,
    has_bounds: bool,
    batch_loss: BatchLoss | None,
    original: Optimizer,
) -> TracedOptimizer:
    """Without `batch_loss`, a stand-in shows whether the rule evaluates the loss."""
    optimizer = original.bind({"lr_scale": None, "clip": None} | numbers | fixed)

    def as_tree(leaves: list[Any]) -> Any:
        return leaves[0] if is_packed else layout.merge(leaves, fixed=False)

    def begin(values: Any, params: Any) -> Any:
        return _plain(optimizer.bind(values).begin(as_tree(params)))

    def advance(values: Any, params: Any, gradient: Any, state: Any, *rest: Any) -> Any:
        (bounds, function, loss, step), state = rest, _with_keys(state)

        def loss_function(tree: Any) -> jax.Array:
            leaves = jax.tree.leaves(tree)
            return function(leaves) if batch_loss else function * to_vector(leaves).sum()

        context = Context(loss, loss_function, bounds)
        arguments = as_tree(params), as_tree(gradient), state, step, context
        moved, new_state = optimizer.bind(values).advance(*arguments)
        return jax.tree.leaves(moved), jax.tree.leaves(_plain(optimizer.as_state(new_state, state)))

    def make() -> TracedOptimizer:
        scalar, step = (jax.ShapeDtypeStruct((), kind) for kind in (layout.dtype, _whole_type()))
        vector = jax.ShapeDtypeStruct((layout.size,), layout.dtype)
        params = [vector] if is_packed else layout.leaf_shapes()
        first = trace(begin, numbers, params)
        if batch_loss is None and isinstance(optimizer, Searching) and not optimizer.has_schedule:
            return TracedOptimizer({}, first, first, searches=True)  # It needs no stand-in.
        bounds = Bounds(params, params) if has_bounds else None
        arguments = params, params, first.output_shapes, bounds, batch_loss or scalar, scalar, step
        later = trace(advance, numbers, *arguments)
        return TracedOptimizer({}, first, later, bool(batch_loss) or later.graph.reads(-3))

    try:
        with precision(layout.dtype):
            if (identity := optimizer.identity()) is None:
                return make()
            code = identity, tuple(numbers), *map(_by_value, fixed.items())
            return once((code, layout, is_packed, has_bounds, _forms(batch_loss)), make)
    except InputError:
        raise
    except Exception as error:
        raise untraceable(f"The optimizer {optimizer.name}", error) from error


def _by_identity(setting: tuple[str, Any]) -> tuple[Any, ...]:
    name, value = setting
    is_plain = isinstance(value, int | float | str | None)
    return name, type(value), value if is_plain else id(value)


def _by_value(setting: tuple[str, Any]) -> Hashable:
    name, value = setting
    if not callable(value):
        return name, repr(value)
    try:
        return name, trace(value, jax.ShapeDtypeStruct((), _whole_type())).digest()
    except Exception as error:
        raise untraceable("The schedule", error) from error


def _forms(tree: Any) -> Hashable:
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)


def _whole_type() -> np.dtype:
    return jax.dtypes.canonicalize_dtype(int)


def _plain(state: Any) -> Any:
    def plain(leaf: Any) -> Any:
        is_key = jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)
        return KeyData(jax.random.key_data(leaf)) if is_key else leaf

    return jax.tree.map(plain, state)


def _with_keys(state: Any) -> Any:
    def is_key(node: Any) -> bool:
        return isinstance(node, KeyData)

    return jax.tree.map(
        lambda a: jax.random.wrap_key_data(a.data) if is_key(a) else a, state, is_leaf=is_key
    )
