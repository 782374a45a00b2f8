"""Checks of arguments that several interfaces share."""

from numbers import Integral, Real
from typing import Any

import numpy as np

_LARGEST_COUNT = 2**62  # leaves an int64 room to add to it


def is_integer(value: Any) -> bool:
    """Whether `value` has an integer type. True and False do not."""
    return isinstance(value, int | Integral) and not isinstance(value, bool)


def whole_number(value: Any, name: str, least: int) -> int:
    """`value` as an int, or an error that names it. Floats such as 1e4 will do."""
    number: Any = value
    if not (isinstance(value, int | float | Real) and least <= number <= _LARGEST_COUNT and number % 1 == 0):
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(number)


def real_array(value: Any, name: str) -> np.ndarray:
    """`value` as an array of floats, or an error that names it."""
    try:
        return np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers in a regular shape: {error}") from error
