"""Newton steps on a working set's free variables, for problems so badly conditioned that SMO only creeps.

While no variable meets a bound, the optimum solves one linear system, whatever its condition. The step goes as far
as the first bound; that variable leaves the Cholesky factor, and the rest go on. SMO then frees others.
"""

from typing import NamedTuple

import numpy as np

from fastevo._native.bare import bare_helper

MAX_FREE = 768


class Face(NamedTuple):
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
def _list_free(face: Face, members: np.ndarray) -> int:
    """Choose as pivots the members farthest from their bounds, then list and count the other free ones."""
    count = 0
    for group in range(2):
        pivot, widest = 0, 0.0
        for k in range(len(members)):
            member = members[k]
            room = min(member.alpha - member.low, member.high - member.alpha)
            if member.group == group and room > 0 and count < len(face.moving):
                face.moving[count] = pivot if room > widest else k
                count += widest > 0
                if room > widest:
                    pivot, widest = k, room
        face.pivots[group] = pivot
    return count


@bare_helper
def _factorise(face: Face, count: int, matrix: np.ndarray, stride: int, members: np.ndarray) -> bool:
    """Set up the slope and the curvature's Cholesky factor. Returns False if the kernel is not positive enough."""
    for a in range(count):
        i, row = face.moving[a], face.factor[a]
        p = face.pivots[members[i].group]
        face.slope[a] = members[i].gradient - members[p].gradient
        for b in range(a, count):
            j = face.moving[b]
            q = face.pivots[members[j].group]
            row[b] = matrix[i * stride + j] - matrix[p * stride + j] - matrix[i * stride + q] + matrix[p * stride + q]
        # A ridge the size of the rounding errors makes flat directions long, so that they end at a bound.
        row[a] += 1e-15 * (count + 8) * (abs(matrix[i * stride + i]) + abs(matrix[p * stride + p]))
        for b in range(a):
            _subtract(row[a:count], face.factor[b, a], face.factor[b, a:])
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
def _solve_direction(face: Face, count: int) -> None:
    factor, direction = face.factor, face.direction[:count]
    for a in range(count):
        direction[a] = face.slope[a]
    for a in range(count):
        direction[a] /= factor[a, a]
        _subtract(direction[a + 1 :], direction[a], factor[a, a + 1 :])
    for a in range(count - 1, -1, -1):
        row, known, total = factor[a, a + 1 :], direction[a + 1 :], 0.0
        for b in range(len(known)):
            total += row[b] * known[b]
        direction[a] = (direction[a] - total) / factor[a, a]


@bare_helper
def _remove(face: Face, count: int, gone: int) -> None:
    """Fix a variable: rotate its row of the factor into the rows below, and leave it a row of the identity."""
    factor = face.factor
    for a in range(gone + 1, count):
        row, rest = factor[a, a:count], factor[gone, a:]
        length = np.sqrt(row[0] * row[0] + rest[0] * rest[0])
        cosine, sine = row[0] / length, rest[0] / length
        for b in range(len(row)):
            row[b], rest[b] = cosine * row[b] + sine * rest[b], cosine * rest[b] - sine * row[b]
    for a in range(count):
        factor[a, gone] = factor[gone, a] = 0
    factor[gone, gone], face.slope[gone], face.moving[gone] = 1, 0, -1


@bare_helper
def _move(members: np.ndarray, k: int, direction: float, step: float) -> None:
    member = members[k]
    edge = member.high if direction > 0 else member.low
    moved = min(max(member.alpha + step * direction, member.low), member.high)
    member.alpha = edge if step >= _room(members, k, direction) else moved


@bare_helper
def run_newton(face: Face, matrix: np.ndarray, stride: int, members: np.ndarray, saved: np.ndarray) -> None:
    """Move the free `members`, whose multipliers are as `saved`, to their optimum, and update all gradients."""
    count = _list_free(face, members)
    if not _factorise(face, count, matrix, stride, members):
        return
    for _ in range(count):
        _solve_direction(face, count)
        step, blocking, first_total, second_total = 1.0, -1, 0.0, 0.0
        for a in range(count):
            if face.moving[a] >= 0:
                group, room = members[face.moving[a]].group, _room(members, face.moving[a], face.direction[a])
                first_total -= face.direction[a] * (1 - group)
                second_total -= face.direction[a] * group
                if room < step:
                    step, blocking = room, a
        pivot_room = min(_room(members, face.pivots[0], first_total), _room(members, face.pivots[1], second_total))
        if not abs(first_total) + abs(second_total) < np.inf:
            break
        if pivot_room <= step:
            step, blocking = pivot_room, -1
        _move(members, face.pivots[0], first_total, step)
        _move(members, face.pivots[1], second_total, step)
        for a in range(count):
            if face.moving[a] >= 0:
                _move(members, face.moving[a], face.direction[a], step)
                face.slope[a] *= 1 - step
        if blocking < 0:
            break
        _remove(face, count, blocking)
    for i in range(len(members)):
        change = members[i].alpha - saved[i]
        for j in range(len(members) if change else 0):
            members[j].gradient -= change * matrix[i * stride + j]
