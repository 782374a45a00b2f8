"""Keeps a search within its linear constraints, or ends it at once if they contradict each other."""

import numpy as np
from scipy.optimize import OptimizeResult

from fastevo.es.core.part import Incumbent
from fastevo.es.core.search import Search
from fastevo.es.parts.constrained.feasibility import report_violation
from fastevo.es.problem.constraints import LinearSystem
from fastevo.es.problem.polytope import Box, Polytope, searched_space


def restrict(search: Search, system: LinearSystem) -> bool:
    """Confine a search that has not begun. False if no point meets the constraints."""
    space = search.space
    search.polytope = polytope = Polytope(system, Box.of(space))
    start = polytope.nearest(space.whole(space.start[None])[0])
    if start is not None:
        search.begin_anew(searched_space(space, polytope), start)
        return True
    polytope.is_empty = True
    search.progress.best_point[:] = point = polytope.least_violating()
    search.progress.violation = system(point[None]).violations()[0].item()
    return False


class Contradiction(Incumbent):
    """The only part of a search that has nowhere to go."""

    name = "contradiction"

    def stop_reasons(self, search: Search) -> list[str]:
        return ["infeasible"]

    def amend_result(self, search: Search, result: OptimizeResult) -> None:
        result["x"] = result["mean"] = np.array(search.progress.best_point)
        report_violation(search, result, 0.0, "", is_feasible=False)
