"""Normal deviates for compiled code: a ziggurat over SplitMix64.

The generator's whole state is one integer, so it is saved with the run and costs nothing to pass.
"""

import math
from typing import Any

import numpy as np

from fastevo._native.jit import helper

_LAYERS = 256
_TAIL, _AREA = 3.6541528853610088, 0.00492867323399  # Marsaglia and Tsang (2000), for 256 layers
_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_UNIT = 2.0**-53


def _layer_widths() -> np.ndarray:
    widths = [_AREA / math.exp(-0.5 * _TAIL**2), _TAIL]
    while len(widths) < _LAYERS:
        widths.append(math.sqrt(-2 * math.log(_AREA / widths[-1] + math.exp(-0.5 * widths[-1] ** 2))))
    return np.array([*widths, 0.0])


_WIDTHS = _layer_widths()
_HEIGHTS = np.exp(-0.5 * _WIDTHS**2)


def seed_from(rng: Any) -> int:
    """A 63-bit seed from anything that `numpy.random.default_rng` takes."""
    if type(rng) is int and 0 <= rng < 2**63:
        return rng  # building a Generator takes as long as a small run
    try:
        return int(np.random.default_rng(rng).integers(2**63))
    except (TypeError, ValueError) as error:
        raise ValueError(f"rng must be None, a non-negative integer or a Generator, not {rng!r}") from error


@helper
def _mix(counter: Any) -> Any:
    bits = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@helper
def _candidate(counter: Any) -> tuple[float, Any]:
    """A point across a random layer, never zero, and that layer."""
    bits = np.int64(_mix(counter))
    layer = bits & (_LAYERS - 1)
    return ((bits >> 11) + 0.5) * _UNIT * 2 * _WIDTHS[layer], layer


@helper
def _settle(counter: Any) -> float:
    """The deviate of a counter whose candidate fell near the curve or in the tail."""
    while True:
        x, layer = _candidate(counter)
        if abs(x) < _WIDTHS[layer + 1]:
            return x
        first = _mix(~counter)
        counter = _mix(first)
        u = (first >> np.uint64(11)) * _UNIT
        if layer:
            if _HEIGHTS[layer] + u * (_HEIGHTS[layer + 1] - _HEIGHTS[layer]) < math.exp(-0.5 * x * x):
                return x
            continue
        while True:
            beyond = -math.log(1.0 - (_mix(counter) >> np.uint64(11)) * _UNIT) / _TAIL
            counter += _STRIDE + _STRIDE
            if (_mix(counter - _STRIDE) >> np.uint64(11)) * _UNIT < math.exp(-0.5 * beyond * beyond):
                return math.copysign(_TAIL + beyond, x)


@helper
def fill_normal(matrix: np.ndarray, state: int) -> Any:
    """Fill a contiguous matrix with standard normal deviates, and return the generator's next state."""
    out, first = matrix.ravel(), np.uint64(state) + _STRIDE
    # The common case has a loop to itself, which vectorises. NaN marks the one in seventy that needs more.
    for i in range(out.size):
        x, layer = _candidate(first + np.uint64(i) * _STRIDE)
        out[i] = x if abs(x) < _WIDTHS[layer + 1] else np.nan
    for i in range(out.size):
        if math.isnan(out[i]):
            out[i] = _settle(first + np.uint64(i) * _STRIDE)
    return np.int64(np.uint64(state) + np.uint64(out.size) * _STRIDE)
