"""The runs behind the page's sliders: one sweep around a result's own setting."""

import dataclasses

import numpy as np

from gdlab import curvature, execute
from gdlab.execute import Job, Outcome, Settings, Status
from gdlab.optimizers import Momentum, Optimizer, method_of
from gdlab.reports.sweeps import axis_name
from gdlab.reports.terrain import Terrain, is_scaled, known_minimum
from gdlab.summary import count
from gdlab.verbs import history
from gdlab.views.animation import early_and_late
from gdlab.views.explorer import ExploredRun, Explorer
from gdlab.views.plane import Plane, Track

WORK = 6e8  # Runs, times steps, times the numbers computed for one loss.
RECORDED_NUMBERS = 2e7
POINTS_IN_PAGE = 22_000
STEPS = (50, 5000)
MOST_SIDE = 81
MOMENTA = (0, 0.5, 0.8, 0.9, 0.95, 0.99)
# Rates as multiples of plain descent's edge, and of the user's own rate where there is no edge.
AROUND_EDGE = (
    0.003, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99,
    1, 1.01, 1.05, 1.2, 1.5, 1.8, 2.5, 5,
)  # fmt: skip
AROUND_RATE = tuple(digit * 10.0**power for power in range(-2, 2) for digit in (1, 1.5, 2, 3, 5, 7))


def around(job: Job, end: np.ndarray | None, swept: np.ndarray) -> Explorer | None:
    """`job` is one run, `end` where it settled, and `swept` the other rates that the user tried.

    None if even a small sweep would be slow.
    """
    terrain = Terrain.of(job)
    affordable = WORK / terrain.objective.work  # In steps, over all runs.
    if affordable < 2 * STEPS[0]:
        return None
    optimizer, rates = _rates(job, terrain, end, swept)
    sliders = {optimizer.rate_name: rates}
    steps = min(max(job.budget, 1), STEPS[1])
    for name in optimizer.hyperparameters.keys() & {"beta", "b1"}:
        if affordable >= len(rates) * len(MOMENTA) * min(steps, 4 * STEPS[0]):
            sliders[name] = np.union1d(MOMENTA, optimizer.hyperparameters[name])
    runs = int(np.prod([len(values) for values in sliders.values()]))
    if affordable < runs * STEPS[0]:
        own = optimizer.hyperparameters[optimizer.rate_name]
        rates = sliders[optimizer.rate_name] = np.union1d(rates[2::4], own)
        runs = len(rates)
    steps = min(steps, max(STEPS[0], int(affordable / runs)))
    sliders = {name: sliders[name] for name in optimizer.hyperparameters if name in sliders}

    settings = _settings(job, terrain, steps, runs)
    grid = Job(terrain.problem, optimizer.replace(**sliders), settings, [job.x0])
    outcome = execute.run(grid)
    trials = [_trial(outcome.single(run), min(200, POINTS_IN_PAGE // runs)) for run in range(runs)]
    chosen = [int(np.searchsorted(v, optimizer.hyperparameters[k])) for k, v in sliders.items()]
    own = np.ravel_multi_index(chosen, [len(values) for values in sliders.values()])
    plane = Plane.holding(_framing(trials, int(own)), job.problem.label, known_minimum(job.problem))
    rows = f", on {terrain.note}" if terrain.note else ""
    caption = f"{count(runs, 'run')} of {optimizer.name}, of up to {count(steps, 'step')}{rows}."
    caption += f" Shown on {plane.caption}." if plane.caption else ""
    caption += " The weights are those on the scaled columns." if is_scaled(job.problem) else ""
    named = {axis_name(name): values for name, values in sliders.items()}
    side = min(terrain.side, MOST_SIDE)
    return Explorer(caption, named, chosen, trials, plane, terrain.loss, side)


def _rates(
    job: Job, terrain: Terrain, end: np.ndarray | None, swept: np.ndarray
) -> tuple[Optimizer, np.ndarray]:
    """The optimizer to explore, and its rates. Momentum stands in for one without a rate."""
    optimizer = job.optimizer
    if optimizer.has_rate and callable(optimizer.hyperparameters[optimizer.rate_name]):
        optimizer = optimizer.scaled(1.0)
    edge = np.nan
    if method_of(optimizer) or not optimizer.has_rate:
        point = job.x0 if end is None else end
        edge = curvature.edge("descent", curvature.sharpness(terrain.objective, point[None])[0])
    has_edge = 0 < edge < np.inf
    if not optimizer.has_rate:
        optimizer = Momentum(lr=float(f"{edge / 2:.3g}") if has_edge else 0.01)
    own = float(optimizer.hyperparameters[optimizer.rate_name])
    usual = edge * np.array(AROUND_EDGE) if has_edge else (own or 0.01) * np.array(AROUND_RATE)
    bridge = np.geomspace(own, np.clip(own, usual[0], usual[-1]), 4)[1:-1] if own else usual
    given = np.append(np.unique(swept)[:: max(1, -(-len(swept) // 8))], own)
    rounded = np.array([float(f"{rate:.3g}") for rate in [*usual, *bridge]])
    is_new = ~np.isclose(rounded[:, None], given, rtol=2e-3, atol=0).any(axis=1)
    return optimizer, np.union1d(rounded[is_new], given)


def _settings(job: Job, terrain: Terrain, steps: int, runs: int) -> Settings:
    numbers = runs * steps * job.problem.layout.size
    every = int(np.ceil(numbers / RECORDED_NUMBERS))
    settings = job.settings.replace(steps=steps, record_every=every, record_path=True)
    if terrain.note and settings.batches is not None:  # They name rows that the sample may lack.
        settings = settings.replace(batches=None, batch_size=job.batch_sizes[0])
    return dataclasses.replace(settings, sharpness=False, leaf_norms=False, executor=None)


def _trial(outcome: Outcome, most_points: int) -> ExploredRun:
    steps, points = history.path(outcome)
    losses = history.of_sweep(outcome).set_index("step")["loss"].reindex(steps).to_numpy()
    some, status = early_and_late(len(steps), most_points), str(outcome.status[0])
    track = Track(steps[some], points[some], losses[some], diverged=status == Status.DIVERGED)
    return ExploredRun(track, status, int(outcome.steps[0]), float(outcome.loss[0]))


def _framing(trials: list[ExploredRun], own: int) -> list[Track]:
    """The paths that the window must hold: the user's own, and most of those that went downhill."""
    downhill = [each.track for each in trials if each.loss < each.track.losses[0]]
    downhill = [track for track in downhill if not track.diverged]
    reach = np.array([np.abs(track.points - track.points[0]).max() for track in downhill])
    most = 2.1 * np.median(reach) if downhill else 0
    usual = [track for track, far in zip(downhill, reach, strict=True) if far <= most]
    return [trials[own].track, *usual]
