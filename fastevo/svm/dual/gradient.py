"""Keeping gradients up to date: by the fused product, a linear kernel's weight vector, or cached kernel rows."""

import numpy as np

from fastevo._native.bare import bare_helper, bare_unit
from fastevo.svm.dual.job_queue import CACHED_PRODUCT, EXACT, NARROW, PRODUCT, PROJECTION, KernelWorkspace, run_job
from fastevo.svm.dual.workspace import GRADIENT_UPDATES, SELECTION, SolverWorkspace, add_phase_time, list_rows
from fastevo.svm.kernel.precision import EPSILON_32, EPSILON_64
from fastevo.svm.kernel.tiles import NOT_SYMMETRIC, sum_rows

NOISE_FLOOR = 3 * EPSILON_64  # times a gradient's typical rounding error in epsilons, gives the error of a gap
# The errors of many kernel values average out to less than the first times their bound, even if all have one sign.
# Those of a few reach the second times it. Both were measured on repeated rows, and doubled.
_COHERENT_ERROR = 1.5
_INDEPENDENT_ERROR = 4.0


@bare_helper
def error_bound(total: float, squares: float) -> float:
    """Of a weighted sum of kernel values, from the sum of the bounds on its terms, and of their squares."""
    return _COHERENT_ERROR * total + _INDEPENDENT_ERROR * np.sqrt(squares)


@bare_helper
def typical_error(squares: float, weight_squares: float) -> float:
    """Of such a sum in a row of typical sensitivity. It is 0 only if all the weights are."""
    return max(squares / np.sqrt(weight_squares), 1e-300) if weight_squares else 0.0


@bare_helper
def project_weights(kernels: KernelWorkspace, work: SolverWorkspace, n_rows: int, span: tuple[int, int]) -> None:
    """As a PRODUCT job, through a linear kernel's weight vector."""
    state, queue = work.state[0], kernels.queue
    rows, weights = queue.rows[state.leader, :n_rows], queue.weights[state.leader]
    sum_rows(kernels.exact, rows, weights, kernels.exact_scratch, queue.directions[state.leader])
    run_job(kernels, state, PROJECTION, EXACT, 1, span, NOT_SYMMETRIC)


@bare_unit
def update_gradient(
    kernels: KernelWorkspace, work: SolverWorkspace, moved: np.ndarray, saved: np.ndarray, stale: np.ndarray
) -> float:
    """Apply to the `stale` gradients the change in the `moved` multipliers since they were `saved`.

    Returns the typical rounding error of the update, in machine epsilons; 0 if nothing changed.
    """
    state, variables, queue = work.state[0], work.variables, kernels.queue
    rows, weights, sums = queue.rows[state.leader], queue.weights[state.leader], queue.sums[state.leader]
    add_phase_time(state, SELECTION)
    count = 0
    total = squares = weight_squares = 0.0
    for k in range(len(moved)):
        detail = variables.details[moved[k]]
        change = detail.alpha - saved[k]
        if change == 0:
            continue
        row = variables.rows[moved[k]]
        size = abs(change) * work.sensitivity[row]
        total += size
        squares += size * size
        weight_squares += change * change
        if state.caching:
            row = work.slots[detail.place]
        if count and rows[count - 1] == row:  # the row's other variable
            count -= 1
            change += weights[count]
        if change != 0:
            rows[count] = row
            weights[count] = change
            count += 1

    if count:
        precision = state.precision
        if state.caching:
            run_job(kernels, state, CACHED_PRODUCT, NARROW, count, (0, state.cache_columns), NOT_SYMMETRIC)
        else:
            span = 0, list_rows(variables, stale, queue.columns[state.leader])
            if state.has_weight_vector:
                project_weights(kernels, work, count, span)
                precision = EXACT
            else:
                run_job(kernels, state, PRODUCT, precision, count, span, NOT_SYMMETRIC)
        by_row = state.caching and state.stored
        column = last_row = -1
        for variable in stale:
            row = variables.rows[variable]
            column = row if by_row else column + (row != last_row)
            last_row = row
            variables.gradient[variable] -= sums[np.uint64(column)]
        state.gradient_error_bound += (EPSILON_64 if precision == EXACT else EPSILON_32) * error_bound(total, squares)
        if precision == NARROW:
            state.narrow_travel += total
    add_phase_time(state, GRADIENT_UPDATES)
    return typical_error(squares, weight_squares)
