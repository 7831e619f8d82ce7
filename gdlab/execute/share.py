"""One worker's share of a job, taken from its start to its verdicts."""

import dataclasses
import functools
import threading
from typing import Any

import jax
import numpy as np

from gdlab.core.arrays import precision
from gdlab.execute import score, tiles
from gdlab.execute.kernel import Runs
from gdlab.execute.outcome import Outcome, Status
from gdlab.execute.records import Records
from gdlab.execute.referee import GOING, Referee
from gdlab.execute.stepper import Stepper, concatenate, take
from gdlab.execute.traced_job import TracedJob


@dataclasses.dataclass
class Share:
    """Some runs of a job. `work` may be stopped, and watched, from another thread."""

    traced: TracedJob
    runs: np.ndarray
    most_side_by_side: int
    keeps_history: bool = False
    after: Outcome | None = None  # A lone run to continue.
    stop: threading.Event = dataclasses.field(default_factory=threading.Event)
    steps_done: int = 0  # Those of a run that has ended count in full.

    def work(self, device: Any) -> Outcome:
        """The outcome's arrays hold these runs alone."""
        # Overflow is one of the things that this lab is for.
        with (
            precision(self.traced.job.dtype),
            np.errstate(all="ignore"),
            jax.debug_nans(False),
            jax.debug_infs(False),
            jax.disable_jit(False),
        ):
            return self._work(device)

    def _work(self, device: Any) -> Outcome:
        traced, job = self.traced, self.traced.job
        first_step = 0 if self.after is None else int(self.after.steps[0])
        records = Records.blank(job, len(self.runs), self.keeps_history, first_step)
        tiling = tiles.Tiling.of(len(self.runs), traced.cost, device, self.most_side_by_side)
        stepper = Stepper(traced, self.runs, tiling, device, records, first_step)
        referee = Referee(traced, stepper.own.x0, first_step)
        runs, places, codes = self._take_rounds(stepper, referee)

        loss, validation_loss = self._scores(runs)
        if not self.stop.is_set():
            codes[self._meets_goal_at_end(runs, loss) & (codes != Status.DIVERGED.code)] = (
                Status.REACHED.code
            )
            left = np.flatnonzero(codes == Status.UNFINISHED.code)
            ahead = functools.partial(stepper.advance, keep_going=None)
            codes[left] = referee.at_end(take(runs, left), places[left], loss[left], ahead)
        state = traced.optimizer.state_tree(runs.optimizer_state)
        evaluations = job.optimizer.evaluations(state, runs.step)
        arrays = runs.x, codes, runs.step, evaluations, loss, runs.grad_norm, runs.first_loss
        in_order = np.empty_like(places)
        in_order[places] = np.arange(len(places))
        is_sorted = (places[1:] > places[:-1]).all()
        arrays = jax.tree.map(
            lambda a: a if is_sorted else a.take(in_order, 0), (*arrays, validation_loss)
        )
        outcome = Outcome(job, *arrays)
        outcome.records, outcome.seconds = records, stepper.seconds
        if records:
            records.clear_after(outcome.steps, outcome.codes == Status.DIVERGED.code)
        if job.size == 1:
            outcome.state = jax.tree.map(lambda leaf: leaf[0], state)
        self.steps_done = len(places) * job.budget
        return outcome

    def _take_rounds(
        self, stepper: Stepper, referee: Referee
    ) -> tuple[Runs, np.ndarray, np.ndarray]:
        """Advance, judge, and retire runs as they end. Gives them, their places and codes."""
        job, count, ended = self.traced.job, len(self.runs), []
        runs, places = stepper.begin(self.after), np.arange(count)
        while len(places):
            taken = int(runs.step.max()) - stepper.first_step
            horizon = (
                stepper.first_step
                + taken
                + tiles.steps_in_round(taken, self.traced.step_work * count)
            )
            last_step = np.minimum(referee.last_step[places], min(horizon, job.budget))
            later = stepper.advance(runs, places, last_step, self._keep_going)
            runs, codes = referee.after_round(runs, later, places)
            if self.stop.is_set():
                codes[codes == GOING] = Status.UNFINISHED.code
            if len(over := np.flatnonzero(codes != GOING)):
                ended.append((take(runs, over), places[over], codes[over]))
            runs, places = _going(runs, places, codes)
            if len(places) and job.settings.early_stop:
                runs, codes = referee.midway(runs, places)
                if len(over := np.flatnonzero(codes != GOING)):
                    ended.append((take(runs, over), places[over], codes[over]))
                runs, places = _going(runs, places, codes)
            self.steps_done = (count - len(places)) * job.budget + int(runs.step.sum())
        return concatenate(ended)

    def _keep_going(self, steps: int) -> bool:
        self.steps_done += steps
        return not self.stop.is_set()

    def _scores(self, runs: Runs) -> tuple[np.ndarray, np.ndarray | None]:
        """The loss over all rows, and over the validation rows."""
        job, unknown = self.traced.job, np.full(len(runs.x), np.nan)
        is_hurried = self.stop.is_set() and len(runs.x) > 1  # Passes over all rows may take long.

        def scored(objective: Any) -> np.ndarray:
            return unknown if is_hurried else score.losses(objective, runs.x)

        loss = scored(job.score) if job.is_noisy else runs.loss
        return loss, None if job.validation is None else scored(job.validation)

    def _meets_goal_at_end(self, runs: Runs, loss: np.ndarray) -> np.ndarray:
        """Without early stopping, the goal is tested at the end alone."""
        settings, until = self.traced.job.settings, self.traced.until
        is_met = np.zeros(len(loss), bool)
        if not settings.early_stop and settings.target_loss is not None:
            is_met |= loss <= settings.target_loss
        if not settings.early_stop and until is not None:
            is_met |= score.at_points(
                until, self.traced.problem.layout, runs.x, until.graph.footprint
            )
        return is_met


def _going(runs: Runs, places: np.ndarray, codes: np.ndarray) -> tuple[Runs, np.ndarray]:
    """Those that go on, in order of their steps, so that runs side by side seldom wait."""
    rows = np.flatnonzero(codes == GOING)
    rows = rows[np.argsort(runs.step[rows], kind="stable")]
    return take(runs, rows), places[rows]
