"""What curvature predicts for a sweep, to be drawn over what the sweep measured."""

import dataclasses
from typing import Any

import numpy as np

from gdlab import curvature
from gdlab.execute import Job, Outcome, Status
from gdlab.optimizers import method_of
from gdlab.reports.minima import known_minimum

MOST_WORK = 2**24  # For one loss. A Hessian takes tens to hundreds of them.


@dataclasses.dataclass(frozen=True)
class Theory:
    method: str
    spectrum: curvature.Spectrum
    where: str  # Empty for a quadratic, where the predictions hold everywhere.

    @classmethod
    def of(cls, outcome: Outcome) -> Theory | None:
        """From the curvature at the lowest minimum found, else at a known one, else the start."""
        job, method = outcome.job, method_of(outcome.job.optimizer)
        if method is None or job.is_noisy or job.objective.work > MOST_WORK:
            return None
        x, place = _telling_point(job, outcome)
        spectrum = curvature.spectrum(job.objective, x.astype(job.dtype))
        if not spectrum.top > 0:
            return None
        is_exact = job.problem.quadratic or curvature.is_quadratic(job.objective)
        return cls(method, spectrum, "" if is_exact else f" near {place}")

    def edge(self, beta: Any) -> Any:
        return curvature.edge(self.method, self.spectrum.top, beta)

    @property
    def fastest(self) -> tuple[float, float] | None:
        """The rate and momentum, where the whole spectrum is known and curves upwards."""
        spectrum = self.spectrum
        if not spectrum.complete or spectrum.lowest < 0:
            return None
        return curvature.fastest(self.method, spectrum.bottom, spectrum.top)

    def marks(self, beta: float) -> dict[str, float]:
        """The rates worth a line. Only plain descent has one best rate whatever the momentum."""
        marks = {f"predicted edge{self.where}": float(self.edge(beta))}
        if self.method == "descent" and self.fastest:
            marks[f"predicted best{self.where}"] = self.fastest[0]
        return marks


def _telling_point(job: Job, outcome: Outcome) -> tuple[np.ndarray, str]:
    converged = np.flatnonzero(outcome.codes == Status.CONVERGED.code)
    if converged.size:
        return outcome.x[converged[outcome.loss[converged].argmin()]], "the minimum"
    minimum = known_minimum(job.problem)
    return (job.start_table[0], "the start") if minimum is None else (minimum, "the minimum")
