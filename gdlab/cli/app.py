"""The verbs as Typer sees them: their options and help. gdlab.cli.verbs does the work."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

import gdlab
from gdlab.cli import check, terminal
from gdlab.cli.options import (
    Command,
    Curvature,
    Homework,
    Many,
    Method,
    New,
    Output,
    Prediction,
    RunOptions,
    Saving,
    Searching,
    Source,
    Steps,
    TableOptions,
)
from gdlab.errors import InputError
lazy from gdlab.cli import predict, verbs

BAD_INPUT = 2
INTERRUPTED = 130

VERBS: dict[str, tuple[str, tuple[type, ...]]] = {
    "minimize": ("Descend once, and say how it ended and why.", (Method, RunOptions, Steps)),
    "sweep": ("Run a grid of rates, other settings, starts and seeds.", (Method, RunOptions, Many)),
    "fit": ("Fit a model to a table.", (Method, RunOptions, New)),
    "explain": ("Find the curvature, the edge of stability and the fastest rate.", (Curvature,)),
    "tune": ("Find an optimizer's best setting.", (Method, RunOptions, Many, Searching)),
    "compare": ("Race optimizers, each one tuned first.", (Method, RunOptions, Many, Searching)),
    "check": (
        "Look for faults in a loss, its data and its model, or in homework. Exits with 1 on any.",
        (Source, check.Checking, Homework, TableOptions),
    ),
    "predict": ("Predict the rows of a table with a saved fit.", (Prediction,)),
}


def run(arguments: Sequence[str]) -> int:
    """Run one command, and give its exit status."""
    # Typer is slow to build a verb, so it gets only the one in use, if there is one.
    program = _program([verb for verb in VERBS if verb in arguments[:1]] or list(VERBS))
    try:
        program.main(_shield_minus(arguments, program), prog_name="gdlab")
    except SystemExit as end:
        return int(end.code or 0)
    return 0


def _program(verbs: list[str]) -> Any:
    app = typer.Typer(
        callback=_about,
        add_completion=False,
        no_args_is_help=True,
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    for verb in verbs:
        text, groups = VERBS[verb]
        if verb not in ("check", "predict"):
            groups = (Source, *groups, TableOptions, Output, *[Saving] * (RunOptions in groups))
        app.command(verb, help=text)(_entry(verb, groups))
    return typer.main.get_command(app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gdlab {gdlab.__version__}")
        raise typer.Exit


def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """What gradient descent does on a loss or a table, why, and what to use instead.

    Try: gdlab sweep sales --lr 0.001,0.01,0.1,0.5,0.9,1.01 --steps 200
    """


def _entry(verb: str, groups: Sequence[type]) -> Callable[..., None]:
    """A function whose parameters, which Typer reads, are all the fields of these groups."""

    def entry(**options: Any) -> None:
        try:
            if verb == "predict":
                status = predict.perform(Prediction(**options))
            elif verb == "check":
                status = check.perform(Command.of(verb, options))
            else:
                status = verbs.perform(Command.of(verb, options))
        except InputError as error:
            terminal.note(f"Error: {error}")
            status = BAD_INPUT
        except MemoryError:
            terminal.note("Error: out of memory. Use fewer runs, rows or recorded steps.")
            status = BAD_INPUT
        except KeyboardInterrupt:
            terminal.note("Interrupted.")
            status = INTERRUPTED
        raise typer.Exit(status)

    parameters = [
        inspect.Parameter(
            field.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=inspect.Parameter.empty
            if field.default is dataclasses.MISSING
            else field.default,
            annotation=field.type,
        )
        for group in groups
        for field in dataclasses.fields(group)
    ]
    entry.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    entry.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return entry


def _shield_minus(arguments: Sequence[str], program: Any) -> list[str]:
    """Put a space before a formula such as -x^4, which would otherwise be taken for an option."""
    parameters = [p for verb in program.commands.values() for p in verb.params]
    take_value = {name for p in parameters if not getattr(p, "is_flag", True) for name in p.opts}

    def is_formula(before: str, word: str) -> bool:
        return word[:1] == "-" and word[:2] != "--" and word != "-h" and before not in take_value

    pairs = zip(["", *arguments], arguments, strict=False)
    return [f" {word}" if is_formula(before, word) else word for before, word in pairs]
