"""Tuned schedules: by gradients on a quadratic, and by sweeps on a network in minibatches."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd

import gdlab as gd

STEPS, FRESH_SEEDS = 600, range(100, 120)

Path("results").mkdir(exist_ok=True)
figure, axes = plt.subplots(2, 2, figsize=(11, 8), layout="constrained")

bowl = gd.problems.quadratic(100, dimension=20)
tuned, constant = (gd.tune(bowl, gd.SGD, steps=24, schedule=wanted) for wanted in (True, False))
tuned.plot("schedule", ax=axes[0, 0])
tuned.best.plot("loss", ax=axes[0, 1], label="tuned schedule")
constant.best.plot("loss", ax=axes[0, 1], label="best constant rate", title="quadratic: the loss")
gain = constant.best.loss / tuned.best.loss
print(f"On a quadratic of condition number 100, 24 learned rates end {gain:,.0f} times lower.")

X = np.random.default_rng(0).normal(size=(1000, 4))
network = gd.mlp(X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2], hidden=(16,))
budget = {"steps": STEPS, "batch_size": 16}
shapes = {
    "constant": None,
    "linear decay": optax.linear_schedule(1.0, 0.0, STEPS),
    "warm-up, cosine": optax.warmup_cosine_decay_schedule(0.0, 1.0, STEPS // 10, STEPS),
}
tunings = {name: gd.tune(network, gd.Adam(1.0, lr_scale=s), **budget) for name, s in shapes.items()}
tuned = tunings["tuned schedule"] = gd.tune(network, gd.Adam(1.0), schedule=True, **budget)
rivals = {name: tuning.best.optimizer for name, tuning in tunings.items()}
race = gd.compare(network, rivals, seeds=list(FRESH_SEEDS), **budget)
tuned.plot("schedule", ax=axes[1, 0])
race.plot("race", ax=axes[1, 1])
figure.savefig("results/schedules.png")

print(f"\nA network in minibatches, each shape at its tuned rate, on {len(FRESH_SEEDS)} new seeds:")
columns = ["rank", "lr", "validation_loss", "validation_loss_low", "validation_loss_high"]
print(pd.DataFrame(race.table.set_index("optimizer")[columns]).to_string(float_format="%.3g"))
print(f"The tuned schedule, for Optax: {tuned.optax}")
