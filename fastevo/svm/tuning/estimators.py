"""`SVCCV` and `SVRCV`."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from fastevo.svm.estimators.checks import check_kernel_result, check_rows, count_rows
from fastevo.svm.estimators.classifiers import SVC
from fastevo.svm.estimators.regressors import SVR
from fastevo.svm.tuning.base import BaseSearchCV, refits
from fastevo.svm.tuning.study import KernelStudy


def _offers_probability(search: Any) -> bool:
    return refits(search) and bool(search._model().predict_proba)


class _KernelSearch(BaseSearchCV):
    kernel: Any
    _study_class = KernelStudy

    def _checked_rows(self, X: Any) -> tuple[Any, Any]:
        if callable(self.kernel):
            matrix = check_kernel_result(self.kernel(X, X), (count_rows(X), count_rows(X)))
            return matrix, self._model(n_jobs=1, kernel="precomputed")
        if self.kernel == "precomputed" and sp.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported.")
        X = check_rows(self, X, reset=True)
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(
                f"Precomputed matrix must be a square matrix. Input is a {X.shape[0]}x{X.shape[1]} matrix."
            )
        return X, self._model(n_jobs=1)


class SVCCV(ClassifierMixin, _KernelSearch):
    """An `SVC` whose C and gamma are chosen by cross-validation: from a grid if one is given, else by CMA-ES.

    Parameters
    ----------
    Cs, gammas : list or int, optional
        The grid's values, or how many to take from a range set by the data. `gammas` may hold "scale" and "auto".
        If only one is given, the other parameter keeps `SVC`'s default.
    n_candidates : int or None, default=40
        Without a grid, how many candidates to try. With None, only `max_time` ends the search.
    max_time : float, optional
        Seconds after which the search ends, and unfinished candidates are left out. The refit comes on top.
    halving : bool, default=True
        Without a grid, whether early candidates train on part of a large fold. The best is one that had the most.
    cv : int, splitter or iterable of (train, test), default=5
        As in `GridSearchCV`: an int gives stratified folds, without shuffling.
    scoring : str, callable, list or dict, optional
        As in `GridSearchCV`. The default is accuracy.
    refit : bool or str, default=True
        Whether to fit the best candidate to all rows. With several scorings, the name of the one that chooses it.
    n_jobs : int, optional
        Workers; by default every free core, or all of a joblib backend's. Scores do not depend on it.
    cache_size : float, default=200
        A bound, in MB, on each worker's stored kernel values.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int or RandomState, optional
        Seeds CMA-ES, halving and `probability`. None is the same as 0.

    The other parameters are those of `SVC`, and hold for every fit.

    Attributes
    ----------
    best_params_ : dict
    best_score_ : float
        The best candidate's mean over the folds.
    best_estimator_ : SVC
    cv_results_ : dict
        In `GridSearchCV`'s layout. Without a grid, "n_resources" holds the rows that each candidate trained on.
    best_index_, classes_, feature_names_in_, n_features_in_, n_splits_, refit_time_
        As in `GridSearchCV`.
    n_iter_
        That of `best_estimator_`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastevo.svm import SVCCV
    >>> search = SVCCV(Cs=[0.01, 1], gammas=[0.001, 0.1]).fit(*load_iris(return_X_y=True))
    >>> search.best_params_, round(search.best_score_, 2)
    ({'C': 1, 'gamma': 0.1}, 0.98)
    """

    _model_class = SVC
    _axes = ("C", "gamma")
    score = vars(BaseSearchCV)["score"]  # and not the mixin's, which ignores `scoring`

    def __init__(
        self,
        *,
        Cs: Any = None,
        gammas: Any = None,
        n_candidates: int | None = 40,
        max_time: float | None = None,
        halving: bool = True,
        cv: Any = 5,
        scoring: Any = None,
        refit: bool | str = True,
        kernel: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        max_iter: int = -1,
        probability: bool = False,
        class_weight: dict[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        n_jobs: int | None = None,
        cache_size: float = 200,
        verbose: bool | int = False,
        random_state: Any = None,
    ) -> None:
        self._keep_parameters(locals())

    @available_if(refits)
    def decision_function(self, X: Any) -> np.ndarray:
        """The decision values of `best_estimator_`."""
        return self._best.decision_function(X)

    @available_if(_offers_probability)
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities of `best_estimator_`, of shape (n_samples, n_classes). Needs `probability=True`."""
        return self._best.predict_proba(X)

    @available_if(_offers_probability)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return self._best.predict_log_proba(X)


class SVRCV(RegressorMixin, _KernelSearch):
    """An `SVR` whose C, gamma and epsilon are chosen by cross-validation.

    Parameters
    ----------
    Cs, gammas, epsilons : list or int, optional
        The grid; with none of them, CMA-ES searches all three. A parameter without values keeps `SVR`'s default,
        but beside a count, C and epsilon take one value from the data.
    tol : float, default=1e-3
        Unless the grid is all lists, it is in units of the standard deviation of y.

    The other parameters and the attributes are as in `SVCCV`. Folds are not stratified, and the default score is R².

    Examples
    --------
    >>> import numpy as np
    >>> from fastevo.svm import SVRCV
    >>> X = np.random.default_rng(0).uniform(-3, 3, (200, 1))
    >>> SVRCV().fit(X, 100 * np.sin(X[:, 0])).best_score_ > 0.99
    True
    """

    _model_class = SVR
    _axes = ("C", "epsilon", "gamma")
    score = vars(BaseSearchCV)["score"]

    def __init__(
        self,
        *,
        Cs: Any = None,
        gammas: Any = None,
        epsilons: Any = None,
        n_candidates: int | None = 40,
        max_time: float | None = None,
        halving: bool = True,
        cv: Any = 5,
        scoring: Any = None,
        refit: bool | str = True,
        kernel: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        max_iter: int = -1,
        n_jobs: int | None = None,
        cache_size: float = 200,
        verbose: bool | int = False,
        random_state: Any = None,
    ) -> None:
        self._keep_parameters(locals())
