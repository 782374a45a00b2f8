"""Class probabilities: a sigmoid for each pair (Platt 1999), coupled as in Wu, Lin and Weng (2004, method 2)."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastevo._native.bare import bare_helper, bare_jit
from fastevo.svm.dual.formulations import class_pairs, pair_of_coefficient
from fastevo.svm.model.predictor import Predictor

FOLDS = 5
_LEAST = 1e-7  # No pair is surer than this.


@bare_helper
def _log_loss(values: np.ndarray, positives: int, slope: float, offset: float) -> tuple[float, ...]:
    """Platt's loss with its first and second derivatives. The first `positives` values are of the positive class."""
    loss = by_slope = by_offset = slope_slope = slope_offset = offset_offset = 0.0
    for k in range(len(values)):
        # Targets short of 0 and 1 keep the sigmoid finite on separable values.
        target = (positives + 1) / (positives + 2) if k < positives else 1 / (len(values) - positives + 2)
        value = values[k]
        exponent = slope * value + offset
        small = math.exp(-abs(exponent))
        probability = (small if exponent > 0 else 1.0) / (1 + small)
        loss += target * exponent + max(-exponent, 0.0) + math.log(1 + small)
        error, bend = target - probability, probability * (1 - probability)
        by_slope, by_offset = by_slope + error * value, by_offset + error
        slope_slope, slope_offset = slope_slope + bend * value * value, slope_offset + bend * value
        offset_offset += bend
    return loss, by_slope, by_offset, slope_slope + 1e-12, slope_offset, offset_offset + 1e-12


@bare_jit
def fit_sigmoid(values: np.ndarray, positives: int) -> tuple[float, float]:
    """(A, B) for P(positive) = 1 / (1 + exp(A * value + B)), by damped Newton steps. A is never positive."""
    prior = math.log((len(values) - positives + 1) / (positives + 1))
    slope, offset, step = 0.0, prior, 1.0
    state = _log_loss(values, positives, slope, offset)
    for _ in range(200):
        loss, by_slope, by_offset, slope_slope, slope_offset, offset_offset = state
        determinant = slope_slope * offset_offset - slope_offset * slope_offset
        slope_change = (slope_offset * by_offset - offset_offset * by_slope) / determinant
        offset_change = (slope_offset * by_slope - slope_slope * by_offset) / determinant
        descent = by_slope * slope_change + by_offset * offset_change
        if not step * descent < -1e-10 * loss:
            break
        trial = _log_loss(values, positives, slope + step * slope_change, offset + step * offset_change)
        if trial[0] < loss + 1e-4 * step * descent:
            slope += step * slope_change
            offset += step * offset_change
            state = trial
            step = 1.0
        else:
            step /= 2
    return (slope, offset) if slope <= 0 else (0.0, prior)


def fit_sigmoids(
    X: Any,
    labels: np.ndarray,
    bounds: np.ndarray,
    train: Callable[[np.ndarray], Predictor],
    seed: int,
    n_jobs: int | None,
) -> np.ndarray:
    """(2, pairs): each pair's A and B, from decision values of rows that `train(bounds)` did not see."""
    rows = np.flatnonzero(bounds)
    rows = rows[np.random.default_rng(seed).permutation(len(rows))]
    rows = rows[np.argsort(labels[rows], kind="stable")]  # Dealing these out in turn stratifies the folds.
    n_classes = int(labels.max()) + 1
    counts, pairs = np.bincount(labels[rows], minlength=n_classes), pair_of_coefficient(n_classes)
    held_out = np.empty((len(rows), n_classes - 1))
    for fold in range(min(FOLDS, len(rows))):
        held, fold_bounds = rows[fold::FOLDS], bounds.copy()
        # A class's only row stays in: no model without it could say anything about that class.
        fold_bounds[held[counts[labels[held]] > 1]] = 0
        predictor, batch = train(fold_bounds), max(2**22 // pairs.size, 1)
        for start in range(0, len(held), batch):
            part = held[start : start + batch]
            values = predictor.apply(X[part], np.transpose, n_jobs)
            held_out[fold::FOLDS][start : start + batch] = np.take_along_axis(values, pairs[labels[part]], axis=1)
    by_class = np.split(held_out, counts.cumsum()[:-1])
    sigmoids = [
        fit_sigmoid(np.concatenate((by_class[first][:, second - 1], by_class[second][:, first])), counts[first])
        for first, second in zip(*class_pairs(n_classes), strict=True)
    ]
    return np.array(sigmoids).T.copy()


@bare_jit
def _couple(pairwise: np.ndarray, form: np.ndarray, out: np.ndarray) -> None:
    """For each row, minimise `p @ form @ p` over p that sum to 1, by solving `(form + 1) x = 1` and rescaling."""
    classes = len(form)
    for row in range(len(out)):
        x, pair = out[row], 0
        for i in range(classes):
            form[i, i] = x[i] = 1.0
        for i in range(classes):
            for j in range(i + 1, classes):
                first = pairwise[pair, row]
                form[i, i] += (1 - first) * (1 - first)
                form[j, j] += first * first
                form[i, j] = 1 - first * (1 - first)
                pair += 1
        # The matrix is positive definite, so elimination needs only its upper half and no pivoting.
        for i in range(classes):
            for j in range(i + 1, classes):
                factor, upper, lower = form[i, j] / form[i, i], form[i, j:], form[j, j:]
                for k in range(len(lower)):
                    lower[k] -= factor * upper[k]
                x[j] -= factor * x[i]
        for i in range(classes - 1, -1, -1):
            for j in range(i + 1, classes):
                x[i] -= form[i, j] * x[j]
            x[i] /= form[i, i]


def probabilities(values: np.ndarray, slopes: np.ndarray, offsets: np.ndarray, present: np.ndarray) -> np.ndarray:
    """(rows, classes) from (pairs, rows) decision values. A class that is not `present` gets 0."""
    first, second = class_pairs(len(present))
    pairs, classes = present[first] & present[second], np.count_nonzero(present)
    exponents = values[pairs] * slopes[pairs, None] + offsets[pairs, None]
    limit = -math.log(_LEAST)
    pairwise = 1 / (1 + np.exp(exponents.clip(-limit, limit, out=exponents), out=exponents))
    if classes == 2:
        shares = np.column_stack((pairwise[0], 1 - pairwise[0]))
    else:
        shares = np.empty((values.shape[1], classes))
        _couple(pairwise, np.empty((classes, classes)), shares)
        shares = shares.clip(_LEAST**2)
    out = np.zeros((values.shape[1], len(present)))
    out[:, present] = shares / shares.sum(axis=1, keepdims=True)
    return out
