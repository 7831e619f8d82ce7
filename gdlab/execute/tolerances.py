"""The thresholds behind a run's status, each with its reason."""

from typing import NamedTuple

import numpy as np

from gdlab.execute.job import Job

DEFAULT_TOL = {64: 1e-14, 32: 5e-6}  # About forty roundings.
SHARE_OF_WAY_LEFT = 0.01  # With more of its way still to go, a run has not arrived.
NEARLY_THERE = 1e-3  # A candidate with a larger error is not heard again before a checkpoint.
STEEPER = 100  # A gradient that grew this much may be running downhill for ever.
FLUNG = 1e4  # Times the start, and times the first loss.
NOISY_GROWTH = 1e6  # Less than this, in the loss of a batch, may be chance.
# Runs that may be diverging go on, as copies, for this share of their budget or this much work.
SHARE_AHEAD, WORK_AHEAD, MOST_STEPS_AHEAD = 0.25, 1e8, 200_000


class Tolerances(NamedTuple):
    eps: float  # Of the coarsest leaf. Half precision is judged as float32 is.
    tol: float
    loose: float  # For a run that can do no better.
    slow: float  # A relative move this small may be as near as a run gets.

    @classmethod
    def of(cls, job: Job) -> Tolerances:
        bits, given = max(32, job.problem.layout.bits[0]), job.settings.tol
        eps, tol = float(np.finfo(f"float{bits}").eps), given or DEFAULT_TOL[bits]
        return cls(eps, tol, given or eps**0.5, max(tol, eps ** (2 / 3)))
