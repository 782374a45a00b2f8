"""The stored samples, their expected answers, and the problems that they were made from.

A sample was written by the release that introduced its format, which is the number in its name. Never write one again.
"""

import gzip
import json
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, NonlinearConstraint

from fastevo import Categorical, Integer, Real

FORMATS = (1, 2)
FOLDER = Path(__file__).parent
X = (np.arange(72).reshape(24, 3) ** 2 % 23 % 7 - 2).clip(0) / 2
QUERIES = np.array([[2, 0, 1], [0, 1.5, 0], [0.5, 0.5, 0.5]])
TABLE_QUERIES = [["red", 2.5, 1.0], ["green", 0.5, 2.0], ["blue", 1.0, 0.0]]
CALL = {"x0": [0, 0], "bounds": [(-3, 3)] * 2, "rng": 0}


def read(name):
    return gzip.decompress((FOLDER / f"{name}.gz").read_bytes())


def load(name):
    return pickle.loads(read(f"{name}.pickle"))


def answers(kind):
    """The format and the name of each sample of this kind, and what the release that wrote it got from it."""
    return [
        pytest.param(number, name, expected, id=f"{name}-{number}")
        for number in FORMATS
        for name, expected in json.loads((FOLDER / f"{kind}-{number}.json").read_text(encoding="utf-8")).items()
    ]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def bowl(x):
    """Only single additions and multiplications, which every machine rounds alike."""
    a, b = float(x[0]) - 1, float(x[1]) + 0.5
    return a * a + 4 * (b * b)


def valley(x):
    """Rosenbrock's function with a kink, so that a local descent does not finish the search."""
    a, b = float(x[0]) - 1, float(x[1]) - float(x[0]) * float(x[0])
    return a * a + 10 * abs(b)


def two_bowls(x):
    return min(bowl(x), bowl([x[0] + 3, x[1] - 2.5]) - 1)


def declared_bowl(point):
    return bowl([point["a"], point["b"] - 0.5]) + {"x": 1, "y": 0}[point["c"]]


def wide_bowl(x):
    total = 0.0
    for value in x.tolist():
        total += (value - 1) * (value - 1)
    return total


def noisy_bowl(seed):
    noise = random.Random(seed)
    return lambda x: bowl(x) + 0.1 * noise.gauss()


def squared_norm(x):
    return float(x[0]) * float(x[0]) + float(x[1]) * float(x[1])


CONSTRAINTS = [NonlinearConstraint(squared_norm, 0, 4), LinearConstraint([1, 0], ub=0.5)]
WIDE = {"x0": [0] * 12, "sigma0": 0.5, "rng": 0}
# For each checkpoint: the objective, the other arguments, and the optimum.
SEARCHES = {
    "integer": (bowl, CALL | {"integrality": [True, False]}, [1, -0.5]),
    "constrained": (bowl, CALL | {"constraints": CONSTRAINTS}, [0.5, -0.5]),
    "expensive-descent": (valley, CALL | {"expensive": True}, [1, 1]),
    "expensive-surrogate": (valley, CALL | {"expensive": True}, [1, 1]),
    "expensive-integer": (bowl, CALL | {"expensive": True, "integrality": [True, False]}, [1, -0.5]),
    "noisy": (noisy_bowl(1), CALL | {"noisy": True}, [1, -0.5]),
    "limited": (wide_bowl, WIDE | {"model": "limited"}, [1] * 12),
    "separable": (wide_bowl, WIDE | {"model": "separable"}, [1] * 12),
    "restarted": (bowl, CALL, [1, -0.5]),
    "interrupted": (bowl, CALL, [1, -0.5]),
    "portfolio": (two_bowls, CALL, [-2, 2]),
    "expensive-constrained": (bowl, CALL | {"constraints": CONSTRAINTS, "expensive": True}, [0.5, -0.5]),
}
DECLARED = {"bounds": {"a": Real(0.1, 9, log=True), "b": Integer(-3, 3), "c": Categorical(["x", "y"])}, "rng": 0}
