"""Who races, and under what name."""

import collections
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gdlab.errors import InputError
from gdlab.optimizers import Optimizer, as_optimizer
from gdlab.optimizers.vicinity import Searching
from gdlab.verbs.sweep import Sweep
from gdlab.verbs.tune import Tuning
from gdlab.verbs.tune.space import is_ready, search_space


@dataclass(frozen=True)
class Entrant:
    """One optimizer at one batch size, after its final runs."""

    label: str
    final: Sweep
    tuning: Tuning | None  # None if it ran as given.


def labelled(optimizers: Any) -> dict[str, Any]:
    """The optimizers by distinct labels. Any that cannot run is refused before the race begins."""
    if not isinstance(optimizers, Mapping | list | tuple) or is_ready(optimizers) or not optimizers:
        raise InputError("compare takes a list of optimizers, such as [gd.SGD, gd.Adam].")
    given = list(optimizers.values() if isinstance(optimizers, Mapping) else optimizers)
    given = [_settled(optimizer) for optimizer in given]
    examples = [_example(optimizer) for optimizer in given]
    if isinstance(optimizers, Mapping):
        names = [str(name) for name in optimizers]
    else:
        short = [_name(example) for example in examples]
        names = [
            repr(example) if short.count(name) > 1 and is_ready(optimizer) else name
            for name, example, optimizer in zip(short, examples, given, strict=True)
        ]
    seen: collections.Counter[str] = collections.Counter()
    result = {}
    for name, optimizer in zip(names, given, strict=True):
        seen[name] += 1
        result[name if seen[name] == 1 else f"{name} #{seen[name]}"] = optimizer
    return result


def _settled(optimizer: Any) -> Any:
    """An instance in place of a class or factory that has nothing to tune."""
    if is_ready(optimizer):
        return optimizer
    space = search_space(optimizer, {}, steps=1)
    finds_its_steps = isinstance(space.template, Searching)
    needs_tuning = any(axis.is_given or not finds_its_steps for axis in space.ranges)
    return optimizer if needs_tuning else space.template


def _example(optimizer: Any) -> Optimizer:
    if not is_ready(optimizer):
        return search_space(optimizer, {}, steps=1).template
    instance = as_optimizer(optimizer)
    if instance.axes:
        raise InputError(
            f"{instance!r} holds several values of {', '.join(instance.axes)}. List an optimizer "
            "for each, or give a range to tune, as in functools.partial(gd.Adam, lr=(1e-4, 1))."
        )
    return instance


def _name(optimizer: Optimizer) -> str:
    is_nesterov = optimizer.hyperparameters.get("nesterov") is True
    return "Nesterov" if is_nesterov and optimizer.name == "Momentum" else optimizer.name
