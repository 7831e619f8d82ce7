"""The compiled loop, which takes a tile of runs through `core`'s step side by side.

The runs *sprint*: all take the same steps, with nothing masked, until one of them has an event.
That run keeps its place, and the others set off again. What an event means is the referee's job.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from gdlab.core import sharding
from gdlab.core import step as core
from gdlab.core.arrays import Rows
from gdlab.core.batches import Batch, Epochs, rows_at
from gdlab.execute.motion import NEVER, ROUNDING_MOVE, Motion, at_checkpoint, size, total
from gdlab.execute.rule import TracedOptimizer
from gdlab.execute.traced_job import TracedProblem
from gdlab.optimizers.vectors import squared
from gdlab.tracing import Traced


class Event:
    """Why a run has stopped."""

    NONE = 0
    AT_LAST_STEP = 1
    CANDIDATE = 2  # For convergence.
    GOAL = 3
    LOSS_NOT_FINITE = 4
    POINT_NOT_FINITE = 5  # At this step or an earlier one.


class Runs(NamedTuple):
    """Arrays with a leading axis of runs. Once a run has stopped, `loss` is that at `x`."""

    x: Any
    optimizer_state: list[Any]
    model_state: list[Any]
    step: Any
    last_step: Any
    event: Any
    loss: Any
    grad_norm: Any
    first_loss: Any
    first_grad_norm: Any
    last_update: Any  # Its "move", the "size" that it led to, and "leaf_norms", where wanted.
    quiet_until: Any  # No candidate up to this step.
    small_gradient: Any  # One this short makes a candidate.
    motion: Motion


class Own(NamedTuple):
    """What differs between runs, and never changes."""

    x0: Any
    values: dict[str, Any]  # The swept hyperparameters.
    seed: Any  # None where the runs share one, or need none.


class Shared(NamedTuple):
    """What the runs have in common. New values need no new compilation."""

    problem: TracedProblem
    optimizer: TracedOptimizer
    rows: Rows
    epochs: Epochs
    seed: Any
    target_loss: Any
    until: Traced | None
    checkpoints: Any
    # The tolerance; the relative move below which a checkpoint stops a run; and the eps at a
    # checkpoint on the way. With a goal that is 0, since only an exact return ends hope.
    limits: Any


class Span(NamedTuple):
    """The steps of one call: those before `end`."""

    end: Any
    marks: Any = None  # The steps to record, padded with NEVER.
    batches_from: Any = None  # The step to which the first of the batches belongs.
    batches: Any = None  # For each step, its rows or their indices.


@dataclasses.dataclass(frozen=True)
class Options:
    """What is fixed at compilation."""

    width: int  # Runs side by side. A tile may hold several such groups, which go in turn.
    runs_last: bool  # Store tiny parameters with the run axis last, to vectorise over runs.
    branches: bool  # Skip an update with a branch, where a choice between arrays would copy them.
    eps: float
    repeats_itself: bool
    skips_batches: bool  # The optimizer deals with those whose loss is not finite.
    own_batches: bool  # Each run has its own rows, since seeds differ.
    is_gathered: bool  # A span holds the rows themselves.
    recorded: tuple[str, ...]
    metric_names: tuple[str, ...]
    records_score: bool  # Record the loss over all rows, in place of the batch's.
    mesh: Any  # If there is one, its devices share each step's rows.


def advance(options: Options, shared: Shared, runs: Runs, own: Own, span: Span) -> tuple[Runs, Any]:
    """The runs, each stopped or at the span's end, and what they recorded at its marks."""
    if not (mesh := options.mesh):
        return _advance_groups(options, shared, runs, own, span)
    if objective := shared.problem.objective:
        objective = dataclasses.replace(
            objective, rows=sharding.split_by_rows(objective.rows, mesh)
        )
        shared = shared._replace(problem=dataclasses.replace(shared.problem, objective=objective))
    return sharding.kept_whole(_advance_groups(options, shared, runs, own, span), mesh)


def _advance_groups(options: Options, shared: Shared, runs: Runs, own: Own, span: Span) -> Any:
    count = len(runs.x)
    if count == options.width:
        return _Group(options, shared, own, span).advance(runs)
    groups = jax.tree.map(
        lambda a: a.reshape(count // options.width, options.width, *a.shape[1:]), (runs, own)
    )
    ends = jax.lax.map(lambda g: _Group(options, shared, g[1], span).advance(g[0]), groups)
    return jax.tree.map(lambda a: a.reshape(count, *a.shape[2:]), ends)


class _Moving(NamedTuple):
    """The part of a run that each step changes."""

    params: list[Any]
    optimizer_state: list[Any]
    model_state: list[Any]
    last_update: dict[str, Any]

    def state(self, step: Any) -> core.State:
        return core.State(self.params, self.optimizer_state, self.model_state, step)


class _Seen(NamedTuple):
    """What an evaluation showed of a run."""

    loss: Any
    grad_square: Any
    event: Any


class _Sprint(NamedTuple):
    step: Any
    halts: Any
    moving: _Moving
    seen: _Seen
    row: dict[str, Any]  # What else there is to record of the last evaluation.


class _Group:
    """Runs side by side. Methods whose names end in `_one` are written for a single run."""

    def __init__(self, options: Options, shared: Shared, own: Own, span: Span) -> None:
        self.options, self.shared, self.span, self.problem = options, shared, span, shared.problem
        self.axis = -1 if options.runs_last else 0
        self.own = self._inward(own)

    def advance(self, runs: Runs) -> tuple[Runs, Any]:
        def is_busy(carry: tuple[Runs, Any]) -> jax.Array:
            return jnp.any((carry[0].event == Event.NONE) & (carry[0].step < self.span.end))

        runs = self._inward(runs)
        runs, records = jax.lax.while_loop(is_busy, self._leg, (runs, self._blank_records(runs)))
        is_finite = self._each(lambda x: total(x * 0) == 0)(runs.x)
        runs = runs._replace(event=jnp.where(is_finite, runs.event, Event.POINT_NOT_FINITE))
        return self._outward(runs, self.axis), self._outward(records, self.axis or 1)

    def _leg(self, carry: tuple[Runs, Any]) -> tuple[Runs, Any]:
        """One sprint of the runs that are furthest behind."""
        (runs, records), checkpoints = carry, self.shared.checkpoints
        is_going = runs.event == Event.NONE
        start = _least(runs.step, is_going)
        is_due = is_going & (runs.step == start)
        end = functools.reduce(jnp.minimum, [
            self.span.end,
            _least(runs.step, is_going & ~is_due),  # Where others wait to join.
            _least(checkpoints, checkpoints > start),
            _least(checkpoints - 1, checkpoints - 1 > start),  # To see the last move before one.
            _least(runs.step + 1, is_due & jnp.isnan(runs.first_loss)),  # To note the first loss.
        ])  # fmt: skip
        step, moving, seen, records = self._sprint(runs, records, is_due, start, end)
        ahead = self._each(functools.partial(self._arrived_one, step))(runs, moving, seen)
        changes = jax.lax.cond(
            (step > start) & (step == checkpoints).any(),
            lambda: self._each(functools.partial(self._checked_one, step))(ahead, runs.x, self.own),
            lambda: (ahead.motion, ahead.last_step, ahead.small_gradient),
        )
        ahead = ahead._replace(motion=changes[0], last_step=changes[1], small_gradient=changes[2])
        if self.options.width > 1:
            ahead = self._each(_choose)(is_due, ahead, runs)
        return ahead, records

    def _sprint(self, runs: Runs, records: Any, is_due: Any, start: Any, end: Any) -> Any:
        last, marks = _least(runs.last_step, is_due), self.span.marks
        watch = runs.quiet_until, runs.small_gradient**2

        def take_step(carry: _Sprint) -> _Sprint:
            step, moving = carry.step, carry.moving
            seen, evaluation = self._on_batches(self._evaluate_one, step)(moving, watch)
            row = self._each(self._observe_one)(moving, evaluation) if carry.row else {}
            halts = jnp.any(is_due & (seen.event != Event.NONE)) | (step >= last)

            def moved() -> _Moving:
                return self._on_batches(self._update_one, step)(moving, evaluation)

            if self.options.branches:
                following = jax.lax.cond(halts, lambda: moving, moved)
            else:
                following = _choose(halts, moving, moved())
            # The count does not wait for `halts`, so the next step's rate can be worked out early.
            return _Sprint(
                step + 1, halts, following, seen, {name: row[name] for name in carry.row}
            )

        def up_to(end: Any, carry: _Sprint) -> _Sprint:
            return jax.lax.while_loop(lambda c: (c.step < end) & ~c.halts, take_step, carry)

        def record(state: tuple[_Sprint, Any, Any]) -> tuple[_Sprint, Any, Any]:
            """Go to the next mark or, from there, take its step. Only the latter's row is kept.

            Writing or copying anything in the inner loop would slow it several times.
            """
            before, slot, records = state
            is_mark = before.step == (mark := _at(marks, slot))
            carry = up_to(jnp.minimum(end, mark + is_mark), before)
            row = self._row(is_mark, before.moving, carry)
            return carry, slot + is_mark, {k: _put(records[k], row[k], slot) for k in records}

        params = self._each(self.problem.params)(runs.x)
        moving = _Moving(params, runs.optimizer_state, runs.model_state, runs.last_update)
        unseen = _Seen(runs.loss, runs.grad_norm, runs.event)
        row = {name: records[name][0] for name in ("metrics", "leaf_norms") if name in records}
        carry = _Sprint(start, jnp.array(False), moving, unseen, row)
        if records:
            first = carry, jnp.sum(marks < start, dtype=jnp.int32), records
            carry, _, records = jax.lax.while_loop(
                lambda state: (state[0].step < end) & ~state[0].halts, record, first
            )
        else:
            carry = up_to(end, carry)
        step, halts, moving, seen, _ = carry
        is_last = halts & (seen.event == Event.NONE) & (step > runs.last_step)
        seen = seen._replace(event=jnp.where(is_last, Event.AT_LAST_STEP, seen.event))
        return step - halts, moving, seen, records

    def _evaluate_one(self, step: Any, batch: Batch, _: Own, moving: _Moving, watch: Any) -> Any:
        shared, params, event = self.shared, moving.params, jnp.int32(Event.NONE)
        evaluation = core.evaluate(self.problem, moving.state(step), batch)
        loss, grad_square = evaluation.loss, self._free_square(params, evaluation.gradient)
        if "move" in (update := moving.last_update):
            is_still = update["move"] <= ROUNDING_MOVE * self.options.eps * update["size"]
            is_candidate = (is_still | (grad_square <= watch[1])) & (step > watch[0])
            event = jnp.where(is_candidate, Event.CANDIDATE, event)
        if shared.target_loss is not None:
            is_noisy = self.problem.batch_losses
            score = self.problem.score(params, moving.model_state) if is_noisy else loss
            event = jnp.where(score <= shared.target_loss, Event.GOAL, event)
        if shared.until is not None:
            event = jnp.where(shared.until(self.problem.leaves(params)), Event.GOAL, event)
        if not self.options.skips_batches:
            event = jnp.where(jnp.isfinite(loss), event, Event.LOSS_NOT_FINITE)
        return _Seen(loss, grad_square, event), evaluation

    def _update_one(
        self, step: Any, batch: Batch, own: Own, moving: _Moving, evaluation: core.Evaluation
    ) -> _Moving:
        optimizer = self.shared.optimizer.with_values(own.values)
        state = core.update(self.problem, optimizer, moving.state(step), evaluation, batch)
        change = jax.tree.map(jnp.subtract, state.params, moving.params)
        update = {}
        if "move" in moving.last_update:
            update = {"move": self._size(change), "size": self._size(state.params)}
        if "leaf_norms" in moving.last_update:
            update["leaf_norms"] = self._leaf_norms(change)
        return _Moving(state.params, state.optimizer_state, state.model_state, update)

    def _arrived_one(self, step: Any, run: Runs, moving: _Moving, seen: _Seen) -> Runs:
        grad_norm, is_first = jnp.sqrt(seen.grad_square), jnp.isnan(run.first_loss)
        return run._replace(
            x=self.problem.vector(moving.params),
            optimizer_state=moving.optimizer_state,
            model_state=moving.model_state,
            last_update=moving.last_update,
            step=step,
            event=seen.event,
            loss=seen.loss,
            grad_norm=grad_norm,
            first_loss=jnp.where(is_first, seen.loss, run.first_loss),
            first_grad_norm=jnp.where(is_first, grad_norm, run.first_grad_norm),
            small_gradient=jnp.where(
                is_first, self.shared.limits[0] * grad_norm, run.small_gradient
            ),
        )

    def _checked_one(
        self, step: Any, run: Runs, previous: Any, own: Own
    ) -> tuple[Motion, Any, Any]:
        """At a checkpoint: the run's motion, a last step that stops it if that needs a look, and
        a fresh threshold for its gradient."""
        tol, slow, eps = self.shared.limits
        is_last = _least(self.shared.checkpoints, self.shared.checkpoints > step) == NEVER
        eps = jnp.where(is_last, self.options.eps, eps)
        motion = at_checkpoint(
            run.motion, step, run.x, previous, own.x0, run.optimizer_state, run.loss, eps
        )
        needs_look = (motion.move <= slow) | (
            (motion.returns > 0) & (slow >= 0) & self.options.repeats_itself
        )
        return motion, jnp.where(needs_look, step, run.last_step), tol * run.first_grad_norm

    def _row(self, is_mark: Any, moving: _Moving, after: _Sprint) -> dict[str, Any]:
        row = {"loss": after.seen.loss, "grad_square": after.seen.grad_square} | after.row
        if self.options.records_score:
            names = row.keys() - {"leaf_norms"}
            row |= jax.lax.cond(
                is_mark,
                lambda: {
                    k: v for k, v in self._each(self._score_one)(moving).items() if k in names
                },
                lambda: {name: row[name] for name in names},
            )
        return row | {"path": self._each(self.problem.vector)(moving.params)}

    def _observe_one(self, moving: _Moving, evaluation: core.Evaluation) -> dict[str, Any]:
        row = {"metrics": self._in_order(evaluation.metrics)}
        if "leaf_norms" in self.options.recorded:
            norms = [self._leaf_norms(evaluation.gradient), moving.last_update["leaf_norms"]]
            row["leaf_norms"] = jnp.stack(norms)
        return row

    def _score_one(self, moving: _Moving) -> dict[str, Any]:
        params, model_state = moving.params, moving.model_state
        loss, gradient = jax.value_and_grad(self.problem.score)(params, model_state)
        metrics = self._in_order(self.problem.metrics(params, model_state))
        return {
            "loss": loss,
            "grad_square": self._free_square(params, gradient),
            "metrics": metrics,
        }

    def _in_order(self, metrics: dict[str, Any]) -> jax.Array:
        values = [metrics.get(name, jnp.nan) for name in self.options.metric_names]
        return jnp.array(values, self.problem.layout.dtype)

    def _blank_records(self, runs: Runs) -> dict[str, Any]:
        if not self.options.recorded:
            return {}
        like = {"loss": runs.loss, "grad_square": runs.loss}
        if "path" in self.options.recorded:
            like["path"] = runs.x
        if "metrics" in self.options.recorded:
            like["metrics"] = self._each(lambda _: self._in_order({}))(runs.loss)
        if "leaf_norms" in self.options.recorded:
            like["leaf_norms"] = self._each(lambda a: jnp.stack([a, a]))(
                runs.last_update["leaf_norms"]
            )
        return {k: jnp.zeros((len(self.span.marks), *a.shape), a.dtype) for k, a in like.items()}

    def _on_batches(self, function: Callable[..., Any], step: Any) -> Callable[..., Any]:
        """`function(step, batch, own, ...)` for each run, with its batch at this step."""
        shared, span = self.shared, self.span
        block = jax.tree.map(lambda a: _at(a, step - span.batches_from), span.batches)

        def one(own_block: Any, own: Own, *arguments: Any) -> Any:
            rows = block if own_block is None else own_block
            if not self.options.is_gathered:
                rows = shared.rows if rows is None else rows_at(shared.rows, rows)
            if self.options.mesh:
                rows = sharding.split_by_rows(rows, self.options.mesh)
            batch = shared.epochs.batch(rows, step, shared.seed if own.seed is None else own.seed)
            return function(step, batch, own, *arguments)

        own_blocks = self._inward(block) if self.options.own_batches else None
        return functools.partial(self._each(one), own_blocks, self.own)

    def _free_square(self, params: list[jax.Array], gradient: list[jax.Array]) -> Any:
        bounds = self.problem.leaf_bounds
        return self._square(bounds.free(params, gradient) if bounds else gradient)

    def _square(self, leaves: list[jax.Array]) -> Any:
        dtype = self.problem.layout.dtype
        is_long = [leaf.size > 32 and leaf.dtype == dtype for leaf in leaves]
        return sum(
            jnp.vdot(leaf, leaf) if long else total(squared(_widened(leaf))).astype(dtype)
            for leaf, long in zip(leaves, is_long, strict=True)
        )

    def _size(self, leaves: list[jax.Array]) -> Any:
        return sum(size(leaf).astype(self.problem.layout.dtype) for leaf in leaves)

    def _leaf_norms(self, params: list[jax.Array]) -> jax.Array:
        return jnp.sqrt(jnp.stack([self._square([leaf]) for leaf in self.problem.leaves(params)]))

    def _each(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function if self.options.width == 1 else jax.vmap(function, self.axis, self.axis)

    def _inward(self, tree: Any) -> Any:
        is_lone = self.options.width == 1
        return jax.tree.map(lambda a: a[0] if is_lone else jnp.moveaxis(a, 0, self.axis), tree)

    def _outward(self, tree: Any, axis: int) -> Any:
        is_lone = self.options.width == 1
        return jax.tree.map(lambda a: a[None] if is_lone else jnp.moveaxis(a, axis, 0), tree)


def _widened(leaf: jax.Array) -> jax.Array:
    return leaf.astype(jnp.promote_types(leaf.dtype, jnp.float32))


def _least(steps: jax.Array, where: jax.Array) -> jax.Array:
    return jnp.where(where, steps, NEVER).min()


def _choose(condition: Any, first: Any, second: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)


def _at(array: jax.Array, index: Any) -> jax.Array:
    return jax.lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _put(array: jax.Array, row: Any, index: Any) -> jax.Array:
    return jax.lax.dynamic_update_index_in_dim(array, row, index, 0, allow_negative_indices=False)
