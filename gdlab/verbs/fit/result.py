"""A fitted model, in the units of its table."""

from functools import cached_property
from typing import Any, cast

import jax
import numpy as np
import pandas as pd

from gdlab import tables
from gdlab.execute import Settings, Status
from gdlab.problems.models import LinearModel, Model
from gdlab.summary import Summary
from gdlab.verbs.calls import call
from gdlab.verbs.fit import scores, wording
from gdlab.verbs.fit.curves import FormulaModel
from gdlab.verbs.fit.preparation import Prepared
from gdlab.verbs.result import Result
from gdlab.verbs.run import Run


class Fit(Result):
    """The coefficients, how well they fit, what was left out, and the run that found them."""

    fields = (
        "target", "model", "status", "usable", "steps", "loss", "optimizer", "coefficients",
        "classes", "r2", "rmse", "accuracy", "log_loss", "validation", "gap", "distance",
        "rows_read", "rows_used", "rows_held_out", "dropped", "left_out", "collinear", "run",
    )  # fmt: skip

    def __init__(self, prepared: Prepared, run: Run, optimizer: Any, settings: Settings) -> None:
        """`optimizer` and `how` are as the user gave them."""
        self.prepared, self.run = prepared, run
        self.has_default_optimizer, self._given_settings = optimizer is None, settings
        self._should_converge = self.has_default_optimizer and not run.job.is_noisy
        self.problem: Model = cast(Model, run.problem)
        self.target, self.model = prepared.encoding.target, prepared.options.model
        self.columns, self.classes = prepared.encoding.names, prepared.encoding.classes
        self.steps, self.loss, self.optimizer = run.steps, run.loss, run.optimizer
        self.rows_read, self.left_out = prepared.rows_read, prepared.left_out
        self.rows_held_out = len(self.problem.validation[1]) if self.problem.validation else 0
        self.rows_used = self.problem.rows + self.rows_held_out
        self._parameters = jax.tree.map(lambda leaf: np.asarray(leaf, float), run.x)
        trained = self._scores(self.problem.data)
        self.r2, self.rmse = trained.get("r2"), trained.get("rmse")
        self.accuracy, self.log_loss = trained.get("accuracy"), trained.get("log_loss")
        self.validation = self._scores(self.problem.validation) if self.rows_held_out else None

    @property
    def coefficients(self) -> pd.Series | pd.DataFrame | None:
        """In the table's units. With three classes or more, each row sums to zero."""
        problem = self.problem
        if isinstance(problem, FormulaModel):
            return pd.Series(self._parameters, problem.names, name=self.target)
        if not isinstance(problem, LinearModel) or problem.scaling is None:
            return None
        with np.errstate(over="ignore", invalid="ignore"):  # A run may have diverged.
            values = problem.scaling.coefficients(self._parameters * self.prepared.unit)
            if values.ndim > 1:
                centred = values - values.mean(axis=1, keepdims=True)
                return pd.DataFrame(centred, problem.columns, self.classes)
        values[0] += self.prepared.centre
        return pd.Series(values, problem.columns, name=self.target)

    @property
    def status(self) -> Status:
        """The run's, unless the exact solution shows otherwise."""
        status, settings, eps = self.run.status, self.run.settings, np.finfo(self.run.job.dtype).eps
        if self.distance is None or settings.has_goal:
            return status
        if self.distance <= 16 * eps:  # The run cannot tell if the optimum is 0, as its start is.
            return Status.CONVERGED
        is_short = self.distance > 10 * max(eps**0.5, settings.tol or 0)
        return Status.STALLED if status == Status.CONVERGED and is_short else status

    @property
    def usable(self) -> bool:
        """False if it diverged, or if a default linear or logistic fit did not converge."""
        if self._should_converge and isinstance(self.problem, LinearModel):
            return self.status in (Status.CONVERGED, Status.REACHED)
        return self.status != Status.DIVERGED

    @property
    def gap(self) -> float | None:
        """The loss above the least possible, for a convex model that has a minimum."""
        return self._check.gap

    @property
    def distance(self) -> float | None:
        """How far the weights are from the exact optimum, relative to its size."""
        return self._check.distance

    @property
    def collinear(self) -> list[str]:
        problem = self.problem
        return problem.collinear if isinstance(problem, LinearModel) and problem.is_solvable else []

    @property
    def dropped(self) -> pd.DataFrame:
        """For each column, the rows that lack it, with examples of what they hold."""
        rows = [(name, d.count, d.examples) for name, d in self.prepared.dropped.items()]
        return pd.DataFrame(rows, columns=["column", "rows", "examples"])

    def predict(self, table: Any, **reading: Any) -> np.ndarray:
        """A value or a class for each row, in order; NaN or None where a row cannot be used.

        `missing` and `decimal` are as in training, unless given with `sheet` and `header`.
        """
        return self._predictions(self._read(table, reading)).prediction.to_numpy(copy=True)

    def prediction_table(self, table: Any, **reading: Any) -> pd.DataFrame:
        """The rows, with `prediction`, any classes' probabilities, and the `problem` if any."""
        rows = self._read(table, reading)
        added = self._predictions(rows)
        old_names: dict[str, str] = {}
        for name in added.columns.intersection(rows.columns):
            old_names[name] = name
            while old_names[name] in rows.columns:
                old_names[name] += " (input)"
        return pd.concat([rows.frame.rename(columns=old_names), added], axis=1)

    def outputs(self, X: np.ndarray) -> np.ndarray:
        """Values, or a probability for each class, for encoded rows in the table's units."""
        X, scaling = np.asarray(X, float), self.problem.scaling
        with np.errstate(over="ignore", invalid="ignore"):
            raw = scores.outputs(self.problem, self._parameters, scaling.apply(X) if scaling else X)
            if self.classes is None:
                return raw * self.prepared.unit + self.prepared.centre
            return np.exp(scores.log_probabilities(raw))

    def sample(self, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """At most this many training rows in the table's units: X, and values or class indices."""
        total, scaling = self.problem.rows, self.problem.scaling
        chosen = np.sort(np.random.default_rng(0).choice(total, min(rows, total), replace=False))
        X, y = (array[chosen] for array in self.problem.data)
        in_units = y if self.classes else y * self.prepared.unit + self.prepared.centre
        return scaling.undo(X) if scaling else X, in_units

    def diagnose(self) -> Any:
        return self.run.diagnose()

    def summary(self) -> Summary:
        return wording.summary(self)

    def call(self) -> str:
        prepared = self.prepared
        keywords = prepared.options.given() | self._given_settings.given()
        if not self.has_default_optimizer:
            keywords["optimizer"] = self.optimizer
        # What cannot be written out goes by its keyword's name.
        return call("fit", table=prepared.path or pd.DataFrame(), target=self.target, **keywords)

    @cached_property
    def _check(self) -> scores.Check:
        is_best_effort = self._should_converge and self._given_settings.given().keys() <= {"seed"}
        return scores.check(self.problem, self.run, is_best_effort)

    def _scores(self, rows: Any) -> dict[str, float]:
        return scores.scores(self.problem, self._parameters, rows, self.prepared.unit)

    def _read(self, table: Any, reading: dict[str, Any]) -> tables.Table:
        options = self.prepared.options
        inherited = {"missing": options.missing, "decimal": options.decimal}
        return tables.read_table(table, **inherited | reading)

    def _predictions(self, rows: tables.Table) -> pd.DataFrame:
        encoded = self.prepared.encoding.apply(rows)
        outputs = self.outputs(encoded.X)
        problems = np.full(len(outputs), "", object)
        problems[~np.isfinite(outputs.reshape(len(outputs), -1)).all(axis=1)] = wording.NO_VALUE
        problems[list(encoded.problems)] = list(encoded.problems.values())
        has_none = problems != ""
        outputs[has_none] = np.nan
        if self.classes is None:
            return pd.DataFrame({"prediction": outputs, "problem": problems})
        labels = pd.Series(self.classes, dtype=object).to_numpy()[outputs.argmax(axis=1)]
        labels[has_none] = None
        prediction = pd.Series(labels, dtype=object)
        chances = {f"probability[{c}]": outputs[:, k] for k, c in enumerate(self.classes)}
        prediction = prediction if has_none.any() else prediction.infer_objects()
        return pd.DataFrame({"prediction": prediction, **chances, "problem": problems})
