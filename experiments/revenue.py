"""A line through twelve months of revenue: one step, a thousand, and the exact optimum."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import gdlab as gd

Path("results").mkdir(exist_ok=True)
problem = gd.problems.revenue()
run = gd.minimize(problem, gd.SGD(0.01), steps=1000)
first_step = run.path[1]

points = {
    "gradient at zero": [*(-first_step / 0.01), -235.5, -1778.333333],
    "after 1 step": [*first_step, 2.355, 17.783333],
    "after 1,000 steps": [*run.x, 49.602154, 10.463428],
    "exact optimum": [*problem.optimum, 50.227273, 10.388112],
}
print(pd.DataFrame(points, ["b", "m", "published b", "published m"]).T)

curvature = gd.explain(problem)
figures = {
    "least error": [gd.minimize(problem).loss, 49.392483],
    "lowest eigenvalue": [curvature.eigenvalues[0], 0.433729],
    "highest eigenvalue": [curvature.eigenvalues[-1], 109.899604],
    "stable below lr": [curvature.max_lr, 0.0181984],
    "fastest lr": [curvature.best_lr, 0.0181269],
}
print("\n", pd.DataFrame(figures, ["found", "published"]).T.round(7).to_string(float_format=str))

X, revenue = problem.data
months = pd.DataFrame({"month": X[:, 1], "revenue": revenue})
figure, axes = plt.subplots(1, 3, figsize=(16, 4.5), layout="constrained")
for ax, steps in zip(axes, (1, 1000), strict=False):
    line = gd.fit(months, "revenue", optimizer=gd.SGD(0.01), scale=False, steps=steps)
    line.plot("fit", ax=ax).set_title(f"The line after step {steps:,} at lr 0.01")
run.plot("path", ax=axes[2])
figure.savefig("results/revenue.png")
