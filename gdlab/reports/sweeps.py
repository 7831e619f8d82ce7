"""Figures of a sweep: how its runs ended, against what was swept."""

import functools

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gdlab.execute import Status
from gdlab.reports import runs
from gdlab.reports.basins import basins
from gdlab.reports.theory import Theory
from gdlab.summary import cell, count
from gdlab.verbs import naming
from gdlab.verbs.sweep import Sweep
from gdlab.views import maps, settings
from gdlab.views.files import Draw
from gdlab.views.settings import Response

MOST_RUNS = 8
MOST_LINES = 6
REPEATS = ("start", "seed")
AXIS_NAMES = {
    "lr": "learning rate",
    "beta": "momentum (beta)",
    "batch_size": "batch size",
    "b1": "momentum (b1)",
    "lr_scale": "factor on the rate",
}


def figures(sweep: Sweep) -> dict[str, Draw]:
    grid = Grid(sweep)
    shown = _some_runs(sweep)
    some = f": {len(shown)} of {len(sweep):,} runs" if len(shown) < len(sweep) else ""
    by_step = runs.together(functools.partial(_labelled, sweep, shown), sweep.problem, some)
    ends: dict[str, Draw] = {}
    if len(sweep.axes.get("start", ())) > 1:
        is_line = sweep.problem.layout.size == 1
        ends["basins"] = grid.point_by_start if is_line else functools.partial(basins, sweep)
    if grid.numeric:
        curves: dict[str, Draw] = {"steps": grid.steps, "final_loss": grid.final_loss}
        curves = curves if grid.many_arrived else dict(reversed(curves.items()))
        area: dict[str, Draw] = {"map": grid.map} if grid.has_area else {}
        ends = (area | curves if grid.is_dense else curves | area) | {"point": grid.point} | ends
    if "start" in sweep.axes and sweep.problem.layout.size <= 2:
        by_step = {"path": by_step["path"]} | by_step
    return ends | by_step if some else by_step | ends


def axis_name(name: str) -> str:
    return AXIS_NAMES.get(name, name)


class Grid:
    """A sweep seen along its first setting, or its first two."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.outcome, self.job = sweep, sweep.outcome, sweep.job
        swept = [name for name, values in sweep.axes.items() if len(values) > 1]
        followers = list(sweep.optimizer.axes)[1:] if self.job.paired else []
        self.repeats = [name for name in swept if name in REPEATS]
        self.settings = [name for name in swept if name not in (*REPEATS, *followers)]
        self.numeric = [name for name in self.settings if sweep.axes[name].dtype.kind in "fiu"]
        # A setting with few values makes better lines than it makes an axis.
        self.numeric.sort(key=lambda name: len(sweep.axes[name]) <= MOST_LINES)
        self.has_area = len(self.numeric) > 1
        self.is_dense = self.has_area and len(sweep.axes[self.numeric[1]]) > MOST_LINES
        arrival = Status.REACHED if self.job.settings.has_goal else Status.CONVERGED
        self.arrived = self.outcome.codes == arrival.code
        is_blown = runs.blew_up(self.outcome) & (self.outcome.codes == Status.UNFINISHED.code)
        self.status = np.where(is_blown, "blown", self.outcome.status)
        self.many_arrived = self.arrived.mean() > (0 if self.job.settings.has_goal else 0.1)

    def steps(self, ax: Axes, label: str | None) -> Axes:
        draw = self._area if self.is_dense else self._lines
        return draw(ax, label, *self._steps())

    def final_loss(self, ax: Axes, label: str | None) -> Axes:
        draw = self._area if self.is_dense else self._lines
        return draw(ax, label, *self._own_values())

    def map(self, ax: Axes, label: str | None) -> Axes:
        return self._area(ax, label, *self._steps() if self.many_arrived else self._own_values())

    def point(self, ax: Axes, label: str | None) -> Axes:
        """Where the runs ended: a line for each of the first parameters."""
        problem, name = self.sweep.problem, self.numeric[0]
        if problem.layout.size == 1 and not self.is_dense:
            return self._lines(ax, label, self._coordinate(0), f"{problem.label(0)} reached")
        chosen = self._representatives([name], self._losses()[0])
        x, status = self.job.values(name, chosen), self.status[chosen]
        responses = [
            Response(x, self._coordinate(i)[chosen], status, _joined(label, problem.label(i)))
            for i in range(min(problem.layout.size, MOST_LINES))
        ]
        ylabel = f"point reached within {count(self.job.budget, 'step')}"
        return settings.against(ax, responses, self._title([name]), axis_name(name), ylabel)

    def point_by_start(self, ax: Axes, label: str | None) -> Axes:
        chosen = self._representatives(["start"], self._losses()[0])
        starts, name = (
            self.job.start_table[self.job.start_rows(chosen), 0],
            self.job.problem.label(0),
        )
        ends, status = self._coordinate(0)[chosen], self.status[chosen]
        response = Response(starts, ends, status, label or "", repr(self.job.optimizer), False)
        title = self._title(["start"])
        return settings.against(ax, [response], title, f"{name} at the start", f"{name} reached")

    def _steps(self) -> tuple[np.ndarray, str]:
        what = "steps to the goal" if self.job.settings.has_goal else "steps to converge"
        return np.where(self.arrived, self.outcome.steps, np.nan), what

    def _losses(self) -> tuple[np.ndarray, str]:
        held_out = self.outcome.validation_loss
        values, what = (self.outcome.loss, "") if held_out is None else (held_out, "validation ")
        return self._unless_blown(values), f"{what}loss after {count(self.job.budget, 'step')}"

    def _own_values(self) -> tuple[np.ndarray, str]:
        losses, what = self._losses()
        return self.job.problem.sign * losses, what

    def _coordinate(self, position: int) -> np.ndarray:
        return self._unless_blown(self.outcome.x[:, position])

    def _unless_blown(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isin(self.status, ["diverged", "blown"]), np.nan, values)

    def _lines(self, ax: Axes, label: str | None, values: np.ndarray, what: str) -> Axes:
        name, job = self.numeric[0], self.job
        few = [n for n in self.settings if n != name and len(job.axes[n]) <= MOST_LINES][:1]
        is_count = what.startswith("steps")
        chosen = self._representatives([name, *few], values if is_count else self._losses()[0])
        groups = job.positions(few[0], chosen) if few else np.zeros(len(chosen))
        responses = []
        for group in np.unique(groups):
            rows = chosen[groups == group]
            own = _joined(label, _setting_text(self.sweep, few, rows[0])) or naming.rule(job)
            x, rule = job.values(name, rows), repr(job.optimizer)
            responses.append(Response(x, values[rows], self.status[rows], own, rule))
        theory = Theory.of(self.outcome) if name == "lr" and "beta" not in job.axes else None
        marks = theory.marks(job.optimizer.hyperparameters.get("beta", 0)) if theory else {}
        title = self._title([name, *few])
        return settings.against(ax, responses, title, axis_name(name), what, marks, is_count)

    def _area(self, ax: Axes, label: str | None, values: np.ndarray, what: str) -> Axes:
        names = [name for name in self.settings if name in self.numeric[:2]]
        x, y = (self.job.axes[name] for name in names)
        scores = values if what.startswith("steps") else self._losses()[0]
        chosen, cells = self._representatives(names, scores), np.empty((len(y), len(x)), int)
        cells[self.job.positions(names[1], chosen), self.job.positions(names[0], chosen)] = chosen
        theory = Theory.of(self.outcome) if names == ["lr", "beta"] else None
        predicted = (theory.edge(y), theory.fastest, theory.where) if theory else (None, None, "")
        labels = axis_name(names[0]), axis_name(names[1]), what
        title, status = label or self._title(names), self.status[cells]
        return maps.over_settings(ax, x, y, values[cells], status, labels, title, *predicted)

    def _representatives(self, kept: list[str], scores: np.ndarray) -> np.ndarray:
        """A run for each value of the kept axes: the median of repeats, the best of the rest."""
        everything, swept = np.arange(len(scores)), [*self.settings, *self.repeats]
        if len(kept) == len(swept):
            return everything
        places = pd.DataFrame({name: self.job.positions(name, everything) for name in swept})
        places = places.iloc[np.argsort(scores, kind="stable")]  # Those without a score go last.
        repeats = int(np.prod([len(self.job.axes[n]) for n in self.repeats if n not in kept]))
        order = places.groupby(list({*self.settings, *kept})).cumcount()
        return places[order == repeats // 2].drop_duplicates(kept).index.to_numpy()

    def _title(self, kept: list[str]) -> str:
        parts = [naming.rule(self.job)] if len(kept) > 1 else []
        if repeats := [f"{name}s" for name in self.repeats if name not in kept]:
            parts.append(f"median over {' and '.join(repeats)}")
        if others := [name for name in self.settings if name not in kept]:
            parts.append(f"at the best {' and '.join(others)}")
        return _joined(self.sweep.problem.name, ", ".join(parts), ": ")


def _some_runs(sweep: Sweep) -> list[int]:
    """Runs from all over the sweep, with the best among them."""
    spread = np.linspace(0, len(sweep) - 1, min(len(sweep), MOST_RUNS)).round().astype(int)
    spread[np.abs(spread - sweep.best_index).argmin()] = sweep.best_index
    return spread.tolist()


def _labelled(sweep: Sweep, shown: list[int], label: str | None) -> runs.Labelled:
    names = [name for name, values in sweep.axes.items() if len(values) > 1]
    texts = (_setting_text(sweep, names, index) or naming.method(sweep.job) for index in shown)
    return [(_joined(label, text), sweep[i]) for text, i in zip(texts, shown, strict=True)]


def _setting_text(sweep: Sweep, names: list[str], index: int) -> str:
    def text(name: str) -> str:
        value = sweep.job.values(name, index)
        if name == "start":
            return naming.start(sweep.job, value)
        if callable(value):
            return f"schedule {sweep.job.positions(name, index)}"
        return f"{value:.4g}" if isinstance(value, float) else cell(value)

    return ", ".join(f"{name.replace('_', ' ')} {text(name)}" for name in names)


def _joined(first: str | None, second: str, by: str = ", ") -> str:
    return by.join(filter(None, [first, second]))
