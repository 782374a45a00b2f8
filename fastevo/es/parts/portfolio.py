"""Quasi-Newton descents where the objective is smooth, beside runs of CMA-ES.

A search is a series of runs of two kinds. A local run begins as a descent, and goes on as CMA-ES with the
descent's curvature if that stalls. A wide run is CMA-ES at the initial spread, as in any other search.
"""

import math
from typing import Self, cast

import numpy as np

from fastevo._stored import Schema, State
from fastevo.es.core.part import Part
from fastevo.es.core.search import Search
from fastevo.es.engine.covariance import Full
from fastevo.es.engine.termination import CONVERGED, STAGNATION, TOL_FAC_UP_X, TOL_RIVAL, TOL_X
from fastevo.es.parts.axis_scan import scan
from fastevo.es.parts.descent import Descent, Outcome
from fastevo.es.parts.local_search import Asking, LocalSearch
from fastevo.es.problem.constraints import ConstraintValues
from fastevo.es.stopping import Tolerances

_STOPS = {"converged": TOL_X, "rough": STAGNATION, "beaten": TOL_RIVAL}
# All tuned on BBOB.
_SCAN_REACH = 5.0  # initial standard deviations from the start, where there is no bound
_POLISH_SPREAD = 1e-3
_LEADING_SHARE = 0.5  # of the evaluations, for local runs while they lead
_TRAILING_SHARE = 0.05
_GROWTH = 2.0  # of the population at a restart
_TOLRIVAL = 1e-2  # runs that cannot win are dropped sooner
_REAL_GAIN = 1e-6  # of the best value
_SAME_VALUE = 1e-10  # of a run's descent


class Portfolio(Part):
    """Decides the kind of each run, and makes the descents."""

    name = "portfolio"
    follows_generations = False
    schema = Schema("""
        descents rough_descents local_evaluations wide_runs began is_local best_is_local is_bowl unpolished origin
    """)

    def __init__(self, search: Search) -> None:
        search.restarts.growth = _GROWTH
        if search.settings.tolerances.tolrival == Tolerances().tolrival:
            search.set_tolerances(search.settings.tolerances._replace(tolrival=_TOLRIVAL))
        self.descents = 0
        self.rough_descents = 0
        self.local_evaluations = 0
        self.wide_runs = 0
        self.began = 0  # evaluations before the current run
        self.is_local = False
        self.best_is_local = True  # whether a local run was the first to reach the best value
        self.is_bowl = False  # whether the objective looks convex from where the first descent converged
        self.unpolished = 0  # the number of a best evaluation that no run has converged on
        self.origin = search.space.start.copy()  # of the latest descent
        self.descent: LocalSearch[Outcome] | None = None
        if can_descend(search):
            self.is_local = True
            self.descents = 1
            self._start_descent(search, self.origin)
        else:
            self.wide_runs = 1

    def _start_descent(self, search: Search, origin: np.ndarray) -> None:
        self.origin = origin.copy()
        self.descent = LocalSearch(self._descend(search, origin[search.space.coordinates()]))

    def _descend(self, search: Search, start: np.ndarray) -> Asking[Outcome]:
        """A descent. The first one also finds out whether there may be other minima, and scans for them."""
        space = search.space
        lower, upper, units = space.lower[space.coordinates()], space.upper[space.coordinates()], space.initial_stds
        descent = Descent(start, units, lower, upper)
        outcome = yield from descent.run(search.run.earlier_best)
        if self.descents > 1 or not math.isfinite(outcome.value):
            return outcome
        if outcome.verdict == "converged":
            self.is_bowl = yield from descent.is_bowl(np.random.default_rng(search.settings.seed))
        if self.is_bowl or outcome.verdict == "stalled":
            return outcome
        reach = np.where(upper - lower < 4 * _SCAN_REACH * units, np.inf, _SCAN_REACH * units)
        lower = np.maximum(lower, np.minimum(start, outcome.point) - reach)
        upper = np.minimum(upper, np.maximum(start, outcome.point) + reach)
        point, value = yield from scan(outcome.point, outcome.value, lower, upper)
        return Outcome("rough", point, value) if value < outcome.value else outcome

    def probe(self, search: Search) -> np.ndarray | None:
        return search.space.with_fixed(self.descent.wanted()) if self.descent else None

    def probed(self, search: Search, values: np.ndarray, constraints: ConstraintValues | None) -> None:
        descent, run, space = self.descent, search.run, search.space
        assert descent is not None
        if len(descent.asked) == run.n:  # a gradient counts as a generation
            run.mean[:] = space.to_search(space.with_fixed(descent.asked[:1])[0])
            run.keys[:] = values[-1]
            search.count_generation()
        descent.answer(values.tolist())
        if descent.outcome:
            self.descent = None
            self._hand_over(search, descent.outcome)

    def _hand_over(self, search: Search, outcome: Outcome) -> None:
        run, space = search.run, search.space
        run.mean[:] = run.best_position[:] = space.to_search(space.with_fixed(outcome.point[None])[0])
        if outcome.verdict == "rough":
            self.rough_descents += 1
        if outcome.covariance is not None:
            run.sigma = math.sqrt(outcome.covariance.diagonal().max())
            cast(Full, run).set_shape(outcome.covariance / run.sigma**2)
            run.best = outcome.value
            run.has_varied = 1
        elif search.progress.best_evaluation > self.began:
            self.unpolished = search.progress.best_evaluation
        run.stop = _STOPS.get(outcome.verdict, 0)

    def restart(self, search: Search) -> bool:
        progress = search.progress
        has_diverged = search.run.stop & (CONVERGED | TOL_FAC_UP_X) == TOL_FAC_UP_X
        if has_diverged and search.run_holds_best():
            return False  # A run from so far out would take its rounding errors for a minimum.
        local_evaluations = self.local_evaluations
        if self.is_local:
            local_evaluations += progress.evaluations - self.began
        if progress.best_value < search.run.earlier_best - _REAL_GAIN * abs(progress.best_value):
            self.best_is_local = self.is_local
        if not self._start_next_run(search, local_evaluations):
            return False
        self.local_evaluations = local_evaluations
        self.began = progress.evaluations
        return True

    def _start_next_run(self, search: Search, local_evaluations: int) -> bool:
        progress = search.progress
        rng = np.random.default_rng([search.settings.seed, progress.evaluations, 1])
        descents_lead = self.best_is_local and self.rough_descents <= self.descents / 2
        local_budget = (_LEADING_SHARE if descents_lead else _TRAILING_SHARE) * progress.evaluations
        if not self.wide_runs:
            if self.is_bowl and search.restarts.limit == 0:
                return False
            _follow(search, progress.best_point if progress.best_evaluation else search.space.start, 1.0, rng)
            self.is_local = False
            self.wide_runs = 1
        elif self.unpolished == progress.best_evaluation > 0:
            _follow(search, progress.best_point, _POLISH_SPREAD, rng)
            search.run_began = progress.best_evaluation - 1
            search.run.earlier_best = math.inf
            self.is_local = True
            self.unpolished = 0
        elif can_descend(search) and search.restarts.limit is None and local_evaluations < local_budget:
            origin = _anywhere(search, rng)
            _follow(search, origin, 1.0, rng)
            self.is_local = True
            self.descents += 1
            self._start_descent(search, origin)
        elif search.restart():
            self.is_local = False
            self.wide_runs += 1
        else:
            return False
        return True

    def confirms_convergence(self, search: Search) -> bool:
        """A wide run may converge on the very value that a stalled run had found."""
        run, best = search.run, search.progress.best_value
        return bool(run.stop & CONVERGED) and run.best - best <= _SAME_VALUE * (run.first_median - best) < math.inf

    def state(self) -> State:
        return super().state() | {"descent": self.descent and self.descent.state()}

    @classmethod
    def from_state(cls, state: State, search: Search) -> Self:
        own = dict(state)
        descent = own.pop("descent")
        part = super().from_state(own, search)
        part.descent = None
        if descent:
            part._start_descent(search, part.origin)
            assert part.descent is not None
            if not part.descent.replay(descent):
                part._start_descent(search, search.progress.best_point if search.run_holds_best() else part.origin)
        return part


def can_descend(search: Search) -> bool:
    return not search.space.integer.any()


def _follow(search: Search, point: np.ndarray, spread: float, rng: np.random.Generator) -> None:
    """Start a run that the restart policy does not count."""
    search.start_run(point, search.first_popsize, spread, int(rng.integers(2**63)))


def _anywhere(search: Search, rng: np.random.Generator) -> np.ndarray:
    """A start within finite bounds, or else from the initial distribution."""
    space = search.space
    near = space.start[space.coordinates()] + space.initial_stds * rng.standard_normal(space.n)
    return space.scattered(space.with_fixed(near[None])[0].clip(space.lower, space.upper), rng)
