"""What a model carries from step to step without training it, such as running statistics."""

import sys
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.errors import InputError

HOW_TO_CARRY = (
    "Give them as Problem(..., model_state=...). The loss then takes `model_state` and `train`, "
    'and returns (loss, {"model_state": the new state}).'
)


class StateLayout:
    """Inside gdlab a model's state is a list of plain arrays, which NumPy can hold."""

    def __init__(self, state: Any) -> None:
        leaves, self._structure = jax.tree.flatten(state)
        self._key_kinds = [jax.random.key_impl(leaf) if _is_key(leaf) else None for leaf in leaves]
        if any(array.dtype.kind in "OSU" for array in self.arrays(state)):
            raise InputError("`model_state` must be a pytree of arrays of numbers.")

    def arrays(self, state: Any) -> list[Any]:
        leaves = map(_plain, jax.tree.leaves(state))
        return [leaf if isinstance(leaf, jax.core.Tracer) else np.array(leaf) for leaf in leaves]

    def tree(self, arrays: list[Any]) -> Any:
        """The state in the user's form. Leading axes are kept."""
        pairs = zip(arrays, self._key_kinds, strict=True)
        leaves = [a if k is None else jax.random.wrap_key_data(a, impl=k) for a, k in pairs]
        return jax.tree.unflatten(self._structure, leaves)

    def reseeded(self, arrays: list[Any], seeds: Any) -> list[Any]:
        """Rows of states, each with its seed folded into its keys. Seed 0 leaves them as given."""

        def folded(data: Any, kind: Any) -> Any:
            def one(key: Any, seed: Any) -> jax.Array:
                keys = jax.random.wrap_key_data(key, impl=kind).ravel()
                new = jax.random.key_data(jax.vmap(jax.random.fold_in, (0, None))(keys, seed))
                return jnp.where(seed == 0, key, new.reshape(key.shape))

            new = jax.vmap(one)(data, np.asarray(seeds, np.uint32))
            return new if isinstance(new, jax.core.Tracer) else np.array(new)

        pairs = zip(arrays, self._key_kinds, strict=True)
        return [a if kind is None or not np.any(seeds) else folded(a, kind) for a, kind in pairs]

    def following(self, state: Any, earlier: list[Any]) -> list[jax.Array]:
        """The arrays of the state that a loss returned, in the types of the earlier ones."""
        arrays = [jnp.asarray(_plain(leaf)) for leaf in jax.tree.leaves(state)]
        shapes, expected = [a.shape for a in arrays], [a.shape for a in earlier]
        if shapes != expected:
            raise InputError(
                f"The loss must return a `model_state` like the one that it is given, which has "
                f"arrays of shapes {expected!r:.80}, not {shapes!r:.80}."
            )
        for new, old in zip(arrays, earlier, strict=True):
            if jnp.issubdtype(new.dtype, jnp.inexact) > jnp.issubdtype(old.dtype, jnp.inexact):
                raise InputError(
                    "The loss returns fractions where `model_state` began with whole numbers. "
                    "Begin with floats, such as 0.0."
                )
        return [new.astype(old.dtype) for new, old in zip(arrays, earlier, strict=True)]


def refuse_state_in(start: Any) -> None:
    """Linen's collection of statistics, or an Equinox state, would be trained as parameters."""
    state_type = getattr(sys.modules.get("equinox.nn"), "State", ())
    nodes = jax.tree.leaves(start, is_leaf=lambda node: isinstance(node, state_type))
    is_linen = isinstance(start, Mapping) and {"params", "batch_stats"} <= start.keys()
    if is_linen or any(isinstance(node, state_type) for node in nodes):
        raise InputError(
            f"The start holds running statistics, which are not parameters. {HOW_TO_CARRY}"
        )


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)


def _plain(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf
