"""`HeldOut`: scores a fold's solutions on its test rows, from the kernel matrix that they were found on."""

from collections.abc import Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from fastevo.svm.dual.formulations import Solution, pair_of_coefficient
from fastevo.svm.estimators.classifiers import SVC
from fastevo.svm.estimators.regressors import SVR
from fastevo.svm.kernel.blocks import new_scratch, weighted_sums
from fastevo.svm.kernel.functions import KernelSpec
from fastevo.svm.kernel.matrix import KernelMatrix
from fastevo.svm.kernel.precision import FLOAT64
from fastevo.svm.kernel.tiles import LANES
from fastevo.svm.model.predictor import Finish, Predictor
from fastevo.svm.model.votes import winners
from fastevo.svm.report import FitReport
from fastevo.svm.tuning.scoring import accuracy, r_squared
from fastevo.svm.tuning.study import Fold, KernelStudy, OrderedKernel

_SUMS_A_PASS = 64  # Beyond this many, weighting a kernel value costs more than computing it.
_VALUES_A_CHUNK, _SECONDS_A_CHUNK = 2**20, 0.1


def _decide(matrix: KernelMatrix, solutions: Sequence[Solution], rows: np.ndarray, finish: Finish) -> list[np.ndarray]:
    """`finish` of each solution's decision values at the matrix's `rows`. They share one pass over the kernel."""
    n_classes, n_pairs, n_rows = len(solutions[0].counts), len(solutions[0].intercepts), matrix.n_rows
    # Sorting by class, then row, lines up the support vectors that any solution has.
    keys = [np.repeat(np.arange(n_classes) * n_rows, each.counts) + each.support for each in solutions]
    union = np.sort(np.concatenate(keys))
    union = union[np.diff(union, prepend=-1) > 0]
    weights = np.zeros((len(solutions), len(solutions[0].coefficients), len(union)))
    for own, key, solution in zip(weights, keys, solutions, strict=True):
        own[:, np.searchsorted(union, key)] = solution.coefficients
    pairs = pair_of_coefficient(n_classes)
    outputs = np.hstack([pairs + k * n_pairs for k in range(len(solutions))])
    sources, ends = union % n_rows, np.searchsorted(union, np.arange(1, n_classes + 1) * n_rows)
    intercepts, kernel = np.array([each.intercepts for each in solutions]), matrix.kernel(FLOAT64)
    scratch = new_scratch(kernel, matrix.n_features, np.float64, len(sources) + 1)
    size = min(_VALUES_A_CHUNK / intercepts.size, _SECONDS_A_CHUNK / matrix.seconds_per_value() / (len(union) + 1))
    size, chunks = max(int(size), LANES), []
    for start in range(0, len(rows), size):
        sums = weighted_sums(kernel, scratch, sources, rows[start : start + size], weights, ends, outputs)
        chunks.append([finish(values) for values in sums.reshape(*intercepts.shape, -1) + intercepts[:, :, None]])
    return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]


class _FoldModel:
    """What a scorer is given: a fold's fitted estimator, with a short cut for the test rows."""

    _held_out: HeldOut
    _solution: Solution

    def _apply(self, X: Any, finish: Finish) -> np.ndarray:
        if X is self._held_out.X:
            return self._held_out.decide([self._solution], finish)[0]
        return super()._apply(X, finish)  # type: ignore[misc]


class _FoldSVR(_FoldModel, SVR):
    pass


class _FoldSVC(_FoldModel, SVC):
    @cached_property
    def _calibrated(self) -> SVC:
        """Probabilities take six more fits, so those wait until a scorer asks."""
        study, fold = self._held_out.study, self._held_out.fold
        bounds = np.bincount(fold.train, fold.bounds, len(study.y))
        return SVC(**self.get_params() | {"class_weight": None}).fit(study.X, study.y, bounds)

    probA_ = property(lambda self: self._calibrated.probA_)  # type: ignore[assignment]
    probB_ = property(lambda self: self._calibrated.probB_)  # type: ignore[assignment]


class HeldOut:
    def __init__(self, study: KernelStudy, fold: Fold, spec: KernelSpec, layout: OrderedKernel) -> None:
        self.study, self.fold, self.spec, self.layout = study, fold, spec, layout

    @cached_property
    def X(self) -> Any:
        rows = self.study.X[self.fold.test]
        return rows[:, self.fold.train] if self.study.is_precomputed else rows

    def decide(self, solutions: Sequence[Solution], finish: Finish) -> list[np.ndarray]:
        """`finish` of each solution's decision values on the test rows."""
        if self.layout.matrix.function.has_weight_vector:  # A weight vector needs no kernel values.
            return [self._predictor(solution).apply(self.X, finish, 1) for solution in solutions]
        return _decide(self.layout.matrix, solutions, self.layout.places[self.fold.test], finish)

    def _predictor(self, solution: Solution) -> Predictor:
        support, tol = self.layout.order[solution.support], self.study.model.tol
        if self.layout.stored_bytes:
            return Predictor(self.spec, self.study.X[support], solution._replace(support=support), tol)
        return Predictor.of(self.layout.matrix, self.study.X, solution, tol)

    def _model(self, solution: Solution, parameters: dict[str, float]) -> Any:
        study, train = self.study, self.fold.train
        model: Any = (_FoldSVR if study.classes is None else _FoldSVC)(**vars(study.model) | parameters)
        predictor, places = self._predictor(solution), np.empty(len(study.y), np.int64)
        places[train] = np.arange(len(train))
        predictor.solution = predictor.solution._replace(support=places[predictor.solution.support])
        model._adopt(predictor, FitReport())
        model._held_out, model._solution, model._kernel_rows = self, solution, None
        model.shape_fit_, model.n_features_in_ = (len(train), self.X.shape[1]), self.X.shape[1]
        if study.classes is not None:
            model.classes_ = study.classes
        return model

    def batch_size(self) -> int:
        """How many solutions are best scored together."""
        return max(_SUMS_A_PASS // (1 if self.study.classes is None else len(self.study.classes) - 1), 1)

    def scores(self, solutions: Sequence[Solution], parameters: Sequence[dict[str, float]]) -> np.ndarray:
        """Of shape (solutions, metrics)."""
        study, test, columns = self.study, self.fold.test, []
        weights = study.weights[test]
        models = None
        for metric in study.metrics.values():
            if metric.scorer is None:
                finish, score = (itemgetter(0), r_squared) if study.classes is None else (winners, accuracy)
                columns.append([score(study.targets[test], each, weights) for each in self.decide(solutions, finish)])
            else:
                models = models or list(map(self._model, solutions, parameters, strict=True))
                columns.append([metric.score(model, self.X, study.y[test], weights) for model in models])
        return np.transpose(columns)
