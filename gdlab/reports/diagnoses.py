"""Figures of a diagnosis: the run beside its fix."""

import textwrap

from gdlab.reports import runs
from gdlab.verbs import naming
from gdlab.verbs.run import Diagnosis, Run
from gdlab.views.files import Draw
lazy from gdlab.diagnosis.changes import in_words


def figures(diagnosis: Diagnosis) -> dict[str, Draw]:
    run, fix = diagnosis.run, diagnosis.fix

    def both(label: str | None) -> runs.Labelled:
        fixed = [] if fix is None else [(f"fixed: {_change(diagnosis, fix)}", fix)]
        return [*fixed, (label or naming.method(run.job), run)]  # The fix keeps the usual colour.

    kinds = runs.together(both, run.problem, "" if fix is None else ": the run and its fix")
    if fix is not None and fix.problem is not run.problem:  # They have no landscape in common.
        return {kind: kinds[kind] for kind in ("loss", "gradient")}
    return kinds


def _change(diagnosis: Diagnosis, fix: Run) -> str:
    if repr(fix.optimizer) != repr(diagnosis.run.optimizer):
        return naming.method(fix.job)
    return textwrap.shorten(in_words(diagnosis.changes).partition(" ")[2], 48, placeholder=" ...")
