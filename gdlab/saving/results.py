"""Results as a file has them: the same attributes and summary, without the loss or its rows."""

import functools
import operator
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
import pandas as pd

from gdlab.errors import InputError
from gdlab.execute import Status
from gdlab.optimizers import Optimizer
from gdlab.problems import Problem
from gdlab.problems.models import Model
from gdlab.saving import descent, models, optimizers, trees
from gdlab.saving.archive import Document
from gdlab.summary import Summary, count, number
from gdlab.verbs.calling import checked_problem
from gdlab.verbs.compare import Comparison
from gdlab.verbs.fit import Fit, quantiles
from gdlab.verbs.fit.prediction import Predicting
from gdlab.verbs.result import Result
from gdlab.verbs.run import HEADLINES, Run
from gdlab.verbs.scores import held_out
from gdlab.verbs.sweep import Sweep
from gdlab.verbs.tune import Tuning


class SavedProblem(NamedTuple):
    """All that a file says of its problem."""

    name: str
    rows: int | None
    names: list[str]
    maximize: bool


class NotSavedError(InputError, AttributeError):
    """Something that the original had. As an AttributeError, it lets `hasattr` answer."""


class Saved(Result):
    """`made_by` is the call that gave the original, as text."""

    original: ClassVar[type[Result]]
    problem: Problem | SavedProblem

    def __init__(self, document: Document, file: Path) -> None:
        self.document, self.file, self.made_by = document, file, document["made_by"]
        self.problem = SavedProblem(*(document["problem"][name] for name in SavedProblem._fields))
        self.attributes = document["attributes"] | {
            name: opened(inner, file) for name, inner in document["results"].items()
        }
        for name, group in document["groups"].items():
            self.attributes[name] = {label: opened(each, file) for label, each in group.items()}
        if "status" in self.attributes:
            self.attributes["status"] = Status(self.attributes["status"])
        self.summary().text()  # A fault must show now, and not when it is printed.

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "attributes":
            raise AttributeError(name)
        if name in self.attributes:
            return self.attributes[name]
        if hasattr(self.original, name):
            raise NotSavedError(f"`{name}` needs more than a file holds. {self.advice()}")
        raise AttributeError(f"A saved {self.original.__name__} has no attribute '{name}'.")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.attributes]

    def summary(self) -> Summary:
        stored = self.document["summary"]
        return Summary(stored["headline"], stored["facts"], stored["tables"], stored["notes"])

    def call(self) -> str:
        return f"gd.load({str(self.file)!r})"

    def given(self, problem: Problem, optimizer: Any, until: Any) -> Result:
        """With what a file cannot hold, for each of the runs and sweeps inside."""
        kept = self.problem.rows or 0
        if isinstance(problem, Model) and not problem.validation and problem.rows > kept > 0:
            problem = held_out(problem, 1 - kept / problem.rows)  # As the verb did.
        self.problem = problem
        for name in self.document["results"]:
            self.attributes[name] = self.attributes[name].given(problem, optimizer, until)
        for name in self.document["groups"]:
            self.attributes[name] = {
                label: each.given(problem, (optimizer or {}).get(label), until)
                for label, each in self.attributes[name].items()
            }
        return self

    def advice(self) -> str:
        return f"Make the {self.document['kind']} again: {self.made_by}"


class SavedRuns(Saved):
    """A run or a sweep. Given its problem, and any code of its own, it is the original again."""

    def __init__(self, document: Document, file: Path) -> None:
        super().__init__(document, file)
        self.descent, self.until = document["descent"], None
        repr(optimizers.SavedOptimizer(document["optimizer"]))

    @functools.cached_property
    def optimizer(self) -> Optimizer | optimizers.SavedOptimizer:
        """Made only when asked for, so that a prediction need not wait for Optax."""
        return optimizers.loaded(self.document["optimizer"])

    def given(self, problem: Problem, optimizer: Any, until: Any) -> Result:
        self.problem = descent.checked_problem(self.descent, self.document["problem"], problem)
        if optimizer is not None:
            self.optimizer = optimizers.completed(self.document["optimizer"], optimizer)
        self.until = until or self.until
        if not isinstance(self.optimizer, Optimizer) or self._lacks_goal:
            return self
        return self._original(self.problem, self.optimizer, self.until)

    @property
    def _lacks_goal(self) -> bool:
        return bool(self.descent["until"]) and self.until is None

    def _original(self, problem: Problem, optimizer: Optimizer, until: Any) -> Any:
        make: Any = self.original
        return make(descent.rebuilt(self.descent, problem, optimizer, until))

    def _at_end(self, runs: int | slice) -> Any:
        state = [leaf[runs].copy() for leaf in self.descent["model_state"]]
        return self._parameters(self.descent["points"][runs], state)

    def _parameters(self, coordinates: np.ndarray, state: list[np.ndarray] | None = None) -> Any:
        if isinstance(self.problem, Problem):
            return self.problem.parameters(coordinates.copy(), state)
        return trees.parameters(self.descent["parameters"], coordinates)

    def advice(self) -> str:
        is_own = not isinstance(self.optimizer, Optimizer)
        keywords = ", optimizer=..." * is_own + ", until=..." * self._lacks_goal
        why = f" The optimizer, {self.optimizer!r}, has code of your own." * is_own
        return f"Use gd.load({str(self.file)!r}, problem{keywords}).{why}"


@Run.register
class SavedRun(SavedRuns):
    original = Run

    def __init__(self, document: Document, file: Path) -> None:
        super().__init__(document, file)
        self._at_end(0)

    @property
    def x(self) -> Any:
        return self._at_end(0)

    @property
    def path_steps(self) -> np.ndarray:
        steps, end = self._recorded_path["path_steps"], self.descent["ends"]["point_step"][0]
        return np.append(steps[steps < end], end)

    @property
    def flat_path(self) -> np.ndarray:
        points = self._recorded_path["values"]["path"][0, : len(self.path_steps) - 1]
        return np.concatenate([points, self.descent["points"]])

    @property
    def path(self) -> Any:
        return self._parameters(self.flat_path)

    @property
    def _recorded_path(self) -> Document:
        records = self.descent["records"]
        if not (records and "path" in records["values"]):
            raise InputError(f"The sweep kept no path, so its run is taken again. {self.advice()}")
        return records

    def resume(
        self,
        steps: int | None = None,
        *,
        problem: Problem | None = None,
        optimizer: Any = None,
        **settings: Any,
    ) -> Run:
        """As `Run.resume`, with the `problem`, and any `optimizer` or `until`, that it lacks."""
        if problem is None and not isinstance(self.problem, Problem):
            raise InputError(f"To take more steps, a run needs its problem. {self.advice()}")
        problem = checked_problem(
            self.problem if problem is None else problem, self.problem.maximize
        )
        problem = descent.checked_problem(self.descent, self.document["problem"], problem)
        rule = self.optimizer
        if optimizer is not None:
            optimizers.check_settings(optimizer, rule)
            rule = optimizers.completed(self.document["optimizer"], optimizer)
        if not isinstance(rule, Optimizer) or (self._lacks_goal and "until" not in settings):
            raise InputError(f"To take more steps, this run needs its code. {self.advice()}")
        return self._original(problem, rule, self.until).resume(steps, **settings)


@Sweep.register
class SavedSweep(SavedRuns):
    original = Sweep

    def __init__(self, document: Document, file: Path) -> None:
        super().__init__(document, file)
        self._at_end(self.best_index)

    def __len__(self) -> int:
        return len(self.descent["points"])

    def __iter__(self) -> Iterator[SavedRow]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> SavedRow:
        return SavedRow(self, range(len(self))[operator.index(index)])

    @property
    def best(self) -> SavedRow:
        return self[self.best_index]

    @functools.cached_property
    def x(self) -> Any:
        return self._at_end(slice(None))


@Run.register
class SavedRow(Saved):
    """One run of a saved sweep: how and where it ended. The rest means taking it again."""

    original = Run

    def __init__(self, sweep: SavedSweep, index: int) -> None:
        self.sweep, self.index, self.problem = sweep, index, sweep.problem
        row = sweep.table.iloc[[index]].to_dict("records")[0]
        own = {name: row[name] for name in sweep.axes if name in sweep.optimizer.hyperparameters}
        self.attributes = {"validation_loss": None, "best_step": None} | {
            name: value for name, value in row.items() if name not in sweep.axes
        }
        self.attributes |= {
            "status": Status(row["status"]),
            "grad_norm": float(sweep.descent["ends"]["grad_norm"][index]),
            "dtype": sweep.dtype,
            "x": sweep._at_end(index),
            "model_state": jax.tree.map(lambda leaf: leaf[index], sweep.model_state),
            "optimizer": sweep.optimizer.bind(own),
        }
        for name in ("metrics", "validation_metrics"):
            scores = sweep.descent["scores"][name].items()
            self.attributes[name] = {metric: float(values[index]) for metric, values in scores}
        if sweep.history is not None:
            rows = sweep.history[sweep.history["run"] == index]
            self.attributes["history"] = rows.drop(columns="run").reset_index(drop=True)

    @property
    def document(self) -> Document:  # type: ignore[override]
        raise InputError(f"A run of a saved sweep must be taken again. {self.advice()}")

    def summary(self) -> Summary:
        headline = HEADLINES[self.status].format(steps=count(self.steps, "step"))
        facts = {"problem": self.problem.name, "optimizer": repr(self.optimizer)}
        facts["value" if self.problem.maximize else "loss"] = number(self.loss)
        return Summary(f"{headline}.", facts)

    def call(self) -> str:
        return f"{self.sweep.call()}[{self.index}]"

    def advice(self) -> str:
        return self.sweep.advice()


@Tuning.register
class SavedTuning(Saved):
    original = Tuning

    @property
    def best(self) -> Run | None:
        return None if self.refusal else self.least_bad


@Comparison.register
class SavedComparison(Saved):
    original = Comparison

    def given(self, problem: Problem, optimizer: Any, until: Any) -> Result:
        if optimizer is not None and not (
            isinstance(optimizer, dict) and optimizer.keys() <= self.sweeps.keys()
        ):
            labels = ", ".join(map(repr, self.sweeps))
            raise InputError(f"For a comparison, `optimizer` is a dict by label: {labels}.")
        return super().given(problem, optimizer, until)


@Fit.register
class SavedFit(Predicting, Saved):
    original = Fit

    def __init__(self, document: Document, file: Path) -> None:
        super().__init__(document, file)
        self.predictor = models.rebuilt(document["model"])
        self.intervals()

    @property
    def optimizer(self) -> Any:
        return self.run.optimizer

    def intervals(self, level: float = 0.95) -> pd.DataFrame | None:
        """Confidence intervals, whose `low` and `high` are each indexed like `coefficients`."""
        return quantiles.intervals(self.coefficients, self.stderr, level, self.freedom)


KINDS: dict[str, type[Saved]] = {
    "run": SavedRun,
    "sweep": SavedSweep,
    "tuning": SavedTuning,
    "comparison": SavedComparison,
    "fit": SavedFit,
}


def opened(document: Document, file: Path) -> Saved:
    if document["kind"] not in KINDS:
        raise ValueError(f"it holds a result of the unknown kind {document['kind']!r}")
    return KINDS[document["kind"]](document, file)
