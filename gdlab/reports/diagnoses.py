"""Figures of a diagnosis: the run beside its fix."""

from gdlab.reports import runs
from gdlab.verbs import naming
from gdlab.verbs.run import Diagnosis
from gdlab.views.files import Draw


def figures(diagnosis: Diagnosis) -> dict[str, Draw]:
    run, fix = diagnosis.run, diagnosis.fix

    def both(label: str | None) -> runs.Labelled:
        fixed = [] if fix is None else [(f"fixed: {naming.method(fix.job)}", fix)]
        return [(label or naming.method(run.job), run), *fixed]

    kinds = runs.together(both, run.problem, "" if fix is None else ": the run and its fix")
    if fix is not None and fix.problem is not run.problem:  # They have no landscape in common.
        return {kind: kinds[kind] for kind in ("loss", "gradient")}
    return kinds
