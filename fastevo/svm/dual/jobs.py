"""Kernel work shared between threads inside compiled code, where a hand-over takes under a microsecond.

A thread that solves a program is a *leader* and has a row of the board. It posts a job there, cut into items, and
works through them; any thread with nothing else to do claims items too. Nobody waits for a thread that has not
claimed one, so a busy machine slows the work but cannot block it.
"""

from typing import NamedTuple

import numpy as np

from fastevo._native.atomics import atomic_add, atomic_read, atomic_swap
from fastevo._native.bare import bare_helper
from fastevo._native.simd import SQUARE, add_to, full_like, load_eight, load_panel, store, store_transposed
from fastevo.svm.kernel.tiles import LANES, Kernel, Scratch, Sums, evaluate, project_rows, row_stride

PRODUCT = 0  # sums = weights @ K(sources, targets)
BLOCK = 1  # block = K(sources, targets)
CACHE_ROWS = 2  # The same, into the cache's next free rows.
CACHE_ALL = 3  # The same for equal sources and targets: half is computed and half mirrored.
PROJECTION = 4  # sums = X[targets] @ direction
CACHED_PRODUCT = 5  # As PRODUCT and BLOCK, where sources and
CACHED_BLOCK = 6  # targets are the cache's rows and columns.

# A leader's counters. A job's description changes only while no item of it is claimed.
UNCLAIMED, FINISHED, KIND, WIDE, N_SOURCES, N_TARGETS, ITEM_SIZE, CACHE_STRIDE, CACHE_USED = range(9)
COUNTERS = 24  # keeps leaders on separate cache lines
# The signals that all threads share.
NEXT_PROGRAM, SOLVED, CANCELLED, THREADS = range(4)


class Board(NamedTuple):
    signals: np.ndarray
    counters: np.ndarray  # (leaders, COUNTERS)
    sources: np.ndarray  # (leaders, variables): rows of the data
    targets: np.ndarray  # likewise
    weights: np.ndarray  # one for each source
    sums: np.ndarray  # one for each target
    directions: np.ndarray  # (leaders, features), under a linear kernel
    narrow_blocks: np.ndarray  # (leaders, values), float32
    wide_blocks: np.ndarray  # the same memory as float64
    caches: np.ndarray  # (leaders, values), float32
    one_segment: np.ndarray  # `Sums.ends` and
    one_output: np.ndarray  # `Sums.outputs` for a single sum


class Bench(NamedTuple):
    """All that one thread needs to do kernel work."""

    kernel: Kernel
    board: Board
    narrow: Scratch
    wide: Scratch


@bare_helper
def _add_cached(cache: np.ndarray, stride: int, slots: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    # Eight rows at a time are few enough streams for the processor to read ahead.
    for first in range(0, len(slots), 8):
        for column in range(0, len(out), LANES):
            total = full_like(load_panel(cache, 0), 0)
            for k in range(first, min(first + 8, len(slots))):
                total = total + load_panel(cache, slots[k] * stride + column) * weights[k]
            add_to(out, column, total)


@bare_helper
def _copy_cached(cache: np.ndarray, stride: int, slots: np.ndarray, places: np.ndarray, block: np.ndarray) -> None:
    for k in range(len(slots)):
        row, out = cache[slots[k] * stride :], block[k * row_stride(len(places)) :]
        store(out, (len(places) - 1) // LANES * LANES, full_like(load_panel(cache, 0), 0))
        for column in range(len(places)):
            out[column] = row[np.uint64(places[column])]


@bare_helper
def _mirror(matrix: np.ndarray, stride: int, first: int, last: int) -> None:
    """Fill rows `first` to `last`, left of the diagonal, from the columns above it."""
    squared = last // SQUARE * SQUARE
    for column in range(0, squared, SQUARE):
        for row in range(max(first, column + SQUARE), squared, SQUARE):
            above = column * stride + row
            square = (
                load_eight(matrix, above),
                load_eight(matrix, above + stride),
                load_eight(matrix, above + 2 * stride),
                load_eight(matrix, above + 3 * stride),
                load_eight(matrix, above + 4 * stride),
                load_eight(matrix, above + 5 * stride),
                load_eight(matrix, above + 6 * stride),
                load_eight(matrix, above + 7 * stride),
            )
            store_transposed(matrix, row * stride + column, stride, square)
    for row in range(first, last):
        for column in range(row // SQUARE * SQUARE if row < squared else 0, row):
            matrix[np.uint64(row * stride + column)] = matrix[np.uint64(column * stride + row)]


@bare_helper
def _do_item(bench: Bench, leader: int, first: int, last: int) -> None:
    """The part of a job from one target to another."""
    board = bench.board
    job, cache = board.counters[leader], board.caches[leader]
    kind, cache_stride = job[KIND], job[CACHE_STRIDE]
    sources = board.sources[leader, : last if kind == CACHE_ALL else job[N_SOURCES]]
    targets = board.targets[leader, first:last]
    sums = Sums(board.weights[leader], board.one_segment, board.one_output, board.sums[leader, first:])
    for k in range(last - first):
        sums.out[k] = 0
    block, stride = board.narrow_blocks[leader], 0 if kind == PRODUCT else row_stride(job[N_TARGETS])
    if kind == PROJECTION:
        project_rows(bench.kernel, targets, board.directions[leader], sums.out)
    elif kind == CACHED_PRODUCT:
        _add_cached(
            cache[first:], cache_stride, sources, sums.weights, sums.out[: (last - first + LANES - 1) // LANES * LANES]
        )
    elif kind == CACHED_BLOCK:
        places = board.targets[leader, : job[N_TARGETS]]
        _copy_cached(cache, cache_stride, sources[first:last], places, block[first * stride :])
    elif job[WIDE]:
        evaluate(bench.kernel, bench.wide, sources, targets, sums, board.wide_blocks[leader, first:], stride)
    else:
        block = block if kind <= BLOCK else cache[job[CACHE_USED] * stride :]
        evaluate(bench.kernel, bench.narrow, sources, targets, sums, block[first:], stride)
        if kind == CACHE_ALL:
            _mirror(cache, stride, first, last)


@bare_helper
def claim_item(bench: Bench, leader: int) -> bool:
    """Claim and finish an item of a leader's job, if there is one."""
    job = bench.board.counters[leader]
    ticket = atomic_add(job, UNCLAIMED, -1) if atomic_read(job, UNCLAIMED) > 0 else 0
    if ticket > 0:
        _do_item(bench, leader, (ticket - 1) * job[ITEM_SIZE], min(ticket * job[ITEM_SIZE], job[N_TARGETS]))
        atomic_add(job, FINISHED, 1)
    return ticket > 0


@bare_helper
def post_job(board: Board, leader: int, kind: int, wide: bool, shape: tuple[int, int], seconds_a_value: float) -> int:
    """Offer the leader's listed sources and targets, `shape` of them, as a job. Returns its number of items."""
    job, (n_sources, n_targets) = board.counters[leader], shape
    panels, panel_seconds = (n_targets + LANES - 1) // LANES, (n_sources + 32) * LANES * seconds_a_value
    # Several items a thread even out the work. Each is worth sharing, yet soon enough over for Ctrl-C.
    parts = max(6 * board.signals[THREADS] - 5, 8 * (kind == CACHE_ALL))  # Each part's square is computed whole.
    share = min(panels // parts, 2048 // LANES, int(0.05 / panel_seconds))
    share = max(share, int(4e-6 / panel_seconds) + 1)
    job[KIND], job[WIDE], job[N_SOURCES], job[N_TARGETS] = kind, wide, n_sources, n_targets
    job[ITEM_SIZE], job[FINISHED] = share * LANES, 0
    items = (panels + share - 1) // share
    atomic_swap(job, UNCLAIMED, items)
    return items
