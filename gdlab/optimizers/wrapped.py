"""Optax's optimizers, behind gdlab's interface."""

import contextlib
import copy
import functools
import inspect
import logging
from collections.abc import Hashable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax.interpreters.partial_eval import dce_jaxpr
lazy import optax

from gdlab.errors import InputError, unknown_name
from gdlab.introspection import signature
from gdlab.optimizers import optax_states
from gdlab.optimizers.base import Context, Optimizer, is_axis, number_kind, stand_in, weak
from gdlab.optimizers.vectors import Tree

MODIFIERS = ("lr_scale", "clip")
NEEDS_ROWS = "needs a gradient for each row, but gdlab takes one for the whole batch."

# For Optax's own factories, which never change: whether a keyword can be traced.
_traceable: dict[Hashable, bool] = {}


class FromOptax(Optimizer):
    """An Optax factory with its keywords, or a ready-made transformation."""

    source: Any
    settings: dict[str, Any]

    def __post_init__(self) -> None:
        # A keyword that is fixed, such as a schedule for the weight decay, is Optax's to judge.
        ours = {k: v for k, v in self.settings.items() if k == self.rate_name or self.is_number(k)}
        checked = copy.copy(self)
        vars(checked).update(settings=ours, _own_traceable=dict.fromkeys(ours, True))
        Optimizer.__post_init__(checked)

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["settings"][name]
        except KeyError:
            raise AttributeError(name) from None

    @property
    def is_ready_made(self) -> bool:
        return is_transformation(self.source)

    @property
    def rate_name(self) -> str:  # type: ignore[override]
        """A ready-made chain hides its rate, so `lr_factor` multiplies its updates."""
        return "lr_factor" if self.is_ready_made else "lr"

    @property
    def name(self) -> str:
        if self.is_ready_made:
            return "optax chain"
        name = getattr(self.source, "__name__", "optimizer").replace("<lambda>", "optax chain")
        if not self._is_from_optax():
            return name
        return f"optax.contrib.{name}" if ".contrib." in self.source.__module__ else f"optax.{name}"

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return self.settings | self._modifiers()

    @property
    def axes(self) -> dict[str, Any]:
        """Lists of numbers are swept. A tuple, or a tree such as a mask, is one fixed value."""
        return {
            name: value
            for name, value in self.hyperparameters.items()
            if is_axis(value)
            and number_kind(value) in "fiu"
            and (name in (self.rate_name, "clip") or not isinstance(value, tuple))
        }

    def is_number(self, name: str) -> bool:
        value = self.hyperparameters[name]
        kind = number_kind(value)
        if name in (self.rate_name, "clip"):
            return kind in "fiu"
        is_float = kind == "f" or (kind in "iu" and isinstance(self._default(name), float))
        return is_float and not isinstance(value, tuple) and self._can_trace(name)

    def bind(self, values: dict[str, Any]) -> Self:
        bound = copy.copy(self)
        own = {name: value for name, value in values.items() if name in MODIFIERS}
        rest = {name: value for name, value in values.items() if name not in own}
        vars(bound).update(own, settings=self.settings | rest)
        return bound

    def identity(self) -> object:
        others = (value for name, value in self.settings.items() if name != "lr")
        is_plain = all(number_kind(v) != "O" or isinstance(v, str | None) for v in others)
        return self.source if is_plain and self._is_from_optax() else None

    @property
    def is_built_in(self) -> bool:
        return False

    def init(self, x: jax.Array) -> Any:
        return self.begin(x)

    def update(self, x: jax.Array, gradient: jax.Array, state: Any, step: Any) -> tuple[Any, Any]:
        return self.advance(x, gradient, state, step, stand_in())

    def evaluations(self, state: Any, steps: Any) -> Any:
        return state.get("evaluations", steps)

    def skips_non_finite(self, state: Any) -> bool:
        return optax_states.skips_non_finite(state)

    def pauses(self, state: Any) -> bool:
        return optax_states.pauses(state)

    def begin(self, params: Tree) -> Any:
        return self._for_step(0, params)[0]._begin(params)

    def advance(
        self, params: Tree, gradient: Tree, state: Any, step: Any, context: Context
    ) -> tuple[Tree, Any]:
        ready, factor = self._for_step(step, params)
        return ready._advance(params, gradient, state, step, context, factor)

    def _for_step(self, step: Any, params: Tree) -> tuple[Self, Any]:
        """A copy with the settings to give Optax at this step, and a factor for its updates."""
        ready = self.at_step(step)
        if self.is_ready_made:
            return ready, ready.lr_factor
        if not self.has_schedule:
            return ready, None
        rate, scale = self.lr, weak(self.lr_scale(jnp.asarray(step, int))) if self.lr_scale else 1
        if callable(rate):
            # Optax reads a schedule by its own count, which a wrapper may hold back.
            scheduled = ready.bind({"lr": lambda count: rate(count) * scale})
            with contextlib.suppress(TypeError, ValueError, jax.errors.JAXTypeError):
                jax.eval_shape(scheduled._first_step, params)
                return scheduled, None
        if ready._reads_rate_in_steps(params):
            return ready, None
        if callable(rate):
            raise InputError(f"{self.name} takes no schedule for its rate. Pass it as lr_scale.")
        return ready.bind({"lr": weak(rate)}), scale

    def _reads_rate_in_steps(self, params: Tree) -> bool:
        """Some read it only once, into their first state."""
        state = jax.eval_shape(self._begin, params)

        def step(rate: Any, params: Tree, state: Any) -> Any:
            return self.bind({"lr": rate})._advance(params, params, state, 0, stand_in())

        jaxpr = jax.make_jaxpr(step)(1.0, params, state).jaxpr
        return dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1][0]

    def _first_step(self, params: Tree) -> Any:
        return self._advance(params, params, self._begin(params), 0, stand_in())

    def _begin(self, params: Tree) -> Any:
        """Where Optax updates other parameters than those to score, they are the state's `own`."""
        transformation, own = self.transformation(), params
        with _quietly():
            inner = transformation.init(params)
        if optax_states.parts(inner, optax.contrib.DifferentiallyPrivateAggregateState):
            raise InputError(f"optax.contrib.dpsgd, or its private aggregate, {NEEDS_ROWS}")
        if optax_states.parts(inner, optax.LookaheadState):
            own = optax.LookaheadParams.init_synced(params)
            inner = transformation.init(own)
        state = {"optax": inner} | ({"own": own} if optax_states.has_two_points(inner) else {})
        if optax_states.line_search_steps(inner) is not None:
            state["evaluations"] = jnp.zeros((), int)
        is_loose = any(jax.typeof(leaf).weak_type for leaf in jax.tree.leaves(state))
        return self._settled(state, params) if is_loose else state

    def _advance(
        self,
        params: Tree,
        gradient: Tree,
        state: Any,
        step: Any,
        context: Context,
        factor: Any = None,
    ) -> tuple[Tree, Any]:
        def loss_and_gradient(point: Tree) -> tuple[jax.Array, Tree]:
            loss, gradient = jax.value_and_grad(context.loss_function)(point)
            return loss, self.clipped(jax.tree.map(jnp.conj, gradient))

        own, inner = state.get("own", params), state["optax"]
        if "own" in state:
            is_pair = isinstance(own, optax.LookaheadParams)
            loss, gradient = loss_and_gradient(own.fast if is_pair else own)
        else:
            loss, gradient = context.loss, self.clipped(gradient)
        extras = {"value": loss, "grad": gradient, "value_fn": context.loss_function}
        if optax_states.parts(inner, optax.contrib.HutchinsonState):
            extras["obj_fn"] = context.loss_function
        if optax_states.parts(inner, optax.contrib.SAMState):  # It refuses any other.
            extras = {"grad_fn": lambda point, _: loss_and_gradient(point)[1]}
        update = optax.with_extra_args_support(self.transformation()).update
        updates, inner = update(gradient, inner, own, **extras)
        if [*map(jnp.shape, jax.tree.leaves(updates))] != [*map(jnp.shape, jax.tree.leaves(own))]:
            raise InputError(f"{self.name} {NEEDS_ROWS}")
        if factor is not None:
            updates = jax.tree.map(lambda update: factor * update, updates)
        own, state = optax.apply_updates(own, updates), state | {"optax": inner}
        if "evaluations" in state:
            state["evaluations"] += optax_states.line_search_steps(inner)
        if "own" not in state:
            return own, state
        if context.bounds:
            low, high = (jax.tree.unflatten(jax.tree.structure(params), b) for b in context.bounds)
            inner, own = optax_states.inside(inner, own, low, high)
        return optax_states.scored_point(inner, own), state | {"optax": inner, "own": own}

    def transformation(self) -> Any:
        """Optax's own object, for these settings."""
        if self.is_ready_made:
            return _as_pair(self.source)
        try:
            made = self.source(**{_keyword(self.source, k): v for k, v in self.settings.items()})
        except jax.errors.TracerBoolConversionError as error:
            raise InputError(
                f"{self.name} branches on its rate, as some schedules do on their peak. Give the "
                "schedule a peak of 1, and pass it to gdlab as lr_scale."
            ) from error
        if not is_transformation(made):
            raise InputError(
                f"{self.name} must return an Optax optimizer, not {type(made).__name__}. To fix a "
                "setting of one of gdlab's, use functools.partial(gd.Adam, b1=0.8)."
            )
        return _as_pair(made)

    def _is_from_optax(self) -> bool:
        module = getattr(self.source, "__module__", "")
        return inspect.isfunction(self.source) and module.startswith("optax.")

    def _default(self, name: str) -> Any:
        parameter = signature(self.source).parameters.get(name)
        return parameter and parameter.default

    def _can_trace(self, name: str) -> bool:
        """Some factories branch on a keyword, which must then be fixed at compilation."""
        own = vars(self).setdefault("_own_traceable", {})
        if name not in own:
            switches = (
                v if isinstance(v, int | str | None) else 0.5 for v in self.settings.values()
            )
            key = (self.source, name, *self.settings, *switches)
            known = _traceable if self.identity() else {}
            if key not in known:
                known[key] = self._survives_tracing(name)
            own[name] = known[key]
        return own[name]

    def _survives_tracing(self, name: str) -> bool:
        first = self.bind({k: v[0] for k, v in self.axes.items() if len(v)})

        def one_step(values: dict[str, Any]) -> Any:
            x, bound = jnp.zeros((2, 2)), first.bind(values)
            return bound.update(x, x, bound.init(x), 0)

        def failure(values: dict[str, Any]) -> type | None:
            try:
                jax.eval_shape(one_step, values)
            except Exception as error:
                return type(error)
            return None

        # A fault that is there without tracing, as with a mask for other parameters, is no reason.
        traced = failure({name: 0.5})
        return traced is None or traced is failure({})

    def _shown(self) -> dict[str, Any]:
        settings = self.hyperparameters
        return {k: v for k, v in settings.items() if k != "lr_factor" or is_axis(v) or v != 1}


def from_optax(source: Any, **keywords: Any) -> FromOptax:
    """Run an Optax optimizer: `from_optax(optax.lion, learning_rate=1e-3)`, or a ready-made chain.

    A factory's float keywords can be swept, and `learning_rate` shows as `lr` in results.
    """
    if isinstance(source, functools.partial) and not source.args:
        return from_optax(source.func, **(source.keywords | keywords))
    modifiers = {name: keywords.pop(name) for name in MODIFIERS if name in keywords}
    settings = {"lr" if name == "learning_rate" else name: v for name, v in keywords.items()}
    if is_transformation(source):
        if settings.keys() - {"lr_factor"}:
            raise InputError(
                "A ready-made Optax optimizer has its settings already. Pass the factory instead, "
                "as in from_optax(optax.adam, learning_rate=0.01), or scale it with lr_factor."
            )
        return FromOptax(source, {"lr_factor": 1.0} | settings, **modifiers)
    if not callable(source):
        raise InputError(f"from_optax takes an Optax factory or optimizer, not {source!r:.60}.")
    parameters = signature(source).parameters
    given = {_keyword(source, name) for name in settings}
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        for name in given - parameters.keys():
            raise unknown_name("keyword", name, parameters)
    for name, p in parameters.items():
        if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD and name not in given:
            raise InputError(f"This Optax optimizer needs a value for {name}.")
    return FromOptax(source, settings, **modifiers)


def is_transformation(value: Any) -> bool:
    """Optax's are pairs of functions, but for `MultiSteps`, which can give its pair."""
    is_pair = isinstance(value, tuple) and hasattr(value, "init") and hasattr(value, "update")
    return is_pair or inspect.ismethod(getattr(value, "gradient_transformation", None))


def _as_pair(made: Any) -> Any:
    return made if isinstance(made, tuple) else made.gradient_transformation()


def _keyword(factory: Any, name: str) -> str:
    """The factory's own name for a setting."""
    is_renamed = name == "lr" and "lr" not in signature(factory).parameters
    return "learning_rate" if is_renamed else name


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """`lookahead` logs a warning when it is given plain parameters, which is how it is found."""
    logger = logging.getLogger("absl")

    def never(record: logging.LogRecord) -> bool:
        return False

    logger.addFilter(never)
    try:
        yield
    finally:
        logger.removeFilter(never)
