"""`solve`: chooses a method for each problem from the data's shape, and shares the work among threads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastevo._native.threads import thread_team
from fastevo.svm.linear.control import COORDINATE_DESCENT, NEWTON_STEPS, Control
from fastevo.svm.linear.coordinate import coordinate_descent
from fastevo.svm.linear.design import LANES, Design
from fastevo.svm.linear.direction import largest_side
from fastevo.svm.linear.hessian import cholesky_cost, hessian_cost
from fastevo.svm.linear.iterate import Map, count_chunks, in_turn
from fastevo.svm.linear.lasso import proximal_newton
from fastevo.svm.linear.newton import newton
from fastevo.svm.linear.problem import Problem, Solution

# What each method typically takes, as counted on tables, embeddings and text. Newton's method: so many Hessians,
# factorisations and passes, for a squared loss and for a hinge. Coordinate descent: passes, where rows are orthogonal.
_NEWTON_WORK = {True: (1.0, 6, 10), False: (3.0, 40, 30)}
_LEAST_PASSES = 10
_PASSES_ON_WIDE_DATA = 20.0
_MOST_PASSES = 500  # of coordinate descent, before Newton's method takes over
_PASSES_WORTH_A_START = 25  # in a Hessian's cost
_STARTING_PASSES = 6.0
_CLOSE_ENOUGH = 10  # times the aim: Newton's method is not worth starting for less
_WEIGHTS_ALWAYS_NEWTON = 48  # It is then as quick, and exact.
_LEAST_COST_FOR_THREADS = 2.5e4  # nanoseconds of a pass, below which threads only wait for Python's lock


def _descent_passes(design: Design, problem: Problem, lanes: int) -> tuple[float, bool]:
    """The passes that coordinate descent may take, and whether Newton's method would then cost far more."""
    if design.n_weights > largest_side(design):
        return _MOST_PASSES, True
    if design.n_weights <= _WEIGHTS_ALWAYS_NEWTON:
        return 0.0, False
    sample, stride = design.sample()
    hessians, factorisations, passes = _NEWTON_WORK[problem.is_squared]
    newton_cost = hessians * hessian_cost(sample) + factorisations * cholesky_cost(design.n_weights) / stride
    # A pass of coordinate descent is two products. In lanes, it serves all problems for about the cost of two.
    affordable = (newton_cost / sample.pass_cost + passes) / 2 * max(lanes / 2, 1)
    needed = _PASSES_ON_WIDE_DATA
    if design.n_rows > design.n_weights:
        needed = _LEAST_PASSES * (1 + design.stiffness(problem.costs))
    if needed < affordable:
        return min(2 * affordable, _MOST_PASSES), affordable > _MOST_PASSES
    # A few passes put most rows outside the margin, which makes the first Hessians cheap.
    is_worth_a_start = problem.is_one_sided and hessian_cost(sample) > _PASSES_WORTH_A_START * sample.pass_cost
    return (_STARTING_PASSES if is_worth_a_start else 0.0), False


def _feasible(problem: Problem, start: Solution | None) -> np.ndarray:
    if start is None or not len(start.multipliers):
        return np.zeros(len(problem.targets))
    multipliers = start.multipliers if problem.is_squared else start.multipliers.clip(-problem.costs, problem.costs)
    return np.where(multipliers * problem.targets > 0, multipliers, 0.0) if problem.is_one_sided else multipliers


def _descend_together(
    design: Design, problems: list[Problem], starts: Sequence[Solution | None], passes: float, control: Control
) -> list[Solution]:
    """Coordinate descent with a problem in each lane. Spare lanes repeat the last."""
    lanes = [min(lane, len(problems) - 1) for lane in range(LANES if len(problems) > 1 else 1)]
    targets = np.column_stack([problems[lane].targets for lane in lanes]).reshape(-1)
    costs = np.column_stack([problems[lane].costs for lane in lanes]).reshape(-1)
    multipliers = np.column_stack([_feasible(problems[lane], starts[lane]) for lane in lanes])
    joined = problems[0]._replace(targets=targets, costs=costs)
    return coordinate_descent(design, joined, multipliers, passes, control)[: len(problems)]


@contextmanager
def _team(threads: int, control: Control) -> Iterator[Map]:
    """Yield a `map` over threads. When one fails or is interrupted, the others' solves end too."""
    if threads == 1:
        yield in_turn
        return
    with thread_team(threads) as run:

        def share_out(task: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
            results, pending = [None] * len(items), iter(range(len(items)))

            def take_items(_: int) -> None:
                try:
                    for index in pending:
                        if control.is_cancelled:
                            return
                        with np.errstate(all="ignore"):
                            results[index] = task(items[index])
                except BaseException:
                    control.is_cancelled = True
                    raise

            run(take_items)
            return results

        try:
            yield share_out
        except BaseException:
            control.is_cancelled = True
            raise


def _groups(design: Design, n_problems: int, uses_descent: bool) -> list[np.ndarray]:
    """The problems that share passes. The groups are even in number, since threads usually are."""
    n_groups = n_problems
    if uses_descent and not design.is_dense and n_problems > 2:
        n_groups = 2 * -(-n_problems // (2 * LANES))
    return np.array_split(np.arange(n_problems), n_groups) if n_problems > 1 else [np.zeros(1, int)]


def solve(
    design: Design,
    pose: Callable[[int], Problem],
    starts: Sequence[Solution | None],
    is_l1: bool,
    control: Control,
    threads: int,
) -> tuple[list[Solution], int]:
    """The solution of `pose(k)` from each `starts[k]`, and the threads used. No solution depends on their number."""
    first = pose(0)
    lanes = 1 if design.is_dense else min(len(starts), LANES)
    passes, is_newton_costly = (0.0, False) if is_l1 else _descent_passes(design, first, lanes)
    groups = _groups(design, len(starts), passes > 0)
    if len(starts) == 1:
        threads = min(threads, count_chunks(design))
    else:
        threads = min(threads, len(groups)) if design.pass_cost >= _LEAST_COST_FOR_THREADS else 1

    close_enough = control.tol
    if not is_newton_costly:
        close_enough = min(_CLOSE_ENOUGH * control.aim(first.is_squared), control.tol)

    def solve_group(group: np.ndarray, run: Map | None = None) -> list[Solution]:
        problems = [pose(k) if k else first for k in group]
        points = [starts[k] for k in group]
        if passes:
            with control.timing(COORDINATE_DESCENT):
                points = list(_descend_together(design, problems, points, passes, control))
        solutions = []
        for problem, point in zip(problems, points, strict=True):
            if not (point and passes and (point.gap <= close_enough or control.must_stop(point.iterations))):
                with control.timing(NEWTON_STEPS):
                    point = (proximal_newton if is_l1 else newton)(design, problem, point, control, run)
            solutions.append(point)
            control.solved.append(point)
        return solutions

    with _team(threads, control) as run:
        results = [solve_group(groups[0], run)] if len(starts) == 1 else run(solve_group, groups)
    return [solution for group in results for solution in group], threads
