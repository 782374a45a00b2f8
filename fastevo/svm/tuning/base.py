"""What the searches share: the course of a search, prediction and pickling."""

import math
import time
import warnings
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

from fastevo._stored import State, check_fields, stamped, upgraded
from fastevo._validation import is_integer
from fastevo.svm.estimators.checks import (
    InvalidParameterError,
    check_parameters,
    check_target,
    check_weights,
)
from fastevo.svm.tuning.continuation import Deadline
from fastevo.svm.tuning.dispatcher import Dispatcher
from fastevo.svm.tuning.ranges import ranges, target_spread
from fastevo.svm.tuning.results import check_fits, tabulate
from fastevo.svm.tuning.scoring import check_classes, metric, scorings
from fastevo.svm.tuning.strategy import Budget, candidate_at, evolve, follows_data, grid
from fastevo.svm.tuning.study import Fold, KernelStudy, Study

# The schema of a stored search: each field, and the attribute that holds it. A field is None where that is missing.
_FITTED_FIELDS = {
    "results": "cv_results_",
    "folds": "n_splits_",
    "best_index": "best_index_",
    "best_parameters": "best_params_",
    "best_score": "best_score_",
    "best_model": "best_estimator_",
    "refit_seconds": "refit_time_",
    "iterations": "n_iter_",
    "classes": "classes_",
    "feature_count": "n_features_in_",
    "feature_names": "feature_names_in_",
}


def _from_format_1(state: State) -> State:
    """Format 1 held each attribute under its own name."""
    settings = dict(state)
    fitted = {field: settings.pop(name, None) for field, name in _FITTED_FIELDS.items()}
    return {"settings": settings, "fitted": fitted}


def refits(search: Any) -> bool:
    if not search.refit:
        raise AttributeError(f"This {type(search).__name__} has refit=False, so it holds no model to predict with.")
    return True


class BaseSearchCV(BaseEstimator):
    _model_class: ClassVar[Any]
    _study_class: ClassVar[type[Study]]
    _axes: ClassVar[tuple[str, ...]]  # the searched parameters; each has a plural that gives its grid

    n_candidates: int | None
    max_time: float | None
    halving: bool
    cv: Any
    scoring: Any
    refit: bool | str
    n_jobs: int | None
    verbose: Any
    random_state: Any

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's `locals()` as parameters."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def _model(self, **changes: Any) -> Any:
        """An unfitted estimator with this search's settings."""
        names = vars(self._model_class()).keys() - {"max_time", "verbose"}
        return self._model_class(**{name: value for name, value in vars(self).items() if name in names} | changes)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Search, then fit the best candidate to all rows. If this raises, the search is as it was before.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            For `kernel="precomputed"`, the kernel matrix of shape (n_samples, n_samples).
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            Weighs the rows in the fits and in the scores.
        groups : array-like of shape (n_samples,), optional
            For a `cv` such as `GroupKFold`.
        """
        before = dict(vars(self))
        self.__dict__ = {name: value for name, value in before.items() if not name.endswith("_")}
        try:
            self._fit(X, y, sample_weight, groups)
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> None:
        self._check_parameters()
        study = self._study(X, y, sample_weight)
        seed = self._seed()
        folds = self._folds(study, X, groups)
        names = list(study.metrics)
        chosen = self._chosen_metric()
        trials = self._search(study, folds, names.index(chosen), seed).trials
        check_fits(trials, names.index(chosen))
        self.cv_results_ = tabulate(trials, names, with_rows=not self._given_axes())
        self.n_splits_ = len(folds)
        self.best_index_ = int(self.cv_results_[f"rank_test_{chosen}"].argmin())
        self.best_params_ = dict(self.cv_results_["params"][self.best_index_])
        self.best_score_ = float(self.cv_results_[f"mean_test_{chosen}"][self.best_index_])
        if study.classes is not None:
            self.classes_ = study.classes
        if self.refit:
            started = time.perf_counter()
            self.best_estimator_ = self._model(**self.best_params_, tol=study.model.tol).fit(X, study.y, sample_weight)
            self.refit_time_ = time.perf_counter() - started
            self.n_iter_ = self.best_estimator_.n_iter_

    def _check_parameters(self) -> None:
        check_parameters(self, self._model_class._rules)
        count: Any = self.n_candidates
        owner = type(self).__name__
        if not (is_integer(count) and count > 0) and not (count is None and self.max_time is not None):
            raise InvalidParameterError(
                f"The 'n_candidates' parameter of {owner} must be an int above 0, or None with a max_time. "
                f"Got {count!r} instead."
            )
        if not isinstance(self.halving, (bool, np.bool_)):
            raise InvalidParameterError(f"The 'halving' parameter of {owner} must be a bool. Got {self.halving!r}.")
        self._chosen_metric()

    def _chosen_metric(self) -> str:
        names = list(scorings(self.scoring))
        if isinstance(self.refit, str) and self.refit in names:
            return self.refit
        if len(names) > 1 or not isinstance(self.refit, (bool, np.bool_)):
            wanted = f"the scoring that chooses the best, one of {names}" if len(names) > 1 else "a bool"
            raise InvalidParameterError(
                f"The 'refit' parameter of {type(self).__name__} must be {wanted}. Got {self.refit!r} instead."
            )
        return names[0]

    def _given_axes(self) -> dict[str, Any]:
        return {name: given for name in self._axes if (given := getattr(self, f"{name}s")) is not None}

    def _seed(self) -> int:
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31))
        return int(self.random_state or 0)

    def _checked_rows(self, X: Any) -> tuple[Any, Any]:
        """The rows as the fits take them, and the unfitted estimator for those fits."""
        raise NotImplementedError

    def _study(self, X: Any, y: Any, sample_weight: Any) -> Study:
        X, model = self._checked_rows(X)
        y, weights = check_target(self, y, X.shape[0]), check_weights(sample_weight, X.shape[0])
        if isinstance(getattr(model, "random_state", None), np.random.RandomState):
            model.random_state = self._seed()  # Threads would draw from it in any order.
        metrics = {
            name: metric(model, each, sample_weight is not None) for name, each in scorings(self.scoring).items()
        }
        study = self._study_class(model, X if sp.issparse(X) else np.ascontiguousarray(X), y, weights, metrics)
        if study.classes is not None:
            check_classes(self.scoring, study.classes.tolist())
        elif isinstance(study, KernelStudy) and follows_data(self._given_axes()):
            model.tol *= max(target_spread(study), 1.0)  # Else it is below a large y's rounding.
        return study

    def _folds(self, study: Study, X: Any, groups: Any) -> list[Fold]:
        rows = np.arange(len(study.y))
        folds: list[Fold] = []
        for train, test in check_cv(self.cv, study.y, classifier=is_classifier(self)).split(X, study.y, groups):
            try:
                if not (len(train) and len(test) and len(rows[test]) and study.weights[train].any()):
                    raise ValueError("It needs rows to test, and rows with weight to train on.")
                folds.append(study.fold(rows[train], rows[test]))
            except (ValueError, IndexError) as error:
                raise ValueError(f"Fold {len(folds)} of cv cannot be used. {error}") from error
        if not folds:
            raise ValueError("cv gave no folds. An iterator is used up by one fit: pass a list or a splitter.")
        return folds

    def _search(self, study: Study, folds: list[Fold], chosen: int, seed: int) -> Dispatcher:
        candidates = grid(study, axes) if (axes := self._given_axes()) else []
        budget = Budget(len(candidates) or self.n_candidates or math.inf, self.max_time or math.inf, self.halving, seed)
        if self.max_time is not None:
            study.model._compile()
        with tqdm(total=budget.candidates * len(folds), desc="search", unit="fit", disable=not self.verbose) as bar:
            dispatcher = Dispatcher(study, self.n_jobs, Deadline(time.time() + budget.seconds), bar)
            if candidates:
                dispatcher.run(candidates, folds)
            else:
                evolve(dispatcher, folds, budget, chosen)
            if len(dispatcher.trials) < max(len(candidates), 1):
                message = f"max_time={self.max_time} ended the search after {len(dispatcher.trials) or 1} candidates."
                warnings.warn(message, UserWarning, 4)
            if not dispatcher.trials:
                space = ranges(study)
                dispatcher.limit = Deadline()
                dispatcher.run(candidates[:1] or [candidate_at(space, [each.start for each in space.values()])], folds)
        return dispatcher

    @property
    def _best(self) -> Any:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    @available_if(refits)
    def predict(self, X: Any) -> np.ndarray:
        """The predictions of `best_estimator_`, of shape (n_samples,)."""
        return self._best.predict(X)

    @available_if(refits)
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The score of `best_estimator_` under the `scoring` that chose it."""
        scorer = check_scoring(self._best, scorings(self.scoring)[self._chosen_metric()])
        return scorer(self._best, X, y, **({} if sample_weight is None else {"sample_weight": sample_weight}))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = self._model().__sklearn_tags__().input_tags
        return tags

    def __getstate__(self) -> State:
        """The results, and as settings the parameters with whatever users or scikit-learn have attached."""
        settings = dict(vars(self))
        fitted = {field: settings.pop(name, None) for field, name in _FITTED_FIELDS.items()}
        return stamped({"settings": settings, "fitted": fitted})

    def __setstate__(self, state: State) -> None:
        state = upgraded(state, "search", {1: _from_format_1})
        check_fields(state, ("settings", "fitted"), "search")
        check_fields(state["fitted"], _FITTED_FIELDS, "search")
        # A parameter that is newer than the stored search gets its default.
        public_class = next(base for base in type(self).__mro__ if "_axes" in vars(base))
        fitted = {_FITTED_FIELDS[field]: value for field, value in state["fitted"].items() if value is not None}
        self.__dict__.update(vars(public_class()) | state["settings"] | fitted)
