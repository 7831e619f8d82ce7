"""`compare`: race optimizers on equal terms."""

import itertools
from collections.abc import Sequence
from typing import Any

from gdlab import execute
from gdlab.optimizers import SGD
from gdlab.optimizers.base import is_axis
from gdlab.problems import Problem
from gdlab.verbs.calls import checked_problem
from gdlab.verbs.compare.entrants import Entrant, labelled
from gdlab.verbs.compare.result import Comparison
from gdlab.verbs.scores import seed_list
from gdlab.verbs.sweep import sweep
from gdlab.verbs.tune import ROUNDS, SEEDS_UNDER_NOISE, tune
from gdlab.verbs.tune.space import is_ready

__all__ = ["Comparison", "compare"]

FINAL_SEEDS = 10
# Points on a curve. With minibatches, each costs a pass over all the rows.
CURVE_POINTS = {False: 1000, True: 100}
RACING_SHARE, TUNING_SHARE = 0.95, 0.9  # Of the progress bar, and of one entrant's part of it.


def compare(
    problem: Problem,
    optimizers: Any,
    starts: Sequence[Any] | None = None,
    seeds: int | Sequence[int] | None = None,
    *,
    rounds: int = ROUNDS,
    **settings: Any,
) -> Comparison:
    """Race optimizers, a list or a dict by label. A class is tuned first; an instance is not.

    `seeds` are those of the final runs, which tuning never sees.

    >>> compare(problem, [gd.SGD, gd.Adam(0.01), functools.partial(gd.Momentum, beta=0.9)])
    """
    given = {"starts": starts, "seeds": seeds, "rounds": None if rounds == ROUNDS else rounds}
    arguments = optimizers, {k: v for k, v in (given | settings).items() if v is not None}
    problem = checked_problem(problem)
    rivals, shared = labelled(optimizers), execute.Settings.of(settings)
    sizes = list(shared.batch_size) if is_axis(shared.batch_size) else [shared.batch_size]
    jobs = [
        execute.Job(problem, SGD(1.0), shared.replace(batch_size=size), starts, seeds)
        for size in dict.fromkeys(sizes)
    ]
    final_seeds = max((seed_list(job, FINAL_SEEDS) for job in jobs), key=len)
    lineup = list(itertools.product(rivals.items(), jobs))
    entrants: list[Entrant] = []
    try:
        for place, ((name, optimizer), job) in enumerate(lineup):
            label = f"{name}, batch {job.settings.batch_size or 'all'}" if len(jobs) > 1 else name
            share = RACING_SHARE / len(lineup)
            with execute.progress.part(place * share, (place + 1) * share, label):
                entrants.append(_race(label, optimizer, job, final_seeds, rounds))
        with execute.progress.part(RACING_SHARE, 1, "steps to the target"):
            return Comparison(entrants, arguments)
    except KeyboardInterrupt as interrupt:
        vars(interrupt)["result"] = Comparison(entrants, arguments, False) if entrants else None
        raise


def _race(label: str, optimizer: Any, job: execute.Job, seeds: list[int], rounds: int) -> Entrant:
    problem, settings, tuning = job.problem, job.settings, None
    if not is_ready(optimizer):
        unseen = (seed for seed in itertools.count() if seed not in seeds)
        own = list(itertools.islice(unseen, SEEDS_UNDER_NOISE))
        with execute.progress.part(0, TUNING_SHARE, "tuning"):
            tuning = tune(problem, optimizer, job.starts, own, rounds=rounds, **settings.given())
        optimizer = tuning.least_bad.optimizer
    every = settings.record_every or max(1, job.budget // CURVE_POINTS[job.is_noisy])
    with execute.progress.part(TUNING_SHARE if tuning else 0, 1, "final runs"):
        recording = settings.replace(record_every=every).given()
        return Entrant(label, sweep(problem, optimizer, job.starts, seeds, **recording), tuning)
