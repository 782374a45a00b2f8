import numpy as np
import pytest
import sklearn.svm
from scipy.optimize import minimize
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss

from fastevo.svm import SVC, NuSVC
from fastevo.svm.model.probability import fit_sigmoid, probabilities


@pytest.mark.parametrize("separation", [0.3, 2, 50])
def test_the_sigmoid_minimises_platts_loss(separation):
    positive = np.arange(100) < 30
    values = np.random.default_rng(0).normal(size=100) + separation * positive
    targets = np.where(positive, 31 / 32, 1 / 72)

    def loss(parameters):
        exponents = parameters[0] * values + parameters[1]
        return np.sum(targets * exponents + np.logaddexp(0, -exponents))

    np.testing.assert_allclose(fit_sigmoid(values, 30), minimize(loss, [0, 0]).x, atol=1e-3)


def test_coupling_recovers_consistent_probabilities():
    expected = np.random.default_rng(0).dirichlet(np.ones(7), 20)
    first, second = np.triu_indices(7, 1)
    log_odds = np.log(expected[:, first] / expected[:, second]).T.copy()
    np.testing.assert_allclose(
        probabilities(log_odds, -np.ones(21), np.zeros(21), np.ones(7, bool)), expected, atol=1e-9
    )


@pytest.mark.parametrize("cls", [SVC, NuSVC])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_probabilities_are_as_good_as_scikit_learns_and_repeatable(cls, n_classes):
    X, y = make_classification(2000, 10, n_informative=6, n_classes=n_classes, random_state=0)
    makers = cls, cls, getattr(sklearn.svm, cls.__name__)
    models = [make(probability=True, random_state=3).fit(X[:1000], y[:1000]) for make in makers]
    ours, again, theirs = (model.predict_proba(X[1000:]) for model in models)
    np.testing.assert_array_equal(ours, again)
    assert np.abs(ours - theirs).mean() < 0.02
    assert log_loss(y[1000:], ours) < 1.03 * log_loss(y[1000:], theirs)
    np.testing.assert_allclose(models[0].to_sklearn().predict_proba(X[1000:]), ours, atol=0.01)
