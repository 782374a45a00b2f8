"""`SVM`: the original two-class SVM's interface."""

import math
import sys
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array, check_X_y, column_or_1d

from fastevo.svm import SVC
from fastevo.svm.kernel.blocks import kernel_values
from fastevo.svm.kernel.matrix import KernelMatrix

UPDATES_A_ROW = 20  # pair updates in one pass
_SECONDS_BEFORE_PROGRESS = 1.0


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
        for stale in ("gs", "kernel_values"):
            vars(self).pop(stale, None)
        self._model, self._labels, self.xs, self.ys, (self.n, self.m) = model, labels, xs, ys, xs.shape
        self.alphas, self.b = np.zeros(self.n), float(model.intercept_[0])
        self.alphas[model.support_] = np.abs(model.dual_coef_[0])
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
        return kernel_values(KernelMatrix(self._trained._predictor.spec, self.xs))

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

    def __getstate__(self) -> dict[str, Any]:
        """Plain values and an `SVC`, which carries the format's version. The kernel matrix can be computed again."""
        return {name: value for name, value in vars(self).items() if name != "kernel_values"}


SVM.__module__ = "fastevo"
