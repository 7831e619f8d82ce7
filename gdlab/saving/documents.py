"""A result as a document: its documented attributes, its summary, and the results inside it."""

import inspect
from typing import Any

from gdlab.errors import InputError
from gdlab.saving import descent, models, optimizers, trees
from gdlab.saving.archive import Document
from gdlab.saving.results import KINDS, Saved
from gdlab.verbs.fit import Fit
from gdlab.verbs.result import Result
from gdlab.verbs.run import Run
from gdlab.verbs.sweep import Sweep

# Stored beside a result's `fields`.
FURTHER = {
    "run": ("model_state",),
    "sweep": ("axes", "best_index", "model_state"),
    "tuning": ("least_bad", "progress", "refusal"),
    "comparison": ("curves", "sweeps", "tunings"),
    "fit": ("columns", "freedom", "determined_combinations", "why_no_errors"),
}
# These follow from the rest, so they are not stored.
DERIVED = {"optimizer", "x", "path", "path_steps", "best"}


def described(result: Result, is_inner: bool = False) -> Document:
    if isinstance(result, Saved):
        return result.document
    kind = next((name for name, saved in KINDS.items() if isinstance(result, saved.original)), None)
    if kind is None:
        raise InputError(
            f"Only runs, sweeps, tunings, comparisons and fits can be saved, and this is of the "
            f"class {type(result).__name__}. For a page that keeps it, use report."
        )
    problem, summary = vars(result)["problem"], result.summary()
    document: Document = {
        "kind": kind,
        "made_by": result.call(),
        "problem": {
            "name": problem.name,
            "rows": descent.rows_of(problem),
            "names": list(problem.names or problem.layout.paths),
            "maximize": problem.maximize,
        },
        "summary": {
            "headline": summary.headline,
            "facts": summary.facts,
            "tables": summary.tables,
            "notes": summary.notes,
        },
        "attributes": {},
        "results": {},
        "groups": {},
    }
    names = [name for name in (*result.fields, *FURTHER[kind]) if name not in DERIVED]
    if isinstance(result, Run) and result.settings.leaf_norms:
        names.append("leaf_norms")
    for name in names:
        _add(document, name, getattr(result, name))
    if isinstance(result, Fit):
        document["model"] = models.described(result.predictor)
    if isinstance(result, Run | Sweep):
        document["optimizer"] = optimizer = optimizers.described(result.optimizer)
        records = (result._recorded if isinstance(result, Run) else result.outcome).records
        needs_code = optimizers.needs_code(optimizer)
        document["descent"] = descent.described(result.outcome, records, needs_code, is_inner)
    return document


def _add(document: Document, name: str, value: Any) -> None:
    if isinstance(value, Result):
        document["results"][name] = described(value, is_inner=True)
    elif isinstance(value, dict) and any(isinstance(each, Result) for each in value.values()):
        document["groups"][name] = {k: described(v, is_inner=True) for k, v in value.items()}
    elif not inspect.ismethod(value):
        document["attributes"][name] = trees.plain(value) if name == "model_state" else value
