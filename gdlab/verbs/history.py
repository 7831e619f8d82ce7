"""What the engine recorded, as tables."""

import numpy as np
import pandas as pd

from gdlab import curvature
from gdlab.execute import Outcome, score
from gdlab.execute.records import Records
from gdlab.verbs import naming

MOST_VALIDATED_WITH_BATCHES = 200


def of_sweep(outcome: Outcome) -> pd.DataFrame:
    """A row for each run and recorded step, and one for the step at which each run ended."""
    return naming.own_values(outcome.job.problem, _by_step(outcome))


def _by_step(outcome: Outcome) -> pd.DataFrame:
    records, ends = _records(outcome), outcome.steps
    was_taken = records.steps <= ends[:, None]
    was_taken &= ~np.isnan(records.loss) | (records.steps == 0)
    run, slot = np.nonzero(was_taken)
    columns = {
        "run": run,
        "step": records.steps[slot],
        "loss": records.loss[was_taken],
        "grad_norm": records.grad_norm[was_taken],
    }
    for place, name in enumerate(records.metric_names):
        columns[name] = records.arrays["metrics"][..., place][was_taken]
    if outcome.validations is not None:  # It has a row for each run's end.
        table, keys = pd.DataFrame(columns), ["run", "step"]
        looks = outcome.validations.astype(dict.fromkeys(keys, int)).set_index(keys)
        merged = table.set_index(keys).combine_first(looks).reset_index()
        return merged[list(dict.fromkeys([*table.columns, *looks.columns]))]
    has_end = (was_taken & (records.steps == ends[:, None])).any(axis=1)
    if len(lacking := np.flatnonzero(~has_end)):
        places = np.searchsorted(run, lacking, side="right")
        last = {"run": np.arange(len(ends)), "step": ends, "grad_norm": outcome.grad_norm}
        if outcome.job.settings.record_every:
            last |= {"loss": outcome.loss, **outcome.metrics}
        else:
            last |= {"loss": outcome.sample_loss, **outcome.sample_metrics}
        for name, values in columns.items():
            columns[name] = np.insert(
                values, places, last[name][lacking] if name in last else np.nan
            )
    return pd.DataFrame(columns, copy=False)


def of_run(outcome: Outcome) -> pd.DataFrame:
    """With the figures that are worked out from the path; they are NaN between its points."""
    job, table = outcome.job, _by_step(outcome).drop(columns="run")
    if job.validation is not None and outcome.validations is None:
        path_steps, points = outcome.path()
        is_costly = job.has_batches and not job.settings.record_every
        count = min(len(points), MOST_VALIDATED_WITH_BATCHES) if is_costly else len(points)
        some = np.linspace(0, len(points) - 1, count).round().astype(int)
        scores = score.metrics(job.validation, points[some])
        for name in sorted(scores, key="loss".__ne__):
            table[f"validation_{name}"] = table["step"].map(
                pd.Series(scores[name], path_steps[some])
            )
    if job.settings.sharpness:
        objective, (path_steps, points) = outcome.job_at_end.objective, outcome.path()
        sharpness = pd.Series(curvature.sharpness(objective, points), path_steps)
        table["sharpness"] = table["step"].map(sharpness)
    return naming.own_values(job.problem, table)


def leaf_norms(outcome: Outcome) -> pd.DataFrame:
    records, leaves = _records(outcome), outcome.job.problem.layout.paths
    taken = records.steps <= outcome.steps[0]
    norms = records.arrays["leaf_norms"][0, taken]
    return pd.DataFrame({
        "step": np.repeat(records.steps[taken], len(leaves)),
        "leaf": np.tile(leaves, len(norms)),
        "grad_norm": norms[:, 0].ravel(),
        "update_norm": norms[:, 1].ravel(),
    })  # fmt: skip


def _records(outcome: Outcome) -> Records:
    assert outcome.records is not None
    return outcome.records
