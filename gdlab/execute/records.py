"""What is recorded along the way, and at which steps."""

import dataclasses
import enum
import math
from typing import Any

import numpy as np

from gdlab.execute.job import Job
from gdlab.execute.motion import NEVER

ALL_STEPS_UP_TO = 1000
STEPS_KEPT_PER_DOUBLING = 128
WHOLE_PATH_BYTES, MOST_PATH_BYTES = 2**25, 2**26
THINNED_POINTS, STEPS_A_POINT = (9, 65), 32  # Each point of a thinned path ends a call.
FREE_PATH_NUMBERS, QUICK_RUN_WORK = 2**16, 2 * 10**9
MOST_MARKS_IN_CALL, NUMBERS_RECORDED_IN_CALL = 1024, 2**17


class Unasked(enum.IntEnum):
    """What a job records beyond what its settings ask for."""

    NOTHING = 0
    HISTORY = 1  # Of bounded length.
    PATH = 2  # The same, with the parameters.

    @classmethod
    def of_lone_run(cls, job: Job) -> Unasked:
        """A large path would slow a quick run, which can be taken again if its path is wanted."""
        size, rows = job.problem.layout.size, max(1, job.problem.rows)
        steps = min(job.budget, ALL_STEPS_UP_TO)
        if size * steps <= FREE_PATH_NUMBERS or job.problem.validation or job.problem.stream:
            return cls.PATH
        work = job.budget * (
            job.score.work * job.batch_sizes[0] / rows if job.has_batches else job.score.work
        )
        return cls.HISTORY if work <= QUICK_RUN_WORK else cls.PATH


@dataclasses.dataclass(frozen=True, eq=False)
class Records:
    """Arrays of shape (runs, steps, ...). They mean nothing after the step at which a run ended."""

    steps: np.ndarray
    path_steps: np.ndarray
    arrays: dict[str, np.ndarray]
    metric_names: list[str]

    @classmethod
    def blank(cls, job: Job, runs: int, unasked: Unasked, first_step: int = 0) -> Records | None:
        if not (unasked or job.settings.asks_for_records):
            return None
        steps, path_steps = (s[s >= first_step] for s in _recorded_steps(job, unasked))
        shapes = _shapes(job, len(steps), len(path_steps))
        arrays = {name: np.zeros((runs, *shape), job.dtype) for name, shape in shapes.items()}
        arrays["loss"][:] = arrays["grad_norm"][:] = np.nan
        return cls(steps, path_steps, arrays, job.metric_names)

    @property
    def loss(self) -> np.ndarray:
        """NaN after a run has ended."""
        return self.arrays["loss"]

    @property
    def grad_norm(self) -> np.ndarray:
        return self.arrays["grad_norm"]

    @property
    def path(self) -> np.ndarray | None:
        return self.arrays.get("path")

    @property
    def is_thinned(self) -> bool:
        """Whether the path holds only some of the recorded steps."""
        return self.path is not None and len(self.path_steps) < len(self.steps)

    @property
    def taken_in_kernel(self) -> tuple[str, ...]:
        return tuple(name for name in self.arrays if not (name == "path" and self.is_thinned))

    def marks_from(self, step: int, width: int) -> np.ndarray:
        """As many of the next steps to record as one call has room for, and the one after."""
        arrays = (self.arrays[name] for name in self.taken_in_kernel)
        numbers = sum(math.prod(np.delete(array.shape, [0, 1])) for array in arrays)
        slots = min(max(2, NUMBERS_RECORDED_IN_CALL // (width * numbers)), MOST_MARKS_IN_CALL) + 1
        ahead = self.steps[self.steps.searchsorted(step) :][:slots]
        return np.concatenate([ahead, np.full(slots - len(ahead), NEVER)], dtype=np.int32)

    def next_point_after(self, step: int) -> int:
        later = self.path_steps[(self.path_steps > step) & self.is_thinned]
        return int(later[0]) if len(later) else NEVER

    def keep(self, runs: np.ndarray, first: Any, end: Any, marks: Any, recorded: Any) -> None:
        """What the kernel recorded of these runs, each from its `first` step up to its `end`."""
        count, column = len(runs), self.steps.searchsorted(marks[0])
        low, high = marks.searchsorted(first[:count]), marks.searchsorted(end[:count])
        if not (np.ptp(low) or np.ptp(high)):  # Then slices are several times quicker.
            lanes, slots = slice(count), slice(low[0], high[0])
            place: Any = runs, slice(column + low[0], column + high[0])
        else:
            every = np.arange(len(marks))
            lanes, slots = np.nonzero((low[:, None] <= every) & (every < high[:, None]))  # type: ignore[assignment]
            place = runs[lanes], column + slots
        for name, values in recorded.items():
            taken = np.asarray(values)[lanes, slots]
            if name == "grad_square":
                name, taken = "grad_norm", np.sqrt(taken)
            self.arrays[name][place] = taken

    def keep_points(self, runs: np.ndarray, step: np.ndarray, x: Any) -> None:
        """A thinned path is taken between calls: of the runs that stand at one of its steps."""
        if self.is_thinned:
            for lane, column in zip(
                *np.nonzero(step[: len(runs), None] == self.path_steps), strict=True
            ):
                self.arrays["path"][runs[lane], column] = np.asarray(x)[lane]

    def clear_after(self, ends: np.ndarray, has_failed: np.ndarray) -> None:
        """Forget the steps that runs took on their way to a failure."""
        for run in np.flatnonzero(has_failed):
            self.loss[run, self.steps > ends[run]] = np.nan

    def take(self, runs: Any) -> Records:
        arrays = {name: array[runs] for name, array in self.arrays.items()}
        return dataclasses.replace(self, arrays=arrays)

    def put(self, runs: np.ndarray, part: Records) -> None:
        """Fill these runs from their own records. With larger batches, an epoch has fewer steps."""
        for name, array in part.arrays.items():
            own_steps = self.path_steps[: array.shape[1]]
            if name == "path" and not np.array_equal(own_steps, part.path_steps):
                self.arrays.pop("path", None)  # Thinned apart: a run is taken again if need be.
            elif name in self.arrays:
                self.arrays[name][runs, : array.shape[1]] = array

    def followed_by(self, later: Records, step: int, point_bytes: int) -> Records:
        """A lone run's records up to this step, then those of its continuation."""
        arrays, steps = {}, {}
        for name in later.arrays.keys() & self.arrays.keys():
            kind = "path_steps" if name == "path" else "steps"
            early, late = getattr(self, kind) <= step, getattr(later, kind)
            is_new = ~np.isin(late, getattr(self, kind)[early])
            steps[kind] = np.concatenate([getattr(self, kind)[early], late[is_new]])
            parts = self.arrays[name][:, early], later.arrays[name][:, is_new]
            arrays[name] = np.concatenate(parts, axis=1)
        path_steps = steps.get("path_steps", later.path_steps[:0])
        if later.is_thinned and len(path_steps) * point_bytes > MOST_PATH_BYTES:
            path_steps, arrays["path"] = path_steps[::2], arrays["path"][:, ::2].copy()
        return Records(steps["steps"], path_steps, arrays, later.metric_names)


def has_few_points(job: Job) -> bool:
    """Whether the parameters are too many for even a thinned path."""
    return THINNED_POINTS[0] * job.problem.layout.size * job.dtype.itemsize > MOST_PATH_BYTES


def bytes_per_run(job: Job) -> int:
    """About how much the job asks to record for each run."""
    if not (settings := job.settings).asks_for_records:
        return 0
    every = settings.record_every
    steps = job.budget // every + 1 if every else len(_bounded_steps(job.budget))
    shapes = _shapes(job, steps, steps if settings.record_path or settings.sharpness else 0)
    return sum(int(np.prod(shape)) for shape in shapes.values()) * job.dtype.itemsize


def _shapes(job: Job, steps: int, points: int) -> dict[str, tuple[int, ...]]:
    layout = job.problem.layout
    shapes: dict[str, tuple[int, ...]] = {"loss": (steps,), "grad_norm": (steps,)}
    if job.metric_names:
        shapes["metrics"] = steps, len(job.metric_names)
    if job.settings.leaf_norms:
        shapes["leaf_norms"] = steps, 2, len(layout.shapes)  # The gradient's, then the update's.
    return shapes | ({"path": (points, layout.size)} if points else {})


def _recorded_steps(job: Job, unasked: Unasked) -> tuple[np.ndarray, np.ndarray]:
    """Those of the history, and those of the path."""
    settings, every = job.settings, job.settings.record_every
    steps = np.arange(0, job.budget + 1, every) if every else _bounded_steps(job.budget)
    if not (unasked == Unasked.PATH or settings.record_path or settings.sharpness):
        return steps, steps[:0]
    point_bytes = job.problem.layout.size * job.dtype.itemsize
    if settings.record_path or len(steps) * point_bytes <= WHOLE_PATH_BYTES:
        return steps, steps
    wanted = int(np.clip(job.budget // STEPS_A_POINT, *THINNED_POINTS))
    count = min(len(steps) - 1, wanted, max(2, MOST_PATH_BYTES // point_bytes))
    return steps, steps[np.linspace(0, len(steps) - 1, count).astype(int)]


def _bounded_steps(budget: int) -> np.ndarray:
    """Every step at first, then ever fewer."""
    parts = [np.arange(min(budget, ALL_STEPS_UP_TO) + 1)]
    stride = 8
    while (last := int(parts[-1][-1])) + stride <= budget:
        end = min(budget, last + stride * STEPS_KEPT_PER_DOUBLING)
        parts.append(np.arange(last + stride, end + 1, stride))
        stride *= 2
    return np.concatenate(parts)
