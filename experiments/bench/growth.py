"""Ten times the runs, steps or rows, beside the smaller job."""

from collections.abc import Callable
from typing import Any

import numpy as np

import gdlab as gd
from experiments.bench import expert
from experiments.bench.race import Race


def ten_times_the_runs() -> Race:
    return _race(lambda runs: _valley(runs, steps=200), 50_000)


def ten_times_the_steps() -> Race:
    return _race(lambda steps: _valley(1000, steps), 10_000)


def ten_times_the_rows() -> Race:
    X, y = expert.table(2_000_000, 5)

    def sweep(rows: int) -> Any:
        problem = gd.logistic(X[:rows], y[:rows] > 0)
        return gd.sweep(problem, gd.Adam([0.01, 0.1]), steps=20).table

    return _race(sweep, 200_000)


def _valley(runs: int, steps: int) -> Any:
    optimizer = gd.Momentum(np.geomspace(1e-7, 1e-6, runs))
    return gd.sweep(gd.problems.rosenbrock(), optimizer, steps=steps).table


def _race(job: Callable[[int], Any], size: int) -> Race:
    return Race(lambda: job(10 * size), also={"a tenth of it": lambda: job(size)})
