import numpy as np
import pytest
import sklearn.svm
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_friedman1
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastevo import svm
from fastevo.profiling import profile

X, y = make_friedman1(200, 5, random_state=0)


@pytest.mark.parametrize("name", ["SVR", "NuSVR"])
@pytest.mark.parametrize(("unit", "offset"), [(1e4, 1e7), (1e-5, 0)])
def test_the_model_is_that_of_a_standardized_target(name, unit, offset):
    target = unit * y + offset
    result = profile(getattr(svm, name)(C=3), X, target, standardize=True)
    peer = make_pipeline(StandardScaler(), getattr(sklearn.svm, name)(C=3))
    expected = TransformedTargetRegressor(peer, transformer=StandardScaler()).fit(X, target).predict(X)
    np.testing.assert_allclose(result.model.predict(X), expected, rtol=0, atol=0.01 * target.std())
    assert result.estimator == f"{name}(C=3)" and result.scores.as_dict()["r2"] > 0.8


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
def test_a_linear_model_is_close_to_that_of_a_standardized_target(loss):
    target = 1e4 * y + 1e7
    model = profile(svm.LinearSVR(loss=loss, epsilon=0.2, C=0.1), X, target, standardize=True).model
    peer = make_pipeline(StandardScaler(), sklearn.svm.LinearSVR(loss=loss, epsilon=0.2, C=0.1, max_iter=10**5))
    expected = TransformedTargetRegressor(peer, transformer=StandardScaler()).fit(X, target).predict(X)
    np.testing.assert_allclose(model.predict(X), expected, rtol=0, atol=0.05 * target.std())


@pytest.mark.parametrize(("unit", "advised"), [(1e4, True), (0.3, False), (1e-3, True)])
def test_a_target_that_needs_scaling_gets_that_advice(unit, advised):
    advice = profile(svm.SVR(), X, unit * y).advice
    assert any("target" in piece and "--standardize" in piece for piece in advice) == advised
