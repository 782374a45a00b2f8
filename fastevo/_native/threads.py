"""Threads for compiled functions that release the GIL, and a hold on BLAS's own threads."""

import ctypes
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from importlib import import_module
from queue import SimpleQueue
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

type Task = Callable[[int], object]


class _Blas(NamedTuple):
    """A loaded BLAS library's limit on its threads."""

    limit: Callable[[], int]
    set_limit: Callable[[int], Any]
    is_per_thread: bool  # A limit applies to the thread that set it, and not to the whole process.
    set_returns_setting: bool = False  # MKL returns the thread's own former setting, where 0 follows the process's.


def _blas(controller: Any) -> _Blas:
    if controller.internal_api == "mkl":
        return _Blas(controller.get_num_threads, controller.set_num_threads, True, set_returns_setting=True)
    if controller.internal_api != "openblas":
        return _Blas(controller.get_num_threads, controller.set_num_threads, False)
    if controller.threading_layer == "openmp":
        # Microsoft's OpenMP has one limit for the process.
        return _Blas(controller.get_num_threads, controller.set_num_threads, sys.platform != "win32")
    # threadpoolctl gives OpenBLAS to the first thread that sets a limit, and ignores all others from then on. So call
    # OpenBLAS itself, and keep the GIL, which another thread would take for milliseconds.
    getter = next(name for name in controller.check_symbols if hasattr(controller.dynlib, name))
    limit = ctypes.PYFUNCTYPE(ctypes.c_int)((getter, controller.dynlib))
    set_limit = ctypes.PYFUNCTYPE(None, ctypes.c_int)((getter.replace("_get_", "_set_"), controller.dynlib))
    return _Blas(limit, set_limit, False)


@cache
def _blas_libraries() -> list[_Blas]:
    import_module("scipy.linalg.cython_blas")  # Compiled code calls SciPy's BLAS: load it before looking.
    return [_blas(controller) for controller in ThreadpoolController().select(user_api="blas").lib_controllers]


class _ThreadHold(threading.local):
    def __init__(self) -> None:
        self.depth = 0
        self.saved: dict[int, int] = {}


class _BlasHold:
    """Keeps BLAS on one thread. Holds may nest and overlap, and the last to end gives the limits back."""

    def __init__(self) -> None:
        self._thread = _ThreadHold()
        self._holders = 0
        self._saved: dict[int, int] = {}  # limits from before the hold, by the library's index
        self._lock = threading.Lock()

    @property
    def is_held_here(self) -> bool:
        return self._thread.depth > 0

    def __enter__(self) -> None:
        thread = self._thread
        with self._lock:
            for index, library in enumerate(_blas_libraries()):
                if (limit := library.limit()) != 1:
                    setting = library.set_limit(1)
                    saved = thread.saved if library.is_per_thread else self._saved
                    saved[index] = setting if library.set_returns_setting else limit
            self._holders += 1
            thread.depth += 1

    def __exit__(self, *_: object) -> None:
        thread = self._thread
        with self._lock:
            self._holders -= 1
            thread.depth -= 1
            if not thread.depth:
                _give_back(thread.saved)
            if not self._holders:
                _give_back(self._saved)

    def forget_other_threads(self) -> None:
        """A forked child has only the thread that forked, so the others' holds would never end."""
        self._lock = threading.Lock()
        self._holders = self._thread.depth
        if not self._holders:
            _give_back(self._saved)


def _give_back(saved: dict[int, int]) -> None:
    while saved:
        index, limit = saved.popitem()
        library = _blas_libraries()[index]
        if library.limit() == 1:  # Otherwise the user has set a limit meanwhile, which stands.
            library.set_limit(limit)


single_threaded_blas = _BlasHold()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=single_threaded_blas.forget_other_threads)


@cache
def _allowed_cores() -> int:
    try:
        return import_module("joblib").cpu_count()  # It also knows a container's quota.
    except RuntimeError:  # joblib cannot be imported once the main thread has ended.
        return os.process_cpu_count() or 1


def usable_threads(n_jobs: int | None) -> int:
    """Read `n_jobs` as joblib does, except that None is every core that an outer parallel loop leaves free."""
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    # joblib tells its worker processes their share through these variables; its threads get no such word.
    limits = [os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")]
    shares = [int(limit) for limit in limits if limit.isdigit()]
    if (
        not shares
        and "joblib" in sys.modules
        and import_module("joblib").parallel.get_active_backend()[0].nesting_level
    ):
        return 1
    cores = min([_allowed_cores(), *shares])
    spared = -n_jobs - 1 if n_jobs else 0  # -1 spares no core, -2 spares one
    return max(cores - spared, 1)


class _Member(threading.Thread):
    """A thread of a team. `concurrent.futures` would refuse work once the main thread has ended, and delay the exit."""

    def __init__(self, number: int) -> None:
        super().__init__(name=f"fastevo_{number}", daemon=True)
        self._number = number
        self.orders: SimpleQueue[tuple[Task, bool, SimpleQueue[BaseException | None]] | None] = SimpleQueue()

    def run(self) -> None:
        for task, holds_blas, outcomes in iter(self.orders.get, None):
            try:
                with single_threaded_blas if holds_blas else nullcontext():
                    task(self._number)
            except BaseException as error:
                outcomes.put(error)
            else:
                outcomes.put(None)


@contextmanager
def thread_team(threads: int) -> Iterator[Callable[[Task], None]]:
    """Yield `run(task)`, which calls `task(0)` to `task(threads - 1)` side by side and waits for all.

    The caller's hold on BLAS covers every member. The threads end with the block, so a fork inherits none.
    """
    members: list[_Member] = []

    def run(task: Task) -> None:
        while len(members) < threads - 1:
            member = _Member(len(members) + 1)
            member.start()
            members.append(member)
        outcomes: SimpleQueue[BaseException | None] = SimpleQueue()
        for member in members:
            member.orders.put((task, single_threaded_blas.is_held_here, outcomes))
        try:
            task(0)
        finally:
            errors = [outcomes.get() for _ in members]
        for error in errors:
            if error is not None:
                raise error

    try:
        yield run
    finally:
        for member in members:
            member.orders.put(None)
        for member in members:
            member.join()


def for_each(task: Callable[[Any], Any], items: Sequence[Any], threads: int) -> list[Any]:
    """`task` of each item, on this thread and others. After an error or Ctrl-C, no further item starts."""
    threads = min(threads, len(items))
    if threads <= 1:
        return [task(item) for item in items]
    stop_marks = [None] * threads
    pending = deque([*range(len(items)), *stop_marks])
    results = [None] * len(items)

    def take_items(_: int) -> None:
        try:
            for index in iter(pending.popleft, None):
                results[index] = task(items[index])
        except BaseException:
            pending.extendleft(stop_marks)
            raise

    with thread_team(threads) as run:
        run(take_items)
    return results
