"""A job made ready for the kernel: its losses, goal and rule, traced as they stand now."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.core.batches import Batches
from gdlab.core.objective import cast, precision, trace_loss
from gdlab.core.problem import untraceable
from gdlab.core.tracing import Traced, trace
from gdlab.errors import InputError
from gdlab.execute import tiles
from gdlab.execute.job import Job
from gdlab.execute.kernel import Shared
from gdlab.execute.rule import Rule
from gdlab.execute.trace import is_asked
from gdlab.memo import once

NUMBERS_WORTH_A_THREAD = 2 * 10**7
NUMBERS_IN_ANY_STEP = 100  # What the loop itself costs.


class Program:
    """The job's runs must differ only in numbers, so that they can share compiled code."""

    def __init__(self, job: Job, first_step: int = 0) -> None:
        self.job, self.first_step = job, first_step
        problem, settings, dtype = job.problem, job.settings, job.dtype
        self.objective, self.validation = job.objective, job.validation
        self.batches = (
            Batches(problem.rows, job.batch_sizes[0], settings.batches) if job.has_batches else None
        )
        with precision(dtype):
            firsts = {name: job.axes[name].item(0) for name in job.optimizer.axes}
            rule = Rule(job.optimizer.bind(firsts), problem.layout, dtype)
            self.rule = rule
            # An equal rule made earlier already knows the shapes of its state.
            rule.state_shapes = once(rule.key, lambda: rule.state_shapes)
            self.rows, self.noisy_losses = self._noisy_parts()
            self.until = self._until()
        step_loss = self.noisy_losses[0] if self.noisy_losses else self.objective.loss
        self.footprint = step_loss.graph.footprint + 8 * problem.layout.size
        self.operations = len(step_loss.graph.jaxpr.eqns)
        read = step_loss.constants, () if self.batches else self.objective.rows
        self.numbers_shared = sum(leaf.size for leaf in jax.tree.leaves(read))
        self.step_work = step_loss.graph.work + self.numbers_shared + 8 * problem.layout.size
        is_open_ended = self.rule.searches or "while" in step_loss.graph.primitives
        work = job.budget * (job.size * self.step_work + NUMBERS_IN_ANY_STEP)
        self.is_brief = work < NUMBERS_WORTH_A_THREAD and not is_open_ended
        self.has_schedule = job.optimizer.follows_schedule(rule.state_shapes)
        self.has_state = any(
            not jnp.issubdtype(leaf.dtype, jnp.integer)
            for leaf in jax.tree.leaves(rule.state_shapes)
        )

    def only_steps(self, device: Any, keeps_history: bool) -> bool:
        """Whether a CPU has only to step, with nothing to record, draw or search."""
        has_more = keeps_history or is_asked(self.job) or self.job.is_noisy or self.rule.searches
        return tiles.kind(device) == "cpu" and not has_more

    def group(self, device: Any, keeps_history: bool) -> int | None:
        """How many runs go in lockstep, if not the whole tile."""
        is_tiny = self.footprint <= tiles.TINY_FOOTPRINT
        return tiles.RUNS_IN_GROUP if is_tiny and self.only_steps(device, keeps_history) else None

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
        until, layout = self.job.settings.until, self.job.problem.layout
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
        settings, dtype = self.job.settings, self.job.dtype
        values = {name: value for name, value in self.rule.values.items() if name not in swept}
        if seed is not None and self.job.problem.takes_key:
            values["seed"] = np.asarray(seed, np.uint32)
        target = settings.target_loss if settings.early_stop else None
        needs_score = not self.noisy_losses or target is not None or settings.record_every
        return Shared(
            values,
            np.int32(self.first_step),
            self.objective if needs_score else None,
            self.noisy_losses,
            self.rows,
            np.int32(self.batches.per_epoch) if self.batches else None,
            None if target is None else np.asarray(target, dtype),
            self.until if settings.early_stop else None,
        )
