"""`evaluations=`: a search that begins where earlier evaluations leave off."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastevo.es.core.optimiser import Optimiser
from fastevo.es.core.search import Search
from fastevo.es.problem.constraints import EQUALITY_TOLERANCE, Constraints
from fastevo.es.problem.reading import read_bounds, read_constraints, read_variables
from fastevo.es.problem.variables import Variables
from fastevo.es.running.log import EvaluationLog
from fastevo.es.running.record import read_evaluations

_LEAST_SPREAD = 1e-3  # over the initial one. The best points may be a finite difference apart.


class WarmStart:
    """The earlier evaluations that lie within today's bounds and linear constraints, from the best to the worst."""

    def __init__(self, table: Any, x0: Any, sigma0: Any, bounds: Any, integrality: Any, constraints: Any) -> None:
        self._variables = variables = Variables(bounds) if isinstance(bounds, Mapping) else None
        earlier = read_evaluations(table, variables)
        width = earlier.points.shape[1]
        if x0 is None and not variables:  # any point will do to read the space
            x0 = np.zeros(width) if bounds is None else np.clip(0, *read_bounds(bounds))
        space, _ = read_variables(x0, sigma0, bounds, integrality)
        if width != space.width:
            raise ValueError(f"evaluations has columns for {width} variables, and the search has {space.width}")
        conditions = read_constraints(constraints, width, variables)
        is_usable = (np.isfinite(earlier.points) & (space.whole(earlier.points) == earlier.points)).all(axis=1)
        if conditions and conditions.linear:
            is_usable &= conditions.linear(earlier.points).violations()[0] <= EQUALITY_TOLERANCE
        earlier = earlier.take(np.flatnonzero(is_usable))
        values = np.array([report.value for report in earlier.reports])
        violations = np.where(np.isfinite(values), 0, np.inf)
        if conditions and conditions.has_functions:
            outputs = [report.outputs for report in earlier.reports]
            counts = {len(each) for each in outputs if each is not None}
            if counts - {conditions.function_count}:
                raise ValueError(
                    f"evaluations needs columns for {conditions.function_count} constraints, from 'constraint_0' on, "
                    f"and has them for {counts.pop()}"
                )
            if columns := conditions.columns(outputs):
                largest, is_feasible = columns.violations()
                violations += np.where(is_feasible, 0, largest)
        else:
            earlier = earlier._replace(reports=[report._replace(outputs=None) for report in earlier.reports])
        self._earlier = earlier.take(np.lexsort([values, violations]))
        self._has_best = bool(np.isfinite(violations).any())

    def best_or(self, x0: Any) -> Any:
        if not self._has_best:
            return x0
        best = self._earlier.points[0]
        return self._variables.decode(best) if self._variables else best

    def tell(self, optimiser: Optimiser, functions: Constraints | None, log: EvaluationLog, is_noisy: bool) -> None:
        """They count for the answer and for a model, but not against the budget. A resumed search has had them."""
        points, reports = self._earlier
        if not is_noisy:
            log.remember(self._earlier)
        if optimiser.search.progress.evaluations or not reports:
            return
        self._narrow_first_run(optimiser.search)
        columns = functions.columns([report.outputs for report in reports]) if functions else None
        values = np.array([report.value for report in reports])
        optimiser.tell(optimiser.admit(points, learn=False).tickets, values, columns)
        log.count_recalled(len(points), optimiser.search)
        if log.record:
            log.record.add(points, reports)

    def _narrow_first_run(self, search: Search) -> None:
        """Give it the spread of the best population's worth of points."""
        space, run, points = search.space, search.run, self._earlier.points
        if self._has_best and len(points) > run.popsize:
            steps = (points[1 : run.popsize + 1] - points[0])[:, space.coordinates()] / space.initial_stds
            search.narrow(np.clip(np.sqrt(np.mean(steps**2)), _LEAST_SPREAD, 1))
