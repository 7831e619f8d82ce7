"""A model typed as a formula over a table's columns and parameters of its own."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp

from gdlab.core.arrays import Rows
from gdlab.errors import InputError, unknown_name
from gdlab.problems.formulas import start_values
from gdlab.problems.models import Model
from gdlab.problems.parser import Expression
from gdlab.tables import Table


@dataclass(frozen=True)
class FormulaTerms:
    """Which of a formula's names are columns, and which are parameters."""

    expression: Expression
    column_of: dict[str, str]
    parameters: list[str]
    unused: dict[str, str]  # Features that were listed in vain, as `left_out` names them.

    @classmethod
    def of(cls, text: str, table: Table, target: str, features: Any, start: Any) -> "FormulaTerms":
        listed = [features] if isinstance(features, str) else features
        offered = table.columns if listed is None else [table.find(name) for name in listed]
        started = list(map(str, start)) if isinstance(start, Mapping) else []
        expression = Expression(text, known={*offered, *started})
        names, target = expression.variables, table.find(target)

        def is_column(name: str) -> bool:
            if name in started or not table.has(name):
                return False
            # In `A * exp(-k * a)`, the exact spelling is the column and the other a parameter.
            column = table.find(name)
            return column in (*offered, target) and (name == column or column not in names)

        column_of = {name: table.find(name) for name in names if is_column(name)}
        parameters = [name for name in names if name not in column_of]
        if target in column_of.values():
            raise InputError(f"The formula predicts '{target}', so it cannot also use it.")
        for name in parameters:
            is_near = len(name) > 2 and difflib.get_close_matches(name, offered, cutoff=0.8)
            if name not in started and is_near:
                raise InputError(
                    f"{unknown_name('column', name, offered)}. If it is a parameter, "
                    "give it a value with --start."
                )
        if not column_of:
            raise InputError(
                f"The formula uses none of the columns: {', '.join(offered[:12])}. "
                "Put a name with spaces or signs in `backticks`."
            )
        if not parameters:
            raise InputError(f"The formula '{expression.text}' has no parameter to fit.")
        unused = [] if listed is None else [n for n in offered if n not in column_of.values()]
        return cls(expression, column_of, parameters, dict.fromkeys(unused, "not in the formula"))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(self.column_of.values()))


class FormulaModel(Model):
    """The squared error of a formula. Its parameters are a vector, in alphabetical order."""

    def __init__(self, terms: FormulaTerms, data: Rows, start: Any, **details: Any) -> None:
        positions = {name: terms.columns.index(column) for name, column in terms.column_of.items()}

        def outputs(parameters: Any, X: Any) -> Any:
            values = dict(zip(terms.parameters, jnp.asarray(parameters), strict=True))
            return terms.expression(values | {name: X[:, j] for name, j in positions.items()})

        x0 = start_values(1 if start is None else start, terms.parameters)
        super().__init__(outputs, x0, data, names=terms.parameters, **details)
