"""The local method with which each kind of run begins. Each follows from its arguments alone, so it can be replayed."""

import math

import numpy as np

from fastevo.es.parts.local_search import Asking
from fastevo.es.parts.portfolio.axis_scan import scan
from fastevo.es.parts.portfolio.descent import Box, Descent, Outcome, side_by_side
from fastevo.es.parts.portfolio.integer_search import IntegerSearch
from fastevo.es.problem.space import Space

_SCAN_REACH = 5.0  # initial standard deviations from the start, where there is no bound; tuned on BBOB
_SNUG_BOUNDS = 4 * _SCAN_REACH  # a range of fewer initial standard deviations is scanned whole


def _box(space: Space) -> Box:
    coordinates = space.coordinates()
    return Box(space.initial_stds, space.lower[coordinates], space.upper[coordinates])


def descents(space: Space, starts: np.ndarray, earlier_best: float) -> Asking[list[Outcome]]:
    """One from each row."""
    return side_by_side([Descent(start, _box(space)).run(earlier_best) for start in starts])


def first_descent(space: Space, start: np.ndarray, seed: int) -> Asking[list[Outcome]]:
    """A descent that also finds out whether there may be other minima, and scans for them."""
    descent = Descent(start, _box(space))
    outcome = yield from descent.run(math.inf)
    if not math.isfinite(outcome.value) or outcome.verdict == "stalled":
        return [outcome]
    if outcome.verdict == "converged" and (yield from descent.is_bowl(np.random.default_rng(seed))):
        return [outcome._replace(verdict="bowl")]
    (scanned,) = yield from axis_scan(space, start, outcome.point, outcome.value)
    return [scanned if scanned.value < outcome.value else outcome]


def axis_scan(space: Space, start: np.ndarray, point: np.ndarray, value: float) -> Asking[list[Outcome]]:
    """A scan through `point`, which reaches beyond both it and `start`."""
    units, lower, upper = _box(space)
    integer = space.integer == 1
    reach = np.where(upper - lower < _SNUG_BOUNDS * units, np.inf, _SCAN_REACH * units)
    lower = np.maximum(lower, np.minimum(start, point) - reach)
    upper = np.minimum(upper, np.maximum(start, point) + reach)
    lower = np.where(integer, np.floor(lower), lower)
    upper = np.where(integer, np.ceil(upper) + 0.0, upper)
    return [Outcome("rough", *(yield from scan(point, value, lower, upper, integer)))]


def integer_search(space: Space, point: np.ndarray, value: float, seed: int, refits: bool) -> Asking[list[Outcome]]:
    return [Outcome("rough", *(yield from IntegerSearch(point, value, _box(space), space.integer, seed).run(refits)))]
