"""Sizes and shapes away from the main workloads, each beside the expert's Optax."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import gdlab as gd
from experiments.bench import expert
from experiments.bench.race import ONE_TRACE, Race, close


def race(
    loss: Callable[..., Any],
    start: Any,
    data: tuple[np.ndarray, ...] = (),
    *,
    runs: int,
    steps: int,
    batch_size: int | None = None,
    wrapped: str | None = None,
    model: Callable[..., gd.Problem] | None = None,
) -> Race:
    """Both sides take every step. gdlab's default, which may stop sooner, is timed apart."""
    lrs, theirs = np.geomspace(1e-4, 1e-3, runs), getattr(optax, wrapped or "adam")
    ours = (lambda lr: gd.from_optax(theirs, learning_rate=lr)) if wrapped else gd.Adam
    dtype, random = jax.tree.leaves(start)[0].dtype.name, np.random.default_rng(0)
    batches = random.integers(len(data[0]), size=(steps, batch_size)) if batch_size else None

    def sweep(early_stop: bool) -> Any:
        problem = model(*data) if model else gd.Problem(loss, start, data or None)
        how = {"steps": steps, "batches": batches, "early_stop": early_stop}
        if runs == 1:
            return [gd.minimize(problem, ours(lrs[0]), **how).loss]
        return gd.sweep(problem, ours(lrs), **how).table["loss"]

    def run(lr: Any, start: Any, batches: Any, *data: Any) -> Any:
        return loss(expert.descent(loss, theirs, steps)(lr, start, *data, batches=batches), *data)

    def alone(lrs: Any, *rest: Any) -> Any:
        return run(lrs[0], *rest)[None]

    peer = expert.on_host(
        alone if runs == 1 else expert.over_rates(run), lrs, start, batches, *data, dtype=dtype
    )
    also = {"gdlab, watching for convergence": lambda: sweep(True)}
    batch = [array[:batch_size] for array in data]
    also[ONE_TRACE] = expert.one_trace(loss, start, *batch, dtype=dtype)
    return Race(
        lambda: sweep(False),
        {"Optax": peer},
        close(1e-4 if dtype == "float64" else 1e-2, 0.9),
        also=also,
    )


def valley(size: int, runs: int, steps: int, **options: Any) -> Race:
    return race(expert.rosenbrock, np.resize([-1.2, 1], size), runs=runs, steps=steps, **options)


def line(rows: int, columns: int, runs: int, steps: int, **options: Any) -> Race:
    data = expert.table(rows, columns)
    return race(expert.squared_error, np.zeros(columns), data, runs=runs, steps=steps, **options)


def classifier(rows: int, columns: int, runs: int, steps: int, **options: Any) -> Race:
    X, y = expert.table(rows, columns)
    data, zero = (X, (y > 0).astype(float)), np.zeros(columns)
    return race(expert.log_loss, zero, data, runs=runs, steps=steps, model=gd.logistic, **options)


def layers(sizes: list[int], rows: int, runs: int, steps: int, **options: Any) -> Race:
    start, data = expert.network_start(sizes), expert.table(rows, sizes[0])
    return race(expert.network_error, start, data, runs=runs, steps=steps, **options)


def transformer(rows: int, steps: int, batch_size: int) -> Race:
    from experiments.bench import attention  # It needs Flax.

    start, data = attention.start(), attention.sequences(rows)
    return race(attention.loss, start, data, runs=1, steps=steps, batch_size=batch_size)


def leaves(count: int, runs: int, steps: int) -> Race:
    def loss(tree: Any) -> Any:
        return sum(jnp.sum(jnp.cos(leaf) ** 2) for leaf in jax.tree.leaves(tree))

    start = {f"block {i}": {"w": np.full(16, 1 + i / count)} for i in range(count)}
    return race(loss, start, runs=runs, steps=steps)


_ = functools.partial
# These are part of `make bench` itself. Their sizes differ from those below, on purpose.
MAIN: dict[str, Callable[[], Race]] = {
    "small_network": _(layers, [30, 48, 48, 1], 4000, 1, 1200, batch_size=48),
    "large_network": _(layers, [10, 500, 500, 1], 200, 1, 60),
    "transformer": _(transformer, 25_000, 400, 12),
    "short_runs": _(valley, 2, 80_000, 120),
}
CASES: dict[str, Callable[[], Race]] = {
    "1 run, 2 parameters, 1,000 steps": _(valley, 2, 1, 1000),
    "10 runs, 2 parameters, 10,000 steps": _(valley, 2, 10, 10_000),
    "300 runs, 20 parameters, 2,000 steps": _(valley, 20, 300, 2000),
    "100,000 runs, 2 parameters, 100 steps": _(valley, 2, 100_000, 100),
    "1,000,000 runs, 2 parameters, 100 steps": _(valley, 2, 1_000_000, 100),
    "100,000 runs, 2 parameters, 1,000 steps": _(valley, 2, 100_000, 1000),
    "1 run, 1,000 parameters, 10,000 steps": _(valley, 1000, 1, 10_000),
    "1 run, 1,000,000 parameters, 100 steps": _(valley, 1_000_000, 1, 100),
    "own loss, 12 rows, 50 runs": _(line, 12, 2, 50, 1000),
    "own loss, 20,000 rows, 40 runs": _(line, 20_000, 50, 40, 100),
    "least squares, 2,000,000 rows, 1 run": _(line, 2_000_000, 3, 1, 20, model=gd.least_squares),
    "least squares, 20,000,000 rows, 1 run": _(line, 20_000_000, 3, 1, 20, model=gd.least_squares),
    "logistic, 500 rows, 1 run": _(classifier, 500, 5, 1, 1000),
    "logistic, 1,000,000 rows, 4 runs": _(classifier, 1_000_000, 10, 4, 20),
    "logistic, batches of 32, 200 runs": _(classifier, 10_000, 20, 200, 1000, batch_size=32),
    "own loss, batches of 1, 30 runs": _(line, 10_000, 10, 30, 20_000, batch_size=1),
    "network, batches of 64, 1 run": _(layers, [20, 64, 64, 1], 5000, 1, 1000, batch_size=64),
    "network, batches of 64, 16 runs": _(layers, [20, 64, 64, 1], 5000, 16, 200, batch_size=64),
    "network, 270,000 parameters, 1 run": _(layers, [16, 512, 512, 1], 256, 1, 50),
    "network, 20 layers, 8 runs": _(layers, [16] * 20 + [1], 100, 8, 200),
    "transformer, 1,200 rows, 1 run": _(transformer, 1200, 400, 12),
    "100 leaves, 8 runs": _(leaves, 100, 8, 1000),
    "Optax's Lion, 3,000 runs": _(valley, 4, 3000, 1000, wrapped="lion"),
    "Optax's LAMB, network, 8 runs": _(layers, [8, 32, 1], 300, 8, 300, wrapped="lamb"),
}
