"""Compiled code, kept by what it computes."""

import enum
import functools
import re
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

from gdlab.ambient import has_mesh
from gdlab.core.sharding import is_sharded
from gdlab.memo import forget_older_half, once

MOST_MEMORY_MAPS = 40_000
DEEP_FROM = 150  # Operations in a loss.
# XLA cannot put these inside a single function of machine code.
_NEEDS_RUNTIME = re.compile(
    r"hlo\.\w*(custom_call|scatter|sort|top_k|fft|convol|cholesky|triang|rng)"
)
_LIBRARY_CALLS = "xla_cpu_experimental_ynn_fusion_type"
_PRODUCTS_ALONE = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
_UNOPTIMISED = {"xla_backend_optimization_level": 0}
_WIDE = {"xla_cpu_prefer_vector_width": 512}  # Unasked, XLA uses half of an AVX-512 register.

_refused: set[tuple[str, Any]] = set()


class Style(enum.Enum):
    """XLA's options for a CPU, by the kind of work. None of them is needed for a right answer."""

    # XLA would send sums to a library too, which is slower.
    USUAL = _WIDE | {_LIBRARY_CALLS: _PRODUCTS_ALONE}
    # For softmax and layer norm, as in a transformer, the library's sums are the faster.
    DEEP = _WIDE
    # Each fused operation is a call of its own, which costs more than a tiny step does. This asks
    # for one function instead, as XLA makes unasked for the very smallest loops.
    WHOLE = _WIDE | {_LIBRARY_CALLS: ""}
    # For code that takes far longer to optimise than to run.
    HASTY = USUAL | _UNOPTIMISED

    @classmethod
    def for_loss(cls, operations: int) -> Style:
        return cls.DEEP if operations >= DEEP_FROM else cls.USUAL


def compiled(
    function: Callable[..., Any],
    static: Hashable,
    device: Any,
    arguments: Any,
    style: Style = Style.USUAL,
) -> Any:
    """`function(static, ...)`, compiled for arguments like these."""
    leaves, structure = jax.tree.flatten(arguments)
    shapes = tuple((a.shape, a.dtype, is_sharded(a) and a.sharding) for a in leaves)

    def build() -> Any:
        _make_room()
        plain = jax.jit(functools.partial(function, static))
        with jax.default_device(device):
            if style == Style.WHOLE and not has_mesh():  # Devices speak through the runtime.
                lowered = _as_one_function(plain).lower(*arguments)
                if not _NEEDS_RUNTIME.search(lowered.as_text()):
                    program = _compile(lowered, style.value)
                    return lambda *arguments: program(*arguments)[0]
            options = (Style.USUAL if style == Style.WHOLE else style).value
            return _compile(plain.lower(*arguments), options if device.platform == "cpu" else {})

    return once((function, static, device, structure, shapes, style), build)


def jit_unoptimised(function: Callable[..., Any]) -> Any:
    """`jax.jit` for a program that runs only a few times, so that compiling is most of the wait."""
    is_known = _knows(*_UNOPTIMISED.items())
    return jax.jit(function, compiler_options=_UNOPTIMISED if is_known else None)


@functools.cache
def _knows(*options: tuple[str, Any]) -> bool:
    try:
        jax.jit(lambda: 0).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return False
    return True


def _make_room() -> None:
    """Each fused operation maps memory of its own, and Linux ends a process at 65,530 maps."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > MOST_MEMORY_MAPS:
        forget_older_half()


def _compile(lowered: Any, options: dict[str, Any]) -> Any:
    """The options only make it faster, so one that this XLA refuses is left out."""
    options = {name: value for name, value in options.items() if (name, value) not in _refused}
    try:
        return lowered.compile(options or None)
    except jax.errors.JaxRuntimeError as error:
        text = str(error)
        refused = {(n, value) for n, value in options.items() if n in text or f"'{value}'" in text}
        if not refused:
            raise
        _refused.update(refused)  # Finding out takes as long as a small compilation.
        return _compile(lowered, options)


def _as_one_function(function: Callable[..., Any]) -> Any:
    @jax.jit
    def inner(*arguments: Any) -> Any:
        # XLA aborts the process if such a function has an argument that it does not read.
        firsts = (leaf.ravel()[:1].real for leaf in jax.tree.leaves(arguments))
        return function(*arguments), jnp.concatenate([first.astype("float32") for first in firsts])

    return jax.jit(
        lambda *arguments: set_xla_metadata(
            inner(*arguments), xla_cpu_small_call="true", inlineable="false"
        )
    )
