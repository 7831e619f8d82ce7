"""`tune`: find an optimizer's best setting by running it."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from gdlab import engine
from gdlab.errors import InputError
from gdlab.lab.calls import checked_problem
from gdlab.lab.scores import seed_list
from gdlab.lab.tune.result import Tuning
from gdlab.lab.tune.search import Search
from gdlab.lab.tune.space import HOW_NAMES, search_space
from gdlab.optimizers import SGD
from gdlab.optimizers.base import is_axis
from gdlab.problems import Problem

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
    how = engine.How.of({k: v for k, v in keywords.items() if k in HOW_NAMES})
    if is_axis(how.batch_size):
        raise InputError("tune takes one batch size. To try several, use compare.")
    if not isinstance(rounds, Integral) or rounds < FEWEST_ROUNDS:
        raise InputError(f"rounds must be a whole number from {FEWEST_ROUNDS}, not {rounds!r}.")
    job = engine.Job(problem, SGD(1.0), how, starts, seeds)
    space = search_space(
        optimizer, {k: v for k, v in keywords.items() if k not in HOW_NAMES}, job.budget
    )
    search = Search(problem, space, starts, seed_list(job, SEEDS_UNDER_NOISE), how, rounds)
    try:
        search.run()
    except KeyboardInterrupt as interrupt:
        vars(interrupt)["result"] = Tuning(search, arguments) if search.progress else None
        raise
    return Tuning(search, arguments)
