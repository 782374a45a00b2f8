"""`noisy=True` under constraints: the answer is the mean, moved as little as it takes to meet them.

The constraints may be noisy too. Such a column is judged by its average, and an exact one by its value.
"""

import math

import numpy as np
from scipy.optimize import OptimizeResult

from fastevo._stored import Schema
from fastevo.es.core.search import Search
from fastevo.es.engine.run import Run
from fastevo.es.parts.constrained.feasibility import report_violation
from fastevo.es.parts.constrained.regression import Fit, fit_columns
from fastevo.es.parts.estimated_mean import EstimatedMean
from fastevo.es.problem.constraints import EQUALITY_TOLERANCE, ConstraintValues, violations
from fastevo.es.problem.quadratic import least_distance

_ROWS_A_COEFFICIENT = 30  # of a constraint's linear model
_STANDARD_ERRORS = 3  # by which a noisy column's average may miss
_MOST_CORRECTIONS = 10
_OVERSHOOT = 0.1  # of a violation, by which a correction aims inside


class FeasibleMean(EstimatedMean):
    name = "feasible mean"
    schema = EstimatedMean.schema + Schema("positions columns point jacobian sampled_g is_exact corrections")

    def start_run(self, search: Search) -> None:
        super().start_run(search)
        self.positions = np.zeros((0, search.space.n))  # the latest evaluations
        self.columns = np.zeros((0, 0))
        self._forget_answer()

    def _forget_answer(self) -> None:
        self.point: np.ndarray | None = None  # the answer, once it has been asked for
        self.jacobian = np.zeros((0, 0))  # there, for steps of one standard deviation
        self.sampled_g: list[list[float]] = []  # the columns there
        self.is_exact: list[bool] = []  # for each column, once a point has been evaluated twice
        self.corrections = 0

    def after_update(self, search: Search) -> None:
        self._forget_answer()
        super().after_update(search)

    def answer(self, search: Search) -> np.ndarray:
        return search.mean() if self.point is None else self.point

    def note(
        self, search: Search, points: np.ndarray, values: np.ndarray, constraints: ConstraintValues | None
    ) -> None:
        super().note(search, points, values, constraints)
        if constraints is None:
            return
        if self.is_sampling:
            is_answer = (points == self.answer(search)).all(axis=1) & np.isfinite(constraints.g).all(axis=1)
            self.sampled_g += constraints.g[is_answer].tolist()
            return
        kept = -_ROWS_A_COEFFICIENT * (search.space.n + 1)
        earlier = self.columns.reshape(len(self.columns), constraints.equality.size)
        self.positions = np.vstack([self.positions, points[:, search.space.coordinates()]])[kept:]
        self.columns = np.vstack([earlier, constraints.g])[kept:]

    def fit(self, search: Search) -> Fit:
        return fit_columns(search, self.positions, self.columns, is_curved=True)

    def repeats_of_answer(self, search: Search, room: int) -> np.ndarray | None:
        """Before the repeats, one evaluation at a time: two that show which columns are exact, and then corrections."""
        if search.constraints is None or not len(self.columns) or room <= 0:
            return super().repeats_of_answer(search, room)
        equality = search.constraints.equality
        if self.point is None:
            fit = self.fit(search)
            self.point, self.jacobian = search.mean(), fit.jacobian
            self._move(search, fit.intercepts + np.where(equality, 0, _STANDARD_ERRORS * fit.errors))
        if not self.is_exact and len(self.sampled_g) >= 2:
            self.is_exact = np.equal(self.sampled_g[0], self.sampled_g[1]).tolist()
        if self.is_exact and self.sampled_g and self.corrections < _MOST_CORRECTIONS and room > 2:
            g = np.where(self.is_exact, self.sampled_g[-1], np.where(equality, 0, np.minimum(self.sampled_g[-1], 0)))
            if (violations(g, equality) > equality * EQUALITY_TOLERANCE).any():
                self.corrections += 1
                self._move(search, np.where(equality, g, g + _OVERSHOOT * self.corrections * np.maximum(g, 0)))
        repeats = super().repeats_of_answer(search, room)
        return repeats if repeats is None or len(self.sampled_g) >= 2 else repeats[:1]

    def _move(self, search: Search, g: np.ndarray) -> None:
        """Take the shortest step that the models say brings these columns within the constraints."""
        assert search.constraints is not None
        assert self.point is not None
        space, equality = search.space, search.constraints.equality
        coordinates, stds = space.coordinates(), search.run.stds() * (search.run.min_stds == 0)
        axes, position = np.diag(stds), self.point[coordinates]
        jacobian = self.jacobian * (stds > 0)
        rows = np.vstack([jacobian, -jacobian[equality], axes, -axes])
        limits = np.concatenate(
            [-g, g[equality], space.upper[coordinates] - position, position - space.lower[coordinates]]
        )
        if search.polytope and search.polytope.coordinates.size == space.n:
            rows = np.vstack([rows, search.polytope.rows * stds])
            limits = np.concatenate([limits, np.maximum(search.polytope.limits - search.polytope.rows @ position, 0)])
        solution = least_distance(rows, limits) if np.isfinite(g).all() else None
        if solution is not None:
            point = self.point.copy()
            point[coordinates] += stds * solution.point
            self.point = search.inside(point.clip(space.lower, space.upper))
            self.samples, self.sampled_g = [], []

    def _excesses(self, search: Search) -> tuple[np.ndarray, np.ndarray]:
        """By how much the answer misses each column, and by how much it may."""
        if search.constraints is None or not len(self.columns):
            return np.zeros(0), np.zeros(0)
        equality = search.constraints.equality
        if self.sampled_g:
            samples = np.array(self.sampled_g)
            g = samples[0] + (samples - samples[0]).mean(axis=0)
            errors = (samples - samples[0]).std(axis=0) / math.sqrt(max(len(samples) - 1, 1))
        else:
            fit = self.fit(search)
            g, errors = fit.predict(self.answer(search)[search.space.coordinates()]), fit.errors
        excesses = np.where(np.isnan(g), np.inf, violations(g, equality))
        return excesses, equality * EQUALITY_TOLERANCE + _STANDARD_ERRORS * errors

    def _is_feasible(self, search: Search) -> bool:
        excesses, allowed = self._excesses(search)
        return bool((excesses <= allowed).all())

    def probed(self, search: Search, values: np.ndarray, constraints: ConstraintValues | None) -> None:
        confirmed = self.confirmed
        super().probed(search, values, constraints)
        if not self._is_feasible(search):
            self.confirmed = confirmed

    def objection(self, search: Search, run: Run) -> str | None:
        return None if self._is_feasible(search) else "the mean does not meet the constraints"

    def amend_result(self, search: Search, result: OptimizeResult) -> None:
        super().amend_result(search, result)
        excesses, name = self._excesses(search)[0], ""
        if search.constraints is not None and excesses.size:
            name = search.constraints.name(int(excesses.argmax()))
        report_violation(search, result, excesses.max(initial=0).item(), name, self._is_feasible(search))
