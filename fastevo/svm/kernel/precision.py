"""The precisions in which kernel values are computed, and the packing of dense rows for each.

Sums of integer products are exact, so all of their error comes from rounding each row, once. The values are those of
the same kernel on slightly moved rows, and a positive definite kernel stays so.

- On a *grid*, rows are whole numbers from 0 to 255 times one unit, as pixels, counts and bits are. Packing measures
  how far each row moves, and refuses more than float32's own rounding would.
- In *int16*, each row has its own unit, and is rounded up or down at random. Whatever the data, the errors are then
  independent, of mean zero and within one unit, so that Hoeffding's inequality bounds any sum of them as it would
  normal errors with a deviation of half a unit.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from fastevo._native.bare import bare_helper, bare_jit
from fastevo._native.simd import SQUARE, absolute, aligned_empty, full_like, largest, load_eight, maximum
from fastevo._native.words import BYTE_SHIFT, HAS_BYTE_PRODUCTS
from fastevo.svm.data.dense import Elements, elements, in_parts, padded, read_rows
from fastevo.svm.data.rows import read_only, sample_rows
from fastevo.svm.kernel.terms import BYTE_PRODUCT, INT16_PRODUCT

EPSILON_32 = 2.0**-24
EPSILON_64 = 2.0**-53
_LARGEST_INT16 = 2**15 - 2  # leaves room to round up
_LARGEST_BYTE = 255
_LONGEST_ROW = math.isqrt(2**31 - 1)  # By Cauchy and Schwarz, no dot product of such rows overflows an int32.
_GRID_TOLERANCE = 2 * EPSILON_32  # of a row's length: float32's rounding of the values, and of the unit
_DITHER_PERIOD = 2**16
_DITHER_STEP = 40503  # the period over the golden ratio: nearby rows get far parts of the table


class Precision(NamedTuple):
    name: str
    float_type: type  # of the kernel values
    integer_type: type | None = None
    input_error: float = 0.0  # how far rounding moves a row, in the terms of `KernelFunction.input_error`

    @property
    def features_per_word(self) -> int:
        return 1 if self.integer_type is None else 4 // np.dtype(self.integer_type).itemsize

    @property
    def integer_term(self) -> int:
        return BYTE_PRODUCT if self.integer_type is np.uint8 else INT16_PRODUCT


FLOAT64 = Precision("float64", np.float64)
FLOAT32 = Precision("float32", np.float32)
INT16 = Precision("int16", np.float32, np.int16, 0.5 / _LARGEST_INT16)
# The errors of two rows on a grid may add up in full, where random ones add up in squares.
GRID = Precision("grid", np.float32, np.uint8 if HAS_BYTE_PRODUCTS else np.int16, math.sqrt(2) * _GRID_TOLERANCE)


@bare_jit
def _pack_floats(X: Elements, rows: np.ndarray, center: np.ndarray, scale: float, out: np.ndarray) -> None:
    read_rows(X, rows, center, scale, out[rows[0] * padded(len(center)) :])


def pack_floats(X: np.ndarray, center: np.ndarray, scale: float, threads: int) -> np.ndarray:
    """`(X - center) * scale` in float32, with padded rows."""
    out = aligned_empty(len(X) * padded(X.shape[1]), np.float32)
    source = elements(X)
    in_parts(X, lambda rows, _: _pack_floats(source, rows, center, scale, out), threads)
    return out.reshape(len(X), -1)


def grid_unit(X: np.ndarray) -> float:
    """The unit of the grid that a sample of the rows lies on, or 0 if there is none."""
    if X[0].min() < 0 or len(np.unique(X[0])) > _LARGEST_BYTE + 1:
        return 0.0
    levels = np.union1d(sample_rows(X).astype(np.float64), [0.0])
    if not 1 < len(levels) <= _LARGEST_BYTE + 1 or levels[0] < 0:
        return 0.0
    steps = np.rint(levels[-1] / np.diff(levels).min())
    multiples = levels / levels[-1] * steps
    on_grid = steps <= _LARGEST_BYTE and np.all(np.abs(multiples - np.rint(multiples)) <= _GRID_TOLERANCE * multiples)
    return float(levels[-1] / steps) if on_grid else 0.0


class Integers(NamedTuple):
    """Rows rounded to integers."""

    values: np.ndarray  # (rows, padded features and a square of words to spare)
    units: np.ndarray
    squares: np.ndarray  # of each rounded row, in its units
    totals: np.ndarray  # likewise
    errors: np.ndarray  # squared, likewise


class _Rounding(NamedTuple):
    grid_unit: float  # or 0 for a unit of each row's own
    thresholds: np.ndarray  # added before rounding down
    step: int  # from one row's thresholds to the next's
    least: float
    most: float


@bare_helper
def _own_unit(x: np.ndarray) -> float:
    """The smallest unit in which a padded row fits int16, and its dot products int32."""
    sizes = full_like(load_eight(x, 0), 0)
    for first in range(0, len(x), SQUARE):
        sizes = maximum(sizes, absolute(load_eight(x, first)))
    square = 0.0
    for feature in range(len(x)):
        square += x[feature] * x[feature]
    return max(largest(sizes) / _LARGEST_INT16, math.sqrt(square) / (_LONGEST_ROW - math.sqrt(len(x))), 1e-300)


@bare_jit
def _round_rows(
    X: Elements, rows: np.ndarray, center: np.ndarray, rounding: _Rounding, buffer: np.ndarray, out: Integers
) -> None:
    x = buffer[: padded(len(center))]
    for k in range(len(rows)):
        row = rows[k]
        read_rows(X, rows[k : k + 1], center, 1.0, x)
        unit = rounding.grid_unit if rounding.grid_unit else _own_unit(x)
        per_unit = 1 / unit
        thresholds = rounding.thresholds[row * rounding.step % _DITHER_PERIOD :]
        integers = out.values[row]
        square = total = error = 0.0
        for feature in range(len(x)):
            exact = x[feature] * per_unit
            rounded = np.floor(exact + thresholds[feature])
            rounded = rounded if rounded > rounding.least else rounding.least
            rounded = rounded if rounded < rounding.most else rounding.most
            integers[feature] = np.int32(rounded)
            square += rounded * rounded
            total += rounded
            error += (exact - rounded) * (exact - rounded)
        out.units[row] = unit
        out.squares[row] = square
        out.totals[row] = total
        out.errors[row] = error


@cache
def _dither(periods: int) -> np.ndarray:
    return read_only(np.random.default_rng(0).random(periods * _DITHER_PERIOD, np.float32), np.float32)


def pack_integers(
    X: np.ndarray, center: np.ndarray, unit: float, is_query: bool, threads: int
) -> tuple[Integers, np.ndarray]:
    """`X - center` on the grid of this `unit` or, if it is 0, in int16. Also returns which rows that suits.

    Queries need no independence from each other, so all are rounded alike, wherever in a batch they stand.
    """
    precision, width = GRID if unit else INT16, padded(X.shape[1])
    if unit:
        rounding = _Rounding(unit, read_only(np.full(width, 0.5), np.float32), 0, 0.0, float(_LARGEST_BYTE))
    else:
        thresholds = _dither(2 + width // _DITHER_PERIOD)
        rounding = _Rounding(0.0, thresholds, 0 if is_query else _DITHER_STEP, -(2.0**15) + 1, 2.0**15 - 1)
    spare = precision.features_per_word * SQUARE
    values = aligned_empty(len(X) * (width + spare), precision.integer_type).reshape(len(X), -1)
    out, source = Integers(values, *np.empty((4, len(X)))), elements(X)
    in_parts(X, lambda rows, buffer: _round_rows(source, rows, center, rounding, buffer, out), threads)
    suits = out.squares <= _LONGEST_ROW**2
    if unit:
        suits &= out.errors <= _GRID_TOLERANCE**2 * out.squares
    shifts = BYTE_SHIFT * out.totals if precision.integer_term == BYTE_PRODUCT else np.zeros(len(X))
    values.view(np.uint32)[:, -(-X.shape[1] // precision.features_per_word)] = shifts.astype(np.int64)
    return out, suits
