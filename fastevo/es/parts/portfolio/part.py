"""Starts each run that the schedule chooses, makes its local method's probes, and reviews it as it goes."""

import math
from copy import copy
from typing import Self

import numpy as np

from fastevo._stored import Schema, State
from fastevo.es.core.part import Part
from fastevo.es.core.search import Search
from fastevo.es.engine.covariance import Full
from fastevo.es.engine.termination import CONVERGED, MAX_ITERATIONS, STAGNATION, TOL_FAC_UP_X, TOL_FUN, TOL_RIVAL, TOL_X
from fastevo.es.parts.local_search import LocalSearch
from fastevo.es.parts.portfolio.descent import Outcome
from fastevo.es.parts.portfolio.methods import axis_scan, descents, first_descent, integer_search
from fastevo.es.parts.portfolio.review import cannot_win, has_stalled_on_integers, is_in_one_bowl, surrounds
from fastevo.es.parts.portfolio.schedule import INDEPENDENT, LOCAL, WIDE, Kind, Schedule, can_descend
from fastevo.es.parts.portfolio.starts import anywhere, plan
from fastevo.es.problem.constraints import ConstraintValues
from fastevo.es.stopping import Tolerances

_STOPS = {"converged": TOL_X, "bowl": TOL_X, "stalled": 0, "rough": STAGNATION, "beaten": TOL_RIVAL}
_DESCENTS_AT_ONCE = 4  # unless evaluations are expensive; fixed, since the result must not depend on the workers
# All tuned on BBOB.
_REVIEW_INTERVAL = 5  # generations, and one more for every so many variables:
_VARIABLES_PER_GENERATION = 8
_SHRUNK_SPREAD = 0.5  # of a large population's, for the small one that takes over
_PATIENCE = 0.25  # the factor on the default `tolstagnation`, since other kinds of run are waiting
_EXPENSIVE_GROWTH = 2.0  # of the population, in a given number of restarts
_EXPENSIVE_TOLRIVAL = 1e-2  # runs that cannot win are dropped sooner
_REAL_GAIN = 1e-6  # of the best value
_SAME_VALUE = 1e-10  # of a run's descent


class Portfolio(Part):
    """Unless evaluations are expensive, it leaves the first run alone."""

    name = "portfolio"
    follows_generations = False
    schema = Schema("kind began earlier_best reviewed_best is_shrinking is_bowl unpolished origins last_stop integers")

    kind: str = Kind.FIRST.value  # of the current run
    began = 0  # evaluations before it
    earlier_best = math.inf  # the best value then
    reviewed_best = math.inf  # its own, at its last review
    is_shrinking = False  # whether a small population is to carry it on
    origins: np.ndarray | None = None  # of its local method, a row for each start
    last_stop = 0  # of the run before it
    method: LocalSearch[list[Outcome]] | None = None
    is_bowl = False  # whether the objective looks convex from where the first descent converged
    unpolished = 0  # the number of a best evaluation that no run has converged on
    integers: np.ndarray | None = None  # at which the last search over them ended

    def __init__(self, search: Search, is_expensive: bool = False) -> None:
        self.schedule = Schedule(is_expensive)
        if not is_expensive:
            return
        search.restarts.growth = _EXPENSIVE_GROWTH
        if search.settings.tolerances.tolrival == Tolerances().tolrival:
            search.set_tolerances(search.settings.tolerances._replace(tolrival=_EXPENSIVE_TOLRIVAL))
        if can_descend(search):
            self.kind = Kind.DESCENT.value
            self.schedule.has_scanned = True
            self._start_method(search, search.space.start[None])

    # Local methods.

    def _is_first_descent(self) -> bool:
        return self.kind == Kind.DESCENT and self.schedule.is_expensive and not self.schedule.descents

    def _start_method(self, search: Search, origins: np.ndarray) -> None:
        space, seed = search.space, search.settings.seed
        self.origins = origins.copy()
        starts = origins[:, space.coordinates()]
        if self._is_first_descent():
            method = first_descent(space, starts[0], seed)
        elif self.kind == Kind.DESCENT:
            method = descents(space, starts, self.earlier_best)
        elif self.kind == Kind.SCAN:
            method = axis_scan(space, space.start[space.coordinates()], starts[0], self.earlier_best)
        else:
            method = integer_search(space, starts[0], self.earlier_best, seed, search.restarts.limit != 0)
        self.method = LocalSearch(method)

    def probe(self, search: Search) -> np.ndarray | None:
        return search.space.with_fixed(self.method.wanted()) if self.method else None

    def probed(self, search: Search, values: np.ndarray, constraints: ConstraintValues | None) -> None:
        method, run, space = self.method, search.run, search.space
        assert method is not None
        if len(method.asked) >= run.n:  # a gradient, or as many points, counts as a generation
            run.mean[:] = space.to_search(space.with_fixed(method.asked[:1])[0])
            run.keys[:] = values[-1]
            search.count_generation()
        method.answer(values.tolist())
        if method.outcome:
            self.method = None
            self._hand_over(search, method.outcome)

    def _hand_over(self, search: Search, outcomes: list[Outcome]) -> None:
        """Put the run where the best outcome is. CMA-ES goes on from there if a descent has stalled."""
        run, space, progress = search.run, search.space, search.progress
        outcome = min(outcomes, key=lambda each: each.value if math.isfinite(each.value) else math.inf)
        run.mean[:] = run.best_position[:] = space.to_search(space.with_fixed(outcome.point[None])[0])
        run.stop = _STOPS[outcome.verdict]
        self.is_bowl |= outcome.verdict == "bowl"
        if self.kind == Kind.DESCENT:
            self.schedule.descents += len(outcomes)
            self.schedule.rough_descents += sum(each.verdict == "rough" for each in outcomes)
        elif self.kind == Kind.INTEGERS:
            self.integers = progress.best_point[space.integer_variables()]
            run.stop = self.last_stop  # the search ends, if it does, for the last run's reasons
            if space.integer.all():  # there is nothing to polish
                if outcome.value < self.earlier_best:
                    run.stop = TOL_FUN
                    run.best = outcome.value
                    run.has_varied = 1
                return
        if outcome.covariance is not None and isinstance(run, Full):
            run.sigma = math.sqrt(outcome.covariance.diagonal().max())
            run.set_shape(outcome.covariance / run.sigma**2)
            run.best = outcome.value
            run.has_varied = 1
        elif progress.best_evaluation > self.began:
            self.unpolished = progress.best_evaluation
            run.stop = STAGNATION

    # Reviews.

    def start_run(self, search: Search) -> None:
        if search.restarts.limit is not None:
            return
        if search.settings.tolerances.tolstagnation is None and not search.run.generation:
            search.run.tolstagnation *= _PATIENCE
        if not search.space.is_plain and search.space.integer.all():
            self._set_review(search)

    def _set_review(self, search: Search) -> None:
        run = search.run
        self.reviewed_best = run.best
        run.next_review = run.generation + _REVIEW_INTERVAL + run.n // _VARIABLES_PER_GENERATION

    def review(self, search: Search) -> None:
        run = search.run
        is_large = run.popsize > search.first_popsize
        if has_stalled_on_integers(run):
            run.stop = TOL_FUN
        elif self.kind not in INDEPENDENT and cannot_win(run, self.reviewed_best - run.best, is_large):
            run.stop = TOL_RIVAL
        elif is_large and not self.schedule.is_expensive and is_in_one_bowl(run):  # a surrogate saves as much
            run.stop = TOL_RIVAL
            self.is_shrinking = self.kind in INDEPENDENT or not self._is_returning(search)
        else:
            self._set_review(search)

    def _is_returning(self, search: Search) -> bool:
        """Whether the run is closing in on the minimum at which an earlier one has converged."""
        run, progress = search.run, search.progress
        if not search.restarts.is_settled(progress.best_value):
            return False
        return surrounds(run, search.space.to_search(progress.best_point, run.mean))

    def _shrink(self, search: Search, seed: int) -> None:
        """Carry the run on with a small population."""
        large, began = search.run, search.run_began
        spread = _SHRUNK_SPREAD * large.stds() / search.space.initial_stds
        search.start_run(search.mean(), search.first_popsize, spread, seed)
        search.run_began = began
        run = search.run
        if isinstance(run, Full) and isinstance(large, Full):
            run.copy_correlations(large)
        run.assign({name: getattr(large, name) for name in ("mean", "initial_stds", "earlier_best", "first_median")})
        self.is_shrinking = False
        self._set_review(search)

    # Restarts.

    def restart(self, search: Search) -> bool | None:
        progress, run = search.progress, search.run
        if search.restarts.limit == 0 and not self.schedule.is_expensive and can_descend(search):
            return False
        if run.stop & (CONVERGED | TOL_FAC_UP_X) == TOL_FAC_UP_X and search.run_holds_best():
            return False  # A run from so far out would take its rounding errors for a minimum.
        rng = np.random.default_rng([search.settings.seed, progress.evaluations, 1])
        if self.is_shrinking:
            self._shrink(search, int(rng.integers(2**63)))
            return True
        # A search that ends here may be resumed with a larger budget, so its state must stay as it is.
        kept = search.restarts, self.schedule
        search.restarts, self.schedule = copy(search.restarts), copy(self.schedule)
        self._close_run(search)
        kind = self._next_kind(search)
        if kind is None or (kind == Kind.COUNTED and not search.restart()):
            search.restarts, self.schedule = kept
            return False
        self.kind = kind.value
        self.began = progress.evaluations
        self.earlier_best = progress.best_value
        self.last_stop = run.stop
        if kind != Kind.COUNTED:
            self._start_run(search, kind, rng)
        return True

    def _close_run(self, search: Search) -> None:
        progress, restarts, kind = search.progress, search.restarts, Kind(self.kind)
        best = progress.best_value
        has_gained = best < self.earlier_best - _REAL_GAIN * abs(best)
        self.schedule.close(kind, progress.evaluations - self.began, has_gained)
        if restarts.limit is not None:
            return
        holds_best = progress.best_evaluation > self.began or kind == Kind.POLISH
        if kind == Kind.FIRST or kind in INDEPENDENT:
            restarts.close(search.run, best if holds_best else search.run.best)
        elif holds_best and not restarts.is_settled(best):
            restarts.close(search.run, best)

    def _next_kind(self, search: Search) -> Kind | None:
        progress, restarts, schedule = search.progress, search.restarts, self.schedule
        if self.kind == Kind.DESCENT and schedule.is_expensive and schedule.descents == 1:
            if self.is_bowl and restarts.limit == 0:
                return None
            if restarts.limit is not None or not search.run.stop & CONVERGED:
                return Kind.FIRST
        if self.unpolished == progress.best_evaluation > 0 and self.kind != Kind.POLISH:
            return Kind.POLISH
        if self._integers_are_due(search):
            return Kind.INTEGERS
        if restarts.limit is not None:
            return Kind.COUNTED
        if not restarts.wants_more():
            return None
        return schedule.choose(search, Kind(self.kind))

    def _integers_are_due(self, search: Search) -> bool:
        """Whether the best point has integers whose neighbours have not been searched."""
        progress = search.progress
        if can_descend(search) or not progress.best_evaluation or search.run.stop & MAX_ITERATIONS:
            return False
        if self.schedule.is_expensive and search.restarts.limit == 0:
            return False
        integers = progress.best_point[search.space.integer_variables()]
        return self.integers is None or not np.array_equal(integers, self.integers)

    def _start_run(self, search: Search, kind: Kind, rng: np.random.Generator) -> None:
        progress = search.progress
        start = plan(search, kind, self.schedule.wide_runs, rng)
        search.start_run(*start, int(rng.integers(2**63)))
        if kind in WIDE | INDEPENDENT:
            search.restarts.done += 1
        if kind in WIDE | LOCAL:
            self._set_review(search)
        if kind == Kind.POLISH:
            search.run_began = progress.best_evaluation - 1
            search.run.earlier_best = math.inf
            self.unpolished = 0
        elif kind == Kind.DESCENT:
            others = 0 if self.schedule.is_expensive else _DESCENTS_AT_ONCE - 1
            self._start_method(search, np.array([start.point, *(anywhere(search, rng) for _ in range(others))]))
        elif kind in (Kind.SCAN, Kind.INTEGERS):
            self.schedule.has_scanned |= kind == Kind.SCAN
            self._start_method(search, start.point[None])

    def confirms_convergence(self, search: Search) -> bool:
        """A later run may converge on the very value that a stalled run had found."""
        run, best = search.run, search.progress.best_value
        return bool(run.stop & CONVERGED) and run.best - best <= _SAME_VALUE * (run.first_median - best) < math.inf

    # Storage.

    def state(self) -> State:
        parts = {"schedule": Schedule.schema.dump(self.schedule), "method": self.method and self.method.state()}
        return super().state() | parts

    @classmethod
    def from_state(cls, state: State, search: Search) -> Self:
        own = dict(state)
        schedule, method = own.pop("schedule"), own.pop("method")
        part = super().from_state(own, search)
        part.schedule = Schedule(**Schedule.schema.read(schedule, cls.name))
        if method and part.origins is not None:
            part._start_method(search, part.origins)
            assert part.method is not None
            if not part.method.replay(method):  # other arithmetic has saved it: begin again, from its best point
                part.earlier_best = search.progress.best_value
                part._start_method(
                    search, search.progress.best_point[None] if search.run_holds_best() else part.origins
                )
        return part
