"""pycma's `ScaleCoordinates`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastevo._validation import real_array


def _extended(entries: np.ndarray, size: int) -> np.ndarray:
    """As in pycma, the last entry stands for those missing."""
    return entries if entries.size == size else entries[np.minimum(np.arange(size), entries.size - 1)]


def _vector(value: ArrayLike, name: str) -> np.ndarray:
    entries = real_array(value, name).ravel()
    if not (entries.size and np.isfinite(entries).all()):
        raise ValueError(f"{name} must be one or more finite numbers, not {value!r}")
    return entries


def _aligned(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size = max(first.size, second.size)
    return _extended(first, size), _extended(second, size)


class ScaleCoordinates:
    """The function `x -> fitness_function(multipliers * (x - zero))`.

    Parameters
    ----------
    fitness_function : callable
    multipliers, zero : number or vector, optional
        Each vector's last entry stands for any that are missing.
    upper, lower : number or vector, optional
        In place of those two: the range onto which the interval `from_lower_upper` is mapped. With `multipliers`,
        `lower` is the image of zero.

    Examples
    --------
    >>> scaled = ScaleCoordinates(sum, lower=[10, -1], upper=[20, 1])
    >>> scaled.transform([0.5, 1]).tolist(), float(scaled([0.5, 1]))
    ([15.0, 1.0], 16.0)
    """

    __module__ = "fastevo.cma"

    def __init__(
        self,
        fitness_function: Callable[..., Any],
        multipliers: ArrayLike | None = None,
        zero: ArrayLike | None = None,
        upper: ArrayLike | None = None,
        lower: ArrayLike | None = None,
        from_lower_upper: tuple[float, float] = (0, 1),
    ) -> None:
        has_range = upper is not None or lower is not None
        if (zero is not None and has_range) or (multipliers is not None and upper is not None):
            raise ValueError("give multipliers and zero, multipliers and lower, or lower and upper")
        self.fitness_function = fitness_function
        self.multiplier = _vector(1 if multipliers is None else multipliers, "multipliers")
        self.zero = _vector(0 if zero is None else zero, "zero")
        if not has_range:
            return
        low, origin = _vector(0 if lower is None else lower, "lower"), 0.0
        if multipliers is None:
            low, high = _aligned(low, low + 1 if upper is None else _vector(upper, "upper"))
            if not (low < high).all():
                raise ValueError(f"upper must be above lower, but they are {high} and {low}")
            origin, end = from_lower_upper
            self.multiplier = (high - low) / (end - origin)
        low, self.multiplier = _aligned(low, self.multiplier)
        self.zero = origin - low / self.multiplier

    def __call__(self, x: ArrayLike, *args: Any, **kwargs: Any) -> Any:
        return self.fitness_function(self.transform(x), *args, **kwargs)

    def transform(self, x: ArrayLike) -> np.ndarray:
        """The point that `fitness_function` sees."""
        x = np.atleast_1d(x)
        return _extended(self.multiplier, x.shape[-1]) * (x - _extended(self.zero, x.shape[-1]))

    scale_and_offset = transform  # pycma teaches both names

    def inverse(self, x: ArrayLike) -> np.ndarray:
        """The inverse of `transform`."""
        x = np.atleast_1d(x)
        return x / _extended(self.multiplier, x.shape[-1]) + _extended(self.zero, x.shape[-1])
