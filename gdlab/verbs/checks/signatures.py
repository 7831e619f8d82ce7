"""The ways to call a function of a problem's parameters and rows, read from its signature."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from gdlab.errors import InputError
from gdlab.introspection import signature
from gdlab.problems import Problem
from gdlab.summary import count

FEATURES = re.compile(r"t?x.*|features?|inputs?|design", re.IGNORECASE)
TARGET = re.compile(r"y.*|t|targets?|labels?", re.IGNORECASE)
BIAS = re.compile(r"b|c|bias|intercept|.*0")


@dataclass(frozen=True)
class Reading:
    """One way to call `function`, which takes the arguments `names`."""

    function: Callable[..., Any]
    problem: Problem
    names: list[str]
    rows: dict[str, Any]
    parts: dict[str, np.ndarray]  # Each argument's coordinates. Empty if one takes them all.

    def __call__(self, point: np.ndarray) -> Any:
        given = {name: point[positions] for name, positions in self.parts.items()}
        given |= jax.tree.map(np.copy, self.rows)
        whole = self.problem.layout.unflatten(point.copy())
        return self.function(*(given.get(name, whole) for name in self.names))

    def gradient(self, point: np.ndarray) -> np.ndarray:
        """What it returns, as a number for each coordinate."""
        value, problem = self(point), self.problem
        if isinstance(value, Mapping):
            value = self._in_order(value, problem.layout.unflatten(point))
        leaves = [np.ravel(leaf) for leaf in jax.tree.leaves(value)]
        flat = np.concatenate([[], *(leaf for leaf in leaves if leaf.dtype.kind in "iuf")])
        if flat.size != point.size:
            raise InputError(
                f"Your gradient returns {count(flat.size, 'number')}, "
                f"but the problem has {count(point.size, 'parameter')}."
            )
        if not self.parts:
            return flat
        return flat[np.argsort(np.concatenate([np.ravel(part) for part in self.parts.values()]))]

    def _in_order(self, value: Mapping[Any, Any], params: Any) -> Any:
        if names := list(self.parts) or (not isinstance(params, Mapping) and self.problem.names):
            return [value.get(name, value.get(f"d{name}")) for name in names]
        if isinstance(params, Mapping) and value.keys() != params.keys():
            raise InputError(f"Your gradient must have the entries {', '.join(map(str, params))}.")
        return value


def readings(function: Callable[..., Any], problem: Problem) -> list[Reading]:
    """The likeliest first. They differ in whether the features keep their column of ones."""
    names = argument_names(function, len(problem.data))
    rows = dict(zip(row_names(names, problem), problem.data, strict=False))
    own, ones = [name for name in names if name not in rows], _column_of_ones(problem)
    splits = [{}] if len(own) == 1 else _splits(own, problem, ones)
    if not splits:
        raise InputError(
            f"gdlab cannot fill the arguments ({', '.join(names)}) from the problem's "
            f"{count(problem.layout.size, 'parameter')}{' and its rows' * bool(problem.data)}. "
            "Give any other argument a default."
        )
    tables = [rows]
    if rows:
        name, X = next(iter(rows.items()))
        bare = X if ones is None else np.delete(X, ones, axis=1)
        others = [bare[:, 0]] if getattr(bare, "shape", ())[1:] == (1,) else []
        others = [rows | {name: each} for each in [*others, bare] if each is not X]
        tables = [*tables, *others] if len(own) == 1 else [*others, *tables]
    return [Reading(function, problem, names, each, split) for each in tables for split in splits]


def argument_names(function: Callable[..., Any], arrays: int) -> list[str]:
    """Those to fill: the ones with no default, and any X and y."""
    try:
        parameters = signature(function).parameters.values()
    except ValueError:
        return ["params"]
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return ["params", *(f"rows {i}" for i in range(arrays))]
    return [
        each.name
        for each in parameters
        if each.kind < each.VAR_POSITIONAL
        and (each.default is each.empty or (arrays and each.name.lower() in ("x", "y")))
    ]


def takes_the_loss(function: Callable[..., Any]) -> bool:
    """As a numerical gradient does, in `gradient(f, x)`."""
    names = argument_names(function, 0)
    return len(names) == 2 and bool(re.fullmatch("f|J|fn|func?|function|loss.*|cost.*", names[0]))


def features_and_target(names: list[str]) -> list[str]:
    """Both, if the names say which they are."""
    found = [next(filter(kind.fullmatch, names), "") for kind in (FEATURES, TARGET)]
    return found if all(found) and len(names) > 2 else []


def row_names(names: list[str], problem: Problem) -> list[str]:
    """The arguments that take the arrays of `data`: by their names, or else the last ones."""
    arrays = len(problem.data)
    if not 0 < arrays < len(names) or set(names) == set(problem.names or problem.layout.paths):
        return []
    return (features_and_target(names) if arrays == 2 else []) or names[-arrays:]


def _column_of_ones(problem: Problem) -> int | None:
    """The intercept's, in a model with a parameter for each column."""
    X = problem.data[0] if problem.data else None
    if not isinstance(X, np.ndarray) or X.shape[1:] != (problem.layout.size,):
        return None
    return next(iter(np.flatnonzero((X == 1).all(axis=0)).tolist()), None)


def _splits(own: list[str], problem: Problem, ones: int | None) -> list[dict[str, np.ndarray]]:
    """The parameters over several arguments: by leaf, by coordinate, or as weights and a bias."""
    layout, positions = problem.layout, np.arange(problem.layout.size)
    ways: list[dict[str, Any]] = []
    if len(own) == len(layout.paths):
        leaves = np.split(positions, layout.offsets[1:-1])
        ways.append(
            dict(
                zip(layout.paths, map(np.reshape, leaves, layout.shapes, strict=True), strict=True)
            )
        )
    if len(own) == layout.size:
        ways.append({problem.label(i): i for i in range(layout.size)})
    if len(own) == 2 and ones is not None:
        ways.append({"weights": np.delete(positions, ones), "intercept": ones})
    return [_matched(own, way, ones) for way in ways]


def _matched(own: list[str], parts: dict[str, Any], ones: int | None) -> dict[str, np.ndarray]:
    """By name where the names agree, and the rest in order."""
    named = {name: name for name in own if name in parts}
    for key, positions in parts.items():
        free = [name for name in own if name not in named and BIAS.fullmatch(name)]
        if free and key not in named.values() and np.ravel(positions).tolist() == [ones]:
            named[free[0]] = key
    rest = iter([key for key in parts if key not in named.values()])
    return {name: parts[named[name] if name in named else next(rest)] for name in own}
