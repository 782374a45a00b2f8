"""Kernel and linear SVMs with scikit-learn's interface."""

from sklearn.svm import l1_min_c  # a closed formula, for the objective that `LinearSVC` shares with scikit-learn

from fastevo.svm.estimators.classifiers import SVC, NuSVC
from fastevo.svm.estimators.linear import LinearSVC, LinearSVR
from fastevo.svm.estimators.one_class import OneClassSVM
from fastevo.svm.estimators.regressors import SVR, NuSVR
from fastevo.svm.installation import install, uninstall
from fastevo.svm.report import FitReport
from fastevo.svm.tuning import SVCCV, SVRCV, LinearSVCCV, LinearSVRCV

__all__ = [
    "SVC",
    "SVCCV",
    "SVR",
    "SVRCV",
    "FitReport",
    "LinearSVC",
    "LinearSVCCV",
    "LinearSVR",
    "LinearSVRCV",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "install",
    "l1_min_c",
    "uninstall",
]

# Pickles then name each class where users import it, and outlive any move of its file.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
