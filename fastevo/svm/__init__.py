"""Kernel SVMs with scikit-learn's interface."""

from fastevo.svm.estimators.classifiers import SVC, NuSVC
from fastevo.svm.estimators.one_class import OneClassSVM
from fastevo.svm.estimators.regressors import SVR, NuSVR
from fastevo.svm.report import FitReport
from fastevo.svm.tuning import SVCCV, SVRCV

__all__ = ["SVC", "SVCCV", "SVR", "SVRCV", "FitReport", "NuSVC", "NuSVR", "OneClassSVM"]

# Pickles then name each class where users import it, and outlive any move of its file.
for _name in __all__:
    globals()[_name].__module__ = __name__
