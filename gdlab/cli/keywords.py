"""From a command's run options to the keywords that mean the same in every verb."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gdlab.cli import sources, values
from gdlab.cli.options import Command, RunOptions, flag
from gdlab.cli.points import condition
from gdlab.errors import InputError
from gdlab.execute import Settings
from gdlab.problems import Problem
lazy from gdlab.tables import read_table


def of(command: Command, problem: Callable[[], Problem]) -> dict[str, Any]:
    """Only --until needs the problem."""
    keywords = command.given(RunOptions)
    for name in keywords.keys() & {"steps", "epochs"}:
        keywords[name] = values.whole(keywords[name], flag(name))
    if "batch_size" in keywords:
        keywords["batch_size"] = values.wholes(keywords["batch_size"], "--batch-size")
    if "until" in keywords:
        keywords["until"] = condition(keywords["until"], problem())
    if "batches" in keywords:
        keywords["batches"] = _row_indices(keywords["batches"])
    return keywords


def budget(command: Command) -> int:
    """The steps that each run may take."""

    def problem() -> Problem:
        return sources.problem_and_starts(command)[0]

    settings = Settings.of(of(command.changed(["until"]), problem))
    if settings.epochs is None:
        return settings.budget(0)
    if np.size(settings.batch_size) > 1:
        raise InputError("With several batch sizes, --schedule needs --steps, not --epochs.")
    return settings.budget(problem().rows)


def _row_indices(path: str) -> np.ndarray:
    """A line a step. An empty line is no step."""
    cells = read_table(path, header=0).frame.replace("", None).dropna(how="all")
    try:
        rows = cells.to_numpy(float, na_value=np.nan)
    except ValueError:
        rows = np.array(np.nan)
    if not np.all(np.abs(rows) < 2**53) or np.any(rows % 1):
        raise InputError(f"Each line of {path} must hold the same number of row indices.")
    return rows.astype(int)
