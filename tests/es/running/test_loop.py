import itertools
import threading
import time
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import numba
import numpy as np
import pytest
from scipy.optimize import NonlinearConstraint

from fastevo import Categorical, Real, minimize

CALL = {"bounds": [(-3, 3)] * 4, "rng": 0, "asynchronous": True}
MODES = {
    "plain": ({}, 0),
    "expensive": ({"expensive": True}, 0),
    "noisy": ({"noisy": True}, 0),
    "both": ({"noisy": True, "expensive": True, "max_evals": 100}, 0),
    "constrained": ({"constraints": NonlinearConstraint(np.sum, -np.inf, 2)}, 1),
}


def bowl(x):
    return ((x - 1) ** 2).sum(axis=-1)


class Lagging(Executor):
    """Finishes a random one of its tasks whenever it is full, so that a test is repeatable and needs no sleep."""

    def __init__(self, size):
        self._max_workers, self.tasks, self.sizes = size, [], []
        self.rng, self.lock = np.random.default_rng(0), threading.Lock()

    def submit(self, function, task):
        with self.lock:
            self.tasks.append((future := Future(), function(task)))
            self.sizes.append(len(self.tasks))
        future.set_running_or_notify_cancel()
        return future

    def wait(self, *_):
        future, result = self.tasks.pop(self.rng.integers(len(self.tasks)))
        future.set_result(result)


@pytest.fixture
def lagging(monkeypatch):
    executor = Lagging(8)
    monkeypatch.setattr("fastevo.es.running.evaluators.wait", executor.wait)
    return executor


@pytest.mark.parametrize("mode", MODES)
def test_every_mode_keeps_the_workers_busy_and_counts_every_result(lagging, mode):
    options, optimum = MODES[mode]
    result = minimize(bowl, workers=lagging, **CALL | {"max_evals": 1500} | options)
    assert result.fun == pytest.approx(optimum, abs=0.05 if mode == "both" else 1e-4)
    assert result.nfev == len(lagging.sizes) <= 1500 and not lagging.tasks
    assert max(lagging.sizes) == 8 and np.mean(lagging.sizes) > 7


def test_an_asynchronous_search_converges_and_stays_stopped(lagging):
    result = minimize(bowl, workers=lagging, **CALL)
    assert result.success and result.stop and result.fun < 1e-12


def test_spare_points_teach_the_surrogate(lagging):
    def evaluations(**options):
        call = CALL | {"bounds": [(-3, 3)] * 6, "integrality": [1, 0, 0, 0, 0, 0], "target": 1e-8, "max_evals": 5000}
        return minimize(lambda x: bowl(x) + 99 * (x[1] - x[2]) ** 2, workers=lagging, **call, **options).nfev

    assert evaluations(expensive=True) < evaluations() / 3


def test_a_slow_evaluation_holds_no_worker_up_and_still_counts():
    calls, rest_is_done = itertools.count(), threading.Event()

    def simulate(x):
        number = next(calls)
        if number == 99:
            rest_is_done.set()
        return -1.0 if number == 1 and rest_is_done.wait(30) else bowl(x)

    with ThreadPoolExecutor(2) as executor:
        result = minimize(simulate, workers=executor, max_evals=100, **CALL)
    assert (result.fun, result.nfev) == (-1, 100)


def test_a_count_overrides_the_size_of_the_executor(lagging):
    minimize(bowl, workers=lagging, max_evals=50, **CALL | {"asynchronous": 20})
    assert max(lagging.sizes) == 20


@pytest.mark.parametrize("way", [{"fun": numba.njit(lambda x: ((x - 1) ** 2).sum())}, {"fun": bowl, "batched": True}])
def test_jitted_and_batched_objectives_run_asynchronously(way):
    with ThreadPoolExecutor(3) as executor:
        assert minimize(workers=executor if "batched" in way else 3, target=1e-6, **CALL, **way).fun <= 1e-6


def test_an_asynchronous_checkpoint_loses_nothing_to_an_error(tmp_path):
    calls, values = itertools.count(), []

    def fragile(p):
        if next(calls) == 30:
            raise MemoryError
        time.sleep(0.002)
        values.append(p["x"] ** 2 + p["k"])
        return values[-1]

    space = {"x": Real(-1, 2), "k": Categorical([2, 0, 1])}
    with ThreadPoolExecutor(4) as executor:
        call = CALL | {"bounds": space, "workers": executor, "checkpoint": tmp_path / "saved", "record": True}
        with pytest.raises(MemoryError):
            minimize(fragile, max_evals=80, **call)
        finished = sorted(values)
        result = minimize(lambda p: p["x"] ** 2 + p["k"], max_evals=80, **call)
    assert result.nfev == 80 and sorted(result.evaluations["fun"][: len(finished)]) == finished


@pytest.mark.parametrize("way", [{}, {"asynchronous": True}, {"batched": True}])
def test_constraints_are_called_once_with_their_objective_and_can_forbid_it(way):
    local, calls = threading.local(), []

    def limit(x):
        calls.append(threading.get_ident())
        local.x = x
        return x.sum()

    def objective(x):
        assert np.array_equal(local.x, x.ravel()) and x.sum() <= 2
        return bowl(x)

    constraint = NonlinearConstraint(limit, -np.inf, 2, keep_feasible=True)
    with ThreadPoolExecutor(3) as executor:
        call = CALL | {"asynchronous": False} | way
        result = minimize(objective, workers=executor, constraints=constraint, max_evals=60, **call)
    assert len(calls) == result.nfev and threading.get_ident() not in calls and result.nfail == 0
