"""A Flax transformer of two layers and 27,000 weights, which predicts the next token."""

from typing import Any

import jax
import numpy as np
import optax
from flax import linen as nn

TOKENS, LENGTH, WIDTH = 24, 16, 32


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, tokens: Any) -> Any:
        positions = self.param("positions", nn.initializers.normal(0.02), (LENGTH, WIDTH))
        hidden, mask = nn.Embed(TOKENS, WIDTH)(tokens) + positions, nn.make_causal_mask(tokens)
        for _ in range(2):
            hidden += nn.MultiHeadAttention(num_heads=4)(nn.LayerNorm()(hidden), mask=mask)
            hidden += nn.Dense(WIDTH)(nn.gelu(nn.Dense(4 * WIDTH)(nn.LayerNorm()(hidden))))
        return nn.Dense(TOKENS)(nn.LayerNorm()(hidden))


def loss(params: Any, tokens: Any, following: Any) -> Any:
    logits = Transformer().apply(params, tokens)
    return optax.softmax_cross_entropy_with_integer_labels(logits, following).mean()


def start() -> Any:
    return jax.device_get(Transformer().init(jax.random.key(0), np.zeros((1, LENGTH), "int32")))


def sequences(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Each token is the sum of the two before it, give or take one."""
    random = np.random.default_rng(0)
    tokens = random.integers(TOKENS, size=(rows, LENGTH + 1), dtype="int32")
    for i in range(2, LENGTH + 1):
        tokens[:, i] = (
            tokens[:, i - 1] + tokens[:, i - 2] + random.integers(2, size=rows)
        ) % TOKENS
    return tokens[:, :-1].copy(), tokens[:, 1:].copy()
