"""What goes on a result's page."""

import dataclasses

import numpy as np

from gdlab.execute import Job, Settings, Status
from gdlab.optimizers import SGD
from gdlab.reports import catalogue, explorer, pictures
from gdlab.reports.minima import known_minimum, minimum_to_mark
from gdlab.reports.runs import began_there
from gdlab.reports.sweeps import AXIS_NAMES
from gdlab.summary import Summary
from gdlab.verbs.calls import script
from gdlab.verbs.compare import Comparison
from gdlab.verbs.explain import Explanation
from gdlab.verbs.fit import Fit
from gdlab.verbs.minimize import minimize
from gdlab.verbs.result import Result
from gdlab.verbs.run import Run
from gdlab.verbs.sweep import Sweep
from gdlab.version import VERSION
from gdlab.views import files
from gdlab.views.explorer import Explorer
from gdlab.views.page import page

PASSES_TO_DIAGNOSE = 300
HEADINGS = AXIS_NAMES | {
    "max_lr": "stable below rate",
    "best_lr": "fastest rate",
    "best_beta": "fastest momentum",
}
# Codes, counts of trial runs, and what the page's heading says.
BOOKKEEPING = {"cause", "trials", "search", "tuning", "problem"}


def page_of(result: Result, command: str | None) -> str:
    run, problem = pictures.leading_run(result), getattr(result, "problem", None)
    looks = [catalogue.look_of(result, size=size) for size in ("page", "phone")]
    figures = pictures.quick_figures(result, run)
    return page(
        title="gdlab" if problem is None else problem.name,
        verdict=_in_words(result),
        diagnosis=_diagnosis(result, run),
        pictures=[[files.picture(draw, look) for look in looks] for draw in figures],
        explorer=_explorer(result, run),
        recipe=command or _recipe(result),
        version=VERSION,
    )


def _in_words(result: Result) -> Summary:
    """The summary without what is for programs."""
    summary = result.summary()
    if isinstance(result, Fit):  # Its headings are the user's own names.
        return summary
    facts = {name: text for name, text in summary.facts.items() if name not in BOOKKEEPING}
    tables = {
        caption: table.drop(columns=list(BOOKKEEPING), errors="ignore").rename(columns=_heading)
        for caption, table in summary.tables.items()
    }
    return dataclasses.replace(summary, facts=facts, tables=tables)


def _heading(column: str) -> str:
    return HEADINGS.get(column, column.replace("_", " "))


def _recipe(result: Result) -> str:
    """The Python call, with a table's file by its name alone."""
    code, path = script(result.call()), result.prepared.path if isinstance(result, Fit) else None
    return code.replace(repr(str(path)), repr(path.name)) if path else code


def _diagnosis(result: Result, run: Run | None) -> Summary | None:
    """Of a run or a fit, and of a sweep in which even the best run ended badly."""
    if run is None or not isinstance(result, Run | Fit | Sweep):
        return None
    if run.status in (Status.CONVERGED, Status.REACHED):
        return None
    if run.status == Status.UNFINISHED and not pictures.is_cheap(run, PASSES_TO_DIAGNOSE):
        return None
    return _in_words(run.diagnose())


def _explorer(result: Result, run: Run | None) -> Explorer | None:
    swept = np.empty(0)
    if isinstance(result, Explanation):
        rate = result.best_lr if 0 < result.best_lr < np.inf else 0.01
        job = Job(result.problem, SGD(rate), Settings(dtype=result.at.dtype))
        if result.problem.layout.size > 2:  # Then no minimum is searched for, and no run is needed.
            return explorer.around(job, result.at, swept, known_minimum(result.problem))
        unmoved = minimize(result.problem, SGD(rate), steps=0, dtype=result.at.dtype)
        return explorer.around(job, result.at, swept, minimum_to_mark([unmoved]))
    if run is None or (isinstance(result, Run | Fit) and began_there(run)):
        return None
    if isinstance(result, Comparison):
        firsts = {label: sweep[0] for label, sweep in result.sweeps.items()}
        jobs = {label: first.job for label, first in firsts.items()}
        return explorer.race(jobs, minimum_to_mark([*firsts.values()]))
    if isinstance(result, Sweep):
        rates = result.axes.get(run.optimizer.rate_name, swept)
        swept = rates if rates.dtype.kind in "fiu" else swept
    end = None if run.status == Status.DIVERGED else run.outcome.x[0]
    return explorer.around(run.job, end, swept, minimum_to_mark([run]), run.steps)
