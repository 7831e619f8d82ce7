"""`tune` beside Optuna: how soon it reaches the best loss that Optuna finds in 100 trials.

Both search Adam's rate and betas. A search is partly luck, so each repeat has a new seed.
"""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

import gdlab as gd
from experiments.bench import expert
from experiments.bench.race import Race


def tune_rosenbrock() -> Race:
    return _race(gd.problems.rosenbrock(), expert.rosenbrock, steps=300)


def tune_logistic() -> Race:
    X, y = expert.table(5000, 20)
    return _race(gd.logistic(X, y > 0), expert.log_loss, steps=100)


def tune_network() -> Race:
    X, y = expert.table(1000, 10)
    start, data = expert.network_start([10, 32, 1]), (X, np.sin(2 * y))
    return _race(gd.Problem(expert.network_error, start, data), expert.network_error, steps=100)


def _race(problem: gd.Problem, loss: Callable[..., Any], steps: int) -> Race:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    our_seeds, their_seeds = itertools.count(), itertools.count()

    @jax.jit
    def final_loss(lr: Any, b1: Any, b2: Any) -> Any:
        run = expert.descent(loss, lambda lr: optax.adam(lr, b1, b2), steps)
        return loss(run(lr, problem.x0, *problem.data), *problem.data)

    def trial_loss(trial: Any) -> float:
        lr = trial.suggest_float("lr", 1e-5, 10, log=True)
        b1 = 1 - trial.suggest_float("1 - b1", 0.01, 1, log=True)
        b2 = 1 - trial.suggest_float("1 - b2", 1e-4, 0.5, log=True)
        with jax.enable_x64(True):
            return float(final_loss(lr, b1, b2))

    def peer() -> float:
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=next(their_seeds)))
        study.optimize(trial_loss, n_trials=100)
        return study.best_value

    def seconds_to_reach(tuning: gd.Tuning, best: float) -> float:
        rounds = tuning.progress
        is_reached = rounds["score"] <= best * (1 + 1e-12)  # The two sides round differently.
        return rounds["seconds"].where(is_reached, np.inf).min()

    return Race(
        lambda: gd.tune(problem, gd.Adam, steps=steps, seed=next(our_seeds)),
        {"Optuna, 100 trials": peer},
        clock=seconds_to_reach,
        fewest_repeats=9,
    )
