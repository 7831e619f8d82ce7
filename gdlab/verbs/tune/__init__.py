"""`tune`: find an optimizer's best setting by running it."""

import dataclasses
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from numbers import Integral
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from gdlab import execute
from gdlab.errors import InputError
from gdlab.optimizers import SGD, AnyOptimizer
from gdlab.optimizers.base import is_axis
from gdlab.problems import Problem
from gdlab.verbs.calling import checked_problem, settings_in, verb
from gdlab.verbs.calls import call
from gdlab.verbs.clock import Clock
from gdlab.verbs.effort import Effort
from gdlab.verbs.scores import seed_list, with_held_out_rows
from gdlab.verbs.tune.result import Tuning
from gdlab.verbs.tune.scheduling import search_courses
from gdlab.verbs.tune.search import Search
from gdlab.verbs.tune.space import search_space

__all__ = ["Tuning", "tune"]

FEWEST_ROUNDS = 4


@verb
def tune(
    problem: Problem,
    optimizer: AnyOptimizer | Callable[..., AnyOptimizer],
    starts: Sequence[Any] | None = None,
    seeds: int | Sequence[int] | None = None,
    *,
    schedule: bool = False,
    holdout: float | None = None,
    seconds: float | None = None,
    rounds: int | None = None,
    maximize: bool = False,
    steps: int | None = None,
    epochs: float | None = None,
    tol: float | None = None,
    target_loss: float | None = None,
    until: Callable[[Any], Any] | None = None,
    early_stop: bool = True,
    patience: int | None = None,
    validate_every: int | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    batches: ArrayLike | None = None,
    record_every: int | None = None,
    record_path: bool = False,
    sharpness: bool = False,
    leaf_norms: bool = False,
    dtype: DTypeLike | None = None,
    executor: Executor | None = None,
    **hyperparameters: Any,
) -> Tuning:
    """Search for the setting that does best in a budget of steps.

    Args:
        problem: The loss and its start.
        optimizer: A class or an Optax factory. An instance has only its rate tuned.
        starts: Whole starting points. A setting is scored by its mean over starts and seeds.
        seeds: A list of seeds, or how many. By default three, or one if runs are costly.
        schedule: Also search the rate's course over the run.
        holdout: The share of a table's rows to judge by. By default a fifth, for a network.
        seconds: Stop after about this long, with the best setting so far.
        rounds: The most sweeps of full runs. By default it goes by what a run costs.
        maximize: Go uphill, as `Problem(maximize=True)` does.
        {settings}
        hyperparameters: A number fixes one, and a pair (low, high) is its range.

    Returns:
        A `Tuning`: its `best` is that setting's run, and its `table` has all that were tried.

    >>> tune(problem, gd.Momentum, steps=200, beta=0.9, lr=(1e-4, 1))
    """
    settings, clock = settings_in(locals()), Clock(seconds)
    problem = checked_problem(problem, maximize)
    given = {"starts": starts, "seeds": seeds, "schedule": schedule or None, "holdout": holdout}
    given |= {"seconds": seconds, "rounds": rounds} | settings.given()
    recipe = call("tune", problem, optimizer, **given, **hyperparameters)
    if is_axis(settings.batch_size):
        raise InputError("tune takes one batch size. To try several, use compare.")
    if not (rounds is None or (isinstance(rounds, Integral) and rounds >= FEWEST_ROUNDS)):
        raise InputError(f"rounds must be a whole number from {FEWEST_ROUNDS}, not {rounds!r}.")
    if schedule not in (True, False):
        raise InputError("schedule is True or False. A schedule of your own goes in lr_scale.")
    problem = with_held_out_rows(problem, holdout, settings)
    job = execute.Job(problem, SGD(1.0), settings, starts, seeds)
    space = search_space(optimizer, hyperparameters, job.budget)
    job = dataclasses.replace(job, seeds=seed_list(job, Effort.of(job).tuning_seeds))
    plain = Search(job, space, rounds, clock)
    searches = [] if schedule else [plain]
    try:
        search_courses(plain, searches) if schedule else plain.run()
    except KeyboardInterrupt as interrupt:
        is_begun = bool(searches and searches[0].progress)
        vars(interrupt)["result"] = Tuning(searches, recipe, True) if is_begun else None
        raise
    return Tuning(searches, recipe)
