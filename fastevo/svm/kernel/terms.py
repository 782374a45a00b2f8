"""Sums over the features, of one *term* for each, between a tile of rows and a panel of columns.

A panel holds a few columns, transposed so that each has a lane. A tile has a run of lanes for each row.
"""

from typing import Any

import numpy as np

from fastevo._native.bare import bare_helper, bare_unit, lazy_unit
from fastevo._native.simd import (
    SQUARE,
    absolute,
    full_like,
    lane_sum,
    load_eight,
    load_panel,
    prefetch,
    store,
    tiny_like,
    width,
)
from fastevo._native.words import Term, add_byte_products, add_int16_products, add_term, int32_to_float, reinterpret
from fastevo.svm.data.dense import read_square

# A difference is negated, and loses no digits however far from the centre the rows lie. An overlap is the same
# difference plus both values' sizes, which makes it zero where either value is: sparse rows need that.
PRODUCT, SQUARED_DIFFERENCE, ABSOLUTE_DIFFERENCE, CHI_SQUARED, ABSOLUTE_OVERLAP, CHI_SQUARED_OVERLAP = range(6)
INT16_PRODUCT, BYTE_PRODUCT = range(6, 8)
DIFFERENCES = (SQUARED_DIFFERENCE, ABSOLUTE_DIFFERENCE, CHI_SQUARED)
ROWS_AT_A_TIME = 6  # They share each load of the panel, and their sums fill three quarters of the registers.
_COLUMNS_AT_A_TIME = 4  # without a panel
# Rows are summed in runs of words, so that the panel's part stays in the processor's caches. Each run of floats starts
# from zero, which keeps rounding errors from growing with the length of the row.
FLOAT_RUN = 256
_INTEGER_RUN = 1024


@bare_helper
def _product(total: Any, x: Any, z: Any) -> Any:
    return total + x * z


@bare_helper
def _squared_difference(total: Any, x: Any, z: Any) -> Any:
    return total - (x - z) * (x - z)


@bare_helper
def _absolute_difference(total: Any, x: Any, z: Any) -> Any:
    return total - absolute(x - z)


@bare_helper
def _chi_squared(total: Any, x: Any, z: Any) -> Any:
    return total - (x - z) * ((x - z) / (x + z + tiny_like(x)))


@bare_helper
def _absolute_overlap(total: Any, x: Any, z: Any) -> Any:
    return total + (absolute(x) + abs(z) - absolute(x - z))


@bare_helper
def _chi_squared_overlap(total: Any, x: Any, z: Any) -> Any:
    return total + x / (x + z + tiny_like(x)) * (4 * z)


@bare_helper
def _int16_product(total: Any, x: Any, z: Any) -> Any:
    return add_int16_products(total, x, z)


@bare_helper
def _byte_product(total: Any, x: Any, z: Any) -> Any:
    return add_byte_products(total, x, z)


_PRODUCT = Term(_product)
_SQUARED_DIFFERENCE = Term(_squared_difference)
_ABSOLUTE_DIFFERENCE = Term(_absolute_difference)
_CHI_SQUARED = Term(_chi_squared)
_ABSOLUTE_OVERLAP = Term(_absolute_overlap)
_CHI_SQUARED_OVERLAP = Term(_chi_squared_overlap)
_INT16_PRODUCT = Term(_int16_product)
_BYTE_PRODUCT = Term(_byte_product)


@bare_helper
def _sum_dense(
    term: Term, values: np.ndarray, starts: np.ndarray, words: int, panel: np.ndarray, tile: np.ndarray, integers: bool
) -> None:
    """Each row is `words` of the `values`, from its start. Sums of `integers` go on from those in the tile."""
    last = len(starts) - 1
    zeros = full_like(load_panel(panel, 0), 0)
    lanes = width(zeros)
    run = _INTEGER_RUN if integers else FLOAT_RUN
    for first in range(0, words, run):
        for k in range(0, len(starts), ROWS_AT_A_TIME):
            a = np.uint64(starts[k])
            b = np.uint64(starts[min(k + 1, last)])
            c = np.uint64(starts[min(k + 2, last)])
            d = np.uint64(starts[min(k + 3, last)])
            e = np.uint64(starts[min(k + 4, last)])
            f = np.uint64(starts[min(k + 5, last)])
            sum_a = sum_b = sum_c = sum_d = sum_e = sum_f = zeros
            if integers:
                sum_a = load_panel(tile, k * lanes)
                sum_b = load_panel(tile, (k + 1) * lanes)
                sum_c = load_panel(tile, (k + 2) * lanes)
                sum_d = load_panel(tile, (k + 3) * lanes)
                sum_e = load_panel(tile, (k + 4) * lanes)
                sum_f = load_panel(tile, (k + 5) * lanes)
            for word in range(first, min(first + run, words)):
                x = load_panel(panel, word * lanes)
                at = np.uint64(word)
                sum_a = add_term(term, sum_a, x, values[a + at])
                sum_b = add_term(term, sum_b, x, values[b + at])
                sum_c = add_term(term, sum_c, x, values[c + at])
                sum_d = add_term(term, sum_d, x, values[d + at])
                sum_e = add_term(term, sum_e, x, values[e + at])
                sum_f = add_term(term, sum_f, x, values[f + at])
            if first and not integers:
                sum_a = sum_a + load_panel(tile, k * lanes)
                sum_b = sum_b + load_panel(tile, (k + 1) * lanes)
                sum_c = sum_c + load_panel(tile, (k + 2) * lanes)
                sum_d = sum_d + load_panel(tile, (k + 3) * lanes)
                sum_e = sum_e + load_panel(tile, (k + 4) * lanes)
                sum_f = sum_f + load_panel(tile, (k + 5) * lanes)
            store(tile, k * lanes, sum_a)
            store(tile, (k + 1) * lanes, sum_b)
            store(tile, (k + 2) * lanes, sum_c)
            store(tile, (k + 3) * lanes, sum_d)
            store(tile, (k + 4) * lanes, sum_e)
            store(tile, (k + 5) * lanes, sum_f)


@bare_unit
def sum_products(values: np.ndarray, starts: np.ndarray, words: int, panel: np.ndarray, tile: np.ndarray) -> None:
    """The term that most fits use, and so is compiled without waiting to be reached."""
    _sum_dense(_PRODUCT, values, starts, words, panel, tile, False)


@lazy_unit
def _dense(
    term: Term, values: np.ndarray, starts: np.ndarray, words: int, panel: Any, tile: Any, integers: bool
) -> None:
    _sum_dense(term, values, starts, words, panel, tile, integers)


@lazy_unit
def sum_differences(term: int, values: np.ndarray, starts: np.ndarray, words: int, panel: Any, tile: Any) -> None:
    if term == SQUARED_DIFFERENCE:
        _dense(_SQUARED_DIFFERENCE, values, starts, words, panel, tile, False)
    elif term == ABSOLUTE_DIFFERENCE:
        _dense(_ABSOLUTE_DIFFERENCE, values, starts, words, panel, tile, False)
    else:
        _dense(_CHI_SQUARED, values, starts, words, panel, tile, False)


@lazy_unit
def sum_integers(term: int, rows: Any, chosen: np.ndarray, starts: np.ndarray, words: int, scratch: Any) -> None:
    """Exact dot products of packed integers, times each side's unit."""
    values, tile = reinterpret(rows.values.memory, np.float32), reinterpret(scratch.tile, np.float32)
    panel = reinterpret(scratch.panel, np.float32)
    column_units = load_panel(reinterpret(scratch.column_units, np.float32), 0)
    lanes = width(column_units)
    # The word after a row starts its sums: it holds what the shift of the panel's bytes takes from them, or zero.
    for k in range(len(starts)):
        store(tile, k * lanes, full_like(column_units, values[np.uint64(starts[k] + words)]))
    if term == INT16_PRODUCT:
        _dense(_INT16_PRODUCT, values, starts, words, panel, tile, True)
    else:
        _dense(_BYTE_PRODUCT, values, starts, words, panel, tile, True)
    for k in range(len(chosen)):
        store(tile, k * lanes, int32_to_float(load_panel(tile, k * lanes)) * column_units * rows.units[chosen[k]])


@lazy_unit
def _sparse(term: Term, rows: Any, chosen: np.ndarray, factor: float, scratch: Any) -> None:
    panel, places, features = scratch.panel, scratch.places, rows.features
    values = reinterpret(rows.values.memory, panel)
    zeros = full_like(load_panel(panel, 0), 0)
    lanes = width(zeros)
    for k in range(len(chosen)):
        start = rows.starts[chosen[k]]
        stop = rows.starts[chosen[k] + 1]
        # Two sums, since each addition must wait for the one before it.
        even = odd = zeros
        for pair in range((stop - start) >> 1):
            first = np.uint64(start + 2 * pair)
            second = first + np.uint64(1)
            even = add_term(term, even, load_panel(panel, places[features[first]] * lanes), values[first])
            odd = add_term(term, odd, load_panel(panel, places[features[second]] * lanes), values[second])
        if (stop - start) & 1:
            last = np.uint64(stop - 1)
            even = add_term(term, even, load_panel(panel, places[features[last]] * lanes), values[last])
        store(scratch.tile, k * lanes, (even + odd) * factor)


@bare_helper
def sum_sparse(term: int, rows: Any, chosen: np.ndarray, scale: float, scratch: Any) -> None:
    """The values of sparse rows are as the input has them, and only their sums are scaled."""
    if term == PRODUCT:
        _sparse(_PRODUCT, rows, chosen, scale * scale, scratch)
    elif term == ABSOLUTE_OVERLAP:
        _sparse(_ABSOLUTE_OVERLAP, rows, chosen, scale, scratch)
    else:
        _sparse(_CHI_SQUARED_OVERLAP, rows, chosen, scale, scratch)


@lazy_unit
def _along(term: Term, values: np.ndarray, kernel: Any, row: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    center, scale, last = kernel.center, kernel.scale, len(columns) - 1
    size = len(center)
    for k in range(0, len(columns), _COLUMNS_AT_A_TIME):
        a = columns[k] * size
        b = columns[min(k + 1, last)] * size
        c = columns[min(k + 2, last)] * size
        d = columns[min(k + 3, last)] * size
        sum_a = sum_b = sum_c = sum_d = full_like(load_eight(row, 0), 0)
        for first in range(0, size, SQUARE):
            prefetch(values, d + size + _COLUMNS_AT_A_TIME * first)
            prefetch(values, d + size + _COLUMNS_AT_A_TIME * first + 2 * SQUARE)
            z, origin = load_eight(row, first), read_square(center, first, size - first)
            sum_a = add_term(term, sum_a, (read_square(values, a + first, size - first) - origin) * scale, z)
            sum_b = add_term(term, sum_b, (read_square(values, b + first, size - first) - origin) * scale, z)
            sum_c = add_term(term, sum_c, (read_square(values, c + first, size - first) - origin) * scale, z)
            sum_d = add_term(term, sum_d, (read_square(values, d + first, size - first) - origin) * scale, z)
        out[k] = lane_sum(sum_a)
        out[k + 1] = lane_sum(sum_b)
        out[k + 2] = lane_sum(sum_c)
        out[k + 3] = lane_sum(sum_d)


@bare_helper
def sum_along(values: np.ndarray, kernel: Any, row: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """Between a converted row and columns of the flat `values`, in float64. The lanes run along the features."""
    if kernel.term == PRODUCT:
        _along(_PRODUCT, values, kernel, row, columns, out)
    elif kernel.term == SQUARED_DIFFERENCE:
        _along(_SQUARED_DIFFERENCE, values, kernel, row, columns, out)
    elif kernel.term == ABSOLUTE_DIFFERENCE:
        _along(_ABSOLUTE_DIFFERENCE, values, kernel, row, columns, out)
    else:
        _along(_CHI_SQUARED, values, kernel, row, columns, out)
