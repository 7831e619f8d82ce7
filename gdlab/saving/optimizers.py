"""An optimizer as a name and settings, and back. What only code can say is given again."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
lazy import optax

from gdlab import optimizers
from gdlab.errors import InputError
from gdlab.optimizers import FromOptax, Optimizer, as_optimizer, from_optax
from gdlab.saving import schedules
from gdlab.saving.archive import FAULTS, NARROW_TYPES, Document
from gdlab.summary import cell

# The only classes and functions that a file can name as an optimizer.
OWN = (
    "SGD", "Momentum", "Adam", "AdamW", "RMSProp", "Adagrad", "ScaledLBFGS", "Newton",
    "Backtracking", "LevenbergMarquardt",
)  # fmt: skip
FROM_OPTAX = (
    "adabelief", "adadelta", "adafactor", "adagrad", "adam", "adamax", "adamaxw", "adamw", "adan",
    "amsgrad", "fromage", "lamb", "lars", "lbfgs", "lion", "noisy_sgd",
    "novograd", "optimistic_adam_v2", "optimistic_gradient_descent", "polyak_sgd", "radam",
    "rmsprop", "rprop", "sgd", "sign_sgd", "signum", "sm3", "yogi",
)  # fmt: skip
FROM_CONTRIB = (
    "acprop", "ademamix", "adopt", "cocob", "dadapt_adamw", "dog", "dowg", "galore", "madgrad",
    "momo", "momo_adam", "muon", "prodigy", "schedule_free_adamw", "schedule_free_sgd",
    "simplified_ademamix", "sophia",
)  # fmt: skip
TYPES = NARROW_TYPES | {name: np.dtype(name) for name in ("float16", "float32", "float64")}


class SavedOptimizer:
    """What a file says of an optimizer that cannot be made without its code."""

    def __init__(self, description: Document) -> None:
        self.name, self._description = description["name"], description
        known = description["settings"] | description["types"]
        self.hyperparameters = {k: known.get(k, "<function>") for k in description["order"]}

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("hyperparameters", ()):
            raise AttributeError(name)
        return self.hyperparameters[name]

    def __repr__(self) -> str:
        return str(self._description["text"])

    def bind(self, values: dict[str, Any]) -> SavedOptimizer:
        """With one value of each swept setting."""
        shown = ", ".join(f"{name}={cell(value)}" for name, value in values.items())
        changes = {"text": f"{self.name}({shown})", "settings": self.hyperparameters | values}
        return SavedOptimizer(self._description | changes) if values else self


def described(optimizer: Optimizer) -> Document:
    source = _source(optimizer)
    known = _makers("optax" if isinstance(optimizer, FromOptax) else "gdlab")
    description: Document = {
        "name": optimizer.name,
        "text": repr(optimizer),
        "maker": next((name for name, maker in known.items() if maker is source), None),
        "order": list(optimizer.hyperparameters),
        "settings": {},
        "types": {},
        "schedules": {},
        "code": [],
    }
    for name, value in optimizer.hyperparameters.items():
        if _is_plain(value):
            description["settings"][name] = value
        elif isinstance(value, type | np.dtype) and np.dtype(value).name in TYPES:
            description["types"][name] = np.dtype(value).name
        elif schedule := schedules.described(value):
            description["schedules"][name] = schedule
        else:
            description["code"].append(name)
    return description


def needs_code(description: Document) -> bool:
    return description["maker"] is None or bool(description["code"])


def loaded(description: Document) -> Optimizer | SavedOptimizer:
    if not needs_code(description):
        # Another release of Optax may lack the factory, or a keyword. The result must still load.
        with contextlib.suppress(*FAULTS):
            maker = _makers(description["maker"].partition(".")[0])[description["maker"]]
            return _made(maker, _settings(description, {}))
    return SavedOptimizer(description)


def completed(description: Document, given: Any) -> Optimizer:
    """The saved settings, with the code of `given`: an optimizer, its class or its factory."""
    if callable(given) and not isinstance(given, Optimizer):
        code = dict(given.keywords) if isinstance(given, functools.partial) else {}
        source = given.func if isinstance(given, functools.partial) else given
        code["lr"] = code.get("learning_rate", code.get("lr"))
    else:
        given = as_optimizer(given)
        source, code = _source(given), given.hyperparameters
    wrong = f"It was saved with the optimizer {description['text']}"
    if lacking := [name for name in description["code"] if code.get(name) is None]:
        raise InputError(f"{wrong}, so the one given needs its {' and '.join(lacking)} too.")
    try:
        optimizer = _made(source, _settings(description, code))
    except FAULTS as error:
        raise InputError(f"{wrong}, whose settings the one given does not take.") from error
    if optimizer.name != description["name"]:
        raise InputError(f"{wrong}, not with {optimizer.name}.")
    return optimizer


def check_settings(given: Any, saved: Optimizer | SavedOptimizer) -> None:
    """The saved numbers are the ones that count, so others must not seem to be taken."""
    if not isinstance(given, Optimizer):
        return
    new, old = given.hyperparameters, saved.hyperparameters
    for name in new | old:
        is_number = _is_plain(new.get(name)) and not isinstance(new.get(name), tuple | dict)
        one, other = (np.asarray(each.get(name), object) for each in (new, old))
        if name not in old or (is_number and not np.array_equal(one, other)):
            raise InputError(
                f"It was saved with the optimizer {saved!r}, and {given!r} differs in {name}."
            )


def _settings(description: Document, code: dict[str, Any]) -> dict[str, Any]:
    """In the order of a sweep's axes."""
    settings = description["settings"] | {name: code[name] for name in description["code"]}
    settings |= {name: TYPES[type_] for name, type_ in description["types"].items()}
    settings |= {name: schedules.rebuilt(each) for name, each in description["schedules"].items()}
    return {name: settings[name] for name in description["order"]}


def _made(source: Any, settings: dict[str, Any]) -> Optimizer:
    is_class = inspect.isclass(source) and issubclass(source, Optimizer)
    return source(**settings) if is_class else from_optax(source, **settings)


def _source(optimizer: Optimizer) -> Any:
    return optimizer.source if isinstance(optimizer, FromOptax) else type(optimizer)


def _makers(library: str) -> dict[str, Callable[..., Any]]:
    if library != "optax":
        return {f"gdlab.{name}": getattr(optimizers, name) for name in OWN}
    places = [(optax, FROM_OPTAX), (optax.contrib, FROM_CONTRIB)]
    return {
        f"{module.__name__}.{name}": getattr(module, name)
        for module, names in places
        for name in names
        if hasattr(module, name)
    }


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, range):
        return all(map(_is_plain, value))
    if type(value) is dict:
        return _is_plain(list(value.items()))
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return isinstance(value.dtype, np.dtype) and value.dtype.kind in "biufcU"
    return isinstance(value, int | float | str | None)
