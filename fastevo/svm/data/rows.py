"""Dense or sparse rows: their canonical form, centre and used columns."""

from typing import Any

import numpy as np
import scipy.sparse as sp

_SAMPLE_ROWS = 31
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


def sample_rows(X: Any) -> Any:
    return X[:: max(X.shape[0] // _SAMPLE_ROWS, 1)]


def median_row(X: Any) -> np.ndarray:
    """A typical row. A median ignores outliers, and keeps a column sparse when most of it is one value."""
    sample = sample_rows(X)
    if not sp.issparse(X):
        return np.sort(sample, axis=0)[len(sample) // 2].astype(np.float64)
    center = np.zeros(X.shape[1])
    features, counts = np.unique(sample.indices, return_counts=True)
    if len(full := features[counts == sample.shape[0]]):
        center[full] = median_row(sample[:, full].toarray())
    return center


def linear_center(X: Any) -> np.ndarray:
    """Where to put the origin for a linear kernel: it moves only if the rows lie far from it, for their spread."""
    center = median_row(X)
    with np.errstate(over="ignore"):
        offsets = centered(sample_rows(X), center)
        spread = np.square(offsets.data if sp.issparse(offsets) else offsets).sum() / offsets.shape[0]
        return center if center @ center > 4 * spread else np.zeros_like(center)


def centered(X: Any, center: np.ndarray) -> Any:
    if not sp.issparse(X):
        return X - center
    return X - sp.csr_array(np.ones((X.shape[0], 1))) @ sp.csr_array(center[None]) if center.any() else X


class UsedColumns:
    """Leaves out the empty columns of very wide sparse data, so that no later step costs time for each."""

    def __init__(self, X: Any) -> None:
        self.width = X.shape[1]
        mostly_empty = sp.issparse(X) and self.width > max(2 * X.nnz, _NARROW)
        self._kept = np.union1d(X.indices, [0]) if mostly_empty else None

    def narrow(self, Z: Any, power: int = 2) -> tuple[Any, Any]:
        """`Z` in the used columns, and for each row the sum of this power of its other values' sizes."""
        if self._kept is None:
            return Z, 0.0
        Z = Z if sp.issparse(Z) else sp.csr_array(Z)
        places = np.searchsorted(self._kept, Z.indices).clip(None, len(self._kept) - 1)
        used, rows = self._kept[places] == Z.indices, np.repeat(np.arange(Z.shape[0]), np.diff(Z.indptr))
        starts = np.concatenate(([0], used.cumsum()))[Z.indptr]
        narrowed = sp.csr_array((Z.data[used], places[used], starts), shape=(Z.shape[0], len(self._kept)))
        with np.errstate(over="ignore"):
            return narrowed, np.bincount(rows[~used], np.abs(Z.data[~used], dtype=np.float64) ** power, Z.shape[0])

    def widen(self, Z: Any) -> Any:
        if self._kept is None:
            return Z
        return sp.csr_array((Z.data, self._kept[Z.indices], Z.indptr), shape=(Z.shape[0], self.width))
