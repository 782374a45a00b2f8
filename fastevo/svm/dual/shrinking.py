"""Shrinking, in nested active sets.

When few variables lie near the margin they become an inner active set. The rest are set aside, and catch up in one
product once that set's gap has fallen far enough. The constants were tuned on the workloads in `bench/`.
"""

import numpy as np

from fastevo._native.bare import bare_helper, lazy_unit
from fastevo.svm.dual.gradient import update_gradient
from fastevo.svm.dual.job_queue import KernelWorkspace
from fastevo.svm.dual.kkt import list_near, share_near
from fastevo.svm.dual.programs import GOLDEN_MULTIPLIER
from fastevo.svm.dual.workspace import SolverWorkspace

MAX_DEPTH = 32
MOST_KEPT_SHARE = 0.8  # of an active set's variables, in the one within it
SAMPLE_ABOVE = 3000  # A cold start on more variables begins with
_SAMPLE_SHARE = 0.25  # this share of the rows, and solves it to
_SAMPLE_GOAL = 0.4  # this share of the gap.
_LEAST_SIZE = 32
_MARGIN = 0.12  # of the gap, within which a variable is near
_GOAL = 0.15  # of the gap, at which the others catch up
_MOST_NEAR_SHARE = 0.72  # as a sample shows it
# Catching up is dear. While a margin twice as wide holds under this share, it is taken, and the goal divided by this.
_FEW_NEAR_SHARE = 0.33
_WIDER_MARGIN_GAIN = 8


@bare_helper
def _enter(work: SolverWorkspace, count: int, goal: float) -> None:
    """Make the `count` variables that are listed after the active ones the next active set."""
    state = work.state[0]
    outer, inner = work.active_sets[state.depth], work.active_sets[state.depth + 1]
    inner.start = outer.stop
    inner.stop = outer.stop + count
    inner.goal = max(outer.goal, goal)
    for k in range(inner.start, inner.stop):
        work.saved[k] = work.variables.details[work.listed[k]].alpha
    state.depth += 1


@lazy_unit
def shrink(work: SolverWorkspace, active: np.ndarray) -> bool:
    """Start an inner active set, if few enough variables are near the margin."""
    state, variables = work.state[0], work.variables
    outer = work.active_sets[state.depth]
    margin = _MARGIN * state.gap
    goal = _GOAL * state.gap
    if state.depth == MAX_DEPTH - 1 or len(active) <= _LEAST_SIZE:
        return False
    if share_near(variables, active, margin) > _MOST_NEAR_SHARE:
        return False
    while goal > outer.goal and share_near(variables, active, 2 * margin) < _FEW_NEAR_SHARE:
        margin *= 2
        goal /= _WIDER_MARGIN_GAIN
    room = work.listed[outer.stop : outer.stop + int(MOST_KEPT_SHARE * len(active))]
    count = list_near(variables, active, margin, room)
    if count:
        _enter(work, count, goal)
    return count > 0


@lazy_unit
def shrink_to_sample(work: SolverWorkspace, active: np.ndarray) -> bool:
    """Start an inner active set on a sample of the rows. Its rough solution tells cheaply where the margin lies."""
    state = work.state[0]
    start = work.active_sets[state.depth].stop
    below = int(2.0**32 * _SAMPLE_SHARE ** (state.depth + 1.0))
    count = 0
    for variable in active:
        if work.variables.rows[variable] * GOLDEN_MULTIPLIER & 0xFFFFFFFF < below and count < len(active) // 2:
            work.listed[start + count] = variable
            count += 1
    if count:
        _enter(work, count, _SAMPLE_GOAL * state.gap)
    return count > 0


@lazy_unit
def unshrink(kernels: KernelWorkspace, work: SolverWorkspace, active: np.ndarray) -> None:
    """Return to the outer active set, whose other variables catch up."""
    state, stale = work.state[0], work.variables.candidates
    inner, outer = work.active_sets[state.depth], work.active_sets[state.depth - 1]
    n_stale = n_passed = 0
    for variable in work.listed[outer.start : outer.stop]:
        # Both lists are in order. Counting with the comparison leaves no branch to mispredict.
        is_active = active[np.uint64(min(n_passed, len(active) - 1))] == variable
        stale[np.uint64(n_stale)] = variable
        n_passed += is_active
        n_stale += 1 - is_active
    state.caching = False
    update_gradient(kernels, work, active, work.saved[inner.start :], stale[:n_stale])
    state.depth -= 1
