"""Which of a formula's names are columns, and which are parameters."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gdlab.errors import InputError, unknown_name
from gdlab.problems import exact
from gdlab.problems.arithmetic import Call, Number
from gdlab.problems.models import NEARLY_COLLINEAR
from gdlab.tables import Table
from gdlab.verbs.fit.curves import Curve, parsed

if TYPE_CHECKING:
    from gdlab.verbs.fit.preparation import Options

PROBE_ROWS = 200


@dataclass(frozen=True)
class FormulaTerms:
    curve: Curve
    columns: list[str]
    unused: dict[str, str]  # Features that were listed in vain, as `left_out` names them.
    notes: list[str]

    @classmethod
    def of(cls, text: str, table: Table, target: str, options: Options) -> FormulaTerms:
        listed, fixed = options.features is not None, dict(options.fixed or {})
        offered = _found(table, options.features) if listed else list(table.columns)
        withheld = _found(table, options.exclude)
        offered = [name for name in offered if name not in withheld]
        started = options.start if isinstance(options.start, Mapping) else ()
        declared = [*fixed, *started, *(options.bounds or ())]
        known = frozenset([*offered, *declared])
        names, target = parsed(text, known).variables, table.find(target)

        matches = {n: table.find(n) for n in names if n not in declared and table.has(n)}
        # In `A * exp(-k * a)`, the exact spelling is the column and the other a parameter.
        matches = {
            name: column
            for name, column in matches.items()
            if column in (*offered, target) and (name == column or column not in names)
        }
        in_doubt = [n for n, c in matches.items() if n != c and not (listed and c in offered)]
        lookalikes = _useful_as_parameters(text, known, in_doubt, [*matches, *fixed])
        column_of = {name: column for name, column in matches.items() if name not in lookalikes}
        parameters = [name for name in names if name not in column_of]
        if lookalikes != _useful_as_parameters(text, known, lookalikes, [*column_of, *fixed]):
            raise InputError(
                f"Of {', '.join(lookalikes)}, which are columns? Spell those as the table does: "
                f"{', '.join(matches[name] for name in lookalikes)}."
            )
        if target in column_of.values():
            raise InputError(f"The formula predicts '{target}', so it cannot also use it.")
        _check_spelling([n for n in parameters if n not in (*declared, *lookalikes)], offered)
        if not column_of and (taken := [name for name in declared if name in offered]):
            raise InputError(
                f"The formula is left with no column: {taken[0]} is a parameter, because start, "
                "fixed or bounds names it."
            )
        if not column_of:
            raise InputError(
                f"The formula uses none of the columns: {', '.join(offered[:12])}. "
                "Spell them as the table does, and put a name with spaces or signs in `backticks`."
            )
        for name in fixed.keys() - set(parameters):
            raise unknown_name("parameter", name, parameters)
        free = tuple(name for name in parameters if name not in fixed)
        if not free:
            raise InputError(f"The formula '{text.strip()}' has no parameter to fit.")

        columns = list(dict.fromkeys(column_of.values()))
        positions = tuple((name, columns.index(column)) for name, column in column_of.items())
        unused = {name: "not in the formula" for name in offered if listed and name not in columns}
        notes = [
            f"{name} is a parameter. For the column '{matches[name]}', spell it so."
            for name in lookalikes
        ]
        if _has_lone_e(parsed(text, known).tree):
            notes.append("In the formula, e is the constant 2.718. To fit it, give --start e=1.")
        return cls(
            Curve(text, known, free, positions, tuple(fixed.items())), columns, unused, notes
        )


def _has_lone_e(node: object) -> bool:
    """Whether Euler's number occurs, other than as the base of a power."""
    if isinstance(node, Number):
        return node.text.lstrip("-") == "e"
    if isinstance(node, Call) and node.function == "^" and isinstance(node.arguments[0], Number):
        return _has_lone_e(node.arguments[1])
    return isinstance(node, tuple) and any(map(_has_lone_e, node))


def _found(table: Table, names: Any) -> list[str]:
    return [table.find(name) for name in ([names] if isinstance(names, str) else names)]


def _useful_as_parameters(
    text: str, known: frozenset[str], in_doubt: list[str], others: list[str]
) -> list[str]:
    """Of names that match a column only in another case, those that make sense as parameters.

    In `a * t + b`, a does, whatever a column A holds. In `a * x + b`, x would only duplicate a, so
    it means the column X.
    """
    names, useful = parsed(text, known).variables, []
    for name in in_doubt:
        inputs = [other for other in others if other != name]
        parameters = tuple(n for n in names if n not in inputs)
        if not inputs:
            continue
        curve = Curve(text, known, parameters, tuple((n, j) for j, n in enumerate(inputs)))
        random = np.random.default_rng(0)
        X = random.uniform(0.2, 3, (PROBE_ROWS, len(inputs)))
        slopes = curve.jacobian(random.uniform(0.5, 1.5, len(parameters)), X)
        slopes = slopes[np.isfinite(slopes).all(axis=1)]
        if len(slopes) >= len(parameters):
            redundant = exact.dependent_columns(slopes, NEARLY_COLLINEAR)
            useful += [name] if parameters.index(name) not in redundant else []
    return useful


def _check_spelling(parameters: list[str], columns: list[str]) -> None:
    for name in parameters:
        is_shuffled = len(name) > 3 and sorted(name) in map(sorted, columns)
        cutoff = 0.75 if is_shuffled else 0.8  # Two of four letters swapped.
        if len(name) > 2 and difflib.get_close_matches(name, columns, cutoff=cutoff):
            raise InputError(
                f"{unknown_name('column', name, columns)}. If it is a parameter, "
                "give it a value with --start."
            )
