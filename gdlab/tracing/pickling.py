"""Pickles in which lambdas, and classes from a notebook, go by value."""

import io
import sys
import types
from collections.abc import Callable
from typing import Any

import jax
lazy import cloudpickle


def dumps(value: Any, reduce: Callable[[Any], Any] = lambda _: None) -> bytes:
    """`reduce` may give an object's own way to be pickled."""

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, types.LazyImportType):
                return _itself, (value.resolve(),)
            return reduce(value) or _library_name(value) or super().reducer_override(value)

    stored = io.BytesIO()
    Pickler(stored).dump(value)
    return stored.getvalue()


def _itself(value: Any) -> Any:
    return value


def _library_name(value: Any) -> str | None:
    """A copy of a function such as `relu` would trace as the user's own, and so seem changed."""
    if not isinstance(value, jax.custom_jvp) or not value.__module__.startswith(("jax.", "gdlab.")):
        return None
    name = getattr(value, "__name__", "")
    return name if getattr(sys.modules[value.__module__], name, None) is value else None
