"""Fit a model to a table, by descent."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from gdlab.optimizers import AnyOptimizer
from gdlab.problems.models import Model
from gdlab.verbs.calling import settings_in, verb
from gdlab.verbs.fit import starts
from gdlab.verbs.fit.pilots import with_pilots
from gdlab.verbs.fit.preparation import Options, prepare
from gdlab.verbs.fit.result import Fit
from gdlab.verbs.minimize import minimize
lazy from gdlab.tables.reading import Source

__all__ = ["Fit", "fit", "table_problem"]


@verb
def fit(
    table: Source,
    target: str,
    features: str | Iterable[str] | None = None,
    model: str = "linear",
    optimizer: AnyOptimizer | None = None,
    scale: bool = True,
    intercept: bool = True,
    l2: float = 0,
    start: Any = None,
    holdout: float = 0,
    missing: Any = (),
    decimal: str | None = None,
    sheet: int | str | None = None,
    header: int | None = None,
    hidden: Any = (32,),
    *,
    weights: str | None = None,
    fixed: Mapping[str, float] | None = None,
    exclude: str | Iterable[str] = (),
    categorical: str | Iterable[str] | None = None,
    sep: str | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    steps: int | None = None,
    epochs: float | None = None,
    tol: float | None = None,
    target_loss: float | None = None,
    until: Callable[[Any], Any] | None = None,
    early_stop: bool = True,
    patience: int | None = None,
    validate_every: int | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    batches: ArrayLike | None = None,
    record_every: int | None = None,
    record_path: bool = False,
    sharpness: bool = False,
    leaf_norms: bool = False,
    dtype: DTypeLike | None = None,
    executor: Executor | None = None,
) -> Fit:
    """Predict `target` from `features`, or from every usable column of a file or DataFrame.

    Args:
        table: A file, a DataFrame, a dict of columns or a list of rows.
        target: The column to predict.
        features: The columns to predict it from.
        model: "linear", "logistic", "mlp", or a formula over columns and parameters.
        optimizer: One of gdlab's, or a ready-made one of Optax's. By default gdlab picks one.
        scale: Descend on standardised columns. Coefficients are in the table's units either way.
        intercept: Fit one, in a linear or logistic model.
        l2: The penalty on the weights.
        start: Where the parameters begin. A dict may name only some of them.
        holdout: The share of rows to keep out of training, and score.
        missing: Further marks for no value.
        decimal: The decimal mark, "." or ",".
        sheet: A workbook's sheet, by name or from 0.
        header: The line of the column names, from 1, or 0 for none.
        hidden: The widths of a network's layers.
        weights: A column of row weights, or a formula over columns, such as "1/sd^2".
        fixed: Parameters to hold, with their values.
        exclude: Columns to leave out.
        categorical: Columns to read as categories, the target too.
        sep: What separates a text file's cells.
        bounds: Ranges for parameters, in the table's units, as `{"a": (0, None)}`.
        {settings}

    Returns:
        A `Fit`, with `coefficients`, `stderr`, `intervals()` and `predict`.

    >>> fit("ventas.csv", target="monto", features=["unidades", "satisfaccion"]).coefficients
    """
    options = Options(
        features, model, scale, intercept, l2, start, holdout,
        missing, decimal, sheet, header, hidden, weights, fixed, exclude, categorical, sep, bounds,
    )  # fmt: skip
    asked = settings_in(locals())
    prepared = prepare(table, target, options, asked.seed)
    problem, settled = prepared.problem, asked
    if start is not None or optimizer is None:
        problem = starts.completed(problem, options.start, asked.seed)
    if optimizer is None:
        problem, settled = with_pilots(problem, asked, has_start=start is not None)
    try:
        return Fit(prepared, minimize(problem, optimizer, **settled.given()), optimizer, asked)
    except KeyboardInterrupt as interrupt:
        if run := getattr(interrupt, "result", None):
            vars(interrupt)["result"] = Fit(prepared, run, optimizer, asked)
        raise


def table_problem(
    table: Source,
    target: str,
    features: str | Iterable[str] | None = None,
    *,
    seed: int = 0,
    **options: Any,
) -> Model:
    """The problem that `fit` would descend, for the other verbs. It takes `fit`'s keywords."""
    chosen = Options(features, **options)
    problem = prepare(table, target, chosen, seed).problem
    return problem if chosen.start is None else starts.completed(problem, chosen.start, seed)
