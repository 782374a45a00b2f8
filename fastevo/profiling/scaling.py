"""What `standardize` does to the features and to a regression's target."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastevo.datasets.dataset import Dataset
from fastevo.profiling.fits import is_linear, is_sparse

_NEED_THEIR_ZEROS = ("chi2", "tanimoto")  # kernels of counts, which centring would make negative


def standardizer(X: Any, centre: bool = True) -> Any:
    """An unfitted scaler to unit variance for rows like `X`. It centres them too, unless they are sparse.

    Examples
    --------
    >>> X = sp.csr_array([[1.0], [3.0]])
    >>> standardizer(X).fit_transform(X).tolist()
    [[-1.0], [1.0]]
    """
    if not centre or is_sparse(X):
        return StandardScaler(with_mean=False)
    if not sp.issparse(X):
        return StandardScaler()
    to_dense = ColumnTransformer([("all", "passthrough", slice(0, None))], sparse_threshold=0)
    return make_pipeline(to_dense, StandardScaler())


def standardized(data: Dataset, estimator: Any) -> tuple[Any, Dataset]:
    """A scaler fitted to the training rows, and the scaled data."""
    centre = getattr(estimator, "kernel", None) not in _NEED_THEIR_ZEROS
    if data.encoder is not None and data.encoder.categories:
        # Scaled, a rare category's feature would put its few rows far from all others.
        numbers = slice(0, len(data.encoder.numeric))
        steps = [("numbers", standardizer(data.X[:, numbers], centre), numbers)] if numbers.stop else []
        scaler = ColumnTransformer(steps, remainder="passthrough")
    else:
        scaler = standardizer(data.X, centre)
    X = scaler.fit_transform(data.X)
    data = data._replace(X=X, X_test=None if data.X_test is None else scaler.transform(data.X_test))
    if is_regressor(estimator):
        note = f"C and epsilon count in the target's standard deviation, {_spread(data.y):.6g}. Errors are unscaled."
        data = data._replace(notes=(*data.notes, note))
    return scaler, data


def _spread(y: np.ndarray) -> float:
    return float(np.std(y, dtype=float)) if y.min() < y.max() else 1.0


def target_factors(estimator: Any, y: np.ndarray) -> dict[str, float]:
    """The factors on a regressor's parameters that have the effect of standardizing its target.

    Scaling these and the target alike only scales the model, which thus predicts in the target's units by itself.
    """
    spread, parameters = _spread(y), estimator.get_params()
    if not is_linear(estimator):
        return {name: spread for name in ("C", "epsilon", "tol") if name in parameters}
    # A linear model's tol is relative, and its intercept is penalised: an offset must cost no more than a weight of 1.
    factors = {"epsilon": spread, "intercept_scaling": max(abs(float(y.mean())) / spread, 1.0)}
    return factors if estimator.loss.startswith("squared") else factors | {"C": spread}


def for_scaled_target(estimator: Any, y: Any) -> Any:
    """A regressor that fits `y` as `estimator` would fit it standardized. Other estimators stay as they are."""
    if not is_regressor(estimator):
        return estimator
    factors = target_factors(estimator, y)
    return clone(estimator).set_params(**{name: getattr(estimator, name) * factor for name, factor in factors.items()})
