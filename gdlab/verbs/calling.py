"""What every verb does with its arguments."""

import contextlib
import dataclasses
import functools
import inspect
import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gdlab.errors import InputError
from gdlab.execute import Job, Outcome, Settings
from gdlab.execute.settings import unknown_keyword
from gdlab.introspection import signature
from gdlab.optimizers import as_optimizer
from gdlab.problems import Problem
from gdlab.verbs import waiting
from gdlab.verbs.defaults import with_default_optimizer


def verb[**Arguments, Answer](function: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    """Show progress, offer the right keyword for a misspelt one, and document `{settings}`."""
    parameters = signature(function).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())

    @functools.wraps(function)
    def checked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Answer:
        for name in () if takes_any else keywords.keys() - parameters.keys():
            raise unknown_keyword(name, parameters)
        with waiting.shown():
            return function(*arguments, **keywords)

    lines = inspect.cleandoc(Settings.__doc__ or "").partition("Args:\n")[2]
    own = [line for line in textwrap.dedent(lines).splitlines() if line.split(":")[0] in parameters]
    described = "\n    ".join(own)
    checked.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("{settings}", described)
    return checked


def settings_in(arguments: Mapping[str, Any]) -> Settings:
    """Those among a verb's `locals()`."""
    names = (field.name for field in dataclasses.fields(Settings))
    return Settings(**{name: arguments[name] for name in names if name in arguments})


def checked_problem(problem: Any, maximize: bool = False) -> Problem:
    if maximize:
        return checked_problem(problem).maximized()
    if isinstance(problem, Problem):
        return problem
    if isinstance(getattr(problem, "problem", None), Problem):
        return problem.problem
    make = "gd.formula(text, x0)" if isinstance(problem, str) else "gd.Problem(loss, x0)"
    raise InputError(f"Expected a problem, not {type(problem).__name__}. Make one with {make}.")


def job_for(problem: Any, optimizer: Any, settings: Settings, **grid: Any) -> Job:
    problem = checked_problem(problem).frozen(settings.dtype)
    if optimizer is None:
        optimizer, settings = with_default_optimizer(problem, settings)
    return Job(problem, as_optimizer(optimizer), settings, **grid)


@contextlib.contextmanager
def partial_result(wrap: Callable[[Outcome], Any]) -> Iterator[None]:
    """On Ctrl-C, the KeyboardInterrupt's `result` becomes what the verb would have returned."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        if isinstance(outcome := getattr(interrupt, "result", None), Outcome):
            vars(interrupt)["result"] = wrap(outcome)
        raise
