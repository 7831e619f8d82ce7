"""The runs behind the page's sliders: one sweep around a result's own setting."""

import dataclasses
import functools

import numpy as np

from gdlab import curvature, execute
from gdlab.execute import Job, Outcome, Settings, Status
from gdlab.optimizers import Momentum, Newton, Optimizer, method_of
from gdlab.reports.sweeps import axis_name
from gdlab.reports.terrain import Terrain, is_scaled
from gdlab.summary import count
from gdlab.verbs import history, naming
from gdlab.views import style
from gdlab.views.animation import early_and_late
from gdlab.views.explorer import ExploredRun, Explorer
from gdlab.views.plane import Plane, Track

WORK = 6e8  # Runs, times steps, times the numbers computed for one loss.
RECORDED_NUMBERS = 2e7
POINTS_IN_PAGE = 36_000
SHARE_JOINED = 0.8  # Of a thinned run's points: its first steps, with none left out.
STEPS = (50, 5000)
MOST_SIDE = 81
RACE_FACTORS = (0.1, 0.2, 0.5, 1, 2, 5, 10)
MOMENTA = (0, 0.5, 0.8, 0.9, 0.95, 0.99)
NEWTON_RATES, DAMPINGS = (0.1, 0.25, 0.5, 0.75, 1, 1.5, 2), (0, 0.1, 0.3, 1, 3, 10, 30, 100)
# Rates as multiples of plain descent's edge, and of the user's own rate where there is no edge.
AROUND_EDGE = (
    0.003, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99,
    1, 1.01, 1.05, 1.2, 1.5, 1.8, 2.5, 5,
)  # fmt: skip
AROUND_RATE = tuple(digit * 10.0**power for power in range(-2, 2) for digit in (1, 1.5, 2, 3, 5, 7))


def around(
    job: Job, end: np.ndarray | None, swept: np.ndarray, minimum: np.ndarray | None, taken: int = 0
) -> Explorer | None:
    """`job` is one run, `end` where it settled after `taken` steps, and `swept` the other rates
    that the user tried.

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
    if isinstance(optimizer, Newton):
        sliders["damping"] = np.union1d(DAMPINGS, optimizer.damping)
    runs = int(np.prod([len(values) for values in sliders.values()]))
    if affordable < runs * STEPS[0]:
        own = optimizer.hyperparameters[optimizer.rate_name]
        rates = np.union1d(rates[2::4], own)
        sliders, runs = {optimizer.rate_name: rates}, len(rates)
    steps = min(steps, max(STEPS[0], int(affordable / runs)))
    sliders = {name: sliders[name] for name in optimizer.hyperparameters if name in sliders}

    outcomes = _outcomes(job, terrain, optimizer.replace(**sliders), steps, runs)
    shape = [len(values) for values in sliders.values()]
    chosen = [int(np.searchsorted(v, optimizer.hyperparameters[k])) for k, v in sliders.items()]
    own = int(np.ravel_multi_index(chosen, shape))
    if (
        not job.optimizer.has_rate
    ):  # A stand-in has no setting of the user's, so it opens at its best.
        own = min(range(runs), key=lambda run: _standing(outcomes[run]))
        chosen = [int(place) for place in np.unravel_index(own, shape)]
    name, colour = naming.rule(outcomes[own].job), style.own_colour(repr(optimizer))
    trials = [
        _trial(outcome, steps + 1 if index == own else POINTS_IN_PAGE // runs, name, colour)
        for index, outcome in enumerate(outcomes)
    ]
    ground = terrain.ground(minimum, min(terrain.side, MOST_SIDE))
    plane = Plane.holding(_framing(trials, own), ground)
    warnings = _shortened(steps, taken)
    if not job.optimizer.has_rate:
        warnings.insert(
            0,
            f"This shows {name}, not the {job.optimizer.name} of the result above, which has no "
            "learning rate to turn.",
        )
    caption = f"Each position of a slider is a real run of {name}" + _caption(
        job, terrain, plane, steps
    )
    named = {axis_name(name): values for name, values in sliders.items()}
    say = functools.partial(naming.worded, job.problem)
    return Explorer(caption, warnings, named, chosen, [[t] for t in trials], plane, ground, say)


def race(jobs: dict[str, Job], minimum: np.ndarray | None) -> Explorer | None:
    """One run of each optimizer, by its label. The slider multiplies all their rates."""
    first = next(iter(jobs.values()))
    terrain, budget = Terrain.of(first), max(job.budget for job in jobs.values())
    affordable = WORK / terrain.objective.work / len(jobs)
    if affordable < STEPS[0]:
        return None
    steps = int(min(max(budget, 1), STEPS[1], affordable))
    factors = np.array(RACE_FACTORS if affordable >= steps * len(RACE_FACTORS) else [1.0])
    runs, own = len(jobs) * len(factors), len(factors) // 2
    lanes: list[list[ExploredRun]] = []
    for label, job in jobs.items():
        optimizer, name = job.optimizer, naming.label(label, job)
        colour = style.free_colour([lane[0].colour for lane in lanes], repr(optimizer))
        if optimizer.has_rate:
            optimizer = _with_plain_rate(optimizer)
            rate = optimizer.rate_name
            optimizer = optimizer.replace(**{rate: optimizer.hyperparameters[rate] * factors})
        outcomes = _outcomes(job, terrain, optimizer, min(steps, job.budget), runs)
        lane = [_trial(outcome, POINTS_IN_PAGE // runs, name, colour) for outcome in outcomes]
        lanes.append(lane if optimizer.has_rate else lane * len(factors))
    heats = [list(heat) for heat in zip(*lanes, strict=True)]
    ground = terrain.ground(minimum, min(terrain.side, MOST_SIDE))
    plane = Plane.holding([trial.track for trial in heats[own]], ground)
    caption = "One run of each optimizer, from the same start" + _caption(
        first, terrain, plane, steps
    )
    sliders = {"every rate times": factors}
    say = functools.partial(naming.worded, first.problem)
    return Explorer(caption, _shortened(steps, budget), sliders, [own], heats, plane, ground, say)


def _standing(outcome: Outcome) -> tuple[bool, float]:
    """Runs that arrived come first, by their steps, and then the rest by their losses."""
    if outcome.status[0] in (Status.CONVERGED, Status.REACHED):
        return False, outcome.steps[0]
    return True, np.inf if outcome.status[0] == Status.DIVERGED else outcome.loss[0]


def _caption(job: Job, terrain: Terrain, plane: Plane, steps: int) -> str:
    caption = f", of up to {count(steps, 'step')}" + (
        f", on {terrain.note}." if terrain.note else "."
    )
    caption += f" Shown {plane.caption}." if plane.caption else ""
    return caption + " The weights are those on the scaled columns." * is_scaled(job.problem)


def _shortened(steps: int, taken: int) -> list[str]:
    warning = f"These runs stop after {count(steps, 'step')}; the result above had {taken:,}."
    return [warning] if steps < taken else []


def _with_plain_rate(optimizer: Optimizer) -> Optimizer:
    """A schedule keeps its course, and its rate becomes a factor on it."""
    is_schedule = optimizer.has_rate and callable(optimizer.hyperparameters[optimizer.rate_name])
    return optimizer.scaled(1.0) if is_schedule else optimizer


def _outcomes(
    job: Job, terrain: Terrain, optimizer: Optimizer, steps: int, runs: int
) -> list[Outcome]:
    grid = Job(terrain.problem, optimizer, _settings(job, terrain, steps, runs), [job.x0])
    outcome = execute.run(grid)
    return [outcome.single(run) for run in range(grid.size)]


def _rates(
    job: Job, terrain: Terrain, end: np.ndarray | None, swept: np.ndarray
) -> tuple[Optimizer, np.ndarray]:
    """The optimizer to explore, and its rates. Momentum stands in for one without a rate."""
    optimizer, edge = _with_plain_rate(job.optimizer), np.nan
    if method_of(optimizer) or not optimizer.has_rate:
        # Where the loss levels off, as with separable classes, the end alone would allow any rate.
        points = [job.x0] if end is None else [job.x0, end]
        tops = [curvature.sharpness(terrain.objective, point[None])[0] for point in points]
        edge = curvature.edge("descent", np.fmax.reduce(tops))
    has_edge = 0 < edge < np.inf
    if not optimizer.has_rate:
        optimizer = Momentum(lr=float(f"{edge / 2:.3g}") if has_edge else 0.01)
    own = float(optimizer.hyperparameters[optimizer.rate_name])
    usual = edge * np.array(AROUND_EDGE) if has_edge else (own or 0.01) * np.array(AROUND_RATE)
    usual = np.array(NEWTON_RATES) if isinstance(optimizer, Newton) else usual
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


def _trial(outcome: Outcome, most_points: int, label: str, colour: str) -> ExploredRun:
    steps, points = outcome.path()
    losses = history.of_sweep(outcome).set_index("step")["loss"].reindex(steps).to_numpy()
    losses = outcome.job.problem.sign * losses
    first, status = min(len(steps), int(SHARE_JOINED * most_points)), str(outcome.status[0])
    some = np.append(
        np.arange(first), first + early_and_late(len(steps) - first, most_points - first)
    )
    track = Track(
        steps[some], points[some], losses[some], label, diverged=status == Status.DIVERGED
    )
    return ExploredRun(track, colour, status, int(outcome.steps[0]), float(outcome.loss[0]))


def _framing(trials: list[ExploredRun], own: int) -> list[Track]:
    """The paths that the window must hold: the user's own, and most of those that went downhill."""
    downhill = [each.track for each in trials if each.loss < each.track.losses[0]]
    downhill = [track for track in downhill if not track.diverged]
    reach = np.array([np.abs(track.points - track.points[0]).max() for track in downhill])
    most = 2.1 * np.median(reach) if downhill else 0
    usual = [track for track, far in zip(downhill, reach, strict=True) if far <= most]
    return [trials[own].track, *usual]
