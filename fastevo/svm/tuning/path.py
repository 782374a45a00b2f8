"""One task of a search: a fold's fits along C, with their scores and times."""

import copy
import itertools
import time
from typing import NamedTuple

import numpy as np
from sklearn.base import clone

from fastevo.svm.dual import programs
from fastevo.svm.dual.formulations import Solution
from fastevo.svm.kernel.functions import KernelSpec
from fastevo.svm.kernel.matrix import OVERFLOW_MESSAGE
from fastevo.svm.linear.control import Control
from fastevo.svm.linear.formulations import OVERFLOW_MESSAGE as LINEAR_OVERFLOW_MESSAGE
from fastevo.svm.linear.problem import Solution as LinearSolution
from fastevo.svm.report import FitReport
from fastevo.svm.tuning.continuation import Continuation, Deadline
from fastevo.svm.tuning.held_out import HeldOut
from fastevo.svm.tuning.study import Fold, KernelStudy, LinearStudy, Study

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


def _solve_kernel_path(study: KernelStudy, path: Path, limit: Deadline, threads: Threads, results: np.ndarray) -> None:
    started = time.perf_counter()
    layout = study.layout(path.spec, path.uses, threads.kernel)
    solver = Continuation(study, layout, study.model._limits()._replace(threads=threads.fit, solves=1), limit)
    held_out = HeldOut(study, path.fold, path.spec, layout)
    batch: dict[int, Solution] = {}
    places = itertools.count()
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


def _solve_linear_path(study: LinearStudy, path: Path, limit: Deadline, threads: Threads, results: np.ndarray) -> None:
    started = time.perf_counter()
    fold, template = path.fold, clone(study.model)
    training = template._training(study.design().take(fold.train), study.y[fold.train], fold.bounds)
    held_out = study.X[fold.test], study.y[fold.test], study.weights[fold.test]
    solutions: list[LinearSolution] = []
    for C, result in zip(path.Cs, results, strict=True):
        control = Control(template.tol, template.max_iter, is_abandoned=lambda: limit.seconds_left <= 0)
        solutions = training.solve(C, path.epsilon, solutions, control, threads.fit)
        if control.is_out_of_time:
            return
        model = copy.copy(template)
        model._adopt(solutions)
        vars(model).update(C=C, n_features_in_=study.X.shape[1], fit_report_=FitReport())
        if study.classes is None:
            model.epsilon = path.epsilon
        result[STATUS] = programs.CONVERGED if model.duality_gap_ <= model.tol else programs.STEP_LIMIT
        solved = time.perf_counter()
        result[FIT_TIME] = solved - started
        result[SCORES:] = [metric.score(model, *held_out) for metric in study.metrics.values()]
        started = time.perf_counter()
        result[SCORE_TIME] = started - solved


def run_path(study: Study, path: Path, limit: Deadline, threads: Threads) -> np.ndarray:
    """A row of results for each C."""
    results = np.full((len(path.Cs), SCORES + len(study.metrics)), np.nan)
    results[:, :SCORES] = programs.TIME_LIMIT, 0.0, 0.0
    try:
        if limit.seconds_left <= 0:
            return results
        if isinstance(study, LinearStudy):
            _solve_linear_path(study, path, limit, threads, results)
        elif isinstance(study, KernelStudy):
            _solve_kernel_path(study, path, limit, threads, results)
    except ValueError as error:
        if error.args not in ((OVERFLOW_MESSAGE,), (LINEAR_OVERFLOW_MESSAGE,)):
            raise
        results[np.isnan(results[:, SCORES]), STATUS] = programs.OVERFLOW
    return results
