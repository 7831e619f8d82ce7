"""Verdicts on a convex quadratic: one Hessian serves every point, and its model is exact."""

import numpy as np

from gdlab.curvature.newton import LocalModel, Points, diagonal_root, length, ratio
from gdlab.curvature.probe import Probe
from gdlab.curvature.smooth import sample_noise
from gdlab.curvature.verdicts import Verdicts


class Bowl:
    def __init__(self, probe: Probe, d: int, accept: float) -> None:
        origin = np.zeros((1, d))
        _, gradient, hessian = probe.with_hessians(origin)
        self.probe, self.model = probe, LocalModel(hessian, diagonal_root(hessian), probe.eps)
        self.noise = None
        if self.model.firm.all():  # There is one minimum, and only the noise there matters.
            bottom = probe.rounded(self.model.step(gradient))
            self.noise = self._noise(Points(bottom, origin, *probe(bottom)[:2], probe.eps, accept))

    def judge(self, points: Points) -> Verdicts:
        if self.noise is not None:
            return Verdicts.by_error(self.model.error(points, self.noise), points.accept)
        noise = self._noise(points)
        error = np.maximum(self.model.error(points, noise), self._soft_error(points, noise))
        return Verdicts.by_error(error, points.accept)

    def _noise(self, points: Points) -> np.ndarray:
        return sample_noise(self.probe, points, self.model, self.model.step(points.gradient))[1]

    def _soft_error(self, points: Points, noise: np.ndarray) -> np.ndarray:
        """The error along the axes that the Newton step leaves out."""
        model, step = self.model, self.model.step(points.gradient)
        # The axes are rounded, so each picks up a little of the others' slopes and of the residual.
        leak = 8 * points.eps * (length(step * model.root) + np.sqrt(np.abs(points.loss)))
        slopes = np.maximum(model.clear_slopes(points, noise) - leak[:, None], 0)
        curvatures = np.where(model.values > 64 * points.eps, model.values, 0)
        distances = np.where(model.firm, 0, ratio(slopes, curvatures))
        return ratio(length(distances), length(points.sizes(step) * model.root))
