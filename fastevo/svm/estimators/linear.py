"""`LinearSVC` and `LinearSVR`."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.class_weight import compute_class_weight

from fastevo.svm.estimators.checks import (
    as_sparse,
    check_labels,
    check_values,
)
from fastevo.svm.estimators.linear_base import LINEAR_RULES, LinearSVM, choice
from fastevo.svm.linear.formulations import Objective
from fastevo.svm.linear.problem import Solution


class LinearSVC(ClassifierMixin, LinearSVM):
    """Linear support vector classification: a faster `sklearn.svm.LinearSVC`, with the same objective.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default="l2"
        "l1" makes many weights zero. It needs the squared hinge.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
    dual : "auto" or bool, default="auto"
        Checked as scikit-learn checks it, and otherwise ignored: the method follows from the data.
    tol : float, default=1e-4
        The largest duality gap to accept, as a share of the objective.
    C : float, default=1.0
        The cost of the loss, against the penalty.
    multi_class : {"ovr", "crammer_singer"}, default="ovr"
        Each class against the rest, or one joint problem, which ignores `penalty` and `loss`.
    fit_intercept : bool, default=True
    intercept_scaling : float, default=1
        The intercept is penalised as the weight of a constant feature of this value.
    class_weight : dict or "balanced", optional
        Scales C for each class.
    verbose : bool, default=0
        Show a progress bar with the gap.
    random_state : int or RandomState, optional
        Ignored: the same data always gives the same model.
    max_iter : int, default=1000
        A limit on the passes over the data for each class.
    n_jobs : int, optional
        Threads to use; by default every core that joblib leaves free. The model does not depend on it.
    max_time : float, optional
        Seconds after which the fit ends, with a warning.
    warm_start : bool, default=False
        Start from the last fit's solution.

    Attributes
    ----------
    duality_gap_ : float
        The objective is within this share of its optimum, for every class. It is at most `tol` unless `fit` warned.
    fit_report_ : FitReport
        Where the time went.
    classes_, coef_, intercept_, n_iter_, n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from fastevo.svm import LinearSVC
    >>> LinearSVC().fit([[0, 0], [1, 1]], ["low", "high"]).predict([[0.9, 0.8]]).tolist()
    ['high']
    """

    penalty: str
    multi_class: str
    class_weight: Any
    _rules: ClassVar = LINEAR_RULES | {
        "penalty": choice("l1", "l2"),
        "loss": choice("hinge", "squared_hinge"),
        "multi_class": choice("ovr", "crammer_singer"),
    }

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def _objective(self) -> Objective:
        objective = Objective(self.loss == "squared_hinge", self.penalty == "l1", self.multi_class == "crammer_singer")
        if not objective.is_joint:
            if objective.is_l1 and not objective.is_squared:
                raise self._refuse("the L1 penalty needs the squared hinge")
            if objective.is_l1 and self.dual != "auto" and self.dual:
                raise self._refuse("the L1 penalty does not go with dual=True")
            if not objective.is_squared and not self.dual:
                raise self._refuse("the hinge does not go with dual=False")
        return objective

    def _read_target(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.classes_, labels = check_labels(y, is_pairwise=False)
        return labels, self._class_weights(self.classes_, labels, weights)

    def _class_weights(self, classes: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if self.class_weight is None:
            return np.ones(len(classes))
        if self.class_weight == "balanced":
            totals = np.bincount(labels, weights, len(classes))
            return totals.sum() / (len(classes) * np.where(totals > 0, totals, np.inf))
        class_weights = compute_class_weight(self.class_weight, classes=classes, y=classes)
        if not (np.isfinite(class_weights) & (class_weights >= 0)).all():
            raise ValueError(f"class_weight must be finite and not negative. Got {self.class_weight!r} instead.")
        return class_weights

    def decision_function(self, X: Any) -> np.ndarray:
        """Of shape (n_samples, n_classes); or for two classes (n_samples,), where positive means `classes_[1]`."""
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def predict(self, X: Any) -> np.ndarray:
        """The class of each row, of shape (n_samples,)."""
        outputs = self.decision_function(X)
        return self.classes_.take((outputs > 0).astype(int) if outputs.ndim == 1 else outputs.argmax(axis=1))

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix, which saves memory under the L1 penalty."""
        self._require_fitted()
        self.coef_ = as_sparse(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        self._require_fitted()
        if sp.issparse(self.coef_):
            self.coef_ = self.coef_.toarray()
        return self


class LinearSVR(RegressorMixin, LinearSVM):
    """Linear support vector regression: a faster `sklearn.svm.LinearSVR`, with the same objective.

    Parameters
    ----------
    epsilon : float, default=0.0
        Errors up to this size cost nothing.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"

    The other parameters and the attributes are those of `LinearSVC`.

    Examples
    --------
    >>> from fastevo.svm import LinearSVR
    >>> LinearSVR(C=10).fit([[0], [1], [2], [3]], [1, 3, 5, 7]).predict([[4]]).round(2).tolist()
    [9.0]
    """

    _rules: ClassVar = LINEAR_RULES | {"loss": choice("epsilon_insensitive", "squared_epsilon_insensitive")}

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: bool | int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def _objective(self) -> Objective:
        if self.loss == "epsilon_insensitive" and not self.dual:
            raise self._refuse("this loss does not go with dual=False")
        return Objective(is_squared=self.loss == "squared_epsilon_insensitive")

    def _read_target(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, None]:
        return check_values(y), None

    def _adopt(self, solutions: Sequence[Solution]) -> None:
        super()._adopt(solutions)
        self.coef_ = self.coef_[0]

    def predict(self, X: Any) -> np.ndarray:
        """The value for each row, of shape (n_samples,)."""
        return self._outputs(X)
