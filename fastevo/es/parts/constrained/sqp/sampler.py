"""How a descent evaluates: positions in units become the user's points, and short steps become gradients."""

import math

import numpy as np

from fastevo.es.parts.constrained.sqp.subproblem import LinearModel, Region, Sample
from fastevo.es.parts.local_search import Asking
from fastevo.es.problem.polytope import Polytope
from fastevo.es.problem.quadratic import least_distance

EPSILON = float(np.finfo(float).eps)
# Lengths of differences, in units.
FIRST_DIFFERENCE = 1e-6
COARSE_DIFFERENCE = 1e-3  # for values that are rounded or slightly noisy
_LONGEST_DIFFERENCE = 1e-5
_SHORT_DIFFERENCE = 1e-9  # however short the steps become
_SHORTEST_DIFFERENCE = 1e-14  # however stiff the objective is
_DIFFERENCE_OVER_STEP = 1e-2
_DIFFERENCE_OVER_RESOLUTION = 500
_RISE_OVER_GAIN = 1e-7  # of the curvature's part in a difference, over the last step's gain; tuned
_NEAR = 1e-4  # a bound is, within this many units
_CLEARANCE = 0.01  # of a difference's length, from a curved constraint beyond which there are no values


class Sampler:
    """Position zero is `start`, a point of a polytope that has no integer coordinates."""

    def __init__(self, polytope: Polytope, start: np.ndarray) -> None:
        self.polytope = polytope
        self.origin = origin = start[polytope.coordinates]
        self.units = units = polytope.units
        lower, upper = (polytope.lower - origin) / units, (polytope.upper - origin) / units
        self.region = Region(lower, upper, polytope.rows * units, polytope.limits - polytope.rows @ origin)
        self.least_difference = 0.0
        self.has_holes = False  # whether the objective has failed beside a point where it had a value

    def points(self, positions: np.ndarray) -> np.ndarray:
        polytope, region = self.polytope, self.region
        coordinates = (self.origin + self.units * positions).clip(polytope.lower, polytope.upper)
        rounding = 16 * EPSILON * (1 + abs(positions))
        coordinates = np.where(positions <= region.lower + rounding, polytope.lower, coordinates)
        coordinates = np.where(positions >= region.upper - rounding, polytope.upper, coordinates)
        return polytope.complete(polytope.repaired(coordinates))

    def sample(self, position: np.ndarray) -> Asking[Sample]:
        position = position.clip(self.region.lower, self.region.upper)
        results = yield self.points(position[None])
        return Sample(position, float(results[0, 0]), results[0, 1:])

    def resolution(self, position: np.ndarray) -> np.ndarray:
        """The least change of each coordinate that floating point is sure to keep."""
        return 2 * EPSILON * (abs(self.origin / self.units + position) + abs(position))

    def steps_along(self, hessian: np.ndarray, centre: Sample, gain: float, length: float) -> np.ndarray:
        """Differences along the Hessian's axes, so that a stiff direction cannot drown a soft one.

        `gain` and `length` are those expected of the next step.
        """
        region, axes = self.region, np.eye(len(hessian))
        free = np.minimum(centre.position - region.lower, region.upper - centre.position) > _NEAR
        curvatures = hessian.diagonal().copy()
        curvatures[free], axes[np.ix_(free, free)] = np.linalg.eigh(hessian[np.ix_(free, free)])
        rise = _RISE_OVER_GAIN * gain + 4 * EPSILON * abs(centre.value)
        longest = np.clip(_DIFFERENCE_OVER_STEP * length, _SHORT_DIFFERENCE, _LONGEST_DIFFERENCE)
        return (axes * np.fmin(np.sqrt(rise / curvatures), longest).clip(_SHORTEST_DIFFERENCE)).T

    def measure_gradients(self, model: LinearModel, steps: np.ndarray) -> Asking[bool]:
        """Set the model's gradients, by forward differences along the rows. Returns whether they are finite."""
        centre = model.centre
        shortest = max(self.least_difference, _DIFFERENCE_OVER_RESOLUTION * self.resolution(centre.position).max())
        steps = self.turned_inside(model, steps * np.maximum(shortest / np.linalg.norm(steps, axis=1), 1)[:, None])
        base = np.append(centre.value, centre.g)
        rises = (yield self.points(centre.position + steps)) - base
        failed = ~np.isfinite(rises).all(axis=1)
        if failed.any():
            self.has_holes = True
            if np.isfinite(rises[:, 1:]).all():
                model.jacobian = _slopes(steps, rises[:, 1:]).T
            steps[failed] = self.turned_inside(model, -steps[failed])
            rises[failed] = (yield self.points(centre.position + steps[failed])) - base
        if not np.isfinite(rises).all():
            return False
        slopes = _slopes(steps, rises)
        if not np.isfinite((slopes**2).sum()):
            return False
        model.gradient, model.jacobian = slopes[:, 0], slopes[:, 1:].T
        return True

    def turned_inside(self, model: LinearModel, steps: np.ndarray) -> np.ndarray:
        """Short steps from the centre, turned to where the objective may be called and should have a value."""
        rows, slack = self.region.walls(model.centre.position, math.inf)
        clearances = np.zeros(len(rows))
        if self.has_holes:
            met = ~model.is_equality & (model.centre.g <= 0)
            rows, slack = np.vstack([rows, model.jacobian[met]]), np.concatenate([slack, -model.centre.g[met]])
            clearances = np.pad(clearances, (0, met.sum()), constant_values=_CLEARANCE)
        return _steps_within(steps, rows, slack, clearances)


def _slopes(steps: np.ndarray, rises: np.ndarray) -> np.ndarray:
    """A column of slopes for each column of rises along the rows of `steps`."""
    lengths = np.linalg.norm(steps, axis=1, keepdims=True)
    return np.linalg.lstsq(steps / lengths, rises / lengths)[0]


def _steps_within(steps: np.ndarray, rows: np.ndarray, slack: np.ndarray, clearances: np.ndarray) -> np.ndarray:
    """Short steps that keep `rows @ step <= slack`: each as it is, reversed or, in a corner, tilted inwards.

    A step also stays clear of each row by that row's share in `clearances` of its own length.
    """
    lengths, norms = np.linalg.norm(steps, axis=1), np.linalg.norm(rows, axis=1)
    is_near = slack < 2 * lengths.max() * norms
    if not is_near.any():
        return steps
    rows, slack = rows[is_near] / norms[is_near, None], slack[is_near] / norms[is_near]
    room = slack - np.outer(lengths, clearances[is_near])
    forward, backward = (steps @ rows.T - room).max(axis=1), (-steps @ rows.T - room).max(axis=1)
    is_reversed = (forward > 0) & (backward < forward)
    steps = np.where(is_reversed[:, None], -steps, steps)
    excess = np.maximum(np.where(is_reversed, backward, forward), 0)
    if excess.any() and (inward := least_distance(rows, -np.ones(len(rows)))):
        # With no more than the excess, two steps could end on the same face and so span too little.
        steps = steps + np.outer(2 * excess, inward.point)
    return steps
