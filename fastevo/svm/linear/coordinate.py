"""Dual coordinate descent with shrinking (Hsieh et al. 2008; Ho and Lin 2012), for wide and well-scaled data."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastevo._native.bare import bare_helper, bare_jit
from fastevo._native.simd import aligned_empty
from fastevo.svm.linear.control import Control
from fastevo.svm.linear.design import Design, add_lanes, add_rows, dot_lanes, multiply, prefetch_row
from fastevo.svm.linear.problem import (
    LEAST_CURVATURE,
    Problem,
    Solution,
    dual_curvature,
    excess,
    proximal_multiplier,
    relative_gap,
    row_gap,
    row_loss,
)

# These three are tuned on text and embeddings.
RELAXATION = 1.3  # Directions that all rows share, such as the intercept's, make the exact coordinate step too short.
SLACK_SHARE = 0.5  # A row is set aside when its slack is above this share of the last sweep's largest violation.
GAP_FALL = 1e-3  # All rows are checked again when the gap of the active ones has fallen by this factor.

NANOSECONDS_A_CALL = 5e7  # Python gets control back this often, for Ctrl-C and `max_time`.
_ROWS_AHEAD = 2
# Knuth's 64-bit linear congruential generator.
_LCG_FACTOR = np.uint64(6364136223846793005)
_LCG_INCREMENT = np.uint64(1442695040888963407)


class DualState(NamedTuple):
    """What coordinate descent changes. Weights are always `X.T @ multipliers`, but for a constant."""

    multipliers: np.ndarray
    weights: np.ndarray
    norms: np.ndarray  # the rows' squared norms
    active: np.ndarray  # the rows that are not set aside come first
    lanes: int
    steps: np.ndarray  # scratch, for each lane
    gaps: np.ndarray  # each lane's duality gap, as estimated during a sweep
    random: np.ndarray  # the generator's state


def new_state(multipliers: np.ndarray, weights: np.ndarray, norms: np.ndarray, lanes: int) -> DualState:
    active = np.arange(len(norms))
    return DualState(
        multipliers, weights, norms, active, lanes, np.zeros(lanes), np.zeros(lanes), np.ones(1, np.uint64)
    )


@bare_helper
def shuffle(rows: np.ndarray, count: int, random: np.ndarray) -> None:
    state, half = random[0], np.uint64(32)
    for k in range(count - 1, 0, -1):
        state = state * _LCG_FACTOR + _LCG_INCREMENT
        other = ((state >> half) * np.uint64(k + 1)) >> half
        rows[k], rows[other] = rows[other], rows[k]
    random[0] = state


@bare_helper
def _slack(problem: Problem, i: Any, residual: float, multiplier: float) -> float:
    """How far a residual would have to move to set its multiplier moving. Not positive if it may move now."""
    if multiplier == 0:
        return -excess(problem, i, residual)
    if not problem.is_squared and abs(multiplier) == problem.costs[i]:
        return (residual if multiplier > 0 else -residual) - problem.epsilon
    return 0.0


@bare_helper
def _sweep(
    design: Design, problem: Problem, state: DualState, count: int, least_slack: float
) -> tuple[int, float, float]:
    """Update each active row once. Returns the rows still active, the largest violation and the dual's rough gain."""
    lanes, steps, multipliers = state.lanes, state.steps, state.multipliers
    kept = 0
    violation = gain = 0.0
    for lane in range(lanes):
        state.gaps[lane] = 0.0
    for place in range(count):
        row = state.active[place]
        prefetch_row(design, state.active[min(place + _ROWS_AHEAD, count - 1)])
        dot_lanes(design, row, state.weights, steps, 0, lanes)
        slack = math.inf
        for lane in range(lanes):
            i = np.uint64(row * lanes + lane)
            residual = problem.targets[i] - steps[lane]
            old = multipliers[i]
            steps[lane] = 0.0
            own_slack = _slack(problem, i, residual, old)
            slack = min(slack, own_slack)
            if own_slack > 0:
                continue
            state.gaps[lane] += row_gap(problem, i, residual, old)
            own_curvature = dual_curvature(problem, i)
            curvature = max(state.norms[row] + own_curvature, LEAST_CURVATURE)
            new, _ = proximal_multiplier(problem, i, old, residual - own_curvature * old, RELAXATION / curvature)
            multipliers[i] = new
            steps[lane] = new - old
            violation = max(violation, abs(new - old) * curvature)
            gain += (new - old) * (new - old) * curvature
        if slack <= 0:
            add_lanes(design, row, steps, 0, state.weights, lanes)
        if slack <= least_slack:
            state.active[place] = state.active[kept]
            state.active[kept] = row
            kept += 1
    return kept, violation, gain


@bare_jit
def descend(
    design: Design,
    problem: Problem,
    state: DualState,
    count: int,
    goals: np.ndarray,
    gain_share: float,
    max_visits: float,
) -> tuple[int, bool]:
    """Sweep the first `count` active rows until each lane's estimated gap is within its goal, or a sweep gains only
    `gain_share` of what the first did. Returns the rows visited, and whether it got there."""
    visits = 0
    least_slack = math.inf
    first_gain = 0.0
    while True:
        shuffle(state.active, count, state.random)
        visits += count
        count, violation, gain = _sweep(design, problem, state, count, least_slack)
        least_slack = SLACK_SHARE * violation
        first_gain = max(first_gain, gain)
        is_done = True
        for lane in range(state.lanes):
            is_done &= state.gaps[lane] <= goals[lane]
        is_done |= gain <= gain_share * first_gain
        if is_done or visits >= max_visits:
            return visits, is_done


@bare_jit
def _certify(problem: Problem, state: DualState, outputs: np.ndarray, losses: np.ndarray, slacks: np.ndarray) -> None:
    """Each lane's loss and exact gap, and each row's least slack."""
    for lane in range(state.lanes):
        state.gaps[lane] = losses[lane] = 0.0
    for row in range(len(slacks)):
        slacks[row] = math.inf
        for lane in range(state.lanes):
            i = np.uint64(row * state.lanes + lane)
            residual = problem.targets[i] - outputs[i]
            losses[lane] += row_loss(problem, i, residual)
            state.gaps[lane] += row_gap(problem, i, residual, state.multipliers[i])
            slacks[row] = min(slacks[row], _slack(problem, i, residual, state.multipliers[i]))


def coordinate_descent(
    design: Design, problem: Problem, norms: np.ndarray, start: np.ndarray, max_passes: float, control: Control
) -> list[Solution]:
    """Solve each lane's problem from the feasible multipliers `start`, of shape (rows, lanes), which it overwrites.

    It gives up after the work of `max_passes` over all rows.
    """
    n_rows, lanes = start.shape
    weights = aligned_empty(design.n_weights * lanes)
    weights.fill(0.0)
    state = new_state(start.reshape(-1), weights, norms, lanes)
    outputs, losses, slacks = np.zeros(n_rows * lanes), np.empty(lanes), np.empty(n_rows)
    if start.any():
        add_rows(design, state.multipliers, weights, lanes)
        multiply(design, weights, outputs, lanes)
    aim = control.aim(problem.is_squared)
    passes_a_call = NANOSECONDS_A_CALL / design.pass_cost
    passes = 1.0
    while True:
        _certify(problem, state, outputs, losses, slacks)
        primals = losses + 0.5 * (state.multipliers * outputs).reshape(-1, lanes).sum(axis=0)  # |w|^2 = a'Xw
        gaps = list(map(relative_gap, state.gaps.tolist(), primals.tolist(), strict=True))
        (active,) = np.nonzero(slacks <= math.sqrt(max(gaps)))
        control.record(max(gaps), len(active))
        if max(gaps) <= aim or passes >= max_passes or control.must_stop(passes):
            break
        state.active[: len(active)] = active
        goals = primals * max(0.5 * aim, GAP_FALL * min(max(gaps), 1.0))
        allowed = min(passes_a_call, max_passes - passes, control.max_iter - passes, max(passes, 10))
        visits, _ = descend(design, problem, state, len(active), goals, 0.0, allowed * n_rows)
        multiply(design, weights, outputs, lanes)
        passes += visits / n_rows + 0.5
    iterations = min(math.ceil(passes), control.max_iter)
    return [Solution(weights[lane::lanes], start[:, lane], gaps[lane], iterations) for lane in range(lanes)]
