"""Figures of a comparison: the race, with bands over seeds, and each optimizer's path."""

import functools

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gdlab.execute import Status
from gdlab.reports import runs
from gdlab.verbs import naming
from gdlab.verbs.compare import Comparison
from gdlab.verbs.compare.curves import are_of_batches
from gdlab.verbs.sweep import Sweep
from gdlab.views import curves, style
from gdlab.views.curves import Curve
from gdlab.views.files import Draw


def figures(comparison: Comparison) -> dict[str, Draw]:
    def first_runs(label: str | None) -> runs.Labelled:
        return [
            (naming.label(name, sweep.job), sweep[0]) for name, sweep in comparison.sweeps.items()
        ]

    has_more = any(len(sweep) > 1 for sweep in comparison.sweeps.values())
    note = ": the first run of each" if has_more else ""
    by_step = runs.together(first_runs, comparison.problem, note)
    return {"race": functools.partial(_race, comparison)} | by_step


def _race(comparison: Comparison, ax: Axes, label: str | None) -> Axes:
    sweeps, title = comparison.sweeps, label or comparison.problem.name
    if (most := max(map(len, sweeps.values()))) > 1:
        style.note(ax, "runs", f"median and range of {most:,} runs")
    if any(are_of_batches(sweep.outcome) for sweep in sweeps.values()):
        style.note(ax, "noise", curves.SMOOTHED)
    lines = [
        _typical(name, sweep, comparison.curves[comparison.curves["optimizer"] == name])
        for name, sweep in sweeps.items()
    ]
    return curves.by_step(ax, lines, title, runs.loss_label([s.job for s in sweeps.values()]))


def spread(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The steps, and the least, median and greatest loss. An ended run stays at its last."""
    table = rows.pivot(index="step", columns="run", values="loss")
    losses = table.interpolate("index", limit_area="inside").ffill().fillna(np.inf).to_numpy()
    return table.index.to_numpy(), np.quantile(losses, [0, 0.5, 1], axis=1, method="nearest")


def _typical(name: str, sweep: Sweep, rows: pd.DataFrame) -> Curve:
    steps, (low, middle, high) = spread(rows)
    name = naming.label(name, sweep.job)
    diverged = sweep.outcome.codes == Status.DIVERGED.code
    if diverged.any():
        name += ": diverged" if diverged.all() else f": {diverged.sum()} diverged"
    band = (low, high) if len(sweep) > 1 else None
    blew_up = runs.blew_up(sweep.outcome).mean() > 0.5
    return Curve(
        steps,
        middle,
        name,
        repr(sweep.optimizer),
        bool(blew_up),
        band,
        noisy=sweep.job.is_noisy and not are_of_batches(sweep.outcome),
    )
