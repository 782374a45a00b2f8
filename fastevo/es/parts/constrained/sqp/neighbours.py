"""A local search under constraints: descents of the continuous variables, and moves of one integer at a time."""

import math
from itertools import permutations

import numpy as np

from fastevo.es.core.search import Search
from fastevo.es.parts.constrained.feasibility import columns_or_none
from fastevo.es.parts.constrained.sqp.descent import Descent, Outcome, Verdict
from fastevo.es.parts.local_search import Asking
from fastevo.es.problem.polytope import Box, Polytope

_TRIED_NEIGHBOURS = 6  # of a point: the most promising ones, each at the cost of a descent
_MOST_TRADED, _MOST_TRADED_ALONE = 8, 30  # integers, with and without continuous variables: pairs are quadratic
_LESSENING = 0.99  # of the violation, that counts as progress
_NEIGHBOUR_RADIUS = 1.0  # in units


class NeighbourSearch:
    """`to_beat` is the best value known from elsewhere."""

    def __init__(self, search: Search, box: Box, to_beat: float) -> None:
        self.search, self.box, self.to_beat = search, box, to_beat
        self.system = search.polytope.system if search.polytope else None
        self.is_discrete = bool(search.run.min_stds.all())
        self.visited: set[bytes] = set()  # values of the integers

    def run(self, start: np.ndarray, radius: float) -> Asking[Outcome]:
        """From a point that meets the linear constraints."""
        results = (yield start[None])[0]
        has_integers = self.box.is_integer.any()
        outcome = yield from self._descend(start, results, radius, math.inf if has_integers else self.to_beat)
        while has_integers and outcome.verdict in (Verdict.CONVERGED, Verdict.INFEASIBLE):
            better = yield from self._better_neighbour(outcome)
            if better is None:
                break
            outcome = better
        return outcome

    def _polytope(self, point: np.ndarray) -> Polytope:
        return Polytope(self.system, self.box.holding_integers(point))

    def _descend(self, start: np.ndarray, results: np.ndarray, radius: float, to_beat: float) -> Asking[Outcome]:
        self.visited.add(start[self.box.is_integer].tobytes())
        equality = columns_or_none(self.search.constraints, 0).equality[: results.size - 1]
        return (yield from Descent(self._polytope(start), start, results, equality).run(radius, to_beat))

    def _moved(self, point: np.ndarray, move: np.ndarray) -> np.ndarray | None:
        """The point after a move of its integers, with the others mended. None if that is barred, or was tried."""
        point = point + move
        if ((point < self.box.lower) | (point > self.box.upper)).any():
            return None
        if point[self.box.is_integer].tobytes() in self.visited:
            return None
        if self.search.polytope is None or self.search.polytope.is_inside(point):
            return point
        return (
            None
            if self.is_discrete and not self.search.polytope.dependents.size
            else self._polytope(point).nearest(point)
        )

    def _better_neighbour(self, outcome: Outcome) -> Asking[Outcome | None]:
        """Change one integer by one. Failing that, trade one against another, as a shared limit often demands."""
        steps = np.eye(outcome.point.size)[self.box.is_integer & (self.box.lower < self.box.upper)]
        better = yield from self._best_of(outcome, [*steps, *-steps])
        if better is None and len(steps) <= (_MOST_TRADED_ALONE if self.is_discrete else _MOST_TRADED):
            better = yield from self._best_of(outcome, [up - down for up, down in permutations(steps, 2)])
        return better

    def _best_of(self, outcome: Outcome, all_moves: list[np.ndarray]) -> Asking[Outcome | None]:
        pairs = [(move, self._moved(outcome.point, move)) for move in all_moves]
        moves = [move for move, point in pairs if point is not None]
        points = np.array([point for _, point in pairs if point is not None])
        if not moves:
            return None
        results = yield points
        # The Lagrangian is what the value should become once the continuous variables have made up for the move.
        estimates = results[:, 0] + results[:, 1:] @ outcome.multipliers
        order = np.argsort(estimates, kind="stable")
        if self.is_discrete:  # nothing can make up for a violation
            order = np.lexsort([estimates, self._violations(results[:, 1:])])
        for row in order[:_TRIED_NEIGHBOURS]:
            other = yield from self._descend(points[row], results[row], _NEIGHBOUR_RADIUS, _value(outcome))
            if self._is_better(other, outcome):
                return (yield from self._continued(other, moves[row]))
        return None

    def _continued(self, outcome: Outcome, move: np.ndarray) -> Asking[Outcome]:
        """Double a move for as long as it gains."""
        while (point := self._moved(outcome.point, move := 2 * move)) is not None:
            other = yield from self._descend(point, (yield point[None])[0], _NEIGHBOUR_RADIUS, _value(outcome))
            if not self._is_better(other, outcome):
                break
            outcome = other
        return outcome

    def _is_better(self, outcome: Outcome, other: Outcome) -> bool:
        if outcome.is_feasible or other.is_feasible:
            return _value(outcome) < _value(other) - other.precision
        violation, other_violation = self._violations(np.array([outcome.g, other.g]))
        return bool(violation < _LESSENING * other_violation)

    def _violations(self, g: np.ndarray) -> np.ndarray:
        constraints = columns_or_none(self.search.constraints, 0)._replace(g=g)
        return np.where(constraints.violations()[1], 0, constraints.excesses().sum(axis=1))


def _value(outcome: Outcome) -> float:
    return outcome.value if outcome.is_feasible and math.isfinite(outcome.value) else math.inf
