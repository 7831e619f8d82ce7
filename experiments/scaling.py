"""Why scaling the columns is not optional: one table, with and without it."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import gdlab as gd

Path("results").mkdir(exist_ok=True)
area = np.arange(1000, 3001, 500)
houses = pd.DataFrame({"area": area, "price": 50 + 0.2 * area})

figure, ax = plt.subplots(figsize=(8, 5), layout="constrained")
rows = {}
for label, scale in {"as given": False, "scaled": True}.items():
    problem = gd.fit(houses, "price", scale=scale).problem
    curvature = gd.explain(problem)
    lr = curvature.max_lr / 4
    model = gd.fit(houses, "price", scale=scale, optimizer=gd.SGD(lr), steps=100)
    model.plot("loss", ax=ax, label=f"{label}, lr {lr:.2g}")
    rows[label] = {
        "condition number": curvature.condition_number,
        "edge": curvature.max_lr,
        "status": model.run.status,
        **model.coefficients,
    }
ax.set_title("price = 50 + 0.2 area, each at a quarter of its own edge")
figure.savefig("results/scaling.png")

print("price = 50 + 0.2 area, after at most 100 steps at a quarter of the edge")
print(pd.DataFrame.from_dict(rows, orient="index").to_string(float_format="{:.4g}".format))
print("\nAnd as given, at an ordinary rate:")
print(gd.fit(houses, "price", scale=False, optimizer=gd.SGD(0.01)).run.diagnose().message)
