"""Checkers for a gradient or an update rule that was written by hand."""

from gdlab.verbs.checks.gradient import GradientCheck, check_gradient
from gdlab.verbs.checks.optimizer import OptimizerCheck, check_optimizer

__all__ = ["GradientCheck", "OptimizerCheck", "check_gradient", "check_optimizer"]
