"""Kernel values, a tile at a time, and the fused product `out += weights @ K(sources, targets)`.

A few *targets* are transposed into a panel, one to a lane. Each *source* then meets the whole panel in three
steps that stay in the first-level cache: a row of dot products, the kernel's function of those, and either a
weighted sum or a store. A value does not depend on its place in a tile, so work can be split in any way.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastevo._native.bare import bare_helper, bare_jit
from fastevo._native.simd import (
    PANEL_BYTES,
    SQUARE,
    add_to,
    exp2,
    full_like,
    load_first,
    load_panel,
    minimum,
    prefetch,
    store,
    store_transposed,
    width,
)

# Where a row of dot products comes from. DIFFERENCES is dense too, and sums squared differences instead: no
# digits cancel, however far from the centre the rows lie.
DENSE, DIFFERENCES, SPARSE, PRECOMPUTED = range(4)
# The function applied to them.
LINEAR, POLYNOMIAL, RBF, SIGMOID = range(4)
LANES = PANEL_BYTES // 4  # Buffers are padded to whole panels of float32, and so of float64.
TILE = 32  # sources at a time
_TANH_TO_EXP2 = 2 / math.log(2)


class Rows(NamedTuple):
    values: np.ndarray  # flat
    features: np.ndarray  # sparse only: the column of each value
    starts: np.ndarray  # sparse only: where each row's values start
    offsets: np.ndarray  # what each row adds to an RBF's exponent
    stride: int  # from one row to the next in `values`, unless sparse


class Kernel(NamedTuple):
    """A kernel function and the rows on its two sides. Rows are read as `(x - center) * scale`."""

    storage: int
    function: int
    scale: float
    coef0: float
    degree: int
    center: np.ndarray  # dense only
    sources: Rows
    targets: Rows


class Scratch(NamedTuple):
    """One thread's buffers. Their float type decides the precision of the kernel values."""

    panel: np.ndarray  # (features rounded up to whole squares, lanes), flat
    offsets: np.ndarray  # (lanes,)
    tile: np.ndarray  # (TILE, lanes), flat
    sources: np.ndarray  # (sources at a time, features rounded up likewise), dense only
    starts: np.ndarray  # (2 * SQUARE,) integers, dense only
    places: np.ndarray  # sparse only: each feature's place in the panel, or 0 for its row of zeros


class Sums(NamedTuple):
    """Where a product goes. The k-th weights of the sources before `ends[s]` add to `out[outputs[s, k]:]`."""

    weights: np.ndarray  # (sums for each source, sources), flat
    ends: np.ndarray
    outputs: np.ndarray
    out: np.ndarray  # float64, with room for the targets rounded up to whole panels


@bare_helper
def row_stride(size: int) -> int:
    """Whole panels, and a little more so that a matrix's rows do not compete for the same cache sets."""
    return (size + LANES - 1) // LANES * LANES + 16


@bare_helper
def _read(values: np.ndarray, start: int, ahead: int, first: int, center: np.ndarray) -> Any:
    """A row's centred features from `first` on, while memory delivers the same of a row that comes later."""
    prefetch(values, ahead + first)
    return load_first(values, start + first, len(center) - first) - load_first(center, first, len(center) - first)


@bare_helper
def _load_dense_sources(rows: Rows, chosen: np.ndarray, center: np.ndarray, scale: float, out: np.ndarray) -> None:
    for k in range(len(chosen)):
        start, ahead = chosen[k] * rows.stride, chosen[min(k + 2, len(chosen) - 1)] * rows.stride
        for first in range(0, len(center), SQUARE):
            store(out, k * out.shape[1] + first, _read(rows.values, start, ahead, first, center) * scale)


@bare_helper
def _pack_dense(rows: Rows, chosen: np.ndarray, center: np.ndarray, scale: float, scratch: Scratch) -> None:
    """Transpose the first panel of the chosen rows, a square at a time."""
    lanes, values, starts = width(load_panel(scratch.panel, 0)), rows.values, scratch.starts
    for lane in range(0, lanes, SQUARE):
        for k in range(2 * SQUARE):
            starts[k] = chosen[min(lane + k, len(chosen) - 1)] * rows.stride
        for first in range(0, len(center), SQUARE):
            square = (
                _read(values, starts[0], starts[8], first, center) * scale,
                _read(values, starts[1], starts[9], first, center) * scale,
                _read(values, starts[2], starts[10], first, center) * scale,
                _read(values, starts[3], starts[11], first, center) * scale,
                _read(values, starts[4], starts[12], first, center) * scale,
                _read(values, starts[5], starts[13], first, center) * scale,
                _read(values, starts[6], starts[14], first, center) * scale,
                _read(values, starts[7], starts[15], first, center) * scale,
            )
            store_transposed(scratch.panel, first * lanes + lane, lanes, square)


@bare_helper
def _pack_sparse(rows: Rows, chosen: np.ndarray, scale: float, panel: np.ndarray, places: np.ndarray) -> None:
    """The panel gets a row only for features that occur, so it is small however wide the data are."""
    zeros = full_like(load_panel(panel, 0), 0)
    store(panel, 0, zeros)
    used = 0
    for lane in range(len(chosen)):
        for entry in range(rows.starts[chosen[lane]], rows.starts[chosen[lane] + 1]):
            feature = rows.features[np.uint64(entry)]
            if places[feature] == 0:
                used += 1
                places[feature] = used
                store(panel, used * width(zeros), zeros)
            panel[np.uint64(places[feature] * width(zeros) + lane)] = rows.values[np.uint64(entry)] * scale


@bare_helper
def _forget_places(rows: Rows, chosen: np.ndarray, places: np.ndarray) -> None:
    for row in chosen:
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            places[rows.features[np.uint64(entry)]] = 0


@bare_helper
def _dense_dots(kernel: Kernel, sources: np.ndarray, panel: np.ndarray, tile: np.ndarray) -> None:
    """Four sources share each load of the panel, which keeps the multipliers busy."""
    last = len(sources) - 1
    zeros = full_like(load_panel(panel, 0), 0)
    lanes = width(zeros)
    for k in range(0, last + 1, 4):
        a, b, c, d = (
            sources[k],
            sources[min(k + 1, last)],
            sources[min(k + 2, last)],
            sources[min(k + 3, last)],
        )
        sum_a = sum_b = sum_c = sum_d = zeros
        if kernel.storage == DIFFERENCES:
            for feature in range(len(kernel.center)):
                x = load_panel(panel, feature * lanes)
                to_a, to_b, to_c, to_d = x - a[feature], x - b[feature], x - c[feature], x - d[feature]
                sum_a, sum_b = sum_a - to_a * to_a, sum_b - to_b * to_b
                sum_c, sum_d = sum_c - to_c * to_c, sum_d - to_d * to_d
        else:
            for feature in range(len(kernel.center)):
                x = load_panel(panel, feature * lanes)
                sum_a, sum_b = sum_a + x * a[feature], sum_b + x * b[feature]
                sum_c, sum_d = sum_c + x * c[feature], sum_d + x * d[feature]
        store(tile, k * lanes, sum_a)
        store(tile, (k + 1) * lanes, sum_b)
        store(tile, (k + 2) * lanes, sum_c)
        store(tile, (k + 3) * lanes, sum_d)


@bare_helper
def _sparse_dots(rows: Rows, chosen: np.ndarray, panel: np.ndarray, places: np.ndarray, tile: np.ndarray) -> None:
    zeros = full_like(load_panel(panel, 0), 0)
    lanes, one = width(zeros), np.uint64(1)
    for k in range(len(chosen)):
        start, stop = rows.starts[chosen[k]], rows.starts[chosen[k] + 1]
        # Two sums, since each multiply-add must wait for the one before it.
        even = odd = zeros
        for pair in range((stop - start) >> 1):
            entry = np.uint64(start + 2 * pair)
            even = even + load_panel(panel, places[rows.features[entry]] * lanes) * rows.values[entry]
            odd = odd + load_panel(panel, places[rows.features[entry + one]] * lanes) * rows.values[entry + one]
        if (stop - start) & 1:
            even = even + load_panel(panel, places[rows.features[stop - 1]] * lanes) * rows.values[stop - 1]
        store(tile, k * lanes, even + odd)


@bare_helper
def _look_up(kernel: Kernel, sources: np.ndarray, targets: np.ndarray, tile: np.ndarray) -> None:
    zeros = full_like(load_panel(tile, 0), 0)
    for k in range(len(sources)):
        store(tile, k * width(zeros), zeros)
        for lane in range(len(targets)):
            entry = sources[k] * kernel.sources.stride + targets[lane] * kernel.targets.stride
            tile[np.uint64(k * width(zeros) + lane)] = kernel.targets.values[np.uint64(entry)]


@bare_helper
def _apply_function(kernel: Kernel, sources: np.ndarray, offsets: np.ndarray, tile: np.ndarray) -> None:
    target_offsets = load_panel(offsets, 0)
    for k in range(0 if kernel.function == LINEAR else len(sources)):
        dots = load_panel(tile, k * width(target_offsets))
        if kernel.function == RBF:
            values = exp2(minimum(0, dots + target_offsets + kernel.sources.offsets[np.uint64(sources[k])]))
        elif kernel.function == SIGMOID:
            values = 1 - 2 / (1 + exp2(minimum(60, (dots + kernel.coef0) * _TANH_TO_EXP2)))
        else:
            base, values, degree = dots + kernel.coef0, full_like(dots, 1), kernel.degree
            while degree:
                if degree & 1:
                    values = values * base
                base, degree = base * base, degree >> 1
        store(tile, k * width(dots), values)


@bare_helper
def _add_weighted(tile: np.ndarray, weights: np.ndarray, out: np.ndarray, offset: int) -> None:
    total = full_like(load_panel(tile, 0), 0)
    for k in range(len(weights)):
        total = total + load_panel(tile, k * width(total)) * weights[k]
    add_to(out, offset, total)


@bare_helper
def evaluate(
    kernel: Kernel,
    scratch: Scratch,
    sources: np.ndarray,
    targets: np.ndarray,
    sums: Sums,
    block: np.ndarray,
    stride: int,
) -> None:
    """Compute `K(sources, targets)`. With a stride, store its rows that far apart in `block`; else add to `sums`."""
    panel, tile, storage = scratch.panel, scratch.tile, kernel.storage
    lanes = width(load_panel(tile, 0))
    for start in range(0, len(sources), len(scratch.sources)):
        stop = min(start + len(scratch.sources), len(sources))
        _load_dense_sources(kernel.sources, sources[start:stop], kernel.center, kernel.scale, scratch.sources)
        for column in range(0, len(targets), lanes):
            packed = targets[column : column + lanes]
            for lane in range(lanes if kernel.function == RBF else 0):
                scratch.offsets[lane] = kernel.targets.offsets[packed[min(lane, len(packed) - 1)]]
            if storage == SPARSE:
                _pack_sparse(kernel.targets, packed, kernel.scale * kernel.scale, panel, scratch.places)
            else:
                _pack_dense(kernel.targets, targets[column:], kernel.center, kernel.scale, scratch)
            first, segment = start, 0
            while first < stop:
                while sums.ends[segment] <= first:
                    segment += 1
                last = min(first + TILE, stop, sums.ends[segment])
                chosen = sources[first:last]
                if storage == SPARSE:
                    _sparse_dots(kernel.sources, chosen, panel, scratch.places, tile)
                elif storage == PRECOMPUTED:
                    _look_up(kernel, chosen, packed, tile)
                else:
                    _dense_dots(kernel, scratch.sources[first - start : last - start], panel, tile)
                _apply_function(kernel, chosen, scratch.offsets, tile)
                if stride:
                    for k in range(last - first):
                        store(block, (first + k) * stride + column, load_panel(tile, k * lanes))
                else:
                    for k in range(sums.outputs.shape[1]):
                        weights = sums.weights[k * len(sources) + first : k * len(sources) + last]
                        _add_weighted(tile, weights, sums.out, sums.outputs[segment, k] + column)
                first = last
            if storage == SPARSE:
                _forget_places(kernel.targets, packed, scratch.places)


@bare_jit
def evaluate_now(
    kernel: Kernel,
    scratch: Scratch,
    sources: np.ndarray,
    targets: np.ndarray,
    sums: Sums,
    block: np.ndarray,
    stride: int,
) -> None:
    """`evaluate`, for Python to call."""
    evaluate(kernel, scratch, sources, targets, sums, block, stride)


@bare_helper
def add_rows(kernel: Kernel, sources: np.ndarray, weights: np.ndarray, direction: np.ndarray) -> None:
    """`direction += weights @ X[sources]`: under a linear kernel, all sources collapse into this one."""
    rows = kernel.sources
    for k in range(len(sources)):
        row, weight = sources[k], weights[k]
        if kernel.storage == SPARSE:
            for entry in range(rows.starts[row], rows.starts[row + 1]):
                direction[rows.features[np.uint64(entry)]] += weight * rows.values[np.uint64(entry)]
        else:
            values = rows.values[row * rows.stride :]
            for feature in range(len(kernel.center)):
                direction[feature] += weight * (values[feature] - kernel.center[feature])


@bare_helper
def project_rows(kernel: Kernel, targets: np.ndarray, direction: np.ndarray, out: np.ndarray) -> None:
    """`out = X[targets] @ direction`."""
    rows = kernel.targets
    for k in range(len(targets)):
        row, total = targets[k], 0.0
        if kernel.storage == SPARSE:
            for entry in range(rows.starts[row], rows.starts[row + 1]):
                total += direction[rows.features[np.uint64(entry)]] * rows.values[np.uint64(entry)]
        else:
            values = rows.values[row * rows.stride :]
            for feature in range(len(kernel.center)):
                total += direction[feature] * (values[feature] - kernel.center[feature])
        out[k] = total
