"""A model's weighted sums of kernel values: through the fused product, or as a plain matrix product."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastevo.svm.data.rows import UsedColumns, centered, linear_center
from fastevo.svm.dual.formulations import Solution, pair_of_coefficient
from fastevo.svm.dual.workspace import EPSILON_32
from fastevo.svm.kernel.blocks import kernel_block
from fastevo.svm.kernel.matrix import KernelMatrix, KernelSpec
from fastevo.svm.kernel.tiles import LANES, SPARSE, Kernel, Sums, evaluate_now

_SMALL_MODEL = 512  # support vectors, up to which every value is float64
_HANDFUL = 8  # support vectors
_FEW_ROWS = 4
_PROBES = 64  # support vectors on which float32's error is measured
_SAFETY = 8  # No row's error is expected above this many times the worst probe's.


def _stored_a_row(X: Any) -> int:
    return X.nnz // X.shape[0] + 1 if sp.issparse(X) else X.shape[1]


class _Expansion:
    def __init__(self, solution: Solution) -> None:
        self._coefficients, self._counts = solution.coefficients, solution.counts
        self._n_pairs, self._n_support = len(solution.intercepts), len(solution.support)
        self._pairs = (
            pair_of_coefficient(len(self._counts)) if self._n_pairs > 1 else np.zeros((len(self._counts), 1), np.int64)
        )

    @cached_property
    def weights(self) -> Any:
        """(pairs, support vectors): sparse if there are several pairs, since each uses only two classes' vectors."""
        if self._n_pairs == 1:
            return self._coefficients
        pairs = np.repeat(self._pairs, self._counts, axis=0).ravel()
        starts = np.arange(0, len(pairs) + 1, len(self._coefficients))
        weights = sp.csc_array((self._coefficients.T.flatten(), pairs, starts), shape=(self._n_pairs, self._n_support))
        weights.eliminate_zeros()
        return weights.tocsr()


class LinearExpansion(_Expansion):
    """For a linear kernel or, without `vectors`, a precomputed one. Always float64."""

    def __init__(self, vectors: Any, solution: Solution, movable: bool) -> None:
        super().__init__(solution)
        if vectors is not None:
            self._columns = UsedColumns(vectors)
            vectors = self._columns.narrow(vectors)[0]
        self._vectors, self._support = vectors, solution.support
        # Coefficients sum to zero only up to rounding, which a far origin would magnify.
        self._center = linear_center(vectors) if vectors is not None and movable and self._n_support else np.zeros(0)
        # With a handful of support vectors, weight vectors save nothing, and round otherwise than a precomputed kernel.
        handful = self._n_support <= _HANDFUL and not sp.issparse(vectors) and not self._center.any()
        self._by_direction = vectors is not None and not handful

    @cached_property
    def _directions(self) -> Any:
        vectors = centered(self._vectors, self._center) if self._center.any() else self._vectors
        return (sp.csr_array(self.weights) if sp.issparse(vectors) else self.weights) @ vectors

    @property
    def directions(self) -> Any:
        return self._columns.widen(self._directions)

    @cached_property
    def _factor(self) -> Any:
        factor = (self._directions if self._by_direction else self.weights).T
        if not sp.issparse(factor):
            return factor
        return factor.toarray(order="C") if math.prod(factor.shape) <= 4 * factor.nnz + 2**20 else factor.tocsr()

    def cost_of_a_row(self, X: Any) -> tuple[float, int]:
        """The seconds that threads could share, and the input values held. BLAS brings threads of its own."""
        by_scipy = sp.issparse(X) or sp.issparse(self._factor)
        return 1e-12 + by_scipy * 5e-10 * _stored_a_row(X) * self._n_pairs, _stored_a_row(X)

    def gains_from_float32(self, n_rows: int) -> bool:
        return False

    def sums(self, X: Any, may_round: bool, n_jobs: int | None) -> np.ndarray:
        """(pairs, rows)."""
        if self._by_direction:
            X = self._columns.narrow(X)[0]
        else:
            X = X.take(self._support, axis=1) if self._vectors is None else X @ self._vectors.T
        sums = X @ self._factor
        return (sums.toarray() if sp.issparse(sums) else sums).T


class KernelExpansion(_Expansion):
    """For any other kernel. A row is float32 where its sums then stay within `tol`."""

    def __init__(self, spec: KernelSpec, vectors: Any, solution: Solution, tol: float) -> None:
        super().__init__(solution)
        self._matrix, self._tol, self._sources = KernelMatrix(spec, vectors), tol, np.arange(self._n_support)
        self._flat_weights = np.array(self._coefficients, order="C").reshape(-1)
        self._ends = self._counts.cumsum(dtype=np.int64)

    def cost_of_a_row(self, X: Any) -> tuple[float, int]:
        """The seconds that threads could share, and the input values held."""
        seconds = self._n_support * (self._matrix.seconds_a_value + 2e-11 * len(self._coefficients))
        return seconds, max(_stored_a_row(X), len(self._matrix.kernel.center))

    def gains_from_float32(self, n_rows: int) -> bool:
        return self._n_support > _SMALL_MODEL and n_rows > 2 * _PROBES and self._float32_below > 0

    def _product(self, kernel: Kernel, targets: np.ndarray, wide: bool) -> np.ndarray:
        out, scratch = np.zeros((self._n_pairs, len(targets) + LANES)), self._matrix.scratch(kernel)[wide]
        sums = Sums(self._flat_weights, self._ends, self._pairs * out.shape[1], out.reshape(-1))
        evaluate_now(kernel, scratch, self._sources, targets, sums, scratch.tile, 0)
        return out[:, : len(targets)]

    @cached_property
    def _float32_below(self) -> float:
        """The sensitivity up to which a row's float32 values stay within `tol`.

        A worst-case bound is far too cautious, so where that fails the error is measured: on support vectors drawn
        in proportion to the error they can cause, which is where kernel values and weights are both large.
        """
        matrix = self._matrix
        sizes = np.abs(self._coefficients).max(axis=0) * matrix.sensitivity
        if not matrix.float32_limit or not 1e-12 < sizes.max() < 1e12:
            return 0.0
        below = self._tol / (2 * EPSILON_32 * sizes.sum())
        if below < 2 * np.median(matrix.sensitivity):
            shares = np.cumsum(sizes * sizes)
            probes = np.searchsorted(shares, (np.arange(_PROBES) + 0.5) / _PROBES * shares[-1])
            narrow, wide = (self._product(matrix.kernel, probes, wide) for wide in (False, True))
            worst = (np.abs(narrow - wide) / matrix.sensitivity[probes].clip(1e-30)).max()
            below = max(below, self._tol / (_SAFETY * worst + EPSILON_32 * sizes.max()))
        return min(below, matrix.float32_limit)

    def sums(self, X: Any, may_round: bool, n_jobs: int | None) -> np.ndarray:
        """(pairs, rows)."""
        (kernel, sensitivity), rows = self._matrix.against(X), np.arange(X.shape[0])
        if may_round:
            sums, narrow = np.empty((self._n_pairs, len(rows))), sensitivity < self._float32_below
            if narrow.all():
                return self._product(kernel, rows, False)
            for chosen, wide in ((rows[narrow], False), (rows[~narrow], True)):
                sums[:, chosen] = self._product(kernel, chosen, wide) if len(chosen) else 0
            return sums
        if len(rows) <= _FEW_ROWS and self._n_support > _SMALL_MODEL and kernel.storage != SPARSE:
            # A few rows would leave most lanes empty, so the support vectors take the lanes.
            mirrored = kernel._replace(sources=kernel.targets, targets=kernel.sources)
            return (
                self.weights @ kernel_block(self._matrix, mirrored, rows, self._sources, n_jobs)[:, : self._n_support].T
            )
        return self._product(kernel, rows, True)
