"""The test functions that pycma's examples use most. Each takes a point or rows of points.

Unless its docstring says otherwise, each has the minimum 0.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

__all__ = [
    *("bohachevsky", "cigar", "cigtab", "diffpow", "elli", "ellirot", "flat", "griewank", "happycat", "hyperelli"),
    *("linear", "noisysphere", "rand", "rastrigin", "ridge", "rosen", "schaffer", "schwefel2_22", "somenan"),
    *("sphere", "styblinski_tang", "tablet", "twoaxes"),
]

type Values = float | np.ndarray

_CONDITION = 1e6
_STYBLINSKI_TANG_DEPTH = 39.16616570377142  # for each variable


@lru_cache(maxsize=8)
def _rotation(n: int) -> np.ndarray:
    return np.linalg.qr(np.random.default_rng(n).standard_normal((n, n))).Q


def _read(x: ArrayLike, rot: int = 0) -> np.ndarray:
    points = np.asarray(x, dtype=np.float64)
    return points @ _rotation(points.shape[-1]) if rot else points


def sphere(x: ArrayLike) -> Values:
    """The sum of squares."""
    x = _read(x)
    return np.vecdot(x, x)


def elli(x: ArrayLike, rot: int = 0, xoffset: ArrayLike = 0, cond: float = _CONDITION) -> Values:
    """A sum of squares whose weights rise geometrically from 1 to `cond`. `rot` applies a fixed rotation."""
    x = _read(x, rot) + xoffset
    n = x.shape[-1]
    return x**2 @ cond ** (np.arange(n) / max(n - 1, 1))


def ellirot(x: ArrayLike, cond: float = _CONDITION) -> Values:
    """`elli`, rotated."""
    return elli(x, rot=1, cond=cond)


def hyperelli(x: ArrayLike) -> Values:
    """A sum of squares whose weights are 1, 4, 9 and so on."""
    x = _read(x)
    return sphere(x * np.arange(1, x.shape[-1] + 1))


def cigar(x: ArrayLike, rot: int = 0, cond: float = _CONDITION) -> Values:
    """A sum of squares in which all but the first weigh `cond`."""
    x = _read(x, rot)
    return sphere(x[..., :1]) + cond * sphere(x[..., 1:])


def tablet(x: ArrayLike, cond: float = _CONDITION, rot: int = 0) -> Values:
    """A sum of squares in which the first weighs `cond`."""
    x = _read(x, rot)
    return cond * sphere(x[..., :1]) + sphere(x[..., 1:])


def cigtab(x: ArrayLike) -> Values:
    """A sum of squares in which the first weighs 1e-4 and the second 1e4."""
    x = _read(x)
    return 1e-4 * sphere(x[..., :1]) + 1e4 * sphere(x[..., 1:2]) + sphere(x[..., 2:])


def twoaxes(x: ArrayLike, cond: float = _CONDITION) -> Values:
    """A sum of squares in which the first half weigh `cond`."""
    x = _read(x)
    half = x.shape[-1] // 2
    return cond * sphere(x[..., :half]) + sphere(x[..., half:])


def diffpow(x: ArrayLike, rot: int = 0) -> Values:
    """The root of a sum of powers that rise from 2 to 6."""
    x = _read(x, rot)
    return np.sqrt((abs(x) ** np.linspace(2, 6, x.shape[-1])).sum(axis=-1))


def rosen(x: ArrayLike, alpha: float = 100.0) -> Values:
    """Rosenbrock's curved valley."""
    x = _read(x)
    return alpha * sphere(x[..., :-1] ** 2 - x[..., 1:]) + sphere(1 - x[..., :-1])


def rastrigin(x: ArrayLike) -> Values:
    """A bowl with a local minimum near each point of whole numbers."""
    x = _read(x)
    return sphere(x) + 10 * (1 - np.cos(2 * np.pi * x)).sum(axis=-1)


def griewank(x: ArrayLike) -> Values:
    """Griewank's rippled bowl, shrunk as in pycma so that [-5, 5] is its usual range."""
    x = 120 * _read(x)
    return 1 + sphere(x) / 4000 - np.cos(x / np.sqrt(np.arange(1, x.shape[-1] + 1))).prod(axis=-1)


def schaffer(x: ArrayLike) -> Values:
    """Rings around the origin, in each pair of neighbouring variables."""
    squares = _read(x) ** 2
    radii = np.sqrt(squares[..., :-1] + squares[..., 1:])
    return (np.sqrt(radii) * (1 + np.sin(50 * radii**0.2) ** 2)).sum(axis=-1)


def bohachevsky(x: ArrayLike) -> Values:
    """Bohachevsky's first function, summed over neighbouring variables."""
    x = _read(x)
    first, second = x[..., :-1], x[..., 1:]
    ripples = 0.3 * (1 - np.cos(3 * np.pi * first)) + 0.4 * (1 - np.cos(4 * np.pi * second))
    return sphere(first) + 2 * sphere(second) + ripples.sum(axis=-1)


def schwefel2_22(x: ArrayLike) -> Values:
    """The sum of the magnitudes plus their product."""
    sizes = abs(_read(x))
    return sizes.sum(axis=-1) + sizes.prod(axis=-1)


def styblinski_tang(x: ArrayLike) -> Values:
    """Two wells in each variable, of which the deeper is at -2.9."""
    x = _read(x)
    return ((x**4 - 16 * x**2 + 5 * x) / 2 + _STYBLINSKI_TANG_DEPTH).sum(axis=-1)


def happycat(x: ArrayLike, alpha: float = 1 / 8) -> Values:
    """Beyer and Finck's sharp ridge along a sphere. The minimum is where every variable is -1."""
    x = _read(x)
    n, square = x.shape[-1], sphere(x)
    return abs(square - n) ** (2 * alpha) + (square / 2 + x.sum(axis=-1)) / n + 0.5


def ridge(x: ArrayLike, expo: float = 2, factor: float = 100) -> Values:
    """A ridge that falls without end along the first variable."""
    x = _read(x)
    return x[..., 0] + factor * sphere(x[..., 1:]) ** (expo / 2)


def linear(x: ArrayLike) -> Values:
    """Minus the first variable, which has no minimum."""
    return -_read(x)[..., 0]


def flat(x: ArrayLike) -> Values:
    """1 everywhere."""
    return np.ones(np.shape(x)[:-1])[()]


def rand(x: ArrayLike) -> Values:
    """A uniform random number, from NumPy's global generator."""
    return np.random.random(np.shape(x)[:-1])[()]


def noisysphere(x: ArrayLike, noise: float = 2.1e-9, cond: float = 1.0, noise_offset: float = 0.1) -> Values:
    """`elli` times a log-normal factor, plus uniform noise, both from NumPy's global generator."""
    *rows, n = np.shape(x)
    return elli(x, cond=cond) * np.exp(noise * np.random.standard_normal(rows) / n) + noise_offset * rand(x)


def somenan(x: ArrayLike, fun: Callable[[ArrayLike], Values], p: float = 0.1) -> Values:
    """`fun(x)`, or with the chance `p` NaN. It draws from NumPy's global generator."""
    return np.nan if np.random.random() < p else fun(x)
