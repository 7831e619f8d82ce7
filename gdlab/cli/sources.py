"""From a command's source to a table or a problem."""

import inspect
import os
import re
from typing import Any

import pandas as pd

from gdlab.cli import scripts, values
from gdlab.cli.options import Command, Source, TableOptions, flag
from gdlab.cli.points import first_point, points
from gdlab.errors import InputError, unknown_name
from gdlab.introspection import signature
from gdlab.problems import SALES_TABLE, Problem, formula
from gdlab.problems.builtin import BUILT_IN, REVENUE
lazy from gdlab.tables import read_table
lazy from gdlab.verbs.fit import table_problem

_FILE_NAME = re.compile(r".*\.(csv|tsv|txt|dat|data|xls\w?|ods|parquet|pq)", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d]{3,}")
# The built-in problems that are tables too, with their targets and features.
BUILT_IN_TABLES = {
    "sales": (SALES_TABLE, "monto", ["unidades", "satisfaccion"]),
    "revenue": ({"month": range(1, 13), "revenue": REVENUE}, "revenue", ["month"]),
}


def is_table(command: Command) -> bool:
    source = command[Source].source
    wants_table = command.verb == "fit" or bool(command.given(TableOptions))
    return command[TableOptions].target is not None or (source in BUILT_IN_TABLES and wants_table)


def table_arguments(command: Command) -> dict[str, Any]:
    """The keywords that `fit` and `table_problem` share."""
    source, arguments = command[Source].source, command.given(TableOptions)
    if command[Source].maximize:
        raise InputError("--maximize is for a function. A model's error on a table is minimised.")
    for name in arguments.keys() & {"features", "exclude", "categorical", "missing"}:
        arguments[name] = values.names(arguments[name])
    if "fixed" in arguments:
        arguments["fixed"] = values.by_name(arguments["fixed"], "--fixed")
    if texts := command[Source].bounds:
        arguments["bounds"] = values.ranges(texts, "--bounds")
        if not isinstance(arguments["bounds"], dict):
            raise InputError("For a table, --bounds names each coefficient, as in a=0:,b=-1:1.")
    if "hidden" in arguments:
        layers = arguments["hidden"].split(",")
        arguments["hidden"] = [values.whole(units, "--hidden") for units in layers]
    if source in BUILT_IN_TABLES and not os.path.isfile(source):
        table, target, features = BUILT_IN_TABLES[source]
        usual = {} if "target" in arguments else {"target": target, "features": features}
        return {"table": table} | usual | arguments
    if source in BUILT_IN and not os.path.isfile(source):
        raise InputError(f"--target is for a table, and {source} is a loss.")
    return {
        "table": scripts.load(source, "table") if scripts.file_of(source) else source
    } | arguments


def problem_and_starts(command: Command) -> tuple[Problem, Any]:
    """The problem, moved to its start if there is one; the starts, if there are several."""
    texts = command[Source].start or []
    problem = _table_problem(command) if is_table(command) else _named_problem(command)
    if (bounds := command[Source].bounds) and not is_table(command):
        problem = problem.within(values.ranges(bounds, "--bounds"))
    if command[Source].maximize:
        problem = problem.maximized()
    if not texts:
        return problem, None
    starts = points(texts, problem, "--start", rest=problem.x0 if is_table(command) else None)
    return (problem, starts) if len(starts) > 1 else (problem.starting_at(starts[0]), None)


def problem(command: Command) -> Problem:
    """The problem of a verb that takes one start."""
    found, starts = problem_and_starts(command)
    if starts is not None:
        raise InputError(
            f"--start gives {len(starts):,} starts, but {command.verb} takes one. Use gdlab sweep."
        )
    return found


def check_file(path: str) -> None:
    if not os.path.isfile(os.path.expanduser(path)):
        raise InputError(f"There is no file {path}.")


def _table_problem(command: Command) -> Problem:
    start = first_point(command[Source].start)
    named: dict[str, Any] = {"start": start} if isinstance(start, dict) else {}
    return table_problem(**table_arguments(command), **named, seed=command.options.get("seed", 0))


def _named_problem(command: Command) -> Problem:
    source, start = command[Source].source, first_point(command[Source].start)
    name, settings = values.split_settings(source)
    is_code = scripts.file_of(source) or name.casefold() in BUILT_IN
    if not is_code and (os.path.isfile(source) or _FILE_NAME.fullmatch(source)):
        raise _needs_target(command)
    if _WORD.fullmatch(name) and not is_code:
        raise unknown_name("built-in problem", name, BUILT_IN)
    for option in command.given(TableOptions):
        raise InputError(f"{flag(option)} is for a table with --target, and {source:.60} is none.")
    if scripts.file_of(source):
        return _from_script(source, start)
    if is_code:
        return _built_in(name.casefold(), settings)
    return formula(source, start if isinstance(start, dict | None) else 0)


def _needs_target(command: Command) -> InputError:
    given = command.given(TableOptions)
    reading = {name: given[name] for name in given.keys() & {"sep", "sheet", "header"}}
    columns = list(read_table(command[Source].source, **reading).columns)
    listed = ", ".join(columns[:30]) + (", ..." if len(columns) > 30 else "")
    return InputError(f"A table needs --target, the column to predict. Its columns: {listed}")


def _built_in(name: str, settings: dict[str, str]) -> Problem:
    known = signature(BUILT_IN[name]).parameters
    for setting in settings.keys() - known.keys():
        if not known:
            raise InputError(f"The problem {name} has no settings.")
        raise unknown_name(f"setting of {name} named", setting, known)
    if "dimension" in settings:
        values.check_size(values.whole(settings["dimension"], "dimension"), "dimension")
    read = {key: values.whole if key == "dimension" else values.number for key in settings}
    return BUILT_IN[name](**{key: read[key](text, key) for key, text in settings.items()})


def _from_script(source: str, start: Any) -> Problem:
    """A Problem, a function that makes one, or a loss that --start completes."""
    found = scripts.load(source, "problem")
    if inspect.isfunction(found) and _takes_nothing(found):
        found = scripts.guarded(scripts.file_of(source) or source, found)
    if isinstance(found, Problem):
        return found
    if isinstance(found, pd.DataFrame):
        raise InputError(f"{source} is a table, so it needs --target, the column to predict.")
    if not callable(found):
        raise InputError(f"{source} must be a gd.Problem or a loss, not {type(found).__name__}.")
    if start is None:
        raise InputError(f"{source} is a loss, so it needs --start, as in --start 0,0.")
    return Problem(found, start)


def _takes_nothing(function: Any) -> bool:
    return all(p.default is not p.empty for p in signature(function).parameters.values())
