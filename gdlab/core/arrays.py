"""NumPy arrays that JAX can use where they lie, without a copy."""

import math
from typing import Any

import numpy as np

ALIGNMENT = 64  # Bytes.


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    first = -memory.ctypes.data % ALIGNMENT
    return memory[first : first + size].view(dtype).reshape(shape)
