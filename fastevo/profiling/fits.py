"""Single timed fits, and the preparations for them."""

import time
import warnings
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastevo.datasets.dataset import Dataset
from fastevo.svm import FitReport
from fastevo.svm.estimators.kernel_base import compile_solver

_DENSE_FROM = 0.25  # share of non-zero values
_WARM_UP_ROWS = 300


class Fit(NamedTuple):
    """One fit of a learning curve."""

    n_samples: int
    n_support: int
    report: FitReport
    score: float | None = None

    @property
    def seconds(self) -> float:
        return self.report.total_seconds


def is_sparse(X: Any) -> bool:
    """Whether `X` is stored sparse, and gains by it."""
    return sp.issparse(X) and X.nnz < _DENSE_FROM * X.shape[0] * X.shape[1]


def size_in_bytes(X: Any) -> int:
    return X.data.nbytes + X.indices.nbytes + X.indptr.nbytes if sp.issparse(X) else X.nbytes


def standardizer(X: Any) -> Any:
    """An unfitted scaler to unit variance for rows like `X`. It centres them too, unless they are sparse.

    Examples
    --------
    >>> X = sp.csr_array([[1.0], [3.0]])
    >>> standardizer(X).fit_transform(X).tolist()
    [[-1.0], [1.0]]
    """
    if not sp.issparse(X) or is_sparse(X):
        return StandardScaler(with_mean=not sp.issparse(X))
    to_dense = ColumnTransformer([("all", "passthrough", slice(0, None))], sparse_threshold=0)
    return make_pipeline(to_dense, StandardScaler())


def fit_quietly(estimator: Any, data: Dataset, **limits: Any) -> Any:
    """A fitted copy with these limits, which neither draws nor warns."""
    with warnings.catch_warnings(action="ignore"):
        return clone(estimator).set_params(verbose=False, **limits).fit(data.X, data.y)


def warm_up(estimator: Any, data: Dataset, order: np.ndarray, predicts: bool) -> float:
    """Compile or load all that a fit on these data runs. Returns the seconds taken."""
    started = time.perf_counter()
    compile_solver()
    sample = data.take(order[:_WARM_UP_ROWS])
    with suppress(ValueError):  # The real fit will say it better, if it is a fault there too.
        model = fit_quietly(estimator, sample, max_iter=1000, max_time=None)
        if predicts:
            model.predict(sample.X)
    return time.perf_counter() - started


def score(model: Any, X: Any, y: Any) -> float:
    """Accuracy, R², or without a target the share of inliers."""
    return float(model.score(X, y) if hasattr(model, "score") else np.mean(model.predict(X) > 0))
