"""The problem behind `LinearSVC` and `LinearSVR`, and its duality gap.

With the residual r = t - x.w of a row with target t, the primal is

    minimise over w    |w|^2 / 2 + sum of c * excess(r) ** power

where `excess` is `max(t * r, 0)` for classification, with t = 1 or -1, and `max(|r| - epsilon, 0)` for regression.
The dual has a multiplier a for each row, of the sign of t for classification, and no larger than c for power 1:

    maximise over a    -|X'a|^2 / 2 + sum of t * a - epsilon * |a| - (a^2 / 4c, for power 2)

For any w and any feasible a, primal less dual is `|w - X'a|^2 / 2` plus a term for each row that is never negative.
That sum bounds how far w is from the optimum, and taken so it suffers no cancellation.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastevo._native.bare import bare_helper

LEAST_CURVATURE = 1e-200  # stands in for that of a row or column of zeros, so that a step is finite


class Problem(NamedTuple):
    """Several problems on the same rows interleave their targets and costs, one to a lane."""

    targets: np.ndarray
    costs: np.ndarray  # positive
    epsilon: float
    is_squared: bool
    is_one_sided: bool

    def take(self, rows: np.ndarray | slice) -> Problem:
        targets = np.ascontiguousarray(self.targets[rows])
        costs = np.ascontiguousarray(self.costs[rows])
        return Problem(targets, costs, self.epsilon, self.is_squared, self.is_one_sided)


class Solution(NamedTuple):
    weights: np.ndarray
    multipliers: np.ndarray  # only a start for the next solve; empty if unknown
    gap: float = math.inf  # as a share of the primal objective
    iterations: int = 0


def relative_gap(gap: float, primal: float) -> float:
    if not math.isfinite(gap + primal):
        raise OverflowError
    return max(gap, 0.0) / primal if primal > 0 else 0.0


@bare_helper
def excess(problem: Problem, i: Any, residual: float) -> float:
    """How far a row is past the kink of its loss: negative where the loss is zero."""
    return problem.targets[i] * residual if problem.is_one_sided else abs(residual) - problem.epsilon


@bare_helper
def row_loss(problem: Problem, i: Any, residual: float) -> float:
    amount = max(excess(problem, i, residual), 0.0)
    return problem.costs[i] * (amount * amount if problem.is_squared else amount)


@bare_helper
def dual_curvature(problem: Problem, i: Any) -> float:
    return 0.5 / problem.costs[i] if problem.is_squared else 0.0


@bare_helper
def row_gap(problem: Problem, i: Any, residual: float, multiplier: float) -> float:
    """A row's term of the duality gap."""
    conjugate = problem.epsilon * abs(multiplier) + 0.5 * dual_curvature(problem, i) * multiplier * multiplier
    return row_loss(problem, i, residual) + conjugate - multiplier * residual


@bare_helper
def multiplier_bounds(problem: Problem, i: Any) -> tuple[float, float]:
    cap = math.inf if problem.is_squared else problem.costs[i]
    side = problem.targets[i] if problem.is_one_sided else 0.0
    return (0.0 if side > 0 else -cap), (0.0 if side < 0 else cap)


@bare_helper
def proximal_multiplier(problem: Problem, i: Any, centre: float, slope: float, step: float) -> tuple[float, bool]:
    """The multiplier after a proximal step up `slope` from `centre`, and whether it is free of bounds and kink."""
    lower, upper = multiplier_bounds(problem, i)
    moved = centre + step * slope
    threshold = step * problem.epsilon
    shrunk = moved - min(max(moved, -threshold), threshold)
    is_free = (abs(moved) >= threshold) & (shrunk > lower) & (shrunk < upper)
    return min(max(shrunk, lower), upper), is_free
