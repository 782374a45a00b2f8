"""Linear models of the constraints, fitted to the latest evaluations."""

from typing import NamedTuple

import numpy as np

from fastevo.es.core.search import Search


class Fit(NamedTuple):
    """Around the distribution's centre, in steps of one standard deviation."""

    centre: np.ndarray
    stds: np.ndarray
    intercepts: np.ndarray
    jacobian: np.ndarray
    errors: np.ndarray  # standard errors of the intercepts

    def predict(self, positions: np.ndarray) -> np.ndarray:
        return self.intercepts + (positions - self.centre) / self.stds @ self.jacobian.T


def fit_columns(search: Search, positions: np.ndarray, g: np.ndarray, is_curved: bool = False) -> Fit:
    """Least squares on rows of the searched variables, in which near rows count for more.

    `is_curved` adds a term for the squared distance, so that the intercepts are the values at the centre itself.
    """
    centre, stds = search.mean()[search.space.coordinates()], search.run.stds()
    usable = np.isfinite(g).all(axis=1)
    design = np.column_stack([np.ones(usable.sum()), (positions[usable] - centre) / stds])
    squares = (design**2).sum(axis=1, keepdims=True) - 1
    weights = 1 / (1 + centre.size + squares)
    if is_curved:
        design = np.hstack([design, squares])
    offsets = g[usable].mean(axis=0) if usable.any() else np.full(g.shape[1], np.nan)
    solver = np.linalg.pinv(weights * design) * weights.T
    coefficients = solver @ (g[usable] - offsets)
    residuals = g[usable] - offsets - design @ coefficients
    errors = np.sqrt(solver[0] ** 2 @ residuals**2)
    return Fit(centre, stds, offsets + coefficients[0], coefficients[1 : 1 + centre.size].T, errors)
