"""Replay a run that stopped being finite, to see when, where and what went first."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from gdlab import execute
from gdlab.core.layout import Layout
from gdlab.core.objective import cast, precision, trace_loss
from gdlab.core.problem import Rows
from gdlab.diagnosis.case import Case
from gdlab.diagnosis.changes import apply, listed
from gdlab.diagnosis.operations import first_not_finite
from gdlab.optimizers.base import Context

MOST_NUMBERS_INSPECTED = 2e8  # Every intermediate value is held in memory at once.


@dataclass(frozen=True)
class Breakdown:
    step: int  # How many updates had been made.
    first: str  # "loss", "gradient", "optimizer state" or "parameters"
    leaves: list[str]  # The first is where it began.
    operation: str = ""
    last_loss: float = np.nan  # On the last batch where it was finite: on all rows it may not be.

    def in_words(self, layout: Layout) -> str:
        text = f"The {self.first} stopped being finite first, at step {self.step:,}"
        text += f", in {self.operation}" if self.operation else ""
        if self.leaves and layout.size > 1 and (len(layout.paths) > 1 or self.first != "loss"):
            kind = "leaf" if len(layout.paths) > 1 else "parameter"
            text += f"; the first {kind} is {self.leaves[0]}"
            text += f", then {listed(self.leaves[1:], most=3)}" if self.leaves[1:] else ""
        return text + "."


def locate(case: Case) -> Breakdown | None:
    """None if the run is finite to its end."""
    with precision(case.job.dtype), np.errstate(all="ignore"):
        if not (breakdown := _locate(case)):
            return None
        last_loss, _ = _evaluate(case, case.x, case.run.steps)
    return dataclasses.replace(breakdown, last_loss=float(last_loss))


def _locate(case: Case) -> Breakdown | None:
    outcome, step = case.run.outcome, case.run.steps
    if outcome.state is not None and _broken_state(case, outcome.state) is not None:
        return _state_breakdown(case)
    if case.run.status != execute.Status.DIVERGED:
        return None
    loss, gradient = _evaluate(case, case.x, step)
    if not np.isfinite(loss) or not np.isfinite(gradient).all():
        return _inside_loss(case, case.x, step, loss, gradient)
    state = _replay(case, step).state if outcome.state is None else outcome.state
    if _broken_state(case, state) is not None:
        return _state_breakdown(case)
    x, state = _advance(case, loss, gradient, state, step)
    if (broken := _broken_state(case, state)) is not None:
        return Breakdown(step + 1, "optimizer state", _leaves(case, broken))
    if not np.isfinite(x).all():
        return Breakdown(step + 1, "parameters", _leaves(case, x))
    loss, gradient = _evaluate(case, x, step + 1)
    return None if np.isfinite(loss) else _inside_loss(case, x, step + 1, loss, gradient)


def _inputs(case: Case, step: int) -> tuple[Rows, Any]:
    """The rows and the key that this step used."""
    batch, rows = case.job.batch(min(step, case.job.budget - 1)), case.problem.data
    rows = rows if batch is None else jax.tree.map(lambda array: array[batch], rows)
    return cast(rows, case.job.dtype), case.job.key(step)


def _step_loss(case: Case, step: int) -> jax.tree_util.Partial:
    """The loss that this step saw, as a function of x."""
    if not case.job.is_noisy:
        return jax.tree_util.Partial(_call, case.objective, ())
    rows, key = _inputs(case, step)
    size = len(jax.tree.leaves(rows)[0]) if rows else 0
    traced = trace_loss(case.problem, rows, case.job.dtype, size, noisy=key is not None)
    return jax.tree_util.Partial(_call, traced, (rows, key))


def _call(loss: Any, arguments: Any, x: jax.Array) -> jax.Array:
    return loss(x, *arguments)


@jax.jit
def _value_and_grad(loss: Any, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jax.value_and_grad(loss)(x)


def _evaluate(case: Case, x: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
    return jax.device_get(_value_and_grad(_step_loss(case, step), x))


def _as_tree(case: Case) -> Any:
    return lambda vector: case.problem.layout.unflatten(vector, fixed=False)


def _advance(case: Case, loss: Any, gradient: Any, state: Any, step: int) -> tuple[np.ndarray, Any]:
    def advance(x: Any, loss: Any, gradient: Any, state: Any, step: Any, function: Any) -> Any:
        context = Context(loss, function, _as_tree(case))
        return case.optimizer.advance(x, gradient, state, step, context)

    arguments = case.x, loss, gradient, state, step, _step_loss(case, step)
    return jax.device_get(jax.jit(advance)(*arguments))


def _replay(case: Case, steps: int, after: execute.Outcome | None = None) -> execute.Outcome:
    job = apply(case.job, {"steps": steps})
    job = dataclasses.replace(job, settings=job.settings.replace(early_stop=False))
    return case.trials.execute(job, after)


def _broken_state(case: Case, state: Any) -> np.ndarray | None:
    """A vector like x, not finite where the state is not; None if all of it is finite.

    Only what is kept for each parameter counts, since a line search holds infinities by design.
    """
    layout = case.problem.layout
    like_x: Any = jax.tree.structure(_as_tree(case)(case.x))

    def is_like_x(node: Any) -> bool:
        shapes = [np.shape(leaf) for leaf in jax.tree.leaves(node)]
        is_tree = shapes == layout.shapes and like_x == jax.tree.structure(node)
        return (is_tree and shapes != [()]) or getattr(node, "shape", None) == (layout.size,)

    for node in filter(is_like_x, jax.tree.leaves(state, is_leaf=is_like_x)):
        vector = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(node)])
        if not np.isfinite(vector).all():
            return vector
    return None


def _state_breakdown(case: Case) -> Breakdown:
    """A run can go on with an infinite state, so bisect. That costs as much as one replay."""
    sound, low, high, state = None, 0, case.run.steps, None
    while state is None or high - low > 1:
        middle = (low + high + 1) // 2
        outcome = _replay(case, middle - low, sound)
        if middle == high or _broken_state(case, outcome.state) is not None:
            high, state = middle, outcome.state
        else:
            sound, low = outcome, middle
    return Breakdown(high, "optimizer state", _leaves(case, _broken_state(case, state)))


def _leaves(case: Case, vector: np.ndarray | None, first: Any = ()) -> list[str]:
    """The leaves in which the vector is not finite, with those in `first` ahead of the rest."""
    layout = case.problem.layout
    if vector is None:
        return []
    if len(layout.paths) == 1:
        return [case.problem.label(int(i)) for i in np.flatnonzero(~np.isfinite(vector))[:100]]
    broken = [i for i, leaf in enumerate(layout.split(vector)) if not np.isfinite(leaf).all()]
    return [layout.paths[i] for i in dict.fromkeys([*first, *broken]) if i in broken]


def _inside_loss(case: Case, x: np.ndarray, step: int, loss: Any, gradient: Any) -> Breakdown:
    loops = bool(case.objective.loss.graph.primitives & {"scan", "while"})
    paths, operation = case.problem.layout.paths, None
    is_telling = len(paths) > 1 or not case.has_exploded
    if is_telling and case.trials.step_work < MOST_NUMBERS_INSPECTED:
        operation = first_not_finite(case.problem, x, *_inputs(case, step), loops)
    name, feeding = (operation.name, operation.leaves) if operation else ("", [])
    if np.isfinite(loss):
        return Breakdown(step, "gradient", _leaves(case, gradient, feeding), name)
    nearest = [paths[i] for i in feeding[:1]] if len(paths) > 1 else paths
    return Breakdown(step, "loss", nearest or _leaves(case, gradient)[:1], name)
