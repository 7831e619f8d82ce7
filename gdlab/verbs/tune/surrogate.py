"""A Gaussian process over the settings tried, which spares the runs that it expects to fail."""

import numpy as np

from gdlab.verbs.tune.ledger import Ledger

MOST_POINTS = 64  # The leaders: far from them, the shape of the loss is of no use.
LENGTHS = (0.5, 1.0, 2.0, 4.0)  # In units of the leaders' own spread.
NOISES = (1e-3, 0.1)
# Deviations below its mean at which a candidate is judged. With 2, searches settled too soon.
OPTIMISM = 3.5


def promising(ledger: Ledger, candidates: np.ndarray, count: int) -> np.ndarray:
    """The candidates that could rank best. It models ranks, so cliffs and units do no harm."""
    known = ledger.points[ledger.order[:MOST_POINTS]]
    places = np.log(np.arange(len(known)) + 3.0)
    places = (places - places.mean()) / (places.std() or 1)
    points = np.vstack([known, ledger.space.snapped(candidates)])
    spread = known[: 4 * known.shape[1]].std(axis=0) + 0.1 * points.std(axis=0)
    points = points / np.where(spread > 0, spread, 1)
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    old, new = slice(len(known)), slice(len(known), None)

    def covariance(part: np.ndarray, length: float, noise: float) -> np.ndarray:
        reach = 3**0.5 * part / length  # Matérn 3/2.
        return (1 + reach) * np.exp(-reach) + noise * np.eye(len(part))

    def misfit(choice: tuple[float, float]) -> float:
        matrix = covariance(distances[old, old], *choice)
        return places @ np.linalg.solve(matrix, places) + np.linalg.slogdet(matrix)[1]

    length, noise = min(((length, noise) for length in LENGTHS for noise in NOISES), key=misfit)
    prior = covariance(distances, length, noise)
    weights = np.linalg.solve(prior[old, old], prior[old, new])
    expected, doubt = places @ weights, prior[new, new] - prior[new, old] @ weights
    chosen: list[int] = []
    for _ in range(count):
        hopes = expected - OPTIMISM * np.sqrt(np.maximum(doubt.diagonal() - noise, 0))
        hopes[chosen] = np.inf
        chosen.append(pick := int(hopes.argmin()))
        doubt = doubt - np.outer(doubt[pick], doubt[pick]) / doubt[pick, pick]  # Its run will tell.
    return candidates[chosen]
