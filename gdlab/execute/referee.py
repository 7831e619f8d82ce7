"""When a run is over, and with which status.

The compiled loop only raises events. Everything here depends on a run's own steps, never on its
tile, so a run in a sweep gets the verdict that it would get alone.
"""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from gdlab import curvature
from gdlab.core.objective import Objective
from gdlab.curvature import Shape
from gdlab.execute.kernel import ROUNDING_MOVE, Event, Orders, Runs
from gdlab.execute.outcome import Status
from gdlab.execute.program import Program
from gdlab.optimizers import method_of

DEFAULT_TOL = {"float64": 1e-14, "float32": 5e-6}
NEVER = np.iinfo(np.int32).max
PLAIN_GROWTH = 1e6  # Growth by this factor needs no look ahead.
WINDOWS_AHEAD = 8
SHARE_OF_WAY_LEFT = 0.01

# The loss and the gradient's size, for some rows, after each window of further steps.
LookAhead = Callable[[np.ndarray, int], Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]]


def pauses(first: int, budget: int, early_stop: bool) -> np.ndarray:
    """The steps at which a run is compared with where it was at the pause before.

    Gaps are multiples of 12 or 60, so that a short cycle returns to the same point.
    """
    length = budget - first
    last = max(0, length - (60 if length >= 120 else 12 if length >= 24 else 2))
    doubling = [12, *(60 << k for k in range(26))] if early_stop else []
    return first + np.unique([0, *(n for n in doubling if 1.5 * n <= last), last, length])


class Referee:
    """Judges the runs of one slab, and gives them their next orders."""

    def __init__(self, program: Program, runs: Runs, orders: Orders, x0: np.ndarray) -> None:
        self.program, self.runs, self.orders, self.x0 = program, runs, orders, x0
        job, count = program.job, len(x0)
        self.settings, self.budget = job.settings, job.budget
        self.eps = float(np.finfo(job.dtype).eps)
        self.tol = job.settings.tol or DEFAULT_TOL[job.dtype.name]
        self.loose_tol = job.settings.tol or self.eps**0.5  # For a run that can do no better.
        self.repeats_itself = not (job.is_noisy or program.has_schedule)
        self.pauses = pauses(program.first_step, self.budget, job.settings.early_stop)
        self.codes = np.full(count, Status.UNFINISHED.code, np.int8)
        self.first_loss, self.first_slope = runs.loss.copy(), _size(runs.gradient)
        self.anchor, self.anchor_loss = runs.x.copy(), runs.loss.copy()
        self.has_returned = np.zeros(count, bool)
        self.last_error = np.full(count, np.inf)
        self.rejections = np.zeros(count, int)

    def judge(self, rows: np.ndarray) -> np.ndarray:
        """Settle the rows that have ended. Returns those that should go on."""
        runs = self.runs
        event = runs.event[rows]
        self.codes[rows[event == Event.NOT_FINITE]] = Status.DIVERGED.code
        self.codes[rows[event == Event.GOAL]] = Status.REACHED.code
        rows = rows[(self.codes[rows] == Status.UNFINISHED.code) & (runs.step[rows] < self.budget)]
        if self.settings.early_stop:
            self._judge_midway(rows)
            rows = rows[self.codes[rows] == Status.UNFINISHED.code]
        paused = rows[runs.step[rows] == self.orders.pause_at[rows]]
        self.anchor[paused], self.anchor_loss[paused] = _take(paused, runs.x, runs.loss)
        following = np.searchsorted(self.pauses, runs.step[paused], side="right")
        self.orders.pause_at[paused] = self.pauses[following]
        self.orders.small_gradient[paused] = self.tol * self.first_slope[paused]
        runs.event[rows] = Event.NONE
        return rows

    def _judge_midway(self, rows: np.ndarray) -> None:
        runs, goal = self.runs, self.settings.has_goal
        step = runs.step[rows]
        has_moved = step > self.program.first_step
        is_paused = has_moved & (step == self.orders.pause_at[rows])
        move = self._relative_move(rows, runs.previous)
        is_frozen = has_moved & (move == 0)
        is_back, is_still = self._against_anchor(rows, exactly=goal)
        is_back &= is_paused & self.repeats_itself
        # With a state, such as a velocity, one return to a point can be chance.
        is_sure = self.has_returned[rows] | (not self.program.has_state)
        self.has_returned[rows[is_paused]] = is_back[is_paused]
        is_stuck = is_back & is_still & is_sure
        if self.repeats_itself and not self.program.has_state:
            is_stuck |= is_frozen
        is_cycling = is_back & ~is_stuck & is_sure
        self.codes[rows[is_stuck]] = Status.STALLED.code
        self.codes[rows[is_cycling]] = Status.CYCLING.code

        is_candidate = runs.event[rows] == Event.CANDIDATE
        is_slow = is_paused & (move <= max(self.tol, self.eps ** (2 / 3))) & (not goal)
        if not (goal or has_moved.all()):
            is_candidate |= ~has_moved & _all(runs.gradient.take(rows, 0) == 0)
        is_final = is_stuck | (is_cycling & (move <= self.loose_tol))
        asked = np.flatnonzero(is_candidate | is_slow | is_final)
        if not len(asked):
            return
        rows = rows[asked]
        error = self._verify(rows).error
        no_progress = is_slow[asked] & (error >= self.last_error[rows] / 2)
        can_do_no_better = is_final[asked] | no_progress | (is_frozen[asked] & self.repeats_itself)
        has_arrived = error <= np.where(can_do_no_better, self.loose_tol, self.tol)
        self.codes[rows[has_arrived]] = Status.CONVERGED.code
        self.last_error[rows[is_slow[asked]]] = error[is_slow[asked]]
        rejected = is_candidate[asked] & ~has_arrived
        self._watch_later(rows[rejected], error[rejected])

    def _watch_later(self, rows: np.ndarray, error: np.ndarray) -> None:
        """A failed candidate is next heard when its gradient has shrunk as its error must."""
        runs, orders = self.runs, self.orders
        orders.small_gradient[rows] = _size(runs.gradient[rows]) * self.tol / error / 2
        silence = np.where(error < 1e-3, 2 ** np.minimum(self.rejections[rows], 30) - 1, NEVER)
        step = runs.step[rows].astype(np.int64)
        orders.watch_from[rows] = np.minimum(step + silence, orders.pause_at[rows])
        self.rejections[rows] += 1

    def judge_at_end(self, score: np.ndarray, first_score: np.ndarray, ahead: LookAhead) -> None:
        """Settle the runs that have used all their steps. Scores are losses over all rows."""
        runs = self.runs
        rows = np.flatnonzero(self.codes == Status.UNFINISHED.code)
        if not len(rows):
            return
        move = self._relative_move(rows, runs.previous)
        slope = _size(runs.gradient.take(rows, 0))
        has_moved = self.budget > self.program.first_step
        is_back, is_still = self._against_anchor(rows, exactly=False)
        is_stalled = is_back & is_still & has_moved
        if self.repeats_itself and self.budget - self.pauses[-2:][0] > 1:
            self.codes[rows[is_back & ~is_still]] = Status.CYCLING.code
        self.codes[rows[is_stalled]] = Status.STALLED.code

        near = 4 * self.loose_tol
        is_level = np.abs(score - first_score)[rows] <= 4 * self.eps * np.abs(score[rows])
        # One small step says little with noise, and a check of a large network is costly.
        drift = self._relative_move(rows, self.anchor) if self.program.job.is_noisy else move
        asked = np.flatnonzero(
            (drift <= near) | (slope <= near * self.first_slope[rows]) | is_level
        )
        if len(asked):
            verdicts = self._verify(rows[asked])
            is_trap = (verdicts.shape == Shape.SADDLE) | (verdicts.shape == Shape.PLATEAU)
            is_trapped = is_trap & (move[asked] <= self.eps ** (2 / 3)) & has_moved
            self.codes[rows[asked[is_trapped]]] = Status.STALLED.code
            self.codes[rows[asked[verdicts.error <= self.loose_tol]]] = Status.CONVERGED.code

        rise, steepening = score[rows] - first_score[rows], slope / self.first_slope[rows]
        is_open = self.codes[rows] == Status.UNFINISHED.code
        distance, before = np.abs(np.stack([runs.loss, self.anchor_loss]) - self.first_loss)[
            :, rows
        ]
        growth = np.minimum(np.abs(rise / first_score[rows]), steepening**2)
        is_plain = is_open & (growth > PLAIN_GROWTH) & (distance > 2 * before)
        if self.program.job.is_noisy:  # Its growth is not steady, and it has no batches ahead.
            is_plain |= is_open & (growth > PLAIN_GROWTH**2)
        self.codes[rows[is_plain | ~np.isfinite(score[rows])]] = Status.DIVERGED.code
        if not self.program.job.is_noisy:
            is_rising = (rise > 0) | (steepening > 100) | (runs.loss[rows] > self.anchor_loss[rows])
            is_suspect = is_open & ~is_plain & is_rising & (steepening > 1)
            job = self.program.job
            if job.problem.quadratic and method_of(job.optimizer) == "descent":
                # Its loss is a sum of exponentials in the step: once it rises, it always will.
                loss, earlier = runs.loss[rows], self.anchor_loss[rows]
                has_risen = is_suspect & (loss - earlier > self.loose_tol * np.abs(earlier))
                self.codes[rows[has_risen]] = Status.DIVERGED.code
                is_suspect &= ~has_risen
            self._look_ahead(rows[is_suspect], ahead)

    def _look_ahead(self, rows: np.ndarray, ahead: LookAhead) -> None:
        """A run is diverging if, given more steps, its loss and gradient only ever grow faster."""
        if not len(rows):
            return
        loss, slope = self.runs.loss[rows], _size(self.runs.gradient[rows])
        change = rate = np.zeros(len(rows))
        is_growing, is_certain = np.ones(len(rows), bool), np.zeros(len(rows), bool)
        windows = ahead(rows, 2 * int(np.clip(self.budget // 64, 1, 30)))
        for new_loss, new_slope, is_finite in itertools.islice(windows, WINDOWS_AHEAD):
            new_change, new_rate = np.abs(new_loss - loss), np.log(new_slope / slope)
            is_growing &= is_certain | ~is_finite | ((new_change > change) & (new_rate > 0))
            is_exponential = (rate <= new_rate * (1 + 1e-6)) & (new_rate <= 1.01 * rate)
            is_certain |= ~is_finite | is_exponential
            loss, slope, change, rate = new_loss, new_slope, new_change, new_rate
            if (is_certain | ~is_growing).all():
                break
        self.codes[rows[is_growing]] = Status.DIVERGED.code

    def _relative_move(self, rows: np.ndarray, since: np.ndarray) -> np.ndarray:
        x, earlier, x0 = _take(rows, self.runs.x, since, self.x0)
        move = _size(x - earlier)
        return np.where(move == 0, 0, move / (_size(x) + _size(x0)))

    def _against_anchor(self, rows: np.ndarray, exactly: bool) -> tuple[np.ndarray, np.ndarray]:
        """Whether each run is where it was at its last pause, and where it was a step ago."""
        x, previous, anchor = _take(rows, self.runs.x, self.runs.previous, self.anchor)
        scale = 0 if exactly else np.maximum(np.abs(x), np.abs(self.x0.take(rows, 0)))
        rounding = ROUNDING_MOVE * self.eps * scale
        return _all(np.abs(x - anchor) <= rounding), _all(np.abs(x - previous) <= rounding)

    def _verify(self, rows: np.ndarray) -> curvature.Verdicts:
        runs = self.runs
        known = [] if self.program.job.is_noisy else [runs.loss, runs.gradient]
        x, x0, *known = _take(rows, runs.x, self.x0, *known)
        verdicts = self._verifier(x, x0, *known)
        if self.settings.tol is None:
            # Far from zero, a run can be relatively near a minimum with most of its way to go.
            travel = _size((x - x0) / (np.abs(x) + np.abs(x0) + np.finfo(x.dtype).tiny))
            most = np.maximum(SHARE_OF_WAY_LEFT * travel, 4 * ROUNDING_MOVE * self.eps)
            verdicts.refuse(
                (most < verdicts.error) & (verdicts.error <= self.loose_tol), Shape.SLOPE
            )
        return verdicts

    @functools.cached_property
    def _verifier(self) -> curvature.Verifier:
        job, objective = self.program.job, self.program.objective
        problem = job.problem
        if job.is_noisy and problem.quadratic:  # A Hessian is worth reducing the table for.
            objective = Objective.of(problem, problem.compact(np.inf), job.dtype, is_mean=True)
        return curvature.Verifier(objective, self.x0, self.loose_tol, problem.quadratic)


def _size(vectors: np.ndarray) -> np.ndarray:
    """The sum of magnitudes in each row. A product is far quicker than `sum` on short rows."""
    return np.einsum("ij->i", np.abs(vectors))


def _all(flags: np.ndarray) -> np.ndarray:
    is_short = flags.shape[1] <= 8
    return np.asarray(functools.reduce(np.logical_and, flags.T) if is_short else flags.all(axis=1))


def _take(rows: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
    """Several times quicker than indexing, on short rows."""
    return [array.take(rows, 0) for array in arrays]
