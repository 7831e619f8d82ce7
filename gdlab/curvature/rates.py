"""What a quadratic's extreme curvatures say about the learning rate."""

from typing import Any

import numpy as np

from gdlab.errors import unknown_name

METHODS = ("descent", "momentum", "nesterov")


def edge(method: str, top: Any, beta: Any = 0.9) -> Any:
    """The rate above which the method diverges, where the largest curvature is `top`."""
    inertia, lookahead = _coefficients(method, beta)
    with np.errstate(divide="ignore"):
        return (2 * (1 + inertia) / (1 + 2 * lookahead) / np.where(top <= 0, 0.0, top))[()]


def fastest(method: str, bottom: float, top: float) -> tuple[float, float]:
    """The rate and momentum that shrink the error fastest over curvatures in this range.

    Nesterov's is the classic setting. The very fastest gains 15% more, but sits at the edge.
    """
    _coefficients(method, 0.0)
    if not bottom > 0:
        return np.nan, np.nan
    if method == "descent":
        return 2 / (top + bottom), 0.0
    root = (top / bottom) ** 0.5
    if method == "momentum":
        return 4 / (top**0.5 + bottom**0.5) ** 2, ((root - 1) / (root + 1)) ** 2
    return 1 / top, (root - 1) / (root + 1)


def steps_needed(
    method: str, bottom: float, top: float, lr: float, beta: float, accuracy: float
) -> float:
    """The steps from rest until the error along every curvature is `accuracy` times its start."""
    inertia, lookahead = _coefficients(method, beta)
    return max(_steps(lr * curvature, inertia, lookahead, accuracy) for curvature in (bottom, top))


def _coefficients(method: str, beta: Any) -> tuple[Any, Any]:
    """Each method is e' = e + inertia Δe - lr λ (e + lookahead Δe), for the error e along λ."""
    if method not in METHODS:
        raise unknown_name("method", method, METHODS)
    return beta * (method != "descent"), beta * (method == "nesterov")


def _steps(gain: float, inertia: float, lookahead: float, accuracy: float) -> float:
    # The error is a sum of two powers. Their bases are written 1 - u, which keeps its digits
    # when the gain is tiny: u² - 2 half u + gain = 0.
    half = (1 - inertia + gain * (1 + lookahead)) / 2
    gap = np.sqrt(complex(half**2 - gain))
    if not half + gap:
        return np.inf
    slow, fast = sorted([gain / (half + gap), half + gap], key=_log_shrinkage, reverse=True)
    rate = -_log_shrinkage(slow)
    if not rate > 0:
        return np.inf
    # Nearly equal bases, as at the fastest setting, add a factor that grows with the step.
    push, apart = abs(slow - gain * (1 + lookahead)), abs(slow - fast)
    steps = 1.0
    for _ in range(8):
        growth = push * min(steps / max(abs(1 - slow), accuracy), 1 / apart if apart else np.inf)
        steps = max(1.0, np.log((1 + growth) / accuracy) / rate)
    return float(np.ceil(steps - 1e-9))


def _log_shrinkage(u: complex) -> float:
    """log |1 - u|."""
    change = abs(u) * abs(u) - 2 * u.real
    return float(np.log1p(change)) / 2 if change > -1 else -np.inf
