"""The five SVMs as quadratic programs, and their solutions as models.

Each function takes a *bound* for every row: C times its weight or, where `nu` takes the place of C, the weight.
Rows with a bound of zero take no part. Coefficients are laid out and signed as in LIBSVM: the first class of a
pair is positive, and in the pair (a, b) rows of class a use coefficient row b - 1, those of class b row a.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastevo.svm.dual.programs import CONVERGED, OUTCOME, Programs
from fastevo.svm.dual.solver import Solver

# A nu-SVC margin under the first times the gap is solved again, to the gap over the second, at most the third times.
_NARROW_MARGIN = 10
_MARGIN_REFINEMENT = 100
_MARGIN_ATTEMPTS = 3
_MARGIN_STEPS = (3, 50_000)  # that it may take: for each step so far, and in all
_OUTLIER_SPREADS = 20  # A deviation of more than this many median deviations is that of a few outliers.
_TARGET_ROUNDING = 1e-9  # of the targets' level: a smaller spread is noise of their own computation
_BOUNDARY_MARGIN = 0.005  # of the tolerance, by which a one-class model keeps rows on its boundary inside


class Solution(NamedTuple):
    support: np.ndarray  # (n_SV,) rows of the data, class by class
    counts: np.ndarray  # support vectors of each class; one count without classes
    coefficients: np.ndarray  # (max(classes - 1, 1), n_SV)
    intercepts: np.ndarray  # (pairs,) for the kernel as the solver saw it, which may be centred
    outcomes: np.ndarray  # (pairs,) OUTCOME records
    bounded: int  # support vectors with a multiplier at its bound


Reader = Callable[[Programs], Solution]  # of one stage, once it is solved


@lru_cache(maxsize=4)
def class_pairs(n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The first and the second class of each pair, in order."""
    first, second = np.triu_indices(n_classes, 1)
    return first, second


def _guess(start: Solution | None, rows: np.ndarray, n_rows: int, slots: int) -> np.ndarray:
    """An earlier solution's coefficients at these rows. Any guess will do: the solver makes it feasible."""
    if start is None or len(start.coefficients) != slots:
        return np.zeros((slots, len(rows)))
    known = start.support < n_rows
    guess = np.zeros((slots, n_rows))
    guess[:, start.support[known]] = start.coefficients[:, known]
    return guess.take(rows, axis=1)


def _tolerances(tol: float, masses: np.ndarray) -> np.ndarray:
    """Without a linear term the gradient is no larger than the mass, so a small mass needs a smaller gap."""
    return tol * np.where(masses > 0, np.minimum(masses, 1.0), 1.0)


def _solution(programs: Programs, alphas: np.ndarray, intercepts: np.ndarray, ends: np.ndarray) -> Solution:
    sizes = np.abs(alphas).max(axis=0)
    used = np.flatnonzero(sizes)
    counts = np.searchsorted(used, ends)
    counts[1:] -= counts[:-1].copy()
    bounded = np.count_nonzero(sizes == programs.bounds)
    return Solution(programs.rows[used], counts, alphas.take(used, axis=1), intercepts, programs.outcomes, int(bounded))


def largest_nu(labels: np.ndarray, bounds: np.ndarray) -> float:
    """The largest `nu` that every pair of classes with any weight can meet; 0 with fewer than two."""
    totals = np.bincount(labels, bounds)
    totals = totals[totals > 0]
    return float(2 * totals.min() / (totals.min() + totals.max())) if len(totals) > 1 else 0.0


def classification_programs(
    labels: np.ndarray, bounds: np.ndarray, tol: float, nu: float, start: Solution | None
) -> tuple[Programs, Reader]:
    """A program for each pair of the classes 0, 1, ... in `labels`."""
    rows = np.argsort(labels, kind="stable")
    rows = rows[bounds[rows] > 0]
    n_classes = int(labels.max()) + 1
    counts, (first, second) = np.bincount(labels[rows], minlength=n_classes), class_pairs(n_classes)
    ends = counts.cumsum()
    sides = np.empty((len(first), 2, 3), np.int64)
    sides[:, 0].T[:] = (ends - counts)[first], counts[first], second - 1
    sides[:, 1].T[:] = (ends - counts)[second], counts[second], first
    masses = np.zeros(len(first))
    if nu:
        totals = np.bincount(labels, bounds)
        masses = np.minimum(nu * (totals[first] + totals[second]) / 2, np.minimum(totals[first], totals[second]))
    guess, outcomes = _guess(start, rows, len(labels), n_classes - 1), np.zeros(len(first), OUTCOME)
    empty = np.sign(counts[first]) - np.sign(counts[second])
    for pair in np.flatnonzero(empty):  # The solver leaves these alone, so no guess may stay.
        for position, count, slot in sides[pair]:
            guess[slot, position : position + count] = 0
    tolerances, margin = _tolerances(tol, masses), 0.0 if nu else 1.0

    def read(solved: Programs) -> Solution:
        # A class without rows loses to any other everywhere.
        intercepts = (solved.outcomes["level"] + solved.outcomes["second_level"]) / 2 + empty
        return _solution(solved, solved.alphas, intercepts, ends)

    return Programs(rows, bounds[rows], np.zeros(len(rows)), margin, sides, masses, tolerances, guess, outcomes), read


def classify(
    solver: Solver,
    labels: np.ndarray,
    bounds: np.ndarray,
    tol: float,
    nu: float = 0.0,
    start: Solution | None = None,
) -> Solution:
    """C-SVC, or nu-SVC if `nu` is given."""
    programs, read = classification_programs(labels, bounds, tol, nu, start)
    solver.solve(programs)
    if not nu:
        return read(programs)
    programs = _resolve_narrow_margins(solver, programs)
    margins = nu_margins(programs.outcomes)
    return _with_unit_margins(read(programs), np.where(margins != 0, margins, 1.0))


def nu_margins(outcomes: np.ndarray) -> np.ndarray:
    """The margin, rho, that each nu-SVC program found."""
    return (outcomes["second_level"] - outcomes["level"]) / 2


def _resolve_narrow_margins(solver: Solver, programs: Programs) -> Programs:
    """Nu-SVC's errors count relative to its margin. Where that is narrow, solve on, while it stays affordable."""
    for _ in range(_MARGIN_ATTEMPTS):
        outcomes = programs.outcomes
        narrow = np.abs(nu_margins(outcomes)) < _NARROW_MARGIN * outcomes["gap"]
        if outcomes["status"].any() or not narrow.any():
            break
        tolerances = np.where(narrow, outcomes["gap"] / _MARGIN_REFINEMENT, programs.tolerances)
        steps = int(outcomes["steps"].max())
        finer = programs._replace(tolerances=tolerances, alphas=programs.alphas.copy(), outcomes=outcomes.copy())
        solver.solve(finer, min(_MARGIN_STEPS[0] * steps + _MARGIN_STEPS[1], solver.limits.max_steps - steps))
        if finer.outcomes["status"].any():
            break
        finer.outcomes["steps"] += outcomes["steps"]
        programs = finer
    return programs


def pair_of_coefficient(n_classes: int) -> np.ndarray:
    """(classes, classes - 1): the pair that each row of a class's coefficients belongs to. Without classes, [[0]]."""
    if n_classes == 1:
        return np.zeros((1, 1), np.int64)
    pairs, (first, second) = np.empty((n_classes, n_classes - 1), np.int64), class_pairs(n_classes)
    pairs[first, second - 1] = pairs[second, first] = np.arange(len(first))
    return pairs


def _with_unit_margins(solution: Solution, margins: np.ndarray) -> Solution:
    divisors = np.repeat(margins[pair_of_coefficient(len(solution.counts))], solution.counts, axis=0).T
    return solution._replace(coefficients=solution.coefficients / divisors, intercepts=solution.intercepts / margins)


def target_unit(y: np.ndarray) -> float:
    """What a regression's tolerance is multiplied by: the targets' spread, if that is below 1."""
    deviations = np.abs(y - np.median(y)).clip(None, 1e100)
    spread = min(np.sqrt(np.square(deviations).mean()), _OUTLIER_SPREADS * np.median(deviations) or np.inf)
    return float(min(max(spread, _TARGET_ROUNDING * np.abs(y).max()), 1.0)) if spread else 1.0


def regression_program(
    y: np.ndarray, bounds: np.ndarray, tol: float, epsilon: float, nu: float, start: Solution | None
) -> tuple[Programs, Reader]:
    """The one program of regression."""
    rows = np.flatnonzero(bounds)
    sides = np.array([[[0, len(rows), 0], [0, len(rows), 1]]])
    masses, outcomes = np.array([nu * bounds.sum() / 2 if nu else 0.0]), np.zeros(1, OUTCOME)
    guess, tolerances = _guess(start, rows, len(y), 1).repeat(2, axis=0), np.array([tol * target_unit(y[rows])])
    # The level of the targets only moves the intercept, and would cost the gradient its last digits.
    middle = y[rows].min() / 2 + y[rows].max() / 2

    def read(solved: Programs) -> Solution:
        intercepts = (solved.outcomes["level"] + solved.outcomes["second_level"]) / 2 + middle
        return _solution(solved, solved.alphas.sum(axis=0, keepdims=True), intercepts, np.array([len(rows)]))

    targets, margin = y[rows] - middle, -float(epsilon)
    return Programs(rows, bounds[rows], targets, margin, sides, masses, tolerances, guess, outcomes), read


def regress(
    solver: Solver,
    y: np.ndarray,
    bounds: np.ndarray,
    tol: float,
    *,
    epsilon: float = 0.0,
    nu: float = 0.0,
    start: Solution | None = None,
) -> Solution:
    """Epsilon-SVR, or nu-SVR if `nu` is given."""
    programs, read = regression_program(y, bounds, tol, epsilon, nu, start)
    solver.solve(programs)
    if nu and programs.alphas.all(axis=0).any() and not programs.outcomes["status"][0]:
        # The tube has no width, and rows have both multipliers. Their sum must meet the tolerance across groups.
        steps = programs.outcomes["steps"][0]
        programs.tolerances[0] /= 4
        solver.solve(programs)
        programs.outcomes["steps"] += steps
    return read(programs)


def solve_one_class(
    solver: Solver, bounds: np.ndarray, tol: float, nu: float, start: Solution | None = None
) -> Solution:
    """The one-class SVM."""
    rows = np.flatnonzero(bounds)
    sides = np.array([[[0, len(rows), 0], [0, 0, 0]]])
    masses, outcomes = np.array([nu * bounds.sum()]), np.zeros(1, OUTCOME)
    guess, tolerances = _guess(start, rows, len(bounds), 1), _tolerances(tol, masses)
    programs = Programs(rows, bounds[rows], np.zeros(len(rows)), 0.0, sides, masses, tolerances, guess, outcomes)
    solver.solve(programs)
    intercepts = outcomes["level"].copy()
    if outcomes["status"][0] == CONVERGED:
        # The mean level would put half of the rows on the boundary outside. The highest level within the gap is as
        # optimal and keeps them in, so that only rows at their bound, a share of at most `nu`, are outliers.
        highest = outcomes["most"] + np.maximum(outcomes["error"], _BOUNDARY_MARGIN * tolerances)
        intercepts = np.maximum(intercepts, highest)
    return _solution(programs, programs.alphas, intercepts, np.array([len(rows)]))
