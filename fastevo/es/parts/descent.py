"""A quasi-Newton descent on finite differences, for objectives that turn out to be smooth.

It is BFGS within a box, written as a generator that yields points and is sent their values. SciPy's
methods own the loop, so they could be neither saved half way nor stopped at the first sign of roughness.
"""

import math
from typing import NamedTuple

import numpy as np

from fastevo.es.parts.local_search import Asking

_EPSILON = float(np.finfo(float).eps)
_REACH = 1.5  # the longest step, in units for each variable
_NEAR = 1e-4  # a bound is, within this many units; no difference is as long
# The first Hessian is this share of the first step's curvature. BFGS soon mends steps that are too long.
_OPTIMISM = 1e-4
_WORTHWHILE = 0.02  # the share of a line search's gain that another trial must promise
_WIDEST_CONDITION = 1e10  # of the covariance that CMA-ES inherits: a kink has unbounded curvature


class Outcome(NamedTuple):
    """Where a descent ended, and why: "converged", "stalled", "rough" or "beaten"."""

    verdict: str
    point: np.ndarray
    value: float
    covariance: np.ndarray | None = None  # of the region in which the minimum should lie, if smooth


class Descent:
    """One descent. All lengths are in `units`, the initial standard deviations."""

    def __init__(self, start: np.ndarray, units: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> None:
        self.start, self.units, self.n = start, units, start.size
        self.lower, self.upper = (lower - start) / units, (upper - start) / units
        self.bounds = lower, upper
        self.x, self.value = np.zeros(self.n), math.nan
        self.hessian = np.eye(self.n)
        self.gains: list[float] = []  # of the steps so far
        self.prospect = 0.0  # a guess at the next
        self.bumps = 0  # line searches that met something other than one valley
        self.far = self.x, math.nan  # a distant point and its value

    def points(self, x: np.ndarray) -> np.ndarray:
        lower, upper = self.bounds
        inside = np.minimum(np.maximum(self.start + self.units * x, lower), upper)
        return np.where(x <= self.lower, lower, np.where(x >= self.upper, upper, inside))

    def run(self, earlier_best: float) -> Asking[Outcome]:
        """Descend until that stops paying. `earlier_best` is the best value known from elsewhere."""
        self.value = first = float((yield self.points(self.x[None]))[0])
        verdict = (yield from self._iterate(earlier_best)) if math.isfinite(first) else "rough"
        verdict = verdict if np.isfinite(self.hessian).all() else "rough"
        if verdict in ("rough", "beaten"):
            return Outcome(verdict, self.points(self.x), self.value)
        if verdict == "converged" and (yield from self._is_kink()):
            verdict = "stalled"
        curvatures, axes = np.linalg.eigh(self.hessian)
        curvatures = np.maximum(curvatures, curvatures[-1] / _WIDEST_CONDITION)
        variances = np.clip(3 * self.prospect / (self.n * curvatures), 1e-24, 1)
        root = self.units[:, None] * axes * np.sqrt(variances)
        return Outcome(verdict, self.points(self.x), self.value, root @ root.T)

    def _is_kink(self) -> Asking[bool]:
        """Whether the objective rises from here like a cone. BFGS can come to rest on any such edge."""
        is_free = np.minimum(self.x - self.lower, self.upper - self.x) > _NEAR
        step = is_free * np.random.default_rng(0).uniform(-_NEAR, _NEAR, self.n)
        near, far = (yield self.points(self.x + np.outer([1 / 16, 1], step))) - self.value
        return not abs(near) <= far / 64 + 1e-13 * abs(self.value)

    def is_bowl(self, rng: np.random.Generator) -> Asking[bool]:
        """Whether the objective is convex along a few long rays from where the descent stands."""
        ends = np.clip(self.x + 2 * rng.standard_normal((4, self.n)), self.lower, self.upper)
        shares = 4.0 ** np.arange(-4, 1)[:, None]
        values = yield self.points((self.x + shares[..., None] * (ends - self.x)).reshape(-1, self.n))
        slopes = (values.reshape(len(shares), -1) - self.value) / shares
        return bool((slopes[1:] >= slopes[:-1] - 0.1 * abs(slopes[:-1])).all())

    def _iterate(self, earlier_best: float) -> Asking[str]:
        gains, first, gradient = self.gains, self.value, (yield from self._gradient())
        reach, failed = _REACH * math.sqrt(self.n), False
        self.hessian *= 1e-3 * np.linalg.norm(gradient) / reach
        for _ in range(6 * (self.n + 5)):
            if not (np.isfinite(gradient).all() and np.isfinite(self.hessian).all() and self.hessian.trace() > 0):
                return "rough"
            direction, origin, before = self._direction(gradient), self.x, self.value
            descent = first - before
            negligible = max(1e-13 * min(abs(before), descent), 4 * _EPSILON * abs(before))
            # Bounds such as 1e20 stand for infinity, and must not loosen the test.
            is_tiny = (abs(direction) < 1e-11 * np.minimum(100 / self.units, 1)).all()
            if is_tiny or -gradient @ direction <= negligible:
                return "converged" if gains else "rough"
            promise = yield from self._line_search(direction * min(1, reach / np.linalg.norm(direction)), gradient)
            if self.value == before:
                if gains and promise < 100 * negligible:
                    return "converged"
                if failed or not gains:
                    return "stalled" if len(gains) > 2 else "rough"
                self.prospect, failed = min(1e-4 * self.prospect, promise), True
                gradient = yield from self._gradient()  # with finer differences
                continue
            step, self.prospect, failed = self.x - origin, before - self.value, False
            gains.append(self.prospect)
            if len(gains) > 3 and sum(gains[-3:]) < 1e-3 * (self.value - earlier_best):
                return "beaten"
            if self.bumps >= 2 + (len(gains) - 1) / 10:
                return "rough"
            reach = min(_REACH * math.sqrt(self.n), max(4 * float(np.linalg.norm(step)), reach / 3))
            previous, gradient = gradient, (yield from self._gradient())
            if len(gains) <= 5 and self._is_ripple(step, gradient - previous):
                return "rough"
            self._learn(step, gradient - previous)
        return "stalled"

    def _is_ripple(self, step: np.ndarray, change: np.ndarray) -> bool:
        """Whether the curvature along a step is far more than the rise to a distant point allows."""
        far, height = self.far
        overall = 2 * (height - self.value) / ((far - self.x) @ (far - self.x))
        return bool(step @ change > 15 * overall * (step @ step))

    def _gradient(self) -> Asking[np.ndarray]:
        """Forward differences along the Hessian's axes, so that a stiff direction cannot drown a soft one."""
        x, lengths, axes = self.x, np.full(self.n, 1e-6), np.eye(self.n)
        if self.gains:
            free = np.flatnonzero(np.minimum(x - self.lower, self.upper - x) > _NEAR)
            curvatures = self.hessian.diagonal().copy()
            curvatures[free], axes[np.ix_(free, free)] = np.linalg.eigh(self.hessian[np.ix_(free, free)])
            rise = 1e-7 * self.prospect + 4 * _EPSILON * abs(self.value)
            lengths = np.minimum(np.sqrt(rise / np.maximum(curvatures, 1e-300)), _NEAR / 10)
        lengths = np.maximum(lengths, 1e3 * _EPSILON * np.max(abs(x) + abs(self.start) / self.units))
        lengths = np.where(x + _NEAR >= self.upper, -lengths, lengths)
        values = yield self.points(x + (axes * lengths).T)
        return axes @ ((values - self.value) / lengths)

    def _direction(self, gradient: np.ndarray) -> np.ndarray:
        """The Newton step in the variables that are free to move."""
        low, high = self.x <= self.lower, self.x >= self.upper
        held = low & (gradient > 0) | high & (gradient < 0)
        while True:
            direction, free = np.zeros(self.n), np.flatnonzero(~held)
            curvatures, axes = np.linalg.eigh(self.hessian[free][:, free])
            curvatures = np.maximum(curvatures, _EPSILON * curvatures.max(initial=0))
            direction[free] = -axes @ (gradient[free] @ axes / curvatures)
            blocked = low & (direction < 0) | high & (direction > 0)
            if not blocked.any():
                return direction
            held |= blocked

    def _line_search(self, direction: np.ndarray, gradient: np.ndarray) -> Asking[float]:
        """Move to the lowest point found along the direction, which bends at the bounds.

        Returns the gain that the slope and the first trial had promised.
        """
        origin, first, slope = self.x, self.value, float(gradient @ direction)
        tried, t, last = {0.0: first}, 1.0, origin
        for _ in range(12):
            x = np.minimum(np.maximum(origin + t * direction, self.lower), self.upper)
            if np.array_equal(x, last) or -slope * t < _EPSILON * abs(first):
                break
            value, last = float((yield self.points(x[None]))[0]), x
            tried[t] = value if math.isfinite(value) else math.inf
            if not self.gains and len(tried) == 2:
                self.far = (x, tried[t]) if tried[t] > first else (origin, first)
            if tried[t] < self.value:
                self.x, self.value = x, value
            t = _next_trial(tried, slope, _WORTHWHILE if self.gains else 1e-6)
            if not t:
                break
        rises = np.diff([tried[t] for t in sorted(tried)])
        rises[: sorted(tried).index(min(tried, key=tried.__getitem__))] *= -1
        self.bumps += bool((rises < -1e3 * _EPSILON * abs(first)).any())
        bend = tried.get(1.0, first) - first - slope
        return slope * slope / (4 * bend) if 0 < bend < math.inf else math.inf

    def _learn(self, step: np.ndarray, change: np.ndarray) -> None:
        """The BFGS update, with Powell's damping."""
        curvature = step @ change
        if len(self.gains) == 1 and curvature > 0:
            self.hessian = np.eye(self.n) * (_OPTIMISM * curvature / (step @ step))
        image = self.hessian @ step
        expected = step @ image
        if not expected > 0:
            return
        if curvature < 0.2 * expected:
            share = 0.8 * expected / (expected - curvature)
            change, curvature = share * change + (1 - share) * image, 0.2 * expected
        self.hessian += np.outer(change, change / curvature) - np.outer(image, image / expected)


def _next_trial(tried: dict[float, float], slope: float, tolerance: float) -> float:
    """The minimum of a parabola through the best step and its neighbours, or 0 if it promises too little."""
    steps = sorted(tried)
    best = min(steps, key=tried.__getitem__)
    place, gain = steps.index(best), tried[0] - tried[best]
    if place == 0 or len(steps) == 2:
        t = steps[1]
        bend, tilt = ((tried[t] - tried[0]) / t - slope) / t, slope
        if place == 0:
            return min(max(-slope / (2 * bend), 0.02 * t), 0.5 * t) if bend > 0 else 0.0
    else:
        a, b, c = steps[-3:] if best == steps[-1] else steps[place - 1 : place + 2]
        left, right = (tried[b] - tried[a]) / (b - a), (tried[c] - tried[b]) / (c - b)
        bend = (right - left) / (c - a)
        tilt = left + bend * (2 * best - a - b) - 2 * bend * best
    if not bend < math.inf:
        return 0.0
    t = min(-tilt / (2 * bend), 4 * best) if bend > 0 else 4 * best
    promise = (best - t) * (tilt + bend * (t + best))
    enough = tolerance if len(steps) < 4 else max(tolerance, _WORTHWHILE)
    return t if promise > enough * gain and t > 0 and t not in tried else 0.0
