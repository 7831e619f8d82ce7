"""Noise shakes a run out of a bad spot: small batches leave a shallow well for the deep one."""

from pathlib import Path

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import gdlab as gd

STEPS, SEEDS = 5000, 100


def loss(x, tilts):
    """Two wells, near 1 and (deeper) near -1. Each row tilts them; over all rows, tilts cancel."""
    return (x**2 - 1) ** 2 + x / 2 + jnp.mean(tilts) * x


Path("results").mkdir(exist_ok=True)
tilts = np.random.default_rng(0).normal(0, 8, 1024)
problem = gd.Problem(loss, x0=1.5, data=(tilts - tilts.mean(),), name="two wells")
cooling = gd.SGD(0.015, lr_scale=lambda step: 1 - step / STEPS)

sweep = gd.sweep(problem, cooling, seeds=SEEDS, batch_size=[1024, 8, 3, 2, 1], steps=STEPS)
escaped = sweep.table.assign(deep=sweep.x < 0).groupby("batch_size", sort=False)["deep"].sum()
print(f"Runs, of {SEEDS} from the shallow side, that end in the deep well (1024 is every row):")
print(escaped.to_string())

figure, (wells, by_step) = plt.subplots(1, 2, figsize=(13, 5), layout="constrained")
for label, size in {"one row a step": 1, "full batch": None}.items():
    run = gd.minimize(
        problem, cooling, batch_size=size, steps=STEPS, early_stop=False, record_every=10
    )
    run.plot("path", ax=wells, label=label)
    run.plot("iterates", ax=by_step, label=label)
wells.set(xlim=(-1.7, 1.7), ylim=(-0.8, 2.6), title="Two wells")
by_step.set_title("As the rate falls to zero, the noisy run settles in the deep one")
figure.savefig("results/noise-escapes.png")
