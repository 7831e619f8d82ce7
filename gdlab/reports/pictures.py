"""The figures that go unasked into a page or a notebook: those that are quick to draw."""

from typing import Any

from gdlab.reports import catalogue
from gdlab.reports.runs import began_there
from gdlab.saving.results import Saved
from gdlab.verbs.compare import Comparison
from gdlab.verbs.fit import Fit
from gdlab.verbs.result import Result
from gdlab.verbs.run import Run
from gdlab.views.files import Draw

# These hold what is already known. The rest take runs again, so a slow problem goes without.
FREE_KINDS = {
    "fit",
    "residuals",
    "spectrum",
    "steps",
    "final_loss",
    "map",
    "basins",
    "rates",
    "race",
    "schedule",
}
RECORDED_KINDS = {"loss", "path", "gradient"}
MOST_REPLAY_WORK = 3e8  # Steps, times the numbers computed for one loss.


def leading_run(result: Any) -> Run | None:
    """The run that a result is about, the best of its runs, or the winner's first."""
    if isinstance(result, Saved):  # It cannot be taken again.
        return None
    if isinstance(result, Comparison):
        return result.sweeps[result.table["optimizer"][result.table["rank"].idxmin()]][0]
    found = [result, *(getattr(result, name, None) for name in ("run", "least_bad", "best"))]
    return next((each for each in found if isinstance(each, Run)), None)


def is_cheap(run: Run, passes: int = 0) -> bool:
    """Whether it is quick to take the run again, with this many more passes over all rows."""
    share = run.job.batch_sizes[0] / run.problem.rows if run.job.has_batches else 1
    return (run.steps * share + passes) * run.job.objective.work <= MOST_REPLAY_WORK


def quick_figures(result: Result, run: Run | None) -> list[Draw]:
    drawings = catalogue.of(result)
    if isinstance(result, Saved):
        return [draw for kind, draw in drawings.items() if kind in FREE_KINDS | RECORDED_KINDS]
    if "map" in drawings:  # It shows the steps, or else the loss.
        drawings.pop("steps")
    is_recorded = run is not None and run.outcome.records is not None
    is_recorded = is_recorded and isinstance(result, Run | Fit)
    wanted = FREE_KINDS | (RECORDED_KINDS if run and (is_recorded or is_cheap(run)) else set())
    if run is not None:
        wanted |= {"layers"} if run.settings.leaf_norms else set()
        wanted |= {"sharpness"} if run.settings.sharpness else set()
    if isinstance(result, Fit) and began_there(result.run):
        wanted -= RECORDED_KINDS
    if "race" in drawings:
        wanted -= {"loss", "gradient"}
    return [draw for kind, draw in drawings.items() if kind in wanted]
