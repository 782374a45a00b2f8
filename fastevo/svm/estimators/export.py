"""Fitted estimators as scikit-learn's own. This is the one place that relies on its private attributes."""

import copy
from typing import Any

import numpy as np
import scipy.sparse as sp
import sklearn.svm

_SHARED = ("support_", "support_vectors_", "intercept_", "fit_status_", "n_iter_", "shape_fit_", "_gamma")
_OPTIONAL = ("classes_", "class_weight_", "offset_", "n_features_in_", "feature_names_in_")


def every_entry_stored(matrix: np.ndarray) -> Any:
    """A sparse matrix that keeps its zeros: readers of `dual_coef_.data`, LIBSVM among them, take it as dense."""
    rows, columns = matrix.shape
    return sp.csr_matrix(
        (matrix.ravel(), np.tile(np.arange(columns), rows), np.arange(rows + 1) * columns), matrix.shape
    )


def to_sklearn(model: Any) -> Any:
    name = next(base.__name__ for base in type(model).__mro__ if base.__name__ in sklearn.svm.__all__)
    twin, solution = getattr(sklearn.svm, name)(), model._predictor.solution
    parameters = {key: getattr(model, key) for key in twin.get_params()}
    if not parameters.get("probability"):
        parameters.pop("probability", None)  # Its default warns of no deprecation.
    twin.set_params(**parameters)
    for attribute in (*_SHARED, *(attribute for attribute in _OPTIONAL if hasattr(model, attribute))):
        setattr(twin, attribute, copy.deepcopy(getattr(model, attribute)))
    twin._sparse = sp.issparse(model.support_vectors_)
    lay_out: Any = every_entry_stored if twin._sparse else np.ascontiguousarray
    if twin._sparse:
        vectors = twin.support_vectors_
        vectors.indices, vectors.indptr = vectors.indices.astype(np.int32), vectors.indptr.astype(np.int32)
    else:
        twin.support_vectors_ = np.ascontiguousarray(twin.support_vectors_)
    twin._dual_coef_, twin.dual_coef_ = (lay_out(sign * solution.coefficients) for sign in (1, model._sign))
    twin._intercept_, twin._num_iter = solution.intercepts.copy(), np.atleast_1d(model.n_iter_)
    twin._n_support = np.resize(model.n_support_, max(len(model.n_support_), 2))
    twin._probA, twin._probB = (np.array(getattr(model, attribute, ())) for attribute in ("probA_", "probB_"))
    twin._effective_probability = bool(len(twin._probA))
    if model._kernel_rows is not None:
        twin._BaseLibSVM__Xfit = model._kernel_rows
    return twin
