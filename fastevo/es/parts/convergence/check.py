"""Checks a run's convergence before it counts as a success, and goes on if that finds a descent.

CMA-ES can shrink to nothing away from any minimum: when a variable's steps are far too short for its unit, or on a
sharp ridge. A smooth minimum is confirmed by two evaluations for each variable. Any other end is followed by a second
run from the same point, with steps in the units that those evaluations have measured.
"""

import math
from typing import Self

import numpy as np

from fastevo._stored import Schema, State
from fastevo.es.core.part import Part
from fastevo.es.core.restarts import slack
from fastevo.es.core.search import Search
from fastevo.es.engine.run import Run
from fastevo.es.engine.termination import CONVERGED, TOL_X
from fastevo.es.parts.convergence.end_point import EndPoint, Finding
from fastevo.es.parts.local_search import LocalSearch
from fastevo.es.problem.constraints import ConstraintValues
from fastevo.es.stopping import Tolerances

# Tuned on convex problems with kinks, offsets and units from 1e-12 to 1e12.
_SECOND_TOLXREL = 1e-9
_MOST_SECOND_RUNS = 12  # in a row, each with a gain
_MOST_SHORTFALLS = 2
_GROWTH = 2  # of the population after each, since a larger one follows a nearly level ridge further
_SETTLED = 1e-10  # the values' spread, as a share of the best
_VANISHING = 1e-14  # or outright, and as a share of the descent since the first generation
_TIGHTENING = 1e-4  # of `tolxrel`, while the values have not settled
_MOST_IDLE_TIGHTENINGS = 4


class ConvergenceCheck(Part):
    name = "convergence check"
    follows_generations = False
    schema = Schema("""
        verified tolerance on_trial second_runs shortfalls tightened_at idle_tightenings position value steps
    """)

    def __init__(self) -> None:
        self.verified = math.inf  # the best value that has passed
        self.tolerance = 0.0
        self.on_trial = math.inf  # the value that a second run is trying to beat
        self.second_runs = 0
        self.shortfalls = 0  # second runs that ended above that value, and so showed nothing
        self.tightened_at = math.inf  # the best value then
        self.idle_tightenings = 0
        self.position: np.ndarray | None = None  # that is being probed, in search coordinates
        self.value = math.inf  # there
        self.steps: np.ndarray | None = None  # of a second run that is about to begin
        self.probing: LocalSearch[Finding] | None = None

    def _is_verified(self, search: Search) -> bool:
        return self.verified - search.progress.best_value <= self.tolerance

    def _is_due(self, search: Search) -> bool:
        run = search.run
        if self.steps is not None or not search.progress.best_evaluation or self._is_verified(search):
            return False
        if self.on_trial < math.inf:
            return self.second_runs < _MOST_SECOND_RUNS
        best = search.progress.best_value
        return bool(run.stop & CONVERGED) and (search.run_holds_best() or run.best - best <= slack(run, best))

    def probe(self, search: Search) -> np.ndarray | None:
        if not search.run.stop:
            return None
        if self.probing is None:
            has_gained = self.on_trial - search.progress.best_value > self.tolerance
            if self.on_trial < math.inf and self.steps is None and not has_gained:
                self._review_second_run(search.run)
            if not self._is_due(search) or self._needs_tightening(search):
                return None
            self.position = search.space.to_search(search.progress.best_point.copy(), search.run.mean)
            self.value = search.progress.best_value
            self.probing = LocalSearch(EndPoint(search, self.position, self.value).examine())
        return self.probing.wanted()

    def _review_second_run(self, run: Run) -> None:
        if run.best - self.on_trial > self.tolerance and self.shortfalls < _MOST_SHORTFALLS:
            self.shortfalls += 1
            self.steps = run.initial_stds.copy()
        else:
            self._pass(self.on_trial)

    def _pass(self, value: float) -> None:
        self.verified = value
        self.on_trial = math.inf
        self.second_runs = self.shortfalls = 0

    def _needs_tightening(self, search: Search) -> bool:
        """Whether the steps are small only beside a `sigma0` that was far too large."""
        run, best = search.run, search.progress.best_value
        if run.stop != TOL_X or not run.generation or run.tolx or self.on_trial < math.inf:
            return False
        if search.settings.tolerances.tolxrel != Tolerances().tolxrel:
            return False
        if best == self.tightened_at and self.idle_tightenings >= _MOST_IDLE_TIGHTENINGS:
            return False
        spread = run.keys.item(run.order.item(run.popsize // 2)) - best
        return spread > max(_SETTLED * abs(best), _VANISHING * min(1, search.progress.first_best() - best))

    def probed(self, search: Search, values: np.ndarray, constraints: ConstraintValues | None) -> None:
        assert self.probing is not None
        self.probing.answer(values.tolist())
        if finding := self.probing.outcome:
            self.probing = None
            self.tolerance, self.steps = finding
            if self.steps is None:
                self._pass(self.value)

    def restart(self, search: Search) -> bool | None:
        """Neither going on nor a second run counts as a restart."""
        run, best = search.run, search.progress.best_value
        if self._is_due(search) and self._needs_tightening(search):
            self.idle_tightenings = self.idle_tightenings + 1 if best == self.tightened_at else 0
            self.tightened_at = best
            run.tolxrel *= _TIGHTENING
            run.stop = 0
            return True
        steps, self.steps = self.steps, None
        if steps is None or run.generation >= run.maxiter:
            return None
        self.on_trial = best
        self.second_runs += 1
        seed = int(np.random.default_rng([search.settings.seed, search.progress.evaluations]).integers(2**63))
        popsize = search.first_popsize * _GROWTH**self.shortfalls
        search.start_run(search.progress.best_point, popsize, steps / search.space.initial_stds, seed)
        search.run.maxiter = run.maxiter - run.generation
        search.run.tolxrel = max(search.run.tolxrel, _SECOND_TOLXREL)
        return True

    def confirms_convergence(self, search: Search) -> bool:
        return self._is_verified(search)

    def objection(self, search: Search, run: Run) -> str | None:
        return None if self._is_verified(search) else "it ended before its convergence had been confirmed"

    def state(self) -> State:
        return super().state() | {"probing": self.probing and self.probing.state()}

    @classmethod
    def from_state(cls, state: State, search: Search) -> Self:
        own = dict(state)
        probing = own.pop("probing")
        part = super().from_state(own, search)
        part.probing = None
        if probing and part.position is not None:
            replayed = LocalSearch(EndPoint(search, part.position, part.value).examine())
            part.probing = replayed if replayed.replay(probing) else None
        return part
