"""Three models that the probes were developed on. Each spells its faults in its own way."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from sklearn.datasets import load_digits

import gdlab as gd
from experiments.faults.planting import Setup


def digits() -> tuple[np.ndarray, np.ndarray]:
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(X))
    return (X[order] / 16).astype("float32"), y[order].astype("int32")


def layers(*sizes: int, times: float = 1, bias: float = 0) -> list[dict[str, np.ndarray]]:
    random = np.random.default_rng(0)
    return [
        {
            "w": (times * random.normal(size=(m, n)) * np.sqrt(2 / m)).astype("float32"),
            "b": np.full(n, bias, "float32"),
        }
        for m, n in itertools.pairwise(sizes)
    ]


def forward(params, X, activation=jax.nn.relu, last=lambda h: h):
    for layer in params[:-1]:
        X = activation(X @ layer["w"] + layer["b"])
    return last(X) @ params[-1]["w"] + params[-1]["b"]


def dense(fault: str) -> Setup:
    """Plain JAX, on scikit-learn's digits."""
    X, y = digits()

    def loss(params, X, y):
        logits = forward(
            params,
            X,
            jax.nn.sigmoid if fault == "vanishing" else jax.nn.relu,
            jax.lax.stop_gradient if fault == "stop_gradient" else lambda h: h,
        )
        if fault == "broadcast":
            return jnp.mean((logits - y) ** 2)
        if fault == "one output":
            return jnp.mean((jax.nn.softmax(logits)[:, 0] - y % 2) ** 2)
        if fault == "wrong axis":
            return -jnp.mean(jax.nn.log_softmax(logits, axis=0)[jnp.arange(len(y)), y])
        if fault == "squashed twice":
            logits = jax.nn.softmax(logits)
        errors = optax.softmax_cross_entropy_with_integer_labels(logits, y)
        if fault == "0 / 0":
            return errors.mean() + jnp.sum(errors * (y == 9)) / jnp.sum(y == 9)
        if fault == "root at 0":
            return errors.mean() + 1e-3 * jnp.linalg.norm(params[0]["b"])
        return {"sum for mean": errors.sum(), "first row only": errors[0]}.get(fault, errors.mean())

    hidden = [32] * (10 if fault == "vanishing" else 2)
    start = layers(
        64,
        *hidden,
        1 if fault in ("broadcast", "one output") else 10,
        times=30 if fault == "start too large" else 1,
        bias=-3 if fault == "dead units" else 0,
    )
    X, y = X * (255 if fault == "inputs too large" else 1), y + (fault == "labels off by one")
    optimizer = gd.SGD(0.1) if fault in ("sum for mean", "inputs too large") else None
    size = 16 if fault == "0 / 0" else 64
    return Setup(loss, start, (X, y), optimizer=optimizer, batch_size=size)


def convolutional(fault: str) -> Setup:
    """Equinox, mapped over images, with a cross-entropy written out."""
    X, y = digits()
    keys = iter(jax.random.split(jax.random.key(0), 12))
    depth = 8 if fault == "vanishing" else 2
    outputs = 1 if fault == "one output" else 10
    model = {
        "convolutions": [
            eqx.nn.Conv2d(8 if i else 1, 8, 3, padding=1, key=next(keys)) for i in range(depth)
        ],
        "head": eqx.nn.Linear(128, outputs, key=next(keys)),
    }
    if fault == "start too large":
        model = jax.tree.map(lambda leaf: 30 * leaf, model)
    if fault == "dead units":
        model = eqx.tree_at(lambda m: m["convolutions"][1].bias, model, replace_fn=lambda b: b - 3)

    def classify(model, image):
        for convolution in model["convolutions"]:
            image = convolution(image.astype(convolution.weight.dtype))
            image = 1 / (1 + jnp.exp(-image)) if fault == "vanishing" else jnp.maximum(image, 0)
        pooled = image.reshape(8, 4, 2, 4, 2).max((2, 4)).ravel()
        return model["head"](jax.lax.stop_gradient(pooled) if fault == "stop_gradient" else pooled)

    def loss(model, images, labels):
        z = jax.vmap(classify, (None, 0))(model, images)
        if fault == "squashed twice":
            z = jnp.exp(z) / jnp.exp(z).sum(1, keepdims=True)
        z -= jax.nn.logsumexp(z, axis=0 if fault == "wrong axis" else 1, keepdims=True)
        errors = -jnp.sum(jax.nn.one_hot(labels % (11 if outputs > 1 else 1), outputs) * z, -1)
        if fault == "0 / 0":
            is_rare = labels == 0
            return errors.mean() + jnp.where(is_rare, errors, 0).sum() / is_rare.sum()
        if fault == "root at 0":
            return errors.mean() + 1e-3 * jnp.sqrt(jnp.maximum(z, 0) ** 2).mean() ** 0.5
        if fault == "first row only":
            return errors[:1].mean()
        return errors.sum() if fault == "sum for mean" else errors.mean()

    X = X.reshape(-1, 1, 8, 8) * (255 if fault == "inputs too large" else 1)
    y = y[:, None] if fault == "broadcast" else y + (fault == "labels off by one")
    return Setup(loss, model, (X, y), lr=0.01, steps=300, batch_size=32)


class Attention(nn.Module):
    fault: str

    @nn.compact
    def __call__(self, rows):
        h = nn.Dense(16)(rows) + self.param("positions", nn.initializers.normal(0.1), (8, 16))
        h += nn.MultiHeadAttention(num_heads=2)(nn.LayerNorm()(h))
        bias = nn.initializers.constant(-5 if self.fault == "dead units" else 0)
        h += nn.Dense(16)(nn.relu(nn.Dense(32, bias_init=bias)(nn.LayerNorm()(h))))
        h = h.mean(axis=1)
        h = jax.lax.stop_gradient(h) if self.fault == "stop_gradient" else h
        return nn.Dense(1 if self.fault == "one output" else 10)(h)


def attention(fault: str) -> Setup:
    """Flax Linen: an image's rows are the tokens, and each class has a sigmoid."""
    X, y = digits()
    X, model = X.reshape(-1, 8, 8), Attention(fault)
    start = jax.jit(model.init)(jax.random.key(0), X[:1])
    if fault == "start too large":
        start = jax.tree.map(lambda leaf: 30 * leaf, start)

    def loss(params, X, Y, weights):
        logits = model.apply(params, X)
        if fault in ("one output", "wrong axis"):
            logs = nn.log_softmax(logits, axis=0 if fault == "wrong axis" else -1)
            return -jnp.mean(weights * jnp.sum(Y * logs, -1))
        logits = nn.sigmoid(logits) if fault == "squashed twice" else logits
        errors = optax.sigmoid_binary_cross_entropy(logits, Y)
        errors = weights * errors.sum(-1, keepdims=fault == "broadcast")
        if fault == "0 / 0":
            return errors.mean() + jnp.mean(Y.T @ errors / Y.sum(0))
        if fault == "root at 0":
            return errors.mean() + jnp.sum(params["params"]["Dense_0"]["bias"] ** 2) ** 0.5
        if fault == "first row only":
            return errors[-1]
        return errors.sum() if fault == "sum for mean" else errors.mean()

    Y = np.eye(10, dtype="float32")[y] + (fault == "labels off by one")
    weights = np.random.default_rng(0).uniform(0.5, 1.5, len(X)).astype("float32")
    X = X * (255 if fault == "inputs too large" else 1)
    return Setup(loss, start, (X, Y, weights), lr=0.01, steps=400, batch_size=32)


# With the faults that do not apply to each.
MODELS = {dense: (), convolutional: (), attention: ("vanishing",)}
