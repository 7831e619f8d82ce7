"""Adam and its relatives as descent with a fixed preconditioner: the one in their state now."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
lazy import optax

from gdlab.core.arrays import precision
from gdlab.curvature.rates import edge
from gdlab.optimizers import Adagrad, Adam, AdamW, FromOptax, Optimizer, RMSProp, optax_states
from gdlab.optimizers.base import stand_in

# Trial steps: the count, and the sizes of the gradient and its two means. The last shows eps.
TRIALS = ((2, 1e-3, 0.0, 1e-3), (1000, 1e-6, 1e-5, 3e-5), (9, -1e-7, 3e-8, 1e-8))
AGREEMENT = 0.01


class Preconditioner(NamedTuple):
    """The step is -lr / diagonal times a running mean of gradients that keeps `inertia`."""

    method: str
    diagonal: np.ndarray
    inertia: float = 0.0

    def edge(self, top: float) -> float:
        """The stable rates end here, where `top` is the preconditioned Hessian's top eigenvalue."""
        return float(edge("momentum", top, self.inertia)) / (1 - self.inertia)


def preconditioner(optimizer: Optimizer, state: Any, steps: int) -> Preconditioner | None:
    """What this optimizer divides gradients by after these steps. None for any other rule."""
    if state is None or not steps:
        return None
    rule: Any = optimizer
    if type(rule) in (Adam, AdamW):
        return _adam(_flat(state["v"]), steps, rule.hyperparameters)
    if type(rule) in (RMSProp, Adagrad):
        (squares,) = state.values()
        return Preconditioner(rule.name.lower(), np.sqrt(_flat(squares) + rule.eps))
    if isinstance(rule, FromOptax):
        return _from_optax(rule, state, steps)
    return None


def _adam(squares: np.ndarray, steps: int, settings: dict[str, Any]) -> Preconditioner:
    corrected = squares / (1 - settings["b2"] ** steps)
    diagonal = np.sqrt(corrected + settings.get("eps_root", 0)) + settings["eps"]
    return Preconditioner("adam", diagonal, float(settings["b1"]))


def _from_optax(optimizer: FromOptax, state: Any, steps: int) -> Preconditioner | None:
    """Many rules keep Adam's or RMSProp's state, so trial steps must show which rule it is."""
    found = optax_states.parts(state, optax.ScaleByAdamState, optax.ScaleByRmsState)
    if len(found) != 1 or "own" in state or optax_states.parts(state, optax.MaskedNode):
        return None
    (moments,), step = found, steps // 2  # At either end, a schedule may be at 0.
    kind, has_mean = type(moments), isinstance(moments, optax.ScaleByAdamState)
    counted = optax.ScaleByScheduleState(np.int32(step))
    halfway = optax_states.replaced(state, optax.ScaleByScheduleState, lambda _: counted)

    def full(value: Any) -> Any:
        return jax.tree.map(lambda leaf: jnp.full_like(leaf, value), moments.nu)

    @jax.jit
    def take(count: Any, gradient: Any, mean: Any, size: Any) -> Any:
        """The first parameter's move, the moments after it, and all the other state."""
        given = {"count": jnp.int32(count), "mu": full(mean), "nu": full(size**2)}
        before = optax_states.replaced(halfway, kind, lambda _: kind(*map(given.get, kind._fields)))
        moved, after = optimizer.advance(full(1e-3), full(gradient), before, step, stand_in())
        move = jax.tree.leaves(moved)[0].ravel()[0] - 1e-3
        return move, optax_states.parts(after, kind)[0], optax_states.replaced(after, kind, bool)

    eps = optimizer.settings.get("eps", 1e-8)
    settings = {"eps_in_sqrt": True, **optimizer.settings, "eps": eps}

    def known(squares: np.ndarray, count: int) -> Preconditioner:
        if has_mean:
            return _adam(squares, count, settings)
        is_inside = settings["eps_in_sqrt"]
        return Preconditioner(
            "rmsprop", (squares + eps) ** 0.5 if is_inside else squares**0.5 + eps
        )

    with precision(np.float64):
        drift, _, rest = take(1, 0.0, 0.0, 1.0)  # Weight decay moves a point with no gradient.
        decayed = take(1, 0.0, 1.0, 1.0)[1]
        b1, b2 = _flat(decayed.mu)[0] if has_mean else 0.0, _flat(decayed.nu)[0]
        settings |= {"b1": b1, "b2": b2}
        rates = []
        for count, gradient, mean, size in TRIALS:
            move, _, other = take(count, gradient, mean, size)
            if not np.array_equal(_flat(other), _flat(rest)):
                return None
            direction = (b1 * mean + (1 - b1) * gradient) / (1 - b1 ** (count + 1))
            squares = b2 * size**2 + (1 - b2) * gradient**2
            rates.append(float(drift - move) * known(squares, count + 1).diagonal / direction)
        if "lr" in optimizer.settings and not optimizer.has_schedule:
            rates.append(optimizer.lr)
    if not (min(rates) > 0 and max(rates) <= (1 + AGREEMENT) * min(rates)):
        return None
    return known(_flat(moments.nu), int(moments.count) if has_mean else steps)


def _flat(tree: Any) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)], dtype=float)
