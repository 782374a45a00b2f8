"""Scores on rows that a model has not seen: the test rows or, without any, folds of the training rows."""

import math
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from fastevo.datasets.dataset import Dataset, stratified_order
from fastevo.profiling.fits import fit_quietly, without_probability
from fastevo.profiling.scores import Scores, scores_for

ENOUGH_ROWS = 2000  # to know an accuracy to about a point
_FOLDS = 5
_FOLD_SECONDS = 5.0  # for all folds together, going by the whole fit's time
_LEAST_ROWS = 2 * _FOLDS


class Assessment(NamedTuple):
    """`scores` on test rows if `folds` is 0, and otherwise on that many of five folds."""

    scores: Scores
    folds: int = 0

    def as_dict(self) -> dict[str, Any]:
        return self.scores.as_dict() | {"folds": self.folds}

    def lines(self) -> list[str]:
        method = f", by cross-validation ({self.folds} of {_FOLDS} folds)" if self.folds else ""
        return [f"Scores on {self.scores.n_rows:,} unseen rows{method}", *self.scores.lines()]


def cross_validate(estimator: Any, data: Dataset, seed: int, folds: int) -> Assessment:
    """Score copies of `estimator` on the first few of five folds."""
    order = stratified_order(data.X.shape[0], data.y if is_classifier(estimator) else None, seed)
    scores, estimator = scores_for(estimator), without_probability(estimator)
    # The order starts with a row of each class, so that fold comes last.
    for held in np.array_split(order, _FOLDS)[::-1][:folds]:
        weights, fold = np.ones(len(order)), data.take(np.sort(held))
        weights[held] = 0  # Leaving these rows out would copy all the others.
        scores.add(fold.y, fit_quietly(estimator, data, weights).predict(fold.X))
    return Assessment(scores, folds)


def assess(model: Any, data: Dataset, seed: int) -> Assessment | None:
    """Score a model that was fitted to `data`. None if that needs further fits, and they would be slow or fail."""
    if data.X_test is not None:
        return Assessment(scores_for(model).add(data.y_test, model.predict(data.X_test)))
    n_rows = data.X.shape[0]
    affordable = int(_FOLD_SECONDS / max(model.fit_report_.total_seconds, _FOLD_SECONDS / _FOLDS))
    if not affordable or n_rows < _LEAST_ROWS:
        return None
    try:
        return cross_validate(model, data, seed, min(affordable, math.ceil(_FOLDS * ENOUGH_ROWS / n_rows)))
    except ValueError:  # such as a fold that lacks one of two classes
        return None
