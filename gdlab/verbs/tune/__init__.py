"""`tune`: find an optimizer's best setting by running it."""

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
from gdlab.verbs.scores import seed_list
from gdlab.verbs.tune.result import Tuning
from gdlab.verbs.tune.search import Search
from gdlab.verbs.tune.space import search_space

__all__ = ["Tuning", "tune"]

ROUNDS = 12
FEWEST_ROUNDS = 4
SEEDS_UNDER_NOISE = 3


@verb
def tune(
    problem: Problem,
    optimizer: AnyOptimizer | Callable[..., AnyOptimizer],
    starts: Sequence[Any] | None = None,
    seeds: int | Sequence[int] | None = None,
    *,
    rounds: int = ROUNDS,
    steps: int | None = None,
    epochs: float | None = None,
    tol: float | None = None,
    target_loss: float | None = None,
    until: Callable[[Any], Any] | None = None,
    early_stop: bool = True,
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
        seeds: A list of seeds, or how many. By default three, where anything is random.
        rounds: The most sweeps that the search may take, each of about 16 runs.
        {settings}
        hyperparameters: A number fixes one, and a pair (low, high) is its range.

    Returns:
        A `Tuning`: its `best` is that setting's run, and its `table` has all that were tried.

    >>> tune(problem, gd.Momentum, steps=200, beta=0.9, lr=(1e-4, 1))
    """
    settings = settings_in(locals())
    problem = checked_problem(problem).frozen(settings.dtype)
    given = {"starts": starts, "seeds": seeds, "rounds": None if rounds == ROUNDS else rounds}
    recipe = call("tune", problem, optimizer, **given, **settings.given(), **hyperparameters)
    if is_axis(settings.batch_size):
        raise InputError("tune takes one batch size. To try several, use compare.")
    if not isinstance(rounds, Integral) or rounds < FEWEST_ROUNDS:
        raise InputError(f"rounds must be a whole number from {FEWEST_ROUNDS}, not {rounds!r}.")
    job = execute.Job(problem, SGD(1.0), settings, starts, seeds)
    space = search_space(optimizer, hyperparameters, job.budget)
    search = Search(problem, space, job.starts, seed_list(job, SEEDS_UNDER_NOISE), settings, rounds)
    try:
        search.run()
    except KeyboardInterrupt as interrupt:
        vars(interrupt)["result"] = Tuning(search, recipe) if search.progress else None
        raise
    return Tuning(search, recipe)
