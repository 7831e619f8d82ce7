"""An update rule as it is written in a course: a plain function or class, read by its names."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from typing import Any, Self

import jax
import numpy as np

from gdlab.core.arrays import precision
from gdlab.errors import InputError
from gdlab.introspection import signature
from gdlab.optimizers import (
    SGD,
    Adagrad,
    Adam,
    AdamW,
    Momentum,
    Optimizer,
    RMSProp,
    is_transformation,
)
from gdlab.summary import count
from gdlab.verbs.checks.signatures import features_and_target

RATE = 0.001  # Where neither rule gives one.
RULES: dict[str, Optimizer] = {
    "adam_?w(?![a-z])": AdamW(RATE),
    "(?<!n)adam(?!ax)": Adam(RATE),
    "rms_?prop": RMSProp(RATE),
    "ada_?grad": Adagrad(RATE),
    "nesterov": Momentum(RATE, nesterov=True),
    "momentum|heavy_?ball": Momentum(RATE),
    "sgd|descent|(?<![a-z])gd": SGD(RATE),
}
_MEMORY = "beta|momentum|mu|gamma|rho|decay|decay_rate"
SETTINGS = {
    "lr": "lr|learn(ing)?_?rate|rate|alpha|eta|step_?size",
    "b1": "b1|beta_?1",
    "b2": "b2|beta_?2",
    "eps": "eps|epsilon",
    "weight_decay": "weight_decay|wd|lam|lambd|lambda_",
    **dict.fromkeys(["beta", "momentum", "decay"], _MEMORY),
}
ROLES = {
    "setting": "|".join([*SETTINGS.values(), "betas"]),
    "count": "t|i|k|step|iter|iteration|time_?step",
    "budget": "n|.*(steps|iters?|iterations|epochs)",
    "gradient": "gs?|d_?(x|w|f|theta|params?)|.*(grad|deriv).*",
    "point": "(x|w|p|theta)(_?0|_init)?|y_?0|params?|parameters|weights?|start",
    "loss": "f|fn|func?|function|loss|cost|objective",
    "tolerance": "[fgx]?tol(erance)?|precision|threshold",
    "size": "size|dim|shape|n(um)?_params",
}
PREVIOUS_POINT = re.compile("(x|w|theta)_?(prev|old|last).*|(prev|old|last).*_(x|w|theta)")
MOST_CALLS_A_STEP = 100
METHODS = ("step", "update", "apply_gradients", "update_params", "minimize", "optimize", "__call__")
# How a rule may hold its parameters, and what it may expect as its first state.
PACKINGS: list[Callable[[Any], Any]] = [lambda a: a, lambda a: [a], lambda a: {"w": a}]
BLANKS: list[Callable[[Any], Any]] = [
    lambda zeros: zeros,
    lambda zeros: defaultdict(int),
    lambda zeros: None,
    lambda zeros: (zeros, copy.deepcopy(zeros)),
    lambda zeros: (zeros, copy.deepcopy(zeros), 0),
]


def is_plain(rule: Any) -> bool:
    """Whether it is written without gdlab's or Optax's protocol."""
    kind = rule if isinstance(rule, type) else type(rule)
    is_known = issubclass(kind, Optimizer) or is_transformation(rule)
    return not is_known and any(callable(getattr(rule, name, None)) for name in METHODS)


def rule_named(name: str) -> Optimizer | None:
    return next((rule for key, rule in RULES.items() if re.search(key, name.lower())), None)


def translated(settings: Mapping[str, Any], known: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, under the names in `known` where they have one there."""
    own = {_own_name(name, settings): name for name in known}
    named = {own.get(name, name): value for name, value in settings.items()}
    return named | dict(zip(("b1", "b2"), named.pop("betas", ()), strict=False))


@dataclasses.dataclass(frozen=True)
class Homework:
    """`rule` is a function, a class or an instance. `given` replaces its defaults."""

    rule: Any
    given: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def name(self) -> str:
        rule = getattr(self.rule, "func", self.rule)
        return getattr(rule, "__name__", type(rule).__name__).replace("<lambda>", "Your rule")

    @property
    def hyperparameters(self) -> dict[str, Any]:
        values = {name: each.default for name, each in self._parameters.items()} | self.given
        values |= {} if self._is_class else getattr(self._owner, "__dict__", {})
        return {
            name: value
            for name, value in values.items()
            if _role(name) == "setting" and isinstance(value, Real | tuple)
        }

    def with_settings(self, settings: dict[str, Any]) -> Self:
        """With these for the arguments that mean the same, unless the user has bound them."""
        free = [name for name in self._parameters if name not in getattr(self.rule, "keywords", {})]
        given: dict[str, Any] = {
            _own_name(name, free): v for name, v in settings.items() if isinstance(v, Real)
        }
        needed = [n for n in free if self._parameters[n].default is inspect.Parameter.empty]
        unfilled = [name for name in needed if _role(name) == "setting" and name not in given]
        if "lr" in given and "lr" not in free and unfilled:  # As gamma may be, in plain descent.
            given[unfilled[0]] = given["lr"]
        if "betas" in free and "b1" in settings and "b2" in settings:
            given["betas"] = settings["b1"], settings["b2"]
        return dataclasses.replace(self, given={k: v for k, v in given.items() if k in free})

    def paths(self, start: np.ndarray, gradients: np.ndarray) -> list[np.ndarray]:
        """Its path by each way of calling it that works: code says little of what it expects."""
        names = list(self._parameters)
        roles = set(map(_role, names))
        is_closed_loop = not self._is_class and "budget" in roles and None not in roles
        if ("y" in features_and_target(names) or is_closed_loop) and "gradient" not in roles:
            raise InputError(
                f"{self.name} works out its own gradient, so it cannot be fed another. "
                "Let it take the gradient, or a function for it, as an argument named grad."
            )
        ways: list[Callable[[Any, Any], np.ndarray]] = [
            functools.partial(self._stepped, *way)
            for way in itertools.product(PACKINGS, BLANKS, (1, 0))
        ]
        is_loop = "budget" in roles and "count" not in roles and not self._is_class
        ways = [self._looped] if is_loop else [*ways, self._looped]
        paths, failures = [], []
        quiet = contextlib.redirect_stdout(io.StringIO())
        with precision(float), np.errstate(all="ignore"), quiet:
            for way in ways:
                try:
                    paths.append(way(start, gradients))
                except Exception as error:
                    failures.append(error)
            # A number at a time suits math.sqrt, but would hide a sum over the parameters.
            takes_arrays = any((path != start).any() for path in paths)
            for way in [] if takes_arrays else ways:
                try:
                    paths.append(
                        np.column_stack([*map(way, start.tolist(), gradients.T, strict=True)])
                    )
                except Exception as error:
                    failures.append(error)
        if paths:
            return paths
        fault = max(failures, key=_line_reached)
        kind = "" if isinstance(fault, InputError) else f"{type(fault).__name__}: "
        raise InputError(f"{self.name} fails. {kind}{fault}") from fault

    @property
    def _is_class(self) -> bool:
        return isinstance(getattr(self.rule, "func", self.rule), type)

    @property
    def _owner(self) -> Any:
        return getattr(self.rule, "__self__", self.rule)

    @property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        return _parameters(self.rule if self._is_class else _method(self.rule))

    def _fresh(self, x: Any) -> Callable[..., Any]:
        """The function to call, on a new instance if there is a class."""
        if not self._is_class:
            return _method(copy.deepcopy(self.rule))
        size = len(np.atleast_1d(jax.tree.leaves(x)[0]))
        needed = [name for name, each in self._parameters.items() if each.default is each.empty]
        sizes = {name: size for name in needed if _role(name) in ("size", "budget")}
        points = {name: x for name in needed if _role(name) in ("point", None)}
        return _method(self.rule(**sizes, **points, **self.given))

    def _stepped(
        self, pack: Callable, blank: Callable, first: int, start: Any, gradients: np.ndarray
    ) -> np.ndarray:
        """As one step, `rule(x, gradient, *state)`, which gives `(x, *state)` or works in place."""
        x = pack(copy.copy(start))
        step = self._fresh(x)
        parameters = _parameters(step)
        names = [
            name
            for name, each in parameters.items()
            if _role(name) != "setting" and (each.default in (each.empty, None, 0) or _role(name))
        ]
        counts = [name for name in names if _role(name) == "count"]
        others = [name for name in names if name not in counts]
        slope = next((name for name in others if _role(name) == "gradient"), others[:2][-1])
        others.remove(slope)
        point, *kept = sorted(others, key=lambda name: _role(name) != "point") or [""]
        state = {
            name: copy.deepcopy(x) if PREVIOUS_POINT.fullmatch(name) else blank(pack(0 * start))
            for name in kept
        }
        path = [start]
        for number, gradient in enumerate(gradients, first):
            given = dict.fromkeys(counts, number) | state | self.given
            given |= {point: x, slope: pack(gradient.copy())}
            returned = step(**{name: given[name] for name in parameters if name in given})
            moved, *rest = returned if isinstance(returned, tuple) else [returned]
            x = x if moved is None else moved
            carried = [n for n in names if n in kept or (n in counts and len(rest) > len(kept))]
            state |= dict(zip(carried, rest, strict=False))
            path.append(np.reshape(np.array(jax.tree.leaves(x), float), np.shape(start)))
        return np.array(path)

    def _looped(self, start: Any, gradients: np.ndarray) -> np.ndarray:
        """As the whole loop, `rule(gradient, x0)`. Its path is where it asks for gradients."""
        # A step may ask twice, and a gradient of 0 moves nothing: a rehearsal shows which is which.
        steps, rehearsed = len(gradients), list[np.ndarray]()
        self._loop(start, steps, lambda x: _noted(x, rehearsed, start * 0 + len(rehearsed) + 1.0))
        has_moved = [not np.array_equal(*pair) for pair in itertools.pairwise(rehearsed)]
        step_of_call = np.cumsum([0, *has_moved])
        if step_of_call[-1] < min(2, steps):
            raise InputError(
                f"It takes the gradient at {count(len(rehearsed[:1]) + step_of_call[-1], 'point')} "
                "in all. Each step must take it afresh, and the return must follow the loop."
            )
        asked: list[np.ndarray] = []

        def gradient(x: Any) -> Any:
            step = step_of_call[min(len(asked), len(step_of_call) - 1)]
            return _noted(x, asked, gradients[min(step, steps - 1)].copy())

        self._loop(start, steps, gradient)
        _, firsts = np.unique(step_of_call[: len(asked)], return_index=True)
        return np.array(asked)[firsts[: steps + 1]]

    def _loop(self, start: Any, steps: int, gradient: Callable[[Any], Any]) -> None:
        """Run the whole loop, but no longer than it takes to see so many steps."""
        loop, x0, calls = self._fresh(start), copy.copy(start), itertools.count(1)

        def limited(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
            def call(x: Any) -> Any:
                if next(calls) > MOST_CALLS_A_STEP * (steps + 1):
                    raise _Enough
                return function(x)

            return call

        by_role = {
            "gradient": limited(gradient),
            "budget": steps + 1,
            "loss": limited(lambda x: -float(next(calls))),
            "tolerance": -1.0,
        }
        with contextlib.suppress(_Enough):
            returned = loop(**dict(self._filled(_parameters(loop), by_role, x0)))
            returned = list(returned) if inspect.isgenerator(returned) else returned
            is_start = returned is x0 or (returned is None and not self._is_class)
            if is_start and next(calls) > 2 and np.array_equal(x0, start):
                what = "nothing" if returned is None else "its start"
                raise InputError(f"It takes steps, but returns {what}.")

    def _filled(
        self, parameters: dict[str, inspect.Parameter], by_role: dict[str, Any], start: Any
    ) -> Iterator[tuple[str, Any]]:
        for name, each in parameters.items():
            if name in self.given or _role(name) in by_role:
                yield name, self.given.get(name, by_role.get(_role(name) or ""))
            elif _role(name) == "point" or (each.default is each.empty and not _role(name)):
                yield name, start


class _Enough(BaseException):
    """Ends a loop that would go on."""


def _noted(x: Any, points: list[np.ndarray], answer: Any) -> Any:
    points.append(np.array(x, float))
    return answer


def _role(name: str) -> str | None:
    return next((role for role, key in ROLES.items() if re.fullmatch(key, name.lower())), None)


def _own_name(setting: str, names: Any) -> str:
    """Which of these names means the setting."""
    spelt = (name for name in names if re.fullmatch(SETTINGS.get(setting, setting), name.lower()))
    return setting if setting in names else next(spelt, setting)


def _method(rule: Any) -> Callable[..., Any]:
    for name in METHODS:
        if callable(method := getattr(rule, name, None)):
            return rule if name == "__call__" else method
    raise InputError(f"It needs a method named {' or '.join(METHODS[:2])}.")


def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = signature(function).parameters.items()
    return {k: p for k, p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def _line_reached(error: Exception) -> int:
    """The way of calling that got furthest into the user's code shows its real fault."""
    frames = inspect.getinnerframes(error.__traceback__, 0) if error.__traceback__ else []
    return next((frame.lineno for frame in frames if frame.filename != __file__), 0)
