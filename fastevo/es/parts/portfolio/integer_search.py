"""A local search over the integers.

CMA-ES ends short on them for two reasons. It changes about one at a time, where a gain may need two to change, as when
a knapsack swaps items. And once its continuous steps have shrunk, these cannot follow an integer to its next value.
"""

import math

import numpy as np

from fastevo.es.parts.local_search import Asking
from fastevo.es.parts.portfolio.descent import Box, Descent, side_by_side

_BATCH = 128  # neighbours that are evaluated before the search moves to the best
_PAIRS_PER_INTEGER = 100  # that are tried at most: every swap among up to 200 binary variables
_MOST_MOVES = 100  # and one more for each integer
_MOST_REFITS = 24  # of the lowest neighbours, in one round
_MOST_REFITTED = 40  # continuous variables: each step of a descent takes n³ operations
_REAL_GAIN = 1e-12  # of the value


class IntegerSearch:
    """Moves one integer by one, then two, and then one with the continuous variables fitted anew, while any gains."""

    def __init__(self, point: np.ndarray, value: float, box: Box, integer: np.ndarray, seed: int) -> None:
        self.point = point.copy()
        self.value = value
        self.box = box
        self.integers = np.flatnonzero(integer)
        self.continuous = np.flatnonzero(integer == 0)
        self.rng = np.random.default_rng(seed)

    def run(self, refits: bool) -> Asking[tuple[np.ndarray, float]]:
        """The best point found, and its value. Its moves are limited, since the objective may be unbounded."""
        refits = refits and 0 < self.continuous.size <= _MOST_REFITTED
        for _ in range(_MOST_MOVES + self.integers.size):
            before = self.value
            axes, signs = self._single_moves()
            values = yield from self._try(axes[:, None], signs[:, None])
            if self.value == before:
                pairs = self._pairs(axes)
                yield from self._try(axes[pairs], signs[pairs])
            if self.value == before and refits:
                lowest = values.argsort(kind="stable")[: min(_MOST_REFITS, np.isfinite(values).sum())]
                yield from self._refit(self._moved(axes[lowest, None], signs[lowest, None]))
            if self.value == before:
                break
        return self.point, self.value

    def _single_moves(self) -> tuple[np.ndarray, np.ndarray]:
        """The axis and the direction of each step of one that stays within the bounds, in a random order."""
        axes = np.tile(self.integers, 2)
        signs = np.repeat([1.0, -1.0], self.integers.size)
        ends = self.point[axes] + signs
        inside = self.rng.permutation(np.flatnonzero((ends >= self.box.lower[axes]) & (ends <= self.box.upper[axes])))
        return axes[inside], signs[inside]

    def _pairs(self, axes: np.ndarray) -> np.ndarray:
        """Rows of two moves along different axes: all of them or, if they are too many, a sample."""
        total = axes.size * (axes.size - 1) // 2
        numbers = self.rng.choice(total, min(total, _PAIRS_PER_INTEGER * self.integers.size), replace=False)
        later = ((1 + np.sqrt(1 + 8 * numbers)) // 2).astype(int)  # the row of a triangle that holds each number
        pairs = np.column_stack([later, numbers - later * (later - 1) // 2])
        return pairs[axes[pairs[:, 0]] != axes[pairs[:, 1]]]

    def _moved(self, axes: np.ndarray, signs: np.ndarray) -> np.ndarray:
        points = np.tile(self.point, (len(axes), 1))
        points[np.arange(len(axes))[:, None], axes] += signs
        return points

    def _try(self, axes: np.ndarray, signs: np.ndarray) -> Asking[np.ndarray]:
        """Evaluate a neighbour for each row, until a batch gains. Returns their values, infinite where unknown."""
        values = np.full(len(axes), math.inf)
        for first in range(0, len(axes), _BATCH):
            rows = slice(first, first + _BATCH)
            points = self._moved(axes[rows], signs[rows])
            found = yield points
            values[rows] = np.where(np.isfinite(found), found, math.inf)
            if self._accept(points[values[rows].argmin()], values[rows].min()):
                break
        return values

    def _refit(self, points: np.ndarray) -> Asking[None]:
        outcomes = yield from side_by_side([self._descend(point) for point in points])
        for point, value in outcomes:
            self._accept(point, value)

    def _descend(self, point: np.ndarray) -> Asking[tuple[np.ndarray, float]]:
        """Descend in the continuous variables alone."""
        free = self.continuous
        descent = Descent(point[free], Box(*(column[free] for column in self.box))).run(self.value)
        asked = next(descent)
        while True:
            points = np.tile(point, (len(asked), 1))
            points[:, free] = asked
            try:
                asked = descent.send((yield points))
            except StopIteration as end:
                point[free] = end.value.point
                return point, end.value.value

    def _accept(self, point: np.ndarray, value: float) -> bool:
        if not -math.inf < value < self.value - _REAL_GAIN * abs(self.value):
            return False
        self.point = point
        self.value = float(value)
        return True
