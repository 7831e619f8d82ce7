"""The standings after a race."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gdlab.execute import Status
from gdlab.summary import Summary, count, number
from gdlab.verbs import history
from gdlab.verbs.compare import evidence, table
from gdlab.verbs.compare.entrants import Entrant
from gdlab.verbs.result import Result
from gdlab.verbs.scores import Scores, is_random, measure_of
from gdlab.verbs.sweep import Sweep

MOST_DIGITS = 11
SHARES_OF_BUDGET = (0.01, 0.1, 1.0)


class Comparison(Result):
    """`table` has a row an optimizer and batch size, in the order given, with its `rank`."""

    fields = ("winners", "message", "measure", "target_loss", "table", "leaders")

    def __init__(self, entrants: list[Entrant], recipe: str, finished: bool = True) -> None:
        self._entrants, self._recipe, self._finished = entrants, recipe, finished
        self.sweeps: dict[str, Sweep] = {entrant.label: entrant.final for entrant in entrants}
        self.tunings = {entrant.label: entrant.tuning for entrant in entrants if entrant.tuning}
        self._job = job = entrants[0].final.job
        self.problem, self.measure = job.problem, measure_of(job.problem, job.settings)
        self._scores = Scores.stacked([Scores.of(entrant.final.outcome) for entrant in entrants])
        self._is_random = any(is_random(entrant.final.job) for entrant in entrants)
        seeds = len(job.seeds) if self._is_random else 1
        self._units = seeds if seeds > 1 else job.size
        self._ranks = self._ranked(self._scores)
        self.target_loss = job.settings.target_loss
        if self.measure != "steps" and finished:
            self.target_loss = table.common_target(self._scores)
        self.table = pd.DataFrame(map(self._row, entrants, self._ranks))

    @property
    def winners(self) -> list[str]:
        """The labels of rank 1; none if no optimizer is worth recommending."""
        return [] if self._refusal else self._first(self._ranks)

    @property
    def message(self) -> str:
        if self._refusal:
            return f"{self._refusal}, so there is no optimizer to recommend."
        *others, last = self.winners
        who = f"{', '.join(others)} and {last} tie" if others else f"{last} wins"
        return f"{who} on {self.problem.name}."

    @functools.cached_property
    def leaders(self) -> pd.DataFrame:
        """Who is ahead after 1%, 10% and all of the budget."""
        leaders = [
            self._first(self._ranked(self._scores_at(share))) for share in SHARES_OF_BUDGET[:-1]
        ]
        names = [" = ".join(labels) or None for labels in [*leaders, self.winners]]
        return pd.DataFrame({"budget": [f"{s:.0%}" for s in SHARES_OF_BUDGET], "leader": names})

    @functools.cached_property
    def curves(self) -> pd.DataFrame:
        """The loss of every final run, step by step."""
        histories = (
            history.of_sweep(runs.outcome).assign(optimizer=label)
            for label, runs in self.sweeps.items()
        )
        return pd.concat(histories, ignore_index=True)[["optimizer", "run", "step", "loss"]]

    def summary(self) -> Summary:
        score = "validation_loss" if self.problem.validation else "loss"
        job, rows = self._job, self.table.sort_values(["rank", score])
        shown = rows[["rank", "optimizer"]].copy()
        shown[score.replace("_", " ")] = _distinct(rows[score].tolist(), 6)
        if self._units > 1:
            ends = zip(rows[f"{score}_low"], rows[f"{score}_high"], strict=True)
            shown["95% interval"] = [
                " to ".join(dict.fromkeys(_distinct(pair, 3))) for pair in ends
            ]
        shown["steps"] = rows.steps_to_target.astype("Int64")
        shown["gradients"] = rows.evaluations_to_target.astype("Int64")
        shown["seconds"] = [float(number(seconds, 2)) for seconds in rows.seconds]
        shown["diverged"] = [f"{share:.0%}" for share in rows.diverged]
        settings = rows[["optimizer", "setting"]].assign(
            tuning=[count(runs, "run") if runs else "as given" for runs in rows.tuning_runs],
            ended=[f"{row.status} at {row.steps:,}" for row in rows.itertuples()],
        )
        budget = (
            f"{job.settings.epochs:g} epochs" if job.settings.epochs else count(job.budget, "step")
        )
        facts = {"budget": f"{budget}, {job.dtype}; {count(job.size, 'final run')} each"}
        if self.measure == "steps" or self.target_loss is not None:
            target = "the goal" if self.target_loss is None else f"loss {number(self.target_loss)}"
            facts["target"] = f"{target}; steps and gradients are counted to there"
        tables = {"": shown, "Settings": settings, "Ahead during the race": self.leaders}
        return Summary(self.message, facts, tables, self._notes())

    def call(self) -> str:
        return self._recipe

    @functools.cached_property
    def _refusal(self) -> str | None:
        scores, is_first = self._scores, self._ranks == 1
        if scores.diverged.all():
            return "Every optimizer diverged"
        if np.all(scores.loss == scores.first_loss):
            return "The loss does not depend on the optimizer or its setting"
        helped = (scores.arrived | (scores.loss < scores.first_loss)) & ~scores.diverged
        if not helped[is_first].any():
            return "Every optimizer diverged, or ended no lower than it began"
        leading = [self._entrants[place].tuning for place in np.flatnonzero(is_first)]
        refusals = [tuning.refusal if tuning else None for tuning in leading]
        return refusals[0] if all(refusals) and not scores.arrived[is_first].any() else None

    def _ranked(self, scores: Scores) -> np.ndarray:
        job = self._job
        return evidence.ranks(
            scores, self._units, self.measure == "steps", job.dtype, job.settings.tol
        )

    def _first(self, ranks: np.ndarray) -> list[str]:
        return [label for label, rank in zip(self.sweeps, ranks, strict=True) if rank == 1]

    def _scores_at(self, share: float) -> Scores:
        """The scores as they stood at the recorded step nearest this share of the budget."""
        rows = []
        for runs in self.sweeps.values():
            records, final = runs.outcome.records, Scores.of(runs.outcome)
            assert records is not None  # The final runs are always recorded.
            slot = np.argmin(np.abs(records.steps - max(1, share * runs.job.budget)))
            goes_on = final.steps > records.steps[slot]
            losses = np.where(
                goes_on, records.loss[:, slot], np.where(final.diverged, np.inf, final.loss)
            )
            status = np.where(goes_on, Status.UNFINISHED, final.status)
            losses = np.where(np.isfinite(losses), losses, np.inf)
            arrived = final.arrived & ~goes_on
            rows.append(dataclasses.replace(final, score=losses, status=status, arrived=arrived))
        return Scores.stacked(rows)

    def _row(self, entrant: Entrant, rank: int) -> dict[str, Any]:
        row: dict[str, Any] = {"optimizer": entrant.label}
        if any(runs.settings.batch_size for runs in self.sweeps.values()):
            row["batch_size"] = entrant.final.settings.batch_size or self.problem.rows
        target = None if self.measure == "steps" else self.target_loss
        return row | {"rank": rank} | table.figures(entrant, self._units, target)

    def _notes(self) -> list[str]:
        notes = [] if self._finished else ["The race was interrupted before all had run."]
        if self.measure != "steps" and (self.table.status == Status.CONVERGED).sum() > 1:
            notes.append("Of those that end at the same minimum, fewer gradients in all win.")
        if self._units == 1:
            why = "With one seed" if self._is_random else "Nothing is random here, so"
            notes.append(f"{why} the result is for this start alone, and has no interval.")
        elif not self._is_random:
            notes.append("Nothing is random here: intervals and ties are over the starts given.")
        if self._units > 1 and self.table["rank"].duplicated().any():
            notes.append("Those that share a rank could not be told apart; more runs might do it.")
        refused = [(label, each.refusal) for label, each in self.tunings.items() if each.refusal]
        return notes + [f"Tuning {label}: {why}." for label, why in refused if not self._refusal]


def _distinct(values: Sequence[float], least: int) -> list[str]:
    """The values as text, with as many digits as it takes to tell them apart, up to a limit."""

    def written(digits: int) -> list[str]:
        return ["-" if np.isnan(value) else number(value, digits) for value in values]

    enough = len(set(written(MOST_DIGITS)))
    return next(t for t in map(written, range(least, MOST_DIGITS + 1)) if len(set(t)) >= enough)
