"""Runs that no longer move."""

import numpy as np

from gdlab import curvature
from gdlab.diagnosis.arithmetic import overflow
from gdlab.diagnosis.case import Case
from gdlab.diagnosis.changes import listed
from gdlab.diagnosis.finding import Cause, Finding
from gdlab.diagnosis.probes import Stage, probe
from gdlab.diagnosis.remedies import nearby_starts
from gdlab.diagnosis.unbounded import limit_along
from gdlab.execute import Status
from gdlab.optimizers import Newton
from gdlab.problems.models import LinearModel
from gdlab.summary import count, number

DIFFERENCE_STEPS = 10.0 ** -np.arange(1, 9)
SETTLED = 1e-6  # Of the farthest that the run was from its end.


def _has_stalled(case: Case) -> bool:
    return case.run.status == Status.STALLED


@probe(Stage.LANDSCAPE, when=lambda case: case.is_alive)
def at_a_minimum(case: Case) -> Finding | None:
    """The descent is sound, and the goal asks for what this minimum does not give."""
    settings = case.job.settings
    if not settings.has_goal or case.shape_at(case.x) != curvature.Shape.MINIMUM:
        return None
    reason = f"the run is at a minimum, where the loss is {number(case.run.loss)}, but "
    if settings.target_loss is not None:
        reason += f"target_loss = {number(settings.target_loss)} asks for less."
    else:
        reason += "`until` is not met there. A test for equality can miss by a rounding error."
    return Finding(Cause.NONE, reason)


@probe(Stage.LANDSCAPE, when=lambda case: not case.run.is_healthy)
def wrong_gradient(case: Case) -> Finding | None:
    """A gradient that points the wrong way, as one with a custom rule or stop_gradient can."""
    gradient = case.gradient_at(case.x0).astype(float)
    length = float(np.linalg.norm(gradient))
    if not 0 < length < np.inf:
        return None
    steps = DIFFERENCE_STEPS * (np.linalg.norm(case.x0) or 1)
    moves = steps[:, None] * gradient / length
    rises = [case.loss_at(case.x0 + move) - case.loss_at(case.x0 - move) for move in moves]
    slopes = np.array(rises) / (2 * steps)
    # Rounding and kinks give slopes that change with the step; a true slope does not.
    is_steady = np.isclose(slopes[:-1], slopes[1:], rtol=0.01, atol=0) & (slopes[1:] < 0)
    if is_steady.sum() < 2 or np.isclose(slopes, length, rtol=0.5, atol=0).any():
        return None
    reason = (
        f"the gradient points the wrong way. It says that the slope at the start is "
        f"{number(length, 3)}, and the loss itself gives {number(slopes[1:][is_steady][0], 3)}. "
        "Look at any custom derivative rule or stop_gradient in the loss."
    )
    return overflow(case) or Finding(Cause.BAD_GRADIENT, reason)


@probe(Stage.LANDSCAPE, when=_has_stalled)
def flat_start(case: Case) -> Finding | None:
    """The gradient is exactly 0 at the start and all around it."""
    nearby = [np.array(changes["start"]) for changes in nearby_starts(case)]
    if case.gradient_at(case.x0).any() or case.gradient_at(nearby[0]).any():
        return None
    if finding := overflow(case):
        return finding
    far = [*nearby, -case.x0 - 1, case.x0 / 10, case.x0 + 10]
    has_no_slope = not any(case.gradient_at(x).any() for x in far)
    if has_no_slope and any(case.loss_at(x) != case.run.first_loss for x in far):
        reason = (
            "the loss changes with the parameters, but its gradient is 0 wherever it was tried. "
            "argmax, round, sign, comparisons and stop_gradient pass no gradient: use a smooth "
            "loss, such as cross-entropy in place of accuracy."
        )
        return Finding(Cause.BAD_GRADIENT, reason)
    return plateau(case)


@probe(Stage.LANDSCAPE, when=_has_stalled)
def saddle(case: Case) -> Finding | None:
    spectrum = case.last_spectrum
    if isinstance(case.problem, LinearModel):  # It is convex, whatever rounding suggests.
        return None
    if spectrum is None or case.shape_at(case.x) != curvature.Shape.SADDLE:
        return None
    down = spectrum.lowest_vector
    kind = (
        "a maximum"
        if spectrum.top < 0
        else "a saddle"
        if spectrum.lowest < 0
        else "a saddle or a maximum"
    )
    reason = f"the gradient is 0 here, but this is {kind}, not a minimum"
    if spectrum.lowest < 0:
        along = case.problem.label(int(np.abs(down).argmax()))
        reason += f": the loss curves down along {along} (curvature {number(spectrum.lowest, 3)})."
    else:
        reason += ": the curvature is 0 too, and there are lower points close by."
    is_newton = isinstance(case.optimizer, Newton) and spectrum.lowest < 0
    if is_newton and (steps := _steps_to_settle(case)):
        reason += (
            f" Newton's method heads for any level point, and was here in {count(steps, 'step')}."
        )
    dampings = ({"damping": float(f"{-by * spectrum.lowest:.2g}")} for by in (1.5, 5, 50))
    if is_newton and (fix := case.first_fix(dampings)) and fix.has_arrived:
        return Finding(Cause.SADDLE, reason, fix)
    if any(limit_along(case, case.x, way) == -np.inf for way in (down, -down)):
        return Finding(Cause.SADDLE, f"{reason} The way down goes on without bound.")
    fix = case.first_fix(nearby_starts(case, down if case.is_solvable else None))
    return Finding(Cause.SADDLE, reason, fix)


def _steps_to_settle(case: Case) -> int:
    """A stall is declared at a checkpoint, which may be long after the run has come to rest."""
    steps, points = case.path(case.run)
    distances = np.abs(points - case.x).max(axis=1)
    return int(steps[np.argmax(distances <= SETTLED * distances.max())])


@probe(Stage.OPTIMIZER, when=lambda case: _has_stalled(case) and isinstance(case.optimizer, Newton))
def no_parabola(case: Case) -> Finding | None:
    """Newton's method leaves out a direction that has no curvature."""
    spectrum, gradient = case.first_spectrum, case.gradient_at(case.x0)
    if not (spectrum and gradient.any() and np.array_equal(case.x, case.x0)):
        return None
    reason = (
        "the loss slopes here but does not curve along that slope, so Newton's method, which "
        "divides by the curvature, has no step to take."
    )
    fix = case.first_fix([{"damping": 1.0}, *nearby_starts(case)])
    return Finding(
        Cause.BAD_OPTIMIZER, reason, fix if fix and fix.has_arrived else None, "the optimizer"
    )


@probe(Stage.COURSE, when=lambda case: case.is_alive)
def leaves_without_gradient(case: Case) -> Finding | None:
    """Factors that start at 0 give each other no gradient, while another term may still learn."""
    layout = case.problem.layout
    pairs = zip(layout.split(case.x0), layout.split(case.x), strict=True)
    is_stuck = [not (first.any() or last.any()) for first, last in pairs]
    if sum(is_stuck) < 2 or not (fix := case.first_fix(nearby_starts(case))):
        return None
    stuck = [path for path, never_moved in zip(layout.paths, is_stuck, strict=True) if never_moved]
    reason = (
        f"{listed(stuck)} started at 0 and never moved. That is a saddle: at 0, each gives the "
        "others no gradient. Start them at random."
    )
    return Finding(Cause.SADDLE, reason, fix, listed(stuck))


@probe(
    Stage.RESULT,
    when=lambda case: _has_stalled(case) and case.shape_at(case.x) == curvature.Shape.PLATEAU,
)
def plateau(case: Case) -> Finding:
    reason = (
        f"the loss is flat here, at {number(case.run.loss + 0)}, so no way down shows. "
        "A saturated tanh, sigmoid or exp does that, and so does a dead ReLU."
    )
    shrunk = ({"start": [float(f"{v / by:.3g}") for v in case.x0]} for by in (10, 100, 1e4))
    return Finding(Cause.SADDLE, reason, case.first_fix([*shrunk, *nearby_starts(case)]))


@probe(Stage.COURSE, when=_has_stalled)
def lost_to_rounding(case: Case) -> Finding | None:
    """In float32, a step under about 1e-7 of a parameter leaves it as it was."""
    if case.job.dtype == np.float64:
        return None
    fix = case.first_fix([{"dtype": "float64"}])
    if not (fix and (fix.has_arrived or not case.is_solved_exactly)):
        return None
    position = int(np.abs(fix.x - case.x).argmax())
    value = case.x[position]
    reason = (
        f"its steps are lost to rounding. {case.problem.label(position)} is {number(value, 9)}, "
        f"where the numbers of float32 lie {number(abs(np.spacing(value)), 2)} apart."
    )
    return Finding(Cause.PRECISION, reason, fix, case.problem.label(position))
