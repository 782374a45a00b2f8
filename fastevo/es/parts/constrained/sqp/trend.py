"""A bowl fitted to the wide samples of a rugged objective. A descent on it passes over the local optima."""

from typing import NamedTuple

import numpy as np

from fastevo.es.parts.local_search import Asking
from fastevo.es.problem.space import Space


def _terms(space: Space, points: np.ndarray) -> np.ndarray:
    steps = (points - space.start)[:, space.coordinates()] / space.initial_stds
    return np.column_stack([np.ones(len(steps)), steps, (steps**2).sum(axis=1)])


def moments_of(space: Space, points: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The normal equations of these samples, side by side. Those of further samples are added to them."""
    terms = _terms(space, points)
    return terms.T @ np.column_stack([terms, values])


class Trend(NamedTuple):
    space: Space
    moments: np.ndarray

    def in_place_of_values[Result](self, method: Asking[Result]) -> Asking[Result]:
        """The method, sent the bowl's values with the true constraints."""
        coefficients = np.linalg.lstsq(self.moments[:, :-1], self.moments[:, -1])[0]
        coefficients[-1] = max(coefficients[-1], 0)
        points = next(method)
        while True:
            results = yield points
            values = np.where(np.isfinite(results[:, 0]), _terms(self.space, points) @ coefficients, np.nan)
            try:
                points = method.send(np.column_stack([values, results[:, 1:]]))
            except StopIteration as end:
                return end.value
