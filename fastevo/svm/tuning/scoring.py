"""Scorers, and the two default scores without scikit-learn's checks, which take as long as a small fit."""

import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring


class Metric(NamedTuple):
    scorer: Callable[..., float] | None  # None for accuracy, or R² in regression
    weighted: bool  # whether the scorer is given sample weights

    def score(self, model: Any, X: Any, y: np.ndarray, weights: np.ndarray) -> float:
        if self.scorer is None:
            return (accuracy if is_classifier(model) else r_squared)(y, model.predict(X), weights)
        score = self.scorer(model, X, y, **({"sample_weight": weights} if self.weighted else {}))
        if isinstance(score, dict) or np.ndim(score):
            raise ValueError(f"A scorer must return one number. For several, pass a dict of scorers. Got {score!r}.")
        return float(score)


def scorings(scoring: Any) -> dict[str, Any]:
    """Each scoring by the name that it has in `cv_results_`."""
    if not isinstance(scoring, (dict, list, tuple, set)):
        return {"score": scoring}
    if not scoring or not all(isinstance(name, str) for name in scoring):
        raise ValueError(f"Several scorings must be a list of names, or a dict with names as keys. Got {scoring!r}.")
    return scoring if isinstance(scoring, dict) else {name: name for name in scoring}


def metric(model: Any, scoring: Any, has_weights: bool) -> Metric:
    if scoring is None or scoring == ("accuracy" if is_classifier(model) else "r2"):
        return Metric(None, has_weights)
    scorer = check_scoring(model, scoring)
    if not any(hasattr(model, name) for name in np.atleast_1d(getattr(scorer, "_response_method", "predict"))):
        if not is_classifier(model):
            raise ValueError(f"The scoring {scoring!r} is for classes. Choose one for regression, such as 'r2'.")
        if not hasattr(model, "probability"):
            raise ValueError(f"The scoring {scoring!r} needs probabilities, which a linear SVM does not give.")
        raise ValueError(f"The scoring {scoring!r} needs probabilities: set probability=True, or --probability.")
    weighted = "sample_weight" in inspect.signature(getattr(scorer, "_score_func", scorer)).parameters
    if has_weights and not weighted:
        warnings.warn(f"The scoring {scorer} does not support sample_weight, so scores are unweighted.", stacklevel=2)
    return Metric(scorer, has_weights and weighted)


def check_classes(scoring: Any, classes: list[Any]) -> None:
    """Refuse a scoring that takes the label 1 for the positive one of two classes, if these are not such."""
    for name in scorings(scoring).values():
        if name in ("f1", "precision", "recall", "jaccard") and (len(classes) > 2 or 1 not in classes):
            other = f"{name}_macro"
        elif name == "average_precision" and len(classes) == 2 and 1 not in classes:
            other = "roc_auc"
        elif name == "roc_auc" and len(classes) > 2:
            raise ValueError(f"The scoring 'roc_auc' needs two classes, not {len(classes)}: score by 'roc_auc_ovr'.")
        else:
            continue
        labels = ", ".join(map(repr, classes[:4])) + (", ..." if len(classes) > 4 else "")
        raise ValueError(
            f"The scoring {name!r} needs two classes, of which the positive one is labelled 1. "
            f"The labels are {labels}: score by {other!r}, or relabel them."
        )


def accuracy(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> float:
    return float(weights[truth == predicted].sum() / weights.sum()) if weights.any() else math.nan


def r_squared(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> float:
    if len(truth) < 2 or not weights.any():
        return math.nan
    errors = (weights * (truth - predicted) ** 2).sum()
    spread = (weights * (truth - np.average(truth, weights=weights)) ** 2).sum()
    if not spread:  # as scikit-learn scores a constant target
        return 0.0 if errors else 1.0
    return float(1 - errors / spread)
