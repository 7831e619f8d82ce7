"""What a fit says about itself."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pandas as pd

from gdlab.execute import Status
from gdlab.summary import Summary, count, number
from gdlab.verbs.fit.pilots import CURVE_STARTS
from gdlab.verbs.fit.preparation import is_synthetic

if TYPE_CHECKING:
    from gdlab.verbs.fit.result import Fit

MOST_NAMES_LISTED = 20
NO_VALUE = "the model has no finite value here"
MODEL_NAMES = {"linear": "Linear model", "logistic": "Logistic model", "mlp": "Network"}
SCORE_NAMES = {"r2": "R²", "rmse": "RMSE", "accuracy": "accuracy", "log_loss": "log loss"}


def summary(fit: "Fit") -> Summary:
    return Summary(_headline(fit), _facts(fit), _tables(fit), _notes(fit))


def _headline(fit: "Fit") -> str:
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
    if fit.status == Status.UNFINISHED and (fit.model == "mlp" or fit.run.job.is_noisy):
        return f"{subject}: trained for {steps}"
    return f"{subject}: did not converge ({fit.status} after {steps})"


def _facts(fit: "Fit") -> dict[str, str]:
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
    if fit.classes:
        facts["classes"] = _listed(fit.classes)
    size = fit.run.settings.batch_size
    batches = f", batches of {size:,}" if size else ""
    return facts | {"optimizer": f"{fit.optimizer!r}{batches}, {fit.run.job.dtype}"}


def _tables(fit: "Fit") -> dict[str, pd.DataFrame]:
    shown = {}
    if (coefficients := fit.coefficients) is not None:
        caption = "Coefficients"
        if fit.classes and len(fit.classes) == 2:
            caption += f" (log odds of {fit.classes[1]} against {fit.classes[0]})"
        if isinstance(coefficients, pd.Series):
            coefficients = coefficients.to_frame("value")
        shown[caption] = coefficients.rename(columns=str).reset_index(
            names="term", allow_duplicates=True
        )
    if len(dropped := fit.dropped):
        examples = [", ".join(cell[:40] for cell in cells) for cells in dropped.examples]
        caption = (
            f"Dropped {count(fit.rows_read - fit.rows_used, 'row')}, by the column that they lack"
        )
        shown[caption] = dropped.assign(examples=examples)
    return shown


def _notes(fit: "Fit") -> list[str]:
    notes = []
    by_reason: dict[str, list[str]] = {}
    for name, reason in fit.left_out.items():
        by_reason.setdefault(reason, []).append(name)
    if by_reason:
        groups = (f"{_listed(names)} ({reason})" for reason, names in by_reason.items())
        notes.append(f"Left out: {'; '.join(groups)}.")
    if not fit.columns:
        notes.append("No column is left to predict from, so the model is its intercept alone.")
    is_formula = fit.model not in MODEL_NAMES
    if is_formula and fit.has_default_optimizer and fit.prepared.options.start is None:
        notes.append(
            f"With no start given, it went on from the best of {CURVE_STARTS} short trial runs. "
            "Another start may find a lower minimum."
        )
    if fit.collinear:
        notes.append(
            f"Collinear, or very nearly: {_listed(fit.collinear)}. The rows cannot tell their "
            "effects apart, so other coefficients for them would fit as well."
        )
    if is_synthetic(fit.prepared.path):
        notes.append("This table is synthetic, built to match the figures of a textbook chapter.")
    return notes


def _listed(names: Iterable[object]) -> str:
    names = list(names)
    more = f" and {len(names) - MOST_NAMES_LISTED:,} more" if names[MOST_NAMES_LISTED:] else ""
    return ", ".join(map(str, names[:MOST_NAMES_LISTED])) + more
