"""`Solver`: gives the compiled solver its memory and threads, and keeps its accounts."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from fastevo._native.atomics import AbandonedError
from fastevo._native.lanes import aligned_empty
from fastevo.svm import jobs
from fastevo.svm.desk import LEDGER, LEVEL, Desk
from fastevo.svm.jobs import Bench, Board, row_stride
from fastevo.svm.kernels import LANES
from fastevo.svm.matrix import KernelMatrix
from fastevo.svm.newton import MAX_FREE, Face
from fastevo.svm.programs import COUNT, Programs
from fastevo.svm.progress import progress_bar
from fastevo.svm.report import PHASES, FitReport
from fastevo.svm.rounds import MAX_BLOCK
from fastevo.svm.selection import BINS, DETAIL, EXTENT, Variables
from fastevo.svm.smo import MEMBER, Block
from fastevo.svm.solver import MAX_DEPTH, SHRINK_SHARE, work

_BYTES_A_VARIABLE = 160  # of a leader's desk and row of the board
_SECONDS_FOR_A_THREAD = 5e-4  # the least work that pays for starting one
_TRACE_ENTRIES = 256
_ONE_SEGMENT, _ONE_OUTPUT = np.array([2**62]), np.zeros((1, 1), np.int64)


class Settings(NamedTuple):
    threads: int = 1
    max_steps: int = 2**62  # for each program
    deadline: float = math.inf  # by `time.perf_counter`
    cache_bytes: float = 200 * 2**20
    shrinking: bool = True
    progress_after: float | None = None  # seconds until a progress bar shows


class _Plan(NamedTuple):
    """Only `threads` and `leaders` depend on the machine, and neither changes a result."""

    threads: int
    leaders: int
    variables: int
    block: int
    cache_values: int


def _plan(matrix: KernelMatrix, sizes: np.ndarray, settings: Settings) -> _Plan:
    variables, cost = int(sizes.max()), matrix.seconds_a_value
    # One program may use all the memory. Of several, two at least run side by side.
    allowance = min(settings.cache_bytes, 2**60) / min(len(sizes), 2)
    block = min(variables, MAX_BLOCK, max(math.isqrt(int(allowance / 16)), 64))
    block_bytes = 8 * block * row_stride(block)
    # Fresh memory costs as much to touch as a cheap kernel does to compute, unless later programs reuse it.
    dear = cost > (7e-10 if len(sizes) > 2 or variables <= 1024 else 2e-9) and matrix.float32_limit > 0
    cache_values = dear * min(variables * row_stride(variables), int(max(allowance - block_bytes, 0) / 64) * 16)
    leader_bytes = block_bytes + 4 * cache_values + _BYTES_A_VARIABLE * variables
    seconds = len(sizes) * (1e-5 + variables * (2e-7 + variables * cost / 2))
    threads = max(min(settings.threads, int(seconds / _SECONDS_FOR_A_THREAD)), 1)
    affordable = (2 * allowance + _BYTES_A_VARIABLE * 2 * variables) // leader_bytes
    return _Plan(threads, int(max(min(threads, len(sizes), affordable), 1)), variables, block, cache_values)


def _new_board(matrix: KernelMatrix, plan: _Plan, linear: bool) -> Board:
    leaders, block_values = plan.leaders, plan.block * row_stride(plan.block)
    # One allocation is large enough for huge pages, which are several times cheaper to touch.
    memory = aligned_empty(leaders * (block_values + plan.cache_values // 2))
    blocks = memory[: leaders * block_values].reshape(leaders, block_values)
    caches = memory[leaders * block_values :].view(np.float32).reshape(leaders, plan.cache_values)
    sources, targets = np.empty((2, leaders, plan.variables + LANES), np.int64)
    weights, sums = np.zeros((2, leaders, plan.variables + LANES))
    signals, counters = np.array([0, 0, 0, plan.threads]), np.zeros((leaders, jobs.COUNTERS), np.int64)
    directions = np.empty((leaders, matrix.n_features * linear))
    lists, matrices = (sources, targets, weights, sums), (blocks.view(np.float32), blocks, caches)
    return Board(signals, counters, *lists, directions, *matrices, _ONE_SEGMENT, _ONE_OUTPUT)


def _new_desk(matrix: KernelMatrix, plan: _Plan, board: Board, ledger: np.ndarray, trace: np.ndarray) -> Desk:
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


class Solver:
    """Solves programs over one kernel matrix, and adds up a report of the work in `report`."""

    def __init__(self, matrix: KernelMatrix, settings: Settings, report: FitReport | None = None) -> None:
        self.matrix, self.settings, self.report = matrix, settings, report or FitReport()
        self._linear = matrix.spec.name == "linear"

    def solve(self, programs: Programs) -> None:
        """Replace the guesses in `programs` by solutions, and fill in their outcomes.

        A program with an empty side and no mass has nothing to solve, and is left as it is.
        """
        counts = programs.sides[:, :, COUNT]
        sizes = counts.sum(axis=1) * ((counts.min(axis=1) > 0) | (programs.masses > 0))
        order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        if not len(order):
            return
        plan = _plan(self.matrix, sizes[order], self.settings)
        board, ledgers = _new_board(self.matrix, plan, self._linear), self._new_ledgers(plan)
        trace, started = np.zeros((_TRACE_ENTRIES, 3)), time.perf_counter()

        def take_part(thread: int) -> None:
            try:
                bench = Bench(self.matrix.kernel, board, *self.matrix.scratch(self.matrix.kernel))
                desk = _new_desk(self.matrix, plan, board, ledgers[thread : thread + 1], trace)
                while not work(bench, desk, programs, order):
                    time.sleep(1e-4)
            except AbandonedError:
                pass
            finally:
                board.signals[jobs.CANCELLED] = 1

        after = self.settings.progress_after
        bar = (
            nullcontext() if after is None else progress_bar(board.signals, ledgers, programs.tolerances[order], after)
        )
        try:
            with (
                bar,
                ThreadPoolExecutor(plan.threads - 1, "fastevo") if plan.threads > 1 else nullcontext() as pool,
            ):
                try:
                    others = [pool.submit(take_part, thread) for thread in range(1, plan.threads)] if pool else []
                    take_part(0)
                finally:
                    board.signals[jobs.CANCELLED] = 1
            for other in others:
                other.result()
        finally:
            self._account(plan, ledgers, trace, started)
            # A program that was interrupted has its steps only in the ledger.
            unfinished = board.signals[jobs.SOLVED] < len(order)
            self.report.steps += int(programs.outcomes["steps"].sum() + unfinished * ledgers["steps"].sum())

    def _new_ledgers(self, plan: _Plan) -> np.ndarray:
        ledgers, settings = np.zeros(plan.threads, LEDGER), self.settings
        ledgers["leader"] = [thread if thread < plan.leaders else -1 for thread in range(plan.threads)]
        ledgers["max_steps"], ledgers["deadline"], ledgers["shrinking"] = (
            settings.max_steps,
            settings.deadline,
            settings.shrinking,
        )
        ledgers["max_block"], ledgers["seconds_a_value"] = plan.block, self.matrix.seconds_a_value
        ledgers["float32"], ledgers["linear"] = self.matrix.float32_limit > 0, self._linear
        return ledgers

    def _account(self, plan: _Plan, ledgers: np.ndarray, trace: np.ndarray, started: float) -> None:
        report, seconds = self.report, ledgers["seconds"].sum(axis=0).tolist()
        # Leaders work side by side, so their times are scaled to add up to the wall clock's.
        scale = min((time.perf_counter() - started) / max(sum(seconds), 1e-9), 1.0)
        for phase, spent in zip(PHASES, seconds, strict=True):
            report.seconds[phase] += spent * scale
        narrow, wide = ledgers["values"].sum(axis=0).tolist()
        report.float32_values, report.float64_values = (
            report.float32_values + narrow,
            report.float64_values + wide,
        )
        report.rounds += int(ledgers["rounds"].sum())
        report.threads = max(report.threads, plan.threads)
        leader_bytes = (
            8 * plan.block * row_stride(plan.block) + 4 * plan.cache_values + _BYTES_A_VARIABLE * plan.variables
        )
        report.memory_bytes = max(report.memory_bytes, plan.leaders * leader_bytes)
        if not len(report.trace):
            trace = trace[trace[:, 2] > 0]
            trace[:, 0] -= trace[:1, 0]
            report.trace = trace.astype(np.float32)
