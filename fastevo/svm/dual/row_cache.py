"""The row cache: the narrow kernel between the active variables and each one that has been in a working set.

Where kernel values are cheap, computing them again beats storing them, and there is no cache. It evicts nothing: once
it is full it is dropped, and shrinking takes over.
"""

import numpy as np

from fastevo._native.bare import bare_unit
from fastevo.svm.costs import CACHE_ALL_UP_TO, LEAST_CACHED_SHARE
from fastevo.svm.dual.job_queue import CACHE_ROWS, NARROW, KernelWorkspace, run_job
from fastevo.svm.dual.kkt import share_near
from fastevo.svm.dual.workspace import SolverWorkspace, list_rows
from fastevo.svm.kernel.tiles import NOT_SYMMETRIC, block_size, row_stride

# Once one in so many rows is cached, the solution has taken shape. If this share of the variables then still violates
# it, most rows will be needed.
_SHAPED_AT = 8
_CROWDED_SHARE = 0.6


@bare_unit
def open_cache(kernels: KernelWorkspace, work: SolverWorkspace, active: np.ndarray) -> None:
    """Start caching for the active variables, if enough of their kernel matrix fits."""
    state, variables = work.state[0], work.variables
    place = last_row = -1
    for variable in active:
        row = variables.rows[variable]
        if state.stored:
            place = row
        elif row != last_row:
            place += 1
        last_row = row
        variables.details[variable].place = place
        work.slots[place] = place if state.stored else -1
    columns = len(work.sensitivity) if state.stored else place + 1
    job = kernels.queue.jobs[state.leader]
    job.cache_stride = row_stride(columns)
    job.cached_rows = 0
    state.cache_columns = columns
    state.caching = LEAST_CACHED_SHARE * columns * job.cache_stride <= kernels.queue.caches.shape[1]


@bare_unit
def fill_cache(kernels: KernelWorkspace, work: SolverWorkspace, active: np.ndarray, chosen: np.ndarray) -> bool:
    """Compute the rows that the cache lacks for the chosen variables. Returns False if they do not fit."""
    state, variables, queue = work.state[0], work.variables, kernels.queue
    job, rows, columns = queue.jobs[state.leader], queue.rows[state.leader], queue.columns[state.leader]
    n_columns, capacity = state.cache_columns, queue.caches.shape[1]
    new = 0
    for variable in chosen:
        place = variables.details[variable].place
        if work.slots[place] < 0:
            work.slots[place] = job.cached_rows + new
            rows[new] = variables.rows[variable]
            new += 1
    if new == 0:
        return True
    if (job.cached_rows + new) * job.cache_stride > capacity:
        return False
    list_rows(variables, active, columns)
    # The whole matrix costs half, by symmetry. That pays when it is small, or when most rows will be needed anyway.
    takes_shape = job.cached_rows < n_columns // _SHAPED_AT <= job.cached_rows + new
    crowded = takes_shape and share_near(variables, active, 0.0) * len(active) > _CROWDED_SHARE * n_columns
    symmetry = NOT_SYMMETRIC
    if block_size(n_columns) <= capacity and (n_columns <= CACHE_ALL_UP_TO or crowded or len(chosen) == len(active)):
        job.cached_rows = 0
        new = n_columns
        symmetry = 0
        for place in range(n_columns):
            work.slots[place] = place
            rows[place] = columns[place]
    run_job(kernels, state, CACHE_ROWS, NARROW, new, (0, n_columns), symmetry)
    job.cached_rows += new
    return True
