"""Why a run ended as it did, and what to change. Every fix is run before it is offered."""

import dataclasses
from typing import NamedTuple

import numpy as np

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
from gdlab.diagnosis.finding import Cause, Finding
from gdlab.diagnosis.probes import PROBES
from gdlab.diagnosis.subject import Subject

__all__ = ["Case", "Cause", "Finding", "Inquiry", "Subject", "investigate", "warmup"]


class Inquiry(NamedTuple):
    findings: list[Finding]  # The weightiest first.
    cleared: list[str]


def investigate(subject: Subject) -> Inquiry:
    """Ask each probe that applies. A `Case` has a run, and so gets the probes that need one."""
    case = subject if isinstance(subject, Case) else None
    findings: list[Finding] = []
    cleared: list[str] = []
    with np.errstate(all="ignore"):
        for probe in PROBES:
            if (probe.needs_run and not case) or (findings and probe.stage.needs_a_mystery):
                continue
            if case and case.trials.is_out_of_time():
                break
            if case and probe.stage.is_about_the_descent and not case.has_a_descent_to_explain:
                continue
            if not probe.when(subject):
                continue
            if finding := probe.look(subject):
                findings.append(finding)
            elif probe.clears and not (case and case.trials.was_cut_short):
                cleared.append(probe.clears)
        if case and findings and not findings[0].fix:
            findings[0] = dataclasses.replace(findings[0], fix=case.first_fix(findings[0].remedies))
    return Inquiry(findings, list(dict.fromkeys(cleared)))
