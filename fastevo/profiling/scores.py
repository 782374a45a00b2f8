"""What a user judges a model by. Each kind of score is added up part by part, in constant memory."""

import math
from collections import Counter
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier, is_regressor

_MATRIX_CLASSES = 15  # beyond which the confusion matrix is too wide to print
_LISTED_CLASSES = 50
_LABEL_WIDTH = 24


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.nan


def _amount(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= value < 1e15 else f"{value:.4g}"


class ClassScores:
    """The confusion matrix, and what follows from it."""

    metric = "accuracy"

    def __init__(self) -> None:
        self._counts: Counter[tuple[Any, Any]] = Counter()  # by true and predicted class

    def add(self, y: Any, predicted: np.ndarray) -> Self:
        self._counts.update(zip(y.astype(np.result_type(y, predicted)).tolist(), predicted.tolist(), strict=True))
        return self

    @property
    def n_rows(self) -> int:
        return self._counts.total()

    @property
    def score(self) -> float:
        return _ratio(sum(count for (true, predicted), count in self._counts.items() if true == predicted), self.n_rows)

    @property
    def baseline(self) -> float:
        """The accuracy of always predicting the commonest class."""
        return self.as_dict()["majority_baseline"]

    def as_dict(self) -> dict[str, Any]:
        classes = sorted({label for pair in self._counts for label in pair})
        place = {label: k for k, label in enumerate(classes)}
        matrix = np.zeros((len(classes), len(classes)), np.int64)
        for (true, predicted), count in self._counts.items():
            matrix[place[true], place[predicted]] = count
        right, sizes = matrix.diagonal().tolist(), matrix.sum(axis=1).tolist()
        return {
            "rows": self.n_rows,
            "accuracy": self.score,
            "majority_class": classes[sizes.index(max(sizes))],
            "majority_baseline": max(sizes) / self.n_rows,
            "classes": classes,
            "confusion_matrix": matrix.tolist(),
            "precision": list(map(_ratio, right, matrix.sum(axis=0).tolist(), strict=True)),
            "recall": list(map(_ratio, right, sizes, strict=True)),
        }

    def lines(self) -> list[str]:
        scores = self.as_dict()
        labels = [f"{label:.15g}" if isinstance(label, float) else str(label) for label in scores["classes"]]
        labels = [" ".join(label.split())[:_LABEL_WIDTH] for label in labels]
        majority = labels[scores["classes"].index(scores["majority_class"])]
        lines = [
            f"{'accuracy':<18}{self.score:.4f}",
            f"{'majority baseline':<18}{scores['majority_baseline']:.4f}, by always predicting {majority}",
        ]
        shown = len(labels) if len(labels) <= _MATRIX_CLASSES else 0
        table = [["true \\ predicted" if shown else "class", *labels[:shown], "rows", "precision", "recall"]]
        for label, counts, *shares in zip(
            labels, scores["confusion_matrix"], scores["precision"], scores["recall"], strict=True
        ):
            ratios = ["-" if math.isnan(share) else f"{share:.3f}" for share in shares]
            table.append([label, *(f"{count:,}" for count in (*counts[:shown], sum(counts))), *ratios])
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        lines += ["", "Confusion matrix"] if shown else ["", "Classes (--json has them all, and the confusion matrix)"]
        for label, *cells in table[: _LISTED_CLASSES + 1]:
            lines.append("  ".join([label.ljust(first), *map(str.rjust, cells, widths, strict=True)]))
        return lines


class RegressionScores:
    """Errors in the target's units."""

    metric = "R2"
    baseline = 0.0  # of always predicting the mean

    def __init__(self) -> None:
        self.n_rows = 0
        self._mean = self._deviations = 0.0  # of the target; the second is a sum of squares
        self._squared_errors = self._absolute_errors = self._largest_error = 0.0

    def add(self, y: Any, predicted: np.ndarray) -> Self:
        if not len(y):
            return self
        y = y.astype(float)
        errors, shift, n_rows = np.abs(y - predicted), float(y.mean()) - self._mean, self.n_rows + len(y)
        self._deviations += len(y) * (float(y.var()) + shift**2 * self.n_rows / n_rows)  # Chan, Golub and LeVeque
        self._mean += shift * len(y) / n_rows
        self.n_rows = n_rows
        self._squared_errors += float(np.square(errors).sum())
        self._absolute_errors += float(errors.sum())
        self._largest_error = max(self._largest_error, float(errors.max()))
        return self

    @property
    def score(self) -> float:
        return 1 - _ratio(self._squared_errors, self._deviations)

    def as_dict(self) -> dict[str, Any]:
        return {
            "rows": self.n_rows,
            "r2": self.score,
            "rmse": math.sqrt(self._squared_errors / self.n_rows),
            "mae": self._absolute_errors / self.n_rows,
            "max_error": self._largest_error,
            "baseline_rmse": math.sqrt(self._deviations / self.n_rows),
        }

    def lines(self) -> list[str]:
        amounts = {name: _amount(value) for name, value in self.as_dict().items()}
        return [
            f"{'R2':<18}{self.score:.4f}",
            f"{'RMSE':<18}{amounts['rmse']}, against {amounts['baseline_rmse']} by always predicting the mean",
            f"{'MAE':<18}{amounts['mae']}",
            f"{'largest error':<18}{amounts['max_error']}",
        ]


class InlierScores:
    """The share of inliers, for a model that has no target."""

    metric = "inliers"
    baseline = math.nan

    def __init__(self) -> None:
        self.n_rows = self._inliers = 0

    def add(self, y: Any, predicted: np.ndarray) -> Self:
        self.n_rows += len(predicted)
        self._inliers += int(np.count_nonzero(predicted > 0))
        return self

    @property
    def score(self) -> float:
        return _ratio(self._inliers, self.n_rows)

    def as_dict(self) -> dict[str, Any]:
        return {"rows": self.n_rows, "inliers": self.score}

    def lines(self) -> list[str]:
        return [f"{'inliers':<18}{self.score:.4f}"]


type Scores = ClassScores | RegressionScores | InlierScores


def scores_for(estimator: Any) -> Scores:
    """Empty scores of the kind that suits an estimator."""
    if is_classifier(estimator):
        return ClassScores()
    return RegressionScores() if is_regressor(estimator) else InlierScores()
