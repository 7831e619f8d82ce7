"""What goes on a result's page."""

from typing import Any

import numpy as np

from gdlab.execute import Job, Settings, Status
from gdlab.optimizers import SGD
from gdlab.reports import catalogue, explorer
from gdlab.summary import Summary
from gdlab.verbs.calls import script
from gdlab.verbs.compare import Comparison
from gdlab.verbs.explain import Explanation
from gdlab.verbs.fit import Fit
from gdlab.verbs.result import Result
from gdlab.verbs.run import Run
from gdlab.verbs.sweep import Sweep
from gdlab.version import VERSION
from gdlab.views import files
from gdlab.views.explorer import Explorer
from gdlab.views.page import page

# These hold what is already known. The rest take runs again, so a slow problem goes without.
FREE_KINDS = {"fit", "spectrum", "steps", "final_loss", "map", "basins", "rates", "race"}
RECORDED_KINDS = {"loss", "path", "gradient"}
MOST_REPLAY_WORK = 3e8  # Steps, times the numbers computed for one loss.
PASSES_TO_DIAGNOSE = 300


def page_of(result: Result, command: str | None) -> str:
    run, problem = _leading_run(result), getattr(result, "problem", None)
    return page(
        title="gdlab" if problem is None else problem.name,
        verdict=result.summary(),
        diagnosis=_diagnosis(result, run),
        pictures=_pictures(result, run),
        explorer=_explorer(result, run),
        recipe=command or script(result.call()),
        version=VERSION,
    )


def _leading_run(result: Any) -> Run | None:
    """The run that a result is about, or the best of its runs."""
    if isinstance(result, Comparison):
        # One with a rate, if there is any, so that the explorer has something to turn.
        ranked = result.table.sort_values("rank", kind="stable")["optimizer"]
        return max((result.sweeps[label].best for label in ranked), key=_has_rate)
    found = [result, *(getattr(result, name, None) for name in ("run", "least_bad", "best"))]
    return next((each for each in found if isinstance(each, Run)), None)


def _has_rate(run: Run) -> bool:
    return run.optimizer.has_rate


def _is_cheap(run: Run, passes: int = 0) -> bool:
    """Whether it is quick to take the run again, with this many more passes over all rows."""
    share = run.job.batch_sizes[0] / run.problem.rows if run.job.has_batches else 1
    return (run.steps * share + passes) * run.job.objective.work <= MOST_REPLAY_WORK


def _diagnosis(result: Result, run: Run | None) -> Summary | None:
    """Of a run or a fit, and of a sweep in which even the best run ended badly."""
    if run is None or not isinstance(result, Run | Fit | Sweep):
        return None
    if run.status in (Status.CONVERGED, Status.REACHED):
        return None
    if run.status == Status.UNFINISHED and not _is_cheap(run, PASSES_TO_DIAGNOSE):
        return None
    return run.diagnose().summary()


def _pictures(result: Result, run: Run | None) -> list[tuple[bytes, str]]:
    drawings = catalogue.of(result)
    if "map" in drawings:  # It shows the steps, or else the loss.
        drawings.pop("steps")
    is_recorded = run is not None and run.outcome.records is not None
    is_recorded = is_recorded and isinstance(result, Run | Fit)
    wanted = FREE_KINDS | (RECORDED_KINDS if run and (is_recorded or _is_cheap(run)) else set())
    if run is not None:
        wanted |= {"layers"} if run.settings.leaf_norms else set()
        wanted |= {"sharpness"} if run.settings.sharpness else set()
    if "race" in drawings:
        wanted -= {"loss", "gradient"}
    shown = [draw for kind, draw in drawings.items() if kind in wanted]
    return [files.png(draw) for draw in shown]


def _explorer(result: Result, run: Run | None) -> Explorer | None:
    swept = np.empty(0)
    if isinstance(result, Explanation):
        rate = result.best_lr if 0 < result.best_lr < np.inf else 0.01
        job = Job(result.problem, SGD(rate), Settings(dtype=result.at.dtype))
        return explorer.around(job, result.at, swept)
    if run is None:
        return None
    if isinstance(result, Sweep):
        rates = result.axes.get(run.optimizer.rate_name, swept)
        swept = rates if rates.dtype.kind in "fiu" else swept
    end = None if run.status == Status.DIVERGED else run.outcome.x[0]
    return explorer.around(run.job, end, swept)
