"""The classic rules that look at the loss itself, written by hand."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdlab.errors import InputError
from gdlab.optimizers.base import Rate, Value, number_kind
from gdlab.optimizers.residuals import gauss_newton
from gdlab.optimizers.vicinity import Searching, Vicinity

State = dict[str, Array]

MOST_SHRINKINGS = 2000  # Enough to halve the largest float64 down to 1e-290.
MOST_DAMPINGS = 30  # They raise the damping by up to 1e140.
GOOD_FALL = 1e-6  # As a share of the loss.


class Newton(Searching):
    """Newton's method: x ← x - lr (H + damping I)⁻¹ g, for the Hessian H.

    It jumps to where the local quadratic is level, even if that is a saddle or a maximum. Damping
    above the most negative curvature makes each step lead downhill.

    >>> minimize(formula("x^2 + 10y^2", x0=[-4, 2]), Newton()).steps
    1
    """

    lr: Rate = 1.0
    damping: Value = 0.0

    needs_matrix = True

    def __post_init__(self) -> None:
        super().__post_init__()
        _check("damping", self.damping, lambda d: (d >= 0) & (d < np.inf), "finite, not negative")

    def search(self, here: Vicinity, state: State, step: Any) -> tuple[Array, State]:
        x = here.x
        target = here.level_point(here.hessian() + self.damping * jnp.eye(x.size, dtype=x.dtype))
        point = target + (1 - self.lr) * (x - target)
        return point, {"evaluations": state["evaluations"] + 1 + x.size}


class Backtracking(Searching):
    """Armijo's line search (1966): x ← x - t g, where t is the first of lr, lr · shrink,
    lr · shrink², ... for which the loss falls by at least armijo · t |g|².

    >>> minimize(problems.rosenbrock(), Backtracking()).walkthrough(2)
    """

    lr: Rate = 1.0
    shrink: Value = 0.5
    armijo: Value = 1e-4

    def __post_init__(self) -> None:
        super().__post_init__()
        _check("shrink", self.shrink, lambda s: (s > 0) & (s < 1), "above 0 and below 1")
        _check("armijo", self.armijo, lambda c: (c >= 0) & (c < 1), "at least 0 and below 1")

    def init(self, x: Array) -> State:
        return super().init(x) | {"trials": jnp.zeros((), int)}

    def search(self, here: Vicinity, state: State, step: Any) -> tuple[Array, State]:
        def point_at(rate: Array) -> Array:
            return here.inside(here.x - rate * here.gradient)

        def is_too_far(trial: tuple[Array, Array]) -> Array:
            rate, count = trial
            point = point_at(rate)
            falls_enough = here.rise(point) <= self.armijo * here.gradient @ (point - here.x)
            return ~falls_enough & (jnp.abs(point - here.x) > 0).any() & (count < MOST_SHRINKINGS)

        first = jnp.asarray(self.lr, here.x.dtype), jnp.ones((), int)
        rate, count = jax.lax.while_loop(
            is_too_far, lambda trial: (trial[0] * self.shrink, trial[1] + 1), first
        )
        point = jnp.where(count < MOST_SHRINKINGS, point_at(rate), here.x)
        return point, {"trials": count, "evaluations": state["evaluations"] + count}


class _Trial(NamedTuple):
    point: Array
    damping: Array  # For the next trial, or the next step.
    number: Array
    is_done: Array


class LevenbergMarquardt(Searching):
    """Levenberg (1944) and Marquardt (1963): x ← x - (JᵀJ + λ D)⁻¹ Jᵀr, for residuals r with
    slopes J. The loss must be a sum or a mean of squares, such as `jnp.sum(r**2)`.

    D is the diagonal of JᵀJ. While the loss still falls well it is at least loss / x², so that a
    parameter that barely matters does not leap onto a plateau. λ starts at `damping`. It rises
    until a trial lowers the loss, and falls when the loss fell as predicted (Nielsen, 1999).

    >>> decay = Problem(lambda p: jnp.sum((p[0] * jnp.exp(-p[1] * t) - y) ** 2), x0=[1, 1])
    >>> minimize(decay, LevenbergMarquardt()).x
    """

    damping: Value = 1e-3

    needs_matrix = True

    def __post_init__(self) -> None:
        super().__post_init__()
        _check("damping", self.damping, lambda d: (d >= 0) & (d < np.inf), "finite, not negative")

    def init(self, x: Array) -> State:
        damping = jnp.asarray(self.damping, x.dtype)
        own = {
            "damping": damping,
            "loss": jnp.asarray(jnp.inf, x.dtype),
            "trials": jnp.zeros((), int),
        }
        return super().init(x) | own

    def search(self, here: Vicinity, state: State, step: Any) -> tuple[Array, State]:
        x, curvature = here.x, gauss_newton(here.function, here.x)
        falls_well = state["loss"] - here.loss > GOOD_FALL * jnp.abs(here.loss)
        caution = jnp.nan_to_num(jnp.abs(here.loss) / x**2, posinf=0)
        diagonal = jnp.maximum(jnp.diag(curvature), falls_well * caution)

        def attempt(last: _Trial) -> _Trial:
            point = here.level_point(curvature + last.damping * jnp.diag(diagonal))
            move = point - x
            predicted = here.gradient @ move + move @ curvature @ move / 2
            rise, count = here.rise(point), last.number + 1
            eased = last.damping * jnp.clip(1 - (2 * rise / predicted - 1) ** 3, 0.1, 2)
            raised = jnp.maximum(last.damping, jnp.finfo(x.dtype).eps ** 2) * 2 ** (1.0 * count)
            return _Trial(
                jnp.where(rise < 0, point, x),
                jnp.where(rise < 0, eased, raised).astype(x.dtype),
                count,
                (rise < 0) | (move == 0).all() | (count == MOST_DAMPINGS),
            )

        first = _Trial(x, state["damping"], jnp.zeros((), int), jnp.asarray(False))
        last = jax.lax.while_loop(lambda trial: ~trial.is_done, attempt, first)
        return last.point, {
            "damping": jnp.where((last.point == x).all(), state["damping"], last.damping),
            "loss": here.loss,
            "trials": last.number,
            "evaluations": state["evaluations"] + x.size + last.number,
        }


def _check(name: str, value: Value, allows: Callable[[np.ndarray], Any], wanted: str) -> None:
    is_known = not isinstance(value, jax.core.Tracer)
    if is_known and not (number_kind(value) in "fiu" and allows(np.asarray(value)).all()):
        raise InputError(f"{name} must be a number: {wanted}; got {value!r:.60}.")
