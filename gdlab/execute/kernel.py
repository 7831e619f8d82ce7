"""The one step function, and the loop that takes a tile of runs through it in lockstep."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from gdlab.core.batches import step_key
from gdlab.core.layout import Layout
from gdlab.core.objective import Objective
from gdlab.core.problem import Rows
from gdlab.core.tracing import Traced
from gdlab.execute.rule import Rule

STEPS_IN_SPRINT = 30
MANY_LEAVES = 32
ROUNDING_MOVE = 4  # In units of eps: a move this small, relative to x, makes a candidate.


class Event:
    """Why a run has left the loop before it was told to pause."""

    NONE = 0
    NOT_FINITE = 1
    GOAL = 2
    CANDIDATE = 3


class Runs(NamedTuple):
    """Where runs are. `loss` is the last finite one, and `gradient` is at `x`."""

    x: Any
    previous: Any
    gradient: Any
    state: Any
    loss: Any
    step: Any
    event: Any


class Orders(NamedTuple):
    """What each run is to do."""

    pause_at: Any
    watch_from: Any  # No candidate for convergence before this step.
    small_gradient: Any
    values: dict[str, Any]  # The swept hyperparameters, and the seed if that differs.


class Shared(NamedTuple):
    """What the runs have in common. New values need no new compilation."""

    values: dict[str, Any]
    first_step: Any
    objective: Objective | None
    noisy_losses: list[Traced]  # For a whole batch and, if an epoch ends with one, a short batch.
    rows: Rows
    per_epoch: Any
    target_loss: Any
    until: Traced | None


class Stretch(NamedTuple):
    """The steps of one call."""

    start: Any
    end: Any
    marks: Any  # The steps to record.
    batches_from: Any = None  # The step to which the first of the batches belongs.
    batches: Any = None  # For each step up to `end`, its rows or their indices.


@dataclasses.dataclass(frozen=True)
class Plan:
    """What is fixed at compilation."""

    rule: Rule
    width: int  # Runs in lockstep. A tile may hold several such groups, which go in turn.
    lanes_last: bool  # Store tiny parameters with the run axis last, to vectorise over runs.
    watches: bool  # Leave the loop at a candidate for convergence.
    sprints: bool  # Leave each run short of its event, for the exact loop to find.
    takes_key: bool
    short_size: int
    own_batches: bool  # Each run has its own rows, since seeds differ.
    is_gathered: bool  # A stretch holds the rows themselves.
    recorded: tuple[str, ...]
    records_score: bool  # Record the loss over all rows, in place of the batch's.


def advance(plan: Plan, shared: Shared, runs: Runs, orders: Orders, stretch: Stretch) -> Any:
    """The runs at the end of the stretch, and what they recorded at its marks."""
    if len(runs.x) == plan.width:
        return _advance_group(plan, shared, runs, orders, stretch)

    def from_own_start(group: tuple[Runs, Orders]) -> Any:
        runs, orders = group
        is_busy = has_steps_left(runs.event, runs.step, stretch.start, orders.pause_at)
        start = jnp.where(is_busy, runs.step, stretch.end).min()
        return _advance_group(plan, shared, runs, orders, stretch._replace(start=start))

    count = len(runs.x)
    groups = jax.tree.map(
        lambda a: a.reshape(count // plan.width, plan.width, *a.shape[1:]), (runs, orders)
    )
    ends = jax.lax.map(from_own_start, groups)
    return jax.tree.map(lambda a: a.reshape(count, *a.shape[2:]), ends)


def _advance_group(plan: Plan, shared: Shared, runs: Runs, orders: Orders, stretch: Stretch) -> Any:
    axis = -1 if plan.lanes_last else 0

    def each(function: Callable[..., Any], *axes: Any) -> Callable[..., Any]:
        return function if plan.width == 1 else jax.vmap(function, axes, axis)

    def step(t: Any, runs: Runs) -> tuple[Any, Runs]:
        now, then = (
            jax.tree.map(lambda a, s=step: _at(a, s - stretch.batches_from), stretch.batches)
            for step in (t, t + 1)
        )
        own = 0 if plan.own_batches else None
        one = each(functools.partial(_step, plan, shared, t), axis, 0, own, own)
        return t + 1, one(runs, orders, now, then)

    def sprint(t: Any, runs: Runs) -> tuple[Any, Runs]:
        """Several steps for every run, whatever happens. One that met an event is put back."""
        end = jnp.minimum(t + STEPS_IN_SPRINT, stretch.end)
        ahead = jax.lax.fori_loop(t, end, lambda t, runs: step(t, runs)[1], runs)
        is_clear = (runs.step == t) & (ahead.event == Event.NONE) & (end <= orders.pause_at)
        return end, each(_choose, 0, axis, axis)(
            is_clear, ahead._replace(step=runs.step + end - t), runs
        )

    def go_until(end: Any, t: Any, runs: Runs) -> tuple[Any, Runs]:
        move = sprint if plan.sprints else step
        return jax.lax.while_loop(
            lambda c: (c[0] < end) & is_busy(*c), lambda c: move(*c), (t, runs)
        )

    def is_busy(t: Any, runs: Runs) -> jax.Array:
        return jnp.any(has_steps_left(runs.event, runs.step, t, orders.pause_at))

    def record(carry: Any) -> Any:
        slot, t, runs, records = carry
        t, runs = go_until(jnp.minimum(_at(stretch.marks, slot), stretch.end), t, runs)
        records = jax.tree.map(
            lambda all_, new: jax.lax.dynamic_update_index_in_dim(all_, new, slot, 0),
            records,
            observe(runs),
        )
        return slot + 1, t, runs, records

    def observe(runs: Runs) -> dict[str, Any]:
        return each(lambda run: _observe(plan, shared, run), axis)(runs)

    if plan.width == 1:
        runs, orders = jax.tree.map(lambda array: array[0], (runs, orders))
    else:
        runs = jax.tree.map(lambda array: jnp.moveaxis(array, 0, axis), runs)

    records: dict[str, Any] = {}
    if plan.recorded:
        slots = len(stretch.marks)
        blank = jax.tree.map(
            lambda one: jnp.full((slots, *one.shape), -1, one.dtype), jax.eval_shape(observe, runs)
        )
        _, _, runs, records = jax.lax.while_loop(
            lambda c: (c[1] < stretch.end) & is_busy(*c[1:3]),
            record,
            (0, stretch.start, runs, blank),
        )
    else:
        _, runs = go_until(stretch.end, stretch.start, runs)

    if plan.width == 1:
        return jax.tree.map(lambda array: array[None], (runs, records))
    return (
        jax.tree.map(lambda array: jnp.moveaxis(array, axis, 0), runs),
        jax.tree.map(lambda array: jnp.moveaxis(array, axis or 1, 0), records),
    )


def has_steps_left(event: Any, step: Any, t: Any, pause_at: Any) -> Any:
    """Whether a run can move at step t or later."""
    return (event == Event.NONE) & (t <= step) & (step < pause_at)


def _step(
    plan: Plan, shared: Shared, t: Any, run: Runs, order: Orders, batch: Any, next_batch: Any
) -> Runs:
    """One run's step from t to t + 1. The step before the first only evaluates the start."""
    values = shared.values | order.values
    is_due: Any = True  # A lone run's loop ends with it, and a sprint waits for no one.
    if plan.width > 1 and not plan.sprints:
        is_due = (run.step == t) & (run.event == Event.NONE) & (t < order.pause_at)
    moves = plan.sprints or is_due & (t >= shared.first_step)

    def this_loss(x: jax.Array) -> jax.Array:
        return _on_batch(plan, shared, values, t, batch, lambda loss: loss)(x)

    x, state = plan.rule.step(values, run.x, run.gradient, run.state, t, run.loss, this_loss, moves)
    with_gradient = functools.partial(_value_and_grad, plan.rule.layout)
    loss, gradient = _on_batch(plan, shared, values, t + 1, next_batch, with_gradient)(x)
    event = _event(plan, shared, t, order, run.x, x, loss, gradient)
    if plan.sprints:
        return Runs(x, run.x, gradient, state, loss, run.step, run.event | event)
    return Runs(
        x,
        _choose(is_due, run.x, run.previous),
        _choose(is_due, gradient, run.gradient) if shared.noisy_losses else gradient,
        state,
        _choose(is_due & ((event != Event.NOT_FINITE) | (t < shared.first_step)), loss, run.loss),
        run.step + is_due,
        _choose(is_due, event, run.event),
    )


def _value_and_grad(layout: Layout, loss: Callable[[jax.Array], jax.Array]) -> Callable[..., Any]:
    """Many leaves are kept apart: fused into one loop, their gradients compile and run slowly."""

    def by_leaves(x: jax.Array) -> jax.Array:
        leaves = jax.lax.optimization_barrier(layout.split(x))
        return loss(jnp.concatenate([leaf.ravel() for leaf in leaves]))

    return jax.value_and_grad(by_leaves if len(layout.shapes) >= MANY_LEAVES else loss)


def _event(
    plan: Plan,
    shared: Shared,
    t: Any,
    order: Orders,
    previous: Any,
    x: Any,
    loss: Any,
    gradient: Any,
) -> jax.Array:
    size, event = _size(x), jnp.int32(Event.NONE)
    if plan.watches:
        is_flat = _size(gradient) <= order.small_gradient
        is_still = _size(x - previous) <= ROUNDING_MOVE * jnp.finfo(x.dtype).eps * size
        event = _choose((is_flat | is_still) & (t >= order.watch_from), Event.CANDIDATE, event)
    if shared.target_loss is not None:
        score = shared.objective(x) if shared.noisy_losses and shared.objective else loss
        event = _choose(score <= shared.target_loss, Event.GOAL, event)
    if shared.until is not None:
        event = _choose(shared.until(x), Event.GOAL, event)
    return _choose(jnp.isfinite(loss) & jnp.isfinite(size), event, Event.NOT_FINITE)


def _size(vector: jax.Array) -> jax.Array:
    """The sum of magnitudes. XLA fuses a short sum that is written out, but never a reduction."""
    magnitudes = jnp.abs(vector)
    return sum(magnitudes[1:], magnitudes[0]) if len(vector) <= 8 else magnitudes.sum()


def _choose(condition: Any, new: Any, old: Any) -> Any:
    if condition is True:
        return new
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)


def _on_batch(plan: Plan, shared: Shared, values: Any, step: Any, batch: Any, wrap: Any) -> Any:
    """`wrap` of the loss, as a function of x alone, on this step's rows and with its key."""
    if not shared.noisy_losses:
        return wrap(shared.objective)
    key = [step_key(values["seed"], step)] if plan.takes_key else []
    rows = shared.rows
    if batch is not None:
        rows = batch if plan.is_gathered else _rows_at(rows, batch)

    def whole(x: jax.Array) -> Any:
        return wrap(lambda x: shared.noisy_losses[0](x, rows, *key))(x)

    def short(x: jax.Array) -> Any:
        few = jax.tree.map(lambda array: array[: plan.short_size], rows)
        return wrap(lambda x: shared.noisy_losses[1](x, few, *key))(x)

    if not plan.short_size:
        return whole
    return lambda x: jax.lax.cond((step + 1) % shared.per_epoch == 0, short, whole, x)


def _observe(plan: Plan, shared: Shared, run: Runs) -> dict[str, Any]:
    loss, gradient = run.loss, run.gradient
    if plan.records_score and shared.objective is not None:
        loss, gradient = jax.value_and_grad(shared.objective)(run.x)
    seen = {
        "step": jnp.where(run.event == Event.NOT_FINITE, -1, run.step),
        "loss": loss,
        "grad_norm": jnp.sqrt(gradient @ gradient if len(gradient) > 32 else jnp.sum(gradient**2)),
    }
    if "path" in plan.recorded:
        seen["path"] = run.x
    if "leaf_norms" in plan.recorded:
        leaves = plan.rule.layout.split(jnp.stack([run.gradient, run.x - run.previous]))
        seen["leaf_norms"] = jnp.stack(
            [jnp.linalg.norm(a.reshape(2, -1), axis=1) for a in leaves], 1
        )
    return seen


def _at(array: jax.Array, index: Any) -> jax.Array:
    return jax.lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _rows_at(rows: Rows, indices: jax.Array) -> Rows:
    return jax.tree.map(
        lambda a: a.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False), rows
    )
