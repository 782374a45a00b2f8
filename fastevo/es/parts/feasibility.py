"""With constraints, the answer is the best feasible point or, until there is one, the least infeasible."""

import math

import numpy as np
from scipy.optimize import OptimizeResult

from fastevo.es.core.part import Incumbent
from fastevo.es.core.search import Search
from fastevo.es.problem.constraints import ConstraintValues


class BestFeasiblePoint(Incumbent):
    name = "best feasible point"

    def note(
        self, search: Search, points: np.ndarray, values: np.ndarray, constraints: ConstraintValues | None
    ) -> None:
        assert constraints is not None
        progress = search.progress
        violations, feasible = constraints.violations()
        for row, value in enumerate(values.tolist()):
            if not math.isfinite(value):
                continue
            if feasible[row] and value < progress.best_value:
                progress.set_best(points[row], value, progress.evaluations + row + 1)
            elif not progress.best_evaluation and violations[row] < progress.violation:
                progress.best_point[:] = points[row]
                progress.infeasible_value = value
            else:
                continue
            progress.violation = violations.item(row)
            search.run.last_progress = search.run.generation

    def after_evaluation(self, search: Search) -> None:
        search.run.keys[~_feasible_rows(search)] = np.inf

    def vetoes_convergence(self, search: Search) -> bool:
        return not _feasible_rows(search).any()

    def amend_result(self, search: Search, result: OptimizeResult) -> None:
        result["maxcv"] = search.progress.violation


def _feasible_rows(search: Search) -> np.ndarray:
    assert search.constraints is not None
    return search.constraints.violations()[1]
