"""Convex quadratic programs, by SciPy's non-negative least squares (Lawson and Hanson 1974, chapter 23)."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

# A solution a million times farther than the farthest single constraint is rounding error: there is none.
_LEAST_RESIDUAL = 1e-12


class Solution(NamedTuple):
    point: np.ndarray
    multipliers: np.ndarray  # one for each row, at least zero


def least_distance(rows: np.ndarray, limits: np.ndarray) -> Solution | None:
    """The shortest `y` with `rows @ y <= limits`, or None if there is no such vector."""
    n = rows.shape[1]
    if (limits >= 0).all():
        return Solution(np.zeros(n), np.zeros(len(rows)))
    norms = np.linalg.norm(rows, axis=1)
    if ((norms == 0) & (limits < 0)).any():
        return None
    used = (norms > 0) & (limits < np.inf)
    distances = limits[used] / norms[used]
    unit = -distances.min()
    columns = np.column_stack([rows[used] / norms[used, None], distances / unit])
    lengths = np.linalg.norm(columns, axis=1)
    target = np.zeros(n + 1)
    target[n] = -1
    try:
        weights, residual = nnls((columns / lengths[:, None]).T, target, maxiter=10 * (len(columns) + n))
    except RuntimeError, ValueError:  # cycling, or overflow
        return None
    if residual**2 < _LEAST_RESIDUAL:
        return None
    multipliers = np.zeros(len(rows))
    multipliers[used] = weights / lengths * unit / (residual**2 * norms[used])
    return Solution(-multipliers @ rows, multipliers)


def minimise_quadratic(
    inverse_root: np.ndarray, gradient: np.ndarray, rows: np.ndarray, limits: np.ndarray
) -> Solution | None:
    """Minimise `gradient @ d + d @ H @ d / 2` with `rows @ d <= limits`. `inverse_root` is a root of `inv(H)`."""
    newton = -inverse_root @ (gradient @ inverse_root)
    solution = least_distance(rows @ inverse_root, limits - rows @ newton)
    if solution is None:
        return None
    step = newton + inverse_root @ solution.point
    active = solution.multipliers > 0
    if active.any():
        # A long Newton step cancels digits. Put the step back on the constraints that hold it.
        norms = np.linalg.norm(rows[active], axis=1)
        step += np.linalg.lstsq(rows[active] / norms[:, None], (limits[active] - rows[active] @ step) / norms)[0]
    return Solution(step, solution.multipliers)
