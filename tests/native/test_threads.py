"""Teams of threads, and the hold on BLAS's threads."""

import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import scipy.linalg  # noqa: F401 (loads the second BLAS)
from threadpoolctl import threadpool_info, threadpool_limits

from fastevo._native import threads
from fastevo._native.threads import for_each, single_threaded_blas, thread_team


def limits():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture
def users_limit():
    """A limit of three, set by the main thread, which threadpoolctl then takes for the owner of OpenBLAS."""
    with threadpool_limits(3, "blas"):
        if limits() != {3}:
            pytest.skip("needs a BLAS whose threads can be limited")
        yield


@contextmanager
def on_another_thread(make_context):
    """Have a new thread inside a context for as long as the block runs."""
    entered, finished = threading.Event(), threading.Event()

    def stay():
        with make_context():
            entered.set()
            finished.wait()

    thread = threading.Thread(target=stay)
    thread.start()
    entered.wait()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def test_overlapping_holds_limit_every_thread_and_give_the_limit_back(users_limit):
    first, second = (on_another_thread(lambda: single_threaded_blas) for _ in range(2))
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        with single_threaded_blas:
            assert limits() == {1}
    assert limits() == {3}


def test_a_hold_does_not_keep_other_threads_from_setting_limits():
    with single_threaded_blas:
        pass
    seen = []

    @contextmanager
    def look():
        with threadpool_limits(3, "blas"):
            seen.append(limits())
        yield

    with on_another_thread(look):
        assert seen == [{3}]


def test_a_limit_that_ends_during_a_hold_is_not_brought_back(users_limit):
    hold = on_another_thread(lambda: single_threaded_blas)
    with threadpool_limits(2, "blas"):
        hold.__enter__()
    hold.__exit__(None, None, None)
    assert limits() == {3}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_during_another_threads_hold_gets_the_limit_back(users_limit):
    with on_another_thread(lambda: single_threaded_blas):
        child = os.fork()
        if child == 0:
            os._exit(0 if limits() == {3} else 1)
    assert os.waitpid(child, 0)[1] == 0


class PerThreadBlas(threading.local):
    """As MKL behaves: a thread's own setting, where 0 follows the process's limit of eight."""

    setting = 0

    def get_num_threads(self):
        return self.setting or 8

    def set_num_threads(self, count):
        former, self.setting = self.setting, count
        return former


@pytest.mark.skipif(sys.platform == "win32", reason="its OpenMP has one limit for the process")
@pytest.mark.parametrize(("api", "setting_after"), [("mkl", 0), ("openblas", 8)])
def test_a_limit_for_each_thread_covers_the_team_and_ends_with_each_hold(monkeypatch, api, setting_after):
    blas = PerThreadBlas()
    controller = SimpleNamespace(
        internal_api=api,
        threading_layer="openmp",
        get_num_threads=lambda: blas.get_num_threads(),
        set_num_threads=lambda count: blas.set_num_threads(count),
    )
    monkeypatch.setattr(threads, "_blas_libraries", lambda: [threads._blas(controller)])
    seen = []
    with on_another_thread(lambda: single_threaded_blas):
        with single_threaded_blas, thread_team(3) as run:
            run(lambda _: seen.append(blas.get_num_threads()))
        assert blas.setting == setting_after
    assert seen == [1, 1, 1]


def test_an_error_on_any_thread_is_raised_and_leaves_no_thread():
    before = threading.active_count()
    with pytest.raises(ZeroDivisionError), thread_team(3) as run:
        run(lambda member: 1 / (member - 2))
    assert for_each(str, range(5), 3) == list("01234")
    assert threading.active_count() == before


def output(program):
    program = f"import threading, time\nfrom fastevo._native.threads import *\n{program}"
    return subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120).strip()


def test_a_team_works_after_the_main_thread_has_ended():
    program = """
def late():
    threading.main_thread().join()
    print(for_each(abs, [-1, -2], 1 + usable_threads(None)))
threading.Thread(target=late).start()
"""
    assert output(program) == "[1, 2]"


def test_the_team_of_a_daemon_thread_does_not_delay_the_exit():
    program = """
running = threading.Barrier(3)
threading.Thread(target=for_each, args=(lambda _: (running.wait(), time.sleep(600)), [1, 2], 2), daemon=True).start()
running.wait()
print("done")
"""
    assert output(program) == "done"
