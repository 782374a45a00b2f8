"""A global search along every axis at once, for as long as the variables' effects add up.

Each axis is searched by Brent-STEP (Baudis and Posik 2015). One round shows if the variables interact.
"""

import math

import numpy as np

from fastevo.es.parts.local_search import Asking

_GOLDEN = (3 - math.sqrt(5)) / 2
_ROUNDING = 1e-14  # of the value, for each variable
# All tuned on BBOB's separable functions.
_INTERACTION = 1e-3  # the most that is tolerated, as a share of the separate effects
_PATIENCE = 40  # rounds without a real gain
_MOST_ROUNDS = 200
_EXPLORATION_INTERVAL = 10  # rounds between two that ignore the parabolas
_REAL_GAIN = 1e-9  # as a share of the median rise
_LEAST_PROMISE = 1e-12  # of a parabola, as a share of the mean rise
_UNDERCUT = 0.01  # by which a gap should reach below the best value, as a share of the median rise
_LOPSIDED = 10  # the ratio of a bracket's two sides


def scan(
    point: np.ndarray, value: float, lower: np.ndarray, upper: np.ndarray, integer: np.ndarray
) -> Asking[tuple[np.ndarray, float]]:
    """The best point found within a finite box, and its value. `integer` marks the axes of whole numbers."""
    n = point.size
    idle = 0
    # A row for each axis: the places tried, and their values over that of `point`.
    places = point[:, None].copy()
    rises = np.zeros((n, 1))
    farther, nearer = np.where(point - lower > upper - point, (lower, upper), (upper, lower))
    opening = [point + _GOLDEN * (farther - point), farther, np.where(nearer == point, (point + farther) / 2, nearer)]
    for turn in range(_MOST_ROUNDS):
        if turn < len(opening):
            probes = np.where(integer, np.rint(opening[turn]) + 0.0, opening[turn])
        else:
            probes = _next_places(places, rises, integer, turn % _EXPLORATION_INTERVAL == 0)
        if not turn:  # this round must move every variable
            probes = np.where(probes == point, farther, probes)
        is_tried = places == probes[:, None]
        is_new = ~(integer & is_tried.any(axis=1))
        changes = rises[np.arange(n), is_tried.argmax(axis=1)]
        if is_new.any():
            changes[is_new] = (yield np.where(np.eye(n, dtype=bool), probes, point)[is_new]) - value
        if not np.isfinite(changes).all():
            break
        places = np.column_stack([places, probes])
        rises = np.column_stack([rises, changes])
        moved = changes < 0 if turn else np.ones(n, bool)
        idle += 1
        if moved.any():
            joint = np.where(moved, probes, point)
            expected = value + changes[moved].sum()
            found = float((yield joint[None])[0]) if moved.sum() > 1 else expected
            if not abs(found - expected) <= _INTERACTION * abs(changes[moved]).sum() + _ROUNDING * n * abs(value):
                break
            if turn:
                if value - found >= _REAL_GAIN * np.median(rises):
                    idle = 0
                point, value = joint, found
                rises = rises - np.where(moved, changes, 0)[:, None]
        if idle > _PATIENCE or not rises.any():
            break
    return point, value


def _next_places(places: np.ndarray, rises: np.ndarray, integer: np.ndarray, explore: bool) -> np.ndarray:
    """On each axis the lowest parabola's vertex if it promises a gain, or else the likeliest gap's middle."""
    axes, order = np.arange(len(places)), places.argsort(axis=1)
    x, y = places[axes[:, None], order], rises[axes[:, None], order]
    y -= y.min(axis=1, keepdims=True)
    least_promise = _LEAST_PROMISE * y.mean(axis=1, keepdims=True)
    widths = np.diff(x)
    roots = np.sqrt(y + _UNDERCUT * np.median(y, axis=1, keepdims=True) + least_promise)
    # The gap in which the gentlest parabola would reach below the best value.
    room = np.where(integer[:, None] & (widths <= 1), 0, widths)
    gap = np.nan_to_num(room / (roots[:, 1:] + roots[:, :-1])).argmax(axis=1)
    middles = x[axes, gap] + widths[axes, gap] / 2
    slopes = np.diff(y) / widths
    left, right = slopes[:, :-1], slopes[:, 1:]
    bends = (right - left) / (widths[:, :-1] + widths[:, 1:])
    shifts = -(left + bends * widths[:, :-1]) / (2 * bends)
    lows = np.where((left < 0) & (right > 0) & (bends < np.inf), y[:, 1:-1] - bends * shifts**2, np.inf)
    best = lows.argmin(axis=1)
    # A vertex that hugs its middle point would shrink a lopsided bracket only slowly.
    before, after, shift = widths[axes, best], widths[axes, best + 1], shifts[axes, best]
    lopsided = np.maximum(before, after) > _LOPSIDED * np.minimum(before, after)
    shift = np.where(lopsided, np.where(after > before, 1, -1) * np.sqrt(before * after), shift)
    vertices = x[axes, best + 1] + shift
    if integer.any():
        vertices = np.where(integer, np.rint(vertices) + 0.0, vertices)
        middles = np.where(integer, np.rint(middles) + 0.0, middles)
        lows[integer & (places == vertices[:, None]).any(axis=1)] = np.inf
    return np.where((lows[axes, best] < -least_promise[:, 0]) & (not explore), vertices, middles)
