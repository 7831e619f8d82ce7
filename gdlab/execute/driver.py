"""The calls that take tiles of runs through the kernel, and keep what it records."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from gdlab.execute import kernel, tiles
from gdlab.execute.compiling import compiled
from gdlab.execute.feed import Feed
from gdlab.execute.kernel import Event, Orders, Plan, Runs, Stretch
from gdlab.execute.program import Program
from gdlab.execute.rule import Rule
from gdlab.execute.trace import Trace

NUMBERS_IN_FIRST_CALL = 10**8
SHORT_CALL, LONG_CALL = 0.05, 0.5  # Seconds. Between calls, Ctrl-C is heard.
MOST_MARKS_IN_CALL = 1024
NUMBERS_RECORDED_IN_CALL = 2**17
LANES_LAST_UP_TO = 2**11  # Numbers computed in one step of a run.
WHOLE_LOOP_UP_TO = 2**14  # Numbers computed in one step of a group.
SPRINT_FROM_WIDTH, SPRINT_FROM_STEPS = 128, 5 * 10**7  # Steps of all runs: a second loop must pay.
NO_MARK, NEVER_DUE = np.iinfo(np.int32).max, -1

# It hears how many steps a call took, and says whether to go on.
KeepGoing = Callable[[int], bool]


class Driver:
    """Drives one slab on one device. Use it in the job's precision."""

    def __init__(
        self,
        program: Program,
        device: Any,
        width: int,
        seeds: np.ndarray,
        swept: Any,
        trace: Trace | None,
    ) -> None:
        job, batches = program.job, program.batches
        self.program, self.device, self.width, self.seeds = program, device, width, seeds
        self.trace, self.seconds = trace, 0.0
        self.one_seed = int(seeds[0]) if (seeds == seeds[0]).all() else None
        self.shared = program.shared(self.one_seed, swept)
        self.is_cpu = tiles.kind(device) == "cpu"
        if device != jax.local_devices()[0] or not self.is_cpu:
            self.shared = jax.device_put(self.shared, device)
        self.feed = None
        if batches:
            differ = self.one_seed is None and batches.order is None and width > 1
            self.feed = Feed(batches, self.shared.rows, job.budget, differ, self.is_cpu)
        self.plan = self._plan()
        pays = width >= SPRINT_FROM_WIDTH and job.size * job.budget >= SPRINT_FROM_STEPS
        self.sprint = (
            dataclasses.replace(self.plan, sprints=True)
            if pays and program.only_steps(device, bool(trace))
            else None
        )
        numbers = sum(trace.arrays[name][0, 0].size for name in self.plan.recorded) if trace else 1
        self.slots = min(max(2, NUMBERS_RECORDED_IN_CALL // (width * numbers)), MOST_MARKS_IN_CALL)
        self.reach = max(1, NUMBERS_IN_FIRST_CALL // (program.step_work * width))
        self._loops: dict[bool, Callable[..., Any]] = {}

    def _plan(self) -> Plan:
        program, job, trace = self.program, self.program.job, self.trace
        batches, feed = program.batches, self.feed
        recorded = tuple(trace.arrays) if trace else ()
        if trace and trace.is_thinned:  # Such a path is taken between calls.
            recorded = tuple(name for name in recorded if name != "path")
        group = program.group(self.device, bool(trace))
        return Plan(
            program.rule,
            group if group and not self.width % group else self.width,
            lanes_last=program.footprint <= LANES_LAST_UP_TO
            and job.problem.layout.size <= 32
            and not program.rule.searches,
            watches=job.settings.early_stop and not job.settings.has_goal and not job.is_noisy,
            sprints=False,
            takes_key=job.problem.takes_key,
            short_size=batches.short_size if batches else 0,
            own_batches=bool(feed and feed.own_batches),
            is_gathered=bool(feed and feed.gathers),
            recorded=recorded,
            records_score=job.is_noisy and bool(job.settings.record_every),
        )

    def begin(self, x: np.ndarray, values: dict[str, np.ndarray]) -> list[np.ndarray]:
        """The optimizer's first state for each run."""
        if not jax.tree.leaves(self.program.rule.state_shapes):
            return []
        states, begin = [], None
        for first in range(0, len(x), self.width):
            rows = self._padded(np.arange(first, min(first + self.width, len(x))))
            arguments = self.shared.values, {k: v[rows] for k, v in values.items()}, x[rows]
            begin = begin or compiled(_begin, self.program.rule, self.device, arguments)
            states.append(begin(*arguments))
        return [np.concatenate(parts)[: len(x)] for parts in zip(*states, strict=True)]

    def advance(
        self,
        runs: Runs,
        orders: Orders,
        rows: np.ndarray,
        keep_going: KeepGoing,
        record: bool = True,
    ) -> None:
        """Take these rows of `runs`, in place, each to its next event or pause."""
        has_begun = runs.step[rows[0]] >= self.program.first_step
        for plan in [self.sprint, self.plan] if self.sprint and has_begun else [self.plan]:
            rows = rows[runs.step[rows] < orders.pause_at[rows]]
            # Runs in a tile wait for the one that is behind.
            rows = rows[np.argsort(runs.step[rows], kind="stable")]
            for first in range(0, len(rows), self.width):
                if keep_going(0):
                    some = rows[first : first + self.width]
                    self._advance_tile(plan, runs, orders, some, keep_going, record)

    def _advance_tile(
        self,
        plan: Plan,
        runs: Runs,
        orders: Orders,
        rows: np.ndarray,
        keep_going: KeepGoing,
        record: bool,
    ) -> None:
        lanes = self._padded(rows)
        is_all = len(runs.x) == self.width == 1  # Then large arrays need no copy.
        tile, orders = jax.tree.map(lambda a: a if is_all else a.take(lanes, 0), (runs, orders))
        orders.pause_at[len(rows) :] = NEVER_DUE
        step, busy = tile.step, np.arange(self.width) < len(rows)
        while busy.any():
            stretch = self._stretch(int(step[busy].min()), int(orders.pause_at[busy].max()), lanes)
            arguments = self.shared, tile, orders, stretch
            if plan.sprints not in self._loops:
                whole = self.is_cpu and plan.width * self.program.footprint <= WHOLE_LOOP_UP_TO
                whole &= not (
                    plan.records_score or (self.shared.objective and self.program.batches)
                )
                self._loops[plan.sprints] = compiled(
                    kernel.advance, plan, self.device, arguments, whole
                )
            began = time.perf_counter()
            tile, records = self._loops[plan.sprints](*arguments)
            before, step, event = step, np.asarray(tile.step), np.asarray(tile.event)
            self._pace(time.perf_counter() - began, stretch)
            if record and self.trace:
                self._keep(self.trace, rows, stretch, records, tile)
            busy = kernel.has_steps_left(event, step, stretch.end, orders.pause_at)
            if not keep_going(int((step - before)[: len(rows)].sum())):
                break
        is_range = (np.diff(rows) == 1).all()  # Then a slice is several times quicker.
        place = slice(rows[0], rows[-1] + 1) if is_range else rows
        for array, new in zip(jax.tree.leaves(runs), jax.tree.leaves(tile), strict=True):
            array[place] = np.asarray(new)[: len(rows)]

    def _padded(self, rows: np.ndarray) -> np.ndarray:
        return rows if len(rows) == self.width else rows.take(np.arange(self.width), mode="clip")

    def _stretch(self, start: int, end: int, lanes: np.ndarray) -> Stretch:
        end = min(end, start + self.reach)
        marks = None
        if self.trace:
            if self.trace.is_thinned:
                end = min([end, *_after(self.trace.path_steps, start, 1)])
            marks = np.full(self.slots, NO_MARK, np.int32)
            ahead = _after(self.trace.steps, start, self.slots)
            marks[: len(ahead)] = ahead
            end = min(end, int(marks[-1]))
        if self.feed is None:
            return Stretch(np.int32(start), np.int32(end), marks)
        seeds = self.seeds[lanes if self.plan.own_batches else lanes[:1]]
        first, block = self.feed.block(start, tuple(seeds.tolist()))
        end = min(end, first + self.feed.steps)
        return Stretch(np.int32(start), np.int32(end), marks, np.int32(first), block)

    def _pace(self, seconds: float, stretch: Stretch) -> None:
        self.seconds += seconds
        length = int(stretch.end - stretch.start)
        if seconds > LONG_CALL:
            self.reach = max(1, int(length * LONG_CALL / seconds / 2))
        elif seconds < SHORT_CALL and length == self.reach:
            self.reach *= 4

    def _keep(
        self, trace: Trace, rows: np.ndarray, stretch: Stretch, records: Any, tile: Runs
    ) -> None:
        lane, slot = np.nonzero(np.asarray(records["step"])[: len(rows)] == stretch.marks)
        columns = np.searchsorted(trace.steps, stretch.marks[0]) + slot
        for name in self.plan.recorded:
            trace.arrays[name][rows[lane], columns] = np.asarray(records[name])[lane, slot]
        if trace.is_thinned and stretch.end in trace.path_steps:
            is_finite = np.asarray(tile.event) != Event.NOT_FINITE
            lane = np.flatnonzero((is_finite & (np.asarray(tile.step) == stretch.end))[: len(rows)])
            column = np.searchsorted(trace.path_steps, stretch.end)
            trace.arrays["path"][rows[lane], column] = np.asarray(tile.x)[lane]


def _after(steps: np.ndarray, step: int, count: int) -> np.ndarray:
    first = np.searchsorted(steps, step, side="right")
    return steps[first : first + count]


def _begin(rule: Rule, fixed: Any, swept: Any, x: jax.Array) -> list[jax.Array]:
    return jax.vmap(lambda values, x: rule.begin(fixed | values, x))(swept, x)
