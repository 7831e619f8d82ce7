"""Each verb: turn the options into its arguments, and call it."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import pandas as pd

import gdlab as gd
from gdlab.cli import cluster, keywords, methods, output, sources, terminal, values
from gdlab.cli.options import Command, Curvature, Many, New, Searching, Source, Steps, TableOptions
from gdlab.cli.output import Answer
from gdlab.cli.points import only_point, points
from gdlab.cli.serialize import with_flat_columns
from gdlab.errors import InputError
from gdlab.problems import Problem

NO_USABLE_MODEL = 1
MOST_STEPS_WALKED = 1000
GOOD_ENDS = ("converged", "reached")


def perform(command: Command) -> int:
    """Run the command, deliver what it found, and give the exit status."""
    output.check_paths(command)
    try:
        with terminal.working():
            answer = VERBS[command.verb](command)
    except KeyboardInterrupt as interrupt:
        if (result := getattr(interrupt, "result", None)) is not None:
            table = result.history if isinstance(result, gd.Run) else getattr(result, "table", None)
            output.deliver(Answer(result, table), command)
        raise
    output.deliver(answer, command)
    output.draw(answer.result, command)
    return answer.status


def minimize(command: Command) -> Answer:
    problem = sources.problem(command)
    run = gd.minimize(problem, methods.optimizer(command), **keywords.of(command, lambda: problem))
    bad_run = None if run.status in GOOD_ENDS else run
    if command[Steps].walkthrough:
        is_asked = "steps" in command.options
        steps = (
            run.walkthrough(min(run.steps, MOST_STEPS_WALKED)) if is_asked else run.walkthrough()
        )
        return Answer(run, steps, bad_run, extra=("walkthrough", steps))
    return Answer(run, run.history, bad_run)


def sweep(command: Command) -> Answer:
    optimizer = methods.optimizer(command)
    if optimizer is None and not command.options.keys() & {"start", "seeds", "batch_size"}:
        raise InputError("A sweep needs rates, as in --lr 0.01,0.1 or --lr log:1e-4:1:50.")
    with _many_runs(command) as (problem, how):
        runs = gd.sweep(problem, optimizer, **how)
    # Failures among successes are what a sweep is for. With no success, ask why.
    has_success = runs.table["status"].isin(GOOD_ENDS).any()
    return Answer(runs, runs.table, None if has_success else runs.best)


def fit(command: Command) -> Answer:
    new_rows = command[New].predict
    if not sources.is_table(command):
        return _fit_loss(command)
    arguments = sources.table_arguments(command)
    if new_rows is not None:
        sources.check_file(new_rows)
    how = keywords.of(command, lambda: sources.problem(command))
    start, optimizer = only_point(command[Source].start), methods.optimizer(command)
    model = gd.fit(**arguments, start=start, optimizer=optimizer, **how)
    if not model.usable:
        return Answer(model, None, model.judged_run, status=NO_USABLE_MODEL)
    # A network, or a model on minibatches, is expected to use up its budget.
    is_open_ended = model.status == "unfinished" and optimizer is None
    bad_run = None if model.status in GOOD_ENDS or is_open_ended else model.judged_run
    if new_rows is not None:
        predictions = model.prediction_table(new_rows)
        return Answer(model, predictions, bad_run, ("predictions", predictions))
    return Answer(model, _estimates(model), bad_run)


def explain(command: Command) -> Answer:
    problem, options = sources.problem(command), command[Curvature]
    how: dict[str, Any] = {}
    if options.at is not None:
        at = points([options.at], problem, "--at")
        if len(at) > 1:
            raise InputError(f"--at takes one point, not {len(at):,}.")
        how["at"] = problem.layout.unflatten(at[0])
    if options.beta is not None:
        how["beta"] = values.number(options.beta, "--beta")
    explanation = gd.explain(problem, **how)
    return Answer(explanation, explanation.table)


def tune(command: Command) -> Answer:
    chosen = methods.choice(command) or methods.PLAIN_DESCENT
    with _many_runs(command) as (problem, how):
        tuning = gd.tune(problem, chosen.to_tune(), **how, **_searching(command, problem))
    return Answer(tuning, tuning.table)


def compare(command: Command) -> Answer:
    rivals = [rival.to_race() for rival in methods.rivals(command)]
    with _many_runs(command) as (problem, how):
        comparison = gd.compare(problem, rivals, **how, **_searching(command, problem))
    return Answer(comparison, comparison.table)


VERBS = {verb.__name__: verb for verb in (minimize, sweep, fit, explain, tune, compare)}


def _searching(command: Command, problem: Problem) -> dict[str, Any]:
    """The table has been split already, so of --holdout only a 0 is left to say."""
    holdout = None if problem.validation else command[TableOptions].holdout
    schedule = methods.is_schedule_tuned(command)
    return command.given(Searching) | {"holdout": holdout, "schedule": schedule}


def _estimates(model: gd.Fit) -> pd.DataFrame:
    """The coefficients, then their errors and 95% intervals. A network has its history instead."""
    intervals = model.intervals()
    if intervals is None:
        return model.run.history
    errors = {"stderr": model.stderr, "ci95_low": intervals["low"], "ci95_high": intervals["high"]}
    return pd.concat([model.coefficients, with_flat_columns(pd.concat(errors, axis=1))], axis=1)


def _fit_loss(command: Command) -> Answer:
    """With a loss in place of a table, the model is the point that minimises it."""
    if command[New].predict is not None:
        sources.problem(command)  # A table that lacks its --target has a message of its own.
        raise InputError("--predict needs a model of a table, and this source is a loss.")
    answer = minimize(command)
    if answer.bad_run is not None and answer.bad_run.status == "diverged":
        return dataclasses.replace(answer, status=NO_USABLE_MODEL)
    return answer


@contextlib.contextmanager
def _many_runs(command: Command) -> Iterator[tuple[Problem, dict[str, Any]]]:
    """The problem and keywords of sweep, tune and compare, with any cluster connected."""
    many = command[Many]
    with cluster.connected(many.scheduler) as executor:
        problem, starts = sources.problem_and_starts(command)
        seeds = None if many.seeds is None else values.wholes(many.seeds, "--seeds")
        how = keywords.of(command, lambda: problem)
        yield problem, {"starts": starts, "seeds": seeds} | how | executor
