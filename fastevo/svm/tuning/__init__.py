"""Searches of an SVM's parameters under cross-validation.

`estimators` check the input, and a `strategy` proposes candidates. The `dispatcher` groups those into paths along C,
one for each fold and kernel, and hands them to joblib. A worker solves and scores a `path` on the `study`'s data.
"""

from fastevo.svm.tuning.estimators import SVCCV, SVRCV
from fastevo.svm.tuning.linear import LinearSVCCV, LinearSVRCV

__all__ = ["SVCCV", "SVRCV", "LinearSVCCV", "LinearSVRCV"]
