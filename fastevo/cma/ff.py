"""The test functions that pycma's examples use most. Each has the minimum 0."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize

__all__ = ["cigar", "elli", "rastrigin", "rosen", "sphere", "tablet"]


def sphere(x: ArrayLike) -> float:
    """The sum of squares."""
    return float(np.dot(x, x))


def elli(x: ArrayLike) -> float:
    """A sum of squares whose weights rise geometrically from 1 to 1e6."""
    n = np.size(x)
    return float(1e6 ** (np.arange(n) / max(n - 1, 1)) @ np.square(x))


def cigar(x: ArrayLike) -> float:
    """A sum of squares in which all but the first weigh 1e6."""
    first, others = np.split(np.asarray(x), [1])
    return sphere(first) + 1e6 * sphere(others)


def tablet(x: ArrayLike) -> float:
    """A sum of squares in which the first weighs 1e6."""
    first, others = np.split(np.asarray(x), [1])
    return 1e6 * sphere(first) + sphere(others)


def rosen(x: ArrayLike) -> float | np.ndarray:
    """Rosenbrock's curved valley. Given rows of points, a value for each."""
    return optimize.rosen(np.transpose(x))


def rastrigin(x: ArrayLike) -> float:
    """A bowl with a local minimum near each point of whole numbers."""
    return sphere(x) + 10 * float((1 - np.cos(2 * np.pi * np.asarray(x))).sum())
