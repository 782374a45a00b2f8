"""The Newton direction under the L2 penalty, by whichever of three ways suits the free rows' shape."""

import math
from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from fastevo._native.bare import bare_jit
from fastevo.svm.linear.control import Control
from fastevo.svm.linear.design import Design, column_of, span
from fastevo.svm.linear.hessian import solve_ridge
from fastevo.svm.linear.iterate import Iterate

_SIDE_ALWAYS_STORED = 2100  # 35 MB, and enough for fingerprints of 2,048 bits
_SIDE_ALWAYS_CHEAP = 256
_CG_RESIDUAL = 0.03
_CG_STEPS = 250
# Hsia, Chiang and Lin (2018) found a preconditioner best that is mostly the identity, with this share of the diagonal.
_DIAGONAL_SHARE = 0.01


def largest_side(design: Design) -> int:
    """Of a square matrix that may be stored: with its factor, it is no larger than the data."""
    return max(_SIDE_ALWAYS_STORED, math.isqrt(design.n_values // 4))


@bare_jit
def _add_squares(design: Design, factors: np.ndarray, total: np.ndarray) -> None:
    for row in range(len(factors)):
        start, length = span(design, row)
        for k in range(length):
            total[column_of(design, start, k)] += factors[row] * design.values[start + k] * design.values[start + k]
        total[design.n_features] += factors[row] * design.bias * design.bias


def weighted_squares(design: Design, factors: np.ndarray) -> np.ndarray:
    """The diagonal of `X.T @ diag(factors) @ X`."""
    total = np.zeros(design.n_weights)
    _add_squares(design, factors, total)
    return total


def _by_row_products(free: Design, curvatures: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Woodbury's identity turns the system into one with an unknown for each free row."""
    roots = np.sqrt(curvatures)
    gram = free.gram()
    gram *= roots
    gram *= roots[:, None]
    return free.transposed_times(roots * solve_ridge(gram, 1.0, roots * free.times(gradient))) - gradient


def conjugate_gradients(
    times_loss_hessian: Callable[[np.ndarray], np.ndarray], diagonal: np.ndarray, gradient: np.ndarray, control: Control
) -> np.ndarray:
    """A rough Newton direction, from products with the loss's Hessian and its `diagonal`."""

    def times_hessian(vector: np.ndarray) -> np.ndarray:
        if control.is_out_of_time:
            raise TimeoutError
        return vector + times_loss_hessian(vector)

    shape, scales = (len(gradient), len(gradient)), 1 + _DIAGONAL_SHARE * diagonal
    hessian = LinearOperator(shape, times_hessian, dtype=float)
    preconditioner = LinearOperator(shape, lambda vector: vector / scales, dtype=float)
    try:
        return cg(hessian, -gradient, rtol=_CG_RESIDUAL, maxiter=_CG_STEPS, M=preconditioner)[0]
    except TimeoutError:
        return np.zeros_like(gradient)


def newton_direction(iterate: Iterate, gradient: np.ndarray, control: Control) -> np.ndarray:
    design, sharpness = iterate.design, iterate.sharpness
    if design.n_weights > _SIDE_ALWAYS_CHEAP:
        (free,) = np.nonzero(iterate.rows.curvatures)
        curvatures, side = sharpness * iterate.rows.curvatures[free], largest_side(design)
        if not len(free):
            return -gradient
        if len(free) <= (side if design.n_weights > side else design.n_weights // 3):
            return _by_row_products(design.take(free), curvatures, gradient)
        if design.n_weights > side:
            rows = design.take(free)
            diagonal = weighted_squares(rows, curvatures)
            return conjugate_gradients(
                lambda vector: rows.transposed_times(curvatures * rows.times(vector)), diagonal, gradient, control
            )
    return solve_ridge(iterate.row_hessian(), 1 / sharpness, gradient) / -sharpness
