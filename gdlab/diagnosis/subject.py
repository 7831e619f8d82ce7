"""The evidence that needs no training, each piece gathered when it is first asked for."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from gdlab import curvature, execute
from gdlab.core.arrays import Rows, count_rows, precision
from gdlab.core.objective import Objective
from gdlab.core.streams import BatchFunction, DiskArrays
from gdlab.diagnosis.anatomy import Anatomy, Node
from gdlab.diagnosis.breakdown import Breakdown, at_the_start
from gdlab.diagnosis.changes import array_names, listed
from gdlab.diagnosis.tape import Recorder, Tape, size
from gdlab.execute import score
from gdlab.problems.models import LinearModel, Network

MOST_PARAMETERS_SOLVED = 100
# A tape takes a prime number of rows, so that an axis of that length must be the rows' axis.
ROWS_ON_TAPE = (61, 59, 53, 47, 43, 41, 37, 31, 29, 23, 19, 17, 13, 11, 7)
NUMBERS_ON_TAPE, MOST_NUMBERS_ON_TAPE = 2e6, 2e8  # Every value is held in memory at once.
ROWS_SURVEYED, BATCHES_TRIED = 4096, 32
WAKING_STEPS, WAKING_SIZE = 3, 0.05
HARD_PUSH = 30  # Its exponential is still a float32.


class Subject:
    """A problem at its start, with the batches that a run would take."""

    def __init__(self, job: execute.Job) -> None:
        self.job, self.problem, self.objective = job, job.problem, job.objective
        if job.sample is not job.score:
            self.objective = job.objective.sample(count_rows(job.sample.rows))
        self.x0 = self.x = np.asarray(job.x0, job.dtype)
        self.eps = float(np.finfo(job.dtype).eps)
        self.array_names = array_names(self.problem.data)
        self._notes: dict[Hashable, Any] = {}

    def note[Evidence](self, key: Hashable, gather: Callable[[], Evidence]) -> Evidence:
        """Evidence that several probes share is gathered once."""
        if key not in self._notes:
            self._notes[key] = gather()
        return self._notes[key]

    @property
    def has_learned(self) -> bool:
        return False

    @property
    def has_exploded(self) -> bool:
        return False

    @functools.cached_property
    def breakdown(self) -> Breakdown | None:
        return at_the_start(self, BATCHES_TRIED if self.job.is_noisy else 1)

    @property
    def is_solved_exactly(self) -> bool:
        """Whether a run should arrive at a minimum, and not merely train."""
        return False

    @property
    def is_solvable(self) -> bool:
        """Whether one would solve this problem, where one only trains a network."""
        if isinstance(self.problem, LinearModel | Network):
            return isinstance(self.problem, LinearModel)
        is_plain_function = len(self.problem.layout.paths) == 1 and not self.problem.data
        return self.x0.size <= MOST_PARAMETERS_SOLVED or is_plain_function or self.is_quadratic

    @functools.cached_property
    def is_quadratic(self) -> bool:
        return self.problem.quadratic or curvature.is_quadratic(self.objective)

    def loss_at(self, x: np.ndarray, objective: Objective | None = None) -> float:
        points = x[None].astype(self.job.dtype)
        return float(score.losses(objective or self.objective, points)[0])

    def gradient_at(self, x: np.ndarray) -> np.ndarray:
        with precision(self.job.dtype):
            return np.asarray(_gradient(self.objective, x.astype(self.job.dtype)))

    def rows_at(self, indices: np.ndarray) -> Rows:
        if isinstance(self.problem.stream, DiskArrays):
            return self.problem.stream.read(indices)
        return jax.tree.map(lambda array: np.asarray(array[indices]), self.problem.data)

    def batch(self, step: int) -> Rows:
        if isinstance(self.problem.stream, BatchFunction):
            return self.problem.stream.batch(self.job.settings.seed, step)
        indices = self.job.batch(step)
        return self.problem.data if indices is None else self.rows_at(indices)

    def leaf_names(self, leaves: list[int]) -> str:
        return listed([self.problem.layout.paths[leaf] for leaf in leaves])

    @property
    def rows_in_use(self) -> np.ndarray:
        """Those to search for bad values. The rows of a function have no positions to name."""
        if isinstance(self.problem.stream, BatchFunction):
            return np.arange(0)
        return np.sort(self.surveyed) if self.problem.stream else np.arange(self.problem.rows)

    @functools.cached_property
    def surveyed(self) -> np.ndarray:
        """The positions of a fixed sample of rows."""
        count = min(count_rows(self.problem.data), ROWS_SURVEYED)
        return np.random.default_rng(0).choice(self.problem.rows, count, replace=False)

    @functools.cached_property
    def survey(self) -> list[np.ndarray]:
        """Each array of the data on those rows."""
        return jax.tree.leaves(self.rows_at(self.surveyed))

    # The rest looks inside one evaluation.

    @functools.cached_property
    def _recording(self) -> tuple[Recorder, Rows] | None:
        problem = self.problem
        is_plain_function = len(problem.layout.paths) == 1 and not problem.data
        if is_plain_function or isinstance(problem, LinearModel):
            return None
        # A loss that insists on its own number of rows gets a real batch.
        for rows in (*([self._telling_rows()] if problem.data else []), self.batch(0)):
            if recorder := self.recorder_for(rows):
                return recorder, rows
        return None

    def recorder_for(self, rows: Rows) -> Recorder | None:
        if self._numbers_a_row * max(1, count_rows(rows)) > MOST_NUMBERS_ON_TAPE:
            return None
        try:
            recorder = Recorder(self.problem, rows, self.job.settings.seed)
            recorder(self.x0, rows)
        except Exception:  # Whatever stops it from being opened, the other probes can go on.
            return None
        return recorder

    @property
    def has_tape(self) -> bool:
        return self._recording is not None

    @property
    def has_finite_tape(self) -> bool:
        return self.has_tape and bool(np.isfinite(self.tape.loss))

    @property
    def knows_row_axes(self) -> bool:
        return self.has_tape and count_rows(self.rows) == self._telling_count

    @property
    def anatomy(self) -> Anatomy:
        assert self._recording
        return self._recording[0].anatomy

    @property
    def rows(self) -> Rows:
        assert self._recording
        return self._recording[1]

    def row_axes(self, node: Node) -> list[int]:
        return [i for i, n in enumerate(node.shape) if n and n % self._telling_count == 0]

    def record(
        self,
        x: np.ndarray | None = None,
        rows: Rows | None = None,
        outputs: dict[Node, np.ndarray] | None = None,
    ) -> Tape:
        """The tape of `woken`, or of another point, other rows, or other last layers' outputs."""
        assert self._recording
        pushes = {node: value - self.tape[node] for node, value in (outputs or {}).items()}
        return self._recording[0](self.woken[0] if x is None else x, rows or self.rows, pushes)

    @functools.cached_property
    def first_tape(self) -> Tape:
        return self.record(self.x0)

    @functools.cached_property
    def woken(self) -> tuple[np.ndarray, Tape]:
        """The start, with leaves of zeros moved downhill: they hide all that comes before them."""
        layout, x, tape = self.problem.layout, self.x0.copy(), self.first_tape
        for _ in range(WAKING_STEPS):
            before = x.copy()
            for node, first in zip(self.anatomy.leaves, layout.offsets, strict=False):
                slope = tape.pull(node).real.ravel()
                is_asleep = node.dtype.kind != "c" and not tape[node].any() and _multiplies(node)
                if is_asleep and 0 < size(slope) < np.inf:
                    x[first : first + slope.size] = -WAKING_SIZE * slope / size(slope)
            if np.array_equal(x, before):
                break
            tape = self.record(x)
        return x, tape

    @property
    def tape(self) -> Tape:
        return self.woken[1]

    @functools.cached_property
    def pushed_tape(self) -> Tape:
        """With the last layers' outputs huge, and of either sign: all that the model could say."""
        signs = functools.partial(np.random.default_rng(0).choice, [-1.0, 1.0])
        outputs = self.anatomy.outputs
        return self.record(
            outputs={n: HARD_PUSH * np.array(signs(n.passes + n.shape)) for n in outputs}
        )

    def with_outputs(self, value: float) -> Tape:
        return self.record(outputs=dict.fromkeys(self.anatomy.outputs, np.array(value)))

    @property
    def _numbers_a_row(self) -> float:
        return self.objective.loss.graph.work / max(1, self.objective.size)

    @functools.cached_property
    def _telling_count(self) -> int:
        graph, own = self.objective.loss.graph, self.objective.size
        shapes = (getattr(var.aval, "shape", ()) for e in graph.equations() for var in e.outvars)
        lengths = {n for shape in [*shapes, *self.problem.layout.shapes] for n in shape if n}
        free = [p for p in ROWS_ON_TAPE if own % p and all(n % p for n in lengths)] or [67]
        return next((p for p in free if p * self._numbers_a_row <= NUMBERS_ON_TAPE), free[-1])

    def _telling_rows(self) -> Rows:
        """Rows at random, led by those with the least and the greatest labels."""
        ends = [
            end(array) // array[0].size
            for array in self.survey
            if array.dtype.kind in "iu" and array.size
            for end in (np.argmin, np.argmax)
        ]
        places = list(dict.fromkeys([*ends, *range(min(len(self.surveyed), self._telling_count))]))
        return self.rows_at(self.surveyed[np.resize(places, self._telling_count)])


def _multiplies(leaf: Node) -> bool:
    """Whether it is more than a bias."""
    users = leaf.users
    while len(users) == 1 and not users[0].arrays:
        users = users[0].users
    return any(user.operation not in ("add", "sub") for user in users)


@jax.jit
def _gradient(objective: Objective, x: jax.Array) -> jax.Array:
    return jax.grad(objective)(x)
