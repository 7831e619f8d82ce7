"""The classic update rules, written by hand, with Optax's conventions and defaults.

For a complex parameter, g² is its squared modulus.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from gdlab.optimizers.base import Elementwise, Optimizer, Rate, Value
from gdlab.optimizers.vectors import root, squared

State = dict[str, Array]


class SGD(Elementwise):
    """Gradient descent: x ← x - lr g."""

    lr: Rate

    def update(self, x: Array, gradient: Array, state: Any, step: Array) -> tuple[Array, Any]:
        return x - self.lr * gradient, state


class Momentum(Elementwise):
    """Polyak's heavy ball (1964): v ← β v + g, then x ← x - lr v.

    With `nesterov=True` it looks one step ahead: x ← x - lr (β v + g).
    """

    lr: Rate
    beta: Value = 0.9
    nesterov: bool = False

    def init(self, x: Array) -> State:
        return {"velocity": jnp.zeros_like(x)}

    def update(self, x: Array, gradient: Array, state: State, step: Array) -> tuple[Array, State]:
        velocity = self.beta * state["velocity"] + gradient
        direction = self.beta * velocity + gradient if self.nesterov else velocity
        return x - self.lr * direction, {"velocity": velocity}


class Adam(Elementwise):
    """Kingma and Ba (2015): x ← x - lr m̂ / (√v̂ + eps).

    m and v are running means of g and g², and the hats undo their start at zero.
    """

    lr: Rate
    b1: Value = 0.9
    b2: Value = 0.999
    eps: Value = 1e-8

    def init(self, x: Array) -> State:
        return {"m": jnp.zeros_like(x), "v": jnp.zeros_like(x.real)}

    def update(self, x: Array, gradient: Array, state: State, step: Array) -> tuple[Array, State]:
        m = self.b1 * state["m"] + (1 - self.b1) * gradient
        v = self.b2 * state["v"] + (1 - self.b2) * squared(gradient)
        m_hat, v_hat = m * _debiasing(self.b1, step + 1), v * _debiasing(self.b2, step + 1)
        return x - self.lr * m_hat / (root(v_hat) + self.eps), {"m": m, "v": v}


class AdamW(Adam):
    """Loshchilov and Hutter (2019): Adam's step, less lr · weight_decay · x."""

    weight_decay: Value = 1e-4

    def update(self, x: Array, gradient: Array, state: State, step: Array) -> tuple[Array, State]:
        moved, state = super().update(x, gradient, state, step)
        return moved - self.lr * self.weight_decay * x, state


class RMSProp(Elementwise):
    """Tieleman and Hinton (2012): x ← x - lr g / √(v + eps), with v a running mean of g²."""

    lr: Rate
    decay: Value = 0.9
    eps: Value = 1e-8

    def init(self, x: Array) -> State:
        return {"v": jnp.zeros_like(x.real)}

    def update(self, x: Array, gradient: Array, state: State, step: Array) -> tuple[Array, State]:
        v = self.decay * state["v"] + (1 - self.decay) * squared(gradient)
        return x - self.lr * gradient / jnp.sqrt(v + self.eps), {"v": v}


class Adagrad(Elementwise):
    """Duchi, Hazan and Singer (2011): x ← x - lr g / √(s + eps), with s = 0.1 + the sum of g²."""

    lr: Rate
    eps: Value = 1e-7

    def init(self, x: Array) -> State:
        return {"sum": jnp.full_like(x.real, 0.1)}

    def update(self, x: Array, gradient: Array, state: State, step: Array) -> tuple[Array, State]:
        total = state["sum"] + squared(gradient)
        return x - self.lr * gradient / jnp.sqrt(total + self.eps), {"sum": total}


def method_of(optimizer: Optimizer) -> str | None:
    """Curvature's name for this rule, if its rates have a closed form."""
    rule: Any = optimizer
    if type(rule) not in (SGD, Momentum) or rule.has_schedule or rule.clip is not None:
        return None
    if type(rule) is SGD:
        return "descent"
    return None if "nesterov" in rule.axes else "nesterov" if rule.nesterov else "momentum"


def _debiasing(b: Value, t: Array) -> Array:
    """1 / (1 - bᵗ). A general power would cost more than all the rest of a small step."""
    return 1 / (1 - jnp.exp(t * jnp.log(b)))
