"""The user's constraints, as columns of values."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

EQUALITY_TOLERANCE = 1e-8
_UPPER_LIMITS = {"eq": 0, "ineq": np.inf}


class ConstraintValues(NamedTuple):
    """A row for each point. A column is met where it is at most zero or, for an equality, zero."""

    g: np.ndarray
    equality: np.ndarray  # which columns are equalities

    def unknown(self, rows: int) -> ConstraintValues:
        """The same columns, for points that have not been evaluated."""
        return ConstraintValues(np.full((rows, len(self.equality)), np.nan), self.equality)

    def violations(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's largest violation, and whether the row is feasible."""
        excess = np.where(np.isnan(self.g), np.inf, np.where(self.equality, abs(self.g), self.g))
        allowed = np.where(self.equality, EQUALITY_TOLERANCE, 0)
        return excess.max(axis=1, initial=0), (excess <= allowed).all(axis=1)


def _as_bounded_function(constraint: Any, width: int) -> tuple[Callable[[np.ndarray], Any], Any, Any]:
    """A function of a population with a row of results for each point, and the bounds on those."""
    if isinstance(constraint, Mapping) and str(constraint.get("type")).lower() in _UPPER_LIMITS and "fun" in constraint:
        fun, args = constraint["fun"], constraint.get("args", ())
        constraint = NonlinearConstraint(lambda x: fun(x, *args), 0, _UPPER_LIMITS[constraint["type"].lower()])
    if not isinstance(constraint, Bounds | LinearConstraint | NonlinearConstraint):
        raise ValueError(f"constraints must be SciPy's constraint objects or dictionaries, not {constraint!r}")
    if not np.all(np.less_equal(constraint.lb, constraint.ub)):
        raise ValueError("a constraint's lower limit is above its upper limit, or NaN")
    if np.any(constraint.keep_feasible):
        raise ValueError("keep_feasible is not supported for constraints: only bounds hold at every evaluation")
    if isinstance(constraint, NonlinearConstraint):
        return (
            lambda points: [np.ravel(constraint.fun(x)) for x in points.copy()],
            constraint.lb,
            constraint.ub,
        )
    if isinstance(constraint, Bounds):
        return lambda points: points, constraint.lb, constraint.ub
    if constraint.A.shape[1] != width:
        raise ValueError(f"a linear constraint has {constraint.A.shape[1]} columns for {width} variables")
    return lambda points: (constraint.A @ points.T).T, constraint.lb, constraint.ub


class Constraints:
    """The user's constraints as one function of a matrix of points."""

    def __init__(self, constraints: Any, width: int) -> None:
        several = isinstance(constraints, list | tuple)
        self._parts = [_as_bounded_function(part, width) for part in (constraints if several else [constraints])]

    def __call__(self, points: np.ndarray) -> ConstraintValues:
        columns, equalities = [], []
        for function, lb, ub in self._parts:
            results = np.asarray(function(points), dtype=np.float64)
            if {np.size(lb), np.size(ub)} - {1, results.shape[1]}:
                raise ValueError(f"a constraint returns {results.shape[1]} values, which its limits do not match")
            lower, upper = np.full(results.shape[1], lb, float), np.full(results.shape[1], ub, float)
            capped, floored = upper < np.inf, (lower > -np.inf) & (lower < upper)
            columns += [results[:, capped] - upper[capped], lower[floored] - results[:, floored]]
            equalities += [(lower == upper)[capped], np.zeros(floored.sum(), bool)]
        return ConstraintValues(np.hstack(columns), np.concatenate(equalities))
