"""The search space: bounds, fixed variables and integers.

The search itself is unbounded. `decode` folds it into the bounds by a map that is the identity inside and
turns round in a parabola at each bound, so an optimum on a bound is a smooth minimum like any other.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import ndtri

from fastevo._native.jit import jit
from fastevo.es.constants import default_popsize
from fastevo.es.struct import Array, Scalar, Struct

# In standard deviations. A snapped row ranks better than its step deserves, which misleads a small search.
_SNAP, _SHORT_SNAP, _SMALL_POPULATION = 3.0, 0.5, 5
_BOX_SHARE = 0.15  # of a variable's range: its default standard deviation
_SNUG, _SNUG_AROUND_ZERO = 20, 2000  # the widest range, in magnitudes of x0, that tells a variable's scale
_FINEST = 1e-13  # the least initial standard deviation, as a share of x0: rounding would swallow the steps
_MOST_INTEGERS = 500  # that the population grows with
_HUGE = 1e150  # squares of larger numbers overflow


class Space(Struct):
    """The user's variables, and the start and initial spread in them."""

    n = Scalar(int)  # variables searched
    width = Scalar(int)  # all variables
    is_plain = Scalar(int)  # whether search coordinates are the user's
    is_single_point = Scalar(int)
    lower = Array("width")
    upper = Array("width")
    start = Array("width")
    searched = Array("n", kind=int)  # the variable behind each search coordinate
    initial_stds = Array("n")
    restart_stds = Array("n")  # of runs that start anywhere within the bounds; unused in a plain space
    integer = Array("n", kind=int)
    low_turn = Array("n")  # where the map turns round
    high_turn = Array("n")
    margin = Array("n")  # half the length of each parabola; 0 for integers, which are mirrored

    def check_inside(self, points: np.ndarray, name: str) -> None:
        """Raise unless each row of `points` is finite and within the bounds."""
        wrong = ~(np.isfinite(points) & (points >= self.lower) & (points <= self.upper))
        if wrong.any():
            row, i = np.argwhere(wrong)[0]
            raise ValueError(
                f"{name} must be finite and within the bounds, but variable {i} is {points[row, i]}, "
                f"with bounds [{self.lower[i]}, {self.upper[i]}]"
            )

    def undo_rounding(self, points: np.ndarray) -> np.ndarray:
        """`points`, with whatever single precision has rounded across a bound put back on it."""
        inside = points.clip(self.lower, self.upper)
        return np.where(np.isclose(points, inside, rtol=2**-23, atol=2**-149), inside, points)

    def whole(self, points: np.ndarray) -> np.ndarray:
        """A copy of `points` with each integer variable at the nearest whole number within its bounds."""
        if self.is_plain:
            return points.copy()
        points, integers = points.clip(self.lower, self.upper), self.integer_variables()
        points[:, integers] = points[:, integers].round() + 0.0  # not -0
        return points

    def to_search(self, points: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
        """Search coordinates that decode to `points`: of the many that do, those closest to `near`."""
        if self.is_plain:
            return points
        x = np.clip(points, self.lower, self.upper)[..., self.searched]
        low, high, margin = self.low_turn, self.high_turn, self.margin
        with np.errstate(invalid="ignore"):  # infinite bounds give NaN, which no comparison selects
            above, below = x - self.lower[self.searched], self.upper[self.searched] - x
            x = np.where(above < margin, low + 2 * np.sqrt(margin * above), x)
            x = np.where(below < margin, high - 2 * np.sqrt(margin * below), x)
            if near is None:
                return x
            period, closest = 2 * (high - low), x
            for image in (x, 2 * low - x, 2 * high - x):
                image = image + np.where(period < np.inf, period * np.round((near - image) / period), 0)
                closest = np.where(abs(image - near) < abs(closest - near), image, closest)
        return closest

    def to_user(self, positions: np.ndarray) -> np.ndarray:
        """The points, as a new array, that rows of search coordinates stand for."""
        if self.is_plain:
            return positions.copy()
        points = np.empty((len(positions), self.width))
        points[:, : self.n] = positions
        decode(self, points, np.zeros(self.n))
        return points

    def scattered(self, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A copy of `point` in which each variable with finite bounds lies anywhere well between them."""
        point, finite = point.copy(), np.isfinite(self.lower) & np.isfinite(self.upper)
        share = rng.uniform(0.1, 0.9, finite.sum())
        point[finite] = (1 - share) * self.lower[finite] + share * self.upper[finite]
        return point

    def integer_variables(self) -> np.ndarray:
        """The indices of the integer variables that are searched."""
        return self.searched[self.integer == 1]

    def popsize_for_integers(self, each: float) -> int:
        """A population with about `each` candidates an integer, or 0 unless continuous variables lie beside them.

        Integers send samples astray, and in too small a population that shrinks the continuous steps on a slope.
        """
        count = 0 if self.is_plain else int(self.integer.sum())
        return max(default_popsize(count), int(each * min(count, _MOST_INTEGERS))) if 0 < count < self.n else 0

    def leading(self, count: int) -> Space:
        """The space cut off after its first `count` search coordinates."""
        if count == self.n:
            return self
        space = Space(n=count, width=int(self.searched[count]))
        arrays = [name for name, field in self.fields.items() if isinstance(field, Array)]
        space.assign({name: getattr(self, name)[: len(getattr(space, name))] for name in arrays})
        return space

    def std_limits(self, popsize: int) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest standard deviation of each search coordinate."""
        ceilings = np.maximum((self.high_turn - self.low_turn) / 5, self.initial_stds)
        if not self.integer.any():
            return np.zeros(self.n), ceilings
        # Even from the middle of its cell, some integer changes in one sample of ten, and once a generation.
        # With no continuous variable for that to disturb, it is one sample of two.
        chance = max(0.5 if self.integer.all() else 0.1, 1 / popsize) / self.integer.sum()
        return self.integer * (-0.5 / ndtri(chance / 2)), ceilings


@jit
def decode(space: Space, points: np.ndarray, stds: np.ndarray) -> int:
    """Turn rows that start with n search coordinates into the user's points, in place.

    In the first row, what lands within a few `stds` of a turn goes onto the bound itself, so that an
    optimum there is hit exactly and early. Doing so in every row would make a plateau.
    """
    snap = _SNAP if points.shape[0] > _SMALL_POPULATION and space.n > 1 else _SHORT_SNAP
    for k in range(space.n - 1, -1, -1):  # backwards, since fixed variables push the others to the right
        i, low, high, margin = space.searched[k], space.low_turn[k], space.high_turn[k], space.margin[k]
        lower, upper, integer = space.lower[i], space.upper[i], space.integer[k]
        for row in range(points.shape[0]):
            x, flat = points[row, k], 0.0 if row else snap * stds[k]
            if x < low or x > high:
                beyond, span = max(low - x, x - high), high - low
                if beyond > span:
                    beyond = abs(beyond - 2 * span * np.rint(beyond / (2 * span)))
                x = low + beyond if x < low else high - beyond
            if x - low < 2 * margin:
                x = lower + (x - low > flat) * (x - low) * ((x - low) / (4 * margin))
            elif high - x < 2 * margin:
                x = upper - (high - x > flat) * (high - x) * ((high - x) / (4 * margin))
            points[row, i] = min(max(np.floor(x + 0.5) if integer else x, lower), upper)  # `rint` gives -0
    if space.n < space.width:
        for i in range(space.width):
            if space.lower[i] == space.upper[i]:
                for row in range(points.shape[0]):
                    points[row, i] = space.lower[i]
    return 0


def numbers(value: Any, name: str) -> np.ndarray:
    """`value` as an array of floats, or an error that names it."""
    try:
        return np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers in a regular shape: {error}") from error


def _per_variable(value: Any, width: int, name: str) -> np.ndarray:
    array = numbers(value, name)
    if array.shape not in ((), (1,), (width,)):
        raise ValueError(f"{name} must have one entry for each of the {width} variables, not shape {array.shape}")
    return array


def read_bounds(bounds: Any) -> tuple[np.ndarray, np.ndarray]:
    """The lower and the upper bounds, checked, from pairs or from SciPy's `Bounds`."""
    if hasattr(bounds, "lb"):
        lower, upper = np.broadcast_arrays(numbers(bounds.lb, "bounds"), numbers(bounds.ub, "bounds"))
    else:
        pairs = np.array(list(bounds) if isinstance(bounds, Iterator) else bounds, dtype=object)
        if pairs.ndim != 2 or pairs.shape[1] != 2 or not pairs.size:
            raise ValueError("bounds must be a (lower, upper) pair for each variable, or scipy.optimize.Bounds")
        lower, upper = numbers(np.where(np.equal(pairs, np.array(None)), (-np.inf, np.inf), pairs), "bounds").T
    wrong = ~((lower <= upper) & (lower < np.inf) & (upper > -np.inf))
    if wrong.any():
        i = wrong.argmax()
        raise ValueError(f"the bounds of variable {i}, [{lower[i]}, {upper[i]}], hold no number")
    return lower, upper


def _read_start(x0: Any) -> np.ndarray:
    start = np.atleast_1d(numbers(x0, "x0"))
    if start.ndim != 1 or not start.size:
        raise ValueError(f"x0 must be a vector of one or more variables, not of shape {start.shape}")
    if np.count_nonzero(np.isfinite(start)) < start.size:
        i = np.isfinite(start).argmin()
        raise ValueError(f"x0 must be finite, but variable {i} is {start[i]}")
    return start


def _read_stds(sigma0: Any, start: np.ndarray, spans: Any = math.inf) -> Any:
    if sigma0 is None:
        return 0.3 * np.maximum(abs(start), 1)
    if type(sigma0) is float and _FINEST * math.hypot(*start.tolist()) < sigma0 < math.inf:
        return sigma0
    stds = _per_variable(sigma0, start.size, "sigma0")
    if not (((stds > 0) | (spans == 0)) & np.isfinite(stds)).all():
        raise ValueError(f"sigma0 must be positive and finite, not {sigma0}")
    return np.maximum(stds, _FINEST * abs(start))


def _spreads(sigma0: Any, start: np.ndarray, spans: np.ndarray, is_guess: bool) -> tuple[np.ndarray, np.ndarray]:
    """The standard deviations of the first run and of restarts. `is_guess` says that the user chose `start`."""
    stds = np.minimum(_read_stds(sigma0, start, spans), spans / 3)
    if sigma0 is not None:
        return stds, stds
    wide = np.where(spans < np.inf, _BOX_SHARE * spans, stds)
    # Generous bounds are mere limits, and steps of their size would lose the guess. Zeros are hardly a guess.
    is_snug = spans <= (_SNUG * np.maximum(abs(start), 1) if start.any() else _SNUG_AROUND_ZERO)
    if is_snug.mean() >= 0.75:  # as in a start drawn from the box, where some variables are small by chance
        is_snug = np.isin(spans, spans[is_snug])
    return np.where(is_snug | (not is_guess), wide, stds), wide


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
    margin = np.where(integer, 0, np.minimum(spans / 20, stds / 4))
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
