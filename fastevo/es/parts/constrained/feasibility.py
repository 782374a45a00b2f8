"""With constraints, the answer is the best feasible point or, until there is one, the least infeasible."""

import math

import numpy as np
from scipy.optimize import OptimizeResult

from fastevo._stored import Schema
from fastevo.es.core.part import Incumbent
from fastevo.es.core.search import Search
from fastevo.es.engine.run import Run
from fastevo.es.engine.termination import CONVERGED, STAGNATION
from fastevo.es.problem.constraints import EQUALITY_TOLERANCE, ConstraintValues

# How far below a converged generation the answer may be: in scatters of its values, and as a share of their size.
_SCATTERS, _ROUNDING = 100, 1e-12
_LINEAR_LEEWAY = 1e-9  # of the size of a row's terms, for a point from elsewhere


def columns_or_none(constraints: ConstraintValues | None, rows: int) -> ConstraintValues:
    """With linear constraints alone, there are no columns."""
    return constraints or ConstraintValues(np.zeros((rows, 0)), np.zeros(0, bool))


class BestFeasiblePoint(Incumbent):
    """It also knows whether anything has converged at the answer, which is what `success` means."""

    name = "best feasible point"
    schema = Schema("magnitudes most_violated converged_down_to closest_g closest_number has_met_all")

    def __init__(self) -> None:
        self.magnitudes = np.zeros(0)  # the largest that each column has been
        self.closest_g = np.zeros(0)  # of the least infeasible point
        self.closest_number = 0
        self.has_met_all = False  # whether some point has, with a value or without
        self.most_violated = ""  # the name of a constraint, at the answer
        self.converged_down_to = math.inf  # a run or a descent has converged at every value from here up

    def note(
        self, search: Search, points: np.ndarray, values: np.ndarray, constraints: ConstraintValues | None
    ) -> None:
        progress, constraints = search.progress, columns_or_none(constraints, len(values))
        sizes = np.where(np.isfinite(constraints.g), abs(constraints.g), 0).max(axis=0, initial=0)
        self.magnitudes = np.maximum(sizes, self.magnitudes) if sizes.size == self.magnitudes.size else sizes
        violations, is_feasible = self.judge(constraints)
        if not progress.best_evaluation:
            self._note_closest(search, points, values, constraints)
        for row in np.flatnonzero(is_feasible & np.isfinite(values) & (values < progress.best_value)).tolist():
            if values[row] < progress.best_value and _is_in_polytope(search, points[row]):
                progress.set_best(points[row], values.item(row), progress.evaluations + row + 1)
                progress.violation = violations.item(row)
                search.run.last_progress = search.run.generation

    def _note_closest(
        self, search: Search, points: np.ndarray, values: np.ndarray, constraints: ConstraintValues
    ) -> None:
        progress = search.progress
        has_value = progress.infeasible_value < math.inf
        if has_value and self.closest_number and self.judge(constraints._replace(g=self.closest_g[None]))[1].item():
            progress.set_best(progress.best_point, progress.infeasible_value, self.closest_number)
            return  # the tolerances have widened
        violations, is_feasible = self.judge(constraints)
        # A point with no value counts only while it may be `keep_feasible` that withholds the values.
        self.has_met_all |= bool(is_feasible.any())
        if self.has_met_all and not has_value:
            progress.violation = math.inf
        for row in np.flatnonzero(~is_feasible & (np.isfinite(values) | (not self.has_met_all))).tolist():
            if violations[row] < progress.violation and _is_in_polytope(search, points[row]):
                progress.best_point[:] = points[row]
                progress.violation = violations.item(row)
                progress.infeasible_value = values.item(row) if math.isfinite(values[row]) else math.inf
                self.closest_g, self.closest_number = constraints.g[row].copy(), progress.evaluations + row + 1
                self.most_violated = constraints.name(int(constraints.excesses()[row].argmax()))
                search.run.last_progress = search.run.generation

    def judge(self, constraints: ConstraintValues) -> tuple[np.ndarray, np.ndarray]:
        """Each row's largest violation, and whether it is feasible. An equality in small units must hold finely."""
        return constraints.violations(EQUALITY_TOLERANCE * np.minimum(self.magnitudes, 1))

    def accept(self, search: Search, point: np.ndarray, value: float, g: np.ndarray) -> None:
        """Count an evaluated point as feasible: it meets the equalities as finely as floating point can."""
        progress = search.progress
        if value < progress.best_value:
            progress.set_best(point, value, progress.evaluations)
            progress.violation = columns_or_none(search.constraints, 1)._replace(g=g[None]).violations()[0].item()

    def note_convergence(self, value: float, precision: float) -> None:
        self.converged_down_to = min(self.converged_down_to, value - precision)

    def _feasible_rows(self, search: Search) -> np.ndarray:
        constraints = columns_or_none(search.constraints, search.run.popsize)
        return self.judge(constraints)[1] & np.isfinite(search.run.values)

    def after_evaluation(self, search: Search) -> None:
        search.run.keys[~self._feasible_rows(search)] = np.inf

    def vetoes_convergence(self, search: Search) -> bool:
        return not self._feasible_rows(search).any()

    def after_update(self, search: Search) -> None:
        run = search.run
        # Integers never stop mutating, so stagnation is all the convergence that they may show.
        if run.stop & STAGNATION and run.min_stds.all() and search.run_holds_best():
            self.note_convergence(search.progress.best_value, 0.0)
        if run.stop & CONVERGED and (values := run.values[self._feasible_rows(search)]).size:
            parents = run.values[run.order[: run.parents]]
            scatter = np.median(abs(parents - np.median(parents))) + run.recent_range
            self.note_convergence(
                values.min(), _SCATTERS * np.nan_to_num(scatter, posinf=0) + _ROUNDING * abs(values.min())
            )

    def confirms_convergence(self, search: Search) -> bool:
        return search.progress.best_value >= self.converged_down_to

    def objection(self, search: Search, run: Run) -> str | None:
        return None if self.confirms_convergence(search) else "no run converged at the best feasible point"

    def amend_result(self, search: Search, result: OptimizeResult) -> None:
        report_violation(
            search, result, search.progress.violation, self.most_violated, bool(search.progress.best_evaluation)
        )


def _is_in_polytope(search: Search, point: np.ndarray) -> bool:
    return search.polytope is None or search.polytope.is_inside(point, _LINEAR_LEEWAY)


def report_violation(search: Search, result: OptimizeResult, violation: float, name: str, is_feasible: bool) -> None:
    """Add `maxcv`, given the largest violation of a column at the answer and its name, and explain a failure."""
    if search.polytope and search.polytope.system:
        linear = search.polytope.system(result.x[None])
        excesses = linear.excesses()[0]
        if excesses.size and excesses.max() > violation:
            violation, name = excesses.max().item(), linear.name(int(excesses.argmax()))
    result["maxcv"] = violation
    if not is_feasible and 0 < violation < math.inf:
        result["message"] += f" The most violated is {name}, by {violation:.3g}."
