"""The Hessian's eigenvalues: all of them where it is small, else the extremes, by Lanczos."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gdlab.core.objective import Objective
from gdlab.curvature.probe import Probe

MOST_DENSE = 400
MOST_DENSE_WORK = 2**31  # A cheap loss gets its whole spectrum up to a larger size.
MOST_DENSE_IF_CHEAP = 1500
LANCZOS_STEPS = 120
LANCZOS_NUMBERS = 2**26  # The basis that is kept: half a gigabyte.
SHARPNESS_DENSE = 24
ROUGH_STEPS, ROUGH_TOLERANCE, POLISHING_STEPS = (8, 24), 0.1, 3

Product = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Spectrum:
    """Eigenvalues in ascending order. They are NaN where the Hessian is not finite."""

    values: np.ndarray
    complete: bool  # Otherwise `values` holds the two extremes, each estimated from inside.
    bottom: float  # The smallest that is positive beyond rounding; NaN if there is none.
    top_vector: np.ndarray
    lowest_vector: np.ndarray
    flat: int = 0  # How many are zero, as far as rounding can tell.

    @property
    def top(self) -> float:
        return float(self.values[-1])

    @property
    def lowest(self) -> float:
        return float(self.values[0])

    @property
    def condition_number(self) -> float:
        """Over the directions that curve upwards: descent does not move along a flat one."""
        return self.top / self.bottom


def hessian(objective: Objective, x: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return Probe(objective, x).with_hessians(x).product


def spectrum(
    objective: Objective,
    x: np.ndarray,
    preconditioner: np.ndarray | None = None,
    is_rough: bool = False,
) -> Spectrum:
    """The spectrum of H or, given a positive diagonal P, of P⁻¹H.

    A rough one stops once its top is good to about 1%, so its lowest value says little.
    """
    probe, d, scale = Probe(objective, x), len(x), _scale(x, preconditioner)
    with np.errstate(all="ignore"):
        if d <= MOST_DENSE or (d <= MOST_DENSE_IF_CHEAP and d * probe.cost < MOST_DENSE_WORK):
            matrix = probe.with_hessians(x).product
            return dense_spectrum(matrix * scale * scale[:, None], probe.eps)
        product = _product_at([probe], x, scale)
        if is_rough:
            values, vectors = _lanczos(product, _any(d), ROUGH_TOLERANCE, [-1], ROUGH_STEPS)
        else:
            values, vectors = _lanczos(product, _any(d), max(1e-8, 10 * probe.eps), [0, -1])
    positive = values[values > 16 * probe.eps * np.abs(values).max()]
    bottom = float(positive[0]) if positive.size else np.nan
    return Spectrum(values[[0, -1]], False, bottom, vectors[1], vectors[0])


def spectrum_of_parts(
    parts: Sequence[Objective], x: np.ndarray, preconditioner: np.ndarray | None = None
) -> Spectrum:
    """A rough spectrum of the mean of these objectives, which hold equally many rows.

    Few rows overstate the top but show its direction, from which a few products on all find it.
    """
    first = spectrum(parts[0], x, preconditioner, is_rough=True)
    if len(parts) == 1 or np.isnan(first.top):
        return first
    product = _product_at([Probe(part, x) for part in parts], x, _scale(x, preconditioner))
    with np.errstate(all="ignore"):
        values, vectors = _lanczos(product, first.top_vector, 0, [-1], (1, POLISHING_STEPS))
    ends = np.array([min(first.lowest, values[0]), values[-1]])
    bottom = float(np.minimum(first.bottom, values[-1])) if values[-1] > 0 else np.nan
    return replace(first, values=ends, complete=False, bottom=bottom, top_vector=vectors[1], flat=0)


def dense_spectrum(matrix: np.ndarray, eps: float) -> Spectrum:
    """The spectrum of a symmetric matrix whose entries are good to `eps`.

    A direct solve loses every eigenvalue below eps times the largest. Where unequal scales are
    the reason that they are so small, they come instead from the matrix with its diagonal evened.
    """
    if not np.isfinite(matrix).all():
        unknown = np.full(len(matrix), np.nan)
        return Spectrum(unknown, True, np.nan, unknown, unknown)
    values, vectors = np.linalg.eigh(matrix)
    rounding = 8 * eps * len(matrix) ** 0.5
    scale = np.sqrt(np.abs(np.diag(matrix)))
    scale[scale == 0] = scale.max() or 1
    even, axes = np.linalg.eigh(matrix / scale / scale[:, None])
    curved = even > rounding * even[-1]
    if even[0] < -rounding * even[-1]:
        values[np.abs(values) <= rounding * np.abs(values).max()] = 0
    elif curved.any() and values[0] < eps**0.5 * values[-1]:
        root = scale[:, None] * axes[:, curved] * np.sqrt(even[curved])
        # With its rows sorted by size, such a factor keeps even its least singular values.
        singular = np.linalg.svd(root[np.argsort(-scale)], compute_uv=False)
        values = np.concatenate([np.zeros(np.sum(~curved)), singular[::-1] ** 2])
    positive = values[values > 0]
    bottom = float(positive[0]) if positive.size else np.nan
    return Spectrum(values, True, bottom, vectors[:, -1], vectors[:, 0], int(np.sum(values == 0)))


def sharpness(objective: Objective, points: np.ndarray) -> np.ndarray:
    """The Hessian's top eigenvalue at each point."""
    probe, d = Probe(objective, points), points.shape[1]
    tops = np.full(len(points), np.nan)
    with np.errstate(all="ignore"):
        if d <= SHARPNESS_DENSE:
            for first in range(0, len(points), 1024):
                matrices = probe.with_hessians(points[first : first + 1024]).product
                finite = np.flatnonzero(np.isfinite(matrices).all(axis=(1, 2)))
                tops[first + finite] = np.linalg.eigvalsh(matrices[finite])[:, -1]
            return tops
        for i, x in enumerate(points):
            tops[i] = _lanczos(_product_at([probe], x, 1.0), _any(d), 1e-4, [-1])[0][-1]
    return tops


def _scale(x: np.ndarray, preconditioner: np.ndarray | None) -> np.ndarray:
    return np.ones(len(x)) if preconditioner is None else np.asarray(preconditioner, float) ** -0.5


def _product_at(probes: Sequence[Probe], x: np.ndarray, scale: np.ndarray | float) -> Product:
    return lambda v: scale * np.mean([probe(x, scale * v).product for probe in probes], axis=0)


def _any(size: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=size)


def _lanczos(
    product: Product,
    vector: np.ndarray,
    tolerance: float,
    wanted: list[int],
    steps: tuple[int, int] = (1, LANCZOS_STEPS),
) -> tuple[np.ndarray, np.ndarray]:
    """Ritz values in ascending order, and the vectors of the lowest and the top one.

    It takes from the fewest to the most of `steps`, until the `wanted` values are within tolerance.
    """
    d = len(vector)
    most = min(d, steps[1], max(20, LANCZOS_NUMBERS // d))
    basis, tridiagonal = np.empty((most, d)), np.zeros((most + 1, most + 1))
    for k in range(most):
        basis[k] = vector / np.linalg.norm(vector)
        vector, known = product(basis[k]), basis[: k + 1]
        if not np.isfinite(vector).all():
            return np.full(2, np.nan), np.full((2, d), np.nan)
        tridiagonal[k, k] = vector @ basis[k]
        for _ in range(2):  # Once leaves rounding errors that grow into false eigenvalues.
            vector = vector - (known @ vector) @ known
        tridiagonal[k + 1, k] = np.linalg.norm(vector)
        values, weights = np.linalg.eigh(tridiagonal[: k + 1, : k + 1])
        misses = tridiagonal[k + 1, k] * np.abs(weights[-1, wanted])
        # Too few steps can settle on the wrong value, unless they have spanned all that there is.
        limit = tolerance if k + 1 >= steps[0] else 1e-6
        if misses.max() <= limit * np.abs(values).max():
            break
    return values, weights[:, [0, -1]].T @ known
