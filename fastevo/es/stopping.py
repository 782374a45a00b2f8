"""When a run ends, and why."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fastevo._native.jit import helper
from fastevo.es.run import Run


class Tolerances(NamedTuple):
    """The thresholds of the stop tests. Names that pycma has keep its meaning.

    The defaults do not depend on the scale or offset of the objective.
    The "recent range" spans the best values of the last `10 + 30 n / popsize` generations.
    """

    maxiter: float = math.inf  # generations in one run
    tolx: float = 0.0  # every standard deviation is below this
    tolxrel: float = 1e-11  # ... or below this share of its initial value
    tolfun: float = 0.0  # the recent range and the generation's are below this
    tolfunhist: float = 0.0  # the recent range is below this
    tolfunrel: float = 0.0  # the generation's range is below this share of the median's descent
    tolfundigits: float = 1e-12  # the recent range is below this share of both the value and the descent
    tolrival: float = 1e-4  # the recent range is below this share of the gap to an earlier run's best
    tolflatfitness: float = 80  # generations in a row of equal values
    tolstagnation: float | None = None  # generations with no better best or median; 100 + 100 n^1.5 / popsize
    tolconditioncov: float = 1e14  # the condition number of the correlations
    tolfacupx: float = 1e30  # a standard deviation has grown by this factor
    tolupsigma: float = math.inf  # sigma has grown by this factor more than the largest scale


_DEFAULTS = Tolerances()
REASONS = {
    "tolx": "the steps have become negligible",
    "tolfun": "the values have stopped changing",
    "tolfunhist": "the best values have stopped changing",
    "tolfunrel": "the values differ little, relative to the progress made",
    "noeffectcoord": "the steps are below floating-point resolution",
    "noeffectaxis": "the steps along the shortest axis are below floating-point resolution",
    "tolrival": "the run has settled above an earlier one",
    "tolflatfitness": "the objective is flat wherever it was sampled",
    "tolstagnation": "the search has stagnated",
    "tolconditioncov": "the covariance matrix is too ill-conditioned to go on",
    "tolfacupx": "the steps are diverging: the objective may be unbounded below",
    "tolupsigma": "the search is creeping",
    "maxiter": "the limit on generations was reached",
}
(
    _X,
    _FUN,
    _FUNHIST,
    _FUNREL,
    _COORD,
    _AXIS,
    _RIVAL,
    _FLAT,
    _STAGNATION,
    _CONDITION,
    _FACUPX,
    _UPSIGMA,
    _MAXITER,
) = (1 << bit for bit in range(len(REASONS)))
CONVERGED = _X | _FUN | _FUNHIST | _FUNREL | _COORD
_ROUNDING = 1e-15
_FAILED_GENERATIONS = 80
_VALLEY = 1e8  # the condition number of a narrow one
_COLLAPSE = 300  # the recent range over the generation's own
_TIED, _NEARLY_TIED = 1e-13, 1e-9  # the generation's range over the value
_WIDEST_UNIT = 100.0  # bounds such as 1e20 stand for infinity, and must not loosen `tolxrel`
_GUESS_UNITS = 1e5  # nor must a spread of over this many times a variable's x0


def read_tolerances(given: Mapping[str, Any] | None) -> Tolerances:
    """The defaults with the user's replacements, checked."""
    if not given:
        return _DEFAULTS
    for name, value in given.items():
        if name not in Tolerances._fields:
            raise ValueError(f"unknown tolerance {name!r}: the names are {', '.join(Tolerances._fields)}")
        if not (isinstance(value, Real) and float(value) >= 0):
            raise ValueError(f"the tolerance {name} must be a number of at least 0, not {value!r}")
    return Tolerances(**{name: float(value) for name, value in given.items()})


def set_tolerances(run: Run, tolerances: Tolerances) -> None:
    values = tolerances._asdict()
    if tolerances.tolstagnation is None:
        values["tolstagnation"] = 100 + 100 * run.n**1.5 // run.popsize
    run.assign(values)


def change_tolerances(run: Run, tolerances: Tolerances) -> None:
    """Set the thresholds of a run under way, and judge its last generation by them."""
    set_tolerances(run, tolerances)
    if run.generation:
        with np.errstate(all="ignore"):
            ranked = not (run.pending and run.evaluated)  # or else newer values have overwritten its own
            run.stop = int(judge(run)) if ranked else _MAXITER * (run.generation >= run.maxiter)


@dataclass
class MeanWatch:
    """pycma's `tolxstagnation`, for callers that see every generation: the mean has stayed in one place."""

    place: np.ndarray | None = None
    arrival: int = 0  # the generation

    def note(self, run: Run, radius: float) -> None:
        if self.place is None or np.linalg.norm(run.mean - self.place) > radius:
            self.place, self.arrival = run.mean.copy(), run.generation

    def has_stalled(self, run: Run, generations: float, share: float) -> bool:
        """Whether it has stayed for more than `generations` and that share of the run."""
        return self.place is not None and run.generation - self.arrival > generations + share * run.generation


def reasons(run: Run) -> list[str]:
    """The names of the tests that the last generation met."""
    stop = run.stop
    return [name for bit, name in enumerate(REASONS) if stop >> bit & 1] if stop else []


@helper
def remember(run: Run) -> None:
    """Take note of the ranked generation's values, before the mean moves."""
    values, order, recent = run.values, run.order, run.recent_best
    best, median, worst = values[order[0]], values[order[run.popsize // 2]], values[order[run.popsize - 1]]
    if run.drifting:
        run.best, run.flat_since_best = best, 0
    else:
        if best < run.best or median < run.best_median:
            run.last_progress = run.generation
        run.flat_since_best += best == worst
        if best < run.best:
            run.best, run.flat_since_best = best, 0
            position, mean, stds, step = run.best_position, run.mean, run.sampled_stds, run.steps[order[0]]
            for i in range(run.n):
                position[i] = mean[i] + stds[i] * step[i]
    run.best_median = min(median, run.best_median)
    if run.first_median == math.inf:
        run.first_median = median
    run.varied |= best < worst
    run.flat_generations = 0 if best < worst else run.flat_generations + 1
    recent[(run.generation - 1) % run.window] = low = high = best
    for i in range(min(run.generation, run.window)):
        low, high = min(low, recent[i]), max(high, recent[i])
    run.recent_range = high - low


@helper
def judge(run: Run) -> int:
    """The bits of the tests that the run meets after its update."""
    values, order, spread = run.values, run.order, run.recent_range
    best, median, worst = values[order[0]], values[order[run.popsize // 2]], values[order[run.popsize - 1]]
    descent, idle = run.first_median - run.best_median, run.generation - run.last_progress
    stop = _judge_distribution(run)
    stop |= _FUN * (max(spread, worst - best) < run.tolfun)
    stop |= _FUNHIST * ((spread < run.tolfunhist) & (run.generation > 9))
    stop |= _FUNREL * ((worst - best < run.tolfunrel * descent) & (descent < math.inf))
    # A generation of failures is no plateau, however little patience the caller has with those.
    stop |= _FLAT * (run.flat_generations > max(run.tolflatfitness, _FAILED_GENERATIONS * (best == math.inf)))
    stop |= _STAGNATION * ((idle > run.tolstagnation) & (5 * idle > run.generation))
    if (run.generation >= run.window or stop) and run.varied and median < math.inf:
        # The median stands for the generation, since integer variables always send a few samples astray.
        spread = max(spread, median - best)
        settled = spread <= max(run.tolfundigits * min(abs(best), descent), _ROUNDING * abs(best))
        # Exact ties are as likely a terrace as a minimum, so they have to last longer.
        settled &= (spread > 0) | (idle >= run.tie_patience) | (run.drifting != 0)
        # A variable or direction that the objective ignores spoils the distribution of a run that is done.
        # So does a narrow valley, but there the values creep on. In a run that is done they are collapsing.
        gap = median - best
        collapsing = (spread > abs(best)) | (gap <= (_NEARLY_TIED if spread > _COLLAPSE * gap else _TIED) * abs(best))
        settled |= ((stop & (_CONDITION | _FACUPX | _AXIS)) != 0) & collapsing & (gap < run.tolfundigits * descent)
        # Outside such a valley no axis is far above the resolution. Drifting values cannot show a collapse.
        settled |= ((stop & _AXIS) != 0) & ((run.condition < _VALLEY) | (run.drifting != 0))
        settled |= run.flat_since_best > run.flat_patience  # widening keeps leading back to one plateau
        stop |= _FUN * (settled & (run.tolfundigits > 0))
        stop |= _RIVAL * (spread < run.tolrival * (best - run.rival))
    return stop & ~((CONVERGED | _AXIS) * run.unfinished) | _MAXITER * (run.generation >= run.maxiter)


@helper
def _judge_distribution(run: Run) -> int:
    sigma, mean, scales, initial, floors = run.sigma, run.mean, run.scales, run.initial_stds, run.min_stds
    tolx, tolxrel, growth, guess = run.tolx, run.tolxrel, run.tolfacupx, run.guess
    thinness = 0.1 / math.sqrt(run.condition)
    creep = sigma / (run.initial_sigma * run.tolupsigma)
    continuous = large = effective = thick = grown = keeping_up = 0
    for i in range(run.n):
        std, resolution, free = sigma * scales[i], 1.1e-16 * abs(mean[i]), floors[i] == 0
        continuous += free
        unit = min(initial[i], _WIDEST_UNIT, _GUESS_UNITS * abs(guess[i]) if guess[i] != 0 else _WIDEST_UNIT)
        large += free & (std >= max(tolx, tolxrel * unit))
        effective += free & (0.2 * std > resolution) & (std > 1e-150)
        thick += free & (thinness * std > resolution)
        grown += not std <= min(growth * initial[i], 1e150)
        keeping_up += scales[i] >= creep
    stop = _X * (large == 0) | _COORD * (effective == 0) | _AXIS * (thick == 0)
    stop *= (continuous > 0) & (run.varied != 0) & (grown == 0)
    stop |= _FACUPX * (grown > 0) | _UPSIGMA * (keeping_up == 0)
    return stop | _CONDITION * (run.condition > run.tolconditioncov)
