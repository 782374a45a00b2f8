"""`SVM`: the original two-class SVM's interface."""

import math
import sys
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array, check_X_y, column_or_1d

from fastevo._native.threads import usable_threads
from fastevo._stored import FORMAT_KEY, State, check_fields, stamped, upgraded
from fastevo.svm import SVC
from fastevo.svm.kernel.blocks import kernel_values
from fastevo.svm.kernel.matrix import KernelMatrix

UPDATES_A_ROW = 20  # pair updates in one pass
_SECONDS_BEFORE_PROGRESS = 1.0
_PARAMETERS = ("C", "epsilon", "kernel_type", "sigma", "p")
# A stored training's fields, and their attributes.
_TRAINING = {
    "model": "_model",
    "labels": "_labels",
    "rows": "xs",
    "targets": "ys",
    "multipliers": "alphas",
    "bias": "b",
}
_DERIVED = ("n", "m", "is_error_modified", "gs", "kernel_values")


def _from_format_1(state: State) -> State:
    """Format 1 held each attribute under its own name."""
    rest = {name: value for name, value in state.items() if name not in ("n", "m", "is_error_modified", "gs")}
    parameters = {name: rest.pop(name) for name in ("C", "epsilon", "kernel_type", "sigma", "p")}
    names = {
        "model": "_model",
        "labels": "_labels",
        "rows": "xs",
        "targets": "ys",
        "multipliers": "alphas",
        "bias": "b",
    }
    training = {field: rest.pop(name) for field, name in names.items()} if "_model" in rest else None
    return {"parameters": parameters, "training": training, "attached": rest}


def _check_positive(name: str, value: Any, finite: bool = True) -> None:
    if not (isinstance(value, Real) and float(value) > 0 and not (finite and math.isinf(value))):
        raise ValueError(f"{name} must be a positive number, got {value!r}")


def _check_count(name: str, value: Any) -> None:
    if not (
        isinstance(value, Real) and float(value) >= 0 and (isinstance(value, Integral) or float(value).is_integer())
    ):
        raise ValueError(f"{name} must be a whole number from 0, got {value!r}")


class _QuietSVC(SVC):
    def _progress_after(self) -> float | None:
        return _SECONDS_BEFORE_PROGRESS if sys.stderr is not None and sys.stderr.isatty() else None


class SVM:
    """A two-class kernel SVM, trained to its optimum.

    Parameters
    ----------
    C : float, default=10
        The cost of a margin violation.
    epsilon : float, default=1e-4
        The KKT gap to reach.
    kernel_type : {"gauss", "poly"}, default="gauss"
        `exp(-|x - z|^2 / (2 sigma^2))`, or `(x @ z + 1)^p`.
    sigma : float, default=10
    p : int, default=3

    Attributes
    ----------
    xs, ys : ndarray of shape (n, m) and (n,)
        The training data. Of the two labels, the larger is the positive one.
    alphas : ndarray of shape (n,)
        The multipliers, from 0 to C.
    b : float
        The bias.
    gs : ndarray of shape (n,)
        Each training row's decision value without the bias. Computed on first use.
    kernel_values : ndarray of shape (n, n)
        The kernel matrix. Computed on first use.
    is_error_modified : ndarray of shape (n,)
        1 where a multiplier has moved from 0.

    Examples
    --------
    >>> from fastevo import SVM
    >>> svm = SVM(sigma=1)
    >>> svm.train([[0, 0], [0, 1], [2, 2], [2, 3]], [-1, -1, 1, 1])
    >>> accuracy = svm.test([[0, 0.5], [2, 2.5]], [-1, 1])
    Accuracy:1.0000
    """

    def __init__(
        self, C: float = 10, epsilon: float = 1e-4, kernel_type: str = "gauss", sigma: float = 10, p: int = 3
    ) -> None:
        self.C, self.epsilon, self.kernel_type, self.sigma, self.p = C, epsilon, kernel_type, sigma, p
        self._kernel_parameters()

    def _kernel_parameters(self) -> dict[str, Any]:
        """Checks every parameter, since users may change them between fits."""
        _check_positive("C", self.C, finite=False)
        _check_positive("epsilon", self.epsilon)
        if self.kernel_type == "gauss":
            _check_positive("sigma", self.sigma)
            return {"kernel": "rbf", "gamma": 0.5 / self.sigma / self.sigma}
        if self.kernel_type == "poly":
            _check_count("p", self.p)
            return {"kernel": "poly", "gamma": 1.0, "coef0": 1.0, "degree": int(self.p)}
        raise ValueError(f"kernel_type must be 'gauss' or 'poly', got {self.kernel_type!r}")

    def train(self, train_xs: Any, train_ys: Any, max_iter: int | None = None) -> None:
        """Fit rows of shape (n, m) to any two labels, of shape (n,).

        With `max_iter`, stop after that many passes, of 20 pair updates a row, and warn if that was too few.
        """
        if max_iter is not None:
            _check_count("max_iter", max_iter)
        xs, ys = check_X_y(train_xs, train_ys, dtype=np.float64)
        labels, sides = np.unique(ys, return_inverse=True)
        if len(labels) != 2:
            raise ValueError(f"train_ys must hold two different labels, got {len(labels)}")
        updates = -1 if max_iter is None else int(max_iter) * UPDATES_A_ROW * len(xs)
        model = _QuietSVC(C=self.C, tol=self.epsilon, max_iter=updates, **self._kernel_parameters()).fit(xs, sides)
        model.__class__ = SVC  # Only public classes are pickled.
        alphas = np.zeros(len(xs))
        alphas[model.support_] = np.abs(model.dual_coef_[0])
        bias = float(model.intercept_[0])
        self._adopt({"model": model, "labels": labels, "rows": xs, "targets": ys, "multipliers": alphas, "bias": bias})

    def _adopt(self, training: State) -> None:
        for name in _DERIVED:
            vars(self).pop(name, None)
        self._model = training["model"]
        self._labels = training["labels"]
        self.xs = training["rows"]
        self.ys = training["targets"]
        self.alphas = training["multipliers"]
        self.b = training["bias"]
        self.n, self.m = self.xs.shape
        self.is_error_modified = (self.alphas > 0).astype(float)

    @property
    def _trained(self) -> Any:
        if "_model" not in vars(self):
            raise NotFittedError("This SVM is not trained yet: call train first.")
        return self._model

    @cached_property
    def gs(self) -> np.ndarray:
        return (
            self._trained._predictor.apply(self.xs, lambda values: -values[0], exact=True) - self._model.intercept_[0]
        )

    @cached_property
    def kernel_values(self) -> np.ndarray:
        return kernel_values(KernelMatrix(self._trained._predictor.spec, self.xs), usable_threads(None))[:, : self.n]

    def decision_function(self, xs: Any) -> np.ndarray:
        """Each row's decision value. From 0 up, it predicts the larger label."""
        values = self._trained.decision_function(check_array(xs, dtype=np.float64))
        return values + (self.b - self._model.intercept_[0])  # Users move the threshold by setting `b`.

    def predict(self, xs: Any) -> np.ndarray:
        """Each row's label."""
        positive = self.decision_function(xs) >= 0
        return self._labels[positive.astype(np.intp)]

    def test(self, test_xs: Any, test_ys: Any) -> float:
        """Print and return the share of rows that are predicted right."""
        predicted, test_ys = self.predict(test_xs), column_or_1d(test_ys)
        if len(test_ys) != len(predicted):
            raise ValueError(f"test_xs has {len(predicted)} rows, but test_ys has {len(test_ys)} labels")
        accuracy = float(np.mean(predicted == test_ys))
        print(f"Accuracy:{accuracy:.4f}")
        return accuracy

    def __getstate__(self) -> State:
        attached = {name: value for name, value in vars(self).items() if name not in _DERIVED}
        parameters = {name: attached.pop(name) for name in _PARAMETERS}
        training = {field: attached.pop(name) for field, name in _TRAINING.items()} if "_model" in attached else None
        return stamped({"parameters": parameters, "training": training, "attached": attached})

    def __setstate__(self, state: State) -> None:
        state = upgraded({FORMAT_KEY: 1} | state, "SVM", {1: _from_format_1})  # Format 1 had no number here.
        check_fields(state, ("parameters", "training", "attached"), "SVM")
        SVM.__init__(self)
        vars(self).update(state["parameters"] | state["attached"])
        if state["training"] is not None:
            check_fields(state["training"], _TRAINING, "SVM")
            self._adopt(state["training"])


SVM.__module__ = "fastevo"
