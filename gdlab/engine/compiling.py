"""Compiled code, kept by what it computes."""

import functools
import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata

PROGRAMS_KEPT = 128
# XLA cannot put these inside a single function of machine code.
_NEEDS_RUNTIME = re.compile(
    r"stablehlo\.(custom_call|scatter|sort|fft|convolution|cholesky|triang)"
)

_kept: OrderedDict[Hashable, Any] = OrderedDict()
_lock = threading.Lock()


def once(key: Hashable, make: Callable[[], Any]) -> Any:
    """`make()`, kept under `key`. Threads that need the same thing wait for the first."""
    with _lock:
        lock, made = _kept[key] = _kept.pop(key, None) or (threading.Lock(), [])
        if len(_kept) > PROGRAMS_KEPT:
            _kept.popitem(last=False)
    with lock:
        if not made:
            made.append(make())
        return made[0]


def compiled(
    function: Callable[..., Any], static: Hashable, device: Any, arguments: Any, whole: bool = False
) -> Any:
    """`function(static, ...)`, compiled for arguments like these.

    A CPU runs each fused operation as a call of its own, which costs more than a tiny step does.
    `whole` asks for one function instead, as XLA makes unasked for the very smallest loops.
    """
    leaves, structure = jax.tree.flatten(arguments)
    shapes = tuple((leaf.shape, leaf.dtype) for leaf in leaves)

    def build() -> Any:
        plain = jax.jit(functools.partial(function, static))

        def as_one(*arguments: Any) -> Any:
            return set_xla_metadata(
                plain(*arguments), xla_cpu_small_call="true", inlineable="false"
            )

        with jax.default_device(device):
            if whole:
                lowered = jax.jit(as_one).lower(*arguments)
                if not _NEEDS_RUNTIME.search(lowered.as_text()):
                    return lowered.compile({"xla_cpu_experimental_ynn_fusion_type": ""})
            return plain.lower(*arguments).compile()

    return once((function, static, device, structure, shapes, whole), build)


import os

OPTIONS = eval(os.environ.get("OPT", "{}"))
