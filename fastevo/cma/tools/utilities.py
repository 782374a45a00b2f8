"""The few of pycma's utilities that libraries import, or that its tutorials use."""

import math
import warnings
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np

from fastevo._extras import require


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


def figshow() -> None:
    """Show the figures, without waiting for them to be closed."""
    require("matplotlib.pyplot", "plot").show(block=False)


def figsave(fname: str | PathLike[str], **options: Any) -> None:
    """matplotlib's `savefig`, for the current figure."""
    require("matplotlib.pyplot", "plot").savefig(fname, **options)


class Mh:
    """pycma's namespace of mathematical helpers."""

    @staticmethod
    def sround(x: float) -> int:
        """Round at random, without bias."""
        return math.floor(x + np.random.default_rng().random())
