"""`SVC` and `NuSVC`."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if

from fastevo.svm.dual.formulations import Solution, classify, largest_nu, nu_margins
from fastevo.svm.dual.plans import SolverLimits
from fastevo.svm.dual.solver import Solver
from fastevo.svm.estimators.checks import check_labels, check_target
from fastevo.svm.estimators.kernel_base import KernelMachine, Train
from fastevo.svm.model.predictor import Predictor
from fastevo.svm.model.probability import FOLDS, fit_sigmoids, probabilities
from fastevo.svm.model.votes import class_scores, winners


def _wants_probability(estimator: Any) -> bool:
    return bool(estimator.probability) and estimator.probability != "deprecated"


def _offers_probability(estimator: Any) -> bool:
    if not _wants_probability(estimator):
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class _Classifier(ClassifierMixin, KernelMachine):
    """One model for each pair of classes, and a vote among them."""

    class_weight: Any
    decision_function_shape: str
    break_ties: bool
    random_state: Any

    def _bounds(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _class_weights(self, y: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if self.class_weight is None:
            return np.ones(len(self.classes_))
        if self.class_weight == "balanced":
            counts = np.bincount(labels[weights > 0], minlength=len(self.classes_))
            return np.where(counts > 0, counts.sum() / (np.count_nonzero(counts) * counts.clip(1)), 0.0)
        class_weights = compute_class_weight(self.class_weight, classes=self.classes_, y=y)
        if not np.isfinite(class_weights).all():
            raise ValueError(f"class_weight must be finite. Got {self.class_weight!r} instead.")
        return class_weights

    def _prepare(self, y: Any, weights: np.ndarray) -> tuple[np.ndarray, Train]:
        y = check_target(self, y, len(weights))
        self.classes_, labels = check_labels(y)
        self.class_weight_ = self._class_weights(y, labels, weights)
        bounds, nu = self._bounds(labels, weights), getattr(self, "nu", 0.0)

        def train(solver: Solver, X: Any, start: Solution | None) -> Predictor:
            def predictor_for(bounds: np.ndarray, start: Solution | None) -> Predictor:
                return Predictor.of(solver.matrix, X, classify(solver, labels, bounds, self.tol, nu, start), self.tol)

            predictor = predictor_for(bounds, start)
            self.probA_ = self.probB_ = np.empty(0)
            if _wants_probability(self):
                fold = partial(predictor_for, start=predictor.solution)
                self.probA_, self.probB_ = fit_sigmoids(X, labels, bounds, fold, self._seed(), self.n_jobs)
            return predictor

        return bounds, train

    def _limits(self, deadline: float = math.inf) -> SolverLimits:
        return super()._limits(deadline)._replace(solves=1 + FOLDS * _wants_probability(self))

    def _seed(self) -> int:
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31))
        return int(self.random_state or 0)

    def decision_function(self, X: Any) -> np.ndarray:
        """Decision values: of shape (n_samples,) for two classes, where positive means `classes_[1]`.

        For more, (n_samples, n_classes) votes with "ovr", or (n_samples, n_pairs) values with "ovo".
        """
        self._require_fitted()
        if len(self.classes_) == 2:
            return self._apply(X, lambda values: -values[0])
        return self._apply(X, class_scores if self.decision_function_shape == "ovr" else np.transpose)

    def predict(self, X: Any) -> np.ndarray:
        """The class of each row, of shape (n_samples,)."""
        self._require_fitted()
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        by_score = self.break_ties and len(self.classes_) > 2
        return self.classes_.take(
            self._apply(X, (lambda values: class_scores(values).argmax(1)) if by_score else winners)
        )

    @available_if(_offers_probability)
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, of shape (n_samples, n_classes). Needs `probability=True`."""
        self._require_fitted()
        if not len(self.probA_):
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        # Stopped before its first step, a model has no support vectors to tell which classes had rows.
        present = self.n_support_ > 0 if np.count_nonzero(self.n_support_) > 1 else self.n_support_ >= 0
        return self._apply(X, partial(probabilities, slopes=self.probA_, offsets=self.probB_, present=present))

    @available_if(_offers_probability)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


class SVC(_Classifier):
    """C-support vector classification: a faster `sklearn.svm.SVC`.

    Parameters
    ----------
    C : float, default=1.0
        The cost of a margin violation. It may be infinite.
    kernel : str or callable, default="rbf"
        "rbf", "linear", "poly", "sigmoid", "laplacian", "chi2", "tanimoto" or "precomputed".
    degree, gamma, coef0 : default=3, "scale", 0.0
        The kernel's parameters. `gamma="scale"` is `1 / (n_features * X.var())`, and "auto" is `1 / n_features`.
    shrinking : bool, default=True
        Whether to set aside variables that are far from the margin.
    tol : float, default=1e-3
        The KKT gap to reach.
    cache_size : float, default=200
        A bound, in MB, on stored kernel values.
    verbose : bool, default=False
        Show a progress bar with the gap.
    max_iter : int, default=-1
        A limit on the pair updates for each pair of classes, or -1 for none.
    probability : bool, default=False
        Also fit five more models, to calibrate `predict_proba`.
    class_weight : dict or "balanced", optional
        Scales C for each class.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
    break_ties : bool, default=False
        Whether decision values settle a tied vote. Otherwise the first class wins.
    random_state : int or RandomState, optional
        Seeds the folds for `probability`. None is the same as 0.
    n_jobs : int, optional
        Threads to use; by default every core that joblib leaves free. The model does not depend on it.
    max_time : float, optional
        Seconds after which the fit ends, with a warning.
    warm_start : bool, default=False
        Start from the last fit's solution.

    Attributes
    ----------
    kkt_gap_ : float
        The KKT gap in float64. It is at most `tol` unless `fit` warned.
    fit_report_ : FitReport
        Where the time and memory went.
    classes_, class_weight_, coef_, dual_coef_, fit_status_, intercept_, n_iter_, n_support_, support_, ...
        As in scikit-learn.

    Examples
    --------
    >>> from fastevo.svm import SVC
    >>> SVC().fit([[0, 0], [1, 1]], ["low", "high"]).predict([[0.9, 0.8]]).tolist()
    ['high']
    """

    C: float

    def __init__(
        self,
        *,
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
        probability: bool = False,
        class_weight: dict[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def _bounds(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        weights = weights * self.class_weight_[labels]
        weighted = labels[weights > 0]
        if not len(weighted) or weighted.min() == weighted.max():
            raise ValueError("Invalid input - all samples with positive weights belong to the same class.")
        return np.where(weights > 0, float(self.C), 0.0) * weights.clip(0)


class NuSVC(_Classifier):
    """Nu-support vector classification: a faster `sklearn.svm.NuSVC`.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the rows violate the margin, and at least this share are support vectors.

    The other parameters and the attributes are those of `SVC`. As in scikit-learn, `class_weight` has no effect.

    Examples
    --------
    >>> from fastevo.svm import NuSVC
    >>> NuSVC().fit([[0], [1], [2], [3]], [0, 0, 1, 1]).predict([[2.5]]).tolist()
    [1]
    """

    nu: float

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
        probability: bool = False,
        class_weight: dict[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def _bounds(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if not (limit := largest_nu(labels, weights)):
            raise ValueError("specified nu is infeasible: all samples with positive weights belong to the same class.")
        if self.nu > limit * (1 + 1e-12):
            raise ValueError(f"specified nu is infeasible: the class sizes allow at most nu={limit:.12g}.")
        return weights

    def _shortfalls(self) -> Iterator[str]:
        yield from super()._shortfalls()
        outcomes = self._predictor.solution.outcomes
        if not self.fit_status_ and ((np.abs(nu_margins(outcomes)) <= outcomes["gap"]) & (outcomes["steps"] > 0)).any():
            yield f"At nu={self.nu:g} the classes leave almost no margin, and the model is unreliable: raise nu."
