"""gdlab: what gradient descent does on a loss or a table, why, and what to use instead."""

import importlib
from typing import TYPE_CHECKING, Any

from gdlab import hooks
from gdlab.errors import InputError
from gdlab.version import VERSION

if TYPE_CHECKING:
    from gdlab import problems
    from gdlab.execute import Status
    from gdlab.optimizers import SGD, Adagrad, Adam, AdamW, Momentum, Optimizer, RMSProp, from_optax
    from gdlab.optimizers.searches import Backtracking, LevenbergMarquardt, Newton
    from gdlab.problems import Problem, formula, least_squares, logistic, mlp
    from gdlab.saving import load
    from gdlab.verbs.check import Check, check
    from gdlab.verbs.checks import check_gradient, check_optimizer
    from gdlab.verbs.compare import Comparison, compare
    from gdlab.verbs.explain import Explanation, explain
    from gdlab.verbs.fit import Fit, fit
    from gdlab.verbs.minimize import minimize
    from gdlab.verbs.run import Run
    from gdlab.verbs.sweep import Sweep, sweep
    from gdlab.verbs.tune import Tuning, tune
    from gdlab.verbs.unroll import unroll

hooks.load_reports = lambda: importlib.import_module("gdlab.reports")
hooks.load_saving = lambda: importlib.import_module("gdlab.saving")

__version__ = VERSION
__all__ = [
    "SGD", "Adagrad", "Adam", "AdamW", "Backtracking", "Check", "Comparison", "Explanation", "Fit",
    "InputError", "LevenbergMarquardt", "Momentum", "Newton", "Optimizer", "Problem", "RMSProp",
    "Run", "Status", "Sweep", "Tuning", "check", "check_gradient", "check_optimizer", "compare",
    "explain", "fit", "formula", "from_optax", "least_squares", "load", "logistic", "minimize",
    "mlp", "problems", "sweep", "tune", "unroll",
]  # fmt: skip

# Names load on first use, so that `gdlab --help` need not wait for JAX.
_NAMES_BY_MODULE = {
    "execute": "Status",
    "saving": "load",
    "verbs.check": "Check check",
    "verbs.checks": "check_gradient check_optimizer",
    "verbs.compare": "Comparison compare",
    "verbs.explain": "Explanation explain",
    "verbs.fit": "Fit fit",
    "verbs.minimize": "minimize",
    "verbs.run": "Run",
    "verbs.unroll": "unroll",
    "verbs.sweep": "Sweep sweep",
    "verbs.tune": "Tuning tune",
    "optimizers": "SGD Adagrad Adam AdamW Momentum Optimizer RMSProp from_optax",
    "optimizers.searches": "Backtracking LevenbergMarquardt Newton",
    "problems": "Problem formula least_squares logistic mlp",
}


def __getattr__(name: str) -> Any:
    if name in ("optimizers", "problems"):
        return importlib.import_module(f"gdlab.{name}")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names.split():
            globals()[name] = getattr(importlib.import_module(f"gdlab.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'gdlab' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
