import numpy as np
import pytest
from scipy import integrate, stats
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from fastevo.es.parts.mixed.acquisition import log_expected_improvement
from fastevo.es.parts.mixed.gaussian_process import GaussianProcess

RNG = np.random.default_rng(0)
FEATURES, VALUES, OWNERS = RNG.random((30, 4)), RNG.normal(size=30), np.array([0, 1, 1, 2])
PARAMETERS = np.log([0.3, 0.8, 2.0, 1.5, 0.01])


def test_the_posterior_is_scikit_learns():
    peer = GaussianProcessRegressor(1.5 * Matern([0.3, 0.8, 0.8, 2.0], nu=2.5), alpha=0.01, optimizer=None)
    points = RNG.random((9, 4))
    expected = peer.fit(FEATURES, VALUES).predict(points, return_std=True)
    np.testing.assert_allclose(GaussianProcess(FEATURES, OWNERS, VALUES, PARAMETERS).predict(points), expected, 1e-6)


def test_the_gradient_is_that_of_the_deviance():
    expected = approx_fprime(PARAMETERS, lambda at: GaussianProcess(FEATURES, OWNERS, VALUES, at).deviance(), 1e-6)
    gradient = GaussianProcess(FEATURES, OWNERS, VALUES, PARAMETERS).deviance_gradient()
    np.testing.assert_allclose(gradient, expected, 1e-3)


@pytest.mark.parametrize("mean", [-3, 0, 1, 12])
def test_the_expected_improvement_is_its_integral(mean):
    expected = integrate.quad(lambda y: -y * stats.norm.pdf(y, mean, 2), -40, 0, epsabs=0)[0]
    assert np.exp(log_expected_improvement(0, np.array([mean]), np.array([2.0]))) == pytest.approx(expected, rel=1e-6)
