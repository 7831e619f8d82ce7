"""Rates for each step, by gradients through the whole run. It suits a run with no noise."""

import contextlib
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
lazy from scipy.optimize import minimize

from gdlab.core.arrays import precision
from gdlab.execute import Job, progress
from gdlab.execute.traced_job import TracedJob
from gdlab.verbs.clock import Clock, OutOfTimeError
from gdlab.verbs.effort import WORK_OF_ANSWER
from gdlab.verbs.tune.courses import Learned
from gdlab.verbs.unroll import unroll

MOST_KNOTS = 32
RUNS_A_GRADIENT = 8
FEWEST_GRADIENTS, MOST_GRADIENTS = 30, 1200
WORK_OF_ANY_STEP = 2000
# Rates that hit an eigenvalue exactly would be of no use, so they are judged a little off too.
JITTER = np.array([0, 2e-3])
CONDITION_NUMBERS = (3, 10, 30, 100, 300, 1000)
FAILED = 2000.0  # Above the logarithm of any loss.
WIDEST = 12.0  # In e-folds, from the constant rate.
DIGITS = 6


def learned(job: Job, clock: Clock) -> Learned | None:
    """A factor on the job's one constant rate. None if the run is too large, or has no gradient."""
    traced = TracedJob(job.single(0))
    work = RUNS_A_GRADIENT * job.size * job.budget * (traced.step_work + WORK_OF_ANY_STEP)
    gradients = min(2 * WORK_OF_ANSWER // work, MOST_GRADIENTS)
    # The backward pass keeps all that the run computed, so this bounds the memory too.
    if gradients < FEWEST_GRADIENTS or traced.optimizer.searches or job.budget < 2:
        return None
    knots = np.linspace(0, job.budget - 1, min(job.budget, MOST_KNOTS)).round()
    slope = jax.jit(jax.value_and_grad(_end_loss(job, knots)))
    seen: list[tuple[float, np.ndarray]] = []

    def height(logs: np.ndarray) -> tuple[float, np.ndarray]:
        clock.check()
        progress.report(min(len(seen) / gradients, 1), "learning the rates")
        logs = np.log(_factors(logs))
        value, gradient = (np.asarray(a, float) for a in slope(logs.astype(job.dtype)))
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            return FAILED, np.zeros_like(logs)
        seen.append((float(value), logs.copy()))
        return float(value), gradient

    limits = {"maxfun": gradients // 2, "ftol": 0, "gtol": 0, "maxcor": MOST_KNOTS}
    with precision(job.dtype), contextlib.suppress(OutOfTimeError):
        try:
            jax.eval_shape(slope, knots.astype(job.dtype))
        except TypeError, ValueError, NotImplementedError:  # A loop or a rule with no derivative.
            return None
        guesses = [_chebyshev(len(knots), number) for number in CONDITION_NUMBERS]
        # Equal rates would stay equal on a quadratic, so even the plain guess is tilted.
        for first in (np.linspace(-1, 0, len(knots)), min(guesses, key=lambda g: height(g)[0])):
            bounds = [(-WIDEST, WIDEST)] * len(knots)
            minimize(height, first, jac=True, method="L-BFGS-B", bounds=bounds, options=limits)
    if not seen:
        return None
    return Learned(tuple(map(int, knots)), _factors(min(seen, key=lambda pair: pair[0])[1]))


def _factors(logs: np.ndarray) -> tuple[float, ...]:
    """Rounded, so that they run as they print."""
    return tuple(float(f"{factor:.{DIGITS}g}") for factor in np.exp(logs))


def _chebyshev(count: int, condition_number: float) -> np.ndarray:
    """The logarithms of the factors that are best for the worst quadratic of this condition number.

    They are in Leja's order, each far from those before it, so that no error grows on the way.
    """
    waves = (1 + np.cos(np.pi * (np.arange(count) + 0.5) / count)) / 2
    left, roots = (1 / condition_number + waves).tolist(), list[float]()
    for _ in range(count):
        roots.append(max(left, key=lambda root: root * np.abs(root - np.array(roots)).prod()))
        left.remove(roots[-1])
    return -np.log(2 * np.array(roots))  # The best constant rate is about 2 / the top curvature.


def _end_loss(job: Job, knots: np.ndarray) -> Callable[[jax.Array], jax.Array]:
    """The mean over the starts, by the factors' logarithms; on a log scale while it is positive."""
    problem, judge = job.problem, job.validation or job.score
    tiny = np.finfo(job.dtype).tiny ** 0.5

    def mean_loss(logs: jax.Array) -> jax.Array:
        rule = job.optimizer.times(lambda step: jnp.interp(step, knots, jnp.exp(logs)))

        def from_start(x0: jax.Array) -> jax.Array:
            end = unroll(problem, rule, job.budget, start=problem.layout.unflatten(x0)).x
            return judge(problem.layout.flatten(end))

        return jax.vmap(from_start)(jnp.asarray(job.start_table)).mean()

    def end_loss(logs: jax.Array) -> jax.Array:
        loss = jax.vmap(mean_loss)(logs + JITTER[:, None].astype(job.dtype)).mean()
        return jnp.sign(loss) * jnp.log1p(jnp.abs(loss) / tiny)

    return end_loss
