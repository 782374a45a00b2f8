"""Newton's method under the L2 penalty, which the scale of the features hardly affects.

A squared loss is piecewise quadratic, so the method ends in a few steps (Keerthi and DeCoste 2005). A hinge is reached
through augmented Lagrangians of rising sharpness (Yan and Li 2020), each solved on the rows near their kinks.
"""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from fastevo.svm.linear.control import Control
from fastevo.svm.linear.design import Design
from fastevo.svm.linear.direction import newton_direction
from fastevo.svm.linear.iterate import SQUARED_SHARPNESS, Iterate, Map
from fastevo.svm.linear.problem import Problem, Solution, relative_gap

# These are tuned on a dozen tables, scaled and not.
_FIRST_SHARPNESS = 0.5  # Every row is then free at w = 0.
_SHARPNESS_GROWTH = 3.0
_FAST_FALL = 20.0  # If recentring lowered the rows' gap this much, more sharpness would only magnify rounding errors.
_SLOW_FALL = 1.2  # If it did less than this, the rows' gap may be down to its rounding errors.
# Where the rows can be fitted exactly, their multipliers stay far below the costs, so it starts less sharp.
_ROWS_A_WEIGHT_TO_INTERPOLATE = 2
_FIRST_STIFFNESS = 1e3
_FALL_WITHOUT_DRIFT = 1e-3  # Once the objective is down to this share, rounding errors from before may matter.
_DECREMENT_SHARE = 0.1  # A Lagrangian is minimised when the Newton decrement is this share of the rows' gap.
_MAX_INNER_STEPS = 30
_LEAST_TRUSTED_STEP = 0.5  # A shorter step towards the near rows' minimum shows that other rows mattered.
_LEAST_COST_TO_SHRINK = 3e4  # nanoseconds of a pass

_SAMPLE_STRIDE = 7  # a prime, so that it seldom keeps step with a pattern in the rows
_LEAST_ROWS_TO_SAMPLE = 10_000
_ROWS_A_WEIGHT_TO_SAMPLE = 100
_SAMPLE_ERROR_SHARE = 0.01  # A sample is solved to this share of its own statistical error.


class Lagrangian(Protocol):
    """What `Iterate` has in common with its multi-class counterpart."""

    weights: np.ndarray
    pull: np.ndarray
    loss: float
    rows_gap: float
    movement: float
    sharpness: float

    @property
    def multipliers(self) -> np.ndarray: ...
    def move(self, direction: np.ndarray, slope: float, bend: float) -> float: ...
    def recentre(self, sharpness: float) -> None: ...
    def clear_rounding(self) -> None: ...
    def update(self) -> None: ...


def _gradient_size(iterate: Lagrangian) -> float:
    """The gradient's part of the duality gap."""
    gradient = iterate.weights - iterate.pull
    return 0.5 * float(gradient @ gradient)


def _step_along(iterate: Lagrangian, direction: np.ndarray) -> tuple[float, float]:
    """Returns the step, and the objective's slope downhill at its start: the decrement, for a Newton direction."""
    slope = float((iterate.weights - iterate.pull) @ direction)
    if not slope < 0:
        return 1.0, 0.0
    return iterate.move(direction, slope, float(direction @ direction)), -slope


def finishes_along(iterate: Lagrangian, direction: np.ndarray, least_decrement: float) -> bool:
    """Take a Newton step. True if it was small, also beside the multipliers' movement (Rockafellar's criterion B)."""
    _, decrement = _step_along(iterate, direction)
    return decrement <= min(least_decrement, _DECREMENT_SHARE * iterate.movement / iterate.sharpness)


def _newton_step(iterate: Iterate, least_decrement: float, control: Control) -> bool:
    return finishes_along(iterate, newton_direction(iterate, iterate.weights - iterate.pull, control), least_decrement)


def _minimise(iterate: Iterate, least_decrement: float, least_gradient: float, control: Control) -> None:
    for _ in range(_MAX_INNER_STEPS):
        if _gradient_size(iterate) <= least_gradient or control.is_out_of_time:
            return
        if _newton_step(iterate, least_decrement, control):
            return


def _approach_minimum(iterate: Iterate, least_decrement: float, least_gradient: float, control: Control) -> bool:
    """Step towards the minimum over the rows near a kink, or if they are many, by Newton. True if that is enough."""
    design, rows = iterate.design, iterate.rows
    if design.pass_cost < _LEAST_COST_TO_SHRINK or not 0 < len(near := iterate.rows_near_kinks()) < design.n_rows / 2:
        return _newton_step(iterate, least_decrement, control)
    subset, problem = design.take(near), iterate.problem.take(near)
    inner = Iterate(
        subset, problem, iterate.weights, rows.centres[near], iterate.sharpness, iterate.run, (iterate, near)
    )
    _minimise(inner, least_decrement, least_gradient, control)
    return _step_along(iterate, inner.weights - iterate.weights)[0] >= _LEAST_TRUSTED_STEP


def _assess(iterate: Lagrangian) -> tuple[float, Solution]:
    primal = iterate.loss + 0.5 * float(iterate.weights @ iterate.weights)
    gap = relative_gap(iterate.rows_gap + _gradient_size(iterate), primal)
    return primal, Solution(iterate.weights, iterate.multipliers, gap)


def _smooth_steps(iterate: Iterate, control: Control) -> Iterator[tuple[float, Solution]]:
    while True:
        yield _assess(iterate)
        _newton_step(iterate, 0.0, control)


def lagrangian_steps[Kind: Lagrangian](
    iterate: Kind, approach_minimum: Callable[[Kind, float, float, Control], bool], control: Control
) -> Iterator[tuple[float, Solution]]:
    aim = control.aim(is_smooth=False)
    is_minimised = is_at_floor = False
    highest_primal, last_rows_gap = 0.0, iterate.rows_gap
    while True:
        primal, solution = _assess(iterate)
        highest_primal = max(highest_primal, primal)
        if solution.gap <= control.tol and primal < _FALL_WITHOUT_DRIFT * highest_primal:
            iterate.clear_rounding()
            primal, solution = _assess(iterate)
            highest_primal = primal
            iterate.update()
        yield primal, solution
        # The gap has two parts: the rows', which recentring lowers, and the gradient's, which Newton steps lower.
        goal = 0.5 * aim * primal
        if is_minimised and iterate.rows_gap > goal:
            fall = last_rows_gap / iterate.rows_gap
            last_rows_gap = iterate.rows_gap
            is_at_floor = fall < _SLOW_FALL and last_rows_gap <= 0.5 * control.tol * primal and not is_at_floor
            if not is_at_floor:
                growth = 1.0 if fall > _FAST_FALL else _SHARPNESS_GROWTH
                iterate.recentre(iterate.sharpness * growth)
        is_last = is_at_floor or last_rows_gap <= goal or iterate.rows_gap <= goal
        least_decrement = 0.0 if is_last else _DECREMENT_SHARE * min(last_rows_gap, iterate.rows_gap)
        is_minimised = approach_minimum(iterate, least_decrement, max(goal, least_decrement), control)
        is_minimised |= _gradient_size(iterate) <= goal


def first_sharpness(design: Design, costs: np.ndarray, spread: float = 1.0) -> float:
    """For a hinge, where `spread` is that of the targets."""
    sharpness = _FIRST_SHARPNESS / spread
    if design.n_rows > _ROWS_A_WEIGHT_TO_INTERPOLATE * design.n_weights:
        return sharpness
    return min(sharpness, _FIRST_STIFFNESS / max(design.stiffness(costs), 1.0))


def _first_sharpness(design: Design, problem: Problem) -> float:
    if problem.is_squared:
        return SQUARED_SHARPNESS
    if problem.is_one_sided:
        return first_sharpness(design, problem.costs)
    return first_sharpness(design, problem.costs, float(problem.targets.std()) or abs(problem.targets[0]) or 1.0)


def _cold_start(design: Design, problem: Problem, control: Control, run: Map | None) -> Iterate:
    """Start from a rough solution on a sample of the rows, if they are many."""
    centres = np.zeros(design.n_rows)
    if design.n_rows < max(_ROWS_A_WEIGHT_TO_SAMPLE * design.n_weights, _LEAST_ROWS_TO_SAMPLE):
        return Iterate(design, problem, np.zeros(design.n_weights), centres, _first_sharpness(design, problem), run)
    rows = slice(None, None, _SAMPLE_STRIDE)
    sample = problem.take(rows)
    rough = _cold_start(design.take(rows), sample._replace(costs=_SAMPLE_STRIDE * sample.costs), control, run)
    _minimise(rough, _SAMPLE_ERROR_SHARE * rough.loss * design.n_weights / rough.design.n_rows, 0.0, control)
    sharpness = SQUARED_SHARPNESS if problem.is_squared else 2 * rough.sharpness
    return Iterate(design, problem, rough.weights, centres, sharpness, run)


def newton(design: Design, problem: Problem, start: Solution | None, control: Control, run: Map | None) -> Solution:
    if start is None:
        iterate = _cold_start(design, problem, control, run)
    else:
        has_centres = len(start.multipliers) and not problem.is_squared
        centres = np.array(start.multipliers) if has_centres else np.zeros(design.n_rows)
        iterate = Iterate(design, problem, np.array(start.weights), centres, _first_sharpness(design, problem), run)
    steps = (
        _smooth_steps(iterate, control) if problem.is_squared else lagrangian_steps(iterate, _approach_minimum, control)
    )
    return control.converge(steps, control.aim(problem.is_squared), start.iterations if start else 0)
