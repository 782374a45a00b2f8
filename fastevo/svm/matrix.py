"""`KernelMatrix`: checked data, laid out for the compiled kernels in whichever form is fastest."""

import copy
import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastevo._native.bare import bare_jit
from fastevo._native.lanes import PANEL_BYTES, SQUARE, aligned_empty
from fastevo.svm import kernels
from fastevo.svm.kernels import DENSE, DIFFERENCES, LANES, PRECOMPUTED, SPARSE, TILE, Kernel, Rows, Scratch

FUNCTIONS = {
    "linear": kernels.LINEAR,
    "poly": kernels.POLYNOMIAL,
    "rbf": kernels.RBF,
    "sigmoid": kernels.SIGMOID,
    "precomputed": kernels.LINEAR,
}
_SPARSE_BELOW = 0.25  # share of non-zero values under which skipping the zeros pays
_TINY = 4096  # values: data this small are dense, whatever they hold
_FAR = 256.0  # scaled squared norm beyond which an RBF's expanded square loses too many digits
_CENTER_SAMPLE = 31
_LOOKUP_COST = 16.0  # of a stored value, in features
# The first sentence is scikit-learn's, since callers match on it.
OVERFLOW_MESSAGE = "The dual coefficients or intercepts are not finite. Kernel values overflow: scale the data."


class KernelSpec(NamedTuple):
    name: str
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 3


def read_only(array: Any, dtype: Any = np.float64) -> np.ndarray:
    """A flat, read-only view or copy, so that every kind of input meets the same compiled code."""
    flat = np.ascontiguousarray(array, dtype).reshape(-1)
    flat = flat if flat.flags.aligned else flat.copy()
    flat.setflags(write=False)
    return flat


_NO_FLOATS, _NO_FEATURES, _NO_STARTS = (read_only([], dtype) for dtype in (np.float64, np.uint32, np.int64))


def canonical_csr(X: Any) -> Any:
    """`X` with sorted, unrepeated and valid indices. The input is left as it is."""
    if X.shape[1] > np.iinfo(np.uint32).max:
        raise ValueError(f"X has {X.shape[1]} features, and the limit is {np.iinfo(np.uint32).max}.")
    X = type(X)((X.data, X.indices, X.indptr), shape=X.shape)
    X.check_format()
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


@bare_jit
def _survey(values: np.ndarray, center: np.ndarray, norms: np.ndarray, counts: np.ndarray) -> None:
    """Each dense row's squared distance from the centre, and in how many features it differs from it."""
    for row in range(len(norms)):
        x, norm, count = values[row * len(center) :], 0.0, 0
        for feature in range(len(center)):
            difference = x[feature] - center[feature]
            norm += difference * difference
            count += difference != 0
        norms[row], counts[row] = norm, count


@bare_jit
def _compress(values: np.ndarray, center: np.ndarray, kept: np.ndarray, features: np.ndarray) -> None:
    used = np.uint64(0)
    for start in range(0, len(values), len(center)):
        x = values[start:]
        for feature in range(len(center)):
            # Always writing, and moving on only past a non-zero, leaves no branch to mispredict.
            kept[used], features[used] = x[feature] - center[feature], feature
            used += np.uint64(x[feature] != center[feature])


@bare_jit
def _sum_powers(values: np.ndarray, shift: float) -> tuple[float, float]:
    total = squares = 0.0
    for k in range(len(values)):
        total, squares = total + (values[k] - shift), squares + (values[k] - shift) * (values[k] - shift)
    return total, squares


def variance(X: Any) -> float:
    """The variance of all entries, in one pass and without a copy."""
    values, size = read_only(X.data if sp.issparse(X) else X), math.prod(X.shape)
    shift = float(values[0]) if len(values) == size else 0.0
    total, squares = _sum_powers(values, shift)
    return max(squares / size - (total / size) * (total / size), 0.0) if math.isfinite(squares) else math.inf


def _sample(X: Any) -> Any:
    return X[:: max(X.shape[0] // _CENTER_SAMPLE, 1)]


def median_row(X: Any) -> np.ndarray:
    """A typical row. A median ignores outliers, and keeps a column sparse when most of it is one value."""
    sample = _sample(X)
    if not sp.issparse(X):
        return np.sort(sample, axis=0)[len(sample) // 2]
    center = np.zeros(X.shape[1])
    features, counts = np.unique(sample.indices, return_counts=True)
    if len(full := features[counts == sample.shape[0]]):
        center[full] = median_row(sample[:, full].toarray())
    return center


def linear_center(X: Any) -> np.ndarray:
    """Where to put the origin for a linear kernel: it moves only if the rows lie far from it, for their spread."""
    center = median_row(X)
    with np.errstate(over="ignore"):
        offsets = centered(_sample(X), center)
        spread = np.square(offsets.data if sp.issparse(offsets) else offsets).sum() / offsets.shape[0]
        return center if center @ center > 4 * spread else np.zeros_like(center)


def centered(X: Any, center: np.ndarray) -> Any:
    if not sp.issparse(X):
        return X - center
    return X - sp.csr_array(np.ones((X.shape[0], 1))) @ sp.csr_array(center[None]) if center.any() else X


class KernelMatrix:
    """The kernel between the rows of `X` and themselves, or other rows. No value is computed here.

    `X` is a finite float64 array or canonical CSR matrix. `movable` says that the caller's problem does not
    change when every row is shifted, which lets a linear kernel centre them as an RBF always does.
    """

    def __init__(self, spec: KernelSpec, X: Any, movable: bool = False) -> None:
        self.spec, self.n_features, self.movable = spec, X.shape[1], movable
        self.scale = 1.0 if spec.name == "linear" else math.sqrt(spec.gamma)
        self.center = np.zeros(X.shape[1])
        if spec.name == "precomputed":
            self._adopt(PRECOMPUTED, Rows(read_only(X), _NO_FEATURES, _NO_STARTS, _NO_FLOATS, X.shape[1]))
            self.norms, self.values_a_row = np.abs(X.diagonal()), _LOOKUP_COST
            return
        size = math.prod(X.shape)
        if sp.issparse(X) and (size <= _TINY or X.nnz > _SPARSE_BELOW * size):
            X = X.toarray()
        X = X if sp.issparse(X) else np.ascontiguousarray(X)
        if X.shape[0] and (spec.name == "rbf" or (spec.name == "linear" and movable)):
            self.center = median_row(X) if spec.name == "rbf" else linear_center(X)
        if spec.name == "rbf":
            self.scale *= math.sqrt(2 / math.log(2))  # Dot products then come out as powers of two.
        self.norms, counts = self._measure(X)
        if sp.issparse(X):
            storage = SPARSE
        elif spec.name == "rbf" and self.norms.max(initial=0) > _FAR:
            storage, self.scale = DIFFERENCES, self.scale * math.sqrt(0.5)
        else:
            storage = SPARSE if size > _TINY and counts.sum() <= _SPARSE_BELOW * size else DENSE
        self.values_a_row = 2 * counts.sum() / max(len(counts), 1) if storage == SPARSE else X.shape[1]
        self._adopt(storage, self._lay_out(X, storage, self.norms, counts))

    def _adopt(self, storage: int, rows: Rows) -> None:
        center = read_only(self.center) if storage in (DENSE, DIFFERENCES) else _NO_FLOATS
        function, coef0, degree = FUNCTIONS[self.spec.name], float(self.spec.coef0), int(self.spec.degree)
        self.storage = storage
        # Training reads a precomputed matrix along the row of each source.
        targets = rows._replace(stride=1) if storage == PRECOMPUTED else rows
        self.kernel = Kernel(storage, function, self.scale, coef0, degree, center, rows, targets)

    def with_dots(self, dots: np.ndarray) -> "KernelMatrix":
        """The same matrix, reading the dot products of its centred and scaled rows from `dots`."""
        stored = copy.copy(self)
        stored.sensitivity, stored.float32_limit, stored.values_a_row = self.sensitivity, 0.0, _LOOKUP_COST
        stored._adopt(PRECOMPUTED, self.kernel.sources._replace(values=read_only(dots), stride=len(dots)))
        return stored

    def _measure(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The scaled squared norm and the count of non-zeros of each centred row."""
        with np.errstate(over="ignore", invalid="ignore"):
            if sp.issparse(X):
                X = centered(X, self.center)
                counts, norms = np.diff(X.indptr), np.zeros(X.shape[0])
                norms[counts > 0] = np.add.reduceat(np.square(X.data), X.indptr[:-1][counts > 0])
            else:
                counts, norms = np.empty(len(X), np.int64), np.empty(len(X))
                _survey(read_only(X), read_only(self.center), norms, counts)
            norms *= self.scale * self.scale
        if not norms.max(initial=0) < 1e300:
            raise ValueError(OVERFLOW_MESSAGE)
        return norms, counts

    def _lay_out(self, X: Any, storage: int, norms: np.ndarray, counts: np.ndarray) -> Rows:
        offsets = read_only(np.zeros(len(norms)) if storage == DIFFERENCES else -0.5 * norms)
        if storage != SPARSE:
            return Rows(read_only(X), _NO_FEATURES, _NO_STARTS, offsets, X.shape[1])
        if sp.issparse(X):
            X = centered(X, self.center)
            values, features, starts = X.data, X.indices, X.indptr
        else:
            starts = np.concatenate(([0], np.cumsum(counts)))
            values, features = np.empty(starts[-1] + 1), np.empty(starts[-1] + 1, np.uint32)
            _compress(read_only(X), read_only(self.center), values, features)
        return Rows(read_only(values), read_only(features, np.uint32), read_only(starts, np.int64), offsets, 0)

    def against(self, Z: Any) -> tuple[Kernel, np.ndarray]:
        """The kernel with the rows of `Z` as its targets, and their sensitivities."""
        if sp.issparse(Z) and self.storage != SPARSE:
            Z = Z.toarray()
        Z = Z if sp.issparse(Z) else np.ascontiguousarray(Z)
        norms, counts = self._measure(Z)
        return self.kernel._replace(targets=self._lay_out(Z, self.storage, norms, counts)), self._sensitivity(norms)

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
        if self.spec.name == "poly":
            with np.errstate(over="ignore"):
                return np.sqrt(growth * max(self.spec.degree, 1) * (norms + abs(self.spec.coef0)) ** self.spec.degree)
        floor = {"rbf": 2.0, "sigmoid": 2.0 + abs(self.spec.coef0)}.get(self.spec.name, 0.0)
        return np.sqrt(growth * norms + floor)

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
        starts, places = (
            np.empty(2 * SQUARE, np.int64),
            np.zeros(self.n_features * (self.storage == SPARSE), np.uint32),
        )

        def seen_as(dtype: type) -> Scratch:
            sources: np.ndarray = memory[edges[3] :].view(dtype)[: n_sources * n_dense].reshape(n_sources, n_dense)
            return Scratch(panel.view(dtype), offsets.view(dtype), tile.view(dtype), sources, starts, places)

        return seen_as(np.float32), seen_as(np.float64)
