"""`Solver`: runs the compiled solver on its threads, and keeps its accounts."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np

from fastevo._native.atomics import AbandonedError
from fastevo.svm.dual import jobs
from fastevo.svm.dual.jobs import Bench
from fastevo.svm.dual.outer_loop import work
from fastevo.svm.dual.plans import (
    Plan,
    Settings,
    gains_from_stored_dots,
    gains_from_stored_values,
    new_board,
    new_desk,
    new_ledgers,
    plan_for,
)
from fastevo.svm.dual.programs import COUNT, Programs
from fastevo.svm.kernel.blocks import dot_products, kernel_block
from fastevo.svm.kernel.matrix import KernelMatrix
from fastevo.svm.progress import progress_bar
from fastevo.svm.report import PHASES, FitReport

_TRACE_ENTRIES = 256


class Solver:
    """Solves programs over one kernel matrix, and adds up a report of the work in `report`."""

    def __init__(self, matrix: KernelMatrix, settings: Settings, report: FitReport | None = None) -> None:
        self.matrix, self.settings, self.report = matrix, settings, report or FitReport()
        self._source, self._stored_bytes = matrix, 0
        self._values: np.ndarray | None = None

    def solve(self, programs: Programs, max_steps: int | None = None) -> None:
        """Replace the guesses in `programs` by solutions, and fill in their outcomes.

        A program with an empty side and no mass has nothing to solve, and is left as it is.
        """
        counts = programs.sides[:, :, COUNT]
        sizes = counts.sum(axis=1) * ((counts.min(axis=1) > 0) | (programs.masses > 0))
        order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        if not len(order):
            return
        if not self._stored_bytes:
            self._store(sizes)
        settings = self.settings._replace(cache_bytes=self.settings.cache_bytes - self._stored_bytes)
        settings = settings if max_steps is None else settings._replace(max_steps=max_steps)
        plan = plan_for(self._source, sizes[order], settings, len(programs.scales))
        if self._values is not None and len(order) == 1:
            plan = plan._replace(
                variables=max(plan.variables, len(self._values)), cache_values=0, stored_values=self._values
            )
        self._run(self._source, programs, order, plan, new_ledgers(self._source, plan, settings))

    def _store(self, sizes: np.ndarray) -> None:
        """Compute ahead what many rounds, programs or solves will share, if anything."""
        matrix, started = self.matrix, time.perf_counter()
        if gains_from_stored_values(matrix, sizes, self.settings):
            rows = np.arange(len(matrix.norms))
            self._values = kernel_block(matrix, matrix.kernel, rows, rows, self.settings.threads, wide=False)
            self._stored_bytes = self._values.nbytes
        elif gains_from_stored_dots(matrix, sizes, self.settings):
            dots = dot_products(matrix, self.settings.threads)
            self._source, self._stored_bytes = matrix.with_dots(dots), dots.nbytes
        self.report.seconds["kernel values"] += time.perf_counter() - started

    def _starting(self, signals: np.ndarray) -> None:
        """A subclass can keep a solve's signals, to cancel it from another thread."""

    def _run(
        self, matrix: KernelMatrix, programs: Programs, order: np.ndarray, plan: Plan, ledgers: np.ndarray
    ) -> None:
        board, trace, started = new_board(matrix, plan), np.zeros((_TRACE_ENTRIES, 3)), time.perf_counter()

        self._starting(board.signals)

        def cancel() -> None:
            board.signals[jobs.CANCELLED] = 1

        def take_part(thread: int) -> None:
            try:
                bench = Bench(matrix.kernel, board, *matrix.scratch(matrix.kernel))
                desk = new_desk(matrix, plan, board, ledgers[thread : thread + 1], trace)
                while not work(bench, desk, programs, order):
                    time.sleep(1e-4)
            except AbandonedError:
                pass
            finally:
                cancel()

        def progress() -> tuple[int, float]:
            return board.signals[jobs.SOLVED], ledgers["gap"].max()

        def account() -> None:
            self._account(plan, ledgers, trace, started)
            # A program that was interrupted has its steps only in the ledger.
            unfinished = board.signals[jobs.SOLVED] < len(order)
            self.report.steps += int(programs.outcomes["steps"].sum() + unfinished * ledgers["steps"].sum())

        with ExitStack() as stack:
            stack.callback(account)
            if (after := self.settings.progress_after) is not None:
                stack.enter_context(progress_bar(progress, len(order), programs.tolerances[order[0]], after))
            others = []
            if plan.threads > 1:
                pool = stack.enter_context(ThreadPoolExecutor(plan.threads - 1, "fastevo"))
                stack.callback(cancel)
                others = [pool.submit(take_part, thread) for thread in range(1, plan.threads)]
            take_part(0)
        for other in others:
            other.result()

    def _account(self, plan: Plan, ledgers: np.ndarray, trace: np.ndarray, started: float) -> None:
        report, seconds = self.report, ledgers["seconds"].sum(axis=0).tolist()
        # Leaders work side by side, so their times are scaled to add up to the wall clock's.
        scale = min((time.perf_counter() - started) / max(sum(seconds), 1e-9), 1.0)
        for phase, spent in zip(PHASES, seconds, strict=True):
            report.seconds[phase] += spent * scale
        narrow, wide = ledgers["values"].sum(axis=0).tolist()
        report.float32_values, report.float64_values = report.float32_values + narrow, report.float64_values + wide
        report.rounds += int(ledgers["rounds"].sum())
        report.threads = max(report.threads, int(plan.threads))
        report.memory_bytes = max(report.memory_bytes, int(plan.leaders * plan.leader_bytes + self._stored_bytes))
        if not len(report.trace):
            trace = trace[trace[:, 2] > 0]
            trace[:, 0] -= trace[:1, 0]
            trace[:, 1] = trace[:, 1].clip(0)
            report.trace = trace.astype(np.float32)
