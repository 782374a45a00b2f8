"""A fold's solutions for rising values of C, each found from the one before."""

import math
import time
from collections.abc import Iterator, Sequence
from weakref import WeakValueDictionary

import numpy as np

from fastevo.svm.driver import Solver
from fastevo.svm.formulations import Solution, classify, pair_of_coefficient, regress
from fastevo.svm.jobs import CANCELLED
from fastevo.svm.plans import Settings
from fastevo.svm.programs import CONVERGED, COUNT, OUTCOME, Programs
from fastevo.svm.search.study import Fold, Layout, Study


class Limit:
    """When fits must end, by the wall clock. Only the main thread sees Ctrl-C: `cancel` tells the others' solvers."""

    def __init__(self, deadline: float = math.inf) -> None:
        self.deadline = deadline
        self._running: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.time()

    def watch(self, signals: np.ndarray) -> None:
        self._running[id(signals)] = signals

    def cancel(self) -> None:
        self.deadline = -math.inf
        for reference in self._running.valuerefs():
            if (signals := reference()) is not None:
                signals[CANCELLED] = 1

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return Limit, (self.deadline,)


def pairs_by_class(n_classes: int) -> np.ndarray:
    """The program that each row of a class's coefficients belongs to. Regression counts as one class."""
    return pair_of_coefficient(n_classes) if n_classes > 1 else np.zeros((1, 1), np.int64)


class Continuation(Solver):
    """A solver that leaves a class pair alone once no bound holds it back, since no larger C can then change it."""

    def __init__(self, study: Study, layout: Layout, settings: Settings, limit: Limit) -> None:
        super().__init__(layout.matrix, settings._replace(cache_bytes=settings.cache_bytes - layout.stored_bytes))
        self._study, self._layout, self._limit = study, layout, limit
        self._settled, self._outcomes = np.zeros(0, np.intp), np.zeros(0, OUTCOME)

    def _starting(self, signals: np.ndarray) -> None:
        self._limit.watch(signals)

    def solve(self, programs: Programs, max_steps: int | None = None) -> None:
        self.settings = self.settings._replace(deadline=time.perf_counter() + self._limit.seconds_left)
        programs.sides[self._settled, :, COUNT] = 0
        super().solve(programs, max_steps)
        programs.outcomes[self._settled] = self._outcomes

    def _guess(self, solution: Solution, bounds: np.ndarray, growth: float) -> Solution:
        """A start for `growth` times the bounds. Where bounded multipliers carry a program, all grow with them."""
        sizes, n_pairs = np.abs(solution.coefficients).T, len(solution.intercepts)
        pairs = np.repeat(pairs_by_class(len(solution.counts)), solution.counts, axis=0)
        bounded, converged = sizes == bounds[solution.support, None], solution.outcomes["status"] == CONVERGED
        held = np.bincount(pairs[bounded], sizes[bounded], n_pairs)
        self._settled = np.flatnonzero(converged & (held == 0))
        self._outcomes = solution.outcomes[self._settled]
        grows = (2.2 * held > np.bincount(pairs.ravel(), sizes.ravel(), n_pairs)) & math.isfinite(growth)
        # The solver clips a guess, so a little extra leaves none a rounding error short of its bound.
        factors = np.where(grows, growth * (1 + 1e-12), 1.0)
        # `max_iter` counts steps from a cold start.
        factors[~converged | ((held > 0) & (self._study.model.max_iter >= 0))] = 0
        return solution._replace(coefficients=np.nan_to_num(solution.coefficients) * factors[pairs].T)

    def follow(self, fold: Fold, epsilon: float, Cs: Sequence[float]) -> Iterator[Solution]:
        """A solution for each of the rising `Cs`. One that still holds is given again."""
        study, layout, tol = self._study, self._layout, self._study.model.tol
        unit, targets = np.bincount(layout.places[fold.train], fold.bounds, len(study.y)), study.targets[layout.order]
        solution, bounds, last_C = None, unit, 1.0
        for C in Cs:
            if solution is None or solution.bounded or solution.outcomes["status"].any():
                start = None if solution is None else self._guess(solution, bounds, C / last_C)
                bounds, last_C = np.where(unit > 0, C, 0.0) * unit, C
                if study.classes is None:
                    solution = regress(self, targets, bounds, tol, epsilon=epsilon, start=start)
                else:
                    solution = classify(self, targets, bounds, tol, start=start)
            yield solution
