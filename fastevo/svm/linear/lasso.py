"""The squared hinge under the L1 penalty, by proximal Newton steps on a working set of the features.

A step minimises the penalty plus a quadratic model of the loss. That lasso has the form of regression's dual, with the
features as its rows, so the same coordinate descent finds its support. Linear solves on the support then finish what
correlated features would make slow.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from fastevo._native.bare import bare_jit
from fastevo.svm.linear.control import Control
from fastevo.svm.linear.coordinate import NANOSECONDS_A_CALL, descend, new_state
from fastevo.svm.linear.design import Design, column_of, dense_design, span, sparse_design
from fastevo.svm.linear.direction import largest_side
from fastevo.svm.linear.hessian import cholesky, cholesky_cost, hessian_cost, solve_ridge
from fastevo.svm.linear.iterate import SQUARED_SHARPNESS, Iterate, Map
from fastevo.svm.linear.problem import LEAST_CURVATURE, Problem, Solution, relative_gap

# These are tuned on text, embeddings and unscaled tables.
_LEAST_NEW_FEATURES = 100  # The working set takes this many violators, or as many as the support has features.
_PASSES_FOR_A_HESSIAN = 60  # If the Hessian costs more than this, the model is the working set's columns themselves.
_GAIN_SHARE = 1e-3
_SWEEPS = 30
_PIVOTING_NANOSECONDS = 2e7
_LEAST_PIVOTS = 5
_SUPPORT_ALWAYS_SOLVED = 100
_STEPS_BEFORE_LARGE_SOLVES = 12  # by when coordinate descent alone has usually finished

_DAMPING = 1e-9  # keeps rounding errors from moving the weights along a direction in which the objective is flat
_NO_BOUND = 1e200  # a cost that no weight reaches
_NO_GOAL = np.full(1, -np.inf)


@bare_jit
def _gather_columns(
    design: Design, scales: np.ndarray, places: np.ndarray, ends: np.ndarray, values: np.ndarray, rows: np.ndarray
) -> None:
    """Append each scaled row's values to the columns that have `places`, at their `ends`. With no room, only count."""
    for row in range(len(scales)):
        start, length = span(design, row)
        for k in range(length + np.uint64(1)):
            is_bias = k == length
            place = places[design.n_features] if is_bias else places[column_of(design, start, k)]
            if place >= 0:
                if len(values):
                    values[ends[place]] = scales[row] * (design.bias if is_bias else design.values[start + k])
                    rows[ends[place]] = row
                ends[place] += 1


def _model_from_columns(iterate: Iterate, features: np.ndarray) -> Design:
    (free,) = np.nonzero(iterate.rows.curvatures)
    design, scales = iterate.design.take(free), np.sqrt(SQUARED_SHARPNESS * iterate.rows.curvatures[free])
    places = np.full(design.n_weights, -1, np.int32)
    places[features] = np.arange(len(features))
    counts = np.zeros(len(features), np.int64)
    _gather_columns(design, scales, places, counts, np.empty(0), np.empty(0, np.uint32))
    pointers = np.concatenate(([0], counts.cumsum()))
    values, rows = np.empty(pointers[-1]), np.empty(pointers[-1], np.uint32)
    _gather_columns(design, scales, places, pointers[:-1].copy(), values, rows)
    if design.is_dense and len(free):
        return dense_design(values.reshape(len(features), -1), 0.0)
    return sparse_design(values, rows, pointers, len(free), 0.0)


def _model_from_hessian(iterate: Iterate, features: np.ndarray) -> Design:
    return dense_design(cholesky(SQUARED_SHARPNESS * iterate.row_hessian()[np.ix_(features, features)]), 0.0)


def _solve_on_support(gram: np.ndarray, gradient: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Minimise the model with the weights' signs fixed. A weight that reaches zero on the way leaves the support."""
    weights, slopes = weights.copy(), gradient + np.sign(weights)
    gram.flat[:: len(gram) + 1] *= 1 + _DAMPING
    for _ in range(max(_LEAST_PIVOTS, int(_PIVOTING_NANOSECONDS / cholesky_cost(len(gram))))):
        if not len(support := np.flatnonzero(weights)):
            break
        block = gram if len(support) == len(gram) else gram.take(support, 0).take(support, 1)
        direction = -solve_ridge(block, LEAST_CURVATURE, slopes[support])
        speeds = -direction / weights[support]  # A weight is zero after a step of one over this.
        first = speeds.argmax()
        if not np.isfinite(speeds[first]):
            break
        direction /= max(speeds[first], 1.0)
        weights[support] += direction
        if speeds[first] <= 1:
            break
        weights[support[first]] = 0.0
        slopes[support] += block @ direction
    return weights


def _solve_lasso(model: Design, gradient: np.ndarray, weights: np.ndarray, largest_support: int) -> np.ndarray:
    """Roughly minimise `gradient @ change + |model.T @ change|^2 / 2 + |weights + change|_1`, for the new weights."""
    problem = Problem(-gradient, np.full(len(weights), _NO_BOUND), 1.0, False, False)
    state = new_state(weights.copy(), np.zeros(model.n_weights), model.squared_norms(), 1)
    if not np.isfinite(state.norms).all():
        raise OverflowError
    sweeps = max(min(_SWEEPS, 10 * NANOSECONDS_A_CALL / model.pass_cost), 1.0)
    _, is_done = descend(model, problem, state, len(weights), _NO_GOAL, _GAIN_SHARE, float(sweeps * len(weights)))
    solution = state.multipliers
    (support,) = np.nonzero(solution)
    if 0 < len(support) <= max(_SUPPORT_ALWAYS_SOLVED, 0 if is_done else largest_support):
        rows = model.take(support)
        solution[support] = _solve_on_support(
            rows.gram(), gradient[support] + rows.times(state.weights), solution[support]
        )
    return solution


def _working_set(weights: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The support, and the features whose gradient is the furthest above the penalty's slope of 1."""
    (features,) = np.nonzero((sizes > 1) | (weights != 0))
    is_support = weights[features] != 0
    support, violators = features[is_support], features[~is_support]
    if len(violators) <= (count := max(_LEAST_NEW_FEATURES, len(support))):
        return features
    return np.union1d(support, violators[np.argpartition(-sizes[violators], count)[:count]])


def _steps(iterate: Iterate) -> Iterator[tuple[float, Solution]]:
    design, side = iterate.design, largest_side(iterate.design)
    has_hessian = design.n_weights <= min(side, design.n_rows)
    has_hessian = has_hessian and hessian_cost(design) <= _PASSES_FOR_A_HESSIAN * design.pass_cost
    for step in itertools.count():
        weights, pull = iterate.weights, iterate.pull
        sizes = np.abs(pull)
        features = _working_set(weights, sizes)
        old, gradient = weights[features], -pull[features]
        # Scaled by this, the multipliers are feasible: no feature's pull is above 1.
        scale, penalty = 1 / max(float(sizes.max()), 1.0), float(np.abs(old).sum())
        gap = penalty + scale * float(old @ gradient) + (1 - scale) ** 2 * iterate.loss
        primal = penalty + iterate.loss
        yield primal, Solution(weights, iterate.multipliers, relative_gap(gap, primal))
        model = (_model_from_hessian if has_hessian else _model_from_columns)(iterate, features)
        new = _solve_lasso(model, gradient, old, side if has_hessian or step >= _STEPS_BEFORE_LARGE_SOLVES else 0)
        direction = np.zeros(design.n_weights)
        direction[features] = new - old
        # The penalty is convex, so up to a step of 1 it lies below the line between its ends.
        if (slope := float((gradient * (new - old) + (np.abs(new) - np.abs(old))).sum())) < 0:
            iterate.move(direction, slope, 0.0, 1.0)


def proximal_newton(
    design: Design, problem: Problem, start: Solution | None, control: Control, run: Map | None
) -> Solution:
    weights = np.zeros(design.n_weights) if start is None else np.array(start.weights)
    iterate = Iterate(design, problem, weights, np.zeros(design.n_rows), SQUARED_SHARPNESS, run)
    return control.converge(_steps(iterate), control.aim(is_smooth=False), 0)
