"""Calling the compiled kernels from Python: their buffers, stored values and weighted sums."""

import numpy as np

from fastevo._native.simd import PANEL_BYTES, SQUARE, aligned_empty
from fastevo._native.threads import for_each
from fastevo.svm import costs
from fastevo.svm.data.dense import padded
from fastevo.svm.data.rows import read_only
from fastevo.svm.kernel.matrix import KernelMatrix
from fastevo.svm.kernel.precision import FLOAT64, Precision
from fastevo.svm.kernel.tiles import (
    LANES,
    NOT_SYMMETRIC,
    PACKED,
    PRECOMPUTED,
    SPARSE,
    TILE,
    Kernel,
    Output,
    Scratch,
    block_size,
    evaluate_now,
    row_stride,
)

ONE_SEGMENT = np.array([2**62])
NO_TARGETS = np.empty((1, 0), np.int64)
_NO_WEIGHTS = read_only([])
_NO_SUMS = np.empty(0)
_MOST_BATCH_ROWS = 64 * TILE  # A panel is filled again for each batch of rows.
_CONVERTED_BYTES = 2**23  # for a batch, unless one tile is larger
_LOOKED_UP_BATCH_ROWS = SQUARE  # Their rows of the matrix stay in the processor's cache from panel to panel.
_MOST_COLUMNS_PER_CALL = 1024  # Ctrl-C is seen between calls.


def new_scratch(kernel: Kernel, n_features: int, float_type: type, n_rows: int) -> Scratch:
    """One thread's buffers, for up to `n_rows` rows of the kernel at once."""
    size = np.dtype(float_type).itemsize
    lanes, words = PANEL_BYTES // size, padded(kernel.words)
    panel_rows = words
    if kernel.storage == SPARSE:
        starts = kernel.columns.starts
        panel_rows = min(n_features, lanes * int(np.diff(starts).max()), int(starts[-1]))
    converted_words = 0 if kernel.rows.values.kind == PACKED else words
    batch = min(_MOST_BATCH_ROWS, max(_CONVERTED_BYTES // (size * converted_words or 1) // TILE, 1) * TILE)
    batch = min(_LOOKED_UP_BATCH_ROWS if kernel.storage == PRECOMPUTED else batch, n_rows)
    tile_start = (panel_rows + 1) * lanes
    offsets_start = tile_start + TILE * lanes
    columns_start = offsets_start + 2 * lanes
    rows_start = columns_start + SQUARE * words
    memory = aligned_empty(rows_start + batch * converted_words, float_type)
    memory[tile_start:rows_start] = 0  # Unused lanes would be slow if they held subnormal numbers.
    starts = np.zeros(batch + LANES + SQUARE, np.int64)
    return Scratch(
        panel=memory[:tile_start],
        tile=memory[tile_start:offsets_start],
        column_offsets=memory[offsets_start : offsets_start + lanes],
        column_units=memory[offsets_start + lanes : columns_start],
        converted_rows=memory[rows_start:],
        converted_columns=memory[columns_start:rows_start],
        row_starts=starts[:batch],
        column_starts=starts[batch:],
        places=np.zeros(n_features if kernel.storage == SPARSE else 0, np.uint32),
    )


def weighted_sums(
    kernel: Kernel,
    scratch: Scratch,
    rows: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    ends: np.ndarray,
    targets: np.ndarray,
) -> np.ndarray:
    """(sums, columns), where `weights[k] @ K` over the rows from `ends[s - 1]` to `ends[s]` adds to `targets[s, k]`."""
    sums = np.zeros((targets.max() + 1, -(-len(columns) // LANES) * LANES))
    places = targets * sums.shape[1]
    output = Output(read_only(weights), ends, places, sums.reshape(-1), scratch.tile, 0, 0, NOT_SYMMETRIC)
    evaluate_now(kernel, scratch, rows, columns, output)
    return sums[:, : len(columns)]


def kernel_block(kernel: Kernel, scratch: Scratch, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`K(rows, columns)`, in the first columns of a padded array."""
    stride = row_stride(len(columns))
    block = aligned_empty(len(rows) * stride, scratch.tile.dtype)
    output = Output(_NO_WEIGHTS, ONE_SEGMENT, NO_TARGETS, _NO_SUMS, block, stride, 0, NOT_SYMMETRIC)
    evaluate_now(kernel, scratch, rows, columns, output)
    return block.reshape(len(rows), stride)


def kernel_values(matrix: KernelMatrix, threads: int, precision: Precision = FLOAT64) -> np.ndarray:
    """The whole matrix, in the first columns of an array that is padded as the solver's are."""
    kernel = matrix.kernel(precision)
    rows, stride = np.arange(matrix.n_rows), row_stride(matrix.n_rows)
    block = aligned_empty(block_size(len(rows)), precision.float_type)
    threads = costs.threads_for(len(rows) ** 2 / 2 * matrix.seconds_per_value(precision), threads)
    share = min(max(len(rows) // (costs.PARTS_PER_THREAD * threads * LANES), 1) * LANES, _MOST_COLUMNS_PER_CALL)
    idle: list[Scratch] = []

    def fill(start: int) -> None:
        try:
            scratch = idle.pop()
        except IndexError:
            scratch = new_scratch(kernel, matrix.n_features, precision.float_type, len(rows))
        output = Output(_NO_WEIGHTS, ONE_SEGMENT, NO_TARGETS, _NO_SUMS, block, stride, start, 0)
        evaluate_now(kernel, scratch, rows, rows[start : start + share], output)
        idle.append(scratch)

    for_each(fill, range(0, len(rows), share)[::-1], threads)
    return block.reshape(-1, stride)[: len(rows)]
