"""What is recorded along the way, and at which steps."""

import dataclasses

import numpy as np

from gdlab.execute.job import Job

ALL_STEPS_UP_TO = 1000
STEPS_KEPT_PER_DOUBLING = 128
WHOLE_PATH_BYTES, MOST_PATH_BYTES = 2**25, 2**26
THINNED_POINTS, STEPS_A_POINT = (9, 65), 32  # Each point of a thinned path ends a call.


@dataclasses.dataclass(frozen=True, eq=False)
class Trace:
    """Arrays of shape (runs, steps, ...), which hold NaN after a run has ended."""

    steps: np.ndarray
    path_steps: np.ndarray
    arrays: dict[str, np.ndarray]

    @classmethod
    def blank(cls, job: Job, runs: int, by_default: bool) -> "Trace | None":
        """Room for what the job asks to record; `by_default`, a bounded history and path."""
        settings, layout = job.settings, job.problem.layout
        if not (by_default or is_asked(job)):
            return None
        every = settings.record_every
        steps = np.arange(0, job.budget + 1, every) if every else _bounded_steps(job.budget)
        path_steps = (
            steps if by_default or settings.record_path or settings.sharpness else steps[:0]
        )
        point_bytes = layout.size * job.dtype.itemsize
        if len(path_steps) * point_bytes > WHOLE_PATH_BYTES and not settings.record_path:
            wanted = int(np.clip(job.budget // STEPS_A_POINT, *THINNED_POINTS))
            count = min(len(steps), wanted, max(2, MOST_PATH_BYTES // point_bytes))
            path_steps = steps[np.linspace(0, len(steps) - 1, count).astype(int)]
        shapes: dict[str, tuple[int, ...]] = {"loss": (len(steps),), "grad_norm": (len(steps),)}
        if settings.leaf_norms:
            shapes["leaf_norms"] = (len(steps), 2, len(layout.paths))  # Gradient, then update.
        if len(path_steps):
            shapes["path"] = (len(path_steps), layout.size)
        arrays = {name: np.full((runs, *s), np.nan, job.dtype) for name, s in shapes.items()}
        return cls(steps, path_steps, arrays)

    @property
    def loss(self) -> np.ndarray:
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
        return 0 < len(self.path_steps) < len(self.steps)

    def single(self, run: int) -> "Trace":
        arrays = {name: array[run : run + 1].copy() for name, array in self.arrays.items()}
        return dataclasses.replace(self, arrays=arrays)

    def copy_from(self, other: "Trace", runs: np.ndarray) -> None:
        """Fill these runs from a trace of theirs, at the steps that both have."""
        for name in self.arrays.keys() & other.arrays.keys():
            kind = "path_steps" if name == "path" else "steps"
            mine, theirs = getattr(self, kind), getattr(other, kind)
            if np.array_equal(mine, theirs):
                self.arrays[name][runs] = other.arrays[name]
            else:
                _, here, there = np.intersect1d(mine, theirs, return_indices=True)
                self.arrays[name][np.ix_(runs, here)] = other.arrays[name][:, there]


def is_asked(job: Job) -> bool:
    settings = job.settings
    return bool(
        settings.record_every or settings.record_path or settings.sharpness or settings.leaf_norms
    )


def bytes_per_run(job: Job) -> int:
    """About how much the job asks to record for each run."""
    if not is_asked(job):
        return 0
    settings, layout = job.settings, job.problem.layout
    steps = (
        job.budget // settings.record_every + 1
        if settings.record_every
        else len(_bounded_steps(job.budget))
    )
    has_path = settings.record_path or settings.sharpness
    numbers = 2 + has_path * layout.size + settings.leaf_norms * 2 * len(layout.paths)
    return steps * numbers * job.dtype.itemsize


def _bounded_steps(budget: int) -> np.ndarray:
    """Every step at first, then ever fewer."""
    parts = [np.arange(min(budget, ALL_STEPS_UP_TO) + 1)]
    stride = 8
    while (last := parts[-1][-1]) + stride <= budget:
        end = min(budget, last + stride * STEPS_KEPT_PER_DOUBLING)
        parts.append(np.arange(last + stride, end + 1, stride))
        stride *= 2
    return np.concatenate(parts)
