"""Newton steps on a working set's free variables, for problems so badly conditioned that SMO only creeps.

While no variable meets a bound, the optimum solves one linear system, whatever its condition. The step goes as far
as the first bound; that variable leaves the Cholesky factor, and the rest go on. SMO then frees others.
"""

from typing import NamedTuple

import numpy as np

from fastevo._native.bare import bare_helper, lazy_unit

MAX_FREE = 768  # Beyond this many, factorising costs more than the steps that it saves.
_RIDGE = 1e-15  # for each variable, relative to the diagonal: the size of the rounding errors


class FreeSetFactor(NamedTuple):
    """The free variables. One *pivot* in each group takes up the others' changes, which keeps the group's sum."""

    factor: np.ndarray  # (free, free), upper triangle
    slope: np.ndarray
    direction: np.ndarray
    moving: np.ndarray  # each variable's place in the working set, or -1 once it has met a bound
    pivots: np.ndarray  # for each group


@bare_helper
def _room(members: np.ndarray, k: int, direction: float) -> float:
    """The longest step along `direction` that keeps a member in its box."""
    member = members[k]
    return ((member.high if direction > 0 else member.low) - member.alpha) / direction if direction else np.inf


@bare_helper
def _list_free(free_set: FreeSetFactor, members: np.ndarray) -> int:
    """Choose as pivots the members farthest from their bounds, then list and count the other free ones."""
    count = 0
    for group in range(2):
        pivot, widest = 0, 0.0
        for k in range(len(members)):
            member = members[k]
            room = min(member.alpha - member.low, member.high - member.alpha)
            if member.group == group and room > 0 and count < len(free_set.moving):
                if widest > 0:
                    free_set.moving[count] = pivot if room > widest else k
                    count += 1
                if room > widest:
                    pivot, widest = k, room
        free_set.pivots[group] = pivot
    return count


@bare_helper
def _factorise(free_set: FreeSetFactor, count: int, matrix: np.ndarray, stride: int, members: np.ndarray) -> bool:
    """Set up the slope and the curvature's Cholesky factor. Returns False if the kernel is not positive enough."""
    for a in range(count):
        i, row = free_set.moving[a], free_set.factor[a]
        p = free_set.pivots[members[i].group]
        free_set.slope[a] = members[i].gradient - members[p].gradient
        for b in range(a, count):
            j = free_set.moving[b]
            q = free_set.pivots[members[j].group]
            row[b] = matrix[i * stride + j] - matrix[p * stride + j] - matrix[i * stride + q] + matrix[p * stride + q]
        # A ridge the size of the rounding errors makes flat directions long, so that they end at a bound.
        row[a] += _RIDGE * (count + 8) * (abs(matrix[i * stride + i]) + abs(matrix[p * stride + p]))
        for b in range(a):
            _subtract(row[a:count], free_set.factor[b, a], free_set.factor[b, a:])
        if not row[a] > 0:
            return False
        _scale(row[a:count], 1 / np.sqrt(row[a]))
    return True


@bare_helper
def _scale(values: np.ndarray, factor: float) -> None:
    for k in range(len(values)):
        values[k] *= factor


@bare_helper
def _subtract(values: np.ndarray, factor: float, other: np.ndarray) -> None:
    for k in range(len(values)):
        values[k] -= factor * other[k]


@bare_helper
def _solve_direction(free_set: FreeSetFactor, count: int) -> None:
    factor, direction = free_set.factor, free_set.direction[:count]
    for a in range(count):
        direction[a] = free_set.slope[a]
    for a in range(count):
        direction[a] /= factor[a, a]
        _subtract(direction[a + 1 :], direction[a], factor[a, a + 1 :])
    for a in range(count - 1, -1, -1):
        row, known, total = factor[a, a + 1 :], direction[a + 1 :], 0.0
        for b in range(len(known)):
            total += row[b] * known[b]
        direction[a] = (direction[a] - total) / factor[a, a]


@bare_helper
def _remove(free_set: FreeSetFactor, count: int, gone: int) -> None:
    """Fix a variable: rotate its row of the factor into the rows below, and leave it a row of the identity."""
    factor = free_set.factor
    for a in range(gone + 1, count):
        row, rest = factor[a, a:count], factor[gone, a:]
        length = np.sqrt(row[0] * row[0] + rest[0] * rest[0])
        cosine, sine = row[0] / length, rest[0] / length
        for b in range(len(row)):
            row[b], rest[b] = cosine * row[b] + sine * rest[b], cosine * rest[b] - sine * row[b]
    for a in range(count):
        factor[a, gone] = factor[gone, a] = 0
    factor[gone, gone] = 1
    free_set.slope[gone] = 0
    free_set.moving[gone] = -1


@bare_helper
def _move(members: np.ndarray, k: int, direction: float, step: float) -> None:
    member = members[k]
    edge = member.high if direction > 0 else member.low
    moved = min(max(member.alpha + step * direction, member.low), member.high)
    member.alpha = edge if step >= _room(members, k, direction) else moved


@lazy_unit
def run_newton(
    free_set: FreeSetFactor, matrix: np.ndarray, stride: int, members: np.ndarray, saved: np.ndarray
) -> None:
    """Move the free `members`, whose multipliers are as `saved`, to their optimum, and update all gradients."""
    count = _list_free(free_set, members)
    if not _factorise(free_set, count, matrix, stride, members):
        return
    for _ in range(count):
        _solve_direction(free_set, count)
        step = 1.0
        blocking = -1
        first_total = second_total = 0.0
        for a in range(count):
            if free_set.moving[a] >= 0:
                group, room = (
                    members[free_set.moving[a]].group,
                    _room(members, free_set.moving[a], free_set.direction[a]),
                )
                if group == 0:
                    first_total -= free_set.direction[a]
                else:
                    second_total -= free_set.direction[a]
                if room < step:
                    step, blocking = room, a
        pivot_room = min(
            _room(members, free_set.pivots[0], first_total), _room(members, free_set.pivots[1], second_total)
        )
        if not abs(first_total) + abs(second_total) < np.inf:
            break
        if pivot_room <= step:
            step, blocking = pivot_room, -1
        _move(members, free_set.pivots[0], first_total, step)
        _move(members, free_set.pivots[1], second_total, step)
        for a in range(count):
            if free_set.moving[a] >= 0:
                _move(members, free_set.moving[a], free_set.direction[a], step)
                free_set.slope[a] *= 1 - step
        if blocking < 0:
            break
        _remove(free_set, count, blocking)
    for i in range(len(members)):
        change = members[i].alpha - saved[i]
        for j in range(len(members) if change else 0):
            members[j].gradient -= change * matrix[i * stride + j]
