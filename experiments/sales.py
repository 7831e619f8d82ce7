"""The sales table of chapter 17 of Miss Yera's "Matemática para machine learning".

With no argument this uses gdlab's synthetic stand-in. To use the chapter's own file:
python -m experiments.sales ventas-miss-yera.csv
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import gdlab as gd


def show(title, rows, found, published):
    table = pd.DataFrame({"found": [f"{value:,.4f}" for value in found], "published": published})
    print(f"\n{title}\n{table.set_axis(rows).to_string()}")


Path("results").mkdir(exist_ok=True)
path = sys.argv[1] if len(sys.argv) > 1 else gd.problems.SALES_TABLE
if len(sys.argv) == 1:
    print("This table is synthetic, built to match the chapter's full-batch figures.")
    print("Its single rows differ, so the last table cannot match. Pass the real file's path.")

model = gd.fit(path, target="monto", features=["unidades", "satisfaccion"])
problem, optimum, least = model.problem, model.run.x, model.run.loss
print(f"{model.rows_used:,} rows (published: 2,238)")
show(
    "Optimum, on scaled columns",
    model.coefficients.index,
    optimum,
    ["803.3863", "2.679", "-16.8305"],
)

run = gd.minimize(problem, gd.SGD(0.1), steps=50)
steps = [1, 2, 5, 10, 25, 50]
drops = ["large drops,", "then ever smaller", "", "", "", ""]
show("Error at lr 0.1, after step", steps, run.history["loss"][steps], drops)
show(
    "Distance from the optimum",
    ["after 50 steps"],
    [np.linalg.norm(run.x - optimum)],
    ["about 0.01"],
)
steps = np.array([1, 5, 10, 20, 40])
lengths = ["1607.1372", "658.282", "215.7054", "23.1611", "0.267"]
show("Gradient length, before step", steps, run.history["grad_norm"][steps - 1], lengths)

rates = [0.001, 0.01, 0.1, 0.5, 0.9, 1.01]
sweep = gd.sweep(problem, gd.SGD(rates), steps=200, early_stop=False)
ends = ["about 857,000", "about 200 above the minimum", *["the minimum"] * 3, "about 29 billion"]
show(f"Error after 200 steps (minimum: {least:,.4f}), at lr", rates, sweep.table["loss"], ends)

far = gd.sweep(problem, gd.SGD(0.1), starts=[[5000, -300, 900]], steps=300)
show(
    "From (5000, -300, 900)", model.coefficients.index, far.x[0], ["803.3863", "2.679", "-16.8305"]
)

order = np.random.default_rng(0).integers(model.rows_used, size=4000)
noisy = gd.minimize(problem, gd.SGD(0.01), batches=order[:, None], steps=4000, record_every=10)
steps = [100, 500, 1000, 4000]
errors = noisy.history.set_index("step")["loss"][steps]
show("One row a step at lr 0.01, step", steps, errors, ["593,508", "584,274", "596,226", "585,674"])

figure, axes = plt.subplots(2, 2, figsize=(12, 9), layout="constrained")
figure.suptitle("The sales table" + (" (synthetic)" if len(sys.argv) == 1 else ""))
run.plot("loss", ax=axes[0, 0])
run.plot("gradient", ax=axes[0, 1])
sweep.plot("gap", ax=axes[1, 0])
noisy.plot("loss", ax=axes[1, 1]).set_title("One row a step: it never settles")
figure.savefig("results/sales.png")
