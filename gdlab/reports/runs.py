"""Figures of one run, and of a few side by side."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gdlab import curvature
from gdlab.execute import Job, Outcome, Status, score
from gdlab.optimizers import method_of
from gdlab.problems import Problem
from gdlab.reports.minima import found_minimum, minimum_to_mark
from gdlab.reports.terrain import ground_of
from gdlab.verbs import history, naming
from gdlab.verbs.run import Run
from gdlab.views import curves, landscape, style, surface
from gdlab.views.animation import early_and_late
from gdlab.views.curves import Curve
from gdlab.views.files import Draw
from gdlab.views.plane import Track

Labelled = Sequence[tuple[str, Run]]

BLOWN_UP = 10  # Times the first loss.
NO_FALL = 1e-9  # Of the loss.
MOST_ITERATES = 8
MOST_SCORED_POINTS = 200
SCORING_WORK, SHARPNESS_WORK = 3e8, 2e7  # Points times the numbers computed for one loss.


def figures(run: Run) -> dict[str, Draw]:
    shared = together(lambda label: [(label or naming.method(run.job), run)], run.problem)
    first = "path" if run.problem.layout.size <= 2 else "loss"
    return {first: shared[first]} | shared | {
        "iterates": functools.partial(_iterates, run),
        "sharpness": functools.partial(_sharpness, run),
        "layers": functools.partial(_by_leaf, run, column="grad_norm", what="gradient"),
        "updates": functools.partial(_by_leaf, run, column="update_norm", what="update"),
    }  # fmt: skip


def together(
    runs: Callable[[str | None], Labelled], problem: Problem, note: str = ""
) -> dict[str, Draw]:
    """The figures that hold several runs. `runs` gives them, named after the caller's label."""

    def of_these(figure: Callable[[Axes, Labelled, str], Axes]) -> Draw:
        return lambda ax, label: figure(ax, runs(label), problem.name + note)

    kinds = {figure.__name__: of_these(figure) for figure in (loss, path, gap, gradient)}
    if problem.layout.size > 1:
        kinds["surface"] = of_these(functools.partial(path, draw=surface.paths))
    return kinds


def path(ax: Axes, runs: Labelled, title: str, draw: Callable[..., Axes] = landscape.paths) -> Axes:
    ground, note = ground_of(
        runs[0][1].outcome.job_at_end, minimum_to_mark([run for _, run in runs])
    )
    ax = draw(ax, [_track(label, run) for label, run in runs], ground, title)
    style.note(ax, "ground", note)
    style.note(ax, "start", "it began at the minimum" * all(began_there(run) for _, run in runs))
    return ax


def began_there(run: Run) -> bool:
    """Whether the run had no descent to make, as after a fit's search for a start."""
    first, last = run.outcome.first_loss[0], run.outcome.sample_loss[0]
    return run.status == Status.CONVERGED and bool(first - last <= NO_FALL * abs(last))


def loss(ax: Axes, runs: Labelled, title: str) -> Axes:
    lines, jobs = [], [run.job for _, run in runs]
    # Losses on batches of different sizes do not compare: the smaller, the wider they scatter.
    is_mixed = len({job.batch_sizes[0] for job in jobs}) > 1
    for label, run in runs:
        table = (
            _over_all_rows(run) if is_mixed else _recorded(run) if len(runs) > 1 else run.history
        )
        lines.append(_curve(label, run, table, "loss"))
        if "validation_loss" in table:
            scored = table.dropna(subset="validation_loss")
            steps, values = scored["step"].to_numpy(), scored["validation_loss"].to_numpy()
            name = f"{label}: validation" if len(runs) > 1 or ax.lines else "validation"
            lines.append(Curve(steps, values, name, diverged=lines[-1].diverged, dashed=True))
    return curves.by_step(ax, lines, title, "loss" if is_mixed else loss_label(jobs))


def gap(ax: Axes, runs: Labelled, title: str) -> Axes:
    """The loss above a minimum, on a logarithmic scale, where a steady pace is a straight line."""
    job, minimum = runs[0][1].job, found_minimum([run for _, run in runs])
    lines = [_curve(label, run, _over_all_rows(run), "loss") for label, run in runs]
    if minimum is None:
        return curves.by_step(ax, lines, f"{title}: no minimum was found, so no gap", "loss")
    floor = score.losses(job.objective, minimum[None].astype(job.dtype))[0]
    rounding = np.finfo(job.dtype).eps * abs(floor)
    # Where a search could not improve on a run's end, the gap is known only if it has converged.
    is_known = [
        job.problem.optimum is not None or run.status == Status.CONVERGED for _, run in runs
    ]
    heights = (job.problem.sign * line.values - floor for line in lines)
    gaps = (
        np.where(height <= rounding, rounding if known else np.nan, height)
        for height, known in zip(heights, is_known, strict=True)
    )
    lines = [dataclasses.replace(line, values=each) for line, each in zip(lines, gaps, strict=True)]
    return curves.by_step(ax, lines, title, "loss above the minimum", log=True)


def gradient(ax: Axes, runs: Labelled, title: str) -> Axes:
    lines = [_curve(label, run, _recorded(run), "grad_norm") for label, run in runs]
    return curves.by_step(ax, lines, title, "gradient length")


def loss_label(jobs: Sequence[Job]) -> str:
    return "loss of each step's batch" if any(map(_records_batches, jobs)) else "loss"


def blew_up(outcome: Outcome) -> np.ndarray:
    """The runs that must not set a scale: those that diverged, or ended far above their start."""
    is_high = (outcome.sample_loss / BLOWN_UP > outcome.first_loss) & (outcome.first_loss > 0)
    return is_high | (outcome.codes == Status.DIVERGED.code)


def _iterates(run: Run, ax: Axes, label: str | None) -> Axes:
    """Each parameter by step; of many, those that move most."""
    track, problem = _track(label or naming.method(run.job), run), run.problem
    kept = max(track.telling, 2)
    steps, points = track.steps[:kept], track.points[:kept]
    if points.shape[1] == 1:
        line = Curve(steps, points[:, 0], track.label, track.optimizer, track.diverged)
        return curves.by_step(ax, [line], problem.name, problem.label(0), log=False)
    with np.errstate(over="ignore"):
        shown = np.sort(np.argsort(-np.ptp(points, axis=0), kind="stable")[:MOST_ITERATES])
    prefix = f"{label}: " if label else ""
    lines = [Curve(steps, points[:, i], prefix + problem.label(i)) for i in shown]
    ylabel = "parameter" + (f", the {len(shown)} that move most" * (len(shown) < points.shape[1]))
    return curves.by_step(ax, lines, f"{problem.name}, {track.label}", ylabel, log=False)


def _sharpness(run: Run, ax: Axes, label: str | None) -> Axes:
    if run.settings.sharpness:
        table = run.history.dropna(subset="sharpness")
    else:
        job = run.outcome.job_at_end
        objective = job.sample if run.outcome.sampled_rows else job.objective
        count = np.clip(SHARPNESS_WORK // objective.work, 12, MOST_SCORED_POINTS)
        some = early_and_late(len(run.path_steps), int(count))
        values = curvature.sharpness(objective, run.flat_path[some])
        table = pd.DataFrame({"step": run.path_steps[some], "sharpness": values})
    method, settings = method_of(run.optimizer), run.optimizer.hyperparameters
    edge, name = None, ""
    if method and settings["lr"] > 0:
        # The edge falls as 1 / sharpness, so its formula also gives the sharpness for a rate.
        edge = float(curvature.edge(method, settings["lr"], settings.get("beta", 0)))
        name = "2 / lr" if method == "descent" else "edge of stability"
    line = _curve(label or naming.method(run.job), run, table, "sharpness")
    return curves.sharpness(ax, line, edge, name, run.problem.name)


def _by_leaf(run: Run, ax: Axes, label: str | None, column: str, what: str) -> Axes:
    leaves, table = run.problem.layout.paths, run.leaf_norms
    steps = table["step"].to_numpy()[:: len(leaves)]
    norms = pd.DataFrame(table[column].to_numpy().reshape(-1, len(leaves)), steps, leaves)
    title = f"{run.problem.name}: {label or naming.method(run.job)}"
    return curves.by_layer(ax, norms, title, f"length of each leaf's {what}", run.job.is_noisy)


def _identity(label: str, run: Run) -> tuple[str, str, bool]:
    """What a curve or a track says of its run: its label, its optimizer, and if it blew up."""
    suffix = ": diverged" if run.status == Status.DIVERGED else ""
    return label + suffix, repr(run.optimizer), bool(blew_up(run.outcome)[0])


def _track(label: str, run: Run) -> Track:
    losses = _recorded(run).set_index("step")["loss"].reindex(run.path_steps).to_numpy()
    identity = *_identity(label, run), run.status == Status.CONVERGED
    return Track(run.path_steps, run.flat_path, run.problem.sign * losses, *identity)


def _curve(label: str, run: Run, table: pd.DataFrame, column: str) -> Curve:
    return Curve(
        table["step"].to_numpy(),
        table[column].to_numpy(),
        *_identity(label, run),
        noisy=run.job.is_noisy,
    )


def _recorded(run: Run) -> pd.DataFrame:
    """The history, without taking the run again if its sweep kept one."""
    return run.history if run.outcome.records is None else history.of_sweep(run.outcome)


def _records_batches(job: Job) -> bool:
    return job.has_batches and not job.settings.record_every


def _over_all_rows(run: Run) -> pd.DataFrame:
    """Or over a sample of many. A path holds no model state, so it cannot score one that has."""
    if not _records_batches(run.job) or run.outcome.model_state:
        return _recorded(run)
    objective = run.job.sample
    affordable = max(MOST_SCORED_POINTS, int(SCORING_WORK // objective.work))
    some = early_and_late(len(run.path_steps), affordable)
    losses = score.losses(objective, run.flat_path[some])
    return pd.DataFrame({"step": run.path_steps[some], "loss": run.problem.sign * losses})
