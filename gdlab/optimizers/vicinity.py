"""What a rule that looks around can see: the loss as a function of one vector, within bounds."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gdlab.errors import InputError
from gdlab.optimizers.base import Context, Optimizer
from gdlab.optimizers.vectors import Tree, to_tree, to_vector

MOST_PARAMETERS_FOR_A_MATRIX = 5000  # Its 25 million entries take a minute a step to solve.
FLAT_ROUNDINGS = 16  # A curvature within so many roundings of zero is zero.


class Vicinity(NamedTuple):
    """The loss around the point `x`. Without bounds, `low` and `high` are None."""

    x: Array
    loss: Array
    gradient: Array
    function: Callable[[Array], Array]
    low: Array | None
    high: Array | None

    def inside(self, point: Array) -> Array:
        return point if self.low is None else jnp.clip(point, self.low, self.high)

    def blocks(self, direction: Array) -> Array:
        """For each parameter, whether it is on a bound that this direction would cross."""
        if self.low is None or self.high is None:
            return jnp.zeros(self.x.shape, bool)
        return jnp.where(direction < 0, self.x <= self.low, (direction > 0) & (self.x >= self.high))

    def hessian(self) -> Array:
        product = hessian_product(self.function, self.x)
        return jax.lax.map(product, jnp.eye(self.x.size, dtype=self.x.dtype))

    def rise(self, point: Array) -> Array:
        """The loss at this point less the loss here; NaN if it, or its slope, is not finite.

        Near a minimum rounding drowns that difference, so the slopes at both ends measure it.
        """
        loss, gradient = jax.value_and_grad(self.function)(point)
        by_slopes = (self.gradient + gradient) @ (point - self.x) / 2
        rounding = jnp.finfo(loss.dtype).eps ** (2 / 3) * jnp.abs(self.loss)
        rise = jnp.where(jnp.abs(loss - self.loss) <= rounding, by_slopes, loss - self.loss)
        return jnp.where(jnp.isfinite(loss) & jnp.isfinite(gradient).all(), rise, jnp.nan)

    def level_point(self, curvature: Array) -> Array:
        """Where a quadratic with this gradient and curvature is level, or is least within bounds.

        With bounds it is an active-set method: go towards the level point of the free parameters;
        hold the first to meet a bound; on arriving, free one that is pulled back inside.
        """
        x, gradient, low, high = self.x, self.gradient, self.low, self.high
        if low is None or high is None:
            return x - solve(curvature, gradient)

        def change_one(search: tuple[Array, ...]) -> tuple[Array, ...]:
            point, is_held, count, _ = search
            slope = gradient + curvature @ (point - x)
            move = -solve(without(curvature, is_held), slope) * ~is_held
            wall = jnp.where(move < 0, low, high)
            room = jnp.where(move == 0, jnp.inf, (wall - point) / move)
            share = jnp.minimum(room.min(), 1)
            meets = room <= share
            point = jnp.where(meets, wall, point + share * move)
            slope = gradient + curvature @ (point - x)
            is_pulled = is_held & ~meets.any() & ~self._replace(x=point).blocks(-slope)
            pull = jnp.where(is_pulled, jnp.abs(slope) * _scale(curvature), 0)
            frees = (pull > 0) & (jnp.arange(x.size) == pull.argmax())
            return point, (is_held | meets) & ~frees, count + 1, (meets | frees).any()

        first: tuple[Array, ...] = x, self.blocks(-gradient), jnp.asarray(0), jnp.asarray(True)
        return jax.lax.while_loop(lambda s: s[3] & (s[2] <= 3 * x.size), change_one, first)[0]


class Searching(Optimizer):
    """A rule that evaluates the loss itself. It writes `search` in place of `update`.

    Its state is a dict that counts its `evaluations`.
    """

    needs_matrix: ClassVar[bool] = False

    def init(self, x: Array) -> dict[str, Any]:
        return {"evaluations": jnp.zeros((), int)}

    def search(self, here: Vicinity, state: dict[str, Any], step: Any) -> tuple[Array, Any]:
        """The next point and state."""
        raise NotImplementedError

    def update(self, x: Array, gradient: Array, state: Any, step: Any) -> tuple[Any, Any]:
        raise InputError(f"{self.name} needs the loss itself, and not its gradient alone.")

    def evaluations(self, state: Any, steps: Any) -> Any:
        return state["evaluations"]

    def _begin(self, params: Tree) -> Any:
        x = _wide_vector(params)
        if self.needs_matrix and x.size > MOST_PARAMETERS_FOR_A_MATRIX:
            raise InputError(
                f"{self.name} solves with a matrix of all pairs of parameters, so it takes at most "
                f"{MOST_PARAMETERS_FOR_A_MATRIX:,}, not {x.size:,}. The default needs no matrix."
            )
        return self.init(x)

    def _advance(
        self, params: Tree, gradient: Tree, state: Any, step: Any, context: Context
    ) -> tuple[Tree, Any]:
        x, bounds = _wide_vector(params), context.bounds

        def function(x: Array) -> Array:
            return context.loss_function(to_tree(x, params)).astype(x.dtype)

        low, high = (to_vector(side, x.dtype) for side in bounds) if bounds else (None, None)
        here = Vicinity(
            x, context.loss.astype(x.dtype), _wide_vector(gradient), function, low, high
        )
        point, state = self.search(here, state, step)
        return to_tree(point, params), state


def hessian_product(loss: Callable[[Array], Array], x: Array) -> Callable[[Array], Array]:
    """The Hessian at x times a direction, with no forward mode, which a user's own rule may lack.

    An ODE solver's gradient has no derivative at all, so then it comes from differences.
    """
    gradient = jax.grad(loss)

    def by_differences(direction: Array) -> Array:
        eps = jnp.finfo(x.dtype).eps
        reach = jnp.max(jnp.abs(direction) / (jnp.abs(x) + eps ** (1 / 4)))
        length = eps ** (1 / 3) / jnp.where(reach > 0, reach, 1)
        before, after = jax.lax.map(
            gradient, jnp.stack([x - length * direction, x + length * direction])
        )
        return (after - before) / (2 * length)

    def product(direction: Array) -> Array:
        try:
            return jax.vjp(gradient, x)[1](direction)[0]
        except TypeError, ValueError, NotImplementedError:
            return by_differences(direction)

    return product


def solve(matrix: Array, vector: Array) -> Array:
    """matrix⁻¹ vector, for a symmetric matrix. Directions with no curvature are left out."""
    scale = _scale(matrix)
    values, axes = jnp.linalg.eigh(scale[:, None] * matrix * scale[None, :])
    is_flat = jnp.abs(values) <= FLAT_ROUNDINGS * jnp.finfo(values.dtype).eps * abs(values).max()

    def once(target: Array) -> Array:
        return scale * (axes @ jnp.where(is_flat, 0, (scale * target) @ axes / values))

    rough = once(vector)  # A second round mends its rounding, so that round numbers stay round.
    return rough + once(vector - matrix @ rough)


def without(matrix: Array, is_held: Array) -> Array:
    """The matrix with zeros in the rows and columns of the held parameters."""
    return jnp.where(is_held[:, None] | is_held[None, :], 0, matrix)


def _scale(matrix: Array) -> Array:
    """The units in which the matrix has ones on its diagonal."""
    diagonal = jnp.abs(jnp.diag(matrix))
    return jnp.where(diagonal > 0, diagonal, 1) ** -0.5


def _wide_vector(tree: Tree) -> Array:
    """Half precision is too coarse for curvature."""
    vector = to_vector(tree)
    return vector.astype(jnp.promote_types(vector.dtype, jnp.float32))
