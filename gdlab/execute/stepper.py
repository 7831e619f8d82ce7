"""The calls that take a share's runs through the kernel, a tile at a time."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from gdlab import ambient
from gdlab.compiling import Style, compiled
from gdlab.core import sharding
from gdlab.core import step as core
from gdlab.core.batches import Epochs
from gdlab.execute import kernel, motion, tiles
from gdlab.execute.feed import Feed
from gdlab.execute.kernel import Event, Options, Own, Runs, Shared, Span
from gdlab.execute.motion import NEVER
from gdlab.execute.outcome import Outcome
from gdlab.execute.records import Records
from gdlab.execute.tolerances import Tolerances
from gdlab.execute.traced_job import TracedJob

# It hears how many steps a call took, and says whether to go on.
KeepGoing = Callable[[int], bool]


class Stepper:
    """Steps some of a job's runs on one device. Use it in the job's precision."""

    def __init__(
        self,
        traced: TracedJob,
        runs: np.ndarray,
        tiling: tiles.Tiling,
        device: Any,
        records: Records | None,
        first_step: int,
    ) -> None:
        job, settings = traced.job, traced.job.settings
        self.traced, self.width, self.device = traced, tiling.width, device
        self.records, self.first_step, self.seconds = records, first_step, 0.0
        self.seeds = job.values("seed", runs) if "seed" in job.axes else np.array([settings.seed])
        seeds_differ, seeds = (self.seeds != self.seeds[0]).any(), self.seeds.astype(np.uint32)
        takes_key = job.problem.takes_key
        swept = {name: job.values(name, runs).astype(job.dtype) for name in job.optimizer.axes}
        x0, self.first_model_state = job.at_starts(runs)
        self.own = Own(x0, swept, seeds if takes_key and seeds_differ else None)
        self.shared = self._shared(seeds[0] if takes_key and not seeds_differ else None)
        self.feed = None
        if job.has_batches:
            own_batches = bool(seeds_differ and settings.batches is None and self.width > 1)
            self.feed = Feed(traced, own_batches, tiles.is_cpu(device))
        self.options = self._options(tiling)
        self.style = _style(traced, tiling)
        self.steps_in_call = tiles.steps_in_first_call(traced.step_work * self.width)
        self._kernels: dict[int, Callable[..., Any]] = {}

    def begin(self, after: Outcome | None) -> Runs:
        """The runs at their starts, or a lone run where it ended."""
        job, x = self.traced.job, self.own.x0 if after is None else after.x
        if after is None:
            state = self._first_states()
        else:
            state = [np.asarray(leaf)[None] for leaf in jax.tree.leaves(after.state)]

        def full(value: Any, dtype: Any = job.dtype) -> np.ndarray:
            return np.full(len(x), value, dtype)

        update = {"move": full(np.inf), "size": full(0)} if job.watches else {}
        if "leaf_norms" in self.options.recorded:
            update["leaf_norms"] = np.zeros((len(x), len(job.problem.layout.shapes)), job.dtype)
        if self.records:
            self.records.keep_points(np.arange(len(x)), full(self.first_step, int), x)
        step, unknown = full(self.first_step, np.int32), full(np.nan)
        return Runs(
            x,
            state,
            self.first_model_state if after is None else after.model_state,
            step,
            last_step=step,
            event=full(Event.NONE, np.int32),
            loss=unknown,
            grad_norm=unknown,
            first_loss=unknown,
            first_grad_norm=unknown,
            last_update=update,
            quiet_until=full(-1, np.int32),
            small_gradient=full(0),
            motion=motion.at_start(x, 0 if job.optimizer.is_built_in else len(state)),
        )

    def advance(
        self, runs: Runs, places: np.ndarray, last_step: np.ndarray, keep_going: KeepGoing | None
    ) -> Runs:
        """Each run at its next event, or at its last step. `places` are theirs in the share.

        Without `keep_going`, the steps are only a look ahead, and are not recorded.
        """
        runs = runs._replace(last_step=last_step, event=np.zeros(len(places), np.int32))
        ends = []
        for lanes, count in self._tiles(len(places)):
            tile = take(runs, lanes)
            if keep_going is None or keep_going(0):
                tile = self._advance_tile(tile, places[lanes], count, keep_going)
            ends.append(jax.tree.map(lambda a, count=count: np.asarray(a)[:count], tile))
        return concatenate(ends)

    def _advance_tile(
        self, tile: Runs, places: np.ndarray, count: int, keep_going: KeepGoing | None
    ) -> Runs:
        is_going, step, last = np.arange(self.width) < count, tile.step, tile.last_step
        tile = tile._replace(event=np.where(is_going, tile.event, np.int32(Event.AT_LAST_STEP)))
        own = take(self.own, places)
        if own.x0.size >= tiles.WORTH_SENDING_ONCE and not self.traced.mesh:
            own = ambient.put(own, self.device)
        while is_going.any():
            start = int(step[is_going].min())
            epochs, end = self._epochs_from(start, int(last[is_going].max()) + 1)
            span = self._span(start, end, places)
            arguments = self.shared._replace(epochs=epochs), tile, own, span
            if self.traced.mesh:
                arguments = sharding.placed(arguments, self.traced.mesh)
            if (short := epochs.short_size) not in self._kernels:
                self._kernels[short] = compiled(
                    kernel.advance, self.options, self.device, arguments, self.style
                )
            began = time.perf_counter()
            tile, recorded = self._kernels[short](*arguments)
            before, was_going, step = step, is_going, np.asarray(tile.step)
            is_going = np.asarray(tile.event) == Event.NONE
            if keep_going is None:
                continue
            self._pace(time.perf_counter() - began, span.end - start)
            if self.records:
                evaluated_to = np.where(was_going, step + ~is_going, before)
                self.records.keep(places[:count], before, evaluated_to, span.marks, recorded)
                self.records.keep_points(places[:count], step, tile.x)
            if not keep_going(int((step - before).sum())):
                tile = tile._replace(last_step=(last := step))  # One more call, for the loss there.
        return tile

    def _tiles(self, count: int) -> list[tuple[np.ndarray, int]]:
        """The runs of each tile, with the last repeated to fill it, and how many are its own."""
        return [
            (
                np.minimum(np.arange(first, first + self.width), count - 1),
                min(self.width, count - first),
            )
            for first in range(0, count, self.width)
        ]

    def _first_states(self) -> list[np.ndarray]:
        shared, states = self.shared, []
        if not shared.optimizer.first_state.output.num_leaves:
            return []
        for lanes, count in self._tiles(len(self.own.x0)):
            arguments = shared.optimizer, take(self.own, lanes)
            form = shared.problem.layout, shared.problem.is_packed
            is_tiny = self.width * shared.problem.layout.size <= tiles.NUMBERS_WORTH_A_CALL
            style = Style.HASTY if is_tiny else Style.USUAL
            begun = compiled(_first_state, form, self.device, arguments, style)(*arguments)
            states.append([np.asarray(leaf)[:count] for leaf in begun])
        return concatenate(states)

    def _shared(self, seed: Any) -> Shared:
        traced, job, settings = self.traced, self.traced.job, self.traced.job.settings
        target, limits = job.target, Tolerances.of(job)
        slow = -1 if not settings.early_stop else 0 if settings.has_goal else limits.slow
        shared = Shared(
            traced.problem,
            traced.optimizer,
            traced.rows,
            traced.epochs,
            seed,
            np.asarray(target, job.dtype) if settings.early_stop and target is not None else None,
            traced.until if settings.early_stop else None,
            motion.checkpoints(self.first_step, job.budget, settings.early_stop),
            np.array([limits.tol, slow, 0 if settings.has_goal else limits.eps], job.dtype),
        )
        if traced.mesh:
            return sharding.placed(shared, traced.mesh)
        is_home = tiles.is_cpu(self.device) and self.device == jax.local_devices()[0]
        return shared if is_home else ambient.put(shared, self.device)

    def _options(self, tiling: tiles.Tiling) -> Options:
        traced, job, feed = self.traced, self.traced.job, self.feed
        return Options(
            tiling.group,
            tiling.runs_last,
            branches=tiling.branches,
            eps=Tolerances.of(job).eps,
            repeats_itself=traced.repeats_itself,
            skips_batches=traced.skips_batches,
            own_batches=bool(feed and feed.own_batches),
            is_gathered=bool(feed and feed.gathers),
            recorded=self.records.taken_in_kernel if self.records else (),
            metric_names=tuple(self.records.metric_names if self.records else ()),
            records_score=job.is_noisy and bool(job.settings.record_every),
            mesh=traced.mesh,
        )

    def _epochs_from(self, start: int, end: int) -> tuple[Epochs, int]:
        """What the next call must know of short batches, and where it must end at the latest.

        Code for both sizes takes twice as long to compile, and a long epoch may never end. So its
        last step gets a call of its own.
        """
        order, epochs = self.traced.order, self.shared.epochs
        if (
            not (order and order.short_size)
            or self.traced.step_work * order.per_epoch < tiles.LONG_EPOCH
        ):
            return epochs, end
        short = (start // order.per_epoch + 1) * order.per_epoch - 1
        return (epochs, start + 1) if start == short else (Epochs(), min(end, short))

    def _span(self, start: int, end: int, places: np.ndarray) -> Span:
        end, marks = min(end, start + self.steps_in_call), None
        if self.records:
            marks = self.records.marks_from(start, self.width)
            end = min(end, int(marks[-1]), self.records.next_point_after(start))
        if self.feed is None:
            return Span(np.int32(end), marks)
        lanes = places if self.feed.own_batches else places[:1]
        first, block = self.feed.block(start, tuple(self.seeds.take(lanes, mode="clip").tolist()))
        return Span(np.int32(min(end, first + self.feed.steps)), marks, np.int32(first), block)

    def _pace(self, seconds: float, steps: int) -> None:
        """Calls stay short, since Ctrl-C is heard only between them."""
        self.seconds += seconds
        if seconds > tiles.LONG_CALL:
            self.steps_in_call = max(1, int(steps * tiles.LONG_CALL / seconds / 2))
        elif seconds < tiles.SHORT_CALL and steps == self.steps_in_call:
            self.steps_in_call = min(4 * self.steps_in_call, NEVER)


def _style(traced: TracedJob, tiling: tiles.Tiling) -> Style:
    scores_beside_batches = traced.problem.objective and traced.job.has_batches
    if traced.ends_at_once:
        return Style.HASTY
    if tiling.is_whole and not (scores_beside_batches or traced.mesh):
        return Style.WHOLE
    return Style.for_loss(traced.cost.operations)


def take(tree: Any, rows: np.ndarray) -> Any:
    """These rows of each array; the tree itself if they are all its rows, in order."""
    if len(rows) == len(jax.tree.leaves(tree)[0]) and (rows[1:] > rows[:-1]).all():
        return tree
    return jax.tree.map(lambda array: array.take(rows, 0), tree)


def either(is_first: np.ndarray, first: Runs, second: Runs) -> Runs:
    return jax.tree.map(lambda one, other: np.where(is_first, one.T, other.T).T, first, second)


def concatenate(trees: list[Any]) -> Any:
    return trees[0] if len(trees) == 1 else jax.tree.map(lambda *a: np.concatenate(a), *trees)


def _first_state(form: Any, optimizer: Any, own: Own) -> list[jax.Array]:
    layout, is_packed = form

    def one(own: Own) -> list[jax.Array]:
        params = [own.x0] if is_packed else layout.split(own.x0)
        return core.init(optimizer.with_values(own.values), params, []).optimizer_state

    return jax.vmap(one)(own)
