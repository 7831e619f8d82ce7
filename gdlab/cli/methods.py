"""From a command's options to optimizers."""

import dataclasses
import difflib
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import optax

from gdlab.cli import keywords, scripts, values
from gdlab.cli.options import Command, Method, flag, names_in
from gdlab.errors import InputError, unknown_name
from gdlab.introspection import signature
from gdlab.optimizers import (
    SGD,
    Adagrad,
    Adam,
    AdamW,
    Backtracking,
    LevenbergMarquardt,
    Momentum,
    Newton,
    Optimizer,
    RMSProp,
    ScaledLBFGS,
    as_optimizer,
    from_optax,
)
from gdlab.optimizers.schedules import Decay, product
from gdlab.optimizers.wrapped import is_transformation
lazy from gdlab.diagnosis import warmup

# In the order in which settings imply one: --lr alone means SGD, and with --beta, momentum.
HAND_WRITTEN: dict[str, type[Optimizer]] = {
    rule.__name__.lower(): rule
    for rule in (SGD, Momentum, Adam, AdamW, RMSProp, Adagrad, Newton, Backtracking)
} | {"lm": LevenbergMarquardt}
USUAL_RIVALS = ["sgd", "momentum", "rmsprop", "adam"]
MODIFIERS = ("clip", "lr_scale")
# What Optax calls the settings that have options of their own.
_OPTAX_NAMES = {"lr": "learning_rate", "beta": "momentum"}


@dataclass(frozen=True)
class Choice:
    """A rule as the user named it, and the settings given for it."""

    name: str
    rule: Any  # A class, an Optax factory, or an optimizer that is ready to run.
    settings: dict[str, Any]

    @property
    def is_class(self) -> bool:
        return isinstance(self.rule, type) and issubclass(self.rule, Optimizer)

    @property
    def is_ready(self) -> bool:
        return isinstance(self.rule, Optimizer) or is_transformation(self.rule)

    def parameters(self) -> dict[str, bool]:
        """The rule's settings, and whether each must be given."""
        if self.is_ready:
            return dict.fromkeys(as_optimizer(self.rule).hyperparameters, False)
        if self.is_class:
            own = (f for f in dataclasses.fields(self.rule) if f.name not in MODIFIERS)
            return {field.name: field.default is dataclasses.MISSING for field in own}
        parameters = signature(self.rule).parameters.items()
        return {"lr" if k == "learning_rate" else k: p.default is p.empty for k, p in parameters}

    def takes(self, setting: str) -> bool:
        return setting in MODIFIERS or setting in self.parameters()

    def build(self) -> Optimizer:
        for name, is_needed in self.parameters().items():
            if is_needed and name not in self.settings:
                raise InputError(
                    f"{self.name} needs --lr, as in --lr 0.01. `gdlab tune` finds a good one."
                    if name == "lr"
                    else f"{self.name} needs {name}, as in --optimizer {self.name}:{name}=1."
                )
        if self.is_ready:
            return as_optimizer(self.rule).replace(**self.settings)
        return (
            self.rule(**self.settings) if self.is_class else from_optax(self.rule, **self.settings)
        )

    def to_tune(self) -> Any:
        """A number fixes a setting, and several give the limits of its search."""
        settings = {
            name: (value.min(), value.max()) if isinstance(value, np.ndarray) else value
            for name, value in self.settings.items()
        }
        if self.is_ready:
            return dataclasses.replace(self, settings=settings).build()
        return functools.partial(self.rule, **settings) if settings else self.rule

    def to_race(self) -> Any:
        """With one rate it runs as given; otherwise it is tuned first."""
        is_settled = "lr" in self.settings and not any(map(np.ndim, self.settings.values()))
        return self.build() if is_settled else self.to_tune()


PLAIN_DESCENT = Choice("sgd", SGD, {})


def choice(command: Command) -> Choice | None:
    """The one optimizer that the options describe, if they describe any."""
    specs, settings = _specs(command), _settings(command)
    if len(specs) > 1:
        raise InputError(f"{command.verb} takes one optimizer. `gdlab compare` races several.")
    if specs:
        return _with_settings(_named(specs[0]), settings)
    if not settings:
        return None
    for name in HAND_WRITTEN:
        if all(map(_named(name).takes, settings)):
            return _with_settings(_named(name), settings)
    listed = " and ".join(flag(name) for name in settings if name not in ("lr", *MODIFIERS))
    raise InputError(f"No one optimizer takes {listed}.")


def optimizer(command: Command) -> Optimizer | None:
    chosen = choice(command)
    return chosen.build() if chosen else None


def at_some_rate(spec: str, rate: float) -> Optimizer:
    """The optimizer of this name, at `rate` unless it has its own."""
    named = _with_settings(_named(spec), {})
    lacks_rate = named.parameters().get("lr") and "lr" not in named.settings
    return _with_settings(named, {"lr": rate} if lacks_rate else {}).build()


def as_options(chosen: Optimizer) -> dict[str, Any] | None:
    """The options that give this optimizer, if any do."""
    if chosen.lr_scale is not None or type(chosen) not in HAND_WRITTEN.values():
        return None
    name = next(name for name, rule in HAND_WRITTEN.items() if rule is type(chosen))
    flags = {k: v for k, v in chosen.hyperparameters.items() if k in names_in(Method)}
    others = (f"{k}={v}" for k, v in chosen.hyperparameters.items() if k not in flags)
    return {"optimizer": ":".join([name, *others])} | flags


def rivals(command: Command) -> list[Choice]:
    """The optimizers to compare. An option applies to each that takes it, and has no value yet."""
    named, settings = [_named(s) for s in _specs(command) or USUAL_RIVALS], _settings(command)
    for name in settings:
        if not any(rival.takes(name) for rival in named):
            raise InputError(f"None of these optimizers takes {flag(name)}.")
    return [
        _with_settings(
            rival, {k: v for k, v in settings.items() if rival.takes(k)} | rival.settings
        )
        for rival in named
    ]


def _specs(command: Command) -> list[str]:
    texts = command[Method].optimizer or []
    return [spec for text in texts for spec in values.split_specs(text)]


def _settings(command: Command) -> dict[str, Any]:
    given = command.given(Method)
    settings = {
        name: values.numbers(value, flag(name)) if isinstance(value, str) else value
        for name, value in given.items()
        if name not in ("optimizer", "warmup", "schedule")
    }
    scale = _rate_scale(command)
    return settings | ({"lr_scale": scale} if scale else {})


def is_schedule_tuned(command: Command) -> bool:
    return (command[Method].schedule or "").casefold() == "tuned"


def _rate_scale(command: Command) -> Callable[[Any], Any] | None:
    """The factor on the rate, by step, from --schedule and --warmup."""
    method, decay = command[Method], None
    if is_schedule_tuned(command):
        if command.verb not in ("tune", "compare"):
            raise InputError("--schedule tuned is for tune and compare, which search for one.")
    elif method.schedule is not None:
        decay = Decay(method.schedule.casefold(), keywords.budget(command))
    if not method.warmup:
        return decay
    rise = warmup(method.warmup)
    return product(rise, decay) if decay else rise


def _with_settings(named: Choice, settings: dict[str, Any]) -> Choice:
    merged = {}
    for name, value in (named.settings | settings).items():
        if name == "learning_rate":
            name = "lr"
        elif not named.takes(name) and named.takes(_OPTAX_NAMES.get(name, "")):
            name = _OPTAX_NAMES[name]
        if not named.takes(name):
            if name in names_in(Method):
                listed = ", ".join(named.parameters())
                raise InputError(f"{named.name} takes no {flag(name)}. Its settings: {listed}")
            raise unknown_name(f"setting of {named.name} named", name, named.parameters())
        merged[name] = value
    return dataclasses.replace(named, settings=merged)


def _named(spec: str) -> Choice:
    name, texts = values.split_settings(spec)
    settings = {key: values.setting(text, key) for key, text in texts.items()}
    if scripts.file_of(name):
        rule = scripts.load(name, "optimizer")
        if not (callable(rule) or isinstance(rule, Optimizer) or is_transformation(rule)):
            raise InputError(f"{name} must be an optimizer, not {type(rule).__name__}.")
        return Choice(name, rule, settings)
    name = "sgd" if name.lower() == "gd" else name.lower()
    if name in ("lbfgs", "l-bfgs"):
        return Choice(name, ScaledLBFGS(), settings)
    if name == "nesterov":
        return Choice(name, Momentum, {"nesterov": True} | settings)
    return Choice(name, HAND_WRITTEN.get(name) or _from_optax(name), settings)


def _from_optax(name: str) -> Any:
    """One of Optax's optimizers: the functions, there and in its contrib, that take a rate."""
    factories = {
        key: value
        for module in (optax.contrib, optax)
        for key, value in vars(module).items()
        if inspect.isfunction(value)
        and not key.startswith(("_", "scale_by"))
        and "learning_rate" in signature(value).parameters
    }
    key = name.removeprefix("optax.")
    if key not in factories:
        usual = [*HAND_WRITTEN, "nesterov", "lbfgs", "lion"]
        is_near_usual = difflib.get_close_matches(name, usual, cutoff=0.75)
        raise unknown_name("optimizer", name, usual if is_near_usual else [*usual, *factories])
    return factories[key]
