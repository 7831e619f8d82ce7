"""A job made ready for the kernel: its loss, goal and optimizer, traced, and what a step costs."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdlab import ambient
from gdlab.core import sharding
from gdlab.core.arrays import Rows, cast, count_rows, needs_64_bits, on_device, precision
from gdlab.core.batches import Batch, Epochs
from gdlab.core.bounds import Bounds
from gdlab.core.convention import Extras, TracedLoss
from gdlab.core.layout import Layout
from gdlab.core.objective import Objective
from gdlab.core.step import BatchLoss
from gdlab.core.streams import BatchFunction
from gdlab.errors import InputError
from gdlab.execute import rule, tiles
from gdlab.execute.job import Job
from gdlab.optimizers import FromOptax, LevenbergMarquardt, ScaledLBFGS
from gdlab.optimizers.vectors import to_vector
from gdlab.tracing import Traced, shapes_of, trace, untraceable


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TracedProblem:
    """Its parameters are a list of leaves or, if it `is_packed`, a list of one vector."""

    objective: Objective | None  # None where no step needs all the rows.
    batch_losses: dict[int, TracedLoss]  # By their rows. There are none where nothing is noisy.
    leaf_bounds: Bounds | None
    layout: Layout = dataclasses.field(metadata={"static": True})
    is_packed: bool = dataclasses.field(metadata={"static": True})

    def training_loss(
        self, params: list[jax.Array], rows: Rows, key: jax.Array | None, model_state: list[Any]
    ) -> tuple[jax.Array, Extras]:
        if not self.batch_losses and (objective := self.objective) and objective.is_one_batch:
            return objective.loss.function(self.leaves(params), objective.rows, None, [])
        if not self.batch_losses:
            return self.score(params, model_state), Extras(self.metrics(params, []), [])
        loss = self.batch_losses[count_rows(rows)]
        return loss.function(self.leaves(params), rows, key, model_state)

    def score(self, params: list[jax.Array], model_state: list[Any]) -> jax.Array:
        assert self.objective is not None
        return self.objective.with_state(model_state).at(self.leaves(params))

    def metrics(self, params: list[jax.Array], model_state: list[Any]) -> dict[str, jax.Array]:
        """Over all rows. XLA shares their work with the score's, and drops it if they go unread."""
        assert self.objective is not None
        if not self.objective.loss.metric_names:
            return {}
        leaves = jax.lax.stop_gradient(self.leaves(params))
        metrics = self.objective.with_state(model_state).metrics(leaves)
        return {name: value for name, value in metrics.items() if name != "loss"}

    def params(self, x: jax.Array) -> list[jax.Array]:
        return [x] if self.is_packed else self.layout.split(x)

    def vector(self, params: list[jax.Array]) -> jax.Array:
        return to_vector(params, self.layout.dtype)

    def leaves(self, params: list[jax.Array]) -> list[jax.Array]:
        if not self.is_packed:
            return params
        leaves = self.layout.split(params[0])
        # Fused into one loop, the gradients of many arrays compile and run slowly.
        is_many = sum(leaf.ndim > 0 for leaf in leaves) >= tiles.MANY_LEAVES
        return jax.lax.optimization_barrier(leaves) if is_many else leaves


class TracedJob:
    """The job's runs must differ only in numbers, so that they can share compiled code."""

    def __init__(self, job: Job) -> None:
        self.job, self.order, layout = job, job.row_order, job.problem.layout
        settings, objective = job.settings, job.score
        self.epochs = self.order.epochs if self.order else Epochs()
        with precision(job.dtype):
            self.rows, losses = self._noisy_parts()
        needs_score = not losses or settings.record_every or settings.target_loss is not None
        is_packed = tiles.packs(layout) and not isinstance(job.optimizer, FromOptax)
        bounds = job.problem.leaf_bounds
        if bounds and is_packed:
            bounds = Bounds(*([to_vector(leaves)] for leaves in bounds))
        self.problem = TracedProblem(
            objective if needs_score else None, losses, bounds, layout, is_packed
        )
        first = job.optimizer.bind({name: job.axes[name].item(0) for name in job.optimizer.axes})
        self.optimizer = rule.traced(first, layout, is_packed, bounds is not None, self._batch_loss)
        self.until = settings.until and settings.until.trace(
            layout, functools.partial(_trace_goal, layout, job.problem.model)
        )

        job.validation  # noqa: B018  It is traced now, while the loss is as it was given.

        loss = losses[max(losses)] if losses else objective.loss
        own_numbers = tiles.NUMBERS_A_PARAMETER * layout.size
        read = loss.constants, () if job.has_batches else objective.rows
        self.cost = tiles.Cost(
            (loss.graph.footprint if losses else objective.footprint) + own_numbers,
            sum(leaf.size for leaf in jax.tree.leaves(read)),
            len(loss.graph.jaxpr.eqns),
            layout.size,
            self.optimizer.searches,
        )
        work = loss.graph.work + self.cost.numbers_shared if losses else objective.work
        self.step_work = work + own_numbers
        is_open_ended = self.optimizer.searches or "while" in loss.graph.primitives
        whole_work = job.budget * (job.size * self.step_work + tiles.NUMBERS_IN_ANY_STEP)
        self.is_brief = whole_work < tiles.NUMBERS_WORTH_A_THREAD and not is_open_ended

        self.mesh = sharding.users_mesh((self.problem, self.rows)) or self._own_mesh()

    def _own_mesh(self) -> Any:
        """Several devices take the runs of a sweep, or else the rows of one large run."""
        job, devices = self.job, ambient.devices()
        is_large = self.step_work >= tiles.NUMBERS_WORTH_SHARDING[tiles.is_cpu(devices[0])]
        is_one_run_here = job.size == 1 and job.settings.executor is None
        can_split = 1 < len(devices) <= job.batch_sizes[0]
        return sharding.mesh_of(devices) if is_large and is_one_run_here and can_split else None

    @property
    def repeats_itself(self) -> bool:
        """Whether the same point and state always lead to the same next ones."""
        optimizer = self.job.optimizer
        keeps_time = optimizer.has_schedule if optimizer.is_built_in else self.optimizer.reads_step
        return not (self.job.is_noisy or keeps_time)

    @property
    def ends_at_once(self) -> bool:
        """A small problem takes some dozens of steps, so compiling is nearly all of its time."""
        job = self.job
        is_small = job.size * job.problem.layout.size * self.step_work < tiles.NUMBERS_IN_HASTY_STEP
        return (
            is_small and job.watches and isinstance(job.optimizer, LevenbergMarquardt | ScaledLBFGS)
        )

    @property
    def skips_batches(self) -> bool:
        """Whether a run goes on after a batch whose loss is not finite."""
        state = self.optimizer.first_state.output_shapes
        return self.job.is_noisy and self.job.optimizer.skips_non_finite(state)

    @property
    def pauses(self) -> bool:
        return self.job.optimizer.pauses(self.optimizer.first_state.output_shapes)

    def batch(self, step: int) -> Batch:
        """A lone run's batch at this step, as the kernel has it."""
        seed, takes_key = self.job.settings.seed, self.job.problem.takes_key
        rows = self.rows
        if self.job.has_batches:
            rows = jax.tree.map(lambda array: array[0], self.rows_between(seed, step, step + 1))
        return self.epochs.batch(rows, np.int32(step), np.uint32(seed) if takes_key else None)

    def rows_between(self, seed: int, first: int, end: int) -> Rows:
        """The batches of these steps, with a leading axis of steps."""
        stream, bits = self.job.problem.stream, self.job.problem.layout.bits
        if isinstance(stream, BatchFunction):
            rows = stream.between(seed, first, end, self.job.budget)
        else:
            assert self.order is not None
            indices = self.order.between(seed, first, end)
            if stream is None:
                return jax.tree.map(lambda array: np.asarray(array).take(indices, 0), self.rows)
            rows = stream.read(indices)
        if self.job.dtype != np.float64 and any(map(needs_64_bits, jax.tree.leaves(rows))):
            raise InputError('Some rows hold whole numbers beyond 32 bits. Give dtype="float64".')
        with precision(self.job.dtype):
            return cast(rows, bits)

    def _noisy_parts(self) -> tuple[Rows, dict[int, TracedLoss]]:
        job, problem = self.job, self.job.problem
        if not job.is_noisy:
            return (), {}
        rows = job.score.rows
        if problem.stream:
            problem.stream.check()
            rows = ()
        elif count_rows(rows) != problem.rows:  # The score's are reduced.
            rows = on_device(cast(problem.data, problem.layout.bits))
        sizes = [job.batch_sizes[0], *filter(None, [self.epochs.short_size])]
        return rows, {size: job.step_loss(size) for size in sizes}

    def _batch_loss(self) -> BatchLoss:
        """One with the shapes that the kernel gives a line search."""
        with precision(self.job.dtype):
            model_state = [leaf[0] for leaf in self.job.state_table]
            return shapes_of(BatchLoss(self.problem, self.batch(0), model_state))


def _trace_goal(layout: Layout, model: Callable[[Any], Any], until: Any) -> Traced:
    def holds(leaves: list[jax.Array]) -> jax.Array:
        try:
            answer = jnp.asarray(until(model(leaves)))
        except Exception as error:
            raise untraceable("`until`", error) from error
        if answer.dtype != bool:
            raise InputError("`until` must return true or false, as in abs(x - 2) < 0.1.")
        return answer.all()

    with precision(layout.dtype):
        return trace(holds, layout.leaf_shapes())
