"""One task of a search: a fold's fits along C, with their scores and times."""

import itertools
import time
from typing import NamedTuple

import numpy as np

from fastevo.svm.dual import programs
from fastevo.svm.dual.formulations import Solution
from fastevo.svm.kernel.functions import KernelSpec
from fastevo.svm.kernel.matrix import OVERFLOW_MESSAGE
from fastevo.svm.tuning.continuation import Continuation, Limit
from fastevo.svm.tuning.held_out import HeldOut
from fastevo.svm.tuning.study import Fold, Study

# A row of what a path returns. A score for each metric follows.
STATUS, FIT_TIME, SCORE_TIME, SCORES = range(4)


class Path(NamedTuple):
    fold: Fold
    spec: KernelSpec
    epsilon: float
    Cs: list[float]  # rising
    uses: float  # of the kernel by all paths, in fits of all the rows


class Threads(NamedTuple):
    fit: int
    kernel: int  # to store one, which the other fits wait for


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


def _walk(study: Study, path: Path, limit: Limit, threads: Threads, results: np.ndarray) -> None:
    started = time.perf_counter()
    layout = study.layout(path.spec, path.uses, threads.kernel)
    solver = Continuation(study, layout, study.model._limits()._replace(threads=threads.fit, solves=1), limit)
    held_out, batch, places = HeldOut(study, path.fold, path.spec, layout), {}, itertools.count()
    for solutions in solver.follow(path.fold, path.epsilon, path.Cs):
        shares = np.array([solution.outcomes["seconds"].sum() for solution in solutions]) + 1e-9
        for solution, seconds in zip(solutions, shares / shares.sum() * (time.perf_counter() - started), strict=True):
            k = next(places)
            results[k, [STATUS, FIT_TIME]] = _status(solution), seconds
            if results[k, STATUS] not in (programs.TIME_LIMIT, programs.OVERFLOW):
                batch[k] = solution
            if len(batch) == held_out.batch_size():
                _score(held_out, path, batch, results)
        if limit.seconds_left <= 0:
            break
        started = time.perf_counter()
    if batch:
        _score(held_out, path, batch, results)


def run_path(study: Study, path: Path, limit: Limit, threads: Threads) -> np.ndarray:
    """A row of results for each C."""
    results = np.full((len(path.Cs), SCORES + len(study.metrics)), np.nan)
    results[:, :SCORES] = programs.TIME_LIMIT, 0.0, 0.0
    try:
        if limit.seconds_left > 0:
            _walk(study, path, limit, threads, results)
    except ValueError as error:
        if error.args != (OVERFLOW_MESSAGE,):
            raise
        results[:, STATUS], results[:, SCORES:] = programs.OVERFLOW, np.nan
    return results
