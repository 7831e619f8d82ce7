"""The numbers behind the page's explorer, as plain lists for its script."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdlab.summary import count, number, printable
from gdlab.views import style
from gdlab.views.landscape import Loss, contour_levels
from gdlab.views.plane import Plane, Track


@dataclass(frozen=True)
class ExploredRun:
    """One run that the sliders can choose."""

    track: Track
    status: str
    steps: int
    loss: float


@dataclass(frozen=True)
class Explorer:
    """Trials in the order of a grid over `sliders`, the last changing fastest."""

    caption: str
    sliders: dict[str, np.ndarray]
    chosen: list[int]  # Where each slider starts.
    trials: Sequence[ExploredRun]
    plane: Plane
    loss: Loss
    side: int

    def data(self) -> dict[str, Any]:
        ticks, heights = self.plane.survey(self.loss, self.side)
        levels = contour_levels(heights)
        lift = _Lift(levels)
        sound = [trial for trial in self.trials if trial.status != "diverged"] or self.trials
        losses = style.drawable(np.concatenate([trial.track.losses for trial in sound]))
        is_log = style.wants_log(losses[np.isfinite(losses)])
        bands = np.interp(heights, levels, np.arange(len(levels))) if len(levels) else heights
        return {
            "sliders": [[number(value, 4) for value in values] for values in self.sliders.values()],
            "labels": [printable(label) for label in self.plane.labels],
            "ticks": [_listed(each) for each in ticks],
            "heights": _listed(heights),
            "bands": _listed(bands, 4),
            "lifted": _listed(lift(heights), 4),
            "liftTicks": {"tickvals": _listed(lift(lift.ticks)), "ticktext": lift.tick_labels()},
            "logLoss": is_log,
            "runs": [self._run(trial, lift) for trial in self.trials],
        }

    def _run(self, trial: ExploredRun, lift: "_Lift") -> dict[str, Any]:
        losses = style.drawable(trial.track.losses)
        return {
            "status": trial.status,
            "verdict": f"after {count(trial.steps, 'step')}, with loss {number(trial.loss)}",
            "steps": trial.track.steps.tolist(),
            "path": _listed(self.plane.project(trial.track.points).T),
            "loss": _listed(losses),
            "lifted": _listed(lift(losses), 4),
        }


class _Lift:
    """Height on the 3D surface, from 0 to 1: logarithmic enough to show a valley's floor."""

    def __init__(self, levels: np.ndarray) -> None:
        self.low, self.high = style.limits(levels, margin=0)
        middle = levels[len(levels) // 2] if len(levels) > 2 else self.high
        self.soft = max(middle - self.low, 1e-6 * (self.high - self.low))
        self.top = np.log1p((self.high - self.low) / self.soft)
        self.ticks = self.low + self.soft * np.expm1(np.linspace(0, self.top, 5))

    def __call__(self, losses: np.ndarray) -> np.ndarray:
        above = np.clip(losses - self.low, 0, 1e6 * (self.high - self.low))
        return np.log1p(above / self.soft) / self.top

    def tick_labels(self) -> list[str]:
        return [number(tick, 3) for tick in self.ticks]


def _listed(values: np.ndarray, digits: int = 9) -> list[Any]:
    """Nested lists of short numbers, with None for what JSON cannot hold."""
    if values.ndim > 1:
        return [_listed(row, digits) for row in values]
    return [float(f"{v:.{digits}g}") if abs(v) < np.inf else None for v in values.tolist()]
