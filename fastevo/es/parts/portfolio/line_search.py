"""The arithmetic of a descent's line search. `tried` has the value at each length, the origin's at 0."""

import math
from itertools import pairwise

# All tuned on BBOB.
WORTHWHILE = 0.02  # the share of a line search's gain that another trial must promise
_SHORTEST_RETREAT = 0.02  # of the shortest trial, if all are above the origin
_LONGEST_RETREAT = 0.5
_LONGEST_ADVANCE = 4  # over the best length
_EXACT_POINTS = 3  # up to so many, a tolerance below `WORTHWHILE` applies


def next_trial(tried: dict[float, float], slope: float, tolerance: float) -> float:
    """The minimum of a parabola through the best length and its neighbours, or 0 if it promises too little."""
    lengths = sorted(tried)
    best = min(lengths, key=tried.__getitem__)
    place = lengths.index(best)
    if place == 0 or len(lengths) == 2:
        shortest = lengths[1]
        bend = ((tried[shortest] - tried[0]) / shortest - slope) / shortest
        tilt = slope
        if place == 0:
            if not bend > 0:
                return 0.0
            return min(max(-slope / (2 * bend), _SHORTEST_RETREAT * shortest), _LONGEST_RETREAT * shortest)
    else:
        a, b, c = lengths[-3:] if best == lengths[-1] else lengths[place - 1 : place + 2]
        left = (tried[b] - tried[a]) / (b - a)
        right = (tried[c] - tried[b]) / (c - b)
        bend = (right - left) / (c - a)
        tilt = left + bend * (2 * best - a - b) - 2 * bend * best
    if not bend < math.inf:
        return 0.0
    length = _LONGEST_ADVANCE * best
    if bend > 0:
        length = min(-tilt / (2 * bend), length)
    promise = (best - length) * (tilt + bend * (length + best))
    if len(lengths) > _EXACT_POINTS:
        tolerance = max(tolerance, WORTHWHILE)
    is_new = length > 0 and length not in tried
    return length if is_new and promise > tolerance * (tried[0] - tried[best]) else 0.0


def is_one_valley(tried: dict[float, float], rounding: float) -> bool:
    """Whether the values fall to their lowest and then rise."""
    lengths = sorted(tried)
    place = lengths.index(min(tried, key=tried.__getitem__))
    outwards = [*pairwise(lengths[place::-1]), *pairwise(lengths[place:])]
    return not any(tried[outer] - tried[inner] < -rounding for inner, outer in outwards)
