"""What to run: a problem, and a grid of settings with a run at each point."""

import dataclasses
import functools
import math
from typing import Any

import jax
import numpy as np

from gdlab.core.batches import Batches, step_key
from gdlab.core.objective import Objective, precision
from gdlab.errors import InputError
from gdlab.execute.settings import MOST_SEED, MOST_STEPS, Settings, whole
from gdlab.optimizers import Optimizer
from gdlab.optimizers.base import is_axis
from gdlab.problems import Problem

DEFAULT_STEPS = 1000
KEPT_ON_DEVICE_FROM = 1024  # Fewer numbers are quicker to send with each call.
MOST_SEEDS = 100_000_000


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """With `paired`, the optimizer's arrays are zipped into one axis instead of crossed."""

    problem: Problem
    optimizer: Optimizer
    settings: Settings = dataclasses.field(default_factory=Settings)
    starts: Any = None
    seeds: Any = None
    paired: bool = False

    def __post_init__(self) -> None:
        settings, rows = self.settings, self.problem.rows
        if not rows and (settings.batch_size is not None or settings.batches is not None):
            raise InputError("Batches need rows: give the problem `data`, or use a table.")
        if settings.batches is not None:
            if settings.batches.min() < 0 or settings.batches.max() >= rows:
                raise InputError(f"`batches` must hold row indices from 0 to {rows - 1}.")
            if (settings.steps or 0) > len(settings.batches):
                raise InputError(f"`batches` has rows for only {len(settings.batches):,} steps.")
        if self.starts is not None and not (is_axis(self.starts) and len(self.starts)):
            raise InputError("`starts` must be a list of whole starting points, such as [-1.0].")
        if self.paired and len({len(values) for values in self.optimizer.axes.values()}) > 1:
            raise InputError("Paired hyperparameters must have the same number of values.")

    @functools.cached_property
    def axes(self) -> dict[str, np.ndarray]:
        """The swept values by name, in the grid's order: the last changes fastest."""
        axes = {name: _as_axis(values) for name, values in self.optimizer.axes.items()}
        if is_axis(self.settings.batch_size):
            axes["batch_size"] = np.array(
                [n or self.problem.rows for n in self.settings.batch_size]
            )
        if self.starts is not None:
            axes["start"] = np.arange(len(self.starts))
        if is_axis(self.seeds):
            if not len(self.seeds):
                raise InputError("The list of seeds is empty.")
            axes["seed"] = np.array([whole(s, "A seed", most=MOST_SEED) for s in self.seeds])
        elif self.seeds is not None:
            count = whole(self.seeds, "seeds", least=1, most=MOST_SEEDS)
            axes["seed"] = (self.settings.seed + np.arange(count)) % (MOST_SEED + 1)
        return axes

    @functools.cached_property
    def _strides(self) -> dict[str, int]:
        """How many consecutive runs share one value of each axis."""
        zipped = list(self.optimizer.axes)[1:] if self.paired else []
        strides, stride = {}, 1
        for name, values in reversed(self.axes.items()):
            strides[name] = stride
            stride *= 1 if name in zipped else len(values)
        return strides

    @property
    def size(self) -> int:
        return max((len(v) * self._strides[name] for name, v in self.axes.items()), default=1)

    def positions(self, name: str, runs: Any) -> Any:
        """Where on this axis each of these runs lies."""
        return runs // self._strides[name] % len(self.axes[name])

    def values(self, name: str, runs: Any) -> Any:
        return self.axes[name][self.positions(name, runs)]

    def single(self, run: int) -> "Job":
        """The job of one run alone."""
        if not self.axes:
            return self
        at = {name: values.item(self.positions(name, run)) for name, values in self.axes.items()}
        start = at.pop("start", None)
        settings = {name: at.pop(name) for name in ("batch_size", "seed") if name in at}
        return Job(
            self.problem,
            self.optimizer.bind(at),
            self.settings.replace(**settings, executor=None),
            None if start is None else [self.starts[start]],
        )

    @property
    def dtype(self) -> np.dtype:
        return self.problem.layout.dtype if self.settings.dtype is None else self.settings.dtype

    @property
    def batch_sizes(self) -> list[int]:
        """Rows a step, for each value on that axis. It is 0 for a loss without rows."""
        if self.settings.batches is not None:
            return [self.settings.batches.shape[1]]
        sizes = self.axes.get("batch_size", [self.settings.batch_size or self.problem.rows])
        return [min(int(size), self.problem.rows) for size in sizes]

    @property
    def has_batches(self) -> bool:
        return self.settings.batches is not None or min(self.batch_sizes) < self.problem.rows

    @property
    def is_noisy(self) -> bool:
        return self.has_batches or self.problem.takes_key

    @property
    def budget(self) -> int:
        """The most steps that any run may take."""
        settings = self.settings
        if settings.epochs is not None:
            per_epoch = (
                math.ceil(self.problem.rows / min(self.batch_sizes)) if self.has_batches else 1
            )
            steps = math.ceil(round(settings.epochs * per_epoch, 6))
            return whole(steps, "The number of steps in these epochs", most=MOST_STEPS)
        if settings.steps is not None:
            return settings.steps
        return DEFAULT_STEPS if settings.batches is None else len(settings.batches)

    @functools.cached_property
    def objective(self) -> Objective:
        """The loss over all rows, on the device."""
        is_taken_often = not self.has_batches or self.settings.target_loss is not None
        records = self.budget // (self.settings.record_every or self.budget + 1)
        evaluations = self.size * (1 + (self.budget if is_taken_often else records))
        return self._on_device(self.problem.compact(evaluations))

    @functools.cached_property
    def validation(self) -> Objective | None:
        return self._on_device(self.problem.validation) if self.problem.validation else None

    def _on_device(self, rows: Any) -> Objective:
        objective = Objective.of(self.problem, rows, self.dtype, is_mean=self.has_batches)
        if objective.numbers_read < KEPT_ON_DEVICE_FROM:
            return objective
        with precision(self.dtype):
            return jax.device_put(objective, may_alias=True)

    @functools.cached_property
    def start_table(self) -> np.ndarray:
        """The distinct starts, a flat row each."""
        problem, layout = self.problem, self.problem.layout
        if self.starts is None:
            seeds = self.axes.get("seed", [self.settings.seed]) if problem.has_random_start else [0]
            table = problem.flat_starts(list(seeds))
        elif _is_number_table(self.starts, layout.size):
            table = np.reshape(self.starts, (-1, layout.size))
        else:
            table = np.stack([layout.flatten(start) for start in self.starts])
        with np.errstate(over="ignore"):
            table = np.asarray(table, self.dtype)
        if not np.isfinite(table).all():
            raise InputError(f"A start must be finite in {self.dtype}, without NaN or infinity.")
        return table

    def start_rows(self, runs: np.ndarray) -> np.ndarray:
        """Each run's row in `start_table`."""
        if len(self.start_table) == 1:
            return np.zeros(len(runs), int)
        return self.positions("seed" if self.starts is None else "start", runs)

    # The rest is for a job of one run.

    @property
    def x0(self) -> np.ndarray:
        return self.start_table[0]

    def batch(self, step: int) -> np.ndarray | None:
        """The rows that gave the gradient at this step; None for all of them."""
        if not self.has_batches:
            return None
        batches = Batches(self.problem.rows, self.batch_sizes[0], self.settings.batches)
        return batches.at(self.settings.seed, step)

    def key(self, step: int) -> jax.Array | None:
        return step_key(np.uint32(self.settings.seed), step) if self.problem.takes_key else None


def _as_axis(values: Any) -> np.ndarray:
    """Numbers as an array of them; anything else, such as schedules, as it is."""
    if all(map(np.isscalar, values) if isinstance(values, list | tuple) else [True]):
        return np.asarray(values)
    if all(getattr(value, "shape", None) == () for value in values):
        return np.asarray(values)
    return np.fromiter(values, object, len(values))


def _is_number_table(starts: Any, width: int) -> bool:
    try:
        table = np.asarray(starts)
    except (ValueError, TypeError):
        return False
    return table.dtype.kind in "fiu" and table.size == len(table) * width
