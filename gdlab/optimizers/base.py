"""What every optimizer has: hyperparameters, and a way to take one step."""

import copy
import dataclasses
from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.errors import InputError, unknown_name

Value = Any  # A number, or an array of numbers to sweep.
Rate = Any  # A value, or a schedule: a function of the step.

# The hyperparameters with a known meaning: the interval that each must lie in.
AT_LEAST_ZERO = ("lr", "lr_factor", "eps", "weight_decay", "clip")
BELOW_ONE = ("b1", "b2", "decay")


class Context(NamedTuple):
    """What some optimizers need besides the gradient."""

    loss: jax.Array
    loss_function: Callable[[jax.Array], jax.Array]
    as_tree: Callable[[jax.Array], Any]


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Optimizer:
    """An update rule. A subclass's annotated fields are its hyperparameters.

    >>> class SignDescent(Optimizer):
    ...     lr: float
    ...
    ...     def update(self, x, gradient, state, step):
    ...         return x - self.lr * jnp.sign(gradient), state

    `x` holds all the parameters as one vector. Inside `update`, `lr` is always this step's rate.
    Every optimizer also takes `lr_scale`, a function of the step that multiplies the rate, and
    `clip`, the greatest length that a gradient may have.
    """

    lr_scale: Callable[[Any], Any] | None = dataclasses.field(default=None, kw_only=True)
    clip: Value = dataclasses.field(default=None, kw_only=True)

    # The field that holds the rate.
    rate_name: ClassVar[str] = "lr"

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)

    def __post_init__(self) -> None:
        for name, value in self.hyperparameters.items():
            _check(name, value, self.is_number(name))
        if self.lr_scale is not None and not (callable(self.lr_scale) and self.has_rate):
            raise InputError("lr_scale must be a function of the step, and needs a rate to scale.")

    def init(self, x: jax.Array) -> Any:
        """The state before the first step."""
        return ()

    def update(self, x: jax.Array, gradient: jax.Array, state: Any, step: Any) -> tuple[Any, Any]:
        """The next point and state. `step` counts from 0."""
        raise InputError(f"{self.name} needs a method update(x, gradient, state, step).")

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """Every setting, in order: the subclass's own, then `lr_scale` and `clip` if given."""
        own = [field.name for field in dataclasses.fields(self)][2:]
        return {name: getattr(self, name) for name in own} | self._modifiers()

    @property
    def axes(self) -> dict[str, Any]:
        """The settings that are lists of values to sweep."""
        return {name: value for name, value in self.hyperparameters.items() if is_axis(value)}

    @property
    def has_rate(self) -> bool:
        return self.hyperparameters.get(self.rate_name) is not None

    def is_number(self, name: str) -> bool:
        """Whether this setting can change without compiling again, as a switch or count cannot."""
        kinds = {field.name: field.type for field in dataclasses.fields(self)}
        is_count = kinds.get(name) in (int, "int")
        return not is_count and number_kind(self.hyperparameters[name]) in "fiu"

    def replace(self, **changes: Any) -> Self:
        """A copy with other hyperparameters."""
        for name in changes.keys() - {*self.hyperparameters, "lr_scale", "clip"}:
            raise unknown_name(f"hyperparameter of {self.name} named", name, self.hyperparameters)
        changed = self.bind(changes)
        changed.__post_init__()
        return changed

    def scaled(self, factor: Value) -> Self:
        """A copy whose rate, or schedule, is multiplied by `factor`. An array makes a sweep."""
        rate = self.hyperparameters[self.rate_name]
        if callable(rate):
            return self.bind({self.rate_name: factor}).times(rate)
        return self.replace(**{self.rate_name: rate * np.asarray(factor)[()]})

    def times(self, schedule: Callable[[Any], Any]) -> Self:
        """A copy whose rate is also multiplied by this function of the step."""
        earlier = self.lr_scale
        both = schedule if earlier is None else lambda step: earlier(step) * schedule(step)
        return self.replace(lr_scale=both)

    def __repr__(self) -> str:
        shown = (f"{name}={_short(value)}" for name, value in self._shown().items())
        settings = ", ".join(shown)
        return f"{self.name}({settings})" if settings else self.name

    # The rest is the engine's side.

    def bind(self, values: dict[str, Any]) -> Self:
        """A copy with these values, unchecked: they may be traced."""
        bound = copy.copy(self)
        vars(bound).update(values)
        return bound

    def identity(self) -> Any:
        """What fixes the rule, given its settings. None if only tracing it can tell."""
        return type(self) if type(self).__module__.startswith("gdlab.") else None

    def begin(self, x: jax.Array, as_tree: Callable[[jax.Array], Any]) -> Any:
        return self._at(0, x.dtype).init(x)

    def advance(self, x: Any, gradient: Any, state: Any, step: Any, context: Context) -> Any:
        if self.clip is not None:
            gradient = gradient * jnp.minimum(1, self.clip / _length(gradient))
        return self._at(step, x.dtype)._step(x, gradient, state, step, context)

    def follows_schedule(self, state: Any) -> bool:
        """Whether the same point and state may lead elsewhere at a later step."""
        return self.lr_scale is not None or callable(self.hyperparameters.get(self.rate_name))

    def evaluations(self, state: Any, steps: Any) -> Any:
        """How many gradients it has taken to get to this state."""
        return steps

    def _step(self, x: Any, gradient: Any, state: Any, step: Any, context: Context) -> Any:
        return self.update(x, gradient, state, step)

    def _at(self, step: Any, dtype: Any) -> Self:
        """A copy that holds this step's rate as a plain number."""
        if not self.has_rate:
            return self
        step, rate = jnp.asarray(step, int), self.hyperparameters[self.rate_name]
        rate = rate(step) if callable(rate) else rate
        rate = rate if self.lr_scale is None else rate * self.lr_scale(step)
        return self.bind({self.rate_name: jnp.asarray(rate, dtype)})

    def _modifiers(self) -> dict[str, Any]:
        modifiers = {"lr_scale": self.lr_scale, "clip": self.clip}
        return {name: value for name, value in modifiers.items() if value is not None}

    def _shown(self) -> dict[str, Any]:
        """The settings worth printing: not the fine print at its default."""
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        return {
            name: value
            for name, value in self.hyperparameters.items()
            if name == "beta" or is_axis(value) or value != defaults.get(name)
        }


def is_axis(value: Any) -> bool:
    """Whether this setting is a list of values to sweep."""
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def number_kind(value: Any) -> str:
    """NumPy's letter for the kind of a number or of a list of them; "O" for anything else."""
    if not (isinstance(value, Real) or is_axis(value) or hasattr(value, "dtype")):
        return "O"
    try:
        return np.asarray(value).dtype.kind
    except ValueError:
        return "O"


def _length(vector: jax.Array) -> jax.Array:
    """The Euclidean length, also of a vector whose squares would overflow."""
    largest = jnp.maximum(jnp.max(jnp.abs(vector)), jnp.finfo(vector.dtype).tiny)
    return largest * jnp.linalg.norm(vector / largest)


def _check(name: str, value: Any, is_number: bool) -> None:
    if is_axis(value) and is_number and (np.ndim(value) != 1 or not len(value)):
        raise InputError(f"{name} must be one number, or a flat list of at least one to sweep.")
    if not is_number:
        is_schedule = name == "lr" and callable(value)
        if name in (*AT_LEAST_ZERO, *BELOW_ONE, "beta") and not (is_schedule or value is None):
            raise InputError(f"{name} must be a number, not {value!r:.60}.")
        return
    values = np.asarray(value, float).ravel()
    allowed, wanted = ~np.isnan(values), "a number"
    if name in AT_LEAST_ZERO:
        allowed, wanted = (values >= 0) & (values < np.inf), "a finite number, not negative"
    elif name in BELOW_ONE:
        allowed, wanted = (values >= 0) & (values < 1), "at least 0 and below 1"
    elif name == "beta":
        allowed, wanted = (values >= 0) & (values <= 1), "from 0 to 1"
    if not allowed.all():
        what = "The learning rate lr" if name == "lr" else name
        raise InputError(f"{what} must be {wanted}; got {values[~allowed][0]:g}.")


def _short(value: Any) -> str:
    if callable(value):
        return "<schedule>"
    if number_kind(value) not in "fiu":
        return repr(value)
    if is_axis(value):
        return f"<{len(value):,} from {np.min(value):.4g} to {np.max(value):.4g}>"
    # Six digits, but a momentum close to 1 must not print as 1.
    return f"{value:.6g}" if not 0.999 < value < 1 else f"{value:.12g}"
