"""`Design`: the rows of a linear problem, and their products with weights. Only this module knows how they are stored.

Every row has one more feature than the data, of constant value `bias`, whose weight gives the intercept.
Weights are a vector for one problem. For several problems on sparse rows they are a matrix of `LANES` columns, so
that one pass over the data serves a problem in each lane.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastevo._native.bare import bare_helper, bare_jit
from fastevo._native.simd import REGISTER_BYTES, full_like, load, prefetch, store
from fastevo.svm.data.rows import read_only

LANES = REGISTER_BYTES // 8
_NO_COLUMNS = read_only([], np.uint32)
_ONE, _TWO = np.uint64(1), np.uint64(2)
_VALUES_A_CACHE_LINE = 8
_LINES_OF_A_LONG_ROW = 6
ROWS_AHEAD = 12  # of a pass, to prefetch

# Nanoseconds for a product with one stored value, and for starting on a row. Measured on Zen 5; only ratios matter.
_DENSE_VALUE_COST = 0.2
_SPARSE_VALUE_COST = 0.6
_ROW_COST = 4.0
_DENSEST_TO_COMPRESS = 0.15
_SAMPLED_ROWS = 101


class Design(NamedTuple):
    """Row i is `values[starts[i]:ends[i]]`, so a subset of the rows copies no data."""

    values: np.ndarray  # float32 or float64
    columns: np.ndarray  # of each value, ascending within a row; empty for dense rows
    starts: np.ndarray
    ends: np.ndarray
    n_features: int
    bias: float
    is_dense: bool

    @property
    def n_rows(self) -> int:
        return len(self.starts)

    @property
    def n_weights(self) -> int:
        return self.n_features + 1

    @property
    def n_values(self) -> int:
        return self.n_rows * self.n_features if self.is_dense else int(self.ends.sum() - self.starts.sum())

    @property
    def pass_cost(self) -> float:
        """Nanoseconds for one product of every row with a vector."""
        return self.n_values * (_DENSE_VALUE_COST if self.is_dense else _SPARSE_VALUE_COST) + self.n_rows * _ROW_COST

    def take(self, rows: np.ndarray | slice) -> Design:
        starts = np.ascontiguousarray(self.starts[rows])
        ends = np.ascontiguousarray(self.ends[rows])
        return Design(self.values, self.columns, starts, ends, self.n_features, self.bias, self.is_dense)

    def times(self, weights: np.ndarray) -> np.ndarray:
        """`X @ weights`, for one problem."""
        products = np.empty(self.n_rows)
        multiply(self, weights, products, 1)
        return products

    def transposed_times(self, factors: np.ndarray) -> np.ndarray:
        """`X.T @ factors`, for one problem."""
        total = np.zeros(self.n_weights)
        add_rows(self, factors, total, 1)
        return total

    def squared_norms(self) -> np.ndarray:
        norms = np.empty(self.n_rows)
        _squared_norms(self, norms)
        return norms

    def sample(self) -> tuple[Design, int]:
        """A few hundred rows, and the stride between them."""
        stride = max(self.n_rows // _SAMPLED_ROWS, 1)
        return self.take(slice(None, None, stride)), stride

    def stiffness(self, costs: np.ndarray) -> float:
        """A typical row's cost times its squared norm: how much the loss outweighs the penalty along that row."""
        sample, stride = self.sample()
        return float(costs[::stride] @ sample.squared_norms()) / sample.n_rows

    def gram(self) -> np.ndarray:
        """`X @ X.T`."""
        if self.is_dense:
            rows = self.values.reshape(-1, self.n_features)[self.starts // self.n_features].astype(float, copy=False)
            return rows @ rows.T + self.bias**2
        lengths = self.ends - self.starts
        pointers = np.concatenate(([0], lengths.cumsum()))
        places = np.arange(pointers[-1]) + np.repeat(self.starts - pointers[:-1], lengths)
        shape = self.n_rows, self.n_features
        rows = sp.csr_array((self.values[places], self.columns[places], pointers), shape, dtype=float)
        return (rows @ rows.T).toarray() + self.bias**2


def sparse_design(values: np.ndarray, columns: np.ndarray, pointers: np.ndarray, width: int, bias: float) -> Design:
    pointers = pointers.astype(np.int64)
    columns = columns.view(np.uint32) if columns.dtype == np.int32 else columns
    return Design(
        read_only(values, values.dtype), read_only(columns, np.uint32), pointers[:-1], pointers[1:], width, bias, False
    )


def dense_design(X: np.ndarray, bias: float) -> Design:
    n_rows, width = X.shape
    pointers = np.arange(0, (n_rows + 1) * width, width)
    return Design(read_only(X, X.dtype), _NO_COLUMNS, pointers[:-1], pointers[1:], width, bias, True)


def design_of(X: Any, bias: float) -> Design:
    """From an array or a canonical CSR matrix, of float32 or float64. An array of mostly zeros is compressed."""
    n_rows, width = map(int, X.shape)
    if sp.issparse(X):
        return sparse_design(X.data, X.indices, X.indptr, width, bias)
    sample = X[:: max(n_rows // _SAMPLED_ROWS, 1)]
    if np.count_nonzero(sample) < _DENSEST_TO_COMPRESS * sample.size:
        values, pointers = read_only(X, X.dtype), np.zeros(n_rows + 1, np.int64)
        room = int(2 * _DENSEST_TO_COMPRESS * X.size) + width  # Pages that are never written cost nothing.
        kept, columns = np.empty(room, X.dtype), np.empty(room, np.uint32)
        if _compress(values, width, kept, columns, pointers):
            return sparse_design(kept, columns, pointers, width, bias)
    return dense_design(X, bias)


@bare_jit
def _compress(values: np.ndarray, width: int, kept: np.ndarray, columns: np.ndarray, pointers: np.ndarray) -> bool:
    """Copy the non-zeros of dense rows. False if there is no room for them."""
    used = np.uint64(0)
    for row in range(len(pointers) - 1):
        if np.int64(used) + width > len(kept):
            return False
        x = values[row * width :]
        for k in range(width):
            # Always writing, and moving on only past a non-zero, leaves no branch to mispredict.
            kept[used], columns[used] = x[k], k
            used += np.uint64(x[k] != 0)
        pointers[row + 1] = used
    return True


@bare_helper
def span(design: Design, row: int) -> tuple[Any, Any]:
    """Where a row starts, and its length. Unsigned indices spare every access a test for a negative one."""
    start = design.starts[row]
    return np.uint64(start), np.uint64(design.ends[row] - start)


@bare_helper
def column_of(design: Design, start: Any, place: Any) -> Any:
    return np.uint64(place) if design.is_dense else np.uint64(design.columns[start + place])


@bare_helper
def prefetch_row(design: Design, row: int) -> None:
    """Start fetching a row. The processor's own prefetcher takes over on a dense or very long one."""
    start = design.starts[row]
    prefetch(design.values, start)
    prefetch(design.values, start + _VALUES_A_CACHE_LINE)
    prefetch(design.values, start + 2 * _VALUES_A_CACHE_LINE)
    if not design.is_dense:
        prefetch(design.columns, start)
        prefetch(design.columns, start + 2 * _VALUES_A_CACHE_LINE)
        if design.ends[row] - start > _LINES_OF_A_LONG_ROW * _VALUES_A_CACHE_LINE:
            for line in range(3, 2 * _LINES_OF_A_LONG_ROW):
                prefetch(design.values, start + line * _VALUES_A_CACHE_LINE)
                prefetch(design.columns, start + line * _VALUES_A_CACHE_LINE)


@bare_helper
def list_nonzero(factors: np.ndarray, out: np.ndarray) -> int:
    """List the rows whose factor is not zero, so that a pass over them can prefetch and has no branch to mispredict."""
    count = np.uint64(0)
    for row in range(len(factors)):
        out[count] = row
        count += np.uint64(factors[row] != 0)
    return np.int64(count)  # type: ignore[return-value]


@bare_helper
def dot(design: Design, row: int, weights: np.ndarray) -> float:
    start, length = span(design, row)
    values = design.values
    total = 0.0
    if design.is_dense:
        for k in range(length):
            total += values[start + k] * weights[k]
    else:
        for k in range(length):
            total += values[start + k] * weights[design.columns[start + k]]
    return total + design.bias * weights[design.n_features]


@bare_helper
def add_row(design: Design, row: int, factor: float, total: np.ndarray) -> None:
    start, length = span(design, row)
    values = design.values
    if design.is_dense:
        for k in range(length):
            total[k] += factor * values[start + k]
    else:
        for k in range(length):
            total[design.columns[start + k]] += factor * values[start + k]
    total[design.n_features] += factor * design.bias


@bare_helper
def dot_lanes(design: Design, row: int, weights: np.ndarray, out: np.ndarray, offset: int, lanes: int) -> None:
    """A row's product with each problem's weights, into `out[offset:]`. `lanes` is 1, or `LANES` for sparse rows."""
    if lanes == 1:
        out[offset] = dot(design, row, weights)
        return
    values, columns, end = design.values, design.columns, np.uint64(design.ends[row])
    even = load(weights, design.n_features * LANES) * design.bias
    odd = full_like(even, 0.0)  # A second sum halves the wait for each addition.
    k = np.uint64(design.starts[row])
    while k + _ONE < end:
        even = even + load(weights, np.int64(columns[k]) * LANES) * values[k]
        odd = odd + load(weights, np.int64(columns[k + _ONE]) * LANES) * values[k + _ONE]
        k += _TWO
    if k < end:
        even = even + load(weights, np.int64(columns[k]) * LANES) * values[k]
    store(out, offset, even + odd)


@bare_helper
def add_lanes(design: Design, row: int, factors: np.ndarray, offset: int, total: np.ndarray, lanes: int) -> None:
    """Add a row to each problem's `total`, times that problem's entry of `factors[offset:]`."""
    if lanes == 1:
        if factors[offset] != 0:
            add_row(design, row, factors[offset], total)
        return
    start, length = span(design, row)
    factor = load(factors, offset)
    for k in range(length):
        place = np.int64(design.columns[start + k]) * LANES
        store(total, place, load(total, place) + factor * design.values[start + k])
    last = design.n_features * LANES
    store(total, last, load(total, last) + factor * design.bias)


@bare_jit
def multiply(design: Design, weights: np.ndarray, out: np.ndarray, lanes: int) -> None:
    """`out = X @ weights`, with both flat."""
    for row in range(len(design.starts)):
        prefetch_row(design, min(row + ROWS_AHEAD, len(design.starts) - 1))
        dot_lanes(design, row, weights, out, row * lanes, lanes)


@bare_jit
def add_rows(design: Design, factors: np.ndarray, total: np.ndarray, lanes: int) -> None:
    """`total += X.T @ factors`, with both flat."""
    for row in range(len(design.starts)):
        add_lanes(design, row, factors, row * lanes, total, lanes)


@bare_jit
def _squared_norms(design: Design, out: np.ndarray) -> None:
    for row in range(len(out)):
        start, length = span(design, row)
        total = design.bias * design.bias
        for k in range(length):
            value = np.float64(design.values[start + k])
            total += value * value
        out[row] = total
