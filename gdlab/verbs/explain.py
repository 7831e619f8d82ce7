"""What the curvature says about the learning rate, before any step is taken."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from gdlab import curvature
from gdlab.core import nnx
from gdlab.core.arrays import count_rows
from gdlab.core.objective import Objective
from gdlab.curvature.spectra import spectrum_of_parts
from gdlab.errors import InputError
from gdlab.execute import Job, Settings
from gdlab.optimizers import SGD
from gdlab.problems import Problem
from gdlab.summary import Summary, count, number
from gdlab.verbs import naming
from gdlab.verbs.calling import checked_problem, verb
from gdlab.verbs.calls import call
from gdlab.verbs.result import Result
from gdlab.verbs.sampling import CHEAP_WORK, parts_of

ACCURACY = 1e-6  # The table's steps shrink the distance to the minimum by this factor.
MOST_EIGENVALUES_SHOWN = 6


@dataclass(frozen=True)
class Adaptive:
    """The edge of a run's own adaptive rule, at its last state."""

    method: str
    beta: float
    sharpness: float  # The top eigenvalue of the preconditioned Hessian.
    max_lr: float


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Result):
    """The Hessian at one point, and the rates that follow from it."""

    fields = (
        "eigenvalues", "condition_number", "max_lr", "best_lr", "adaptive_max_lr", "exact",
        "complete", "beta", "table", "columns", "sampled_rows",
    )  # fmt: skip

    problem: Problem
    at: np.ndarray
    beta: float
    spectrum: curvature.Spectrum
    exact: bool  # The loss is a quadratic, so the figures hold everywhere.
    place: str = "the start"
    adaptive: Adaptive | None = None
    blame: curvature.Blame | None = None
    sampled_rows: int | None = None  # How many the curvature is measured on, if not on all.

    @property
    def eigenvalues(self) -> np.ndarray:
        """Ascending: all of them if `complete`, else the lowest and the highest."""
        return self.spectrum.values

    @property
    def complete(self) -> bool:
        return self.spectrum.complete

    @property
    def condition_number(self) -> float:
        return self.spectrum.condition_number

    @property
    def max_lr(self) -> float:
        """Plain descent diverges above this rate."""
        return float(curvature.edge("descent", self.spectrum.top))

    @property
    def best_lr(self) -> float:
        """Plain descent is fastest at this rate."""
        return curvature.fastest("descent", self.spectrum.bottom, self.spectrum.top)[0]

    @property
    def adaptive_max_lr(self) -> float | None:
        """The edge for the Adam, RMSProp or Adagrad of the run given as `at`."""
        return self.adaptive.max_lr if self.adaptive else None

    @property
    def columns(self) -> list[str]:
        """What is wrong with the table's columns, a sentence for each kind of trouble."""
        return self.blame.sentences() if self.blame else []

    @property
    def table(self) -> pd.DataFrame:
        """A row a method: its edge at `beta`, its fastest setting, and the steps at that."""
        bottom, top = self.spectrum.bottom, self.spectrum.top
        rows = []
        for method in curvature.METHODS:
            beta = 0.0 if method == "descent" else self.beta
            fastest = curvature.fastest(method, bottom, top)
            steps = np.nan
            if bottom > 0 and self.spectrum.lowest >= 0:
                steps = curvature.steps_needed(method, bottom, top, *fastest, ACCURACY)
            rows.append((method, beta, curvature.edge(method, top, beta), *fastest, steps))
        if own := self.adaptive:
            rows.append((own.method, own.beta, own.max_lr, np.nan, np.nan, np.nan))
        columns = ["method", "beta", "max_lr", "best_lr", "best_beta", "steps"]
        return pd.DataFrame(rows, columns=columns)

    def call(self) -> str:
        at = {"the start": None, "the given point": self.at}.get(self.place, Ellipsis)
        return call("explain", self.problem, at=at, beta=None if self.beta == 0.9 else self.beta)

    def summary(self) -> Summary:
        values = self.eigenvalues
        listed = ", ".join(map(number, values))
        if not self.complete or len(values) > MOST_EIGENVALUES_SHOWN:
            listed = f"from {number(values[0])} to {number(values[-1])}"
        facts = {"problem": self.problem.name, "parameters": f"{len(self.at):,}"}
        facts["eigenvalues"] = listed
        if self.spectrum.bottom > 0 and self.spectrum.lowest >= 0:
            at_least = "" if self.complete else "at least "
            facts["condition number"] = at_least + number(self.condition_number)
        if self.adaptive:
            facts["preconditioned sharpness"] = number(self.adaptive.sharpness)
        facts["precision"] = self.at.dtype.name
        caption = "Each method's edge, its fastest setting, and its steps to gain six digits"
        return Summary(self._headline(), facts, {caption: self.table}, self._notes())

    def _headline(self) -> str:
        where = "" if self.exact else f"Near {self.place}, "
        if own := self.adaptive:
            return f"Near {self.place}, its {own.method} is stable below lr {number(own.max_lr)}."
        if self.spectrum.bottom > 0:
            said = f"{where}plain descent is stable below lr {number(self.max_lr)}"
            has_best = self.spectrum.lowest >= 0 and self.complete
            said += f", and fastest at {number(self.best_lr)}." if has_best else "."
        else:
            said = f"{where}the loss curves upwards in no direction, so no rate is too high."
        return said[0].upper() + said[1:]

    def _notes(self) -> list[str]:
        spectrum = self.spectrum
        if self.exact and self.sampled_rows:
            notes = ["The loss is a quadratic, so its curvature is the same everywhere."]
        elif self.exact:
            notes = ["The loss is a quadratic, so its curvature is exact, and the same everywhere."]
        else:
            notes = [f"These figures are local: the curvature changes away from {self.place}."]
        if self.adaptive:
            notes.append(
                f"The edge of {self.adaptive.method} comes from the Hessian divided by the run's "
                "own scales for the gradient. It is local: it moves as they adapt."
            )
        if self.sampled_rows:
            notes.append(
                f"The curvature is measured on a fixed sample of {self.sampled_rows:,} rows."
            )
        if not self.complete:
            notes.append("The extreme eigenvalues are estimated from Hessian-vector products.")
        if spectrum.lowest < 0:
            so = "it has no minimum" if self.exact else "steps cannot be predicted from here"
            notes.append(f"The loss curves downwards in some direction, so {so}.")
        if spectrum.flat and spectrum.bottom > 0:
            flat = count(spectrum.flat, "flat direction")
            notes.append(f"The condition number and the steps leave out {flat}.")
        notes += naming.start_notes(self.problem) * (self.place == "the start")
        return notes + self.columns + [naming.NEGATED] * self.problem.maximize


@verb
def explain(
    problem: Problem, at: Any = None, beta: float = 0.9, *, maximize: bool = False
) -> Explanation:
    """The Hessian's eigenvalues, and the stable and the fastest rates that follow from them.

    Args:
        problem: The loss and its start.
        at: The point: parameters, or a `Run` or `Fit` for where it ended. By default, the start.
        beta: The momentum at which the edges of momentum and Nesterov are given.
        maximize: Go uphill, as `Problem(maximize=True)` does.

    Returns:
        An `Explanation`, with `eigenvalues`, `max_lr`, `best_lr` and a `table` by method.

    >>> explain(problems.revenue()).max_lr
    """
    problem = checked_problem(problem, maximize)
    if not (isinstance(beta, Real) and 0 <= float(beta) < 1):
        raise InputError(f"beta must be one number, at least 0 and below 1; got {beta!r:.60}.")
    run = _as_run(at)
    if run is None and nnx.holds_modules(at):  # It brings its own state.
        problem = problem.starting_at(at)
    job = _job(problem, run)
    problem = job.problem
    x, place = _point(problem, at, run)
    parts = parts_of(job, x)
    job.seal()
    spectrum = _spectrum(parts, x)
    if np.isnan(spectrum.top):
        raise InputError(
            f"The loss has no finite second derivatives at {place}, in {x.dtype}. "
            "Explain it at another point."
        )
    exact = problem.quadratic or curvature.is_quadratic(parts[0])
    adaptive = None if run is None else _adaptive(run, parts, x)
    blame = curvature.blame(problem)
    rows = sum(count_rows(part.rows) for part in parts)
    sampled = rows if (rows < problem.rows or problem.stream) and not problem.quadratic else None
    return Explanation(problem, x, float(beta), spectrum, exact, place, adaptive, blame, sampled)


def _job(problem: Problem, run: Any) -> Job:
    """At a run's end, the model has the state that it had there, and its rows go in its batches."""
    if run is not None and problem is run.problem:
        return run.outcome.job_at_end
    settings = Settings(steps=problem.layout.size, dtype=run and run.settings.dtype)
    if run is not None and run.job.has_batches and problem.rows == run.problem.rows:
        settings = settings.replace(batch_size=run.job.batch_sizes[0])
    problem = problem.frozen(settings.dtype)
    state = [] if run is None else run.outcome.problem_at_end.state_arrays
    if state and [a.shape for a in state] == [a.shape for a in problem.state_arrays]:
        problem = problem.changed(state_arrays=state)
    return Job(problem, SGD(1.0), settings)


def _spectrum(
    parts: list[Objective], x: np.ndarray, preconditioner: np.ndarray | None = None
) -> curvature.Spectrum:
    if len(parts) > 1 or parts[0].work > CHEAP_WORK:
        return spectrum_of_parts(parts, x, preconditioner)
    return curvature.spectrum(parts[0], x, preconditioner)


def _as_run(at: Any) -> Any:
    """The run in `at`, which may be a fit. None for parameters."""
    if not isinstance(at, Result):
        return None
    run = at if hasattr(at, "walkthrough") else getattr(at, "run", None)
    if run is None:
        raise InputError(f"`at` takes parameters or one run, not a {type(at).__name__}.")
    return run


def _point(problem: Problem, at: Any, run: Any) -> tuple[np.ndarray, str]:
    dtype = problem.layout.dtype
    if run is not None:
        x, place = problem.layout.flatten(run.x), "the run's last point"
    elif at is not None:
        x, place = problem.layout.flatten(at), "the given point"
    else:
        x, place = problem.flat_starts([0])[0], "the start"
    with np.errstate(over="ignore"):
        x = np.array(x, dtype)
    if not np.isfinite(x).all():
        raise InputError(
            f"{place.capitalize()} must be finite in {dtype}, without NaN or infinity."
        )
    return x, place


def _adaptive(run: Any, parts: list[Objective], x: np.ndarray) -> Adaptive | None:
    rule = curvature.preconditioner(run.optimizer, run.outcome.state, run.steps)
    if rule is None or len(rule.diagonal) != len(x):
        return None
    top = _spectrum(parts, x, rule.diagonal).top
    if np.isnan(top):
        return None
    return Adaptive(rule.method, rule.inertia, top, rule.edge(top))
