"""The objectives of the linear SVMs, in plain NumPy."""

from typing import Any

import numpy as np


def objective(model: Any, X: Any, y: np.ndarray, sample_weight: np.ndarray | None = None) -> float:
    """What a fitted `LinearSVC` or `LinearSVR`, of either library, minimises: summed over its classes' problems.

    A `class_weight` must be None or a dict.
    """
    coefficients = np.atleast_2d(model.coef_)
    intercepts = np.broadcast_to(model.intercept_, len(coefficients))
    weights = np.column_stack([coefficients, intercepts / model.intercept_scaling])
    outputs = X @ coefficients.T + intercepts
    costs = model.C * (np.ones(len(y)) if sample_weight is None else sample_weight)
    power = 2 if model.loss.startswith("squared") else 1
    penalty = (weights**2).sum() / 2
    if not hasattr(model, "classes_"):
        return float(penalty + costs @ np.maximum(np.abs(y - outputs[:, 0]) - model.epsilon, 0) ** power)

    is_label = y[:, None] == model.classes_
    class_weights = np.array([(model.class_weight or {}).get(label, 1.0) for label in model.classes_])
    weighted_costs = costs * (is_label @ class_weights)
    if model.multi_class == "crammer_singer":
        if len(model.classes_) == 2:  # `coef_` is the difference of two opposite weight vectors.
            outputs = np.hstack([-outputs, outputs]) / 2
            penalty /= 2
        margins = outputs - outputs[is_label][:, None] + ~is_label
        return float(penalty + weighted_costs @ margins.max(axis=1))

    if model.penalty == "l1":
        penalty = np.abs(weights).sum()
    if len(model.classes_) == 2:
        signs, row_costs = np.where(is_label[:, 1:], 1, -1), weighted_costs[:, None]
    else:
        signs, row_costs = np.where(is_label, 1, -1), np.where(is_label, weighted_costs[:, None], costs[:, None])
    return float(penalty + (row_costs * np.maximum(1 - signs * outputs, 0) ** power).sum())
