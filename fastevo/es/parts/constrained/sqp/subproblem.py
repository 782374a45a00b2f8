"""Linear models of the objective and the constraints around one point, and the steps that they suggest.

Positions are in units of the initial standard deviations. Bounds and linear constraints are the `Region`, which no step
leaves. The other constraints are the columns g, each wanted at most zero or, for an equality, zero.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastevo.es.problem.constraints import violations
from fastevo.es.problem.quadratic import least_distance, minimise_quadratic

# Floors on a curvature, from the greatest one and from the gradient over the radius. They keep the solver's digits.
_WIDEST_CONDITION, _LEAST_CURVATURE = 1e14, 1e-10
_SOLVER_ERROR = 1e-3  # of a step's length: a step that breaks its own rows by more is the solver's failure
_NORMAL_SHARE = 0.8  # of the radius, for lessening the violation (Omojokun 1989)
_NORMAL_DEMAND = 0.95  # of that lessening, which the whole step must match. The rest keeps the multipliers bounded.
_ELASTICITY = 1e-3  # a step of this length is as bad as a violation of length one


class Sample(NamedTuple):
    position: np.ndarray
    value: float
    g: np.ndarray


class Region(NamedTuple):
    """`rows @ position <= limits`, within the box."""

    lower: np.ndarray
    upper: np.ndarray
    rows: np.ndarray
    limits: np.ndarray

    def walls(self, position: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
        """The rows and limits on a step from `position` that changes no coordinate by more than `radius`."""
        identity = np.eye(position.size)
        room = np.minimum(np.concatenate([self.upper - position, position - self.lower]), radius)
        slack = np.maximum(self.limits - self.rows @ position, 0)
        return np.vstack([self.rows, identity, -identity]), np.concatenate([slack, room])


class Step(NamedTuple):
    change: np.ndarray
    multipliers: np.ndarray  # of the columns g
    levels: np.ndarray  # what each column should come to: zero, unless that is out of reach
    active_rows: np.ndarray  # the normals of the constraints and bounds that hold the step
    is_vertex: bool  # whether they and the radius leave the curvature no say

    @property
    def is_relaxed(self) -> bool:
        return bool(self.levels.any())


@dataclass
class LinearModel:
    region: Region
    is_equality: np.ndarray
    centre: Sample
    gradient: np.ndarray
    jacobian: np.ndarray

    def slopes(self) -> np.ndarray:
        """The length of each column's gradient, by which a violation becomes a distance. One where it is flat."""
        norms = np.linalg.norm(self.jacobian, axis=1)
        return np.where(norms > 0, norms, 1.0)

    def moved_to(self, sample: Sample) -> LinearModel:
        """The model around a nearby sample, with Broyden's update of the Jacobian."""
        change, jacobian = sample.position - self.centre.position, self.jacobian
        if change.any():
            jacobian = jacobian + np.outer(sample.g - self.centre.g - jacobian @ change, change / (change @ change))
        return replace(self, centre=sample, jacobian=jacobian)

    def remainder(self, sample: Sample, multipliers: np.ndarray) -> float:
        """What the Lagrangian at `sample` has beyond its linear model."""
        change = sample.position - self.centre.position
        beyond = sample.g - self.centre.g - self.jacobian @ change
        return float(sample.value - self.centre.value - self.gradient @ change + multipliers @ beyond)

    def lessens_violation(self, step: Step, share: float, radius: float = np.inf) -> bool:
        """Whether a step shortens the distance from the constraints by this share of it, or else of the radius."""
        now = np.linalg.norm(violations(self.centre.g, self.is_equality) / self.slopes())
        return bool(now - np.linalg.norm(step.levels / self.slopes()) >= share * min(now, radius))

    def step(self, hessian: np.ndarray, radius: float, margins: np.ndarray | float = 0.0) -> Step | None:
        """The quadratic model's minimum, `margins` inside the constraints or else as near to them as it can come."""
        inverse_root = self._inverse_root(hessian, radius)
        levels = np.zeros(len(self.jacobian))
        step = self._solve(inverse_root, radius, levels, margins)
        if step is None and np.any(margins):
            step = self._solve(inverse_root, radius, levels, 0.0)
        return step or self._solve(inverse_root, radius, self._levels_within(_NORMAL_SHARE * radius), 0.0)

    def _inverse_root(self, hessian: np.ndarray, radius: float) -> np.ndarray:
        curvatures, axes = np.linalg.eigh(hessian)
        least = max(_LEAST_CURVATURE * np.linalg.norm(self.gradient) / radius, curvatures[-1] / _WIDEST_CONDITION)
        return axes / np.sqrt(np.maximum(curvatures, least or 1.0))

    def _solve(
        self,
        inverse_root: np.ndarray,
        radius: float,
        levels: np.ndarray,
        margins: np.ndarray | float,
    ) -> Step | None:
        slack, equal, count = levels - margins - self.centre.g, self.is_equality, len(levels)
        walls = self.region.walls(self.centre.position, radius)
        rows = np.vstack([self.jacobian, -self.jacobian[equal], walls[0]])
        limits = np.concatenate([slack, -slack[equal], walls[1]])
        solution = minimise_quadratic(inverse_root, self.gradient, rows, limits)
        if solution is None:
            return None
        change, weights = solution
        allowed = np.linalg.norm(rows, axis=1) * (_SOLVER_ERROR * abs(change).max() + 1e-12)
        if not (rows @ change - limits <= allowed).all():
            return None
        multipliers = weights[:count].copy()
        multipliers[equal] -= weights[count : count + equal.sum()]
        is_active = weights > 0
        is_active[:count] |= equal
        is_active[count : count + equal.sum()] = False
        is_vertex = bool(is_active.sum() >= change.size)
        box = slice(-2 * change.size, None)
        is_active[box] &= limits[box] < radius
        return Step(change, multipliers, levels, rows[is_active], is_vertex)

    def _levels_within(self, radius: float) -> np.ndarray:
        """What the columns can be brought to, by least squares on the distances from the violated ones."""
        g, equal = self.centre.g, self.is_equality
        violated = violations(g, equal) > 0
        stretches = np.diag(-_ELASTICITY * self.slopes() * np.sign(g))[:, violated]
        elastic = np.hstack([self.jacobian, stretches])
        wall_rows, wall_limits = self.region.walls(self.centre.position, radius)
        rows = np.vstack([elastic, -elastic[equal], np.pad(wall_rows, ((0, 0), (0, int(violated.sum()))))])
        solution = least_distance(rows, np.concatenate([-g, g[equal], wall_limits]))
        if solution is not None:
            g = g + _NORMAL_DEMAND * self.jacobian @ solution.point[: self.gradient.size]
        return np.where(equal, g, np.maximum(g, 0))
