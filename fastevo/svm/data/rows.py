"""Passes over the rows of dense or sparse data: their norms, centre, spread and used columns."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastevo._native.bare import bare_jit

_CENTER_SAMPLE = 31
_NARROW = 2**15  # columns, up to which an array with a value for each costs nothing


def read_only(array: Any, dtype: Any = np.float64) -> np.ndarray:
    """A flat, read-only view or copy, so that every kind of input meets the same compiled code."""
    flat = np.ascontiguousarray(array, dtype).reshape(-1)
    flat = flat if flat.flags.aligned else flat.copy()
    flat.setflags(write=False)
    return flat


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


def survey(X: Any, center: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's squared norm and count of non-zeros. A dense row is centred here, a sparse one already."""
    if sp.issparse(X):
        counts, norms = np.diff(X.indptr), np.zeros(X.shape[0])
        with np.errstate(over="ignore"):
            norms[counts > 0] = np.add.reduceat(np.square(X.data), X.indptr[:-1][counts > 0])
    else:
        counts, norms = np.empty(len(X), np.int64), np.empty(len(X))
        _survey(read_only(X), read_only(center), norms, counts)
    return norms, counts


def compress(X: np.ndarray, center: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values, columns and row starts of `X - center`, whose rows have `counts` non-zeros."""
    starts = np.concatenate(([0], np.cumsum(counts)))
    values, features = np.empty(starts[-1] + 1), np.empty(starts[-1] + 1, np.uint32)
    _compress(read_only(X), read_only(center), values, features)
    return values, features, starts


class UsedColumns:
    """Leaves out the empty columns of very wide sparse data, so that no later step costs time for each."""

    def __init__(self, X: Any) -> None:
        self.width = X.shape[1]
        mostly_empty = sp.issparse(X) and self.width > max(2 * X.nnz, _NARROW)
        self._kept = np.union1d(X.indices, [0]) if mostly_empty else None

    def narrow(self, Z: Any) -> tuple[Any, Any]:
        """`Z` in the used columns, and the squared norm that each row has in the others."""
        if self._kept is None:
            return Z, 0.0
        Z = Z if sp.issparse(Z) else sp.csr_array(Z)
        places = np.searchsorted(self._kept, Z.indices).clip(None, len(self._kept) - 1)
        used, rows = self._kept[places] == Z.indices, np.repeat(np.arange(Z.shape[0]), np.diff(Z.indptr))
        starts = np.concatenate(([0], used.cumsum()))[Z.indptr]
        narrowed = sp.csr_array((Z.data[used], places[used], starts), shape=(Z.shape[0], len(self._kept)))
        with np.errstate(over="ignore"):
            return narrowed, np.bincount(rows[~used], np.square(Z.data[~used]), Z.shape[0])

    def widen(self, Z: Any) -> Any:
        if self._kept is None:
            return Z
        return sp.csr_array((Z.data, self._kept[Z.indices], Z.indptr), shape=(Z.shape[0], self.width))
