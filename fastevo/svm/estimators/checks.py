"""Checks of the estimators' parameters and input."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import scipy.sparse as sp
import sklearn
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from fastevo.svm.data.rows import canonical_csr
from fastevo.svm.kernel.functions import FUNCTIONS

MAX_CLASSES = 2000


class InvalidParameterError(ValueError, TypeError):
    """Both kinds, as scikit-learn's is."""


def is_real(value: Any) -> bool:
    return isinstance(value, (float, int, Real))


def is_whole(value: Any) -> bool:
    return isinstance(value, (int, Integral))


def is_one_of(value: Any, *options: str) -> bool:
    return isinstance(value, str) and value in options


Rule = tuple[Callable[[Any], bool], str]
FLAG: Rule = (lambda v: isinstance(v, (bool, np.bool_)), "an instance of 'bool'")
POSITIVE: Rule = (lambda v: is_real(v) and 0 < v < math.inf, "a float in the range (0.0, inf)")
_RULES: dict[str, Rule] = {
    "C": (lambda v: is_real(v) and v > 0, "a float in the range (0.0, inf]"),
    "nu": (lambda v: is_real(v) and 0 < v <= 1, "a float in the range (0.0, 1.0]"),
    "epsilon": (lambda v: is_real(v) and 0 <= v < math.inf, "a float in the range [0.0, inf)"),
    "kernel": (
        lambda v: is_one_of(v, *FUNCTIONS) or callable(v),
        f"a str among {list(FUNCTIONS)} or a callable",
    ),
    "degree": (lambda v: is_whole(v) and 0 <= v < 2**31, "an int in the range [0, inf)"),
    "gamma": (
        lambda v: is_one_of(v, "scale", "auto") or (is_real(v) and 0 <= v < math.inf),
        "a str among {'scale', 'auto'} or a float in the range [0.0, inf)",
    ),
    "coef0": (lambda v: is_real(v) and math.isfinite(v), "a float in the range (-inf, inf)"),
    "tol": POSITIVE,
    "cache_size": POSITIVE,
    "shrinking": FLAG,
    "break_ties": FLAG,
    "warm_start": FLAG,
    # "deprecated" is scikit-learn's default since 1.9, and so comes along in its `get_params()`.
    "probability": (lambda v: FLAG[0](v) or is_one_of(v, "deprecated"), FLAG[1]),
    "class_weight": (
        lambda v: v is None or isinstance(v, dict) or is_one_of(v, "balanced"),
        "'balanced', a dict or None",
    ),
    "verbose": (lambda v: FLAG[0](v) or (is_whole(v) and v >= 0), "a bool or an int in the range [0, inf)"),
    "max_iter": (lambda v: is_whole(v) and v >= -1, "an int in the range [-1, inf)"),
    "max_time": (lambda v: v is None or (is_real(v) and v > 0), "None or a number of seconds above 0"),
    "n_jobs": (lambda v: v is None or (is_whole(v) and v != 0), "None or an int other than 0"),
    "decision_function_shape": (lambda v: is_one_of(v, "ovr", "ovo"), "a str among {'ovr', 'ovo'}"),
    "random_state": (
        lambda v: v is None or isinstance(v, np.random.RandomState) or (is_whole(v) and 0 <= v < 2**32),
        "an int in the range [0, 4294967295], a numpy.random.RandomState or None",
    ),
}


def check_parameters(estimator: Any, own_rules: Mapping[str, Rule] | None = None) -> None:
    rules = _RULES | dict(own_rules) if own_rules else _RULES
    for name, value in vars(estimator).items():
        if name in rules and not rules[name][0](value):
            owner, wanted = type(estimator).__name__, rules[name][1]
            raise InvalidParameterError(f"The {name!r} parameter of {owner} must be {wanted}. Got {value!r} instead.")


def check_rows(
    estimator: Any, X: Any, reset: bool, dtypes: tuple[type, ...] = (np.float64,), finite: bool = True
) -> Any:
    """`X` as a finite array or canonical CSR matrix. With `reset`, the estimator learns its features.

    It keeps its type if that is among `dtypes`, and otherwise gets the first of them. Without `finite`, the caller
    checks that of a plain array, in a pass that it makes anyway.
    """
    is_csr = not isinstance(X, np.ndarray) and sp.issparse(X) and X.format == "csr" and X.ndim == 2
    if is_csr:
        X = canonical_csr(X)
    # scikit-learn's checks take longer than a small fit, and have nothing to say about such input.
    is_plain = (is_csr or type(X) is np.ndarray) and X.ndim == 2 and min(X.shape) and X.dtype in dtypes
    if is_plain and not hasattr(estimator, "feature_names_in_") and (reset or X.shape[1] == estimator.n_features_in_):
        values = X.data if is_csr else X
        if (not finite and not is_csr) or _has_finite_sum(values):
            if reset:
                estimator.n_features_in_ = X.shape[1]
            return X
    X = validate_data(estimator, X, reset=reset, accept_sparse="csr", dtype=list(dtypes))
    return canonical_csr(X) if sp.issparse(X) else X


def _has_finite_sum(X: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        return X.dtype.kind != "f" or math.isfinite(X.sum())


def as_sparse(matrix: Any) -> Any:
    """CSR, in the container that scikit-learn is set to use."""
    return (sp.csr_array if sklearn.get_config().get("sparse_interface") == "sparray" else sp.csr_matrix)(matrix)


def check_kernel_result(matrix: Any, shape: tuple[int, int]) -> np.ndarray:
    matrix = check_array(matrix.toarray() if sp.issparse(matrix) else matrix, dtype=np.float64, input_name="kernel")
    if matrix.shape != shape:
        raise ValueError(f"The kernel returned a matrix of shape {matrix.shape}, where {shape} was expected.")
    return matrix


def count_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def check_target(estimator: Any, y: Any, n_rows: int) -> np.ndarray:
    if y is None:
        raise ValueError(
            f"This {type(estimator).__name__} estimator requires y to be passed, but the target y is None."
        )
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "iub"):
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
    if len(y) != n_rows:
        raise ValueError(f"Found input variables with inconsistent numbers of samples: {[n_rows, len(y)]}")
    return y


def check_values(y: np.ndarray) -> np.ndarray:
    """A regression target as finite floats."""
    values = y.astype(np.float64)
    if not np.isfinite(values).all():
        raise ValueError("Input y contains NaN or infinity.")
    return values


def _classes_and_places(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if y.dtype.kind in "iub" and len(y) and y.min() >= 0 and y.max() < len(y):  # Counting is faster than sorting.
        numbers = y.astype(np.intp, copy=False)
        present = np.bincount(numbers) > 0
        return np.flatnonzero(present).astype(y.dtype), (present.cumsum() - 1)[numbers]
    classes = np.unique(y)
    return classes, np.searchsorted(classes, y)


def check_labels(y: np.ndarray, is_pairwise: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's place among them."""
    if y.dtype.kind not in "iub":
        check_classification_targets(y)
    classes, places = _classes_and_places(y)
    if len(classes) < 2:
        raise ValueError(f"The number of classes has to be greater than one; got {len(classes)} class")
    if is_pairwise and len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}, since each pair of them needs a "
            "model. If y is a regression target, use SVR."
        )
    return classes, places


def check_weights(sample_weight: Any, n_rows: int, uses_nu: bool = False) -> np.ndarray:
    """A new array of weights, where a negative one counts as zero."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.shape not in ((), (n_rows,)):
        raise ValueError(f"sample_weight and X have incompatible shapes: {weights.shape} vs {n_rows} samples")
    if not np.isfinite(weights).all():
        raise ValueError("Input sample_weight contains NaN or infinity.")
    if not (weights > 0).any():
        raise ValueError(
            "Invalid input - all samples have zero or negative weights." + " So nu is infeasible." * uses_nu
        )
    return np.maximum(weights, np.zeros(n_rows))
