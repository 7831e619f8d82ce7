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
from gdlab.optimizers.vectors import Tree, length, to_tree, to_vector

Value = Any  # A number, or an array of numbers to sweep.
Rate = Any  # A value, or a schedule: a function of the step.

# The hyperparameters with a known meaning: the interval that each must lie in.
AT_LEAST_ZERO = ("lr", "lr_factor", "eps", "weight_decay", "clip")
BELOW_ONE = ("b1", "b2", "decay")
LEAST_LENGTH = 1e-18  # Of a gradient to clip: its square is still a float32.


class Context(NamedTuple):
    """What some optimizers need besides the gradient."""

    loss: jax.Array
    loss_function: Callable[[Tree], jax.Array]  # On this step's batch.
    bounds: Any = (
        None  # If any, (low, high): lists of leaves. A step is clipped to them afterwards.
    )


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

    # The rest is the protocol that `core` calls, on trees. `_begin` and `_advance` adapt `init`
    # and `update` to it.

    def begin(self, params: Tree) -> Any:
        """The first state, with the shapes and types that it keeps at every step."""
        return self.at_step(0)._begin(params)

    def advance(
        self, params: Tree, gradient: Tree, state: Any, step: Any, context: Context
    ) -> tuple[Tree, Any]:
        """The next parameters, each leaf in its own type, and the next state."""
        return self.at_step(step)._advance(params, self.clipped(gradient), state, step, context)

    def bind(self, values: dict[str, Any]) -> Self:
        """A copy with these values, unchecked."""
        bound = copy.copy(self)
        vars(bound).update(values)
        return bound

    def at_step(self, step: Any) -> Self:
        """A copy that holds this step's rate as a number."""
        settings = self.hyperparameters
        if self.has_rate:
            step, rate = jnp.asarray(step, int), settings[self.rate_name]
            rate = rate(step) if callable(rate) else rate
            rate = rate if self.lr_scale is None else rate * self.lr_scale(step)
            settings[self.rate_name] = jnp.asarray(rate, float)
        return self.bind({name: weak(value) for name, value in settings.items()})

    def identity(self) -> object:
        """What fixes the rule, given its settings. None if only tracing it can tell."""
        return type(self) if self.is_built_in else None

    @property
    def is_built_in(self) -> bool:
        """Whether this is one of gdlab's own rules, which wait for no step."""
        return type(self).__module__.startswith("gdlab.")

    @property
    def has_schedule(self) -> bool:
        return self.lr_scale is not None or callable(self.hyperparameters.get(self.rate_name))

    def evaluations(self, state: Any, steps: Any) -> Any:
        """How many gradients it has taken to get to this state."""
        return steps

    def skips_non_finite(self, state: Any) -> bool:
        """Whether it outlasts a batch whose loss is not finite. Shapes will do for the state."""
        return False

    def pauses(self, state: Any) -> bool:
        """Whether it is made to leave the point where it is on some steps."""
        return False

    def clipped(self, gradient: Tree) -> Tree:
        if self.clip is None:
            return gradient
        share = weak(jnp.minimum(1, self.clip / jnp.maximum(length(gradient), LEAST_LENGTH)))
        return jax.tree.map(lambda leaf: leaf * share, gradient)

    def _begin(self, params: Tree) -> Any:
        return self._settled(self.init(to_vector(params)), params)

    def _advance(
        self, params: Tree, gradient: Tree, state: Any, step: Any, context: Context
    ) -> tuple[Tree, Any]:
        x = to_vector(params)
        pair = self.update(x, to_vector(gradient), state, step)
        if not (isinstance(pair, tuple) and len(pair) == 2 and np.shape(pair[0]) == x.shape):
            raise InputError(f"{self.name}.update must return the pair (x, state), x as it came.")
        return to_tree(pair[0], params), pair[1]

    def _settled(self, state: Any, params: Tree) -> Any:
        """The state in the form that a step gives it: `init` may give a plain 0 for a vector."""

        def after_a_step(params: Tree, state: Any) -> Any:
            return self._advance(params, params, state, jnp.asarray(0, int), stand_in())[1]

        return self.as_state(state, jax.eval_shape(after_a_step, params, state))

    def as_state(self, state: Any, like: Any) -> Any:
        """The state with the shapes and types of another, since a compiled loop keeps them."""
        leaves, (forms, structure) = jax.tree.leaves(state), jax.tree.flatten(like)
        if len(leaves) != len(forms):
            raise InputError(f"{self.name}: init and update must give states of one structure.")
        return jax.tree.unflatten(structure, list(map(_formed, leaves, forms, strict=True)))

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


class Elementwise(Optimizer):
    """A rule that treats each number by itself, so that it can take a tree leaf by leaf.

    Its state is a dict of arrays like x. A user's subclass still sees one vector.
    """

    def _begin(self, params: Tree) -> Any:
        if not self.is_built_in:
            return super()._begin(params)
        leaves, structure = jax.tree.flatten(params)
        return _by_name([self.init(leaf) for leaf in leaves], structure)

    def _advance(
        self, params: Tree, gradient: Tree, state: Any, step: Any, context: Context
    ) -> tuple[Tree, Any]:
        if not self.is_built_in:
            return super()._advance(params, gradient, state, step, context)
        leaves, structure = jax.tree.flatten(params)
        parts = {name: jax.tree.leaves(tree) for name, tree in dict(state).items()}
        moved, states = [], []
        for i, (x, slope) in enumerate(zip(leaves, jax.tree.leaves(gradient), strict=True)):
            new_x, new_state = self.update(x, slope, {name: parts[name][i] for name in parts}, step)
            moved.append(new_x.astype(x.dtype))
            states.append(new_state)
        return jax.tree.unflatten(structure, moved), _by_name(states, structure)


def stand_in() -> Context:
    """For a step that is taken only to learn its shapes."""
    return Context(jnp.zeros(()), lambda tree: to_vector(tree).sum())


def weak(value: Any) -> Any:
    """A float of JAX's as if it were Python's, so that it leaves each leaf's type as it is."""
    is_float = isinstance(value, jax.Array | np.floating) and value.dtype.kind == "f"
    return jax.lax.full_like(1.0, value) if is_float and not value.ndim else value


def is_axis(value: Any) -> bool:
    """Whether this setting is a list of values to sweep."""
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def number_kind(value: Any) -> str:
    """NumPy's letter for the kind of a number or of a list of them; "O" for anything else."""
    if not (isinstance(value, Real) or is_axis(value) or hasattr(value, "dtype")):
        return "O"
    if isinstance(value, jax.core.Tracer):
        return value.dtype.kind
    try:
        return np.asarray(value).dtype.kind
    except ValueError:
        return "O"


def _by_name(states: list[Any], structure: Any) -> dict[str, Tree]:
    """From a state for each leaf to one state of trees."""
    return {name: structure.unflatten([state[name] for state in states]) for name in states[0]}


def _formed(leaf: Any, form: Any) -> jax.Array:
    if jax.dtypes.issubdtype(form.dtype, jax.dtypes.prng_key):
        return leaf
    return jnp.broadcast_to(jnp.asarray(leaf, form.dtype), form.shape)


def _check(name: str, value: Any, is_number: bool) -> None:
    if isinstance(value, jax.core.Tracer):  # As in `unroll`: it has no value yet.
        return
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
    if number_kind(value) not in "fiu" or isinstance(value, jax.core.Tracer):
        return repr(value)
    if is_axis(value):
        return f"<{len(value):,} from {np.min(value):.4g} to {np.max(value):.4g}>"
    # Six digits, but a momentum close to 1 must not print as 1.
    return f"{value:.6g}" if not 0.999 < value < 1 else f"{value:.12g}"
