"""How many standard errors wide an interval is. Importing SciPy for it would slow every command."""

import math
from numbers import Real
from statistics import NormalDist

import numpy as np
import pandas as pd

from gdlab.errors import InputError

NORMAL_FROM = 1e8  # Degrees of freedom, from which the two distributions agree to 8 digits.
NODES = 48
MOST_STEPS = 100

type Estimates = pd.Series | pd.DataFrame | None


def intervals(
    values: Estimates, errors: Estimates, level: float, freedom: float
) -> pd.DataFrame | None:
    width = half_width(level, freedom)
    if values is None or errors is None:
        return None
    return pd.concat({"low": values - width * errors, "high": values + width * errors}, axis=1)


def half_width(level: float, freedom: float) -> float:
    """The t for which Student's distribution has `level` of its mass between -t and t."""
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"level must be above 0 and below 1, as 0.95 is, not {level!r}.")
    if freedom >= NORMAL_FROM:
        return -NormalDist().inv_cdf((1 - level) / 2)
    # With t = √freedom tan(angle), the angle's density is a power of its cosine. That falls, so
    # Newton's steps from 0 approach the answer from below.
    peak = 2 * math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.pi**0.5
    nodes, weights = np.polynomial.legendre.leggauss(NODES)
    angle = 0.0
    for _ in range(MOST_STEPS):
        mass = peak * angle / 2 * float(weights @ np.cos(angle * (nodes + 1) / 2) ** (freedom - 1))
        step = (level - mass) / (peak * math.cos(angle) ** (freedom - 1))
        if step <= 1e-14 * angle:
            break
        angle += step
    return math.sqrt(freedom) * math.tan(angle)
