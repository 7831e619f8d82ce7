"""The evidence about one run, each piece gathered when it is first asked for."""

import functools
from collections.abc import Iterable

import numpy as np
import pandas as pd

from gdlab import curvature, execute
from gdlab.diagnosis.breakdown import Breakdown, locate
from gdlab.diagnosis.changes import Changes
from gdlab.diagnosis.subject import Subject
from gdlab.diagnosis.trials import ALLOWANCE_WORK, EXPLODED, Trial, Trials
from gdlab.execute import Status
from gdlab.execute.single import take_step
from gdlab.execute.traced_job import TracedJob
from gdlab.optimizers import method_of
from gdlab.optimizers.vectors import to_vector
from gdlab.summary import number

PRODUCTS_FOR_SPECTRUM = 50
CLEAR_SHARE = 0.1  # Of all the loss that there was to shed.
CLEAR_RATIO, CLEAR_RATIO_WITH_NOISE = 100, 2
LEARNED = 0.2  # Of the first loss.


class Case(Subject):
    """A subject with its run, and the trials that may be made of it."""

    def __init__(self, outcome: execute.Outcome, seconds: float | None = None) -> None:
        self.run = run = Trial({}, outcome)
        self.trials = Trials(run, seconds)
        super().__init__(outcome.job)
        self.optimizer, self.x = self.job.optimizer, run.x

    @property
    def has_learned(self) -> bool:
        return self.run.has_arrived or 0 <= self.run.loss < LEARNED * self.run.first_loss

    @property
    def is_solved_exactly(self) -> bool:
        return self.is_solvable and not self.job.is_noisy

    @property
    def has_a_descent_to_explain(self) -> bool:
        return not (self.run.has_arrived or (self.breakdown and self.breakdown.is_at_the_start))

    @property
    def is_alive(self) -> bool:
        return self.run.status != Status.DIVERGED

    @property
    def rows_in_use(self) -> np.ndarray:
        """A short run on many rows has drawn only some."""
        order, steps = self.job.row_order, self.run.steps + 2
        if order and self.problem.stream:
            return np.union1d(
                self.surveyed, order.between(self.job.settings.seed, steps - 2, steps)
            )
        if order and steps * order.size < self.problem.rows and np.isfinite(self.run.loss):
            return np.unique(order.between(self.job.settings.seed, 0, steps))
        return super().rows_in_use

    @functools.cached_property
    def breakdown(self) -> Breakdown | None:
        return None if self.run.has_arrived else locate(self, self.trials)

    @functools.cached_property
    def traced(self) -> TracedJob:
        return TracedJob(self.job)

    @functools.cached_property
    def first_gradient(self) -> np.ndarray:
        """On one batch. The tape has it, which spares compiling a step."""
        if not (self.job.has_batches and self.has_tape):
            return take_step(self.job, self.x0, None, 0).gradient
        pulls = [self.first_tape.pull(leaf).conj() for leaf in self.anatomy.leaves]
        return to_vector(pulls, self.job.dtype)

    @functools.cached_property
    def history(self) -> pd.Series:
        """The loss by step."""
        records = self.run.outcome.records or self.with_path(self.run).records
        assert records
        return pd.Series(records.loss[0], records.steps, float).loc[: self.run.steps].dropna()

    def path(self, trial: Trial) -> tuple[np.ndarray, np.ndarray]:
        """The recorded steps and points, up to the trial's last."""
        return self.with_path(trial).path()

    def with_path(self, trial: Trial) -> execute.Outcome:
        return self.note(trial.outcome, lambda: execute.with_path(trial.outcome))

    @property
    def progress(self) -> str:
        first, last = number(self.run.first_loss), number(self.run.loss)
        return (
            f"the loss stayed at {last}"
            if first == last
            else f"the loss went from {first} to {last}"
        )

    @property
    def has_exploded(self) -> bool:
        """Whether the loss was already running away before it stopped being finite."""
        first = self.run.first_loss
        return abs(self.run.loss - first) > EXPLODED * abs(first) > 0

    @property
    def method(self) -> str | None:
        """The optimizer's name in `curvature`, if theory knows its edge."""
        return method_of(self.optimizer)

    @property
    def lr(self) -> float:
        return float(self.optimizer.hyperparameters["lr"])

    @property
    def beta(self) -> float:
        return float(self.optimizer.hyperparameters.get("beta", 0))

    @functools.cached_property
    def first_spectrum(self) -> curvature.Spectrum | None:
        return self._spectrum(self.x0)

    @functools.cached_property
    def last_spectrum(self) -> curvature.Spectrum | None:
        if self.is_quadratic:
            return self.first_spectrum
        return self._spectrum(self.x) if self.is_solvable or not self.has_exploded else None

    @property
    def first_edge(self) -> float:
        return self.edge(self.first_spectrum) if self.method else np.inf

    @property
    def last_edge(self) -> float:
        return self.edge(self.last_spectrum) if self.method else np.inf

    def edge(self, spectrum: curvature.Spectrum | None) -> float:
        """The highest stable rate at this curvature; infinite where theory has none."""
        if not (self.method and spectrum and spectrum.top > 0):
            return np.inf
        return float(curvature.edge(self.method, spectrum.top, self.beta))

    def edge_in_words(self, spectrum: curvature.Spectrum | None) -> str:
        if self.is_quadratic:
            return "this problem's edge"
        return (
            "the edge at the start"
            if spectrum is self.first_spectrum
            else "the edge where it ended"
        )

    def shape_at(self, x: np.ndarray) -> int:
        accept = self.eps**0.5
        verdicts = curvature.verify(
            self.objective,
            x[None],
            self.x0[None],
            accept,
            self.problem.quadratic,
            self.problem.rounded_bounds,
        )
        return curvature.Shape.MINIMUM if verdicts.error[0] <= accept else verdicts.shape[0]

    def is_clearly_better(self, trial: Trial | None, than: Trial | None = None) -> bool:
        """Whether the trial beats the run, or another trial, by more than chance would."""
        than = than or self.run
        if not (trial and trial.is_healthy) or than.has_arrived:
            return False
        if trial.has_arrived or than.status == Status.DIVERGED or not np.isfinite(than.loss):
            return True
        held_out = trial.validation_loss
        if not self.is_solvable and np.isfinite(gain := than.validation_loss - held_out):
            return gain > CLEAR_SHARE * abs(trial.first_loss - held_out)
        return self.is_clearly_lower(trial, than.loss)

    def is_clearly_lower(self, trial: Trial, than: float) -> bool:
        # A network's last digits are no gain, but those of a problem to be solved are.
        ratio = CLEAR_RATIO if self.is_solved_exactly else CLEAR_RATIO_WITH_NOISE
        is_far_lower = self.is_solvable and 0 <= ratio * trial.loss < than
        return is_far_lower or than - trial.loss > CLEAR_SHARE * (trial.first_loss - trial.loss)

    def first_fix(self, candidates: Iterable[Changes]) -> Trial | None:
        """The first of these changes that works. A small problem has to arrive, if any can."""
        fallback = None
        for changes in candidates:
            trial = (self.trials.patiently if self.is_solved_exactly else self.trials.run)(changes)
            if trial and self.is_clearly_better(trial):
                if trial.has_arrived or not self.is_solved_exactly:
                    return trial
                fallback = fallback or trial
        return fallback

    def steepest(self, spectrum: curvature.Spectrum | None) -> str:
        """A sentence on the column or parameter that makes the loss steep, if one stands out."""
        if spectrum is None or self.x.size == 1 or not spectrum.condition_number > 20:
            return ""
        blame = curvature.blame(self.problem)
        if blame and (sentences := blame.sentences()):
            return " " + " ".join(sentences[:2])
        weights = np.abs(spectrum.top_vector)
        if weights.max() < 0.95 * np.linalg.norm(weights):
            return ""
        return f" The steep direction is {self.problem.label(int(weights.argmax()))}."

    def _spectrum(self, x: np.ndarray) -> curvature.Spectrum | None:
        """None where it would cost more than the trials, or does not exist."""
        work = min(x.size, PRODUCTS_FOR_SPECTRUM) * self.objective.work
        if work > max(ALLOWANCE_WORK, self.run.steps * self.trials.step_work):
            return None
        if not (np.isfinite(self.loss_at(x)) and np.isfinite(self.gradient_at(x)).all()):
            return None
        spectrum = curvature.spectrum(self.objective, x)
        return spectrum if np.isfinite(spectrum.top) else None
