"""Pickles in which lambdas, and classes from a notebook, go by value."""

import io
import sys
from collections.abc import Callable
from typing import Any

import jax


def dumps(value: Any, reduce: Callable[[Any], Any] = lambda _: None) -> bytes:
    """`reduce` may give an object's own way to be pickled."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            return reduce(value) or _library_name(value) or super().reducer_override(value)

    stored = io.BytesIO()
    Pickler(stored).dump(value)
    return stored.getvalue()


def _library_name(value: Any) -> str | None:
    """A copy of a function such as `relu` would trace as the user's own, and so seem changed."""
    if not isinstance(value, jax.custom_jvp) or not value.__module__.startswith(("jax.", "gdlab.")):
        return None
    name = getattr(value, "__name__", "")
    return name if getattr(sys.modules[value.__module__], name, None) is value else None
