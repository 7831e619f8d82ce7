"""The gradients and optimizers in a student's file, found by their names, and checked."""

import functools
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gdlab as gd
from gdlab.cli import methods, scripts, serialize, sources, terminal
from gdlab.cli.options import Command, Homework, Source
from gdlab.cli.points import only_point
from gdlab.errors import InputError
from gdlab.verbs.checks.homework import RATE, rule_named
from gdlab.verbs.checks.signatures import argument_names, takes_the_loss
from gdlab.verbs.result import Result

DEFINITION = re.compile(r"^(?:def +|class +|(?=\w+ *= *lambda))([^\W_]\w*)", re.MULTILINE)
GRADIENT = re.compile(r"_?(grad(ient)?s?|deriv(ative)?s?|prime)_?|^d(?=[a-zA-Z]\d?$|_|loss|cost)_?")
PARTIAL = re.compile(r"d(f|g|J|L|loss|cost)_?d(\w+)")  # Such as df_dx.
# Methods and derivatives for which there is nothing to compare with.
OTHER = re.compile(r"newton|bfgs|secant|line_?search|backtrack|armijo|ascent|hess", re.IGNORECASE)
LOSS = re.compile(r"f|J|L|.*(loss|cost|mse|error|objective).*")


def checks(command: Command) -> dict[str, Result | str]:
    """By name, each one's check, or why there is none. Empty if the command is not for these."""
    options = command[Homework]
    reference = options.gradient or command[Source].source
    file = scripts.file_of(reference)
    if file is None:
        if options.gradient or options.reference:
            raise InputError(f"Name a Python file, as in homework.py:name, not {reference:.60}.")
        return {}
    asked = reference[len(file) + 1 :]
    names = [asked] if asked else _defined(file)
    if options.reference and not asked:
        raise InputError(f"--reference is for one optimizer, as in {file}:step.")
    others = [name for name in names if OTHER.search(name) and not options.reference]
    rules = [n for n in names if options.reference or (rule_named(n) and n not in others)]
    gradients = [name for name in names if _is_gradient(name) and name not in rules + others]
    if options.gradient:
        rules, others, gradients = [], [], names if asked else gradients
        if not gradients:
            raise InputError(f"Say which function of {file} is the gradient, as in {file}:name.")
    if not (rules or gradients or (others and (asked or not _has_problem(file)))):
        return {}

    contents = scripts.contents(file)
    given = sources.problem(command) if options.gradient else None

    def check(name: str) -> Result:
        mine = scripts.named(contents, name, file)
        if name in rules:
            return _optimizer_check(mine, options.reference)
        if name in others:
            raise InputError(
                f"gdlab has no reference for {name}. It checks gradients, and rules that use only "
                "the gradient to descend; name the rule with --reference."
            )
        if partial := PARTIAL.fullmatch(name):
            mine = _whole_gradient(partial[1], mine, contents)
        if given:
            return gd.check_gradient(given, mine)
        at = only_point(command[Source].start)
        return gd.check_gradient(_loss_for(name, contents, file), mine, at)

    # Partial derivatives of one loss make one gradient.
    groups: dict[str, list[str]] = {}
    for name in gradients + rules + others:
        partial = PARTIAL.fullmatch(name)
        groups.setdefault(f"d{partial[1]}/" if partial else name, []).append(name)
    found = {
        ", ".join(group): check(group[0]) if asked else _tried(check, group[0])
        for group in groups.values()
    }
    if not (asked or given) and isinstance(problem := contents.get("problem"), gd.Problem):
        found["problem"] = gd.check(problem)
    return found


def deliver(found: dict[str, Result | str], as_json: bool) -> bool:
    """Print the checks, and say whether all passed."""
    passed = all(getattr(each, "ok", getattr(each, "passed", False)) for each in found.values())
    if as_json:
        checks = {
            name: {"ok": False, "message": each} if isinstance(each, str) else each
            for name, each in found.items()
        }
        terminal.say(json.dumps(serialize.plain({"passed": passed, "checks": checks})))
    else:
        terminal.say("\n\n".join(f"{name}: {each}" for name, each in found.items()))
    return passed


def _defined(file: str) -> list[str]:
    """Read without running it, since a file with no homework is run later."""
    sources.check_file(file)
    text = Path(file).expanduser().read_text(encoding="utf-8", errors="replace")
    return list(dict.fromkeys(DEFINITION.findall(text)))


def _has_problem(file: str) -> bool:
    text = Path(file).expanduser().read_text(encoding="utf-8", errors="replace")
    return bool(re.search(r"^(def +)?problem\b", text, re.MULTILINE))


def _is_gradient(name: str) -> bool:
    return bool(GRADIENT.search(name) or PARTIAL.fullmatch(name))


def _partials(loss: str, mine: Any, contents: dict[str, Any]) -> dict[str, Any]:
    """The file's partial derivatives of this loss, by variable, in the order of the arguments."""
    matches = filter(None, map(PARTIAL.fullmatch, contents))
    by_variable = {match[2]: contents[match[0]] for match in matches if match[1] == loss}
    return {name: by_variable[name] for name in argument_names(mine, 0) if name in by_variable}


def _whole_gradient(loss: str, mine: Any, contents: dict[str, Any]) -> Callable[..., Any]:
    parts = list(_partials(loss, mine, contents).values()) or [mine]

    @functools.wraps(mine)
    def gradient(*args: Any, **keywords: Any) -> Any:
        values = tuple(part(*args, **keywords) for part in parts)
        return values if len(values) > 1 else values[0]

    return gradient


def _tried(check: Callable[[str], Result], name: str) -> Result | str:
    try:
        return check(name)
    except InputError as error:
        return str(error) if " fails" in str(error) else f"It could not be checked. {error}"


def _optimizer_check(mine: Any, spec: str | None) -> Result:
    reference = methods.at_some_rate(spec, RATE) if spec else None
    if isinstance(mine, type) and issubclass(mine, gd.Optimizer):
        rate = reference.hyperparameters.get("lr", RATE) if reference else RATE
        mine = scripts.guarded(mine.__name__, mine, rate)
    return gd.check_optimizer(mine, reference)


def _loss_for(gradient: str, contents: dict[str, Any], file: str) -> Any:
    """Its namesake, as `mse` is of `mse_grad`; else `problem`; else the loss with its arguments."""
    defined = [
        name for name in _defined(file) if callable(contents.get(name)) and not _is_gradient(name)
    ]
    partial = PARTIAL.fullmatch(gradient)
    stem = partial[1] if partial else GRADIENT.sub("", gradient)
    losses = [name for name in defined if name == stem]
    losses = losses or ["problem"] * isinstance(contents.get("problem"), gd.Problem)
    losses = losses or [name for name in defined if LOSS.fullmatch(name)]
    if takes_the_loss(contents[gradient]):  # It must suit any.
        return gd.problems.himmelblau()
    if len(losses) > 1:
        own = argument_names(contents[gradient], 0)
        losses = [name for name in losses if argument_names(contents[name], 0) == own]
    if len(losses) != 1:
        raise InputError(
            f"Say which loss {gradient} is the gradient of: put it in the file as `loss`, or name "
            f"it, as in `gdlab check revenue --gradient {file}:{gradient}`."
        )
    return contents[losses[0]]
