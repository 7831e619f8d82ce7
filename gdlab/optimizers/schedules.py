"""Factors on the rate, by step: the decays of --schedule, and the product of two."""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from gdlab.errors import unknown_name

# The factor on the rate, by the share of the budget that is spent.
SHAPES: dict[str, Callable[[Array], Array]] = {
    "cosine": lambda share: (1 + jnp.cos(jnp.pi * share)) / 2,
    "linear": lambda share: 1 - share,
    "step": lambda share: jnp.select([share < 0.5, share < 0.75], [1, 0.1], 0.01),
    "inverse": lambda share: 1 / (1 + 9 * share),
}


@dataclass(frozen=True)
class Decay:
    """An `lr_scale` that takes one of the shapes over so many steps."""

    shape: str
    steps: int

    def __post_init__(self) -> None:
        if self.shape not in SHAPES:
            raise unknown_name("schedule", self.shape, SHAPES)

    def __call__(self, step: Array) -> Array:
        return SHAPES[self.shape](jnp.minimum(1, step / max(self.steps, 1)))


def product(
    earlier: Callable[[Array], Array], schedule: Callable[[Array], Array]
) -> Callable[[Array], Array]:
    return lambda step: earlier(step) * schedule(step)
