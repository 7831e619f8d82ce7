"""The numbers behind the page's explorer, as plain lists for its script."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdlab.summary import count, number, printable
from gdlab.views import style
from gdlab.views.curves import PLUNGE
from gdlab.views.landscape import contour_levels
from gdlab.views.plane import Ground, Plane, Track
from gdlab.views.surface import Lift, bearing


@dataclass(frozen=True)
class ExploredRun:
    """One run that the sliders can choose."""

    track: Track
    colour: str
    status: str
    steps: int
    loss: float


@dataclass(frozen=True)
class Explorer:
    """`heats` are the runs shown together at each position of `sliders`, the last one fastest."""

    caption: str
    warnings: list[str]  # How these runs differ from the result above them.
    sliders: dict[str, np.ndarray]
    chosen: list[int]  # Where each slider starts.
    heats: Sequence[Sequence[ExploredRun]]
    plane: Plane
    ground: Ground
    say: Callable[[str], str]  # Puts a text in the words that suit the problem.

    @property
    def own(self) -> Sequence[ExploredRun]:
        """The runs with which the page opens."""
        return self.heats[
            int(np.ravel_multi_index(self.chosen, [*map(len, self.sliders.values())]))
        ]

    @property
    def bearing(self) -> int:
        return bearing(self.plane, self.own[0].track, self.ground.sign)

    @property
    def has_gaps(self) -> bool:
        tracks = (run.track for heat in self.heats for run in heat)
        return any(track.joined < len(track.steps) for track in tracks)

    def data(self) -> dict[str, Any]:
        plane, ground = self.plane, self.ground
        is_curve = len(plane.window) == 1
        ticks, heights = plane.survey(ground.loss, ground.side * (4 if is_curve else 1))
        levels, lift = contour_levels(heights), Lift(ground.sign * heights)
        runs = [run for heat in self.heats for run in heat]
        sound = [run for run in runs if run.status != "diverged"] or runs
        losses = ground.sign * style.drawable(np.concatenate([run.track.losses for run in sound]))
        bands = np.interp(heights, levels, np.arange(len(levels))) if len(levels) else heights
        in_view = plane.losses_in_view(heights, [run.track for run in self.own])
        has_minimum = ground.minimum is not None and plane.share is None
        return {
            "sliders": [[number(value, 4) for value in values] for values in self.sliders.values()],
            "labels": [printable(label) for label in plane.labels],
            "ticks": [_listed(each) for each in ticks],
            "lossName": self.say("loss"),
            "isTrue": plane.is_true,
            "heights": _listed(ground.sign * heights, 7),
            "curveRange": style.limits(ground.sign * in_view, margin=0.12),
            "bands": _listed(bands, 4),
            "lift": {
                "low": lift.low,
                "soft": lift.soft,
                "top": lift.top,
                "label": self.say(lift.label),
            },
            "liftTicks": {"tickvals": _listed(lift(lift.ticks)), "ticktext": lift.tick_labels},
            "logLoss": style.wants_log(losses[np.isfinite(losses)]),
            "plunge": PLUNGE,
            "start": self._mark(runs[0].track.points[0], "start"),
            "minimum": self._mark(ground.minimum, plane.name_of_minimum(ground))
            if has_minimum
            else None,
            "outOfBounds": plane.out_of_bounds(ground),
            "together": len(self.own),
            "runs": [self._run(run) for run in runs],
        }

    def _mark(self, point: Any, name: str) -> dict[str, Any]:
        loss = self.ground.sign * style.drawable(self.ground.loss(point[None]))
        return {
            "name": self.say(name),
            "path": _listed(self.plane.project(point[None]).T),
            "loss": _listed(loss),
        }

    def _run(self, run: ExploredRun) -> dict[str, Any]:
        sign = self.ground.sign
        ending = f"after {count(run.steps, 'step')}, loss {number(sign * run.loss, 4)}"
        return {
            "colour": run.colour,
            "status": run.status,
            "verdict": self.say(ending),
            "steps": run.track.steps.tolist(),
            "joined": run.track.joined,
            "path": _listed(self.plane.project(run.track.points[: run.track.telling + 1]).T),
            "loss": _listed(sign * style.drawable(run.track.losses), 8),
        }


def _listed(values: np.ndarray, digits: int = 9) -> list[Any]:
    """Nested lists of short numbers, with None for what JSON cannot hold."""
    if values.ndim > 1:
        return [_listed(row, digits) for row in values]
    return [float(f"{v:.{digits}g}") if abs(v) < np.inf else None for v in values.tolist()]
