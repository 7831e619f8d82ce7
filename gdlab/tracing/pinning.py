"""A copy of a function that keeps the globals and the closure that it has now."""

import contextlib
import functools
import os
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

# Far more than a loss and its helpers hold. What lies beyond is shared, not copied.
MOST_OBJECTS, MOST_ITEMS, MOST_DEPTH = 2000, 256, 24
NOT_THE_USERS = (
    *(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")),
    *(os.path.dirname(os.path.dirname(file)) for file in (jax.numpy.__file__, __file__)),
)
_JITTED = type(jax.jit(abs))


def pinned(value: Any) -> tuple[Any, list[np.ndarray]]:
    """The copy, and the NumPy arrays that it can reach. It holds new views of them."""
    pinner = _Pinner()
    return pinner.pin(value, 0), pinner.arrays


class _Pinner:
    def __init__(self) -> None:
        self.copies: dict[int, Any] = {}
        self.arrays: list[np.ndarray] = []

    def pin(self, value: Any, depth: int) -> Any:
        if id(value) not in self.copies and depth < MOST_DEPTH and len(self.copies) < MOST_OBJECTS:
            self.copies[id(value)] = value  # For what refers back to it.
            self.copies[id(value)] = self._copy(value, depth + 1)
        return self.copies.get(id(value), value)

    def _copy(self, value: Any, depth: int) -> Any:
        kind, pin = type(value), functools.partial(self.pin, depth=depth)
        if kind is np.ndarray:
            self.arrays.append(value)
            return value.view()
        if kind in (list, tuple) and len(value) <= MOST_ITEMS:
            return kind(map(pin, value))
        if kind in (dict, frozendict) and len(value) <= MOST_ITEMS:
            return kind({key: pin(item) for key, item in value.items()})
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return tuple.__new__(kind, map(pin, value))
        if kind is types.FunctionType:
            return self._function(value, depth)
        if kind is types.MethodType:
            return types.MethodType(pin(value.__func__), pin(value.__self__))
        if kind is functools.partial:
            return functools.partial(pin(value.func), *pin(value.args), **pin(value.keywords))
        if kind is _JITTED and _is_the_users(value.__module__):
            return pin(value.__wrapped__)
        is_plain = kind.__new__ is object.__new__ and not hasattr(kind, "__del__")
        if kind is types.SimpleNamespace or (is_plain and _is_the_users(kind.__module__)):
            if not hasattr(value, "__dict__") or (hasattr(kind, "__slots__") and kind.__slots__):
                return value
            copy = self.copies[id(value)] = kind.__new__(kind)  # type: ignore[call-overload]
            vars(copy).update({name: pin(item) for name, item in vars(value).items()})
            return copy
        return value

    def _function(self, function: Any, depth: int) -> Any:
        is_the_users = not function.__code__.co_filename.startswith(NOT_THE_USERS)
        if not (is_the_users or function.__closure__):
            return function
        scope = {"__name__": function.__module__} if is_the_users else function.__globals__
        cells = tuple(types.CellType() for _ in function.__closure__ or ())
        copy = types.FunctionType(function.__code__, scope, closure=cells)
        self.copies[id(function)] = functools.update_wrapper(copy, function)
        del copy.__wrapped__  # type: ignore[attr-defined]
        copy.__defaults__ = self.pin(function.__defaults__, depth)
        copy.__kwdefaults__ = self.pin(function.__kwdefaults__, depth)
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The cell of a name not yet bound is empty.
                cell.cell_contents = self.pin(original.cell_contents, depth)
        if is_the_users:
            scope.update(self._named(function.__globals__, set(_names(function.__code__)), depth))
        return copy

    def _named(self, scope: dict[str, Any], names: set[str], depth: int) -> dict[str, Any]:
        """What some code can read of a module's names, and of the user's modules among them."""

        def pin(value: Any) -> Any:
            if isinstance(value, types.LazyImportType):
                with contextlib.suppress(ImportError):  # The code may never reach that name.
                    value = value.resolve()
            is_module = isinstance(value, types.ModuleType) and _is_the_users(value.__name__)
            if is_module and depth < MOST_DEPTH:
                return types.SimpleNamespace(**self._named(vars(value), names, depth + 8))
            return self.pin(value, depth)

        return {name: pin(scope[name]) for name in names & scope.keys()}


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner)


def _is_the_users(module: str | None) -> bool:
    if str(module).partition(".")[0] in sys.stdlib_module_names:
        return False
    return not (getattr(sys.modules.get(str(module)), "__file__", "") or "").startswith(
        NOT_THE_USERS
    )
