"""One worker's share of a job, taken from its start to its verdicts."""

import dataclasses
import functools
import threading
from typing import Any

import jax
import numpy as np

from gdlab.ambient import Ambient
from gdlab.core.arrays import precision
from gdlab.core.objective import Objective
from gdlab.execute import score, tiles
from gdlab.execute.kernel import Runs
from gdlab.execute.outcome import Outcome, Status
from gdlab.execute.records import Records, Unasked
from gdlab.execute.referee import GOING, Referee
from gdlab.execute.stepper import Stepper, concatenate, either, take
from gdlab.execute.traced_job import TracedJob
from gdlab.execute.validator import Validator


@dataclasses.dataclass
class Share:
    """Some runs of a job. `work` may be stopped, and watched, from another thread."""

    traced: TracedJob
    runs: np.ndarray
    most_side_by_side: int
    unasked: Unasked = Unasked.NOTHING
    after: Outcome | None = None  # A lone run to continue.
    ambient: Ambient = dataclasses.field(default_factory=Ambient.current)
    stop: threading.Event = dataclasses.field(default_factory=threading.Event)
    steps_done: int = 0  # Those of a run that has ended count in full.

    def work(self, device: Any) -> Outcome:
        """The outcome's arrays hold these runs alone."""
        # Overflow is one of the things that this lab is for.
        with (
            self.ambient.applied(),
            jax.default_device(device),
            precision(self.traced.job.dtype),
            np.errstate(all="ignore"),
            jax.debug_nans(False),
            jax.debug_infs(False),
            jax.disable_jit(False),
        ):
            return self._work(device)

    def _work(self, device: Any) -> Outcome:
        traced, job = self.traced, self.traced.job
        first_step = 0 if self.after is None else int(self.after.x_step[0])
        records = Records.blank(job, len(self.runs), self.unasked, first_step)
        tiling = tiles.Tiling.of(len(self.runs), traced.cost, device, self.most_side_by_side)
        stepper = Stepper(traced, self.runs, tiling, device, records, first_step)
        referee = Referee(traced, stepper.own.x0, first_step)
        start = stepper.begin(self.after)
        is_validated = Validator.is_needed(job, records is not None)
        validator = Validator(job, start, records is not None) if is_validated else None
        runs, codes = self._take_rounds(start, stepper, referee, validator)

        loss = self._sample_loss(runs)
        if not self.stop.is_set():
            has_reached = self._meets_goal_at_end(runs, loss) & (codes != Status.DIVERGED.code)
            codes[has_reached] = Status.REACHED.code
            left = np.flatnonzero(codes == Status.UNFINISHED.code)
            ahead = functools.partial(stepper.advance, keep_going=None)
            codes[left] = referee.at_end(take(runs, left), left, loss[left], ahead)
        if records:
            records.clear_after(runs.step, codes == Status.DIVERGED.code)
        state = traced.optimizer.state_tree(runs.optimizer_state)
        steps, evaluations = runs.step, job.optimizer.evaluations(state, runs.step)
        if validator and validator.best:
            runs = _at_best(runs, validator.best, codes)
            state, loss = traced.optimizer.state_tree(runs.optimizer_state), self._sample_loss(runs)
        self.steps_done = len(self.runs) * job.budget
        return Outcome(
            job,
            runs.x,
            runs.model_state,
            codes,
            steps,
            runs.step,
            evaluations,
            runs.grad_norm,
            runs.first_loss,
            loss,
            self._scored(job.validation_sample, runs) if job.validation_sample else None,
            records,
            validator and validator.table,
            jax.tree.map(lambda leaf: leaf[0], state) if job.size == 1 else None,
            stepper.seconds,
        )

    def _take_rounds(
        self, runs: Runs, stepper: Stepper, referee: Referee, validator: Validator | None
    ) -> tuple[Runs, np.ndarray]:
        """Advance, judge, and retire runs as they end. It gives them in order, with codes."""
        job, count, ended = self.traced.job, len(self.runs), []
        places = np.arange(count)
        while len(places):
            step = int(runs.step.max())
            length = tiles.steps_in_round(step - stepper.first_step, self.traced.step_work * count)
            last_step = np.minimum(referee.last_step[places], min(step + length, job.budget))
            if validator:
                last_step = np.minimum(last_step, validator.next_look(runs, places), dtype=np.int32)
            later = stepper.advance(runs, places, last_step, self._keep_going)
            runs, codes = referee.after_round(runs, later, places)
            if self.stop.is_set():
                codes[codes == GOING] = Status.UNFINISHED.code
            elif job.settings.early_stop:
                runs = referee.midway(runs, places, codes)
            if validator:
                is_over = validator.look(runs, places, codes != GOING)
                codes[is_over & np.isin(codes, [GOING, Status.UNFINISHED.code])] = (
                    Status.STOPPED.code
                )
            if len(over := np.flatnonzero(codes != GOING)):
                ended.append((take(runs, over), codes[over], places[over]))
            runs, places = _going(runs, places, codes)
            self.steps_done = (count - len(places)) * job.budget + int(runs.step.sum())
        runs, codes, places = concatenate(ended)
        return take((runs, codes), np.argsort(places))

    def _keep_going(self, steps: int) -> bool:
        self.steps_done += steps
        return not self.stop.is_set()

    def _sample_loss(self, runs: Runs) -> np.ndarray:
        job = self.traced.job
        return self._scored(job.sample, runs) if job.is_noisy else runs.loss

    def _scored(self, objective: Objective, runs: Runs) -> np.ndarray:
        if self.stop.is_set() and len(runs.x) > 1:  # Whoever pressed Ctrl-C is waiting.
            return np.full(len(runs.x), np.nan)
        return score.losses(objective, runs.x, runs.model_state)

    def _meets_goal_at_end(self, runs: Runs, loss: np.ndarray) -> np.ndarray:
        """Without early stopping, the goal is tested at the end alone."""
        settings, until = self.traced.job.settings, self.traced.until
        is_met = np.zeros(len(loss), bool)
        if not settings.early_stop and settings.target_loss is not None:
            is_met |= loss <= self.traced.job.target
        if not settings.early_stop and until is not None:
            is_met |= score.goal_is_met(until, self.traced.problem.layout, runs.x)
        return is_met


def _at_best(runs: Runs, best: Runs, codes: np.ndarray) -> Runs:
    """The runs at their best points. Where that is an earlier one, no verdict on the last holds."""
    goes_back = (best.step < runs.step) & ~np.isin(
        codes, [Status.DIVERGED.code, Status.REACHED.code]
    )
    codes[goes_back & (codes != Status.UNFINISHED.code)] = Status.STOPPED.code
    return either(goes_back, best, runs)


def _going(runs: Runs, places: np.ndarray, codes: np.ndarray) -> tuple[Runs, np.ndarray]:
    """Those that go on, in order of their steps, so that runs side by side seldom wait."""
    rows = np.flatnonzero(codes == GOING)
    rows = rows[np.argsort(runs.step[rows], kind="stable")]
    return take(runs, rows), places[rows]
