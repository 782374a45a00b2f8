"""Kernel values, a tile at a time, and the fused product `weights @ K(rows, columns)` that stores none.

A few columns are transposed into a panel, one to a lane. A tile of rows then meets the panel in three steps that stay
in the first-level cache: sums over the features, the kernel's link function, and either a weighted sum or a store. A
value does not depend on its place in a tile, so work can be split in any way.
"""

from typing import Any, NamedTuple

import numpy as np

from fastevo._native.bare import bare_helper, bare_jit, bare_unit, lazy_unit
from fastevo._native.simd import (
    PANEL_BYTES,
    SQUARE,
    add_to,
    full_like,
    lane_sum,
    load_panel,
    prefetch,
    store,
    transpose,
    width,
)
from fastevo._native.words import reinterpret
from fastevo.svm.data.dense import FLOAT32, Elements, padded, read_rows
from fastevo.svm.kernel.functions import EXPONENTIAL, apply_link, exponential
from fastevo.svm.kernel.terms import (
    INT16_PRODUCT,
    PRODUCT,
    ROWS_AT_A_TIME,
    sum_along,
    sum_differences,
    sum_integers,
    sum_products,
    sum_sparse,
)

DENSE, SPARSE, PRECOMPUTED = range(3)
PACKED = -1  # the kind of elements that are centred, scaled and in the scratch's precision already
LANES = PANEL_BYTES // 4  # Buffers are padded to whole panels of float32, and so of float64.
TILE = ROWS_AT_A_TIME * SQUARE  # rows
NOT_SYMMETRIC = -1
_CACHE_LINE_WORDS = 16
_SHORT_ROW = 48  # words: the processor fetches several such rows at once without being asked


class Side(NamedTuple):
    """The rows of data on one side of a kernel matrix."""

    values: Elements
    stride: int  # from one row to the next, unless sparse
    features: np.ndarray  # sparse only: the column of each value
    starts: np.ndarray  # sparse only: where each row's values start
    offsets: np.ndarray  # of each row, for the link function
    units: np.ndarray  # integers only: what 1 stands for in each row


class Kernel(NamedTuple):
    """A kernel in one precision. Dense input is read as `(x - center) * scale`."""

    storage: int
    term: int
    link: int
    scale: float
    coef0: float
    degree: int
    center: np.ndarray  # dense only
    words: int  # in a row, dense only
    rows: Side
    columns: Side


class Scratch(NamedTuple):
    """One thread's buffers. Their float type is that of the kernel values."""

    panel: np.ndarray  # (padded words, lanes), flat
    tile: np.ndarray  # (TILE, lanes), flat
    column_offsets: np.ndarray  # (lanes,)
    column_units: np.ndarray  # (lanes,)
    converted_rows: np.ndarray  # (rows in a batch, padded words), flat, unless they come packed
    converted_columns: np.ndarray  # (SQUARE, padded words), likewise
    row_starts: np.ndarray  # (rows in a batch,) of their values
    column_starts: np.ndarray  # (LANES + SQUARE,) likewise
    places: np.ndarray  # sparse only: each feature's place in the panel, or 0 for its row of zeros


class Output(NamedTuple):
    """Where kernel values go: into weighted sums or, without `targets`, into a block.

    The k-th weights of the rows before `ends[s]` add to `sums[targets[s, k] + column]`.

    If the rows from `symmetric_from` on are also the columns of the same number, each panel needs only the rows up to
    its own. A block then gets the values' mirror image too. Of a single sum, `block[panel, row - symmetric_from]`
    gets what the panel's columns add to each earlier row.
    """

    weights: np.ndarray  # (sums for each row, rows), flat
    ends: np.ndarray
    targets: np.ndarray
    sums: np.ndarray  # float64, with room for the columns rounded up to whole panels
    block: np.ndarray  # flat, with rows and columns padded likewise
    stride: int  # of the block
    first_column: int  # the number of the first of the columns
    symmetric_from: int


@bare_helper
def row_stride(size: int) -> int:
    """Whole panels, and a cache line more so that a matrix's rows do not compete for the same cache sets."""
    return (size + LANES - 1) // LANES * LANES + 16


@bare_helper
def block_size(size: int) -> int:
    """The values that a symmetric block of this size takes up."""
    return padded(size) * row_stride(size)


@bare_helper
def _locate(kernel: Kernel, side: Side, chosen: np.ndarray, converted: np.ndarray, starts: np.ndarray) -> None:
    """Find where dense rows start among packed values, or convert them and find where they start in `converted`."""
    packed = side.values.kind == PACKED
    if not packed:
        read_rows(side.values, chosen, kernel.center, kernel.scale, converted)
    for k in range(len(chosen)):
        starts[k] = chosen[k] * side.stride if packed else k * padded(kernel.words)
    for k in range(len(chosen), len(starts)):
        starts[k] = starts[len(chosen) - 1]


@bare_unit
def _fill_dense_panel(kernel: Kernel, columns: np.ndarray, scratch: Scratch) -> None:
    """Transpose a panel of columns. Spare lanes repeat the last."""
    side, starts, panel = kernel.columns, scratch.column_starts, scratch.panel
    lanes = width(load_panel(panel, 0))
    packed = side.values.kind == PACKED
    values = reinterpret(side.values.memory, panel) if packed else scratch.converted_columns
    if packed:
        _locate(kernel, side, columns, values, starts[:lanes])
    for lane in range(0, lanes, SQUARE):
        if not packed:
            chosen = columns[min(lane, len(columns) - 1) : lane + SQUARE]
            _locate(kernel, side, chosen, values, starts[lane : lane + SQUARE])
        for first in range(0, kernel.words, SQUARE):
            if kernel.words > _SHORT_ROW and first % _CACHE_LINE_WORDS == 0:
                for k in range(lane + SQUARE, lane + 2 * SQUARE):
                    prefetch(values, starts[k] + first)
            transpose(values, starts[lane:], first, panel, first * lanes + lane, lanes)


@lazy_unit
def _fill_sparse_panel(side: Side, columns: np.ndarray, scratch: Scratch) -> None:
    """The panel gets a row only for features that occur, so it is small however wide the data are."""
    panel, places = scratch.panel, scratch.places
    values = reinterpret(side.values.memory, panel)
    zeros = full_like(load_panel(panel, 0), 0)
    store(panel, 0, zeros)
    used = 0
    for lane in range(len(columns)):
        for entry in range(side.starts[columns[lane]], side.starts[columns[lane] + 1]):
            feature = side.features[np.uint64(entry)]
            if places[feature] == 0:
                used += 1
                places[feature] = used
                store(panel, used * width(zeros), zeros)
            panel[np.uint64(places[feature] * width(zeros) + lane)] = values[np.uint64(entry)]


@lazy_unit
def _forget_places(side: Side, columns: np.ndarray, places: np.ndarray) -> None:
    for column in columns:
        for entry in range(side.starts[column], side.starts[column + 1]):
            places[side.features[np.uint64(entry)]] = 0


@lazy_unit
def _look_up(values: np.ndarray, stride: int, rows: np.ndarray, columns: np.ndarray, tile: np.ndarray) -> None:
    zeros = full_like(load_panel(tile, 0), 0)
    for k in range(len(rows)):
        store(tile, k * width(zeros), zeros)
        row, out = values[rows[k] * stride :], tile[k * width(zeros) :]
        for lane in range(len(columns)):
            out[lane] = row[np.uint64(columns[lane])]


@bare_helper
def _gather(values: np.ndarray, chosen: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with the chosen values, if there are any to choose from, and then with repeats of the last."""
    if len(values):
        store(out, 0, full_like(load_panel(out, 0), values[chosen[-1]]))
        for lane in range(len(chosen)):
            out[lane] = values[np.uint64(chosen[lane])]


@lazy_unit
def _fill_other_tile(kernel: Kernel, rows: np.ndarray, columns: np.ndarray, scratch: Scratch) -> None:
    side = kernel.rows
    if kernel.storage == SPARSE:
        sum_sparse(kernel.term, side, rows, kernel.scale, scratch)
    elif side.values.kind == FLOAT32:
        _look_up(reinterpret(side.values.memory, np.float32), side.stride, rows, columns, scratch.tile)
    else:
        _look_up(reinterpret(side.values.memory, np.float64), side.stride, rows, columns, scratch.tile)


@bare_helper
def _fill_tile(kernel: Kernel, rows: np.ndarray, starts: np.ndarray, columns: np.ndarray, scratch: Scratch) -> None:
    side = kernel.rows
    values = reinterpret(side.values.memory, scratch.tile) if side.values.kind == PACKED else scratch.converted_rows
    if kernel.storage != DENSE:
        _fill_other_tile(kernel, rows, columns, scratch)
    elif kernel.term == PRODUCT:
        sum_products(values, starts, kernel.words, scratch.panel, scratch.tile)
    elif kernel.term >= INT16_PRODUCT:
        sum_integers(kernel.term, side, rows, starts, kernel.words, scratch)
    else:
        sum_differences(kernel.term, values, starts, kernel.words, scratch.panel, scratch.tile)


@bare_helper
def _store_tile(output: Output, first: int, count: int, column: int, n_columns: int, scratch: Scratch) -> None:
    tile, block, starts = scratch.tile, output.block, scratch.column_starts
    lanes = width(load_panel(tile, 0))
    for k in range(count):
        store(block, (first + k) * output.stride + column, load_panel(tile, k * lanes))
    if output.symmetric_from != NOT_SYMMETRIC:
        for lane in range(0, n_columns, SQUARE):
            for k in range(SQUARE):
                starts[k] = k * lanes + lane
            for k in range(0, min(count, column - first), SQUARE):
                transpose(tile, starts, k * lanes, block, (column + lane) * output.stride + first + k, output.stride)


@bare_helper
def _add_tile(output: Output, first: int, count: int, column: int, segment: int, n_rows: int, tile: np.ndarray) -> None:
    zeros = full_like(load_panel(tile, 0), 0)
    n_sums = output.targets.shape[1]
    # Two sums at a time share each load, and need not wait for each other.
    for index in range(0, n_sums, 2):
        other = min(index + 1, n_sums - 1)
        total = other_total = zeros
        for k in range(count):
            values = load_panel(tile, k * width(zeros))
            total = total + values * output.weights[np.uint64(index * n_rows + first + k)]
            other_total = other_total + values * output.weights[np.uint64(other * n_rows + first + k)]
        add_to(output.sums, output.targets[segment, index] + column, total)
        if other > index:
            add_to(output.sums, output.targets[segment, other] + column, other_total)


@lazy_unit
def _add_mirror_image(output: Output, first: int, count: int, column: int, tile: np.ndarray) -> None:
    """What a panel's columns add to the tile's rows. Only float64 has a use for this."""
    weights = load_panel(output.weights, column)
    lanes = width(weights)
    out = reinterpret(output.block, tile)[(column - output.first_column) // lanes * output.stride :]
    for row in range(max(first, output.symmetric_from), min(first + count, column)):
        out[row - output.symmetric_from] = lane_sum(load_panel(tile, (row - first) * lanes) * weights)


@bare_helper
def _add_exponentials(offsets: np.ndarray, rows: np.ndarray, weights: np.ndarray, scratch: Scratch) -> Any:
    """The link function and one weighted sum in a single pass. Most of a large fit's time is spent here."""
    column_offsets = load_panel(scratch.column_offsets, 0)
    total = full_like(column_offsets, 0)
    for k in range(len(rows)):
        exponents = load_panel(scratch.tile, k * width(total)) + column_offsets + offsets[np.uint64(rows[k])]
        total = total + exponential(exponents) * weights[k]
    return total


@bare_unit
def _finish_tile(
    kernel: Kernel, scratch: Scratch, rows: np.ndarray, output: Output, place: tuple[int, int, int, int, int]
) -> None:
    """Apply the link function, and send the values to the output."""
    first, count, column, n_columns, segment = place
    chosen, n_sums = rows[first : first + count], output.targets.shape[1]
    mirrors = output.symmetric_from != NOT_SYMMETRIC and column < len(rows) and first + count > output.symmetric_from
    if kernel.link == EXPONENTIAL and n_sums == 1 and not mirrors:
        total = _add_exponentials(kernel.rows.offsets, chosen, output.weights[first:], scratch)
        add_to(output.sums, output.targets[segment, 0] + column, total)
        return
    apply_link(kernel, chosen, scratch.column_offsets, scratch.tile)
    if n_sums == 0:
        _store_tile(output, first, count, column, n_columns, scratch)
        return
    _add_tile(output, first, count, column, segment, len(rows), scratch.tile)
    if mirrors:
        _add_mirror_image(output, first, count, column, reinterpret(scratch.tile, np.float64))


@bare_unit
def evaluate(kernel: Kernel, scratch: Scratch, rows: np.ndarray, columns: np.ndarray, output: Output) -> None:
    """Compute `K(rows, columns)` into the output."""
    lanes = width(load_panel(scratch.tile, 0))
    symmetric = output.symmetric_from != NOT_SYMMETRIC
    n_rows = min(len(rows), output.first_column + len(columns)) if symmetric else len(rows)
    for batch_start in range(0, n_rows, len(scratch.row_starts)):
        batch = rows[batch_start : min(batch_start + len(scratch.row_starts), n_rows)]
        if kernel.storage == DENSE:
            _locate(kernel, kernel.rows, batch, scratch.converted_rows, scratch.row_starts[: len(batch)])
        for offset in range(0, len(columns), lanes):
            column = output.first_column + offset
            stop = batch_start + len(batch)
            if symmetric:
                stop = min(stop, column + lanes)
            if stop <= batch_start:
                continue
            in_panel = columns[offset : offset + lanes]
            _gather(kernel.columns.offsets, in_panel, scratch.column_offsets)
            _gather(kernel.columns.units, in_panel, scratch.column_units)
            if kernel.storage == SPARSE:
                _fill_sparse_panel(kernel.columns, in_panel, scratch)
            elif kernel.storage == DENSE:
                _fill_dense_panel(kernel, in_panel, scratch)
            first = batch_start
            segment = 0
            while first < stop:
                while output.ends[segment] <= first:
                    segment += 1
                count = min(TILE, stop - first, output.ends[segment] - first)
                starts = scratch.row_starts[first - batch_start : first - batch_start + count]
                _fill_tile(kernel, rows[first : first + count], starts, in_panel, scratch)
                _finish_tile(kernel, scratch, rows, output, (first, count, column, len(in_panel), segment))
                first += count
            if kernel.storage == SPARSE:
                _forget_places(kernel.columns, in_panel, scratch.places)


@bare_jit
def evaluate_now(kernel: Kernel, scratch: Scratch, rows: np.ndarray, columns: np.ndarray, output: Output) -> None:
    """`evaluate`, for Python to call."""
    evaluate(kernel, scratch, rows, columns, output)


@bare_jit
def evaluate_few(kernel: Kernel, scratch: Scratch, rows: np.ndarray, values: np.ndarray, block: np.ndarray) -> None:
    """Store K between a few dense rows and all the columns, in float64. Transposing those would not pay.

    `values` are the columns' own, flat and in their own type.
    """
    tile, size, columns = scratch.tile, padded(kernel.words), scratch.column_starts
    lanes = width(load_panel(tile, 0))
    read_rows(kernel.rows.values, rows, kernel.center, kernel.scale, scratch.converted_rows)
    for first in range(0, len(kernel.columns.offsets), lanes):
        in_panel = columns[: min(lanes, len(kernel.columns.offsets) - first)]
        for lane in range(len(in_panel)):
            in_panel[lane] = first + lane
        for k in range(len(rows)):
            sum_along(values, kernel, scratch.converted_rows[k * size :], in_panel, tile[k * lanes :])
        _gather(kernel.columns.offsets, in_panel, scratch.column_offsets)
        apply_link(kernel, rows, scratch.column_offsets, tile)
        for k in range(len(rows)):
            store(block, k * block.shape[1] + first, load_panel(tile, k * lanes))


@lazy_unit
def sum_rows(kernel: Kernel, rows: np.ndarray, weights: np.ndarray, scratch: Scratch, direction: np.ndarray) -> None:
    """`direction = weights @ X[rows]`, in float64: under a linear kernel, this one row stands for them all."""
    side, x = kernel.rows, scratch.converted_rows
    values = reinterpret(side.values.memory, np.float64)
    for feature in range(len(direction)):
        direction[feature] = 0
    for k in range(len(rows)):
        weight = weights[k]
        if kernel.storage == SPARSE:
            for entry in range(side.starts[rows[k]], side.starts[rows[k] + 1]):
                direction[side.features[np.uint64(entry)]] += weight * values[np.uint64(entry)]
        else:
            read_rows(side.values, rows[k : k + 1], kernel.center, 1.0, x)
            for feature in range(len(direction)):
                direction[feature] += weight * x[feature]


@lazy_unit
def project(kernel: Kernel, columns: np.ndarray, direction: np.ndarray, scratch: Scratch, out: np.ndarray) -> None:
    """`out = X[columns] @ direction`, in float64."""
    side = kernel.columns
    values = reinterpret(side.values.memory, np.float64)
    for k in range(len(columns)):
        total = 0.0
        if kernel.storage == SPARSE:
            for entry in range(side.starts[columns[k]], side.starts[columns[k] + 1]):
                total += direction[side.features[np.uint64(entry)]] * values[np.uint64(entry)]
        else:
            if k % SQUARE == 0:
                read_rows(side.values, columns[k : k + SQUARE], kernel.center, 1.0, scratch.converted_columns)
            x = scratch.converted_columns[k % SQUARE * padded(kernel.words) :]
            for feature in range(len(direction)):
                total += direction[feature] * x[feature]
        out[k] = total
