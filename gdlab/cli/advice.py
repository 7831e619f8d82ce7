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
from gdlab.execute.settings import DEFAULT_STEPS
from gdlab.verbs.run import Run

MOST_NUMBERS_TYPED = 20


@dataclass(frozen=True)
class Advice:
    cause: str
    message: str
    changes: dict[str, Any]
    command: str | None
    findings: list[Any]

    def text(self) -> str:
        fix = f"\nTo apply the fix:\n  {self.command}" if self.command else ""
        others = "".join(f"\nAlso ({each.cause}): {each.message}" for each in self.findings[1:])
        return f"Diagnosis ({self.cause}): {self.message}{fix}{others}"


def advice(run: Run, command: Command) -> Advice | None:
    """None where nothing is wrong."""
    diagnosis = run.diagnose()
    if diagnosis.cause == "none":
        return None
    fixed = None if diagnosis.fix is None else _fixed(_alone(command, run), diagnosis.changes, run)
    return Advice(diagnosis.cause, diagnosis.message, diagnosis.changes, fixed, diagnosis.findings)


def _alone(command: Command, run: Run) -> Command:
    """A sweep's command for just the run that was diagnosed: the fix was tried on that one."""
    if command.verb != "sweep":
        return command
    job, own = run.job, {}
    for name, value in run.optimizer.hyperparameters.items():
        is_swept = any(mark in str(command.options.get(name, "")) for mark in ",:")
        own |= {name: value} if is_swept and name in names_in(Method) else {}
    if "batch_size" in command.options:
        own["batch_size"] = job.batch_sizes[0]
    if "seeds" in command.options:
        own["seed"] = job.settings.seed
    if job.starts is not None:
        own["start"] = job.x0
    return command.changed(["seeds"], **{name: _typed(name, value) for name, value in own.items()})


def _fixed(command: Command, changes: dict[str, Any], run: Run) -> str | None:
    """The same command with the changes; None if options cannot express them."""
    groups = [Source, Method, RunOptions, *([TableOptions] if sources.is_table(command) else [])]
    known = {name for group in groups for name in names_in(group)}
    is_too_long = np.size(changes.get("start", 0)) > MOST_NUMBERS_TYPED
    if not changes or changes.keys() - known or is_too_long:
        return None
    if "schedule" in command.options and changes.keys() & {"steps", "batch_size", "optimizer"}:
        return None  # The schedule would stretch with the budget, as it did not in the trial.
    stale = [*names_in(Output), *names_in(New), *names_in(Steps), *names_in(Saving)]
    stale += [old for new, old in (("steps", "epochs"), ("scale", "start")) if new in changes]
    if "optimizer" in changes:
        kept = () if changes["optimizer"] == "lbfgs" else ("clip", "warmup")
        stale += [name for name in names_in(Method) if name not in kept]
    elif not command.given(Method) and (run.job.is_noisy or changes.keys() & names_in(Method)):
        # gdlab chose the optimizer, which must now be spelt out: --lr alone would mean SGD.
        if (chosen := methods.as_options(run.optimizer)) is None:
            return None
        changes = chosen | changes
    has_budget = command.options.keys() & {"steps", "epochs", "batches"}
    if "optimizer" in changes and not has_budget and run.job.budget != DEFAULT_STEPS:
        changes = {"steps": run.job.budget} | changes  # gdlab chose that too.
    return str(command.changed(stale, **{k: _typed(k, value) for k, value in changes.items()}))


def _typed(name: str, value: Any) -> Any:
    if name == "start":
        return ",".join(map(repr, np.ravel(value).tolist()))
    return value if isinstance(value, bool) else str(value)
