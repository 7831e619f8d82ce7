"""The compiled loop for runs that differ only in numbers, and the calls that drive it."""

import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.engine import kernel, tiles
from gdlab.engine.batches import Batches
from gdlab.engine.job import Job
from gdlab.engine.kernel import Event, Orders, Plan, Runs, Shared, Stretch
from gdlab.engine.rule import Rule
from gdlab.engine.trace import Trace
from gdlab.errors import InputError
from gdlab.problems.objective import cast, precision, trace_loss
from gdlab.problems.problem import untraceable
from gdlab.problems.tracing import Traced, trace

NUMBERS_IN_FIRST_CALL = 10**8
SHORT_CALL, LONG_CALL = 0.05, 0.5  # Seconds. Between calls, Ctrl-C is heard.
INDICES_IN_CALL = 2**14
MOST_MARKS_IN_CALL = 256
NUMBERS_RECORDED_IN_CALL = 2**17
LANES_LAST_UP_TO = 32
GATHER_AHEAD_UP_TO = 16


class Program:
    """A job's losses and rule, traced as they stand now. It has one value on each fixed axis."""

    def __init__(self, job: Job, first_step: int = 0) -> None:
        self.job, self.first_step = job, first_step
        problem, how, dtype = job.problem, job.how, job.dtype
        self.objective, self.validation = job.objective, job.validation
        self.batches = (
            Batches(problem.rows, job.batch_sizes[0], how.batches) if job.has_batches else None
        )
        with precision(dtype):
            firsts = {name: job.axes[name].item(0) for name in job.optimizer.axes}
            rule = Rule(job.optimizer.bind(firsts), problem.layout, dtype)
            # An equal rule made earlier already knows the shapes of its state.
            self.rule = rule
            rule.state_shapes = tiles.once(rule.key, lambda: rule.state_shapes)
            self.rows, self.noisy_losses = self._noisy_parts()
            self.until = self._until()
        step_loss = self.noisy_losses[0] if self.noisy_losses else self.objective.loss
        self.footprint = step_loss.graph.footprint + 8 * problem.layout.size
        self.has_schedule = job.optimizer.follows_schedule(rule.state_shapes)
        self.has_state = any(
            not jnp.issubdtype(leaf.dtype, jnp.integer)
            for leaf in jax.tree.leaves(rule.state_shapes)
        )

    def _noisy_parts(self) -> tuple[Any, list[Traced]]:
        job, problem = self.job, self.job.problem
        if not job.is_noisy:
            return (), []
        rows = self.objective.rows
        if rows and len(jax.tree.leaves(rows)[0]) != problem.rows:  # The objective's are reduced.
            rows = jax.device_put(cast(problem.data, job.dtype), may_alias=True)
        sizes = [job.batch_sizes[0]]
        if self.batches and self.batches.short_size:
            sizes.append(self.batches.short_size)
        return rows, [trace_loss(problem, rows, job.dtype, n, problem.takes_key) for n in sizes]

    def _until(self) -> Traced | None:
        until, layout = self.job.how.until, self.job.problem.layout
        if until is None:
            return None

        def holds(x: jax.Array) -> jax.Array:
            try:
                answer = jnp.asarray(until(layout.unflatten(x)))
            except Exception as error:
                raise untraceable("`until`", error) from error
            if answer.dtype != bool:
                raise InputError("`until` must return true or false, as in abs(x - 2) < 0.1.")
            return answer.all()

        return trace(holds, jax.ShapeDtypeStruct((layout.size,), self.job.dtype))

    def shared(self, seed: int | None, swept: Any) -> Shared:
        """The arguments that a slab's runs have in common."""
        how, dtype = self.job.how, self.job.dtype
        values = {name: value for name, value in self.rule.values.items() if name not in swept}
        if seed is not None and self.job.problem.takes_key:
            values["seed"] = np.asarray(seed, np.uint32)
        target = how.target_loss if how.early_stop else None
        needs_score = not self.noisy_losses or target is not None or how.record_every
        return Shared(
            values,
            np.int32(self.first_step),
            self.objective if needs_score else None,
            self.noisy_losses,
            self.rows,
            np.int32(self.batches.per_epoch) if self.batches else None,
            None if target is None else np.asarray(target, dtype),
            self.until if how.early_stop else None,
        )


class Driver:
    """Takes tiles of one slab forward on one device. Use it in the job's precision."""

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
        if device != jax.local_devices()[0] or tiles.kind(device) != "cpu":
            self.shared = jax.device_put(self.shared, device)
        own_batches = batches is not None and self.one_seed is None and batches.order is None
        recorded = tuple(trace.arrays) if trace else ()
        if trace and trace.is_thinned:  # Such a path is taken between calls.
            recorded = tuple(name for name in recorded if name != "path")
        self.plan = Plan(
            program.rule,
            width,
            lanes_last=job.problem.layout.size <= LANES_LAST_UP_TO and not program.rule.searches,
            watches=job.how.early_stop and not job.how.has_goal and not job.is_noisy,
            takes_key=job.problem.takes_key,
            short_size=batches.short_size if batches else 0,
            own_batches=own_batches and width > 1,
            gathers_ahead=bool(batches and not own_batches and batches.size <= GATHER_AHEAD_UP_TO),
            recorded=recorded,
            records_score=job.is_noisy and bool(job.how.record_every),
        )
        numbers = sum(trace.arrays[name][0, 0].size for name in recorded) if trace else 1
        self.slots = int(
            np.clip(NUMBERS_RECORDED_IN_CALL // (width * numbers), 2, MOST_MARKS_IN_CALL)
        )
        self.window = max(16, INDICES_IN_CALL // batches.size) if batches else 0
        self.reach = max(1, NUMBERS_IN_FIRST_CALL // (program.footprint * width))
        self._advance: Callable[..., Any] | None = None

    def begin(self, x: np.ndarray, values: dict[str, np.ndarray]) -> list[np.ndarray]:
        """The optimizer's first state for each run."""
        if not jax.tree.leaves(self.program.rule.state_shapes):
            return []
        states = []
        for first in range(0, len(x), self.width):
            rows = self._padded(np.arange(first, min(first + self.width, len(x))))
            arguments = self.shared.values, {k: v[rows] for k, v in values.items()}, x[rows]
            state = tiles.compiled(_begin, self.program.rule, self.device, *arguments)(*arguments)
            states.append([np.asarray(leaf) for leaf in state])
        return [np.concatenate(parts)[: len(x)] for parts in zip(*states, strict=True)]

    def advance(
        self,
        runs: Runs,
        orders: Orders,
        rows: np.ndarray,
        keep_going: Callable[[int], bool],
        record: bool = True,
    ) -> None:
        """Take these rows of `runs`, in place, each to its next event or pause.

        `keep_going` hears how many steps each call took, and can stop the work.
        """
        steps = runs.step[rows]
        if steps.min() != steps.max():  # Runs in a tile wait for the one that is behind.
            rows = rows[np.argsort(steps, kind="stable")]
        for first in range(0, len(rows), self.width):
            if not keep_going(0):
                return
            self._advance_tile(runs, orders, rows[first : first + self.width], keep_going, record)

    def _advance_tile(
        self,
        runs: Runs,
        orders: Orders,
        rows: np.ndarray,
        keep_going: Callable[[int], bool],
        record: bool,
    ) -> None:
        lanes = self._padded(rows)
        tile, orders = jax.tree.map(lambda array: array.take(lanes, axis=0), (runs, orders))
        step, busy = tile.step, np.ones(self.width, bool)
        while busy.any():
            stretch = self._stretch(int(step[busy].min()), int(orders.pause_at[busy].max()), lanes)
            if self._advance is None:
                arguments = self.shared, tile, orders, stretch
                self._advance = tiles.compiled(kernel.advance, self.plan, self.device, *arguments)
            began = time.perf_counter()
            tile, records = self._advance(self.shared, tile, orders, stretch)
            before, step = step, np.asarray(tile.step)
            self._pace(time.perf_counter() - began, stretch)
            event = np.asarray(tile.event)
            if record and self.trace:
                self._keep(self.trace, rows, stretch, records, tile)
            busy = (event == Event.NONE) & (step < orders.pause_at)
            if not keep_going(int((step - before)[: len(rows)].sum())):
                break
        for array, new in zip(jax.tree.leaves(runs), jax.tree.leaves(tile), strict=True):
            array[rows] = np.asarray(new)[: len(rows)]

    def _padded(self, rows: np.ndarray) -> np.ndarray:
        return rows if len(rows) == self.width else np.resize(rows, self.width)

    def _stretch(self, start: int, end: int, lanes: np.ndarray) -> Stretch:
        end = min(end, start + self.reach, start + (self.window or self.reach))
        marks = indices = None
        if self.trace:
            if self.trace.is_thinned:
                end = min([end, *_after(self.trace.path_steps, start, 1)])
            marks = np.full(self.slots, np.iinfo(np.int32).max, np.int32)
            ahead = _after(self.trace.steps, start, self.slots)
            marks[: len(ahead)] = ahead
            end = min(end, int(marks[-1]))
        if batches := self.program.batches:
            own = self.plan.own_batches
            indices = np.zeros((self.window + 1, self.width if own else 1, batches.size), np.int32)
            first = max(start, 0)
            for lane, seed in enumerate(self.seeds[lanes[: self.width if own else 1]].tolist()):
                indices[first - start : end + 1 - start, lane] = batches.between(
                    seed, first, end + 1
                )
            indices = indices if own else indices[:, 0]
        return Stretch(np.int32(start), np.int32(end), marks, indices)

    def _pace(self, seconds: float, stretch: Stretch) -> None:
        self.seconds += seconds
        length = int(stretch.end - stretch.start)
        if seconds > LONG_CALL:
            self.reach = max(1, int(length * LONG_CALL / seconds / 2))
        elif seconds < SHORT_CALL and length == self.reach:
            self.reach = min(4 * self.reach, 2**28)

    def _keep(
        self, trace: Trace, rows: np.ndarray, stretch: Stretch, records: Any, tile: Runs
    ) -> None:
        lane, slot = np.nonzero(np.asarray(records["step"])[: len(rows)] == stretch.marks)
        columns = np.searchsorted(trace.steps, stretch.marks[0]) + slot
        for name in self.plan.recorded:
            trace.arrays[name][rows[lane], columns] = np.asarray(records[name])[lane, slot]
        if trace.is_thinned and stretch.end in trace.path_steps:
            is_there = (np.asarray(tile.step) == stretch.end) & (
                np.asarray(tile.event) != Event.NOT_FINITE
            )
            lane = np.flatnonzero(is_there[: len(rows)])
            column = np.searchsorted(trace.path_steps, stretch.end)
            trace.arrays["path"][rows[lane], column] = np.asarray(tile.x)[lane]


def _after(steps: np.ndarray, step: int, count: int) -> np.ndarray:
    first = np.searchsorted(steps, step, side="right")
    return steps[first : first + count]


def _begin(rule: Rule, fixed: Any, swept: Any, x: jax.Array) -> list[jax.Array]:
    return jax.vmap(lambda values, x: rule.begin(fixed | values, x))(swept, x)
