"""The default for full-batch losses: Optax's L-BFGS, on parameters that are well scaled."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
lazy import optax

from gdlab.optimizers.vicinity import Searching, Vicinity, without

MOST_PARAMETERS_RESCALED = 300
STEPS_BETWEEN_RESCALINGS = 25
MOST_TRIALS = 40
# Wolfe's conditions: the share of the promised fall to get, and of the slope that may remain.
LEAST_FALL, MOST_SLOPE = 1e-4, 0.9
LOSS_NOISE = 1e-6  # Within this share of the loss, the slope judges a step (Hager and Zhang, 2005).


class ScaledLBFGS(Searching):
    """L-BFGS in coordinates z, with x = x₀ + B z, in which the Hessian is close to the identity.

    Its first B only evens out the parameters' scales, since curvature far from a minimum says
    little. Then B is renewed from the Hessian every few steps, and the memory with it. With more
    than 300 parameters, or without `rescale`, B is the identity.

    Parameters that are pressed against a bound are held there, and the rest go on as before.
    """

    rescale: bool = True

    @property
    def name(self) -> str:
        return "L-BFGS"

    def init(self, x: jax.Array) -> dict[str, Any]:
        state = super().init(x) | {"optax": _lbfgs().init(x), "z": jnp.zeros_like(x)}
        if self.rescale and x.size <= MOST_PARAMETERS_RESCALED:
            state |= {"basis": jnp.eye(x.size, dtype=x.dtype), "held": jnp.zeros(x.size, bool)}
        return state

    def search(self, here: Vicinity, state: dict[str, Any], step: Any) -> tuple[jax.Array, Any]:
        x, is_held = here.x, here.blocks(-here.gradient)

        def rescaled() -> dict[str, Any]:
            basis = _basis(without(here.hessian(), is_held), is_first=step == 0)
            evaluations = state["evaluations"] + x.size
            return self.init(x) | {"basis": basis, "held": is_held, "evaluations": evaluations}

        if "basis" in state:
            # A Hessian costs a product for each parameter, so a larger one must last longer.
            is_due = step % max(STEPS_BETWEEN_RESCALINGS, x.size // 2) == 0
            is_due |= here.low is not None and (is_held != state["held"]).any()
            state = jax.lax.cond(is_due, rescaled, lambda: state)
        basis, gradient = state.get("basis"), jnp.where(is_held, 0, here.gradient)
        z, slope = (x, gradient) if basis is None else (state["z"], gradient @ basis)
        ascent, memory = _lbfgs().update(slope, state["optax"], z)
        dz = -jnp.where(jnp.isfinite(ascent).all() & (ascent @ slope > 0), ascent, slope)
        dx = dz if basis is None else basis @ dz
        dx = jnp.where(is_held | here.blocks(dx), 0, dx)
        length, trials = _line_search(here, dx)
        point, evaluations = here.inside(x + length * dx), state["evaluations"] + trials
        if basis is not None and here.low is not None:  # A bound may have bent the step.
            dz = jnp.linalg.solve(basis, point - x) / jnp.where(length > 0, length, 1)
        return point, state | {"optax": memory, "z": z + length * dz, "evaluations": evaluations}


def _lbfgs() -> Any:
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


def _line_search(here: Vicinity, dx: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A length along `dx` that meets the weak Wolfe conditions, or 0; and the trials that it took.

    Optax's zoom search does this too, but takes seconds to compile, and can spin for ever in a
    sweep: its loop does not test the count itself.
    """
    x, loss, slope = here.x, here.loss, here.gradient @ dx

    def narrow(bracket: _Bracket) -> _Bracket:
        good, t, bad, count, _ = bracket
        point = here.inside(x + t * dx)
        value, gradient = jax.value_and_grad(here.function)(point)
        new_slope = jnp.where(here._replace(x=point).blocks(dx), 0, gradient) @ dx
        rise = value - loss
        promised = t * slope if here.low is None else jnp.minimum(here.gradient @ (point - x), 0)
        is_level = (rise <= LOSS_NOISE * jnp.abs(loss)) & (new_slope <= -slope / 2)
        fell = ((rise <= LEAST_FALL * promised) | is_level) & jnp.isfinite(rise + new_slope)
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
