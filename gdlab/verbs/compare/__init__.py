"""`compare`: race optimizers on equal terms."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from gdlab import execute
from gdlab.optimizers import SGD
from gdlab.optimizers.base import is_axis
from gdlab.problems import Problem
from gdlab.verbs.calling import checked_problem, settings_in, verb
from gdlab.verbs.calls import call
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


@verb
def compare(
    problem: Problem,
    optimizers: Sequence[Any] | Mapping[str, Any],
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
    batch_size: int | Sequence[int | None] | None = None,
    seed: int = 0,
    batches: ArrayLike | None = None,
    record_every: int | None = None,
    record_path: bool = False,
    sharpness: bool = False,
    leaf_norms: bool = False,
    dtype: DTypeLike | None = None,
    executor: Executor | None = None,
) -> Comparison:
    """Race optimizers on equal terms.

    Args:
        problem: The loss and its start.
        optimizers: A list, or a dict by label. A class or factory is tuned; an instance is not.
        starts: Whole starting points, each of which every optimizer runs from.
        seeds: Those of the final runs, which tuning never sees. By default ten.
        rounds: The most sweeps that each tuning may take.
        {settings}

    Returns:
        A `Comparison`: its `winners`, and a `table` with a row for each optimizer.

    >>> compare(problem, [gd.SGD, gd.Adam(0.01), functools.partial(gd.Momentum, beta=0.9)])
    """
    shared = settings_in(locals())
    problem, rivals = checked_problem(problem).frozen(shared.dtype), labelled(optimizers)
    given = {"starts": starts, "seeds": seeds, "rounds": None if rounds == ROUNDS else rounds}
    recipe = call("compare", problem, optimizers, **given, **shared.given())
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
            return Comparison(entrants, recipe)
    except KeyboardInterrupt as interrupt:
        vars(interrupt)["result"] = Comparison(entrants, recipe, False) if entrants else None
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
