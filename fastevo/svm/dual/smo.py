"""Second-order SMO (Fan, Chen and Lin 2005) on a working set whose kernel matrix is stored.

Each step is two vectorised passes. The first applies the last step to the gradient and finds the variable that
most wants to rise; the second finds the partner whose fall gains the most.
"""

import numpy as np

from fastevo._native.bare import bare_helper
from fastevo._native.simd import (
    float_limits,
    full_like,
    largest,
    load,
    maximum,
    minimum,
    smallest,
    store,
    tag_of,
    tagged,
    width,
)

# Beside its matrix, a working set has these vectors: its gradient, its diagonal, and two *barriers* for each group. The
# first is 0 where the group may rise, else very negative. The second is 0 where it may fall, else very positive. Adding
# them to the gradient takes the place of a branch.
VECTORS = 6
_LEAST_CURVATURE = 1e-30

# One member of a working set. Multipliers stay in float64, so that they meet their constraints exactly.
MEMBER = np.dtype([("alpha", "f8"), ("low", "f8"), ("high", "f8"), ("gradient", "f8"), ("group", "i8")], align=True)


@bare_helper
def _set_barriers(barriers: np.ndarray, stride: int, members: np.ndarray, k: int) -> None:
    member, far = members[k], float_limits(barriers)[0]
    barriers[np.uint64(2 * member.group * stride + k)] = 0 if member.alpha < member.high else -far
    barriers[np.uint64((2 * member.group + 1) * stride + k)] = 0 if member.alpha > member.low else far


@bare_helper
def run_smo(
    matrix: np.ndarray, stride: int, vectors: np.ndarray, members: np.ndarray, groups: int, goal: float, max_steps: int
) -> int:
    """Update pairs of `members` until no group's violation exceeds `goal`. Returns the number of steps.

    The flat `matrix` and the `vectors` have one float type, and rows `stride` apart.
    """
    gradient, diagonal, barriers = vectors[:stride], vectors[stride : 2 * stride], vectors[2 * stride :]
    size, lanes = len(members), width(load(gradient, 0))
    far, epsilon = float_limits(gradient)
    flat = _LEAST_CURVATURE
    for k in range(size + lanes):
        gradient[k] = diagonal[k] = 0
        for side in range(4):
            barriers[side * stride + k] = far if side & 1 else -far
        if k < size:
            gradient[k] = members[k].gradient
            diagonal[k] = matrix[k * stride + k]
            _set_barriers(barriers, stride, members, k)
            # A curvature below the kernel's rounding error, or negative, counts as this much.
            flat = max(flat, abs(diagonal[k]) * epsilon)
    steps = idle = group = i = j = 0
    move = least = other_least = 0.0
    while steps < max_steps and idle < 2 * groups:
        if groups == 2:
            group = 1 - group
            least, other_least = other_least, least
        can_rise = 2 * group * stride
        can_fall = can_rise + stride
        best = full_like(load(gradient, 0), -2 * far)
        lowest = full_like(best, far)
        for k in range(0, size, lanes):
            updated = load(gradient, k) - (load(matrix, i * stride + k) - load(matrix, j * stride + k)) * move
            store(gradient, k, updated)
            # A tag costs the lowest bits, so measure from close by: the last step's least gradient.
            best = maximum(best, tagged(updated + load(barriers, can_rise + k) - least, k))
            lowest = minimum(lowest, updated + load(barriers, can_fall + k))
        i = min(tag_of(largest(best)), size - 1)
        least = smallest(lowest)
        most = gradient[i] + barriers[can_rise + i]
        move = 0.0
        idle += 1
        if not most - least > goal:
            continue
        best = full_like(best, 0)
        for k in range(0, size, lanes):
            slope = maximum(0, most - load(gradient, k) - load(barriers, can_fall + k))
            curvature = maximum(flat, load(diagonal, k) + diagonal[i] - load(matrix, i * stride + k) * 2)
            best = maximum(best, tagged(slope * slope / curvature, k))
        j = min(tag_of(largest(best)), size - 1)
        rising, falling = members[i], members[j]
        descent = np.float64(most) - gradient[j] - barriers[can_fall + j]
        if not descent > 0:
            continue
        bend = max(np.float64(diagonal[i]) + diagonal[j] - 2.0 * matrix[i * stride + j], flat)
        room_above = rising.high - rising.alpha
        room_below = falling.alpha - falling.low
        move = min(descent / bend, room_above, room_below)
        rising.alpha = rising.high if move == room_above else min(rising.alpha + move, rising.high)
        falling.alpha = falling.low if move == room_below else max(falling.alpha - move, falling.low)
        _set_barriers(barriers, stride, members, i)
        _set_barriers(barriers, stride, members, j)
        steps += 1
        idle = 0
    return steps
