"""Files that hold a matrix of numbers: LIBSVM text and .npz."""

import bz2
import gzip
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_file

from fastevo.datasets.dataset import Dataset

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
_SPARSE_PARTS = ("data", "indices", "indptr", "shape")
_DAMAGE = (OSError, EOFError, zlib.error, zipfile.BadZipFile, UnicodeError)


class _Lines:
    """A file for scikit-learn's reader, whose own errors do not say where they arose."""

    def __init__(self, file: Any) -> None:
        self._file, self.read, self.number, self.line = file, file.read, 0, ""

    def __iter__(self) -> Iterator[bytes]:
        for line in self._file:
            self.number, self.line = self.number + 1, line
            yield line.encode()


def _read_libsvm(path: Path) -> tuple[Any, Any]:
    """Column `k` holds index `k`, whether the file counts from 0 or from 1."""
    with _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding="utf-8-sig") as file:
        lines = _Lines(file)
        try:
            return load_svmlight_file(lines, zero_based=True)
        except UnicodeError:
            raise
        except (ValueError, OverflowError) as error:
            raise ValueError(
                f"line {lines.number} is not LIBSVM text, 'label index:value ...': "
                f"{lines.line.strip()[:60]!r} ({str(error)[:100]}). A table needs --target COLUMN."
            ) from error


def _read_npz(path: Path) -> tuple[Any, Any]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
        y = stored.get("y")
        if "X" in stored:
            return stored["X"], y
        if not all(part in stored for part in _SPARSE_PARTS):
            raise ValueError(f"it holds {stored.files}, and needs X and y, or {_SPARSE_PARTS} and y.")
        if np.asarray(stored.get("format", "csr")).astype(str) != "csr" or stored["shape"].shape != (2,):
            raise ValueError("a sparse matrix must be two-dimensional and stored as CSR.")
        parts = (stored["data"] * 1.0, stored["indices"], stored["indptr"])
        X = sp.csr_matrix(parts, shape=tuple(stored["shape"].astype(np.int64)))
        X.check_format()
        return X, y


def _checked(X: Any, y: Any) -> tuple[Any, Any]:
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise ValueError(f"X must be a matrix of real numbers, not {X.dtype} of shape {X.shape}.")
    if not all(X.shape):
        raise ValueError("it holds no data.")
    if y is not None and y.shape not in ((X.shape[0],), (X.shape[0], 1)):
        raise ValueError(f"X has {X.shape[0]} rows, but y has shape {y.shape}.")
    if not (finite := np.isfinite(X.data if sp.issparse(X) else X)).all():
        first = finite.argmin()
        row = np.searchsorted(X.indptr, first, "right") if sp.issparse(X) else first // X.shape[1] + 1
        raise ValueError(f"row {row} has a missing or infinite value.")
    if y is not None:
        y = y.ravel().astype(str) if y.dtype.kind == "S" else y.ravel()
        if y.dtype.kind == "f" and not np.isfinite(y).all():
            raise ValueError(f"row {np.isfinite(y).argmin() + 1} has a missing or infinite target.")
    if sp.issparse(X):  # Rebuilding narrows the indices to 32 bits where they fit, as the peers need.
        return sp.csr_matrix((X.data, X.indices, X.indptr), shape=X.shape, dtype=np.float64), y
    return np.ascontiguousarray(X, np.float64), y


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _read(path: Path) -> tuple[Any, Any]:
    try:
        return _checked(*(_read_npz if _is_npz(path) else _read_libsvm)(path))
    except _DAMAGE as error:
        kind = "an .npz archive" if _is_npz(path) else "LIBSVM text in UTF-8"
        raise ValueError(f"{path} cannot be read as {kind}: {error}") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def read_matrices(paths: list[Path]) -> Dataset:
    """Read a training file and perhaps a test file, which is given the first one's width and storage."""
    files = [_read(path) for path in paths]
    texts = [k for k, path in enumerate(paths) if not _is_npz(path)]
    if all(files[k][0].indices.min(initial=1) > 0 for k in texts):
        files = [(X[:, 1:] if k in texts else X, y) for k, (X, y) in enumerate(files)]
    if len(files) == 1:
        return Dataset(*files[0])
    (X, y), (X_test, y_test) = files
    width, test_width = X.shape[1], X_test.shape[1]
    if test_width > width and not sp.issparse(X_test):
        raise ValueError(f"{paths[1]} has {test_width} features, and {paths[0]} only {width}.")
    if test_width != width or sp.issparse(X) != sp.issparse(X_test):
        X_test = sp.csr_matrix(X_test)
        X_test.resize(X_test.shape[0], width)
        X_test = X_test if sp.issparse(X) else X_test.toarray()
    fate = "the missing ones are zero" if test_width < width else "the extra ones are left out"
    note = f"The test file has {test_width} features and the training file {width}: {fate}."
    return Dataset(X, y, X_test, y_test, notes=(note,) * (test_width != width))
