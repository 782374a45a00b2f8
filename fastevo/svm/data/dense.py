"""Reading dense rows of any numeric type, where they lie. No other compiled code sees the input's type."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastevo._native.bare import bare_helper, bare_jit, lazy_unit
from fastevo._native.simd import SQUARE, aligned_empty, load_eight, load_first, prefetch, store, to_float64
from fastevo._native.threads import for_each
from fastevo._native.words import reinterpret
from fastevo.svm import costs
from fastevo.svm.data.rows import read_only

ELEMENT_TYPES = (
    np.float64,
    np.float32,
    np.uint8,
    np.bool_,
    np.int8,
    np.uint16,
    np.int16,
    np.uint32,
    np.int32,
    np.int64,
)
FLOAT64, FLOAT32, _UINT8, _BOOL, _INT8, _UINT16, _INT16, _UINT32, _INT32, _INT64 = range(len(ELEMENT_TYPES))
_KINDS = {np.dtype(element): kind for kind, element in enumerate(ELEMENT_TYPES)}
_BUFFER_VALUES = 2048  # A pass converts this many at a time, which stay in the first-level cache.
_ROWS_AHEAD = 2  # that memory is asked for
_PART_VALUES = 2**20  # A thread takes this many at a time.


class Elements(NamedTuple):
    """An array's memory, and its type as a place in ELEMENT_TYPES."""

    memory: np.ndarray  # bytes
    kind: int


def elements(array: np.ndarray) -> Elements:
    return Elements(read_only(array, array.dtype).view(np.uint8), _KINDS[array.dtype])


@bare_helper
def padded(size: int) -> int:
    """`size` rounded up to whole squares."""
    return (size + SQUARE - 1) // SQUARE * SQUARE


@bare_helper
def read_square(values: np.ndarray, start: int, count: int) -> Any:
    """SQUARE values as float64 lanes. If `count` is less, the rest are not read, and are zero."""
    return to_float64(load_eight(values, start) if count >= SQUARE else load_first(values, start, count))


@lazy_unit
def _convert(values: np.ndarray, chosen: np.ndarray, center: np.ndarray, scale: float, out: np.ndarray) -> None:
    width = len(center)
    for k in range(len(chosen)):
        start = chosen[k] * width
        ahead = chosen[min(k + _ROWS_AHEAD, len(chosen) - 1)] * width
        for first in range(0, width, SQUARE):
            prefetch(values, ahead + first)
            part = read_square(values, start + first, width - first) - read_square(center, first, width - first)
            store(out, k * padded(width) + first, part * scale)


@lazy_unit
def _convert_integers(X: Elements, chosen: np.ndarray, center: np.ndarray, scale: float, out: np.ndarray) -> None:
    if X.kind == _UINT8 or X.kind == _BOOL:
        _convert(reinterpret(X.memory, np.uint8), chosen, center, scale, out)
    elif X.kind == _INT8:
        _convert(reinterpret(X.memory, np.int8), chosen, center, scale, out)
    elif X.kind == _UINT16:
        _convert(reinterpret(X.memory, np.uint16), chosen, center, scale, out)
    elif X.kind == _INT16:
        _convert(reinterpret(X.memory, np.int16), chosen, center, scale, out)
    elif X.kind == _UINT32:
        _convert(reinterpret(X.memory, np.uint32), chosen, center, scale, out)
    elif X.kind == _INT32:
        _convert(reinterpret(X.memory, np.int32), chosen, center, scale, out)
    else:
        _convert(reinterpret(X.memory, np.int64), chosen, center, scale, out)


@bare_helper
def read_rows(X: Elements, chosen: np.ndarray, center: np.ndarray, scale: float, out: np.ndarray) -> None:
    """Write `(X[chosen] - center) * scale` to the flat `out`, each row padded with zeros to whole squares."""
    if X.kind == FLOAT64:
        _convert(reinterpret(X.memory, np.float64), chosen, center, scale, out)
    elif X.kind == FLOAT32:
        _convert(reinterpret(X.memory, np.float32), chosen, center, scale, out)
    else:
        _convert_integers(X, chosen, center, scale, out)


def in_parts(X: np.ndarray, task: Callable[[np.ndarray, np.ndarray], object], threads: int) -> None:
    """Cover the rows of `X` with calls of `task(rows, buffer)`. The buffer has room for some whole padded rows."""
    n_rows, width = len(X), padded(X.shape[1])
    size = max(_PART_VALUES // width, 1)

    def run(start: int) -> None:
        task(np.arange(start, min(start + size, n_rows)), aligned_empty(max(_BUFFER_VALUES // width, 1) * width))

    for_each(run, range(0, n_rows, size), min(threads, X.size // costs.INPUTS_PER_THREAD))


class Survey(NamedTuple):
    """Sums over the features of each centred row."""

    totals: np.ndarray
    magnitudes: np.ndarray
    squares: np.ndarray
    non_zeros: np.ndarray


@bare_jit
def _survey(X: Elements, rows: np.ndarray, center: np.ndarray, buffer: np.ndarray, out: np.ndarray) -> None:
    width = padded(len(center))
    batch = len(buffer) // width
    for start in range(0, len(rows), batch):
        chosen = rows[start : start + batch]
        read_rows(X, chosen, center, 1.0, buffer)
        for k in range(len(chosen)):
            x = buffer[k * width :]
            total = magnitude = square = non_zeros = 0.0
            for feature in range(width):
                total += x[feature]
                magnitude += abs(x[feature])
                square += x[feature] * x[feature]
                non_zeros += 1.0 if x[feature] != 0 else 0.0
            row = chosen[k]
            out[0, row] = total
            out[1, row] = magnitude
            out[2, row] = square
            out[3, row] = non_zeros


def survey(X: np.ndarray, center: np.ndarray, threads: int = 1) -> Survey:
    out, source, center = np.empty((len(Survey._fields), len(X))), elements(X), read_only(center)
    in_parts(X, lambda rows, buffer: _survey(source, rows, center, buffer, out), threads)
    return Survey(*out)


@bare_jit
def _compress(X: Elements, rows: np.ndarray, center: np.ndarray, buffer: np.ndarray, out: tuple) -> None:
    values, features, starts = out
    for k in range(len(rows)):
        read_rows(X, rows[k : k + 1], center, 1.0, buffer)
        used = np.uint64(starts[rows[k]])
        for feature in range(len(center)):
            # Always writing, and moving on only past a non-zero, leaves no branch to mispredict.
            values[used] = buffer[feature]
            features[used] = feature
            used += np.uint64(buffer[feature] != 0)


def compress(X: np.ndarray, center: np.ndarray, non_zeros: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values, columns and row starts of `X - center`."""
    starts = np.concatenate(([0], np.cumsum(non_zeros, dtype=np.int64)))
    out = np.zeros(starts[-1] + 1), np.empty(starts[-1] + 1, np.uint32), starts
    source, center = elements(X), read_only(center)
    in_parts(X, lambda rows, buffer: _compress(source, rows, center, buffer, out), 1)
    out[0][-1] = 0
    return out
