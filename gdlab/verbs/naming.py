"""What summaries, figures and pages call a job's optimizer and its starts."""

import numpy as np

from gdlab.execute import Job
from gdlab.optimizers import SGD
from gdlab.problems import Problem
from gdlab.summary import number

MOST_COORDINATES = 4
MOST_BOUNDS = 8


def rule(job: Job) -> str:
    """The optimizer's name. With nothing random in its steps, SGD is gradient descent."""
    is_plain = type(job.optimizer) is SGD and not job.is_noisy
    return "gradient descent" if is_plain else job.optimizer.name


def method(job: Job) -> str:
    """The same with its settings: `Adam(lr=0.1)`, or `gradient descent (lr=0.1)`."""
    name, written = rule(job), repr(job.optimizer)
    return written if name == job.optimizer.name else written.replace("SGD", f"{name} ", 1)


def start(job: Job, index: int) -> str:
    """One of the starts by its coordinates, or by its place in the list if they are many."""
    point = job.start_table[index]
    if len(point) > MOST_COORDINATES:
        return str(index)
    listed = ", ".join(number(value) for value in point)
    return f"({listed})" if len(point) > 1 else listed


def bounds_met(problem: Problem, x: np.ndarray) -> str:
    met = list(problem.bounds_met(x).items())
    listed = ", ".join(
        f"{problem.label(place)} {'≥' if side == 'low' else '≤'} {number(x[place])}"
        for place, side in met[:MOST_BOUNDS]
    )
    return (
        f"{listed} and {len(met) - MOST_BOUNDS:,} more" if met[MOST_BOUNDS:] else listed or "none"
    )


def notes(job: Job) -> list[str]:
    """What every summary of the job must say about its problem."""
    picked = job.starts is None and getattr(job.problem, "start_note", "")
    return [picked] if picked else []
