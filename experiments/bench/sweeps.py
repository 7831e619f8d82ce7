"""The main workloads. `scale` multiplies the runs, since an accelerator needs more."""

from typing import Any

import jax
import numpy as np
import optax

import gdlab as gd
from experiments.bench import expert
from experiments.bench.race import Race, close

START = np.array([-1.2, 1.0])


def rates(dtype: str = "float64", scale: int = 1) -> Race:
    """Least squares, 2,238 x 3: 1,000 rates x 200 steps."""
    X, y = gd.problems.sales().data
    lrs, zero = np.linspace(0.001, 1.01, 1000 * scale), np.zeros(3)
    run = expert.over_rates(expert.descent(expert.squared_error, optax.sgd, 200))

    def ours(early_stop: bool = False) -> Any:
        problem = gd.least_squares(X, y)
        return gd.sweep(problem, gd.SGD(lrs), steps=200, early_stop=early_stop, dtype=dtype).x

    def numpy_loop() -> Any:
        ends = []
        for lr in lrs:
            w = zero
            for _ in range(200):
                w = w + lr * 2 * X.T @ (y - X @ w) / len(y)
            ends.append(w)
        return ends

    R = np.linalg.qr(np.column_stack([X, y]), mode="r") * np.sqrt(4 / len(y))
    peers = {
        "Optax": expert.on_host(run, lrs, zero, X, y, dtype=dtype),
        "Optax, table reduced by hand": expert.on_host(
            run, lrs, zero, R[:, :3], R[:, 3], dtype=dtype
        ),
    } | ({"NumPy loop": numpy_loop} if scale == 1 else {})
    also = {"gdlab, each run stopped when verified": lambda: ours(early_stop=True)}
    return Race(ours, peers, close(_rounding(dtype), 0.99), also=also)


def map_(dtype: str = "float64", scale: int = 1) -> Race:
    """Rosenbrock: 256 rates x 256 momenta, until the loss is under 1e-8, in 10,000 steps."""
    side = 256 * int(scale**0.5)
    lrs, betas = np.geomspace(1e-4, 0.1, side), np.linspace(0, 0.99, side)

    def ours() -> Any:
        problem, optimizer = gd.problems.rosenbrock(), gd.Momentum(lrs, betas)
        table = gd.sweep(problem, optimizer, steps=10_000, target_loss=1e-8, dtype=dtype).table
        return np.where(table["status"] == "reached", table["steps"], -1)

    run = jax.vmap(expert.steps_to_target(expert.rosenbrock, 1e-8, 10_000), (0, 0, None))
    peer = expert.on_host(run, np.repeat(lrs, side), np.tile(betas, side), START, dtype=dtype)
    return Race(ours, {"Optax": peer}, close(0 if dtype == "float64" else 0.05, 0.95))


def logistic(dtype: str = "float64", scale: int = 1) -> Race:
    """5,000 x 20: Adam, 128 rates x 100 steps, with loss curves."""
    X, y = expert.table(5000, 20)
    y, lrs = (y > 0).astype(float), np.geomspace(1e-4, 1, 128 * scale)
    run = expert.over_rates(expert.descent(expert.log_loss, optax.adam, 100, curve=True))
    return Race(
        lambda: _curves(gd.logistic(X, y), lrs, 100, dtype),
        {"Optax": expert.on_host(run, lrs, np.zeros(20), X, y, dtype=dtype)},
        close(_rounding(dtype), 0.95),
        flops=len(lrs) * 100 * 4 * X.size,
    )


def network(dtype: str = "float64", scale: int = 1) -> Race:
    """1,000 x 10, 32 tanh units, the loss written by the user: Adam, 64 rates x 100 steps."""
    X, y = expert.table(1000, 10)
    y, lrs = np.sin(2 * y), np.geomspace(1e-4, 0.1, 64 * scale)
    start = expert.network_start([10, 32, 1])
    run = expert.over_rates(expert.descent(expert.network_error, optax.adam, 100, curve=True))
    return Race(
        lambda: _curves(gd.Problem(expert.network_error, start, (X, y)), lrs, 100, dtype),
        {"Optax": expert.on_host(run, lrs, start, X, y, dtype=dtype)},
        close(_rounding(dtype), 0.8),
        flops=len(lrs) * 100 * len(X) * (4 * 10 * 32 + 6 * 32),
    )


def rows() -> Race:
    """Least squares, 200,000 x 20: one row a step, 5 shuffled epochs."""
    from sklearn.linear_model import SGDRegressor

    X, y = expert.table(200_000, 20)
    # Its loss is half of ours, so twice the rate takes the same steps.
    model = SGDRegressor(
        penalty=None, fit_intercept=False, learning_rate="constant", eta0=2e-4, max_iter=5, tol=None
    )
    return Race(
        lambda: [gd.minimize(gd.least_squares(X, y), gd.SGD(1e-4), batch_size=1, epochs=5).x],
        {"scikit-learn": lambda: [model.fit(X, y).coef_]},
        close(0.1),  # Each side shuffles in its own way.
    )


def single() -> Race:
    """Rosenbrock: Adam, a million steps."""
    steps, optimizer = 1_000_000, optax.adam(1e-6)

    @jax.jit
    def step(x: Any, state: Any) -> Any:
        updates, state = optimizer.update(jax.grad(expert.rosenbrock)(x), state)
        return optax.apply_updates(x, updates), state

    def python_loop() -> None:
        with jax.enable_x64(True):
            x, state = START, optimizer.init(START)
            for _ in range(steps // 100):
                x, state = step(x, state)
            x.block_until_ready()

    def ours(early_stop: bool = False) -> Any:
        problem = gd.problems.rosenbrock()
        return gd.minimize(problem, gd.Adam(1e-6), steps=steps, early_stop=early_stop).x

    return Race(
        ours,
        {
            "Optax": expert.on_host(
                expert.descent(expert.rosenbrock, optax.adam, steps), 1e-6, START
            )
        },
        close(1e-4),
        also={
            "gdlab, watching for convergence": lambda: ours(early_stop=True),
            "Python loop over a jitted step, for 1% of the steps": python_loop,
        },
    )


def convolution() -> Race:
    """A Flax convolutional network on 1,797 digits, float32: Adam, 4 rates x 30 batches of 32."""
    from flax import linen as nn
    from sklearn.datasets import load_digits

    class Network(nn.Module):
        @nn.compact
        def __call__(self, images: Any) -> Any:
            hidden = nn.relu(nn.Conv(16, (3, 3))(nn.relu(nn.Conv(8, (3, 3))(images))))
            return nn.Dense(10)(hidden.reshape(len(images), -1))

    def loss(params: Any, X: Any, y: Any) -> Any:
        return optax.softmax_cross_entropy_with_integer_labels(Network().apply(params, X), y).mean()

    digits = load_digits()
    X, y = (digits.images[..., None] / 16).astype("float32"), digits.target
    start, lrs = Network().init(jax.random.key(0), X[:1]), np.geomspace(1e-4, 3e-3, 4)
    batches = np.random.default_rng(0).integers(len(y), size=(30, 32))
    descent = expert.descent(loss, optax.adam, 30)

    def run(lr: Any, start: Any, X: Any, y: Any, batches: Any) -> Any:
        return loss(descent(lr, start, X, y, batches=batches), X, y)

    return Race(
        lambda: gd.sweep(gd.Problem(loss, start, (X, y)), gd.Adam(lrs), batches=batches).table[
            "loss"
        ],
        {
            "Optax": expert.on_host(
                expert.over_rates(run), lrs, start, X, y, batches, dtype="float32"
            )
        },
        close(0.02, 0.75),
    )


def _curves(problem: gd.Problem, lrs: np.ndarray, steps: int, dtype: str) -> np.ndarray:
    how = {"steps": steps, "record_every": 1, "early_stop": False, "dtype": dtype}
    history = gd.sweep(problem, gd.Adam(lrs), **how).history
    return history["loss"].to_numpy().reshape(len(lrs), -1)[:, :steps]


def _rounding(dtype: str) -> float:
    return 1e-8 if dtype == "float64" else 1e-2
