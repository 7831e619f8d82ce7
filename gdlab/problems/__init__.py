"""Losses to minimise. Each is written once; JAX differentiates it."""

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
from gdlab.problems.problem import Problem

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
