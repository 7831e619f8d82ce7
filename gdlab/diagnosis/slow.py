"""Runs that are stable, but did not arrive."""

import dataclasses

import numpy as np

from gdlab import curvature
from gdlab.diagnosis.case import CLEAR_SHARE, Case
from gdlab.diagnosis.changes import apply, rate_change, rate_in_words, rounded
from gdlab.diagnosis.finding import Cause, Finding
from gdlab.diagnosis.held_out import blindness
from gdlab.diagnosis.probes import Stage, probe
from gdlab.diagnosis.remedies import better_conditioned, gentler_steps, search_rate, with_arrival
from gdlab.diagnosis.stuck import at_a_minimum
from gdlab.diagnosis.trials import Trial, without_steps
from gdlab.execute import Status
from gdlab.optimizers import Backtracking
from gdlab.problems.models import LinearModel
from gdlab.summary import count, number

ILL_CONDITIONED = 30
ACCURACY = 1e-8
WORTH_CHANGING = 2  # Times fewer steps.
NEAR_THE_EDGE = 0.8
UNDER_WAY = 0.3  # Of the first loss, shed.
USUAL_NOISE = 0.02  # Of the loss that was shed: less than this is part of any training.
CALMER, LOOKS = 0.25, 64
ALL_BUT = 1e-7  # Of the loss that was shed.
STRETCHES = ((10, 10), (3, 1), (3, 3), (30, 30))  # Divide the rate, and multiply the steps, by.


def _can_gain(case: Case) -> bool:
    """A network that has shed nearly all its loss leaves another rate nothing to win."""
    run = case.run
    return case.is_alive and (case.is_solvable or not 0 <= run.loss < CLEAR_SHARE * run.first_loss)


@probe(Stage.SPEED, when=lambda case: case.is_alive and case.is_solved_exactly)
def all_but_arrived(case: Case) -> Finding | None:
    """The least curvature bounds how far off the minimum can be."""
    spectrum, run = case.last_spectrum, case.run
    if not (spectrum and spectrum.lowest > 0 and run.status == Status.UNFINISHED):
        return None
    slope = float(np.linalg.norm(case.gradient_at(case.x)))
    gap, fall = slope**2 / (2 * spectrum.lowest), run.first_loss - run.loss
    way = float(np.linalg.norm(case.x - case.x0))
    if not (gap < ALL_BUT * fall and slope / spectrum.lowest < ALL_BUT**0.5 * way):
        return None
    reason = (
        f"it has all but arrived: {case.progress}, and under {number(gap / fall, 1)} of that fall "
        "is left."
    )
    return Finding(Cause.NONE, reason, remedies=[{}])


@probe(Stage.SPEED, when=_can_gain)
def by_theory(case: Case) -> Finding | None:
    """For descent and momentum in a bowl, the spectrum says what each remedy would buy."""
    method = case.method
    if not (
        method and case.is_solved_exactly and (spectrum := case.last_spectrum) and spectrum.top > 0
    ):
        return None
    bottom, top, edge = spectrum.bottom, spectrum.top, case.edge(spectrum)

    def needed(lr: float, bottom: float = bottom) -> float:
        return max(1.0, float(curvature.steps_needed(method, bottom, top, lr, case.beta, ACCURACY)))

    best = float(min(edge * np.geomspace(1e-3, 0.9, 60), key=needed))
    best = min(best, 2 / (top + bottom)) if method == "descent" else best
    gain, condition = needed(case.lr) / needed(best), spectrum.condition_number
    is_ill = condition >= ILL_CONDITIONED and needed(best) > 2 * needed(best, top)
    is_ill = is_ill or not np.isfinite(needed(best))
    # Momentum would buy the root of the condition number: a wrong rate has to cost more than that.
    if is_ill and not gain > condition**0.5:
        return ill_conditioned(case)
    is_low = case.lr < best
    is_far_off = case.lr * WORTH_CHANGING < best or case.lr > NEAR_THE_EDGE * edge
    if not (gain >= WORTH_CHANGING and is_far_off):
        return None
    safe = min(best, edge / 2, case.first_edge / 2)
    rates = [{"lr": rounded(safe * share)} for share in (1, 0.1)]
    rates = [change for change in rates if (change["lr"] > case.lr) == is_low]
    fix = case.first_fix(rates)
    if not fix:
        return None
    rate, where = rate_in_words(case.optimizer), case.edge_in_words(spectrum)
    reason = f"{rate} is too low: {where} is {number(edge, 3)}."
    if not is_low:
        reason = f"{rate} is so near {where}, {number(edge, 4)}, that the run bounces to and fro."
    return with_arrival(
        case, Finding(Cause.LR_TOO_LOW if is_low else Cause.LR_TOO_HIGH, reason, fix)
    )


def ill_conditioned(case: Case) -> Finding | None:
    spectrum = case.last_spectrum
    if not (spectrum and spectrum.condition_number >= ILL_CONDITIONED):
        return None
    reason = (
        f"the problem is ill-conditioned: its curvature runs from {number(spectrum.bottom, 3)} to "
        f"{number(spectrum.top, 3)}, a condition number of {number(spectrum.condition_number, 3)}. "
        f"A rate that is safe in the steep direction crawls in the flat one."
        f"{case.steepest(spectrum)}"
    )
    return Finding(Cause.ILL_CONDITIONED, reason, case.first_fix(better_conditioned(case)))


@probe(Stage.SPEED, when=lambda case: case.is_alive and case.is_solvable)
def hovering(case: Case) -> Finding | None:
    """Go on at the same rate and at a lower one: is more gained by calming down than by time?"""
    steps = min(case.run.steps, case.trials.left // 8)
    if not case.optimizer.has_rate or steps < 20 or case.trials.is_out_of_time(2 * steps):
        return None
    same, calm = _continued(case, steps, 1), _continued(case, steps, CALMER)
    if min(len(same), len(calm)) < 4:
        return None
    (early, late), floor = map(np.mean, np.array_split(same, 2)), np.mean(calm[len(calm) // 2 :])
    level = np.mean(same)
    if not level - floor > max(2 * (early - late), np.std(same) / 4, 64 * case.eps * abs(level)):
        return None
    rate, shed = rate_in_words(case.optimizer), case.run.first_loss - floor
    is_textbook = case.is_quadratic or isinstance(case.problem, LinearModel)
    if case.job.is_noisy and not is_textbook and level - floor < USUAL_NOISE * shed:
        return None
    seen = (
        f"the loss hovers around {number(level)}, and falls to {number(floor)} when the run goes "
        "on at a quarter of the rate."
    )
    seen += " A rate that decays would settle too." * (not case.optimizer.has_schedule)
    if case.job.is_noisy and level - floor < shed / 2:
        reason = f"at {rate}, the noise of its steps keeps it from settling: {seen}"
        return Finding(Cause.NOISE_FLOOR, reason, _calmer_run(case))
    fix = case.first_fix(gentler_steps(case)) or _calmer_run(case)
    finding = Finding(Cause.LR_TOO_HIGH, f"{rate} is too high to settle: {seen}", fix)
    return with_arrival(case, finding)


@probe(Stage.SPEED, "no higher rate does clearly better", _can_gain)
def rate_too_low(case: Case) -> Finding | None:
    fix = _better_rate(case, stride=10)
    if not fix:
        return None
    reason = f"{rate_in_words(case.optimizer)} is too low: {case.progress}."
    return Finding(Cause.LR_TOO_LOW, reason, fix)


@probe(Stage.SPEED, "no lower one does", _can_gain)
def rate_a_little_high(case: Case) -> Finding | None:
    if isinstance(case.optimizer, Backtracking):  # It shortens its own steps.
        return None
    fix = _better_rate(case, stride=0.1)
    if not fix:
        return None
    reason = f"{rate_in_words(case.optimizer)} is too high: {case.progress}."
    return Finding(Cause.LR_TOO_HIGH, reason, fix)


def _better_rate(case: Case, stride: float) -> Trial | None:
    """A rate that does clearly better in the same number of steps."""
    if not case.is_solvable and case.optimizer.has_rate and _is_under_way(case):
        # One look spares a whole search, where a network already learns.
        look = case.trials.probe(rate_change(case.optimizer, stride**0.5))
        if not (look and (same := _as_long_as(case, look)) and look.rank < same.rank):
            return None
    probe = search_rate(case, stride)
    if not probe or not case.is_clearly_better(probe, than=_as_long_as(case, probe)):
        return None
    trial = case.trials.run(without_steps(probe))
    if not (trial and case.is_clearly_better(trial)):
        return None
    if trial.validation_loss >= case.run.validation_loss or blindness(case, trial):
        return None  # It only learns the rows by heart.
    return case.first_fix([without_steps(probe)]) or trial


def _is_under_way(case: Case) -> bool:
    return case.run.first_loss - case.run.loss > UNDER_WAY * abs(case.run.first_loss)


def _as_long_as(case: Case, probe: Trial) -> Trial | None:
    return case.trials.probe({}) if "steps" in probe.changes else case.run


def _continued(case: Case, steps: int, factor: float) -> np.ndarray:
    """The loss now and then, as the run goes on with its rate scaled."""
    changes = {"steps": steps, "lr_factor": factor}
    job = case.job
    if job.settings.batches is not None:  # The given order has run out.
        settings = job.settings.replace(batches=None, batch_size=job.batch_sizes[0])
        job = dataclasses.replace(job, settings=settings)
    so_far = case.with_path(case.run)  # Or each continuation would be replayed from the start.
    later = Trial(changes, case.trials.execute(apply(job, changes), after=so_far))
    if later.status == Status.DIVERGED:
        return np.empty(0)
    taken, points = case.path(later)
    wanted = np.linspace(case.run.steps, case.run.steps + steps, LOOKS + 1)[1:]
    places = np.searchsorted(taken, wanted).clip(max=len(taken) - 1)  # A run that ends stays there.
    return np.array([case.loss_at(point) for point in points[places]])


def _calmer_run(case: Case) -> Trial | None:
    """The run again with less noise. It has to end lower, which chance alone may not give."""
    length, size = case.trials.length, case.job.settings.batch_size
    lower = [(rate_change(case.optimizer, 1 / by), times * length) for by, times in STRETCHES]
    larger = [({"batch_size": min(8 * int(size), case.problem.rows)}, length)] if size else []
    for changes, steps in [*lower[:2], *larger, *lower[2:]]:
        trial = (
            case.trials.run(changes, steps) if steps <= max(length, case.trials.left / 2) else None
        )
        if trial and trial.is_healthy and trial.loss < case.run.loss:
            return trial
    return None


@probe(Stage.VERDICT, when=lambda case: case.run.has_arrived)
def arrived(case: Case) -> Finding:
    run = case.run
    reason = f"nothing is wrong. The loss is {number(run.loss)} after {count(run.steps, 'step')}."
    missed_goal = run.status == Status.CONVERGED and at_a_minimum(case)
    return missed_goal or Finding(Cause.NONE, reason)


@probe(Stage.VERDICT, when=lambda case: case.is_alive)
def out_of_steps(case: Case) -> Finding | None:
    """No other rate is clearly better, and the loss fell."""
    if case.run.steps and not case.run.is_healthy:
        return None
    if not case.is_solved_exactly:
        return Finding(Cause.NONE, f"no fault was found: {case.progress}.")
    fix = case.first_fix([{}])
    if not (fix and fix.has_arrived):
        finding = ill_conditioned(case) or _flattening(case)
        if finding and finding.fix:
            return finding
    return Finding(Cause.NONE, f"it only ran out of steps: {case.progress}.", fix)


def _flattening(case: Case) -> Finding | None:
    first, last = case.first_spectrum, case.last_spectrum
    if not (first and last and first.top > ILL_CONDITIONED * last.top > 0):
        return None
    reason = (
        f"the loss flattens on the way: its curvature fell from {number(first.top, 3)} to "
        f"{number(last.top, 3)}, so a rate that is safe at the start crawls at the end."
    )
    return Finding(Cause.ILL_CONDITIONED, reason, case.first_fix(better_conditioned(case)))


@probe(Stage.VERDICT)
def unknown(case: Case) -> Finding:
    reason = "no cause was found in the data, the gradient or the rate."
    if not type(case.optimizer).__module__.startswith("gdlab."):
        reason += f" gd.check_optimizer can compare {case.optimizer.name} with a reference."
    return Finding(Cause.UNKNOWN, reason, remedies=better_conditioned(case))
