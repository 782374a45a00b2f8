import numpy as np
import scipy.sparse as sp
from sklearn.datasets import make_classification

from fastevo.datasets import Dataset
from fastevo.profiling.peers import compare
from fastevo.svm import SVC, SVR


def test_a_peer_gets_the_same_problem():
    X, y = make_classification(300, random_state=0)
    data = Dataset(sp.csr_matrix(X), y)
    model = SVR(C=5, kernel="poly", epsilon=0.3).fit(data.X, y)
    result = compare("scikit-learn", model, data, 60)
    assert (result.outcome, result.agreement, result.agrees) == ("finished", 1, True)
    assert result.speed_up == result.seconds / model.fit_report_.total_seconds


def test_a_slow_peer_is_ended():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200_000, 5)), rng.integers(2, size=200_000)
    result = compare("scikit-learn", SVC().fit(X[:50], y[:50]), Dataset(X, y), 0.05)
    assert (result.outcome, result.seconds, result.agrees) == ("timed out", 0.05, None)
