"""Fit a model to a table, by descent."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from gdlab.execute import Settings
from gdlab.problems.models import Model
from gdlab.verbs.fit import starts
from gdlab.verbs.fit.pilots import with_pilots
from gdlab.verbs.fit.preparation import Options, prepare
from gdlab.verbs.fit.result import Fit
from gdlab.verbs.minimize import minimize

if TYPE_CHECKING:
    from gdlab.tables.reading import Source

__all__ = ["Fit", "fit", "table_problem"]


def fit(
    table: "Source",
    target: str,
    features: str | Iterable[str] | None = None,
    model: str = "linear",
    optimizer: Any = None,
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
    **settings: Any,
) -> Fit:
    """Predict `target` from `features`, or from every usable column of a file or DataFrame.

    `model` is "linear", "logistic", "mlp", or a formula over columns and parameters. `holdout` is
    the share of rows kept out of training, to score. `weights` names a column of row weights.
    `fixed` holds parameters at values, and `start` may name only some of the others. `exclude`
    leaves columns out, and `categorical` reads them as categories. `**settings` are as in
    `minimize`. The result has `coefficients`, `stderr` and `intervals()`.

    >>> fit("ventas.csv", target="monto", features=["unidades", "satisfaccion"]).coefficients
    """
    options = Options(
        features, model, scale, intercept, l2, start, holdout,
        missing, decimal, sheet, header, hidden, weights, fixed, exclude, categorical, sep,
    )  # fmt: skip
    asked = Settings.of(settings)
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
    table: "Source",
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
