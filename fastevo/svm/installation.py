"""Puts fastevo's estimators in `sklearn.svm`, for libraries that import them from there."""

import sklearn.svm
from sklearn.svm import _classes

from fastevo.svm.estimators.classifiers import SVC, NuSVC
from fastevo.svm.estimators.linear import LinearSVC, LinearSVR
from fastevo.svm.estimators.one_class import OneClassSVM
from fastevo.svm.estimators.regressors import SVR, NuSVR

_ESTIMATORS = (SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC, LinearSVR)


def install() -> None:
    """Make `sklearn.svm.SVC` and the six other estimators fastevo's, in this process, until `uninstall()`.

    Call it before importing the libraries that should use them: a module that has already run
    `from sklearn.svm import SVC` keeps scikit-learn's. So do `to_sklearn()`, and pickles of scikit-learn's models.

    Examples
    --------
    >>> import fastevo.svm, sklearn.svm
    >>> fastevo.svm.install()
    >>> sklearn.svm.SVC is fastevo.svm.SVC
    True
    >>> fastevo.svm.uninstall()
    """
    # scikit-learn defines the classes in `_classes`, where pickles find them. That module is left as it is.
    for estimator in _ESTIMATORS:
        setattr(sklearn.svm, estimator.__name__, estimator)


def uninstall() -> None:
    """Put scikit-learn's estimators back in `sklearn.svm`. A module that imported fastevo's meanwhile keeps them."""
    for estimator in _ESTIMATORS:
        if getattr(sklearn.svm, estimator.__name__) is estimator:
            setattr(sklearn.svm, estimator.__name__, getattr(_classes, estimator.__name__))
