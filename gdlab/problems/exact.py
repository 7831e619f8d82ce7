"""Direct linear algebra on a table. It tunes descent and checks it, and never gives the answer."""

import numpy as np
lazy from scipy.optimize import lsq_linear

QR_BLOCK_NUMBERS = 2**16
LEAST_SHARE = 1e-3  # Of a direction that the rows do not determine, for a column to take part.


def reduce_rows(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """At most d + 1 rows with the same mean squared error at every w: R from QR of [X | y]."""
    width = X.shape[1] + 1
    block = max(QR_BLOCK_NUMBERS // width, 8 * width)

    def factor(rows: slice) -> np.ndarray:
        both = np.column_stack([X[rows], y[rows]])
        weighted = both if weights is None else both * weights[rows, None] ** 0.5
        return np.asarray(np.linalg.qr(weighted, mode="r"))

    factors = [factor(slice(i, i + block)) for i in range(0, len(y), block)]
    R = np.linalg.qr(np.vstack(factors), mode="r") if len(factors) > 1 else factors[0]
    R *= np.sqrt(len(R) / len(y))
    return R[:, :-1].copy(), R[:, -1].copy()


def solve(X: np.ndarray, y: np.ndarray, resolution: float) -> tuple[np.ndarray, int]:
    """The least-squares weights and the rank. Directions below `resolution` count as flat."""
    lengths = column_lengths(X)
    weights, _, rank, _ = np.linalg.lstsq(X / lengths, y, rcond=resolution)
    return weights / lengths, int(rank)


def solve_within(X: np.ndarray, y: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The least-squares weights between these bounds. One on a bound has its value exactly."""
    weights, free = low.copy(), low < high
    if free.any():
        y, low, high = y - X[:, ~free] @ low[~free], low[free], high[free]
        units = column_lengths(y[:, None]) / column_lengths(X[:, free])
        size = column_lengths(y[:, None])
        found = lsq_linear(
            X[:, free] * units / size,
            y / size,
            (low / units, high / units),
            "bvls",
            1e-14,
            max_iter=10 * len(low),
        )
        weights[free] = np.choose(found.active_mask.astype(int) + 1, [low, found.x * units, high])
    return weights


def dependent_columns(X: np.ndarray, resolution: float) -> np.ndarray:
    """The positions of the columns that are combinations of others, to within `resolution`."""
    _, values, directions = np.linalg.svd(X / column_lengths(X), full_matrices=False)
    determined = directions[values > resolution * values[0]]
    return np.flatnonzero(1 - np.sum(determined**2, axis=0) > LEAST_SHARE**2)


def column_lengths(X: np.ndarray) -> np.ndarray:
    """With 1 for a column of zeros, so that they can divide."""
    lengths = np.hypot.reduce(X, axis=0, initial=0)
    return np.where(lengths > 0, lengths, 1)
