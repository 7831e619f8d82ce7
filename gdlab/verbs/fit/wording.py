"""What a fit says about itself."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdlab.execute import Status
from gdlab.summary import Summary, count, number
from gdlab.verbs import naming
from gdlab.verbs.fit import starts
from gdlab.verbs.fit.curves import FormulaModel
from gdlab.verbs.fit.preparation import is_synthetic

if TYPE_CHECKING:
    from gdlab.verbs.fit.result import Fit

MOST_NAMES_LISTED = 20
NO_VALUE = "the model has no finite value here"
MODEL_NAMES = {"linear": "Linear model", "logistic": "Logistic model", "mlp": "Network"}
SCORE_NAMES = {"r2": "R²", "rmse": "RMSE", "accuracy": "accuracy", "log_loss": "log loss"}


def summary(fit: Fit) -> Summary:
    return Summary(_headline(fit), _facts(fit), _tables(fit), notes(fit))


def _headline(fit: Fit) -> str:
    name = MODEL_NAMES.get(fit.model)
    subject = (
        f"{name} of {fit.target}"
        if name
        else f"{fit.target} = {fit.model.rpartition('=')[2].strip()}"
    )
    steps = count(fit.steps, "step")
    if fit.status in (Status.CONVERGED, Status.DIVERGED):
        return f"{subject}: {fit.status} after {steps}"
    if fit.status == Status.REACHED:
        return f"{subject}: reached the goal after {steps}"
    # Neither a network nor a noisy run is meant to come to rest.
    if fit.status == Status.UNFINISHED and (fit.model == "mlp" or fit.is_noisy):
        return f"{subject}: trained for {steps}"
    return f"{subject}: did not converge ({fit.status} after {steps})"


def _facts(fit: Fit) -> dict[str, str]:
    rows = f"{fit.rows_used:,} used of {fit.rows_read:,}"
    facts = {"rows": rows + (f", {fit.rows_held_out:,} of them held out" if fit.validation else "")}
    for key, label in SCORE_NAMES.items():
        if (value := getattr(fit, key)) is not None:
            held_out = f" (held out: {number(fit.validation[key])})" if fit.validation else ""
            facts[label] = number(value) + held_out
    if fit.gap is not None:
        facts["gap"] = f"{number(fit.gap, 3)} above the least possible loss"
        if fit.distance is not None:
            facts["gap"] += f"; relative distance {number(fit.distance, 2)} from the exact solution"
    if fit.model == "mlp":
        facts["features"] = _listed(fit.columns)
    if isinstance(fit.problem, FormulaModel):
        columns = ((name, fit.columns[j]) for name, j in fit.problem.curve.columns)
        facts["columns"] = _listed(c if name == c else f"{name} = {c}" for name, c in columns)
    if weights := fit.prepared.options.weights:
        facts["weights"] = weights
    if fit.classes:
        facts["classes"] = _listed(fit.classes)
    size = fit.run.settings.batch_size
    batches = f", batches of {size:,}" if size else ""
    return facts | {"optimizer": f"{naming.method(fit.run.job)}{batches}, {fit.run.dtype}"}


def _tables(fit: Fit) -> dict[str, pd.DataFrame]:
    shown = {}
    coefficients, errors, intervals = fit.coefficients, fit.stderr, fit.intervals()
    if coefficients is not None and errors is not None and intervals is not None:
        caption = "Coefficients"
        if fit.classes and len(fit.classes) == 2:
            caption += f" (log odds of {fit.classes[1]} against {fit.classes[0]})"
        parts = {"value": coefficients}
        if errors.notna().to_numpy().any():
            parts |= {"std error": errors, "95% low": intervals.low, "95% high": intervals.high}
        shown[caption] = _by_term(fit, parts)
    if len(dropped := fit.dropped):
        examples = [", ".join(cell[:40] for cell in cells) for cells in dropped.examples]
        caption = (
            f"Dropped {count(fit.rows_read - fit.rows_used, 'row')}, by the column that they lack"
        )
        shown[caption] = dropped.assign(examples=examples)
    return shown


def notes(fit: Fit) -> list[str]:
    notes = list(fit.prepared.notes)
    by_reason: dict[str, list[str]] = {}
    for name, reason in fit.left_out.items():
        by_reason.setdefault(reason, []).append(name)
    if by_reason:
        groups = (f"{_listed(names)} ({reason})" for reason, names in by_reason.items())
        notes.append(f"Left out: {'; '.join(groups)}.")
    if not fit.columns:
        notes.append("No column is left to predict from, so the model is its intercept alone.")
    notes += _on_a_listed_start(fit) + _on_the_start(fit) + _on_errors(fit)
    if is_synthetic(fit.prepared.path):
        notes.append("This table is synthetic, built to match the figures of a textbook chapter.")
    return notes


def _by_term(fit: Fit, parts: dict[str, Any]) -> pd.DataFrame:
    """A row for each term, or for each term and class. Values alone keep a column a class."""
    values = parts["value"]
    if isinstance(values, pd.DataFrame):
        if len(parts) == 1:
            return values.rename(columns=str).reset_index(names="term", allow_duplicates=True)
        terms = values.index.repeat(values.shape[1])
        labels = {"term": terms, "class": [str(name) for name in values.columns] * len(values)}
    else:
        labels = {"term": values.index}
    table = pd.DataFrame(labels | {name: part.to_numpy().ravel() for name, part in parts.items()})
    remarks = dict.fromkeys(fit.undetermined, "undetermined") | dict.fromkeys(fit.fixed, "fixed")
    remarks |= {name: f"at its {side} bound" for name, side in fit.on_bounds.items()}
    return table.assign(note=[remarks.get(term, "") for term in table.term]) if remarks else table


def _on_a_listed_start(fit: Fit) -> list[str]:
    start = fit.prepared.options.start
    if not isinstance(fit.problem, FormulaModel) or np.size(start) < 2:
        return []
    pairs = zip(fit.problem.curve.parameters, np.ravel(start).astype(float), strict=True)
    typed = ",".join(f"{name}={value:g}" for name, value in pairs)
    return [f"A start without names goes in alphabetical order, so it was --start {typed}"]


def _on_the_start(fit: Fit) -> list[str]:
    start = fit.prepared.options.start
    if fit.rival:
        typed = ",".join(f"{name}={value:.8g}" for name, value in fit.rival.start.items())
        return [f"Another start does far better, with R² {number(fit.rival.r2)}: --start {typed}"]
    if starts.is_partial(fit.problem, start) and (fit.has_default_optimizer or start is not None):
        lacking = _listed(name for name in fit.problem.names or () if name not in (start or ()))
        return [f"The start of {lacking} came from a search. Another may find a lower minimum."]
    return []


def _on_errors(fit: Fit) -> list[str]:
    notes = []
    if collinear := fit.collinear:
        notes.append(
            f"Collinear, or very nearly: {_listed(collinear)}. The rows cannot tell their "
            "effects apart, so other coefficients for them would fit as well."
        )
    if undetermined := fit.undetermined:
        known = " and ".join(fit.determined_combinations)
        why = f"The rows determine only {known}" if known else "Other values would fit as well"
        notes.append(
            f"Not determined, so without a standard error: {_listed(undetermined)}."
            + ("" if collinear else f" {why}; hold some with --fixed.")
        )
    if fit.on_bounds and not fit.why_no_errors:
        notes.append(
            f"On a bound, so without a standard error: {_listed(fit.on_bounds)}. "
            "The other errors take those values as known."
        )
    if fit.why_no_errors and fit.coefficients is not None:
        notes.append(f"No standard errors: {fit.why_no_errors}.")
    return notes


def _listed(names: Iterable[object]) -> str:
    names = list(names)
    more = f" and {len(names) - MOST_NAMES_LISTED:,} more" if names[MOST_NAMES_LISTED:] else ""
    return ", ".join(map(str, names[:MOST_NAMES_LISTED])) + more
