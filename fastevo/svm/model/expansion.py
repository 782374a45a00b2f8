"""A model's decision values, of shape (pairs, rows): through the fused product, or as a plain matrix product."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastevo._native.bare import bare_jit
from fastevo.svm import costs
from fastevo.svm.data.dense import ELEMENT_TYPES
from fastevo.svm.data.rows import UsedColumns, centered, linear_center, read_only
from fastevo.svm.dual.formulations import Solution, pair_of_coefficient
from fastevo.svm.kernel.blocks import kernel_block, new_scratch, weighted_sums
from fastevo.svm.kernel.functions import KernelSpec
from fastevo.svm.kernel.matrix import KernelMatrix, Measured, check_finite
from fastevo.svm.kernel.precision import EPSILON_32, FLOAT64, Precision
from fastevo.svm.kernel.tiles import DENSE, LANES, Kernel, Scratch, evaluate_few, row_stride
from fastevo.svm.model.votes import is_decided

MOST_PANEL_PAIRS = 2**16  # With more pairs of classes, the sums of one panel of rows would take too much memory.
_SMALL_MODEL = 512  # support vectors, up to which only labels come from a narrow precision
_SMALL_BATCH = 128  # rows, likewise
_FEW_ROWS = 4  # For so few, transposing anything costs more than it saves.
_HANDFUL = 8  # support vectors
_MOST_DIRECTION_VALUES = 2**22
_PROBES = 64  # support vectors on which a narrow precision's error is measured
_SAFETY = 8  # No row's error is expected above this many times the worst probe's, or an integer's deviation.
_USEFUL_LABEL_ERROR = 0.1  # of the margin: with more, too many rows would be computed again
_WEIGHT_SIZES = (1e-12, 1e12)  # that float32 multiplies without leaving its range


def _stored_per_row(X: Any) -> int:
    return X.nnz // X.shape[0] + 1 if sp.issparse(X) else X.shape[1]


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sp.issparse(matrix) else matrix


@bare_jit
def _sum_by_pair(block: np.ndarray, coefficients: np.ndarray, ends: np.ndarray, out: np.ndarray) -> None:
    """Add each row of kernel values, weighted, to a column of `out`. The `coefficients` are flat."""
    n_classes, n_support = len(ends), ends[-1]
    for slot in range(n_classes - 1):
        for row in range(len(block)):
            start = 0
            for own in range(n_classes):
                first, second = (slot, own) if slot < own else (own, slot + 1)
                total = 0.0
                for k in range(start, ends[own]):
                    total += coefficients[np.uint64(slot * n_support + k)] * block[row, np.uint64(k)]
                out[first * (2 * n_classes - first - 3) // 2 + second - 1, row] += total
                start = ends[own]


class Expansion:
    """What is left of a model without support vectors."""

    def __init__(self, solution: Solution) -> None:
        self._coefficients = solution.coefficients
        self._intercepts = solution.intercepts[:, None]
        self._counts = solution.counts
        self._ends = solution.counts.cumsum(dtype=np.int64)
        self._n_pairs = len(solution.intercepts)
        self._n_support = len(solution.support)

    @cached_property
    def _flat_coefficients(self) -> np.ndarray:
        return read_only(self._coefficients)

    @cached_property
    def _pairs(self) -> np.ndarray:
        return pair_of_coefficient(len(self._counts))

    def weigh(self, block: np.ndarray) -> np.ndarray:
        """(pairs, rows) sums of the kernel values in the first columns of each row of `block`."""
        if self._n_pairs == 1:
            return (block[:, : self._n_support] @ self._coefficients[0])[None]
        sums = np.zeros((self._n_pairs, len(block)))
        _sum_by_pair(np.require(block, np.float64, ["C", "W"]), self._flat_coefficients, self._ends, sums)
        return sums

    def cost_of_a_row(self, X: Any) -> tuple[float, int]:
        """The seconds that threads could share, and the values held beside the decision values."""
        return 0.0, 1

    def precisions(self, X: Any, only_winners: bool) -> list[Precision]:
        """The narrow ones that may pay for this batch."""
        return []

    def values(self, X: Any, precisions: list[Precision], only_winners: bool) -> np.ndarray:
        check_finite(X)
        return self._intercepts.repeat(X.shape[0], axis=1)


class LinearExpansion(Expansion):
    """For a linear kernel or, without `vectors`, a precomputed one. Always float64."""

    def __init__(self, vectors: Any, solution: Solution, shift_invariant: bool) -> None:
        super().__init__(solution)
        self._support = solution.support
        self._vectors = vectors
        self._by_direction = False
        if vectors is None:
            return
        self._columns = UsedColumns(vectors)
        self._vectors = self._columns.narrow(vectors)[0].astype(np.float64, copy=False)
        # Coefficients sum to zero only up to rounding, which a far origin would magnify.
        center = linear_center(self._vectors) if shift_invariant and self._n_support else np.zeros(0)
        if center.any():
            self._vectors = centered(self._vectors, center)
        if sp.issparse(vectors):
            self._by_direction = self._n_pairs <= MOST_PANEL_PAIRS
        elif self._n_support > _HANDFUL:  # Fewer save nothing by it, and round otherwise than a precomputed kernel.
            self._by_direction = (
                self._n_pairs <= self._n_support or self._n_pairs * vectors.shape[1] <= _MOST_DIRECTION_VALUES
            )

    @cached_property
    def _directions(self) -> Any:
        if not sp.issparse(self._vectors):
            return self.weigh(self._vectors.T)
        pairs = np.repeat(self._pairs, self._counts, axis=0).ravel()
        starts = np.arange(0, len(pairs) + 1, len(self._coefficients))
        weights = sp.csc_array((self._coefficients.T.flatten(), pairs, starts), shape=(self._n_pairs, self._n_support))
        weights.eliminate_zeros()
        return weights.tocsr() @ self._vectors

    @property
    def directions(self) -> Any:
        return self._columns.widen(self._directions)

    @cached_property
    def _factor(self) -> Any:
        factor = self._directions.T
        if not sp.issparse(factor):
            return factor
        is_small = math.prod(factor.shape) <= 4 * factor.nnz + _MOST_DIRECTION_VALUES // 4
        return factor.toarray(order="C") if is_small else factor.tocsr()

    def cost_of_a_row(self, X: Any) -> tuple[float, int]:
        stored = _stored_per_row(X)
        if not self._by_direction:
            return self._coefficients.size * costs.SECONDS_PER_CACHED_VALUE, max(stored, self._n_support)
        by_scipy = sp.issparse(X) or sp.issparse(self._factor)  # BLAS brings threads of its own.
        return costs.SECONDS_PER_SCIPY_TERM * stored * self._n_pairs if by_scipy else 0.0, stored

    def values(self, X: Any, precisions: list[Precision], only_winners: bool) -> np.ndarray:
        if self._vectors is None:
            sums = self.weigh(X.take(self._support, axis=1))
        elif self._by_direction:
            sums = _dense(self._columns.narrow(X)[0] @ self._factor).T
        else:
            sums = self.weigh(_dense(self._columns.narrow(X)[0] @ self._vectors.T))
        sums += self._intercepts
        return sums


class KernelExpansion(Expansion):
    """For any other kernel. A row takes the narrowest precision that settles what is asked of it."""

    def __init__(self, spec: KernelSpec, vectors: Any, solution: Solution, tol: float) -> None:
        super().__init__(solution)
        self._matrix = KernelMatrix(spec, vectors)
        self._vectors = vectors
        self._tol = tol
        self._all = np.arange(self._n_support)
        self._unit_errors: dict[Precision, float] = {}
        self._idle_scratch: list[Scratch] = []  # for a few rows, where allocating takes as long as the rest

    def cost_of_a_row(self, X: Any) -> tuple[float, int]:
        seconds = self._matrix.seconds_per_value() + costs.SECONDS_PER_WEIGHT * len(self._coefficients)
        held = max(_stored_per_row(X), self._matrix.n_features if self._matrix.holds_dense_rows else 1)
        return self._n_support * seconds, held

    def precisions(self, X: Any, only_winners: bool) -> list[Precision]:
        n_rows = X.shape[0]
        if n_rows <= _FEW_ROWS or self._n_pairs > MOST_PANEL_PAIRS:
            return []
        if n_rows > _SMALL_BATCH and self._n_support > _SMALL_MODEL:
            return self._matrix.narrow_precisions
        return [each for each in self._matrix.narrow_precisions if each.integer_type] if only_winners else []

    @cached_property
    def _flat_vectors(self) -> np.ndarray:
        values = self._matrix.kernel(FLOAT64).rows.values
        dtype = ELEMENT_TYPES[values.kind]
        return values.memory.view(np.uint8 if dtype is np.bool_ else dtype)

    def _scratch(self, kernel: Kernel, precision: Precision, n_rows: int) -> Scratch:
        return new_scratch(kernel, self._matrix.n_features, precision.float_type, n_rows)

    def _product(self, kernel: Kernel, precision: Precision, columns: np.ndarray) -> np.ndarray:
        scratch = self._scratch(kernel, precision, self._n_support)
        return weighted_sums(kernel, scratch, self._all, columns, self._flat_coefficients, self._ends, self._pairs)

    def _mirrored_product(self, kernel: Kernel, precision: Precision, columns: np.ndarray) -> np.ndarray:
        """The same with the support vectors in the lanes, which a small batch would leave mostly empty."""
        mirrored = kernel._replace(rows=kernel.columns, columns=kernel.rows)
        return self.weigh(kernel_block(mirrored, self._scratch(mirrored, precision, len(columns)), columns, self._all))

    def _exact_sums(self, queries: Measured, chosen: np.ndarray) -> np.ndarray:
        kernel = self._matrix.against(queries, FLOAT64)[0]
        if kernel.storage == DENSE and len(chosen) <= _FEW_ROWS:
            return self._few_sums(kernel._replace(rows=kernel.columns, columns=kernel.rows), chosen)
        is_small = kernel.storage == DENSE and len(chosen) <= LANES // 4 and self._n_support > _SMALL_MODEL
        product = self._mirrored_product if is_small or self._n_pairs > MOST_PANEL_PAIRS else self._product
        return product(kernel, FLOAT64, chosen)

    def _few_sums(self, mirrored: Kernel, chosen: np.ndarray) -> np.ndarray:
        try:
            scratch = self._idle_scratch.pop()
        except IndexError:
            scratch = self._scratch(mirrored, FLOAT64, _FEW_ROWS)
        block = np.empty((len(chosen), row_stride(self._n_support)))
        evaluate_few(mirrored, scratch, chosen, self._flat_vectors, block)
        self._idle_scratch.append(scratch)
        return self.weigh(block)

    @cached_property
    def _typical_sensitivity(self) -> float:
        return float(np.median(self._matrix.sensitivity))

    def _estimate_unit_error(self, precision: Precision) -> float:
        """Times a row's sensitivity, this bounds the error in its decision values.

        A worst-case bound is far too cautious, so where that fails the error is measured: on support vectors drawn
        in proportion to the error they can cause, which is where kernel values and weights are both large.
        """
        matrix = self._matrix
        sizes = np.maximum(self._coefficients.max(axis=0), -self._coefficients.min(axis=0)) * matrix.sensitivity
        if not _WEIGHT_SIZES[0] < sizes.max() < _WEIGHT_SIZES[1] or not matrix.suits(precision):
            return math.inf
        epsilon = EPSILON_32 + matrix.input_epsilon(precision)
        bound = (2 if precision.integer_type is None else _SAFETY) * epsilon * sizes.sum()
        if 2 * bound * self._typical_sensitivity <= self._tol:
            return bound
        shares = np.cumsum(sizes * sizes)
        probes = np.searchsorted(shares, (np.arange(_PROBES) + 0.5) / _PROBES * shares[-1])
        queries, columns = matrix.measure(self._vectors[probes]), np.arange(_PROBES)
        narrow = self._product(matrix.against(queries, precision)[0], precision, columns)
        errors = np.abs(narrow - self._exact_sums(queries, columns)) / matrix.sensitivity[probes].clip(1e-30)
        return min(bound, _SAFETY * errors.max() + epsilon * sizes.max())

    def _unit_error(self, precision: Precision) -> float:
        if precision not in self._unit_errors:
            self._unit_errors[precision] = self._estimate_unit_error(precision)
        return self._unit_errors[precision]

    def values(self, X: Any, precisions: list[Precision], only_winners: bool) -> np.ndarray:
        """With `only_winners`, they may be wrong by any amount that leaves each row's winner the same."""
        matrix = self._matrix
        allowed = _USEFUL_LABEL_ERROR if only_winners else self._tol
        while precisions and not self._unit_error(precisions[0]) * self._typical_sensitivity <= allowed:
            precisions = precisions[1:]
        queries, rows = matrix.measure(X), np.arange(X.shape[0])
        if not precisions:
            values = self._exact_sums(queries, rows)
            values += self._intercepts
            return values

        kernel, suits = matrix.against(queries, precisions[0])
        sensitivity = matrix.sensitivity_of(queries.norms)
        errors = self._unit_error(precisions[0]) * sensitivity
        suits &= (errors <= allowed) & (sensitivity < matrix.float32_limit)
        if suits.all():
            is_small = only_winners and kernel.storage == DENSE and len(rows) <= LANES // 2
            values = (self._mirrored_product if is_small else self._product)(kernel, precisions[0], rows)
        else:
            values = np.empty((self._n_pairs, len(rows)))
            values[:, suits] = self._product(kernel, precisions[0], rows[suits])
            values[:, ~suits] = self.values(X[~suits], precisions[1:], only_winners) - self._intercepts
        values += self._intercepts
        if self._n_pairs > 1:  # A single value's sign is always made sure of, so that it agrees with the label.
            suits &= errors > self._tol
        if suits.any():
            doubtful = rows[suits & ~is_decided(values, errors)]
            if len(doubtful):
                values[:, doubtful] = self._exact_sums(queries, doubtful) + self._intercepts
        return values
