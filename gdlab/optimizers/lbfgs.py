"""The default for full-batch losses: Optax's L-BFGS, on parameters that are well scaled."""

from typing import Any

import jax
import jax.numpy as jnp

from gdlab.optimizers.base import Context, Optimizer

MOST_PARAMETERS_RESCALED = 300
STEPS_BETWEEN_RESCALINGS = 25
MOST_LINE_SEARCH_STEPS = 40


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

    def _step(self, x: Any, gradient: Any, state: Any, step: Any, context: Context) -> Any:
        def rescaled() -> dict[str, Any]:
            hessian = jax.lax.map(
                lambda v: jax.vjp(jax.grad(context.loss_function), x)[1](v)[0],
                jnp.eye(x.size, dtype=x.dtype),
            )
            basis = _basis(hessian, gradient, is_first=step == 0)
            return self.init(x) | {"basis": basis, "evaluations": state["evaluations"] + x.size}

        if "basis" in state:
            # A Hessian costs a product for each parameter, so a larger one must last longer.
            interval = max(STEPS_BETWEEN_RESCALINGS, x.size // 2)
            state = jax.lax.cond(step % interval == 0, rescaled, lambda: state)
        basis, z = state.get("basis"), state["z"]

        def moved(dz: jax.Array) -> jax.Array:
            return x + (dz if basis is None else basis @ dz)

        slope = gradient if basis is None else gradient @ basis
        dz, inner = _lbfgs().update(
            slope,
            state["optax"],
            z,
            value=context.loss,
            grad=slope,
            value_fn=lambda trial: context.loss_function(moved(trial - z)),
        )
        search = inner[-1]
        # A failed search must not leave the point worse than it was.
        is_safe = search.value <= context.loss + 1e-6 * jnp.abs(context.loss)
        dz = jnp.where(is_safe & jnp.isfinite(dz).all() | ~jnp.isfinite(slope).all(), dz, 0)
        evaluations = state["evaluations"] + search.info.num_linesearch_steps
        return moved(dz), state | {"optax": inner, "z": z + dz, "evaluations": evaluations}


def _lbfgs() -> Any:
    import optax

    search = optax.scale_by_zoom_linesearch(
        MOST_LINE_SEARCH_STEPS, initial_guess_strategy="one", stepsize_precision=1e-12
    )
    return optax.lbfgs(linesearch=search)


def _basis(hessian: jax.Array, gradient: jax.Array, is_first: jax.Array) -> jax.Array:
    hessian = jnp.where(jnp.isfinite(hessian), hessian, 0)
    diagonal = jnp.abs(jnp.diag(hessian))
    scale = jnp.where(diagonal > 0, diagonal, 1) ** -0.5
    scaled = scale[:, None] * hessian * scale[None, :]
    values, vectors = jnp.linalg.eigh(jnp.where(is_first, jnp.eye(len(scale)), scaled))
    # A flat direction gets a typical curvature, so that rounding does not send the run along it.
    largest = jnp.maximum(jnp.max(jnp.abs(values)), 1)
    is_flat = jnp.abs(values) < 64 * jnp.finfo(values.dtype).eps * largest
    basis = scale[:, None] * vectors * jnp.where(is_flat, largest, jnp.abs(values))[None, :] ** -0.5
    return basis.astype(gradient.dtype)
