"""gdlab: what gradient descent does on a loss or a table, why, and what to use instead."""

# Names load on first use, so that `gdlab --help` need not wait for JAX.
from gdlab import hooks
from gdlab.errors import InputError
from gdlab.version import VERSION
lazy from gdlab import optimizers, problems, reports, saving
lazy from gdlab.execute import Status
lazy from gdlab.optimizers import (
    SGD,
    Adagrad,
    Adam,
    AdamW,
    Momentum,
    Optimizer,
    RMSProp,
    from_optax,
)
lazy from gdlab.optimizers.searches import Backtracking, LevenbergMarquardt, Newton
lazy from gdlab.problems import Problem, formula, least_squares, logistic, mlp
lazy from gdlab.saving import load
lazy from gdlab.verbs.check import Check, check
lazy from gdlab.verbs.checks import check_gradient, check_optimizer
lazy from gdlab.verbs.compare import Comparison, compare
lazy from gdlab.verbs.explain import Explanation, explain
lazy from gdlab.verbs.fit import Fit, fit
lazy from gdlab.verbs.minimize import minimize
lazy from gdlab.verbs.run import Run
lazy from gdlab.verbs.sweep import Sweep, sweep
lazy from gdlab.verbs.tune import Tuning, tune
lazy from gdlab.verbs.unroll import unroll

hooks.load_reports = lambda: reports
hooks.load_saving = lambda: saving

__version__ = VERSION
__all__ = [
    "SGD", "Adagrad", "Adam", "AdamW", "Backtracking", "Check", "Comparison", "Explanation", "Fit",
    "InputError", "LevenbergMarquardt", "Momentum", "Newton", "Optimizer", "Problem", "RMSProp",
    "Run", "Status", "Sweep", "Tuning", "check", "check_gradient", "check_optimizer", "compare",
    "explain", "fit", "formula", "from_optax", "least_squares", "load", "logistic", "minimize",
    "mlp", "optimizers", "problems", "sweep", "tune", "unroll",
]  # fmt: skip


def __dir__() -> list[str]:
    return __all__
