"""The final runs' losses by step."""

import numpy as np
import pandas as pd

from gdlab.execute import Outcome

SMOOTHING = 0.025  # Of the budget, on each side of a step; less near the start.


def are_of_batches(outcome: Outcome) -> bool:
    return outcome.job.is_noisy and not outcome.job.settings.record_every


def recorded(outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
    """The steps, and each run's loss at them: NaN after its end. Batches' losses are smoothed."""
    assert outcome.records is not None  # The final runs are always recorded.
    steps, losses = outcome.records.steps, outcome.records.loss.astype(float)
    losses[steps > outcome.steps[:, None]] = np.nan
    if not are_of_batches(outcome):
        return steps, losses
    reach = np.minimum(steps / 4, SMOOTHING * outcome.job.budget)
    windows = zip(
        steps.searchsorted(steps - reach), steps.searchsorted(steps + reach, "right"), strict=True
    )
    is_known, known = ~np.isnan(losses), np.where(np.isnan(losses), 0, losses)
    with np.errstate(all="ignore"):
        means = [known[:, a:b].sum(axis=1) / is_known[:, a:b].sum(axis=1) for a, b in windows]
    return steps, np.where(is_known, np.column_stack(means), np.nan)


def table(outcome: Outcome, last: np.ndarray) -> pd.DataFrame:
    """A row for each run and recorded step, and one with its `last` loss where it ended."""
    steps, losses = recorded(outcome)
    run, slot = np.nonzero((steps < outcome.steps[:, None]) & ~np.isnan(losses))
    rows = {
        "run": np.r_[run, : len(last)],
        "step": np.r_[steps[slot], outcome.steps],
        "loss": np.r_[losses[run, slot], last],
    }
    return pd.DataFrame(rows).sort_values(["run", "step"], ignore_index=True)
