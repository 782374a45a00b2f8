"""The Hessian of the Lagrangian, by damped BFGS.

It is built anew for each step from the changes of every gradient, so that old steps count with the latest multipliers.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_UNSEEN_CURVATURE = 0.5  # of the least curvature seen, in directions that no step has taken; tuned
_DAMPING = 0.2  # Powell (1978)


class Secant(NamedTuple):
    """A step, and how the gradients changed over it."""

    change: np.ndarray
    gradient: np.ndarray
    jacobian: np.ndarray


def estimate_hessian(n: int, secants: Sequence[Secant], multipliers: np.ndarray, default: float) -> np.ndarray:
    """`default` is the curvature to assume if no step has shown any."""
    pairs = [(secant.change, secant.gradient + multipliers @ secant.jacobian) for secant in secants]
    curvatures = [change @ turn / (change @ change) for change, turn in pairs]
    least = min((each for each in curvatures if each > 0), default=0.0)
    hessian = np.eye(n) * (_UNSEEN_CURVATURE * least or default)
    for change, turn in pairs:
        image = hessian @ change
        expected, curvature = change @ image, change @ turn
        if not expected > 0:
            continue
        if curvature < _DAMPING * expected:
            share = (1 - _DAMPING) * expected / (expected - curvature)
            turn = share * turn + (1 - share) * image
            curvature = _DAMPING * expected
        hessian += np.outer(turn, turn / curvature) - np.outer(image, image / expected)
    return hessian
