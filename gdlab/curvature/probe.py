"""The one compiled function behind all curvature: loss, gradient and a Hessian-vector product."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gdlab import ambient
from gdlab.compiling import Style, compiled
from gdlab.core.arrays import precision
from gdlab.core.objective import Objective
from gdlab.optimizers.vicinity import hessian_product

NUMBERS_A_CALL = 2**19  # What one call computes, so that it stays near the cache.
CHEAP = 2**11
HASTY = 2**15  # A call of fewer numbers is not worth optimising.


class Probed(NamedTuple):
    loss: np.ndarray
    gradient: np.ndarray
    product: np.ndarray


class Probe:
    """An objective, evaluated in its own precision at any array of points. Results are float64."""

    def __init__(self, objective: Objective, x: np.ndarray) -> None:
        self.dtype = np.dtype("float32" if x.dtype == np.float32 else "float64")
        self.eps = float(np.finfo(self.dtype).eps)
        computed = objective.footprint + x.shape[-1]
        self.cost = objective.work + x.shape[-1]
        # Two batch sizes, since each is compiled. Padding the small one must cost next to nothing.
        large = min(NUMBERS_A_CALL // computed, max(32, 8 * NUMBERS_A_CALL // self.cost), 2048)
        self._sizes = 32 if self.cost <= CHEAP else 1, max(large, 1)
        self._objective = objective
        self._programs: dict[int, Any] = {}

    def __call__(self, points: np.ndarray, directions: np.ndarray | float = 0.0) -> Probed:
        """The loss and gradient at each point, and the Hessian there times each direction."""
        *shape, d = np.broadcast(points, directions).shape
        inputs = np.empty((*shape, 2, d), self.dtype)
        inputs[..., 0, :], inputs[..., 1, :] = points, directions
        outputs = self._in_batches(inputs.reshape(-1, 2, d)).reshape(*shape, 2 * d + 1)
        return Probed(outputs[..., 0], outputs[..., 1 : d + 1], outputs[..., d + 1 :])

    def with_hessians(self, points: np.ndarray) -> Probed:
        """As a call, with the whole Hessian in place of a product."""
        loss, gradient, rows = self(points[..., None, :], np.eye(points.shape[-1]))
        return Probed(loss[..., 0], gradient[..., 0, :], (rows + rows.mT) / 2)

    def rounded(self, points: np.ndarray) -> np.ndarray:
        """The points as the objective will see them."""
        return points.astype(self.dtype, copy=False).astype(np.float64, copy=False)

    def _in_batches(self, inputs: np.ndarray) -> np.ndarray:
        count, _, d = inputs.shape
        small, large = self._sizes
        size = small if count <= 8 * small and count < large else large
        if count % size:
            inputs = np.concatenate([inputs, inputs[-1:].repeat(-count % size, axis=0)])
        outputs = np.empty((len(inputs), 2 * d + 1))
        with precision(self.dtype):
            if size not in self._programs:
                operations = len(self._objective.loss.graph.jaxpr.eqns)
                style = Style.HASTY if size * self.cost <= HASTY else Style.for_loss(operations)
                arguments, device = (self._objective, inputs[:size]), ambient.devices()[0]
                self._programs[size] = compiled(_evaluate, None, device, arguments, style)
            for first in range(0, count, size):
                batch = slice(first, first + size)
                outputs[batch] = self._programs[size](self._objective, inputs[batch])
        return outputs[:count]


class Face(Probe):
    """The same objective as a function of the `free` parameters, with the rest as in `point`."""

    def __init__(self, whole: Probe, point: np.ndarray, free: np.ndarray) -> None:
        self.dtype, self.eps, self.cost = whole.dtype, whole.eps, whole.cost
        self._whole, self._point, self._free = whole, point, free

    def __call__(self, points: np.ndarray, directions: np.ndarray | float = 0.0) -> Probed:
        shape = (*np.broadcast(points, directions).shape[:-1], len(self._free))
        at, along = np.broadcast_to(self._point, shape).copy(), np.zeros(shape)
        at[..., self._free], along[..., self._free] = points, directions
        loss, gradient, product = self._whole(at, along)
        return Probed(loss, gradient[..., self._free], product[..., self._free])


def _evaluate(_: None, objective: Objective, inputs: jax.Array) -> jax.Array:
    loss_and_gradient = jax.value_and_grad(objective)

    def one(pair: jax.Array) -> jax.Array:
        # Or XLA merges these slices with those of the leaves, and then compiles each leaf's apart.
        x, direction = jax.lax.optimization_barrier(tuple(pair))
        if objective.loss.function.with_gradient:  # The user's rules may have no forward mode.
            loss, gradient = loss_and_gradient(x)
            product = hessian_product(objective, x)(direction)
        else:
            (loss, gradient), (_, product) = jax.jvp(loss_and_gradient, (x,), (direction,))
        return jnp.concatenate([loss[None], gradient, product])

    return one(inputs[0])[None] if len(inputs) == 1 else jax.vmap(one)(inputs)
