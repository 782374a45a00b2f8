"""Evaluates x0 first, so that no result is worse, and goes back to it if the first run ends above it."""

import numpy as np

from fastevo._stored import Schema
from fastevo.es.core.part import Part
from fastevo.es.core.restarts import slack
from fastevo.es.core.search import Search
from fastevo.es.engine.run import Run
from fastevo.es.problem.constraints import ConstraintValues

_RETURN_SPREAD = 1e-3  # of the run that goes back, over the initial one: narrow enough to stay in a small basin
_ROUNDING = 1e-12  # of a value, within which two are the same


class StartGuard(Part):
    name = "start guard"
    schema = Schema("has_returned")
    follows_generations = False

    def __init__(self) -> None:
        self.has_returned = False

    def probe(self, search: Search) -> np.ndarray | None:
        return None if search.progress.evaluations else search.first_point()[None]

    def probed(self, search: Search, values: np.ndarray, constraints: ConstraintValues | None) -> None:
        search.run_began = 1

    def restart(self, search: Search) -> bool | None:
        """The narrow run counts as no restart."""
        run = search.run
        if self.has_returned or search.restarts.done or run.generation >= run.maxiter:
            return None
        if not _is_above_start(search, run):
            return None
        self.has_returned = True
        search.start_run(search.progress.best_point, search.first_popsize, _RETURN_SPREAD, search.settings.seed)
        search.run.maxiter -= run.generation
        return True

    def objection(self, search: Search, run: Run) -> str | None:
        if _is_above_start(search, run) and not search.restarts.is_settled(search.progress.best_value):
            return "no run did as well as x0"
        return None


def _is_above_start(search: Search, run: Run) -> bool:
    """Whether x0 is still the best point, and clearly better than where this run stands."""
    value = search.progress.best_value
    return search.progress.best_evaluation == 1 and run.best - value > slack(run, value) + _ROUNDING * abs(value)
