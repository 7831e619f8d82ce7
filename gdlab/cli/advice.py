"""A diagnosis, with the command that applies its fix."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gdlab.cli import methods, sources
from gdlab.cli.options import (
    Command,
    Method,
    New,
    Output,
    RunOptions,
    Saving,
    Source,
    Steps,
    TableOptions,
    names_in,
)
from gdlab.optimizers import Optimizer

MOST_NUMBERS_TYPED = 20


@dataclass(frozen=True)
class Advice:
    cause: str
    message: str
    changes: dict[str, Any]
    command: str | None

    def text(self) -> str:
        fix = f"\nTo apply the fix:\n  {self.command}" if self.command else ""
        return f"Diagnosis ({self.cause}): {self.message}{fix}"


def advice(run: Any, command: Command) -> Advice | None:
    """None where nothing is wrong."""
    diagnosis = run.diagnose()
    if diagnosis.cause == "none":
        return None
    fixed = _fixed(command, diagnosis.changes, run.optimizer) if diagnosis.fix is not None else None
    return Advice(diagnosis.cause, diagnosis.message, diagnosis.changes, fixed)


def _fixed(command: Command, changes: dict[str, Any], optimizer: Optimizer) -> str | None:
    """The same command with the changes; None if options cannot express them."""
    groups = [Source, Method, RunOptions, *([TableOptions] if sources.is_table(command) else [])]
    known = {name for group in groups for name in names_in(group)}
    is_too_long = np.size(changes.get("start", 0)) > MOST_NUMBERS_TYPED
    if not changes or changes.keys() - known or is_too_long:
        return None
    stale = [*names_in(Output), *names_in(New), *names_in(Steps), *names_in(Saving)]
    stale += [old for new, old in (("steps", "epochs"), ("scale", "start")) if new in changes]
    if "optimizer" in changes:
        kept = () if changes["optimizer"] == "lbfgs" else ("clip", "warmup")
        stale += [name for name in names_in(Method) if name not in kept]
    elif changes.keys() & names_in(Method) and not command.given(Method):
        # gdlab chose the optimizer, which must now be spelt out: --lr alone would mean SGD.
        if (chosen := methods.as_options(optimizer)) is None:
            return None
        changes = chosen | changes
    return str(command.changed(stale, **{k: _typed(k, value) for k, value in changes.items()}))


def _typed(name: str, value: Any) -> Any:
    if name == "start":
        return ",".join(map(repr, np.ravel(value).tolist()))
    return value if isinstance(value, bool) else str(value)
