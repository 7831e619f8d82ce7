"""`check`: the faults that show without training."""

from typing import Any

from numpy.typing import DTypeLike

from gdlab.core.streams import BatchFunction
from gdlab.diagnosis import Inquiry, Subject
from gdlab.errors import InputError
from gdlab.execute import Job, Settings
from gdlab.optimizers import SGD
from gdlab.problems import Problem
from gdlab.summary import Summary
from gdlab.verbs.calling import checked_problem, verb
from gdlab.verbs.calls import call
from gdlab.verbs.result import Result
from gdlab.verbs.run import Run

MOST_ROWS_AT_ONCE, USUAL_BATCH_SIZE = 1024, 64


class Check(Result):
    """`findings` holds every fault, the weightiest first; `checked`, what was found in order."""

    fields = ("passed", "cause", "message", "findings", "checked")

    def __init__(self, inquiry: Inquiry, code: str) -> None:
        self.problem, self.findings = inquiry.subject.problem, inquiry.faults
        self.cause, self.message = inquiry.first.cause, inquiry.message
        self.checked, self.passed = inquiry.checked, not inquiry.faults
        self._summary, self._code = inquiry.summary(), code

    def summary(self) -> Summary:
        return self._summary

    def call(self) -> str:
        return self._code


@verb
def check(
    problem: Problem,
    *,
    at: Any = None,
    batch_size: int | None = None,
    seed: int = 0,
    dtype: DTypeLike | None = None,
) -> Check:
    """Look for faults in the data, the loss and the model, without training.

    Args:
        problem: The loss and its start.
        at: Parameters to look at in place of the start, such as a checkpoint's; or a `Run`.
        batch_size: The rows in a step of your training. By default all, or 64 of many.
        seed: Fixes the batches, the loss's keys and a random start.
        dtype: "float32" or "float64" for every leaf. By default each keeps its own type.

    Returns:
        A `Check`: whether it `passed`, and `findings` with a `cause`, `message` and `where`.

    >>> check(problems.sales()).passed
    """
    problem = checked_problem(problem)
    settings = Settings(batch_size=batch_size, seed=seed, dtype=dtype)
    if isinstance(settings.batch_size, list):
        raise InputError("check takes one batch_size, not a list.")
    code = call("check", problem, at=None if at is None else object(), **settings.given())
    if at is not None:
        state = at.outcome.problem_at_end.state_arrays if isinstance(at, Run) else None
        problem = problem.starting_at(at.x if isinstance(at, Run) else at)
        problem = problem.changed(state_arrays=state) if state else problem
    inquiry = Inquiry(_subject(problem.frozen(settings.dtype), settings))
    return Check(inquiry, code)


def _subject(problem: Problem, settings: Settings) -> Subject:
    has_own_batches = settings.batch_size or isinstance(problem.stream, BatchFunction)
    if problem.rows > MOST_ROWS_AT_ONCE and not has_own_batches:
        try:
            return Subject(Job(problem, SGD(0.0), settings.replace(batch_size=USUAL_BATCH_SIZE)))
        except InputError:  # The loss may need all its rows.
            pass
    return Subject(Job(problem, SGD(0.0), settings))
