"""Why a run ended as it did, with a fix that has been run."""

from typing import Any

from gdlab.diagnosis import Case, Cause, investigate
from gdlab.errors import InputError
from gdlab.summary import Summary
from gdlab.verbs.minimize import Run, partial_result
from gdlab.verbs.result import Result


class Diagnosis(Result):
    """`fix` is the run with `changes` made, or None where nothing that was tried works.

    If the run stopped being finite, `step` says when, `first` what went first, and `leaf` where.
    `rows` are those to blame for `bad_data`.
    """

    fields = (
        "cause", "message", "changes", "step", "first", "leaf", "rows", "trial_steps", "budget",
    )  # fmt: skip

    def __init__(self, run: Run) -> None:
        case = Case(run.outcome)
        finding, breakdown = investigate(case)
        self.run, self.problem = run, run.problem
        self.cause, self.rows = finding.cause, finding.rows
        self.fix = Run(finding.fix.outcome) if finding.fix else None
        self.changes: dict[str, Any] = finding.fix.changes if finding.fix else {}
        self.step = breakdown.step if breakdown else None
        self.first = breakdown.first if breakdown else None
        self.leaf = breakdown.leaves[0] if breakdown and breakdown.leaves else None
        self.trial_steps, self.budget = case.trials.spent, case.trials.budget

        sentences = [f"{str(run.status).capitalize()}: {finding.reason}"]
        if breakdown:
            sentences.append(breakdown.in_words(self.problem.layout))
        if finding.fix:
            sentences.append(finding.fix.in_words())
        elif self.cause not in (Cause.NONE, Cause.NO_MINIMUM) and case.trials.has_tried:
            sentences.append("No change that was tried works.")
        self.message = " ".join(sentences)

    def summary(self) -> Summary:
        facts = {"cause": str(self.cause)}
        if self.trial_steps:
            facts["trials"] = f"{self.trial_steps:,} steps, of a budget of {self.budget:,}"
        return Summary(self.message, facts)

    def call(self) -> str:
        return f"{self.run.call()}.diagnose()"


def diagnose(run: Run) -> Diagnosis:
    if not isinstance(run, Run):
        raise InputError(f"Only a Run can be diagnosed, not a {type(run).__name__}.")
    with partial_result(lambda trial: run):
        return Diagnosis(run)
