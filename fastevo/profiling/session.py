"""`profile`: the course of a profile."""

import math
import time
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_outlier_detector, is_regressor
from sklearn.pipeline import make_pipeline
from tqdm import tqdm

from fastevo.datasets.dataset import Dataset, stratified_order
from fastevo.profiling import advice, forecast, peers
from fastevo.profiling.assessment import ENOUGH_ROWS, Assessment, assess, cross_validate
from fastevo.profiling.checks import check_data
from fastevo.profiling.fits import Fit, count_support, fit_quietly, has_converged, is_linear, rehearse, warm_up
from fastevo.profiling.result import Profile
from fastevo.profiling.scaling import for_scaled_target, standardized
from fastevo.profiling.scores import scores_for
from fastevo.svm import LinearSVC, LinearSVR
from fastevo.svm.estimators.checks import check_parameters
from fastevo.svm.estimators.kernel_base import KernelMachine

_LINEAR_SECONDS = 2.0  # that the linear model may take, or as long as the kernel model took


def profile(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    test: tuple[Any, Any] | None = None,
    standardize: bool = False,
    budget: float | None = None,
    compare: float | None = None,
    seed: int = 0,
) -> Profile:
    """Fit a copy of an SVM, and report its scores, its time, its memory and what to change.

    A `KeyboardInterrupt` out of this function has the report so far as its attribute `profile`.

    Parameters
    ----------
    estimator : an estimator of `fastevo.svm`
        With `verbose=True`, progress is shown.
    X : array-like or sparse matrix of shape (n_samples, n_features), or a `fastevo.datasets.Dataset`
    y : array-like of shape (n_samples,)
    test : (X_test, y_test), optional
        Rows to score.
    standardize : bool, default=False
        Scale the features to unit variance, except a table's one-hot ones. In regression, C, epsilon and tol then
        count in standard deviations of the target, as if that were scaled too.
    budget : float, optional
        Seconds in which to fit growing subsamples, from which the whole fit is then predicted.
    compare : float, optional
        Also time scikit-learn and, if it is installed, intelex, for at most this many seconds each.
    seed : int, default=0
        Of the subsamples and folds.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastevo.svm import SVC
    >>> report = profile(SVC(), *load_wine(return_X_y=True))
    >>> report.n_samples, report.advice[0].partition(":")[0]
    (178, 'The features are on very different scales')
    """
    _check_options(estimator, budget=budget, compare=compare)
    data = check_data(estimator, X if isinstance(X, Dataset) else Dataset(X, y, *(test or ())))
    name = " ".join(repr(clone(estimator).set_params(verbose=False)).split())
    result = Profile(name, scores_for(estimator).metric, data.X.shape[0], data.X.shape[1])
    try:
        result.advice += advice.about_data(estimator, data, standardize)
        session = _Session(estimator, data, result, standardize)
        order = stratified_order(result.n_samples, data.y if is_classifier(estimator) else None, seed)
        started = time.perf_counter()
        if budget or not rehearse(session.estimator, session.data):
            warm_up(session.estimator, session.data, order)
        result.seconds["compilation"] = time.perf_counter() - started
        model, fitted = session.fit_within(budget, order) if budget else session.fit_all()
        session.assess(model, fitted, order, seed)
        for peer in peers.installed_peers(model) if compare else ():
            with session.status(f"timing {peer}, for at most {compare:g} s"):
                result.comparisons.append(peers.compare(peer, model, fitted, compare or 0))
    except KeyboardInterrupt as interrupt:
        result.interrupted = True
        result.fit_report = result.fit_report or getattr(interrupt, "fit_report", None)
        interrupt.profile = result  # type: ignore[attr-defined]
        raise
    return result


def _check_options(estimator: Any, **limits: float | None) -> None:
    if not (isinstance(estimator, KernelMachine) or is_linear(estimator)):
        raise TypeError(f"estimator must be one of fastevo.svm's, not {type(estimator)}.")
    check_parameters(estimator)
    if not is_linear(estimator) and (callable(estimator.kernel) or estimator.kernel == "precomputed"):
        raise ValueError("profile needs a built-in kernel. For another, print the estimator's fit_report_.")
    for name, seconds in limits.items():
        if seconds is not None and (isinstance(seconds, bool) or not 0 < seconds < math.inf):
            raise ValueError(f"{name} must be a number of seconds above 0, not {seconds!r}.")


class _Session:
    """Fills in a `Profile` step by step, so that it is whole whenever Ctrl-C comes."""

    def __init__(self, estimator: Any, data: Dataset, result: Profile, standardize: bool) -> None:
        self.estimator, self.data, self.result, self.scaler = estimator, data, result, None
        self._given = estimator
        if standardize:
            self.scaler, self.data = standardized(data, estimator)
            self.estimator = for_scaled_target(estimator, data.y)
        result.notes += self.data.notes

    def status(self, text: str) -> Any:
        return tqdm(desc=text, bar_format="{desc}", leave=False, disable=not self.estimator.verbose)

    def _adopt(self, model: Any, n_rows: int) -> None:
        result = self.result
        result.model = model if self.scaler is None else make_pipeline(self.scaler, model)
        result.n_fitted = n_rows
        result.n_support = count_support(model)
        result.fit_report = model.fit_report_
        result.converged = has_converged(model)

    def fit_all(self) -> tuple[Any, Dataset]:
        model = clone(self.estimator).fit(self.data.X, self.data.y)
        self._adopt(model.set_params(verbose=False), self.result.n_samples)
        return model, self.data

    def fit_within(self, budget: float, order: np.ndarray) -> tuple[Any, Dataset]:
        result, data, model = self.result, self.data, None
        working_bytes = forecast.solver_bytes(self.estimator, data)
        deadline = time.perf_counter() + budget
        with self.status(f"fitting subsamples for {budget:g} s") as status:
            for fit, model in forecast.grow(self.estimator, data, order, deadline):
                self._adopt(model.set_params(max_time=self.estimator.max_time), fit.n_samples)
                result.learning_curve.append(fit)
                result.forecast = None
                if fit.n_samples < result.n_samples:
                    result.forecast = forecast.forecast(result.learning_curve, model, data.X, working_bytes)
                status.set_description_str(f"fitted {fit.n_samples:,} rows in {fit.seconds:.3g} s")
        if model is None:
            raise ValueError(
                f"Not even the smallest subsample was fitted in {budget:g} s. Raise --budget. "
                + " ".join(result.advice)
            )
        return model, data.take(np.sort(order[: result.n_fitted])) if result.forecast else data

    def assess(self, model: Any, fitted: Dataset, order: np.ndarray, seed: int) -> None:
        result, started = self.result, time.perf_counter()
        if result.converged and not is_linear(model):
            result.advice += advice.about_fit(model, fitted.X, self._given)
        if result.forecast and fitted.X_test is None:
            unseen = self.data.take(np.sort(order[result.n_fitted :][-ENOUGH_ROWS:]))
            fitted = fitted._replace(X_test=unseen.X, y_test=unseen.y)
        with self.status("scoring"):
            result.scores = assess(model, fitted, seed)
        if result.scores is None:
            result.notes.append("No rows were scored. For that, give --holdout 0.2 or --test FILE.")
            return
        if self.data.X_test is not None:
            result.score = result.scores.scores.score
        result.seconds["scoring"] = time.perf_counter() - started
        if not (is_linear(model) or is_outlier_detector(model)):
            with self.status("trying a linear model"):
                self._try_linear(fitted, result.scores, seed)

    def _try_linear(self, fitted: Dataset, kernel: Assessment, seed: int) -> None:
        """Score a linear model on the rows on which the kernel model was scored."""
        result, started = self.result, time.perf_counter()
        linear = LinearSVR() if is_regressor(self._given) else LinearSVC(class_weight=self._given.class_weight)
        if self.scaler is not None:
            linear = for_scaled_target(linear, self.data.y)
        limit = max(result.fit_report.total_seconds if result.fit_report else 0, _LINEAR_SECONDS)
        linear.set_params(n_jobs=self._given.n_jobs, max_time=limit)
        if result.forecast:  # Only then does its time count.
            warm_up(linear, fitted, np.random.default_rng(seed).permutation(fitted.X.shape[0]))
        whole_seconds = None
        if kernel.folds:
            result.linear_score = cross_validate(linear, fitted, seed, kernel.folds).scores.score
        else:
            linear = fit_quietly(linear, fitted)
            result.linear_score = scores_for(linear).add(fitted.y_test, linear.predict(fitted.X_test)).score
            if has_converged(linear):
                fit = Fit(fitted.X.shape[0], None, linear.fit_report_)
                whole_seconds = forecast.predict_seconds([fit], result.n_samples).expected
        result.advice += advice.about_linear(result, type(linear).__name__, whole_seconds)
        result.seconds["linear model"] = time.perf_counter() - started
