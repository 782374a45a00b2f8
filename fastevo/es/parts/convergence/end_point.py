"""Evaluates around the point at which a run has ended: is it a smooth minimum, and if not, what are the units?"""

import math
from typing import NamedTuple

import numpy as np

from fastevo.es.core.restarts import slack
from fastevo.es.core.search import Search
from fastevo.es.parts.local_search import Asking
from fastevo.es.stopping import Tolerances

_DEFAULT_TOLERANCES = Tolerances()
_MEASURABLE = 1e-13  # the least change of a value, as a share of it, that is clear of rounding
_MOST_NUMBERS = 2**20  # in the points of one probe
_BOTH_WAYS = np.array([1.0, -1.0])
# At the far steps, a parabola rises 16 times as much as at the near ones, and a kink 4 times.
_NEAR_AND_FAR = np.array([[1.0], [-1.0], [4.0], [-4.0]])
_PARABOLIC_RATIO = 12

# Tuned on convex problems with kinks, offsets and units from 1e-12 to 1e12, and on Rosenbrock's within huge bounds.
_FIRST_STEP = 1000  # standard deviations: far enough that the run's remaining error does not matter
_ASYMMETRY = 0.2  # of the rises on the two sides of a minimum, as a share of their sum
_VALLEY_CONDITION = 1e10  # beyond it, a descent along the valley may not show on any axis
_REACH = 1e8  # in magnitudes of a variable: one that changes nothing over this distance is ignored by the objective
_MOST_LENGTHENING = 30  # of a step in one round; a far longer one might overflow in the objective
_MOST_SHORTENING = 1e-6
_RESCALING_POWER = 0.6  # of the ratio of two rises: between a parabola's 0.5 and a kink's 1
_RESCALING_ROUNDS = 24
_BAND = 10  # the factor within which the rises along all axes are made equal
_LEVEL_OVER_RISE = 1e6  # how high a second run starts, over the typical first rise
_LEVEL_OVER_DESCENT = 0.1  # and at most
_LEAST_LEVEL = 1e-10  # as a share of the value
_GAIN_OVER_LEVEL = 1e-7  # that is negligible
_GAIN_OVER_VALUE = 1e-9  # likewise; a value below 1 counts as 1
_FAR_FROM_START = 1e6  # from here on, shorter ways from the start are tried, each a thousandth of the last
_WAY_BACK = 1e-3


class Finding(NamedTuple):
    tolerance: float  # a value that is lower by less is the same
    steps: np.ndarray | None  # the standard deviations for a second run; None at a smooth minimum


class EndPoint:
    """Everything is in search coordinates, in which a minimum on a bound is as smooth as any other."""

    def __init__(self, search: Search, position: np.ndarray, value: float) -> None:
        self.search = search
        self.position = position
        self.value = value
        run, space = search.run, search.space
        self.axes = (space.integer == 0).nonzero()[0]
        self.steps = np.minimum(_FIRST_STEP * np.maximum(run.stds(), np.spacing(abs(position))), run.max_stds)
        self.rises = np.zeros((space.n, 2))  # of the value, a step up and a step down each axis
        self.rounding = _MEASURABLE * abs(value)

    def examine(self) -> Asking[Finding]:
        search, run = self.search, self.search.run
        tolerance = self.rounding
        if search.settings.tolerances != _DEFAULT_TOLERANCES:  # the user may want less
            tolerance = max(tolerance, slack(run, self.value))
        if (steps := (yield from self._look_back())) is not None:
            return Finding(tolerance, steps)
        yield from self._measure(self.axes)
        if not self.rises.min() > self.rounding:
            yield from self._rescale(self.rounding, math.inf)
            self.axes = self.axes[abs(self.rises[self.axes]).max(axis=1) > self.rounding]
        if not self.axes.size or (yield from self._is_smooth_minimum()):
            return Finding(max(tolerance, self._negligible(abs(self.rises).max())), None)
        level = self._starting_level()
        yield from self._rescale(level / _BAND, level * _BAND)
        return Finding(max(tolerance, self._negligible(level)), self.steps)

    def _negligible(self, level: float) -> float:
        return min(_GAIN_OVER_LEVEL * level, _GAIN_OVER_VALUE * max(abs(self.value), 1))

    def _look_back(self) -> Asking[np.ndarray | None]:
        """Far out within generous bounds, rounding can close a valley. Steps for a lower point nearer the start."""
        space = self.search.space
        start = space.to_search(space.start)
        way = self.position - start
        distance = abs(way).max()
        if distance < _FAR_FROM_START:
            return None
        shares = _WAY_BACK ** np.arange(1, math.log(distance, 1 / _WAY_BACK) + 2)
        values = yield space.to_user(start + np.outer(shares, way))
        if not (values < self.value - self.rounding).any():
            return None
        return np.full(space.n, shares[np.nanargmin(values)] * distance)

    def _measure(self, axes: np.ndarray) -> Asking[None]:
        """Fill in these axes' rises. That to a failure is infinite."""
        space = self.search.space
        size = max(1, _MOST_NUMBERS // (2 * space.width))
        for first in range(0, len(axes), size):
            chosen = axes[first : first + size]
            moves = np.zeros((len(chosen), 2, space.n))
            moves[np.arange(len(chosen)), :, chosen] = self.steps[chosen, None] * _BOTH_WAYS
            rises = (yield space.to_user(self.position + moves.reshape(-1, space.n))) - self.value
            rises[~np.isfinite(rises)] = np.inf
            self.rises[chosen] = rises.reshape(-1, 2)

    def _rescale(self, least: float, most: float) -> Asking[None]:
        """Change the steps until each changes the value by more than `least`, and at most `most`."""
        axes, steps, search = self.axes, self.steps, self.search
        magnitudes = np.maximum(np.maximum(abs(self.position), search.space.initial_stds), 1)
        longest = np.minimum(_REACH * magnitudes, search.run.max_stds)
        for _ in range(_RESCALING_ROUNDS):
            change = abs(self.rises[axes]).max(axis=1)
            is_short = (change <= least) & (steps[axes] < longest[axes])
            is_wrong = is_short | ((change > most) & (change < np.inf))
            if not is_wrong.any():
                return
            wrong, change = axes[is_wrong], change[is_wrong]
            factors = np.where(change > 0, (_BAND * least / change) ** _RESCALING_POWER, np.inf)
            steps[wrong] = np.minimum(steps[wrong] * factors.clip(_MOST_SHORTENING, _MOST_LENGTHENING), longest[wrong])
            yield from self._measure(wrong)

    def _is_smooth_minimum(self) -> Asking[bool]:
        """Whether the value rises alike on both sides of each axis, and as a parabola along a diagonal."""
        axes, space = self.axes, self.search.space
        up, down = self.rises[axes].T
        is_symmetric = (abs(up - down) <= _ASYMMETRY * (up + down)) & (up + down < np.inf)
        if not is_symmetric.all() or self.search.run.condition >= _VALLEY_CONDITION:
            return False
        diagonal = np.zeros(space.n)
        diagonal[axes] = self.steps[axes] * (1 + np.sin(axes)) / 2  # irregular shares, so that it lies in no ridge
        rises = ((yield space.to_user(self.position + _NEAR_AND_FAR * diagonal)) - self.value).tolist()
        return sum(rises[2:]) > _PARABOLIC_RATIO * sum(rises[:2]) > 0

    def _starting_level(self) -> float:
        """How far above the value a second run should start, to have time to learn a ridge before it shrinks."""
        search, least = self.search, _LEAST_LEVEL * abs(self.value)
        typical = float(np.median(abs(self.rises[self.axes]).min(axis=1)))
        heights = search.run.first_median, search.progress.first_best(), self.value
        descent = max(height for height in heights if height < math.inf) - self.value
        return min(_LEVEL_OVER_RISE * max(typical, least), max(_LEVEL_OVER_DESCENT * descent, typical, least))
