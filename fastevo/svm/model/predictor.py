"""`Predictor`: a model's decision values, in chunks of rows on several threads, and the votes made of them."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from fastevo._native.bare import bare_jit
from fastevo._native.threads import for_each, usable_threads
from fastevo.svm.dual.formulations import Solution
from fastevo.svm.kernel.matrix import KernelMatrix, KernelSpec
from fastevo.svm.kernel.tiles import LANES
from fastevo.svm.model.expansion import KernelExpansion, LinearExpansion

Finish = Callable[[np.ndarray], np.ndarray]  # (pairs, rows) decision values -> something for each row

_SECONDS_FOR_A_THREAD = 3e-4
_SECONDS_A_CHUNK = 0.1
_INPUTS_HELD = 2**21  # by all threads together
_OUTPUTS_A_CHUNK = 2**19


@bare_jit
def _tally(values: np.ndarray, wins_tie: bool, votes: np.ndarray, confidences: np.ndarray) -> None:
    pair = 0
    for first in range(len(votes)):
        for second in range(first + 1, len(votes)):
            for row in range(values.shape[1]):
                value = values[pair, row]
                won = value > 0 or (value == 0 and wins_tie)
                votes[first, row] += won
                votes[second, row] += not won
                confidences[first, row] += value
                confidences[second, row] -= value
            pair += 1


def _tallied(values: np.ndarray, wins_tie: bool) -> np.ndarray:
    totals = np.zeros((2, math.isqrt(2 * len(values)) + 1, values.shape[1]))
    _tally(values, wins_tie, totals[0], totals[1])
    return totals


def winners(values: np.ndarray) -> np.ndarray:
    """The class with the most votes, or the first of those."""
    return (values[0] <= 0).astype(np.intp) if len(values) == 1 else _tallied(values, False)[0].argmax(axis=0)


def class_scores(values: np.ndarray) -> np.ndarray:
    """(rows, classes): votes, plus less than a third that grows with the summed decision values."""
    votes, confidences = _tallied(values, True)
    return (votes + confidences / (3 * (np.abs(confidences) + 1))).T


class Predictor:
    """Evaluates a solution. `vectors` are its support vectors; a precomputed kernel needs none."""

    def __init__(self, spec: KernelSpec, vectors: Any, solution: Solution, tol: float, movable: bool = True) -> None:
        self.spec, self.vectors, self.solution, self.tol = spec, vectors, solution, min(tol, 1e-3)
        self._movable = movable

    @classmethod
    def of(cls, matrix: KernelMatrix, X: Any, solution: Solution, tol: float) -> Predictor:
        """The predictor of a solution that was found on `matrix`, which holds `X`."""
        vectors = np.empty((0, 0)) if matrix.spec.name == "precomputed" else X[solution.support]
        predictor = cls(matrix.spec, vectors, solution, tol, matrix.movable)
        if matrix.spec.name == "linear" and matrix.is_centered:
            intercepts = solution.intercepts - predictor._expansion.weights @ matrix.center_dots(vectors)
            predictor.solution = solution._replace(intercepts=intercepts)
        return predictor

    @cached_property
    def _expansion(self) -> Any:
        if self.spec.name in ("linear", "precomputed"):
            return LinearExpansion(self.vectors if self.spec.name == "linear" else None, self.solution, self._movable)
        return KernelExpansion(self.spec, self.vectors, self.solution, self.tol)

    @property
    def directions(self) -> Any:
        """(pairs, features): the weight vectors under a linear kernel, sparse if the support vectors are."""
        return self._expansion.directions

    def _values(self, X: Any, may_round: bool, n_jobs: int | None) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            sums = self._expansion.sums(X, may_round, n_jobs) if len(self.solution.support) else np.zeros(X.shape[0])
        values = np.add(sums, self.solution.intercepts[:, None], order="C")
        if not np.isfinite(values).all():
            raise ValueError("The decision values are not finite. Kernel values overflow: scale the data.")
        return values

    def _plan(self, X: Any, n_jobs: int | None) -> tuple[int, int]:
        """The number of threads, and of rows in a chunk."""
        n_rows = X.shape[0]
        seconds, inputs = self._expansion.cost_of_a_row(X) if len(self.solution.support) else (1e-12, 1)
        wanted = min(int(n_rows * seconds / _SECONDS_FOR_A_THREAD), n_rows // LANES)
        threads = min(usable_threads(n_jobs), wanted) if wanted > 1 else 1
        limits = (
            _SECONDS_A_CHUNK / seconds,
            _INPUTS_HELD / inputs / threads,
            _OUTPUTS_A_CHUNK / len(self.solution.intercepts),
        )
        chunks = math.ceil(n_rows / max(min(limits), LANES) / threads) * threads
        return threads, math.ceil(n_rows / chunks / LANES) * LANES

    def apply(self, X: Any, finish: Finish, n_jobs: int | None = None, exact: bool = False) -> np.ndarray:
        """`finish` of the decision values of the checked rows `X`, never all held at once. `exact` forces float64."""
        threads, size = self._plan(X, n_jobs)
        may_round = not exact and len(self.solution.support) > 0 and self._expansion.gains_from_float32(X.shape[0])
        if size >= X.shape[0]:
            return finish(self._values(X, may_round, n_jobs))

        def finish_chunk(start: int) -> np.ndarray:
            return finish(self._values(X[start : start + size], may_round, 1))

        return np.concatenate(for_each(finish_chunk, range(0, X.shape[0], size), threads))
