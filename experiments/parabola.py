"""The learning rate on f(x) = x² - 4x + 5: a blog post's iterates and its sweeps of 1,000 rates."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import gdlab as gd

PUBLISHED_ITERATES = {1.0: [4, 0, 4, 0], 0.25: [1, 1.5, 1.75, 1.875, 1.9375], 0.5: [2]}
# By tolerance: steps at lr 0.1, steps at lr 0.9, rates that need one step, all the steps.
PUBLISHED_STEPS = {0.1: [16, 16, 42, 5332], 0.01: [26, 26, 4, 8608]}

Path("results").mkdir(exist_ok=True)
parabola = gd.problems.parabola()

figure, axes = plt.subplots(1, 3, figsize=(15, 4.5), layout="constrained")
for ax, (lr, published) in zip(axes, PUBLISHED_ITERATES.items(), strict=True):
    run = gd.minimize(parabola, gd.SGD(lr), steps=len(published), early_stop=False)
    print(f"lr {lr}: iterates {run.path[1:].tolist()}, published {published}")
    run.plot("path", ax=ax)
figure.savefig("results/parabola-iterates.png")

rates = gd.SGD(np.linspace(0.1, 0.9, 1000))
figure, axes = plt.subplots(2, 2, figsize=(12, 9), layout="constrained")
after_ten = gd.sweep(parabola, rates, starts=[-1.0], steps=10, early_stop=False)
after_ten.plot("point", ax=axes[0, 0]).set_title("The point reached after 10 steps")

for ax, (tolerance, published) in zip(axes[1], PUBLISHED_STEPS.items(), strict=True):
    sweep = gd.sweep(parabola, rates, starts=[-1.0], until=lambda x, t=tolerance: abs(x - 2) < t)
    steps = sweep.table["steps"]
    found = [steps.iloc[0], steps.iloc[-1], (steps == 1).sum(), steps.sum()]
    rows = ["steps at lr 0.1", "steps at lr 0.9", "rates that need one step", "sum of steps"]
    print(f"\nFrom x = -1 until |x - 2| < {tolerance}")
    print(pd.DataFrame({"found": found, "published": published}, rows))
    sweep.plot("steps", ax=ax).set_title(f"Steps until |x - 2| < {tolerance}")

exact = gd.sweep(parabola, rates, starts=[-1.0], until=lambda x: x == 2)
missed = (exact.table["status"] != "reached").mean()
print(f"\nUntil x is exactly 2: {missed:.0%} of the rates stop or hop a rounding error away.")
print("Published: about a fifth. Which ones depends on rounding.")
exact.plot("steps", ax=axes[0, 1]).set_title("Steps until x is exactly 2")
figure.savefig("results/parabola-rates.png")
