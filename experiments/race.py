"""The hand-written rules against Optax's Lion and L-BFGS, and against Muon on a network.

Name further built-in problems to add them: `python -m experiments.race beale himmelblau`.
"""

import sys
from pathlib import Path

import numpy as np
import optax
import pandas as pd

import gdlab as gd

STEPS, ROUNDS = 200, 8
RIVALS = {
    "SGD": gd.SGD,
    "Momentum": gd.Momentum,
    "Adagrad": gd.Adagrad,
    "RMSProp": gd.RMSProp,
    "Adam": gd.Adam,
    "AdamW": gd.AdamW,
    "Lion": optax.lion,
    "L-BFGS": optax.lbfgs,
}

random = np.random.default_rng(0)
X = random.normal(size=(128, 4))
uneven = X * [0.3, 1, 3, 1]
labels = uneven @ [3, -1, 0.5, 0] + random.logistic(size=len(X)) > 0
built_in = ["revenue", "rosenbrock", *sys.argv[1:]]
problems = {name: getattr(gd.problems, name)() for name in built_in} | {
    "logistic": gd.logistic(uneven, labels),
    "network": gd.mlp(X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2], hidden=(8,)),
}

Path("results").mkdir(exist_ok=True)
ranks = {}
for name, problem in problems.items():
    # Muon acts on matrices, which only the network has.
    rivals = RIVALS | {"Muon": optax.contrib.muon} if name == "network" else RIVALS
    race = gd.compare(problem, rivals, steps=STEPS, rounds=ROUNDS)
    race.save_plot(f"results/race-{name}.png")
    ranks[name] = race.table.set_index("optimizer")["rank"]
    print(race if name == "network" else race.message, flush=True)

print(f"\nRanks after {STEPS} steps, each optimizer tuned first:")
print(pd.DataFrame(ranks, index=ranks["network"].index).to_string(na_rep="-", float_format="%d"))
print("A step of L-BFGS takes several gradients. Only the network's start is random.")
