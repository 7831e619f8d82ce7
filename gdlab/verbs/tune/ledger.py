"""The settings tried so far on one set of trials, and what they say."""

import copy
import dataclasses
import functools

import numpy as np
import pandas as pd

from gdlab.execute import Job
from gdlab.problems.models import Model
from gdlab.verbs.scores import (
    Scores,
    is_random,
    mean,
    measure_of,
    rounding_floor,
    sampling_error,
    with_metrics,
)
from gdlab.verbs.tune.space import Space

# A setting is nearly as good as the best with this share of its fall in loss, on a log scale ...
NEAR_SHARE_OF_FALL = 0.95
# ... or, where the best arrives, with this many times its steps, or this many steps more.
NEAR_STEPS_FACTOR, NEAR_STEPS_MORE = 1.25, 10
WORST_FIRST = ("diverged", "cycling", "stalled", "unfinished", "stopped", "converged", "reached")
LUCK_OF_ONE_SEED = 0.01  # The share of a score, or of its fall, that one seed cannot vouch for.
CLEAR_OF_SLOWEST = 0.6  # Decades above the lowest of many equally good rates.
LEADERS_FOR_NOISE = 5
LEADERS_FOR_SCATTER, FEWEST_GAPS = 8, 3
NEIGHBOURHOOD = 0.2  # Decades.
# The top score of many flatters itself. These are no flukes, so they may trail by so many errors.
TRUST_IN_ARRIVAL, TRUST_IN_DEFAULTS = 3, 2


@dataclasses.dataclass(frozen=True)
class Ledger:
    space: Space
    job: Job  # Any of the rounds': they share the problem, budget and precision.
    points: np.ndarray
    scores: Scores
    rounds: np.ndarray
    metrics: dict[str, np.ndarray]
    chosen: int | None = None  # Set at the end: it is then the best, whatever the scores.

    def extended(self, other: Ledger) -> Ledger:
        points, rounds = np.vstack([self.points, other.points]), np.r_[self.rounds, other.rounds]
        scores = Scores.stacked([self.scores, other.scores])
        metrics = {k: np.r_[values, other.metrics[k]] for k, values in self.metrics.items()}
        return Ledger(self.space, self.job, points, scores, rounds, metrics)

    def corrected(self, index: int, alone: Scores) -> Ledger:
        """With this result for a setting's first trial, unless it differs only by rounding."""
        old, accuracy = self.scores, np.finfo(self.job.dtype).eps ** 0.5
        if old.arrived[index, 0]:
            repeats = alone.arrived.all() and alone.steps.max() <= 1.05 * old.steps[index, 0]
        else:
            repeats = np.allclose(alone.score, old.score[index, 0], rtol=accuracy, atol=0)
        if repeats:
            return self
        scores = copy.deepcopy(old)
        for name, values in vars(scores).items():
            values[index, 0] = getattr(alone, name).item()
        return dataclasses.replace(self, scores=scores)

    @property
    def measure(self) -> str:
        return measure_of(self.job.problem, self.job.settings)

    @functools.cached_property
    def pooled(self) -> Scores:
        """Where runs are random, a setting is worth what it and its neighbours scored.

        Near the edge of stability scores scatter widely, and the lowest of them is a fluke.
        """
        scores = self.scores
        if not is_random(self.job):
            return scores
        weights = np.maximum(0, 1 - self.space.distances(self.points) / NEIGHBOURHOOD)[..., None]
        own = np.where(scores.diverged, 0, scores.score)[:, None]
        # A neighbour that blew up counts as having got nowhere.
        worst = np.maximum(own, np.where(np.isfinite(scores.first_loss), scores.first_loss, 0))
        shift = (weights * (np.minimum(scores.score, worst) - own)).sum(axis=1) / weights.sum(1)
        return dataclasses.replace(scores, score=scores.score + np.where(scores.arrived, 0, shift))

    @functools.cached_property
    def level(self) -> np.ndarray:
        return mean(self.pooled.levelled(self.job.dtype, self.job.settings.tol))

    @functools.cached_property
    def steps(self) -> np.ndarray:
        return _steps_to_arrive(self.scores, self.job)

    @property
    def shown_scores(self) -> np.ndarray:
        """The measure for each setting: infinite if a run diverged or missed the goal."""
        if self.measure == "steps":
            return np.where(self.scores.arrived.all(axis=1), self.steps, np.inf)
        return mean(self.scores.score)

    @functools.cached_property
    def order(self) -> np.ndarray:
        return best_first(self.pooled, self.job)

    @functools.cached_property
    def error(self) -> float:
        """The lead in score that may be luck: of the seeds, or of the rows held out."""
        top, scores = self.order[0], self.scores
        score, first = self.level[[top]], mean(scores.first_loss[[top]])
        if self.measure == "steps" or not (np.isfinite(score) & np.isfinite(first)).all():
            return 0.0
        error, seeds = sampling_error(self.job, score, first)[0], len(self.job.seeds)
        if seeds == 1:
            luck = LUCK_OF_ONE_SEED * np.minimum(np.abs(score), np.abs(first - score))[0]
            return float(max(error, luck, self._scatter()) if is_random(self.job) else error)
        rivals = self.order[1:LEADERS_FOR_NOISE]
        gaps = scores.score[rivals[np.isfinite(self.level[rivals])]] - scores.score[top]
        by_seed = gaps.reshape(-1, gaps.shape[1] // seeds, seeds).mean(axis=1)
        luck = np.median(by_seed.std(axis=1, ddof=1)) / seeds**0.5 if len(gaps) else 0
        return float(max(error, luck))

    def _scatter(self) -> float:
        """Half the usual gap in score between a leader and a neighbour: luck, seen on one seed."""
        distances = self.space.distances(self.points)
        leads = self.order.argsort() < LEADERS_FOR_SCATTER
        are_neighbours = (distances > 0) & (distances < NEIGHBOURHOOD)
        are_sound = ~(self.blown[:, None] | self.blown)
        one, other = np.nonzero(np.triu(are_neighbours & are_sound & (leads[:, None] | leads)))
        scores = mean(self.scores.score)
        gaps = np.abs(scores[one] - scores[other])
        return float(np.median(gaps)) / 2 if len(gaps) >= FEWEST_GAPS else 0.0

    @functools.cached_property
    def close(self) -> np.ndarray:
        """The settings that the evidence cannot separate from the one with the top score."""
        return self._within(self.error)

    def _within(self, room: np.ndarray | float) -> np.ndarray:
        if not self.error:
            return self.tied
        return self.tied | (self.level <= self.level[self.order[0]] + room) & ~self.blown

    @functools.cached_property
    def best(self) -> int:
        """Of the close settings: one that arrives, nearest the defaults, far from the edges."""
        if self.chosen is not None:
            return self.chosen
        arrives, oddness = self.scores.arrived.all(axis=1), self.space.oddness(self.points)
        is_plain = (oddness == 0) & (oddness[self.order[0]] > 0)
        trust = np.select([arrives, is_plain], [TRUST_IN_ARRIVAL, TRUST_IN_DEFAULTS], 1)
        close = self.order[self._within(trust * self.error)[self.order]]
        if not np.isfinite(self.level[close[0]]):
            return int(close[0])
        for key in (~arrives, oddness, np.where(arrives, self.steps, 0)):
            close = close[np.take(key, close) == np.take(key, close).min()]
        floor = rounding_floor(mean(self.scores.first_loss)[close[0]], self.job.dtype)
        if not (self.space.rate and (self.error or 0 <= self.level[close[0]] < floor)):
            return int(close[0])
        close = close[self.level[close] <= self.level[close].min() + self.error]
        rates = self.points[close, 0]
        aim = rates.min() + min(np.ptp(rates) / 2, CLEAR_OF_SLOWEST) - 1e-6  # Of two, the lower.
        return int(close[np.abs(rates - aim).argmin()])

    @property
    def is_unbeatable(self) -> bool:
        """Whether a loss that cannot be negative is too near 0 for any gain to count."""
        return isinstance(self.job.problem, Model) and self.level[self.order[0]] < self.error

    @functools.cached_property
    def blown(self) -> np.ndarray:
        """The settings that diverged on any trial, or ended above where they began."""
        scores, eps = self.scores, np.finfo(self.job.dtype).eps
        first = mean(scores.first_loss)
        with np.errstate(invalid="ignore"):
            rose = mean(scores.loss) > first + 8 * eps * np.abs(first)
        return scores.diverged.any(axis=1) | rose & ~scores.arrived.all(axis=1)

    @property
    def tied(self) -> np.ndarray:
        """The settings that did exactly as the one with the top score did."""
        top = self.order[0]
        return (self.level == self.level[top]) & (self.steps == self.steps[top])

    @property
    def is_flat(self) -> bool:
        """Whether every setting that did not diverge gave the same result."""
        is_finite = ~self.scores.diverged.any(axis=1)
        return bool(self.tied[is_finite].all() and np.mean(is_finite) > 0.5)

    @functools.cached_property
    def near(self) -> np.ndarray:
        """The settings that are nearly as good as the best."""
        best, first = self.level[self.best], mean(self.scores.first_loss)[self.best]
        is_best = np.arange(len(self.points)) == self.best
        if not np.isfinite([best, first]).all():
            return is_best
        rest = 1 - NEAR_SHARE_OF_FALL
        floor = max(best, first * np.finfo(self.job.dtype).eps ** 2)
        limit = (
            floor * (first / floor) ** rest
            if 0 <= best < first
            else best + rest * abs(first - best)
        )
        most = max(
            NEAR_STEPS_FACTOR * self.steps[self.best], NEAR_STEPS_MORE + self.steps[self.best]
        )
        is_low = (self.level <= limit) | self.close
        if self.measure == "steps" and most <= self.job.budget:
            is_low = self.scores.arrived.all(axis=1)
        return is_low & (self.steps <= most) & ~self.blown | is_best

    @property
    def line(self) -> np.ndarray:
        """The settings that differ from the best in their rate alone, by rising rate."""
        same = np.flatnonzero((self.points[:, 1:] == self.points[self.best, 1:]).all(axis=1))
        ranked = same[np.argsort(self.ranking.argsort()[same])]
        return ranked[np.unique(self.points[ranked, 0], return_index=True)[1]]

    @property
    def ranking(self) -> np.ndarray:
        """The best, then the others in their order."""
        return np.r_[self.best, self.order[self.order != self.best]]

    @property
    def peak(self) -> int:
        """The place along `line` of its top score."""
        return int(self.order.argsort()[self.line].argmin())

    @property
    def is_rugged(self) -> bool:
        """Whether the better half of the rates holds more than one local best."""
        places = np.r_[np.inf, self.order.argsort()[self.line], np.inf]
        is_dip = (places[1:-1] < places[:-2]) & (places[1:-1] < places[2:])
        return int(np.sum(is_dip & (places[1:-1] < len(self.points) / 2))) > 1

    def edges(self) -> tuple[int, int, int, int | None]:
        """Places along `line`: the best, the ends of its near neighbours, and the first blown."""
        line = self.line
        best = int(np.flatnonzero(line == self.best)[0])
        far = np.flatnonzero(~self.near[line])
        low, high = far[far < best].max(initial=-1) + 1, far[far > best].min(initial=len(line)) - 1
        blown = np.flatnonzero(self.blown[line])
        return best, int(low), int(high), next((int(i) for i in blown if i > best), None)

    def table(self) -> pd.DataFrame:
        """A row a setting, best first."""
        scores = self.scores
        ranks = np.array([scores.status == name for name in WORST_FIRST]).argmax(axis=0)
        columns = {
            **self.space.settings(self.points),
            "score": self.shown_scores,
            "loss": mean(scores.loss),
            "steps": scores.steps.mean(axis=1) if scores.steps.shape[1] > 1 else scores.steps[:, 0],
            "status": np.array(WORST_FIRST)[ranks.min(axis=1)],
            "runs": np.full(len(self.points), scores.steps.shape[1]),
            "round": self.rounds,
        }
        columns = with_metrics(columns, self.metrics)
        return pd.DataFrame({name: values[self.ranking] for name, values in columns.items()})


def best_first(scores: Scores, job: Job) -> np.ndarray:
    """The settings' indices, by their scores alone. Of equals, the first tried leads."""
    level, steps = mean(scores.levelled(job.dtype, job.settings.tol)), _steps_to_arrive(scores, job)
    keys = (
        [(~scores.arrived).sum(axis=1), steps, level] if job.settings.has_goal else [level, steps]
    )
    # Once the loss is flat to rounding, the gradient still tells which run is nearer.
    nearness = mean(np.where(scores.diverged, -scores.steps, scores.grad_norm))
    return np.lexsort([nearness, *keys[::-1], scores.diverged.sum(axis=1)])


def _steps_to_arrive(scores: Scores, job: Job) -> np.ndarray:
    """The mean. A run that never arrives counts one more than the budget."""
    return np.where(scores.arrived, scores.steps, job.budget + 1).mean(axis=1)
