"""`LinearSVCCV` and `LinearSVRCV`."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from fastevo.svm.estimators.checks import check_rows
from fastevo.svm.estimators.linear import LinearSVC, LinearSVR
from fastevo.svm.estimators.linear_base import FLOAT_TYPES
from fastevo.svm.tuning.base import BaseSearchCV, refits
from fastevo.svm.tuning.study import LinearStudy


class _LinearSearch(BaseSearchCV):
    _study_class = LinearStudy

    def _checked_rows(self, X: Any) -> tuple[Any, Any]:
        return check_rows(self, X, reset=True, dtypes=FLOAT_TYPES), self._model(n_jobs=1)

    @property
    def coef_(self) -> np.ndarray:
        """That of `best_estimator_`."""
        return self._best.coef_

    @property
    def intercept_(self) -> Any:
        """That of `best_estimator_`."""
        return self._best.intercept_


class LinearSVCCV(ClassifierMixin, _LinearSearch):
    """A `LinearSVC` whose C is chosen by cross-validation. Each fit starts from that of the next lower C.

    Parameters
    ----------
    Cs : list or int, optional
        The values to try, or how many to take from a range set by the data. Without it, CMA-ES proposes them.
    n_candidates : int or None, default=16
        Without `Cs`, how many to try.

    The other parameters are those of `SVCCV` and `LinearSVC`. The attributes are `SVCCV`'s, `coef_` and `intercept_`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastevo.svm import LinearSVCCV
    >>> LinearSVCCV(Cs=[0.0001, 1]).fit(*load_iris(return_X_y=True)).best_params_
    {'C': 1}
    """

    _model_class = LinearSVC
    _axes = ("C",)
    score = vars(BaseSearchCV)["score"]  # and not the mixin's, which ignores `scoring`

    def __init__(
        self,
        *,
        Cs: Any = None,
        n_candidates: int | None = 16,
        max_time: float | None = None,
        halving: bool = True,
        cv: Any = 5,
        scoring: Any = None,
        refit: bool | str = True,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        multi_class: str = "ovr",
        class_weight: dict[Any, float] | str | None = None,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        random_state: Any = None,
    ) -> None:
        self._keep_parameters(locals())

    @available_if(refits)
    def decision_function(self, X: Any) -> np.ndarray:
        """The decision values of `best_estimator_`."""
        return self._best.decision_function(X)


class LinearSVRCV(RegressorMixin, _LinearSearch):
    """A `LinearSVR` whose C and epsilon are chosen by cross-validation.

    Parameters
    ----------
    Cs, epsilons : list or int, optional
        The grid, as in `SVRCV`. With neither, CMA-ES searches both.
    n_candidates : int or None, default=24

    The other parameters are those of `SVRCV` and `LinearSVR`. The attributes are as in `LinearSVCCV`.

    Examples
    --------
    >>> import numpy as np
    >>> from fastevo.svm import LinearSVRCV
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> LinearSVRCV().fit(X, X @ [300, -200]).best_score_ > 0.99
    True
    """

    _model_class = LinearSVR
    _axes = ("C", "epsilon")
    score = vars(BaseSearchCV)["score"]

    def __init__(
        self,
        *,
        Cs: Any = None,
        epsilons: Any = None,
        n_candidates: int | None = 24,
        max_time: float | None = None,
        halving: bool = True,
        cv: Any = 5,
        scoring: Any = None,
        refit: bool | str = True,
        loss: str = "epsilon_insensitive",
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        random_state: Any = None,
    ) -> None:
        self._keep_parameters(locals())
