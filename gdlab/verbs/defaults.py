"""The optimizer and the budget that a problem gets when the user names none."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from gdlab import curvature, execute
from gdlab.execute import Job, Settings
from gdlab.optimizers import Adam, LevenbergMarquardt, Momentum, Optimizer, ScaledLBFGS
from gdlab.optimizers.lbfgs import MOST_PARAMETERS_RESCALED
from gdlab.problems import Problem
from gdlab.problems.models import LeastSquares, LinearModel, Model, Network

USUAL_STEPS = 1000
MOST_NESTEROV_STEPS = 2_000_000
MOST_NESTEROV_WORK = 1e10  # Steps times the numbers in the reduced table.
# Nesterov's error shrinks e-fold in about √(condition number) steps; float64 has 36 such folds.
FOLDS = 60
LBFGS_STEPS = 5000
CONVEX_STEPS = 500  # Ample where there is a minimum. Separable classes use up any budget.
NETWORK_STEPS = 500
MOST_FULL_BATCH_NETWORK_ROWS = 100_000
NETWORK_BATCH_SIZE = 256
ADAM_EPOCHS = 20
FEWEST_ADAM_STEPS, MOST_ADAM_STEPS = 2000, 100_000
FEWEST_PILOT_STEPS, MOST_PILOT_STEPS = 100, 1000
PILOT_RATES = np.array([1e-3, 1e-2, 1e-1, 1.0])
MOST_PILOT_ROUNDS = 6
PILOT_SLACK = 0.01
FINAL_RATE_SHARE = 1e-4


def with_default_optimizer(problem: Problem, settings: Settings) -> tuple[Optimizer, Settings]:
    """An optimizer that needs no tuning, and the steps that it needs unless `how` sets them."""
    is_network = isinstance(problem, Network)
    is_long = is_network and problem.rows > MOST_FULL_BATCH_NETWORK_ROWS
    if is_long and settings.batch_size is None and settings.batches is None:
        settings = settings.replace(batch_size=NETWORK_BATCH_SIZE)
    if (job := Job(problem, Adam(0.0), settings)).is_noisy:
        return _adam(job)
    is_plain = isinstance(problem, LeastSquares) and not problem.bounds
    if isinstance(problem, LeastSquares) and is_plain and (tuned := _nesterov(problem, settings)):
        return tuned
    if is_network:  # Its weights are on one scale already.
        return ScaledLBFGS(rescale=False), _with_budget(settings, NETWORK_STEPS)
    is_small = problem.layout.size <= MOST_PARAMETERS_RESCALED
    if isinstance(problem, Model) and problem.classes is None and is_small and not is_plain:
        return LevenbergMarquardt(), _with_budget(settings, LBFGS_STEPS)  # A formula, or bounds.
    is_easy = isinstance(problem, LinearModel) and is_small
    return ScaledLBFGS(), _with_budget(settings, CONVEX_STEPS if is_easy else LBFGS_STEPS)


def has_budget(settings: Settings) -> bool:
    return not (settings.steps is None and settings.epochs is None and settings.batches is None)


def _with_budget(settings: Settings, steps: int) -> Settings:
    return settings if has_budget(settings) else settings.replace(steps=steps)


def _nesterov(problem: LeastSquares, settings: Settings) -> tuple[Optimizer, Settings] | None:
    """None where the spectrum is too wide for it to arrive within the limit."""
    if not problem.is_solvable:
        return None
    bottom, top = problem.curvature_range
    if not 0 < bottom <= top < np.inf:
        return None
    steps = FOLDS * math.sqrt(top / bottom)
    if steps > min(MOST_NESTEROV_STEPS, MOST_NESTEROV_WORK / problem.reduced[0].size):
        return None
    lr, beta = curvature.fastest("nesterov", bottom, top)
    optimizer = Momentum(float(lr), float(beta), nesterov=True)
    return optimizer, _with_budget(settings, max(USUAL_STEPS, math.ceil(steps)))


def _adam(job: Job) -> tuple[Optimizer, Settings]:
    epoch = math.ceil(job.problem.rows / min(job.batch_sizes)) if job.has_batches else 1
    steps = min(max(ADAM_EPOCHS * epoch, FEWEST_ADAM_STEPS), max(epoch, MOST_ADAM_STEPS))
    job = dataclasses.replace(job, settings=_with_budget(job.settings, steps))
    return Adam(_pilot_rate(job), lr_scale=_decay(job.budget)), job.settings


def _pilot_rate(job: Job) -> float:
    """The lowest rate that does best in short runs. The range moves while that is at its border."""
    settings = job.settings
    steps = min(job.budget, int(np.clip(job.budget // 10, FEWEST_PILOT_STEPS, MOST_PILOT_STEPS)))
    size = None if settings.batch_size is None else min(job.batch_sizes)
    short = Settings(
        steps=steps,
        batch_size=size,
        batches=settings.batches,
        seed=settings.seed,
        dtype=settings.dtype,
    )
    losses: dict[float, float] = {}
    rates = PILOT_RATES
    for _ in range(MOST_PILOT_ROUNDS):
        with execute.progress.part(0, 0, "choosing a rate"):
            outcome = execute.run(Job(job.problem, Adam(rates, lr_scale=_decay(steps)), short))
        is_sound = (outcome.status != execute.Status.DIVERGED) & np.isfinite(outcome.loss)
        losses |= zip(
            rates.tolist(), np.where(is_sound, outcome.loss, np.inf).tolist(), strict=True
        )
        # Adam recovers from almost any rate, so a higher one has to be plainly better.
        least = min(losses.values())
        slack = PILOT_SLACK * min(abs(least), abs(float(outcome.first_loss[0]) - least))
        best = min(rate for rate, loss in losses.items() if not loss > least + slack)
        is_indifferent = len(set(losses.values())) == 1
        if min(losses) < best < max(losses) or is_indifferent:
            break
        rates = best * PILOT_RATES / 10 if best == min(losses) else best * 10 / PILOT_RATES
    return best


def _decay(steps: int) -> Callable[[Any], Any]:
    """Half a cosine, from 1 to nearly 0, so that the noise dies down by the last step."""

    def share(step: Any) -> Any:
        angle = jnp.pi * jnp.minimum(step / max(steps, 1), 1)
        return jnp.maximum((1 + jnp.cos(angle)) / 2, FINAL_RATE_SHARE)

    return share
