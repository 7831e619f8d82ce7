"""Replay a run that stopped being finite, to see when, where and what went first."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdlab import execute
from gdlab.core.layout import Layout
from gdlab.diagnosis.case import Case
from gdlab.diagnosis.changes import listed
from gdlab.diagnosis.operations import first_not_finite
from gdlab.execute.single import Step, state_vectors, take_step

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
    outcome, step = case.run.outcome, case.run.steps
    has_diverged = case.run.status == execute.Status.DIVERGED
    state = _replay(case, step).state if outcome.state is None and has_diverged else outcome.state
    is_state_broken = _broken_state(case, state) is not None
    if not (has_diverged or is_state_broken):
        return None
    taken = take_step(case.job, case.x, state, step)
    with np.errstate(all="ignore"):
        found = _state_breakdown(case) if is_state_broken else _first_failure(case, step, taken)
    return found and dataclasses.replace(found, last_loss=taken.loss)


def _first_failure(case: Case, step: int, taken: Step) -> Breakdown | None:
    """In the step from the run's last point, or in the loss after it."""
    if not (np.isfinite(taken.loss) and np.isfinite(taken.gradient).all()):
        return _inside_loss(case, case.x, step, taken)
    if (broken := _broken_state(case, taken.state)) is not None:
        return Breakdown(step + 1, "optimizer state", _leaves(case, broken))
    if not np.isfinite(taken.x).all():
        return Breakdown(step + 1, "parameters", _leaves(case, taken.x))
    following = take_step(case.job, taken.x, taken.state, step + 1)
    return None if np.isfinite(following.loss) else _inside_loss(case, taken.x, step + 1, following)


def _replay(case: Case, steps: int, after: execute.Outcome | None = None) -> execute.Outcome:
    return case.trials.execute(case.job.with_settings(steps=steps, early_stop=False), after)


def _broken_state(case: Case, state: Any) -> np.ndarray | None:
    """A vector like x, not finite where the state is not; None if all of it is finite.

    Only what is kept for each parameter counts, since a line search holds infinities by design.
    """
    if case.x.size == 1 and "evaluations" in (state if isinstance(state, dict) else ()):
        return None
    vectors = state_vectors(state, case.problem.layout).values()
    return next((vector for vector in vectors if not np.isfinite(vector).all()), None)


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


def _inside_loss(case: Case, x: np.ndarray, step: int, taken: Step) -> Breakdown:
    loss, gradient = taken.loss, taken.gradient
    loops = bool(case.objective.loss.graph.primitives & {"scan", "while"})
    paths, operation = case.problem.layout.paths, None
    is_telling = len(paths) > 1 or not case.has_exploded
    if is_telling and case.trials.step_work < MOST_NUMBERS_INSPECTED:
        operation = first_not_finite(case.job, x, step, loops)
    name, feeding = (operation.name, operation.leaves) if operation else ("", [])
    if np.isfinite(loss):
        return Breakdown(step, "gradient", _leaves(case, gradient, feeding), name)
    nearest = [paths[i] for i in feeding[:1]] if len(paths) > 1 else paths
    return Breakdown(step, "loss", nearest or _leaves(case, gradient)[:1], name)
