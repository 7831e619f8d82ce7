"""An optimizer as the compiled loop sees it: arrays in, arrays out, and a key for its code."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.core.layout import Layout
from gdlab.core.problem import untraceable
from gdlab.core.tracing import fingerprint
from gdlab.errors import InputError
from gdlab.optimizers import Optimizer
from gdlab.optimizers.base import Context


class Rule:
    """Two rules are equal if they compute the same step from the same numeric hyperparameters.

    Make one in the precision of `dtype`, from an optimizer with one value of each setting.
    """

    def __init__(self, optimizer: Optimizer, layout: Layout, dtype: np.dtype) -> None:
        self.optimizer, self.layout = optimizer, layout
        settings = optimizer.hyperparameters
        self.values = {
            name: np.asarray(value, dtype)
            for name, value in settings.items()
            if optimizer.is_number(name)
        }
        self._x = jax.ShapeDtypeStruct((layout.size,), dtype)
        identity = optimizer.identity()
        self._is_known = identity is not None
        if self._is_known:
            fixed = [(k, _setting_key(v)) for k, v in settings.items() if k not in self.values]
            code: Hashable = identity, tuple(fixed), tuple(self.values)
        else:
            code = fingerprint(self._trial_step, self.values, self._x, np.int32(0))
        self.key = code, layout.key, dtype

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rule) and self.key == other.key

    @functools.cached_property
    def state_shapes(self) -> Any:
        """The state as it is after a step: a user's `init` may give a plain 0 for a vector."""
        if self._is_known:
            return jax.eval_shape(self._begin, self.values, self._x)
        return jax.eval_shape(self._trial_step, self.values, self._x, np.int32(0))[1]

    def begin(self, values: dict[str, Any], x: jax.Array) -> list[jax.Array]:
        return self.packed(self._begin(values, x))

    def step(
        self,
        values: dict[str, Any],
        x: jax.Array,
        gradient: jax.Array,
        state: list[jax.Array],
        step: jax.Array,
        loss: jax.Array,
        loss_function: Callable[[jax.Array], jax.Array],
        is_due: Any,
    ) -> tuple[jax.Array, list[jax.Array]]:
        """The next point and state if the step is due, and otherwise these."""

        def moved() -> tuple[jax.Array, list[jax.Array]]:
            new_x, new_state = self._advance(
                values, x, gradient, self.unpacked(state), step, loss, loss_function
            )
            return new_x, self.packed(new_state)

        if is_due is True:
            return moved()
        if self.searches:
            return jax.lax.cond(is_due, moved, lambda: (x, state))
        return jax.tree.map(lambda new, old: jnp.where(is_due, new, old), moved(), (x, state))

    @property
    def searches(self) -> bool:
        """Whether a step evaluates the loss along a line."""
        return isinstance(self.state_shapes, dict) and "evaluations" in self.state_shapes

    def unpacked(self, leaves: list[Any]) -> Any:
        shapes, structure = jax.tree.flatten(self.state_shapes)
        return jax.tree.unflatten(
            structure,
            [
                jax.random.wrap_key_data(leaf) if _is_key(shape) else leaf
                for leaf, shape in zip(leaves, shapes, strict=True)
            ],
        )

    def packed(self, state: Any) -> list[jax.Array]:
        """Plain arrays, of the same shapes and types at every step."""
        shapes, leaves = jax.tree.leaves(self.state_shapes), jax.tree.leaves(state)
        if len(leaves) != len(shapes):
            raise InputError(
                f"{self.optimizer.name}: init and update must give states of the same structure."
            )
        return [
            jax.random.key_data(leaf)
            if _is_key(shape)
            else jnp.broadcast_to(jnp.asarray(leaf, shape.dtype), shape.shape)
            for leaf, shape in zip(leaves, shapes, strict=True)
        ]

    def _as_tree(self, vector: jax.Array) -> Any:
        return self.layout.unflatten(vector, fixed=False)

    def _bound(self, values: dict[str, Any]) -> Optimizer:
        return self.optimizer.bind({name: values[name] for name in self.values})

    def _begin(self, values: dict[str, Any], x: jax.Array) -> Any:
        return self._guarded(lambda: self._bound(values).begin(x, self._as_tree))

    def _advance(
        self, values: Any, x: Any, gradient: Any, state: Any, step: Any, loss: Any, function: Any
    ) -> tuple[jax.Array, Any]:
        context = Context(loss, function, self._as_tree)
        step = jnp.asarray(step, int)
        pair = self._guarded(lambda: self._bound(values).advance(x, gradient, state, step, context))
        if not (isinstance(pair, tuple) and len(pair) == 2 and jnp.shape(pair[0]) == x.shape):
            raise InputError(f"{self.optimizer.name}.update must return (x, state), x as it came.")
        return jnp.asarray(pair[0], x.dtype), pair[1]

    def _trial_step(self, values: dict[str, Any], x: jax.Array, step: jax.Array) -> Any:
        first = jax.tree.map(jnp.asarray, self._begin(values, x))
        return self._advance(values, x, -x, first, step, x[0], jnp.sum)

    def _guarded(self, call: Callable[[], Any]) -> Any:
        try:
            return call()
        except InputError:
            raise
        except Exception as error:
            raise untraceable(f"The optimizer {self.optimizer.name}", error) from error


def _setting_key(value: Any) -> Hashable:
    if not callable(value):
        return type(value).__name__, value
    try:
        return fingerprint(value, jax.ShapeDtypeStruct((), jnp.result_type(int)))
    except Exception as error:
        raise untraceable("The schedule", error) from error


def _is_key(shape: Any) -> bool:
    return jax.dtypes.issubdtype(shape.dtype, jax.dtypes.prng_key)
