"""From new rows to predictions: the part of a fit that needs none of its training rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gdlab import tables
from gdlab.errors import InputError
from gdlab.problems.models import Model
from gdlab.verbs.fit import scores, wording


@dataclass(frozen=True)
class Predictor:
    """The model's outputs are the target less `centre`, over `unit`."""

    encoding: tables.Encoding
    reading: dict[str, Any]  # The keywords of `read_table` that new rows inherit.
    model: Model
    parameters: Any
    centre: float
    unit: float

    def encoded(self, rows: Any) -> np.ndarray:
        """A table's columns go by name; an array's are the encoded features, in order."""
        is_listed = isinstance(rows, list | tuple) and not any(isinstance(r, Mapping) for r in rows)
        is_array = hasattr(rows, "__array_namespace__") or isinstance(rows, np.ndarray)
        if not (is_listed or is_array):
            return self.encoding.apply(tables.read_table(rows, **self.reading)).X
        names = self.encoding.names
        try:
            X = np.asarray(rows, float)
            return X.reshape(len(X) if X.ndim > 1 or len(names) == 1 else 1, len(names))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Give a table, or an array of numbers with the columns {', '.join(names)}."
            ) from error

    def outputs(self, X: np.ndarray) -> np.ndarray:
        X, scaling = np.asarray(X, float), self.model.scaling
        with np.errstate(over="ignore", invalid="ignore"):
            raw = scores.outputs(self.model, self.parameters, scaling.apply(X) if scaling else X)
            if self.encoding.classes is None:
                return raw * self.unit + self.centre
            return np.exp(scores.log_probabilities(raw))

    def predictions(self, rows: tables.Table) -> pd.DataFrame:
        encoded, classes = self.encoding.apply(rows), self.encoding.classes
        outputs = self.outputs(encoded.X)
        problems = np.full(len(outputs), "", object)
        problems[~np.isfinite(outputs.reshape(len(outputs), -1)).all(axis=1)] = wording.NO_VALUE
        problems[list(encoded.problems)] = list(encoded.problems.values())
        has_none = problems != ""
        outputs[has_none] = np.nan
        if classes is None:
            return pd.DataFrame({"prediction": outputs, "problem": problems})
        labels = pd.Series(classes, dtype=object).to_numpy()[outputs.argmax(axis=1)]
        labels[has_none] = None
        prediction = pd.Series(labels, dtype=object)
        chances = {f"probability[{c}]": outputs[:, k] for k, c in enumerate(classes)}
        prediction = prediction if has_none.any() else prediction.infer_objects()
        return pd.DataFrame({"prediction": prediction, **chances, "problem": problems})


class Predicting:
    """What a fit can do, and a saved one too."""

    predictor: Predictor

    def predict(self, table: Any, **reading: Any) -> np.ndarray:
        """A value or a class for each row, in order; NaN or None where a row cannot be used.

        `missing`, `decimal` and `sep` are as in training, unless given with `sheet` and `header`.
        """
        rows = tables.read_table(table, **self.predictor.reading | reading)
        return self.predictor.predictions(rows).prediction.to_numpy(copy=True)

    def prediction_table(self, table: Any, **reading: Any) -> pd.DataFrame:
        """The rows, with `prediction`, any classes' probabilities, and the `problem` if any."""
        rows = tables.read_table(table, **self.predictor.reading | reading)
        added = self.predictor.predictions(rows)
        old_names: dict[str, str] = {}
        for name in added.columns.intersection(rows.columns):
            old_names[name] = name
            while old_names[name] in rows.columns:
                old_names[name] += " (input)"
        return pd.concat([rows.frame.rename(columns=old_names), added], axis=1)

    def outputs(self, X: Any) -> np.ndarray:
        """Values, or a probability for each class, for a table or an array of encoded rows."""
        return self.predictor.outputs(self.predictor.encoded(X))
