"""The start decides the answer only when the loss is not convex."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import gdlab as gd

Path("results").mkdir(exist_ok=True)
side = np.linspace(-5, 5, 80)
starts = [[x, y] for x in side for y in side]
problems = [gd.formula("(x - 1)^2 + 3(y + 1)^2 + x*y"), gd.problems.himmelblau()]

figure, axes = plt.subplots(1, 2, figsize=(14, 6), layout="constrained")
for ax, problem in zip(axes, problems, strict=True):
    sweep = gd.sweep(problem, gd.SGD(0.005), starts=starts, steps=10_000)
    arrived = (sweep.table["status"] == "converged").to_numpy()
    ends = pd.DataFrame(sweep.x[arrived].round(4), columns=["x", "y"])
    print(f"\n{problem.name}: {arrived.sum():,} of {len(sweep):,} starts converge, to")
    print(ends.value_counts().rename("starts").reset_index().to_string(index=False))
    sweep.plot("basins", ax=ax)
figure.savefig("results/start-matters.png")
