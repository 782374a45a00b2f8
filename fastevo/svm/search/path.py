"""One task of a search: a fold's fits for rising values of C, each starting from the one before."""

import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from fastevo.svm import programs
from fastevo.svm.driver import Solver
from fastevo.svm.formulations import Solution, classify, regress
from fastevo.svm.matrix import KernelSpec
from fastevo.svm.search.held_out import HeldOut
from fastevo.svm.search.study import Fold, Layout, Study

# A row of what a path returns. A score for each metric follows.
STATUS, FIT_TIME, SCORE_TIME, SCORES = range(4)


class Path(NamedTuple):
    fold: Fold
    spec: KernelSpec
    epsilon: float
    Cs: list[float]  # rising
    uses: float  # of the kernel by all paths, in fits of all the rows


class Limit:
    """When fits must end, by the wall clock. `cancel` reaches the solvers that run in this process."""

    def __init__(self, deadline: float = math.inf) -> None:
        self.deadline = deadline
        self._running: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.time()

    def watch(self, ledgers: np.ndarray) -> np.ndarray:
        self._running[id(ledgers)] = ledgers
        ledgers["deadline"] = time.perf_counter() + self.seconds_left
        return ledgers

    def cancel(self) -> None:
        self.deadline = -math.inf
        for reference in self._running.valuerefs():
            if (ledgers := reference()) is not None:
                ledgers["deadline"] = -math.inf

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return Limit, (self.deadline,)


class _LimitedSolver(Solver):
    """Ctrl-C reaches only the main thread, which then ends the others' fits by their deadline."""

    limit: Limit

    def _new_ledgers(self, plan: Any) -> np.ndarray:
        return self.limit.watch(super()._new_ledgers(plan))


def _guess(solution: Solution, bounds: np.ndarray, growth: float) -> Solution:
    """A start for `growth` times the bounds. Where bounded multipliers carry the model, all grow with them."""
    sizes = np.abs(solution.coefficients)
    if not math.isfinite(growth) or 2 * sizes[sizes == bounds[solution.support]].sum() < sizes.sum():
        return solution
    # The solver clips a guess, so a little extra leaves none a rounding error short of its bound.
    return solution._replace(coefficients=solution.coefficients * growth * (1 + 1e-12))


def _solutions(study: Study, path: Path, solver: Solver, layout: Layout) -> Iterator[Solution]:
    """A solution for each C. One that no bound holds back is also the next, and is given again."""
    unit = np.bincount(layout.places[path.fold.train], path.fold.bounds, len(study.y))
    targets, tol = study.targets[layout.order], study.model.tol
    solution, bounds, last_C = None, unit, 1.0
    for C in path.Cs:
        if solution is None or solution.bounded or solution.outcomes["status"].any():
            # `max_iter` counts steps from a cold start.
            warm = solution is not None and study.model.max_iter < 0 and not solution.outcomes["status"].any()
            start = _guess(solution, bounds, C / last_C) if solution and warm else None
            bounds, last_C = np.where(unit > 0, C, 0.0) * unit, C
            if study.classes is None:
                solution = regress(solver, targets, bounds, tol, epsilon=path.epsilon, start=start)
            else:
                solution = classify(solver, targets, bounds, tol, start=start)
        yield solution


def _status(solution: Solution) -> int:
    statuses = solution.outcomes["status"]
    if (statuses == programs.TIME_LIMIT).any():
        return programs.TIME_LIMIT
    finite = np.isfinite(solution.coefficients).all() and np.isfinite(solution.intercepts).all()
    return int(statuses.max()) if finite else programs.OVERFLOW


def _score(held_out: HeldOut, path: Path, batch: dict[int, Solution], results: np.ndarray) -> None:
    started, fixed = time.perf_counter(), {"gamma": path.spec.gamma}
    if held_out.study.classes is None:
        fixed["epsilon"] = path.epsilon
    places, parameters = list(batch), [{"C": path.Cs[k], **fixed} for k in batch]
    results[places, SCORES:] = held_out.scores(list(batch.values()), parameters)
    results[places, SCORE_TIME] = (time.perf_counter() - started) / len(batch)
    batch.clear()


def run_path(study: Study, path: Path, limit: Limit, threads: tuple[int, int]) -> np.ndarray:
    """A row for each C. `threads` are those for a fit, and for a stored kernel, which other fits wait for."""
    results = np.full((len(path.Cs), SCORES + len(study.metrics)), np.nan)
    results[:, :SCORES], started = (programs.TIME_LIMIT, 0.0, 0.0), time.perf_counter()
    if limit.seconds_left <= 0:
        return results
    try:
        layout = study.layout(path.spec, path.uses, threads[1])
    except ValueError:  # The rows' norms overflow under this gamma.
        results[:, STATUS] = programs.OVERFLOW
        return results
    settings = study.model._settings(started)
    solver = _LimitedSolver(
        layout.matrix, settings._replace(threads=threads[0], cache_bytes=settings.cache_bytes - layout.stored_bytes)
    )
    solver.limit, held_out, batch = limit, HeldOut(study, path.fold, path.spec, layout), {}
    for k, solution in enumerate(_solutions(study, path, solver, layout)):
        results[k, [STATUS, FIT_TIME]] = _status(solution), time.perf_counter() - started
        if results[k, STATUS] not in (programs.TIME_LIMIT, programs.OVERFLOW):
            batch[k] = solution
        if len(batch) == held_out.batch_size():
            _score(held_out, path, batch, results)
        if limit.seconds_left <= 0:
            break
        started = time.perf_counter()
    if batch:
        _score(held_out, path, batch, results)
    return results
