"""What summaries, figures and pages call a job's optimizer, its starts and its loss."""

import functools
import re

import numpy as np
import pandas as pd

from gdlab.execute import Job
from gdlab.optimizers import SGD
from gdlab.optimizers.schedules import Decay
from gdlab.problems import Problem
from gdlab.summary import Summary, number

MOST_COORDINATES = 4
MOST_BOUNDS = 8
LOSSES = ("loss", "validation_loss")
UPHILL = {
    "loss": "value",
    "minimum": "maximum",
    "minima": "maxima",
    "lowest": "highest",
    "the least": "the greatest",
    "no lower": "no higher",
    "loss above": "value below",
    "falls": "rises",
    "fell": "rose",
    "Converged in": "Converged to a maximum in",
}
NEGATED = (
    "To maximise a function, gdlab descends its negative. That is the loss here: its minimum is "
    "the function's maximum."
)


def rule(job: Job) -> str:
    """The optimizer's name. With nothing random in its steps, SGD is gradient descent."""
    return label(job.optimizer.name, job)


def method(job: Job) -> str:
    """The same with its settings: `Adam(lr=0.1)`, or `gradient descent (lr=0.1)`."""
    return label(repr(job.optimizer), job)


def label(text: str, job: Job) -> str:
    """Any label that gdlab has made for the job's optimizer, as it is shown."""
    if isinstance(decay := job.optimizer.lr_scale, Decay):
        text = text.replace("lr_scale=<schedule>", f"{decay.shape} decay")
    if type(job.optimizer) is not SGD or job.is_noisy:
        return text
    name = "gradient ascent" if job.problem.maximize else "gradient descent"
    return re.sub(r"^SGD(?=$|,)", name, re.sub(r"^SGD\(", f"{name} (", text))


def start(job: Job, index: int) -> str:
    """One of the starts by its coordinates, or by its place in the list if they are many."""
    point = job.start_table[index]
    if len(point) > MOST_COORDINATES:
        return str(index)
    listed = ", ".join(number(value) for value in point)
    return f"({listed})" if len(point) > 1 else listed


def bounds_met(problem: Problem, x: np.ndarray) -> str:
    met = list(problem.bounds_met(x).items())
    listed = ", ".join(
        f"{problem.label(place)} {'≥' if side == 'low' else '≤'} {number(x[place])}"
        for place, side in met[:MOST_BOUNDS]
    )
    return (
        f"{listed} and {len(met) - MOST_BOUNDS:,} more" if met[MOST_BOUNDS:] else listed or "none"
    )


def start_notes(problem: Problem) -> list[str]:
    """Why gdlab picked the start, if it did."""
    return list(filter(None, [getattr(problem, "start_note", "")]))


def told(summary: Summary, job: Job) -> Summary:
    """The summary of a job's runs, with what its problem adds: a note, and its own words."""
    say = functools.partial(worded, job.problem)
    return Summary(
        say(summary.headline),
        {say(name): say(text) for name, text in summary.facts.items()},
        {caption: table.rename(columns=say) for caption, table in summary.tables.items()},
        [*map(say, summary.notes), *start_notes(job.problem) * (job.starts is None)],
    )


def worded(problem: Problem, text: str, *kept: str | None) -> str:
    """A text of gdlab's about a loss, as it reads for a function to maximise.

    The user's names stay as they are, and so do `kept`.
    """
    if not problem.maximize:
        return text
    theirs = [problem.name, *(problem.names or problem.layout.paths), *filter(None, kept)]
    words = UPHILL | {name: name for name in theirs if name != "loss"}
    either = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)(?:{either})(?!\w)", lambda found: words[found[0]], text)


def own_values(problem: Problem, table: pd.DataFrame, *others: str) -> pd.DataFrame:
    """The table with its losses, and these other columns, in the function's own values."""
    if not problem.maximize:
        return table
    own = {name: 0 - table[name] for name in (*LOSSES, *others) if name in table}
    for name in LOSSES:
        if f"{name}_low" in table:
            own |= {
                f"{name}_low": 0 - table[f"{name}_high"],
                f"{name}_high": 0 - table[f"{name}_low"],
            }
    return table.assign(**own)
