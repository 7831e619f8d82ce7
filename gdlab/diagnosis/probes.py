"""The register of probes. To add one, write a function and put `@probe` above it."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

from gdlab.diagnosis.finding import Finding


class Stage(enum.IntEnum):
    """Where a fault lies. One in an early stage mimics those of the later ones."""

    DATA = enum.auto()
    LOSS = enum.auto()
    ARITHMETIC = enum.auto()
    SCALE = enum.auto()
    GRADIENT = enum.auto()
    OPTIMIZER = enum.auto()
    LANDSCAPE = enum.auto()
    COURSE = enum.auto()  # What went wrong on the way.
    STABILITY = enum.auto()
    SPEED = enum.auto()
    RESULT = enum.auto()
    VERDICT = enum.auto()

    @property
    def needs_a_mystery(self) -> bool:
        """Its evidence is a symptom of any earlier fault, so it counts only if there is none."""
        return self == Stage.ARITHMETIC or self >= Stage.LANDSCAPE

    @property
    def is_about_the_descent(self) -> bool:
        """Then it has nothing to say of a run that arrived, or whose start has no loss."""
        return Stage.OPTIMIZER <= self <= Stage.SPEED


class Probe(NamedTuple):
    look: Callable[[Any], Finding | None]
    stage: Stage
    clears: str
    when: Callable[[Any], object]
    needs_run: bool


PROBES: list[Probe] = []


def probe[Function: Callable[[Any], Finding | None]](
    stage: Stage,
    clears: str = "",
    when: Callable[[Any], object] = lambda _: True,
    needs_run: bool = True,
) -> Callable[[Function], Function]:
    """Register a function of a `Case` or, if it needs no run, of a `Subject`.

    It is asked only `when` that holds. If it finds nothing, an all-clear lists what it `clears`.
    """

    def register(look: Function) -> Function:
        PROBES.append(Probe(look, stage, clears, when, needs_run))
        PROBES.sort(key=lambda each: (each.stage, each.look.__module__))
        return look

    return register
