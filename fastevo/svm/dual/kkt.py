"""Reading the KKT conditions: the gap, the next working set, and which variables can be set aside.

A variable that can rise violates the conditions when its gradient exceeds that of one in its group that can fall.
The *gap* is the largest such difference.
"""

from typing import NamedTuple

import numpy as np

from fastevo._native.bare import bare_helper, bare_unit

# Bits of a variable's status. The group's number is above them.
CAN_RISE = 1
CAN_FALL = 2
FREE = CAN_RISE | CAN_FALL
GROUP_SHIFT = 2
CHOSEN = 8
BINS = 64  # of a histogram of violations, from a sample of
_SAMPLE_PER_CHOICE = 32  # so many of those that are wanted, and at most
_LARGEST_SAMPLE = 4096  # variables
_BELOW_ONE = 0.999
_SAMPLE = 256  # variables that tell a share

# The extremes of one group's gradient among variables that can rise and fall, and its mean over the free ones.
EXTENT = np.dtype([("most", "f8"), ("least", "f8"), ("level", "f8"), ("free", "i8")], align=True)


class Variables(NamedTuple):
    """What every pass over the variables reads. The rest is in `details`, which few passes touch."""

    gradient: np.ndarray
    status: np.ndarray
    rows: np.ndarray  # the row of the data behind each variable
    details: np.ndarray  # DETAIL records
    extents: np.ndarray  # EXTENT records, one for each group
    candidates: np.ndarray  # room for a list of variables
    histogram: np.ndarray


DETAIL = np.dtype(
    [
        ("alpha", "f8"),
        ("low", "f8"),
        ("high", "f8"),
        ("linear", "f8"),
        ("bound_when_exact", "f8"),  # the state's error bound when the gradient was last recomputed
        ("checked_alpha", "f8"),  # the multiplier at the last check
        ("place", "i8"),  # the column in the row cache
    ],
    align=True,
)
# By status, for group 0. Looking these up leaves the passes without branches.
_RISE_BARRIER = np.array([-np.inf, 0, -np.inf, 0, -np.inf, -np.inf, -np.inf, -np.inf])
_FALL_BARRIER = np.array([np.inf, np.inf, 0, 0, np.inf, np.inf, np.inf, np.inf])
_IS_FREE = np.array([0.0, 0, 0, 1, 0, 0, 0, 0])


@bare_helper
def set_alpha(variables: Variables, variable: int, alpha: float, group: int) -> None:
    detail = variables.details[variable]
    detail.alpha = alpha
    status = group << GROUP_SHIFT
    if alpha < detail.high:
        status |= CAN_RISE
    if alpha > detail.low:
        status |= CAN_FALL
    variables.status[variable] = status


@bare_unit
def measure_gap(variables: Variables, active: np.ndarray, groups: int) -> float:
    """Fill in the extents of the active variables and return their gap, or NaN if a gradient is not finite."""
    gap = -np.inf
    for group in range(groups):
        most, least = -np.inf, np.inf
        free_sum = free = 0.0
        for variable in active:
            gradient = variables.gradient[variable]
            kind = np.uint64((variables.status[variable] ^ group << GROUP_SHIFT) & 7)
            rise, fall = gradient + _RISE_BARRIER[kind], gradient + _FALL_BARRIER[kind]
            most = rise if rise > most else most
            least = fall if fall < least else least
            free_sum += gradient * _IS_FREE[kind]
            free += _IS_FREE[kind]
        if free_sum != free_sum:
            return np.nan
        extent = variables.extents[group]
        extent.most = most
        extent.least = least
        extent.free = free
        if free:
            extent.level = free_sum / free
        else:
            extent.level = least if most == -np.inf else most if least == np.inf else (most + least) / 2
        gap = max(gap, most - least)
    return gap


@bare_helper
def _cutoff(variables: Variables, active: np.ndarray, status: int, edge: float, span: float, wanted: int) -> float:
    """How far from `edge`, as a share of `span`, the `wanted` nearest variables reach. Judged from a sample."""
    histogram, step = variables.histogram, max(wanted // _SAMPLE_PER_CHOICE, len(active) // _LARGEST_SAMPLE) | 1
    mask = ~(FREE ^ status & FREE)  # ignores the other direction
    for k in range(BINS):
        histogram[k] = 0
    for k in range(0, len(active), step):
        distance = (variables.gradient[active[k]] - edge) / span
        eligible = (variables.status[active[k]] & mask == status) & (distance < 1)
        # The square root makes the bins finest near the edge. Others add nothing, which leaves no branch.
        histogram[np.uint64(np.sqrt(min(abs(distance), _BELOW_ONE)) * BINS)] += step * eligible
    found = 0
    for k in range(BINS):
        found += histogram[k]
        if found >= wanted:
            return (k + 1) * (k + 1) / (BINS * BINS)
    return 1.0


@bare_helper
def add_violators(
    variables: Variables,
    active: np.ndarray,
    status: int,
    wanted: int,
    spread: float,
    chosen: np.ndarray,
    count: int,
) -> int:
    """Append to `chosen[:count]` the worst violator with `status`, and others from the `spread * wanted` worst.

    `status` names a group and CAN_RISE or CAN_FALL. Returns the new count.
    """
    extent = variables.extents[status >> GROUP_SHIFT]
    if not extent.most > extent.least:
        return count
    sign, edge = (1.0, extent.most) if status & CAN_RISE else (-1.0, extent.least)
    span = sign * (extent.least - extent.most)
    reach = _cutoff(variables, active, status, edge, span, int(spread * wanted)) * abs(span)
    mask = ~(FREE ^ status & FREE)
    found = 0
    worst = -1
    # Counting with the comparison, here and below, leaves no branch to mispredict.
    for variable in active:
        distance = sign * (edge - variables.gradient[variable])
        eligible = (variables.status[variable] & mask == status) & (distance < reach)
        variables.candidates[np.uint64(found)] = variable
        worst = found if eligible & (distance <= 0) else worst
        found += eligible
    # An even stride through the candidates spreads the choice over the data, also among ties.
    taken = min(found, wanted)
    for k in range(taken):
        variable = variables.candidates[(max(worst, 0) + k * found // taken) % found]
        variables.status[variable] |= CHOSEN
        chosen[count + k] = variable
    return count + taken


@bare_helper
def is_near(variables: Variables, variable: int, margin: float) -> bool:
    """Whether the variable is free, violates its group's level, or would if that moved by `margin`."""
    status = variables.status[variable]
    offset = variables.gradient[variable] - variables.extents[status >> GROUP_SHIFT & 1].level
    return bool(((status & CAN_RISE != 0) & (offset >= -margin)) | ((status & CAN_FALL != 0) & (offset <= margin)))


@bare_helper
def share_near(variables: Variables, active: np.ndarray, margin: float) -> float:
    """The share of the active variables that are near the margin, judged from a sample."""
    step, near = len(active) // _SAMPLE | 1, 0
    for k in range(0, len(active), step):
        near += is_near(variables, active[k], margin)
    return near * step / len(active)


@bare_helper
def list_near(variables: Variables, active: np.ndarray, margin: float, out: np.ndarray) -> int:
    """List the active variables that are near the margin, and count them; or 0 if they would fill `out`."""
    near = 0
    for variable in active:
        out[np.uint64(near)] = variable
        near += is_near(variables, variable, margin)
        if near == len(out):
            return 0
    return near
