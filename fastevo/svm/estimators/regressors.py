"""`SVR` and `NuSVR`."""

from operator import itemgetter
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from fastevo.svm.dual.formulations import Solution, regress, target_unit
from fastevo.svm.dual.solver import Solver
from fastevo.svm.estimators.checks import check_target, check_values
from fastevo.svm.estimators.kernel_base import KernelMachine, Train
from fastevo.svm.model.predictor import LARGEST_ERROR, Predictor


class _Regressor(RegressorMixin, KernelMachine):
    C: float

    def _prepare(self, y: Any, weights: np.ndarray) -> tuple[np.ndarray, Train]:
        y = check_values(check_target(self, y, len(weights)))
        bounds = np.where(weights > 0, float(self.C), 0.0) * weights
        epsilon, nu = getattr(self, "epsilon", 0.0), getattr(self, "nu", 0.0)
        if nu and np.isinf(self.C):
            raise ValueError("NuSVR needs a finite C, since its multipliers sum to C * nu for each row.")

        def train(solver: Solver, X: Any, start: Solution | None) -> Predictor:
            solution = regress(solver, y, bounds, self.tol, epsilon=epsilon, nu=nu, start=start)
            tol = min(self.tol, LARGEST_ERROR) * target_unit(y[bounds > 0])
            return Predictor.of(solver.matrix, X, solution, tol)

        return bounds, train

    def predict(self, X: Any) -> np.ndarray:
        """The predicted value of each row, of shape (n_samples,)."""
        return self._apply(X, itemgetter(0))


class SVR(_Regressor):
    """Epsilon-support vector regression: a faster `sklearn.svm.SVR`.

    Parameters
    ----------
    C : float, default=1.0
        The cost of an error beyond `epsilon`. It may be infinite.
    epsilon : float, default=0.1
        Errors up to this size cost nothing.

    The other parameters and the attributes are as in `SVC`.

    Examples
    --------
    >>> from fastevo.svm import SVR
    >>> SVR(kernel="linear", C=10, epsilon=0).fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(2).tolist()
    [7.0]
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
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


class NuSVR(_Regressor):
    """Nu-support vector regression: a faster `sklearn.svm.NuSVR`.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the rows lie outside the tube, whose width the fit finds.
    C : float, default=1.0
        The cost of an error beyond the tube.

    The other parameters and the attributes are as in `SVC`.

    Examples
    --------
    >>> from fastevo.svm import NuSVR
    >>> NuSVR(kernel="linear", C=10).fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(2).tolist()
    [7.0]
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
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
