"""The part of a loss that a picture of some paths should show: a line or plane, and a window."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gdlab.views import style

MOST_POINTS_FOR_PLANE = 200
MOST_SWINGS = 12
WIDEST_SWING = 4  # Times the farthest that the run had gone before it turned.
LONGEST_FALL = 12  # Times its first step.
MARGIN = 0.18
ALIKE = 10  # Ranges within this ratio share one scale.
ALIKE_RISE = 1000  # So do others, if the loss climbs no more than this much faster along one.
MOST_VALLEYS = 4  # A curve with more, such as a sine, is shown around its path alone.
SCOUTED_POINTS = 801
ROUNDINGS_TO_SEE, MOST_WIDENINGS = 1000, 14

Loss = Callable[[np.ndarray], np.ndarray]  # From rows of parameters to their losses.


@dataclass(frozen=True)
class Ground:
    """The loss that paths are drawn on."""

    loss: Loss
    name: Callable[[int], str]  # Of the parameter at a position.
    minimum: np.ndarray | None = None
    side: int = 81  # The points along each side of a survey.
    bounds: np.ndarray | None = None  # Two rows, low and high.
    sign: int = 1  # A picture shows this times the loss.


@dataclass(frozen=True)
class Track:
    """One run's path: a row of parameters, and the loss, for each recorded step."""

    steps: np.ndarray
    points: np.ndarray
    losses: np.ndarray
    label: str = ""
    optimizer: str = ""  # Chooses the colour.
    diverged: bool = False
    converged: bool = False

    @property
    def joined(self) -> int:
        """How many points are one step apart. A line through the rest would cut their corners."""
        return 1 + int(np.sum(np.cumprod(np.diff(self.steps) == 1)))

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
    is_true: bool  # Both coordinates have one scale, so that a circle is round.
    valleys: np.ndarray  # Of a curve: the losses at the local minima in the window.

    @classmethod
    def holding(cls, tracks: Sequence[Track], ground: Ground, shape: float = 1.5) -> Plane:
        """With more than two parameters, the paths' two principal directions.

        `shape` is the picture's width over its height.
        """
        parts, name, optimum = _parts_in_view(tracks), ground.name, ground.minimum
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
        centre, width = _extent((points - origin) @ directions.T)
        width = _above_rounding(origin + centre @ directions, directions, width, ground.loss)
        is_true = size > 2 or (size == 2 and _are_alike(centre, width, ground.loss))
        valleys = np.empty(0)
        if is_true:
            width = np.max(width / [shape, 1]) * np.array([shape, 1])
        elif size == 1:
            places, valleys = _valleys(centre[0], width[0], ground.loss)
            centre, width = _extent(np.vstack([points, places[:, None]]))
        window = centre[:, None] + (0.5 + MARGIN) * width[:, None] * np.array([[-1, 1]])
        return cls(origin, directions, window, labels, share, is_true, valleys)

    def within(self, limits: Sequence[Sequence[float | None] | None]) -> Plane:
        """With the ends of the window that a caller chose."""
        asked = np.array([(None, None) if each is None else each for each in limits], float)
        asked = asked[: len(self.window)]
        window = np.sort(np.where(np.isnan(asked), self.window, asked))
        widths = np.ptp(window, axis=1)
        is_true = self.is_true and widths.max() < ALIKE / 2 * widths.min()
        return replace(self, window=window, is_true=bool(is_true))

    def out_of_bounds(self, ground: Ground) -> list[tuple[int, float, float]]:
        """The strips of the window that a run may not enter: each one's axis, start and end."""
        if ground.bounds is None or self.share is not None:
            return []
        return [
            (axis, float(start), float(end))
            for axis, (first, last) in enumerate(self.window)
            for low, high in [np.clip(ground.bounds[:, axis], first, last)]
            for start, end in ((first, low), (high, last))
            if start < end
        ]

    def name_of_minimum(self, ground: Ground) -> str:
        if ground.minimum is None or len(self.valleys) < 2:
            return "minimum"
        above = ground.loss(ground.minimum[None])[0] - self.valleys.min()
        return "local minimum" if above > 0.01 * np.ptp(self.valleys) else "minimum"

    def losses_in_view(self, heights: np.ndarray, tracks: Sequence[Track]) -> np.ndarray:
        """Of a curve: the paths, the valleys and most of the rest. A pole must not flatten them."""
        finite = heights[np.isfinite(heights)]
        usual = np.quantile(finite, [0.03, 0.85]) if finite.size else finite
        visited = [t.losses[: t.telling] for t in tracks if not t.diverged or len(tracks) == 1]
        return np.concatenate([usual, self.valleys, *visited])

    def project(self, points: np.ndarray) -> np.ndarray:
        """Coordinates, with far points drawn in along their ray so that lines to them stay true."""
        coordinates = (style.drawable(points) - self.origin) @ self.directions.T
        centre, width = self.window.mean(axis=1), np.ptp(self.window, axis=1)
        reach = np.max(np.abs(coordinates - centre) / width, axis=-1, keepdims=True)
        return np.where(
            reach > 1e3, centre + (coordinates - centre) * 1e3 / np.maximum(reach, 1), coordinates
        )

    def survey(self, loss: Loss, side: int) -> tuple[list[np.ndarray], np.ndarray]:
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
        return f"on the plane that best holds the path ({share:g}% of its spread)"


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


def _extent(coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the width along each coordinate."""
    coordinates = np.nan_to_num(coordinates)
    low, high = coordinates.min(axis=0), coordinates.max(axis=0)
    centre, width = (low + high) / 2, high - low
    # Along a coordinate that hardly moved, borrow a width from the other, or from its own size.
    size = np.abs(centre)
    is_still = width <= np.maximum(1e-9 * size, 1e-6 * width.max())
    fallback = np.maximum(size, 1) if is_still.all() else np.maximum(width.max(), 1e-3 * size)
    return centre, np.where(is_still, fallback, width)


def _above_rounding(
    centre: np.ndarray, directions: np.ndarray, width: np.ndarray, loss: Loss
) -> np.ndarray:
    """The widths or, if the loss varies by mere rounding within them, some that show its shape."""

    def varies(factor: float, by: float | None = None) -> bool:
        moves = factor * width[:, None] * directions
        heights = loss(centre + np.vstack([np.zeros_like(centre), moves, -moves]))
        share = by or ROUNDINGS_TO_SEE * np.finfo(heights.dtype).eps
        return not np.ptp(style.drawable(heights)) < share * abs(heights[0])

    factors = () if varies(1) else 10.0 ** np.arange(1, MOST_WIDENINGS)
    return width * next((factor for factor in factors if varies(factor, by=0.1)), 1)


def _are_alike(centre: np.ndarray, width: np.ndarray, loss: Loss) -> bool:
    """Whether two parameters can share a scale without hiding the path in a crease."""
    if width.max() < ALIKE * width.min():
        return True
    moves = width.max() * np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])
    middle, *around = style.drawable(loss(centre + moves))
    rises = np.abs(np.reshape(around, (2, 2)) - middle).max(axis=1)
    return bool(rises[width.argmin()] <= ALIKE_RISE * rises[width.argmax()])


def _valleys(centre: float, width: float, loss: Loss) -> tuple[np.ndarray, np.ndarray]:
    """The places and losses of a curve's local minima, if there are a few in the neighbourhood."""
    x = centre + max(4 * width, 3 * abs(centre), 5) * np.linspace(-1, 1, SCOUTED_POINTS)
    heights = style.drawable(loss(x[:, None]))
    rises = np.lib.stride_tricks.sliding_window_view(heights, 5) - heights[2:-2, None]
    near, far = rises[:, [1, 3]], rises[:, [0, 4]]
    # The sides of a valley go on rising, where those of a pole level off.
    is_valley = (near[:, 0] > 0) & (near[:, 1] >= 0) & (far > 1.6 * near).all(axis=1)
    found = 2 + np.flatnonzero(is_valley)
    found = found if len(found) <= MOST_VALLEYS else found[:0]
    return x[found], heights[found]
