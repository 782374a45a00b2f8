"""One record for each kernel: how its values are computed, how rounding moves them, and its properties.

Every kernel is a *link* function of `t`, the sum of a term over the features of two rows. The rows are centred and
scaled first, and each has a *norm*: its sum of squares, or of sizes if the kernel's `power` is 1.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastevo._native.bare import bare_helper, lazy_unit
from fastevo._native.simd import PANEL_BYTES, exp2, full_like, load_panel, minimum, store, tiny_like, width
from fastevo.svm.kernel import terms

IDENTITY, EXPONENTIAL, POLYNOMIAL, TANH, TANIMOTO = range(5)
_LOG2_E = 1 / math.log(2)  # In a scale, it makes `t` a power of two.
_RBF_SLOPE = math.sqrt(math.log(2) / math.e)  # the steepest of 2 ** (-r * r / 2)
_LARGEST_TANH_EXPONENT = 60  # of two: beyond it the value is 1 in float64


class KernelSpec(NamedTuple):
    name: str
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 3


@bare_helper
def _power(base: Any, degree: int) -> Any:
    result = full_like(base, 1)
    while degree:
        if degree & 1:
            result = result * base
        base = base * base
        degree >>= 1
    return result


@lazy_unit
def _apply_other_link(kernel: Any, chosen: np.ndarray, column_offsets: np.ndarray, tile: np.ndarray) -> None:
    offsets = load_panel(column_offsets, 0)
    for k in range(len(chosen)):
        t = load_panel(tile, k * width(offsets))
        if kernel.link == POLYNOMIAL:
            values = _power(t + kernel.coef0, kernel.degree)
        elif kernel.link == TANH:
            values = 1 - 2 / (1 + exp2(minimum(_LARGEST_TANH_EXPONENT, (t + kernel.coef0) * (2 * _LOG2_E))))
        else:  # TANIMOTO. The tiny number makes 1 of two rows of zeros.
            union = (offsets + kernel.rows.offsets[np.uint64(chosen[k])]) * -2 - t
            values = (t + tiny_like(t)) / (union + tiny_like(t))
        store(tile, k * width(offsets), values)


@bare_helper
def exponential(exponents: Any) -> Any:
    # Rounding can leave an exponent above 0: by much only between rows that are too far out for float32.
    return exp2(exponents if 4 * width(exponents) == PANEL_BYTES else minimum(0, exponents))


@bare_helper
def apply_link(kernel: Any, chosen: np.ndarray, column_offsets: np.ndarray, tile: np.ndarray) -> None:
    """Turn a tile of `t` into kernel values. An offset is `-norm / power`, or 0 if the term is a difference."""
    offsets, row_offsets = load_panel(column_offsets, 0), kernel.rows.offsets
    lanes = width(offsets)
    if kernel.link == EXPONENTIAL:
        for k in range(len(chosen)):
            exponents = load_panel(tile, k * lanes) + offsets + row_offsets[np.uint64(chosen[k])]
            store(tile, k * lanes, exponential(exponents))
    elif kernel.link != IDENTITY:
        _apply_other_link(kernel, chosen, column_offsets, tile)


type Bound = Callable[[KernelSpec, np.ndarray], Any]  # of the rows' norms


class KernelFunction(NamedTuple):
    link: int
    scale: Callable[[KernelSpec], float]  # of the rows
    # Arithmetic moves K[i, j] by at most `sqrt(e[i] * e[j])` machine epsilons, where `e` is
    # `growth * sum_error + link_error`. The growth, at least 1, is that of rounding errors along the sum.
    sum_error: Bound
    link_error: Callable[[KernelSpec], float] = lambda spec: 0.0
    # Moving each row in a random direction, by a deviation of d times its length along any one, moves K[i, j] by a
    # deviation of at most `d * sqrt(e[i] * e[j])`. None rules out integer precisions.
    input_error: Bound | None = None
    dense_term: int = terms.PRODUCT
    sparse_term: int = terms.PRODUCT
    far_term: int | None = None  # for dense rows so far apart that `dense_term` would lose too many digits
    power: int = 2
    # `gamma="scale"` is one over this function of all entries' mean and variance, times the number of features.
    spread: Callable[[float, float], float] | None = lambda mean, variance: variance  # None if gamma has no effect
    least_float32_norm: float = 0.0  # other than zero
    bounded: bool = False  # by 1
    shift_invariant: bool = False
    has_weight_vector: bool = False
    needs_non_negative: bool = False


def _powers(spec: KernelSpec, norms: np.ndarray) -> np.ndarray:
    return max(spec.degree, 1) * (norms + abs(spec.coef0)) ** spec.degree


# An unbounded kernel's values can all be as large as the norms allow, and then their errors need this safety factor.
_SAFETY = 5
_DISTANCE_KERNEL = KernelFunction(
    EXPONENTIAL,
    scale=lambda spec: spec.gamma * _LOG2_E,
    sum_error=lambda spec, norms: norms,
    link_error=lambda spec: 2.0,
    bounded=True,
)
_LINEAR = KernelFunction(IDENTITY, scale=lambda spec: 1.0, sum_error=lambda spec, norms: _SAFETY * norms, spread=None)
FUNCTIONS = {
    "linear": _LINEAR._replace(input_error=lambda spec, norms: math.sqrt(2) * norms, has_weight_vector=True),
    "poly": KernelFunction(
        POLYNOMIAL,
        scale=lambda spec: math.sqrt(spec.gamma),
        sum_error=lambda spec, norms: _SAFETY * _powers(spec, norms),
        input_error=lambda spec, norms: math.sqrt(2) * _powers(spec, norms),
    ),
    "rbf": _DISTANCE_KERNEL._replace(
        scale=lambda spec: math.sqrt(2 * spec.gamma * _LOG2_E),
        input_error=lambda spec, norms: _RBF_SLOPE * np.hypot(1, norms),
        far_term=terms.SQUARED_DIFFERENCE,
        shift_invariant=True,
    ),
    "sigmoid": KernelFunction(
        TANH,
        scale=lambda spec: math.sqrt(spec.gamma),
        sum_error=lambda spec, norms: norms,
        link_error=lambda spec: 2 + abs(spec.coef0),
        input_error=lambda spec, norms: math.sqrt(2) * norms,
        bounded=True,
    ),
    "laplacian": _DISTANCE_KERNEL._replace(
        dense_term=terms.ABSOLUTE_DIFFERENCE,
        sparse_term=terms.ABSOLUTE_OVERLAP,
        power=1,
        link_error=lambda spec: 3.0,
        spread=lambda mean, variance: math.sqrt(variance),
        shift_invariant=True,
    ),
    "chi2": _DISTANCE_KERNEL._replace(
        dense_term=terms.CHI_SQUARED,
        sparse_term=terms.CHI_SQUARED_OVERLAP,
        power=1,
        link_error=lambda spec: 3.0,
        spread=lambda mean, variance: mean,
        needs_non_negative=True,
    ),
    "tanimoto": KernelFunction(
        TANIMOTO,
        scale=lambda spec: 1.0,
        sum_error=lambda spec, norms: np.full(len(norms), 6.0),
        link_error=lambda spec: 4.0,
        input_error=lambda spec, norms: 2.0,
        spread=None,
        least_float32_norm=1e-24,
        bounded=True,
    ),
    "precomputed": _LINEAR,
}
