"""What a diagnosis finds: a cause, where it lies, and a fix that was seen to work."""

from dataclasses import dataclass, field
from enum import StrEnum

from gdlab.diagnosis.trials import Trial


class Cause(StrEnum):
    NONE = "none"
    LR_TOO_HIGH = "lr_too_high"
    LR_TOO_LOW = "lr_too_low"
    ILL_CONDITIONED = "ill_conditioned"
    NOISE_FLOOR = "noise_floor"
    SADDLE = "saddle"
    NO_MINIMUM = "no_minimum"
    BAD_GRADIENT = "bad_gradient"
    BAD_DATA = "bad_data"
    PRECISION = "precision"
    UNKNOWN = "unknown"

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Finding:
    """`reason` follows the run's status, as in "Diverged: lr 1.01 is above the edge"."""

    cause: Cause
    reason: str
    fix: Trial | None = None
    rows: list[int] = field(default_factory=list)
