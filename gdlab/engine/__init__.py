"""Many runs at once: one step function, stopping rules, batches and tiles."""

from gdlab.engine import progress
from gdlab.engine.dispatch import run
from gdlab.engine.how import How
from gdlab.engine.job import Job
from gdlab.engine.outcome import Outcome, Status

__all__ = ["How", "Job", "Outcome", "Status", "progress", "run"]
