"""Ask the probes, try the first finding's remedies, and put it all in words."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from gdlab.core.arrays import count_rows
from gdlab.diagnosis.case import Case
from gdlab.diagnosis.finding import Cause, Fault, Finding
from gdlab.diagnosis.probes import PROBES, Probe, Stage
from gdlab.diagnosis.subject import Subject
from gdlab.summary import Summary, count

OUT_OF_TIME = "the time ran out before a cause was found. Give it more seconds."


class Inquiry:
    """`first` is the weightiest finding, or an all-clear. `faults` holds every other kind."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.case = subject, subject if isinstance(subject, Case) else None
        self.checked: list[str] = []
        self._found: list[Finding] = []
        with np.errstate(all="ignore"):
            for probe in self._probes():
                refusals = self._refusals
                if finding := probe.look(subject):
                    self._found.append(finding)
                elif probe.clears and not self._was_cut_short and self._refusals == refusals:
                    self.checked.append(probe.clears)
            self.first = self._with_fix(self._found[0]) if self._found else self._verdict()
        others = [Fault(f.cause, _sentence(f.reason, subject), f.where) for f in self._found[1:]]
        self.message = self._message()
        first = Fault(self.first.cause, self.message, self.first.where)
        self.faults = [fault for fault in (first, *others) if fault.cause != Cause.NONE]

    def summary(self) -> Summary:
        facts = {"cause": str(self.first.cause)}
        if self.first.where:
            facts["where"] = self.first.where
        job = self.subject.job
        if self.case and self.case.trials.spent:
            trials = self.case.trials
            facts["trials"] = f"{trials.spent:,} steps, of a budget of {trials.budget:,}"
        if (
            self.case
            and (sampled := count_rows(job.sample.rows))
            and self.case.run.outcome.sampled_rows
        ):
            facts["losses"] = f"on a fixed sample of {count(sampled, 'row')}"
        notes = [f"Also ({fault.cause}): {fault.message}" for fault in self.faults[1:]]
        if self.checked and not self.faults:
            notes.append(f"Checked: {'; '.join(self.checked)}.")
        if self._was_cut_short and self.first.reason != OUT_OF_TIME:
            notes.append("The time ran out, so not everything was tried.")
        return Summary(self.message, facts, notes=notes)

    def _probes(self) -> Iterator[Probe]:
        case = self.case
        for probe in PROBES:
            if (probe.needs_run and not case) or (self._found and probe.stage.needs_a_mystery):
                continue
            if case and probe.stage.is_about_the_descent and not case.has_a_descent_to_explain:
                continue
            if case and case.trials.is_out_of_time():
                return
            if not (probe.stage == Stage.VERDICT and self._was_cut_short) and probe.when(
                self.subject
            ):
                yield probe

    @property
    def _was_cut_short(self) -> bool:
        return bool(self.case and self.case.trials.was_cut_short)

    @property
    def _refusals(self) -> int:
        return self.case.trials.refusals if self.case else 0

    def _with_fix(self, finding: Finding) -> Finding:
        if finding.fix or not self.case:
            return finding
        return dataclasses.replace(finding, fix=self.case.first_fix(finding.remedies))

    def _verdict(self) -> Finding:
        if self.case:
            return Finding(Cause.UNKNOWN, OUT_OF_TIME)
        return Finding(Cause.NONE, "no fault was found that shows without training.")

    def _message(self) -> str:
        first, case, breakdown = self.first, self.case, self.subject.breakdown
        sentences = [_sentence(first.reason, self.subject)]
        if case:
            sentences = [f"{case.run.status.capitalize()}: {first.reason}"]
        if breakdown:
            sentences.append(breakdown.in_words(self.subject.problem.layout))
        if first.fix:
            sentences.append(first.fix.in_words())
        elif case and case.trials.has_tried and first.cause not in NEED_NO_CHANGE:
            sentences.append("No change that was tried works.")
        return " ".join(sentences)


NEED_NO_CHANGE = (Cause.NONE, Cause.NO_MINIMUM, Cause.NO_SIGNAL)


def _sentence(reason: str, subject: Subject) -> str:
    """With a capital, unless it starts with a name of the user's."""
    names = (*subject.problem.layout.paths, *subject.array_names)
    return reason if reason.split()[0].rstrip(",") in names else reason[0].upper() + reason[1:]
