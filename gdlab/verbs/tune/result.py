"""What a search found, and whether it is worth recommending."""

import dataclasses
import functools

import numpy as np
import pandas as pd

from gdlab.summary import Summary, count, number
from gdlab.verbs import naming
from gdlab.verbs.result import Result
from gdlab.verbs.run import Run
from gdlab.verbs.scores import falls_for_ever, is_random, mean, name_of
from gdlab.verbs.tune.courses import Learned, Shape
from gdlab.verbs.tune.scheduling import leader
from gdlab.verbs.tune.search import FULL, SCOUTING, SHORT, Search

MEASURES = {
    "loss": "final loss",
    "validation_loss": "validation loss",
    "steps": "steps to the goal",
}
SETTINGS_SHOWN = 5


class Tuning(Result):
    """The best setting found, as a `Run`; or `best` is None, and `message` says why."""

    fields = (
        "best", "lr_range", "diverges_at", "measure", "message", "runs", "table", "schedules",
        "optax",
    )  # fmt: skip

    def __init__(self, searches: list[Search], recipe: str, is_interrupted: bool = False) -> None:
        self._searches, self._recipe = [each for each in searches if each.progress], recipe
        self._search = search = leader(self._searches)
        self._ledger = ledger = search.ledger
        self._optimizer = search.space.optimizer(ledger.points[ledger.best])
        self._is_scheduled = isinstance(search.course, Shape | Learned)
        self.is_late = any(each.is_late for each in searches)
        self._cut = "It was interrupted" if is_interrupted else "Time ran out" * self.is_late
        self.problem, self.measure = search.job.problem, ledger.measure
        self.runs = sum(each.runs for each in searches)
        self._scores = ["score"] * (self.measure != "steps")  # The columns that are losses.
        self.refusal = (refusal := self._refusal()) and naming.worded(self.problem, refusal)

    @functools.cached_property
    def least_bad(self) -> Run:
        """The run of the top setting, also when it is not worth recommending."""
        return self._search.best_run()

    @property
    def best(self) -> Run | None:
        return None if self.refusal else self.least_bad

    @property
    def lr_range(self) -> tuple[float, float] | None:
        """The rates that are nearly as good as the best, with the other settings unchanged."""
        if self.refusal or not self._search.space.rate:
            return None
        _, low, high, _ = self._ledger.edges()
        return self._rate(low), self._rate(high)

    @property
    def diverges_at(self) -> float | None:
        """The lowest rate above the best at which a run diverged, or ended above its start."""
        if self.refusal or not self._search.space.rate:
            return None
        blown = self._ledger.edges()[-1]
        return None if blown is None else self._rate(blown)

    @property
    def optax(self) -> str | None:
        """The schedule found, as Python: Optax's `learning_rate`, or a `chain` with it added."""
        if self.refusal or self.schedules is None:
            return None
        name = self._optimizer.rate_name
        code = self._search.course.for_optax(self._optimizer.hyperparameters[name])
        return code if name == "lr" else f"optax.chain(chain, optax.scale_by_schedule({code}))"

    @functools.cached_property
    def schedules(self) -> pd.DataFrame | None:
        """With `schedule=True`, a row for each course that was tried, at its best rate."""
        if not self._is_scheduled:
            return None
        rows = []
        for search in sorted(self._searches, key=lambda search: search is not self._search):
            ledger = search.ledger
            optimizer = search.space.optimizer(ledger.points[ledger.best])
            rate = optimizer.hyperparameters[optimizer.rate_name]
            if search.has_run_in_full or search is self._search:
                rows.append((str(search.course), rate, ledger.shown_scores[ledger.best]))
        table = pd.DataFrame(rows, columns=["schedule", "lr", "score"])
        table = pd.concat([table[:1], table[1:].sort_values("score")], ignore_index=True)
        return naming.own_values(self.problem, table, *self._scores)

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """A row a setting, best first. Last come those that only scouted, or were dropped early."""
        ledgers = self._search.ledgers
        tables = [ledgers[stage].table() for stage in (FULL, SCOUTING, SHORT) if stage in ledgers]
        if SHORT in ledgers and len(tables) > 1:
            status = tables[-1].status
            tables[-1] = tables[-1].assign(
                score=np.nan, status=status.where(status == "diverged", "dropped")
            )
        table = pd.concat(tables).drop_duplicates(self._search.space.names or None)
        return naming.own_values(self.problem, table.reset_index(drop=True), *self._scores)

    @property
    def progress(self) -> pd.DataFrame:
        """A row a round: its runs, then its search's best score and the seconds spent so far."""
        table = pd.DataFrame([row for search in self._searches for row in search.progress])
        return naming.own_values(self.problem, table.assign(round=table.index + 1), *self._scores)

    @property
    def message(self) -> str:
        if self.refusal:
            return f"{self.refusal}, so there is no setting to recommend."
        plain = self._optimizer.replace(lr_scale=None) if self._is_scheduled else self._optimizer
        method = naming.method(dataclasses.replace(self._ledger.job, optimizer=plain))
        if self._is_scheduled:
            return f"Best for {name_of(self.problem)}: {method}; schedule: {self._search.course}"
        if not self._search.space.ranges:
            return f"{method} has nothing to tune, so it ran as it is."
        return f"Best for {name_of(self.problem)}: {method}"

    def summary(self) -> Summary:
        search, top = self._search, self.table.iloc[0]
        trials = f"mean of {count(top.runs, 'run')}" if top.runs > 1 else ""
        facts = {}
        if not self.refusal:
            if self.measure == "validation_loss":
                facts["validation loss"] = number(top.score)
            facts["loss"] = number(top.loss) + (trials and f" ({trials})")
            metrics = list(self.table)[list(self.table).index("round") + 1 :]
            facts |= {name.replace("_", " "): number(top[name], 4) for name in metrics}
            facts["status"] = (
                f"{top.status} after {top.steps:,.0f} of {self._ledger.job.budget:,} steps"
            )
        if self.lr_range:
            name, (low, high) = search.space.names[0], self.lr_range
            facts["nearly as good"] = (
                f"{name} from {number(low)} to {number(high)}" if low < high else "no other rate"
            )
            last = number(self._rate(-1))
            facts["divergence"] = (
                f"from {name} {number(self.diverges_at)}"
                if self.diverges_at
                else f"none up to {name} {last}"
            )
        if search.rows:
            facts["rows"] = search.rows
        seeds = " on one seed" * (is_random(search.job) and len(search.job.seeds) == 1)
        facts["search"] = (
            f"{count(self.runs, 'run')} in {count(len(self.progress), 'round')}{seeds}, "
            f"{self._ledger.job.dtype}, for the least {MEASURES[self.measure]}"
        )
        named = {"score": MEASURES[self.measure]}
        shown = self.table[self.table.status != "dropped"].head(SETTINGS_SHOWN)
        shown = shown.drop(columns=["runs", "round", *["score"] * (self.measure == "loss")])
        tables = {"Leading settings": shown} if search.space.ranges or not self.optax else {}
        if self.schedules is not None:
            courses = self.schedules.rename(columns={"lr": self._optimizer.rate_name})
            tables = {"Schedules, each at its best rate": courses} | tables
        tables = {caption: table.rename(columns=named) for caption, table in tables.items()}
        notes = self._notes() + ([f"For Optax: {self.optax}"] if self.optax else [])
        return naming.told(Summary(self.message, facts, tables, notes), search.job)

    def call(self) -> str:
        return self._recipe

    def _rate(self, place: int) -> float:
        ledger = self._ledger
        return float(ledger.space.ranges[0].value(ledger.points[ledger.line[[place]], 0])[0])

    def _refusal(self) -> str | None:
        """Why no setting can be recommended, if none can."""
        ledger = self._ledger
        scores, best = ledger.scores, ledger.best
        if not np.isfinite(scores.first_loss).all():
            return "The loss is not finite at the start"
        if scores.diverged.all() and (scores.status != "diverged").any():
            return "The validation loss is never finite: look at the validation rows and labels"
        if scores.diverged[best].any():
            is_total = scores.diverged.all()
            return "Every candidate diverged" + ("" if is_total else " on some start or seed")
        if len(ledger.points) > 1 and all(each.is_flat for each in self._search.ledgers.values()):
            return "The loss does not depend on the setting"
        if scores.arrived[best].all():
            return None
        if mean(scores.loss)[best] >= mean(scores.first_loss)[best]:
            return "Every candidate diverged, or ended no lower than it began"
        if mean(scores.loss)[best] < 0 and falls_for_ever(self.least_bad.outcome):
            return "The loss has no minimum here: it falls without bound"
        return None

    def _is_fine(self) -> bool:
        """Whether rates close to the best were tried."""
        rates = self._ledger.points[self._ledger.line, 0]
        return np.sum(np.abs(rates - self._ledger.points[self._ledger.best, 0]) < 0.05) > 1

    def _notes(self) -> list[str]:
        if self.refusal:
            return []
        notes, top, ledger = [], self.table.iloc[0], self._ledger
        if self._search.is_short:
            notes.append(
                f"{self._cut} after runs of only {count(ledger.job.budget, 'step')}. "
                "Short runs favour a high rate, so the best for the whole budget may be lower."
            )
        elif self._cut:
            notes.append(f"{self._cut}, so this is the best setting so far.")
        unpooled = mean(ledger.scores.levelled(ledger.job.dtype, ledger.job.settings.tol))
        if self._scores and not self._search.is_short and unpooled[ledger.best] > unpooled.min():
            score = self.problem.sign * ledger.shown_scores.min()
            notes.append(
                f"Another setting scored {number(score, 4)}, which "
                "may be luck. This one is nearer the defaults, or further from the edge."
            )
        if self.measure == "steps" and np.isinf(top.score):
            notes.append("No setting reached the goal every time; this one came nearest.")
        if top.status in ("stalled", "cycling"):
            notes.append(f"Even the best run is {top.status}, not at a minimum: diagnose it.")
        if self.lr_range and self.lr_range[0] == self.lr_range[1] and self._is_fine():
            notes.append("The rates next to the best do clearly worse, so its lead is fragile.")
        for axis in self._search.space.ranges:
            if axis.is_given and np.isclose(top[axis.name], axis.limits, rtol=1e-3, atol=0).any():
                notes.append(f"The best {axis.name} is at the end of the range given: widen it.")
        return notes
