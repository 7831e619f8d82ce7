"""What is known about each of some points."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np


class Shape(IntEnum):
    MINIMUM = 0
    SLOPE = 1  # Not there yet.
    SADDLE = 2  # Or a maximum, or an inflection.
    PLATEAU = 3  # Flat, or falling for ever.
    UNKNOWN = 4


class Verdicts(NamedTuple):
    """`error` is the relative distance to a local minimum: inf if none is near, or none is known.

    Up to the accepted error it is confirmed, and the shape is MINIMUM. Above, it is an estimate.
    """

    error: np.ndarray
    shape: np.ndarray

    @classmethod
    def unknown(cls, count: int) -> Verdicts:
        return cls(np.full(count, np.inf), np.full(count, Shape.UNKNOWN, np.int8))

    @classmethod
    def by_error(cls, error: np.ndarray, accept: float) -> Verdicts:
        shape = np.where(error <= accept, np.int8(Shape.MINIMUM), np.int8(Shape.SLOPE))
        return cls(np.where(np.isnan(error), np.inf, error), shape)

    def put(self, where: np.ndarray | slice, others: Verdicts) -> None:
        self.error[where], self.shape[where] = others

    def refuse(self, where: np.ndarray, shape: Shape) -> None:
        self.error[where], self.shape[where] = np.inf, shape
