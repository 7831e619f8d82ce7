"""Adam and its relatives as descent with a fixed preconditioner: the one in their state now."""

import inspect
from typing import Any, NamedTuple

import jax
import numpy as np

from gdlab.curvature.rates import edge
from gdlab.optimizers import Adagrad, Adam, AdamW, FromOptax, Optimizer, RMSProp

OPTAX_DEFAULTS = {"b1": 0.9, "b2": 0.999, "eps": 1e-8}
OPTAX_RULES = ("optax.adam", "optax.adamw", "optax.rmsprop", "optax chain")


class Preconditioner(NamedTuple):
    """The step is -lr / diagonal times a running mean of gradients that keeps `inertia`."""

    method: str
    diagonal: np.ndarray
    inertia: float = 0.0
    is_assumed: bool = False  # A ready-made chain hides its settings, so Optax's defaults stand in.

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
    if isinstance(rule, FromOptax) and rule.name in OPTAX_RULES:
        return _from_optax(rule, state)
    return None


def _adam(squares: np.ndarray, steps: int, settings: dict[str, Any]) -> Preconditioner:
    corrected = squares / (1 - settings["b2"] ** steps)
    diagonal = np.sqrt(corrected + settings.get("eps_root", 0)) + settings["eps"]
    return Preconditioner("adam", diagonal, float(settings["b1"]))


def _from_optax(optimizer: FromOptax, state: Any) -> Preconditioner | None:
    def is_moments(node: Any) -> bool:
        return type(node).__name__ in ("ScaleByAdamState", "ScaleByRmsState")

    settings = dict(OPTAX_DEFAULTS)
    if not optimizer.is_ready_made:
        parameters = inspect.signature(optimizer.source).parameters
        settings = {name: p.default for name, p in parameters.items()} | optimizer.settings
    found = list(filter(is_moments, jax.tree.leaves(state, is_leaf=is_moments)))
    if len(found) != 1 or settings.get("nesterov") or settings.get("momentum"):
        return None
    squares, eps = _flat(found[0].nu), settings["eps"]
    if hasattr(found[0], "mu"):
        known = _adam(squares, int(found[0].count), settings)
    else:
        inside = settings.get("eps_in_sqrt", True)
        known = Preconditioner("rmsprop", (squares + eps) ** 0.5 if inside else squares**0.5 + eps)
    return known._replace(is_assumed=optimizer.is_ready_made)


def _flat(tree: Any) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)], dtype=float)
