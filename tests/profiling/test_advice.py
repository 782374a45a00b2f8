import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_blobs

from fastevo.profiling import advice, profile
from fastevo.svm import SVC, SVR, NuSVC

X, y = make_blobs(400, 5, centers=2, cluster_std=3, random_state=0)
UNEVEN = X * [1e4, 1, 1, 1, 1]
AGES = np.random.default_rng(0).normal(40, 5, 400).round()
SIGNS = ("scales", "Nearly all", "identity", "at the bound", "regression")


@pytest.mark.parametrize(
    ("estimator", "rows", "target", "expected"),
    [
        (SVC(), X, y, []),
        (NuSVC(), X, y, []),
        (SVC(C=10), *make_blobs(780, 5, centers=26, cluster_std=0.3, random_state=0), []),
        (NuSVC(nu=0.8), UNEVEN, y, ["scales"]),
        (NuSVC(nu=0.8), sp.csr_matrix(UNEVEN), y, ["scales"]),
        (SVC(C=10, gamma=100), X, y, ["Nearly all", "identity"]),
        (SVC(C=0.02), X, y, ["at the bound"]),
        (SVC(C=1000), AGES[:, None], AGES, ["regression"]),
    ],
)
def test_advice_comes_only_with_its_cause(estimator, rows, target, expected):
    given = " ".join(profile(estimator, rows, target).advice)
    assert [sign for sign in SIGNS if sign in given] == expected


def test_standardizing_answers_the_advice_on_scales():
    assert not any(sign in piece for piece in profile(SVC(), UNEVEN, y, standardize=True).advice for sign in SIGNS)


@pytest.mark.parametrize("test_rows", [0, 100])
@pytest.mark.parametrize(
    ("estimator", "target", "linear"),
    [
        (SVC(), y, "LinearSVC"),
        (SVC(), np.abs(X[:, 0] - X[:, 0].mean()) > 2, None),
        (SVR(), 1e4 * X[:, 0] + 1e7, "LinearSVR"),
        (SVR(), (X[:, 0] - X[:, 0].mean()) ** 2, None),
    ],
)
def test_a_linear_model_is_advised_where_it_scores_as_well(estimator, target, linear, test_rows):
    test = (X[:test_rows], target[:test_rows]) if test_rows else None
    given = profile(estimator, X[test_rows:], target[test_rows:], test=test, standardize=True).advice
    assert [piece.split()[-1] for piece in given if "linear" in piece] == ([f"{linear}."] if linear else [])


def test_a_long_forecast_makes_the_linear_model_the_practical_choice(monkeypatch):
    monkeypatch.setattr(advice, "_LONG_FIT", 1)
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300_000, 8))
    result = profile(SVC(), rows, rows[:, 0] * rows[:, 1] + rng.normal(size=300_000) > 0, budget=1)
    assert result.linear_score < 0.6 < result.scores.scores.score
    assert "practical choice" in result.advice[-1] and "LinearSVC" in result.advice[-1]
