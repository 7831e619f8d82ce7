"""`gdlab check`: the faults that show without training. It exits with 1 if it finds any."""

from dataclasses import dataclass
from typing import Annotated

import gdlab as gd
from gdlab.cli import terminal
from gdlab.cli.options import Command, Text, option
lazy from gdlab.cli import homework, keywords, serialize, sources

FOUND_A_FAULT = 1


@dataclass(frozen=True)
class Checking:
    """What only `check` takes."""

    batch_size: Annotated[Text, option("Run", "N", "Rows in a step of your training")] = None
    seed: Annotated[int | None, option("Run", "N", "For batches and random starts")] = None
    dtype: Annotated[Text, option("Run", "TYPE", "float64 or float32")] = None
    json: Annotated[bool, option("Output", " ", "Print one JSON object", "--json")] = False


def perform(command: Command) -> int:
    with terminal.working():
        found = homework.checks(command)
    if found:
        return 0 if homework.deliver(found, command[Checking].json) else FOUND_A_FAULT
    with terminal.working():
        problem = sources.problem(command)
        result = gd.check(problem, **keywords.of(command, lambda: problem))
    is_json = command[Checking].json
    terminal.say(serialize.to_json(result, {}) if is_json else result.summary().text())
    return 0 if result.passed else FOUND_A_FAULT
