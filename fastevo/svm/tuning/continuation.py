"""A fold's solutions for rising values of C, each found from the one before."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from weakref import WeakValueDictionary

import numpy as np

from fastevo.svm.dual.formulations import Solution, classification_programs, regression_program
from fastevo.svm.dual.job_queue import CANCELLED
from fastevo.svm.dual.plans import SolverLimits
from fastevo.svm.dual.programs import OUTCOME, Programs
from fastevo.svm.dual.solver import Solver
from fastevo.svm.tuning.study import Fold, KernelStudy, OrderedKernel

_SOLUTIONS_SHARE = 0.125  # of `cache_size`, for the multipliers of all stages


class Deadline:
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
        return Deadline, (self.deadline,)


class Continuation(Solver):
    """A solver that takes each of a fold's programs through several values of C, as its stages."""

    def __init__(self, study: KernelStudy, layout: OrderedKernel, limits: SolverLimits, limit: Deadline) -> None:
        room = limits.cache_bytes - layout.stored_bytes
        super().__init__(layout.matrix, limits._replace(cache_bytes=(1 - _SOLUTIONS_SHARE) * room))
        self._study, self._layout, self._limit = study, layout, limit
        slots = 2 if study.classes is None else len(study.classes) - 1
        self._most_stages = int(min(_SOLUTIONS_SHARE * room / (8 * slots * len(study.y)), 2**20))

    def _starting(self, signals: np.ndarray) -> None:
        self._limit.watch(signals)

    def _solve_stages(self, programs: Programs, Cs: Sequence[float]) -> Iterator[Programs]:
        alphas = np.zeros((len(Cs), *programs.alphas.shape))
        alphas[0] = programs.alphas
        outcomes = np.zeros((len(Cs), len(programs.sides)), OUTCOME)
        self.limits = self.limits._replace(deadline=time.perf_counter() + self._limit.seconds_left)
        stacked = alphas.reshape(-1, len(programs.rows))
        self.solve(programs._replace(alphas=stacked, outcomes=outcomes.ravel(), scales=np.array(Cs)))
        for C, own_alphas, own_outcomes in zip(Cs, alphas, outcomes, strict=True):
            yield programs._replace(bounds=C * programs.bounds, alphas=own_alphas, outcomes=own_outcomes)

    def follow(self, fold: Fold, epsilon: float, Cs: Sequence[float]) -> Iterator[list[Solution]]:
        """A solution for each of the rising `Cs`, in batches that were solved together."""
        study, layout, tol = self._study, self._layout, self._study.model.tol
        unit = np.bincount(layout.places[fold.train], fold.bounds, len(study.y))
        targets = study.targets[layout.order]
        # `max_iter` counts steps from a cold start, and `max_time` should cost only the candidate that it ends.
        cold = study.model.max_iter >= 0
        start = None
        size = 1 if cold or self._limit.deadline < math.inf else max(self._most_stages - 1, 1)
        for first in range(0, len(Cs), size):
            if study.classes is None:
                programs, read = regression_program(targets, unit, tol, epsilon, 0.0, start)
            else:
                programs, read = classification_programs(targets, unit, tol, 0.0, start)
            repeated = 0 if start is None else 1  # The last C again, for the solver to carry on from.
            stages = self._solve_stages(programs, Cs[first - repeated : first + size])
            solutions = list(map(read, itertools.islice(stages, repeated, None)))
            start = None if cold or solutions[-1].outcomes["status"].any() else solutions[-1]
            yield solutions
