"""A traced function of the parameters, such as the loss over all rows, at many points."""

from typing import Any

import jax
import numpy as np

from gdlab.core.arrays import precision
from gdlab.core.layout import Layout
from gdlab.core.objective import Objective
from gdlab.execute import tiles
from gdlab.execute.compiling import compiled


def losses(objective: Objective, points: np.ndarray) -> np.ndarray:
    return at_points(objective, None, points, objective.footprint)


def at_points(
    function: Any, layout: Layout | None, points: np.ndarray, footprint: int
) -> np.ndarray:
    """`function` takes a point's leaves if there is a `layout`, and otherwise its coordinates."""
    device = jax.local_devices()[0]
    most = tiles.widest(device, tiles.Cost(footprint + points.shape[1]))
    width, values = 1 if len(points) == 1 else most, []
    with precision(points.dtype):
        for first in range(0, len(points), width):
            arguments = function, points.take(np.arange(first, first + width), axis=0, mode="clip")
            values.append(np.asarray(compiled(_at_tile, layout, device, arguments)(*arguments)))
    return np.concatenate(values)[: len(points)] if values else np.empty(0)


def _at_tile(layout: Layout | None, function: Any, tile: jax.Array) -> jax.Array:
    def one(x: jax.Array) -> jax.Array:
        return function(x if layout is None else layout.split(x))

    return one(tile[0])[None] if len(tile) == 1 else jax.vmap(one)(tile)
