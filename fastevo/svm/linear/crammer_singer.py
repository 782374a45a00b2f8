"""Crammer and Singer's (2001) joint problem over all classes, by block coordinate descent and by Newton's method.

A row's margin against class m is `x.w[m] - x.w[label]`, plus 1 unless m is its label. Its loss is its cost times its
largest margin. Its dual variable is a point `shares` of the simplex, which pulls `w` by `cost * (one_hot - shares)`.
Its term of the duality gap is its cost times the amount by which its largest margin exceeds `shares @ margins`.

The classes are padded to whole blocks of lanes. Weights have the shape (blocks, features + 1, lanes).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from fastevo._native.bare import bare_helper, bare_jit
from fastevo._native.simd import aligned_empty
from fastevo.svm.linear.control import COORDINATE_DESCENT, NEWTON_STEPS, Control
from fastevo.svm.linear.coordinate import (
    BUSY_GAIN,
    BUSY_SWEEPS,
    GAP_FALL,
    NANOSECONDS_A_CALL,
    RELAXATION,
    DualState,
    move_intercept,
    new_state,
    shuffle,
    soften_intercept,
)
from fastevo.svm.linear.design import LANES, Design, add_lanes, add_row, column_of, dot_lanes, prefetch_row, span
from fastevo.svm.linear.direction import conjugate_gradients, largest_side, weighted_squares
from fastevo.svm.linear.hessian import cholesky_cost, solve_ridge
from fastevo.svm.linear.newton import finishes_along, first_sharpness, lagrangian_steps
from fastevo.svm.linear.problem import LEAST_CURVATURE, Solution, relative_gap

_NEWTON_STEPS = 40  # as a fit typically takes
_LEAST_PASSES = 10  # of coordinate descent, so that Newton's method starts with few classes sharing each row
_MOST_PASSES = 600
_LEAST_PASSES_A_CALL = 8
_STEP_PRECISION = 0.05
_SMALLEST_STEP = 1e-300


class Joint(NamedTuple):
    design: Design
    labels: np.ndarray
    costs: np.ndarray
    n_classes: int
    lanes: int
    scratch: np.ndarray  # a number for each class, padded


@bare_helper
def _differences(joint: Joint, row: int, weights: np.ndarray, constant: float, out: np.ndarray) -> None:
    """Each class's output less that of the row's label, plus `constant` for the other classes."""
    for first in range(0, joint.n_classes, joint.lanes):
        block = weights[first * (joint.design.n_features + 1) :]
        dot_lanes(joint.design, row, block, joint.scratch, first, joint.lanes)
    own = joint.scratch[joint.labels[row]]
    for m in range(joint.n_classes):
        out[m] = joint.scratch[m] - own + constant
    out[joint.labels[row]] = 0.0


@bare_helper
def _add_scratch(joint: Joint, row: int, total: np.ndarray) -> None:
    """Add the row to each class's `total`, times its number in the scratch."""
    for first in range(0, joint.n_classes, joint.lanes):
        is_needed = False
        for m in range(first, min(first + joint.lanes, joint.n_classes)):
            is_needed |= joint.scratch[m] != 0
        if is_needed:
            block = total[first * (joint.design.n_features + 1) :]
            add_lanes(joint.design, row, joint.scratch, first, block, joint.lanes)


@bare_helper
def _project(point: np.ndarray, size: int) -> None:
    """Onto the simplex, by Michelot's (1986) method."""
    top = point[0]
    for m in range(size):
        top = max(top, point[m])
    level, count = -1.0, size + 1
    while True:
        total, above = 0.0, 0
        for m in range(size):
            if point[m] - top > level:
                total += point[m] - top
                above += 1
        if not 0 < above < count:
            break
        level, count = (total - 1) / above, above
    for m in range(size):
        point[m] = max(point[m] - top - level, 0.0)


@bare_helper
def _row_terms(margins: np.ndarray, shares: np.ndarray, size: int) -> tuple[float, float, float]:
    """A row's loss and gap at unit cost, and its slack: how far the largest margin without a share is from the top."""
    top = gap = 0.0
    for m in range(size):
        top = max(top, margins[m])
    slack, support = math.inf, 0
    for m in range(size):
        gap += shares[m] * (top - margins[m])
        if shares[m] > 0:
            support += 1
        else:
            slack = min(slack, top - margins[m])
    return top, gap, slack if support == 1 else 0.0


@bare_jit
def _all_differences(joint: Joint, weights: np.ndarray, constant: float, out: np.ndarray) -> None:
    for row in range(len(out)):
        _differences(joint, row, weights, constant, out[row])


@bare_jit
def _add_pulls(joint: Joint, shares: np.ndarray, own_share: float, total: np.ndarray) -> None:
    """Add `cost * (own_share * one_hot - shares)` times each row."""
    for row in range(len(shares)):
        for m in range(joint.n_classes):
            joint.scratch[m] = -joint.costs[row] * shares[row, m]
        joint.scratch[joint.labels[row]] = joint.costs[row] * (own_share - shares[row, joint.labels[row]])
        _add_scratch(joint, row, total)


@bare_jit
def _totals(joint: Joint, margins: np.ndarray, shares: np.ndarray, slacks: np.ndarray) -> tuple[float, float]:
    loss = gap = 0.0
    for row in range(len(shares)):
        row_loss, row_gap, slacks[row] = _row_terms(margins[row], shares[row], joint.n_classes)
        loss += joint.costs[row] * row_loss
        gap += joint.costs[row] * row_gap
    return loss, gap


@bare_helper
def _update_row(joint: Joint, state: DualState, row: int) -> tuple[float, float, float]:
    """A block step on a row's shares. Returns its slack, its gap at unit cost and the dual's rough gain."""
    size, cost, point = joint.n_classes, joint.costs[row], state.steps
    shares = state.multipliers[row * size :]
    _differences(joint, row, state.weights, 1.0, point)
    _, gap, slack = _row_terms(point, shares, size)
    gain = 0.0
    if gap > 0:
        step = RELAXATION / max(cost * state.norms[row], LEAST_CURVATURE)
        for m in range(size):
            point[m] = shares[m] + step * point[m]
        _project(point, size)
        for m in range(size):
            joint.scratch[m] = cost * (shares[m] - point[m])
            state.sums[m] += joint.scratch[m]
            gain += joint.scratch[m] * joint.scratch[m] * state.norms[row]
            shares[m] = point[m]
        _add_scratch(joint, row, state.weights)
    return slack, gap, gain


@bare_jit
def _descend(joint: Joint, state: DualState, count: int, goal: float, max_visits: float) -> int:
    """Sweep the first `count` active rows until their gap is within `goal`. Returns the rows visited."""
    visits = 0
    least_slack = gap = mean_gain = math.inf
    while gap > goal and visits < max_visits:
        for m in range(joint.n_classes):
            lane = m % joint.lanes
            i = (m - lane) * (joint.design.n_features + 1) + joint.design.n_features * joint.lanes + lane
            state.weights[i] = move_intercept(joint.design, state.weights[i], state.sums[m], state.intercept_share)
        shuffle(state.active, count, state.random)
        gap = violation = gain = 0.0
        n_active = n_busy = 0
        for place in range(count):
            row = state.active[place]
            prefetch_row(joint.design, state.active[min(place + 1, count - 1)])
            slack, row_gap, row_gain = _update_row(joint, state, row)
            gap += joint.costs[row] * row_gap
            gain += row_gain
            violation = max(violation, row_gap)
            if row_gain > BUSY_GAIN * mean_gain:
                state.busy[n_busy] = row
                n_busy += 1
            if slack <= least_slack:
                state.active[n_active] = row
                n_active += 1
        visits += count
        count = n_active
        least_slack = violation
        mean_gain = gain / max(count, 1)
        for _ in range(BUSY_SWEEPS):
            shuffle(state.busy, n_busy, state.random)
            visits += n_busy
            gain = 0.0
            for place in range(n_busy):
                gain += _update_row(joint, state, state.busy[place])[2]
            if gain <= mean_gain * n_busy:
                break
    return visits


@bare_jit
def _shares_at(
    joint: Joint,
    centres: np.ndarray,
    margins: np.ndarray,
    changes: np.ndarray,
    step: float,
    sharpness: float,
    old: np.ndarray,
    new: np.ndarray,
) -> float:
    """The Lagrangian's shares after a step, and how much the loss's slope along `changes` rises from `old` to them."""
    rise = 0.0
    for row in range(len(new)):
        point = new[row]
        for m in range(joint.n_classes):
            point[m] = centres[row, m] + sharpness * (margins[row, m] + step * changes[row, m])
        _project(point, joint.n_classes)
        for m in range(joint.n_classes):
            rise += joint.costs[row] * (point[m] - old[row, m]) * changes[row, m]
    return rise


@bare_jit
def _add_hessians(joint: Joint, is_shared: np.ndarray, counts: np.ndarray, matrix: np.ndarray) -> None:
    """A row adds `cost * x x'` times the centring matrix of the classes that it shares. The order is class by class."""
    design, size = joint.design, joint.design.n_features + 1
    for row in range(len(counts)):
        start, length = span(design, row)
        for m in range(joint.n_classes):
            if not is_shared[row, m]:
                continue
            for other in range(m, joint.n_classes):
                if is_shared[row, other]:
                    factor = joint.costs[row] * ((1.0 if m == other else 0.0) - 1 / counts[row])
                    for k in range(length):
                        line = matrix[m * size + np.int64(column_of(design, start, k))]
                        add_row(design, row, factor * design.values[start + k], line[other * size :])
                    add_row(design, row, factor * design.bias, matrix[m * size + size - 1][other * size :])


def _by_class(joint: Joint, weights: np.ndarray) -> np.ndarray:
    """Blocked weights as an array of shape (classes, features + 1)."""
    size = joint.design.n_weights
    return weights.reshape(-1, size, joint.lanes).transpose(0, 2, 1).reshape(-1, size)[: joint.n_classes]


def _blocked(joint: Joint, weights: np.ndarray) -> np.ndarray:
    padded = np.zeros((len(joint.scratch), joint.design.n_weights))
    padded[: joint.n_classes] = weights.reshape(joint.n_classes, -1)
    return padded.reshape(-1, joint.lanes, joint.design.n_weights).transpose(0, 2, 1).flatten()


def _pull(joint: Joint, shares: np.ndarray, own_share: float = 1.0) -> np.ndarray:
    total = aligned_empty(len(joint.scratch) * joint.design.n_weights)
    total.fill(0.0)
    _add_pulls(joint, shares, own_share, total)
    return total


def _margins(joint: Joint, weights: np.ndarray, constant: float = 1.0) -> np.ndarray:
    margins = np.empty((joint.design.n_rows, joint.n_classes))
    _all_differences(joint, weights, constant, margins)
    return margins


class _JointIterate:
    """As `Iterate`, with a projection on the simplex as each row's proximal step."""

    def __init__(self, joint: Joint, weights: np.ndarray, centres: np.ndarray) -> None:
        self.joint, self.weights, self.multipliers = joint, weights, centres
        self._margins = _margins(joint, weights)
        self.recentre(first_sharpness(joint.design, joint.costs))

    def update(self) -> None:
        shares, margins = np.empty_like(self._margins), self._margins
        _shares_at(self.joint, self._centres, margins, margins, 0.0, self.sharpness, self._centres, shares)
        self.multipliers, self.pull = shares, _pull(self.joint, shares)
        self.loss, self.rows_gap = _totals(self.joint, margins, shares, np.empty(len(shares)))
        shifts = shares - self._centres
        self.movement = float(np.vdot(self.joint.costs[:, None] * shifts, shifts))

    def recentre(self, sharpness: float) -> None:
        self._centres, self.sharpness = self.multipliers, sharpness
        self.update()

    def clear_rounding(self) -> None:
        self._margins = _margins(self.joint, self.weights)
        self.loss, self.rows_gap = _totals(self.joint, self._margins, self.multipliers, np.empty(len(self._margins)))

    def move(self, direction: np.ndarray, slope: float, bend: float) -> float:
        changes, trial = _margins(self.joint, direction, 0.0), np.empty_like(self._margins)
        known = {0.0: slope}

        def slope_at(step: float) -> float:
            if step not in known:
                state = self._centres, self._margins, changes, step, self.sharpness, self.multipliers
                value = slope + step * bend + _shares_at(self.joint, *state, trial)
                known[step] = 0.0 if abs(value) <= -_STEP_PRECISION * slope else value
            return known[step]

        step = 1.0 if slope_at(1.0) <= 0 else brentq(slope_at, 0.0, 1.0, xtol=_SMALLEST_STEP, disp=False)
        self.weights = self.weights + step * direction
        self._margins += step * changes
        self.update()
        return step

    def direction(self, control: Control) -> np.ndarray:
        joint, gradient = self.joint, self.weights - self.pull
        counts = np.count_nonzero(self.multipliers, axis=1)
        (rows,) = np.nonzero(counts > 1)
        is_shared, counts = self.multipliers[rows] > 0, counts[rows]
        costs = self.sharpness * joint.costs[rows]
        free = joint._replace(design=joint.design.take(rows), labels=joint.labels[rows], costs=costs)
        if (size := joint.n_classes * joint.design.n_weights) <= largest_side(joint.design):
            matrix = np.zeros((size, size))
            _add_hessians(free, is_shared, counts, matrix)
            return -_blocked(joint, solve_ridge(matrix, 1.0, _by_class(joint, gradient).flatten()))

        def times_hessian(vector: np.ndarray) -> np.ndarray:
            changes = _margins(free, vector, 0.0) * is_shared
            return _pull(free, (changes.sum(axis=1, keepdims=True) / counts[:, None] - changes) * is_shared, 0.0)

        diagonal = np.array([weighted_squares(free.design, costs * column) for column in is_shared.T])
        return conjugate_gradients(times_hessian, _blocked(joint, diagonal), gradient, control)


def _newton_step(iterate: _JointIterate, least_decrement: float, _: float, control: Control) -> bool:
    return finishes_along(iterate, iterate.direction(control), least_decrement)


def _coordinate_descent(joint: Joint, shares: np.ndarray, max_passes: float, control: Control) -> Solution:
    bias = joint.design.bias
    design, norms, share = soften_intercept(joint.design)
    joint = joint._replace(design=design)
    weights = _pull(joint, shares)
    last_weights = weights.reshape(-1, design.n_weights, joint.lanes)[:, -1]
    last_weights /= share
    state = new_state(shares.reshape(-1), weights, norms, joint.n_classes, share)
    state.sums[:] = np.bincount(joint.labels, joint.costs, joint.n_classes) - joint.costs @ shares
    slacks = np.empty(design.n_rows)
    aim = control.aim(is_smooth=False)
    passes_a_call = max(NANOSECONDS_A_CALL / (design.pass_cost * joint.n_classes), _LEAST_PASSES_A_CALL)
    passes = 1.0
    while True:
        loss, gap = _totals(joint, _margins(joint, weights), shares, slacks)
        bias_weights = math.sqrt(share) * last_weights.reshape(-1)[: joint.n_classes]
        primal = loss + 0.5 * float(weights @ weights - (1 - share) * (last_weights**2).sum())
        gap = relative_gap(gap + 0.5 * float(((bias_weights - bias * state.sums) ** 2).sum()), primal)
        active = np.flatnonzero(slacks <= math.sqrt(gap))
        control.record(gap, len(active))
        if gap <= aim or passes >= max_passes or control.must_stop(passes):
            last_weights *= math.sqrt(share)
            return Solution(weights, shares, gap, min(math.ceil(passes), control.max_iter))
        state.active[: len(active)] = active
        goal = primal * max(0.5 * aim, GAP_FALL * min(gap, 1.0))
        allowed = min(passes_a_call, max_passes - passes, control.max_iter - passes)
        passes += _descend(joint, state, len(active), goal, allowed * design.n_rows) / design.n_rows + 1


def crammer_singer(
    design: Design, labels: np.ndarray, costs: np.ndarray, n_classes: int, start: Solution | None, control: Control
) -> Solution:
    """Its weights have the shape (classes, features + 1), and its multipliers are the shares."""
    lanes = 1 if design.is_dense else LANES
    joint = Joint(design, labels, costs, n_classes, lanes, np.zeros(-(-n_classes // lanes) * lanes))
    has_shares = start is not None and start.multipliers.shape == (design.n_rows, n_classes)
    shares = (
        start.multipliers.copy() if start and has_shares else (labels[:, None] == np.arange(n_classes)).astype(float)
    )
    newton_passes = _NEWTON_STEPS * cholesky_cost(n_classes * design.n_weights) / (n_classes * design.pass_cost)
    with control.timing(COORDINATE_DESCENT):
        solution = _coordinate_descent(joint, shares, min(max(newton_passes / 2, _LEAST_PASSES), _MOST_PASSES), control)
    aim = control.aim(is_smooth=False)
    is_close_enough = solution.gap <= (control.tol if newton_passes > _MOST_PASSES else aim)
    if not is_close_enough and not control.must_stop(solution.iterations):
        with control.timing(NEWTON_STEPS):
            steps = lagrangian_steps(_JointIterate(joint, solution.weights, shares), _newton_step, control)
            solution = control.converge(steps, aim, solution.iterations)
    return solution._replace(weights=_by_class(joint, solution.weights))
