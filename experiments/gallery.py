"""Draw the pictures of the docs: `python -m experiments.gallery docs/images`."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import gdlab as gd


def results():
    """Each picture's name, with its result and the kind of figure."""
    parabola, rosenbrock, sales = (
        gd.problems.parabola(),
        gd.problems.rosenbrock(),
        gd.problems.sales(),
    )
    yield "rates", gd.sweep(sales, gd.SGD([0.001, 0.01, 0.1, 0.5, 0.9, 1.01]), steps=200), None
    yield "iterates", gd.sweep(parabola, gd.SGD([0.1, 0.8, 1.0, 1.1]), steps=30), "path"
    yield "steps", gd.sweep(sales, gd.SGD(np.geomspace(0.01, 2, 300)), target_loss=567_101), "steps"

    grid = gd.Momentum(np.geomspace(1e-4, 0.02, 200), np.linspace(0, 0.99, 200))
    yield "map", gd.sweep(rosenbrock, grid, target_loss=1e-8, steps=10_000), "map"
    ticks = np.linspace(-5, 5, 200)
    starts = np.stack(np.meshgrid(ticks, ticks), axis=-1).reshape(-1, 2)
    yield "basins", gd.sweep(gd.problems.himmelblau(), gd.SGD(0.012), starts=starts), "basins"
    yield "spectrum", gd.explain(gd.problems.quadratic(1000, dimension=6)), "spectrum"
    bowl = gd.formula("x^2 + 10y^2", x0=[-4, 2])
    yield "surface", gd.minimize(bowl, gd.SGD(0.09), steps=30), "surface"
    yield "tuning", gd.tune(gd.problems.revenue(), gd.SGD, steps=300), "rates"

    points = np.random.default_rng(0).normal(size=(400, 2))
    is_outside = np.hypot(*points.T) > 1.1
    rings = pd.DataFrame(points, columns=["east", "north"])
    rings["zone"] = np.where(is_outside, "outside", "inside")
    yield "boundary", gd.fit(rings, "zone", model="mlp", hidden=(8,), l2=1e-3), "fit"

    network = gd.mlp(points, is_outside, hidden=(8, 8))
    yield "sharpness", gd.minimize(network, gd.SGD(1.0), steps=400, sharpness=True), "sharpness"
    entrants = [gd.SGD(0.3), gd.Momentum(0.1), gd.Adam(0.02)]
    yield "race", gd.compare(network, entrants, steps=300, batch_size=32), "race"
    deep = gd.mlp(points, is_outside, hidden=(4,) * 6)
    yield "layers", gd.minimize(deep, gd.SGD(0.5), steps=300), "layers"


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, result, kind in results():
        print(result.save_plot(folder / f"{name}.png", kind))
    run = gd.minimize(gd.problems.rosenbrock(), gd.Momentum(0.001), steps=1500)
    print(run.save_plot(folder / "descent.gif"))
    run = gd.minimize(gd.problems.revenue(), gd.SGD(0.015), steps=600)
    print(run.save_plot(folder / "fitting.gif", "fitting"))


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "results/gallery"))
