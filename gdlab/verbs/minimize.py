"""`minimize`: one run, with its history."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from gdlab import execute
from gdlab.errors import InputError
from gdlab.optimizers import AnyOptimizer
from gdlab.problems import Problem
from gdlab.verbs.calling import checked_problem, job_for, partial_result, settings_in, verb
from gdlab.verbs.run import Run


@verb
def minimize(
    problem: Problem,
    optimizer: AnyOptimizer | None = None,
    *,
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
) -> Run:
    """Descend from the problem's start.

    Args:
        problem: The loss and its start.
        optimizer: One of gdlab's, or a ready-made one of Optax's. By default gdlab picks one.
        maximize: Go uphill, as `Problem(maximize=True)` does.
        {settings}

    Returns:
        A `Run`: where it ended (`x`, `loss`), how (`status`, `steps`), and its `history`.

    >>> minimize(problems.parabola(), SGD(lr=0.5)).x
    """
    job = job_for(checked_problem(problem, maximize), optimizer, settings_in(locals()))
    if job.axes:
        raise InputError(f"{next(iter(job.axes))} is a list of values. For many runs, use sweep.")
    with partial_result(Run):
        return Run(execute.run(job), has_default_optimizer=optimizer is None)
