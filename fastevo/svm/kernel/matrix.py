"""`KernelMatrix`: checked data, laid out for the compiled kernels in whichever form is fastest."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastevo.svm import costs
from fastevo.svm.data.dense import Elements, compress, elements, survey
from fastevo.svm.data.rows import UsedColumns, centered, linear_center, median_row, read_only
from fastevo.svm.kernel import terms
from fastevo.svm.kernel.functions import EXPONENTIAL, FUNCTIONS, KernelSpec
from fastevo.svm.kernel.precision import (
    EPSILON_32,
    FLOAT32,
    FLOAT64,
    GRID,
    INT16,
    Precision,
    grid_unit,
    pack_floats,
    pack_integers,
)
from fastevo.svm.kernel.tiles import DENSE, PACKED, PRECOMPUTED, SPARSE, Kernel, Side

_FAR = 256.0  # the norm beyond which an expanded square loses too many digits
_FAR_SPARSE_VALUE = 1e3  # The same for one scaled value, where skipping zeros is worth more digits.
_ERROR_GROWTH = 1 / 8  # times the root of a sum's length: its error in epsilons, measured on normal and uniform rows
# Ranges in which neither float32 nor float64 overflows or underflows.
_FLOAT32_SCALES = (1e-15, 1e15)
_FLOAT32_LARGEST_NORM = 1e30
_FLOAT32_LEAST_SENSITIVITY = 1e-4
_LARGEST_NORM = 1e300
_LARGEST_SENSITIVITY = 1e150
# Sensitivities from which float32's errors would swamp kernel values that are bounded by 1, and others.
_FLOAT32_LIMIT_IF_BOUNDED = 1e2
_FLOAT32_LIMIT = 1e5
# The first sentence is scikit-learn's, since callers match on it.
OVERFLOW_MESSAGE = "The dual coefficients or intercepts are not finite. Kernel values overflow: scale the data."
_NO_FLOATS, _NO_FEATURES, _NO_STARTS = (read_only([], dtype) for dtype in (np.float64, np.uint32, np.int64))


def check_finite(X: Any) -> None:
    """Name the cause, once a sum over `X` has turned out not to be finite."""
    values = X.data if sp.issparse(X) else X
    if np.isnan(values.max(initial=0)):
        raise ValueError("Input X contains NaN. Impute or drop the missing values first.")
    if np.isinf([values.min(initial=0), values.max(initial=0)]).any():
        raise ValueError("Input X contains infinity or a value too large for its type.")


def scale_gamma(name: str, X: Any, threads: int = 1) -> float:
    """What `gamma="scale"` stands for under this kernel."""
    spread, size = FUNCTIONS[name].spread, math.prod(X.shape)
    if spread is None:
        return 1.0
    with np.errstate(over="ignore", invalid="ignore"):
        if sp.issparse(X):
            shift = float(X.data[0]) if X.nnz == size else 0.0
            offsets = X.data.astype(np.float64) - shift
            mean, square = offsets.sum() / size, np.square(offsets, out=offsets).sum() / size
        else:
            shift = float(X[0, 0])  # Measuring from a typical value keeps the variance's digits.
            sums = survey(X, np.full(X.shape[1], shift), threads)
            mean, square = sums.totals.sum() / size, sums.squares.sum() / size
    variance = max(square - mean * mean, 0.0) if math.isfinite(square) else math.inf
    unit = X.shape[1] * spread(shift + mean, variance)
    return float(1 / unit) if unit > 0 else 1.0


class Measured(NamedTuple):
    """Rows in the columns that a matrix uses."""

    X: Any  # dense and contiguous, or sparse and centred
    norms: np.ndarray  # centred and scaled
    unused_norms: Any  # the part of those in other columns
    non_zeros: np.ndarray


class KernelMatrix:
    """The kernel between the rows of `X` and themselves, or other rows. No value is computed here.

    `X` is an array of one of the ELEMENT_TYPES or a canonical CSR matrix. `shift_invariant` says that the caller's
    problem does not change when every row is shifted, which lets a linear kernel centre them as an RBF always does.
    """

    def __init__(self, spec: KernelSpec, X: Any, shift_invariant: bool = False, threads: int = 1) -> None:
        self.spec = spec
        self.function = FUNCTIONS[spec.name]
        self.shift_invariant = shift_invariant
        self.n_rows = X.shape[0]
        self.scale = self.function.scale(spec)
        self.term = self.function.dense_term
        self.is_computed = self.is_symmetric = spec.name != "precomputed"
        self._threads = threads
        self._kernels: dict[Precision, tuple[Kernel, bool]] = {}
        if self.is_computed:
            self._compute_from(X)
        else:
            self._look_up_in(X)

    def _look_up_in(self, values: np.ndarray) -> None:
        values = np.ascontiguousarray(values, None if values.dtype == np.float32 else np.float64)
        self.storage = PRECOMPUTED
        self.n_features = values.shape[1]
        self.center = _NO_FLOATS
        self._rows = Measured(values, np.abs(values.diagonal(), dtype=np.float64), 0.0, _NO_FLOATS)
        self._terms_per_value = costs.LOOKUP_TERMS

    def _compute_from(self, X: Any) -> None:
        self._check_signs(X)
        self._columns = UsedColumns(X)
        X = self._columns.narrow(X)[0]
        if sp.issparse(X) and (costs.is_better_dense(X.nnz, math.prod(X.shape)) or self._needs_differences(X)):
            X = X.toarray()
        self.n_features = X.shape[1]
        self.center = read_only(self._find_center(X))
        self._rows = self._measure(X, 0.0, self._threads)
        self._may_copy = sp.issparse(X) or costs.may_pack(X.size, X.nbytes * (not X.flags.c_contiguous))
        non_zeros = float(self._rows.non_zeros.sum())
        self.storage = DENSE
        if not sp.issparse(X) and self.function.far_term is not None and self._rows.norms.max(initial=0) > _FAR:
            self.term = self.function.far_term
        elif sp.issparse(X) or costs.is_better_sparse(non_zeros, X.size):
            self.storage = SPARSE
            self.term = self.function.sparse_term
        self._terms_per_value = self.n_features
        if self.storage == SPARSE:
            self._terms_per_value = costs.SPARSE_TERM * non_zeros / max(self.n_rows, 1)

    def _check_signs(self, X: Any) -> None:
        if self.function.needs_non_negative and (X.data if sp.issparse(X) else X).min(initial=0) < 0:
            raise ValueError(f"Negative values in data: the {self.spec.name} kernel is for counts and histograms.")

    def _needs_differences(self, X: Any) -> bool:
        if self.function.far_term is None or math.prod(X.shape) > costs.MODEST_VALUES:
            return False
        return float(np.abs(X.data).max(initial=0)) * self.scale > _FAR_SPARSE_VALUE

    def _find_center(self, X: Any) -> np.ndarray:
        if self.n_rows and self.function.shift_invariant:
            return median_row(X)
        if self.n_rows and self.function.has_weight_vector and self.shift_invariant:
            return linear_center(X)
        return np.zeros(self.n_features)

    @property
    def holds_dense_rows(self) -> bool:
        return isinstance(self._rows.X, np.ndarray)

    @cached_property
    def is_centered(self) -> bool:
        return bool(self.center.any())

    def _measure(self, X: Any, unused_norms: Any, threads: int) -> Measured:
        power, given = self.function.power, X
        with np.errstate(over="ignore", invalid="ignore"):
            if sp.issparse(X):
                X = centered(X, self.center) if self.is_centered else X
                non_zeros, norms = np.diff(X.indptr), np.zeros(X.shape[0])
                sizes = np.abs(X.data, dtype=np.float64) ** power
                norms[non_zeros > 0] = np.add.reduceat(sizes, X.indptr[:-1][non_zeros > 0])
            else:
                X = np.ascontiguousarray(X)
                sums = survey(X, self.center, threads)
                non_zeros, norms = sums.non_zeros.copy(), sums.squares if power == 2 else sums.magnitudes
            factor = self.scale if power == 1 else self.scale * self.scale
            rows = Measured(X, (norms + unused_norms) * factor, unused_norms * factor, non_zeros)
        if not rows.norms.max(initial=0) < _LARGEST_NORM:
            check_finite(given)
            raise ValueError(OVERFLOW_MESSAGE)
        return rows

    def measure(self, Z: Any) -> Measured:
        """Other rows, ready for `against`."""
        self._check_signs(Z)
        Z, unused_norms = self._columns.narrow(Z, self.function.power)
        return self._measure(Z.toarray() if sp.issparse(Z) and self.holds_dense_rows else Z, unused_norms, 1)

    def with_values(self, values: np.ndarray) -> KernelMatrix:
        """The same matrix, looked up in `values`. Unlike a user's matrix, it is known to survive float32."""
        stored = KernelMatrix(KernelSpec("precomputed"), values)
        stored.sensitivity = self.sensitivity
        stored.float32_limit = self.float32_limit
        stored.is_symmetric = True
        return stored

    def center_dots(self, Z: Any) -> np.ndarray:
        """`(Z - center) @ center`: what centring takes from a linear kernel's intercept, for each row."""
        return centered(self._columns.narrow(Z)[0], self.center) @ self.center

    @cached_property
    def sensitivity(self) -> np.ndarray:
        """`s` such that arithmetic moves `K[i, j]` by at most about `s[i] * s[j]` machine epsilons."""
        sensitivity = self.sensitivity_of(self._rows.norms)
        if not sensitivity.max(initial=0) < _LARGEST_SENSITIVITY:
            raise ValueError(OVERFLOW_MESSAGE)
        return sensitivity

    def sensitivity_of(self, norms: np.ndarray) -> np.ndarray:
        length, runs = self._terms_per_value, 0.0
        if self.storage == DENSE and length > terms.FLOAT_RUN:
            length, runs = terms.FLOAT_RUN, length / terms.FLOAT_RUN
        growth = 1 + _ERROR_GROWTH * (math.sqrt(length) + math.sqrt(runs))
        link_error = self.function.link_error(self.spec)
        if self.term == terms.SQUARED_DIFFERENCE:
            return np.sqrt(growth * link_error + np.sqrt(norms))
        with np.errstate(over="ignore"):
            return np.sqrt(growth * self.function.sum_error(self.spec, norms) + link_error)

    @cached_property
    def typical_value(self) -> float:
        """A guess at the mean kernel value, where rounding errors are in proportion to the values; otherwise 1."""
        if self.function.link != EXPONENTIAL or self.term != terms.PRODUCT:
            return 1.0
        return float(np.exp2(-self._rows.norms / 2).mean() ** 2)

    def _fits_float32(self, norms: np.ndarray) -> np.ndarray:
        return (norms < _FLOAT32_LARGEST_NORM) & ((norms >= self.function.least_float32_norm) | (norms == 0))

    @cached_property
    def float32_limit(self) -> float:
        """The sensitivity below which a row's kernel values suit float32; 0 if these rows' do not."""
        limit = _FLOAT32_LIMIT_IF_BOUNDED if self.function.bounded else _FLOAT32_LIMIT
        suits = (
            self.storage != PRECOMPUTED
            and _FLOAT32_SCALES[0] < self.scale < _FLOAT32_SCALES[1]
            and _FLOAT32_LEAST_SENSITIVITY < self.sensitivity.max(initial=0) < limit
            and self._fits_float32(self._rows.norms).all()
        )
        return limit if suits else 0.0

    def seconds_per_value(self, precision: Precision = FLOAT32) -> float:
        """Roughly what one kernel value costs. Only ratios matter, so any processor can use it."""
        if precision.integer_type is not None:
            return costs.seconds_per_value(self.n_features / precision.features_per_word + costs.INTEGER_OVERHEAD)
        count = self._terms_per_value * (1 if self.term == terms.PRODUCT else costs.DIFFERENCE_TERM)
        if self.storage == SPARSE:
            count += costs.SPARSE_OVERHEAD
        return costs.seconds_per_value(count) * (2 if precision is FLOAT64 else 1)

    @cached_property
    def narrow_precisions(self) -> list[Precision]:
        """Those that may suit these rows, fastest first. `suits` has the last word."""
        if not self.float32_limit:
            return []
        if (
            self.term != terms.PRODUCT
            or not self.function.input_error
            or not self.holds_dense_rows
            or not self._may_copy
        ):
            return [FLOAT32]
        offered = [GRID] if self._gains_from(GRID) and self._grid_unit else []
        if self._gains_from(INT16):
            offered.append(INT16)
        return [*offered, FLOAT32]

    def _gains_from(self, precision: Precision) -> bool:
        seconds = self.seconds_per_value(precision), self.seconds_per_value()
        return costs.gains_from_integers(self._rows.X.shape, *seconds, is_exact=precision is GRID)

    @cached_property
    def _grid_unit(self) -> float:
        # A grid starts at the origin. Only a shift-invariant kernel has the same values there as about its centre.
        return grid_unit(self._rows.X) if self.function.shift_invariant or not self.is_centered else 0.0

    def input_epsilon(self, precision: Precision) -> float:
        """Times `s[i] * s[j]`, this bounds the deviation of `K[i, j]` that comes of packing rows as integers."""
        if precision.integer_type is None or self.function.input_error is None:
            return 0.0
        norms = -2 * self.kernel(GRID).rows.offsets if precision is GRID else self._rows.norms
        errors = precision.input_error * self.function.input_error(self.spec, norms)
        if precision is GRID:  # Without a centre, larger norms cancel in float32.
            errors = errors + 2 * EPSILON_32 * self.function.sum_error(self.spec, norms)
        return float((errors / np.square(self.sensitivity).clip(1e-300)).max())

    def kernel(self, precision: Precision) -> Kernel:
        """The kernel of the rows with themselves. They are packed on first use."""
        if precision not in self._kernels:
            side, suits = self._side(self._rows, precision, is_query=False)
            self._kernels[precision] = self._kernel(side, precision), bool(np.all(suits))
        return self._kernels[precision][0]

    def suits(self, precision: Precision) -> bool:
        """Whether all rows survive their packing."""
        self.kernel(precision)
        return self._kernels[precision][1]

    def against(self, queries: Measured, precision: Precision) -> tuple[Kernel, Any]:
        """The kernel with other rows as its columns, and which of them suit the precision."""
        side, suits = self._side(queries, precision, is_query=True)
        if precision is not FLOAT64:
            suits = suits & self._fits_float32(queries.norms)
        return self.kernel(precision)._replace(columns=side), suits

    def _kernel(self, side: Side, precision: Precision) -> Kernel:
        storage, term = self.storage, self.term
        if precision.integer_type is not None:
            storage, term = DENSE, precision.integer_term
        center = self.center if storage == DENSE else _NO_FLOATS
        words = -(-len(center) // precision.features_per_word)
        # A squared difference counts twice what a product does.
        scale = self.scale * math.sqrt(0.5) if term == terms.SQUARED_DIFFERENCE else self.scale
        coef0, degree = float(self.spec.coef0), int(self.spec.degree)
        return Kernel(storage, term, self.function.link, scale, coef0, degree, center, words, side, side)

    def _side(self, rows: Measured, precision: Precision, is_query: bool) -> tuple[Side, Any]:
        X, threads = rows.X, 1 if is_query else self._threads
        if self.storage == PRECOMPUTED:
            return Side(elements(X), X.shape[1], _NO_FEATURES, _NO_STARTS, _NO_FLOATS, _NO_FLOATS), True
        if precision.integer_type is not None:
            return self._integer_side(rows, precision, is_query, threads)
        norms = np.zeros(X.shape[0]) + rows.unused_norms if self.term in terms.DIFFERENCES else rows.norms
        offsets = read_only(norms / -self.function.power)
        if self.storage == SPARSE:
            values, features, starts = self._compressed(rows) if is_query else self._own_compressed
            with np.errstate(over="ignore"):
                values = values.astype(precision.float_type, copy=False)
            return Side(elements(values), 0, features, starts, offsets, _NO_FLOATS), True
        if precision is FLOAT64 or is_query or not self._may_copy:
            return Side(elements(X), X.shape[1], _NO_FEATURES, _NO_STARTS, offsets, _NO_FLOATS), True
        return _packed_side(pack_floats(X, self.center, self.kernel(FLOAT64).scale, threads), offsets, _NO_FLOATS), True

    def _compressed(self, rows: Measured) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        X = rows.X
        parts = (X.data, X.indices, X.indptr) if sp.issparse(X) else compress(X, self.center, rows.non_zeros)
        return parts[0], read_only(parts[1], np.uint32), read_only(parts[2], np.int64)

    @cached_property
    def _own_compressed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._compressed(self._rows)

    def _integer_side(self, rows: Measured, precision: Precision, is_query: bool, threads: int) -> tuple[Side, Any]:
        unit, center = 0.0, self.center
        if precision is GRID:
            unit, center = self._grid_unit, read_only(np.zeros(self.n_features))
        integers, suits = pack_integers(rows.X, center, unit, is_query, threads)
        units = integers.units * self.scale
        with np.errstate(over="ignore", invalid="ignore"):
            norms = integers.squares * units * units + rows.unused_norms
        suits &= self._fits_float32(norms) & (norms < _FAR if self.function.shift_invariant else True)
        return _packed_side(integers.values, read_only(-0.5 * norms), read_only(units)), suits


def _packed_side(values: np.ndarray, offsets: np.ndarray, units: np.ndarray) -> Side:
    packed = Elements(read_only(values, values.dtype).view(np.uint8), PACKED)
    return Side(packed, values.strides[0] // 4, _NO_FEATURES, _NO_STARTS, offsets, units)
