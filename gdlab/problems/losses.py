"""The mean error of a model's outputs."""

from typing import Any

import jax
import jax.numpy as jnp


def squared_error(predictions: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.mean((y - predictions) ** 2)


def log_loss(logits: jax.Array, y: jax.Array) -> jax.Array:
    """Cross-entropy for labels 0 and 1."""
    return jnp.mean(_softplus_and_sigmoid((1 - 2 * y) * logits)[0])


def cross_entropy(logits: jax.Array, y: jax.Array) -> jax.Array:
    """Cross-entropy for labels 0, 1, 2, ..., with a column of logits for each."""
    is_label = y[:, None] == jnp.arange(logits.shape[1])[None, :]
    return -jnp.sum(jnp.where(is_label, jax.nn.log_softmax(logits), 0)) / len(y)


@jax.custom_jvp
def _softplus_and_sigmoid(z: jax.Array) -> tuple[jax.Array, jax.Array]:
    """log(1 + e^z) and its derivative, from one exponential that cannot overflow."""
    small = jnp.exp(-jnp.abs(z))
    return jnp.maximum(z, 0) + jnp.log1p(small), jnp.where(z > 0, 1, small) / (1 + small)


@_softplus_and_sigmoid.defjvp
def _(primals: Any, tangents: Any) -> Any:
    # Differentiating through abs and maximum would give wrong derivatives at 0.
    (z,), (dz,) = primals, tangents
    softplus, sigmoid = _softplus_and_sigmoid(z)
    return (softplus, sigmoid), (sigmoid * dz, sigmoid * _softplus_and_sigmoid(-z)[1] * dz)
