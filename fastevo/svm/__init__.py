"""Kernel SVMs with scikit-learn's interface."""

from fastevo.svm.classifiers import SVC, NuSVC
from fastevo.svm.one_class import OneClassSVM
from fastevo.svm.regressors import SVR, NuSVR
from fastevo.svm.report import FitReport
from fastevo.svm.search import SVCCV, SVRCV

__all__ = ["SVC", "SVCCV", "SVR", "SVRCV", "FitReport", "NuSVC", "NuSVR", "OneClassSVM"]

# Pickles then name each class where users import it, and outlive any move of its file.
for _name in __all__:
    globals()[_name].__module__ = __name__
