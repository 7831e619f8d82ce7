"""How many runs an answer may take. It goes by their work, so it is the same on any machine."""

from typing import NamedTuple, Self

import numpy as np

from gdlab.execute import Job
from gdlab.execute.traced_job import TracedJob

# Work counts the numbers that the loss computes. A core does about 10^9 a second.
WORK_OF_ANSWER = 2 * 10**9
SMALL_STEP = 2**11  # Runs with steps this small cost little more side by side than alone.
WIDTHS = {16: WORK_OF_ANSWER / 400, 4: WORK_OF_ANSWER / 48, 2: np.inf}  # Up to this work a run.
MOST_RUNS, FEWEST_RUNS_A_HYPERPARAMETER = 192, 8


class Effort(NamedTuple):
    """Cheap runs go many to a round. Costly ones go few, so that each can learn from the last."""

    width: int  # Runs in a round.
    affordable: float  # Runs in all.

    @classmethod
    def of(cls, job: Job) -> Self:
        """`job` has the problem and the settings."""
        step = TracedJob(job.single(0)).step_work
        work = job.budget * step if step > SMALL_STEP else 0
        width = next(width for width, most in WIDTHS.items() if work <= most)
        return cls(width, WORK_OF_ANSWER / max(work, 1))

    @property
    def is_sparing(self) -> bool:
        return self.width < max(WIDTHS)

    @property
    def tuning_seeds(self) -> int:
        return 1 if self.is_sparing else 3

    @property
    def racing_seeds(self) -> int:
        return 10 if self.width > min(WIDTHS) else 5

    def rounds(self, hyperparameters: int) -> int:
        fewest = FEWEST_RUNS_A_HYPERPARAMETER * max(hyperparameters, 1)
        most = MOST_RUNS if not self.is_sparing else 2 * fewest * self.width
        return int(min(max(self.affordable, fewest), most, MOST_RUNS)) // self.width
