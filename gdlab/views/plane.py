"""The part of a loss that a picture of some paths should show: a line or plane, and a window."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gdlab.views import style

MOST_POINTS_FOR_PLANE = 200
MOST_SWINGS = 12
WIDEST_SWING = 4  # Times the farthest that the run had gone before it turned.
LONGEST_FALL = 12  # Times its first step.
MARGIN = 0.18


@dataclass(frozen=True)
class Track:
    """One run's path: a row of parameters, and the loss, for each recorded step."""

    steps: np.ndarray
    points: np.ndarray
    losses: np.ndarray
    label: str = ""
    optimizer: str = ""  # Chooses the colour.
    diverged: bool = False

    @property
    def telling(self) -> int:
        """How many points are worth seeing. Of a diverged run: its descent and its first swings."""
        if not self.diverged:
            return len(self.steps)
        points = style.drawable(self.points)
        distance = np.max(np.abs(points - points[0]), axis=1)
        lowest = int(np.argmin(np.nan_to_num(self.losses, nan=np.inf)))
        if 0 < lowest == len(points) - 1:  # It fell all the way, and without bound.
            return int(np.sum(np.cumprod(distance <= LONGEST_FALL * distance[1]))) or 1
        near = WIDEST_SWING * np.max(distance[: max(lowest, 1) + 1])
        swings = distance[lowest : lowest + MOST_SWINGS]
        return max(1, lowest + int(np.sum(np.cumprod(swings <= near))))


@dataclass(frozen=True)
class Plane:
    """The points `origin + c @ directions`, with each coordinate of c within its `window`."""

    origin: np.ndarray
    directions: np.ndarray  # (1 or 2, parameters)
    window: np.ndarray  # (1 or 2, 2)
    labels: list[str]
    share: float | None  # Of the paths' spread that lies in the plane; None if it is all of space.

    @classmethod
    def holding(
        cls, tracks: Sequence[Track], name: Callable[[int], str], optimum: np.ndarray | None = None
    ) -> "Plane":
        """With more than two parameters, the paths' two principal directions."""
        parts = _parts_in_view(tracks)
        points = np.concatenate(parts)
        size = points.shape[1]
        if size <= 2:
            origin, directions, share = np.zeros(size), np.eye(size), None
            labels = [name(position) for position in range(size)]
        else:
            origin = parts[0][-1] if optimum is None else _nearest([p[-1] for p in parts], optimum)
            directions, share = _principal(points, origin)
            labels = [_direction_label(i, each, name) for i, each in enumerate(directions)]
        if optimum is not None and size <= 2:
            points = np.vstack([points, optimum])
        if size == 1:  # Show the far side of the valley too.
            floor = parts[0][-1] if optimum is None else optimum
            is_settled = optimum is not None or not all(track.diverged for track in tracks)
            points = np.vstack([points, floor + 0.5 * is_settled * (floor - points)])
        window = _window((points - origin) @ directions.T, is_slice=share is not None)
        return cls(origin, directions, window, labels, share)

    def project(self, points: np.ndarray) -> np.ndarray:
        """Coordinates, with far points drawn in along their ray so that lines to them stay true."""
        coordinates = (style.drawable(points) - self.origin) @ self.directions.T
        centre, width = self.window.mean(axis=1), np.ptp(self.window, axis=1)
        reach = np.max(np.abs(coordinates - centre) / width, axis=-1, keepdims=True)
        return np.where(
            reach > 1e3, centre + (coordinates - centre) * 1e3 / np.maximum(reach, 1), coordinates
        )

    def survey(
        self, loss: Callable[[np.ndarray], np.ndarray], side: int
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Each coordinate's ticks, and the loss on their grid: a row for each of the last's."""
        ticks = [np.linspace(low, high, side) for low, high in self.window]
        grid = np.stack(np.meshgrid(*ticks), axis=-1)
        # A row at a time: the whole grid of a large model would not fit in memory.
        rows = grid.reshape(-1, side, len(ticks))
        heights = [loss(self.origin + row @ self.directions) for row in rows]
        return ticks, style.drawable(np.reshape(heights, grid.shape[:-1]))

    @property
    def caption(self) -> str:
        if self.share is None:
            return ""
        share = np.floor(1000 * self.share + 1e-6) / 10
        return f"the plane that best holds the path ({share:g}% of its spread)"


def _parts_in_view(tracks: Sequence[Track]) -> list[np.ndarray]:
    """The points that set the scale. A diverged run gives only its start, unless all diverged."""
    if all(track.diverged for track in tracks):
        return [style.drawable(track.points[: track.telling]) for track in tracks]
    ordered = sorted(tracks, key=lambda track: track.diverged)
    return [style.drawable(t.points[:1] if t.diverged else t.points) for t in ordered]


def _nearest(points: list[np.ndarray], target: np.ndarray) -> np.ndarray:
    return min(points, key=lambda point: np.max(np.abs(point - target)))


def _principal(points: np.ndarray, origin: np.ndarray) -> tuple[np.ndarray, float]:
    chosen = np.unique(np.linspace(0, len(points) - 1, MOST_POINTS_FOR_PLANE).astype(int))
    chosen = np.union1d(chosen, np.arange(min(len(points), 20)))  # The first steps are the longest.
    offsets = np.nan_to_num(points[chosen] - origin)
    offsets = np.vstack([offsets / (np.abs(offsets).max() or 1), np.zeros_like(origin)])
    _, lengths, directions = np.linalg.svd(offsets, full_matrices=False)
    directions = directions[:2]
    largest = directions[[0, 1], np.abs(directions).argmax(axis=1)]
    total = np.sum(lengths**2)
    return directions * np.sign(largest)[:, None], np.sum(lengths[:2] ** 2) / total if total else 1


def _direction_label(index: int, direction: np.ndarray, name: Callable[[int], str]) -> str:
    largest = int(np.argmax(np.abs(direction)))
    mostly = f" (mostly {name(largest)})" if direction[largest] ** 2 > 0.6 else ""
    return f"direction {index + 1}{mostly}"


def _window(coordinates: np.ndarray, is_slice: bool) -> np.ndarray:
    coordinates = np.nan_to_num(coordinates)
    low, high = coordinates.min(axis=0), coordinates.max(axis=0)
    centre, width = (low + high) / 2, high - low
    # Along a coordinate that hardly moved, borrow a width from the other, or from its own size.
    size = np.abs(centre)
    is_still = width <= np.maximum(1e-9 * size, 1e-6 * width.max())
    fallback = np.maximum(size, 1) if is_still.all() else np.maximum(width.max(), 1e-3 * size)
    width = np.where(is_still, fallback, width)
    if is_slice or width.max() < 30 * width.min():  # They have one unit, or may well have.
        width = np.maximum(width, 0.45 * width.max())
    return centre[:, None] + (0.5 + MARGIN) * width[:, None] * np.array([[-1, 1]])
