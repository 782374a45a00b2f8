"""A fitted model's KKT gap and dual objective, recomputed from its public attributes in plain float64."""

from itertools import combinations

import numpy as np
import scipy.sparse as sp

from fastevo.reference.svm import kernel_product, kkt_gap


def dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else np.asarray(matrix, dtype=float)


def kernel_times(model, X, alpha):
    """K(X, X) @ alpha."""
    if model.kernel == "precomputed":
        return X @ alpha
    used = alpha != 0
    if not used.any():
        return np.zeros(len(X))
    return kernel_product(X, X[used], alpha[used], model.kernel, model._gamma, model.coef0, model.degree)


def _pairs(model, X, y, weights):
    coefficients = np.zeros((dense(model.dual_coef_).shape[0], len(X)))
    coefficients[:, model.support_] = dense(model.dual_coef_) * (-1 if len(model.classes_) == 2 else 1)
    labels = np.searchsorted(model.classes_, y)
    for first, second in combinations(range(len(model.classes_)), 2):
        rows = np.flatnonzero(np.isin(labels, (first, second)))
        positive, bounds = labels[rows] == first, weights[rows]
        alpha = np.where(positive, coefficients[second - 1, rows], coefficients[first, rows])
        if type(model).__name__.startswith("Nu"):
            alpha = alpha * model.nu * bounds.sum() / (2 * alpha[positive].sum())
            linear, groups = np.zeros(len(rows)), [positive, ~positive]
        else:
            bounds = bounds * model.C * model.class_weight_[labels[rows]]
            linear, groups = np.where(positive, 1.0, -1.0), [np.ones(len(rows), bool)]
        part = X[np.ix_(rows, rows)] if model.kernel == "precomputed" else X[rows]
        yield (
            linear,
            kernel_times(model, part, alpha),
            alpha,
            np.where(positive, 0, -bounds),
            np.where(positive, bounds, 0),
            groups,
        )


def _programs(model, X, y, weights):
    if hasattr(model, "classes_"):
        yield from _pairs(model, X, y, weights)
        return
    beta, zeros = np.zeros(len(X)), np.zeros(len(X))
    beta[model.support_] = dense(model.dual_coef_).ravel()
    product = kernel_times(model, X, beta)
    if hasattr(model, "offset_"):
        yield zeros, product, beta, zeros, weights, [zeros == 0]
        return
    bounds, epsilon, upper = model.C * weights, getattr(model, "epsilon", 0), np.arange(2 * len(X)) < len(X)
    # Under nu, multipliers that sum to less than C * nu a row mean a tube of width zero, and so one group.
    split = type(model).__name__.startswith("Nu") and np.abs(beta).sum() > model.nu * bounds.sum() * (1 - 1e-9)
    alpha, linear = np.r_[beta.clip(0), beta.clip(None, 0)], np.r_[y - epsilon, y + epsilon]
    yield (
        linear,
        np.tile(product, 2),
        alpha,
        np.r_[zeros, -bounds],
        np.r_[bounds, zeros],
        [upper, ~upper] if split else [upper | True],
    )


def gap_and_objective(model, X, y=None, weights=None):
    """The largest gap and the summed objective of the model's programs. Also asserts that they are feasible."""
    X = dense(X)
    gaps, objective = [0.0], 0.0
    for linear, product, alpha, low, high, groups in _programs(
        model, X, y, np.ones(len(X)) if weights is None else weights
    ):
        for bound in (low, high):  # Undoing nu's scaling is not exact.
            alpha = np.where(np.isclose(alpha, bound, rtol=1e-11, atol=0), bound, alpha)
        assert np.all((low <= alpha) & (alpha <= high))
        total = model.nu * high.sum() if hasattr(model, "offset_") else 0
        assert abs(alpha.sum() - total) <= 1e-9 * np.abs(alpha).sum()
        gaps += [kkt_gap((linear - product)[group], alpha[group], low[group], high[group]) for group in groups]
        objective += alpha @ (linear - product / 2)
    return max(gaps), objective


def true_gap(model, X, y=None, weights=None):
    return gap_and_objective(model, X, y, weights)[0]
