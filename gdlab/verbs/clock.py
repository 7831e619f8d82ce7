"""A limit in seconds on work that is made of sweeps."""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator
from numbers import Real
from time import perf_counter as now

from gdlab import execute
from gdlab.errors import InputError
from gdlab.execute import Job, Outcome, progress

LEAST_PATIENCE = 0.5  # Seconds that any first answer may take.


class OutOfTimeError(KeyboardInterrupt):
    """It stops a sweep as Ctrl-C does, and so carries the outcome so far."""

    result: Outcome


class Clock:
    """It starts when it is made. Without `seconds`, it never runs out."""

    def __init__(self, seconds: float | None = None) -> None:
        is_number = isinstance(seconds, Real) and not isinstance(seconds, bool)
        if not (seconds is None or (is_number and seconds > 0)):
            raise InputError(f"seconds must be a positive number, not {seconds!r}.")
        self.seconds, self._began = seconds or math.inf, now()

    @property
    def spent(self) -> float:
        return now() - self._began

    @property
    def left(self) -> float:
        return self.seconds - self.spent

    def share(self, fraction: float) -> Clock:
        """A clock for this much of the time that is left."""
        return Clock(max(fraction * self.left, 1e-9))

    def check(self) -> None:
        if self.left <= 0:
            raise OutOfTimeError

    def run(self, job: Job, history: bool = False) -> Outcome:
        """The job's outcome, or an `OutOfTimeError`."""
        self.check()
        with _stopped_after(self.left, counts_compiling=True):
            return execute.run(job, history=history)

    def run_what_fits(self, run_for: Callable[[int], Outcome], steps: int) -> Outcome:
        """For a first answer, which there must be: it gets fewer steps if time is lacking."""
        try:
            with _stopped_after(max(self.left / 2, LEAST_PATIENCE), counts_compiling=False):
                return run_for(steps)
        except OutOfTimeError as late:
            steps = max(1, int(late.result.steps.mean() / 2))
        return run_for(steps)


@contextlib.contextmanager
def _stopped_after(seconds: float, counts_compiling: bool) -> Iterator[None]:
    outside = contextvars.copy_context()
    began = now() if counts_compiling else None

    def watch(fraction: float, label: str) -> None:
        nonlocal began
        outside.run(progress.report, fraction, label)
        if began is None and fraction > 0:
            began = now()
        if began is not None and fraction < 1 and now() - began > seconds:
            raise OutOfTimeError

    with progress.watch(watch) if seconds < math.inf else contextlib.nullcontext():
        yield
