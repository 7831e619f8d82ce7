"""Changes to a run, as a dict under the options' names.

Every trial is made by `apply`, so the changes that a diagnosis reports are exactly those it ran.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from gdlab import execute
from gdlab.errors import InputError
from gdlab.optimizers import SGD, Adam, Momentum, Optimizer, ScaledLBFGS
from gdlab.problems import Problem
from gdlab.problems.models import Model
from gdlab.summary import count, number

Changes = dict[str, Any]

OPTIMIZERS: dict[str, type[Optimizer]] = {"sgd": SGD, "momentum": Momentum, "adam": Adam}
MOST_LISTED = 5


def warmup(steps: int) -> Callable[[Any], Any]:
    """An `lr_scale` that raises the rate evenly to its full value over the first `steps` steps."""
    if not steps >= 1:
        raise InputError(f"warmup must be 1 step or more, not {steps}.")
    return lambda step: jnp.minimum(1, (step + 1) / steps)


def apply(job: execute.Job, changes: Changes) -> execute.Job:
    """The single job, changed."""
    problem, starts, settings = job.problem, job.starts, job.settings
    settings = settings.replace(**_only(changes, "steps", "batch_size", "dtype", "record_every"))
    if "scale" in changes:
        problem, starts = problem.with_scale(changes["scale"]), None  # type: ignore[attr-defined]
    if "l2" in changes:
        problem = _with_penalty(problem, changes["l2"])
    if "drop_rows" in changes:
        kept = np.delete(np.arange(problem.rows), changes["drop_rows"])
        problem = problem.on_rows(kept)
        if settings.batches is not None:  # The next row stands in for one that is dropped.
            settings = settings.replace(batches=np.searchsorted(kept, settings.batches) % len(kept))
    if "start" in changes:
        starts = np.array([changes["start"]])
    optimizer = _changed_optimizer(job.optimizer, changes)
    return dataclasses.replace(
        job, problem=problem, optimizer=optimizer, settings=settings, starts=starts
    )


def rate_change(optimizer: Optimizer, factor: float) -> Changes:
    """The change that multiplies the rate by about `factor`, to a round figure."""
    rate = optimizer.hyperparameters.get("lr")
    if rate is None or callable(rate):
        return {"lr_factor": rounded(factor)}
    return {"lr": rounded(float(rate or 1e-3) * factor)}


def rate_in_words(optimizer: Optimizer) -> str:
    rate = optimizer.hyperparameters.get("lr")
    return "the rate" if rate is None or callable(rate) else f"lr {number(float(rate))}"


def in_words(changes: Changes) -> str:
    """The changes as the start of a sentence: "At lr 0.5", or "With float64 and lr 0.5"."""
    phrases: dict[str, Callable[[Any], str]] = {
        "scale": lambda _: "the columns scaled (scale=True)",
        "l2": lambda l2: f"a penalty of l2 = {number(l2)}",
        "drop_rows": lambda rows: f"{rows_in_words(rows)} left out",
        "dtype": str,
        "start": _start_in_words,
        "optimizer": lambda name: OPTIMIZERS.get(name, ScaledLBFGS).__name__,
        "lr": lambda lr: f"lr {number(lr)}",
        "beta": lambda beta: f"beta {number(beta, 12)}",
        "lr_factor": lambda factor: f"the rate multiplied by {number(factor)}",
        "clip": lambda clip: f"gradients clipped to a length of {number(clip)} (clip)",
        "warmup": lambda steps: f"a warm-up of {count(steps, 'step')}",
        "batch_size": lambda size: f"batches of {count(size, 'row')}",
        "steps": lambda steps: f"up to {count(steps, 'step')}",
    }
    parts = [phrase(changes[name]) for name, phrase in phrases.items() if name in changes]
    text = listed(parts, most=len(parts)).replace("ScaledLBFGS", "L-BFGS")
    return f"At {text}" if changes.keys() == {"lr"} else f"With {text}"


def rows_in_words(rows: list[int]) -> str:
    return f"row{'' if len(rows) == 1 else 's'} {listed([str(row) for row in rows])}"


def listed(names: list[str], most: int = MOST_LISTED) -> str:
    shown = names if len(names) <= most else [*names[:most], f"{len(names) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def rounded(value: float, digits: int = 1) -> float:
    return float(f"{value:.{digits}g}")


def _start_in_words(start: list[float]) -> str:
    if len(start) > MOST_LISTED:
        return "the start moved at random"
    values = ", ".join(number(value, 12) for value in start)
    return f"the start at {values}" if len(start) == 1 else f"the start at ({values})"


def _only(changes: Changes, *names: str) -> Changes:
    return {name: changes[name] for name in names if name in changes}


def _changed_optimizer(optimizer: Optimizer, changes: Changes) -> Optimizer:
    if changes.get("optimizer") == "lbfgs":
        return ScaledLBFGS()
    if "optimizer" in changes:
        kept: Changes = {"lr_scale": optimizer.lr_scale, "clip": optimizer.clip}
        optimizer = OPTIMIZERS[changes["optimizer"]](**_only(changes, "lr"), **kept)
    optimizer = optimizer.replace(**_only(changes, "lr", "beta", "clip"))
    if "lr_factor" in changes:
        optimizer = optimizer.scaled(changes["lr_factor"])
    return optimizer.times(warmup(changes["warmup"])) if "warmup" in changes else optimizer


def _with_penalty(problem: Problem, l2: float) -> Problem:
    if isinstance(problem, Model):
        return problem.replace(l2=l2)
    original = problem.snapshot.unchanged()

    def loss(params: Any, *rows: Any, **key: Any) -> Any:
        squares = jnp.sum(problem.layout.flatten(params) ** 2)
        return original(params, *rows, **key) + l2 / 2 * squares

    return problem.changed(loss=loss, source=None)
