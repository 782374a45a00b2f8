"""The few of pycma's utilities that libraries import."""

import math
import warnings
from numbers import Real
from typing import Any

import numpy as np


def is_nan(value: Any) -> bool:
    """Whether `value` is a number, and NaN."""
    return isinstance(value, float | Real) and math.isnan(value)


def print_warning(message: str, *origin: Any, verbose: float | None = None, **details: Any) -> None:
    """Warn, unless `verbose` is negative."""
    if verbose is None or verbose >= 0:
        warnings.warn(message, stacklevel=2)


def print_message(message: str, *origin: Any, verbose: float | None = None, **details: Any) -> None:
    """Print, unless `verbose` is negative."""
    if verbose is None or verbose >= 0:
        print(message)


class Mh:
    """pycma's namespace of mathematical helpers."""

    @staticmethod
    def sround(x: float) -> int:
        """Round at random, without bias."""
        return math.floor(x + np.random.default_rng().random())
