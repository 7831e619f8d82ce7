"""The forms in which textbooks write the classic rules, where they differ from Optax's."""

from collections.abc import Iterator

import jax.numpy as jnp
from jax import Array

from gdlab.optimizers import Adagrad, Momentum, Optimizer, RMSProp
from gdlab.optimizers.rules import State

USUAL_EPS = (1e-5, 1e-6, 1e-7, 1e-8, 1e-10)


class AveragingMomentum(Momentum):
    def update(self, x: Array, gradient: Array, state: State, step: Array) -> tuple[Array, State]:
        return super().update(x, (1 - self.beta) * gradient, state, step)


class RMSPropWithEpsOutside(RMSProp):
    def update(self, x: Array, gradient: Array, state: State, step: Array) -> tuple[Array, State]:
        v = self.decay * state["v"] + (1 - self.decay) * gradient**2
        return x - self.lr * gradient / (jnp.sqrt(v) + self.eps), {"v": v}


class AdagradFromZero(Adagrad):
    def init(self, x: Array) -> State:
        return {"sum": jnp.zeros_like(x)}


class AdagradWithEpsOutside(AdagradFromZero):
    def update(self, x: Array, gradient: Array, state: State, step: Array) -> tuple[Array, State]:
        total = state["sum"] + gradient**2
        return x - self.lr * gradient / (jnp.sqrt(total) + self.eps), {"sum": total}


FORMS: dict[type[Optimizer], dict[str, type[Optimizer]]] = {
    Momentum: {"v ← βv + (1 - β)g": AveragingMomentum},
    RMSProp: {"eps outside the root": RMSPropWithEpsOutside},
    Adagrad: {
        "a sum that starts at 0": AdagradFromZero,
        "a sum that starts at 0, and eps outside the root": AdagradWithEpsOutside,
    },
}


def other_forms(rule: Optimizer, knows_eps: bool) -> Iterator[tuple[str, Optimizer]]:
    """Each with how it differs, in words. An eps that is not known may be any usual one."""
    for words, form in ({"": type(rule)} | FORMS.get(type(rule), {})).items():
        other = form(**rule.hyperparameters)
        if words:
            yield words, other
        if "eps" in rule.hyperparameters and not knows_eps:
            for eps in USUAL_EPS:
                yield ", ".join(filter(None, [words, f"eps {eps:g}"])), other.replace(eps=eps)
