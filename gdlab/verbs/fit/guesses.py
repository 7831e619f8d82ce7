"""Values that a formula's parameters might have, drawn from the sizes that the rows suggest."""

import numpy as np

POOL_SIZE = 4096
FREQUENCIES_A_CYCLE = 4  # Tried between n and n + 1 cycles over a column's range.
MOST_CYCLES = 300
STRONGEST_FREQUENCIES = 3
NEGATIVE_SHARE = 0.15


def pool(X: np.ndarray, y: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Many values, each plausible for some role: an exponent, a level, a place, a width, a rate."""
    plain = _decades(random, -0.6, 0.7)
    roles = [(3.0, plain), (1.0, _decades(random, -6, 6)), (0.5, random.choice(y, POOL_SIZE))]
    roles.append((0.5, np.ptp(y) * _decades(random, -1, 1)))
    varying = [x for x in X.T if np.ptp(x) > 0]
    for x in varying:
        roles += [(share / len(varying), values) for share, values in _of_column(x, y, random)]
    shares, values = np.array([role[0] for role in roles]), np.array([role[1] for role in roles])
    drawn = values[random.choice(len(roles), POOL_SIZE, p=shares / shares.sum()), range(POOL_SIZE)]
    drawn = drawn[np.isfinite(drawn) & (drawn != 0)]
    return np.where(random.random(len(drawn)) < NEGATIVE_SHARE, -drawn, drawn)


def _of_column(
    x: np.ndarray, y: np.ndarray, random: np.random.Generator
) -> list[tuple[float, np.ndarray]]:
    """The values for each role that involves this column, with the role's share of the pool."""
    # Peaks and steps lie where the target is unusual.
    oddness = np.abs(y - np.median(y))
    oddness = oddness / (oddness.mean() or 1) + 0.3
    places = random.choice(x, POOL_SIZE, p=oddness / oddness.sum())
    places = places + np.ptp(x) / len(x) * random.normal(size=POOL_SIZE)
    widths = np.ptp(x) * _decades(random, -2.2, 0.3)
    sizes = np.abs(random.choice(x[x != 0], POOL_SIZE)) * _decades(random, -0.5, 0.5)
    energies = np.abs(x).mean() * _decades(random, 0, 2.7)
    cycles = random.choice(_strong_frequencies(x, y), POOL_SIZE)
    rhythms = np.choose(
        random.integers(3, size=POOL_SIZE), [2 * np.pi * cycles, cycles, 1 / cycles]
    )
    return [
        (4, places), (3, widths), (1, 1 / widths), (0.5, widths**2), (0.5, widths**-2),
        (1, sizes), (0.5, 1 / sizes), (1, energies), (1.5, rhythms),
    ]  # fmt: skip


def _strong_frequencies(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The highest peaks of the periodogram, in cycles a unit, once a straight line is taken off."""
    u = (x - x.min()) / np.ptp(x)
    line = np.column_stack([np.ones(len(u)), u])
    wiggle = y - line @ np.linalg.lstsq(line, y)[0]
    most = np.clip(len(np.unique(u)) / 2, 2, MOST_CYCLES)
    cycles = np.arange(0.5, most, 1 / FREQUENCIES_A_CYCLE)
    power = np.abs(np.exp(2j * np.pi * np.outer(cycles, u)) @ wiggle)
    around = np.pad(power, 1)
    peaks = np.where((power >= around[:-2]) & (power >= around[2:]), power, 0)
    return cycles[np.argsort(-peaks)[:STRONGEST_FREQUENCIES]] / np.ptp(x)


def _decades(random: np.random.Generator, low: float, high: float) -> np.ndarray:
    return 10 ** random.uniform(low, high, POOL_SIZE)
