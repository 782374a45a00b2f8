import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_blobs

from fastevo.profiling import profile
from fastevo.svm import SVC, NuSVC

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
    advice = " ".join(profile(estimator, rows, target).advice)
    assert [sign for sign in SIGNS if sign in advice] == expected


def test_standardizing_answers_the_advice_on_scales():
    assert profile(SVC(), UNEVEN, y, standardize=True).advice == []
