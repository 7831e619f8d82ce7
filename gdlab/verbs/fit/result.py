"""A fitted model, in the units of its table."""

import dataclasses
from functools import cached_property
from typing import Any, cast

import jax
import numpy as np
import pandas as pd

from gdlab.core.arrays import Rows
from gdlab.execute import Settings, Status
from gdlab.problems.models import LinearModel, Model, Network
from gdlab.summary import Summary
from gdlab.verbs.calls import call
from gdlab.verbs.fit import combinations, optimum, quantiles, scores, starts, uncertainty, wording
from gdlab.verbs.fit.coefficients import CoefficientMap
from gdlab.verbs.fit.curves import FormulaModel
from gdlab.verbs.fit.prediction import Predicting, Predictor
from gdlab.verbs.fit.preparation import Prepared
from gdlab.verbs.result import Result
from gdlab.verbs.run import Diagnosis, Run


class Fit(Predicting, Result):
    """The coefficients, how well they fit, what was left out, and the run that found them."""

    fields = (
        "target", "model", "status", "usable", "steps", "loss", "optimizer", "coefficients",
        "stderr", "intervals", "undetermined", "fixed", "on_bounds", "better_start", "notes",
        "classes", "r2", "rmse", "accuracy", "log_loss", "validation", "gap", "distance",
        "rows_read", "rows_used", "rows_held_out", "dropped", "left_out", "collinear", "run",
    )  # fmt: skip

    def __init__(self, prepared: Prepared, run: Run, optimizer: Any, settings: Settings) -> None:
        """`optimizer` and `settings` are as the user gave them."""
        self.prepared, self.run = prepared, run
        self.has_default_optimizer, self._given_settings = optimizer is None, settings
        self.is_noisy = run.job.is_noisy
        self._should_converge = self.has_default_optimizer and not self.is_noisy
        self.fixed = dict(prepared.options.fixed or {})
        self.problem: Model = cast(Model, run.problem)
        self.target, self.model = prepared.encoding.target, prepared.options.model
        self.columns, self.classes = prepared.encoding.names, prepared.encoding.classes
        self.steps, self.loss, self.optimizer = run.steps, run.loss, run.optimizer
        self.rows_read, self.left_out = prepared.rows_read, prepared.left_out
        self.rows_held_out = len(self.problem.validation[1]) if self.problem.validation else 0
        self.rows_used = self.problem.rows + self.rows_held_out
        self._parameters = jax.tree.map(lambda leaf: np.asarray(leaf, float), run.x)
        reading = {name: getattr(prepared.options, name) for name in ("missing", "decimal", "sep")}
        self.predictor = Predictor(
            prepared.encoding, reading, self.problem, self._parameters, prepared.centre,
            prepared.unit,
        )  # fmt: skip
        trained = self._scores(self.problem.data)
        self.r2, self.rmse = trained.get("r2"), trained.get("rmse")
        self.accuracy, self.log_loss = trained.get("accuracy"), trained.get("log_loss")
        self.validation = self._scores(self.problem.validation) if self.rows_held_out else None

    @property
    def coefficients(self) -> pd.Series | pd.DataFrame | None:
        """In the table's units. With three classes or more, each row sums to zero."""
        if isinstance(self.problem, Network):
            return None
        return self._map.labelled(self._map.values(self._parameters))

    @property
    def stderr(self) -> pd.Series | pd.DataFrame | None:
        """Standard errors, indexed like `coefficients`. Where one is NaN, `notes` says why."""
        if isinstance(self.problem, Network):
            return None
        errors = np.full(self._map.size, np.nan)
        if not self.why_no_errors and self._covariance:
            errors = self._covariance.errors(self._map.slopes)
            errors[self._map.is_fixed] = np.nan
            errors[[self._map.names.index(name) for name in self.on_bounds]] = np.nan
        return self._map.labelled(errors)

    def intervals(self, level: float = 0.95) -> pd.DataFrame | None:
        """Confidence intervals, whose `low` and `high` are each indexed like `coefficients`."""
        return quantiles.intervals(self.coefficients, self.stderr, level, self.freedom)

    @property
    def freedom(self) -> float:
        """The degrees of freedom of the intervals. Infinite ones give the normal distribution."""
        return (self._covariance.freedom if self._covariance else 0) or np.inf

    @property
    def on_bounds(self) -> dict[str, str]:
        """For each coefficient that ended on a bound, which: "low" or "high"."""
        return self._map.on_bounds(self._parameters) if self.problem.bounds else {}

    @property
    def undetermined(self) -> list[str]:
        """The coefficients for which other values would fit the rows as well."""
        if not self._covariance:
            return []
        is_loose = ~self._covariance.determines(self._map.slopes).reshape(len(self._map.names), -1)
        return [n for n, loose in zip(self._map.names, is_loose, strict=True) if loose.any()]

    @property
    def determined_combinations(self) -> list[str]:
        """What the rows do say of undetermined parameters, such as "the product A * B"."""
        if not (isinstance(self.problem, FormulaModel) and self._covariance and self.undetermined):
            return []
        return combinations.determined(self.problem, self._parameters, self._covariance)

    @property
    def why_no_errors(self) -> str | None:
        """Why the whole fit has no standard errors, if it has none."""
        if isinstance(self.problem, Network):
            return "a network's weights have no meaning of their own"
        if self.problem.l2:
            return "the penalty biases the coefficients"
        if self.status != Status.CONVERGED:
            return "the fit did not converge"
        if self.problem.layout.size > uncertainty.MOST_PARAMETERS:
            return f"there are over {uncertainty.MOST_PARAMETERS:,} coefficients"
        if self.rival:
            return "this is not the best fit"
        if not self._covariance:
            return "the formula has no finite slope at some rows"
        return None if self._covariance.freedom else "no rows are left over to measure the noise"

    @cached_property
    def rival(self) -> starts.Rival | None:
        """For a formula that was not searched from scratch, another start that does far better."""
        model, is_minimum = self.problem, self.status == Status.CONVERGED
        was_searched = self.has_default_optimizer and self.prepared.options.start is None
        was_stopped = self.status == Status.REACHED or not self._should_converge
        if not isinstance(model, FormulaModel) or model.l2 or was_searched:
            return None
        if was_stopped and not is_minimum:
            return None
        return starts.rival(model, self._parameters, is_minimum, self._given_settings.seed)

    @property
    def better_start(self) -> dict[str, float] | None:
        return self.rival.start if self.rival else None

    @property
    def notes(self) -> list[str]:
        """The summary's closing sentences."""
        return wording.notes(self)

    @property
    def status(self) -> Status:
        """The run's, unless the exact solution shows otherwise."""
        status, settings, eps = self.run.status, self.run.settings, np.finfo(self.run.dtype).eps
        if self.distance is None or settings.has_goal:
            return status
        if self.distance <= 16 * eps:  # The run cannot tell if the optimum is 0, as its start is.
            return Status.CONVERGED
        is_short = self.distance > 10 * max(eps**0.5, settings.tol or 0)
        return Status.STALLED if status == Status.CONVERGED and is_short else status

    @property
    def usable(self) -> bool:
        """False if it diverged, or if a formula or a default linear model did not converge.

        Minibatches and networks are not expected to converge.
        """
        is_formula = isinstance(self.problem, FormulaModel) and not self.is_noisy
        if is_formula or (self._should_converge and isinstance(self.problem, LinearModel)):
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

    def band(self, X: Any, level: float = 0.95) -> np.ndarray | None:
        """The confidence interval of `outputs(X)`, low then high; of two classes, the second's.

        `X` is a table, as for `predict`, or an array whose columns are `columns`.
        """
        if self.why_no_errors or not self._covariance or len(self.classes or ()) > 2:
            return None
        X, scaling = self.predictor.encoded(X), self.problem.scaling
        X = scaling.apply(X) if scaling else X
        with np.errstate(all="ignore"):
            errors = self._covariance.errors(uncertainty.slopes(self.problem, self._parameters, X))
            ends = scores.outputs(self.problem, self._parameters, X) + np.outer(
                [-1, 1], quantiles.half_width(level, self.freedom) * errors
            )
            if self.classes is None:
                return ends * self.prepared.unit + self.prepared.centre
            return 1 / (1 + np.exp(-ends))

    def sample(self, rows: int, held_out: bool = False) -> Rows:
        """At most this many rows in the table's units: X, values or class indices, any weights."""
        arrays = self.problem.validation if held_out else self.problem.data
        total, scaling = len(arrays[1]), self.problem.scaling
        chosen = np.sort(np.random.default_rng(0).choice(total, min(rows, total), replace=False))
        X, y, *weights = (array[chosen] for array in arrays)
        in_units = y if self.classes else y * self.prepared.unit + self.prepared.centre
        return scaling.undo(X) if scaling else X, in_units, *weights

    @property
    def judged_run(self) -> Run:
        """`run` with the fit's own status, so that its diagnosis gives no second verdict."""
        codes = np.full_like(self.run.outcome.codes, self.status.code)
        return Run(
            dataclasses.replace(self.run.outcome, codes=codes), self.run.has_default_optimizer
        )

    def diagnose(self, seconds: float | None = None) -> Diagnosis:
        return self.judged_run.diagnose(seconds)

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
    def _check(self) -> optimum.Check:
        is_best_effort = self._should_converge and self._given_settings.given().keys() <= {"seed"}
        return optimum.check(self.problem, self.run, is_best_effort)

    @cached_property
    def _map(self) -> CoefficientMap:
        return CoefficientMap(self.problem, self.prepared)

    @cached_property
    def _covariance(self) -> uncertainty.Covariance | None:
        """Only at a minimum of the plain loss does its curvature say what the rows determine."""
        problem = self.problem
        is_plain = not (isinstance(problem, Network) or problem.l2)
        if not is_plain or problem.layout.size > uncertainty.MOST_PARAMETERS:
            return None
        if self.status != Status.CONVERGED:
            return None
        return uncertainty.covariance(problem, self._parameters, self.prepared.mean_weight)

    def _scores(self, rows: Any) -> dict[str, float]:
        return scores.scores(self.problem, self._parameters, rows, self.prepared.unit)
