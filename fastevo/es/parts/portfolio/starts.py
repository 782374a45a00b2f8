"""Where each kind of run starts, how wide, and with what population."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from fastevo.es.core.restarts import most_growth
from fastevo.es.core.search import Search
from fastevo.es.parts.portfolio.schedule import WIDE_CYCLE, Kind

# All tuned on BBOB. Spreads are over the initial one; a pair gives a range, which is sampled on a log scale.
_FIRST_GROWTH = 4  # of the population, in the first wide run
_GROWTH = 1.5  # in each later one
_FUNNEL_SPREADS = (0.4, 0.6), (0.1, 0.4)  # in turn
_SCATTER_SPREADS = 0.1, 1.0
_HOP_SPREADS = 0.02, 0.5
_POLISH_SPREAD = 1e-3
# Of the integers, in a sample around the best point; tuned on knapsacks and bbob-mixint.
_LEAST_CHANGES = 2
_MOST_CHANGED_SHARE = 0.4


class Start(NamedTuple):
    point: np.ndarray
    popsize: int
    spread: Any  # a factor on each initial standard deviation, or on all


def _log_uniform(limits: tuple[float, float], rng: np.random.Generator) -> float:
    low, high = limits
    return low * (high / low) ** rng.random()


def anywhere(search: Search, rng: np.random.Generator) -> np.ndarray:
    """A start within finite bounds, or else from the initial distribution."""
    space = search.space
    near = space.start[space.coordinates()] + space.initial_stds * rng.standard_normal(space.n)
    return space.scattered(space.with_fixed(near[None])[0].clip(space.lower, space.upper), rng)


def _around_best(search: Search, spread: Any, rng: np.random.Generator) -> Any:
    """`spread`, raised for integers until several change at a time: the integer search has tried fewer."""
    space = search.space
    count = space.integer.sum()
    if not count:
        return spread
    chance = _log_uniform((min(_LEAST_CHANGES / count, _MOST_CHANGED_SHARE), _MOST_CHANGED_SHARE), rng)
    return np.maximum(spread, space.integer * -0.5 / ndtri(chance / 2) / space.initial_stds)


def plan(search: Search, kind: Kind, wide_runs: int, rng: np.random.Generator) -> Start:
    """The start of a run of this kind, which follows so many wide ones."""
    space, small = search.space, search.first_popsize
    best = search.progress.best_point if search.progress.best_evaluation else space.start
    growth = _FIRST_GROWTH * _GROWTH ** min(wide_runs, 100)
    large = int(small * min(growth, most_growth(small, space.n)))
    # Within generous bounds the first run is narrow. Restarts take all of the bounds, or anything in between.
    widening = 1.0 if space.is_plain else space.restart_stds / space.initial_stds
    match kind:
        case Kind.FIRST:
            return Start(best, small, 1.0)
        case Kind.DESCENT:
            return Start(anywhere(search, rng), small, 1.0)
        case Kind.SCATTER | Kind.SMALL_INDEPENDENT:
            return Start(anywhere(search, rng), small, _log_uniform(_SCATTER_SPREADS, rng) * widening)
        case Kind.LARGE_INDEPENDENT:
            return Start(space.scattered(space.start, rng), large, widening)
        case Kind.HOP:
            spread = _log_uniform(_HOP_SPREADS, rng) * widening ** rng.random()
            return Start(best, small, _around_best(search, spread, rng))
        case Kind.FUNNEL:
            spread = _log_uniform(_FUNNEL_SPREADS[wide_runs % WIDE_CYCLE], rng) * widening ** rng.random()
            return Start(best, large, _around_best(search, spread, rng))
        case _:
            return Start(best, small, _POLISH_SPREAD)
