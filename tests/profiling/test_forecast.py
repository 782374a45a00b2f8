import pytest
from sklearn.datasets import make_classification

from fastevo.datasets import Dataset
from fastevo.profiling.fits import Fit
from fastevo.profiling.forecast import predict_seconds, predict_support, solver_bytes
from fastevo.svm import SVC, SVR, FitReport


def quadratic_fit(rows):
    report = FitReport(float32_values=rows**2, steps=rows)
    report.seconds["gradient updates"] = 1e-9 * rows**2
    return Fit(rows, round(10 * rows**0.5), report)


def test_a_power_law_is_continued():
    fits = [quadratic_fit(rows) for rows in (100, 2500, 5000, 10_000)]
    seconds, support = predict_seconds(fits, 10**6), predict_support(fits, 10**6)
    assert (seconds.expected, support.expected) == pytest.approx((1000, 10_000), rel=0.01)
    assert seconds.low < seconds.expected < seconds.high
    assert support.low < support.expected < support.high


def test_one_fit_is_enough_and_support_never_exceeds_the_rows():
    assert predict_seconds([quadratic_fit(100)], 1000).expected == pytest.approx(1e-3)
    assert predict_support([quadratic_fit(100)], 1000).high == 1000


@pytest.mark.parametrize("estimator", [SVC(), SVR()], ids=repr)
def test_the_solvers_memory_is_known_without_fitting(estimator):
    X, y = make_classification(3000, random_state=0)
    assert solver_bytes(estimator, Dataset(X, y)) == estimator.fit(X, y).fit_report_.memory_bytes > 0
