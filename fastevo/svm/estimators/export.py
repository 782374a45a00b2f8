"""Fitted estimators as scikit-learn's own. This is the one place that relies on its private attributes."""

import copy
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.metrics.pairwise import chi2_kernel, laplacian_kernel
from sklearn.svm import _classes

_NAMES = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")
_BUILT_IN = ("linear", "poly", "rbf", "sigmoid", "precomputed")
_AS_CALLABLE = {"laplacian": laplacian_kernel, "chi2": chi2_kernel}
_SHARED = ("support_", "support_vectors_", "intercept_", "fit_status_", "n_iter_", "shape_fit_", "_gamma")
_OPTIONAL = ("classes_", "class_weight_", "offset_", "n_features_in_", "feature_names_in_")


def every_entry_stored(matrix: np.ndarray) -> Any:
    """A sparse matrix that keeps its zeros: readers of `dual_coef_.data`, LIBSVM among them, take it as dense."""
    rows, columns = matrix.shape
    return sp.csr_matrix(
        (matrix.ravel(), np.tile(np.arange(columns), rows), np.arange(rows + 1) * columns), matrix.shape
    )


def _call_kernel(twin: Any, name: str) -> None:
    """Make `twin` a model that was trained on its support vectors alone, under one of scikit-learn's functions."""
    vectors = twin.support_vectors_
    twin.kernel = partial(_AS_CALLABLE[name], gamma=twin._gamma)
    twin._BaseLibSVM__Xfit = vectors.toarray() if sp.issparse(vectors) else vectors
    twin.shape_fit_ = vectors.shape
    twin.support_ = np.arange(vectors.shape[0], dtype=np.int32)
    twin.support_vectors_ = np.empty((0, 0))


def to_sklearn(model: Any) -> Any:
    kernel = model._predictor.spec.name
    if kernel not in _BUILT_IN and kernel not in _AS_CALLABLE:
        raise ValueError(f"scikit-learn has no {kernel} kernel, so no model of its own is equivalent to this one.")
    name = next(base.__name__ for base in type(model).__mro__ if base.__name__ in _NAMES)
    twin, solution = getattr(_classes, name)(), model._predictor.solution
    parameters = {key: getattr(model, key) for key in twin.get_params()}
    if not parameters.get("probability"):
        parameters.pop("probability", None)  # Its default warns of no deprecation.
    twin.set_params(**parameters)
    for attribute in (*_SHARED, *(attribute for attribute in _OPTIONAL if hasattr(model, attribute))):
        setattr(twin, attribute, copy.deepcopy(getattr(model, attribute)))
    if kernel in _AS_CALLABLE:
        _call_kernel(twin, kernel)
    twin._sparse = sp.issparse(twin.support_vectors_)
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
