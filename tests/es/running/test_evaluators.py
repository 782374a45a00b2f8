import os
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import numpy as np
import pytest

from fastevo import minimize

OPTIONS = {"x0": np.ones(3), "sigma0": 1.0, "args": (0.5,), "max_evals": 150, "rng": 0}


def make_objective():
    return lambda x, centre: ((x - centre) ** 2).sum(axis=-1)


def assert_same_as_serial(result):
    expected = minimize(make_objective(), **OPTIONS)
    assert (result.nfev, result.fun) == (expected.nfev, expected.fun)
    assert np.array_equal(result.mean, expected.mean)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("workers", [1, 2, map, "executor"])
def test_the_result_is_the_same_for_any_workers(workers, batched):
    with ThreadPoolExecutor(2) as executor:
        workers = executor if workers == "executor" else workers
        assert_same_as_serial(minimize(make_objective(), workers=workers, batched=batched, **OPTIONS))


def test_a_count_of_workers_means_other_processes():
    parent = os.getpid()
    assert minimize(lambda x: float(os.getpid() == parent), [0], workers=2, max_evals=4).fun == 0


def test_a_map_may_give_its_results_in_any_order():
    def backwards(function, tasks):
        return map(function, tasks[::-1])

    with ThreadPool(3) as pool:
        for workers in backwards, pool.imap_unordered, pool.map:
            assert_same_as_serial(minimize(make_objective(), workers=workers, **OPTIONS))


def test_ties_are_broken_as_in_a_serial_search():
    results = [
        minimize(lambda x: round(x @ x), [3, 3], max_evals=100, rng=0, workers=workers)
        for workers in (1, lambda function, tasks: map(function, tasks[::-1]))
    ]
    assert np.array_equal(results[0].x, results[1].x)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path_factory.mktemp("dask"))}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        cluster.get_client() as client,
    ):
        yield client


def test_dask_merges_no_evaluations(client):
    def noisy(x):
        return x @ x + np.random.default_rng().normal()

    result = minimize(noisy, [1, 1], noisy=True, max_evals=40, workers=client.get_executor(), record=True)
    assert len(set(result.evaluations["fun"])) == 40 and result.fun_error > 0.05


def test_dasks_map_gives_the_serial_result(client):
    options = OPTIONS | {"max_evals": 22}
    assert minimize(make_objective(), workers=client.map, **options).fun == minimize(make_objective(), **options).fun


def test_a_dask_cluster_survives_a_killed_worker(client, tmp_path):
    objective, marker = make_objective(), tmp_path / "killed"

    def dying_once(x, centre):
        if objective(x, centre) < 0.3 and not marker.exists():
            marker.touch()
            os._exit(1)
        return objective(x, centre)

    assert_same_as_serial(minimize(dying_once, workers=client.get_executor(), **OPTIONS))
    assert marker.exists()


def test_a_point_that_kills_dasks_workers_is_skipped(client):
    client.run_on_scheduler(lambda dask_scheduler: setattr(dask_scheduler, "allowed_failures", 0))
    options = {"errors": "skip", "asynchronous": True, "max_evals": 30, "workers": client.get_executor()}
    result = minimize(lambda x: os._exit(1) if (x == 1).all() else x @ x, [1, 1], **options)
    assert (result.nfev, result.nfail, type(result.first_error).__name__) == (30, 1, "KilledWorker")


@pytest.mark.parametrize("way", [{}, {"batched": True}, {"workers": map}, {"timeout": 100}])
def test_an_objective_may_keep_and_change_its_argument(way):
    kept = []

    def greedy(x, centre):
        value = make_objective()(x, centre)
        x[...] = len(kept)
        kept.append(x)
        return value

    assert_same_as_serial(minimize(greedy, **OPTIONS, **way))
    assert all((x == number).all() for number, x in enumerate(kept))


@pytest.mark.parametrize("error", [ZeroDivisionError, StopIteration])
@pytest.mark.parametrize("way", [{}, {"batched": True}, {"timeout": 100}])
def test_an_exception_propagates(way, error):
    def failing(x):
        raise error

    with pytest.raises(error):
        minimize(failing, [0], **way)


def test_an_exception_propagates_from_another_process_and_leaves_no_thread():
    before = threading.active_count()
    with pytest.raises(ZeroDivisionError):
        minimize(lambda x: 1 // 0, [0], workers=2)
    assert threading.active_count() <= before + 1


@pytest.mark.parametrize("wrap", [lambda f: [f], lambda f: np.array([[f]]), np.float32, lambda f: [f] if f > 1 else f])
def test_a_value_may_come_in_any_wrapping(wrap):
    assert minimize(lambda x: wrap(x @ x), [1, 1], 1.0, rng=0).fun < 1e-12


@pytest.mark.parametrize("fun", [lambda x: None, lambda x: x, lambda x: 1j, lambda x: "low"])
def test_a_result_that_is_no_number_is_an_error(fun):
    with pytest.raises(ValueError, match="for each"):
        minimize(fun, [1, 1])


def test_a_timeout_cuts_a_generation_short():
    result = minimize(lambda x: time.sleep(0.02) or x @ x, [1, 1], popsize=500, timeout=0.1)
    assert result.stop == ["timeout"] and 1 <= result.nfev < 10


def test_calls_from_compiled_code_leak_no_reference():
    result, arguments = np.float32(1), []
    before = sys.getrefcount(result)
    minimize(lambda x: arguments.append(weakref.ref(x)) or result, [1, 1], max_evals=500)
    assert sys.getrefcount(result) == before and not any(argument() is not None for argument in arguments)


@pytest.mark.parametrize("workers", [2, map, "executor"])
def test_a_timeout_cancels_what_the_workers_have_not_started(workers, tmp_path):
    def slow(x):
        (tmp_path / x.tobytes().hex()).touch()
        time.sleep(0.1)
        return x @ x

    with ThreadPoolExecutor(2) as executor:
        workers = executor if workers == "executor" else workers
        result = minimize(slow, bounds=[(0, 1)] * 3, popsize=100, timeout=0.15, workers=workers)
    assert result.stop == ["timeout"] and len(list(tmp_path.iterdir())) == result.nfev < 10


def test_a_distant_timeout_changes_nothing_for_workers():
    with ThreadPoolExecutor(2) as executor:
        assert_same_as_serial(minimize(make_objective(), workers=executor, timeout=1e30, **OPTIONS))


@pytest.mark.parametrize("way", [{}, {"batched": True}, {"timeout": 100, "restarts": 0}])
def test_masked_values_are_failures(way):
    result = minimize(lambda x: np.ma.log(x) ** 2 + 5, [2.0], 3, rng=0, **way)
    assert result.fun == pytest.approx(5) and result.x == pytest.approx(1, abs=1e-4)
