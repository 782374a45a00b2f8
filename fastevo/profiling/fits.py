"""Single timed fits, and the preparations for them."""

import warnings
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone

from fastevo._native.dispatch import compile_lazy_units
from fastevo.datasets.dataset import Dataset
from fastevo.svm import FitReport, LinearSVC, LinearSVR
from fastevo.svm.estimators.kernel_base import compile_solver

_DENSE_FROM = 0.25  # share of non-zero values
_WARM_UP_ROWS = 300
_SMALL_ROWS, _SMALL_BYTES, _SMALL_STEPS = 5000, 2**23, 100_000  # Such a fit takes well under a second.


class Fit(NamedTuple):
    """One fit of a learning curve."""

    n_samples: int
    n_support: int | None
    report: FitReport
    score: float | None = None

    @property
    def seconds(self) -> float:
        return self.report.total_seconds


def is_linear(estimator: Any) -> bool:
    """Whether it has the linear solver, and thus neither a kernel nor support vectors."""
    return isinstance(estimator, LinearSVC | LinearSVR)


def count_support(model: Any) -> int | None:
    return None if is_linear(model) else len(model.support_)


def has_converged(model: Any) -> bool:
    return bool(model.duality_gap_ <= model.tol) if is_linear(model) else not model.fit_status_


def is_sparse(X: Any) -> bool:
    """Whether `X` is stored sparse, and gains by it."""
    return sp.issparse(X) and X.nnz < _DENSE_FROM * X.shape[0] * X.shape[1]


def size_in_bytes(X: Any) -> int:
    return X.data.nbytes + X.indices.nbytes + X.indptr.nbytes if sp.issparse(X) else X.nbytes


def fit_quietly(estimator: Any, data: Dataset, weights: np.ndarray | None = None, **limits: Any) -> Any:
    """A fitted copy with these limits, which neither draws nor warns."""
    with warnings.catch_warnings(action="ignore"):
        return clone(estimator).set_params(verbose=False, **limits).fit(data.X, data.y, weights)


def warm_up(estimator: Any, data: Dataset, order: np.ndarray) -> None:
    """Compile or load all that any fit on these data could run."""
    if not is_linear(estimator):
        compile_solver()
    sample = data.take(order[:_WARM_UP_ROWS])
    with suppress(ValueError):  # The real fit will say it better, if it is a fault there too.
        fit_quietly(estimator, sample, max_iter=1000, max_time=None).predict(sample.X)
    compile_lazy_units()


def rehearse(estimator: Any, data: Dataset) -> bool:
    """Run a small fit once beforehand, which compiles only what it reaches. False if it is not small."""
    if data.X.shape[0] > _SMALL_ROWS or size_in_bytes(data.X) > _SMALL_BYTES or estimator.max_time:
        return False
    steps = estimator.max_iter if 0 <= estimator.max_iter < _SMALL_STEPS else _SMALL_STEPS
    model = fit_quietly(estimator, data, max_iter=steps)
    model.predict(data.X[:_WARM_UP_ROWS])
    return has_converged(model)


def without_probability(estimator: Any) -> Any:
    """A copy that spares the fits which only calibrate probabilities."""
    return clone(estimator).set_params(probability=False) if hasattr(estimator, "probability") else estimator
