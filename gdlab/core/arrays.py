"""A problem's rows: checked, copied, and in a run's precision."""

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.core import sharding
from gdlab.errors import InputError

Rows = tuple[Any, ...]

ALIGNMENT = 64  # Bytes. JAX uses a NumPy array where it lies, without a copy, if it is so aligned.
OUR_PRODUCTS = "float32"  # JAX's rarer name for "highest", so that a user's own choice stands out.
KEPT_ON_DEVICE_FROM = 1024  # Fewer numbers are quicker to send with each call.


@contextlib.contextmanager
def precision(dtype: Any) -> Iterator[None]:
    """The context in which JAX computes in `dtype`. It holds for this thread alone.

    Unasked, an accelerator rounds float32 products to three digits, too few for any verdict.
    """
    is_rough = jax.default_backend() != "cpu" and jax.default_matmul_precision.value is None
    with (
        jax.enable_x64(np.dtype(dtype) == np.float64),
        jax.default_matmul_precision(OUR_PRODUCTS) if is_rough else contextlib.nullcontext(),
    ):
        yield


def usual_products() -> contextlib.AbstractContextManager[Any]:
    """Undoes the choice that `precision` made. Beside a batch's noise, three digits are plenty."""
    is_ours = jax.default_matmul_precision.value == OUR_PRODUCTS
    return jax.default_matmul_precision(None) if is_ours else contextlib.nullcontext()


def as_rows(data: Any, what: str) -> Rows:
    if data is None:
        return ()
    is_several = isinstance(data, tuple) or (
        isinstance(data, list) and all(hasattr(item, "shape") for item in data)
    )
    given = tuple(data) if is_several else (data,)
    if any(map(np.ma.is_masked, jax.tree.leaves(given, is_leaf=_is_list))):
        raise InputError(f"`{what}` has masked values. Leave out their rows, or fill them.")
    try:
        rows = jax.tree.map(_as_array, given, is_leaf=_is_list)
    except ValueError as error:
        raise InputError(
            f"`{what}` has rows of unequal lengths. Give whole arrays, as in (X, y), not batches."
        ) from error
    arrays = jax.tree.leaves(rows)
    if any(not array.shape or array.dtype.kind not in "biufcV" for array in arrays):
        raise InputError(f"`{what}` must hold arrays of numbers, with a row for each example.")
    lengths = [array.shape[0] for array in arrays]
    if len(set(lengths)) > 1:
        listed = " and ".join(map(str, lengths))
        raise InputError(f"The arrays in `{what}` have unequal lengths: {listed} rows.")
    if not any(lengths):
        raise InputError(f"`{what}` has no rows.")
    return rows


def count_rows(rows: Rows) -> int:
    return jax.tree.leaves(rows)[0].shape[0] if rows else 0


def is_on_disk(array: Any) -> bool:
    """A memmap, or anything else that reads rows when indexed, as HDF5's and Zarr's arrays do."""
    is_in_memory = any(hasattr(array, name) for name in ("__dlpack__", "to_numpy", "toarray"))
    is_lazy = isinstance(getattr(array, "dtype", None), np.dtype) and bool(np.shape(array))
    return isinstance(array, np.memmap) or (
        is_lazy and not is_in_memory and not isinstance(array, jax.Array)
    )


def cast(rows: Any, bits: Sequence[int]) -> Any:
    """The rows for parameters of these widths: floats are no narrower than all, nor wider.

    Parameters of half precision narrow them only to float32, as JAX itself would.
    """

    def convert(array: np.ndarray) -> np.ndarray:
        target = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
        if jnp.issubdtype(target, jnp.inexact):
            own = jnp.finfo(target).bits
            if (width := min(max(own, bits[0]), max(bits[-1], 32))) != own:
                target = np.dtype(f"complex{2 * width}" if target.kind == "c" else f"float{width}")
        array = array.astype(jax.dtypes.canonicalize_dtype(target), copy=False)
        # A view is a new object, for which JAX has cached no conversion.
        return array.view() if isinstance(array, np.ndarray) else array

    return jax.tree.map(convert, rows)


def needs_64_bits(array: np.ndarray) -> bool:
    """Whether it holds whole numbers that JAX's 32-bit mode would wrap around."""
    if array.dtype.kind not in "iu" or array.itemsize < 8 or not array.size:
        return False
    limits = np.iinfo(np.int32 if array.dtype.kind == "i" else np.uint32)
    return bool(array.min() < limits.min or array.max() > limits.max)


def memory_size() -> int:
    """This machine's, in bytes."""
    has_size = hasattr(os, "sysconf")
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if has_size else 2**35


def on_device(tree: Any) -> Any:
    is_large = sum(leaf.size for leaf in jax.tree.leaves(tree)) >= KEPT_ON_DEVICE_FROM
    return jax.device_put(tree, may_alias=True) if is_large else tree


def private_copy(array: np.ndarray) -> np.ndarray:
    """One that no later edit reaches."""
    if sharding.is_sharded(array):
        return array
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    copy.flags.writeable = False
    return copy


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    first = -memory.ctypes.data % ALIGNMENT
    return memory[first : first + size].view(dtype).reshape(shape)


def _is_list(node: Any) -> bool:
    return isinstance(node, list)


def _as_array(leaf: Any) -> Any:
    if sharding.is_sharded(leaf):
        return sharding.in_place(leaf)
    return leaf if isinstance(leaf, jax.core.Tracer) or is_on_disk(leaf) else np.asarray(leaf)
