"""scikit-learn's own SVM tests, as installed, with fastevo's estimators swapped in."""

from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import pytest
import sklearn.svm

import fastevo.svm

NAMES = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR")
SKIPPED = {
    "test_svr_errors": "a bug that fastevo fixes: it expects fit to accept a kernel matrix of the wrong shape",
    "test_tweak_params": "private interface: it replaces _dual_coef_",
    "test_svc_raises_error_internal_representation": "private interface: it alters _n_support",
    "test_probability_raises_futurewarning": "deprecation warning: fastevo keeps probability=True",
    "test_svc_nusvc_probA_probB_deprecated": "deprecation warning: fastevo keeps probA_ and probB_",
}


def _import_swapped(name):
    """Decorators take the classes at import; test bodies look them up later, in the module's `svm`."""
    with mock.patch.multiple(sklearn.svm, **{estimator: getattr(fastevo.svm, estimator) for estimator in NAMES}):
        module = import_module(f"sklearn.svm.tests.{name}")
        module.svm = SimpleNamespace(**vars(sklearn.svm))
    return module


@pytest.fixture
def global_random_seed():
    return 42  # scikit-learn's default


for _module in map(_import_swapped, ("test_svm", "test_sparse")):
    for _name, _test in vars(_module).items():
        if _name.startswith("test_") and callable(_test):
            _marked = pytest.mark.skip(reason=SKIPPED[_name])(_test) if _name in SKIPPED else _test
            globals()[f"{_module.__name__.rpartition('.')[2]}__{_name}"] = _marked


def test_the_estimators_are_swapped_in():
    module = import_module("sklearn.svm.tests.test_svm")
    assert module.svm.SVC is fastevo.svm.SVC
    assert module.NuSVR is fastevo.svm.NuSVR
    assert sklearn.svm.SVC is not fastevo.svm.SVC
