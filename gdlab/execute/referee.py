"""When a run is over, and with which status.

The kernel only raises events. Everything here depends on a run's own steps, never on its tile, so
a run in a sweep gets the verdict that it would get alone.
"""

import functools
from collections.abc import Callable

import numpy as np

from gdlab import curvature
from gdlab.core.objective import Objective
from gdlab.curvature import Shape
from gdlab.curvature.spectra import MOST_DENSE_IF_CHEAP
from gdlab.execute import tolerances
from gdlab.execute.kernel import Event, Runs
from gdlab.execute.motion import NEVER, ROUNDING_MOVE, checkpoints
from gdlab.execute.outcome import Status
from gdlab.execute.stepper import either, take
from gdlab.execute.traced_job import TracedJob
from gdlab.optimizers import method_of

GOING = -1  # In place of a status's code.

# Takes some runs, at these places in their share, on to these steps.
LookAhead = Callable[[Runs, np.ndarray, np.ndarray], Runs]


class Referee:
    """Judges the runs of one share. `places` are the runs' positions in it."""

    def __init__(self, traced: TracedJob, x0: np.ndarray, first_step: int) -> None:
        self.traced, self.job, self.x0, self.first_step = traced, traced.job, x0, first_step
        self.limits, self.budget = tolerances.Tolerances.of(self.job), self.job.budget
        self.fails_at = np.full(len(x0), NEVER, np.int32)
        self.last_step = np.full(len(x0), self.budget, np.int32)
        self.last_error = np.full(len(x0), np.inf)
        self.rejections = np.zeros(len(x0), int)

    def after_round(self, before: Runs, runs: Runs, places: np.ndarray) -> tuple[Runs, np.ndarray]:
        """The runs to go on from, and the codes of those that have ended."""
        codes = np.where(runs.step < self.budget, np.int8(GOING), np.int8(Status.UNFINISHED.code))
        codes[runs.event == Event.GOAL] = Status.REACHED.code
        is_known_to_fail = self.fails_at[places] < NEVER
        self.last_step[places[is_known_to_fail]] = self.fails_at[places[is_known_to_fail]] - 1
        codes[runs.step == self.fails_at[places] - 1] = Status.DIVERGED.code
        if (has_failed := runs.event >= Event.LOSS_NOT_FINITE).any():
            codes[has_failed] = Status.DIVERGED.code
            goes_back = has_failed & (runs.step > before.step)
            codes[goes_back] = GOING
            runs = self._put_back(before, runs, places, goes_back)
        return runs, codes

    def _put_back(self, before: Runs, runs: Runs, places: np.ndarray, failed: np.ndarray) -> Runs:
        """A run that is no longer finite takes this round again, and stops short of the failure."""
        step, is_exact = runs.step[failed], runs.event[failed] == Event.LOSS_NOT_FINITE
        halfway = before.step[failed] + (step - before.step[failed]) // 2
        self.fails_at[places[failed]] = step
        self.last_step[places[failed]] = np.where(is_exact, step - 1, halfway)
        before = before._replace(event=np.zeros_like(before.event))
        return either(failed, before, runs)

    def midway(self, runs: Runs, places: np.ndarray, codes: np.ndarray) -> Runs:
        """Those still going that are at a minimum, stuck or cycling get their codes."""
        motion, limits, goal = runs.motion, self.limits, self.job.settings.has_goal
        is_checked = (codes == GOING) & (runs.step == motion.step) & (runs.event != Event.NONE)
        is_candidate = (codes == GOING) & (runs.event == Event.CANDIDATE)
        if not (is_checked.any() or is_candidate.any()):
            return runs
        is_frozen = is_checked & (motion.move == 0)
        if "move" in runs.last_update:
            is_frozen |= is_candidate & (runs.last_update["move"] == 0)
        is_stuck = is_cycling = np.zeros(len(places), bool)
        if self.traced.repeats_itself:
            # With a state, such as a velocity, one return to a point can be chance.
            has_state = bool(runs.optimizer_state)
            repeats = is_checked & (motion.returns > has_state)
            is_stuck = (repeats & motion.is_still) | (is_frozen & (not has_state))
            is_cycling = repeats & ~is_stuck
        codes[is_stuck], codes[is_cycling] = Status.STALLED.code, Status.CYCLING.code
        self._mark_flung(runs, places, codes)

        is_slow = is_checked & (motion.move <= limits.slow) & (not goal)
        is_final = is_stuck | (is_cycling & (motion.move <= limits.loose))
        asked = np.flatnonzero(is_candidate | is_slow | is_final)
        if not (len(asked) and self._can_verify):
            return runs
        error = np.full(len(places), np.inf)
        error[asked] = self._verify(runs.x[asked], places[asked]).error
        gains_nothing = is_slow & (error >= self.last_error[places] / 2)
        can_do_no_better = is_final | gains_nothing | (is_frozen & (not self.job.is_noisy))
        has_arrived = error <= np.where(can_do_no_better, limits.loose, limits.tol)
        codes[has_arrived] = Status.CONVERGED.code
        self.last_error[places[is_slow]] = error[is_slow]
        return self._heard_later(runs, places, is_candidate & ~has_arrived, error)

    def _heard_later(
        self, runs: Runs, places: np.ndarray, rejected: np.ndarray, error: np.ndarray
    ) -> Runs:
        """A failed candidate is next heard when its gradient has shrunk as its error must."""
        if not rejected.any():
            return runs
        doubling = 2 ** np.minimum(self.rejections[places], 30) - 1
        silence = np.where(error < tolerances.NEARLY_THERE, doubling, NEVER)
        steps = checkpoints(self.first_step, self.budget, early_stop=True)
        quiet_until = np.minimum(runs.step + silence, steps[steps.searchsorted(runs.step, "right")])
        small = runs.grad_norm * self.limits.tol / error / 2
        self.rejections[places[rejected]] += 1
        return runs._replace(
            quiet_until=np.where(rejected, quiet_until, runs.quiet_until).astype(np.int32),
            small_gradient=np.where(rejected, small, runs.small_gradient).astype(self.job.dtype),
        )

    def at_end(
        self, runs: Runs, places: np.ndarray, score: np.ndarray, ahead: LookAhead
    ) -> np.ndarray:
        """The codes of runs that have used all their steps. `score` is the loss over all rows."""
        motion, limits, is_noisy = runs.motion, self.limits, self.job.is_noisy
        codes = np.full(len(places), Status.UNFINISHED.code, np.int8)
        if self.traced.repeats_itself and self.budget - self.first_step > 1:
            codes[motion.is_back] = Status.CYCLING.code
        codes[motion.is_back & motion.is_still] = Status.STALLED.code
        if self.traced.pauses:
            codes[:] = Status.UNFINISHED.code

        near, rise = 4 * limits.loose, runs.loss - runs.first_loss
        # One small step says little with noise, and a check of a large network is costly.
        is_slow = ~((motion.drift if is_noisy else motion.move) > near)
        is_level = np.abs(rise) <= 4 * limits.eps * np.abs(runs.loss)
        asked = np.flatnonzero(is_slow | is_level | (runs.grad_norm <= near * runs.first_grad_norm))
        if len(asked) and self._can_verify:
            verdicts = self._verify(runs.x[asked], places[asked])
            is_trap = (verdicts.shape == Shape.SADDLE) | (verdicts.shape == Shape.PLATEAU)
            is_trapped = is_trap & (motion.move[asked] <= limits.eps ** (2 / 3))
            codes[asked[is_trapped]] = Status.STALLED.code
            codes[asked[verdicts.error <= limits.loose]] = Status.CONVERGED.code

        self._mark_flung(runs, places, codes)

        steepening = runs.grad_norm / runs.first_grad_norm
        if is_noisy:
            growth = np.minimum(np.abs(rise / runs.first_loss), steepening**2)
            may_grow = growth > tolerances.NOISY_GROWTH
        else:
            is_rising = (rise > 0) | (runs.loss > motion.earlier_loss)
            may_grow = (steepening > tolerances.STEEPER) | (is_rising & (steepening > 1))
        suspects = np.flatnonzero(may_grow & (codes == Status.UNFINISHED.code))
        if len(suspects):
            grows = self._grows_for_ever(take(runs, suspects), places[suspects], ahead)
            codes[suspects[grows]] = Status.DIVERGED.code
        is_spoilt = ~np.isfinite(score)
        if self.traced.skips_batches and is_spoilt.any():  # One bad row spoils any score.
            is_spoilt &= ~np.isfinite(runs.loss) & (motion.drift == 0)
        codes[is_spoilt] = Status.DIVERGED.code
        return codes

    def _mark_flung(self, runs: Runs, places: np.ndarray, codes: np.ndarray) -> None:
        """A run that was thrown so far out and up that rounding has stopped it has diverged."""
        stalled, far = np.flatnonzero(codes == Status.STALLED.code), tolerances.FLUNG
        reach, first_reach = (
            np.abs(x).max(axis=1) for x in (runs.x[stalled], self.x0[places[stalled]])
        )
        is_high = runs.loss[stalled] > far * np.abs(runs.first_loss[stalled])
        codes[stalled[is_high & (reach > far * (first_reach + 1))]] = Status.DIVERGED.code

    def _grows_for_ever(self, runs: Runs, places: np.ndarray, ahead: LookAhead) -> np.ndarray:
        """Whether, given ever more steps, each run's loss and gradient only grow, or overflow."""
        job, is_growing = self.job, np.ones(len(places), bool)
        if job.problem.quadratic and method_of(job.optimizer) == "descent" and not job.is_noisy:
            # Its loss is a sum of exponentials in the step: once it rises, it always will.
            earlier = np.where(
                np.isnan(runs.motion.earlier_loss), runs.first_loss, runs.motion.earlier_loss
            )
            going = np.flatnonzero(~(runs.loss - earlier > self.limits.loose * np.abs(earlier)))
        else:
            going = np.arange(len(places))
        affordable = min(tolerances.WORK_AHEAD / self.traced.step_work, tolerances.MOST_STEPS_AHEAD)
        most = min(self.budget + max(tolerances.SHARE_AHEAD * self.budget, affordable), NEVER - 2)
        # An even number of steps, since a run may swing; and enough to show through any noise.
        window = 2 * max(1, self.budget // 8 if job.is_noisy else min(self.budget // 64, 30))
        runs, step = take(runs, going), self.budget
        runs = runs._replace(quiet_until=np.full_like(runs.step, NEVER))
        while len(going) and (step == self.budget or step + window <= most):
            step, window = step + window, 2 * window
            later = ahead(runs, places[going], np.full_like(runs.step, step))
            has_overflowed = later.event >= Event.LOSS_NOT_FINITE
            change, before = (np.abs(each.loss - each.first_loss) for each in (later, runs))
            grew = (later.grad_norm >= runs.grad_norm) & (change > before) & (later.step == step)
            is_growing[going] = has_overflowed | grew
            kept = np.flatnonzero(grew & ~has_overflowed)
            runs, going = take(later, kept), going[kept]
        return is_growing

    @property
    def _can_verify(self) -> bool:
        """A minimum on a sample is none, and the steps do not descend a score that has a state.

        For a large model on many rows, the check would cost many times what its batches did.
        """
        job, problem = self.job, self.job.problem
        is_large = problem.layout.size > MOST_DENSE_IF_CHEAP and not problem.quadratic
        return not (
            problem.stream or problem.state_arrays or (is_large and job.sample is not job.score)
        )

    def _verify(self, x: np.ndarray, places: np.ndarray) -> curvature.Verdicts:
        x0, limits = self.x0[places], self.limits
        verdicts = self._verifier(x, x0)
        if self.job.settings.tol is None:
            # Far from zero, a run can be relatively near a minimum with most of its way to go.
            shares = np.abs(x - x0) / (np.abs(x) + np.abs(x0) + np.finfo(x.dtype).tiny)
            travel = tolerances.SHARE_OF_WAY_LEFT * np.einsum("ij->i", shares)
            most = np.maximum(travel, 4 * ROUNDING_MOVE * limits.eps)
            verdicts.refuse((most < verdicts.error) & (verdicts.error <= limits.loose), Shape.SLOPE)
        return verdicts

    @functools.cached_property
    def _verifier(self) -> curvature.Verifier:
        problem, objective = self.job.problem, self.job.objective
        if self.job.is_noisy and problem.quadratic:  # A Hessian is worth reducing the table for.
            objective = Objective.of(problem, problem.compact(np.inf))
        return curvature.Verifier(
            objective, self.x0, self.limits.loose, problem.quadratic, problem.rounded_bounds
        )
