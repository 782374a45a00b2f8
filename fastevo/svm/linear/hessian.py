"""`RowHessian`: the sum of `cost * x x'` over the free rows, kept up to date from those that change."""

import math
from typing import Any

import numpy as np

from fastevo._native.bare import bare_helper, bare_jit
from fastevo._native.blas import PLAIN, UPPER, routine
from fastevo.svm.linear.design import ROWS_AHEAD, Design, add_row, list_nonzero, prefetch_row, span
from fastevo.svm.linear.problem import LEAST_CURVATURE

_syrk = routine("blas", "dsyrk")
_posv = routine("lapack", "dposv")

_BLOCK_ROWS = 128
# Nanoseconds for one entry of an outer product: by BLAS, and one at a time for a sparse row. Measured on Zen 5.
_BLAS_ENTRY_COST = 0.04
_SPARSE_ENTRY_COST = 0.6
_BLAS_VALUE_COST = 1.5  # for copying and packing each of the row's values
# Shares of the diagonal that are added in turn, until rounding no longer makes the matrix indefinite.
_DAMPINGS = (1e-15, 1e-13, 1e-10, 1e-7, 1e-4, 1.0)


@bare_helper
def _blas_cost(size: int) -> float:
    return _BLAS_ENTRY_COST * size * size / 2 + _BLAS_VALUE_COST * size


def hessian_cost(design: Design) -> float:
    """Nanoseconds to sum the outer products of all rows."""
    blas_cost = _blas_cost(design.n_weights)
    if design.is_dense:
        return design.n_rows * blas_cost
    return float(np.minimum(_SPARSE_ENTRY_COST * (design.ends - design.starts + 1) ** 2 / 2, blas_cost).sum())


def cholesky_cost(size: int) -> float:
    """Nanoseconds to fill and factorise a matrix."""
    return _BLAS_ENTRY_COST * size**3 / 6 + 3.0 * size**2


@bare_helper
def _add_sparse_product(design: Design, row: int, factor: float, matrix: np.ndarray) -> None:
    start, length = span(design, row)
    end, size = start + length, np.uint64(design.n_features + 1)
    for first in range(start, end):
        scaled = factor * design.values[first]
        line = design.columns[first] * size
        for second in range(first, end):
            matrix[line + design.columns[second]] += scaled * design.values[second]
        matrix[line + np.uint64(design.n_features)] += scaled * design.bias
    matrix[len(matrix) - 1] += factor * design.bias * design.bias


@bare_helper
def _add_products(
    design: Design, rows: np.ndarray, factors: np.ndarray, sign: float, matrix: np.ndarray, block: np.ndarray
) -> None:
    """Add `factor * x x'` to the upper triangle of the flat `matrix`, for the `rows` whose factor has this sign."""
    size = design.n_features + 1
    filled = 0
    for place in range(len(rows)):
        row = rows[place]
        prefetch_row(design, rows[min(place + ROWS_AHEAD, len(rows) - 1)])
        if factors[row] * sign > 0:
            length = design.ends[row] - design.starts[row]
            if not design.is_dense and _SPARSE_ENTRY_COST * length * length / 2 < _blas_cost(size):
                _add_sparse_product(design, row, factors[row], matrix)
            else:
                line = block[filled * size :]
                for k in range(size):
                    line[k] = 0.0
                add_row(design, row, math.sqrt(abs(factors[row])), line)
                filled += 1
        if filled == _BLOCK_ROWS or (filled > 0 and place == len(rows) - 1):
            _syrk((UPPER, PLAIN, size, filled, sign, block, size, 1.0, matrix, size))
            filled = 0


@bare_jit
def _update(
    design: Design, wanted: np.ndarray, held: np.ndarray, matrix: np.ndarray, block: np.ndarray, listed: np.ndarray
) -> None:
    """Bring `matrix` from the rows' factors `held` to those `wanted`, afresh if that is less work."""
    n_changed = n_wanted = 0
    for row in range(len(held)):
        n_changed += wanted[row] != held[row]
        n_wanted += wanted[row] != 0
    is_afresh = n_changed > n_wanted
    if is_afresh:
        for k in range(len(matrix)):
            matrix[k] = 0.0
    for row in range(len(held)):
        held[row] = wanted[row] if is_afresh else wanted[row] - held[row]
    changed = listed[: list_nonzero(held, listed)]
    for sign in (1.0, -1.0):
        _add_products(design, changed, held, sign, matrix, block)
    for row in range(len(held)):
        held[row] = wanted[row]


class RowHessian:
    def __init__(self, design: Design) -> None:
        self._design = design
        self._held = np.zeros(design.n_rows)
        self._matrix = np.zeros((design.n_weights, design.n_weights))
        self._block = np.empty(_BLOCK_ROWS * design.n_weights)

    def weighted_by(self, factors: np.ndarray, scratch: np.ndarray) -> np.ndarray:
        """The upper triangle of `X.T @ diag(factors) @ X`. The next call overwrites it."""
        _update(self._design, factors, self._held, self._matrix.reshape(-1), self._block, scratch)
        return self._matrix


@bare_jit
def _try_solve(matrix: np.ndarray, ridge: float, damping: float, factor: np.ndarray, vector: np.ndarray) -> Any:
    size = len(vector)
    for i in range(size):
        for j in range(size):
            factor[i, j] = matrix[i, j]
        factor[i, i] = abs(matrix[i, i]) * (1 + damping) + ridge
    return _posv((UPPER, size, 1, factor, size, vector, size, 0)) == 0


def _solve(matrix: np.ndarray, ridge: float, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    factor, solution = np.empty_like(matrix), vector.copy()
    for damping in _DAMPINGS:
        if _try_solve(matrix, ridge, damping, factor, solution):
            break
    return factor, solution


def cholesky(matrix: np.ndarray) -> np.ndarray:
    """A lower triangular L with `L @ L.T = matrix`, from the upper triangle of a positive semi-definite matrix."""
    return np.triu(_solve(matrix, LEAST_CURVATURE, np.zeros(len(matrix)))[0]).T


def solve_ridge(matrix: np.ndarray, ridge: float, vector: np.ndarray) -> np.ndarray:
    """`inv(matrix + ridge * I) @ vector`, from the upper triangle of a positive semi-definite matrix."""
    return _solve(matrix, ridge, vector)[1]
