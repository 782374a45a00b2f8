"""The thresholds at which a run ends."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple


class Tolerances(NamedTuple):
    """The thresholds of the stop tests. Names that pycma has keep its meaning.

    The defaults do not depend on the scale or offset of the objective.
    The "recent range" spans the best values of the last `10 + 30 n / popsize` generations.
    """

    maxiter: float = math.inf  # generations in one run
    tolx: float = 0.0  # every standard deviation is below this
    tolxrel: float = 1e-11  # ... or below this share of its initial value
    tolfun: float = 0.0  # the recent range and the generation's are below this
    tolfunhist: float = 0.0  # the recent range is below this
    tolfunrel: float = 0.0  # the generation's range is below this share of the median's descent
    tolfundigits: float = 1e-12  # the recent range is below this share of both the value and the descent
    tolrival: float = 1e-4  # the recent range is below this share of the gap to an earlier run's best
    tolflatfitness: float = 80  # generations in a row of equal values
    tolstagnation: float | None = None  # generations with no better best or median; 100 + 100 n^1.5 / popsize
    tolconditioncov: float = 1e14  # the condition number of the correlations
    tolfacupx: float = 1e30  # a standard deviation has grown by this factor
    tolupsigma: float = math.inf  # sigma has grown by this factor more than the largest scale


_DEFAULTS = Tolerances()


def read_tolerances(given: Mapping[str, Any] | None) -> Tolerances:
    """The defaults with the user's replacements, checked."""
    if not given:
        return _DEFAULTS
    for name, value in given.items():
        if name not in Tolerances._fields:
            raise ValueError(f"unknown tolerance {name!r}: the names are {', '.join(Tolerances._fields)}")
        if not (isinstance(value, Real) and float(value) >= 0):
            raise ValueError(f"the tolerance {name} must be a number of at least 0, not {value!r}")
    return Tolerances(**{name: float(value) for name, value in given.items()})
