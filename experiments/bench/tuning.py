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

    @jax.jit
    def further(settings: Any, x: Any, state: Any, count: Any) -> Any:
        def step(_: Any, carry: Any) -> Any:
            gradient = jax.grad(loss)(carry[0], *problem.data)
            updates, state = optax.adam(*settings).update(gradient, carry[1])
            return optax.apply_updates(carry[0], updates), state

        x, state = jax.lax.fori_loop(0, count, step, (x, state))
        return x, state, loss(x, *problem.data)

    def suggested(trial: Any) -> tuple[float, float, float]:
        lr = trial.suggest_float("lr", 1e-5, 10, log=True)
        b1 = 1 - trial.suggest_float("1 - b1", 0.01, 1, log=True)
        b2 = 1 - trial.suggest_float("1 - b2", 1e-4, 0.5, log=True)
        return lr, b1, b2

    def trial_loss(trial: Any) -> float:
        return float(final_loss(*suggested(trial)))

    def pruned_loss(trial: Any) -> float:
        settings, x, taken = suggested(trial), problem.x0, 0
        state = optax.adam(1.0).init(x)
        for rung in (steps // 9, steps // 3, steps):
            x, state, value = further(settings, x, state, rung - taken)
            trial.report(float(value), taken := rung)
            if rung < steps and trial.should_prune():
                raise optuna.TrialPruned
        return float(value)

    def study_of(objective: Callable[[Any], float], pruner: Any = None) -> float:
        sampler = optuna.samplers.TPESampler(seed=next(their_seeds))
        study = optuna.create_study(sampler=sampler, pruner=pruner)
        with jax.enable_x64(True):
            study.optimize(objective, n_trials=100)
        return study.best_value

    def with_hyperband() -> float:
        return study_of(pruned_loss, optuna.pruners.HyperbandPruner(steps // 9, steps))

    def seconds_to_reach(tuning: gd.Tuning, best: float) -> float:
        rounds = tuning.progress
        is_reached = rounds["score"] <= best * (1 + 1e-12)  # The two sides round differently.
        return rounds["seconds"].where(is_reached, np.inf).min()

    return Race(
        lambda: gd.tune(problem, gd.Adam, steps=steps, seed=next(our_seeds)),
        {"Optuna, 100 trials": lambda: study_of(trial_loss)},
        also={"Optuna, 100 trials with Hyperband pruning": with_hyperband},
        clock=seconds_to_reach,
        fewest_repeats=9,
    )
