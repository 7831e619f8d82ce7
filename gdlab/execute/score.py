"""A traced function of the parameters, such as the loss over all rows, at many points."""

from typing import Any

import jax
import numpy as np

from gdlab.core.objective import precision
from gdlab.execute import tiles


def at_points(function: Any, points: np.ndarray, footprint: int = 1) -> np.ndarray:
    """`function` is a pytree, so that its values need no new compilation."""
    most = tiles.widest(jax.local_devices()[0], footprint)
    width = 1 if len(points) == 1 else most
    values = []
    with precision(points.dtype):
        for first in range(0, len(points), width):
            tile = points.take(np.arange(first, first + width), axis=0, mode="clip")
            values.append(np.asarray(_at_tile(function, tile)))
    return np.concatenate(values)[: len(points)] if values else np.empty(0)


def losses(objective: Any, points: np.ndarray) -> np.ndarray:
    return at_points(objective, points, objective.footprint)


@jax.jit
def _at_tile(function: Any, tile: jax.Array) -> jax.Array:
    return function(tile[0])[None] if len(tile) == 1 else jax.vmap(function)(tile)
