"""From a table to a problem: read it, hold rows out, scale the rest, and choose the model."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from gdlab import tables
from gdlab.core.arrays import Rows
from gdlab.errors import InputError, unknown_name
from gdlab.problems import SALES_TABLE
from gdlab.problems.models import (
    LeastSquares,
    LinearModel,
    Model,
    Network,
    checked_l2,
    looks_like_classes,
)
from gdlab.problems.scaling import Scaling, moments
from gdlab.verbs.fit.curves import FormulaModel
from gdlab.verbs.fit.named import Range, checked_ranges, checked_values, range_table, started
from gdlab.verbs.fit.terms import FormulaTerms
from gdlab.verbs.fit.weights import doubts, with_weights

# Whether each model's target holds classes. The network's does if it looks like them.
TAKES_CLASSES = {"linear": False, "logistic": True, "mlp": None}
NO_WEIGHT = "(weight)"  # The key in `dropped` of the rows whose weight is 0.
FAR_FROM_ZERO = 1e6  # In deviations: beyond it, the intercept would drown the other weights.
ORDINARY_SIZES = (1e-15, 1e15)  # Beyond them, a squared error nears the ends of float32.


@dataclass(frozen=True)
class Options:
    """The keywords of `fit` that say how to read the table and what to model."""

    features: Any = None
    model: str = "linear"
    scale: bool = True
    intercept: bool = True
    l2: float = 0
    start: Any = None
    holdout: float = 0
    missing: Any = ()
    decimal: str | None = None
    sheet: int | str | None = None
    header: int | None = None
    hidden: Any = (32,)
    weights: str | None = None
    fixed: Mapping[str, float] | None = None
    exclude: Any = ()
    categorical: Any = None
    sep: str | None = None
    bounds: Mapping[str, Range] | None = None

    def __post_init__(self) -> None:
        checked_l2(self.l2)
        if not (isinstance(self.holdout, Real) and 0 <= float(self.holdout) < 1):
            raise InputError(f"holdout is a share of the rows, below 1, not {self.holdout!r}.")
        if not isinstance(self.model, str):
            raise InputError(f"The model is a name or a formula, as text, not {self.model!r:.60}.")
        if self.model not in TAKES_CLASSES and self.model.strip().isalpha():
            raise InputError(f"{unknown_name('model', self.model, TAKES_CLASSES)}, or a formula")
        if not isinstance(self.weights, str | None):
            raise InputError("`weights` is the name of a column. Put the weights in the table.")
        if self.exclude is None:
            object.__setattr__(self, "exclude", ())
        if self.fixed is not None:
            object.__setattr__(self, "fixed", checked_values(self.fixed, "fixed"))
        if self.bounds is not None:
            object.__setattr__(self, "bounds", checked_ranges(self.bounds, self.fixed or {}))
        if isinstance(self.start, Mapping) and self.model != "mlp":
            object.__setattr__(self, "start", checked_values(self.start, "start"))

    def given(self) -> dict[str, Any]:
        """Those that are not at their defaults."""
        fields = dataclasses.fields(self)
        return {f.name: v for f in fields if repr(v := getattr(self, f.name)) != repr(f.default)}


@dataclass(frozen=True)
class Prepared:
    """A problem, and the way back to its table. The problem's target is (y - centre) / unit."""

    problem: Model
    options: Options
    path: Path | None
    encoding: tables.Encoding
    rows_read: int
    dropped: dict[str, tables.Dropped]
    left_out: dict[str, str]
    centre: float
    unit: float
    notes: list[str]
    mean_weight: float  # What the training rows' weights were divided by.


def prepare(source: Any, target: str, options: Options, seed: int) -> Prepared:
    design, terms = _read(source, target, options)
    design = _without_weightless_rows(design, options.weights)
    encoding, X, y = design.encoding, design.X, design.y
    _check(design, options)
    if encoding.classes is not None:
        y = y.astype(np.int32)
    rows = (X, y) if design.weights is None else (X, y, design.weights)
    data, validation = split(rows, options.holdout, seed, by_class=encoding.classes is not None)
    centre, unit = (0.0, 1.0) if encoding.classes else _target_frame(data[1], options)
    is_network = options.model == "mlp"
    intercept = bool(options.intercept) and not is_network
    scaling = None
    if terms is None:
        is_tied = "intercept" in {*(options.fixed or ()), *(options.bounds or ())}
        may_shift = is_network or (intercept and not is_tied)
        scaling = Scaling.learn(data[0], bool(options.scale), intercept, may_shift)

    def scaled(rows: Rows) -> Rows | None:
        if not rows:
            return None
        X, y, *weights = rows
        is_plain = (centre, unit) == (0, 1)
        X, y = scaling.apply(X) if scaling else X, y if is_plain else (y - centre) / unit
        return X, y, *(w / moments(w)[0] for w in weights)

    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    problem = _model(
        scaled(data),
        options,
        terms,
        (centre, unit),
        validation=scaled(validation),
        classes=encoding.classes,
        columns=["intercept"] * bool(scaling and intercept) + encoding.names,
        scaling=scaling,
        name=f"{options.model} model of {encoding.target}" + " (synthetic)" * is_synthetic(path),
    )
    left_out = design.left_out | (terms.unused if terms else {})
    return Prepared(
        problem, options, path, encoding, design.rows_read, design.dropped, left_out, centre, unit,
        design.notes + (terms.notes if terms else []),
        1.0 if design.weights is None else moments(data[2])[0],
    )  # fmt: skip


def split(rows: Rows, share: float, seed: int, by_class: bool) -> tuple[Rows, Rows]:
    """Training rows and held-out rows, each in their order. Every class gives its share."""
    if not share:
        return rows, ()
    total = len(rows[1])
    count = round(share * total)
    if not 0 < count < total:
        raise InputError(f"A holdout of {share:g} of {total:,} rows leaves one side with none.")
    order = np.random.default_rng(seed).permutation(total)
    if by_class:
        order = order[np.argsort(rows[1][order], kind="stable")]
    is_held = np.zeros(total, bool)
    is_held[order[((np.arange(count) + 0.5) * total / count).astype(int)]] = True
    if by_class:  # A class with one row can only be learned from it.
        is_held &= np.bincount(rows[1][~is_held], minlength=rows[1].max() + 1)[rows[1]] > 0
        if not is_held.any():
            raise InputError("The classes have too few rows to hold any out.")
    return tuple(a[~is_held] for a in rows), tuple(a[is_held] for a in rows)


def is_synthetic(path: Path | None) -> bool:
    """Whether this is the sales table that comes with gdlab, or a copy."""
    is_as_long = path is not None and path.stat().st_size == SALES_TABLE.stat().st_size
    return bool(path and is_as_long and path.read_bytes() == SALES_TABLE.read_bytes())


def _read(source: Any, target: str, options: Options) -> tuple[tables.Design, FormulaTerms | None]:
    """A function of its own, so that the table's cells are freed before more arrays are made."""
    table = tables.read_table(
        source,
        missing=options.missing,
        decimal=options.decimal,
        sheet=options.sheet,
        header=options.header,
        sep=options.sep,
        target=target,
    )
    table.notes += doubts(table, options.weights)
    weighted, error_bars = with_weights(table, options.weights)
    given = options.exclude
    exclude: list[Any] = [given] if isinstance(given, str | int) else [*given]
    if options.features is None and options.model in TAKES_CLASSES:
        exclude += [name for name in error_bars if name != table.find(target)]
    design = functools.partial(
        tables.design,
        weighted,
        target,
        exclude=exclude,
        categorical=() if options.categorical is None else options.categorical,
        weights=options.weights,
    )
    if options.model not in TAKES_CLASSES:
        terms = FormulaTerms.of(options.model, table, target, options)
        return design(terms.columns, keep_constant=True), terms
    # With no intercept, a constant column is the user's own intercept.
    keep_constant = not options.intercept and options.model != "mlp"
    found = design(
        options.features, classes=TAKES_CLASSES[options.model], keep_constant=keep_constant
    )
    if options.model == "mlp" and options.categorical is None and _numbers_classes(found):
        found = design(options.features, classes=True)
        note = (
            f"The target '{found.encoding.target}' is read as classes, since its values count up "
            "from 0 or 1. For amounts, give `categorical` without it: --categorical ''."
        )
        found = dataclasses.replace(found, notes=[*found.notes, note])
    return found, None


def _numbers_classes(design: tables.Design) -> bool:
    y = design.y
    if design.encoding.classes is not None or not (np.abs(y) < 2**31).all():
        return False
    return bool((y % 1 == 0).all()) and looks_like_classes(y.astype(int))


def _without_weightless_rows(design: tables.Design, column: str | None) -> tables.Design:
    """Rows of weight 0 say nothing, so they must not count as degrees of freedom."""
    weights = design.weights
    if weights is None or (kept := weights > 0).all():
        return design
    if weights.min() < 0 or not kept.any():
        raise InputError(
            f"The weights in '{column}' must be 0 or more, and not all 0; one is {weights.min():g}."
        )
    dropped = design.dropped | {NO_WEIGHT: tables.Dropped(int(np.sum(~kept)), ["0"])}
    return dataclasses.replace(
        design, X=design.X[kept], y=design.y[kept], weights=weights[kept], dropped=dropped
    )


def _check(design: tables.Design, options: Options) -> None:
    encoding = design.encoding
    is_unread = bool({"free text", "mostly empty"} & set(design.left_out.values()))
    if encoding.classes is not None:
        shares = [c for c in encoding.classes if isinstance(c, float) and 0 <= c <= 1]
        advice = (
            "For proportions, give a row for each outcome, with its count in --weights."
            if shares == encoding.classes
            else "For amounts, use --model linear."
        )
        if len(encoding.classes) < 2:
            raise InputError(
                f"The target '{encoding.target}' has one class, '{encoding.classes[0]}', "
                "in the rows used. A model of classes needs two or more."
            )
        if len(encoding.classes) > max(2, 2 * design.rows_used // 3):
            raise InputError(
                f"The target '{encoding.target}' has {len(encoding.classes):,} different values in "
                f"{design.rows_used:,} rows, too many for classes. {advice}"
            )
    if options.model not in TAKES_CLASSES:
        for term in encoding.terms:
            if term.levels is not None:
                raise InputError(f"A formula needs numbers, but column '{term.column}' holds text.")
    elif not encoding.names and (is_unread or not options.intercept or options.model == "mlp"):
        reasons = ", ".join(f"{name} ({why})" for name, why in design.left_out.items())
        raise InputError(f"No column is left to predict from. Left out: {reasons or 'none'}.")


def _target_frame(y: np.ndarray, options: Options) -> tuple[float, float]:
    """A network's target is standardised. A linear model's stays as it is, unless it is extreme."""
    if options.model == "mlp":
        return moments(y)
    if options.model != "linear" or not options.scale:
        return 0.0, 1.0
    mean, deviation = moments(y)
    centre = mean if options.intercept and abs(mean) / FAR_FROM_ZERO > deviation else 0.0
    return centre, 1.0 if ORDINARY_SIZES[0] < deviation < ORDINARY_SIZES[1] else deviation


def _model(
    data: Any,
    options: Options,
    terms: FormulaTerms | None,
    target_frame: tuple[float, float],
    **details: Any,
) -> Model:
    model: Model
    if terms is not None:
        bounds = options.bounds and tuple(range_table(options.bounds, terms.curve.parameters))
        model = FormulaModel(terms.curve, data, l2=options.l2, bounds=bounds or None, **details)
    elif options.model == "mlp":
        if options.fixed or options.bounds:
            keyword = "fixed" if options.fixed else "bounds"
            raise InputError(f"A network has no named parameters, so it takes no `{keyword}`.")
        model = Network(data, options.hidden, options.l2, **details)
    else:
        kind = LeastSquares if options.model == "linear" else LinearModel
        held, bounds = _held_and_bounds(options, *target_frame, **details)
        model = kind(data, options.l2, held, bounds=bounds, **details)
    return started(model, options.start, options.fixed or {})


def _held_and_bounds(
    options: Options,
    centre: float,
    unit: float,
    columns: list[str],
    scaling: Scaling,
    classes: list | None,
    **_: Any,
) -> tuple[dict[int, float], tuple[np.ndarray, ...] | None]:
    """Fixed coefficients, and the bounds of the others, as weights on the scaled columns."""
    fixed, ranges = options.fixed or {}, options.bounds or {}
    if not (fixed or ranges):
        return {}, None
    if classes and len(classes) > 2:
        raise InputError("With three classes or more, no coefficient can be fixed or bounded.")
    for name in {*fixed, *ranges} - set(columns):
        raise unknown_name("coefficient", name, columns)
    if len(fixed) == len(columns):
        raise InputError("Every coefficient is fixed, so there is nothing to fit.")
    values = np.vstack([[fixed.get(name, 0.0) for name in columns], range_table(ranges, columns)])
    values[:, : scaling.intercept] -= centre
    values[:, int(scaling.intercept) :] *= scaling.spread
    held = {j: values[0, j] / unit for j, name in enumerate(columns) if name in fixed}
    return held, tuple(np.delete(values[1:] / unit, list(held), axis=1)) if ranges else None
