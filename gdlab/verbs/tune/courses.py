"""The courses that a tuned rate can take. Each is an `lr_scale`, and can write itself for Optax.

Their numbers go into arrays, so that one compiled program serves them all.
"""

from dataclasses import dataclass
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from gdlab.summary import count

Decay = Literal["linear", "cosine", "late", "none"]
LATE_SHARE = 0.7  # Of the budget, before a late decay begins.
DECAYS: dict[Decay, str] = {
    "linear": "linear decay",
    "cosine": "cosine decay",
    "late": "late linear decay",
    "none": "constant",
}


@dataclass(frozen=True)
class Shape:
    """An even rise from 0 over `warmup` steps, and a decay that reaches 0 after `steps`."""

    steps: int
    warmup: int
    decay: Decay

    @property
    def top_ends(self) -> int:
        return max(self.warmup, int(LATE_SHARE * self.steps) if self.decay == "late" else 0)

    def __call__(self, step: Array) -> Array:
        numbers = self.warmup, self.top_ends, self.steps, *(self.decay == d for d in DECAYS)
        warmup, top_ends, steps, _, is_cosine, _, is_level = jnp.asarray(np.array(numbers, float))
        gone = jnp.clip((step - top_ends) / jnp.maximum(steps - top_ends, 1), 0, 1 - is_level)
        fall = jnp.where(is_cosine, (1 + jnp.cos(jnp.pi * gone)) / 2, 1 - gone)
        return jnp.where(step < warmup, step / jnp.maximum(warmup, 1), fall)

    def __str__(self) -> str:
        return f"warm-up of {count(self.warmup, 'step')}, " * bool(self.warmup) + DECAYS[self.decay]

    def for_optax(self, lr: float) -> str:
        warmup, steps, top_ends = self.warmup, self.steps, self.top_ends
        if self.decay == "cosine" and warmup:
            return f"optax.warmup_cosine_decay_schedule(0.0, {lr}, {warmup}, {steps})"
        held = f", transition_begin={top_ends - warmup}" * (top_ends > warmup)
        fall = {
            "cosine": f"optax.cosine_decay_schedule({lr}, {steps})",
            "none": f"optax.constant_schedule({lr})",
        }.get(self.decay, f"optax.linear_schedule({lr}, 0.0, {steps - top_ends}{held})")
        rise = f"optax.linear_schedule(0.0, {lr}, {warmup})"
        return f"optax.join_schedules([{rise}, {fall}], [{warmup}])" if warmup else fall


@dataclass(frozen=True)
class Learned:
    """A factor at each of some steps, joined by straight lines."""

    knots: tuple[int, ...]
    factors: tuple[float, ...]

    def __call__(self, step: Array) -> Array:
        return jnp.interp(step, np.array(self.knots, float), np.array(self.factors))

    def __str__(self) -> str:
        return f"{count(len(self.knots), 'rate')} learned by gradients"

    def for_optax(self, lr: float) -> str:
        knots, factors = (f"jnp.array({list(values)})" for values in (self.knots, self.factors))
        return f"lambda step: {lr} * jnp.interp(step, {knots}, {factors})"
