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

# These are tuned on text and embeddings.
RELAXATION = 1.25  # Directions that many rows share make the exact coordinate step too short.
SLACK_SHARE = 0.5  # A row is set aside when its slack is above this share of the last sweep's largest violation.
GAP_FALL = 1e-3  # All rows are checked again when the gap of the active ones has fallen by this factor.
BUSY_GAIN = 4.0  # A row is busy if it gains this many times the mean,
BUSY_SWEEPS = 20  # and then gets up to this many more steps.
_INTERCEPT_CURVATURE = 0.04  # as a share of a typical row's squared norm
_ROWS_TO_SET_INTERCEPT = 10  # With few rows it keeps more, so that they can still move it.

NANOSECONDS_A_CALL = 5e7  # Python gets control back this often, for Ctrl-C and `max_time`.
_PASSES_BETWEEN_CHECKS = 25
_PASSES_ONCE_CERTIFIED = 40  # A gap within `tol` is taken further only while that is cheap.
_ROWS_AHEAD = 2
# Knuth's 64-bit linear congruential generator.
_LCG_FACTOR = np.uint64(6364136223846793005)
_LCG_INCREMENT = np.uint64(1442695040888963407)


class DualState(NamedTuple):
    """What coordinate descent changes. The features' weights are `X.T @ multipliers`, but for a constant."""

    multipliers: np.ndarray
    weights: np.ndarray
    norms: np.ndarray  # the rows' squared norms
    active: np.ndarray  # the rows that are not set aside come first
    busy: np.ndarray  # the rows that gained far more than the others in the last sweep
    random: np.ndarray  # the generator's state
    lanes: int
    steps: np.ndarray  # scratch, for each lane
    gaps: np.ndarray  # each lane's duality gap, as estimated during a sweep
    sums: np.ndarray  # of each lane's multipliers
    intercept_share: float  # of the intercept's curvature that the sweeps see


def new_state(
    multipliers: np.ndarray, weights: np.ndarray, norms: np.ndarray, lanes: int, intercept_share: float = 1.0
) -> DualState:
    active, busy = np.arange(len(norms)), np.empty(len(norms), np.int64)
    steps, gaps, sums = np.zeros(lanes), np.zeros(lanes), multipliers.reshape(-1, lanes).sum(axis=0)
    random = np.ones(1, np.uint64)
    return DualState(multipliers, weights, norms, active, busy, random, lanes, steps, gaps, sums, intercept_share)


def soften_intercept(design: Design) -> tuple[Design, np.ndarray, float]:
    """The rows with a smaller constant feature, their squared norms, and the share of its square that is left.

    All rows have that feature, so it shortens every step. Sweeps see the small one, and `move_intercept` does the rest.
    """
    norms = design._replace(bias=0.0).squared_norms()
    if not design.bias:
        return design, norms, 1.0
    share = _INTERCEPT_CURVATURE * float(norms.mean()) / design.bias**2 + _ROWS_TO_SET_INTERCEPT / design.n_rows
    share = min(share, 1.0)
    return design._replace(bias=design.bias * math.sqrt(share)), norms + share * design.bias**2, share


@bare_helper
def move_intercept(design: Design, weight: float, multipliers_sum: float, share: float) -> float:
    """The constant feature's weight after a proximal-point step, whose fixed point is that of the true feature."""
    return (1 - share) * weight + design.bias * multipliers_sum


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
def _update_row(design: Design, problem: Problem, state: DualState, row: int) -> tuple[float, float, float]:
    """A coordinate step in each lane. Returns the least slack, the largest violation and the dual's rough gain."""
    lanes, steps = state.lanes, state.steps
    dot_lanes(design, row, state.weights, steps, 0, lanes)
    slack = math.inf
    violation = gain = 0.0
    for lane in range(lanes):
        i = np.uint64(row * lanes + lane)
        residual = problem.targets[i] - steps[lane]
        old = state.multipliers[i]
        steps[lane] = 0.0
        own_slack = _slack(problem, i, residual, old)
        slack = min(slack, own_slack)
        if own_slack > 0:
            continue
        state.gaps[lane] += row_gap(problem, i, residual, old)
        own_curvature = dual_curvature(problem, i)
        curvature = max(state.norms[row] + own_curvature, LEAST_CURVATURE)
        new, _ = proximal_multiplier(problem, i, old, residual - own_curvature * old, RELAXATION / curvature)
        state.multipliers[i] = new
        steps[lane] = new - old
        state.sums[lane] += new - old
        violation = max(violation, abs(new - old) * curvature)
        gain += (new - old) * (new - old) * curvature
    if slack <= 0:
        add_lanes(design, row, steps, 0, state.weights, lanes)
    return slack, violation, gain


@bare_helper
def _sweep(
    design: Design, problem: Problem, state: DualState, count: int, least_slack: float, busy_gain: float
) -> tuple[int, int, float, float]:
    """Update each active row once. Returns the rows still active, the busy ones, the largest violation and the gain."""
    n_active = n_busy = 0
    violation = gain = 0.0
    for lane in range(state.lanes):
        state.gaps[lane] = 0.0
    shuffle(state.active, count, state.random)
    for place in range(count):
        row = state.active[place]
        prefetch_row(design, state.active[min(place + _ROWS_AHEAD, count - 1)])
        slack, own_violation, own_gain = _update_row(design, problem, state, row)
        violation = max(violation, own_violation)
        gain += own_gain
        if own_gain > busy_gain:
            state.busy[n_busy] = row
            n_busy += 1
        if slack <= least_slack:
            state.active[place] = state.active[n_active]
            state.active[n_active] = row
            n_active += 1
    return n_active, n_busy, violation, gain


@bare_helper
def _sweep_busy_rows(design: Design, problem: Problem, state: DualState, n_busy: int, least_gain: float) -> int:
    """Near-duplicate rows crawl long after the others have settled. Returns the rows visited."""
    visits = 0
    for _ in range(BUSY_SWEEPS):
        shuffle(state.busy, n_busy, state.random)
        visits += n_busy
        gain = 0.0
        for place in range(n_busy):
            gain += _update_row(design, problem, state, state.busy[place])[2]
        if gain <= least_gain * n_busy:
            break
    return visits


@bare_helper
def _move_intercepts(design: Design, state: DualState) -> None:
    for lane in range(state.lanes):
        i = design.n_features * state.lanes + lane
        state.weights[i] = move_intercept(design, state.weights[i], state.sums[lane], state.intercept_share)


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
    _move_intercepts(design, state)
    least_slack = mean_gain = math.inf
    first_gain = 0.0
    while True:
        visits += count
        count, n_busy, violation, gain = _sweep(design, problem, state, count, least_slack, BUSY_GAIN * mean_gain)
        least_slack = SLACK_SHARE * violation
        mean_gain = gain / max(count, 1)
        first_gain = max(first_gain, gain)
        is_done = True
        for lane in range(state.lanes):
            is_done &= state.gaps[lane] <= goals[lane]
        is_done |= gain <= gain_share * first_gain
        if is_done or visits >= max_visits:
            return visits, is_done
        visits += _sweep_busy_rows(design, problem, state, n_busy, mean_gain)
        _move_intercepts(design, state)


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
    design: Design, problem: Problem, start: np.ndarray, max_passes: float, control: Control
) -> list[Solution]:
    """Solve each lane's problem from the feasible multipliers `start`, of shape (rows, lanes), which it overwrites.

    It gives up after the work of `max_passes` over all rows.
    """
    n_rows, lanes = start.shape
    weights = aligned_empty(design.n_weights * lanes)
    weights.fill(0.0)
    bias = design.bias
    design, norms, share = soften_intercept(design)
    state = new_state(start.reshape(-1), weights, norms, lanes, share)
    last_weights = weights[-lanes:]
    outputs, losses, slacks = np.zeros(n_rows * lanes), np.empty(lanes), np.empty(n_rows)
    if start.any():
        add_rows(design, state.multipliers, weights, lanes)
        last_weights /= share
        multiply(design, weights, outputs, lanes)
    aim = control.aim(problem.is_squared)
    passes_a_call = NANOSECONDS_A_CALL / design.pass_cost
    passes = 1.0
    while True:
        _certify(problem, state, outputs, losses, slacks)
        bias_weights, bias_pulls = math.sqrt(share) * last_weights, bias * state.sums
        # Over the features, |w|^2 = a'Xw.
        squares = (state.multipliers * outputs).reshape(-1, lanes).sum(axis=0) + bias_weights * (
            bias_weights - bias_pulls
        )
        primals = losses + 0.5 * squares
        state.gaps[:] += 0.5 * (bias_weights - bias_pulls) ** 2
        gaps = list(map(relative_gap, state.gaps.tolist(), primals.tolist(), strict=True))
        (active,) = np.nonzero(slacks <= math.sqrt(max(gaps)))
        control.record(max(gaps), len(active))
        if max(gaps) <= aim or passes >= max_passes or control.must_stop(passes):
            break
        if max(gaps) <= control.tol:
            max_passes = min(max_passes, passes + _PASSES_ONCE_CERTIFIED)
        state.active[: len(active)] = active
        goals = primals * max(0.5 * aim, GAP_FALL * min(max(gaps), 1.0))
        allowed = min(passes_a_call, max_passes - passes, control.max_iter - passes, _PASSES_BETWEEN_CHECKS)
        visits, _ = descend(design, problem, state, len(active), goals, 0.0, allowed * n_rows)
        multiply(design, weights, outputs, lanes)
        passes += visits / n_rows + 0.5
    last_weights[:] = bias_weights
    iterations = min(math.ceil(passes), control.max_iter)
    return [Solution(weights[lane::lanes], start[:, lane], gaps[lane], iterations) for lane in range(lanes)]
