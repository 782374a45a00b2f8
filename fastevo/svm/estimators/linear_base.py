"""What the linear estimators share: their fit, outputs, export and stored state."""

import copy
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.svm import _classes as sklearn_classes

from fastevo._native.threads import usable_threads
from fastevo._stored import State, check_fields
from fastevo.svm.estimators.base import BaseSVM
from fastevo.svm.estimators.checks import (
    FLAG,
    POSITIVE,
    Rule,
    check_rows,
    check_target,
    check_weights,
    is_one_of,
    is_whole,
)
from fastevo.svm.linear.control import METHODS, Control
from fastevo.svm.linear.design import Design, design_of
from fastevo.svm.linear.formulations import Objective, Training, compile_methods
from fastevo.svm.linear.problem import Solution
from fastevo.svm.progress import progress_bar
from fastevo.svm.report import FitReport

FLOAT_TYPES = (np.float64, np.float32)
_TRACE_ENTRIES = 256
_NUMBERS_A_ROW = 11  # that a running solve keeps
_STORED = {"coefficients": "coef_", "intercepts": "intercept_", "iterations": "n_iter_", "duality_gap": "duality_gap_"}


def choice(*options: str) -> Rule:
    return lambda value: is_one_of(value, *options), f"a str among {set(options)}"


LINEAR_RULES: dict[str, Rule] = {
    "C": POSITIVE,
    "dual": (lambda value: FLAG[0](value) or is_one_of(value, "auto"), "a bool or 'auto'"),
    "fit_intercept": FLAG,
    "intercept_scaling": POSITIVE,
    "max_iter": (lambda value: is_whole(value) and value >= 0, "an int in the range [0, inf)"),
}


class LinearSVM(BaseSVM):
    """A subclass supplies `_objective` and `_read_target`."""

    C: float
    loss: str
    dual: Any
    tol: float
    fit_intercept: bool
    intercept_scaling: float
    max_iter: int
    n_jobs: int | None
    warm_start: bool
    coef_: Any
    intercept_: Any
    _fitted_attributes = (*_STORED.values(), "classes_", "_solutions")

    def _objective(self) -> Objective:
        """Raises if scikit-learn would refuse the combination of parameters."""
        raise NotImplementedError

    def _read_target(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The targets and class weights, as `Training` takes them."""
        raise NotImplementedError

    def _refuse(self, reason: str) -> ValueError:
        penalty = getattr(self, "penalty", "l2")
        return ValueError(
            f"Unsupported set of arguments: {reason}. "
            f"Parameters: penalty={penalty!r}, loss={self.loss!r}, dual={self.dual!r}"
        )

    @property
    def _bias(self) -> float:
        return float(self.intercept_scaling) if self.fit_intercept else 0.0

    def _compile(self, dtype: type = np.float64) -> None:
        compile_methods(self._objective(), dtype)

    def _new_report(self) -> FitReport:
        return FitReport(seconds=dict.fromkeys(("preparation", *METHODS), 0.0))

    def _training(self, design: Design, y: np.ndarray, weights: np.ndarray) -> Training:
        targets, class_weights = self._read_target(y, weights)
        return Training(design, targets, weights, class_weights, self._objective())

    def _fit(self, X: Any, y: Any, sample_weight: Any, report: FitReport, deadline: float) -> None:
        X = check_rows(self, X, reset=True, dtypes=FLOAT_TYPES)
        if self.max_time is not None and X.dtype != np.float64:
            started = time.perf_counter()
            self._compile(X.dtype.type)
            deadline += time.perf_counter() - started
        y, weights = check_target(self, y, X.shape[0]), check_weights(sample_weight, X.shape[0])
        training = self._training(design_of(X, self._bias), y, weights)
        control = Control(float(self.tol), int(self.max_iter), deadline)
        with ExitStack() as stack:
            stack.callback(_account, report, training, control, time.perf_counter())
            if (after := self._progress_after()) is not None:

                def read() -> tuple[int, float]:
                    return len(control.solved), control.trace[-1][1] if control.trace else 1.0

                stack.enter_context(progress_bar(read, training.n_problems, self.tol, after))
            epsilon = float(getattr(self, "epsilon", 0.0))
            solutions = training.solve(float(self.C), epsilon, self._starts(), control, usable_threads(self.n_jobs))
        self._adopt(solutions)
        self._solutions = solutions if self.warm_start else []

    def _starts(self) -> Sequence[Solution]:
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return []
        if self._solutions:
            return self._solutions
        coefficients = np.atleast_2d(self.coef_.toarray() if sp.issparse(self.coef_) else self.coef_)
        last = np.broadcast_to(self.intercept_ / self._bias if self._bias else 0.0, len(coefficients))
        return [Solution(weights, np.empty(0)) for weights in np.column_stack([coefficients, last])]

    def _adopt(self, solutions: Sequence[Solution]) -> None:
        """Set the fitted attributes, with scikit-learn's shapes."""
        self.coef_ = np.vstack([solution.weights[..., :-1] for solution in solutions])
        self.intercept_ = 0.0
        if self.fit_intercept:
            self.intercept_ = self._bias * np.hstack([solution.weights[..., -1] for solution in solutions])
        self.n_iter_ = max(solution.iterations for solution in solutions)
        self.duality_gap_ = max(solution.gap for solution in solutions)

    def _shortfalls(self) -> Iterator[str]:
        if self.duality_gap_ <= self.tol and self.n_iter_ < self.max_iter:
            return
        if self.n_iter_ >= self.max_iter:
            reason = (
                f"Solver terminated early (max_iter={self.max_iter}), which scikit-learn reports as "
                '"Liblinear failed to converge, increase the number of iterations."'
            )
        elif self.max_time is not None and self.fit_report_.total_seconds >= self.max_time:
            reason = f"Solver terminated early (max_time={self.max_time})."
        else:
            reason = "Solver stopped making progress, most likely from rounding: scale the data, lower C or raise tol."
        yield f"{reason} The relative duality gap is {self.duality_gap_:.3g}, and tol is {self.tol:g}."

    def _outputs(self, X: Any) -> np.ndarray:
        self._require_fitted()
        X = check_rows(self, X, reset=False, dtypes=FLOAT_TYPES)
        outputs = X @ self.coef_.T
        return (outputs.toarray() if sp.issparse(outputs) else outputs) + self.intercept_

    def to_sklearn(self) -> Any:
        """An equivalent fitted estimator from `sklearn.svm`, for tools that accept only those."""
        self._require_fitted()
        twin = (sklearn_classes.LinearSVC if is_classifier(self) else sklearn_classes.LinearSVR)()
        twin.set_params(**{name: getattr(self, name) for name in twin.get_params()})
        for name in ("coef_", "intercept_", "n_iter_", "classes_", "n_features_in_", "feature_names_in_"):
            if hasattr(self, name):
                setattr(twin, name, copy.deepcopy(getattr(self, name)))
        return twin

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _fitted_state(self) -> State:
        return {field: getattr(self, name) for field, name in _STORED.items()} | {"classes": vars(self).get("classes_")}

    def _restore(self, model: State) -> None:
        check_fields(model, (*_STORED, "classes"), "model")
        self.__dict__.update({name: model[field] for field, name in _STORED.items()}, _solutions=[])
        if model["classes"] is not None:
            self.classes_ = model["classes"]


def _account(report: FitReport, training: Training, control: Control, started: float) -> None:
    # Threads work side by side, so their times are scaled to add up to the wall clock's.
    scale = min((time.perf_counter() - started) / max(sum(seconds for _, seconds in control.times), 1e-9), 1.0)
    for method, seconds in control.times:
        report.seconds[method] += seconds * scale
    design = training.design
    report.rounds = len(control.trace)
    report.steps = sum(solution.iterations for solution in control.solved)
    report.threads = training.threads_used
    numbers = _NUMBERS_A_ROW * report.threads + max(training.n_classes, 1)
    report.memory_bytes = 8 * numbers * (design.n_rows + design.n_weights)
    trace = np.array(control.trace[:: len(control.trace) // _TRACE_ENTRIES + 1]).reshape(-1, 3)
    report.trace = (trace - [started, 0, 0]).astype(np.float32)
