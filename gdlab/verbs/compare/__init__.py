"""`compare`: race optimizers on equal terms."""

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
from gdlab.verbs.clock import Clock
from gdlab.verbs.compare.entrants import labelled
from gdlab.verbs.compare.race import Race
from gdlab.verbs.compare.result import Comparison
from gdlab.verbs.scores import with_held_out_rows

__all__ = ["Comparison", "compare"]

RACING_SHARE = 0.95  # Of the progress bar.


@verb
def compare(
    problem: Problem,
    optimizers: Sequence[Any] | Mapping[str, Any],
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
        seeds: Those of the final runs, which tuning never sees. Ten, or five if they are costly.
        schedule: Tune the course of each rate that is tuned.
        holdout: The share of a table's rows to judge by. By default a fifth, for a network.
        seconds: Stop after about this long. Each optimizer gets an equal share.
        rounds: The most sweeps of full runs that each tuning may take.
        maximize: Go uphill, as `Problem(maximize=True)` does.
        {settings}

    Returns:
        A `Comparison`: its `winners`, and a `table` with a row for each optimizer.

    >>> compare(problem, [gd.SGD, gd.Adam(0.01), functools.partial(gd.Momentum, beta=0.9)])
    """
    shared, clock = settings_in(locals()), Clock(seconds)
    problem, rivals = checked_problem(problem, maximize), labelled(optimizers)
    given = {"starts": starts, "seeds": seeds, "schedule": schedule or None, "holdout": holdout}
    given |= {"seconds": seconds, "rounds": rounds} | shared.given()
    recipe = call("compare", problem, optimizers, **given)
    problem = with_held_out_rows(problem, holdout, shared).frozen(shared.dtype)
    sizes = list(shared.batch_size) if is_axis(shared.batch_size) else [shared.batch_size]
    jobs = [
        execute.Job(problem, SGD(1.0), shared.replace(batch_size=size), starts, seeds)
        for size in dict.fromkeys(sizes)
    ]
    race = Race(rivals, jobs, clock, {"schedule": schedule, "rounds": rounds})
    try:
        with execute.progress.part(0, RACING_SHARE):
            race.run()
        with execute.progress.part(RACING_SHARE, 1, "steps to the target"):
            return Comparison(race, recipe)
    except KeyboardInterrupt as interrupt:
        # Before any has raced, what there is to keep is a tuning.
        so_far = Comparison(race, recipe, False) if race.entrants else None
        vars(interrupt)["result"] = so_far or next(iter(race.tunings.values()), None)
        raise
