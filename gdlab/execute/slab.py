"""One worker's share of a job, taken from its start to its verdicts."""

import dataclasses
import threading
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from gdlab.core.objective import precision
from gdlab.execute import score
from gdlab.execute.driver import Driver
from gdlab.execute.kernel import Event, Orders, Runs
from gdlab.execute.outcome import Outcome, Status
from gdlab.execute.program import Program
from gdlab.execute.referee import NEVER, Referee
from gdlab.execute.trace import Trace


@dataclasses.dataclass
class Slab:
    """Some runs of a program's job. `work` may be stopped, and watched, from another thread."""

    program: Program
    runs: np.ndarray
    width: int
    keeps_history: bool = False
    after: Outcome | None = None
    stop: threading.Event = dataclasses.field(default_factory=threading.Event)
    steps_done: int = 0  # Those of a run that has ended count in full.

    def work(self, device: Any) -> Outcome:
        """The outcome's arrays hold these runs alone."""
        # Overflow is one of the things that this lab is for.
        with (
            precision(self.program.job.dtype),
            np.errstate(all="ignore"),
            jax.debug_nans(False),
            jax.debug_infs(False),
            jax.disable_jit(False),
        ):
            return self._work(device)

    def _work(self, device: Any) -> Outcome:
        program, job, count = self.program, self.program.job, len(self.runs)
        x0 = job.start_table[job.start_rows(self.runs)]
        seeds = (
            job.values("seed", self.runs)
            if "seed" in job.axes
            else np.full(count, job.settings.seed)
        )
        swept = {name: job.values(name, self.runs).astype(job.dtype) for name in job.optimizer.axes}
        trace = Trace.blank(job, count, self.keeps_history)
        driver = Driver(program, device, self.width, seeds, swept, trace)
        if job.problem.takes_key and driver.one_seed is None:
            swept["seed"] = seeds.astype(np.uint32)
        runs, orders = self._at_start(driver, x0, swept)

        going = np.arange(count)
        driver.advance(runs, orders, going, lambda steps: True)
        referee = Referee(program, runs, orders, x0)
        orders.watch_from[:] = program.first_step
        while len(going := referee.judge(going)) and not self.stop.is_set():
            left = (job.budget - runs.step[going].astype(int)).sum()
            self.steps_done = count * job.budget - int(left)
            driver.advance(runs, orders, going, self._keep_going)

        failed = np.flatnonzero(runs.event == Event.NOT_FINITE)
        runs.x[failed] = runs.previous[failed]
        runs.step[failed] = np.maximum(runs.step[failed] - 1, program.first_step)
        arrays = self._scores(runs, referee)
        if not self.stop.is_set():
            self._judge_goal(runs, referee, arrays["loss"])
            referee.judge_at_end(
                arrays["loss"],
                arrays["first_loss"],
                lambda rows, window: self._ahead(driver, runs, orders, rows, window),
            )
        grad_norm = np.sqrt(np.einsum("ij,ij->i", runs.gradient, runs.gradient))
        grad_norm[failed] = np.nan
        state = program.rule.unpacked(runs.state)
        arrays |= {
            "x": runs.x,
            "codes": referee.codes,
            "steps": runs.step,
            "grad_norm": grad_norm,
            "evaluations": job.optimizer.evaluations(state, runs.step),
        }
        is_kept = job.size == 1 and not len(failed)
        state = program.rule.unpacked([leaf[0] for leaf in runs.state]) if is_kept else None
        self.steps_done = count * job.budget
        return Outcome(job, arrays, trace, state, driver.seconds)

    def _keep_going(self, steps: int) -> bool:
        self.steps_done += steps
        return not self.stop.is_set()

    def _at_start(self, driver: Driver, x0: np.ndarray, swept: Any) -> tuple[Runs, Orders]:
        """Runs one step before their first: that step evaluates the start, and does not move."""
        count, first = len(x0), self.program.first_step
        if self.after is None:
            x, state = x0, driver.begin(x0, swept)
        else:
            x = self.after.x
            state = [np.array(leaf)[None] for leaf in self.program.rule.packed(self.after.state)]

        def full(value: Any, dtype: Any = np.int32) -> np.ndarray:
            return np.full(count, value, dtype)

        loss = full(np.nan, x.dtype)
        runs = Runs(x.copy(), x.copy(), np.zeros_like(x), state, loss, full(first - 1), full(0))
        return runs, Orders(full(first), full(NEVER), full(0, x.dtype), swept)

    def _scores(self, runs: Runs, referee: Referee) -> dict[str, np.ndarray]:
        program, job = self.program, self.program.job
        scores = {"loss": runs.loss, "first_loss": referee.first_loss}
        if self.stop.is_set() and len(self.runs) > 1:  # Passes over all rows may take long.
            return {} if job.is_noisy else scores
        if job.is_noisy:
            distinct, which = np.unique(job.start_rows(self.runs), return_inverse=True)
            scores["first_loss"] = score.losses(program.objective, job.start_table[distinct])[which]
            scores["loss"] = score.losses(program.objective, runs.x)
        if program.validation is not None:
            scores["validation_loss"] = score.losses(program.validation, runs.x)
        return scores

    def _judge_goal(self, runs: Runs, referee: Referee, loss: np.ndarray) -> None:
        """Without early stopping, the goal is tested at the end alone."""
        settings, until = self.program.job.settings, self.program.until
        if settings.early_stop or not settings.has_goal:
            return
        is_met = loss <= (-np.inf if settings.target_loss is None else settings.target_loss)
        if until is not None:
            is_met |= score.at_points(until, runs.x, until.graph.footprint + runs.x.shape[1])
        referee.codes[is_met & (runs.event != Event.NOT_FINITE)] = Status.REACHED.code

    def _ahead(
        self, driver: Driver, runs: Runs, orders: Orders, rows: np.ndarray, window: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Steps past the budget, taken by copies of these runs."""
        runs, orders = jax.tree.map(lambda array: array[rows], (runs, orders))
        runs.event[:], orders.watch_from[:] = Event.NONE, NEVER
        seconds = driver.seconds
        while len(going := np.flatnonzero(runs.event == Event.NONE)):
            orders.pause_at[:] += window
            driver.advance(runs, orders, going, lambda steps: True, record=False)
            driver.seconds = seconds
            yield (
                runs.loss.copy(),
                np.abs(runs.gradient).sum(axis=1),
                runs.event != Event.NOT_FINITE,
            )
