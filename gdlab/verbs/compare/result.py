"""The standings after a race."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gdlab.execute import Status
from gdlab.optimizers import Newton
from gdlab.summary import Summary, count, number
from gdlab.verbs import naming
from gdlab.verbs.compare import curves, evidence, table
from gdlab.verbs.compare.race import Race
from gdlab.verbs.result import Result
from gdlab.verbs.run import ran_out
from gdlab.verbs.scores import (
    Scores,
    falls_for_ever,
    is_random,
    measure_of,
    metrics_of,
    name_of,
    rows_judged,
    sampling_error,
    with_metrics,
)
from gdlab.verbs.sweep import Sweep

MOST_DIGITS = 11
SHARES_OF_BUDGET = (0.01, 0.1, 1.0)
NO_MINIMUM = "The loss has no minimum here: it falls without bound"
# The columns that can decide a race: their headings, and what a winner by each has done.
FIGURES = {
    "loss": ("loss", "the lowest loss"),
    "validation_loss": ("validation loss", "the lowest validation loss"),
    "evaluations": ("gradients to converge", "the fewest gradients to converge"),
    "evaluations_to_target": ("gradients to the goal", "the fewest gradients to the goal"),
    "reached": ("reached", "the most runs at the goal"),
    "diverged": ("diverged", "the fewest runs that diverged"),
}


class Comparison(Result):
    """`table` has a row an optimizer and batch size, in the order given, with its `rank`."""

    fields = ("winners", "message", "measure", "decided_by", "target_loss", "table", "leaders")

    def __init__(self, race: Race, recipe: str, finished: bool = True) -> None:
        self._entrants, self._recipe, self._finished = race.entrants, recipe, finished
        self.sweeps: dict[str, Sweep] = {each.label: each.final for each in race.entrants}
        self.tunings = dict(race.tunings)
        self._job = job = race.entrants[0].final.job
        self.problem, self.measure = job.problem, measure_of(job.problem, job.settings)
        self._scores = Scores.stacked([Scores.of(runs.outcome) for runs in self.sweeps.values()])
        self._is_random = any(is_random(runs.job) for runs in self.sweeps.values())
        self._is_late = (
            len(job.seeds) < len(race.seeds) or job.budget < race.budgets[race.entrants[0].label]
        )
        seeds = len(job.seeds) if self._is_random else 1
        self._units = seeds if seeds > 1 else job.size
        scores = self._scores
        self._error = sampling_error(job, scores.score, scores.first_loss)
        self._ranks = self._ranked(scores, self._error)
        self._refusal = self._why_no_winner()
        if self._refusal == NO_MINIMUM:
            self._ranks[:] = 1
        self._target = job.target
        if self.measure != "steps" and self._refusal != NO_MINIMUM:
            self._target = table.common_target(scores)
        self.target_loss = self._target and self.problem.sign * self._target
        may_rerun = finished and race.clock.left > race.clock.spent
        rows = pd.DataFrame(self._row(place, may_rerun) for place in range(len(self._ranks)))
        self.table = naming.own_values(self.problem, rows)
        self.decided_by = None if self._refusal else self._deciding_figure()

    @property
    def winners(self) -> list[str]:
        """The labels of rank 1; none if no optimizer is worth recommending."""
        return [] if self._refusal else self._first(self._ranks)

    @property
    def message(self) -> str:
        return naming.worded(self.problem, self._verdict(), *self.sweeps)

    def _verdict(self) -> str:
        if self._refusal:
            return f"{self._refusal}, so there is no optimizer to recommend."
        *others, last = map(self._name, self.winners)
        who = f"{', '.join(others)} and {last} tie" if others else f"{last} wins"
        who = who.replace("gradient", "Gradient", who.startswith("gradient "))
        heading, feat = FIGURES[str(self.decided_by)]
        if len(self.winners) == len(self.table):
            why = f": these runs cannot tell them apart by {heading}" if others else ""
            return f"{who} on {name_of(self.problem)}{why}."
        rows = self._standings()
        tied = len(self.winners)
        *ends, theirs = self._deciding_text(rows.index[[0, tied - 1, tied]], 3)
        ours = " to ".join(dict.fromkeys(ends))
        rival = self._name(rows.optimizer.iloc[tied])
        against = f", against {theirs} for {rival}" if theirs != "-" else ""
        return f"{who} on {name_of(self.problem)}, with {feat}: {ours}{against}."

    @functools.cached_property
    def leaders(self) -> pd.DataFrame:
        """Who is ahead after 1%, 10% and all of the budget."""
        leaders = [
            [] if self._refusal == NO_MINIMUM else self._first(self._ranked(self._scores_at(share)))
            for share in SHARES_OF_BUDGET[:-1]
        ]
        names = [" = ".join(labels) or None for labels in [*leaders, self.winners]]
        return pd.DataFrame({"budget": [f"{s:.0%}" for s in SHARES_OF_BUDGET], "leader": names})

    @functools.cached_property
    def curves(self) -> pd.DataFrame:
        """The loss of every final run, step by step."""
        histories = (
            curves.table(runs.outcome, last).assign(optimizer=label)
            for (label, runs), last in zip(self.sweeps.items(), self._scores.loss, strict=True)
        )
        rows = pd.concat(histories, ignore_index=True)[["optimizer", "run", "step", "loss"]]
        return naming.own_values(self.problem, rows)

    def summary(self) -> Summary:
        job, rows, score = self._job, self._standings(), self._score_name
        rows["optimizer"] = rows.optimizer.map(self._name)
        shown = rows[["rank", "optimizer"]].copy()
        if self.decided_by:
            shown[FIGURES[self.decided_by][0]] = self._deciding_text(rows.index, 6)
        shown[FIGURES[score][0]] = _shown(score, rows[score], 6)
        if self._units > 1:
            ends = zip(rows[f"{score}_low"], rows[f"{score}_high"], strict=True)
            shown["95% interval"] = [
                " to ".join(dict.fromkeys(_distinct(pair, 3))) for pair in ends
            ]
        for name in list(self.table)[list(self.table).index("tuning_runs") + 1 :]:
            shown[name.replace("_", " ")] = [float(number(value, 4)) for value in rows[name]]
        if self.measure == "steps" or self.target_loss is not None:
            shown["steps to target"] = rows.steps_to_target.astype("Int64")
            takes_more = (rows.evaluations_to_target > rows.steps_to_target).any()
            if takes_more and self.decided_by != "evaluations_to_target":
                shown["gradients to target"] = rows.evaluations_to_target.astype("Int64")
        shown["seconds"] = [float(number(seconds, 2)) for seconds in rows.seconds]
        if rows.diverged.any():
            shown["diverged"] = _shown("diverged", rows.diverged, 0)
        is_loose = self._mostly_ran_out[rows.index] & (rows.status == Status.CONVERGED)
        endings = zip(rows.status.mask(is_loose, "converged loosely"), rows.steps, strict=True)
        settings = rows[["optimizer", "setting"]].assign(
            tuning=[count(runs, "run") if runs else "as given" for runs in rows.tuning_runs],
            ended=[f"{status} at step {steps:,}" for status, steps in endings],
        )
        tunings = [self._entrants[place].tuning for place in rows.index]
        courses = [getattr(tuning, "schedules", None) for tuning in tunings]
        if any(tried is not None for tried in courses):
            settings["schedule"] = ["-" if each is None else each.schedule[0] for each in courses]
        budget = (
            f"{job.settings.epochs:g} epochs" if job.settings.epochs else count(job.budget, "step")
        )
        facts = {"budget": f"{budget}, {job.dtype}; {count(job.size, 'final run')} each"}
        if judged := rows_judged(self._entrants[0].final.outcome):
            facts["rows"] = judged
        if "steps to target" in shown:
            target = "the goal" if self.target_loss is None else f"loss {number(self.target_loss)}"
            facts["target"] = target
        ahead = self.leaders.leader.map(
            lambda labels: " = ".join(map(self._name, labels.split(" = "))), na_action="ignore"
        )
        leaders = self.leaders.assign(leader=ahead)
        tables = {"": shown, "Settings": settings, "Ahead during the race": leaders}
        if self._refusal == NO_MINIMUM:
            tables = {"": shown.drop(columns="rank"), "Settings": settings}
        return naming.told(Summary(self.message, facts, tables, self._notes()), job)

    def call(self) -> str:
        return self._recipe

    def _name(self, label: str) -> str:
        return naming.label(label, self.sweeps[label].job) if label in self.sweeps else label

    def _sense(self, figure: str | None) -> int:
        """It is -1 where more is better."""
        return -1 if figure == "reached" else self.problem.sign if figure in naming.LOSSES else 1

    @property
    def _score_name(self) -> str:
        return "validation_loss" if self.problem.validation else "loss"

    @functools.cached_property
    def _is_level(self) -> np.ndarray:
        """Those that ended as low as the lowest, on most trials."""
        levels = self._scores.levelled(self._job.dtype, self._job.settings.tol, self._error)
        return (levels == levels.min(axis=0)).mean(axis=1) >= 0.5

    def _deciding_figure(self) -> str:
        """The first column in which the winners are ahead of all others."""
        is_first, score = self._ranks == 1, self._score_name
        figures = [score, "diverged"]
        if self.measure == "steps":
            figures = ["evaluations_to_target", "reached", score, "diverged"]
        elif self._is_level.sum() > 1 and (self._is_level & self._scores.arrived.all(axis=1)).any():
            figures.insert(0, "evaluations")
        for name in figures:
            values = self._values(name) * self._sense(name)
            best, rest = values[is_first].min(), values[~is_first].min()
            if np.isfinite(best) and not rest <= best:
                return name
        return figures[0]

    def _values(self, name: str) -> pd.Series:
        """Gradients to converge count only for those that came to the lowest minimum."""
        has_converged = self._is_level & (self.table.status == Status.CONVERGED)
        return self.table[name].where(has_converged | (name != "evaluations"))

    def _deciding_values(self) -> pd.Series:
        return self._values(self.decided_by or self._score_name)

    def _standings(self) -> pd.DataFrame:
        figure = self._deciding_values() * self._sense(self.decided_by or self._score_name)
        score = self.problem.sign * self.table[self._score_name]
        return self.table.assign(by=figure, then=score).sort_values(["rank", "by", "then"])

    def _why_no_winner(self) -> str | None:
        scores, is_first = self._scores, self._ranks == 1
        if not scores.arrived[is_first].any() and self.measure != "steps":
            lowest = np.where(np.isnan(scores.loss), np.inf, scores.loss).min(axis=1).argmin()
            if falls_for_ever(self._entrants[lowest].final.outcome):
                return NO_MINIMUM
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

    def _ranked(self, scores: Scores, error: np.ndarray | float = 0.0) -> np.ndarray:
        job, has_goal = self._job, self.measure == "steps"
        ran_out = self._ran_out & scores.arrived
        tol = job.settings.tol
        return evidence.ranks(scores, self._units, has_goal, job.dtype, tol, error, ran_out)

    @functools.cached_property
    def _ran_out(self) -> np.ndarray:
        return np.array([ran_out(runs.outcome) for runs in self.sweeps.values()])

    @property
    def _mostly_ran_out(self) -> np.ndarray:
        return self._ran_out.mean(axis=1) >= 0.5

    def _deciding_text(self, places: pd.Index, digits: int) -> list[str]:
        """A run that the budget cut short would have needed more gradients than it had."""
        texts = _shown(str(self.decided_by), self._deciding_values().loc[places], digits)
        is_short = self._mostly_ran_out & (self.decided_by == "evaluations")
        pairs = zip(texts, is_short[places], strict=True)
        return [f"over {text}" if short and text != "-" else text for text, short in pairs]

    def _first(self, ranks: np.ndarray) -> list[str]:
        return [label for label, rank in zip(self.sweeps, ranks, strict=True) if rank == 1]

    def _scores_at(self, share: float) -> Scores:
        """The scores as they stood at the recorded step nearest this share of the budget."""
        rows = []
        for place, runs in enumerate(self.sweeps.values()):
            (steps, recorded), final = curves.recorded(runs.outcome), self._scores.row(place)
            slot = np.argmin(np.abs(steps - max(1, share * runs.job.budget)))
            goes_on = final.steps > steps[slot]
            losses = np.where(
                goes_on, recorded[:, slot], np.where(final.diverged, np.inf, final.loss)
            )
            status = np.where(goes_on, Status.UNFINISHED, final.status)
            losses = np.where(np.isfinite(losses), losses, np.inf)
            arrived = final.arrived & ~goes_on
            rows.append(dataclasses.replace(final, score=losses, status=status, arrived=arrived))
        return Scores.stacked(rows)

    def _row(self, place: int, may_rerun: bool) -> dict[str, Any]:
        entrant, scores = self._entrants[place], self._scores.row(place)
        row: dict[str, Any] = {"optimizer": entrant.label}
        if any(runs.settings.batch_size for runs in self.sweeps.values()):
            row["batch_size"] = entrant.final.settings.batch_size or self.problem.rows
        target = None if self.measure == "steps" else self._target
        figures = table.figures(entrant, scores, self._units, target, may_rerun)
        metrics = {name: mean[0] for name, mean in metrics_of(entrant.final.outcome).items()}
        return with_metrics(row | {"rank": self._ranks[place]} | figures, metrics)

    def _notes(self) -> list[str]:
        notes = [] if self._finished else ["The race was interrupted before all had run."]
        if self._is_late:
            notes.append("There was time only for the budget above, which is less than was asked.")
        if hurried := [self._name(label) for label, each in self.tunings.items() if each.is_late]:
            notes.append(f"Time ran out in tuning {', '.join(hurried)}, so the order may change.")
        if self._refusal == NO_MINIMUM:
            return [
                *notes,
                "To race to a point or out of a region, give a goal: target_loss or until.",
            ]
        if curves.are_of_batches(self._entrants[0].final.outcome):
            notes.append(
                "Curves, and steps to the target, go by a running mean of batches' losses."
            )
        if any(isinstance(runs.optimizer, Newton) for runs in self.sweeps.values()):
            notes.append("A Hessian counts as one gradient for each parameter.")
        if self._units == 1:
            why = "With one seed" if self._is_random else "Nothing is random here, so"
            notes.append(f"{why} the result is for this start alone, and has no interval.")
        elif not self._is_random:
            notes.append("Nothing is random here: intervals and ties are over the starts given.")
        if self._units > 1 and self.table["rank"].duplicated().any():
            notes.append("Those that share a rank could not be told apart; more runs might do it.")
        refused = [(label, each.refusal) for label, each in self.tunings.items() if each.refusal]
        return notes + [f"Tuning {label}: {why}." for label, why in refused if not self._refusal]


def _shown(figure: str, values: pd.Series, digits: int) -> list[str]:
    if figure in ("reached", "diverged"):
        return [f"{share:.0%}" for share in values]
    if figure.startswith("evaluations"):
        return ["-" if np.isnan(value) else f"{value:,.0f}" for value in values]
    return _distinct(values.tolist(), digits)


def _distinct(values: Sequence[float], least: int) -> list[str]:
    """The values as text, with as many digits as it takes to tell them apart, up to a limit."""

    def written(digits: int) -> list[str]:
        return ["-" if np.isnan(value) else number(value, digits) for value in values]

    enough = len(set(written(MOST_DIGITS)))
    return next(t for t in map(written, range(least, MOST_DIGITS + 1)) if len(set(t)) >= enough)
