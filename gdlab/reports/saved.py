"""Figures of a result from a file: those that its tables give, without the loss."""

import functools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gdlab.execute import Status
from gdlab.reports import races, tunings
from gdlab.reports.sweeps import MOST_LINES, MOST_RUNS, REPEATS, axis_name
from gdlab.saving.results import Saved, SavedComparison, SavedFit, SavedSweep, SavedTuning
from gdlab.summary import cell
from gdlab.verbs.result import Result
from gdlab.views import curves, settings
from gdlab.views.curves import Curve
from gdlab.views.files import Draw
from gdlab.views.settings import Response

BY_STEP = {"loss": ("loss", "loss"), "gradient": ("grad_norm", "gradient length")}


def figures(result: Result) -> dict[str, Draw]:
    if isinstance(result, SavedFit):
        return figures(result.run)
    if isinstance(result, SavedTuning):
        return tunings.of_settings(result) | figures(result.least_bad)  # type: ignore[arg-type]
    if isinstance(result, SavedComparison):
        return {"race": functools.partial(_race, result)}
    ends = _of_ends(result) if isinstance(result, SavedSweep) else {}
    if getattr(result, "history", None) is None:
        return ends
    return ends | {kind: functools.partial(_by_step, result, kind) for kind in BY_STEP}


def _by_step(result: Any, kind: str, ax: Axes, label: str | None) -> Axes:
    runs, (column, ylabel), lines = [result], BY_STEP[kind], []
    if isinstance(result, SavedSweep):
        shown = np.linspace(0, len(result) - 1, min(len(result), MOST_RUNS)).round().astype(int)
        runs = [result[index] for index in shown]
    for run in runs:
        table, rule, diverged = run.history, repr(run.optimizer), run.status == Status.DIVERGED
        name = _setting(result, run.index) if isinstance(result, SavedSweep) else ""
        name = (", ".join(filter(None, [label, name])) or rule) + ": diverged" * diverged
        steps, values = table["step"].to_numpy(), table[column].to_numpy()
        lines.append(Curve(steps, values, name, rule, diverged, noisy=_has_batches(result)))
        if f"validation_{column}" in table:
            steps, values = table[["step", f"validation_{column}"]].dropna().to_numpy().T
            lines.append(Curve(steps, values, "validation", diverged=diverged, dashed=True))
    some = f": {len(runs)} of {len(result):,} runs" if 1 < len(runs) < len(result) else ""
    return curves.by_step(ax, lines, result.problem.name + some, ylabel)


def _race(comparison: SavedComparison, ax: Axes, label: str | None) -> Axes:
    lines, title = [], label or comparison.problem.name
    for name, rows in comparison.curves.groupby("optimizer", sort=False):
        sweep = comparison.sweeps[name]
        diverged = bool((sweep.table["status"] == Status.DIVERGED).mean() > 0.5)
        steps, (low, middle, high) = races.spread(rows)
        band = (low, high) if len(sweep) > 1 else None
        lines.append(
            Curve(
                steps, middle, name + ": diverged" * diverged, repr(sweep.optimizer), diverged, band
            )
        )
    if (most := max(map(len, comparison.sweeps.values()))) > 1:
        title += f": median and range of {most:,} runs"
    return curves.by_step(ax, lines, title, "loss")


def _of_ends(sweep: SavedSweep) -> dict[str, Draw]:
    table = sweep.table
    swept = [name for name, values in sweep.axes.items() if len(values) > 1 and name not in REPEATS]
    numeric = [name for name in swept if table[name].dtype.kind in "fiu"]
    if not numeric:
        return {}
    across = max(numeric, key=lambda name: len(sweep.axes[name]))
    score = "validation_loss" if "validation_loss" in table else "loss"

    def draw(values: pd.Series, ylabel: str, ax: Axes, label: str | None) -> Axes:
        few = [name for name in swept if name != across and len(sweep.axes[name]) <= MOST_LINES][:1]
        is_count = ylabel.startswith("steps")
        rising = is_count or not sweep.problem.maximize
        best = table.assign(value=values).sort_values("value", ascending=rising, kind="stable")
        best = best.drop_duplicates([across, *few])
        responses = []
        for _, rows in best.groupby(few[0]) if few else [(None, best)]:
            rows, own = rows.sort_values(across), _setting(sweep, rows.index[0], few)
            name = ", ".join(filter(None, [label, own])) or sweep.optimizer.name
            columns = (
                rows[across].to_numpy(),
                rows["value"].to_numpy(),
                rows["status"].to_numpy(str),
            )
            responses.append(Response(*columns, name, repr(sweep.optimizer)))
        title = sweep.problem.name + ": the best run at each setting" * (len(best) < len(table))
        return settings.against(ax, responses, title, axis_name(across), ylabel, None, is_count)

    losses = table[score].where(table["status"] != Status.DIVERGED)
    steps = table["steps"].where(table["status"].isin([Status.CONVERGED, Status.REACHED]))
    kinds: dict[str, Draw] = {
        "final_loss": functools.partial(draw, losses, "final " + score.replace("_", " ")),
        "steps": functools.partial(draw, steps, "steps to arrive"),
    }
    return dict(reversed(kinds.items())) if steps.notna().mean() > 0.1 else kinds


def _setting(sweep: SavedSweep, index: int, names: list[str] | None = None) -> str:
    names = list(sweep.axes) if names is None else names
    return ", ".join(f"{name} {cell(sweep.table[name].iloc[index])}" for name in names)


def _has_batches(result: Saved) -> bool:
    keywords = result.descent["keywords"] if isinstance(result, Saved) else result.settings.given()
    return bool(keywords.keys() & {"batch_size", "batches"})
