"""How much memory and how many threads a solve gets, and the arrays that the compiled solver works in."""

import math
from typing import NamedTuple

import numpy as np

from fastevo._native.simd import aligned_empty
from fastevo.svm.dual import jobs
from fastevo.svm.dual.jobs import Board, row_stride
from fastevo.svm.dual.kkt import BINS, DETAIL, EXTENT, Variables
from fastevo.svm.dual.newton import MAX_FREE, Face
from fastevo.svm.dual.outer_loop import MAX_DEPTH, SHRINK_SHARE
from fastevo.svm.dual.smo import MEMBER, Block
from fastevo.svm.dual.working_set import ALWAYS_WHOLE, MAX_BLOCK
from fastevo.svm.dual.workspace import LEDGER, LEVEL, Desk
from fastevo.svm.kernel.matrix import KernelMatrix
from fastevo.svm.kernel.tiles import DENSE, LANES, PRECOMPUTED

_BYTES_A_VARIABLE = 160  # of a leader's desk and row of the board
_SECONDS_FOR_A_THREAD = 5e-4  # the least work that pays for starting one
_LOOKED_UP_BLOCK = 384  # Gathering a working set's matrix reads nearly whole rows, so a small one is faster.
_WHOLE_UP_TO = 2048  # variables that may all be in the working set, if their matrix is cached
_MOST_REUSES = 5.7  # of a cached value by stages. The cheapest kernels are faster to compute than to read.
_STORED_UP_TO = 3200  # rows in a program
_ONE_SEGMENT, _ONE_OUTPUT = np.array([2**62]), np.zeros((1, 1), np.int64)


class Settings(NamedTuple):
    threads: int = 1
    max_steps: int = 2**62  # for each program
    deadline: float = math.inf  # by `time.perf_counter`
    cache_bytes: float = 200 * 2**20
    shrinking: bool = True
    solves: int = 1  # how many are to come, on much the same rows
    progress_after: float | None = None  # seconds until a progress bar shows


class Plan(NamedTuple):
    """Only `threads` and `leaders` depend on the machine, and neither changes a result."""

    threads: int
    leaders: int
    variables: int
    block: int
    cache_values: int
    leader_bytes: int
    stored_values: np.ndarray | None = None  # a cache that comes filled


def gains_from_stored_dots(matrix: KernelMatrix, sizes: np.ndarray, settings: Settings) -> bool:
    """Whether to compute all dot products once, in float64, and share them between rounds and programs.

    With many features, small programs need most of their kernel matrix anyway, and then a part again for the check.
    """
    entries, needed, cost = len(matrix.norms) ** 2, np.square(sizes, dtype=float).sum(), matrix.seconds_a_value
    if matrix.storage != DENSE or 8 * entries > 0.9 * settings.cache_bytes:
        return False
    if np.square(matrix.center * matrix.scale).sum() > 10 * matrix.norms.mean():
        return False  # Too many digits would cancel.
    twins = max(sizes.max() / len(matrix.norms), 1) ** 2
    stored_seconds = 2e-4 + entries * (cost + 1e-9) + needed / twins * 1e-9
    return bool(sizes.max() ** 2 / twins <= _STORED_UP_TO**2 and stored_seconds < 1.5 * cost * needed / twins)


def gains_from_stored_values(matrix: KernelMatrix, sizes: np.ndarray, settings: Settings) -> bool:
    """Whether to compute the whole kernel matrix once, in float32, for one program that is solved again and again."""
    rows = len(matrix.norms)
    fits = 4 * rows * row_stride(rows) <= 0.9 * settings.cache_bytes and matrix.float32_limit > 0
    return (
        fits
        and settings.solves >= 4
        and len(sizes) == 1
        and 2 * sizes[0] > rows > 256
        and matrix.seconds_a_value > 3.5e-10
    )


def _collapses(matrix: KernelMatrix) -> bool:
    return matrix.spec.name == "linear" and matrix.storage != PRECOMPUTED


def _gains_from_a_cache(matrix: KernelMatrix, sizes: np.ndarray, reuses: float) -> bool:
    """Fresh memory costs as much to touch as a cheap kernel does to compute, unless later programs reuse it."""
    variables = int(sizes.max())
    least_cost = 7e-10 if len(sizes) > 2 or variables <= 1536 else 2e-9
    return matrix.float32_limit > 0 and (variables <= ALWAYS_WHOLE or matrix.seconds_a_value * reuses > least_cost)


def plan_for(matrix: KernelMatrix, sizes: np.ndarray, settings: Settings, stages: int) -> Plan:
    variables, cost = int(sizes.max()), matrix.seconds_a_value
    # One program may use all the memory. Of several, two at least run side by side.
    allowance = min(settings.cache_bytes, 2**60) / min(len(sizes), 2)
    entries = variables * row_stride(variables)
    caches = _gains_from_a_cache(matrix, sizes, min(stages, _MOST_REUSES) if 8 * entries <= allowance else 1)
    largest = variables if caches and variables <= _WHOLE_UP_TO else MAX_BLOCK
    block = min(variables, largest, max(math.isqrt(int(allowance / 16)), 64))
    block_bytes = 8 * block * row_stride(block)
    cache_values = caches * min(entries, int(max(allowance - block_bytes, 0) / 64) * 16)
    leader_bytes = block_bytes + 4 * cache_values + _BYTES_A_VARIABLE * variables
    seconds = stages * len(sizes) * (1e-5 + variables * (2e-7 + variables * cost / 2))
    threads = max(min(settings.threads, int(seconds / _SECONDS_FOR_A_THREAD)), 1)
    affordable = (2 * allowance + _BYTES_A_VARIABLE * 2 * variables) // leader_bytes
    return Plan(
        threads, int(max(min(threads, len(sizes), affordable), 1)), variables, block, cache_values, leader_bytes
    )


def new_board(matrix: KernelMatrix, plan: Plan) -> Board:
    leaders, block_values = plan.leaders, plan.block * row_stride(plan.block)
    # One allocation is large enough for huge pages, which are several times cheaper to touch.
    memory = aligned_empty(leaders * (block_values + plan.cache_values // 2))
    blocks = memory[: leaders * block_values].reshape(leaders, block_values)
    caches = memory[leaders * block_values :].view(np.float32).reshape(leaders, plan.cache_values)
    caches = caches if plan.stored_values is None else plan.stored_values.reshape(1, -1)
    sources, targets = np.empty((2, leaders, plan.variables + LANES), np.int64)
    weights, sums = np.zeros((2, leaders, plan.variables + LANES))
    signals, counters = np.array([0, 0, 0, plan.threads]), np.zeros((leaders, jobs.COUNTERS), np.int64)
    directions = np.empty((leaders, matrix.n_features * _collapses(matrix)))
    lists, matrices = (sources, targets, weights, sums), (blocks.view(np.float32), blocks, caches)
    return Board(signals, counters, *lists, directions, *matrices, _ONE_SEGMENT, _ONE_OUTPUT)


def new_desk(matrix: KernelMatrix, plan: Plan, board: Board, ledger: np.ndarray, trace: np.ndarray) -> Desk:
    leader = ledger["leader"][0]
    size, stride = plan.variables * (leader >= 0), row_stride(plan.block)
    free = min(plan.block, MAX_FREE)
    listed, vectors = int(size / (1 - SHRINK_SHARE)) + 1, aligned_empty(6 * stride)

    def block(matrices: np.ndarray) -> Block:
        rows = vectors.view(matrices.dtype)[: 6 * stride].reshape(6, stride)
        return Block(matrices[leader], rows[0], rows[1], rows[2:])

    variables = Variables(
        gradient=np.empty(size),
        status=np.empty(size, np.uint8),
        rows=np.empty(size, np.int64),
        details=np.empty(size, DETAIL),
        extents=np.zeros(2, EXTENT),
        candidates=np.empty(size + 1, np.uint64),
        histogram=np.empty(BINS, np.int64),
    )
    return Desk(
        ledger=ledger,
        sensitivity=matrix.sensitivity,
        variables=variables,
        levels=np.empty(MAX_DEPTH, LEVEL),
        listed=np.empty(listed, np.uint64),
        saved=np.empty(listed),
        chosen=np.empty(plan.block, np.uint64),
        chosen_saved=np.empty(plan.block),
        members=np.empty(plan.block, MEMBER),
        narrow=block(board.narrow_blocks),
        wide=block(board.wide_blocks),
        face=Face(
            np.empty((free, free)), np.empty(free), np.empty(free), np.empty(free, np.int64), np.zeros(2, np.int64)
        ),
        slots=np.empty(size, np.int64),
        trace=trace,
    )


def new_ledgers(matrix: KernelMatrix, plan: Plan, settings: Settings) -> np.ndarray:
    ledgers = np.zeros(plan.threads, LEDGER)
    ledgers["leader"] = [thread if thread < plan.leaders else -1 for thread in range(plan.threads)]
    ledgers["max_steps"], ledgers["deadline"] = settings.max_steps, settings.deadline
    ledgers["max_block"], ledgers["shrinking"] = plan.block, settings.shrinking
    looks_up = matrix.storage == PRECOMPUTED and not plan.cache_values
    ledgers["usual_block"] = min(plan.block, _LOOKED_UP_BLOCK) if looks_up else plan.block
    ledgers["seconds_a_value"], ledgers["float32"] = matrix.seconds_a_value, matrix.float32_limit > 0
    ledgers["linear"], ledgers["stored"] = _collapses(matrix), plan.stored_values is not None
    return ledgers
