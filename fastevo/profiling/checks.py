"""Whether a data set suits an estimator, for `profile` and `fastevo tune`."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import check_array, check_consistent_length, column_or_1d

from fastevo.datasets.dataset import Dataset

_MOST_UNKNOWN = 0.1  # share of the test rows


def _checked_rows(estimator: Any, X: Any, y: Any, name: str) -> tuple[Any, Any]:
    X = check_array(X, accept_sparse="csr", dtype="numeric", input_name=f"X of the {name} rows")
    if not (is_classifier(estimator) or is_regressor(estimator)):
        return X, None
    if y is None:
        option = "--test-labels" if name == "test" else "--labels"
        raise ValueError(
            f"The {name} rows have no target y, which {type(estimator).__name__} needs. "
            f"For .npy rows, give it with {option} FILE."
        )
    y, family = column_or_1d(y), "Linear" if type(estimator).__name__.startswith("Linear") else ""
    check_consistent_length(X, y)
    if is_regressor(estimator) and y.dtype.kind in "US":
        raise ValueError(f"The target holds text, such as {str(y[0])!r}, so it needs --estimator {family}SVC.")
    if is_classifier(estimator) and y.dtype.kind == "f" and (fractions := y[y % 1 > 0]).size:
        raise ValueError(
            f"The target looks like regression: it has values such as {fractions[0]:g}. Use --estimator {family}SVR."
        )
    return X, y


def _check_labels(y: np.ndarray, y_test: np.ndarray) -> tuple[str, ...]:
    """A note if a few test labels are unknown. Many mean that the two sets name their classes differently."""
    known = set(y.tolist())
    if not (unknown := [label for label in y_test.tolist() if label not in known]):
        return ()
    finding = f"{len(unknown):,} test rows have labels, such as {unknown[0]}, that are none of the training rows'."
    if len(unknown) > _MOST_UNKNOWN * len(y_test):
        raise ValueError(finding)
    return (f"{finding} They count as errors.",)


def check_data(estimator: Any, data: Dataset) -> Dataset:
    """Refuse now what would otherwise fail after a long fit."""
    X, y = _checked_rows(estimator, data.X, data.y, "training")
    if data.X_test is None:
        return data._replace(X=X, y=y)
    X_test, y_test = _checked_rows(estimator, data.X_test, data.y_test, "test")
    if X_test.shape[1] != X.shape[1]:
        raise ValueError(f"The test rows have {X_test.shape[1]} features, and the others {X.shape[1]}.")
    if is_classifier(estimator):
        data = data._replace(notes=data.notes + _check_labels(y, y_test))
    X_test = X_test.toarray() if isinstance(X, np.ndarray) and not isinstance(X_test, np.ndarray) else X_test
    return data._replace(X=X, y=y, X_test=X_test, y_test=y_test)
