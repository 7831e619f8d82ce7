"""A result's way out: the terminal, JSON and files."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from gdlab.cli import scripts, terminal, values
from gdlab.cli.advice import Advice, advice
from gdlab.cli.options import Command, Output, Saving, flag
from gdlab.cli.serialize import to_json, with_labels
from gdlab.errors import InputError
from gdlab.summary import Summary
from gdlab.tables import TABLE_SUFFIXES, check_output, write_table
from gdlab.verbs.result import PAGE_SUFFIXES, PLOT_SUFFIXES, Result
lazy from gdlab import saving
lazy from gdlab.views.look import Look

SUFFIXES = {"out": TABLE_SUFFIXES, "plot": PLOT_SUFFIXES, "report": PAGE_SUFFIXES}
INPUTS = ("source", "predict", "batches")
FIGURE_OPTIONS = ("kind", "xlim", "ylim", "logx", "logy", "title", "size")


@dataclass(frozen=True)
class Answer:
    """What a verb found."""

    result: Result
    table: pd.DataFrame | None  # What --out writes.
    bad_run: Any = None  # A run to diagnose.
    extra: tuple[str, pd.DataFrame] | None = None  # A further table that was asked for, by name.
    status: int = 0


def check_paths(command: Command) -> None:
    output = command[Output]
    if figure := _figure(command):
        if not output.plot:
            raise InputError(f"{flag(next(iter(figure)))} is for --plot, which is missing.")
        Look(**{name: value for name, value in figure.items() if name != "kind"})
    for name, suffixes in SUFFIXES.items():
        if (path := getattr(output, name)) is not None:
            check_output(path, inputs=_inputs(command), suffixes=suffixes)
    if (path := command[Saving].save) is not None:
        saving.check_output(path, _inputs(command))


def deliver(answer: Answer, command: Command) -> None:
    """Print the result, then its diagnosis, and write its table."""
    is_json, found = command[Output].json, None
    try:
        if not is_json:
            terminal.say(_text(answer, command))
        if answer.bad_run is not None:
            with terminal.working():
                found = advice(answer.bad_run, command)
        if found and not is_json:
            terminal.say(f"\n{found.text()}")
    finally:  # Ctrl-C in the diagnosis must not lose the result.
        _save_table(answer, command)
        _save_result(answer, command)
        if is_json:
            terminal.say(_json(answer, found))


def draw(result: Result, command: Command) -> None:
    output, inputs = command[Output], _inputs(command)
    if output.plot:
        with terminal.working():
            result.save_plot(output.plot, inputs=inputs, **_figure(command))
        terminal.note(f"Wrote {output.plot}")
    if output.report:
        with terminal.working():
            result.report(output.report, command=str(_portable(command)), inputs=inputs)
        terminal.note(f"Wrote {output.report}")


def _text(answer: Answer, command: Command) -> str:
    parts = [answer.result.summary().text()]
    if answer.extra and not command[Output].out:
        name, table = answer.extra
        parts.append(Summary(name.capitalize(), tables={"": table}).text())
    return "\n\n".join(parts)


def _json(answer: Answer, found: Advice | None) -> str:
    extras: dict[str, Any] = dict([answer.extra] if answer.extra else [])
    return to_json(answer.result, extras | ({"diagnosis": vars(found)} if found else {}))


def _save_table(answer: Answer, command: Command) -> None:
    if (path := command[Output].out) and answer.table is not None:
        write_table(with_labels(answer.table), path, inputs=_inputs(command))
        terminal.note(f"Wrote {path}")
    elif path:
        terminal.note(f"Did not write {path}: there is no usable result.")


def _save_result(answer: Answer, command: Command) -> None:
    if (path := command[Saving].save) is None:
        return
    if answer.status or not getattr(answer.result, "usable", True):  # A good one may lie there.
        terminal.note(f"Did not write {path}: there is no usable result.")
        return
    with terminal.working():
        answer.result.save(path, _inputs(command))
    terminal.note(f"Wrote {path}")


def _inputs(command: Command) -> list[str]:
    """The files that the command reads, which no output may replace."""
    named = [command.options[name] for name in INPUTS if name in command.options]
    return [scripts.file_of(name) or name for name in named]


def _figure(command: Command) -> dict[str, Any]:
    """The keywords of `save_plot`."""
    figure = {name: command.options[name] for name in FIGURE_OPTIONS if name in command.options}
    for name in figure.keys() & {"xlim", "ylim"}:
        ends = figure[name].split(",")
        figure[name] = tuple(values.number(e, flag(name)) if e.strip() else None for e in ends)
    if re.search(r"\d", figure.get("size", "")):
        sides = re.split("[x,]", figure["size"])
        figure["size"] = tuple(values.number(side, "--size") for side in sides)
    return figure


def _portable(command: Command) -> Command:
    """The command for another machine: files go by their names, and no cluster is named."""

    def without_folder(text: str) -> str:
        file = scripts.file_of(values.split_settings(text)[0]) or text
        is_path = os.path.exists(os.path.expanduser(file))  # A formula may hold a slash too.
        return text.replace(file, Path(file).name, 1) if is_path else text

    options = command.options
    written = options.keys() & {*SUFFIXES, "save"}
    files: dict[str, Any] = {name: Path(options[name]).name for name in written}
    files |= {name: without_folder(options[name]) for name in options.keys() & INPUTS}
    specs = (spec for text in options.get("optimizer", []) for spec in values.split_specs(text))
    return command.changed(["scheduler"], **files, optimizer=list(map(without_folder, specs)))
