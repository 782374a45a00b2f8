"""The solver's outer loop: rounds of SMO inside nested active sets, then a check in float64.

Kernel values are narrow for as long as that makes progress. The solver stops only on a gap that, with the bound on
its error, is within the tolerance. If the check finds it too large, it carries on from the recomputed gradients.
"""

from typing import Any

import numpy as np

from fastevo._native.atomics import atomic_add, atomic_read, perf_counter
from fastevo._native.bare import bare_helper, bare_jit, bare_unit, lazy_unit
from fastevo.svm.dual.check import bound_by_cache, check_gradients
from fastevo.svm.dual.gradient import NOISE_FLOOR, update_gradient
from fastevo.svm.dual.job_queue import (
    CANCELLED,
    EXACT,
    NARROW,
    NEXT_PROGRAM,
    SECONDS_BETWEEN_SIGNAL_CHECKS,
    SOLVED,
    KernelWorkspace,
    claim_item,
)
from fastevo.svm.dual.kkt import measure_gap
from fastevo.svm.dual.programs import (
    CONVERGED,
    OVERFLOW,
    ROUNDING,
    STALLED,
    STEP_LIMIT,
    TIME_LIMIT,
    Programs,
    count_groups,
    is_saturated,
    pose,
    store_solution,
    widen,
)
from fastevo.svm.dual.row_cache import open_cache
from fastevo.svm.dual.shrinking import MAX_DEPTH, SAMPLE_ABOVE, shrink, shrink_to_sample, unshrink
from fastevo.svm.dual.working_set import FIRST_BLOCK_LIMIT, run_round
from fastevo.svm.dual.workspace import PREPARATION, SolverWorkspace, add_phase_time
from fastevo.svm.kernel.precision import EPSILON_32, EPSILON_64

# Shares of the tolerance, which make the promise of precision. The rounds aim at _GOAL; after a check of integer values
# at _REFINING_GOAL; and at _UNCHECKED_GOAL to leave so much room that no check is needed. A gap is accepted if, with
# float64's noise and the error bound of two gradients, it is at most _ACCEPTED. Where the bound is too wide for that,
# gradients are recomputed until it is within _SLACK.
_GOAL = 0.9
_REFINING_GOAL = 0.6
_UNCHECKED_GOAL = 0.1
_ACCEPTED = 0.998
_SLACK = 0.004
_MOST_SETBACKS = 8  # checks that do not find the gap halved
# Work without a gap halving, in all and for each variable: before giving up, and before distrusting float32's noise.
_PATIENCE = (50_000_000, 10_000)
_NOISE_PATIENCE = (100_000, 50)
_ALWAYS_EXACT = 64  # variables: a narrow precision would save less than the check costs
# Data of so few rows are solved to this share of the tolerance, which takes microseconds unless this patience runs
# out. Every route to one kernel matrix then gives the same multipliers.
TINY_ROWS = 160
_TINY_GOAL = 1e-6
_TINY_PATIENCE = 3000
_KEPT_NOISE = 1e-4  # of the tolerance: gradients with more are computed afresh for the next C
_TRACE_DENSITY = 24  # entries each time that the number of rounds grows e-fold
_IDLE_SECONDS = 5e-4  # of spinning, before a helper sleeps


@bare_helper
def _trace(work: SolverWorkspace, n_active: int) -> None:
    """Overwrite the last entry, and move on at ever longer intervals."""
    state = work.state[0]
    if state.traced:
        entry = work.trace[state.trace_length]
        entry[0] = state.phase_start
        entry[1] = state.gap
        entry[2] = n_active
        due = _TRACE_DENSITY * np.log(1 + (state.rounds + 1) / _TRACE_DENSITY)
        if state.trace_length < min(due, len(work.trace) - 1):
            state.trace_length += 1


@bare_helper
def _raise_precision(state: Any) -> None:
    state.precision = EXACT
    state.caching = False


@bare_helper
def _chases_noise(state: Any, n_active: int, patience: int) -> bool:
    """Whether float32's accumulated errors, rather than the problem, may be what keeps the gap from halving."""
    if state.gap < state.gap_noise_floor * (EPSILON_32 / EPSILON_64):
        patience = _NOISE_PATIENCE[0] + _NOISE_PATIENCE[1] * n_active
    return state.work_since_progress > patience


@bare_helper
def _measure(work: SolverWorkspace) -> None:
    """Measure the gap of the active set, and note any progress."""
    state = work.state[0]
    current = work.active_sets[state.depth]
    state.gap = measure_gap(work.variables, work.listed[current.start : current.stop], state.groups)
    _trace(work, current.stop - current.start)
    if state.gap < current.best_gap / 2:
        current.best_gap = state.gap
        state.work_since_progress = 0


@bare_helper
def _unshrink_all(kernels: KernelWorkspace, work: SolverWorkspace) -> None:
    state = work.state[0]
    while state.depth:
        current = work.active_sets[state.depth]
        unshrink(kernels, work, work.listed[current.start : current.stop])
    _measure(work)


@bare_unit
def _run_rounds(kernels: KernelWorkspace, work: SolverWorkspace, patience: int, may_cache: bool) -> int:
    """Run rounds until all variables meet the outermost goal as far as the gradients show. Returns a status.

    After a limit or a rise in precision it returns at once, and an inner active set may be left.
    """
    state = work.state[0]
    may_sample = state.shrinking and state.gradient_error_bound == 0 and not state.caching
    is_new_set = True
    just_shrunk = False
    while True:
        _measure(work)
        current = work.active_sets[state.depth]
        active = work.listed[current.start : current.stop]
        goal = max(current.goal - state.gap_noise_floor, state.gap_noise_floor)
        if not state.gap < np.inf:
            return OVERFLOW
        if state.gap <= goal:
            if state.depth == 0:
                return CONVERGED
            unshrink(kernels, work, active)
            is_new_set = True
            may_sample = False
            continue

        if state.steps and state.phase_start > state.deadline:
            return TIME_LIMIT
        if state.steps >= state.max_steps:
            return STEP_LIMIT
        if state.precision == NARROW and _chases_noise(state, len(active), patience):
            _raise_precision(state)
            state.work_since_progress = 0
            return CONVERGED
        if state.work_since_progress > patience:
            return STALLED

        may_shrink = state.shrinking and state.gradient_error_bound > 0 and not (state.caching or just_shrunk)
        just_shrunk = may_sample and len(active) > SAMPLE_ABOVE and shrink_to_sample(work, active)
        just_shrunk = just_shrunk or (may_shrink and shrink(work, active))
        if just_shrunk:
            is_new_set = True
            continue
        if is_new_set and may_cache and state.precision == NARROW and not state.caching:
            open_cache(kernels, work, active)
        is_new_set = may_sample = False
        if not run_round(kernels, work, active, goal):
            if state.precision == EXACT:
                return ROUNDING
            _raise_precision(state)
            return CONVERGED


@bare_helper
def _apply_guess(kernels: KernelWorkspace, work: SolverWorkspace, everything: np.ndarray) -> bool:
    """Bring gradients from multipliers of zero to the present ones. Returns whether those are other than zero."""
    state = work.state[0]
    if state.stored and state.precision == NARROW:
        open_cache(kernels, work, everything)
    add_phase_time(state, PREPARATION)
    error = update_gradient(kernels, work, everything, work.saved, everything)
    state.gap_noise_floor = state.linear_noise_floor + NOISE_FLOOR * error
    return error > 0


@bare_unit
def _start(kernels: KernelWorkspace, work: SolverWorkspace, programs: Programs, index: int, stage: int) -> None:
    """Set up a program at its guess."""
    state = work.state[0]
    count = pose(programs, index, stage, work.variables)
    largest = 0.0
    for variable in range(count):
        work.listed[variable] = variable
        work.saved[variable] = 0
        largest = max(largest, abs(work.variables.gradient[variable]))
    work.active_sets[0].start = 0
    work.active_sets[0].stop = count
    state.linear_noise_floor = 4 * EPSILON_64 * largest
    state.groups = count_groups(programs, index)
    state.precision = state.first_precision if count > _ALWAYS_EXACT else EXACT
    state.gradient_error_bound = state.narrow_travel = 0.0
    state.caching = False
    everything = work.listed[:count]
    is_warm = _apply_guess(kernels, work, everything) and programs.masses[index] == 0
    # From a cold start, a cache for all variables is kept to the end. One for an inner set would soon be dropped.
    if not is_warm and kernels.queue.caches.shape[1] > 0 and state.precision == NARROW:
        open_cache(kernels, work, everything)


@lazy_unit
def _warm_start_next_c(
    kernels: KernelWorkspace, work: SolverWorkspace, programs: Programs, index: int, stage: int
) -> bool:
    """Go on from the last stage's solution, in the same precision. Returns False if it is no good start."""
    state, variables = work.state[0], work.variables
    everything = work.listed[: work.active_sets[0].stop]
    last = programs.outcomes[(stage - 1) * len(programs.sides) + index]
    # Only a cold start rounds as a single fit does.
    if last.status != CONVERGED or is_saturated(variables.details[: len(everything)]):
        return False
    # Gradients grow with the multipliers, and so do their rounding errors.
    growth = widen(programs, index, stage, variables)
    if not growth * state.gap_noise_floor < _KEPT_NOISE * programs.tolerances[index]:
        growth = 0.0
    for variable in everything:
        detail = variables.details[variable]
        variables.gradient[variable] = detail.linear + growth * (variables.gradient[variable] - detail.linear)
        detail.bound_when_exact *= growth
        detail.checked_alpha *= growth
    state.gradient_error_bound *= growth
    state.gap_noise_floor *= growth
    if growth == 0:
        state.caching = False  # A fresh product may need rows that the cache lacks.
        _apply_guess(kernels, work, everything)
    return True


@bare_helper
def _converge(kernels: KernelWorkspace, work: SolverWorkspace, tolerance: float, outcome: Any) -> int:
    """Alternate rounds and checks. Returns a status, and notes the error that is left in the outcome."""
    state, outermost = work.state[0], work.active_sets[0]
    everything = work.listed[: outermost.stop]
    patience = _PATIENCE[0] + _PATIENCE[1] * len(everything)
    may_cache = kernels.queue.caches.shape[1] > 0
    outermost.goal = (_UNCHECKED_GOAL if state.avoids_check else _GOAL) * tolerance
    last_gap = np.inf
    setbacks = 0
    while True:
        status = _run_rounds(kernels, work, patience, may_cache)
        if status == OVERFLOW:
            return status
        if status == TIME_LIMIT:
            # There is no time to recompute anything, so the gap is a bound, or unknown while variables are set aside.
            state.gap += np.nan if state.depth else 2 * check_gradients(kernels, work, everything, np.inf, 0.0)
            return status
        if state.depth:
            _unshrink_all(kernels, work)
        # A bound may stand in for recomputing only once errors have been measured: by a check, or on cached values.
        is_measured = last_gap < np.inf
        if state.avoids_check and state.caching and not is_measured:
            is_measured = bound_by_cache(kernels, work, everything)
        room = _ACCEPTED * tolerance - state.gap_noise_floor - state.gap if is_measured else 0.0
        outcome.error = check_gradients(kernels, work, everything, room / 2, _SLACK * tolerance)
        if not state.gap < np.inf:
            return OVERFLOW
        if state.gap + state.gap_noise_floor + 2 * outcome.error <= _ACCEPTED * tolerance:
            return CONVERGED
        if status != CONVERGED:
            return status
        if not state.gap < last_gap / 2:
            setbacks += 1
            _raise_precision(state)
        if state.gap <= 2 * state.gap_noise_floor or setbacks > _MOST_SETBACKS:
            return ROUNDING
        if state.input_epsilon > 0 and state.precision == NARROW:
            outermost.goal = _REFINING_GOAL * tolerance
        last_gap = state.gap
        may_cache = False


@bare_helper
def _solve_stage(kernels: KernelWorkspace, work: SolverWorkspace, programs: Programs, index: int, stage: int) -> None:
    state, tolerance = work.state[0], programs.tolerances[index]
    started = state.phase_start
    for depth in range(MAX_DEPTH):
        work.active_sets[depth].best_gap = np.inf
    state.steps = state.block_size = state.depth = state.work_since_progress = state.steps_since_newton = 0
    state.spread = 1.0
    state.block_limit = FIRST_BLOCK_LIMIT
    if stage == 0 or not _warm_start_next_c(kernels, work, programs, index, stage):
        _start(kernels, work, programs, index, stage)
    if len(programs.rows) <= TINY_ROWS:
        work.active_sets[0].goal = _TINY_GOAL * tolerance
        if _run_rounds(kernels, work, _TINY_PATIENCE, False) != OVERFLOW:
            _unshrink_all(kernels, work)

    outcome, extents = programs.outcomes[stage * len(programs.sides) + index], work.variables.extents
    outcome.status = _converge(kernels, work, tolerance, outcome)
    if outcome.status < TIME_LIMIT:
        _trace(work, work.active_sets[0].stop)
    outcome.steps = state.steps
    outcome.gap = 0.0 if state.gap < 0 else state.gap
    outcome.level = extents[0].level
    outcome.second_level = extents[state.groups - 1].level
    outcome.most = extents[0].most
    store_solution(programs, index, stage, work.variables)
    add_phase_time(state, PREPARATION)
    outcome.seconds = state.phase_start - started


@bare_jit
def take_part(kernels: KernelWorkspace, work: SolverWorkspace, programs: Programs, order: np.ndarray) -> bool:
    """Solve programs while any are left, then help the other leaders. Returns False to be called again."""
    signals, state = kernels.queue.signals, work.state[0]
    while state.leader >= 0:
        turn = atomic_add(signals, NEXT_PROGRAM, 1)
        if turn >= len(order):
            break
        state.phase_start = perf_counter()
        for stage in range(len(programs.scales)):
            state.traced = turn == 0 and stage == 0
            _solve_stage(kernels, work, programs, order[turn], stage)
        atomic_add(signals, SOLVED, 1)
    started = idle_since = perf_counter()
    while atomic_read(signals, SOLVED) < len(order) and not atomic_read(signals, CANCELLED):
        for leader in range(len(kernels.queue.jobs)):
            if claim_item(kernels, leader):
                idle_since = perf_counter()
        # Python gets to sleep for an idle thread, and to see Ctrl-C for a busy one.
        if perf_counter() > min(idle_since + _IDLE_SECONDS, started + SECONDS_BETWEEN_SIGNAL_CHECKS):
            return False
    return True
