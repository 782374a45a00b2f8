"""`Solver`: chooses a precision, runs the compiled solver on its threads, and keeps its accounts."""

import time
from contextlib import ExitStack

import numpy as np

from fastevo._native.atomics import AbandonedError
from fastevo._native.threads import thread_team
from fastevo.svm import costs
from fastevo.svm.dual.gradient import error_bound
from fastevo.svm.dual.job_queue import CANCELLED, SOLVED
from fastevo.svm.dual.outer_loop import TINY_ROWS, take_part
from fastevo.svm.dual.plans import (
    Plan,
    SolverLimits,
    new_kernel_workspace,
    new_queue,
    new_solver_workspace,
    new_states,
    plan_for,
)
from fastevo.svm.dual.programs import COUNT, Programs
from fastevo.svm.kernel.blocks import kernel_values
from fastevo.svm.kernel.matrix import KernelMatrix
from fastevo.svm.kernel.precision import EPSILON_32, FLOAT32, FLOAT64, INT16, Precision
from fastevo.svm.kernel.tiles import block_size
from fastevo.svm.progress import progress_bar
from fastevo.svm.report import PHASES, FitReport

_TRACE_ENTRIES = 256
_NAP_SECONDS = 1e-4  # of a thread with nothing to help with


class Solver:
    """Solves programs over one kernel matrix, and adds up a report of the work in `report`."""

    def __init__(self, matrix: KernelMatrix, limits: SolverLimits, report: FitReport | None = None) -> None:
        self.matrix = matrix
        self.limits = limits
        self.report = report or FitReport()
        self._source = matrix  # or its stored values
        self._filled_cache: tuple[np.ndarray, Precision] | None = None
        self._stored_bytes = 0

    def solve(self, programs: Programs, max_steps: int | None = None) -> None:
        """Replace the guesses in `programs` by solutions, and fill in their outcomes.

        A program with an empty side and no mass has nothing to solve, and is left as it is.
        """
        counts = programs.sides[:, :, COUNT]
        sizes = np.where((counts.min(axis=1) > 0) | (programs.masses > 0), counts.sum(axis=1), 0)
        order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        if not len(order):
            return
        sizes = sizes[order]
        if not self._stored_bytes:
            self._store(programs, sizes)
        limits = self.limits._replace(cache_bytes=self.limits.cache_bytes - self._stored_bytes)
        if max_steps is not None:
            limits = limits._replace(max_steps=max_steps)
        if self._filled_cache is not None and len(order) == 1:
            values, precision = self._filled_cache
            plan = plan_for(self._source, precision, sizes, limits, len(programs.scales))
            plan = plan._replace(variables=max(plan.variables, len(values)), cache_values=0, stored_values=values)
        else:
            plan = plan_for(self._source, self._precision(programs, sizes[0]), sizes, limits, len(programs.scales))
        states = new_states(plan, limits)
        states["avoids_check"] = plan.precision is FLOAT32 and self._avoids_check(programs, int(sizes[0]))
        self._run(programs, order, plan, states)

    def _precision(self, programs: Programs, variables: int) -> Precision:
        """The fastest one whose errors leave the check little to do."""
        matrix = self._source
        if len(programs.rows) <= TINY_ROWS:
            return FLOAT64
        for precision in matrix.narrow_precisions:
            if precision is FLOAT32 or (precision is INT16 and self._avoids_check(programs, variables)):
                return FLOAT32
            bounds = programs.bounds * programs.scales[-1]
            with np.errstate(over="ignore"):
                length = np.sqrt(np.square(bounds).mean() * min(variables, len(bounds)))
            error = matrix.input_epsilon(precision) * np.square(matrix.sensitivity).mean() * length
            if costs.tolerates_rounding(error) and matrix.suits(precision):
                return precision
        return FLOAT64

    def _avoids_check(self, programs: Programs, variables: int) -> bool:
        """Whether float32's errors, weighted by the kernel values, will likely be too small to matter."""
        matrix = self._source
        if INT16 not in matrix.narrow_precisions or matrix.typical_value == 1:
            return False
        if 4 * block_size(variables) > self.limits.cache_bytes / 2:
            return False
        # Few multipliers exceed the size that sets a lone row's decision value.
        largest = np.abs(programs.targets).mean() + 1
        total = min(variables, len(programs.rows)) * np.minimum(programs.bounds * programs.scales[-1], largest).mean()
        error = EPSILON_32 * np.square(matrix.sensitivity).mean() * error_bound(total * matrix.typical_value, 0.0)
        return costs.avoids_check(matrix.n_features, variables, error / programs.tolerances.min())

    def _store(self, programs: Programs, sizes: np.ndarray) -> None:
        """Compute ahead what many programs or solves will share, if anything."""
        matrix, limits, started = self.matrix, self.limits, time.perf_counter()
        if not matrix.is_computed or len(programs.rows) <= TINY_ROWS or (len(sizes) == 1 and limits.solves == 1):
            return
        precision = self._precision(programs, sizes[0])
        seconds = matrix.seconds_per_value(precision), matrix.seconds_per_value(FLOAT64)
        repeated = costs.stores_for_solves(seconds[0], matrix.n_rows, sizes, limits.solves, limits.cache_bytes)
        if repeated and precision is not FLOAT64:
            values = kernel_values(matrix, limits.threads, precision)
            self._filled_cache = values, precision
        elif costs.stores_for_programs(seconds, matrix.n_rows, sizes, limits.solves, limits.cache_bytes):
            precision = FLOAT64
            values = kernel_values(matrix, limits.threads)
            self._source = matrix.with_values(values)
        else:
            return
        self._stored_bytes = values.nbytes
        self._count_values(precision, matrix.n_rows**2 // 2)
        self.report.seconds["kernel values"] += time.perf_counter() - started

    def _starting(self, signals: np.ndarray) -> None:
        """A subclass can keep a solve's signals, to cancel it from another thread."""

    def _run(self, programs: Programs, order: np.ndarray, plan: Plan, states: np.ndarray) -> None:
        queue, trace, started = new_queue(plan), np.zeros((_TRACE_ENTRIES, 3)), time.perf_counter()
        self._starting(queue.signals)
        workspaces = [new_kernel_workspace(plan, queue) for _ in range(plan.threads)]

        def run_thread(thread: int) -> None:
            try:
                work = new_solver_workspace(plan, states[thread : thread + 1], trace)
                while not take_part(workspaces[thread], work, programs, order):
                    time.sleep(_NAP_SECONDS)
            except AbandonedError:
                pass
            finally:
                queue.signals[CANCELLED] = 1

        def progress() -> tuple[int, float]:
            return queue.signals[SOLVED], states["gap"].max()

        def account() -> None:
            self._account(plan, states, trace, started)
            self.report.steps += int(programs.outcomes["steps"].sum())
            if queue.signals[SOLVED] < len(order):  # A program that was interrupted has its steps only in the state.
                self.report.steps += int(states["steps"].sum())

        with ExitStack() as stack:
            stack.callback(account)
            if (after := self.limits.progress_after) is not None:
                stack.enter_context(progress_bar(progress, len(order), programs.tolerances[order[0]], after))
            if plan.threads == 1:
                run_thread(0)
            else:
                run = stack.enter_context(thread_team(plan.threads))
                stack.callback(queue.signals.put, CANCELLED, 1)
                run(run_thread)

    def _count_values(self, precision: Precision, count: int) -> None:
        if precision.integer_type is not None:
            self.report.integer_values += count
        elif precision is FLOAT32:
            self.report.float32_values += count
        else:
            self.report.float64_values += count

    def _account(self, plan: Plan, states: np.ndarray, trace: np.ndarray, started: float) -> None:
        report, seconds = self.report, states["seconds"].sum(axis=0).tolist()
        # Leaders work side by side, so their times are scaled to add up to the wall clock's.
        scale = min((time.perf_counter() - started) / max(sum(seconds), 1e-9), 1.0)
        for phase, spent in zip(PHASES, seconds, strict=True):
            report.seconds[phase] += spent * scale
        narrow, exact = states["values"].sum(axis=0).tolist()
        self._count_values(plan.precision, narrow)
        self._count_values(FLOAT64, exact)
        report.rounds += int(states["rounds"].sum())
        report.threads = max(report.threads, plan.threads)
        report.memory_bytes = max(report.memory_bytes, int(plan.leaders * plan.leader_bytes + self._stored_bytes))
        if not len(report.trace):
            trace = trace[trace[:, 2] > 0]
            trace[:, 0] -= trace[:1, 0]
            trace[:, 1] = trace[:, 1].clip(0)
            report.trace = trace.astype(np.float32)
