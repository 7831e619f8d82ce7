"""Two models that were written after the probes, to test them on code that they had not met."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import expit

from experiments.faults.planting import Setup


def recurrent(fault: str) -> Setup:
    """A GRU in a scan, with its loss inside. At each step it names the last input's top channel."""
    random = np.random.default_rng(0)
    X = random.normal(size=(2400, 6, 4)).astype("float32")
    y = np.roll(X.argmax(-1), 1, axis=1).astype("int32")
    y[:, 0] = X[:, 0].argmax(-1)

    def matrix(m, n):
        times = 30 if fault == "start too large" else 1
        return (times * random.uniform(-1, 1, (m, n)) / np.sqrt(m)).astype("float32")

    start = {
        "gates": matrix(20, 32),
        "candidate": matrix(20, 16),
        "hidden": matrix(16, 16),
        "bias": np.full(16, -3 if fault == "dead units" else 0, "float32"),
        "out": matrix(16, 1 if fault == "one output" else 4),
    }

    def loss(p, X, y):
        def cell(h, step):
            x, label = step
            keep, reset = jnp.split(expit(jnp.hstack([x, h]) @ p["gates"]), 2, axis=1)
            h = keep * h + (1 - keep) * jnp.tanh(jnp.hstack([x, reset * h]) @ p["candidate"])
            features = jax.lax.stop_gradient(h) if fault == "stop_gradient" else h
            scores = jnp.clip(features @ p["hidden"] + p["bias"], 0, 6) @ p["out"]
            scores = jnp.tanh(scores) if fault == "squashed twice" else scores
            logs = jax.nn.log_softmax(scores, axis=0 if fault == "wrong axis" else 1)
            if fault == "broadcast":
                return h, -logs[jnp.arange(len(h)), label[:, None]].mean(1)
            return h, -jnp.where(label[:, None] == jnp.arange(logs.shape[1]), logs, 0).sum(1)

        errors = jax.lax.scan(cell, jnp.zeros((len(X), 16), X.dtype), (X.swapaxes(0, 1), y.T))[1]
        if fault == "0 / 0":
            repeats = (y[:, 1:4] == y[:, 2:5]).all(1)
            return errors.mean() + errors[-1] @ repeats / jnp.count_nonzero(repeats)
        if fault == "root at 0":
            return errors.mean() + 1e-3 * jnp.std(p["bias"])
        if fault == "first row only":
            return errors[:, 0].mean()
        return errors.mean(0).sum() if fault == "sum for mean" else errors.mean()

    y = 0 * y if fault == "one output" else y + (fault == "labels off by one")
    X = X * (100 if fault == "inputs too large" else 1)
    return Setup(loss, start, (X, y), lr=0.01, steps=400, batch_size=32)


def likelihood(fault: str) -> Setup:
    """Whether a dose works, by a logistic curve whose midpoint moves with weight and age."""
    random = np.random.default_rng(0)
    X = random.normal(size=(2400, 3)).astype("float32")
    chances = 1 / (1 + np.exp(-2.5 * (X[:, 0] - 0.5 - 0.6 * X[:, 1] + 0.4 * X[:, 2])))
    responded = (random.random(len(X)) < chances).astype("float32")

    def loss(p, X, responded):
        log_dose, weight, age = X.T
        shift = p["per_weight"] * weight + p["per_age"] * age
        midpoint = p["midpoint"] + (
            jax.lax.stop_gradient(shift) if fault == "stop_gradient" else shift
        )
        slope = jnp.maximum(p["slope"], 0) if fault == "dead units" else p["slope"]
        z = slope * (log_dose - midpoint)
        z = expit(z) if fault == "squashed twice" else z
        z = z[:, None] if fault == "broadcast" else z
        if fault == "one output":
            return jnp.mean((jax.nn.softmax(z[:, None])[:, 0] - responded) ** 2)
        terms = jnp.logaddexp(0, z) - responded * z
        if fault == "0 / 0":
            is_old = age > 1.5
            return terms.mean() + 0.1 * jnp.average(terms, weights=is_old)
        if fault == "root at 0":
            return terms.mean() + 0.01 * jnp.sqrt(p["per_weight"] ** 2 + p["per_age"] ** 2)
        if fault == "first row only":
            return terms[0]
        return terms.sum() if fault == "sum for mean" else terms.mean()

    slope = {"dead units": -1, "start too large": 30}.get(fault, 1)
    start = {"slope": slope, "midpoint": 0, "per_weight": 0, "per_age": 0}
    X = X * (100 if fault == "inputs too large" else 1)
    data = X, responded + (fault == "labels off by one")
    return Setup(loss, jax.tree.map(np.float32, start), data, lr=0.01)


# With the faults that do not apply to each. Four parameters cannot learn 200 rows by heart.
MODELS = {recurrent: ("vanishing",), likelihood: ("vanishing", "wrong axis", "few noisy rows")}
