"""The quadratic program behind all five formulations, and how one is set up from its description.

    maximise    linear @ alpha - alpha @ K @ alpha / 2
    subject to  low <= alpha <= high, and a fixed sum of alpha in each group

A program has two *sides*, each a run of rows: multipliers of side 0 lie in [0, bound], those of side 1 in
[-bound, 0]. A class pair puts a class on each side, regression has all rows on both, and one-class leaves side 1
empty. Either both sides form one group with sum 0, or each is a group whose sum has the size `mass`.

A program without a mass may have *stages*, which scale its bounds ever wider. Each starts from the one before.
"""

from typing import NamedTuple

import numpy as np

from fastevo._native.bare import bare_helper
from fastevo.svm.dual.kkt import Variables, set_alpha

CONVERGED, STEP_LIMIT, STALLED, ROUNDING, TIME_LIMIT, OVERFLOW = range(6)  # Pickles hold these numbers.
START, COUNT, SLOT = range(3)
GOLDEN_MULTIPLIER = 2654435761  # a prime near 2**32 over the golden ratio, whose multiples scatter evenly
_MASS_TOLERANCE = 1e-14  # relative
_SATURATED = 1 - 1e-9  # of a bound
_CARRIED_SHARE = 0.45  # of the multipliers' sum, at their bounds. Tuned on searches.
_MOST_GROWTH = 1e4  # Multipliers that had to shrink again from further up would lose their sum to rounding.

OUTCOME = np.dtype(
    [
        ("status", "i8"),
        ("steps", "i8"),
        ("gap", "f8"),
        ("seconds", "f8"),
        ("level", "f8"),  # the first group's mean gradient over its free variables
        ("second_level", "f8"),  # the last group's
        ("most", "f8"),  # the first group's largest gradient of a variable that can rise
        ("error", "f8"),  # a bound on the error in that, and in any gradient that bears on the gap
    ],
    align=True,
)


class Programs(NamedTuple):
    """Programs over the same rows, with their solutions."""

    rows: np.ndarray  # (positions,) the row of the data at each position
    bounds: np.ndarray  # (positions,)
    targets: np.ndarray  # (positions,) The linear term is the target, plus `margin` on side 0, minus it on side 1.
    margin: float
    sides: np.ndarray  # (programs, 2, 3): the first position, their count, and the row of `alphas` that they use
    masses: np.ndarray  # (programs,) 0 for one group with sum 0
    tolerances: np.ndarray  # (programs,) the gap to reach
    alphas: np.ndarray  # (stages * slots, positions): a guess going in, the solution coming out
    outcomes: np.ndarray  # (stages * programs,) OUTCOME records
    scales: np.ndarray = np.ones(1)  # (stages,) of the bounds


@bare_helper
def count_groups(programs: Programs, index: int) -> int:
    return 2 if programs.masses[index] > 0 and programs.sides[index, 1, COUNT] > 0 else 1


@bare_helper
def _variable(sides: np.ndarray, side: int, k: int) -> int:
    """A row's two variables are neighbours, so that they can share its kernel values."""
    return 2 * k + side if sides[0, START] == sides[1, START] and sides[1, COUNT] else side * sides[0, COUNT] + k


@bare_helper
def _slot(programs: Programs, side: np.ndarray, stage: int) -> int:
    return stage * (len(programs.alphas) // len(programs.scales)) + side[SLOT]


@bare_helper
def _fill_to(mass: float, sides: np.ndarray, side: int, details: np.ndarray) -> None:
    """Move one side's multipliers until their sizes sum to `mass`: the free ones first, then a spread of others."""
    count, sign, missing = sides[side, COUNT], 1 - 2 * side, mass
    for k in range(count):
        missing -= sign * details[_variable(sides, side, k)].alpha
    for turn in range(2 * count):
        if abs(missing) <= _MASS_TOLERANCE * mass:
            return
        # A prime above any count visits every variable once a lap.
        detail = details[_variable(sides, side, turn % count * GOLDEN_MULTIPLIER % count)]
        if turn >= count or detail.low < detail.alpha < detail.high:
            before = detail.alpha
            detail.alpha = min(max(before + sign * missing, detail.low), detail.high)
            missing -= sign * (detail.alpha - before)


@bare_helper
def pose(programs: Programs, index: int, stage: int, variables: Variables) -> int:
    """Set up a program's variables at the feasible point next to its guess. Returns their number."""
    sides, mass, lighter = programs.sides[index], programs.masses[index], np.inf
    for side in range(2):
        sign, total = 1 - 2 * side, 0.0
        guess = programs.alphas[_slot(programs, sides[side], stage), sides[side, START] :]
        for k in range(sides[side, COUNT]):
            total += max(sign * guess[k], 0.0)
        # A hair more keeps multipliers at their bound in spite of rounding.
        stretch = mass / total * (1 + 10 * _MASS_TOLERANCE) if mass > 0 and total > 0 else 1.0
        total = 0.0
        for k in range(sides[side, COUNT]):
            variable, position = _variable(sides, side, k), sides[side, START] + k
            detail, bound = variables.details[variable], programs.bounds[position] * programs.scales[stage]
            size = min(max(sign * guess[k] * stretch, 0.0), bound)
            detail.alpha = sign * size
            detail.low = -bound if side else 0.0
            detail.high = 0.0 if side else bound
            detail.linear = programs.targets[position] + sign * programs.margin
            detail.bound_when_exact = detail.checked_alpha = 0.0
            variables.gradient[variable] = detail.linear
            variables.rows[variable] = programs.rows[position]
            total += size
        lighter = min(lighter, total)
    for side in range(2):
        _fill_to(mass if mass > 0 else lighter, sides, side, variables.details)
        for k in range(sides[side, COUNT]):
            variable = _variable(sides, side, k)
            set_alpha(variables, variable, variables.details[variable].alpha, side if mass > 0 else 0)
    return sides[0, COUNT] + sides[1, COUNT]


@bare_helper
def is_saturated(details: np.ndarray) -> bool:
    """Whether all multipliers are at their bounds, but for rounding, which then decides the intercept."""
    saturated = True
    for detail in details:
        saturated &= abs(detail.alpha) > _SATURATED * (detail.high - detail.low)
    return saturated


@bare_helper
def widen(programs: Programs, index: int, stage: int, variables: Variables) -> float:
    """Give the last stage's solution this one's bounds. Returns the factor by which its multipliers grew."""
    sides, held, total = programs.sides[index], 0.0, 0.0
    for detail in variables.details[: sides[0, COUNT] + sides[1, COUNT]]:
        total += abs(detail.alpha)
        held += abs(detail.alpha) if detail.alpha == detail.low + detail.high else 0.0
    # Where bounded multipliers carry a program, all grow with the bounds. Otherwise they hardly change.
    growth = programs.scales[stage] / programs.scales[stage - 1]
    grows = held > _CARRIED_SHARE * total and growth <= _MOST_GROWTH
    for side in range(2):
        for k in range(sides[side, COUNT]):
            variable, position = _variable(sides, side, k), sides[side, START] + k
            detail, bound = variables.details[variable], programs.bounds[position] * programs.scales[stage]
            size = abs(detail.alpha)
            if grows:
                size = bound if size == detail.high - detail.low else min(size * growth, bound)
            detail.low = -bound if side else 0.0
            detail.high = 0.0 if side else bound
            set_alpha(variables, variable, (1 - 2 * side) * size, 0)
    return growth if grows else 1.0


@bare_helper
def store_solution(programs: Programs, index: int, stage: int, variables: Variables) -> None:
    sides = programs.sides[index]
    for side in range(2):
        alphas = programs.alphas[_slot(programs, sides[side], stage), sides[side, START] :]
        for k in range(sides[side, COUNT]):
            alphas[k] = variables.details[_variable(sides, side, k)].alpha
