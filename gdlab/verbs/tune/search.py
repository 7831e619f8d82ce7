"""The search itself: a few rounds, each one a sweep of the same size."""

import contextlib
import dataclasses
from typing import Any

import numpy as np

from gdlab import curvature, execute
from gdlab.execute import Job, Outcome
from gdlab.optimizers import method_of
from gdlab.verbs.clock import Clock, OutOfTimeError
from gdlab.verbs.effort import Effort
from gdlab.verbs.run import Run
from gdlab.verbs.scores import Scores, metrics_of, rows_judged
from gdlab.verbs.tune import proposals, surrogate
from gdlab.verbs.tune.ledger import Ledger
from gdlab.verbs.tune.space import Space

FEWEST_SETTINGS_A_ROUND = 4
FIRST_SCAN, USUAL_RATE = np.array([-3.2, 2.8]), -1.3  # Decades, about this rate or a better guess.
MOST_WIDENINGS = 3
SHORT_RUNS, SHORT_SHARE, FEWEST_SHORT_STEPS = 8, 1 / 16, 5
MOST_ROUNDS_TO_BRACKET = 6
MOST_ROUNDS_IF_RUGGED = 3
CANDIDATES_A_RUN = 12
FRUITLESS_RUNS = 5  # For each hyperparameter, with no gain beyond luck.
MOST_CONFIRMATIONS = 5
RUNS_KEPT = 3
UNRECORDED = {"record_every": None, "record_path": False, "sharpness": False, "leaf_norms": False}
SHORT, SCOUTING, FULL = "short", "scouting", "full"


class Search:
    """Scan the rate, spread over the other ranges, vary the best settings, and refine the rate.

    A trial is one start with one seed. There is a ledger for each stage: short runs, which only
    show where to begin; full runs on the first seed; and full runs on every trial, which decide.
    """

    def __init__(self, job: Job, space: Space, rounds: int | None, clock: Clock) -> None:
        """`job` has the problem, the settings, the starts and a list of seeds."""
        self.job, self.space, self.clock, self.effort = job, space, clock, Effort.of(job)
        self.most_rounds = rounds or self.effort.rounds(len(space.ranges))
        seeds, width = len(job.seeds), self.effort.width
        self.settings_a_round = max(width // seeds, min(width, FEWEST_SETTINGS_A_ROUND))
        # A scouting round holds as many runs as any other, since each size would compile anew.
        self.width = width if self.effort.is_sparing else self.settings_a_round * seeds
        self.ledgers: dict[str, Ledger] = {}
        self.rows: str | None = None  # Those that judge, in words.
        self.progress: list[dict[str, Any]] = []
        self.runs, self.is_late = 0, False
        self._stage = SCOUTING if seeds > 1 and space.ranges else FULL
        self._rounds, self._rounds_given, self._is_follower = 0, rounds, False
        self._kept: dict[int, Outcome] = {}  # The leaders' runs on the first trial.
        self._alone: dict[int, Run] = {}
        self._random = np.random.default_rng(job.settings.seed)

    @property
    def ledger(self) -> Ledger:
        """That of the furthest stage."""
        return next(self.ledgers[s] for s in (FULL, SCOUTING, SHORT) if s in self.ledgers)

    @property
    def is_short(self) -> bool:
        """Whether the runs so far were all cut short."""
        return self.ledger.job.budget < self.job.budget

    @property
    def has_run_in_full(self) -> bool:
        return FULL in self.ledgers and not self.is_short

    @property
    def course(self) -> Any:
        return self.space.template.lr_scale

    def on(self, space: Space, rounds: int | None = None, clock: Clock | None = None) -> Search:
        """A search like this one, over another space."""
        return Search(self.job, space, rounds or self._rounds_given, clock or self.clock)

    def run(self, near: float | None = None) -> None:
        """`near` is a rate, in decades, that is known to be good: then there is no scan.

        Such a search follows another, so it need not answer if time runs out.
        """
        self._is_follower = near is not None
        try:
            if self.space.ranges:
                self._explore(near)
            else:
                self._try(self.space.defaults[None])
            if not (self.effort.is_sparing or self.job.is_noisy):
                self._confirm()
        except OutOfTimeError:
            self.is_late = True

    def best_run(self) -> Run:
        """On the first trial. One from a round serves, unless it lacks records that were asked."""
        best = self.ledger.best
        if best in self._alone or best not in self._kept or self.job.settings.asks_for_records:
            return self._run_alone(best, Clock())
        return Run(self._kept[best])

    def _explore(self, near: float | None) -> None:
        space, is_sparing = self.space, self.effort.is_sparing
        is_joint = len(space.ranges) > 1 or not space.rate
        kept_for_rate = (2 if len(self.job.seeds) == 1 else 3) if space.rate else 0
        if space.rate and near is None:
            near = self._scan()
        if near is not None:
            self._bracket(near)
            if is_joint and self._rounds_left() > kept_for_rate + 3:  # Be fair to the defaults.
                self._refine_rate(rounds=1)
        if (is_joint or near is None) and not (self.ledgers and self.ledger.is_unbeatable):
            self._spread(is_joint and self._rounds_left() > kept_for_rate + 3)
        if self._stage == SCOUTING:
            self._enter_finalists(kept_for_rate)
        while is_joint and self._rounds_left() > kept_for_rate and self._may_gain():
            ledger, many = self.ledger, CANDIDATES_A_RUN * self.settings_a_round
            nearby = proposals.varied(ledger, many, self._random)
            afar = proposals.spread(space, ledger.points[ledger.order[0]], many // 2, self._random)
            self._try(surrogate.promising(ledger, np.vstack([nearby, afar]), self.settings_a_round))
        for _ in range(0 if is_joint or is_sparing else MOST_ROUNDS_IF_RUGGED):
            if self._rounds_left() > kept_for_rate + 1 and self.ledger.is_rugged:
                self._try(proposals.between(self.ledger, self.settings_a_round))
        if space.rate:
            self._refine_rate(self._rounds_left())

    def _may_gain(self) -> bool:
        """Whether a search over several hyperparameters is still worth its runs."""
        ledger = self.ledger
        if ledger.tied.all() or ledger.is_unbeatable:
            return False
        since = np.sum(ledger.rounds > ledger.rounds[ledger.close].min())
        is_stale = ledger.error and since >= FRUITLESS_RUNS * len(self.space.ranges)
        return not (is_stale and self.effort.is_sparing)

    def _refine_rate(self, rounds: int) -> None:
        propose = proposals.beside if self.effort.is_sparing else proposals.refined
        for _ in range(rounds):
            closer = propose(self.ledger, self.settings_a_round)
            if closer is None or self._is_hopeless():
                break
            self._try(closer)

    def _scan(self) -> float | None:
        """Rates on a log scale, widened while the best is at a border.

        Costly runs are cut short for this, and it gives the rate at which to begin the full ones.
        That is the lowest that did well, since short runs flatter a high rate.
        """
        rate, is_short = self.space.ranges[0], self.effort.is_sparing
        stage, count = (SHORT, SHORT_RUNS) if is_short else (self._stage, self.width)
        ends = rate.coordinate(rate.limits) if rate.is_given else self._first_rate() + FIRST_SCAN
        rates = np.linspace(ends[0], ends[1], count)
        rates = self._with_given_rate(rates, np.inf, slice(1, -1))
        for widening in range(MOST_WIDENINGS + 1):
            self._try(proposals.along_rate(rates, self.space.defaults), stage)
            ledger, line = self.ledger, self.ledger.line
            low, high = ledger.points[line[[0, -1]], 0]
            beyond = np.linspace(0, 6 * 1.5**widening, count + 1)[1:]
            if rate.is_given or self._rounds_left() <= self.most_rounds / 2:
                break
            if ledger.blown.all() or (ledger.peak == 0 and not ledger.tied[line[1]]):
                rates = low - beyond
            elif ledger.tied[line[-1]]:
                rates = high + beyond
            else:
                break
        return float(ledger.points[line[ledger.edges()[1]], 0]) if is_short else None

    def _first_rate(self) -> float:
        """In decades. For plain descent it is 1 / the curvature, where that is cheap to know."""
        job = self.job
        if job.is_noisy or self.effort.is_sparing or not method_of(self.space.template):
            return USUAL_RATE
        top = abs(curvature.sharpness(job.objective, job.x0[None])[0])
        return float(-np.log10(top)) if 0 < top < np.inf else USUAL_RATE

    def _bracket(self, near: float) -> None:
        """Full runs outwards from this rate, until those at both ends are clearly worse."""
        space, count = self.space, self.width
        stride = proposals.STRIDE * min(1, 6 / count)
        rates = near + stride * (np.arange(count) - (count - 1) // 2)
        if SHORT in self.ledgers:  # In the whole budget, this rate gets as far as `near` did.
            rates[0 if count > 2 else 1] = near + np.log10(SHORT_SHARE)
        rates = self._with_given_rate(rates, proposals.STRIDE, slice(None))
        self._try(proposals.along_rate(rates, space.defaults))
        may_overrun = self._is_follower or self._rounds_given is None
        for _ in range(MOST_ROUNDS_TO_BRACKET):
            ledger = self.ledger
            is_at_end = ledger.peak in (0, len(ledger.line) - 1) and not ledger.close.all()
            has_room = self._rounds_left() > (0 if is_at_end else self.most_rounds / 2)
            further = proposals.beyond(ledger, count, self._ceiling())
            if further is None or not (has_room or (is_at_end and may_overrun)):
                break
            self._try(further)

    def _ceiling(self) -> float:
        """The lowest rate at which a short run was already hopeless."""
        short = self.ledgers.get(SHORT)
        blown = short.edges()[-1] if short and not short.blown.all() else None
        return np.inf if short is None or blown is None else short.points[short.line[blown], 0]

    def _with_given_rate(self, rates: np.ndarray, reach: float, free: slice) -> np.ndarray:
        """An instance's own rate takes the place of the nearest, if that is within reach."""
        if self.space.given_rate:
            given = self.space.ranges[0].coordinate(self.space.given_rate)
            if (distances := np.abs(rates[free] - given)).min() <= reach:
                rates[free][distances.argmin()] = given
        return rates

    def _spread(self, has_room: bool) -> None:
        space = self.space
        is_thin = self._stage == SCOUTING or self.width < 2 * len(space.ranges)
        for _ in range(1 + (has_room and is_thin)):
            best = self.ledger.points[self.ledger.order[0]] if self.ledgers else space.defaults
            points = proposals.spread(space, best, self.width, self._random)
            self._try(points if self.ledgers else np.vstack([best, points[1:]]))

    def _enter_finalists(self, kept_for_rate: int) -> None:
        """The leaders on the first seed run on all, and with them the best at the defaults."""
        scouts, self._stage = self.ledger, FULL
        plainest = scouts.order[self.space.oddness(scouts.points)[scouts.order].argmin()]
        entered = list(dict.fromkeys([plainest, *scouts.ranking]))[: self.settings_a_round]
        self._try(finalists := scouts.points[entered])
        while self.space.rate and self.ledger.blown.all() and self._rounds_left() > kept_for_rate:
            lower = self.ledger.points[:, 0].min() - np.geomspace(0.1, 2, len(finalists))
            self._try(proposals.along_rate(lower, finalists[0]))

    def _confirm(self) -> None:
        """Choose a setting that does as well alone as it did in its round.

        Runs side by side round differently, and at the edge of stability that can decide how one
        ends. A setting that does not repeat gets its lone result, and the next one is tried.
        """
        ledger = self.ledger
        with contextlib.suppress(OutOfTimeError):
            while ledger.best not in self._alone and len(self._alone) < MOST_CONFIRMATIONS:
                alone = self._run_alone(ledger.best, self.clock)
                ledger = ledger.corrected(ledger.best, Scores.of(alone.outcome))
        chosen = next((int(index) for index in ledger.ranking if index in self._alone), None)
        self.ledgers[FULL] = dataclasses.replace(ledger, chosen=chosen)

    def _run_alone(self, index: int, clock: Clock) -> Run:
        """A setting's run on the first trial, exactly as `minimize` would take it."""
        if index not in self._alone:
            ledger = self.ledger
            job = self._job(ledger.points[[index]], SCOUTING).single(0)
            records = {name: getattr(self.job.settings, name) for name in UNRECORDED}
            if self.is_short:
                job = job.with_settings(steps=ledger.job.budget)
            with execute.progress.part(1, 1):
                self._alone[index] = Run(clock.run(job.with_settings(**records), history=True))
            self.runs += 1
        return self._alone[index]

    def _try(self, points: np.ndarray, stage: str | None = None) -> None:
        stage, number = stage or self._stage, len(self.progress) + 1
        job, is_full = self._job(points, stage), stage != SHORT
        low, high = (min(n / self.most_rounds, 1) for n in (self._rounds, self._rounds + is_full))
        with execute.progress.part(low, high, f"round {number}"):
            if self.ledgers or self._is_follower:
                outcome = self.clock.run(job)
            else:
                outcome = self.clock.run_what_fits(
                    lambda steps: execute.run(job.cut_to(steps), history=False), job.budget
                )
        scores, earlier = Scores.of(outcome, len(points)), self.ledgers.get(stage)
        rounds = np.full(len(points), number)
        metrics = metrics_of(outcome, len(points)) if is_full else {}
        new = Ledger(self.space, outcome.job, self.space.snapped(points), scores, rounds, metrics)
        ledger = self.ledgers[stage] = earlier.extended(new) if earlier else new
        self._keep(outcome, len(earlier.points) if earlier else 0)
        self.rows = self.rows or rows_judged(outcome)
        self.runs, self._rounds = self.runs + job.size, self._rounds + is_full
        score = ledger.shown_scores[ledger.order[0]] if is_full else np.nan
        self.progress.append(
            {"round": number, "runs": job.size, "score": score, "seconds": self.clock.spent}
        )
        if outcome.job.budget < job.budget:
            raise OutOfTimeError

    def _keep(self, outcome: Outcome, first: int) -> None:
        """The runs of this round that now lead. Its first setting has this index in the ledger."""
        leaders, trials = self.ledger.ranking[:RUNS_KEPT].tolist(), self.ledger.scores.loss.shape[1]
        self._kept = {
            index: outcome.single((index - first) * trials) if index >= first else self._kept[index]
            for index in leaders
            if index >= first or index in self._kept
        }

    def _job(self, points: np.ndarray, stage: str) -> Job:
        job, settings = self.job, self.job.settings.replace(**UNRECORDED)
        if stage == SHORT:
            steps = max(int(SHORT_SHARE * job.budget), min(job.budget, FEWEST_SHORT_STEPS))
            settings = settings.replace(steps=steps)
        optimizer = self.space.template.replace(**self.space.settings(points))
        seeds = job.seeds if stage == FULL else job.seeds[:1]
        return Job(job.problem, optimizer, settings, job.starts, seeds, paired=True)

    def _rounds_left(self) -> int:
        return self.most_rounds - self._rounds

    def _is_hopeless(self) -> bool:
        """Whether every rate has been as good as any other, over a scan of them."""
        return len(self.ledger.line) > self.settings_a_round * 2 and bool(self.ledger.tied.all())
