import _thread
import subprocess
import sys
import threading
import time

import numba
import numpy as np
import pytest

from fastevo import minimize
from fastevo.es.running.fused_loop import CompiledObjective
from fastevo.reference.es import evaluate


@numba.njit
def shifted(x, centre, floor=0.0):
    total = floor
    for i in range(x.size):
        total += (x[i] - centre[i]) * (x[i] - centre[i])
    x[0] = np.nan  # harmless
    return total


@numba.njit
def slow(x):
    total = x[0]
    for _ in range(3_000_000):
        total = np.sin(total)
    return total + x[1] ** 2


CENTRE = np.array([1.0, -2.0, 9.0])


def test_rows_match_the_reference():
    points, values = np.random.default_rng(0).normal(size=(9, 3)), np.empty(9)
    CompiledObjective(shifted, (CENTRE, 2.0)).evaluate(points, values)
    assert np.array_equal(values, evaluate(lambda x: shifted.py_func(x.copy(), CENTRE, 2.0), points))


@pytest.mark.parametrize("way", [{}, {"workers": 2}, {"callback": lambda result: None}, {"workers": map}])
def test_a_compiled_search_is_the_interpreted_one(way):
    options = {"args": (CENTRE, 1.0), "bounds": [(-5, 5)] * 3, "max_evals": 2501, "rng": 0}
    expected, result = minimize(shifted.py_func, **options), minimize(shifted, **options, **way)
    assert expected.restarts and (result.nfev, result.fun) == (expected.nfev, expected.fun)
    assert np.array_equal(result.mean, expected.mean)
    assert np.array_equal(result.history["sigma"], expected.history["sigma"])


def test_a_compiled_run_makes_no_python_call_for_each_generation():
    def python_calls(generations):
        events = []
        sys.setprofile(lambda frame, event, argument: events.append(event))
        result = minimize(shifted, np.zeros(45), args=(np.ones(45), 0.0), tolerances={"maxiter": generations}, rng=0)
        sys.setprofile(None)
        assert result.nit == generations
        return events.count("call")

    python_calls(1)
    assert python_calls(270) - python_calls(20) < 250


def test_defaults_declared_signatures_and_integer_results():
    assert minimize(shifted, np.zeros(3), args=CENTRE, rng=0).fun < 1e-15
    assert minimize(numba.njit("f4(f8[:])")(lambda x: abs(x[0] - 1)), [0], rng=0).fun < 1e-6
    assert minimize(numba.njit(lambda x: int(abs(x[0]))), [9], rng=0).fun == 0
    with pytest.raises(ValueError, match="one real number"):
        minimize(numba.njit(lambda x: x), [0, 0])


@pytest.mark.parametrize("workers", [1, 2])
def test_an_exception_propagates(workers):
    @numba.njit
    def failing(x):
        if x[0] < 0.5:
            raise KeyError("too small")
        return x[0]

    with pytest.raises(KeyError, match="too small"):
        minimize(failing, [1.0], 0.1, workers=workers)


@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_ends_a_run_within_a_second(workers):
    minimize(slow, [1, 1], max_evals=2, workers=workers)
    threading.Timer(0.2, _thread.interrupt_main).start()
    start = time.process_time()
    with pytest.raises(KeyboardInterrupt):
        minimize(slow, [1, 1], popsize=1000, workers=workers)
    assert time.process_time() - start < 1.2 * workers


def test_a_second_process_compiles_only_the_users_function():
    script = """
import sys, numba, fastevo
from numba.core import event
fun = numba.njit(lambda x: x[0] * x[0] + {})
fun.compile("f8(f8[::1])")
with event.install_recorder("numba:compile") as compiled:
    fastevo.minimize(fun, bounds=[(-1, 1)])
print(len(compiled.buffer), "sklearn" in sys.modules)
"""
    for constant in (1, 2):
        output = subprocess.check_output([sys.executable, "-c", script.format(constant)], text=True)
    assert output.split() == ["0", "False"]
