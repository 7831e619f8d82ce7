"""A problem's loss, made cheap enough to take at every point of a picture."""

import dataclasses

import numpy as np

from gdlab.core.objective import Objective
from gdlab.execute import Job, score
from gdlab.problems import Problem
from gdlab.views.plane import Ground

# Work is counted in numbers computed: a core does some hundreds of millions a second.
SURVEY_WORK = 3e8
SAMPLED_ROWS = 2000
SIDES = (17, 141)


@dataclasses.dataclass(frozen=True)
class Terrain:
    """`problem` holds a sample of the rows where a picture of them all would be slow."""

    problem: Problem
    objective: Objective
    dtype: np.dtype
    note: str  # Says so, if it does.

    @classmethod
    def of(cls, job: Job) -> Terrain:
        problem, note = job.problem, ""
        rows = problem.compact(np.inf)
        objective = job.objective if rows is problem.data else Objective.of(problem, rows)
        is_slow = objective.work * 50**2 > SURVEY_WORK and rows is problem.data
        if is_slow and problem.rows > SAMPLED_ROWS and (problem.rowwise or job.has_batches):
            note = f"{SAMPLED_ROWS:,} of {problem.rows:,} rows"
            chosen = np.random.default_rng(0).choice(problem.rows, SAMPLED_ROWS, replace=False)
            problem = problem.on_rows(chosen).changed(validation=()).frozen(job.settings.dtype)
            objective = job.objective_on(problem, problem.data)
        return cls(problem, objective, job.dtype, note)

    def loss(self, points: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return score.losses(self.objective, points.astype(self.dtype))

    def ground(self, minimum: np.ndarray | None, side: int) -> Ground:
        problem = self.problem
        return Ground(self.loss, problem.label, minimum, side, problem.rounded_bounds, problem.sign)

    @property
    def side(self) -> int:
        """The points along each side of a survey."""
        return int(np.clip(np.sqrt(SURVEY_WORK / self.objective.work), *SIDES))


def is_scaled(problem: Problem) -> bool:
    """Whether the parameters that go by a table's column names are not in its units."""
    scaling = getattr(problem, "scaling", None)
    return bool(problem.names and scaling is not None and scaling.scale)


def ground_of(job: Job, minimum: np.ndarray | None) -> tuple[Ground, str]:
    """The loss to draw paths on, and what a figure must note about it."""
    terrain = Terrain.of(job)
    notes = ["weights on scaled columns"] * is_scaled(job.problem)
    notes += [f"contours from {terrain.note}"] * bool(terrain.note)
    return terrain.ground(minimum, terrain.side), "; ".join(notes)
