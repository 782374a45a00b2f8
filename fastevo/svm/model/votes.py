"""From the decision values of each pair of classes, of shape (pairs, rows), to votes."""

import math

import numpy as np

from fastevo._native.bare import bare_jit

_WINS, _LOSSES, _CONFIDENCES = range(3)


@bare_jit
def _tally(values: np.ndarray, margins: np.ndarray, totals: np.ndarray) -> None:
    """The first class of a pair wins above a row's margin, and the second from its negative down."""
    n_classes = totals.shape[1]
    pair = 0
    for first in range(n_classes):
        for second in range(first + 1, n_classes):
            for row in range(values.shape[1]):
                value = values[pair, row]
                won = 1.0 if value > margins[row] else 0.0
                lost = 1.0 if value <= -margins[row] else 0.0
                totals[_WINS, first, row] += won
                totals[_LOSSES, second, row] += won
                totals[_WINS, second, row] += lost
                totals[_LOSSES, first, row] += lost
                totals[_CONFIDENCES, first, row] += value
                totals[_CONFIDENCES, second, row] -= value
            pair += 1


def _tallied(values: np.ndarray, margins: np.ndarray) -> np.ndarray:
    totals = np.zeros((3, math.isqrt(2 * len(values)) + 1, values.shape[1]))
    _tally(np.ascontiguousarray(values), margins, totals)
    return totals


def winners(values: np.ndarray) -> np.ndarray:
    """The class with the most votes, or the first of those."""
    if len(values) == 1:
        return (values[0] <= 0).astype(np.intp)
    return _tallied(values, np.zeros(values.shape[1]))[_WINS].argmax(axis=0)


def class_scores(values: np.ndarray) -> np.ndarray:
    """(rows, classes): votes, plus less than a third that grows with the summed decision values."""
    # Here scikit-learn gives a value of zero to the first class: negating the values swaps wins and losses.
    _, votes, negated = _tallied(-values, np.zeros(values.shape[1]))
    return (votes - negated / (3 * (np.abs(negated) + 1))).T


def is_decided(values: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Whether each row's winner stays the same under any errors up to these."""
    if len(values) == 1:
        return np.abs(values[0]) > errors
    decided = np.abs(values).min(axis=0) > errors
    close = np.flatnonzero(~decided)
    wins, losses, _ = _tallied(values[:, close], errors[close])
    leaders, rows = wins.argmax(axis=0), np.arange(len(close))
    possible = len(wins) - 1 - losses
    possible[leaders, rows] = 0
    decided[close] = possible.max(axis=0) < wins[leaders, rows]
    return decided
