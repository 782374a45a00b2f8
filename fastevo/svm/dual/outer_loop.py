"""The solver: rounds of SMO inside nested sets of active variables, then a check in float64.

When few variables lie near the margin they become a deeper *level*. The rest are set aside, and catch up in one
product once that level's gap has fallen far enough.

Kernel values are float32 for as long as that makes progress. The solver stops only on a gap for which every
gradient that could matter was recomputed in float64; if that gap is too large, it carries on from those gradients.
"""

from typing import Any

import numpy as np

from fastevo._native.atomics import atomic_add, atomic_read, perf_counter
from fastevo._native.bare import bare_helper, bare_jit
from fastevo.svm.dual import jobs
from fastevo.svm.dual.gradient import open_cache, update_gradient
from fastevo.svm.dual.jobs import Bench, claim_item
from fastevo.svm.dual.kkt import CAN_FALL, CAN_RISE, GROUP_SHIFT, list_near, measure_gap, share_near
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
from fastevo.svm.dual.working_set import run_round
from fastevo.svm.dual.workspace import (
    EPSILON_32,
    EPSILON_64,
    FLOOR,
    PREPARATION,
    SECONDS_BETWEEN_SIGNAL_CHECKS,
    Desk,
    charge,
)

MAX_DEPTH = 32
SHRINK_SHARE = 0.8  # A deeper level has at most this share of the variables.
_SAMPLE_ABOVE, _SAMPLE_SHARE = 3000, 0.25  # A cold start on more variables begins with this share of the rows.
_ALWAYS_WIDE = 64  # variables: float32 would save less than the check costs
_PATIENCE, _PATIENCE_A_VARIABLE = 50_000_000, 10_000  # effort without a gap halving
# Data of so few rows are solved far past the tolerance, which takes microseconds unless patience runs out. Every
# route to one kernel matrix then gives the same multipliers.
_TINY, _TINY_PATIENCE = 160, 3000


@bare_helper
def _enter_level(desk: Desk, count: int, goal: float) -> None:
    """Make the `count` variables that are listed after the active ones the next level."""
    ledger = desk.ledger[0]
    outer, level = desk.levels[ledger.depth], desk.levels[ledger.depth + 1]
    level.start, level.stop, level.goal = outer.stop, outer.stop + count, max(outer.goal, goal)
    for k in range(level.start, level.stop):
        desk.saved[k] = desk.variables.details[desk.listed[k]].alpha
    ledger.depth += 1


@bare_helper
def _descend(desk: Desk, active: np.ndarray) -> bool:
    """Start a deeper level, if few enough variables are near the margin."""
    ledger, variables = desk.ledger[0], desk.variables
    outer, margin, goal = desk.levels[ledger.depth], 0.12 * ledger.gap, 0.15 * ledger.gap
    if ledger.depth == MAX_DEPTH - 1 or len(active) <= 32 or share_near(variables, active, margin) > 0.72:
        return False
    # Catching up is dear. A wider margin, while it holds few variables, lets the level run for longer.
    while goal > outer.goal and share_near(variables, active, 2 * margin) < 0.33:
        margin, goal = 2 * margin, goal / 8
    count = list_near(variables, active, margin, desk.listed[outer.stop : outer.stop + int(SHRINK_SHARE * len(active))])
    if count:
        _enter_level(desk, count, goal)
    return count > 0


@bare_helper
def _descend_to_sample(desk: Desk, active: np.ndarray) -> bool:
    """Start a deeper level on a sample of the rows. Its rough solution tells cheaply where the margin lies."""
    ledger, count = desk.ledger[0], 0
    start, below = desk.levels[ledger.depth].stop, int(2.0**32 * _SAMPLE_SHARE ** (ledger.depth + 1.0))
    for variable in active:
        desk.listed[start + count] = variable
        # Multiplying by 2**32 over the golden ratio scatters the rows evenly.
        count += desk.variables.rows[variable] * 2654435761 & 0xFFFFFFFF < below and count < len(active) // 2
    if count:
        _enter_level(desk, count, 0.4 * ledger.gap)
    return count > 0


@bare_helper
def _ascend(bench: Bench, desk: Desk, active: np.ndarray) -> None:
    """Return to the level above, whose other variables catch up."""
    ledger, stale, count, k = desk.ledger[0], desk.variables.candidates, 0, 0
    level, outer = desk.levels[ledger.depth], desk.levels[ledger.depth - 1]
    for variable in desk.listed[outer.start : outer.stop]:
        is_active = active[np.uint64(min(k, len(active) - 1))] == variable
        stale[np.uint64(count)] = variable
        k, count = k + is_active, count + 1 - is_active
    update_gradient(bench, desk, active, desk.saved[level.start :], stale[:count], ledger.wide)
    ledger.depth -= 1


@bare_helper
def _trace(desk: Desk, n_active: int) -> None:
    """Overwrite the last entry, and move on at ever longer intervals."""
    ledger = desk.ledger[0]
    entry = desk.trace[ledger.traced]
    entry[0], entry[1], entry[2] = ledger.since, ledger.gap, n_active
    ledger.traced += ledger.traced < min(24 * np.log(1 + (ledger.rounds + 1) / 24), len(desk.trace) - 1)


@bare_helper
def _chases_noise(ledger: Any, n_active: int, patience: int) -> bool:
    """Whether float32's accumulated errors, rather than the problem, may be what keeps the gap from halving."""
    within_noise = ledger.gap < ledger.floor * (EPSILON_32 / EPSILON_64)
    return ledger.effort > (100_000 + 50 * n_active if within_noise else patience)


@bare_helper
def _improve(bench: Bench, desk: Desk, patience: int, may_cache: bool, traced: bool) -> int:
    """Run rounds until all variables meet the top level's goal as far as the gradients show, or a limit is hit."""
    ledger, status, unwinding, new_level = desk.ledger[0], CONVERGED, False, True
    just_descended, sampling = False, ledger.shrinking and ledger.drift == 0 and not ledger.caching
    while True:
        level = desk.levels[ledger.depth]
        active = desk.listed[level.start : level.stop]
        gap = ledger.gap = measure_gap(desk.variables, active, ledger.groups)
        if traced:
            _trace(desk, len(active))
        if not gap < np.inf:
            return OVERFLOW
        if gap < level.best_gap / 2:
            level.best_gap, ledger.effort = gap, 0
        goal = max(level.goal - ledger.floor, ledger.floor)
        if unwinding or gap <= goal:
            if ledger.depth == 0:
                return status
            ledger.caching, new_level, sampling = False, True, False
            _ascend(bench, desk, active)
        elif ledger.steps and ledger.since > ledger.deadline:
            return TIME_LIMIT
        elif ledger.steps >= ledger.max_steps:
            status, unwinding = STEP_LIMIT, True
        elif not ledger.wide and _chases_noise(ledger, len(active), patience):
            unwinding, ledger.wide, ledger.caching, ledger.effort = True, True, False, 0
        elif ledger.effort > patience:
            status, unwinding = STALLED, True
        elif (sampling and len(active) > _SAMPLE_ABOVE and _descend_to_sample(desk, active)) or (
            ledger.shrinking and not (ledger.caching or just_descended) and _descend(desk, active)
        ):
            new_level = just_descended = True
        else:
            if new_level and may_cache and not (ledger.wide or ledger.caching):
                open_cache(bench, desk, active)
            if not run_round(bench, desk, active, goal):
                status, unwinding = ROUNDING if ledger.wide else CONVERGED, True
                ledger.wide, ledger.caching = True, False
            new_level = just_descended = sampling = False


@bare_helper
def _reset_doubtful(desk: Desk, count: int, slack: float) -> int:
    """List, as candidates, the variables whose rounding error could decide the gap, and reset their gradient."""
    variables, drift, doubtful = desk.variables, desk.ledger[0].drift, 0
    for variable in range(count):
        status, detail = variables.status[variable], variables.details[variable]
        extent, gradient = variables.extents[status >> GROUP_SHIFT], variables.gradient[variable]
        error = desk.sensitivity[variables.rows[variable]] * (drift - detail.drift_when_exact)
        above = (status & CAN_RISE != 0) & (gradient + error >= min(extent.most, extent.least))
        below = (status & CAN_FALL != 0) & (gradient - error <= max(extent.most, extent.least))
        if error > slack and (above or below):
            variables.gradient[variable], detail.drift_when_exact = detail.linear, drift
            variables.candidates[doubtful] = variable
            doubtful += 1
    return doubtful


@bare_helper
def _verify(bench: Bench, desk: Desk, everything: np.ndarray, slack: float) -> None:
    """Recompute gradients in float64 until no error over `slack` is left in any that bears on the gap."""
    ledger = desk.ledger[0]
    drift, caching, ledger.caching = ledger.drift, ledger.caching, False
    while True:
        doubtful = _reset_doubtful(desk, len(everything), slack)
        if doubtful == 0:
            ledger.caching = caching
            return
        error = update_gradient(bench, desk, everything, desk.saved, desk.variables.candidates[:doubtful], True)
        ledger.drift, ledger.floor = drift, ledger.least_floor + FLOOR * error
        ledger.gap = measure_gap(desk.variables, everything, ledger.groups)


@bare_helper
def _start(desk: Desk, programs: Programs, index: int, stage: int) -> None:
    """Set up a program at its guess, with the gradients that multipliers of zero would have."""
    ledger, count = desk.ledger[0], pose(programs, index, stage, desk.variables)
    ledger.least_floor = 0.0
    for variable in range(count):
        desk.listed[variable], desk.saved[variable] = variable, 0.0
        ledger.least_floor = max(ledger.least_floor, 4 * EPSILON_64 * abs(desk.variables.gradient[variable]))
    desk.levels[0].start, desk.levels[0].stop, ledger.groups = 0, count, count_groups(programs, index)
    ledger.wide = not ledger.float32 or len(programs.rows) <= _TINY or count <= _ALWAYS_WIDE
    ledger.drift, ledger.caching = 0.0, False


@bare_helper
def _carry_on(desk: Desk, programs: Programs, index: int, stage: int) -> bool:
    """Move on to a stage, in the same precision. Returns whether the gradients and the cache are kept."""
    ledger, variables = desk.ledger[0], desk.variables
    growth = widen(programs, index, stage, variables)
    # Gradients grow with the multipliers, and so do their rounding errors.
    kept = growth if growth * ledger.floor < 1e-4 * programs.tolerances[index] else 0.0
    for variable in range(desk.levels[0].stop):
        detail = variables.details[variable]
        variables.gradient[variable] = detail.linear + kept * (variables.gradient[variable] - detail.linear)
        detail.drift_when_exact *= kept
    ledger.drift, ledger.floor = kept * ledger.drift, kept * ledger.floor
    ledger.caching = ledger.caching and kept > 0  # A fresh product may need rows that the cache lacks.
    return kept > 0


@bare_helper
def _solve(bench: Bench, desk: Desk, programs: Programs, index: int, stage: int, traced: bool) -> None:
    ledger, tolerance, started = desk.ledger[0], programs.tolerances[index], desk.ledger[0].since
    entry = stage * len(programs.sides) + index
    follows = stage > 0 and programs.outcomes[entry - len(programs.sides)].status == CONVERGED
    # Only a cold start rounds as a single fit does.
    follows = follows and not is_saturated(desk.variables.details[: desk.levels[0].stop])
    if not follows:
        _start(desk, programs, index, stage)
    top, count = desk.levels[0], desk.levels[0].stop
    everything, last_gap, setbacks = desk.listed[:count], np.inf, 0
    for depth in range(MAX_DEPTH):
        desk.levels[depth].best_gap = np.inf
    ledger.steps = ledger.block_size = ledger.depth = ledger.effort = ledger.creep = 0
    ledger.spread, cold = 1.0, False
    if not (follows and _carry_on(desk, programs, index, stage)):
        if ledger.stored and not ledger.wide:
            open_cache(bench, desk, everything)
        charge(ledger, PREPARATION)
        error = update_gradient(bench, desk, everything, desk.saved, everything, ledger.wide)
        ledger.floor, cold = ledger.least_floor + FLOOR * error, error == 0 or programs.masses[index] > 0

    if len(programs.rows) <= _TINY:
        top.goal = 1e-6 * tolerance
        _improve(bench, desk, _TINY_PATIENCE, False, traced)
    # From a cold start, a cache for all variables is kept to the end. One for a deeper level would soon be dropped.
    if cold and bench.board.caches.shape[1] > 0 and not ledger.wide:
        open_cache(bench, desk, everything)
    top.goal = 0.9 * tolerance  # The rest is room for float32's errors.
    while True:
        may_cache = bench.board.caches.shape[1] > 0 and last_gap == np.inf
        status = _improve(bench, desk, _PATIENCE + _PATIENCE_A_VARIABLE * count, may_cache, traced)
        if status >= TIME_LIMIT:  # or an overflow
            break
        _verify(bench, desk, everything, 0.004 * tolerance)
        setbacks += not ledger.gap < last_gap / 2
        if ledger.gap + ledger.floor <= 0.99 * tolerance:
            status = CONVERGED
            break
        if status == CONVERGED and (ledger.gap <= 2 * ledger.floor or setbacks > 8):
            status = ROUNDING
        if status != CONVERGED:
            break
        if setbacks:
            ledger.wide, ledger.caching = True, False
        last_gap = ledger.gap

    if traced:
        _trace(desk, count)
    outcome, extents = programs.outcomes[entry], desk.variables.extents
    outcome.status, outcome.steps, outcome.gap = status, ledger.steps, max(ledger.gap, 0.0)
    outcome.level, outcome.second_level = extents[0].level, extents[ledger.groups - 1].level
    outcome.most = extents[0].most
    store_solution(programs, index, stage, desk.variables)
    charge(ledger, PREPARATION)
    outcome.seconds = ledger.since - started


@bare_jit
def work(bench: Bench, desk: Desk, programs: Programs, order: np.ndarray) -> bool:
    """Solve programs while any are left, then help the other leaders. Returns False to be called again."""
    signals, ledger = bench.board.signals, desk.ledger[0]
    while ledger.leader >= 0:
        turn = atomic_add(signals, jobs.NEXT_PROGRAM, 1)
        if turn >= len(order):
            break
        ledger.since = perf_counter()
        for stage in range(len(programs.scales)):
            _solve(bench, desk, programs, order[turn], stage, turn + stage == 0)
        atomic_add(signals, jobs.SOLVED, 1)
    started = idle_since = perf_counter()
    while atomic_read(signals, jobs.SOLVED) < len(order) and not atomic_read(signals, jobs.CANCELLED):
        for leader in range(len(bench.board.counters)):
            if claim_item(bench, leader):
                idle_since = perf_counter()
        # Python gets to sleep for an idle thread, and to see Ctrl-C for a busy one.
        if perf_counter() > min(idle_since + 5e-4, started + SECONDS_BETWEEN_SIGNAL_CHECKS):
            return False
    return True
