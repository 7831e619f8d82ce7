"""The adapter for Flax NNX, whose modules hold their parameters and their state together."""

import sys
from typing import Any

import jax
import jax.numpy as jnp
lazy from flax import nnx

from gdlab.errors import InputError
from gdlab.optimizers.vectors import Tree


def holds_modules(tree: Any) -> bool:
    return "flax.nnx" in sys.modules and any(map(_is_module, _nodes(tree)))


def split(modules: Any) -> tuple[Tree, Tree]:
    """The `Param`s, and all the other variables, as nested dicts of arrays."""
    _, params, rest = _split(modules)
    return nnx.to_pure_dict(params), nnx.to_pure_dict(rest)


class Graph:
    """What is left of a module, or of a tuple or dict of them, once `split` has its arrays."""

    def __init__(self, modules: Any) -> None:
        if not all(map(_is_module, _nodes(modules))):
            raise InputError("Beside an NNX module, a start holds nothing else. Use an nnx.Param.")
        given, params, rest = _split(modules)
        self._structures: Any = jax.tree.structure(params), jax.tree.structure(rest)
        self._state_paths = [path for path, _ in nnx.to_flat_state(rest)]
        copy = nnx.clone(modules)
        for module in _nodes(copy):
            module.eval()
        self._given, self._scoring = given, _split(copy)[0]
        self.has_modes = self._given != self._scoring

    def merge(self, params: Tree, state: Tree, train: bool = True) -> Any:
        """New modules with these arrays. They train in the modes that they came in."""
        with jax.enable_x64(True):  # NNX updates its variables as JAX's arrays, never NumPy's.
            parts = zip(self._structures, jax.tree.map(jnp.asarray, (params, state)), strict=True)
        graph = self._given if train else self._scoring
        return nnx.merge(graph, *(s.unflatten(jax.tree.leaves(a)) for s, a in parts))

    def state_of(self, modules: Any) -> list[Any]:
        """The state's arrays, without any variable that a call has added, as `sow` does."""
        variables = dict(nnx.to_flat_state(nnx.state(modules)))
        return jax.tree.leaves([variables[path] for path in self._state_paths])


def _split(modules: Any) -> Any:
    return nnx.split(modules, nnx.Param, ...)


def _nodes(tree: Any) -> list[Any]:
    return jax.tree.leaves(tree, is_leaf=_is_module)


def _is_module(node: Any) -> bool:
    return isinstance(node, sys.modules["flax.nnx"].Module)
