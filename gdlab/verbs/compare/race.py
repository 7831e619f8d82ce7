"""The race itself: tune those that need it, and take the final runs."""

import dataclasses
import functools
import itertools
import math
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from gdlab import execute
from gdlab.execute import Job, Outcome, Status
from gdlab.execute.traced_job import TracedJob
from gdlab.execute.validator import Validator, steps_between_looks
from gdlab.optimizers import as_optimizer
from gdlab.verbs.clock import Clock, OutOfTimeError
from gdlab.verbs.compare.entrants import Entrant
from gdlab.verbs.effort import Effort
from gdlab.verbs.scores import seed_list
from gdlab.verbs.sweep import Sweep
from gdlab.verbs.tune import Tuning, tune
from gdlab.verbs.tune.space import is_ready

CURVE_POINTS = {False: 1000, True: 100}  # By whether steps are noisy.
CHEAP_CURVE = 10**7  # Work that a run may always spend on scoring the points of its curve.
TUNING_SHARE = 0.6  # Of an entrant's time, and of its part of the progress bar.
PILOT_SHARE = 0.5  # Of the time that tuning leaves.


class Race:
    """`entrants` and `tunings` grow as it goes, so that an interrupt keeps them."""

    def __init__(
        self, rivals: dict[str, Any], jobs: list[Job], clock: Clock, tuning: dict[str, Any]
    ) -> None:
        """There is a job for each batch size. `tuning` holds keywords for `tune`."""
        self.clock, self._tuning = clock, tuning
        self.entrants: list[Entrant] = []
        self.tunings: dict[str, Tuning] = {}
        self.budgets: dict[str, int] = {}
        self.seeds = max((seed_list(job, Effort.of(job).racing_seeds) for job in jobs), key=len)
        self._lineup = {}
        for (name, optimizer), job in itertools.product(rivals.items(), jobs):
            label = f"{name}, batch {job.settings.batch_size or 'all'}" if len(jobs) > 1 else name
            self._lineup[label], self.budgets[label] = (optimizer, job), job.budget

    def run(self) -> None:
        if self.clock.seconds < math.inf:
            return self._run_in_time()
        labels = list(self._lineup)
        for _, group in itertools.groupby(labels, self._company):
            first, *others = group
            with self._part(labels.index(first), ", ".join([first, *others]), 1 + len(others)):
                jobs = {label: self._tuned_job(label, None) for label in [first, *others]}
                self._run_finals({label: self._recorded(job) for label, job in jobs.items()})

    def _company(self, label: str) -> object:
        """Costly runs that need no tuning go together, so that few seeds leave no core idle."""
        optimizer, job = self._lineup[label]
        return id(job) if is_ready(optimizer) and Effort.of(job).is_sparing else label

    def _run_finals(self, jobs: dict[str, Job]) -> None:
        label, job = next(iter(jobs.items()))
        outcomes, is_interrupted = [], False
        try:
            with execute.progress.part(TUNING_SHARE * (label in self.tunings), 1, "final runs"):
                outcomes = execute.run_together(list(jobs.values()), history=_logs(job))
        except KeyboardInterrupt as interrupt:
            outcomes, is_interrupted = getattr(interrupt, "outcomes", []), True
            raise
        finally:
            for label, outcome in zip(jobs, outcomes, strict=False):
                is_cut = (outcome.status == Status.UNFINISHED) & (outcome.steps < job.budget)
                is_unscored = np.isnan(outcome.sample_loss) & (outcome.status != Status.DIVERGED)
                if not (is_interrupted and (is_cut | is_unscored).any()):
                    self.entrants.append(self._entrant(label, outcome))

    def _run_in_time(self) -> None:
        """All are tuned, then all run one seed, then all run as many as that shows will fit."""
        clock, jobs, count = self.clock, {}, len(self._lineup)
        waiting = sum(not is_ready(optimizer) for optimizer, _ in self._lineup.values())
        tuning_clock = clock.share(TUNING_SHARE)
        for place, label in enumerate(self._lineup):
            seconds = tuning_clock.share(1 / max(waiting - len(self.tunings), 1)).seconds
            with execute.progress.part(0, TUNING_SHARE), self._part(place, label):
                jobs[label] = self._tuned_job(label, seconds)
        pilots, pilot_clock = {}, clock.share(PILOT_SHARE if len(self.seeds) > 1 else 1)
        with execute.progress.part(TUNING_SHARE, TUNING_SHARE, "first runs"):
            for place, (label, job) in enumerate(jobs.items()):
                own = pilot_clock.share(1 / (count - place))
                pilots[label] = own.run_what_fits(functools.partial(self._pilot, job), job.budget)
            share = min(pilots[k].job.budget / max(job.budget, 1) for k, job in jobs.items())
            for label, pilot in pilots.items():  # A race is fair only at one length.
                if (steps := math.ceil(round(share * jobs[label].budget, 6))) < pilot.job.budget:
                    pilot = self._pilot(jobs[label], steps)
                self.entrants.append(self._entrant(label, pilot))
        each = sum(pilot.seconds for pilot in pilots.values())
        seeds = self.seeds[: max(0, int(clock.left / max(1.5 * each, 1e-9)))]
        if len(seeds) < 2 or share < 1:
            return
        try:
            entrants = []
            for place, (label, job) in enumerate(jobs.items()):
                with execute.progress.part(TUNING_SHARE, 1), self._part(place, label):
                    final = self._recorded(dataclasses.replace(job, seeds=seeds))
                    outcome = clock.run(final, _logs(final))
                entrants.append(self._entrant(label, outcome))
            self.entrants = entrants
        except OutOfTimeError:
            pass

    def _pilot(self, job: Job, steps: int) -> Outcome:
        job = self._recorded(dataclasses.replace(job, seeds=self.seeds[:1]).cut_to(steps))
        return execute.run(job, history=_logs(job))

    def _tuned_job(self, label: str, seconds: float | None) -> Job:
        optimizer, job = self._lineup[label]
        if not is_ready(optimizer):
            unseen = (seed for seed in itertools.count() if seed not in self.seeds)
            seeds = list(itertools.islice(unseen, Effort.of(job).tuning_seeds))
            keywords = self._tuning | job.settings.given() | {"holdout": 0, "seconds": seconds}
            try:
                with execute.progress.part(0, TUNING_SHARE, "tuning"):
                    tuning = tune(job.problem, optimizer, job.starts, seeds, **keywords)
            except KeyboardInterrupt as interrupt:
                if isinstance(so_far := getattr(interrupt, "result", None), Tuning):
                    self.tunings[label] = so_far
                raise
            self.tunings[label], optimizer = tuning, tuning.least_bad.optimizer
        return Job(job.problem, as_optimizer(optimizer), job.settings, job.starts, self.seeds)

    def _recorded(self, job: Job) -> Job:
        """With the records that its curve needs."""
        settings = job.settings.replace(record_every=_record_every(job, len(self.seeds)))
        if settings.patience:  # The points of a curve must not set the pace of validation.
            settings = settings.replace(validate_every=steps_between_looks(job))
        elif Validator.is_needed(job, has_records=True) and not settings.validate_every:
            settings = settings.replace(validate_every=max(job.budget, 1))
        return dataclasses.replace(job, settings=settings)

    def _entrant(self, label: str, outcome: Outcome) -> Entrant:
        if outcome.records and not outcome.job.settings.asks_for_records:
            outcome.records.arrays.pop("path", None)  # A figure that needs one takes its run again.
        return Entrant(label, Sweep(outcome), self.tunings.get(label))

    def _part(self, place: int, label: str, places: int = 1) -> AbstractContextManager[None]:
        count = len(self._lineup)
        return execute.progress.part(place / count, (place + places) / count, label)


def _record_every(job: Job, seeds: int) -> int | None:
    """None where scoring a curve would cost more than the run: then its batches' losses serve."""
    if job.settings.record_every:
        return job.settings.record_every
    every = max(1, job.budget // CURVE_POINTS[job.is_noisy])
    if not job.is_noisy:  # Tuning has compiled the code of a lone run with its history.
        return None if seeds == 1 and job.starts is None else every
    if job.problem.stream is not None:
        return None
    scoring = job.budget // every * job.score.work
    running = job.budget * TracedJob(job.single(0)).step_work
    return every if scoring <= max(CHEAP_CURVE, running / 4) else None


def _logs(job: Job) -> bool:
    """Whether the job needs the history that a lone run keeps."""
    return not job.settings.record_every
