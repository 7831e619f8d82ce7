"""What to run: a problem, and a grid of settings with a run at each point."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from gdlab.core import nnx
from gdlab.core.arrays import Rows, cast, count_rows, precision
from gdlab.core.batches import RowOrder
from gdlab.core.convention import TracedLoss
from gdlab.core.objective import Objective
from gdlab.core.problem import Problem
from gdlab.core.streams import BatchFunction
from gdlab.errors import InputError
from gdlab.execute import rule
from gdlab.execute.settings import MOST_SEED, Settings, whole
from gdlab.optimizers import LevenbergMarquardt, Optimizer
from gdlab.optimizers.base import is_axis

MOST_SEEDS = 100_000_000
SAMPLE_WORK = 2 * 10**7  # Numbers computed for a sample's loss: some milliseconds.
FEWEST_SAMPLE_ROWS = 512
BY_ROWS = {"batches", "epochs"}


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """It holds frozen copies of all that it is given, so nothing changes it later.

    With `paired`, the optimizer's arrays are zipped into one axis instead of crossed.
    """

    problem: Problem
    optimizer: Optimizer
    settings: Settings = dataclasses.field(default_factory=Settings)
    starts: Any = None
    seeds: Any = None
    paired: bool = False
    start_states: Any = None  # Where `starts` are modules, each one's own state.

    def __post_init__(self) -> None:
        problem = self.problem.frozen(self.settings.dtype)
        if is_axis(self.starts) and problem.state_arrays and nnx.holds_modules(self.starts):
            vars(self).update(start_states=[problem.state_in(start) for start in self.starts])
        vars(self).update(
            problem=problem,
            optimizer=rule.frozen(self.optimizer),
            starts=None if self.starts is None else _coordinates(self.starts, problem),
            seeds=list(self.seeds) if is_axis(self.seeds) else self.seeds,
        )
        self.batch_sizes  # noqa: B018  It refuses batches that do not suit the rows.
        if (self.settings.patience or self.settings.validate_every) and not problem.validation:
            raise InputError(
                "patience and validate_every need rows to validate on: give the problem "
                "`validation`, or a table `holdout`."
            )
        if self.paired and len({len(values) for values in self.optimizer.axes.values()}) > 1:
            raise InputError("Paired hyperparameters must have the same number of values.")

    def seal(self) -> None:
        """From now on, the user's functions may no longer be what they were."""
        for snapshot in (
            self.problem.snapshot,
            self.settings.until,
            rule.snapshot_of(self.optimizer),
        ):
            if snapshot is not None:
                snapshot.is_sealed = True

    def cut_to(self, steps: int) -> Job:
        return self.with_settings(steps=steps) if steps < self.budget else self

    def with_settings(self, **changes: Any) -> Job:
        return dataclasses.replace(self, settings=self.settings.replace(**changes))

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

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

    @functools.cached_property
    def size(self) -> int:
        return max((len(v) * self._strides[name] for name, v in self.axes.items()), default=1)

    def positions(self, name: str, runs: Any) -> Any:
        """Where on this axis each of these runs lies."""
        return runs // self._strides[name] % len(self.axes[name])

    def values(self, name: str, runs: Any) -> Any:
        return self.axes[name][self.positions(name, runs)]

    def single(self, run: int) -> Job:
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
            start_states=self.start_states and [self.start_states[start]],
        )

    def parts(self) -> Iterator[tuple[Job, np.ndarray]]:
        """The job, split along the axes that need code of their own, with each part's runs."""
        optimizer, runs = self.optimizer, np.arange(self.size)
        fixed = [name for name in optimizer.axes if not optimizer.is_number(name)]
        fixed += ["batch_size"] * ("batch_size" in self.axes)
        if not fixed:
            yield self, runs
            return
        places = np.stack([self.positions(name, runs) for name in fixed], axis=1)
        distinct, which = np.unique(places, axis=0, return_inverse=True)
        for index in range(len(distinct)):
            chosen = runs[which.ravel() == index]
            # Among paired settings, fixing one leaves a single value of each.
            is_single = self.paired and fixed != ["batch_size"]
            names = {*fixed, *optimizer.axes} if is_single else fixed
            values = {name: self.axes[name].item(self.positions(name, chosen[0])) for name in names}
            size = values.pop("batch_size", self.settings.batch_size)
            part = dataclasses.replace(self, optimizer=optimizer.bind(values))
            yield part.with_settings(batch_size=size), chosen

    @property
    def dtype(self) -> np.dtype:
        """That of the coordinates and the losses."""
        return self.problem.layout.dtype

    @functools.cached_property
    def batch_sizes(self) -> list[int]:
        settings, stream = self.settings, self.problem.stream
        if not isinstance(stream, BatchFunction):
            return settings.batch_sizes(self.problem.rows)
        if settings.batch_size not in (None, stream.size) or settings.given().keys() & BY_ROWS:
            raise InputError(
                "`data` is a function, which fixes the batches and has no epochs. Give only steps."
            )
        return [stream.size]

    @functools.cached_property
    def row_order(self) -> RowOrder | None:
        is_function = isinstance(self.problem.stream, BatchFunction)
        return None if is_function else self.settings.row_order(self.problem.rows)

    @functools.cached_property
    def has_batches(self) -> bool:
        is_given = self.settings.batches is not None or isinstance(
            self.problem.stream, BatchFunction
        )
        return is_given or min(self.batch_sizes) < self.problem.rows

    @property
    def target(self) -> float | None:
        """`target_loss` as a value of the loss that is descended."""
        target = self.settings.target_loss
        return None if target is None else self.problem.sign * target

    @property
    def is_noisy(self) -> bool:
        """Whether the loss in a step is other than the score."""
        return self.has_batches or self.problem.takes_key or self.problem.has_modes

    @property
    def watches(self) -> bool:
        """Whether a run may end at any step because it has converged."""
        return self.settings.early_stop and not self.settings.has_goal and not self.is_noisy

    @functools.cached_property
    def budget(self) -> int:
        return self.settings.budget(self.problem.rows)

    @functools.cached_property
    def score(self) -> Objective:
        """The loss over all rows in memory, with each leaf in its own type."""
        return self.objective_on(self.problem, self._compact_rows())

    @functools.cached_property
    def objective(self) -> Objective:
        """The same with every leaf in `dtype`, as curvature needs, if the loss allows that."""
        wide = self.problem.frozen(self.dtype)
        if wide.layout != self.problem.layout:
            with contextlib.suppress(InputError):
                return self.objective_on(wide, self._compact_rows())
        return self.score

    @functools.cached_property
    def validation(self) -> Objective | None:
        rows = self.problem.validation
        return self.objective_on(self.problem, rows) if rows else None

    @functools.cached_property
    def sample(self) -> Objective:
        """`score` on as many rows as a decision needs. Every run of the job gets the same ones."""
        return _sampled(self.score) if self.has_batches else self.score

    @functools.cached_property
    def validation_sample(self) -> Objective | None:
        return self.validation and _sampled(self.validation)

    def step_loss(self, count: int) -> TracedLoss:
        """The loss in a step, on this many rows."""
        with precision(self.dtype):
            one_row = jax.tree.map(lambda array: array[:1], self.problem.data)
            return self.problem.traced(cast(one_row, self.problem.layout.bits), count, train=True)

    @functools.cached_property
    def metric_names(self) -> list[str]:
        """To record: those of the steps and of the score, which need not be the same.

        A sweep does not record those of gdlab's own losses: unasked, they would slow it by a third.
        """
        if self.problem.loss_keywords and self.size > 1:
            return []
        in_steps = self.step_loss(self.batch_sizes[0]).metric_names if self.is_noisy else []
        return sorted({*in_steps, *self.score.loss.metric_names})

    def objective_on(self, problem: Problem, rows: Rows) -> Objective:
        if isinstance(self.optimizer, LevenbergMarquardt) and not self.has_batches:
            problem = problem.changed(rowwise=False)  # Blocks of rows would hide the residuals.
        return Objective.of(problem, rows, max(self.batch_sizes) if self.has_batches else None)

    def _compact_rows(self) -> Rows:
        is_taken_often = not self.has_batches or self.settings.target_loss is not None
        records = self.budget // (self.settings.record_every or self.budget + 1)
        return self.problem.compact(self.size * (1 + (self.budget if is_taken_often else records)))

    @functools.cached_property
    def start_table(self) -> np.ndarray:
        """The distinct starts, a row of coordinates each."""
        problem, layout = self.problem, self.problem.layout
        table = problem.flat_starts(self._start_seeds) if self.starts is None else self.starts
        table = table.reshape(-1, layout.size)
        with np.errstate(over="ignore"):
            table = layout.rounded(np.clip(table, *problem.bounds) if problem.bounds else table)
        if not np.isfinite(table).all():
            raise InputError(
                f"A start must be finite in {layout.precision}, without NaN or infinity."
            )
        return table

    @functools.cached_property
    def state_table(self) -> list[np.ndarray]:
        """The model's state at each of those."""
        problem = self.problem
        if not problem.state_arrays:
            return []
        if self.starts is None:
            states = [problem.first_state(seed) for seed in self._start_seeds]
        else:
            states = self.start_states or [problem.first_state(self.settings.seed)] * len(
                self.starts
            )
        with precision(self.dtype):
            return cast([np.stack(each) for each in zip(*states, strict=True)], problem.layout.bits)

    @property
    def _start_seeds(self) -> Any:
        return self.axes.get("seed", [self.settings.seed]) if self.problem.has_random_start else [0]

    def at_starts(self, runs: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """These runs' coordinates and model states, before any step."""
        rows = self.start_rows(runs)
        states = [leaf.take(rows, 0) for leaf in self.state_table]
        if states:
            seeds = self.values("seed", runs) if "seed" in self.axes else self.settings.seed
            states = self.problem.reseeded(states, np.broadcast_to(seeds, len(runs)))
        return self.start_table.take(rows, 0), states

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
        return self.row_order.at(self.settings.seed, step) if self.row_order else None


def _sampled(objective: Objective) -> Objective:
    affordable = count_rows(objective.rows) * SAMPLE_WORK // objective.work
    return objective.sample(max(FEWEST_SAMPLE_ROWS, affordable))


def _as_axis(values: Any) -> np.ndarray:
    """Numbers as an array of them; anything else, such as schedules, as it is."""
    if all(map(np.isscalar, values) if isinstance(values, list | tuple) else [True]):
        return np.array(values)
    if all(getattr(value, "shape", None) == () for value in values):
        return np.array(values)
    return np.fromiter(values, object, len(values))


def _coordinates(starts: Any, problem: Problem) -> np.ndarray:
    """A copy of the starts, a row each; a number each if there is one parameter."""
    if not (is_axis(starts) and len(starts)):
        raise InputError("`starts` must be a list of whole starting points, such as [-1.0].")
    size, table = problem.layout.size, None
    with contextlib.suppress(ValueError, TypeError):
        table = np.array(starts)
    if table is None or table.dtype.kind not in "fiu" or table.size != len(table) * size:
        table = np.stack([problem.layout.flatten(start) for start in starts])
    return table.astype(float, copy=False).reshape((-1, size) if size > 1 else -1)
