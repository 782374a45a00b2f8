"""Kernel work shared between threads inside compiled code, where a hand-over takes under a microsecond.

A thread that solves a program is a *leader* and has a place in the queue. It posts a job there, cut into items by
columns, and works through them; any thread with nothing else to do claims items too. Nobody waits for a thread that
has not claimed one, so a busy machine slows the work but cannot block it.
"""

from typing import Any, NamedTuple

import numpy as np

from fastevo._native.atomics import abandon, atomic_add, atomic_read, atomic_swap, check_signals, perf_counter
from fastevo._native.bare import bare_helper, bare_unit, lazy_unit
from fastevo._native.simd import add_to, full_like, load_panel, store
from fastevo._native.words import as_read_only, reinterpret
from fastevo.svm.costs import PARTS_PER_THREAD, SECONDS_PER_CACHED_VALUE, SECONDS_PER_SHARED_ITEM
from fastevo.svm.kernel.tiles import LANES, NOT_SYMMETRIC, Kernel, Output, Scratch, evaluate, project, row_stride

NARROW, EXACT = range(2)  # precisions: one that the kernel matrix offers, and float64
PRODUCT = 0  # sums = weights @ K(rows, columns)
BLOCK = 1  # block = K(rows, columns)
CACHE_ROWS = 2  # The same, into the cache's next free rows.
PROJECTION = 3  # sums = X[columns] @ direction
CACHED_PRODUCT = 4  # As PRODUCT and BLOCK, where the rows
CACHED_BLOCK = 5  # and columns are the cache's.
SECONDS_BETWEEN_SIGNAL_CHECKS = 0.1
EXACT_LANES = LANES // 2
_MOST_ITEM_PANELS = 2048 // LANES
_PANEL_ROWS = 32  # Filling a panel costs as much as this many rows do.
_STREAMS = 12  # cached rows at a time: few enough for the processor to read ahead in each

# A job's description changes only while no item of it is claimed.
JOB = np.dtype(
    [
        ("kind", "i8"),
        ("precision", "i8"),
        ("n_rows", "i8"),
        ("first_column", "i8"),
        ("last_column", "i8"),  # exclusive
        ("symmetric_from", "i8"),
        ("item_size", "i8"),
        ("cache_stride", "i8"),
        ("cached_rows", "i8"),
        ("padding", "u1", 64),  # keeps leaders on separate cache lines
    ],
    align=True,
)
UNCLAIMED, FINISHED = range(2)  # a leader's counters of items
COUNTERS = 16  # keeps leaders on separate cache lines
NEXT_PROGRAM, SOLVED, CANCELLED, THREADS = range(4)  # the signals that all threads share


class JobQueue(NamedTuple):
    """All but the signals and the last three have a row for each leader."""

    signals: np.ndarray
    jobs: np.ndarray  # JOB records
    counters: np.ndarray
    rows: np.ndarray  # of the data
    columns: np.ndarray  # likewise
    weights: np.ndarray  # one for each of the rows
    sums: np.ndarray  # one for each of the columns
    directions: np.ndarray  # one value for each feature, under a linear kernel
    blocks: np.ndarray  # float64, or twice as many float32
    caches: np.ndarray  # float32
    one_segment: np.ndarray  # `Output.ends` for a single sum
    one_target: np.ndarray  # `Output.targets` for that,
    no_targets: np.ndarray  # and for a block


class KernelWorkspace(NamedTuple):
    """All that one thread needs to do kernel work."""

    queue: JobQueue
    narrow: Kernel
    narrow_scratch: Scratch
    exact: Kernel
    exact_scratch: Scratch


@bare_helper
def _add_cached(cache: np.ndarray, stride: int, slots: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    for first in range(0, len(slots), _STREAMS):
        for column in range(0, len(out), LANES):
            total = full_like(load_panel(cache, 0), 0)
            for k in range(first, min(first + _STREAMS, len(slots))):
                total = total + load_panel(cache, slots[k] * stride + column) * weights[k]
            add_to(out, column, total)


@lazy_unit
def _copy_cached(cache: np.ndarray, stride: int, slots: np.ndarray, places: np.ndarray, block: np.ndarray) -> None:
    for k in range(len(slots)):
        row, out = cache[slots[k] * stride :], block[k * row_stride(len(places)) :]
        store(out, (len(places) - 1) // LANES * LANES, full_like(load_panel(cache, 0), 0))
        for column in range(len(places)):
            out[column] = row[np.uint64(places[column])]


@bare_helper
def _compute(kernel: Kernel, scratch: Scratch, queue: JobQueue, leader: int, first: int, last: int) -> None:
    job = queue.jobs[leader]
    block = reinterpret(queue.blocks[leader], scratch.tile)
    targets = queue.no_targets
    stride = row_stride(job.last_column)
    if job.kind == CACHE_ROWS:
        block = reinterpret(queue.caches[leader, job.cached_rows * stride :], scratch.tile)
    elif job.kind == PRODUCT:
        targets = queue.one_target
        stride = job.n_rows - job.symmetric_from
        if job.symmetric_from != NOT_SYMMETRIC:
            block = block[(first - job.first_column) // EXACT_LANES * stride :]
    weights, sums = as_read_only(queue.weights[leader]), queue.sums[leader]
    output = Output(weights, queue.one_segment, targets, sums, block, stride, first, job.symmetric_from)
    evaluate(kernel, scratch, queue.rows[leader, : job.n_rows], queue.columns[leader, first:last], output)


@bare_unit
def claim_item(kernels: KernelWorkspace, leader: int) -> bool:
    """Claim and finish an item of a leader's job, if there is one. The last columns go first."""
    queue = kernels.queue
    counters = queue.counters[leader]
    ticket = atomic_add(counters, UNCLAIMED, -1) if atomic_read(counters, UNCLAIMED) > 0 else 0
    if ticket <= 0:
        return False
    job, cache, sums = queue.jobs[leader], queue.caches[leader], queue.sums[leader]
    first = job.first_column + (ticket - 1) * job.item_size
    last = min(first + job.item_size, job.last_column)
    for column in range(first, last):
        sums[np.uint64(column)] = 0
    if job.kind == PROJECTION:
        columns = queue.columns[leader, first:last]
        project(kernels.exact, columns, queue.directions[leader], kernels.exact_scratch, sums[first:])
    elif job.kind == CACHED_PRODUCT:
        slots, panels = queue.rows[leader, : job.n_rows], (last - first + LANES - 1) // LANES
        _add_cached(cache[first:], job.cache_stride, slots, queue.weights[leader], sums[first : first + panels * LANES])
    elif job.kind == CACHED_BLOCK:
        block = reinterpret(queue.blocks[leader], cache)[first * row_stride(job.last_column) :]
        places = queue.columns[leader, : job.last_column]
        _copy_cached(cache, job.cache_stride, queue.rows[leader, first:last], places, block)
    elif job.precision == EXACT:
        _compute(kernels.exact, kernels.exact_scratch, queue, leader, first, last)
    else:
        _compute(kernels.narrow, kernels.narrow_scratch, queue, leader, first, last)
    atomic_add(counters, FINISHED, 1)
    return True


@bare_helper
def _panels_per_item(job: Any, panels: int, threads: int, seconds_per_value: float) -> int:
    panel_seconds = (job.n_rows + _PANEL_ROWS) * LANES * seconds_per_value
    least_seconds, most_seconds = SECONDS_PER_SHARED_ITEM
    even_share = panels // (1 + PARTS_PER_THREAD * (threads - 1))
    if job.symmetric_from != NOT_SYMMETRIC:  # The items shrink as they go, which evens out the work by itself.
        even_share = min(2 * even_share, panels)
    share = min(even_share, _MOST_ITEM_PANELS, int(most_seconds / panel_seconds))
    return max(share, int(least_seconds / panel_seconds) + 1)


@bare_unit
def run_job(
    kernels: KernelWorkspace, state: Any, kind: int, precision: int, n_rows: int, span: tuple[int, int], symmetry: int
) -> None:
    """Do a job on the leader's first `n_rows` listed rows and a `span` of its listed columns, with whoever helps.

    `symmetry` is as `Output.symmetric_from`.
    """
    queue = kernels.queue
    job, counters = queue.jobs[state.leader], queue.counters[state.leader]
    job.kind = kind
    job.precision = precision
    job.n_rows = n_rows
    job.first_column, job.last_column = span
    job.symmetric_from = symmetry
    n_columns = job.last_column - job.first_column
    panels = (n_columns + LANES - 1) // LANES
    seconds = state.seconds_per_value[precision] if kind <= PROJECTION else SECONDS_PER_CACHED_VALUE
    share = _panels_per_item(job, panels, queue.signals[THREADS], seconds)
    job.item_size = share * LANES
    items = (panels + share - 1) // share
    counters[FINISHED] = 0
    atomic_swap(counters, UNCLAIMED, items)
    while atomic_read(counters, FINISHED) < items:
        if atomic_read(queue.signals, CANCELLED):
            abandon()
        if perf_counter() > state.next_signal_check:
            check_signals()
            state.next_signal_check = perf_counter() + SECONDS_BETWEEN_SIGNAL_CHECKS
        claim_item(kernels, state.leader)
    if kind <= CACHE_ROWS:
        state.values[precision] += n_rows * n_columns
        if symmetry != NOT_SYMMETRIC:
            mirrored = max(min(job.last_column, n_rows) - job.first_column, 0)
            state.values[precision] -= mirrored * (n_rows - job.first_column) - mirrored * mirrored // 2
