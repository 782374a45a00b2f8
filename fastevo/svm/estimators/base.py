"""What every SVM estimator shares, with a kernel or without: the course of a fit, and stored state."""

import inspect
import math
import time
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from fastevo._stored import Migration, State, check_fields, stamped, upgraded
from fastevo.svm.estimators.checks import Rule, check_parameters
from fastevo.svm.report import FitReport

_STORED_FIELDS = ("parameters", "fitted", "attached")
_FEATURE_ATTRIBUTES = {"feature_count": "n_features_in_", "feature_names": "feature_names_in_"}


class BaseSVM(BaseEstimator):
    """A subclass supplies `_fit`, `_shortfalls`, `_fitted_state` and `_restore`."""

    verbose: Any
    max_time: float | None
    fit_report_: FitReport
    _rules: ClassVar[Mapping[str, Rule]] = {}  # for parameters, beside or instead of those in `checks`
    _fitted_attributes: ClassVar[tuple[str, ...]] = ()  # all that `_fit` and `_restore` set
    _migrations: ClassVar[Mapping[int, Migration]] = {}

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's `locals()`."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def _compile(self) -> None:
        """Compile or load the solver, so that `max_time` does not count it."""

    def _new_report(self) -> FitReport:
        return FitReport()

    def _fit(self, X: Any, y: Any, sample_weight: Any, report: FitReport, deadline: float) -> None:
        """Set the fitted attributes to new objects, and fill in `report`. `deadline` is by `time.perf_counter`."""
        raise NotImplementedError

    def _shortfalls(self) -> Iterable[str]:
        """A message for each way in which the last fit fell short of its tolerance."""
        raise NotImplementedError

    def _fitted_state(self) -> State:
        """The model as plain values."""
        raise NotImplementedError

    def _restore(self, model: State) -> None:
        """Check what `_fitted_state` gave, and set the fitted attributes from it."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. If this raises, the estimator is as it was before.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            For `kernel="precomputed"`, the kernel matrix of shape (n_samples, n_samples).
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            Scales C for each row. The model is the same as without the rows whose weight is zero.
        """
        check_parameters(self, self._rules)
        if self.max_time is not None:
            self._compile()
        before = dict(vars(self))
        report = self._new_report()
        started = time.perf_counter()
        try:
            self._fit(X, y, sample_weight, report, started + float(self.max_time or math.inf))
        except BaseException as error:
            self.__dict__ = before
            if isinstance(error, KeyboardInterrupt):
                error.fit_report = report  # type: ignore[attr-defined]
            raise
        finally:
            report.seconds["preparation"] += max(time.perf_counter() - started - report.total_seconds, 0.0)
        self.fit_report_ = report
        for message in self._shortfalls():
            warnings.warn(message, ConvergenceWarning, 2)
        return self

    def _progress_after(self) -> float | None:
        """The seconds until a progress bar shows, or None for no bar."""
        return 0.0 if self.verbose else None

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    def __sklearn_is_fitted__(self) -> bool:
        return "fit_report_" in vars(self)

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        """Each parameter's default, also of those that a user's subclass sets for its base."""
        return {
            name: parameter.default
            for base in reversed(cls.__mro__)
            if issubclass(base, BaseSVM) and "__init__" in vars(base)
            for name, parameter in inspect.signature(base.__init__).parameters.items()
            if parameter.default is not parameter.empty
        }

    def __getstate__(self) -> State:
        """The parameters, the fitted model, and whatever users or scikit-learn have attached."""
        attached = dict(vars(self))
        parameters = {name: attached.pop(name) for name in self._defaults() if name in attached}
        fitted = None
        if self.__sklearn_is_fitted__():
            fitted = {field: attached.pop(name, None) for field, name in _FEATURE_ATTRIBUTES.items()}
            fitted["report"] = attached.pop("fit_report_").state()
            fitted["model"] = self._fitted_state()
            for name in self._fitted_attributes:
                attached.pop(name, None)
        return stamped({"parameters": parameters, "fitted": fitted, "attached": attached})

    def __setstate__(self, state: State) -> None:
        state = upgraded(state, "model", self._migrations)
        check_fields(state, _STORED_FIELDS, "model")
        # A parameter that is newer than the stored model gets its default.
        self.__dict__.update(self._defaults() | state["parameters"] | state["attached"])
        if (fitted := state["fitted"]) is None:
            return
        check_fields(fitted, (*_FEATURE_ATTRIBUTES, "report", "model"), "model")
        for field, name in _FEATURE_ATTRIBUTES.items():
            if fitted[field] is not None:
                setattr(self, name, fitted[field])
        self._restore(fitted["model"])
        self.fit_report_ = FitReport.from_state(fitted["report"])
