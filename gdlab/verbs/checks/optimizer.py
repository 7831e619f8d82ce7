"""Compare an update rule written by hand with a reference, step by step."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from gdlab.core.arrays import precision
from gdlab.errors import InputError
from gdlab.optimizers import Optimizer, as_optimizer
from gdlab.optimizers.base import Context, is_axis
from gdlab.summary import Summary, count, number
from gdlab.verbs.checks import homework
from gdlab.verbs.checks.homework import Homework
from gdlab.verbs.checks.textbooks import other_forms
from gdlab.verbs.result import Result

TOLERANCE = 1e-6  # Several of Optax's schedules compute in float32.
MOST_STEPS = 10_000
ODD_RATE = 0.0037  # For a rule that takes a rate: no one writes this into the formula instead.


@dataclass(frozen=True, repr=False, eq=False)
class OptimizerCheck(Result):
    """`step` is the first at which the rules differ, counted from 0; `table` shows that step."""

    message: str
    step: int | None
    table: pd.DataFrame

    fields = ("ok", "message", "step", "table")

    @property
    def ok(self) -> bool:
        return self.step is None

    def __bool__(self) -> bool:
        return self.ok

    def summary(self) -> Summary:
        return Summary(self.message, tables={} if self.ok else {"Updates at that step": self.table})

    def call(self) -> str:
        return "gd.check_optimizer(mine, reference)"


def check_optimizer(mine: Any, reference: Any = None, steps: int = 100) -> OptimizerCheck:
    """Feed both rules the same gradients, and find the first step at which they move differently.

    Args:
        mine: A `gd.Optimizer`, or a function or class of plain NumPy: one step, such as
            `adam(x, grad, m, v, t, lr)`, or the whole loop, such as `adam(grad, x0, lr, steps)`.
        reference: One of gdlab's optimizers or one of Optax's, whose settings a plain function or
            class is given. By default, the one that `mine` is named after, in any usual form.
        steps: How many to compare.

    Returns:
        An `OptimizerCheck`, with `ok`, a `message`, and the `step` at which they part.

    >>> check_optimizer(lambda x, grad, lr: x - lr * grad, SGD(0.1)).ok
    """
    if not (isinstance(steps, int) and 1 <= steps <= MOST_STEPS):
        raise InputError(f"steps must be a whole number from 1 to {MOST_STEPS:,}, not {steps!r}.")
    probes, start, gradients = _probes(steps)
    allows_other_forms = reference is None
    if homework.is_plain(mine):
        mine = Homework(mine)
        reference = _single(reference or namesake(mine))
        mine = mine.with_settings(reference.hyperparameters)
        paths = mine.paths(start, gradients)
    else:
        mine = _single(mine)
        reference = _single(reference or namesake(mine))
        paths = [_path(mine, start, gradients)]
    expected_path = _path(reference, start, gradients)
    expected = np.diff(expected_path, axis=0)
    yours, differs = _closest(paths, expected_path)
    step = int(differs.any(axis=1).argmax())
    table = pd.DataFrame(
        {
            "probe": probes,
            "x": expected_path[step],
            "gradient": gradients[step],
            "yours": yours[step],
            "reference": expected[step],
            "differs": differs[step],
        }
    )
    theirs = f"the reference {mine.name}" if mine.name == reference.name else reference.name
    agrees = f"{mine.name} agrees with {theirs} for {count(len(yours), 'step')}"
    if not differs.any():
        return OptimizerCheck(f"{agrees}.", None, table.iloc[:0])
    knows_eps = "eps" in homework.translated(mine.hyperparameters, reference.hyperparameters)
    for words, form in other_forms(reference, knows_eps) if allows_other_forms else ():
        if not _closest(paths, _path(form, start, gradients))[1].any():
            message = f"{agrees}, in a form that textbooks use: {words}."
            return OptimizerCheck(message, None, table.iloc[:0])
    hint = _hint(table.set_index("probe"), step, mine, reference)
    message = f"{mine.name} leaves {theirs} at step {step}, counting from 0. {hint}"
    return OptimizerCheck(message, step, table)


def namesake(mine: Optimizer | Homework) -> Optimizer:
    """The rule of gdlab's that it is named after, with its own settings."""
    rule = homework.rule_named(mine.name)
    if rule is None:
        raise InputError(f"Say which optimizer {mine.name} should equal, as in gd.Adam(0.1).")
    own = homework.translated(mine.hyperparameters, rule.hyperparameters)
    if isinstance(mine, Homework) and mine.with_settings({"lr": ODD_RATE}).given:
        own = {"lr": ODD_RATE} | own
    return rule.replace(
        **{name: value for name, value in own.items() if name in rule.hyperparameters}
    )


@np.errstate(all="ignore")
def _closest(paths: list[np.ndarray], expected_path: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the updates by each way to call the rule, the ones that agree best; where they differ."""
    readings, expected = [np.diff(path, axis=0) for path in paths], np.diff(expected_path, axis=0)
    # An update that passes through 0 is compared with the size of those before it.
    size = np.maximum.accumulate(np.abs(expected), axis=0)
    allowed = TOLERANCE * size + 8 * np.finfo(float).eps * np.abs(expected_path[:-1])

    def differs(updates: np.ndarray) -> np.ndarray:
        taken = len(updates)
        return ~np.isclose(updates, expected[:taken], 0, allowed[:taken], equal_nan=True)

    best = min(readings, key=lambda each: (not each.any(), differs(each).sum(axis=1).tolist()))
    return best, differs(best)


def _single(value: Any) -> Optimizer:
    optimizer = as_optimizer(value)
    for name, setting in optimizer.hyperparameters.items():
        if is_axis(setting) and optimizer.is_number(name):
            raise InputError(f"check_optimizer takes one value for {name}, not a list.")
    return optimizer


def _probes(steps: int) -> tuple[list[str], np.ndarray, np.ndarray]:
    """A parameter for each convention to expose: their names, starts, and gradients by step."""
    step = np.arange(steps)
    varied = np.r_[1, np.random.default_rng(0).normal(0.3, 1, steps - 1)]
    probes = {
        "steady": (0, np.ones(steps)),
        "varied": (0, -2 * varied),
        "alternating": (0, 3 * (-1.0) ** step),
        "fading": (0, 5 * 0.7**step),
        "rare": (0, np.where(step % 7 == 3, 4.0, 0)),
        "large": (0, 1e4 * varied),
        "small": (0, 1e-4 * varied),
        "tiny": (0, 1e-8 * varied),
        "away from 0": (2, varied),
        "no gradient": (1, np.zeros(steps)),
    }
    starts, gradients = zip(*probes.values(), strict=True)
    return list(probes), np.array(starts, float), np.column_stack(gradients)


def _path(optimizer: Optimizer, start: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    def follow(xp: Any) -> np.ndarray:
        context = Context(jnp.zeros(()), jnp.sum)
        path, state = [start], optimizer.at_step(0).init(xp.array(start))
        for step, gradient in enumerate(gradients):
            x, state = optimizer.advance(
                xp.array(path[-1]), xp.array(gradient), state, step, context
            )
            path.append(np.array(x, float))
        return np.array(path)

    try:
        with precision(float), np.errstate(all="ignore"):
            try:
                return follow(np)
            except AttributeError:  # Only JAX's arrays have `.at`.
                return follow(jnp)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{optimizer.name} fails with {type(error).__name__}: {error}") from error


def _hint(table: pd.DataFrame, step: int, mine: Optimizer | Homework, reference: Optimizer) -> str:
    """The convention that would explain which probes differ, and by how much."""
    differing = set(table.index[table["differs"]])
    theirs = reference.hyperparameters
    ours = homework.translated(mine.hyperparameters, theirs)
    for name, value in ours.items():
        other = theirs.get(name, value)
        if not (callable(value) or callable(other)) and other != value:
            return f"Their settings differ: {name} is {value} and {other}."
    if not np.isfinite(table["yours"]).all():
        if not np.isfinite(table["yours"]["varied"]) and np.isfinite(table["yours"]["steady"]):
            return "It is not finite where the gradient is negative: is a square missing?"
        if np.isfinite(table["yours"]["steady"]):
            return "It is not finite where the gradient is 0: is eps missing from a division?"
        return "It is not finite. `step` counts from 0, so a bias correction needs step + 1."
    if differing <= {"away from 0", "no gradient"}:
        return (
            "They differ only where x is not 0, so look at the weight decay. In AdamW it is "
            "lr * weight_decay * x, taken from x itself and not added to the gradient."
        )
    with np.errstate(all="ignore"):
        ratios = table["yours"] / table["reference"]
    if step == 0 and abs(ratios["large"] - 1) < 1e-4 and abs(ratios["steady"]) < 0.01:
        return (
            "A large gradient in one parameter shrinks the steps of the others, so look for a sum "
            "or a norm where each parameter should have its own square."
        )
    if step == 0 and abs(ratios["large"] - 1) < 1e-4:
        return (
            "They agree on large gradients and not on small ones, so look at eps, or at the value "
            "that a sum of squares starts from. Optax's Adam adds eps outside the root, after "
            "bias correction; RMSProp and Adagrad add it inside, and Adagrad's sum starts at 0.1."
        )
    if step == 0:
        return _first_step_hint(float(ratios["large"]), ours | theirs)
    return (
        "The earlier steps agree, so look at what it keeps in its state and returns, "
        "and at how it uses the step's number and a rate that changes."
    )


def _first_step_hint(ratio: float, settings: dict[str, Any]) -> str:
    b1, b2 = settings.get("b1", 0.9), settings.get("b2", 0.999)
    beta = settings.get("beta") or settings.get("momentum") or 0.9
    suspects = {
        "the sign is wrong": -1,
        "bias correction is missing": (1 - b1) / np.sqrt(1 - b2),
        "bias correction is missing from the mean of the gradients": 1 - b1,
        "bias correction is missing from the mean of the squares": 1 / np.sqrt(1 - b2),
        "bias correction is a step ahead; it uses step + 1": np.sqrt(1 + b2) / (1 + b1),
    }
    if "b1" not in settings:
        suspects |= {
            "it averages the gradients with 1 - beta, or lacks a bias correction": 1 - beta,
            "it looks ahead as Nesterov does, and the reference does not": 1 + beta,
            "the reference looks ahead as Nesterov does, and it does not": 1 / (1 + beta),
        }
    found = [why for why, factor in suspects.items() if np.isclose(ratio, factor, 1e-3, 0)]
    times = f"On a large gradient its step is {number(ratio, 4)} times the reference's"
    return f"{times}: {found[-1]}." if found else f"{times}."
