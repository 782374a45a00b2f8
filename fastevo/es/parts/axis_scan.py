"""A global search along every axis at once, for as long as the variables' effects add up.

Each axis is searched by Brent-STEP (Baudis and Posik 2015). One round shows if the variables interact.
"""

import math

import numpy as np

from fastevo.es.parts.local_search import Asking

_INTERACTION = 1e-3  # the most that is tolerated, as a share of the separate effects
_PATIENCE, _MOST_ROUNDS = 40, 200
_GOLDEN = (3 - math.sqrt(5)) / 2


def scan(point: np.ndarray, value: float, lower: np.ndarray, upper: np.ndarray) -> Asking[tuple[np.ndarray, float]]:
    """The best point found within a finite box, and its value."""
    n, idle = point.size, 0
    # A row for each axis: the places tried, and their values over that of `point`.
    places, rises = point[:, None].copy(), np.zeros((n, 1))
    farther, nearer = np.where(point - lower > upper - point, (lower, upper), (upper, lower))
    opening = [point + _GOLDEN * (farther - point), farther, np.where(nearer == point, (point + farther) / 2, nearer)]
    for turn in range(_MOST_ROUNDS):
        probes = opening[turn] if turn < len(opening) else _next_places(places, rises, turn % 10 == 0)
        changes = (yield np.where(np.eye(n, dtype=bool), probes, point)) - value
        if not np.isfinite(changes).all():
            break
        places, rises = np.column_stack([places, probes]), np.column_stack([rises, changes])
        moved = changes < 0 if turn else np.ones(n, bool)
        idle += 1
        if moved.any():
            joint, expected = np.where(moved, probes, point), value + changes[moved].sum()
            found = float((yield joint[None])[0]) if moved.sum() > 1 else expected
            if not abs(found - expected) <= _INTERACTION * abs(changes[moved]).sum() + 1e-14 * n * abs(value):
                break
            if turn:
                idle = idle if value - found < 1e-9 * np.median(rises) else 0
                point, value, rises = joint, found, rises - (moved * changes)[:, None]
        if idle > _PATIENCE or not rises.any():
            break
    return point, value


def _next_places(places: np.ndarray, rises: np.ndarray, explore: bool) -> np.ndarray:
    """On each axis the lowest parabola's vertex if it promises a gain, or else the likeliest gap's middle."""
    axes, order = np.arange(len(places)), places.argsort(axis=1)
    x, y = places[axes[:, None], order], rises[axes[:, None], order]
    y -= y.min(axis=1, keepdims=True)
    gain, widths = 1e-12 * y.mean(axis=1, keepdims=True), np.diff(x)
    roots = np.sqrt(y + 0.01 * np.median(y, axis=1, keepdims=True) + gain)
    # The gap in which the gentlest parabola would reach below the best value.
    gap = np.nan_to_num(widths / (roots[:, 1:] + roots[:, :-1])).argmax(axis=1)
    middles = x[axes, gap] + widths[axes, gap] / 2
    slopes = np.diff(y) / widths
    left, right = slopes[:, :-1], slopes[:, 1:]
    bends = (right - left) / (widths[:, :-1] + widths[:, 1:])
    shifts = -(left + bends * widths[:, :-1]) / (2 * bends)
    lows = np.where((left < 0) & (right > 0) & (bends < np.inf), y[:, 1:-1] - bends * shifts**2, np.inf)
    best = lows.argmin(axis=1)
    # A vertex that hugs its middle point would shrink a lopsided bracket only slowly.
    before, after, shift = widths[axes, best], widths[axes, best + 1], shifts[axes, best]
    lopsided = np.maximum(before, after) > 10 * np.minimum(before, after)
    shift = np.where(lopsided, np.where(after > before, 1, -1) * np.sqrt(before * after), shift)
    return np.where((lows[axes, best] < -gain[:, 0]) & (not explore), x[axes, best + 1] + shift, middles)
