"""`tune`: find an optimizer's best setting by running it."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from gdlab import execute
from gdlab.errors import InputError
from gdlab.optimizers import SGD
from gdlab.optimizers.base import is_axis
from gdlab.problems import Problem
from gdlab.verbs.calls import checked_problem
from gdlab.verbs.scores import seed_list
from gdlab.verbs.tune.result import Tuning
from gdlab.verbs.tune.search import Search
from gdlab.verbs.tune.space import SETTING_NAMES, search_space

__all__ = ["Tuning", "tune"]

ROUNDS = 12
FEWEST_ROUNDS = 4
SEEDS_UNDER_NOISE = 3


def tune(
    problem: Problem,
    optimizer: Any,
    starts: Sequence[Any] | None = None,
    seeds: int | Sequence[int] | None = None,
    *,
    rounds: int = ROUNDS,
    **keywords: Any,
) -> Tuning:
    """Search for the setting that does best in a budget of steps.

    `optimizer` is a class or an Optax factory; an instance has only its rate tuned. Beside the
    usual `how`, a keyword fixes a hyperparameter or gives it a range:

    >>> tune(problem, gd.Momentum, steps=200, beta=0.9, lr=(1e-4, 1))
    """
    given = {"starts": starts, "seeds": seeds, "rounds": None if rounds == ROUNDS else rounds}
    arguments = optimizer, {k: v for k, v in (given | keywords).items() if v is not None}
    problem = checked_problem(problem)
    settings = execute.Settings.of({k: v for k, v in keywords.items() if k in SETTING_NAMES})
    if is_axis(settings.batch_size):
        raise InputError("tune takes one batch size. To try several, use compare.")
    if not isinstance(rounds, Integral) or rounds < FEWEST_ROUNDS:
        raise InputError(f"rounds must be a whole number from {FEWEST_ROUNDS}, not {rounds!r}.")
    job = execute.Job(problem, SGD(1.0), settings, starts, seeds)
    space = search_space(
        optimizer, {k: v for k, v in keywords.items() if k not in SETTING_NAMES}, job.budget
    )
    search = Search(problem, space, starts, seed_list(job, SEEDS_UNDER_NOISE), settings, rounds)
    try:
        search.run()
    except KeyboardInterrupt as interrupt:
        vars(interrupt)["result"] = Tuning(search, arguments) if search.progress else None
        raise
    return Tuning(search, arguments)
