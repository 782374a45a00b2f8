"""`KernelMatrix`: checked data, laid out for the compiled kernels in whichever form is fastest."""

import copy
import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastevo._native.simd import PANEL_BYTES, SQUARE, aligned_empty
from fastevo.svm.data.rows import UsedColumns, centered, compress, linear_center, median_row, read_only, survey
from fastevo.svm.kernel import tiles
from fastevo.svm.kernel.tiles import DENSE, DIFFERENCES, LANES, PRECOMPUTED, SPARSE, TILE, Kernel, Rows, Scratch

FUNCTIONS = {
    "linear": tiles.LINEAR,
    "poly": tiles.POLYNOMIAL,
    "rbf": tiles.RBF,
    "sigmoid": tiles.SIGMOID,
    "precomputed": tiles.LINEAR,
}
_SPARSE_BELOW = 0.18  # share of non-zero values under which skipping the zeros pays
_MODEST = 2**23  # values: a dense copy of fewer costs little memory
_TINY = 4096  # values: data this small are dense, whatever they hold
_FAR = 256.0  # scaled squared norm beyond which an RBF's expanded square loses too many digits
_LOOKUP_COST = 16.0  # of a stored value, in features
# The first sentence is scikit-learn's, since callers match on it.
OVERFLOW_MESSAGE = "The dual coefficients or intercepts are not finite. Kernel values overflow: scale the data."


class KernelSpec(NamedTuple):
    name: str
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 3


_NO_FLOATS, _NO_FEATURES, _NO_STARTS = (read_only([], dtype) for dtype in (np.float64, np.uint32, np.int64))


class KernelMatrix:
    """The kernel between the rows of `X` and themselves, or other rows. No value is computed here.

    `X` is a finite float64 array or canonical CSR matrix. `movable` says that the caller's problem does not
    change when every row is shifted, which lets a linear kernel centre them as an RBF always does.
    """

    def __init__(self, spec: KernelSpec, X: Any, movable: bool = False) -> None:
        self.spec, self.n_features, self.movable = spec, X.shape[1], movable
        self.scale = 1.0 if spec.name == "linear" else math.sqrt(spec.gamma)
        if spec.name == "precomputed":
            self._adopt(PRECOMPUTED, Rows(read_only(X), _NO_FEATURES, _NO_STARTS, _NO_FLOATS, X.shape[1]))
            self.norms, self.values_a_row = np.abs(X.diagonal()), _LOOKUP_COST
            return
        if spec.name == "rbf":
            self.scale *= math.sqrt(2 / math.log(2))  # Dot products then come out as powers of two.
        self._columns = UsedColumns(X)
        X = self._columns.narrow(X)[0]
        self.n_features, size = X.shape[1], math.prod(X.shape)
        X = X.toarray() if sp.issparse(X) and self._is_better_dense(X) else X
        centre = median_row if spec.name == "rbf" else linear_center if spec.name == "linear" and movable else None
        self.center = centre(X) if centre and X.shape[0] else np.zeros(X.shape[1])
        self.is_centered = bool(self.center.any())
        X, self.norms, counts = self._measure(X, 0.0)
        if sp.issparse(X):
            storage = SPARSE
        elif spec.name == "rbf" and self.norms.max(initial=0) > _FAR:
            storage, self.scale = DIFFERENCES, self.scale * math.sqrt(0.5)
        else:
            storage = SPARSE if size > _TINY and counts.sum() <= _SPARSE_BELOW * size else DENSE
        self.values_a_row = 2.5 * counts.sum() / max(len(counts), 1) if storage == SPARSE else X.shape[1]
        self._adopt(storage, self._lay_out(X, storage, self.norms, counts))

    def _is_better_dense(self, X: Any) -> bool:
        size, largest = math.prod(X.shape), float(np.abs(X.data).max(initial=0))
        if size > _MODEST:
            return bool(X.nnz > 2 / 3 * size)
        needs_differences = self.spec.name == "rbf" and largest * self.scale > 1e3
        return size <= _TINY or X.nnz > _SPARSE_BELOW * size or needs_differences

    def _adopt(self, storage: int, rows: Rows) -> None:
        center = read_only(self.center) if storage in (DENSE, DIFFERENCES) else _NO_FLOATS
        function, coef0, degree = FUNCTIONS[self.spec.name], float(self.spec.coef0), int(self.spec.degree)
        self.storage = storage
        # Training reads a precomputed matrix along the row of each source.
        targets = rows._replace(stride=1) if storage == PRECOMPUTED else rows
        self.kernel = Kernel(storage, function, self.scale, coef0, degree, center, rows, targets)

    def with_dots(self, dots: np.ndarray) -> KernelMatrix:
        """The same matrix, reading the dot products of its centred and scaled rows from `dots`."""
        stored = copy.copy(self)
        stored.sensitivity, stored.float32_limit, stored.values_a_row = self.sensitivity, 0.0, _LOOKUP_COST
        stored._adopt(PRECOMPUTED, self.kernel.sources._replace(values=read_only(dots), stride=len(dots)))
        return stored

    def with_values(self, values: np.ndarray) -> KernelMatrix:
        """The same matrix, looked up in `values`. Unlike a user's matrix, it is known to survive float32."""
        stored = KernelMatrix(KernelSpec("precomputed"), values)
        stored.sensitivity, stored.float32_limit = self.sensitivity, self.float32_limit
        return stored

    def _measure(self, X: Any, unused_norms: Any) -> tuple[Any, np.ndarray, np.ndarray]:
        """`X`, contiguous or if sparse centred; and each centred row's scaled squared norm and count of non-zeros."""
        if not sp.issparse(X):
            X = np.ascontiguousarray(X)
        elif self.is_centered:
            X = centered(X, self.center)
        norms, counts = survey(X, self.center)
        with np.errstate(over="ignore", invalid="ignore"):
            norms = (norms + unused_norms) * (self.scale * self.scale)
        if not norms.max(initial=0) < 1e300:
            raise ValueError(OVERFLOW_MESSAGE)
        return X, norms, counts

    def _lay_out(self, X: Any, storage: int, norms: np.ndarray, counts: np.ndarray) -> Rows:
        offsets = read_only(np.zeros(len(norms)) if storage == DIFFERENCES else -0.5 * norms)
        if storage != SPARSE:
            return Rows(read_only(X), _NO_FEATURES, _NO_STARTS, offsets, X.shape[1])
        values, features, starts = (X.data, X.indices, X.indptr) if sp.issparse(X) else compress(X, self.center, counts)
        return Rows(read_only(values), read_only(features, np.uint32), read_only(starts, np.int64), offsets, 0)

    def against(self, Z: Any) -> tuple[Kernel, np.ndarray]:
        """The kernel with the rows of `Z` as its targets, and their sensitivities."""
        Z, unused_norms = self._columns.narrow(Z)
        Z, norms, counts = self._measure(Z.toarray() if sp.issparse(Z) and self.storage != SPARSE else Z, unused_norms)
        targets = self._lay_out(Z, self.storage, norms, counts)
        if self.storage == DIFFERENCES:
            targets = targets._replace(offsets=read_only(np.zeros(len(norms)) - unused_norms * self.scale * self.scale))
        return self.kernel._replace(targets=targets), self._sensitivity(norms)

    def center_dots(self, Z: Any) -> np.ndarray:
        """`(Z - center) @ center`: what centring takes from a linear kernel's intercept, for each row."""
        return centered(self._columns.narrow(Z)[0], self.center) @ self.center

    @cached_property
    def sensitivity(self) -> np.ndarray:
        """`s` such that rounding moves `K[i, j]` by at most about `s[i] * s[j]` machine epsilons."""
        sensitivity = self._sensitivity(self.norms)
        if not sensitivity.max(initial=0) < 1e150:
            raise ValueError(OVERFLOW_MESSAGE)
        return sensitivity

    def _sensitivity(self, norms: np.ndarray) -> np.ndarray:
        growth = 1 + math.sqrt(self.values_a_row) / 8  # Rounding errors add up along a dot product.
        if self.storage == DIFFERENCES:
            return np.sqrt(2 * growth + np.sqrt(norms))
        if self.spec.name in ("rbf", "sigmoid"):
            return np.sqrt(growth * norms + 2 + abs(self.spec.coef0) * (self.spec.name == "sigmoid"))
        # Unbounded kernels can all be as large as the norms allow, and then their errors need a safety factor.
        degree, coef0 = (self.spec.degree, abs(self.spec.coef0)) if self.spec.name == "poly" else (1, 0.0)
        with np.errstate(over="ignore"):
            return np.sqrt(5 * growth * max(degree, 1) * (norms + coef0) ** degree)

    @property
    def seconds_a_value(self) -> float:
        """Roughly what one float32 kernel value costs. Only ratios matter, so any processor can use it."""
        return (12 + self.values_a_row) * 1e-11

    @cached_property
    def float32_limit(self) -> float:
        """The sensitivity below which a row's kernel values suit float32; 0 if these rows' do not."""
        limit = 1e2 if self.spec.name in ("rbf", "sigmoid") else 1e5
        in_range = 1e-15 < self.scale < 1e15 and 1e-4 < self.sensitivity.max(initial=0) < limit
        return limit if in_range and self.storage != PRECOMPUTED else 0.0

    def scratch(self, kernel: Kernel) -> tuple[Scratch, Scratch]:
        """One thread's buffers for `kernel`: the same memory, seen as float32 and as float64."""
        panel_rows = n_dense = -(-len(kernel.center) // SQUARE) * SQUARE
        if self.storage == SPARSE:
            counts, starts = np.diff(kernel.targets.starts), kernel.targets.starts
            panel_rows = min(self.n_features, LANES * counts.max(), starts[-1])
        # Whole tiles of sources at a time, within 4 MB unless one tile is larger.
        n_sources = min(len(self.norms) + TILE, 2048, max(2**19 // (n_dense or 1), TILE)) // TILE * TILE
        if self.storage == PRECOMPUTED:
            n_sources = 8  # Their rows of the matrix then stay in the processor's cache from panel to panel.
        row = PANEL_BYTES // 8
        memory = aligned_empty((panel_rows + 2 + TILE) * row + n_sources * n_dense)
        edges = [k * row for k in (0, panel_rows + 1, panel_rows + 2, panel_rows + 2 + TILE)]
        panel, offsets, tile = (memory[edges[k] : edges[k + 1]] for k in range(3))
        starts = np.empty(2 * SQUARE, np.int64)
        places = np.zeros(self.n_features * (self.storage == SPARSE), np.uint32)

        def seen_as(dtype: type) -> Scratch:
            sources: np.ndarray = memory[edges[3] :].view(dtype)[: n_sources * n_dense].reshape(n_sources, n_dense)
            return Scratch(panel.view(dtype), offsets.view(dtype), tile.view(dtype), sources, starts, places)

        return seen_as(np.float32), seen_as(np.float64)
