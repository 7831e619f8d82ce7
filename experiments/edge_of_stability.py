"""The edge of stability: a network's sharpness climbs to 2 / lr and hovers, yet the loss falls."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import gdlab as gd

Path("results").mkdir(exist_ok=True)
x = np.linspace(-1, 1, 40)
problem = gd.mlp(x, np.sin(6 * x), hidden=(16, 16))
rates = [0.07, 0.1]

figure, axes = plt.subplots(2, 2, figsize=(12, 8), layout="constrained")
for column, lr in zip(axes.T, rates, strict=True):
    run = gd.minimize(problem, gd.SGD(lr), steps=5000, record_every=25, sharpness=True)
    sharpness = run.history["sharpness"]
    print(
        f"lr {lr}: sharpness starts at {sharpness.iloc[0]:.1f}; its median over the second half is "
        f"{sharpness[len(sharpness) // 2 :].median():.1f}, against 2 / lr = {2 / lr:.1f}. "
        f"The loss falls from {run.history['loss'].iloc[0]:.3g} to {run.loss:.3g}."
    )
    run.plot("sharpness", ax=column[0])
    run.plot("loss", ax=column[1])
figure.savefig("results/edge-of-stability.png")
