"""From a run's parameters to the coefficients, in the table's units and with those held fixed."""

import functools

import numpy as np
import pandas as pd

from gdlab.problems.models import LinearModel, Model
from gdlab.verbs.fit.curves import FormulaModel
from gdlab.verbs.fit.preparation import Prepared


class CoefficientMap:
    """An affine map. Coefficients are flat here, class by class within each term."""

    def __init__(self, model: Model, prepared: Prepared) -> None:
        self.model, self.prepared, self.fixed = model, prepared, prepared.options.fixed or {}
        self.ranges = prepared.options.bounds or {}
        self.classes = model.classes if len(model.classes or ()) > 2 else None
        self.names = (
            model.curve.all_parameters if isinstance(model, FormulaModel) else model.columns
        )
        each = len(self.classes or [None])
        self.size = len(self.names) * each
        self.is_fixed = np.repeat([name in self.fixed for name in self.names], each)

    def values(self, parameters: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):  # A run may have diverged.
            values = self._linear_part(parameters.reshape(-1, 1))[:, 0]
        model = self.model
        if isinstance(model, LinearModel) and model.scaling and not self.classes:
            values += model.scaling.coefficients(model.held * self.prepared.unit)
            values[0] += self.prepared.centre
        values[self.is_fixed] = [self.fixed[name] for name in self.names if name in self.fixed]
        for name, side in self.on_bounds(parameters).items():  # Exactly, whatever the scaling.
            values[self.names.index(name)] = self.ranges[name][side == "high"]
        return values

    def on_bounds(self, parameters: np.ndarray) -> dict[str, str]:
        """For each coefficient that is on a bound, which: "low" or "high"."""
        free = [name for name in self.names if name not in self.fixed]
        return {free[j]: side for j, side in self.model.bounds_met(parameters).items()}

    @functools.cached_property
    def slopes(self) -> np.ndarray:
        """Each coefficient's gradient."""
        return self._linear_part(np.eye(self.model.layout.size))

    def labelled(self, values: np.ndarray) -> pd.Series | pd.DataFrame:
        if self.classes:
            return pd.DataFrame(values.reshape(len(self.names), -1), self.names, self.classes)
        return pd.Series(values, self.names, name=self.prepared.encoding.target)

    def _linear_part(self, points: np.ndarray) -> np.ndarray:
        """A column of coefficients for each column of parameters."""
        model = self.model
        if not (isinstance(model, LinearModel) and model.scaling):
            values = np.zeros((self.size, points.shape[1]))
            values[~self.is_fixed] = points
            return values
        weights = model.by_column(points.reshape(len(model.free), -1))
        values = model.scaling.coefficients(weights * self.prepared.unit)
        if self.classes:
            by_class = values.reshape(len(self.names), len(self.classes), -1)
            return (by_class - by_class.mean(axis=1, keepdims=True)).reshape(self.size, -1)
        return values.reshape(self.size, -1)
