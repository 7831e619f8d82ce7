"""A minimum to mark in a picture, or to measure a run against."""

from collections.abc import Sequence

import numpy as np

from gdlab.execute import Status
from gdlab.problems import Problem
from gdlab.verbs.minimize import minimize
from gdlab.verbs.run import Run


def known_minimum(problem: Problem) -> np.ndarray | None:
    optimum = problem.optimum
    return None if optimum is None else np.asarray(problem.layout.flatten(optimum), float)


def found_minimum(runs: Sequence[Run]) -> np.ndarray | None:
    """The known one, or else where the default optimizer converges from the lowest run's end."""
    problem = runs[0].problem
    if (known := known_minimum(problem)) is not None:
        return known
    lowest = min(
        runs, key=lambda run: np.inf if run.status == Status.DIVERGED else run.outcome.loss[0]
    )
    start = problem.layout.unflatten(
        lowest.flat_path[0 if lowest.status == Status.DIVERGED else -1]
    )
    search = minimize(problem.starting_at(start), dtype=lowest.dtype)
    is_found = search.status == Status.CONVERGED
    return np.asarray(problem.layout.flatten(search.x), float) if is_found else None


def minimum_to_mark(runs: Sequence[Run]) -> np.ndarray | None:
    """A search is worth its time only where the picture shows every parameter."""
    problem = runs[0].problem
    if problem.layout.size > 2 or problem.optimum is not None:
        return known_minimum(problem)
    if converged := [run for run in runs if run.status == Status.CONVERGED]:
        return np.asarray(
            problem.layout.flatten(min(converged, key=lambda run: run.outcome.loss[0]).x), float
        )
    return found_minimum(runs)
