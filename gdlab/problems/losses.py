"""The mean error of a model's outputs."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

TERMS_IN_A_LOGARITHM = 16


def squared_error(predictions: jax.Array, y: jax.Array, weights: Any = None) -> jax.Array:
    squares = (y - predictions) ** 2
    return jnp.mean(squares if weights is None else weights * squares)


def log_loss(logits: jax.Array, y: jax.Array, weights: Any = None) -> jax.Array:
    """Cross-entropy for labels 0 and 1."""
    z = (1 - 2 * y) * logits
    return _summed_softplus(z) / len(y) if weights is None else jnp.mean(weights * _softplus(z))


def cross_entropy(logits: jax.Array, y: jax.Array, weights: Any = None) -> jax.Array:
    """Cross-entropy for labels 0, 1, 2, ..., with a column of logits for each."""
    is_label = y[:, None] == jnp.arange(logits.shape[1])[None, :]
    logs = jnp.where(is_label, jax.nn.log_softmax(logits), 0)
    return -jnp.sum(logs if weights is None else weights[:, None] * logs) / len(y)


def accuracy(logits: jax.Array, y: jax.Array, weights: Any = None) -> jax.Array:
    is_right = (logits > 0) == y if logits.ndim == 1 else logits.argmax(1) == y
    shares = jnp.ones(len(y), logits.dtype) if weights is None else weights
    return is_right.astype(logits.dtype) @ shares / len(y)


@jax.custom_jvp
def _summed_softplus(z: jax.Array) -> jax.Array:
    """The sum of log(1 + e^z), from one exponential a row that cannot overflow."""
    grouped, small = len(z) // TERMS_IN_A_LOGARITHM * TERMS_IN_A_LOGARITHM, _small(z)
    groups = (jnp.split(values[:grouped], TERMS_IN_A_LOGARITHM) for values in (z, small))
    return _joined_softplus(*groups) + _joined_softplus([z[grouped:]], [small[grouped:]])


def _joined_softplus(zs: list[jax.Array], smalls: list[jax.Array]) -> jax.Array:
    """Logarithms are slow, so pair them up first: log1p(a) + log1p(b) = log1p(a + b + ab)."""
    joined = functools.reduce(lambda a, b: a + b + a * b, smalls)
    return jnp.sum(sum(jnp.maximum(z, 0) for z in zs) + jnp.log1p(joined))


@_summed_softplus.defjvp
def _softplus_rule(primals: Any, tangents: Any) -> Any:
    # Differentiating through abs and maximum would give wrong derivatives at 0.
    (z,), (dz,) = primals, tangents
    return _summed_softplus(z), jnp.sum(_sigmoid(z) * dz)


@jax.custom_jvp
def _sigmoid(z: jax.Array) -> jax.Array:
    return jnp.where(z > 0, 1, _small(z)) / (1 + _small(z))


_sigmoid.defjvps(lambda dz, sigmoid, z: sigmoid * _sigmoid(-z) * dz)


@jax.custom_jvp
def _softplus(z: jax.Array) -> jax.Array:
    return jnp.maximum(z, 0) + jnp.log1p(_small(z))


_softplus.defjvps(lambda dz, _, z: _sigmoid(z) * dz)


def _small(z: jax.Array) -> jax.Array:
    return jnp.exp(-jnp.abs(z))  # XLA computes it once for all who ask.
