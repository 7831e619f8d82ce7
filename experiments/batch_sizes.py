"""Full batch, minibatches and one row a step, at one rate, on the synthetic sales table."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import gdlab as gd

STEPS = 1000

Path("results").mkdir(exist_ok=True)
problem = gd.problems.sales()
least = gd.minimize(problem).loss
sizes = {"full batch": None, "256 rows": 256, "32 rows": 32, "one row": 1}

figure, ax = plt.subplots(figsize=(8, 5), layout="constrained")
rows = {}
for label, size in sizes.items():
    run = gd.minimize(problem, gd.SGD(0.01), batch_size=size, steps=STEPS, record_every=5)
    run.plot("gap", ax=ax, label=label)
    late = run.history["loss"][run.history["step"] > 0.8 * STEPS]
    rows[label] = {
        "rows read": STEPS * (size or problem.rows),
        "above minimum": late.mean() - least,
    }
ax.set_title("Sales (synthetic) at lr 0.01: the smaller the batch, the higher the floor")
figure.savefig("results/batch-sizes.png")

print(f"{STEPS:,} steps at lr 0.01; the error is the mean over the last fifth.")
print(pd.DataFrame.from_dict(rows, orient="index").to_string(float_format="{:.3g}".format))
print("Small batches fall as fast for far less reading, and then jitter instead of settling.")
