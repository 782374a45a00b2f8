"""Cheap objectives with a minimum of zero, each as plain NumPy and as jitted loops."""

from functools import cache
from typing import NamedTuple

import numba
import numpy as np

TARGET = 1e-8
SIGMA = 1.0


class Problem(NamedTuple):
    plain: object
    jitted: object


def start(n, seed):
    return np.random.default_rng(seed).uniform(-1, 1, n)


@numba.njit(fastmath=True)
def jitted_sphere(x):
    total = 0.0
    for i in range(x.size):
        total += x[i] * x[i]
    return total


@numba.njit(fastmath=True)
def jitted_rosenbrock(x):
    total = 0.0
    for i in range(x.size - 1):
        total += 100 * (x[i + 1] - x[i] * x[i]) ** 2 + (1 - x[i]) ** 2
    return total


def plain_rosenbrock(x):
    head = x[:-1]
    valley, offset = x[1:] - head * head, 1 - head
    return 100 * valley.dot(valley) + offset.dot(offset)


def quadratic(root):
    """`|root @ x| ** 2`."""

    def plain(x):
        y = root.dot(x)
        return y.dot(y)

    @numba.njit(fastmath=True)
    def jitted(x):
        total = 0.0
        for i in range(x.size):
            y = 0.0
            for j in range(x.size):
                y += root[i, j] * x[j]
            total += y * y
        return total

    return Problem(plain, jitted)


def cigar(axis):
    """One direction, at an angle to every coordinate, is a million times less curved than the others."""

    def plain(x):
        along = axis.dot(x)
        return 1e6 * x.dot(x) - (1e6 - 1) * along * along

    @numba.njit(fastmath=True)
    def jitted(x):
        along = square = 0.0
        for i in range(x.size):
            along += axis[i] * x[i]
            square += x[i] * x[i]
        return 1e6 * square - (1e6 - 1) * along * along

    return Problem(plain, jitted)


@cache
def problem(name, n):
    if name == "sphere":
        return Problem(lambda x: x.dot(x), jitted_sphere)
    if name == "rosenbrock":
        return Problem(plain_rosenbrock, jitted_rosenbrock)
    rotation = np.linalg.qr(np.random.default_rng(n).standard_normal((n, n)))[0]
    if name == "cigar":
        return cigar(rotation[0].copy())
    return quadratic(np.logspace(0, 3, n)[:, None] * rotation)
