"""A `Space` from the user's arguments, checked and with its defaults filled in."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastevo._validation import real_array
from fastevo.es.problem.constraints import Constraints
from fastevo.es.problem.space import Space
from fastevo.es.problem.variables import Variables

# Default standard deviations, tuned on BBOB.
_STD_OVER_RANGE = 0.15
_STD_OVER_X0 = 0.3
# The widest range that tells a variable's scale: in magnitudes of x0, or outright if x0 is all zeros.
_MAX_RANGE_OVER_X0 = 20
_MAX_RANGE_AROUND_ZERO = 2000
_TELLING_MAJORITY = 0.75  # if this share of ranges tells a scale, so do others of the same widths
_RANGE_OVER_MAX_SIGMA0 = 3  # as in pycma
# The parabola at a bound is at most these shares of the range, as in pycma, and of the initial spread.
_RANGE_OVER_MARGIN = 20
_STD_OVER_MARGIN = 4
_FINEST = 1e-13  # the least initial standard deviation, as a share of x0: rounding would swallow the steps
_HUGE = 1e150  # squares of larger numbers overflow


def _per_variable(value: Any, width: int, name: str) -> np.ndarray:
    array = real_array(value, name)
    if array.shape not in ((), (1,), (width,)):
        raise ValueError(f"{name} must have one entry for each of the {width} variables, not shape {array.shape}")
    return array


def read_bounds(bounds: Any) -> tuple[np.ndarray, np.ndarray]:
    """The lower and the upper bounds, checked, from pairs or from SciPy's `Bounds`."""
    if hasattr(bounds, "lb"):
        lower, upper = np.broadcast_arrays(real_array(bounds.lb, "bounds"), real_array(bounds.ub, "bounds"))
    else:
        pairs = np.array(list(bounds) if isinstance(bounds, Iterator) else bounds, dtype=object)
        if pairs.ndim != 2 or pairs.shape[1] != 2 or not pairs.size:
            raise ValueError("bounds must be a (lower, upper) pair for each variable, or scipy.optimize.Bounds")
        lower, upper = real_array(np.where(np.equal(pairs, np.array(None)), (-np.inf, np.inf), pairs), "bounds").T
    wrong = ~((lower <= upper) & (lower < np.inf) & (upper > -np.inf))
    if wrong.any():
        i = wrong.argmax()
        raise ValueError(f"the bounds of variable {i}, [{lower[i]}, {upper[i]}], hold no number")
    return lower, upper


def _read_start(x0: Any) -> np.ndarray:
    start = np.atleast_1d(real_array(x0, "x0"))
    if start.ndim != 1 or not start.size:
        raise ValueError(f"x0 must be a vector of one or more variables, not of shape {start.shape}")
    if np.count_nonzero(np.isfinite(start)) < start.size:
        i = np.isfinite(start).argmin()
        raise ValueError(f"x0 must be finite, but variable {i} is {start[i]}")
    return start


def _read_stds(sigma0: Any, start: np.ndarray, spans: Any = math.inf) -> Any:
    if sigma0 is None:
        return _STD_OVER_X0 * np.maximum(abs(start), 1)
    if type(sigma0) is float and _FINEST * math.hypot(*start.tolist()) < sigma0 < math.inf:
        return sigma0
    stds = _per_variable(sigma0, start.size, "sigma0")
    if not (((stds > 0) | (spans == 0)) & np.isfinite(stds)).all():
        raise ValueError(f"sigma0 must be positive and finite, not {sigma0}")
    return np.maximum(stds, _FINEST * abs(start))


def _spreads(sigma0: Any, start: np.ndarray, spans: np.ndarray, is_guess: bool) -> tuple[np.ndarray, np.ndarray]:
    """The standard deviations of the first run and of restarts. `is_guess` says that the user chose `start`."""
    stds = np.minimum(_read_stds(sigma0, start, spans), spans / _RANGE_OVER_MAX_SIGMA0)
    if sigma0 is not None:
        return stds, stds
    wide = np.where(spans < np.inf, _STD_OVER_RANGE * spans, stds)
    # Generous bounds are mere limits, and steps of their size would lose the guess. Zeros are hardly a guess.
    tells_scale = spans <= (_MAX_RANGE_OVER_X0 * np.maximum(abs(start), 1) if start.any() else _MAX_RANGE_AROUND_ZERO)
    if (
        tells_scale.mean() >= _TELLING_MAJORITY
    ):  # as in a start drawn from the box, where some variables are small by chance
        tells_scale = np.isin(spans, spans[tells_scale])
    return np.where(tells_scale | (not is_guess), wide, stds), wide


def read_variables(x0: Any, sigma0: Any, bounds: Any, integrality: Any) -> tuple[Space, Variables | None]:
    """The space and, if `bounds` declares them by name, the variables that its vectors stand for."""
    if bounds is None or not isinstance(bounds, Mapping):
        return make_space(x0, sigma0, bounds, integrality), None
    if integrality is not None:
        raise ValueError("integrality cannot be combined with declared variables: declare a fastevo.Integer")
    variables = Variables(bounds)
    stds = variables.stds(sigma0, _STD_OVER_RANGE)
    return make_space(variables.start(x0), stds, variables.bounds, variables.integrality), variables


def read_constraints(constraints: Any, width: int, variables: Variables | None) -> Constraints | None:
    conditions = Constraints(constraints, width) if constraints else None
    if conditions and variables and conditions.has_linear():
        raise ValueError("with declared variables, a constraint is a function of their dict: use NonlinearConstraint")
    return conditions


def make_space(x0: Any, sigma0: Any, bounds: Any = None, integrality: Any = None) -> Space:
    """Check the user's description of the variables, and fill in its defaults."""
    if bounds is not None or integrality is not None:
        return _restricted_space(x0, sigma0, bounds, integrality)
    if x0 is None:
        raise ValueError("x0 is needed unless every variable has finite bounds")
    start = _read_start(x0)
    space = Space(n=start.size, width=start.size, is_plain=1)
    space.assign({"start": start, "initial_stds": _read_stds(sigma0, start), "lower": -np.inf, "upper": np.inf})
    return space


def _restricted_space(x0: Any, sigma0: Any, bounds: Any, integrality: Any) -> Space:
    lower, upper = read_bounds([(None, None)] if bounds is None else bounds)
    lower, upper = np.where(lower > -_HUGE, lower, -np.inf), np.where(upper < _HUGE, upper, np.inf)
    if x0 is None and not (np.isfinite(lower) & np.isfinite(upper)).all():
        raise ValueError(f"x0 is needed unless every variable has finite bounds, of a size below {_HUGE}")
    start = _read_start(lower / 2 + upper / 2 if x0 is None else x0)
    if abs(start).max() >= _HUGE:
        raise ValueError(f"x0 must be of a size below {_HUGE}: rescale variable {abs(start).argmax()}")
    width, ones = start.size, np.ones(start.size)
    lower, upper = _per_variable(lower, width, "bounds") * ones, upper * ones
    outside = (start < lower) | (start > upper)
    if outside.any():
        i = outside.argmax()
        raise ValueError(f"x0 is outside the bounds: variable {i} is {start[i]}, not in [{lower[i]}, {upper[i]}]")
    integer = ones * _per_variable(0 if integrality is None else integrality, width, "integrality")
    if ((integer != 0) & (integer != 1)).any():
        raise ValueError("integrality must be true or false for each variable, not a list of indices")
    lower, upper = np.where(integer, np.ceil(lower) + 0.0, lower), np.where(integer, np.floor(upper), upper)
    if (lower > upper).any():
        raise ValueError(f"the bounds of integer variable {(lower > upper).argmax()} hold no integer")

    searched = np.flatnonzero(lower < upper)
    if not searched.size:
        # A run needs a coordinate. This one's every value decodes to the only point there is.
        searched, integer, sigma0 = np.zeros(1, int), ones, 1.0
    spans = upper - lower + integer
    stds, restart_stds = _spreads(sigma0, start, spans, x0 is not None)
    margin = np.where(integer, 0, np.minimum(spans / _RANGE_OVER_MARGIN, stds / _STD_OVER_MARGIN))
    reach = margin + integer / 2  # the outermost integers get cells as wide as the others
    space = Space(n=searched.size, width=width, is_single_point=int(np.array_equal(lower, upper)))
    space.assign({"lower": lower, "upper": upper, "start": start, "searched": searched})
    columns = {
        "initial_stds": stds,
        "restart_stds": restart_stds,
        "integer": integer,
        "margin": margin,
        "low_turn": lower - reach,
        "high_turn": upper + reach,
    }
    space.assign({name: column[searched] for name, column in columns.items()})
    return space
