"""Losses to minimise. Each is written once; JAX differentiates it."""

from gdlab.core.problem import Problem
from gdlab.problems.builtin import (
    SALES_TABLE,
    beale,
    himmelblau,
    parabola,
    quadratic,
    rastrigin,
    revenue,
    rosenbrock,
    saddle,
    sales,
)
from gdlab.problems.formulas import formula
from gdlab.problems.models import least_squares, logistic, mlp

__all__ = [
    "SALES_TABLE",
    "Problem",
    "beale",
    "formula",
    "himmelblau",
    "least_squares",
    "logistic",
    "mlp",
    "parabola",
    "quadratic",
    "rastrigin",
    "revenue",
    "rosenbrock",
    "saddle",
    "sales",
]
