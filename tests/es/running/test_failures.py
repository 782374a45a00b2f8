import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import psutil
import pytest
from scipy.optimize import rosen

from fastevo import minimize

CALL = {"bounds": [(-2, 2)] * 2, "rng": 0}


def bowl(x):
    return ((x + 1) ** 2).sum()


def failing_on_the_right(x):
    if x[0] > 0:
        raise ArithmeticError("diverged")
    return bowl(x)


def has_ended(pid):
    for _ in range(200):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False


@pytest.mark.parametrize("way", [{}, {"workers": map}, {"expensive": True}, {"x0": [1, 1], "sigma0": 1.0}])
def test_skipped_errors_rank_last_and_are_counted(way):
    calls = []
    result = minimize(lambda x: calls.append(x) or failing_on_the_right(x), errors="skip", **CALL, **way)
    expected = minimize(lambda x: np.nan if x[0] > 0 else bowl(x), **CALL, **way)
    assert result.success and (result.fun, result.nfev) == (expected.fun, expected.nfev) and expected.nfail == 0
    assert result.nfail == sum(x[0] > 0 for x in calls) > 0 and isinstance(result.first_error, ArithmeticError)


@pytest.mark.parametrize(("budget", "calls"), [(None, 20), (5, 5)])
def test_an_objective_that_only_fails_raises_its_first_error(budget, calls):
    numbers = itertools.count()
    with pytest.raises(KeyError, match="0") as caught:
        minimize(lambda x: {}[next(numbers)], errors="skip", max_evals=budget, **CALL)
    assert next(numbers) == calls and f"first {calls} evaluations" in caught.value.__notes__[0]


def test_processes_that_die_hang_or_raise_are_skipped(tmp_path):
    class Awkward(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} {second}")

    def simulate(x):
        for accident in "raise", "die", "hang":
            try:
                (tmp_path / accident).touch(exist_ok=False)
            except FileExistsError:
                continue
            if accident == "raise":
                raise Awkward("no", "mesh")
            if accident == "die":
                os.kill(os.getpid(), signal.SIGKILL if os.name == "posix" else signal.SIGTERM)
            program = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
            (tmp_path / "hang").write_text(f"{os.getpid()} {program.pid}")
            program.wait()
        return ((x + 1) ** 2).sum()

    result = minimize(simulate, workers=2, errors="skip", eval_timeout=1.5, max_evals=60, record=True, **CALL)
    failures = sorted(message.split(":")[0] for message in result.evaluations["failure"] if message)
    assert failures == ["RuntimeError", "TerminatedWorkerError", "TimeoutError"]
    assert (result.nfev, result.nfail) == (60, 3) and result.fun < 0.1
    assert all(has_ended(int(pid)) for pid in (tmp_path / "hang").read_text().split())


def test_a_process_that_dies_is_an_error_by_default():
    with pytest.raises(BrokenExecutor):
        minimize(lambda x: os._exit(1), workers=2, **CALL)


def test_an_executor_goes_on_without_a_worker_that_hangs():
    calls, release = itertools.count(), threading.Event()
    with ThreadPoolExecutor(2) as executor:
        try:
            result = minimize(
                lambda x: (next(calls) == 3 and release.wait()) or bowl(x), workers=executor, eval_timeout=0.5, **CALL
            )
        finally:
            release.set()
    assert result.success and result.nfail == 1 and isinstance(result.first_error, TimeoutError)


def test_an_executor_whose_workers_all_hang_is_reported():
    release = threading.Event()
    with ThreadPoolExecutor(2) as executor:
        try:
            with pytest.raises(TimeoutError, match="every worker"):
                minimize(lambda x: release.wait(), workers=executor, eval_timeout=0.02, **CALL)
        finally:
            release.set()


@pytest.mark.parametrize("method", sorted({"spawn", "forkserver"} & {*multiprocessing.get_all_start_methods()}))
def test_pools_work_under_each_start_method(method):
    expected, context = minimize(rosen, max_evals=40, **CALL), multiprocessing.get_context(method)
    search = partial(minimize, rosen, max_evals=40, **CALL)
    with ProcessPoolExecutor(2, context) as executor:
        assert search(workers=executor, eval_timeout=30).fun == expected.fun
        assert search(workers=executor, asynchronous=True).nfev == 40
        executor.submit(os._exit, 1)
        with pytest.raises(BrokenExecutor):
            minimize(rosen, workers=executor, errors="skip", max_evals=10**6, restarts=10**6, **CALL)


SCRIPT = """
import multiprocessing, os, sys, time
from fastevo import minimize

def hang(x):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(60)

if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv[1])
    minimize(hang, bounds=[(0, 1)], workers=2)
"""


@pytest.mark.parametrize(("ending", "method"), [("terminate", "spawn"), ("kill", "forkserver")])
def test_worker_processes_end_with_the_search(tmp_path, ending, method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"no {method} here")
    (tmp_path / "search.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "search.py", method]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as search:
        try:
            workers = [int(search.stdout.readline()) for _ in range(2)]
        finally:
            getattr(search, ending)()
    assert all(map(has_ended, workers))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"errors": "ignore"}, "errors must be"),
        ({"eval_timeout": 0}, "positive"),
        ({"eval_timeout": 1, "workers": map}, "count or an Executor"),
        ({"asynchronous": True, "workers": map}, "count or an Executor"),
        ({"asynchronous": "yes"}, "True, False"),
        ({"workers": lambda function, tasks: []}, "for each task"),
        ({"workers": lambda function, tasks: [1.0] * len(tasks)}, "for each task"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        minimize(pytest.fail, **CALL, **options)
