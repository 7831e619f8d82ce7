"""Why a run ended as it did, and what to change. Every fix is run before it is offered."""

from gdlab.diagnosis import (  # noqa: F401  Each registers its probes.
    arithmetic,
    flow,
    held_out,
    labels,
    losses,
    rows,
    scale,
    slow,
    stuck,
    unbounded,
    unstable,
    updates,
)
from gdlab.diagnosis.case import Case
from gdlab.diagnosis.changes import warmup
from gdlab.diagnosis.finding import Cause, Fault
from gdlab.diagnosis.inquiry import Inquiry
from gdlab.diagnosis.subject import Subject

__all__ = ["Case", "Cause", "Fault", "Inquiry", "Subject", "warmup"]
