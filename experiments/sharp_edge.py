"""Why the edge is sharp: each step multiplies the error along the steepest axis by |1 - lr L|."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import gdlab as gd

Path("results").mkdir(exist_ok=True)
problem = gd.problems.revenue()
curvature = gd.explain(problem)
top, edge = curvature.eigenvalues[-1], curvature.max_lr
print(f"The revenue line's highest curvature is L = {top:.6f}, so its edge is 2 / L = {edge:.7f}.")

shares = np.array([0.9, 0.99, 0.999, 1.001, 1.01])
near = gd.sweep(problem, gd.SGD(shares * edge), steps=20_000)
table = near.table.assign(share_of_edge=shares, factor_a_step=abs(1 - shares * edge * top))
print(table[["share_of_edge", "lr", "factor_a_step", "status", "steps"]].to_string(index=False))
print("A factor below 1 shrinks the error to nothing, and one above 1 grows it without bound.")

figure, axes = plt.subplots(1, 2, figsize=(13, 5), layout="constrained")
gd.sweep(problem, gd.SGD(shares * edge), steps=2000).plot("gap", ax=axes[0])
rates = gd.SGD(np.linspace(0.9, 1.02, 400) * edge)
gd.sweep(problem, rates, steps=1000).plot("final_loss", ax=axes[1])
figure.savefig("results/sharp-edge.png")
