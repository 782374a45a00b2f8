"""What the five kernel estimators share: from rows to a solver, and from its solution to attributes."""

import math
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp

from fastevo._native.dispatch import compile_lazy_units
from fastevo._native.threads import usable_threads
from fastevo._stored import State
from fastevo.svm.data.dense import ELEMENT_TYPES
from fastevo.svm.data.rows import canonical_csr
from fastevo.svm.dual import programs
from fastevo.svm.dual.formulations import Solution, solve_one_class
from fastevo.svm.dual.plans import NO_STEP_LIMIT, SolverLimits
from fastevo.svm.dual.solver import Solver
from fastevo.svm.estimators.base import BaseSVM
from fastevo.svm.estimators.checks import as_sparse, check_kernel_result, check_rows, check_weights, count_rows
from fastevo.svm.estimators.export import every_entry_stored, to_sklearn
from fastevo.svm.estimators.stored import CLASSIFIER_FIELDS, check_model, from_format_1
from fastevo.svm.kernel.blocks import kernel_values
from fastevo.svm.kernel.functions import FUNCTIONS, KernelSpec
from fastevo.svm.kernel.matrix import OVERFLOW_MESSAGE, KernelMatrix, scale_gamma
from fastevo.svm.kernel.precision import FLOAT32, GRID, INT16
from fastevo.svm.model.predictor import Finish, Predictor
from fastevo.svm.report import FitReport

Train = Callable[[Solver, Any, Solution | None], Predictor]

_SCALE_HINT = "Consider pre-processing your data with StandardScaler or MinMaxScaler."
_SHORTFALLS = {
    programs.STEP_LIMIT: "Solver terminated early (max_iter={max_iter}).  " + _SCALE_HINT,
    programs.TIME_LIMIT: "Solver terminated early (max_time={max_time}).  " + _SCALE_HINT,
    programs.STALLED: "Solver stopped making progress. The problem is badly conditioned: scale the data, or lower C.",
    programs.ROUNDING: "Rounding errors in float64 are as large as tol here: scale the data, lower C or raise tol.",
}


@cache
def compile_solver() -> None:
    """Compile or load all of the solver now, so that a fit's clock does not include it."""
    X = np.eye(100)  # mostly zeros, and on a grid
    matrix = KernelMatrix(KernelSpec("rbf"), X)
    solve_one_class(Solver(matrix, SolverLimits()), np.ones(len(X)), 0.1, 0.5)
    for precision in (GRID, INT16):
        matrix.kernel(precision)
    kernel_values(KernelMatrix(KernelSpec("rbf"), X[:2, :2]), 1, FLOAT32)
    kernel_values(matrix, 1)
    compile_lazy_units()


class KernelMachine(BaseSVM):
    """Subclasses supply `_prepare`, which checks the target and says how to solve for it."""

    kernel: Any
    degree: int
    gamma: Any
    coef0: float
    tol: float
    shrinking: bool
    cache_size: float
    max_iter: int
    n_jobs: int | None
    warm_start: bool
    _shift_invariant = True  # Shifting all rows changes only a linear model's intercept.
    _fitted_attributes = (
        *("support_", "n_support_", "support_vectors_", "dual_coef_", "intercept_", "shape_fit_"),
        *("n_iter_", "fit_status_", "kkt_gap_", "_gamma", "_predictor", "_kernel_rows", *CLASSIFIER_FIELDS.values()),
    )
    _migrations: ClassVar = {1: from_format_1}

    def _prepare(self, y: Any, weights: np.ndarray) -> tuple[np.ndarray, Train]:
        """Each row's bound, and a function that trains from a solver, its rows and a guess."""
        raise NotImplementedError

    def _check_rows(self, X: Any, reset: bool, finite: bool) -> Any:
        is_dense = type(X) is np.ndarray or not sp.issparse(X)
        return check_rows(self, X, reset, ELEMENT_TYPES if is_dense else (np.float64,), finite)

    def _compile(self) -> None:
        compile_solver()

    def _fit(self, X: Any, y: Any, sample_weight: Any, report: FitReport, deadline: float) -> None:
        if self.kernel == "precomputed" and sp.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported.")
        self._kernel_rows = X if callable(self.kernel) else None
        X = X if callable(self.kernel) else self._check_rows(X, reset=True, finite=self.kernel == "precomputed")
        n_rows = count_rows(X)
        self.shape_fit_ = getattr(X, "shape", (n_rows,))
        bounds, train = self._prepare(y, check_weights(sample_weight, n_rows, hasattr(self, "nu")))
        if callable(self.kernel):
            X = check_kernel_result(self.kernel(X, X), (n_rows, n_rows))
        elif self.kernel == "precomputed" and X.shape[1] != n_rows:
            raise ValueError(f"Precomputed matrix must be a square matrix. Input is a {n_rows}x{X.shape[1]} matrix.")
        limits = self._limits(deadline)
        if not sp.issparse(X):
            X = np.ascontiguousarray(X)
        matrix = KernelMatrix(self._kernel_spec(X, bounds, limits.threads), X, self._shift_invariant, limits.threads)
        start = self._predictor.solution if self.warm_start and self.__sklearn_is_fitted__() else None
        self._adopt(train(Solver(matrix, limits, report), X, start), report)

    def _kernel_spec(self, X: Any, bounds: np.ndarray, threads: int = 1) -> KernelSpec:
        name = "precomputed" if callable(self.kernel) else self.kernel
        if name == "precomputed":
            gamma = 0.0
        elif self.gamma == "scale":
            gamma = scale_gamma(name, X if bounds.all() else X[bounds > 0], threads)
        else:
            gamma = 1 / X.shape[1] if self.gamma == "auto" else self.gamma
        return KernelSpec(name, float(gamma), float(self.coef0), int(self.degree))

    def _limits(self, deadline: float = math.inf) -> SolverLimits:
        return SolverLimits(
            threads=usable_threads(self.n_jobs),
            max_steps=NO_STEP_LIMIT if self.max_iter < 0 else min(int(self.max_iter), NO_STEP_LIMIT),
            deadline=deadline,
            cache_bytes=float(self.cache_size) * 2**20,
            shrinking=self.shrinking,
            progress_after=self._progress_after(),
        )

    def _adopt(self, predictor: Predictor, report: FitReport) -> None:
        """Set the fitted attributes."""
        solution, sparse = predictor.solution, sp.issparse(predictor.vectors)
        finite = np.isfinite(solution.coefficients).all() and np.isfinite(solution.intercepts).all()
        if not finite or solution.outcomes["status"].max() == programs.OVERFLOW:
            raise ValueError(OVERFLOW_MESSAGE)
        self._predictor, self._gamma = predictor, predictor.spec.gamma
        self.support_, self.n_support_ = solution.support.astype(np.int32), solution.counts.astype(np.int32)
        if sparse:
            predictor.vectors = as_sparse(predictor.vectors)
        self.__dict__.pop("support_vectors_", None)
        coefficients = -solution.coefficients if self._sign < 0 else solution.coefficients
        self.dual_coef_ = as_sparse(every_entry_stored(coefficients)) if sparse else coefficients
        self.intercept_ = self._sign * solution.intercepts + 0.0
        steps = solution.outcomes["steps"]
        self.n_iter_ = np.minimum(steps, 2**31 - 1).astype(np.int32) if len(solution.counts) > 1 else int(steps[0])
        self.fit_status_ = int(solution.outcomes["status"].any())
        self.kkt_gap_ = float(solution.outcomes["gap"].max())
        report.bounded_support = solution.bounded
        report.free_support = len(solution.support) - solution.bounded
        self.fit_report_ = report

    @cached_property
    def support_vectors_(self) -> Any:
        """In float64. The model keeps them in the type that they came in."""
        return self._predictor.vectors.astype(np.float64, copy=False)

    @property
    def _sign(self) -> int:
        """With two classes, scikit-learn makes the second the positive one."""
        return -1 if len(self.n_support_) == 2 else 1

    def _shortfalls(self) -> Iterator[str]:
        statuses = self._predictor.solution.outcomes["status"]
        for status in np.unique(statuses[statuses > 0]) if self.fit_status_ else ():
            reason = _SHORTFALLS[status].format(max_iter=self.max_iter, max_time=self.max_time)
            gap = "unknown" if math.isnan(self.kkt_gap_) else f"{self.kkt_gap_:.3g}"
            yield f"{reason} The KKT gap is {gap}, and tol is {self.tol:g}."

    def _apply(self, X: Any, finish: Finish) -> np.ndarray:
        """Check the rows, and return `finish` of their decision values."""
        self._require_fitted()
        if self._kernel_rows is not None:
            X = check_kernel_result(self.kernel(X, self._kernel_rows), (count_rows(X), self.shape_fit_[0]))
        else:
            X = self._check_rows(X, reset=False, finite=not self._predictor.checks_finiteness)
        if sp.issparse(X) and not sp.issparse(self._predictor.vectors):
            raise ValueError(f"cannot use sparse input in {type(self).__name__!r} trained on dense data")
        return self._predictor.apply(X, finish, self.n_jobs)

    @property
    def coef_(self) -> Any:
        """The read-only weights of the features, a row for each pair of classes. Only for the linear kernel."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        self._require_fitted()
        weights = self._sign * self._predictor.directions
        weights = as_sparse(weights) if sp.issparse(weights) else weights
        (weights.data if sp.issparse(weights) else weights).setflags(write=False)
        return weights

    def to_sklearn(self) -> Any:
        """An equivalent fitted estimator from `sklearn.svm`, for tools that accept only those."""
        self._require_fitted()
        return to_sklearn(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        function = FUNCTIONS.get(self.kernel) if isinstance(self.kernel, str) else None
        tags.input_tags.positive_only = function is not None and function.needs_non_negative
        return tags

    def _fitted_state(self) -> State:
        predictor = self._predictor
        outcomes = predictor.solution.outcomes
        return {field: getattr(self, name, None) for field, name in CLASSIFIER_FIELDS.items()} | {
            "kernel": predictor.spec._asdict(),
            "tol": predictor.tol,
            "training_shape": self.shape_fit_,
            "training_rows": self._kernel_rows,
            "support": self.support_,
            "support_counts": self.n_support_,
            "support_vectors": predictor.vectors,
            "dual_coefficients": self.dual_coef_,
            "intercepts": self.intercept_,
            "bounded_support": predictor.solution.bounded,
            "statuses": outcomes["status"].copy(),
            "steps": outcomes["steps"].copy(),
            "gaps": outcomes["gap"].copy(),
        }

    def _restore(self, model: State) -> None:
        check_model(model, getattr(self, "n_features_in_", None))
        if model["classes"] is not None:
            self.__dict__.update({name: model[field] for field, name in CLASSIFIER_FIELDS.items()})
        self.shape_fit_ = model["training_shape"]
        self._kernel_rows = model["training_rows"]
        self.n_support_ = model["support_counts"]
        outcomes = np.zeros(len(model["intercepts"]), programs.OUTCOME)
        outcomes["status"], outcomes["steps"], outcomes["gap"] = model["statuses"], model["steps"], model["gaps"]
        coefficients, vectors = model["dual_coefficients"], model["support_vectors"]
        solution = Solution(
            support=model["support"],
            counts=self.n_support_,
            coefficients=self._sign * (coefficients.toarray() if sp.issparse(coefficients) else coefficients),
            intercepts=self._sign * model["intercepts"],
            outcomes=outcomes,
            bounded=model["bounded_support"],
        )
        if sp.issparse(vectors):
            vectors = canonical_csr(vectors)
        spec = KernelSpec(**model["kernel"])
        self._adopt(Predictor(spec, vectors, solution, model["tol"], self._shift_invariant), FitReport())
