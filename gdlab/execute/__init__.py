"""Many runs, fast: grids, tiles, threads, devices, clusters and verdicts."""

from gdlab.execute import progress
from gdlab.execute.dispatch import run, run_together, with_path
from gdlab.execute.job import Job
from gdlab.execute.outcome import Outcome, Status
from gdlab.execute.settings import Settings

__all__ = ["Job", "Outcome", "Settings", "Status", "progress", "run", "run_together", "with_path"]
