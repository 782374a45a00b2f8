"""Constrained descents beside runs of CMA-ES.

A local run is a descent, and goes on as CMA-ES in a small region if that stalls at the best point so far. A wide run is
CMA-ES at the initial spread. Once it has found a basin, a descent finishes it. Where there are many optima, the next
local run first descends on the trend of the wide runs' samples.
"""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from fastevo._stored import Schema, State
from fastevo.es.core.part import Part
from fastevo.es.core.search import Search
from fastevo.es.engine.termination import CONVERGED, STAGNATION, TOL_FAC_UP_X, TOL_RIVAL, TOL_X
from fastevo.es.parts.constrained.feasibility import BestFeasiblePoint, columns_or_none
from fastevo.es.parts.constrained.lagrangian import Lagrangian
from fastevo.es.parts.constrained.sqp.descent import FIRST_RADIUS, Outcome, Verdict
from fastevo.es.parts.constrained.sqp.neighbours import NeighbourSearch
from fastevo.es.parts.constrained.sqp.trend import Trend, moments_of
from fastevo.es.parts.local_search import Asking, LocalSearch
from fastevo.es.problem.constraints import ConstraintValues
from fastevo.es.problem.polytope import Box

_LOCAL, _POLISH, _WIDE = "local", "polish", "wide"  # a polish is a local run from the best point
# All tuned on CEC 2006, enoppy's designs and bbob-constrained together. Spreads are shares of the initial one.
_BASIN_SPREAD = 0.03
_NEXT_BASIN = 1e-2  # of the spread, after a descent that did not finish the run
_BASIN_GENERATIONS = 40  # and as many again for every five variables, whatever the spread; doubled after each descent
_POLISH_SPREADS = 1e-6, 0.03
_OPENING = 60  # evaluations for each variable and two more, that go to descents before the first wide run
_LEADING_SHARE = 0.5  # of the evaluations, for local runs while they lead
_TRAILING_SHARE = 0.1
_HOP_SPREADS = 0.1, 1.0  # of the starts that are drawn around the best point
_TREND_SPREADS = 0.25, 10.0  # between which samples show the objective's trend
_LARGEST_TREND = 100  # variables
_GROWTH = 3.0  # of the population at a restart
# The constraints count as contradictory when so many wide runs and descents in a row have not lessened the violation.
_FUTILE_RUNS, _FUTILE_DESCENTS = 2, 8
_REAL_GAIN = 1e-6  # of the best value
_LESSENING = 0.99
_WIDEST_SHAPE = 1e6  # the most that a run's spread may stretch a descent's units


class ConstrainedPortfolio(Part):
    """Decides the kind of each run, and makes the descents."""

    name = "constrained portfolio"
    schema = Schema("""
        descents rough_descents local_evaluations wide_runs began best_before kind best_is_local
        polished basin_spread basin_generation least_violation futile_runs futile_descents samples
        moments is_trend_due plan
    """)

    def __init__(self, search: Search) -> None:
        search.restarts.growth = _GROWTH
        self.descents = 1  # that began a local run
        self.rough_descents = 0
        self.local_evaluations = 0
        self.wide_runs = 0
        self.began = 0  # evaluations before the current run
        self.best_before = math.inf  # the best value then
        self.kind = _LOCAL  # of the current run
        self.best_is_local = True  # whether a local run was the first to reach the best value
        self.polished = 0  # the number of the best evaluation when a run last tried to converge there
        self.basin_spread = _BASIN_SPREAD  # at which, or at this generation, the run gets its next descent
        self.basin_generation = 0
        self.least_violation = math.inf
        self.futile_runs = 0
        self.futile_descents = 0
        self.samples: list[list[float]] = []  # this generation's points, each with its value
        self.moments: np.ndarray | None = None  # of the wide samples so far
        self.is_trend_due = False
        self.plan: State | None = None  # what the descent under way began with
        self.descent: LocalSearch[Outcome] | None = None
        self._start_descent(search, search.first_point())

    def link(self, parts: Sequence[Part]) -> None:
        self.incumbent = next(part for part in parts if isinstance(part, BestFeasiblePoint))
        self.lagrangian = next(part for part in parts if isinstance(part, Lagrangian))

    def start_run(self, search: Search) -> None:
        self.basin_spread = _BASIN_SPREAD
        self.basin_generation = _BASIN_GENERATIONS * (1 + search.space.n // 5)

    # Descents.

    def _start_descent(
        self, search: Search, start: np.ndarray, radius: float = FIRST_RADIUS, on_trend: bool = False
    ) -> None:
        """Its units have the shape of the run's spread, and the size of the initial one."""
        ratios = search.run.stds() / search.space.initial_stds
        units = _box(search).units.copy()
        units[search.space.coordinates()] *= (ratios / _spread(search)).clip(1 / _WIDEST_SHAPE, _WIDEST_SHAPE)
        to_beat = math.inf if self.kind == _POLISH else search.progress.best_value
        self.plan = {"start": start.copy(), "radius": radius, "units": units, "to_beat": to_beat, "on_trend": on_trend}
        self._follow_plan(search)

    def _descend(self, search: Search, plan: State) -> Asking[Outcome]:
        box, start, radius = _box(search)._replace(units=plan["units"]), plan["start"], plan["radius"]
        if plan["on_trend"]:
            assert self.moments is not None
            smoothed = NeighbourSearch(search, box, math.inf).run(start, radius)
            start = (yield from Trend(search.space, self.moments).in_place_of_values(smoothed)).point
            radius = _POLISH_SPREADS[1]
        return (yield from NeighbourSearch(search, box, plan["to_beat"]).run(start, radius))

    def _follow_plan(self, search: Search) -> None:
        assert self.plan is not None
        with np.errstate(all="ignore"):
            self.descent = LocalSearch(self._descend(search, self.plan))

    def probe(self, search: Search) -> np.ndarray | None:
        return self.descent.wanted() if self.descent else None

    def probed(self, search: Search, values: np.ndarray, constraints: ConstraintValues | None) -> None:
        descent, run = self.descent, search.run
        assert descent is not None
        rows = np.column_stack([values, columns_or_none(constraints, len(values)).g])
        is_gradient = len(descent.asked) >= (np.count_nonzero(run.min_stds == 0) or 2)
        if is_gradient and not run.generation:  # it counts as a generation
            run.mean[:] = search.space.to_search(descent.asked[0])
            run.keys[:] = search.progress.best_value
            search.count_generation()
        descent.answer(rows.tolist())
        if descent.outcome:
            self.descent = self.plan = None
            self._take_outcome(search, descent.outcome)

    def _take_outcome(self, search: Search, outcome: Outcome) -> None:
        run, verdict = search.run, outcome.verdict
        if outcome.is_feasible and math.isfinite(outcome.value):
            self.incumbent.accept(search, outcome.point, outcome.value, outcome.g)
        if verdict == Verdict.CONVERGED:
            self.incumbent.note_convergence(outcome.value, outcome.precision)
        if verdict == Verdict.INFEASIBLE:
            self.futile_descents += 1
        # A run that is still wide may yet find a better basin than the one that its mean happens to be in.
        is_settled = not run.generation or _spread(search) <= _BASIN_SPREAD
        is_best = verdict == Verdict.CONVERGED and outcome.value <= search.progress.best_value + outcome.precision
        if is_best or verdict == Verdict.INFEASIBLE or (is_settled and verdict in (Verdict.CONVERGED, Verdict.BEATEN)):
            self._end_run_at(search, outcome)
        elif not run.generation:
            self._hand_over(search, outcome)

    def _end_run_at(self, search: Search, outcome: Outcome) -> None:
        run = search.run
        run.mean[:] = search.space.to_search(outcome.point)
        run.keys[:] = outcome.value if outcome.is_feasible else math.inf
        run.recent_range = outcome.precision
        run.has_varied = 1
        run.stop = {Verdict.CONVERGED: TOL_X, Verdict.BEATEN: TOL_RIVAL}.get(outcome.verdict, STAGNATION)

    def _hand_over(self, search: Search, outcome: Outcome) -> None:
        """After a local run's descent has stalled. CMA-ES goes on from there only if that is worth converging on."""
        run, progress = search.run, search.progress
        leads = progress.best_value < self.best_before - outcome.precision
        if outcome.verdict == Verdict.ROUGH:
            self.rough_descents += 1
        if not (self.kind == _POLISH or (leads and outcome.verdict == Verdict.STALLED)):
            self._end_run_at(search, outcome)
            return
        run.mean[:] = search.space.to_search(outcome.point)
        # Far from the start, a small spread would be lost in rounding.
        least = _POLISH_SPREADS[0] * abs(run.mean / search.space.initial_stds).max()
        spread = max(np.clip(outcome.last_length, *_POLISH_SPREADS), least)
        run.sigma = run.initial_sigma * spread
        np.maximum(run.scales, run.min_stds / run.sigma, out=run.scales)
        self.basin_spread = _NEXT_BASIN * spread
        self.lagrangian.start_from(outcome.multipliers)

    def observe(
        self, search: Search, points: np.ndarray, values: np.ndarray, constraints: ConstraintValues | None
    ) -> None:
        if (
            self.kind == _WIDE
            and not self.descent
            and search.restarts.limit is None
            and search.space.n <= _LARGEST_TREND
        ):
            self.samples += np.column_stack([points, values])[np.isfinite(values)].tolist()

    def _add_to_trend(self, search: Search) -> None:
        samples = np.array(sorted(self.samples))  # so that the sums do not depend on the order of the results
        with np.errstate(all="ignore"):
            moments = moments_of(search.space, samples[:, :-1], samples[:, -1])
        if np.isfinite(moments).all():
            self.moments = moments if self.moments is None else self.moments + moments

    def after_update(self, search: Search) -> None:
        run, spread = search.run, _spread(search)
        if self.samples and _TREND_SPREADS[0] < spread < _TREND_SPREADS[1]:
            self._add_to_trend(search)
        self.samples = []
        if run.stop and run.min_stds.any() and search.run_holds_best():
            self._start_descent(search, search.progress.best_point, _POLISH_SPREADS[1])  # for its neighbours
        if run.stop or (spread > self.basin_spread and run.generation < self.basin_generation):
            return
        self.basin_spread = _NEXT_BASIN * spread if spread <= self.basin_spread else self.basin_spread
        self.basin_generation = max(2 * run.generation, self.basin_generation)
        is_discrete = run.min_stds.all() and search.run_holds_best()
        self._start_descent(search, search.progress.best_point if is_discrete else search.mean(), FIRST_RADIUS * spread)

    # Runs.

    def _is_futile(self, search: Search) -> bool:
        runs = _FUTILE_RUNS if search.restarts.limit is None else search.restarts.limit + 1
        is_enough = self.futile_runs >= runs and self.futile_descents >= _FUTILE_DESCENTS
        return is_enough and not search.progress.best_evaluation

    def stop_reasons(self, search: Search) -> list[str]:
        return ["infeasible"] if self._is_futile(search) else []

    def restart(self, search: Search) -> bool:
        progress = search.progress
        has_diverged = search.run.stop & (CONVERGED | TOL_FAC_UP_X) == TOL_FAC_UP_X
        if has_diverged and search.run_holds_best():
            return False  # A run from so far out would take its rounding errors for a minimum.
        if self.began < progress.evaluations:
            self._review_run(search)
        return not self._is_futile(search) and self._start_next_run(search)

    def _review_run(self, search: Search) -> None:
        progress = search.progress
        if self.kind == _WIDE:
            self.futile_runs += 1
            # A run that ends at the value already known suggests that there is no other optimum.
            is_new = abs(search.run.keys.min().item() - self.best_before) > _REAL_GAIN * abs(self.best_before)
            self.is_trend_due = bool(is_new and self.moments is not None and progress.best_evaluation)
        else:
            self.local_evaluations += progress.evaluations - self.began
        if progress.violation < _LESSENING * self.least_violation and search.restarts.limit is None:
            self.futile_runs = self.futile_descents = 0
        if progress.best_value < self.best_before - _REAL_GAIN * abs(progress.best_value) and self.kind != _POLISH:
            self.best_is_local = self.kind == _LOCAL
        if self.kind != _WIDE and search.run.generation and search.run_holds_best():
            self.polished = progress.best_evaluation
        self.began, self.best_before, self.least_violation = (
            progress.evaluations,
            progress.best_value,
            progress.violation,
        )

    def _start_next_run(self, search: Search) -> bool:
        progress = search.progress
        rng = np.random.default_rng([search.settings.seed, progress.evaluations, 1])
        is_unconverged = not self.incumbent.confirms_convergence(search) and self.polished != progress.best_evaluation
        if self.is_trend_due:
            _follow(search, progress.best_point, rng)
            self.kind = _LOCAL
            self.is_trend_due = False
            self._start_descent(search, progress.best_point, on_trend=True)
        elif self.wide_runs and is_unconverged:
            self._start_polish(search, rng)
        elif self._wants_descent(search):
            start = self._scattered(search, rng)
            _follow(search, start, rng)
            self.kind = _LOCAL
            self.descents += 1
            self._start_descent(search, start)
        elif not self.wide_runs:
            _follow(search, progress.best_point if progress.violation < math.inf else search.first_point(), rng)
            self.kind = _WIDE
            self.wide_runs = 1
        elif search.restart():
            self.kind = _WIDE
            self.wide_runs += 1
        else:
            return False
        return True

    def _start_polish(self, search: Search, rng: np.random.Generator) -> None:
        progress = search.progress
        _follow(search, progress.best_point, rng)
        search.run_began = progress.best_evaluation - 1
        self.kind = _POLISH
        self.polished = progress.best_evaluation
        self._start_descent(search, progress.best_point, _POLISH_SPREADS[1])

    def _wants_descent(self, search: Search) -> bool:
        progress = search.progress
        are_smooth = self.rough_descents <= self.descents / 2
        if (
            are_smooth
            and not progress.best_evaluation
            and self.futile_descents < min(self.descents + 1, _FUTILE_DESCENTS)
        ):
            return self.descents < 4 * _FUTILE_DESCENTS * (self.wide_runs + 1)
        if search.restarts.limit is not None:
            return False
        if not self.wide_runs:
            return are_smooth and progress.evaluations < _OPENING * (search.space.n + 2)
        share = _LEADING_SHARE if are_smooth and self.best_is_local else _TRAILING_SHARE
        return self.local_evaluations < share * progress.evaluations

    def _scattered(self, search: Search, rng: np.random.Generator) -> np.ndarray:
        """A start anywhere within finite bounds or, every other time after the opening, near the best point."""
        space, progress = search.space, search.progress
        is_hop = self.wide_runs and self.descents % 2 and progress.best_evaluation
        centre = progress.best_point if is_hop else space.start
        spread = math.exp(rng.uniform(*np.log(_HOP_SPREADS))) if is_hop else 1.0
        position = space.to_search(centre) + spread * space.initial_stds * rng.standard_normal(space.n)
        if not is_hop:
            position = space.to_search(space.scattered(search.to_user(position[None])[0], rng))
        return search.to_user(position[None])[0]

    # Storage.

    def state(self) -> State:
        return super().state() | {"descent": self.descent and self.descent.state()}

    @classmethod
    def from_state(cls, state: State, search: Search) -> Self:
        own = dict(state)
        descent = own.pop("descent")
        part = super().from_state(own, search)
        part.descent = None
        if descent:
            part._follow_plan(search)
            assert part.descent is not None
            assert part.plan is not None
            if not part.descent.replay(descent):
                part._start_descent(
                    search, search.progress.best_point if search.run_holds_best() else part.plan["start"]
                )
        return part


def _box(search: Search) -> Box:
    return search.polytope.box if search.polytope else Box.of(search.space)


def _spread(search: Search) -> float:
    """The geometric mean, over the continuous variables, of the run's standard deviation over the initial one."""
    run = search.run
    ratios = (run.stds() / search.space.initial_stds)[run.min_stds == 0]
    return math.exp(np.log(ratios).mean()) if ratios.size else 1.0


def _follow(search: Search, point: np.ndarray, rng: np.random.Generator) -> None:
    """Start a run that the restart policy does not count."""
    search.start_run(point, search.first_popsize, 1.0, int(rng.integers(2**63)))
