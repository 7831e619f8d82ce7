"""The search itself: a few rounds, each one a sweep of the same size."""

import dataclasses
import time
from typing import Any

import numpy as np

from gdlab import curvature, execute
from gdlab.problems import Problem
from gdlab.verbs.run import Run
from gdlab.verbs.scores import Scores
from gdlab.verbs.tune import proposals
from gdlab.verbs.tune.ledger import Ledger
from gdlab.verbs.tune.space import Space

RUNS_A_ROUND = 16
FEWEST_SETTINGS_A_ROUND = 4
FIRST_SCAN = (-3.2, 2.8)  # Decades about the rate that the curvature suggests.
MOST_WIDENINGS = 3
MOST_ROUNDS_IF_RUGGED = 3
MOST_CONFIRMATIONS = 5
UNRECORDED = {"record_every": None, "record_path": False, "sharpness": False, "leaf_norms": False}


class Search:
    """Scan the rate, spread over the other ranges, vary the best settings, and refine the rate.

    A trial is one start with one seed. With several seeds, the first rounds scout on the first
    alone, and only settings that have run on every trial can win.
    """

    def __init__(
        self,
        problem: Problem,
        space: Space,
        starts: np.ndarray | None,
        seeds: list[int],
        settings: execute.Settings,
        rounds: int,
    ) -> None:
        self.problem, self.space, self.starts, self.seeds = problem, space, starts, seeds
        self.settings, self.most_rounds = settings.replace(**UNRECORDED), rounds
        self.trials = len(seeds) * (1 if starts is None else len(starts))
        self.settings_a_round = max(RUNS_A_ROUND // len(seeds), FEWEST_SETTINGS_A_ROUND)
        # A scouting round holds as many runs as any other, since each size would compile anew.
        self.width = self.settings_a_round * len(seeds)
        self.ledgers: dict[bool, Ledger] = {}  # By whether they scout.
        self.scouting = len(seeds) > 1 and bool(space.ranges)
        self.progress: list[dict[str, Any]] = []
        self.runs = 0
        self._recording, self._alone = settings, dict[int, Run]()
        self._random = np.random.default_rng(settings.seed)
        self._began = time.perf_counter()

    @property
    def ledger(self) -> Ledger:
        return self.ledgers[min(self.ledgers)]

    def run(self) -> None:
        if self.space.ranges:
            self._explore()
        else:
            self._try(self.space.defaults[None])
        self._confirm()

    def alone(self, index: int) -> Run:
        """A setting's run on the first trial, exactly as `minimize` would take it."""
        if index not in self._alone:
            job = self._job(self.ledger.points[[index]], True, self._recording).single(0)
            with execute.progress.part(1, 1):
                self._alone[index] = Run(execute.run(job))
            self.runs += 1
        return self._alone[index]

    def _explore(self) -> None:
        space, random = self.space, self._random
        is_joint = len(space.ranges) > 1 or not space.rate
        kept_for_rate = (2 if len(self.seeds) == 1 else 3) if space.rate else 0
        best = self._scan() if space.rate else space.defaults
        points = proposals.spread(space, best, self.width, random)
        self._try(points if space.rate else np.vstack([best, points[1:]]))
        if self.scouting:
            if is_joint and self._rounds_left() > kept_for_rate + 2:
                self._try(proposals.spread(space, self._leaders(1)[0], self.width, random))
            finalists, self.scouting = self._leaders(self.settings_a_round), False
            self._try(finalists)
            while space.rate and self.ledger.blown.all() and self._rounds_left() > kept_for_rate:
                lower = self.ledger.points[:, 0].min() - np.geomspace(0.1, 2, len(finalists))
                self._try(proposals.along_rate(lower, finalists[0]))
        while is_joint and self._rounds_left() > kept_for_rate and not self.ledger.tied.all():
            self._try(proposals.varied(self.ledger, self.settings_a_round, random))
        for _ in range(0 if is_joint else MOST_ROUNDS_IF_RUGGED):
            if self._rounds_left() > kept_for_rate + 1 and self.ledger.is_rugged:
                self._try(proposals.between(self.ledger, self.settings_a_round))
        while space.rate and self._rounds_left() > 0 and not self._is_hopeless():
            closer = proposals.refined(self.ledger, self.settings_a_round)
            if closer is None:
                break
            self._try(closer)

    def _confirm(self) -> None:
        """Choose a setting that does as well alone as it did in its round.

        Runs side by side round differently, and at the edge of stability that can decide how one
        ends. A setting that does not repeat gets its lone result, and the next one is tried.
        """
        ledger = self.ledger
        while ledger.best not in self._alone and len(self._alone) < MOST_CONFIRMATIONS:
            ledger = ledger.corrected(ledger.best, Scores.of(self.alone(ledger.best).outcome))
        chosen = next(int(index) for index in ledger.order if index in self._alone)
        self.ledgers[False] = dataclasses.replace(ledger, chosen=chosen)

    def _scan(self) -> np.ndarray:
        """Rates on a log scale, widened while the best is at a border. Returns the best point."""
        rate = self.space.ranges[0]
        lowest, highest = rate.coordinate(rate.limits)
        low, high = (
            (lowest, highest) if rate.is_given else self._first_rate() + np.array(FIRST_SCAN)
        )
        rates = np.linspace(low, high, self.width)
        if self.space.given_rate:
            given = rate.coordinate(self.space.given_rate)
            rates[np.clip(np.argmin(np.abs(rates - given)), 1, self.width - 2)] = given
        for widening in range(MOST_WIDENINGS + 1):
            self._try(proposals.along_rate(rates, self.space.defaults))
            ledger, line = self.ledger, self.ledger.line
            low, high = ledger.points[line[[0, -1]], 0]
            beyond = np.linspace(0, 6 * 1.5**widening, self.width + 1)[1:]
            if rate.is_given or self._rounds_left() <= self.most_rounds / 2:
                break
            if ledger.blown.all() or (ledger.best == line[0] and not ledger.tied[line[1]]):
                rates = low - beyond
            elif ledger.tied[line[-1]]:
                rates = high + beyond
            else:
                break
        return self._leaders(1)[0]

    def _first_rate(self) -> float:
        """The rate, in decades, whose first step is as long as plain descent's at 1 / curvature.

        That is 1 / curvature for descent itself. Rules such as Adam's rescale the gradient, so
        the length is measured, by one step at each of many rates.
        """
        plain = {"steps": 1, "epochs": None, "target_loss": None, "until": None}
        points = proposals.along_rate(np.linspace(-30, 15, self.width), self.space.defaults)
        settings = self.settings.replace(**plain, early_stop=False, executor=None)
        with execute.progress.part(0, 0):
            probe = execute.run(self._job(points, True, settings), history=False)
        job = probe.job
        top = abs(curvature.sharpness(job.objective, job.x0[None])[0])
        top = top if 0 < top < np.inf else 1.0
        with np.errstate(all="ignore"):
            ends = probe.x.reshape(len(points), -1, len(job.x0))[:, 0]  # From the first start.
            lengths = np.linalg.norm((ends - job.x0).astype(float), axis=1)
            shortfalls = np.log10(float(probe.grad_norm[0]) / top / lengths)
        if not np.isfinite(shortfalls).any():  # No step at all, as when a warm-up begins at 0.
            return float(np.log10(self.space.given_rate or 1 / top))
        nearest = np.argmin(np.where(np.isfinite(shortfalls), np.abs(shortfalls), np.inf))
        return float(points[nearest, 0] + shortfalls[nearest])

    def _try(self, points: np.ndarray) -> None:
        number = len(self.progress) + 1
        shares = (number - 1) / self.most_rounds, number / self.most_rounds
        job = self._job(points, self.scouting, self.settings)
        with execute.progress.part(min(shares[0], 1), min(shares[1], 1), f"round {number}"):
            scores = Scores.of(execute.run(job, history=False), len(points))
        new = Ledger(
            self.space, job, self.space.snapped(points), scores, np.full(len(points), number)
        )
        earlier = self.ledgers.get(self.scouting)
        ledger = self.ledgers[self.scouting] = earlier.extended(new) if earlier else new
        self.runs += job.size
        seconds = time.perf_counter() - self._began
        score = ledger.shown_scores[ledger.best]
        self.progress.append(
            {"round": number, "runs": job.size, "score": score, "seconds": seconds}
        )

    def _job(self, points: np.ndarray, first_seed: bool, settings: execute.Settings) -> execute.Job:
        return execute.Job(
            self.problem,
            self.space.template.replace(**self.space.settings(points)),
            settings,
            self.starts,
            self.seeds[:1] if first_seed else self.seeds,
            paired=True,
        )

    def _leaders(self, count: int) -> np.ndarray:
        return self.ledger.points[self.ledger.order[:count]]

    def _rounds_left(self) -> int:
        return self.most_rounds - len(self.progress)

    def _is_hopeless(self) -> bool:
        """Whether every rate has been as good as any other, over a scan of them."""
        return len(self.ledger.line) > self.settings_a_round * 2 and bool(self.ledger.tied.all())
