"""Threads for compiled functions that release the GIL, and a hold on BLAS's own threads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from threadpoolctl import ThreadpoolController


@cache
def _blas_libraries() -> list[Any]:
    import_module("scipy.linalg.cython_blas")  # Numba calls SciPy's BLAS: load it before looking.
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _BlasHold:
    """Keeps BLAS on one thread from the first entry to the last exit, since holders may overlap."""

    def __init__(self) -> None:
        self._saved: list[tuple[Any, int]] = []
        self._holders = 0
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._saved = [(library, library.num_threads) for library in _blas_libraries()]
                for library, _ in self._saved:
                    library.set_num_threads(1)
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                for library, threads in self._saved:
                    library.set_num_threads(threads)

    def renew_lock(self) -> None:
        """A forked child may inherit the lock from a thread that it does not have."""
        self._lock = threading.Lock()


single_threaded_blas = _BlasHold()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=single_threaded_blas.renew_lock)


@cache
def _allowed_cores() -> int:
    return import_module("joblib").cpu_count()


def usable_threads(n_jobs: int | None) -> int:
    """Read `n_jobs` as joblib does, except that None is every core that an outer parallel loop leaves free."""
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    # joblib tells its worker processes their share through these variables; its threads get no such word.
    limits = [os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")]
    shares = [int(limit) for limit in limits if limit.isdigit()]
    if not shares and import_module("joblib").parallel.get_active_backend()[0].nesting_level:
        return 1
    return max(min([_allowed_cores(), *shares]) + 1 + (n_jobs or -1), 1)


@contextmanager
def thread_team(threads: int) -> Iterator[Callable[[Callable[[int], object]], None]]:
    """Yield `run(task)`, which calls `task(0)` to `task(threads - 1)` side by side and waits for all.

    The threads end with the block, so none is left for a fork to inherit.
    """
    with ThreadPoolExecutor(max(threads - 1, 1), "fastevo") as pool:

        def run(task: Callable[[int], object]) -> None:
            others = [pool.submit(task, member) for member in range(1, threads)]
            try:
                task(0)
            finally:
                wait(others)
            for other in others:
                other.result()

        yield run


def for_each(task: Callable[[Any], Any], items: Sequence[Any], threads: int) -> list[Any]:
    """`task` of each item, on this thread and others. After an error or Ctrl-C, no further item starts."""
    if (threads := min(threads, len(items))) <= 1:
        return [task(item) for item in items]
    pending, results = deque([*range(len(items)), *[None] * threads]), [None] * len(items)

    def take_items(_: int) -> None:
        try:
            while (index := pending.popleft()) is not None:
                results[index] = task(items[index])
        except BaseException:
            pending.extendleft([None] * threads)
            raise

    with thread_team(threads) as run:
        run(take_items)
    return results
