"""`Training`: a linear estimator's rows, targets and weights, posed as problems for any C."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from fastevo._native.threads import single_threaded_blas
from fastevo.svm.linear.control import Control
from fastevo.svm.linear.crammer_singer import crammer_singer
from fastevo.svm.linear.design import Design, design_of
from fastevo.svm.linear.problem import Problem, Solution
from fastevo.svm.linear.solver import solve

_LEAST_CLASS_WEIGHT = 1e-100  # stands in for zero, since the solvers divide by costs
OVERFLOW_MESSAGE = "The objective overflows float64: scale the data and the targets, or lower C."


class Objective(NamedTuple):
    is_squared: bool
    is_l1: bool = False
    is_joint: bool = False  # Crammer and Singer's, which ignores the other two


class Training:
    """`targets` are values, or with `class_weights` the classes' numbers. Rows of no weight are left out."""

    def __init__(
        self,
        design: Design,
        targets: np.ndarray,
        weights: np.ndarray,
        class_weights: np.ndarray | None,
        objective: Objective,
    ) -> None:
        self.n_classes = 0 if class_weights is None else len(class_weights)
        self._class_weights, self._objective = class_weights, objective
        self._is_joint = objective.is_joint and self.n_classes > 2
        self._is_one_against_rest = self.n_classes > 2 and not objective.is_joint
        if class_weights is not None and not self._is_one_against_rest and (class_weights != 1).any():
            weights = weights * class_weights[targets]
        if weights.min() <= 0:
            if not len(kept := np.flatnonzero(weights > 0)):
                raise ValueError("Invalid input - all samples have zero or negative weights.")
            design, targets, weights = design.take(kept), targets[kept], weights[kept]
        self.design, self._targets, self._weights = design, targets, weights
        self.threads_used = 1

    @property
    def n_problems(self) -> int:
        return self.n_classes if self._is_one_against_rest else 1

    def _pose(self, k: int, C: float, epsilon: float) -> Problem:
        costs, is_squared = C * self._weights, self._objective.is_squared
        if self._class_weights is None:
            return Problem(self._targets, costs, epsilon, is_squared, False)
        is_positive = self._targets == (k if self._is_one_against_rest else 1)
        # As in LIBLINEAR, a class's weight counts only in its own problem.
        if self._is_one_against_rest and self._class_weights[k] != 1:
            costs[is_positive] *= max(self._class_weights[k], _LEAST_CLASS_WEIGHT)
        targets = 2.0 * is_positive - 1.0
        if self._objective.is_joint:
            # Two classes' weights are each other's negatives. Their difference solves the hinge's problem at twice C.
            return Problem(targets, 2 * costs, 0.0, False, True)
        return Problem(targets, costs, 0.0, is_squared, True)

    def _usable(self, starts: Sequence[Solution]) -> list[Solution | None]:
        shape = (self.n_classes, self.design.n_weights) if self._is_joint else (self.design.n_weights,)
        if len(starts) != self.n_problems or starts[0].weights.shape != shape:
            return [None] * self.n_problems
        fits = len(starts[0].multipliers) == self.design.n_rows
        return [Solution(start.weights, start.multipliers if fits else np.empty(0)) for start in starts]

    def solve(
        self, C: float, epsilon: float, starts: Sequence[Solution], control: Control, threads: int
    ) -> list[Solution]:
        """A solution for each problem, from any earlier ones that fit this data."""
        points = self._usable(starts)
        is_l1 = self._objective.is_l1 and not self._objective.is_joint
        try:
            with single_threaded_blas, np.errstate(all="ignore"):
                if self._is_joint:
                    costs = C * self._weights
                    return [crammer_singer(self.design, self._targets, costs, self.n_classes, points[0], control)]
                solutions, self.threads_used = solve(
                    self.design, lambda k: self._pose(k, C, epsilon), points, is_l1, control, threads
                )
                return solutions
        except OverflowError:
            raise ValueError(OVERFLOW_MESSAGE) from None


@cache
def compile_methods(objective: Objective, dtype: type) -> None:
    """Compile or load what this objective needs, by fits of made-up rows of the shapes that lead to each method."""
    rng = np.random.default_rng(0)
    for n_rows, n_features, density in ((1500, 60, 1.0), (30, 3000, 0.05)):
        X = rng.random((n_rows, n_features)) * (rng.random((n_rows, n_features)) < density)
        labels = np.arange(n_rows) % 3
        training = Training(design_of(X.astype(dtype), 1.0), labels, np.ones(n_rows), np.ones(3), objective)
        training.solve(1.0, 0.0, [], Control(tol=1e-2, max_iter=20), 1)
