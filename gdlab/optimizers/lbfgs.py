"""The default for full-batch losses: Optax's L-BFGS, on parameters that are well scaled."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from gdlab.optimizers.base import Context, Optimizer
from gdlab.optimizers.vectors import Tree, to_tree, to_vector

MOST_PARAMETERS_RESCALED = 300
STEPS_BETWEEN_RESCALINGS = 25
MOST_TRIALS = 40
# Wolfe's conditions: the share of the promised fall to get, and of the slope that may remain.
LEAST_FALL, MOST_SLOPE = 1e-4, 0.9
LOSS_NOISE = 1e-6  # Within this share of the loss, the slope judges a step (Hager and Zhang, 2005).


class ScaledLBFGS(Optimizer):
    """L-BFGS in coordinates z, with x = x₀ + B z, in which the Hessian is close to the identity.

    Its first B only evens out the parameters' scales, since curvature far from a minimum says
    little. Then B is renewed from the Hessian every few steps, and the memory with it. With more
    than 300 parameters, or without `rescale`, B is the identity.
    """

    rescale: bool = True

    @property
    def name(self) -> str:
        return "L-BFGS"

    def init(self, x: jax.Array) -> dict[str, Any]:
        state = {
            "optax": _lbfgs().init(x),
            "z": jnp.zeros_like(x),
            "evaluations": jnp.zeros((), int),
        }
        if self.rescale and x.size <= MOST_PARAMETERS_RESCALED:
            state["basis"] = jnp.eye(x.size, dtype=x.dtype)
        return state

    def evaluations(self, state: Any, steps: Any) -> Any:
        return state["evaluations"]

    def _begin(self, params: Tree) -> Any:
        return self.init(_wide_vector(params))

    def _advance(
        self, params: Tree, gradient: Tree, state: Any, step: Any, context: Context
    ) -> tuple[Tree, Any]:
        x = _wide_vector(params)

        def loss_function(x: jax.Array) -> jax.Array:
            return context.loss_function(to_tree(x, params)).astype(x.dtype)

        on_vectors = Context(context.loss.astype(x.dtype), loss_function)
        x, state = self._step(x, _wide_vector(gradient), state, step, on_vectors)
        return to_tree(x, params), state

    def _step(self, x: Any, gradient: Any, state: Any, step: Any, context: Context) -> Any:
        def rescaled() -> dict[str, Any]:
            _, product = jax.vjp(jax.grad(context.loss_function), x)
            (hessian,) = jax.lax.map(product, jnp.eye(x.size, dtype=x.dtype))
            basis = _basis(hessian, is_first=step == 0)
            return self.init(x) | {"basis": basis, "evaluations": state["evaluations"] + x.size}

        if "basis" in state:
            # A Hessian costs a product for each parameter, so a larger one must last longer.
            interval = max(STEPS_BETWEEN_RESCALINGS, x.size // 2)
            state = jax.lax.cond(step % interval == 0, rescaled, lambda: state)
        basis, z = state.get("basis"), state["z"]
        slope = gradient if basis is None else gradient @ basis
        ascent, memory = _lbfgs().update(slope, state["optax"], z)
        dz = -jnp.where(jnp.isfinite(ascent).all() & (ascent @ slope > 0), ascent, slope)
        dx = dz if basis is None else basis @ dz
        length, trials = _line_search(context.loss_function, x, dx, context.loss, gradient @ dx)
        changes = {
            "optax": memory,
            "z": z + length * dz,
            "evaluations": state["evaluations"] + trials,
        }
        return x + length * dx, state | changes


def _wide_vector(tree: Tree) -> jax.Array:
    """Half precision is too coarse for a memory of curvature."""
    vector = to_vector(tree)
    return vector.astype(jnp.promote_types(vector.dtype, jnp.float32))


def _lbfgs() -> Any:
    import optax

    return optax.scale_by_lbfgs()


def _basis(hessian: jax.Array, is_first: jax.Array) -> jax.Array:
    diagonal = jnp.abs(jnp.diag(hessian))
    scale = jnp.where((diagonal > 0) & jnp.isfinite(diagonal), diagonal, 1) ** -0.5
    scaled = scale[:, None] * hessian * scale[None, :]
    is_sound = ~is_first & jnp.isfinite(scaled).all()
    identity = jnp.eye(len(scale), dtype=scale.dtype)
    values, vectors = jnp.linalg.eigh(jnp.where(is_sound, scaled, identity))
    # A flat direction gets a typical curvature, so that rounding does not send the run along it.
    largest = jnp.maximum(jnp.max(jnp.abs(values)), 1)
    is_flat = jnp.abs(values) < 64 * jnp.finfo(values.dtype).eps * largest
    return scale[:, None] * vectors * jnp.where(is_flat, largest, jnp.abs(values))[None, :] ** -0.5


class _Bracket(NamedTuple):
    """Step lengths: the longest that lowered the loss, the next, and the shortest that failed."""

    good: Any
    trial: Any
    bad: Any
    count: Any
    is_done: Any


def _line_search(
    loss_function: Callable[[jax.Array], jax.Array], x: Any, dx: Any, loss: Any, slope: Any
) -> tuple[jax.Array, jax.Array]:
    """A length along `dx` that meets the weak Wolfe conditions, or 0; and the trials that it took.

    Optax's zoom search does this too, but takes seconds to compile, and can spin for ever in a
    sweep: its loop does not test the count itself.
    """

    def narrow(bracket: _Bracket) -> _Bracket:
        good, t, bad, count, _ = bracket
        value, gradient = jax.value_and_grad(loss_function)(x + t * dx)
        new_slope, rise = gradient @ dx, value - loss
        is_level = (rise <= LOSS_NOISE * jnp.abs(loss)) & (new_slope <= -slope / 2)
        fell = ((rise <= LEAST_FALL * t * slope) | is_level) & jnp.isfinite(rise + new_slope)
        good, bad = jnp.where(fell, t, good), jnp.where(fell, bad, t)
        parabola = jnp.clip(jnp.nan_to_num(slope * t / (2 * (slope * t - rise))), 0.1, 0.5)
        following = jnp.where(good > 0, jnp.minimum((good + bad) / 2, 4 * good), parabola * t)
        is_lost = jnp.isfinite(bad) & (x + following * dx == x + good * dx).all()
        is_done = (fell & (new_slope >= MOST_SLOPE * slope)) | is_lost
        return _Bracket(good, following, bad, count + 1, is_done)

    good, trial, bad = jnp.array([0, 1, jnp.inf], x.dtype)
    first = _Bracket(good, trial, bad, jnp.zeros((), int), ~(slope < 0))
    last = jax.lax.while_loop(lambda b: ~b.is_done & (b.count < MOST_TRIALS), narrow, first)
    return last.good, last.count
