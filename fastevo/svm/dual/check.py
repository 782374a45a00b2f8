"""The float64 check: bound each gradient's error, and recompute those that could decide the gap."""

import numpy as np

from fastevo._native.bare import bare_helper, bare_unit, lazy_unit
from fastevo.svm.dual.gradient import NOISE_FLOOR, error_bound, project_weights, typical_error
from fastevo.svm.dual.job_queue import CACHED_PRODUCT, EXACT, EXACT_LANES, NARROW, PRODUCT, KernelWorkspace, run_job
from fastevo.svm.dual.kkt import CAN_FALL, CAN_RISE, GROUP_SHIFT, measure_gap
from fastevo.svm.dual.workspace import GRADIENT_UPDATES, SELECTION, SolverWorkspace, add_phase_time
from fastevo.svm.kernel.precision import EPSILON_32
from fastevo.svm.kernel.tiles import LANES, NOT_SYMMETRIC

# A row's part in recomputing: only a support vector, that and in doubt, or only in doubt.
_SUPPORT, _BOTH, _DOUBTFUL, _UNUSED = range(4)
_LEAST_SYMMETRIC_ROWS = 2 * LANES
_DEVIATIONS = 10.0  # By Hoeffding's inequality, a sum of independent errors passes this many once in 10**21 times.
_SURE_TO_RECOMPUTE = 10  # times the slack
_LEAST_OBSERVED = 16  # rows, for their errors to speak for the others'
_KEPT_COHERENT_SHARE = 1 / 16  # of float32's allowance for errors of one sign, whatever is observed
_OBSERVED_SAFETY = 8.0  # The bound is raised to this many times the largest error that the check finds.


@lazy_unit
def _add_input_error(work: SolverWorkspace, count: int) -> float:
    """Raise the error bound for what integer rows have done to the gradients since the last check.

    They give the same value for a pair of rows each time, so only a multiplier's net change counts. That fails once
    some changes were applied in float64. Returns the part of the rise that allows for errors of one sign.
    """
    state, variables = work.state[0], work.variables
    total = squares = 0.0
    for variable in range(count):
        detail = variables.details[variable]
        size = abs(detail.alpha - detail.checked_alpha) * work.sensitivity[variables.rows[variable]]
        total += size
        squares += size * size
        detail.checked_alpha = detail.alpha
    if state.precision == EXACT or state.has_weight_vector:
        total = state.narrow_travel
        squares = max(squares, total * total / count)
    coherent = state.input_epsilon * error_bound(total, 0.0)
    state.gradient_error_bound += coherent + state.input_epsilon * _DEVIATIONS * np.sqrt(squares)
    return coherent


@lazy_unit
def bound_by_cache(kernels: KernelWorkspace, work: SolverWorkspace, everything: np.ndarray) -> bool:
    """Take all gradients afresh from cached float32 values, with errors in proportion to those, which are positive.

    Returns False, and does nothing, if the cache lacks a support vector.
    """
    state, variables, queue = work.state[0], work.variables, kernels.queue
    rows, weights, sums = queue.rows[state.leader], queue.weights[state.leader], queue.sums[state.leader]
    # A row's value with itself is 1, and has the longest sum of one sign. Where small terms are lost beside a large
    # one, so that errors exceed their usual bound, it shows by how much.
    epsilon = EPSILON_32
    for variable in everything:
        detail, sensitivity = variables.details[variable], work.sensitivity[variables.rows[variable]]
        if detail.alpha != 0:
            slot = work.slots[detail.place]
            if slot < 0:
                return False
            own = queue.caches[state.leader, slot * queue.jobs[state.leader].cache_stride + detail.place]
            epsilon = max(epsilon, abs(own - 1.0) / error_bound(sensitivity * sensitivity, 0.0))
    for for_errors in (False, True):
        count = 0
        largest = 0.0
        for variable in everything:
            detail = variables.details[variable]
            if detail.alpha != 0:
                size = abs(detail.alpha) * work.sensitivity[variables.rows[variable]]
                largest = max(largest, size)
                rows[count] = work.slots[detail.place]
                weights[count] = size if for_errors else detail.alpha
                count += 1
        run_job(kernels, state, CACHED_PRODUCT, NARROW, count, (0, state.cache_columns), NOT_SYMMETRIC)
        for variable in everything:
            detail = variables.details[variable]
            total = sums[detail.place]
            if for_errors:
                detail.bound_when_exact = state.gradient_error_bound - epsilon * error_bound(total, total * largest)
            else:
                variables.gradient[variable] = detail.linear - total
    state.narrow_travel = 0.0
    state.gap = measure_gap(variables, everything, state.groups)
    add_phase_time(state, GRADIENT_UPDATES)
    return True


@bare_helper
def _error(work: SolverWorkspace, variable: int) -> float:
    """A bound on the error in a variable's gradient."""
    growth = work.state[0].gradient_error_bound - work.variables.details[variable].bound_when_exact
    return work.sensitivity[work.variables.rows[variable]] * growth


@bare_helper
def _deciding_error(work: SolverWorkspace, variable: int) -> float:
    """The same, or 0 if the gradient is too far from the margin to bear on the gap."""
    variables, error = work.variables, _error(work, variable)
    status, gradient = variables.status[variable], variables.gradient[variable]
    extent = variables.extents[status >> GROUP_SHIFT]
    if status & CAN_RISE and gradient + error >= min(extent.most, extent.least):
        return error
    if status & CAN_FALL and gradient - error <= max(extent.most, extent.least):
        return error
    return 0.0


@bare_helper
def _sort_rows(kernels: KernelWorkspace, work: SolverWorkspace, count: int, slack: float) -> tuple[int, int, int]:
    """List the rows by their part, with their weights, and note each variable's place in the list.

    Returns where the rows of each part end.
    """
    variables, queue, leader = work.variables, kernels.queue, work.state[0].leader
    rows, columns, weights = queue.rows[leader], queue.columns[leader], queue.weights[leader]
    parts, ends = variables.candidates, variables.histogram
    for part in range(_UNUSED + 1):
        ends[part] = 0
    # A row's two variables are neighbours, and go together.
    for variable in range(count):
        if variable == 0 or variables.rows[variable] != variables.rows[variable - 1]:
            twin = variable
            if variable + 1 < count and variables.rows[variable + 1] == variables.rows[variable]:
                twin += 1
            is_support = variables.details[variable].alpha != 0 or variables.details[twin].alpha != 0
            if max(_deciding_error(work, variable), _deciding_error(work, twin)) > slack:
                part = _BOTH if is_support else _DOUBTFUL
            else:
                part = _SUPPORT if is_support else _UNUSED
            parts[variable] = parts[twin] = part
            ends[part] += 1
    start = 0
    for part in range(_UNUSED + 1):
        size = ends[part]
        ends[part] = start
        start += size
    place = 0
    for variable in range(count):
        if variable == 0 or variables.rows[variable] != variables.rows[variable - 1]:
            place = ends[parts[variable]]
            ends[parts[variable]] += 1
            rows[place] = columns[place] = variables.rows[variable]
            weights[place] = 0
        weights[place] += variables.details[variable].alpha
        parts[variable] = place
    for place in range(start, start + LANES):
        weights[place] = 0
    return ends[_SUPPORT], ends[_BOTH], ends[_DOUBTFUL]


@bare_helper
def _multiply(kernels: KernelWorkspace, work: SolverWorkspace, first: int, n_support: int, last: int) -> None:
    """The exact product of the listed support vectors' weights, at the listed rows from `first` to `last`."""
    state, queue = work.state[0], kernels.queue
    sums, mirrored = queue.sums[state.leader], queue.blocks[state.leader]
    n_both = n_support - first
    # The rows on both sides need half of their values. So many columns at a time have room for the mirror images.
    band = len(mirrored) // max(n_both, 1) * EXACT_LANES // LANES * LANES
    if state.has_weight_vector:
        project_weights(kernels, work, n_support, (first, last))
    elif not state.symmetric or n_both < _LEAST_SYMMETRIC_ROWS or band == 0:
        run_job(kernels, state, PRODUCT, EXACT, n_support, (first, last), NOT_SYMMETRIC)
    else:
        for start in range(first, last, band):
            stop = min(start + band, last)
            run_job(kernels, state, PRODUCT, EXACT, n_support, (start, stop), first)
            for column in range(start, min(stop, n_support), EXACT_LANES):
                image, out = mirrored[(column - start) // EXACT_LANES * n_both :], sums[first:column]
                for k in range(len(out)):
                    out[k] += image[k]


@bare_helper
def _recompute(kernels: KernelWorkspace, work: SolverWorkspace, count: int, slack: float, guard: bool) -> int:
    """Recompute the gradients whose error may exceed `slack` and decide the gap. Returns how many rows those have.

    With `guard`, the errors that this finds also put a floor under the bound for the others.
    """
    state, variables = work.state[0], work.variables
    first, n_support, last = _sort_rows(kernels, work, count, slack)
    add_phase_time(state, SELECTION)
    _multiply(kernels, work, first, n_support, last)
    sums, places = kernels.queue.sums[state.leader], variables.candidates
    shortfall = squares = weight_squares = 0.0
    for variable in range(count):
        detail, sensitivity = variables.details[variable], work.sensitivity[variables.rows[variable]]
        squares += (detail.alpha * sensitivity) * (detail.alpha * sensitivity)
        weight_squares += detail.alpha * detail.alpha
        if first <= np.int64(places[variable]) < last:
            exact = detail.linear - sums[places[variable]]
            if guard and sensitivity > 0:
                observed = _OBSERVED_SAFETY * abs(exact - variables.gradient[variable])
                shortfall = max(shortfall, (observed - _error(work, variable)) / sensitivity)
            variables.gradient[variable] = exact
    state.gradient_error_bound += shortfall
    for variable in range(count):
        if first <= np.int64(places[variable]) < last:
            variables.details[variable].bound_when_exact = state.gradient_error_bound
    state.gap_noise_floor = state.linear_noise_floor + NOISE_FLOOR * typical_error(squares, weight_squares)
    add_phase_time(state, GRADIENT_UPDATES)
    return last - first


@bare_unit
def check_gradients(
    kernels: KernelWorkspace, work: SolverWorkspace, everything: np.ndarray, allowed: float, slack: float
) -> float:
    """Returns a bound on the error in any gradient that bears on the gap.

    If it exceeds `allowed`, gradients are first recomputed until it is within `slack`, and the gap is measured again.
    """
    state = work.state[0]
    # Most of the bound allows for errors that all have one sign. They do only among repeated rows, or where they have
    # steered the multipliers, and then the recomputed gradients show it.
    coherent = (1 - _KEPT_COHERENT_SHARE) * EPSILON_32 * error_bound(state.narrow_travel, 0.0)
    if state.narrow_travel > 0 and state.input_epsilon > 0:
        coherent += _add_input_error(work, len(everything))
    state.narrow_travel = 0.0
    while True:
        worst = 0.0
        for variable in range(len(everything)):
            worst = max(worst, _deciding_error(work, variable))
        if worst <= max(allowed, slack):
            return worst
        waived = coherent * max(1 - _SURE_TO_RECOMPUTE * slack / worst, 0.0)
        state.gradient_error_bound -= waived
        if _recompute(kernels, work, len(everything), slack, coherent > 0) < _LEAST_OBSERVED:
            state.gradient_error_bound += waived
        state.gap = measure_gap(work.variables, everything, state.groups)
        allowed = coherent = 0.0
