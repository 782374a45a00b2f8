"""`Predictor`: a model's decision values, in chunks of rows, on several threads, in the precision they need."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastevo._native.bare import bare_jit
from fastevo._native.threads import thread_team, usable_threads
from fastevo.svm.desk import EPSILON_32
from fastevo.svm.formulations import Solution, pair_of_coefficient
from fastevo.svm.kernels import LANES, SPARSE, Kernel, Sums, evaluate_now
from fastevo.svm.matrix import OVERFLOW_MESSAGE, KernelMatrix, KernelSpec, centered, linear_center
from fastevo.svm.tiles import kernel_block

Finish = Callable[[np.ndarray], np.ndarray]  # (pairs, rows) decision values -> something for each row

_SMALL_MODEL = 512  # support vectors, up to which every value is float64
_FEW_ROWS = 4
_PROBES = 64  # support vectors on which float32's error is measured
_SAFETY = 8  # No row's error is expected above this many times the worst probe's.
_SECONDS_FOR_A_THREAD = 3e-4
_SECONDS_A_CHUNK = 0.1
_VALUES_A_CHUNK = 2**21  # of input and output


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
    def of(cls, matrix: KernelMatrix, X: Any, solution: Solution, tol: float) -> "Predictor":
        """The predictor of a solution that was found on `matrix`, which holds `X`."""
        vectors = np.empty((0, 0)) if matrix.spec.name == "precomputed" else X[solution.support]
        predictor = cls(matrix.spec, vectors, solution, tol, matrix.movable)
        if matrix.spec.name == "linear" and matrix.center.any():
            intercepts = solution.intercepts - predictor.directions.T @ matrix.center
            predictor.solution = solution._replace(intercepts=intercepts)
        return predictor

    @cached_property
    def _weights(self) -> Any:
        """(pairs, support vectors): sparse if there are several pairs, since each uses only two classes' vectors."""
        coefficients, counts = self.solution.coefficients, self.solution.counts
        if len(coefficients) == 1:
            return coefficients
        pairs = np.repeat(self._outputs, counts, axis=0).ravel()
        starts, shape = np.arange(0, len(pairs) + 1, len(coefficients)), (len(self.solution.intercepts), counts.sum())
        weights = sp.csc_array((coefficients.T.flatten(), pairs, starts), shape=shape)
        weights.eliminate_zeros()
        return weights.tocsr()

    @cached_property
    def directions(self) -> Any:
        """(features, pairs): the weight vectors under a linear kernel, sparse if the support vectors are."""
        vectors = self.vectors
        if self._movable and vectors.shape[0]:
            # Coefficients sum to zero only up to rounding, which a far origin would magnify.
            vectors = centered(vectors, linear_center(vectors))
        return ((sp.csr_array(self._weights) if sp.issparse(vectors) else self._weights) @ vectors).T

    @cached_property
    def _linear_map(self) -> Any:
        """What the input, or under a precomputed kernel its support vectors' columns, is multiplied by."""
        weights = self.directions if self.spec.name == "linear" else self._weights.T
        if not sp.issparse(weights):
            return weights
        return weights.toarray(order="C") if math.prod(weights.shape) <= 4 * weights.nnz + 2**20 else weights.tocsr()

    @cached_property
    def _outputs(self) -> np.ndarray:
        n_classes = len(self.solution.counts)
        return pair_of_coefficient(n_classes) if n_classes > 1 else np.zeros((1, 1), np.int64)

    @cached_property
    def _matrix(self) -> KernelMatrix:
        return KernelMatrix(self.spec, self.vectors)

    @cached_property
    def _sources(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The support vectors' numbers, their flat weights, and where each class ends."""
        weights = self.solution.coefficients.astype(np.float64).flatten()
        return np.arange(len(self.solution.support)), weights, self.solution.counts.cumsum(dtype=np.int64)

    def _kernel_sums(self, kernel: Kernel, targets: np.ndarray, wide: bool) -> np.ndarray:
        sources, weights, ends = self._sources
        out = np.zeros((len(self.solution.intercepts), len(targets) + LANES))
        scratch, sums = (
            self._matrix.scratch(kernel)[wide],
            Sums(weights, ends, self._outputs * out.shape[1], out.reshape(-1)),
        )
        evaluate_now(kernel, scratch, sources, targets, sums, scratch.tile, 0)
        return out[:, : len(targets)]

    @cached_property
    def _float32_below(self) -> float:
        """The sensitivity up to which a row's float32 values stay within `tol`.

        A worst-case bound is far too cautious, so where that fails the error is measured: on support vectors drawn
        in proportion to the error they can cause, which is where kernel values and weights are both large.
        """
        matrix = self._matrix
        sizes = np.abs(self.solution.coefficients).max(axis=0) * matrix.sensitivity
        if not matrix.float32_limit or not 1e-12 < sizes.max() < 1e12:
            return 0.0
        below = self.tol / (2 * EPSILON_32 * sizes.sum())
        if below < 2 * np.median(matrix.sensitivity):
            shares = np.cumsum(sizes * sizes)
            probes = np.searchsorted(shares, (np.arange(_PROBES) + 0.5) / _PROBES * shares[-1])
            narrow, wide = (self._kernel_sums(matrix.kernel, probes, wide) for wide in (False, True))
            worst = (np.abs(narrow - wide) / matrix.sensitivity[probes].clip(1e-30)).max()
            below = max(below, self.tol / (_SAFETY * worst + EPSILON_32 * sizes.max()))
        return min(below, matrix.float32_limit)

    def _values(self, X: Any, float32_below: float, n_jobs: int | None = 1) -> np.ndarray:
        """(pairs, rows) decision values."""
        if self.spec.name in ("linear", "precomputed") or not len(self.solution.support):
            columns = X if self.spec.name == "linear" else X[:, self.solution.support]
            sums = columns @ self._linear_map
            sums = (sums.toarray() if sp.issparse(sums) else sums).T
        elif X.shape[0] <= _FEW_ROWS and len(self.solution.support) > _SMALL_MODEL and self._matrix.storage != SPARSE:
            # A few rows would leave most lanes empty, so the support vectors take the lanes.
            kernel, rows = self._matrix.against(X)[0], np.arange(X.shape[0])
            mirrored = kernel._replace(sources=kernel.targets, targets=kernel.sources)
            sums = self._weights @ kernel_block(self._matrix, mirrored, rows, self._sources[0], n_jobs).T
        else:
            kernel, sensitivity = self._matrix.against(X)
            narrow = sensitivity < float32_below
            if (count := np.count_nonzero(narrow)) in (0, len(narrow)):
                sums = self._kernel_sums(kernel, np.arange(len(narrow)), not count)
            else:
                sums = np.empty((len(self.solution.intercepts), len(narrow)))
                for rows, wide in ((np.flatnonzero(narrow), False), (np.flatnonzero(~narrow), True)):
                    sums[:, rows] = self._kernel_sums(kernel, rows, wide)
        values = np.add(sums, self.solution.intercepts[:, None], order="C")
        if not np.isfinite(values).all():
            raise ValueError(OVERFLOW_MESSAGE.replace("dual coefficients or intercepts", "decision values"))
        return values

    def apply(self, X: Any, finish: Finish, n_jobs: int | None = None, exact: bool = False) -> np.ndarray:
        """`finish` of the decision values of the checked rows `X`, never all held at once. `exact` forces float64."""
        n_rows, (slots, n_support), n_pairs = (
            X.shape[0],
            self.solution.coefficients.shape,
            len(self.solution.intercepts),
        )
        held, float32_below = n_pairs + (X.nnz // n_rows if sp.issparse(X) else X.shape[1]), 0.0
        if self.spec.name in ("linear", "precomputed") or not n_support:
            # BLAS brings its own threads.
            row_seconds = 1e-9 * held * (n_pairs if sp.issparse(self._linear_map) else 0) + 1e-12
        else:
            row_seconds = n_support * (self._matrix.seconds_a_value + 2e-11 * slots)
            held += len(self._matrix.kernel.center) * sp.issparse(X)
            float32_below = (
                self._float32_below if n_support > _SMALL_MODEL and n_rows > 2 * _PROBES and not exact else 0.0
            )
        wanted = min(int(n_rows * row_seconds / _SECONDS_FOR_A_THREAD), n_rows // LANES)
        threads = min(usable_threads(n_jobs), wanted) if wanted > 1 else 1
        size = max(min(_SECONDS_A_CHUNK / row_seconds, _VALUES_A_CHUNK / held / threads, 2**19 / n_pairs), LANES)
        chunks = math.ceil(n_rows / size / threads) * threads
        if chunks == 1:
            return finish(self._values(X, float32_below, n_jobs))
        size = math.ceil(n_rows / chunks / LANES) * LANES
        pending, results = list(range(0, n_rows, size))[::-1], {}

        def take_chunks(_: int) -> None:
            try:
                while True:
                    start = pending.pop()
                    results[start] = finish(self._values(X[start : start + size], float32_below))
            except IndexError:
                if pending:
                    raise
            finally:
                pending.clear()  # An error or Ctrl-C also stops the others.

        with thread_team(threads) as run:
            run(take_chunks)
        return np.concatenate([results[start] for start in range(0, n_rows, size)])
