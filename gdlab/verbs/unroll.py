"""`unroll`: a run as a pure JAX function."""

from typing import Any

from numpy.typing import ArrayLike

from gdlab.core.unroll import Unrolled, scan
from gdlab.errors import InputError
from gdlab.optimizers import AnyOptimizer, as_optimizer
from gdlab.optimizers.base import is_axis
from gdlab.problems import Problem
from gdlab.verbs.calling import checked_problem, settings_in, verb


@verb
def unroll(
    problem: Problem,
    optimizer: AnyOptimizer,
    steps: int | None = None,
    *,
    start: Any = None,
    epochs: float | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    batches: ArrayLike | None = None,
) -> Unrolled:
    """Take every step of a run inside JAX, so that `jit`, `vmap` and `grad` work through it.

    It computes in the caller's precision, and gives no verdict. The optimizer's settings, a
    schedule's numbers, the start and the problem's own arrays may be traced.

    Args:
        problem: The loss and its start.
        optimizer: One of gdlab's, or a ready-made one of Optax's.
        steps: The number of updates: 1,000 by default.
        start: Parameters to start from, in place of the problem's.
        epochs, batch_size, seed, batches: As in `minimize`, which takes the same batches.

    Returns:
        `x`, where the run ended, and `losses`: steps + 1 of them, each on its step's batch.
        Also any `metrics`, likewise, and the last `model_state`.

    >>> jax.grad(lambda lr: unroll(problems.parabola(), SGD(lr), steps=5).losses[-1])(0.1)
    """
    settings, rule = settings_in(locals()), as_optimizer(optimizer)
    problem = checked_problem(problem).in_memory("unroll holds them all in memory.")
    if problem.stream:
        raise InputError("unroll runs inside JAX, so its `data` must be arrays, not a function.")
    for name in [*rule.axes, *["batch_size"] * is_axis(batch_size)]:
        raise InputError(f"{name} is a list of values. For many runs, use jax.vmap.")
    start = problem.start(settings.seed) if start is None else start
    order = settings.row_order(problem.rows)
    run = scan(problem, rule, start, settings.budget(problem.rows), order, settings.seed)
    return run._replace(losses=-run.losses) if problem.maximize else run
