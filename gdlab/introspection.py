"""What a function takes."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """Annotations stay text: they may name a type that only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.STRING)
