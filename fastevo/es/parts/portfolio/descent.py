"""A quasi-Newton descent on finite differences, for objectives that turn out to be smooth.

It is BFGS within a box, written as a generator that yields points and is sent their values. SciPy's
methods own the loop, so they could be neither saved half way nor stopped at the first sign of roughness.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from fastevo.es.parts.local_search import Asking
from fastevo.es.parts.portfolio.line_search import WORTHWHILE, is_one_valley, next_trial

type Verdict = Literal["converged", "bowl", "stalled", "rough", "beaten"]  # "bowl": converged, and it looks convex

_EPSILON = float(np.finfo(float).eps)
_VALUE_ROUNDING = 4 * _EPSILON  # of a value
_POINT_ROUNDING = 1e3 * _EPSILON  # the shortest difference, as a share of the point's size
_NEGLIGIBLE = 1e-13  # a gain, as a share of the value and of the descent so far
_TINY_STEP = 1e-11  # in units; as `tolxrel`
_WIDEST_UNIT = 100  # bounds such as 1e20 stand for infinity, and must not loosen that test
_POWELL_DAMPING = 0.2  # the least curvature of an update, over the expected one (Powell 1978)
_WIDEST_CONDITION = 1e10  # of the covariance that CMA-ES inherits: a kink has unbounded curvature
_LEAST_VARIANCE = 1e-24

# The rest is tuned on BBOB and on model fits. Lengths are in units.
_REACH = 1.5  # the longest step, for each variable
_REACH_GROWTH = 4  # over the last step
_REACH_SHRINKAGE = 3
_NEAR = 1e-4  # a bound is, within this distance; no difference is as long
_FIRST_DIFFERENCE = 1e-6
_DIFFERENCE_RISE = 1e-7  # that curvature may add to a difference, as a share of the expected gain
_FINER = 1e-4  # the factor on the expected gain after a line search has failed
_FIRST_CURVATURE = 1e-3  # so slight that the first step has the full reach
_INITIAL_HESSIAN_SHARE = 1e-4  # of the first step's curvature. BFGS soon mends steps that are too long.
_FIRST_LINE_TOLERANCE = 1e-6  # the first line search is exact, which solves a round bowl at once
_MOST_TRIALS = 12  # in a line search
_STEPS_PER_VARIABLE = 6
_EXTRA_STEPS = 30
_PROMISE_MARGIN = 100  # over a negligible gain, within which a failed line search is convergence
_RECENT_STEPS = 3
_HOPELESS = 1e-3  # their gain, as a share of the gap to an earlier best
_RIPPLE_STEPS = 5  # the first ones, which are tested for ripples
_RIPPLE_CURVATURE = 15  # over the curvature at large
_BUMPS = 2  # line searches that meet more than one valley, before the objective counts as rough
_STEPS_PER_BUMP = 10  # that excuse one more
_REGION_GAINS = 3  # the inherited distribution spans this many expected gains
_KINK_STEP = 1 / 16  # of a longer one. A parabola rises a 256th as much there, and a cone a 16th.
_KINK_RISE = 1 / 64
_RAYS = 4
_RAY_LENGTH = 2
_RAY_SHARES = 4.0 ** np.arange(-4, 1)[:, None]
_CONCAVITY = 0.1  # by which a slope along a ray may fall


class Box(NamedTuple):
    """The searched variables' initial standard deviations, and their bounds."""

    units: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


class Outcome(NamedTuple):
    """Where a descent ended, and why."""

    verdict: Verdict
    point: np.ndarray
    value: float
    covariance: np.ndarray | None = None  # of the region in which the minimum should lie, if smooth


class Descent:
    """One descent. Its own coordinates are in the box's units, from the start."""

    def __init__(self, start: np.ndarray, box: Box) -> None:
        self.start = start
        self.box = box
        self.n = start.size
        self.lower = (box.lower - start) / box.units
        self.upper = (box.upper - start) / box.units
        self.x = np.zeros(self.n)
        self.value = math.nan
        self.hessian = np.eye(self.n)
        self.gains: list[float] = []  # of the steps so far
        self.expected_gain = 0.0  # of the next
        self.bumps = 0  # line searches that met something other than one valley
        self.met_failure = False  # whether the latest line search met a value that is not finite
        self.far = self.x, math.nan  # a distant point and its value

    def points(self, x: np.ndarray) -> np.ndarray:
        units, lower, upper = self.box
        inside = np.minimum(np.maximum(self.start + units * x, lower), upper)
        return np.where(x <= self.lower, lower, np.where(x >= self.upper, upper, inside))

    def run(self, earlier_best: float) -> Asking[Outcome]:
        """Descend until that stops paying. `earlier_best` is the best value known from elsewhere."""
        self.value = float((yield self.points(self.x[None]))[0])
        verdict = (yield from self._iterate(earlier_best)) if math.isfinite(self.value) else "rough"
        if not np.isfinite(self.hessian).all():
            verdict = "rough"
        if verdict in ("rough", "beaten"):
            return Outcome(verdict, self.points(self.x), self.value)
        if verdict == "converged" and (self.met_failure or (yield from self._is_kink())):
            verdict = "stalled"
        curvatures, axes = np.linalg.eigh(self.hessian)
        curvatures = np.maximum(curvatures, curvatures[-1] / _WIDEST_CONDITION)
        variances = np.clip(_REGION_GAINS * self.expected_gain / (self.n * curvatures), _LEAST_VARIANCE, 1)
        root = self.box.units[:, None] * axes * np.sqrt(variances)
        return Outcome(verdict, self.points(self.x), self.value, root @ root.T)

    def _is_free(self) -> np.ndarray:
        return np.minimum(self.x - self.lower, self.upper - self.x) > _NEAR

    def _is_kink(self) -> Asking[bool]:
        """Whether the objective rises from here like a cone. BFGS can come to rest on any such edge."""
        step = np.where(self._is_free(), np.random.default_rng(0).uniform(-_NEAR, _NEAR, self.n), 0)
        near, far = (yield self.points(self.x + np.outer([_KINK_STEP, 1], step))) - self.value
        return not abs(near) <= _KINK_RISE * far + _NEGLIGIBLE * abs(self.value)

    def is_bowl(self, rng: np.random.Generator) -> Asking[bool]:
        """Whether the objective is convex along a few long rays from where the descent stands."""
        ends = np.clip(self.x + _RAY_LENGTH * rng.standard_normal((_RAYS, self.n)), self.lower, self.upper)
        values = yield self.points((self.x + _RAY_SHARES[..., None] * (ends - self.x)).reshape(-1, self.n))
        slopes = (values.reshape(-1, _RAYS) - self.value) / _RAY_SHARES
        return bool((slopes[1:] >= slopes[:-1] - _CONCAVITY * abs(slopes[:-1])).all())

    def _iterate(self, earlier_best: float) -> Asking[Verdict]:
        first_value = self.value
        gradient = yield from self._gradient()
        reach = longest = _REACH * math.sqrt(self.n)
        has_failed = False
        self.hessian *= _FIRST_CURVATURE * np.linalg.norm(gradient) / reach
        for _ in range(_STEPS_PER_VARIABLE * self.n + _EXTRA_STEPS):
            if not (np.isfinite(gradient).all() and np.isfinite(self.hessian).all() and self.hessian.trace() > 0):
                return "rough"
            origin, before = self.x, self.value
            direction = self._direction(gradient)
            negligible = max(_NEGLIGIBLE * min(abs(before), first_value - before), _VALUE_ROUNDING * abs(before))
            if -gradient @ direction <= negligible or self._is_tiny(direction):
                return "converged" if self.gains else "rough"
            promise = yield from self._line_search(direction * min(1, reach / np.linalg.norm(direction)), gradient)
            if self.value == before:
                if verdict := self._verdict_on_failure(promise < _PROMISE_MARGIN * negligible, has_failed):
                    return verdict
                has_failed = True
                self.expected_gain = min(_FINER * self.expected_gain, promise)
                gradient = yield from self._gradient()
                continue
            has_failed = False
            self.expected_gain = before - self.value
            self.gains.append(self.expected_gain)
            if verdict := self._verdict_on_gains(earlier_best):
                return verdict
            step = self.x - origin
            reach = min(longest, max(_REACH_GROWTH * float(np.linalg.norm(step)), reach / _REACH_SHRINKAGE))
            previous = gradient
            gradient = yield from self._gradient()
            if len(self.gains) <= _RIPPLE_STEPS and self._is_ripple(step, gradient - previous):
                return "rough"
            self._learn(step, gradient - previous)
        return "stalled"

    def _is_tiny(self, step: np.ndarray) -> bool:
        return bool((abs(step) < _TINY_STEP * np.minimum(_WIDEST_UNIT / self.box.units, 1)).all())

    def _verdict_on_failure(self, promised_nothing: bool, has_failed_before: bool) -> Verdict | None:
        """After a line search without a gain. None if finer differences are worth a try."""
        if not self.gains:
            return "rough"
        if promised_nothing:
            return "converged"
        if has_failed_before:
            return "stalled" if len(self.gains) >= _RECENT_STEPS else "rough"
        return None

    def _verdict_on_gains(self, earlier_best: float) -> Verdict | None:
        gains = self.gains
        if len(gains) > _RECENT_STEPS and sum(gains[-_RECENT_STEPS:]) < _HOPELESS * (self.value - earlier_best):
            return "beaten"
        if self.bumps >= _BUMPS + (len(gains) - 1) / _STEPS_PER_BUMP:
            return "rough"
        return None

    def _is_ripple(self, step: np.ndarray, change: np.ndarray) -> bool:
        """Whether the curvature along a step is far more than the rise to a distant point allows."""
        far, height = self.far
        overall = 2 * (height - self.value) / ((far - self.x) @ (far - self.x))
        return bool(step @ change > _RIPPLE_CURVATURE * overall * (step @ step))

    def _gradient(self) -> Asking[np.ndarray]:
        """Forward differences along the Hessian's axes, so that a stiff direction cannot drown a soft one."""
        x = self.x
        lengths = np.full(self.n, _FIRST_DIFFERENCE)
        axes = np.eye(self.n)
        if self.gains:
            free = np.flatnonzero(self._is_free())
            block = free[:, None], free
            curvatures = self.hessian.diagonal().copy()
            curvatures[free], axes[block] = np.linalg.eigh(self.hessian[block])
            rise = _DIFFERENCE_RISE * self.expected_gain + _VALUE_ROUNDING * abs(self.value)
            lengths = np.minimum(np.sqrt(rise / np.maximum(curvatures, np.finfo(float).tiny)), _NEAR / 10)
        lengths = np.maximum(lengths, _POINT_ROUNDING * np.max(abs(x) + abs(self.start) / self.box.units))
        lengths = np.where(x + _NEAR >= self.upper, -lengths, lengths)
        values = yield self.points(x + (axes * lengths).T)
        return axes @ ((values - self.value) / lengths)

    def _direction(self, gradient: np.ndarray) -> np.ndarray:
        """The Newton step in the variables that are free to move."""
        low, high = self.x <= self.lower, self.x >= self.upper
        held = low & (gradient > 0) | high & (gradient < 0)
        while True:
            free = np.flatnonzero(~held)
            curvatures, axes = np.linalg.eigh(self.hessian[free][:, free])
            curvatures = np.maximum(curvatures, _EPSILON * curvatures.max(initial=0))
            direction = np.zeros(self.n)
            direction[free] = -axes @ (gradient[free] @ axes / curvatures)
            blocked = low & (direction < 0) | high & (direction > 0)
            if not blocked.any():
                return direction
            held |= blocked

    def _line_search(self, direction: np.ndarray, gradient: np.ndarray) -> Asking[float]:
        """Move to the lowest point found along the direction, which bends at the bounds.

        Returns the gain that the slope and the first trial had promised.
        """
        origin, first = self.x, self.value
        slope = float(gradient @ direction)
        tried = {0.0: first}
        length = 1.0
        last = origin
        for _ in range(_MOST_TRIALS):
            x = np.minimum(np.maximum(origin + length * direction, self.lower), self.upper)
            if np.array_equal(x, last) or -slope * length < _EPSILON * abs(first):
                break
            last = x
            value = float((yield self.points(x[None]))[0])
            tried[length] = value = value if math.isfinite(value) else math.inf
            if not self.gains and len(tried) == 2:
                self.far = (x, value) if value > first else (origin, first)
            if value < self.value:
                self.x = x
                self.value = value
            length = next_trial(tried, slope, WORTHWHILE if self.gains else _FIRST_LINE_TOLERANCE)
            if not length:
                break
        self.met_failure = math.inf in tried.values()
        if not is_one_valley(tried, _POINT_ROUNDING * abs(first)):
            self.bumps += 1
        bend = tried.get(1.0, first) - first - slope
        return slope * slope / (4 * bend) if 0 < bend < math.inf else math.inf

    def _learn(self, step: np.ndarray, change: np.ndarray) -> None:
        """The BFGS update, with Powell's damping."""
        curvature = step @ change
        if len(self.gains) == 1 and curvature > 0:
            self.hessian = np.eye(self.n) * (_INITIAL_HESSIAN_SHARE * curvature / (step @ step))
        image = self.hessian @ step
        expected = step @ image
        if not expected > 0:
            return
        if curvature < _POWELL_DAMPING * expected:
            share = (1 - _POWELL_DAMPING) * expected / (expected - curvature)
            change = share * change + (1 - share) * image
            curvature = _POWELL_DAMPING * expected
        self.hessian += np.outer(change, change / curvature) - np.outer(image, image / expected)


def side_by_side[Result](methods: Sequence[Asking[Result]]) -> Asking[list[Result]]:
    """Several methods as one, which asks for the points of all at once, so that line searches idle no workers."""
    asked = {place: next(method) for place, method in enumerate(methods)}
    results: dict[int, Result] = {}
    while asked:
        values = yield np.concatenate(list(asked.values()))
        for place, points in list(asked.items()):
            own, values = values[: len(points)], values[len(points) :]
            try:
                asked[place] = methods[place].send(own)
            except StopIteration as end:
                results[place] = end.value
                del asked[place]
    return [results[place] for place in range(len(methods))]
