"""How a run has moved since its last checkpoint: the evidence for a stall or a cycle."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

NEVER = np.iinfo(np.int32).max
MOST_CHECKPOINTS = 32
ROUNDING_MOVE = 4  # In units of eps: a move this small, relative to x, is no move.


class Motion(NamedTuple):
    """What was found at a run's last checkpoint. Lengths are sums of magnitudes."""

    step: Any
    x: Any
    state_sizes: Any  # Of each leaf of the optimizer's state.
    loss: Any
    earlier_loss: Any  # At the checkpoint before.
    move: Any  # In the last step, relative to the sizes of the point and the start.
    drift: Any  # Since the checkpoint before, likewise.
    is_still: Any  # The last step was rounding in every coordinate.
    is_back: Any  # So was the whole way since the checkpoint before.
    returns: Any  # How often in a row it was back, with its state.


def checkpoints(first: int, budget: int, early_stop: bool) -> np.ndarray:
    """The steps after `first` at which a run is compared with where it was, padded with NEVER.

    Gaps are multiples of 12 or 60, so that a short cycle returns to the same point.
    """
    length = budget - first
    last = max(0, length - (60 if length >= 120 else 12 if length >= 24 else 2))
    doubling = [12, *(60 << k for k in range(26))] if early_stop else []
    steps = sorted({*(n for n in doubling if 1.5 * n <= last), last, length} - {0})
    return np.array(
        [first + n for n in steps] + [NEVER] * (MOST_CHECKPOINTS - len(steps)), np.int32
    )


def at_start(x: np.ndarray, leaves_compared: int) -> Motion:
    unknown, no = np.full(len(x), np.nan, x.dtype), np.zeros(len(x), bool)
    sizes = np.full((len(x), leaves_compared), np.nan, x.dtype)
    never, none = np.full(len(x), NEVER, np.int32), np.zeros(len(x), np.int32)
    return Motion(never, x, sizes, unknown, unknown, unknown, unknown, no, no, none)


def at_checkpoint(
    earlier: Motion, step: Any, x: Any, previous: Any, x0: Any, state: Any, loss: Any, eps: Any
) -> Motion:
    """For one run, whose point a step ago was `previous`."""
    scale = size(x) + size(x0)
    move, drift = (
        jnp.where(s == 0, 0, s / scale) for s in (size(x - previous), size(x - earlier.x))
    )
    rounding = ROUNDING_MOVE * eps * jnp.maximum(jnp.abs(x), jnp.abs(x0))
    is_still, is_back = (total(jnp.abs(x - y) > rounding) == 0 for y in (previous, earlier.x))
    repeats, sizes = is_back, earlier.state_sizes
    if sizes.size:
        sizes = jnp.stack([size(leaf).astype(x.dtype) for leaf in state])
        repeats &= (jnp.abs(sizes - earlier.state_sizes) <= ROUNDING_MOVE * eps * sizes).all()
    returns = jnp.where(repeats, earlier.returns + 1, 0)
    return Motion(step, x, sizes, loss, earlier.loss, move, drift, is_still, is_back, returns)


def size(array: jax.Array) -> jax.Array:
    return total(jnp.abs(array))


def total(array: jax.Array) -> jax.Array:
    """XLA fuses a short sum that is written out, but never a reduction."""
    terms = array.ravel().astype(jnp.promote_types(array.dtype, jnp.float32))
    return sum(terms[1:], terms[0]) if 0 < len(terms) <= 8 else terms.sum()
