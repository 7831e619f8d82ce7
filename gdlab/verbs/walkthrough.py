"""A run's first steps, laid out as in a textbook."""

import itertools

import numpy as np
import pandas as pd

from gdlab import curvature
from gdlab.core.arrays import precision
from gdlab.execute import Job
from gdlab.execute.single import Step, state_vectors, take_step
from gdlab.optimizers import Backtracking, LevenbergMarquardt, Newton
from gdlab.verbs import naming

MOST_PARAMETERS_LISTED = 8
MOST_PARAMETERS_FOR_HESSIAN = 3


def table(job: Job, steps: int) -> pd.DataFrame:
    """A row a step: x, the loss and gradient there, the state that they give, and the update.

    With many parameters, it shows the length of each vector. A line search has a row for each
    trial, of which the last is the step.
    """
    x, state, model_state, rows = job.x0, None, None, []
    for step in range(steps + 1):
        taken = take_step(job, x, state, step, model_state)
        row: dict[str, object] = {"step": step, **_columns(job, "", x), "loss": taken.loss}
        row |= _columns(job, "gradient", taken.gradient)
        if step == steps:
            rows.append(row)
            break
        *rejected, last = _workings(job, x, taken, step)
        rows += [row | trial for trial in rejected]
        rows.append(row | last | _columns(job, "update", taken.x - x))
        x, state, model_state = taken.x, taken.state, taken.model_state
    table = pd.DataFrame(rows)
    updates = [name for name in table if name in _columns(job, "update", x)]
    slopes = [*_columns(job, "gradient", x)] * (len(x) <= MOST_PARAMETERS_LISTED)
    slopes += [name for name in table if name.startswith("hessian")]
    table = naming.own_values(job.problem, table, *slopes, "trial loss", "loss needed")
    return table[[*table.columns.drop(updates), *updates]]


def _workings(job: Job, x: np.ndarray, taken: Step, step: int) -> list[dict[str, object]]:
    """What the rule worked out on the way to its update."""
    rule, shown = job.optimizer, dict[str, object]()
    if isinstance(rule, Backtracking):
        return _trials(job, rule, x, taken, step)
    if isinstance(rule, LevenbergMarquardt):
        return [
            {"trials": int(taken.state["trials"]), "next damping": float(taken.state["damping"])}
        ]
    if rule.has_schedule and rule.has_rate:
        with precision(job.dtype):
            shown["step's rate"] = float(rule.at_step(step).hyperparameters[rule.rate_name])
    if job.problem.bounds:
        is_on = (taken.x == job.problem.bounds[0]) | (taken.x == job.problem.bounds[1])
        shown["ends on a bound"] = "yes" if is_on.any() else "no"
    if isinstance(rule, Newton) and len(x) <= MOST_PARAMETERS_FOR_HESSIAN and not job.is_noisy:
        hessian, label = curvature.hessian(job.objective, x), job.problem.label
        for i, j in itertools.combinations_with_replacement(range(len(x)), 2):
            shown[f"hessian {label(i)},{label(j)}" if len(x) > 1 else "hessian"] = hessian[i, j]
    for name, vector in state_vectors(taken.state, job.problem.layout).items():
        shown |= _columns(job, name, vector)
    return [shown]


def _trials(
    job: Job, rule: Backtracking, x: np.ndarray, taken: Step, step: int
) -> list[dict[str, object]]:
    with precision(job.dtype):
        first, gradient = float(rule.at_step(step).lr), np.asarray(rule.clipped(taken.gradient))
    count, trials = int(taken.state["trials"]), list[dict[str, object]]()
    for rate in first * float(rule.shrink) ** np.arange(count):
        point = np.clip(x - rate * gradient, *job.problem.bounds or (-np.inf, np.inf)).astype(
            x.dtype
        )
        loss = take_step(job, point, None, step).loss
        refusal = "undefined" if np.isnan(loss) else "too far"
        trials.append({
            "trial rate": rate,
            "trial loss": loss,
            "loss needed": taken.loss + float(rule.armijo * gradient @ (point - x)),
            "trial": "accepted" if len(trials) == count - 1 else refusal,
        })  # fmt: skip
    return trials


def _columns(job: Job, kind: str, vector: np.ndarray) -> dict[str, float]:
    if len(vector) > MOST_PARAMETERS_LISTED:
        with np.errstate(over="ignore"):
            return {f"|{kind or 'x'}|": float(np.linalg.norm(vector))}
    if len(vector) == 1:
        return {kind or _free_name(job.problem.label(0), job): float(vector[0])}
    labels = (job.problem.label(i) for i in range(len(vector)))
    return {
        f"{kind} {label}" if kind else _free_name(label, job): float(value)
        for label, value in zip(labels, vector, strict=True)
    }


def _free_name(label: str, job: Job) -> str:
    """A parameter may be called `m` or `loss`, as another column is."""
    taken = {"step", "loss", "trial", "trials"}
    if job.problem.layout.size == 1:
        taken |= {"gradient", "update", "velocity", "sum", "hessian", "m", "v"}
    return f"parameter {label}" if label in taken else label
