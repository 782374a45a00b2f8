"""Files that hold a matrix of numbers: LIBSVM text, .npz and .npy."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_file

from fastevo.datasets.cells import CellError, Texts
from fastevo.datasets.dataset import Dataset
from fastevo.datasets.targets import read_target
from fastevo.datasets.text_files import open_text

_SPARSE_PARTS = ("data", "indices", "indptr", "shape")
_DAMAGE = (OSError, EOFError, zlib.error, zipfile.BadZipFile)
_CHECKED_VALUES = 2**20  # at a time
_LINES = 2**14  # of LIBSVM text at a time


def _index(token: str) -> int:
    index = token.partition(":")[0]
    return int(index) if index.isdecimal() else -1


class _Lines:
    """Lines for scikit-learn's reader, which needs labels and sorted indices, and does not say where it fails."""

    def __init__(self, lines: Iterable[str], before: int, labelled: bool, sort: bool) -> None:
        self._lines, self._labelled, self._sort = lines, labelled, sort
        self.number, self.line = before, ""

    def read(self) -> bytes:
        return b"".join(self)

    def __iter__(self) -> Iterator[bytes]:
        for line in self._lines:
            self.number += 1
            self.line = line
            if self._sort or not self._labelled:
                tokens = line.partition("#")[0].split()
                tokens = ["0", *tokens] if tokens and not self._labelled else tokens
                line = " ".join(tokens[:1] + sorted(tokens[1:], key=_index))
            yield line.encode()


def parse_libsvm(lines: tuple[str, ...], before: int = 0) -> tuple[Any, np.ndarray | None]:
    """Rows in which column `k` holds index `k`, and their labels if the first has one. `before` counts lines above."""
    first = next((line.split()[0] for line in lines if line.partition("#")[0].strip()), "")
    labelled = ":" not in first
    for sort in (False, True):  # Sorting takes longer than reading, and few files need it.
        reader = _Lines(lines, before, labelled, sort)
        try:
            X, y = load_svmlight_file(reader, zero_based=True)
            return X, y if labelled else None
        except (ValueError, OverflowError) as error:
            cause = error
    raise ValueError(
        f"line {reader.number} is not LIBSVM text, 'label index:value ...': "
        f"{reader.line.strip()[:60]!r} ({str(cause)[:100]}). A table needs --target COLUMN."
    ) from cause


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Add the file's name to an error."""
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(f"{path} cannot be read as an {path.suffix.lower()} file: {error}") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def libsvm_parts(path: Path) -> Iterator[tuple[Any, Any]]:
    """A LIBSVM file's rows and labels, a few thousand at a time. Column `k` holds index `k`."""
    n_rows = 0
    with open_text(path) as file:
        for part, lines in enumerate(batched(file, _LINES, strict=False)):
            with naming(path):
                X, y = parse_libsvm(lines, part * _LINES)
                rows = [checked(X, y, n_rows)] if X.shape[0] else []
            yield from rows
            n_rows += X.shape[0]
    if not n_rows:
        raise ValueError(f"{path}: it holds no data.")


def _read_libsvm(path: Path) -> tuple[Any, Any]:
    parts, labels = zip(*libsvm_parts(path), strict=True)
    if len({y is None for y in labels}) > 1:
        raise ValueError(f"{path}: only some of its rows have a label.")
    width = max(X.shape[1] for X in parts)
    X = sp.vstack([with_width(X, width) for X in parts], format="csr")
    return X, None if labels[0] is None else np.concatenate(labels)


def without_first_column(X: Any) -> Any:
    """Sparse rows whose first column is empty, without it. Unlike a slice, this copies only the indices."""
    return sp.csr_matrix((X.data, X.indices - 1, X.indptr), shape=(X.shape[0], X.shape[1] - 1))


def with_width(X: Any, width: int) -> Any:
    """Sparse rows, cut short or filled with zeros."""
    X = sp.csr_matrix(X)
    X.resize(X.shape[0], width)
    return X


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


def _first_row_not_finite(X: Any) -> int | None:
    if sp.issparse(X):
        finite = np.isfinite(X.data)
        return None if finite.all() else int(np.searchsorted(X.indptr, finite.argmin(), "right")) - 1
    step = max(_CHECKED_VALUES // X.shape[1], 1)
    for start in range(0, len(X) if X.dtype.kind == "f" else 0, step):
        if not (finite := np.isfinite(X[start : start + step])).all():
            return start + int(finite.argmin()) // X.shape[1]
    return None


def checked(X: Any, y: Any, before: int = 0) -> tuple[Any, Any]:
    """Finite rows and their labels. Dense rows are neither copied nor converted. `before` counts the rows above."""
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise ValueError(f"X must be a matrix of real numbers, not {X.dtype} of shape {X.shape}.")
    if not all(X.shape):
        raise ValueError("it holds no data.")
    if y is not None and y.shape not in ((X.shape[0],), (X.shape[0], 1)):
        raise ValueError(f"X has {X.shape[0]} rows, but y has shape {y.shape}.")
    if (row := _first_row_not_finite(X)) is not None:
        raise ValueError(f"row {before + row + 1} has a missing or infinite value.")
    if y is not None:
        y = y.ravel().astype(str) if y.dtype.kind == "S" else y.ravel()
        if y.dtype.kind == "f" and not np.isfinite(y).all():
            raise ValueError(f"row {before + np.isfinite(y).argmin() + 1} has a missing or infinite target.")
    if sp.issparse(X):  # Rebuilding narrows the indices to 32 bits where they fit, as the peers need.
        kind = np.float32 if X.dtype == np.float32 else np.float64
        return sp.csr_matrix((X.data, X.indices, X.indptr), shape=X.shape, dtype=kind), y
    return X, y


def read_labels(path: Path, n_rows: int) -> np.ndarray:
    """An .npy array, or text with a label on each line and perhaps a name above them."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist. An .npy file's labels come from a file of their own.")
    if path.suffix.lower() == ".npy":
        with naming(path):
            labels = np.load(path, allow_pickle=False)
        if labels.shape not in ((n_rows,), (n_rows, 1)):
            raise ValueError(f"{path} has shape {labels.shape}, and needs one label for each of {n_rows:,} rows.")
        return labels
    with open_text(path) as file:
        cells = [line.strip().strip('"') for line in file.read().rstrip().split("\n")]
    if not 0 <= (header := len(cells) - n_rows) <= 1 or (header and cells[0] in cells[1:]):
        raise ValueError(f"{path} has {len(cells):,} lines, and needs one label for each of {n_rows:,} rows.")
    try:
        target = read_target(Texts.of(cells[header:]), ".", as_written=False)[0]
        if not target.present.all():
            raise CellError(int(target.present.argmin()), "the label is missing.")
    except CellError as error:
        raise ValueError(f"{path}, line {header + error.row + 1}: {error}") from error
    return target.values


def map_rows(path: Path) -> np.ndarray:
    """An .npy file's array, mapped into memory."""
    with naming(path):
        return np.lib.format.open_memmap(path, mode="r")


def is_numpy(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz")


def read_matrix(path: Path, labels: str | None) -> tuple[Any, Any]:
    """A file's rows and labels. Those of an .npy file are in the file `labels`."""
    if not is_numpy(path):
        return _read_libsvm(path)
    if path.suffix.lower() == ".npz":
        with naming(path):
            return checked(*_read_npz(path))
    X = map_rows(path)
    y = None if labels is None else read_labels(Path(labels), len(X) if X.ndim else 0)
    with naming(path):
        return checked(X, y)


def read_matrices(paths: list[Path], labels: tuple[str | None, str | None]) -> Dataset:
    """Read a training file and perhaps a test file, which is given the first one's width and storage."""
    files = [read_matrix(path, labels[k]) for k, path in enumerate(paths)]
    texts = [k for k, path in enumerate(paths) if not is_numpy(path)]
    first_index = min((int(files[k][0].indices.min(initial=1)) for k in texts), default=None)
    if first_index:
        files = [(without_first_column(X) if k in texts else X, y) for k, (X, y) in enumerate(files)]
    if len(files) == 1:
        return Dataset(*files[0], first_index=first_index)
    (X, y), (X_test, y_test) = files
    width, test_width = X.shape[1], X_test.shape[1]
    if test_width != width and not sp.issparse(X_test) and (test_width > width or not sp.issparse(X)):
        raise ValueError(f"{paths[1]} has {test_width} features, and {paths[0]} has {width}.")
    if test_width != width or sp.issparse(X) != sp.issparse(X_test):
        X_test = with_width(X_test, width)
        X_test = X_test if sp.issparse(X) else X_test.toarray()
    fate = "the missing ones are zero" if test_width < width else "the extra ones are left out"
    note = f"The test file has {test_width} features and the training file {width}: {fate}."
    return Dataset(X, y, X_test, y_test, notes=() if test_width == width else (note,), first_index=first_index)
