"""Linear and nonlinear constraints, by an adaptive augmented Lagrangian.

The multipliers and penalties follow Atamna, Auger and Hansen (2016). The parents' weighted average stands
in for their evaluation of the mean, so no evaluation is added.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

from fastevo.es.run import Run

EQUALITY_TOLERANCE = 1e-8
_INSIDE = 0.5  # standard deviations
_UPPER_LIMITS = {"eq": 0, "ineq": np.inf}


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
    """The user's constraints as columns g, each wanted at most zero or, for an equality, zero."""

    def __init__(self, constraints: Any, width: int) -> None:
        several = isinstance(constraints, list | tuple)
        self._parts = [_as_bounded_function(part, width) for part in (constraints if several else [constraints])]

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """g with a row for each point, and which columns are equalities."""
        columns, equalities = [], []
        for function, lb, ub in self._parts:
            results = np.asarray(function(points), dtype=np.float64)
            if {np.size(lb), np.size(ub)} - {1, results.shape[1]}:
                raise ValueError(f"a constraint returns {results.shape[1]} values, which its limits do not match")
            lower, upper = np.full(results.shape[1], lb, float), np.full(results.shape[1], ub, float)
            capped, floored = upper < np.inf, (lower > -np.inf) & (lower < upper)
            columns += [results[:, capped] - upper[capped], lower[floored] - results[:, floored]]
            equalities += [(lower == upper)[capped], np.zeros(floored.sum(), bool)]
        return np.hstack(columns), np.concatenate(equalities)


def violations(g: np.ndarray, equality: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's largest violation, and whether the row is feasible."""
    excess = np.where(np.isnan(g), np.inf, np.where(equality, abs(g), g))
    return excess.max(axis=1, initial=0), (excess <= equality * EQUALITY_TOLERANCE).all(axis=1)


@dataclass
class Lagrangian:
    """The coefficients of one run. They are empty until a generation has given their scale."""

    multipliers: np.ndarray = field(default_factory=lambda: np.zeros(0))  # gamma
    penalties: np.ndarray = field(default_factory=lambda: np.zeros(0))  # omega
    last_g: np.ndarray = field(default_factory=lambda: np.zeros(0))
    last_value: float = 0.0

    def rank(self, run: Run, g: np.ndarray, equality: np.ndarray, integers: np.ndarray) -> np.ndarray:
        """The values to rank a population by, given its integer columns. The coefficients then adapt."""
        values, n = run.values, run.n
        usable = np.isfinite(values) & np.isfinite(g).all(axis=1)
        keys = np.full(len(values), np.inf)
        if usable.sum() < 2:
            return np.where(usable, values, keys)
        values, g = values[usable], g[usable]
        spread = g.std(axis=0)
        if not self.penalties.size:
            scale = np.where(spread > 0, spread, 1.0)
            self.multipliers, self.penalties = np.zeros(len(spread)), (values.std() or 1.0) / (n * scale**2)
            self.last_g, self.last_value = g.mean(axis=0), float(values.mean())
        keys[usable] = penalised = values + self._penalty(g, equality)
        parents, integers = np.argsort(penalised), integers[usable]
        # A jump of an integer would swamp what the continuous variables show.
        parents = parents[(integers[parents] == integers[parents[0]]).all(axis=1)]
        weights, spread = run.weights[: len(parents)] / run.weights[: len(parents)].sum(), g[parents].std(axis=0)
        self._adapt(float(weights @ values[parents]), weights @ g[parents], spread, equality, n)
        return keys

    def _penalty(self, g: np.ndarray, equality: np.ndarray) -> Any:
        g = np.where(equality, g, np.maximum(g, -self.multipliers / self.penalties))
        return (g * (self.multipliers + self.penalties / 2 * g)).sum(axis=-1)

    def _adapt(self, value: float, g: np.ndarray, spread: np.ndarray, equality: np.ndarray, n: int) -> None:
        change = abs(value + self._penalty(g, equality) - self.last_value - self._penalty(self.last_g, equality))
        active = equality | (self.multipliers + self.penalties * g > 0)
        too_weak = (self.penalties * g**2 < 10 * change / n) | (5 * abs(g - self.last_g) < abs(self.last_g))
        # Aiming inside by the population's spread keeps some samples feasible where many constraints meet.
        multipliers = self.multipliers + self.penalties * (g + ~equality * _INSIDE * spread) / 5
        self.multipliers = np.where(equality, multipliers, np.maximum(multipliers, 0))
        factors = 2 ** (np.where(too_weak, 0.25, -1.0) * active / np.sqrt(n))
        self.penalties = np.clip(self.penalties * factors, 1e-100, 1e100)
        self.last_g, self.last_value = g, value
