"""Runs with no fault, each of which looks like one."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from flax import nnx

import gdlab as gd
from experiments.faults.models import dense, digits, forward, layers
from experiments.faults.planting import Setup

HEALTHY: dict[str, Callable[[], Setup]] = {}
cross_entropy = optax.softmax_cross_entropy_with_integer_labels


def healthy(make: Callable[[], Setup]) -> Callable[[], Setup]:
    HEALTHY[make.__name__.replace("_", " ")] = make
    return make


def classifier(error, *sizes: int) -> Setup:
    """`error(logits, labels)` on the dense network."""
    start = layers(64, *sizes) if sizes else layers(64, 32, 32, 10)
    return Setup(lambda p, X, y: jnp.mean(error(forward(p, X), y)), start, digits())


def noise(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def unit(z):
    return z / jnp.sqrt(jnp.sum(z**2, -1, keepdims=True) + 1e-6)


@healthy
def contrastive_loss():
    def loss(p, first, second):
        similarities = unit(forward(p, first)) @ unit(forward(p, second)).T / 0.1
        labels = jnp.arange(len(first))
        return jnp.mean(cross_entropy(similarities, labels) + cross_entropy(similarities.T, labels))

    X = digits()[0]
    return Setup(loss, layers(64, 32, 16), (X, X + 0.1 * noise(*X.shape)))


@healthy
def pairwise_ranking():
    def loss(p, X, y):
        scores, is_greater = forward(p, X)[:, 0], y[:, None] > y
        return jnp.mean(is_greater * jax.nn.softplus(scores - scores[:, None]))

    return Setup(loss, layers(64, 32, 1), digits())


@healthy
def distances_between_rows():
    def loss(p, X, y):
        z = forward(p, X)
        squares = jnp.sum((z[:, None] - z) ** 2, -1)
        return jnp.mean(jnp.where(y[:, None] == y, squares, jnp.maximum(4 - squares, 0)))

    return Setup(loss, layers(64, 32, 8), digits())


@healthy
def batch_statistics():
    def standardised(h):
        return jax.nn.relu((h - h.mean(0)) / jnp.sqrt(h.var(0) + 1e-5))

    def loss(p, X, y):
        return cross_entropy(forward(p, X, standardised), y).mean()

    return dense("").but(loss=loss)


@healthy
def nnx_with_batch_norm_and_dropout():
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(
        nnx.Linear(64, 32, rngs=rngs),
        nnx.BatchNorm(32, momentum=0.9, rngs=rngs),
        nnx.relu,
        nnx.Dropout(0.2, rngs=rngs),
        nnx.Linear(32, 10, rngs=rngs),
    )

    def loss(model, X, y):
        logits = model(X)
        return cross_entropy(logits, y).mean(), {"accuracy": jnp.mean(logits.argmax(-1) == y)}

    return Setup(loss, model, digits())


@healthy
def running_statistics():
    class Normalised(nn.Module):
        @nn.compact
        def __call__(self, X, train):
            return nn.Dense(10)(nn.relu(nn.BatchNorm(not train, momentum=0.9)(nn.Dense(32)(X))))

    def loss(params, X, y, model_state, train):
        variables = {"params": params, **model_state}
        logits, state = Normalised().apply(variables, X, train, mutable=["batch_stats"])
        return cross_entropy(logits, y).mean(), {"model_state": state}

    state = Normalised().init(jax.random.key(0), digits()[0][:2], False)
    return Setup(loss, state.pop("params"), digits(), model_state=state)


@healthy
def log_softmax_twice():
    return classifier(lambda z, y: cross_entropy(jax.nn.log_softmax(z), y))


@healthy
def log_of_softmax():
    return classifier(lambda z, y: cross_entropy(jnp.log(jax.nn.softmax(z) + 1e-7), y))


@healthy
def label_smoothing():
    def error(z, y):
        return optax.softmax_cross_entropy(z, optax.smooth_labels(jax.nn.one_hot(y, 10), 0.3))

    return classifier(error)


@healthy
def capped_logits():
    return classifier(lambda z, y: cross_entropy(15 * jnp.tanh(z / 15), y))


@healthy
def focal_loss():
    return classifier(lambda z, y: optax.sigmoid_focal_loss(z, jax.nn.one_hot(y, 10)))


@healthy
def squared_error_of_probabilities():
    return classifier(lambda z, y: (jax.nn.softmax(z) - jax.nn.one_hot(y, 10)) ** 2)


@healthy
def hinge_loss():
    return classifier(lambda z, y: jnp.maximum(0, 1 - z[:, 0] * (2 * (y % 2) - 1)), 32, 1)


@healthy
def weights_that_sum_to_one():
    def loss(p, X, y):
        weights = 1.0 + y
        return jnp.sum(weights / weights.sum() * cross_entropy(forward(p, X), y))

    return dense("").but(loss=loss)


@healthy
def unlabelled_rows():
    X, y = digits()
    setup = classifier(lambda z, y: optax.softmax_cross_entropy(z, jax.nn.one_hot(y, 10)))
    return setup.but(data=(X, np.where(noise(len(y)) > 0, y, -1)))


def tokens() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each token is followed by three times itself, and the ends are padding."""
    random = np.random.default_rng(0)
    first = random.integers(1, 12, size=(1500, 6), dtype="int32")
    mask = np.arange(6) < random.integers(1, 7, size=(1500, 1))
    return first * mask, np.where(mask, 3 * first % 12, -100).astype("int32"), mask


@healthy
def padding_masks():
    def loss(p, first, following, mask):
        errors = cross_entropy(forward(p["layers"], p["embedding"][first]), following * mask)
        return jnp.sum(errors * mask) / mask.sum()

    return Setup(loss, {"embedding": noise(40, 8), "layers": layers(8, 16, 12)}, tokens())


@healthy
def ignored_labels():
    def loss(p, first, following):
        logs = jax.nn.log_softmax(forward(p["layers"], p["embedding"][first]))
        picked = jnp.take_along_axis(logs, following[..., None], -1, mode="clip")[..., 0]
        return -jnp.mean(jnp.where(following >= 0, picked, 0))

    return Setup(loss, {"embedding": noise(12, 8), "layers": layers(8, 16, 12)}, tokens()[:2])


@healthy
def tied_weights():
    def loss(p, X):
        code = jnp.tanh(X @ p["w"] + p["b"])
        return jnp.mean((jax.nn.sigmoid(code @ p["w"].T + p["c"]) - X) ** 2)

    start = layers(64, 16)[0] | {"c": np.zeros(64, "float32")}
    return Setup(loss, start, digits()[:1], lr=0.01)


@healthy
def frozen_layers():
    rules = {"frozen": optax.set_to_zero(), "trained": optax.adam(0.01)}
    return dense("").but(optimizer=optax.multi_transform(rules, ["frozen", "trained", "trained"]))


@healthy
def zero_last_layer():
    start = layers(64, 32, 32, 10)
    start[-1]["w"] *= 0
    return dense("").but(start=start)


@healthy
def residual_gates_at_zero():
    def loss(p, X, y):
        h = forward(p["stem"], X)
        h += p["gate"] * forward(p["block"], h)
        return cross_entropy(forward(p["head"], h), y).mean()

    start = {"stem": layers(64, 32), "block": layers(32, 32, 32), "head": layers(32, 10, times=0)}
    return Setup(loss, start | {"gate": np.float32(0)}, digits())


@healthy
def small_start():
    return dense("").but(start=layers(64, 32, 32, 10, times=0.08))


@healthy
def raw_counts_as_inputs():
    return dense("").with_array(0, 16 * digits()[0])


@healthy
def scaled_inside_the_loss():
    X, y = digits()
    plain = dense("")
    return plain.but(loss=lambda p, X, y: plain.loss(p, X / 255, y), data=(np.uint8(255 * X), y))


@healthy
def mostly_noise():
    X = noise(6000, 8)
    y = 0.35 * X[:, 0] + noise(6000, seed=1)
    return Setup(
        lambda p, X, y: jnp.mean((forward(p, X)[:, 0] - y) ** 2), layers(8, 16, 1), (X, y), 1000
    )


@healthy
def learned_variance():
    def loss(p, X, y):
        mean, spread = forward(p, X).T
        return -jnp.mean(jax.scipy.stats.norm.logpdf(y, mean, jnp.exp(2 * jnp.tanh(spread))))

    X = noise(3000, 4)
    return Setup(loss, layers(4, 32, 2), (X, X[:, 0] + 0.3 * noise(3000, seed=1)))


@healthy
def dropout_by_key():
    def loss(p, X, y, key=None):
        kept = 1 if key is None else jax.random.bernoulli(key, 0.6, (len(X), 32)) / 0.6
        return cross_entropy(forward(p, X, last=lambda h: h * kept), y).mean()

    return dense("").but(loss=loss)


@healthy
def warm_up_and_cosine():
    schedule = optax.warmup_cosine_decay_schedule(0, 0.01, 100, 600)
    return dense("").but(optimizer=optax.adamw(schedule, weight_decay=0.1))


@healthy
def restarts():
    schedule = optax.join_schedules([optax.cosine_decay_schedule(0.01, 200)] * 3, [200, 400])
    return dense("").but(optimizer=optax.adam(schedule))


@healthy
def gathered_gradients():
    optimizer = optax.chain(optax.apply_every(4), optax.sgd(0.03, momentum=0.5))
    return dense("").but(optimizer=optimizer, batch_size=16, steps=1600)


@healthy
def batches_of_two():
    return dense("").but(optimizer=gd.SGD(0.02), batch_size=2, steps=4000, held_out=0)


@healthy
def bfloat16_that_keeps_up():
    return dense("").but(start=jax.tree.map(jnp.bfloat16, dense("").start), lr=0.01)
