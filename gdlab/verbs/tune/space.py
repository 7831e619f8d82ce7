"""Which hyperparameters to search, over what ranges, and on what scales."""

import dataclasses
import functools
import inspect
from typing import Any, Literal

import numpy as np

from gdlab.errors import InputError, unknown_name
from gdlab.execute import Settings
from gdlab.execute.rule import frozen
from gdlab.introspection import signature
from gdlab.optimizers import FromOptax, Optimizer, as_optimizer, from_optax, is_transformation
from gdlab.optimizers.base import is_axis, number_kind

# The decay factors of running means: of the gradient, and of its square.
MOMENTA = ("beta", "momentum", "b1", "beta1")
AVERAGES = ("b2", "beta2", "decay", "rho")
GREATEST_DECAY = 0.999999
RATE_LIMITS = (1e-36, 1e36)  # Within float32.
SETTING_NAMES = [field.name for field in dataclasses.fields(Settings)]
NO_DEFAULT = inspect.Parameter.empty


@dataclasses.dataclass(frozen=True)
class Range:
    """One hyperparameter's values. The search moves along a coordinate, in decades if it can."""

    name: str
    scale: Literal["log", "decay", "linear"]
    limits: tuple[float, float]  # Never left.
    usual: tuple[float, float]  # Where the search looks first.
    default: float
    is_given: bool = False  # The user set the limits.

    def coordinate(self, values: Any) -> np.ndarray:
        values = np.asarray(values, float)
        if self.scale == "linear":
            return values
        return np.log10(values) if self.scale == "log" else -np.log10(1 - values)

    def value(self, coordinates: np.ndarray) -> np.ndarray:
        """Rounded, so that a setting runs again as it prints."""
        inside = np.clip(coordinates, *self.coordinate(self.limits))
        if self.scale == "decay":
            values = np.round(1 - _rounded(10**-inside, 3), 12)
        else:
            values = _rounded(10**inside if self.scale == "log" else inside, 5)
        return np.clip(values, *self.limits)


@dataclasses.dataclass(frozen=True)
class Space:
    """An optimizer and the ranges to search. The rate, if it is searched, comes first."""

    template: Optimizer
    ranges: list[Range]
    given_rate: float | None = None  # An instance's own, which the search must try.

    @property
    def names(self) -> list[str]:
        return [axis.name for axis in self.ranges]

    @property
    def rate(self) -> Range | None:
        return self.ranges[0] if self.template.rate_name in self.names else None

    @property
    def defaults(self) -> np.ndarray:
        return np.array([axis.coordinate(axis.default) for axis in self.ranges])

    def settings(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """The hyperparameters' values at these coordinates, a row a point."""
        return {axis.name: axis.value(points[:, j]) for j, axis in enumerate(self.ranges)}

    def optimizer(self, point: np.ndarray) -> Optimizer:
        values = self.settings(point[None])
        return self.template.replace(**{name: value.item() for name, value in values.items()})

    def distances(self, points: np.ndarray) -> np.ndarray:
        """Between each two points, in decades. The whole of a linear range counts as one."""
        units = [np.ptp(axis.usual) if axis.scale == "linear" else 1 for axis in self.ranges]
        return np.linalg.norm((points[:, None] - points) / units, axis=2)

    def oddness(self, points: np.ndarray) -> np.ndarray:
        """How far each point is from the defaults, in usual ranges. A rate has no default."""
        widths = np.array([np.ptp(axis.coordinate(axis.usual)) for axis in self.ranges])
        shares = np.abs(points - self.defaults) / widths
        return shares[:, bool(self.rate) :].sum(axis=1).round(6)

    def snapped(self, points: np.ndarray) -> np.ndarray:
        """The coordinates of the settings that run for these points: rounded, and within limits."""
        columns = [
            axis.coordinate(axis.value(u)) for axis, u in zip(self.ranges, points.T, strict=True)
        ]
        return np.column_stack(columns) if columns else points


def is_ready(optimizer: Any) -> bool:
    """Whether this optimizer has its settings, as a class or a factory has not."""
    return isinstance(optimizer, Optimizer) or is_transformation(optimizer)


def search_space(optimizer: Any, keywords: dict[str, Any], steps: int) -> Space:
    """A number in `keywords` fixes a hyperparameter, and a pair (low, high) limits it."""
    optimizer, keywords = _unwrapped(optimizer, _with_lr(keywords))
    if is_ready(optimizer):
        return _instance_space(as_optimizer(optimizer), keywords)
    is_class = isinstance(optimizer, type) and issubclass(optimizer, Optimizer)
    if not callable(optimizer):
        raise InputError(
            f"{optimizer!r:.60} is not an optimizer. Use a class such as gd.Adam, or an Optax "
            "factory such as optax.lion."
        )
    parameters = signature(optimizer).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    defaults = _with_lr({p.name: p.default for p in named})
    if len(named) == len(parameters):
        for name in keywords.keys() - {*defaults, "lr_scale", "clip"}:
            raise unknown_name("hyperparameter or keyword", name, [*defaults, *SETTING_NAMES])
    ranges, fixed = _split(keywords, defaults)
    for name, default in defaults.items():
        if name in keywords or (name == "lr" and "linesearch" in defaults):
            continue
        if found := _usual_range(name, default, steps):
            ranges.append(found)
        elif default is NO_DEFAULT:
            raise InputError(f"Give {name} a value, or a range to search: {name}=(low, high).")
    make = optimizer if is_class else functools.partial(from_optax, optimizer)
    template = make(**fixed, **{axis.name: axis.default for axis in ranges})
    if isinstance(template, FromOptax) and "lr" not in fixed:
        template.transformation()  # Refuses a function that returns something else.
    return _checked(template, ranges)


def _instance_space(optimizer: Optimizer, keywords: dict[str, Any]) -> Space:
    """An instance keeps its settings, but for the rate and those that are given a range."""
    rate = optimizer.rate_name
    ranges, fixed = _split(optimizer.axes | keywords, optimizer.hyperparameters)
    if callable(optimizer.hyperparameters.get(rate)):
        optimizer = optimizer.scaled(1.0)
    template = optimizer.replace(**fixed, **{axis.name: axis.default for axis in ranges})
    if not template.has_rate or rate in optimizer.axes | keywords:
        return _checked(template, ranges)
    space = _checked(template, [_any_rate(rate), *ranges])
    return dataclasses.replace(space, given_rate=float(template.hyperparameters[rate]) or None)


def _checked(template: Optimizer, ranges: list[Range]) -> Space:
    for axis in ranges:
        if not template.is_number(axis.name) and axis.is_given:
            raise InputError(f"{axis.name} cannot be searched, since it is fixed at compilation.")
    ranges = [axis for axis in ranges if template.is_number(axis.name)]
    template.replace(**{axis.name: np.array(axis.limits) for axis in ranges})  # Checks the limits.
    return Space(frozen(template), sorted(ranges, key=lambda axis: axis.name != template.rate_name))


def _unwrapped(optimizer: Any, keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """What is inside a `functools.partial`, with its arguments as keywords."""
    if not isinstance(optimizer, functools.partial):
        return optimizer, keywords
    inner, arguments = optimizer.func, optimizer.args
    if inner in (from_optax, FromOptax) and arguments:
        inner, arguments = arguments[0], arguments[1:]
    positional = signature(inner).bind_partial(*arguments).arguments if arguments else {}
    return _unwrapped(inner, _with_lr({**positional, **optimizer.keywords}) | keywords)


def _split(keywords: dict[str, Any], defaults: dict[str, Any]) -> tuple[list[Range], dict]:
    """The keywords that are ranges, and those that are fixed."""
    ranges, fixed = [], {}
    for name, value in keywords.items():
        default = defaults.get(name)
        takes_tuple = isinstance(default, tuple) and name not in ("lr", *MOMENTA, *AVERAGES)
        if is_axis(value) and number_kind(value) in "fiu" and not takes_tuple:
            ranges.append(_given_range(name, value, default))
        else:
            fixed[name] = value
    return ranges, fixed


def _given_range(name: str, value: Any, default: Any) -> Range:
    ends = np.asarray(value, float)
    if ends.shape != (2,) or not (np.isfinite(ends).all() and ends[0] < ends[1]):
        raise InputError(
            f"{name} must be one value, or a range (low, high) with low below high. "
            "To try a list of values, use sweep."
        )
    low, high = ends.tolist()
    scale: Any = "log" if low > 0 else "linear"
    if name in (*MOMENTA, *AVERAGES) and low < GREATEST_DECAY and high <= 1:
        scale, high = "decay", min(high, GREATEST_DECAY)
    elif name in ("lr", "lr_factor") and low == 0:
        scale, low = "log", high * 1e-12
    middle = (low * high) ** 0.5 if scale == "log" else (low + high) / 2
    first = default if isinstance(default, float) and low <= default <= high else middle
    return Range(name, scale, (low, high), (low, high), first, is_given=True)


def _usual_range(name: str, default: Any, steps: int) -> Range | None:
    """The range for a hyperparameter that is tuned without being asked for."""
    if name == "lr":
        return _any_rate(name)
    default = 0.9 if default is NO_DEFAULT else default
    if name not in (*MOMENTA, *AVERAGES) or not (isinstance(default, float) and 0.5 <= default < 1):
        return None
    # Momentum that lasts longer than the run seldom helps.
    usual = (0.0, 1 - float(np.clip(0.5 / steps, 1e-5, 0.05))) if name in MOMENTA else (0.5, 0.9999)
    return Range(name, "decay", (0.0, GREATEST_DECAY), usual, default)


def _any_rate(name: str) -> Range:
    return Range(name, "log", RATE_LIMITS, RATE_LIMITS, 1.0)


def _with_lr(keywords: dict[str, Any]) -> dict[str, Any]:
    return {"lr" if name == "learning_rate" else name: v for name, v in keywords.items()}


def _rounded(values: np.ndarray, digits: int) -> np.ndarray:
    return np.array([float(f"{value:.{digits}g}") for value in values])
