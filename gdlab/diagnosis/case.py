"""The evidence about one run, each piece gathered when it is first asked for."""

import functools
from collections.abc import Iterable

import jax
import numpy as np

from gdlab import curvature, execute
from gdlab.core.arrays import precision
from gdlab.core.objective import Objective
from gdlab.diagnosis.changes import Changes
from gdlab.diagnosis.trials import ALLOWANCE_WORK, Trial, Trials
from gdlab.execute import Status
from gdlab.optimizers import method_of
from gdlab.problems.models import LinearModel, Network

MOST_PARAMETERS_SOLVED = 100
PRODUCTS_FOR_SPECTRUM = 50
CLEAR_SHARE = 0.1  # Of all the loss that there was to shed.
CLEAR_RATIO, CLEAR_RATIO_WITH_NOISE = 100, 2
EXPLODED = 1e3  # Times the first loss.


class Case:
    def __init__(self, outcome: execute.Outcome) -> None:
        self.run = Trial({}, outcome)
        self.job = job = outcome.job
        self.problem, self.optimizer, self.objective = job.problem, job.optimizer, job.objective
        self.x0, self.x = np.asarray(job.x0, job.dtype), self.run.x
        self.trials = Trials(self.run)
        self.eps = float(np.finfo(job.dtype).eps)

    @property
    def is_solvable(self) -> bool:
        """Whether one would solve this problem, where one only trains a network."""
        if isinstance(self.problem, LinearModel | Network):
            return isinstance(self.problem, LinearModel)
        is_plain_function = len(self.problem.layout.paths) == 1 and not self.problem.data
        return self.x.size <= MOST_PARAMETERS_SOLVED or is_plain_function or self.is_quadratic

    @functools.cached_property
    def is_quadratic(self) -> bool:
        return self.problem.quadratic or curvature.is_quadratic(self.objective)

    @property
    def should_arrive(self) -> bool:
        return self.is_solvable and not self.job.is_noisy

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

    def loss_at(self, x: np.ndarray, objective: Objective | None = None) -> float:
        with precision(self.job.dtype), np.errstate(all="ignore"):
            return float(_loss(objective or self.objective, x.astype(self.job.dtype)))

    def gradient_at(self, x: np.ndarray) -> np.ndarray:
        with precision(self.job.dtype):
            return np.asarray(_gradient(self.objective, x.astype(self.job.dtype)))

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
        return self.is_clearly_lower(trial, than.loss)

    def is_clearly_lower(self, trial: Trial, than: float) -> bool:
        # A network's last digits are no gain, but those of a problem to be solved are.
        ratio = CLEAR_RATIO if self.should_arrive else CLEAR_RATIO_WITH_NOISE
        is_far_lower = self.is_solvable and 0 <= ratio * trial.loss < than
        return is_far_lower or than - trial.loss > CLEAR_SHARE * (trial.first_loss - trial.loss)

    def first_fix(self, candidates: Iterable[Changes]) -> Trial | None:
        """The first of these changes that works. A small problem has to arrive, if any can."""
        fallback = None
        for changes in candidates:
            trial = (self.trials.patiently if self.should_arrive else self.trials.run)(changes)
            if trial and self.is_clearly_better(trial):
                if trial.has_arrived or not self.should_arrive:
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


@jax.jit
def _loss(objective: Objective, x: jax.Array) -> jax.Array:
    return objective(x)


@jax.jit
def _gradient(objective: Objective, x: jax.Array) -> jax.Array:
    return jax.grad(objective)(x)
