"""The search space: bounds, fixed variables and integers.

The search itself is unbounded. `decode` folds it into the bounds by a map that is the identity inside and
turns round in a parabola at each bound, so an optimum on a bound is a smooth minimum like any other.
"""

import numpy as np
from scipy.special import ndtri

from fastevo._native.jit import jit
from fastevo._native.struct import Array, Scalar, Struct
from fastevo._stored import Schema
from fastevo.es.engine.parameters import default_popsize

# How near a turn the first row is put on the bound, in standard deviations; tuned on optima at bounds.
# Such a row ranks better than its step deserves, which misleads a small population.
_SNAP = 3.0
_SHORT_SNAP = 0.5
_SMALL_POPULATION = 5
_MOST_INTEGERS = 500  # that the population grows with
_RANGE_OVER_MAX_STD = 5  # with wider steps, folding hides where a sample came from
_SCATTER_MARGIN = 0.1  # of a range, at each end, in which no restart begins
# The share of samples in which some integer changes; tuned on bbob-mixint. Continuous variables need calm.
_MIXED_MUTATION_RATE = 0.1
_INTEGER_MUTATION_RATE = 0.5


class Space(Struct):
    """The user's variables, and the start and initial spread in them."""

    schema = Schema("""
        n width is_plain is_single_point lower upper start searched initial_stds restart_stds integer low_turn
        high_turn margin
    """)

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
        share = rng.uniform(_SCATTER_MARGIN, 1 - _SCATTER_MARGIN, finite.sum())
        point[finite] = (1 - share) * self.lower[finite] + share * self.upper[finite]
        return point

    def coordinates(self) -> np.ndarray:
        """The indices of the variables that are searched."""
        return np.arange(self.n) if self.is_plain else self.searched

    def with_fixed(self, points: np.ndarray) -> np.ndarray:
        """Rows of the searched variables, with the fixed ones put back."""
        if self.n == self.width:
            return points
        whole = np.tile(self.start, (len(points), 1))
        whole[:, self.searched] = points
        return whole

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
        ceilings = np.maximum((self.high_turn - self.low_turn) / _RANGE_OVER_MAX_STD, self.initial_stds)
        if not self.integer.any():
            return np.zeros(self.n), ceilings
        # Even from the middle of its cell, some integer changes at this rate, and once a generation.
        rate = _INTEGER_MUTATION_RATE if self.integer.all() else _MIXED_MUTATION_RATE
        chance = max(rate, 1 / popsize) / self.integer.sum()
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
                x = lower + (x - low) * ((x - low) / (4 * margin)) if x - low > flat else lower
            elif high - x < 2 * margin:
                x = upper - (high - x) * ((high - x) / (4 * margin)) if high - x > flat else upper
            points[row, i] = min(max(np.floor(x + 0.5) if integer else x, lower), upper)  # `rint` gives -0
    if space.n < space.width:
        for i in range(space.width):
            if space.lower[i] == space.upper[i]:
                for row in range(points.shape[0]):
                    points[row, i] = space.lower[i]
    return 0
