"""`OneClassSVM`."""

from operator import itemgetter
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from fastevo.svm.dual.formulations import Solution, solve_one_class
from fastevo.svm.dual.solver import Solver
from fastevo.svm.estimators.kernel_base import KernelMachine, Train
from fastevo.svm.model.predictor import Predictor
from fastevo.svm.model.votes import winners


class OneClassSVM(OutlierMixin, KernelMachine):
    """Unsupervised outlier detection: a faster `sklearn.svm.OneClassSVM`.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the training rows are outliers.

    The other parameters and the attributes are as in `SVC`, and `offset_` is `-intercept_`.

    Examples
    --------
    >>> from fastevo.svm import OneClassSVM
    >>> OneClassSVM(nu=0.1).fit([[0], [1], [2]]).predict([[1], [9]]).tolist()
    [1, -1]
    """

    nu: float
    _shift_invariant = False

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def _prepare(self, y: Any, weights: np.ndarray) -> tuple[np.ndarray, Train]:
        def train(solver: Solver, X: Any, start: Solution | None) -> Predictor:
            return Predictor.of(solver.matrix, X, solve_one_class(solver, weights, self.tol, self.nu, start), self.tol)

        return weights, train

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the region that holds most rows of `X`. `y` is ignored; the rest is as in `SVC.fit`."""
        return super().fit(X, y, sample_weight)

    @property
    def offset_(self) -> np.ndarray:
        """The negated `intercept_`."""
        return -self.intercept_

    def decision_function(self, X: Any) -> np.ndarray:
        """Positive for inliers and negative for outliers, of shape (n_samples,)."""
        return self._apply(X, itemgetter(0))

    def score_samples(self, X: Any) -> np.ndarray:
        """The decision function without its intercept."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """1 for inliers and -1 for outliers, of shape (n_samples,)."""
        return 1 - 2 * self._apply(X, winners)
