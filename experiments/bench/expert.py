"""What an expert writes: Optax inside jit, vmap and scan."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax


def on_host(
    function: Callable[..., Any], *arguments: Any, dtype: str = "float64"
) -> Callable[[], Any]:
    """A call from NumPy arrays in to NumPy arrays out, as gdlab's are timed."""
    jitted = jax.jit(function)

    def call() -> Any:
        with jax.enable_x64(dtype == "float64"):
            return jax.device_get(jitted(*arguments))

    return call


def one_trace(
    loss: Callable[..., Any], *arguments: Any, dtype: str = "float64"
) -> Callable[[], Any]:
    """What it costs to look at a loss afresh, as gdlab does on each call and the peer does not."""

    def call() -> Any:
        with jax.enable_x64(dtype == "float64"):
            return jax.make_jaxpr(lambda *given: loss(*given))(*arguments)

    return call


def descent(
    loss: Callable[..., Any], factory: Callable[..., Any], steps: int, curve: bool = False
) -> Callable[..., Any]:
    """`f(lr, x0, *rows, batches=None)`: the final parameters, or the loss before each step."""

    def run(lr: Any, x0: Any, *rows: Any, batches: Any = None) -> Any:
        optimizer = factory(lr)

        def step(carry: Any, batch: Any) -> Any:
            x, state = carry
            some = rows if batch is None else [array[batch] for array in rows]
            value, gradient = jax.value_and_grad(loss)(x, *some)
            updates, state = optimizer.update(gradient, state, x)
            return (optax.apply_updates(x, updates), state), value if curve else None

        (x, _), losses = jax.lax.scan(step, (x0, optimizer.init(x0)), batches, length=steps)
        return losses if curve else x

    return run


def over_rates(run: Callable[..., Any]) -> Callable[..., Any]:
    return lambda rates, *rest: jax.vmap(lambda lr: run(lr, *rest))(rates)


def steps_to_target(loss: Callable[..., Any], target: float, most: int) -> Callable[..., Any]:
    """`f(lr, beta, x0)`: momentum's steps until the loss is under the target, or -1."""

    def run(lr: Any, beta: Any, x0: Any) -> Any:
        optimizer = optax.sgd(lr, momentum=beta)

        def step(carry: Any) -> Any:
            x, state, _, gradient, count = carry
            updates, state = optimizer.update(gradient, state)
            x = optax.apply_updates(x, updates)
            return x, state, *jax.value_and_grad(loss)(x), count + 1

        def goes_on(carry: Any) -> Any:
            return (carry[2] > target) & jnp.isfinite(carry[2]) & (carry[4] < most)

        first = x0, optimizer.init(x0), *jax.value_and_grad(loss)(x0), 0
        _, _, value, _, count = jax.lax.while_loop(goes_on, step, first)
        return jnp.where(value <= target, count, -1)

    return run


def squared_error(w: Any, X: Any, y: Any) -> Any:
    return jnp.mean((y - X @ w) ** 2)


def log_loss(w: Any, X: Any, y: Any) -> Any:
    return optax.sigmoid_binary_cross_entropy(X @ w, y).mean()


def rosenbrock(x: Any) -> Any:
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def network_error(layers: Any, X: Any, y: Any) -> Any:
    for weights, bias in layers[:-1]:
        X = jnp.tanh(X @ weights + bias)
    weights, bias = layers[-1]
    return jnp.mean(((X @ weights + bias)[:, 0] - y) ** 2)


def network_start(sizes: list[int], dtype: str = "float64") -> list[tuple[np.ndarray, np.ndarray]]:
    random = np.random.default_rng(1)
    return [
        (random.normal(0, m**-0.5, (m, n)).astype(dtype), np.zeros(n, dtype))
        for m, n in itertools.pairwise(sizes)
    ]


def table(rows: int, columns: int, dtype: str = "float64") -> tuple[np.ndarray, np.ndarray]:
    """Normal columns, and a noisy linear function of them."""
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, columns))
    y = X @ random.normal(0, columns**-0.5, columns) + random.normal(0, 0.5, rows)
    return X.astype(dtype), y.astype(dtype)
