"""How much memory and how many threads a solve gets, and the arrays that the compiled solver works in."""

import math
from typing import NamedTuple

import numpy as np

from fastevo._native.simd import aligned_empty
from fastevo.svm import costs
from fastevo.svm.dual.job_queue import COUNTERS, EXACT, JOB, NARROW, JobQueue, KernelWorkspace
from fastevo.svm.dual.kkt import BINS, DETAIL, EXTENT, Variables
from fastevo.svm.dual.newton import MAX_FREE, FreeSetFactor
from fastevo.svm.dual.shrinking import MAX_DEPTH, MOST_KEPT_SHARE
from fastevo.svm.dual.smo import MEMBER, VECTORS
from fastevo.svm.dual.working_set import MAX_BLOCK
from fastevo.svm.dual.workspace import ACTIVE_SET, STATE, SolverWorkspace
from fastevo.svm.kernel.blocks import NO_TARGETS, ONE_SEGMENT, new_scratch
from fastevo.svm.kernel.matrix import KernelMatrix
from fastevo.svm.kernel.precision import FLOAT64, Precision
from fastevo.svm.kernel.tiles import LANES, PRECOMPUTED, block_size, row_stride

NO_STEP_LIMIT = 2**62
_BYTES_PER_VARIABLE = 168  # of a leader's workspace and place in the queue
_LOOKED_UP_BLOCK = 384  # Gathering a working set's matrix reads nearly whole rows, so a small one is faster.
_WHOLE_UP_TO = 2048  # variables that may all be in the working set, if their matrix is cached
_ONE_TARGET = np.zeros((1, 1), np.int64)


class SolverLimits(NamedTuple):
    threads: int = 1
    max_steps: int = NO_STEP_LIMIT  # for each program
    deadline: float = math.inf  # by `time.perf_counter`
    cache_bytes: float = 200 * 2**20
    shrinking: bool = True
    solves: int = 1  # how many are to come, on much the same rows
    progress_after: float | None = None  # seconds until a progress bar shows


class Plan(NamedTuple):
    """Only `threads` and `leaders` depend on the machine, and neither changes a result."""

    matrix: KernelMatrix
    precision: Precision  # to start in
    threads: int
    leaders: int
    variables: int
    block: int
    cache_values: int
    leader_bytes: int
    stored_values: np.ndarray | None = None  # a cache that comes filled


def plan_for(matrix: KernelMatrix, precision: Precision, sizes: np.ndarray, limits: SolverLimits, stages: int) -> Plan:
    variables, seconds = int(sizes.max()), matrix.seconds_per_value(precision)
    # One program may use all the memory. Of several, two at least run side by side.
    allowance = min(limits.cache_bytes, 2**60) / min(len(sizes), 2)
    entries = block_size(variables)
    reusing_stages = stages if 8 * entries <= allowance else 1
    caches = precision is not FLOAT64 and costs.gains_from_cache(seconds, variables, len(sizes), reusing_stages)
    largest = variables if caches and variables <= _WHOLE_UP_TO else MAX_BLOCK
    block = min(variables, largest, costs.largest_block(allowance))
    block_bytes = 8 * block_size(block)
    cache_lines = int(max(allowance - block_bytes, 0) / 64)
    cache_values = min(entries, 16 * cache_lines) if caches else 0
    leader_bytes = block_bytes + 4 * cache_values + _BYTES_PER_VARIABLE * variables
    threads = costs.threads_for(stages * len(sizes) * costs.seconds_to_solve(seconds, variables), limits.threads)
    affordable = 2 * (allowance + _BYTES_PER_VARIABLE * variables) // leader_bytes
    leaders = int(max(min(threads, len(sizes), affordable), 1))
    return Plan(matrix, precision, threads, leaders, variables, block, cache_values, leader_bytes)


def new_queue(plan: Plan) -> JobQueue:
    leaders, block_values = plan.leaders, block_size(plan.block)
    # One allocation is large enough for huge pages, which are several times cheaper to touch.
    memory = aligned_empty(leaders * (block_values + plan.cache_values // 2))
    caches = memory[leaders * block_values :].view(np.float32).reshape(leaders, plan.cache_values)
    rows, columns = np.empty((2, leaders, plan.variables + LANES), np.int64)
    weights, sums = np.zeros((2, leaders, plan.variables + LANES))
    return JobQueue(
        signals=np.array([0, 0, 0, plan.threads]),
        jobs=np.zeros(leaders, JOB),
        counters=np.zeros((leaders, COUNTERS), np.int64),
        rows=rows,
        columns=columns,
        weights=weights,
        sums=sums,
        directions=np.empty((leaders, plan.matrix.n_features if plan.matrix.function.has_weight_vector else 0)),
        blocks=memory[: leaders * block_values].reshape(leaders, block_values),
        caches=caches if plan.stored_values is None else plan.stored_values.reshape(1, -1),
        one_segment=ONE_SEGMENT,
        one_target=_ONE_TARGET,
        no_targets=NO_TARGETS,
    )


def new_kernel_workspace(plan: Plan, queue: JobQueue) -> KernelWorkspace:
    matrix, has_narrow = plan.matrix, plan.precision is not FLOAT64
    narrow = matrix.kernel(plan.precision)
    narrow_scratch = new_scratch(narrow, matrix.n_features, np.float32, plan.variables if has_narrow else 0)
    exact = matrix.kernel(FLOAT64)
    return KernelWorkspace(
        queue, narrow, narrow_scratch, exact, new_scratch(exact, matrix.n_features, np.float64, plan.variables)
    )


def new_solver_workspace(plan: Plan, state: np.ndarray, trace: np.ndarray) -> SolverWorkspace:
    size, block = (plan.variables, plan.block) if state["leader"][0] >= 0 else (0, 0)
    free = min(block, MAX_FREE)
    listed = int(size / (1 - MOST_KEPT_SHARE)) + 1
    variables = Variables(
        gradient=np.empty(size),
        status=np.empty(size, np.uint8),
        rows=np.empty(size, np.int64),
        details=np.empty(size, DETAIL),
        extents=np.zeros(2, EXTENT),
        candidates=np.empty(size + 1, np.uint64),
        histogram=np.empty(BINS, np.int64),
    )
    newton = FreeSetFactor(
        factor=np.empty((free, free)),
        slope=np.empty(free),
        direction=np.empty(free),
        moving=np.empty(free, np.int64),
        pivots=np.zeros(2, np.int64),
    )
    return SolverWorkspace(
        state=state,
        sensitivity=plan.matrix.sensitivity,
        variables=variables,
        active_sets=np.empty(MAX_DEPTH, ACTIVE_SET),
        listed=np.empty(listed, np.uint64),
        saved=np.empty(listed),
        chosen=np.empty(block, np.uint64),
        chosen_saved=np.empty(block),
        members=np.empty(block, MEMBER),
        smo_vectors=aligned_empty(VECTORS * row_stride(block)),
        newton=newton,
        slots=np.empty(size, np.int64),
        trace=trace,
    )


def new_states(plan: Plan, limits: SolverLimits) -> np.ndarray:
    matrix, states = plan.matrix, np.zeros(plan.threads, STATE)
    looks_up = matrix.storage == PRECOMPUTED and not plan.cache_values
    states["leader"] = [thread if thread < plan.leaders else -1 for thread in range(plan.threads)]
    states["max_steps"] = limits.max_steps
    states["max_block"] = plan.block
    states["usual_block"] = min(plan.block, _LOOKED_UP_BLOCK) if looks_up else plan.block
    states["deadline"] = limits.deadline
    states["seconds_per_value"] = matrix.seconds_per_value(plan.precision), matrix.seconds_per_value(FLOAT64)
    states["first_precision"] = EXACT if plan.precision is FLOAT64 else NARROW
    states["input_epsilon"] = matrix.input_epsilon(plan.precision)
    states["shrinking"] = limits.shrinking
    states["symmetric"] = matrix.is_symmetric
    states["has_weight_vector"] = matrix.function.has_weight_vector
    states["stored"] = plan.stored_values is not None
    return states
