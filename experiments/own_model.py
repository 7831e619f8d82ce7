"""A network of your own whose loss becomes NaN: find the row, then the layer, that broke it."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

import gdlab as gd

random = np.random.default_rng(0)
X = random.normal(size=(2000, 8)).astype(np.float32)
y = (X[:, 0] * X[:, 1] > 0).astype(np.int32)
chain = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-2))


def init(key):
    first, second = jax.random.split(key)
    return {
        "hidden": {"kernel": jax.random.normal(first, (8, 32)) / 3, "bias": jnp.zeros(32)},
        "output": {"kernel": jax.random.normal(second, (32, 2)) / 6, "bias": jnp.zeros(2)},
    }


def loss(params, X, y):
    hidden = jax.nn.relu(X @ params["hidden"]["kernel"] + params["hidden"]["bias"])
    logits = hidden @ params["output"]["kernel"] + params["output"]["bias"]
    return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()


def penalised(params, X, y):
    return loss(params, X, y) + 1e-3 * jnp.linalg.norm(params["output"]["bias"])


def diagnose(title, loss, X):
    run = gd.minimize(gd.Problem(loss, init, data=(X, y)), chain, batch_size=32, steps=500)
    diagnosis = run.diagnose()
    print(f"{title}\n{diagnosis}\n")
    return diagnosis


spoilt = X.copy()
spoilt[1234, 5] = np.nan
bad_row = diagnose("One value of 16,000 is missing.", loss, spoilt)
diagnose("A penalty takes the norm of a bias that starts at 0.", penalised, X)

Path("results").mkdir(exist_ok=True)
bad_row.save_plot("results/own-model.png")
bad_row.fix.save_plot("results/own-model-layers.png", "layers")
