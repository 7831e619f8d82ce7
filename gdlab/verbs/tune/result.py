"""What a search found, and whether it is worth recommending."""

import functools

import numpy as np
import pandas as pd

from gdlab.summary import Summary, count, number
from gdlab.verbs.result import Result
from gdlab.verbs.run import Run
from gdlab.verbs.scores import mean
from gdlab.verbs.tune.search import Search

MEASURES = {
    "loss": "final loss",
    "validation_loss": "validation loss",
    "steps": "steps to the goal",
}
SETTINGS_SHOWN = 5


class Tuning(Result):
    """The best setting found, as a `Run`; or `best` is None, and `message` says why."""

    fields = ("best", "lr_range", "diverges_at", "measure", "message", "runs", "table")

    def __init__(self, search: Search, recipe: str) -> None:
        self._search, self._ledger, self._recipe = search, search.ledger, recipe
        self.problem, self.measure = search.problem, search.ledger.measure
        self.runs = search.runs
        self.refusal = self._refusal()

    @property
    def least_bad(self) -> Run:
        """The run of the top setting, also when it is not worth recommending."""
        return self._search.alone(self._ledger.best)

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

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """A row a setting, best first. Those that only scouted, on one trial, come last."""
        tables = [ledger.table() for _, ledger in sorted(self._search.ledgers.items())]
        table = pd.concat(tables).drop_duplicates(self._search.space.names or None)
        return table.reset_index(drop=True)

    @property
    def progress(self) -> pd.DataFrame:
        """A row a round: its runs, then the best score and the seconds spent so far."""
        return pd.DataFrame(self._search.progress)

    @property
    def message(self) -> str:
        if self.refusal:
            return f"{self.refusal}, so there is no setting to recommend."
        space, ledger = self._search.space, self._ledger
        settings = space.settings(ledger.points[[ledger.best]])
        optimizer = space.template.replace(**{k: v.item() for k, v in settings.items()})
        if not settings:
            return f"{optimizer!r} has nothing to tune, so it ran as it is."
        return f"Best for {self.problem.name}: {optimizer!r}"

    def summary(self) -> Summary:
        search, top = self._search, self.table.iloc[0]
        trials = f"mean of {count(search.trials, 'run')}" if search.trials > 1 else ""
        facts = {}
        if not self.refusal:
            if self.measure == "validation_loss":
                facts["validation loss"] = number(top.score)
            facts["loss"] = number(top.loss) + (trials and f" ({trials})")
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
        facts["search"] = (
            f"{count(self.runs, 'run')} in {count(len(search.progress), 'round')}, "
            f"{self._ledger.job.dtype}, for the least {MEASURES[self.measure]}"
        )
        shown = self.table.head(SETTINGS_SHOWN).drop(columns=["runs", "round"])
        shown = shown.drop(columns="score") if self.measure == "loss" else shown
        return Summary(self.message, facts, {"Leading settings": shown}, self._notes())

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
        if scores.diverged[best].any():
            is_total = scores.diverged.all()
            return "Every candidate diverged" + ("" if is_total else " on some start or seed")
        if len(ledger.points) > 1 and all(each.is_flat for each in self._search.ledgers.values()):
            return "The loss does not depend on the setting"
        if scores.arrived[best].all():
            return None
        if mean(scores.loss)[best] >= mean(scores.first_loss)[best]:
            return "Every candidate diverged, or ended no lower than it began"
        if self._search.space.rate and self._falls_for_ever():
            return "The loss has no minimum here: it diverges downwards as the rate grows"
        return None

    def _falls_for_ever(self) -> bool:
        ledger = self._ledger
        place, line, losses = ledger.edges()[0], ledger.line, mean(ledger.scores.loss)
        first, best = mean(ledger.scores.first_loss)[ledger.best], losses[ledger.best]
        if place == len(line) - 1:
            return not ledger.space.ranges[0].is_given and best < min(0, first)
        return bool(
            best < 0 and ledger.blown[line[place + 1]] and losses[line[place + 1 :]].min() < best
        )

    def _notes(self) -> list[str]:
        if self.refusal:
            return []
        notes, top = [], self.table.iloc[0]
        if self.measure == "steps" and np.isinf(top.score):
            notes.append("No setting reached the goal every time; this one came nearest.")
        if top.status in ("stalled", "cycling"):
            notes.append(f"Even the best run is {top.status}, not at a minimum: diagnose it.")
        if self.lr_range and self.lr_range[0] == self.lr_range[1]:
            notes.append("The rates next to the best do clearly worse, so its lead is fragile.")
        for axis in self._search.space.ranges:
            if axis.is_given and np.isclose(top[axis.name], axis.limits, rtol=1e-3, atol=0).any():
                notes.append(f"The best {axis.name} is at the end of the range given: widen it.")
        return notes
