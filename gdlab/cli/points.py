"""Starts and goals, written with a problem's own names."""

import math
import re
from collections.abc import Callable
from operator import eq, ge, gt, le, lt
from typing import Any

import numpy as np

from gdlab.cli import values
from gdlab.errors import InputError, unknown_name
from gdlab.problems import Problem
from gdlab.problems.parser import Expression

_COMPARISONS = {"<=": le, ">=": ge, "==": eq, "<": lt, ">": gt}
MOST_NAMES = 10_000

Coordinates = list[np.ndarray] | dict[str, np.ndarray]


def first_point(texts: list[str] | None) -> float | list[float] | dict[str, float] | None:
    """The first start, as Python takes it, for building a problem that has none of its own."""
    if not texts:
        return None
    coordinates = _coordinates(texts[0].split(";")[0], "--start")
    if isinstance(coordinates, dict):
        return {name: float(axis[0]) for name, axis in coordinates.items()}
    point = [float(axis[0]) for axis in coordinates]
    return point if len(point) > 1 else point[0]


def only_point(texts: list[str] | None) -> Any:
    """The same, for `fit`, which must not pass over further starts in silence."""
    if texts and (len(texts) > 1 or re.search(r";|(lin|log):", texts[0])):
        raise InputError(
            "fit takes one start, written as --start A=5,tau=2. To try several, use gdlab sweep."
        )
    return first_point(texts)


def points(texts: list[str], problem: Problem, option: str, rest: Any = None) -> np.ndarray:
    """Flat parameters, a row a point. Ranges make a grid; one number fills every coordinate.

    `rest` is a point that supplies the coordinates which a text does not name.
    """
    size, grids, count = problem.layout.size, [], 0
    for text in ";".join(texts).rstrip("; ").split(";"):
        axes = _coordinates(text, option)
        if isinstance(axes, dict):
            axes = _in_order(axes, problem, option, rest)
        elif size == 1:
            axes = [np.concatenate(axes)]
        if len(axes) not in (1, size):
            raise InputError(f"{option} has {len(axes)} numbers, but the problem has {size:,}.")
        count += math.prod(map(len, axes)) * size
        values.check_size(count, option)
        varied = [i for i, axis in enumerate(axes) if len(axis) > 1]
        grid = np.tile([axis[0] for axis in axes], (math.prod(map(len, axes)), 1))
        for i, column in zip(
            varied, np.meshgrid(*(axes[i] for i in varied), indexing="ij"), strict=True
        ):
            grid[:, i] = column.ravel()
        grids.append(np.broadcast_to(grid, (len(grid), size)))
    return np.concatenate(grids)


def condition(text: str, problem: Problem) -> Callable[[Any], Any]:
    """`until`, from a comparison of two formulas over the parameters' names."""
    parts = re.split(f"({'|'.join(_COMPARISONS)})", text)
    if len(parts) != 3:
        raise InputError("--until needs one comparison, as in 'abs(x - 2) < 0.1'.")
    labels = _labels(problem)
    left, right = Expression(parts[0], known=labels), Expression(parts[2], known=labels)
    used = {*left.variables, *right.variables}
    for name in used.difference(labels):
        raise unknown_name("parameter", name, labels)

    def until(parameters: Any) -> Any:
        x = problem.layout.flatten(parameters)
        by_name = {name: x[labels.index(name)] for name in used}
        return _COMPARISONS[parts[1]](left(by_name), right(by_name))

    return until


def _coordinates(text: str, option: str) -> Coordinates:
    """The values of each coordinate: by position, or by name."""
    items = [item.rpartition("=") for item in text.split(",")]
    axes = [np.atleast_1d(values.numbers(numbers, option)) for _, _, numbers in items]
    if not all(np.isfinite(axis).all() for axis in axes):
        raise InputError(f"{option} must hold finite numbers, not {text:.60}.")
    names = [name.strip() for name, _, _ in items]
    if not any(names):
        return axes
    if not all(names) or len(set(names)) < len(names):
        raise InputError(f"{option} must name every value once, as in a=1,b=2, or name none.")
    return dict(zip(names, axes, strict=True))


def _in_order(
    axes: dict[str, np.ndarray], problem: Problem, option: str, rest: Any
) -> list[np.ndarray]:
    labels = _labels(problem)
    for name in axes.keys() - labels:
        raise unknown_name("parameter", name, labels)
    if isinstance(rest, np.ndarray):
        axes = dict(zip(labels, rest.reshape(-1, 1), strict=True)) | axes
    if missing := [label for label in labels if label not in axes]:
        raise InputError(f"{option} has no value for {', '.join(missing):.200}.")
    return [axes[label] for label in labels]


def _labels(problem: Problem) -> list[str]:
    if problem.layout.size > MOST_NAMES:
        raise InputError(f"With over {MOST_NAMES:,} parameters, they cannot be used by name.")
    return [problem.label(position) for position in range(problem.layout.size)]
