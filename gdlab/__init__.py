"""gdlab: what gradient descent does on a loss or a table, why, and what to use instead."""

import importlib
from typing import TYPE_CHECKING, Any

from gdlab.errors import InputError

if TYPE_CHECKING:
    from gdlab import problems
    from gdlab.engine import Status
    from gdlab.lab.checks import check_gradient, check_optimizer
    from gdlab.lab.compare import Comparison, compare
    from gdlab.lab.explain import Explanation, explain
    from gdlab.lab.fit import Fit, fit
    from gdlab.lab.minimize import Run, minimize
    from gdlab.lab.sweep import Sweep, sweep
    from gdlab.lab.tune import Tuning, tune
    from gdlab.optimizers import (
        SGD,
        Adagrad,
        Adam,
        AdamW,
        Momentum,
        Optimizer,
        RMSProp,
        from_optax,
    )
    from gdlab.problems import Problem, formula, least_squares, logistic, mlp

__version__ = "0.1.0"
__all__ = [
    "SGD", "Adagrad", "Adam", "AdamW", "Comparison", "Explanation", "Fit", "InputError", "Momentum",
    "Optimizer", "Problem", "RMSProp", "Run", "Status", "Sweep", "Tuning", "check_gradient",
    "check_optimizer", "compare", "explain", "fit", "formula", "from_optax", "least_squares",
    "logistic", "minimize", "mlp", "problems", "sweep", "tune",
]  # fmt: skip

# Names load on first use, so that `gdlab --help` need not wait for JAX.
_NAMES_BY_MODULE = {
    "engine": "Status",
    "lab.checks": "check_gradient check_optimizer",
    "lab.compare": "Comparison compare",
    "lab.explain": "Explanation explain",
    "lab.fit": "Fit fit",
    "lab.minimize": "Run minimize",
    "lab.sweep": "Sweep sweep",
    "lab.tune": "Tuning tune",
    "optimizers": "SGD Adagrad Adam AdamW Momentum Optimizer RMSProp from_optax",
    "problems": "Problem formula least_squares logistic mlp",
}


def __getattr__(name: str) -> Any:
    if name == "problems":
        return importlib.import_module("gdlab.problems")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names.split():
            globals()[name] = getattr(importlib.import_module(f"gdlab.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'gdlab' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
