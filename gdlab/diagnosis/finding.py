"""What a probe finds: a cause, the evidence, where it lies, and what to change."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from gdlab.diagnosis.changes import Changes
from gdlab.diagnosis.trials import Trial


class Cause(StrEnum):
    NONE = "none"
    BAD_DATA = "bad_data"
    BAD_LABELS = "bad_labels"
    BAD_LOSS = "bad_loss"
    BAD_SCALE = "bad_scale"
    BAD_GRADIENT = "bad_gradient"
    NO_GRADIENT = "no_gradient"
    BAD_OPTIMIZER = "bad_optimizer"
    PRECISION = "precision"
    SADDLE = "saddle"
    NO_MINIMUM = "no_minimum"
    LR_TOO_HIGH = "lr_too_high"
    LR_TOO_LOW = "lr_too_low"
    ILL_CONDITIONED = "ill_conditioned"
    NOISE_FLOOR = "noise_floor"
    OVERFITTING = "overfitting"
    NO_SIGNAL = "no_signal"
    UNKNOWN = "unknown"

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Finding:
    """`where` is a line, some leaves, some rows or a step; it is empty if the fault has no place.

    `reason` can follow the run's status, as in "Diverged: lr 1.01 is above the edge". `fix` was
    seen to work. `remedies` are changes still to be tried, if this finding comes first.
    """

    cause: Cause
    reason: str
    fix: Trial | None = None
    where: str = ""
    rows: list[int] = field(default_factory=list)
    remedies: Iterable[Changes] = ()


class Fault(NamedTuple):
    """A finding as a result keeps it."""

    cause: Cause
    message: str
    where: str
