"""How a user's loss is called, and what it may return."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.core import nnx
from gdlab.core.arrays import Rows
from gdlab.core.layout import Layout
from gdlab.core.model_state import HOW_TO_CARRY, StateLayout
from gdlab.errors import InputError
from gdlab.introspection import signature
from gdlab.optimizers.vectors import Tree
from gdlab.tracing import Traced, untraceable

# A metric with the name of one of gdlab's own columns gets the prefix "metric_".
COLUMNS = ("run", "step", "steps", "loss", "grad_norm", "sharpness", "status", "lr", "seed")


class Extras(NamedTuple):
    """What an evaluation gives beside the loss."""

    metrics: dict[str, jax.Array]
    model_state: list[jax.Array]


class Convention:
    """From the loss's signature: which of `key`, `train` and `model_state` it takes."""

    sign = 1  # It is -1 for a function to maximise: everything descends.

    def __init__(
        self,
        loss: Callable[..., Any],
        arrays: int,
        model_state: Any,
        graph: nnx.Graph | None,
        keywords: Mapping[str, Any],
    ) -> None:
        """The loss takes the parameters, this many arrays of rows, and always these keywords."""
        try:
            parameters = list(signature(loss).parameters.values())
        except ValueError:  # A compiled function may have no signature.
            parameters = []
        defaults = {
            each.name: each.default
            for place, each in enumerate(parameters)
            if place > arrays or each.kind is each.KEYWORD_ONLY
        }
        required = {name for name, value in defaults.items() if value is inspect.Parameter.empty}
        self.graph, self.state_layout, self.keywords = graph, StateLayout(model_state), {**keywords}
        self.takes_key, self.needs_key = "key" in defaults, "key" in required
        self.takes_train = "train" in required or isinstance(defaults.get("train"), bool)
        self.takes_state = model_state is not None and graph is None
        if self.takes_state and "model_state" not in defaults:
            raise InputError("With `model_state`, the loss needs a parameter of that name.")
        if "model_state" in required and not self.takes_state:
            raise InputError("The loss takes `model_state`: give Problem(..., model_state=...).")

    @property
    def has_modes(self) -> bool:
        """Whether the loss in a step may differ from the loss in scoring."""
        return self.takes_train or bool(self.graph and self.graph.has_modes)

    def model(self, params: Any, model_state: list[Any], train: bool = True) -> Any:
        """The loss's first argument."""
        if self.graph is None:
            return params
        return self.graph.merge(params, self.state_layout.tree(model_state), train)

    def call(
        self,
        loss: Callable[..., Any],
        layout: Layout,
        train: bool,
        params: Tree,
        rows: Rows,
        key: jax.Array | None,
        model_state: list[Any],
    ) -> tuple[jax.Array, Extras]:
        keywords = dict(self.keywords)
        if self.takes_key and (key is not None or self.needs_key):
            keywords["key"] = jax.random.key(0) if key is None else key
        if self.takes_train:
            keywords["train"] = train
        if self.takes_state:
            keywords["model_state"] = self.state_layout.tree(model_state)
        model = self.model(layout.merge(params), model_state, train)
        value, named = _parts(_called(loss, model, *rows, **keywords))

        if self.graph:
            named["model_state"] = self.graph.state_of(model)
        elif "model_state" in named and not self.takes_state:
            raise InputError(f"The loss returns running statistics. {HOW_TO_CARRY}")
        elif "model_state" not in named and self.takes_state and train:
            raise InputError('The loss must return (loss, {"model_state": the new state}).')
        new_state = named.pop("model_state", model_state)
        if train:
            model_state = self.state_layout.following(new_state, model_state)
        dtype = jax.dtypes.canonicalize_dtype(layout.dtype)
        metrics = {
            f"metric_{name}" if name in COLUMNS else name: _scalar(m, f"metric '{name}'", dtype)
            for name, m in named.items()
        }
        value = _scalar(value, "loss", dtype)
        return -value if self.sign < 0 else value, Extras(metrics, model_state)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TracedLoss:
    """`Convention.call` on rows of one shape, with the model's state that it uses by default."""

    function: Traced
    model_state: list[Any]

    def __call__(self, params: Tree, rows: Rows, key: jax.Array | None = None) -> jax.Array:
        return self.function(params, rows, key, self.model_state)[0]

    def metrics(self, params: Tree, rows: Rows) -> dict[str, jax.Array]:
        """With the loss among them."""
        loss, extras = self.function(params, rows, None, self.model_state)
        return {"loss": loss} | extras.metrics

    @property
    def metric_names(self) -> list[str]:
        return list(self.function.output_shapes[1].metrics)

    @property
    def graph(self) -> Any:
        return self.function.graph

    @property
    def constants(self) -> list[Any]:
        return self.function.constants


def _called(loss: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    try:
        return loss(*arguments, **keywords)
    except InputError:
        raise
    except Exception as error:
        if type(error).__name__ in ("ModifyScopeVariableError", "ScopeCollectionNotFound"):
            raise InputError(f"The model has running statistics. {HOW_TO_CARRY}") from error
        if isinstance(error, TypeError) and "required positional argument" in str(error):
            raise InputError(
                f"{untraceable('The loss', error)} It gets the parameters, then each array of "
                "`data`, then by name any of `key`, `train` and `model_state`."
            ) from error
        raise untraceable("The loss", error) from error


def _parts(returned: Any) -> tuple[Any, dict[str, Any]]:
    if not isinstance(returned, tuple):
        return returned, {}
    if len(returned) != 2 or not isinstance(returned[1], Mapping):
        raise InputError(
            "The loss must return a scalar, or a pair of it and a dict, as in "
            '(loss, {"accuracy": accuracy}). This tuple is neither.'
        )
    return returned[0], {str(name): value for name, value in returned[1].items()}


def _scalar(value: Any, what: str, dtype: Any) -> jax.Array:
    if not isinstance(value, jax.Array | np.ndarray | np.generic | int | float):
        advice = "" if what == "loss" else ' A new state goes under the key "model_state".'
        raise InputError(f"The {what} must be a scalar, not {type(value).__name__}.{advice}")
    if jnp.size(value) != 1:
        raise InputError(
            f"The {what} must be a scalar, but it has shape {jnp.shape(value)}. Take its mean."
        )
    if jnp.iscomplexobj(value):
        raise InputError(f"The {what} must be a real scalar, but it is complex.")
    return jnp.asarray(value).reshape(()).astype(dtype)
