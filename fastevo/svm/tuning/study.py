"""`Study`: the data and settings that all fits of a search share, and what is built from them once."""

import threading
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone, is_classifier

from fastevo.svm import costs
from fastevo.svm.estimators.checks import check_labels, check_values
from fastevo.svm.kernel.blocks import kernel_values
from fastevo.svm.kernel.functions import FUNCTIONS, KernelSpec
from fastevo.svm.kernel.matrix import KernelMatrix
from fastevo.svm.linear.design import Design, design_of
from fastevo.svm.tuning.scoring import Metric


class Fold(NamedTuple):
    train: np.ndarray  # rows of the data, all with a positive bound
    bounds: np.ndarray  # theirs when C is 1
    test: np.ndarray


class OrderedKernel(NamedTuple):
    """A kernel matrix, whose rows may be in another order than the data's."""

    matrix: KernelMatrix
    order: np.ndarray  # the row of the data at each place
    places: np.ndarray  # the place of each row of the data
    stored_bytes: int = 0


class Study:
    """`model` is an unfitted estimator with the settings that are not searched. `X` and `y` are checked."""

    classes: Any  # None in regression
    targets: np.ndarray  # each row's place among the classes, or its value

    def __init__(self, model: Any, X: Any, y: np.ndarray, weights: np.ndarray, metrics: dict[str, Metric]) -> None:
        self.model, self.X, self.y, self.weights, self.metrics = model, X, y, weights, metrics
        self.kernel_name = getattr(model, "kernel", "linear")
        self.is_precomputed = self.kernel_name == "precomputed"
        if is_classifier(model):
            self.classes, self.targets = check_labels(y, is_pairwise=hasattr(model, "kernel"))
        else:
            self.classes, self.targets = None, check_values(y)
        self.__setstate__({})

    def fold(self, train: np.ndarray, test: np.ndarray) -> Fold:
        """Raises ValueError if the training rows cannot be fitted."""
        raise NotImplementedError

    def kernel(self, gamma: float | str, fold: Fold) -> KernelSpec:
        """The kernel that a fit of the fold's training rows would use."""
        raise NotImplementedError

    def __sizeof__(self) -> int:
        """Dask sends a large argument to each worker once, and a small one with every task."""
        return int(self.X.data.nbytes if sp.issparse(self.X) else self.X.nbytes)

    def __getstate__(self) -> dict[str, Any]:
        """Each worker builds what is private for itself."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._lock = threading.Lock()


class LinearStudy(Study):
    """For `LinearSVC` and `LinearSVR`. A fold's bounds are its sample weights: class weights come with its fits."""

    _design: Design | None = None

    def fold(self, train: np.ndarray, test: np.ndarray) -> Fold:
        train = train[self.weights[train] > 0]
        if self.classes is not None and not np.ptp(self.targets[train]):
            raise ValueError("Its rows with weight all belong to the same class.")
        return Fold(train, self.weights[train], test)

    def kernel(self, gamma: float | str, fold: Fold) -> KernelSpec:
        return KernelSpec("linear")

    def design(self) -> Design:
        """All rows. Folds take theirs from it without a copy."""
        with self._lock:
            if self._design is None:
                self._design = design_of(self.X, self.model._bias)
            return self._design


class KernelStudy(Study):
    """For `SVC` and `SVR`."""

    _latest: tuple[tuple[KernelSpec, float], OrderedKernel] | None = None

    def fold(self, train: np.ndarray, test: np.ndarray) -> Fold:
        """Class weights are those that a fit of the training rows alone would find."""
        bounds = clone(self.model)._prepare(self.y[train], self.weights[train])[0]
        return Fold(train[bounds > 0], bounds[bounds > 0], test)

    def kernel(self, gamma: float | str, fold: Fold) -> KernelSpec:
        if FUNCTIONS[self.kernel_name].spread is None:
            gamma = 1.0
        model = type(self.model)(**vars(self.model) | {"gamma": gamma})
        return model._kernel_spec(self.X[fold.train] if gamma == "scale" else self.X, fold.bounds)

    def layout(self, spec: KernelSpec, uses: float, threads: int) -> OrderedKernel:
        """The kernel over all rows, for `uses` fits of that many. Folds that follow each other get the same one."""
        with self._lock:
            if self._latest is None or self._latest[0] != (spec, uses):
                self._latest = None  # so that two are never held
                self._latest = (spec, uses), self._lay_out(spec, uses, threads)
            return self._latest[1]

    def _lay_out(self, spec: KernelSpec, uses: float, threads: int) -> OrderedKernel:
        matrix, rows = KernelMatrix(spec, self.X, shift_invariant=True), np.arange(len(self.y))
        if not self._pays_to_store(matrix, uses):
            return OrderedKernel(matrix, rows, rows)
        # With each class's rows together, a pair of classes reads whole cache lines.
        order = rows if self.classes is None else np.argsort(self.targets, kind="stable")
        ordered = KernelMatrix(spec, self.X[order], shift_invariant=True)
        gram = kernel_values(ordered, threads)
        return OrderedKernel(ordered.with_values(gram), order, np.argsort(order), gram.nbytes)

    def _pays_to_store(self, matrix: KernelMatrix, uses: float) -> bool:
        n_rows = len(self.y)
        program = n_rows if self.classes is None else np.sort(np.bincount(self.targets))[-2:].sum()
        if matrix.function.has_weight_vector or not matrix.is_computed:
            return False
        return costs.stores_for_search(
            matrix.seconds_per_value(), n_rows, int(program), uses, self.model.cache_size * 2**20
        )
