"""Changes to a run, as a dict under the options' names.

Each kind is one entry of `KINDS`, which both makes it and words it. So the changes that a
diagnosis reports are exactly those it ran.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.errors import InputError
from gdlab.execute import Job
from gdlab.optimizers import SGD, Adam, Momentum, Optimizer, ScaledLBFGS
from gdlab.problems.models import Model
from gdlab.summary import count, number

Changes = dict[str, Any]

OPTIMIZERS: dict[str, type[Optimizer]] = {"sgd": SGD, "momentum": Momentum, "adam": Adam}
MOST_LISTED = 5


class Kind(NamedTuple):
    make: Callable[[Job, Any], Job]
    words: Callable[[Any], str]


def warmup(steps: int) -> Callable[[Any], Any]:
    """An `lr_scale` that raises the rate evenly to its full value over the first `steps` steps."""
    if not steps >= 1:
        raise InputError(f"warmup must be 1 step or more, not {steps}.")
    return lambda step: jnp.minimum(1, (step + 1) / steps)


def apply(job: Job, changes: Changes) -> Job:
    """The single job, changed."""
    for name, kind in KINDS.items():
        job = kind.make(job, changes[name]) if name in changes else job
    return job


def in_words(changes: Changes) -> str:
    """The changes as the start of a sentence: "At lr 0.5", or "With float64 and lr 0.5"."""
    parts = [kind.words(changes[name]) for name, kind in KINDS.items() if name in changes]
    return f"{'At' if changes.keys() == {'lr'} else 'With'} {listed(parts, most=len(parts))}"


def rate_change(optimizer: Optimizer, factor: float) -> Changes:
    """The change that multiplies the rate by about `factor`, to a round figure."""
    rate = optimizer.hyperparameters.get("lr")
    if rate is None or callable(rate):
        return {"lr_factor": rounded(factor)}
    return {"lr": rounded(float(rate or 1e-3) * factor)}


def rate_in_words(optimizer: Optimizer) -> str:
    rate = optimizer.hyperparameters.get("lr")
    return "the rate" if rate is None or callable(rate) else f"lr {number(float(rate))}"


def rows_in_words(rows: list[int]) -> str:
    return f"row{'' if len(rows) == 1 else 's'} {listed([str(row) for row in rows])}"


def listed(names: list[str], most: int = MOST_LISTED) -> str:
    shown = names if len(names) <= most else [*names[:most], f"{len(names) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def rounded(value: float, digits: int = 1) -> float:
    return float(f"{value:.{digits}g}")


def array_names(rows: Any) -> list[str]:
    return [f"data{jax.tree_util.keystr(path)}" for path, _ in jax.tree.leaves_with_path(rows)]


def _setting(name: str, words: Callable[[Any], str]) -> Kind:
    return Kind(lambda job, value: job.with_settings(**{name: value}), words)


def _of_optimizer(change: Callable[[Optimizer, Any], Optimizer], words: str) -> Kind:
    return Kind(
        lambda job, value: dataclasses.replace(job, optimizer=change(job.optimizer, value)),
        lambda value: words.format(number(value, 12)),
    )


def _hyperparameter(name: str, words: str) -> Kind:
    return _of_optimizer(lambda optimizer, value: optimizer.replace(**{name: value}), words)


def _scaled(job: Job, scale: bool) -> Job:
    assert isinstance(job.problem, Model)
    return dataclasses.replace(job, problem=job.problem.with_scale(scale), starts=None)


def _penalised(job: Job, l2: float) -> Job:
    problem = job.problem
    if isinstance(problem, Model):
        return dataclasses.replace(job, problem=problem.replace(l2=l2))
    original = problem.snapshot.unchanged()

    def loss(params: Any, *rows: Any, **keywords: Any) -> Any:
        penalty = l2 / 2 * jnp.sum(problem.layout.flatten(params) ** 2)
        value = original(params, *rows, **keywords)
        return (value[0] + penalty, *value[1:]) if isinstance(value, tuple) else value + penalty

    return dataclasses.replace(job, problem=problem.changed(loss=loss, source=None))


def _without_rows(job: Job, rows: list[int]) -> Job:
    kept, settings = np.delete(np.arange(job.problem.rows), rows), job.settings
    if settings.batches is not None:  # The next row stands in for one that is dropped.
        settings = settings.replace(batches=np.searchsorted(kept, settings.batches) % len(kept))
    return dataclasses.replace(job, problem=job.problem.on_rows(kept), settings=settings)


def _divided(job: Job, divisors: dict[str, float]) -> Job:
    def divide(rows: Any) -> Any:
        arrays, structure = jax.tree.flatten(rows)
        pairs = zip(array_names(rows), arrays, strict=True)
        return jax.tree.unflatten(
            structure, [a / divisors[k] if k in divisors else a for k, a in pairs]
        )

    problem = job.problem
    rows = {"data": divide(problem.data), "validation": divide(problem.validation)}
    return dataclasses.replace(job, problem=problem.changed(**rows, source=None))


def _starting_at(job: Job, start: Any) -> Job:
    return dataclasses.replace(job, starts=np.array([start]))


def _rescaled(job: Job, factors: dict[str, float]) -> Job:
    layout = job.problem.layout
    each = np.repeat([factors.get(path, 1) for path in layout.paths], np.diff(layout.offsets))
    return _starting_at(job, job.x0 * each)


def _with_rule(job: Job, name: str) -> Job:
    kept: Changes = {"lr": 0.0, "lr_scale": job.optimizer.lr_scale, "clip": job.optimizer.clip}
    rule = ScaledLBFGS() if name == "lbfgs" else OPTIMIZERS[name](**kept)
    return dataclasses.replace(job, optimizer=rule)


def _start_in_words(start: list[float]) -> str:
    if len(start) > MOST_LISTED:
        return "the start moved at random"
    values = ", ".join(number(value, 12) for value in start)
    return f"the start at {values}" if len(start) == 1 else f"the start at ({values})"


def _each(words: str) -> Callable[[dict[str, float]], str]:
    return lambda by_name: listed([words.format(k, number(v)) for k, v in by_name.items()])


# In the order in which they are made, and named.
KINDS = {
    "scale": Kind(_scaled, lambda _: "the columns scaled (scale=True)"),
    "divide": Kind(_divided, _each("{} divided by {}")),
    "l2": Kind(_penalised, lambda l2: f"a penalty of l2 = {number(l2)}"),
    "drop_rows": Kind(_without_rows, lambda rows: f"{rows_in_words(rows)} left out"),
    "dtype": _setting("dtype", str),
    "start": Kind(_starting_at, _start_in_words),
    "rescale": Kind(_rescaled, _each("{} multiplied by {}")),
    "optimizer": Kind(_with_rule, lambda k: OPTIMIZERS[k].__name__ if k != "lbfgs" else "L-BFGS"),
    "lr": _hyperparameter("lr", "lr {}"),
    "beta": _hyperparameter("beta", "beta {}"),
    "damping": _hyperparameter("damping", "damping {}"),
    "weight_decay": _hyperparameter("weight_decay", "weight decay {}"),
    "lr_factor": _of_optimizer(lambda rule, by: rule.scaled(by), "the rate multiplied by {}"),
    "clip": _hyperparameter("clip", "gradients clipped to a length of {} (clip)"),
    "warmup": _of_optimizer(lambda rule, n: rule.times(warmup(n)), "a warm-up of {} steps"),
    "batch_size": _setting("batch_size", lambda size: f"batches of {count(size, 'row')}"),
    "steps": _setting("steps", lambda steps: f"up to {count(steps, 'step')}"),
}
