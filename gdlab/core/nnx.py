"""The adapter for Flax NNX, whose modules hold their parameters and their state together."""

import sys
from typing import Any

import jax

from gdlab.errors import InputError
from gdlab.optimizers.vectors import Tree


def holds_modules(tree: Any) -> bool:
    return "flax.nnx" in sys.modules and any(map(_is_module, _nodes(tree)))


def split(modules: Any) -> tuple[Tree, Tree]:
    """The `Param`s, and all the other variables, as nested dicts of arrays."""
    from flax import nnx

    _, params, rest = _split(modules)
    return nnx.to_pure_dict(params), nnx.to_pure_dict(rest)


class Graph:
    """What is left of a module, or of a tuple or dict of them, once `split` has its arrays."""

    def __init__(self, modules: Any) -> None:
        from flax import nnx

        if not all(map(_is_module, _nodes(modules))):
            raise InputError("Beside an NNX module, a start holds nothing else. Use an nnx.Param.")
        given, params, rest = _split(modules)
        self._structures: Any = jax.tree.structure(params), jax.tree.structure(rest)
        self._state_paths = [path for path, _ in nnx.to_flat_state(rest)]
        scoring = _in_mode(modules, "eval")
        # A module that is only partly in eval mode has had those parts frozen on purpose.
        training = _in_mode(modules, "train") if given == scoring else given
        self._graphs = {None: given, True: training, False: scoring}
        self.has_modes = training != scoring

    def merge(self, params: Tree, state: Tree, train: bool | None = None) -> Any:
        """New modules with these arrays. By default they are in the mode that they came in."""
        from flax import nnx

        parts = zip(self._structures, (params, state), strict=True)
        return nnx.merge(self._graphs[train], *(s.unflatten(jax.tree.leaves(a)) for s, a in parts))

    def state_of(self, modules: Any) -> list[Any]:
        """The state's arrays, without any variable that a call has added, as `sow` does."""
        from flax import nnx

        variables = dict(nnx.to_flat_state(nnx.state(modules)))
        return jax.tree.leaves([variables[path] for path in self._state_paths])


def _split(modules: Any) -> Any:
    from flax import nnx

    return nnx.split(modules, nnx.Param, ...)


def _in_mode(modules: Any, mode: str) -> Any:
    from flax import nnx

    copy = nnx.clone(modules)
    for module in _nodes(copy):
        getattr(module, mode)()
    return _split(copy)[0]


def _nodes(tree: Any) -> list[Any]:
    return jax.tree.leaves(tree, is_leaf=_is_module)


def _is_module(node: Any) -> bool:
    return isinstance(node, sys.modules["flax.nnx"].Module)
