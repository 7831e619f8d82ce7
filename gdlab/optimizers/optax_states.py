"""What the types in an Optax optimizer's state tell: what it needs, and which point to score."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
lazy import optax

from gdlab.optimizers.vectors import Tree


def parts(state: Any, *kinds: type) -> list[Any]:
    """The states of these types, however deep they lie in chains and wrappers."""
    found = []

    def note(node: Any) -> bool:
        if isinstance(node, kinds):
            found.append(node)
        return False

    jax.tree.leaves(state, is_leaf=note)
    return found


def replaced(state: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """The state with each part of this type changed."""
    return jax.tree.map(
        lambda node: change(node) if isinstance(node, kind) else node,
        state,
        is_leaf=lambda node: isinstance(node, kind),
    )


def skips_non_finite(state: Any) -> bool:
    skips = any(jax.tree.leaves(part.skip_state) for part in parts(state, optax.MultiStepsState))
    return skips or bool(parts(state, optax.ApplyIfFiniteState, optax.ZeroNansState))


def pauses(state: Any) -> bool:
    """Whether the scored point may rest for some steps, and then move again."""
    kinds = optax.MultiStepsState, optax.ApplyEvery, optax.LookaheadState, optax.contrib.SAMState
    gates = optax.ConditionallyMaskState, optax.ConditionallyTransformState
    return bool(parts(state, *kinds, *gates))


def line_search_steps(state: Any) -> Any:
    kinds = optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState
    found = parts(state, *kinds)
    return found[0].info.num_linesearch_steps if found else None


def has_two_points(state: Any) -> bool:
    """Whether it takes its gradients at another point than the one to be scored."""
    climbs = any(part.cache is not None for part in parts(state, optax.contrib.SAMState))
    return climbs or bool(parts(state, optax.LookaheadState, optax.contrib.ScheduleFreeState))


def scored_point(state: Any, own: Tree) -> Tree:
    """From the parameters that Optax updates, those that its docs say to evaluate."""
    if isinstance(own, optax.LookaheadParams):
        return own.slow
    point = own
    for sam in parts(state, optax.contrib.SAMState):
        if sam.cache is not None:  # Between its true steps, the parameters are an adversary's.
            point = optax.tree.where(sam.steps_since_sync == 0, point, sam.cache)
    for free in parts(state, optax.contrib.ScheduleFreeState):
        point = _where_it_applies(free, point)
    return jax.tree.map(lambda new, old: new.astype(old.dtype), point, own)


def inside(state: Any, own: Tree, low: Tree, high: Tree) -> tuple[Any, Tree]:
    """The state and the parameters, with the sequences that they keep moved within bounds."""

    def clipped(tree: Tree) -> Tree:
        return _map_given(lambda x, a, b: jnp.clip(x, a, b).astype(x.dtype), tree, low, high)

    if isinstance(own, optax.LookaheadParams):
        return state, optax.LookaheadParams(clipped(own.fast), clipped(own.slow))

    point = clipped(scored_point(state, own))
    state = replaced(state, optax.contrib.ScheduleFreeState, lambda s: s._replace(z=clipped(s.z)))
    own = clipped(own)
    for free in parts(state, optax.contrib.ScheduleFreeState):
        mixed = _map_given(lambda z, x, b1=free.b1: b1 * x + (1 - b1) * z, free.z, point)
        own = _filled(mixed, own)
    return state, own


def _where_it_applies(free: Any, point: Tree) -> Tree:
    """A schedule-free method's average. Under `partition` it has only some of the leaves."""
    averages = _map_given(lambda z, y: (y - (1 - free.b1) * z) / free.b1, free.z, point)
    return _filled(averages, point)


def _map_given(function: Any, masked: Tree, *others: Tree) -> Tree:
    def apply(leaf: Any, *rest: Any) -> Any:
        return leaf if _is_masked(leaf) else function(leaf, *rest)

    return jax.tree.map(apply, masked, *others, is_leaf=_is_masked)


def _filled(masked: Tree, whole: Tree) -> Tree:
    def choose(new: Any, old: Any) -> Any:
        return old if _is_masked(new) else new.astype(old.dtype)

    return jax.tree.map(choose, masked, whole, is_leaf=_is_masked)


def _is_masked(node: Any) -> bool:
    return isinstance(node, optax.MaskedNode)
