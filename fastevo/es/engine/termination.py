"""The stop tests of a run."""

import math

import numpy as np

from fastevo._native.jit import helper
from fastevo.es.engine.run import Run
from fastevo.es.stopping import Tolerances

# The bits of `run.stop`. They are stored, so each keeps its value.
TOL_X = 1 << 0
TOL_FUN = 1 << 1
TOL_FUN_HIST = 1 << 2
TOL_FUN_REL = 1 << 3
NO_EFFECT_COORD = 1 << 4
NO_EFFECT_AXIS = 1 << 5
TOL_RIVAL = 1 << 6
FLAT_FITNESS = 1 << 7
STAGNATION = 1 << 8
CONDITION_COV = 1 << 9
TOL_FAC_UP_X = 1 << 10
TOL_UP_SIGMA = 1 << 11
MAX_ITERATIONS = 1 << 12
CONVERGED = TOL_X | TOL_FUN | TOL_FUN_HIST | TOL_FUN_REL | NO_EFFECT_COORD
_DEGENERATE = CONDITION_COV | TOL_FAC_UP_X | NO_EFFECT_AXIS

REASONS = {
    TOL_X: ("tolx", "the steps have become negligible"),
    TOL_FUN: ("tolfun", "the values have stopped changing"),
    TOL_FUN_HIST: ("tolfunhist", "the best values have stopped changing"),
    TOL_FUN_REL: ("tolfunrel", "the values differ little, relative to the progress made"),
    NO_EFFECT_COORD: ("noeffectcoord", "the steps are below floating-point resolution"),
    NO_EFFECT_AXIS: ("noeffectaxis", "the steps along the shortest axis are below floating-point resolution"),
    TOL_RIVAL: ("tolrival", "the run has settled above an earlier one"),
    FLAT_FITNESS: ("tolflatfitness", "the objective is flat wherever it was sampled"),
    STAGNATION: ("tolstagnation", "the search has stagnated"),
    CONDITION_COV: ("tolconditioncov", "the covariance matrix is too ill-conditioned to go on"),
    TOL_FAC_UP_X: ("tolfacupx", "the steps are diverging: the objective may be unbounded below"),
    TOL_UP_SIGMA: ("tolupsigma", "the search is creeping"),
    MAX_ITERATIONS: ("maxiter", "the limit on generations was reached"),
}

# From Hansen's tutorial, appendix B.3: the shares of a standard deviation that must still move the mean.
_COORDINATE_STEP = 0.2
_AXIS_STEP = 0.1
_LEAST_HISTORY = 10  # generations before `tolfunhist` applies, as in pycma
_STAGNANT_SHARE = 5  # stagnation must also have lasted one generation in this many, as in pycma

# From float64.
_UNIT_ROUNDOFF = 1.1e-16
_ROUNDING = 1e-15  # the relative error of a value after a few operations
_SMALLEST_STD = 1e-150  # the square of a smaller one underflows
_LARGEST_STD = 1e150

# Tuned on valleys, plateaus and objectives that ignore a direction.
_FAILED_GENERATIONS = 80  # in a row with no finite value, before a run gives up
_VALLEY_CONDITION = 1e8  # of a narrow valley
_COLLAPSE_RATIO = 300  # the recent range over the generation's own
_TIED = 1e-13  # the generation's range over the value
_NEARLY_TIED = 1e-9
_WIDEST_UNIT = 100.0  # bounds such as 1e20 stand for infinity, and must not loosen `tolxrel`
_MAX_UNIT_OVER_X0 = 1e5  # nor must a spread of over this many times a variable's x0


def set_tolerances(run: Run, tolerances: Tolerances) -> None:
    values = tolerances._asdict()
    if tolerances.tolstagnation is None:
        values["tolstagnation"] = 100 + 100 * run.n**1.5 // run.popsize  # pycma's default
    run.assign(values)


def change_tolerances(run: Run, tolerances: Tolerances) -> None:
    """Set the thresholds of a run under way, and test its last generation against them."""
    set_tolerances(run, tolerances)
    if run.generation:
        with np.errstate(all="ignore"):
            run.stop = int(check_termination(run))


def reasons(run: Run) -> list[str]:
    """The names of the tests that the last generation met."""
    stop = run.stop
    if not stop:
        return []
    return [name for bit, (name, _) in REASONS.items() if stop & bit]


@helper
def _ranked_keys(run: Run) -> tuple[float, float, float]:
    """The generation's best, median and worst."""
    keys, order = run.keys, run.order
    return keys[order[0]], keys[order[run.popsize // 2]], keys[order[run.popsize - 1]]


@helper
def record_values(run: Run) -> None:
    """Take note of the ranked generation's keys, before the mean moves."""
    best, median, worst = _ranked_keys(run)
    if run.keys_drift:
        run.best = best
        run.flat_since_best = 0
    elif best < run.best:
        run.best = best
        run.flat_since_best = 0
        run.last_progress = run.generation
        position, mean, stds, step = run.best_position, run.mean, run.sampled_stds, run.steps[run.order[0]]
        for i in range(run.n):
            position[i] = mean[i] + stds[i] * step[i]
    else:
        if median < run.best_median:
            run.last_progress = run.generation
        if best == worst:
            run.flat_since_best += 1
    run.best_median = min(median, run.best_median)
    if run.first_median == math.inf:
        run.first_median = median
    if best < worst:
        run.has_varied = 1
        run.flat_generations = 0
    else:
        run.flat_generations += 1
    recent = run.recent_best
    recent[(run.generation - 1) % run.window] = best
    low = high = best
    for i in range(min(run.generation, run.window)):
        low = min(low, recent[i])
        high = max(high, recent[i])
    run.recent_range = high - low


@helper
def check_termination(run: Run) -> int:
    """The bits of the tests that the run meets after its update."""
    best, median, worst = _ranked_keys(run)
    descent = run.first_median - run.best_median
    idle = run.generation - run.last_progress
    stop = _check_distribution(run)
    if max(run.recent_range, worst - best) < run.tolfun:
        stop |= TOL_FUN
    if run.recent_range < run.tolfunhist and run.generation >= _LEAST_HISTORY:
        stop |= TOL_FUN_HIST
    if worst - best < run.tolfunrel * descent < math.inf:
        stop |= TOL_FUN_REL
    # A generation of failures is no plateau, however little patience the caller has with those.
    if run.flat_generations > run.tolflatfitness and (best < math.inf or run.flat_generations > _FAILED_GENERATIONS):
        stop |= FLAT_FITNESS
    if idle > run.tolstagnation and _STAGNANT_SHARE * idle > run.generation:
        stop |= STAGNATION
    if (run.generation >= run.window or stop) and run.has_varied and median < math.inf:
        # The median stands for the generation, since integer variables always send a few samples astray.
        spread = max(run.recent_range, median - best)
        if run.tolfundigits > 0 and _has_settled(run, stop, best, median - best, spread):
            stop |= TOL_FUN
        if spread < run.tolrival * (best - run.earlier_best):
            stop |= TOL_RIVAL
    if run.convergence_vetoed:
        stop &= ~(CONVERGED | NO_EFFECT_AXIS)
    if run.generation >= run.maxiter:
        stop |= MAX_ITERATIONS
    return stop


@helper
def _has_settled(run: Run, stop: int, best: float, gap: float, spread: float) -> bool:
    """Whether the values have stopped changing. `gap` is the generation's range, and `spread` the recent one."""
    descent = run.first_median - run.best_median
    if run.flat_since_best > run.flat_patience:
        return True  # widening keeps leading back to one plateau
    # Outside a narrow valley no axis is far above the resolution. Drifting keys cannot show a collapse.
    if stop & NO_EFFECT_AXIS and (run.condition < _VALLEY_CONDITION or run.keys_drift):
        return True
    # A variable or direction that the objective ignores spoils the distribution of a run that is done.
    # So does a narrow valley, but there the values creep on. In a run that is done they are collapsing.
    if stop & _DEGENERATE and gap < run.tolfundigits * descent:
        tie = _NEARLY_TIED if spread > _COLLAPSE_RATIO * gap else _TIED
        if spread > abs(best) or gap <= tie * abs(best):
            return True
    if spread == 0:
        # Exact ties are as likely a terrace as a minimum, so they have to last longer.
        return run.keys_drift != 0 or run.generation - run.last_progress >= run.tie_patience
    return spread <= max(run.tolfundigits * min(abs(best), descent), _ROUNDING * abs(best))


@helper
def _check_distribution(run: Run) -> int:
    """The tests on the standard deviations. The loop counts without branches, so that it vectorises."""
    sigma, mean, scales, initial, floors = run.sigma, run.mean, run.scales, run.initial_stds, run.min_stds
    tolx, tolxrel, growth, x0 = run.tolx, run.tolxrel, run.tolfacupx, run.x0
    shortest_axis = _AXIS_STEP / math.sqrt(run.condition)
    least_scale = sigma / (run.initial_sigma * run.tolupsigma)
    continuous = large = moving = moving_on_axis = grown = keeping_up = 0
    for i in range(run.n):
        std = sigma * scales[i]
        resolution = _UNIT_ROUNDOFF * abs(mean[i])
        is_continuous = floors[i] == 0
        unit = min(initial[i], _WIDEST_UNIT, _MAX_UNIT_OVER_X0 * abs(x0[i]) if x0[i] != 0 else _WIDEST_UNIT)
        continuous += is_continuous
        large += is_continuous & (std >= max(tolx, tolxrel * unit))
        moving += is_continuous & (_COORDINATE_STEP * std > resolution) & (std > _SMALLEST_STD)
        moving_on_axis += is_continuous & (shortest_axis * std > resolution)
        grown += not std <= min(growth * initial[i], _LARGEST_STD)
        keeping_up += scales[i] >= least_scale
    stop = 0
    if grown:
        stop |= TOL_FAC_UP_X
    elif continuous and run.has_varied:
        if not large:
            stop |= TOL_X
        if not moving:
            stop |= NO_EFFECT_COORD
        if not moving_on_axis:
            stop |= NO_EFFECT_AXIS
    if not keeping_up:
        stop |= TOL_UP_SIGMA
    if run.condition > run.tolconditioncov:
        stop |= CONDITION_COV
    return stop
