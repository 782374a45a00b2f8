"""The points that meet the bounds and the linear constraints, which cost no evaluation to check.

Each equality makes one continuous variable depend on the others, which are the polytope's coordinates. What is left
is a box and inequalities, `rows @ z <= limits`, with room inside them.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import qr
from scipy.optimize import Bounds, LinearConstraint, linprog, milp

from fastevo._native.struct import Array
from fastevo._stored import Schema, State, check_fields
from fastevo.es.problem.constraints import LinearSystem
from fastevo.es.problem.quadratic import least_distance
from fastevo.es.problem.reading import make_space
from fastevo.es.problem.space import Space

_ROUNDING = 8 * float(np.finfo(float).eps)  # of a row's product, relative to the size of its terms
_RANK_TOLERANCE = 1e-11  # relative: a smaller pivot or coefficient is what rounding left of a zero
_THIN = 1e-9  # in units: with less room than this between them, inequalities amount to an equality
_SOLVER_OPTIONS = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}  # HiGHS's finest
_FOLD_MARGIN = 0.25  # in units; as at a bound
_MOST_UNIT_MOVES = 20  # of integers in one repair, before the exact and much slower search
_SYSTEM = Schema("matrix limits equality names")
_BOX = Schema("lower upper start units is_integer")


class Box(NamedTuple):
    """An entry for each of the user's variables."""

    lower: np.ndarray
    upper: np.ndarray
    start: np.ndarray  # within the bounds
    units: np.ndarray  # by which distances are measured
    is_integer: np.ndarray

    @classmethod
    def of(cls, space: Space) -> Box:
        units, is_integer = np.ones(space.width), np.zeros(space.width, bool)
        units[space.coordinates()] = space.initial_stds
        is_integer[space.integer_variables()] = True
        return cls(space.lower, space.upper, space.start, units, is_integer)

    def holding_integers(self, point: np.ndarray) -> Box:
        lower, upper = np.where(self.is_integer, point, self.lower), np.where(self.is_integer, point, self.upper)
        return self._replace(lower=lower, upper=upper, start=point)


class Polytope:
    """Its methods take and give either the user's `points`, or `positions` in its own coordinates."""

    def __init__(self, system: LinearSystem | None, box: Box) -> None:
        self.system, self.box = system, box
        lower, upper = box.lower, box.upper
        self.is_empty = False
        self.coordinates = np.flatnonzero(lower < upper)  # the variable behind each
        self.dependents = np.zeros(0, int)
        self.dependence = np.zeros((0, self.coordinates.size))  # of each dependent variable on the coordinates
        self._offset = np.where(lower < upper, 0.0, lower)  # the point whose coordinates are all zero
        self.rows, self.limits = np.zeros((0, self.coordinates.size)), np.zeros(0)
        if system is not None:
            self._reduce(system)
        self.lower, self.upper = lower[self.coordinates], upper[self.coordinates]
        self.units, self.is_integer = box.units[self.coordinates], box.is_integer[self.coordinates]
        # A point stays inside a row by its rounding error, to meet it in whatever order the user adds its terms.
        # Rows of integers alone are often met exactly, so they get as much leeway instead.
        self._has_continuous = self.rows[:, ~self.is_integer].any(axis=1)
        self._rounding = np.where(self._has_continuous, _ROUNDING, -_ROUNDING)

    def _reduce(self, system: LinearSystem) -> None:
        free = self.coordinates
        lower, upper, start, units, is_integer = (column[free] for column in self.box)
        identity = np.eye(free.size)
        capped, floored = upper < np.inf, lower > -np.inf
        rows = np.vstack([system.matrix[:, free], identity[capped], -identity[floored]])
        limits = np.concatenate([system.limits - system.matrix @ self._offset, upper[capped], -lower[floored]])
        sizes = abs(limits)
        sizes[: len(system.limits)] += abs(system.matrix) @ abs(self._offset)
        is_equality = np.pad(system.equality, (0, len(limits) - len(system.limits)))

        is_constant = ~rows.any(axis=1)
        misses = np.where(is_equality, abs(limits), -limits)
        self.is_empty = bool((is_constant & (misses > _ROUNDING * sizes)).any())
        rows, limits, is_equality = rows[~is_constant], limits[~is_constant], is_equality[~is_constant]
        if self.is_empty or not limits.size:
            return
        norms = np.linalg.norm(rows * units, axis=1)
        found = _all_equalities(rows * units / norms[:, None], (limits - rows @ start) / norms, is_equality)
        if found is None:
            self.is_empty = True
            return
        pivot_rows, pivots = _pivots(rows * units / norms[:, None] * ~is_integer * found[:, None])
        others = np.setdiff1d(np.arange(free.size), pivots)
        square = rows[np.ix_(pivot_rows, pivots)]
        self.coordinates, self.dependents = free[others], free[pivots]
        self.dependence = -np.linalg.solve(square, rows[np.ix_(pivot_rows, others)])
        self._offset[self.dependents] = np.linalg.solve(square, limits[pivot_rows])

        reduced = rows[:, others] + rows[:, pivots] @ self.dependence
        reduced[abs(reduced) * units[others] < _RANK_TOLERANCE * norms[:, None]] = 0
        limits = limits - rows[:, pivots] @ self._offset[self.dependents]
        is_bound = np.flatnonzero(~is_constant) >= len(system.limits)
        kept = reduced.any(axis=1) & ~(is_bound & ~rows[:, pivots].any(axis=1))
        # Equalities among integers alone make no variable dependent. They stay, as two inequalities each.
        self.rows = np.vstack([reduced[kept], -reduced[kept & is_equality]])
        self.limits = np.concatenate([limits[kept], -limits[kept & is_equality]])

    def complete(self, positions: np.ndarray) -> np.ndarray:
        """The points that rows of coordinates stand for."""
        points = np.tile(self._offset, (len(positions), 1))
        points[:, self.coordinates] = positions
        points[:, self.dependents] += positions @ self.dependence.T
        return points.clip(self.box.lower, self.box.upper)

    def is_inside(self, point: np.ndarray, leeway: float = 0.0) -> bool:
        """Whether a point within the bounds meets every row, but for a share `leeway` of the size of its terms."""
        if self.system is None:
            return True
        sizes = abs(self.system.matrix) @ (abs(point) + self.box.units) + abs(self.system.limits)
        allowed = np.where(self.system.equality, max(leeway, _ROUNDING), leeway) * sizes
        return bool((self.system(point[None]).excesses() <= allowed).all())

    def nearest(self, point: np.ndarray) -> np.ndarray | None:
        """The point itself if it is inside, or else one nearby. None if there is none at all."""
        if self.is_inside(point):
            return point
        position = None if self.is_empty else self._repair(point[self.coordinates])
        if position is None:
            return None
        return self.complete(position[None])[0]

    def fold(self, points: np.ndarray) -> np.ndarray:
        """Rows within the bounds, mapped inside. The dependent variables are set, and need have no values.

        A point outside is mirrored at its projection, in a parabola at first. So an optimum on a face is a smooth
        minimum, as at a bound, and no region outside is a plateau.
        """
        if self.is_empty:
            return points
        positions = points[:, self.coordinates]
        for row in np.flatnonzero(self._is_outside(positions)):
            foot = self._project(positions[row], self.units * ~self.is_integer)
            if foot is not None:  # or else the integers must change, and the nearest ones are the best guess
                inward = foot - positions[row]
                distance = np.linalg.norm(inward / self.units)
                positions[row] = (foot + inward * distance / (distance + _FOLD_MARGIN)).clip(self.lower, self.upper)
        return self.complete(self.repaired(positions))

    def repaired(self, positions: np.ndarray) -> np.ndarray:
        """Rows of coordinates within the box, with those outside moved inside, in place."""
        for row in np.flatnonzero(self._is_outside(positions)):
            if (inside := self._repair(positions[row])) is not None:
                positions[row] = inside
        return positions

    def _whole(self, position: np.ndarray) -> np.ndarray:
        return np.where(self.is_integer, position.round() + 0.0, position).clip(self.lower, self.upper)

    def _margins(self, positions: np.ndarray) -> np.ndarray:
        return self._rounding * (abs(positions) @ abs(self.rows.T) + abs(self.limits))

    def _is_outside(self, positions: np.ndarray) -> np.ndarray:
        return (positions @ self.rows.T > self.limits - self._margins(positions)).any(axis=-1)

    def _repair(self, position: np.ndarray) -> np.ndarray | None:
        """A position inside that is near this one."""
        relaxed = self._project(position, self.units)
        if relaxed is position or not self.is_integer.any():
            return relaxed
        rounded = self._move_integers(position if relaxed is None else self._whole(relaxed))
        continuous = self.units * ~self.is_integer
        found = self._project(rounded, continuous)
        if found is None and (exact := self._nearest_by_branching(position)) is not None:
            return self._project(exact, continuous)
        return found

    def _project(self, position: np.ndarray, units: np.ndarray) -> np.ndarray | None:
        """The nearest position inside, whole or not. A coordinate whose unit is zero stays as it is."""
        for _ in range(3):  # a long move leaves a rounding error that a short one mends
            margins, slack = self._margins(position), self.limits - self.rows @ position
            if (slack >= margins).all():
                break
            moved = self._move_within(position, units, slack - np.maximum(2 * margins, margins))
            if moved is None:  # fixed integers can leave a face with no room inside it
                return self._move_within(position, units, slack + abs(margins))
            position = moved
        return position

    def _move_within(self, position: np.ndarray, units: np.ndarray, slack: np.ndarray) -> np.ndarray | None:
        """The position after a short move with `rows @ move <= slack`. What passes a bound is held there."""
        moved, free = position, units
        while solution := least_distance(self.rows * free, slack - self.rows @ (moved - position)):
            beyond = moved + free * solution.point
            inside = beyond.clip(self.lower, self.upper)
            if np.array_equal(inside, beyond):
                return inside
            moved, free = np.where(inside == beyond, moved, inside), np.where(inside == beyond, free, 0)
        return None if moved is position else self._shortest_move(position, units, slack)

    def _shortest_move(self, position: np.ndarray, units: np.ndarray, slack: np.ndarray) -> np.ndarray | None:
        """As `_move_within`, but slower and sure: a bound that has been passed may be left again."""
        rows = self.rows * units
        is_bounding = np.zeros(position.size, bool)
        while solution := least_distance(rows, slack):
            moved = position + units * solution.point
            inside = moved.clip(self.lower, self.upper)
            broken = np.flatnonzero((moved != inside) & ~is_bounding)
            if not broken.size:
                return inside
            is_bounding[broken] = True
            axes = np.diag(units)[broken]
            rows = np.vstack([rows, axes, -axes])
            slack = np.concatenate([slack, (self.upper - position)[broken], (position - self.lower)[broken]])
        return None

    def _move_integers(self, position: np.ndarray) -> np.ndarray:
        """Change one integer by one at a time, while that lessens the violation of the rows of integers alone."""
        alone = ~self._has_continuous
        rows, limits = self.rows[alone], (self.limits - self._margins(position))[alone]
        weights = 1 / np.linalg.norm(rows, axis=1)
        moves = np.eye(position.size)[self.is_integer]
        moves = np.vstack([np.zeros(position.size), moves, -moves])
        for _ in range(_MOST_UNIT_MOVES):
            trials = (position + moves).clip(self.lower, self.upper)
            best = (np.maximum(trials @ rows.T - limits, 0) @ weights).argmin()
            if best == 0:
                break
            position = trials[best]
        return position

    def _nearest_by_branching(self, position: np.ndarray) -> np.ndarray | None:
        """The point inside with the least sum of distances from `position`. Its variables are z and |z - position|."""
        identity, n = np.eye(position.size), position.size
        rows = np.block([[self.rows, np.zeros_like(self.rows)], [identity, -identity], [-identity, -identity]])
        result = milp(
            np.concatenate([np.zeros(n), 1 / self.units]),
            constraints=LinearConstraint(rows, ub=np.concatenate([self.limits, position, -position])),
            integrality=np.pad(self.is_integer, (0, n)),
            bounds=Bounds(np.pad(self.lower, (0, n)), np.pad(self.upper, (0, n), constant_values=np.inf)),
            options={"mip_rel_gap": 1},  # any point will do
        )
        if result.x is None:
            return None
        return self._whole(result.x[:n])

    def spread(self, covariance: np.ndarray) -> np.ndarray:
        """The covariance of all variables, given one that has zeros for the dependent ones."""
        mapping = np.eye(len(covariance))
        mapping[np.ix_(self.dependents, self.coordinates)] = self.dependence
        return mapping @ covariance @ mapping.T

    def least_violating(self) -> np.ndarray:
        """Of an empty polytope: the point within the bounds that is nearest to its farthest constraint."""
        assert self.system is not None
        (matrix, limits, equality, _), (lower, upper, start, units, is_integer) = self.system, self.box
        rows = np.vstack([matrix, -matrix[equality]])
        norms = np.linalg.norm(rows * units, axis=1)
        result = linprog(
            np.append(np.zeros(start.size), 1),
            np.column_stack([rows, -np.where(norms > 0, norms, 1)]),
            np.concatenate([limits, -limits[equality]]),
            bounds=[*zip(lower, upper, strict=True), (0, None)],
            integrality=np.append(is_integer, False),
        )
        return start if result.x is None else np.where(is_integer, result.x[:-1].round(), result.x[:-1])

    def state(self) -> State:
        assert self.system is not None
        system = self.system._replace(equality=self.system.equality.astype(int))
        box = self.box._replace(is_integer=self.box.is_integer.astype(int))
        return {"system": _SYSTEM.dump(system), "box": _BOX.dump(box)}

    @classmethod
    def from_state(cls, state: State) -> Polytope:
        check_fields(state, ("system", "box"), "polytope")
        system = LinearSystem(**_SYSTEM.read(state["system"], "polytope"))
        box = Box(**_BOX.read(state["box"], "polytope"))
        return cls(system._replace(equality=system.equality > 0), box._replace(is_integer=box.is_integer > 0))


def searched_space(space: Space, polytope: Polytope) -> Space:
    """`space` without the variables that depend on others."""
    if not polytope.dependents.size:
        return space
    if not polytope.coordinates.size:
        point = polytope.complete(np.zeros((1, 0)))[0]
        return make_space(point, None, np.column_stack([point, point]))
    if space.is_plain:
        space = make_space(space.start, space.initial_stds, [(None, None)])
    kept = np.isin(space.searched, polytope.coordinates)
    state: State = space.state() | {"n": int(kept.sum())}
    for name, field in Space.fields.items():
        if isinstance(field, Array) and field.extents == ("n",):
            state[name] = state[name][kept]
    return Space.from_state(state)


def _all_equalities(rows: np.ndarray, limits: np.ndarray, is_equality: np.ndarray) -> np.ndarray | None:
    """Which rows hold with equality wherever all of them hold, or None if they contradict each other.

    It finds the largest ball that fits. If that is a point, the rows that hold it in are equalities.
    """
    is_equality = is_equality.copy()
    widest_ball = np.zeros(rows.shape[1] + 1)
    widest_ball[-1] = -1
    while True:
        matrix = np.column_stack([rows, ~is_equality])
        result = linprog(
            widest_ball,
            matrix[~is_equality],
            limits[~is_equality],
            matrix[is_equality],
            limits[is_equality],
            bounds=[(None, None)] * rows.shape[1] + [(None, 1)],
            options=_SOLVER_OPTIONS,
        )
        if not result.success or result.x[-1] < -_THIN:
            return None
        if result.x[-1] > _THIN:
            return is_equality
        holding = result.ineqlin.marginals < -_RANK_TOLERANCE
        is_equality[np.flatnonzero(~is_equality)[holding]] = True


def _pivots(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the columns of a well-conditioned square part of full rank."""
    _, triangle, columns = qr(matrix, mode="economic", pivoting=True)
    rank = int((abs(triangle.diagonal()) > _RANK_TOLERANCE).sum())
    rows = qr(matrix[:, columns[:rank]].T, mode="economic", pivoting=True)[2]
    return rows[:rank], columns[:rank]
