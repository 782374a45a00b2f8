"""`Control`: when a fit's solves must end, and the record of how they went."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from fastevo.svm.linear.problem import Solution

COORDINATE_DESCENT, NEWTON_STEPS = METHODS = ("coordinate descent", "Newton steps")

# `tol` bounds the gap, but a solve aims lower, so that its weights are as accurate as scikit-learn's at the same `tol`.
# A smooth objective's gap is the square of the error in the weights, so it aims lowest.
_SMOOTH_AIM = 1e-4
_NONSMOOTH_AIM = 1e-2
_ROUNDING_GAP = 1e-15  # a few units in the last place of float64

# Rounding has stopped a solve when, for this many steps, neither its gap nor its objective has fallen by these shares.
_PATIENCE = 50
_PATIENCE_WHEN_CERTIFIED = 10
_GAP_PROGRESS = 0.1
_PRIMAL_PROGRESS = 1e-13


@dataclass
class Control:
    tol: float
    max_iter: int
    deadline: float = math.inf  # by `time.perf_counter`
    is_abandoned: Callable[[], bool] = lambda: False  # by whoever asked for the fit
    is_cancelled: bool = False  # by one of its threads
    solved: list[Solution] = field(default_factory=list)
    trace: list[tuple[float, float, int]] = field(default_factory=list)  # clock, gap and rows in play
    times: list[tuple[str, float]] = field(default_factory=list)  # a method, and seconds that one thread spent on it

    def aim(self, is_smooth: bool) -> float:
        """The relative gap at which a solve stops."""
        return max(self.tol * (_SMOOTH_AIM if is_smooth else _NONSMOOTH_AIM), min(self.tol, _ROUNDING_GAP))

    @property
    def is_out_of_time(self) -> bool:
        return self.is_cancelled or time.perf_counter() > self.deadline or self.is_abandoned()

    def must_stop(self, iterations: float) -> bool:
        return iterations >= self.max_iter or self.is_out_of_time

    def record(self, gap: float, rows: int) -> None:
        self.trace.append((time.perf_counter(), gap, rows))

    @contextmanager
    def timing(self, method: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.times.append((method, time.perf_counter() - started))

    def converge(self, steps: Iterator[tuple[float, Solution]], aim: float, iterations: int) -> Solution:
        """Follow a method's `steps`, each a primal objective and its solution, and return the best when it must end."""
        best, least_primal, least_gap, idle = None, math.inf, math.inf, 0
        while True:
            primal, solution = next(steps)
            iterations += 1
            self.record(solution.gap, len(solution.multipliers))
            has_progress = solution.gap < (1 - _GAP_PROGRESS) * least_gap
            has_progress |= primal < (1 - _PRIMAL_PROGRESS) * least_primal
            idle = 0 if has_progress else idle + 1
            # Until one is certified, the lowest objective is the best guide.
            is_certified = min(solution.gap, least_gap) <= self.tol
            if best is None or (solution.gap < least_gap if is_certified else primal < least_primal):
                best = solution
            least_primal = min(least_primal, primal)
            least_gap = min(least_gap, solution.gap)
            patience = _PATIENCE_WHEN_CERTIFIED if is_certified else _PATIENCE
            if solution.gap <= aim or idle >= patience or self.must_stop(iterations):
                return best._replace(iterations=min(iterations, self.max_iter))
