"""The models of a table: least squares, logistic regression and a small network."""

import functools
import itertools
import pickle
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.core.arrays import Rows, aligned_empty
from gdlab.core.bounds import Bounds
from gdlab.core.problem import Problem
from gdlab.errors import InputError
from gdlab.problems import exact
from gdlab.problems.losses import accuracy, cross_entropy, log_loss, squared_error
from gdlab.problems.scaling import Scaling
from gdlab.tracing import pure
from gdlab.tracing.pickling import dumps

MOST_NUMBERED_CLASSES = 100
MOST_NETWORK_PARAMETERS = 100_000_000
MOST_COLUMNS_SOLVED = 3000
TINY_TABLE = 64
NEARLY_COLLINEAR = 1e-7  # Squared, as in the Hessian, it is close to rounding.


class Model(Problem):
    """A loss that is the mean error of `outputs(params, X)`, plus an optional L2 penalty.

    Its rows are `(X, y)`, or `(X, y, weights)` with weights that average 1.
    """

    rowwise = owns_data = True
    loss_keywords = frozendict(with_metrics=True)

    def __init__(
        self,
        outputs: Callable[[Any, Any], Any],
        x0: Any,
        data: Rows,
        *,
        l2: float = 0,
        penalised: Any = 1.0,
        classes: Sequence[Any] | None = None,
        columns: Sequence[str] | None = None,
        scaling: Scaling | None = None,
        **details: Any,
    ) -> None:
        """`penalised` is a tree like the parameters: 1 where `l2` applies, and 0 elsewhere."""
        self.outputs, self.classes, self.scaling = outputs, classes, scaling
        self.l2, self.penalised = checked_l2(l2), penalised
        self.columns = list(columns or (f"column {j}" for j in range(data[0].shape[1])))
        self._reductions: dict[str, Rows] = {}  # Shared with the copies that results keep.
        super().__init__(self._loss(), x0, data, **details)

    def __reduce__(self) -> tuple[Any, ...]:
        """Its loss is a closure, which has to go by value."""
        return _unpickled, (type(self), dumps(vars(self)))

    def replace(self, **changes: Any) -> Self:
        """The same model with another `l2`, `data` or `validation`."""
        changed = self.changed(_reductions={})
        for name in vars(self):
            if isinstance(getattr(type(self), name, None), functools.cached_property):
                delattr(changed, name)
        vars(changed).update(changes, source=None, l2=checked_l2(changes.get("l2", self.l2)))
        changed.loss = changed._loss()
        return changed

    def maximized(self) -> Self:
        raise InputError("This loss is a model's error on a table, so it is only minimised.")

    def on_rows(self, kept: np.ndarray) -> Self:
        return self.replace(data=super().on_rows(kept).data)

    def with_scale(self, scale: bool) -> Self:
        """The same table with its columns scaled, or in their own units."""
        old = self.scaling
        if old is None:
            raise InputError("Only a linear, logistic or network model of a table can be scaled.")
        new = Scaling.learn(old.undo(self.data[0]), scale, old.intercept, old.may_shift)
        data, validation = (
            (new.apply(old.undo(rows[0])), *rows[1:]) if rows else ()
            for rows in (self.data, self.validation)
        )
        return self.replace(scaling=new, data=data, validation=validation)

    @property
    def error(self) -> Callable[..., Any]:
        if self.classes is None:
            return squared_error
        return log_loss if len(self.classes) == 2 else cross_entropy

    def _loss(self) -> Callable[..., Any]:
        outputs, error, l2, penalised = self.outputs, self.error, self.l2, self.penalised
        # Arrays, so that a new l2 does not compile again.
        halves = jax.tree.map(lambda share: np.atleast_1d(l2 / 2 * share), penalised)

        def loss(
            params: Any, X: Any, y: Any, weights: Any = None, *, with_metrics: bool = False
        ) -> Any:
            predictions = outputs(params, X)
            value = error(predictions, y, weights)
            if l2:
                squares = jax.tree.map(lambda half, w: jnp.sum(half * w**2), halves, params)
                value += sum(jax.tree.leaves(squares))
            if with_metrics and error is not squared_error:
                return value, {"accuracy": accuracy(predictions, y, weights)}
            return value

        return pure(loss, outputs, error) if outputs in (_linear, _layers) and not l2 else loss


class LinearModel(Model):
    """A model whose outputs are `X @ w`. It starts at zero.

    `held` gives, by column, the weights that are constants. The parameters are the other weights.
    """

    def __init__(
        self, data: Rows, l2: float = 0, held: Mapping[int, float] | None = None, **details: Any
    ) -> None:
        classes, width, held = details.get("classes"), data[0].shape[1], held or {}
        self.free = np.array([j for j in range(width) if j not in held], int)
        self.held = np.array([held.get(j, 0.0) for j in range(width)])
        each = (len(classes),) if classes is not None and len(classes) > 2 else ()
        penalised = np.ones((width, *each))
        if (scaling := details.get("scaling")) and scaling.intercept:
            penalised[0] = 0
        outputs = functools.partial(_partly_held, self.free, self.held) if held else _linear
        x0 = np.zeros((len(self.free), *each))
        super().__init__(outputs, x0, data, l2=l2, penalised=penalised[self.free], **details)
        if details.get("columns"):
            suffixes = [f" ({label})" for label in classes or ()] if each else [""]
            self.names = [self.columns[j] + suffix for j in self.free for suffix in suffixes]

    def with_scale(self, scale: bool) -> Self:
        changed = super().with_scale(scale)
        assert self.scaling and changed.scaling
        stretch = np.ones(len(self.held))
        stretch[int(self.scaling.intercept) :] = changed.scaling.spread / self.scaling.spread
        if self.bounds:
            by_weight = stretch[self.free].repeat(self.layout.size // len(self.free))
            changed.bounds = Bounds(*np.array(self.bounds) * by_weight)
        if not self.held.any():
            return changed
        held = self.held * stretch
        return changed.replace(held=held, outputs=functools.partial(_partly_held, self.free, held))

    def by_column(self, values: np.ndarray) -> np.ndarray:
        """A row for each column, from one for each free weight. The held ones get zeros."""
        full = np.zeros((len(self.columns), *values.shape[1:]))
        full[self.free] = values
        return full

    @property
    def is_solvable(self) -> bool:
        """Whether the table is narrow enough for direct linear algebra."""
        return len(self.columns) <= MOST_COLUMNS_SOLVED

    @property
    def reduced(self) -> Rows:
        """At most d + 1 rows with the same mean squared error at every w."""
        if not self._reductions:
            self._reductions["rows"] = exact.reduce_rows(*self.data)
        return self._reductions["rows"]

    @property
    def system(self) -> Rows:
        """The reduced rows over the free columns, with the held ones' part taken off the target."""
        X, y = self.reduced
        return (X[:, self.free], y - X @ self.held) if len(self.free) < len(self.held) else (X, y)

    @functools.cached_property
    def collinear(self) -> list[str]:
        """The columns that are combinations of others, or very nearly."""
        dependent = exact.dependent_columns(self.system[0], NEARLY_COLLINEAR)
        return [self.columns[self.free[j]] for j in dependent]


class LeastSquares(LinearModel):
    """Squared error of a linear model: a quadratic, so its table reduces to a small one."""

    quadratic = True

    def compact(self, steps: float) -> Rows:
        width = len(self.columns) + 1
        pays = self.rows > 2 * width and steps > width / 8
        return self.reduced if pays and self.data[0].dtype.kind == "f" else self.data

    @property
    def optimum(self) -> np.ndarray:
        """The exact solution, by a direct solve. Descent is checked against it."""
        w = self._solution[0]
        if not self.bounds or (np.clip(w, *self.bounds) == w).all():
            return w
        key = np.array(self.bounds).tobytes()
        if key not in self._bounded_optima:
            X, y = self._with_penalty
            self._bounded_optima[key] = exact.solve_within(X, y, *self.bounds)
        return self._bounded_optima[key]

    @functools.cached_property
    def _bounded_optima(self) -> dict[bytes, np.ndarray]:
        """By the bounds, since a copy with others shares it."""
        return {}

    @property
    def rank(self) -> int:
        return self._solution[1]

    @functools.cached_property
    def curvature_range(self) -> tuple[float, float]:
        """The Hessian's least and greatest eigenvalue, flat directions apart.

        Singular values resolve twice as many digits as the Hessian's own eigenvalues would.
        """
        values = np.linalg.svd(self._with_penalty[0], compute_uv=False)
        with np.errstate(over="ignore"):
            curvatures = 2 * values**2 / len(self.reduced[1])
        return float(curvatures[self.rank - 1]), float(curvatures[0])

    def excess(self, w: np.ndarray) -> float:
        """The loss at `w` less the least loss, free of the rounding of that subtraction."""
        (X, y), best = self._with_penalty, self.optimum
        change, held = X @ (w - best), list(self.bounds_met(best))
        against_bounds = 2 * (X @ best - y) @ X[:, held] @ (w - best)[held]
        return float(change @ change + against_bounds) / len(self.reduced[1])

    @functools.cached_property
    def _solution(self) -> tuple[np.ndarray, int]:
        rounding = self.scaling.rounding if self.scaling else 0
        X, y = self._with_penalty
        return exact.solve(X, y, resolution=np.clip(4 * rounding, 1e-14, 1e-8))

    @property
    def _with_penalty(self) -> Rows:
        """The reduced rows, then more whose squared errors add up to the penalty."""
        X, y = self.system
        if not self.l2:
            return X, y
        ridge = np.diag(np.sqrt(self.l2 * self.penalised * len(y) / 2))
        return np.vstack([X, ridge]), np.concatenate([y, np.zeros(len(ridge))])


class Network(Model):
    """Layers of tanh units with biases, started at random from the run's seed."""

    def __init__(self, data: Rows, hidden: Any, l2: float = 0, **details: Any) -> None:
        hidden = list(hidden) if np.iterable(hidden) else [hidden]
        if not all(isinstance(units, int | np.integer) and units > 0 for units in hidden):
            raise InputError(f"`hidden` must list positive whole numbers, not {hidden}.")
        classes = details.get("classes")
        outputs = len(classes) if classes is not None and len(classes) > 2 else 1
        shapes = list(itertools.pairwise([data[0].shape[1], *map(int, hidden), outputs]))
        if sum(m * n for m, n in shapes) > MOST_NETWORK_PARAMETERS:
            raise InputError(f"The network would have over {MOST_NETWORK_PARAMETERS:,} weights.")

        init = functools.partial(_random_layers, shapes)
        self.hidden = tuple(map(int, hidden))
        penalised = [{"weights": 1.0, "bias": 0.0} for _ in shapes]
        details.setdefault("name", "network")
        super().__init__(_layers, init, data, l2=l2, penalised=penalised, **details)


def least_squares(X: Any, y: Any, l2: float = 0) -> LeastSquares:
    """The mean of (y - X w)², from w = 0. Columns are used as given: no intercept is added."""
    data = _table(X, numbers(y, "y"))
    return LeastSquares(data, l2, name="least squares", columns=_column_names(X))


def logistic(X: Any, y: Any, l2: float = 0) -> LinearModel:
    """The mean log loss of labels y, plus l2 / 2 times the squared weights, from w = 0."""
    classes, labels = _classes(y)
    data, name = _table(X, labels), "logistic regression"
    return LinearModel(data, l2, name=name, classes=classes, columns=_column_names(X))


def mlp(
    X: Any, y: Any, hidden: Sequence[int] = (32,), l2: float = 0, classes: bool | None = None
) -> Network:
    """A tanh network: squared error, or cross-entropy where y holds classes.

    Text, booleans, and integers that number up to 100 classes from 0 or 1 are classes, unless
    `classes` says otherwise.
    """
    is_labels = looks_like_classes(np.asarray(y)) if classes is None else classes
    names, targets = _classes(y) if is_labels else (None, numbers(y, "y"))
    columns = _column_names(X)
    return Network(_table(X, targets), hidden, l2, classes=names, columns=columns)


def checked_l2(l2: Any) -> float:
    if not (isinstance(l2, Real) and 0 <= float(l2) < np.inf):
        raise InputError(f"l2 must be a number of 0 or more, not {l2!r}.")
    return float(l2)


def numbers(values: Any, what: str) -> np.ndarray:
    """A float64 copy, so that later edits cannot disagree with a reduced table."""
    _refuse_masked(values, what)
    try:
        given = np.atleast_1d(np.asarray(values, np.float64))
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must hold numbers only: {error}") from error
    array = aligned_empty(given.shape, given.dtype)
    array[...] = given
    if not np.isfinite(array).all():
        row = np.argwhere(~np.isfinite(array))[0, 0]
        raise InputError(f"{what} has a value that is not finite (NaN or infinity) in row {row}.")
    return array


def _refuse_masked(values: Any, what: str) -> None:
    """NumPy would drop the mask in silence, and use whatever lies under it."""
    parts = values if isinstance(values, list | tuple) else [values]
    if any(hasattr(part, "_mask") and np.ma.is_masked(part) for part in parts):
        raise InputError(
            f"{what} has masked values. Leave those rows out of every array, or fill them in."
        )


def _unpickled(kind: type[Model], attributes: bytes) -> Model:
    model = object.__new__(kind)
    vars(model).update(pickle.loads(attributes))
    return model


def _partly_held(free: np.ndarray, held: np.ndarray, w: jax.Array, X: jax.Array) -> jax.Array:
    return _linear(jnp.asarray(held, X.dtype).at[free].set(w), X)


def _random_layers(shapes: list[tuple[int, int]], key: jax.Array) -> list[dict[str, np.ndarray]]:
    # NumPy draws the same float64 numbers whatever JAX's precision is.
    random = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    return [{"weights": random.normal(0, m**-0.5, (m, n)), "bias": np.zeros(n)} for m, n in shapes]


def _linear(w: jax.Array, X: jax.Array) -> jax.Array:
    is_tiny = w.ndim == 1 and X.size <= TINY_TABLE  # Then a library's product costs most in calls.
    return jnp.sum(X * w, axis=1) if is_tiny else X @ w


def _layers(layers: list[dict[str, jax.Array]], X: jax.Array) -> jax.Array:
    for layer in layers[:-1]:
        X = jnp.tanh(X @ layer["weights"] + layer["bias"])
    outputs = X @ layers[-1]["weights"] + layers[-1]["bias"]
    return outputs[:, 0] if outputs.shape[1] == 1 else outputs


def _table(X: Any, y: np.ndarray) -> Rows:
    X = numbers(X, "X")
    if X.ndim > 2 or y.size != len(y):
        raise InputError(f"X must be a table and y one column; got shapes {X.shape} and {y.shape}.")
    return X[:, None] if X.ndim == 1 else X, y.ravel()


def _column_names(X: Any) -> list[str] | None:
    return [str(name) for name in X.columns] if hasattr(X, "columns") else None


def _classes(y: Any) -> tuple[list[Any], np.ndarray]:
    _refuse_masked(y, "y")
    labels = np.atleast_1d(np.asarray(y))
    if labels.dtype.kind == "f":
        numbers(labels, "y")
    if labels.dtype.kind in "biuf" and ((labels == 0) | (labels == 1)).all():
        return [0, 1], labels.astype(np.int32)
    if labels.dtype.kind == "f" and (labels != np.round(labels)).any():
        raise InputError("y must hold class labels, but it has fractions.")
    try:
        classes, indices = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise InputError("y mixes labels of different kinds, or has missing ones.") from error
    if len(classes) < 2:
        raise InputError("y must hold at least two classes.")
    return classes.tolist(), indices.reshape(labels.shape).astype(np.int32)


def looks_like_classes(y: np.ndarray) -> bool:
    """Text, booleans, and integers that number a few classes from 0 or 1."""
    if y.dtype.kind not in "iu":
        return y.dtype.kind != "f"
    values = np.unique(y)
    is_numbering = len(values) > 1 and values[0] in (0, 1) and (np.diff(values) == 1).all()
    return bool(is_numbering and len(values) <= min(MOST_NUMBERED_CLASSES, max(2, y.size // 2)))
