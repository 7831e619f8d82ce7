"""What a fit needs to predict: its columns, their scaling, and the model with its weights."""

import itertools
from typing import Any

import numpy as np

from gdlab.problems.models import LinearModel, Model, Network
from gdlab.problems.scaling import Scaling
from gdlab.saving.archive import Document
from gdlab.tables.encoding import Encoding, Term
from gdlab.verbs.fit.curves import Curve, FormulaModel
from gdlab.verbs.fit.prediction import Predictor


def described(predictor: Predictor) -> Document:
    encoding, scaling, reading = predictor.encoding, predictor.model.scaling, predictor.reading
    marks = reading["missing"]
    return {
        "columns": [
            {"name": term.column, "levels": term.levels, "decimal": term.decimal, "unit": term.unit}
            | ({} if term.baseline else {"baseline": False})
            for term in encoding.terms
        ],
        "target": {"name": encoding.target, "centre": predictor.centre, "unit": predictor.unit},
        "classes": encoding.classes,
        "missing": list(marks) if np.iterable(marks) and not isinstance(marks, str) else [marks],
        "decimal": reading["decimal"],
        "sep": reading["sep"],
        "scaling": scaling
        and {"centre": scaling.centre, "spread": scaling.spread, "intercept": scaling.intercept},
        "weights": predictor.parameters,
    } | _form(predictor.model)


def rebuilt(stored: Document) -> Predictor:
    terms = [
        Term(
            c["name"], c["levels"] and list(map(str, c["levels"])), c["decimal"], c["unit"],
            bool(c.get("baseline", True)),
        )
        for c in stored["columns"]
    ]  # fmt: skip
    target, scaling = stored["target"], stored["scaling"]
    encoding = Encoding(target["name"], terms, stored["classes"])
    row = np.zeros((1, len(encoding.names)))
    _check_sizes(stored, row.size + bool(scaling and scaling["intercept"]))
    if scaling:
        intercept = bool(scaling["intercept"])
        scaling = Scaling(scaling["centre"], scaling["spread"], True, intercept, True)
    # A model wants rows. This one is never trained, so a row of zeros will do.
    data = scaling.apply(row) if scaling else row, np.zeros(1)
    model = _model(stored, data, classes=encoding.classes, scaling=scaling)
    reading = {name: stored[name] for name in ("missing", "decimal", "sep")}
    predictor = Predictor(
        encoding, reading, model, stored["weights"], target["centre"], target["unit"]
    )
    predictor.outputs(row)  # A fault must show now.
    return predictor


def _form(model: Model) -> Document:
    if isinstance(model, FormulaModel):
        curve = model.curve
        return {
            "form": "formula",
            "formula": curve.text,
            "names": sorted(curve.known),
            "parameters": list(curve.parameters),
            "variables": dict(curve.columns),
            "fixed": dict(curve.fixed),
        }
    if isinstance(model, LinearModel):
        held = np.setdiff1d(np.arange(len(model.held)), model.free)
        return {"form": "linear", "fixed": {int(j): float(model.held[j]) for j in held}}
    return {"form": "network"}


def _check_sizes(stored: Document, width: int) -> None:
    """Making a model takes room for its columns times its outputs, so the file must fill that."""
    weights, classes = stored["weights"], len(stored["classes"] or ())
    outputs = classes if classes > 2 else 1
    if stored["form"] == "network":
        widths = [width, *(len(layer["bias"]) for layer in weights[:-1]), outputs]
        fits = [layer["weights"].shape for layer in weights] == list(itertools.pairwise(widths))
    elif stored["form"] == "linear":
        fits = weights.size == (width - len(stored["fixed"]) * (outputs == 1)) * outputs
    else:
        fits = weights.shape == (len(stored["parameters"]),)
    if not fits or classes == 1:
        raise ValueError("the weights do not suit the columns")


def _model(stored: Document, data: Any, **details: Any) -> Model:
    match stored["form"]:
        case "linear":
            return LinearModel(data, held=stored["fixed"], **details)
        case "network":
            hidden = [layer["weights"].shape[1] for layer in stored["weights"][:-1]]
            return Network(data, hidden, **details)
        case "formula":
            curve = Curve(
                stored["formula"],
                frozenset(stored["names"]),
                tuple(stored["parameters"]),
                tuple(stored["variables"].items()),
                tuple(stored["fixed"].items()),
            )
            return FormulaModel(curve, data, **details)
    raise ValueError(f"its model has the unknown form {stored['form']!r}")
