import numpy as np
import pytest
from sklearn import metrics

from fastevo.profiling.scores import ClassScores, RegressionScores


def in_parts(scores, y, predicted):
    for rows in np.split(np.arange(len(y)), [0, 1, 30]):
        scores.add(y[rows], predicted[rows])
    return scores


@pytest.mark.parametrize("n_classes", [2, 5, 60])
def test_class_scores_are_scikit_learns(n_classes):
    y, predicted = np.random.default_rng(n_classes).geometric(1 / n_classes, (2, 200)).clip(max=n_classes)
    scores = in_parts(ClassScores(), y, predicted.astype(float))
    found = scores.as_dict()
    assert found["confusion_matrix"] == metrics.confusion_matrix(y, predicted).tolist()
    expected = metrics.precision_recall_fscore_support(y, predicted, zero_division=np.nan)[:2]
    np.testing.assert_allclose([found["precision"], found["recall"]], expected)
    assert (found["accuracy"], found["majority_baseline"]) == (np.mean(y == predicted), np.bincount(y).max() / 200)
    assert max(map(len, scores.lines())) < 100


def test_regression_scores_are_scikit_learns_far_from_zero():
    y, noise = np.random.default_rng(0).normal(size=(2, 100)) + [[1e8], [0]]
    found = in_parts(RegressionScores(), y, y + noise / 3).as_dict()
    peers = {"r2": metrics.r2_score, "rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error}
    for name, metric in (peers | {"max_error": metrics.max_error}).items():
        assert found[name] == pytest.approx(metric(y, y + noise / 3))
    assert found["baseline_rmse"] == pytest.approx(y.std())
