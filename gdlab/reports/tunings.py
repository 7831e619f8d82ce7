"""Figures of a search: every setting that it tried, then those of the best run."""

import functools

import numpy as np
from matplotlib.axes import Axes

from gdlab.reports import runs
from gdlab.reports.sweeps import axis_name
from gdlab.verbs import naming
from gdlab.verbs.tune import Tuning
from gdlab.views import curves, settings
from gdlab.views.curves import Curve
from gdlab.views.files import Draw
from gdlab.views.settings import Response

FARTHEST_FAILURE = 5
SCHEDULE_POINTS = 400


def figures(tuning: Tuning) -> dict[str, Draw]:
    return of_settings(tuning) | runs.figures(tuning.least_bad)


def of_settings(tuning: Tuning) -> dict[str, Draw]:
    """These use documented attributes alone, so a saved tuning has them too."""
    own = {"schedule": _schedule} if getattr(tuning, "schedules", None) is not None else {}
    own |= {"rates": _rates} if _tuned(tuning) else {}
    return {kind: functools.partial(draw, tuning) for kind, draw in own.items()}


def _schedule(tuning: Tuning, ax: Axes, label: str | None) -> Axes:
    """The rate at each step, beside the best constant one."""
    run, tried = tuning.least_bad, tuning.schedules
    assert tried is not None and run.optimizer.lr_scale is not None
    steps = np.unique(np.linspace(0, max(run.steps - 1, 1), SCHEDULE_POINTS).round())
    rates = tried.lr[0] * np.asarray(run.optimizer.lr_scale(steps), float)
    lines = [Curve(steps, rates, label or tried.schedule[0], repr(run.optimizer))]
    for rate in tried.lr[1:][tried.schedule == "constant"]:
        lines.append(Curve(steps[[0, -1]], np.full(2, rate), "the best constant rate", dashed=True))
    is_log = bool(rates.max() > 5 * np.median(rates) and rates.min() > 0)
    title = f"{tuning.problem.name}: the tuned schedule"
    rate = "factor on the updates" if "lr_factor" in tuning.table else "learning rate"
    return curves.by_step(ax, lines, title, rate, log=is_log)


def _tuned(tuning: Tuning) -> list[str]:
    return [name for name in tuning.table if name in tuning.least_bad.optimizer.hyperparameters]


def _rates(tuning: Tuning, ax: Axes, label: str | None) -> Axes:
    """A line through the best setting, and points for the settings that differ in more ways."""
    table, (name, *others) = tuning.table[tuning.table.status != "dropped"], _tuned(tuning)
    status, optimizer = table["status"].to_numpy(str), tuning.least_bad.optimizer
    by_steps = tuning.best is not None and status[0] in ("converged", "reached")
    by_steps &= tuning.measure != "validation_loss"
    if by_steps:
        values = np.where(status == status[0], table["steps"], np.nan)
        ylabel = "steps to converge" if status[0] == "converged" else "steps to the goal"
    else:
        is_held_out = tuning.measure == "validation_loss"
        values = np.where(status == "diverged", np.nan, table["score" if is_held_out else "loss"])
        ylabel = "validation loss" if is_held_out else "final loss"
    x = table[name].to_numpy(float)
    # The search scouts far beyond the edge, where there is nothing to see.
    is_shown = x <= FARTHEST_FAILURE * np.max(x[status != "diverged"], initial=x[0])
    on_line = (table[others] == table[others].iloc[0]).all(axis=1).to_numpy()
    fixed = [f"{other} {table[other].iloc[0]:.4g}" for other in others]

    def response(rows: np.ndarray, legend: str, faint: bool = False) -> Response:
        return Response(x[rows], values[rows], status[rows], legend, repr(optimizer), faint=faint)

    job = getattr(tuning.least_bad, "job", None)  # A saved one has none.
    rule = naming.rule(job) if job else optimizer.name
    responses = [response(is_shown & on_line, label or ", ".join([rule, *fixed]))]
    if (rest := is_shown & ~on_line).any():
        responses.append(response(rest, f"other {' and '.join(others)}", faint=True))
    if tuning.lr_range:
        settings.shade(ax, *tuning.lr_range, "nearly as good")
    marks = {"diverges from": tuning.diverges_at or np.nan}
    marks["best"] = np.nan if tuning.best is None else x[0]
    title = f"{tuning.problem.name}: the settings tried"
    return settings.against(ax, responses, title, axis_name(name), ylabel, marks, by_steps)
